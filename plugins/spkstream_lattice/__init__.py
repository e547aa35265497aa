"""`lattice`: a speaker-independent lattice of syllables, rescored with the claimed speaker's adapted HMM.

The raw score is the log ratio of the two sums over the lattice's paths, a frame. Enrolment needs no transcript.

The first stream's HMM decodes. Features that recognise words well keep little of the voice, so its states may have
Gaussians on further streams. Those are then the ones adapted, and their likelihood ratios multiply.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from spkstream.acoustic.hmm.lattice import best_path, states_along
from spkstream.acoustic.hmm.listening import Lattices, arc_statistics, decode
from spkstream.acoustic.hmm.mixtures import NAMES, Mixtures, side_by_side
from spkstream.acoustic.hmm.settings import Adaptation, Search
from spkstream.acoustic.nap import Nap, fit_nap
from spkstream.acoustic.packed import Packed, pack_queries, product
from spkstream.plugin import (
    Arrays,
    Block,
    Corpus,
    Heard,
    Listener,
    Runs,
    Scorer,
    ScorerSettings,
    Stream,
    Voice,
    hookimpl,
)
from spkstream.simd import padded

_ALONE = {"tokens": 1, "lattice_beam": 0}
_TRAINING_FRAMES, _FRAMES_A_VOICE = 1_000_000, 2000
_PIECE_FRAMES = 500


class LatticeSettings(ScorerSettings):
    cohort: int = Field(255, ge=0, le=5000)
    normalise: Literal["none", "t-norm", "as-norm"] = "as-norm"
    search: Search = Search()
    adaptation: Adaptation = "lat-mllr+map"
    """With `lat-`, every arc of the enrolment's lattice counts, by its posterior; otherwise the best path alone."""
    relevance: float = Field(16, gt=0)
    one_best: bool = False
    """Score the best path alone."""
    codebooks: int = Field(10, ge=1, le=200)
    """On a further stream, the states of speech fall into this many groups, which each share 16 Gaussians."""
    nuisance: int = Field(32, ge=0, le=1000)
    """How many directions of channel and session to shrink in each stream's shifts."""
    length: float = Field(0.8, ge=0)
    """Move every speaker's means this far, in deviations, so that voiceprints score alike. With 0, as adapted."""
    shrink: float = Field(10, ge=0)
    """How hard the longest of the Gaussians' shifts are cut back. With 0, not at all."""


def _joined(block: Block, names: Sequence[str], dimension: int) -> np.ndarray:
    """(frames, streams, width): each stream's features, with zeros up to a common dimension and beyond."""
    rows = np.zeros((block.speech.frames.size, len(names), padded(dimension + 1)), np.float32)
    for place, features in enumerate(map(block.features, names)):
        rows[:, place, : features.shape[1]] = features
    return rows


def _fit_further(settings: LatticeSettings, streams: Mapping[str, Stream], corpus: Corpus) -> Arrays:
    """The Gaussians of the further streams, along the best paths."""
    from spkstream.acoustic.hmm.training import fit_further

    (first, *names), search = streams, settings.search.model_copy(update=_ALONE)
    hmm, dimension, examples, frames = streams[first].hmm, max(streams[name].ubm.dimension for name in names), [], 0
    for voice in corpus.voices("Gaussians of lattice"):
        enough = frames + _FRAMES_A_VOICE
        for heard in (voice[i] for i in corpus.rng.permutation(len(voice)) if frames < enough):
            states = states_along(hmm.inventory, decode(hmm, search, hmm.rotate(heard.padded(first)[:_FRAMES_A_VOICE])))
            examples.append((_joined(heard, names, dimension)[: states.size].copy(), states))
            frames += states.size
        if frames >= _TRAINING_FRAMES:
            break
    arrays: Arrays = {}
    for place, name in enumerate(names):
        aligned = [(np.ascontiguousarray(rows[:, place]), states) for rows, states in examples]
        fitted = fit_further(hmm, aligned, dimension, settings.codebooks, corpus.rng)
        arrays |= {f"{name}.{key}": array for key, array in fitted.items()}
    return arrays


