"""Scoring recordings against many voiceprints at once, for trial lists and calibration."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.adapt import Runs
from spkstream.audio import RATE
from spkstream.compiled import offsets_of
from spkstream.engine.hearing import BATCH, Hearing, Scored
from spkstream.engine.model import Member, Model
from spkstream.engine.streams import Block, Heard
from spkstream.engine.voiceprint import Roster, Voiceprint

_NO_SAMPLES = np.zeros(0, np.int16)
_TOGETHER = 60 * RATE
"""Short tests go through the kernels together, up to about this many samples."""


class Test(NamedTuple):
    blocks: Iterable[np.ndarray]
    """int16 at 8 kHz."""
    claims: np.ndarray
    """Which of the scorer's voiceprints to score it against."""
    text: str = ""


class Outcome(NamedTuple):
    """One stretch of a test's speech."""

    scored: dict[str, Scored]
    """By scorer, with one row, and a column for each claim."""
    seconds: float


class TrialScorer:
    def __init__(self, model: Model, members: Sequence[Member], voiceprints: Sequence[Voiceprint], claims: int) -> None:
        """`claims` is the most that any one test has."""
        roster = Roster(members)
        roster.reserve(len(voiceprints))
        self._rows = np.array([roster.add(voiceprint) for voiceprint in voiceprints], np.int64)
        self._ear, self._hearing = model.ear(members), Hearing(members, roster, max(claims, 1), model.stages)
        self._hearing.reserve(BATCH)
        self._ear.front.reserve(BATCH)

    def _start(self, slot: int, test: Test) -> Iterator[tuple[np.ndarray, bool]]:
        """Begin a test, and yield its blocks of audio, each with whether it is the last."""
        self._ear.front.reset(slot)
        self._hearing.start(slot, self._rows[test.claims], test.text)
        blocks = iter(test.blocks)
        samples: np.ndarray | None = next(blocks, _NO_SAMPLES)
        while samples is not None:
            following = next(blocks, None)
            yield samples, following is None
            samples = following

    def _block(self, audio: Mapping[int, np.ndarray], end: bool) -> Block:
        """Hear samples, by slot."""
        offsets = offsets_of([samples.size for samples in audio.values()])
        return self._ear.block(np.array([*audio]), offsets, np.concatenate([*audio.values()]), end=end)

    def _absorb(self, audio: Mapping[int, np.ndarray], end: bool) -> None:
        speech = (block := self._block(audio, end)).speech
        self._hearing.absorb(block, Runs(speech.offsets[:-1], speech.offsets[1:], speech.slots))

    def _outcomes(self, tests: Sequence[Test], *, window: bool = False) -> Iterator[Outcome]:
        found, seconds = self._hearing.score(np.arange(len(tests)), window=window)
        for row, test in enumerate(tests):
            if seconds[row] and row in self._hearing.faults:
                raise self._hearing.faults[row]
            yield Outcome(
                {name: scored.of(row, len(test.claims)) for name, scored in found.items()}, float(seconds[row])
            )

    def whole(self, tests: Iterable[Test]) -> Iterator[Outcome]:
        """Score all the speech of each test, in order."""
        tests = iter(tests)
        while batch := list(islice(tests, BATCH)):
            endings: dict[int, np.ndarray] = {}
            for slot, test in enumerate(batch):
                for samples, end in self._start(slot, test):
                    if end:
                        endings[slot] = samples
                    else:
                        self._absorb({slot: samples}, False)
                if slot == len(batch) - 1 or sum(samples.size for samples in endings.values()) >= _TOGETHER:
                    self._absorb(endings, True)
                    endings = {}
            yield from self._outcomes(batch)

    def along(self, test: Test, points: Sequence[int] = (), window: int = 0) -> Iterator[tuple[bool, Outcome]]:
        """Score one test at these counts of speech frames, and in consecutive windows, as a live call is.

        Yields whether the outcome is a window's, and the outcome.
        """
        heard = 0
        for samples, last in self._start(0, test):
            block = self._block({0: samples}, last)
            first, end = heard, heard + block.speech.frames.size
            edges = range(-(-(first + 1) // window) * window, end + 1, window) if window else range(0)
            for stop in sorted({*edges, *(point for point in points if first < point <= end), end}):
                if heard == 0:
                    self._hearing.mark(0)
                self._hearing.absorb(block, Runs(*np.array([[heard - first], [stop - first], [0]])))
                if stop > heard and stop in points:
                    yield False, next(self._outcomes([test]))
                if stop in edges:
                    yield True, next(self._outcomes([test], window=True))
                    self._hearing.remember([0])
                    self._hearing.mark(0)
                heard = stop

    def first(self, test: Test, frames: int) -> Outcome:
        """Score this many frames of a test's speech, or all that it has. The rest is not read."""
        return next(self.along(test, [frames]), (False, None))[1] or next(self._outcomes([test]))

    def heard(self, recordings: Sequence[Heard], claims: np.ndarray, text: str = "") -> Outcome:
        """Score recordings that have been through the front end, together."""
        self._hearing.start(0, self._rows[claims], text)
        for recording in recordings:
            self._hearing.absorb(recording, recording.run())
        return next(self._outcomes([Test((), claims)]))
