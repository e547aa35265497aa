"""Mixtures of diagonal Gaussians, and the best few Gaussians for each frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spkstream.compiled import inner, kernel, offsets_of, plain
from spkstream.simd import LANES, exp, load, log, maximum, minimum, padded, splat, store, tagged
from spkstream.tiles import Banded, banded, gather, multiply, new_tile, point_at_rows

BEST = 5
"""How many Gaussians score each frame."""
MAX_GAUSSIANS = 2048


@dataclass(frozen=True)
class Gmm:
    weights: np.ndarray  # (gaussians,)
    means: np.ndarray  # (gaussians, dimension)
    variances: np.ndarray  # (gaussians, dimension)

    @property
    def size(self) -> int:
        return self.means.shape[0]

    @property
    def dimension(self) -> int:
        return self.means.shape[1]

    def coefficients(self) -> np.ndarray:
        """log(weight x density) is this (gaussians, 2 dimension + 1) matrix times [x, x * x, 1]."""
        precisions = 1 / self.variances.astype(np.float64)
        squares = (self.means**2 * precisions - np.log(precisions / (2 * np.pi))).sum(axis=1)
        return np.column_stack([self.means * precisions, -precisions / 2, np.log(self.weights) - squares / 2])

    @cached_property
    def matrix(self) -> Banded:
        return banded(self.coefficients())

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(self.size, count, p=self.weights.astype(np.float64) / self.weights.sum(dtype=np.float64))
        return self.means[chosen] + np.sqrt(self.variances[chosen]) * rng.standard_normal((count, self.dimension))

    def pad(self, rows: np.ndarray) -> np.ndarray:
        """Widen (n, dimension) rows with zeros to whole vectors, as kernels read them. Padded rows pass through."""
        if rows.ndim != 2 or rows.shape[1] not in (self.dimension, padded(self.dimension)):
            raise ValueError(f"expected rows of {self.dimension} features, got shape {rows.shape}")
        if rows.shape[1] % LANES:
            rows = np.pad(rows, ((0, 0), (0, -self.dimension % LANES)))
        return plain(rows, np.float32)


class Selection(NamedTuple):
    """Each frame's `BEST` Gaussians, best first. All shapes are (frames, BEST)."""

    gaussians: np.ndarray
    posteriors: np.ndarray
    """Among these Gaussians alone."""
    softened: np.ndarray
    """The same from scaled log-likelihoods, for statistics."""


@inner
def score_tile(
    matrix: Banded, features: np.ndarray, first: int, starts: np.ndarray, tile: np.ndarray, out: np.ndarray
) -> None:
    """Write log(weight x density) of the 16 frames from `first`, a vector a Gaussian. `tile` keeps [x, x * x, 1]."""
    dimension = matrix.weights.shape[1] // 2
    point_at_rows(first, features.shape[0], features.shape[1], starts)
    gather(features, starts, features.shape[1], tile)
    for at in range(0, dimension * LANES, LANES):
        x = load(tile, at)
        store(tile, dimension * LANES + at, x * x)
    store(tile, 2 * dimension * LANES, splat(1.0))
    multiply(matrix.weights, matrix.bands, tile, out)


@inner
def softmax(scores: np.ndarray, count: int, scale: float, out: np.ndarray) -> object:
    """Turn `count` vectors of scaled log scores into shares in `out`, and return the log of their sum."""
    top, mass = load(scores, 0), splat(0.0)
    for k in range(1, count):
        top = maximum(top, load(scores, k * LANES))
    for k in range(count):
        # The lower limit keeps shares, and their products, clear of slow denormal numbers.
        share = exp(maximum((load(scores, k * LANES) - top) * splat(scale), splat(-40.0)))
        store(out, k * LANES, share)
        mass = mass + share
    inverse = splat(1.0) / mass
    for k in range(count):
        store(out, k * LANES, load(out, k * LANES) * inverse)
    return top * splat(scale) + log(mass)


@kernel
def _select(
    matrix: Banded,
    size: int,
    mask: int,
    scale: float,
    features: np.ndarray,
    tiles: tuple[np.ndarray, ...],
    out: Selection,
) -> None:
    tile, scores = tiles
    starts, tags = np.empty(LANES, np.int64), scores.view(np.int32)
    sharp, soft = tile[: BEST * LANES], tile[BEST * LANES :]
    for first in range(0, features.shape[0], LANES):
        score_tile(matrix, features, first, starts, tile, scores)
        a = b = c = d = e = splat(-3e38)
        for k in range(size):
            x = tagged(load(scores, k * LANES), k, mask)
            a, x = maximum(a, x), minimum(a, x)
            b, x = maximum(b, x), minimum(b, x)
            c, x = maximum(c, x), minimum(c, x)
            d, x = maximum(d, x), minimum(d, x)
            e = maximum(e, x)
        for rank, best in enumerate((a, b, c, d, e)):
            store(scores, rank * LANES, best)
        softmax(scores, BEST, 1.0, sharp)
        softmax(scores, BEST, scale, soft)
        for lane in range(min(LANES, features.shape[0] - first)):
            for rank in range(BEST):
                out.gaussians[first + lane, rank] = min(tags[rank * LANES + lane] & mask, size - 1)
                out.posteriors[first + lane, rank] = sharp[rank * LANES + lane]
                out.softened[first + lane, rank] = soft[rank * LANES + lane]


@kernel
def _log_likelihoods(
    matrix: Banded, size: int, features: np.ndarray, tiles: tuple[np.ndarray, ...], out: np.ndarray
) -> None:
    tile, scores = tiles
    starts = np.empty(LANES, np.int64)
    for first in range(0, features.shape[0], LANES):
        score_tile(matrix, features, first, starts, tile, scores)
        store(out, first, softmax(scores, size, 1.0, scores))


def tiles_for(gmm: Gmm) -> tuple[np.ndarray, np.ndarray]:
    """Working space for `score_tile`."""
    return new_tile(2 * gmm.dimension + 1), new_tile(gmm.size)


def select(gmm: Gmm, features: np.ndarray, scale: float = 1.0) -> Selection:
    """Find each frame's best Gaussians. Their log-likelihoods are compared to about four significant digits."""
    if not BEST <= gmm.size <= MAX_GAUSSIANS:
        raise ValueError(f"selection needs {BEST} to {MAX_GAUSSIANS} Gaussians, got {gmm.size}")
    shape = len(features), BEST
    out = Selection(np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, np.float32))
    _select(gmm.matrix, gmm.size, (1 << (gmm.size - 1).bit_length()) - 1, scale, gmm.pad(features), tiles_for(gmm), out)
    return out


def log_likelihoods(gmm: Gmm, features: np.ndarray) -> np.ndarray:
    """log p(frame) under the whole mixture, for each frame."""
    out = np.empty(padded(len(features)), np.float32)
    _log_likelihoods(gmm.matrix, gmm.size, gmm.pad(features), tiles_for(gmm), out)
    return out[: len(features)]


def run_likelihoods(gmm: Gmm, features: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The summed log-likelihood of rows `starts[i]` to `stops[i]`, for each i."""
    offsets = offsets_of(stops - starts)
    rows = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
    sums = np.concatenate([[0], np.cumsum(log_likelihoods(gmm, features[rows]), dtype=np.float64)])
    return np.diff(sums[offsets])
