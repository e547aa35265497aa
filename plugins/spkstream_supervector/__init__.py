"""`supervector`: the cosine between stacked mean shifts, after soft nuisance attribute projection (NAP).

Each stream has its own supervector and its own projection, and the score is the mean of the streams' cosines.
"""

from collections.abc import Callable, Mapping

import numpy as np
from pydantic import Field

from spkstream.acoustic.nap import Nap
from spkstream.plugin import (
    Arrays,
    Corpus,
    Evidence,
    Heard,
    Scorer,
    ScorerSettings,
    Stream,
    Voice,
    fit_nuisance,
    hookimpl,
)


class SupervectorSettings(ScorerSettings):
    nuisance: int = Field(200, ge=0)
    """How many directions of channel and session to shrink, in each stream."""
    copies: float = Field(1.0, ge=0)
    """The weight, in a voiceprint, of degraded copies of the enrolment speech against the speech itself."""


def supervectors(statistics: np.ndarray) -> np.ndarray:
    """(n, gaussians, dimension + 1) statistics to unit vectors: (F - N mean) / deviation / sqrt(N + 10).

    A Gaussian whose shift is long beside the others' is scaled down, so that a few sounds cannot rule the score.
    """
    sums, scales = statistics[..., :-1], (statistics[..., -1] + 10) ** -0.5
    squares = np.einsum("nkd,nkd->nk", sums, sums)
    shifts = squares * scales**2
    scales = scales / np.sqrt(2 + shifts / (shifts.mean(axis=1, keepdims=True) + 1e-12))
    lengths = np.sqrt((squares * scales**2).sum(axis=1, keepdims=True))
    return (sums * (scales / (lengths + 1e-12))[..., None]).reshape(len(sums), -1)


class Supervector(Scorer):
    Settings = SupervectorSettings
    embeds = remembers = True

    def __init__(self, settings: SupervectorSettings, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        super().__init__(settings, streams, arrays)
        self._naps = {name: Nap.from_arrays(arrays, name) for name in streams}
        self._centres = {name: arrays[f"{name}.centre"].reshape(s.ubm.means.size) for name, s in streams.items()}

    @classmethod
    def train(cls, settings: SupervectorSettings, streams: Mapping[str, Stream], corpus: Corpus) -> Arrays:
        arrays: Arrays = {}
        # A single direction is scaled to its own variance, which changes nothing.
        found = fit_nuisance(corpus, "supervector", streams, lambda _, s: supervectors(s), max(settings.nuisance, 1))
        for name, (centre, nap) in found.items():
            # Levelling the variances is not enough: a channel that two speakers share would still count as a likeness.
            arrays |= {f"{name}.centre": centre} | nap._replace(kept=nap.kept**2).to_arrays(name)
        return arrays

    @property
    def print_size(self) -> int:
        return sum(centre.size for centre in self._centres.values())

    def _embed(self, name: str, statistics: np.ndarray) -> np.ndarray:
        """Centred supervectors, scaled to have unit length once projected. The voiceprint carries the projection."""
        vectors = supervectors(statistics)
        vectors -= self._centres[name]
        vectors /= self._naps[name].lengths(vectors)[:, None]
        return vectors

    def embed(self, evidence: Evidence) -> np.ndarray:
        return np.hstack([self._embed(name, evidence.statistics[name]) for name in self.streams])

    def likeness(self, evidence: Evidence) -> np.ndarray:
        return np.mean(
            [nap.products(self._embed(name, evidence.statistics[name])) for name, nap in self._naps.items()], axis=0
        )

    def _print(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """From each stream's (1, size) vector, which has unit length once projected."""
        return np.concatenate([nap.apply(vectors[name][0], power=2) for name, nap in self._naps.items()]) / len(vectors)

    def remember(self, evidence: Evidence) -> np.ndarray:
        found = {name: self._embed(name, evidence.statistics[name]) for name in self.streams}
        calls = range(len(evidence.frames))
        return np.stack([self._print({name: rows[[call]] for name, rows in found.items()}) for call in calls])

    def enrol(self, voice: Voice) -> np.ndarray:
        def pooled(name: str, recordings: "list[Heard]") -> np.ndarray:
            return self._embed(name, np.sum([heard.statistics(name) for heard in recordings], axis=0)[None])

        vectors = {}
        for name, nap in self._naps.items():
            vector = pooled(name, [*voice.recordings])
            if self.settings.copies:
                vector += self.settings.copies * pooled(name, [*voice.copies])
            vectors[name] = vector / nap.lengths(vector)
        return self._print(vectors)


@hookimpl
def spkstream_register_scorers(register: Callable[[str, type[Scorer]], None]) -> None:
    register("supervector", Supervector)