class LatticeScorer(Scorer):
    Settings = LatticeSettings
    tally_size = 2

    def __init__(self, settings: LatticeSettings, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        super().__init__(settings, streams, arrays)
        self.decoded, *self._further = streams
        self.hmm = hmm = streams[self.decoded].hmm
        self._adapted: dict[str, Mixtures] = {
            name: Mixtures({key: arrays[f"{name}.{key}"] for key in NAMES}, hmm.speller.pause) for name in self._further
        } or {self.decoded: hmm}
        self._naps = {name: Nap.from_arrays(arrays, name) for name in self._adapted if settings.nuisance}
        self.codebooks = side_by_side([*self._adapted.values()])
        self._dimension, states = (
            self.codebooks.scales.shape[1] - 1,
            {m.codebooks.books.size for m in self._adapted.values()},
        )
        if states != {hmm.codebooks.books.size} or any(
            streams[n].ubm.dimension > self._dimension for n in self._further
        ):
            raise ValueError("the Gaussians of lattice do not fit its streams")

    @classmethod
    def train(cls, settings: LatticeSettings, streams: Mapping[str, Stream], corpus: Corpus) -> Arrays:
        arrays = _fit_further(settings, streams, corpus) if len(streams) > 1 else {}
        if not settings.nuisance:
            return arrays
        plain = cls(settings.model_copy(update={"nuisance": 0}), streams, arrays)
        deviations = {name: corpus.spill() for name in plain._adapted}
        for voice in corpus.voices("nuisance of lattice"):
            starts = ((heard, at) for heard in voice for at in range(0, heard.speech.frames.size, _PIECE_FRAMES))
            pieces = [plain._statistics(heard, slice(at, at + _PIECE_FRAMES)) for heard, at in starts]
            for place, (name, spill) in enumerate(deviations.items()):
                vectors = np.stack([plain._weighted(name, piece[place], "map") for piece in pieces])
                spill.append(vectors - vectors.mean(axis=0))
        for name, spill in deviations.items():
            arrays |= fit_nap(spill.pieces, settings.nuisance, corpus.rng).to_arrays(name)
        return arrays

    @property
    def print_size(self) -> int:
        return self.codebooks.scales.size

    def rescored(self, block: Block) -> np.ndarray:
        """The frames as `codebooks` take them."""
        if not self._further:
            return self.hmm.rotate(block.padded(self.decoded))
        rows = _joined(block, self._further, self._dimension)
        return rows.reshape(len(rows), rows.shape[1] * rows.shape[2])

    def _statistics(self, heard: Heard, frames: slice = slice(None)) -> np.ndarray:
        """(streams, row size)."""
        hmm, search = self.hmm, self.settings.search
        arcs = decode(hmm, search, hmm.rotate(heard.padded(self.decoded)[frames]))
        arcs = arcs if self.settings.adaptation.startswith("lat-") else best_path(arcs)
        rows = arc_statistics(self.codebooks, hmm.inventory, arcs, self.rescored(heard)[frames], search.acoustic_scale)
        return rows.reshape(len(self._adapted), -1)

    def _weights(self, name: str) -> np.ndarray:
        """Shifts times these have the length of the distance that the means move."""
        return np.sqrt(self._adapted[name].arrays["occupancies"].reshape(-1, 1) + 1e-6)

    def _weighted(self, name: str, statistics: np.ndarray, method: str) -> np.ndarray:
        shifts = self._adapted[name].shifts(statistics, method, self.settings.relevance, self.settings.shrink)
        return (shifts * self._weights(name)).ravel()

    def enrol(self, voice: Voice) -> np.ndarray:
        settings, rows = self.settings, []
        statistics = np.sum([*map(self._statistics, voice.recordings)], axis=0)
        for (name, mixtures), own in zip(self._adapted.items(), statistics, strict=True):
            vector = self._weighted(name, own, settings.adaptation)
            if self._naps:
                vector = self._naps[name].apply(vector, power=2)
            if settings.length:
                vector *= settings.length / (np.linalg.norm(vector) + 1e-9)
            rows.append(mixtures.codebooks.speaker(vector.reshape(-1, self._dimension) / self._weights(name)))
        return np.concatenate(rows)

    def listener(self) -> Listener:
        search = self.settings.search.model_copy(update=_ALONE if self.settings.one_best else {})
        return _Rescorer(self, Lattices(self.hmm, search, self.codebooks))

    def score(self, tallies: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return tallies[..., 0] / np.maximum(tallies[..., 1], 1)


class _Rescorer(Listener):
    """Tallies are the log ratio and its frames. The cohort is scored from the lattice's statistics, when asked."""

    def __init__(self, scorer: LatticeScorer, lattices: Lattices) -> None:
        self._scorer, self._lattices = scorer, lattices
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
        features = block.padded(self._scorer.decoded), self._scorer.rescored(block)
        settled = self._lattices.hear(*features, runs, prints, who[:, : self._claims])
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
