"""What a scorer is, and what it is given.

A scorer makes a voiceprint from enrolment speech and scores calls against voiceprints, in one or both of two ways:

- `embed` turns a call's accumulated statistics into a vector whose inner product with a voiceprint is the score. That
  makes cohorts, watchlists and long trial lists cheap.
- A `Listener` scores frames against voiceprints as they arrive, into tallies that add up over the call.

Both are batched, and run on the audio loop. A `SimpleScorer` gets one call's speech at a time, in the side pool.

The engine keeps the statistics and the tallies, normalises the scores, fuses them and decides.

A `PromptedScorer` is given a whole phrase with its text instead, and decides the calls that have a text.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from spkstream.acoustic.adapt import Runs
from spkstream.acoustic.packed import Packed
from spkstream.decision.calibration import LEAST_SPEECH, POINTS
from spkstream.decision.normalise import Method
from spkstream.engine.streams import Block, Heard, Stream
from spkstream.frontend.settings import FRAMES_PER_SECOND
from spkstream.settings import Settings

Arrays = dict[str, np.ndarray]


class ScorerSettings(Settings):
    """The settings that every scorer has. A scorer's own class adds to them."""

    streams: tuple[str, ...] = Field(min_length=1)
    normalise: Method = "as-norm"
    cohort: int = Field(300, ge=0, le=5000)
    """How many training voices the scores are normalised against."""
    nearest: int = Field(60, ge=2)
    """How many of them adaptive S-norm takes."""
    mismatch: float = Field(0, ge=0, le=1)
    """With a map of channels: what a score gains for each log unit by which a call's is worse than the enrolment's."""


class Voice:
    """One speaker's enrolment speech."""

    def __init__(self, recordings: Sequence[Heard], degrade: Callable[[], Sequence[Heard]]) -> None:
        self.recordings, self._degrade = recordings, degrade

    @cached_property
    def copies(self) -> Sequence[Heard]:
        """The same speech in pieces, each through another simulated channel. Made on first use."""
        return self._degrade()

    @property
    def used(self) -> list[Heard]:
        """The recordings, and the copies if they have been made."""
        return [*self.recordings, *vars(self).get("copies", ())]


@dataclass(frozen=True)
class Evidence:
    """What some calls have accumulated."""

    frames: np.ndarray
    """(calls,): how many frames of speech."""
    statistics: Mapping[str, np.ndarray]
    """By stream, for scorers that embed: (calls, gaussians, dimension + 1)."""


class Listener(ABC):
    """Scores frames as they arrive, for one pipeline. It may keep state by slot."""

    def reserve(self, capacity: int, claims: int) -> None:  # noqa: B027
        """Make room for this many slots, each scored against this many voiceprints."""

    def reset(self, slot: int) -> None:  # noqa: B027
        """A new call takes this slot."""

    def meet_cohort(self, cohort: Packed) -> None:  # noqa: B027
        """Unless the scorer embeds, these are each call's last claims. They may be scored by an approximation."""

    def pending(self, slots: np.ndarray, prints: np.ndarray, who: np.ndarray) -> np.ndarray | float:
        """What `hear` has not yet returned, were these calls to end now. It must leave the calls as they are."""
        return 0.0

    @abstractmethod
    def hear(self, block: Block, runs: Runs, prints: np.ndarray, who: np.ndarray) -> np.ndarray:
        """Return what the runs add to the tallies: (runs, claims, tally_size).

        Run i is the next frames of the call in slot `runs.targets[i]`. Its claims are the rows `who[i]` of `prints`,
        where -1 is no claim.
        """


class Spill(Protocol):
    """Rows kept on disk, so that training needs no more memory for more of them."""

    def append(self, rows: np.ndarray) -> None: ...

    def pieces(self) -> Iterator[np.ndarray]: ...


class Corpus(Protocol):
    """The training speech, as a scorer's `train` sees it."""

    rng: np.random.Generator

    def voices(self, task: str, most: int | None = None) -> Iterator[list[Heard]]:
        """Yield each voice's excerpts, clean and degraded, under a progress bar named `task`."""

    def channels(self, task: str) -> Iterator[tuple[list[Heard], list[Heard]]]:
        """Yield a few voices as recorded, and the same speech through one simulated channel. There may be none."""

    def spill(self) -> Spill: ...


