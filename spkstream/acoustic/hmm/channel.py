"""Eigenchannels: a line moves all the Gaussians' means together, along a few directions that training finds."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from spkstream.acoustic.packed import Packed, combine, pack, pack_queries, product

_TRUST = 0.4
"""Neighbouring frames are not independent, so each counts for this much."""
_ITERATIONS = 5
_NEGLIGIBLE = 0.01


def _gram(directions: np.ndarray) -> np.ndarray:
    """(rank, codebooks, rows, 16) directions to each Gaussian's (rank, rank) inner products, flat."""
    by_gaussian = directions.transpose(1, 3, 0, 2).reshape(-1, len(directions), directions.shape[2])
    return (by_gaussian @ by_gaussian.transpose(0, 2, 1)).reshape(len(by_gaussian), -1)


class Channels:
    """Rows are those of `codebooks`, whose shape is `shape`."""

    def __init__(self, directions: Packed, shape: tuple[int, ...]) -> None:
        self.directions, self._shape, self.rank = directions, shape, len(directions.scales)

    @cached_property
    def _grams(self) -> Packed:
        return pack(_gram(self.directions.unpack()[:, : np.prod(self._shape)].reshape(self.rank, *self._shape)))

    def evidence(self, statistics: np.ndarray) -> np.ndarray:
        """What statistics say of their line: (rank + 1, rank), a precision and a projection. It adds up."""
        if not self.rank:
            return np.zeros((1, 0))
        counts = statistics.reshape(self._shape)[:, -1].ravel()
        seen = np.flatnonzero(counts > _NEGLIGIBLE)
        precision = combine(self._grams.take(seen), counts[seen])[: self.rank**2].reshape(self.rank, -1)
        return np.vstack([precision, product(self.directions, pack_queries(statistics[None]))])

    def factors(self, evidence: np.ndarray, trust: float) -> np.ndarray:
        """The likeliest line, in deviations along each direction, if a frame counts for `trust`.

        A line and a voice shift the means in much the same ways, so a lower `trust` leaves more to the voice.
        """
        return np.linalg.solve(np.eye(self.rank) + trust * evidence[:-1], trust * evidence[-1])

    def shift(self, factors: np.ndarray) -> np.ndarray:
        """How that line moves the means."""
        size = math.prod(self._shape)
        return combine(self.directions, factors)[:size] if self.rank else np.zeros(size, np.float32)

    def without(self, statistics: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The statistics as they would be with the line's shift taken out of the frames."""
        rows = statistics.reshape(self._shape)
        return (rows - rows[:, -1:] * offsets.reshape(self._shape)).ravel()


def fit_channels(
    residuals: Callable[[], Iterable[np.ndarray]], shape: tuple[int, ...], rank: int, rng: np.random.Generator
) -> Channels:
    """Factor analysis by EM. `residuals()` yields pieces of recordings' statistics, centred on their own speaker."""
    directions = 0.02 * rng.standard_normal((rank, *shape), np.float32)
    directions[:, :, -1] = 0
    for _ in range(_ITERATIONS if rank else 0):
        grams, flat = _gram(directions), directions.reshape(rank, -1)
        second, first, spread, count = np.zeros_like(grams), np.zeros_like(flat), np.zeros((rank, rank)), 0
        for piece in residuals():
            counts = _TRUST * piece.reshape(-1, *shape)[:, :, -1].reshape(len(piece), -1)
            covariances = np.linalg.inv(np.eye(rank) + (counts @ grams).reshape(-1, rank, rank))
            factors = covariances @ (_TRUST * (piece @ flat.T))[..., None]
            moments = covariances + factors * factors.transpose(0, 2, 1)
            second += counts.T @ moments.reshape(len(piece), -1).astype(np.float32)
            first += (_TRUST * factors[..., 0].T).astype(np.float32) @ piece
            spread, count = spread + moments.sum(axis=0), count + len(piece)
        wanted = first.reshape(rank, *shape).transpose(1, 3, 0, 2).reshape(-1, rank, shape[1])
        solved = np.linalg.solve(second.reshape(-1, rank, rank) + 10 * np.eye(rank), wanted)
        solved = np.linalg.cholesky(spread / count).T @ solved  # So that the factors have unit variance.
        directions = np.ascontiguousarray(
            solved.reshape(shape[0], -1, rank, shape[1]).transpose(2, 0, 3, 1), np.float32
        )
        directions[:, :, -1] = 0
    return Channels(pack(directions.reshape(rank, int(np.prod(shape)))), shape)
