"""`gmm-ubm`: MAP-adapted means against the universal background model, over each frame's best Gaussians.

With several streams, each has its own adapted model, and their log-likelihood ratios add. Unless normalisation is off,
each ratio is first standardised: less what a stranger would get, over the length of the speaker's shift. That is Z-norm
with no cohort, and it puts the exact score on the scale of the cohort's linear ones.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np
from pydantic import Field

from spkstream.acoustic import adapt
from spkstream.acoustic.gmm import Selection, select
from spkstream.acoustic.nap import Nap
from spkstream.compiled import offsets_of
from spkstream.plugin import (
    Arrays,
    Block,
    Corpus,
    Evidence,
    Listener,
    Runs,
    Scorer,
    ScorerSettings,
    Stream,
    Voice,
    fit_nuisance,
    hookimpl,
)

_STRANGERS = 8000
_ALL_STRANGERS = Runs(*np.array([[0], [_STRANGERS], [0]]))


class GmmUbmSettings(ScorerSettings):
    relevance: float = Field(16, gt=0)
    nuisance: int = Field(0, ge=0)
    """How many directions of channel and session to shrink in the adapted means. With 0 it is plain MAP."""


def _weighted_shifts(stream: Stream, statistics: np.ndarray, relevance: float) -> np.ndarray:
    """The shifts as one vector, scaled so that its length is the divergence from the UBM."""
    return (adapt.map_shifts(statistics, relevance) * np.sqrt(stream.ubm.weights)[:, None]).ravel()


class GmmUbm(Scorer):
    """A voiceprint is each stream's `speaker_row`, then a stranger's standardised score."""

    Settings = GmmUbmSettings
    embeds = True
    tally_size = 1

    def __init__(self, settings: GmmUbmSettings, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        super().__init__(settings, streams, arrays)
        self._naps = {name: Nap.from_arrays(arrays, name) for name in streams if settings.nuisance}
        self._bounds = offsets_of([adapt.row_size(stream.ubm) for stream in streams.values()]).tolist()

    @classmethod
    def train(cls, settings: GmmUbmSettings, streams: Mapping[str, Stream], corpus: Corpus) -> Arrays:
        if not settings.nuisance:
            return {}

        def vectors(name: str, statistics: np.ndarray) -> np.ndarray:
            return np.stack([_weighted_shifts(streams[name], one, settings.relevance) for one in statistics])

        found = fit_nuisance(corpus, "gmm-ubm", streams, vectors, settings.nuisance)
        return {key: array for name, (_, nap) in found.items() for key, array in nap.to_arrays(name).items()}

    @property
    def print_size(self) -> int:
        return self._bounds[-1] + 1

    @cached_property
    def _strangers(self) -> dict[str, tuple[np.ndarray, Selection, np.ndarray]]:
        """Frames drawn from each UBM, their best Gaussians, and their mean statistics."""
        rng, found = np.random.default_rng(0), {}
        for name, stream in self.streams.items():
            frames = stream.ubm.pad(stream.ubm.sample(_STRANGERS, rng))
            best, sums = select(stream.ubm, frames), np.zeros((1, adapt.row_size(stream.ubm)), np.float32)
            adapt.accumulate(stream.units, frames, best, _ALL_STRANGERS, sums)
            found[name] = frames, best, adapt.unflatten(stream.ubm, sums[0])[:, :-1] / _STRANGERS
        return found

    def _expected(self, name: str, shifts: np.ndarray, row: np.ndarray) -> float:
        """A stranger's mean log ratio a frame. The linear part averages zero, so the sample's is dropped."""
        frames, best, sums = self._strangers[name]
        summed = adapt.log_ratios(
            self.streams[name].units, frames, best, _ALL_STRANGERS, row[None], np.zeros((1, 1), int)
        )
        return float(summed[0, 0] / _STRANGERS - (shifts * sums).sum())

    def enrol(self, voice: Voice) -> np.ndarray:
        weighted = {}
        for name, stream in self.streams.items():
            statistics = np.sum([heard.statistics(name) for heard in voice.recordings], axis=0)
            vector = _weighted_shifts(stream, statistics, self.settings.relevance)
            weighted[name] = self._naps[name].apply(vector, power=2) if self._naps else vector
        plain, rows, offset = self.settings.normalise == "none", [], 0.0
        for name, vector in weighted.items():
            ubm, unit = self.streams[name].ubm, 1.0 if plain else float(np.linalg.norm(vector)) + 1e-9
            shifts = vector.reshape(ubm.size, -1) / np.sqrt(ubm.weights)[:, None]
            rows.append(adapt.speaker_row(ubm, shifts, unit))
            offset += 0.0 if plain else self._expected(name, shifts, rows[-1]) / unit
        return np.concatenate([*rows, [offset]], dtype=np.float32)

    def embed(self, evidence: Evidence) -> np.ndarray:
        """With the UBM's posteriors held fixed, the standardised log ratio is linear in the statistics."""
        rows = np.zeros((len(evidence.frames), self.print_size), np.float32)
        scale = (1 / np.maximum(evidence.frames, 1)).astype(np.float32)[:, None, None]
        for (name, stream), part in zip(self.streams.items(), np.hsplit(rows, self._bounds[1:]), strict=False):
            sums = adapt.unflatten(stream.ubm, part)
            np.multiply(evidence.statistics[name], scale, out=sums)
            sums[..., -1] = 0
        return rows

    def listener(self) -> Listener:
        return _BestGaussians(self.streams, self._bounds)


class _BestGaussians(Listener):
    def __init__(self, streams: Mapping[str, Stream], bounds: list[int]) -> None:
        self._parts = [
            (name, s.units, *span) for (name, s), span in zip(streams.items(), pairwise(bounds), strict=True)
        ]

    def hear(self, block: Block, runs: Runs, prints: np.ndarray, who: np.ndarray) -> np.ndarray:
        tallies = -(runs.stops - runs.starts)[:, None] * prints[who, -1].astype(np.float64)
        for name, units, first, end in self._parts:
            ratios = adapt.log_ratios(units, block.padded(name), block.selection(name), runs, prints, who, first)
            tallies += ratios / np.where(who < 0, 1, prints[who, end - 1])
        return tallies[..., None]


@hookimpl
def spkstream_register_scorers(register: Callable[[str, type[Scorer]], None]) -> None:
    register("gmm-ubm", GmmUbm)