class Scorer(ABC):
    """A trained scorer. Its methods may be called from several threads at once, so it keeps no state of calls."""

    Settings: ClassVar[type[ScorerSettings]] = ScorerSettings
    embeds: ClassVar[bool] = False
    """Whether it has `embed`."""
    remembers: ClassVar[bool] = False
    """Whether it has `remember` too."""
    tally_size: ClassVar[int] = 0
    """Above zero, it has a `listener`, and the tallies give the score."""
    least_speech: ClassVar[float] = LEAST_SPEECH
    """The seconds of speech that it needs in a test."""

    def __init__(self, settings: Any, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        self.settings, self.streams, self.arrays = settings, streams, arrays

    @classmethod
    def train(cls, settings: Any, streams: Mapping[str, Stream], corpus: Corpus) -> Arrays:
        """Learn what the scorer needs beyond the streams' UBMs. The model keeps these arrays."""
        return {}

    @property
    @abstractmethod
    def print_size(self) -> int:
        """The length of a voiceprint."""

    @abstractmethod
    def enrol(self, voice: Voice) -> np.ndarray:
        """Return the voiceprint: (print_size,). The same voice must give the same one."""

    def embed(self, evidence: Evidence) -> np.ndarray:
        """Return (calls, print_size). Beside a listener it serves only the cohort, and may be an approximation."""
        raise NotImplementedError

    def likeness(self, evidence: Evidence) -> np.ndarray:
        """For a scorer that embeds: (calls, calls), how alike the calls' voices are to each other."""
        vectors = self.embed(evidence)
        return vectors @ vectors.T

    def remember(self, evidence: Evidence) -> np.ndarray:
        """Return (calls, print_size). A row's inner product with `embed` of later speech is the two voices' cosine."""
        raise NotImplementedError

    def listener(self) -> Listener:
        raise NotImplementedError

    def score(self, tallies: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Turn (calls, claims, tally_size) into raw scores, (calls, claims). By default, the first tally a frame."""
        return tallies[..., 0] / np.maximum(frames, 1)[:, None]


class SimpleSettings(ScorerSettings):
    streams: tuple[str, ...] = Field(("a",), max_length=1)
    """With none, the scorer hears samples."""
    cohort: int = Field(100, ge=0, le=5000)
    span: float = Field(POINTS[-1], ge=POINTS[0], le=POINTS[-1])
    """It hears no more than this many seconds of a call's speech."""
    windows: bool = True
    """Whether it is also asked about each window after an accept. Only a second stage may go without."""


class SimpleScorer(Scorer):
    """Plain numpy on one call's speech. It runs in the side pool, at decision points, with a deadline.

    Speech is (frames, dimension) features of its stream or, if it has none, int16 samples at 8 kHz without the long
    pauses. If `train` returns an array named `cohort`, those voiceprints are the cohort.
    """

    Settings: ClassVar[type[ScorerSettings]] = SimpleSettings

    @abstractmethod
    def compare(self, speech: np.ndarray, voiceprints: np.ndarray) -> np.ndarray:
        """Return a raw score for each of the (n, print_size) voiceprints. Higher means more alike."""

    def resemble(self, voiceprint: np.ndarray, voiceprints: np.ndarray) -> np.ndarray | None:
        """Optionally the same for a voiceprint in place of speech, which spares enrolment a second hearing."""
        return None

    def speech(self, recordings: Sequence[Heard]) -> np.ndarray:
        """The recordings, joined, in the form that `compare` gets."""
        frames = np.concatenate([self.frames_of(heard) for heard in recordings])
        return frames if self.streams else frames.ravel()

    def frames_of(self, block: Block, rows: slice = slice(None)) -> np.ndarray:
        return block.features(*self.streams)[rows] if self.streams else block.spoken(rows)

    @property
    def span_frames(self) -> int:
        return round(self.settings.span * FRAMES_PER_SECOND)


class Judgement(NamedTuple):
    """A phrase against some voiceprints."""

    scores: np.ndarray
    """(claims, 1 + parts): the raw score, then the scorer's `parts`."""
    embedding: np.ndarray
    """(print_size,): its inner product with a voiceprint is about the raw score. It serves the cohort."""


class PromptedScorer(Scorer):
    """Scores a whole phrase whose text is known, on one stream. Features are (frames, dimension rounded up to 16)."""

    parts: ClassVar[Mapping[str, bool]] = {}
    """Further scores, which results name `scorer.part` and calibration may fuse; and whether each is normalised."""

    @property
    def fused(self) -> Sequence[str]:
        """The parts that calibration fuses with the first score."""
        return [*self.parts]

    @abstractmethod
    def words(self, text: str, *, limited: bool = True) -> list[str]:
        """Split a text as typed into words that it can pronounce, or raise `WordsError`. Prompts are `limited`."""

    @abstractmethod
    def said(self, features: np.ndarray, text: str, voiceprint: np.ndarray, *, paused: bool = True) -> bool:
        """Whether the speech holds these words, and not others in their place.

        Unless the caller has `paused`, the frames may stop within a word, and the last one must be plainly over.
        """

    @abstractmethod
    def judge(self, features: np.ndarray, text: str, prints: np.ndarray) -> Judgement:
        """Score the voice against (claims, print_size) voiceprints. With no claims, the text may be empty."""
