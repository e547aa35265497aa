"""`lattice`: a speaker-independent lattice of syllables, rescored with the claimed speaker's adapted HMM.

The raw score is the log ratio of the two sums over the lattice's paths, a frame. Enrolment needs no transcript.
"""

from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from spkstream.acoustic.hmm.lattice import best_path
from spkstream.acoustic.hmm.listening import Lattices, decode, lattice_statistics
from spkstream.acoustic.hmm.settings import Adaptation, Search
from spkstream.acoustic.packed import Packed, pack_queries, product
from spkstream.plugin import Arrays, Block, Heard, Listener, Runs, Scorer, ScorerSettings, Stream, Voice, hookimpl


class LatticeSettings(ScorerSettings):
    streams: tuple[str]
    cohort: int = Field(64, ge=0, le=5000)
    normalise: Literal["none", "t-norm", "as-norm"] = "as-norm"
    nearest: int = Field(64, ge=2)
    search: Search = Search()
    adaptation: Adaptation = "lat-mllr+map"
    """With `lat-`, every arc of the enrolment's lattice counts, by its posterior; otherwise the best path alone."""
    relevance: float = Field(16, gt=0)
    one_best: bool = False
    """Score the best path alone."""
    channel_frames: float = Field(100, ge=0)
    """Take out of a voiceprint what a line could explain in a call of this many frames. With 0, nothing."""
    length: float = Field(0.6, ge=0)
    """Move every speaker's means this far, in deviations, so that voiceprints score alike. With 0, as adapted."""
    shrink: float = Field(3, ge=0)
    """How hard the longest of the Gaussians' shifts are cut back. With 0, not at all."""
    copies: float = Field(0.2, ge=0)
    """The weight, in a voiceprint, of degraded copies of the enrolment speech against the speech itself."""


class LatticeScorer(Scorer):
    Settings = LatticeSettings
    tally_size = 2

    def __init__(self, settings: LatticeSettings, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        super().__init__(settings, streams, arrays)
        [(self._name, stream)] = streams.items()
        self.hmm = stream.hmm

    @property
    def print_size(self) -> int:
        return self.hmm.row_size

    def _statistics(self, heard: Heard) -> np.ndarray:
        features, search = self.hmm.rotate(heard.padded(self._name)), self.settings.search
        arcs = decode(self.hmm, search, features)
        whole = self.settings.adaptation.startswith("lat-")
        return lattice_statistics(self.hmm, search, features, arcs if whole else best_path(arcs))

    def enrol(self, voice: Voice) -> np.ndarray:
        hmm, settings = self.hmm, self.settings
        copies = voice.copies if settings.copies else ()
        statistics = hmm.pooled(map(self._statistics, voice.recordings), map(self._statistics, copies), settings.copies)
        return hmm.speaker(
            statistics,
            settings.adaptation,
            settings.relevance,
            settings.channel_frames,
            settings.length,
            settings.shrink,
        )

    def listener(self) -> Listener:
        search = self.settings.search
        alone = search.model_copy(update={"tokens": 1, "lattice_beam": 0})
        return _Rescorer(self._name, Lattices(self.hmm, alone if self.settings.one_best else search))

    def score(self, tallies: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return tallies[..., 0] / np.maximum(tallies[..., 1], 1)


class _Rescorer(Listener):
    """Tallies are the log ratio and its frames. The cohort is scored from the lattice's statistics, when asked."""

    def __init__(self, name: str, lattices: Lattices) -> None:
        self._name, self._lattices = name, lattices
        self._cohort_sums: dict[int, np.ndarray | float] = {}

    def meet_cohort(self, cohort: Packed) -> None:
        self._cohort = cohort

    def reserve(self, capacity: int, claims: int) -> None:
        self._lattices.reserve(capacity)
        self._claims = claims - len(self._cohort.scales)

    def reset(self, slot: int) -> None:
        self._lattices.reset(slot)
        self._cohort_sums[slot] = 0.0

    def hear(self, block: Block, runs: Runs, prints: np.ndarray, who: np.ndarray) -> np.ndarray:
        settled = self._lattices.hear(block.padded(self._name), runs, prints, who[:, : self._claims])
        tallies = np.zeros((*who.shape, 2))
        tallies[:, : self._claims, 0], tallies[..., 1] = settled[:, :-1], settled[:, -1:]
        return tallies

    def pending(self, slots: np.ndarray, prints: np.ndarray, who: np.ndarray) -> np.ndarray:
        tallies = np.zeros((*who.shape, 2))
        for row, slot, claims in zip(tallies, slots.tolist(), who[:, : self._claims], strict=True):
            row[: self._claims, 0], row[:, 1], unsettled = self._lattices.pending(slot, prints, claims)
            settled, rest = product(self._cohort, pack_queries(np.stack([self._lattices.drain(slot), unsettled])))
            self._cohort_sums[slot] += settled.astype(np.float64)
            row[self._claims :, 0] = self._cohort_sums[slot] + rest
        return tallies


@hookimpl
def spkstream_register_scorers(register: Callable[[str, type[Scorer]], None]) -> None:
    register("lattice", LatticeScorer)
