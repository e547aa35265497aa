"""The states' mixtures. Each state has its own weights on a codebook of 16 Gaussians, which it may share.

Statistics and speakers are as in `spkstream.acoustic.adapt`, in the Gaussians' own units z, but with a codebook's
Gaussians side by side in one vector: a row is (codebooks, dimension + 1, 16), flat. Features are (frames, width), with
at least one column of padding.
"""

from typing import NamedTuple

import numpy as np

from spkstream.compiled import inner, kernel
from spkstream.simd import LANES, exp, fma, load, log, maximum, splat, spread, store, total
from spkstream.tiles import gather, point_at_rows

NOBODY = np.zeros(0, np.float32)
"""In place of a speaker's row: the speaker-independent model."""
UNUSED = -1e4
"""The log density of a Gaussian that a codebook does not yet have."""
_TILES = 16
_NEGLIGIBLE = -40.0


class Codebooks(NamedTuple):
    """z = x * scales + shifts. The last element of z is one."""

    scales: np.ndarray  # (codebooks, dimension + 1, 16)
    shifts: np.ndarray
    norms: np.ndarray  # (codebooks, 16): the log density at the mean
    weights: np.ndarray  # (states, 16)
    books: np.ndarray  # (states,), rising: each state's codebook

    @classmethod
    def of(cls, means: np.ndarray, variances: np.ndarray, weights: np.ndarray, books: np.ndarray) -> "Codebooks":
        """From (codebooks, gaussians, dimension) means and variances, and (states, gaussians) weights."""
        count, size, dimension = means.shape
        scales, shifts = np.zeros((2, count, dimension + 1, LANES), np.float32)
        scales[:, :-1, :size] = (variances**-0.5).transpose(0, 2, 1)
        shifts[:, :-1, :size], shifts[:, -1] = (-means * variances**-0.5).transpose(0, 2, 1), 1
        norms = np.full((count, LANES), UNUSED, np.float32)
        norms[:, :size] = -np.log(2 * np.pi * variances).sum(axis=2) / 2
        wide = np.pad(weights, ((0, 0), (0, LANES - size))).astype(np.float32)
        return cls(scales, shifts, norms, wide, books.astype(np.int64))

    def by_gaussian(self, row: np.ndarray) -> np.ndarray:
        """A row as (gaussians, dimension + 1)."""
        return row.reshape(self.scales.shape).transpose(0, 2, 1).reshape(-1, self.scales.shape[1])

    def speaker(self, shifts: np.ndarray) -> np.ndarray:
        """The row of a speaker with these (gaussians, dimension) shifts: see `adapt.speaker_row`."""
        rows = np.column_stack([shifts, -0.5 * (shifts**2).sum(axis=1)]).astype(np.float32)
        return rows.reshape(len(self.scales), LANES, -1).transpose(0, 2, 1).ravel()


@inner
def _coefficients(model: Codebooks, book: int, speaker: np.ndarray, out: np.ndarray) -> object:
    """Write the factors of x and x * x in each Gaussian's log density, and return its constant."""
    rows, constant, half = model.scales.shape[1], load(model.norms, book * LANES), splat(-0.5)
    for d in range(rows - 1):
        at = (book * rows + d) * LANES
        scale, shift = load(model.scales, at), load(model.shifts, at)
        if speaker.size:
            shift = shift - load(speaker, at)
        store(out, 2 * d * LANES, splat(-1.0) * scale * shift)
        store(out, (2 * d + 1) * LANES, half * scale * scale)
        constant = fma(half * shift, shift, constant)
    return constant


@inner
def _tile_shares(factors: np.ndarray, terms: int, tiles: np.ndarray, first: int, shares: np.ndarray) -> object:
    """Write each Gaussian's density at 16 frames, as a share of the highest, and return the log of that."""
    top = splat(-3e38)
    for k in range(0, LANES, 4):
        at = terms * LANES + k
        a, b, c, d = spread(factors, at), spread(factors, at + 1), spread(factors, at + 2), spread(factors, at + 3)
        for term in range(terms):
            x, at = load(tiles, first + term * LANES), term * LANES + k
            a = fma(spread(factors, at), x, a)
            b = fma(spread(factors, at + 1), x, b)
            c = fma(spread(factors, at + 2), x, c)
            d = fma(spread(factors, at + 3), x, d)
        store(shares, k * LANES, a)
        store(shares, (k + 1) * LANES, b)
        store(shares, (k + 2) * LANES, c)
        store(shares, (k + 3) * LANES, d)
        top = maximum(maximum(top, maximum(a, b)), maximum(c, d))
    for at in range(0, LANES * LANES, LANES):
        store(shares, at, exp(maximum(load(shares, at) - top, splat(_NEGLIGIBLE))))
    return top


@kernel
def _emissions(
    model: Codebooks, features: np.ndarray, states: np.ndarray, speaker: np.ndarray, out: np.ndarray
) -> None:
    (frames, width), terms = features.shape, 2 * (model.scales.shape[1] - 1)
    work = np.empty(LANES * (LANES + 2 * width * (1 + min(_TILES, len(out)))), np.float32)
    shares, rest = work[: LANES * LANES], work[LANES * LANES :]
    factors, tiles = rest[: 2 * width * LANES], rest[2 * width * LANES :]
    starts = np.empty(LANES, np.int64)
    for first in range(0, out.shape[0], _TILES):
        count = min(_TILES, out.shape[0] - first)
        for tile in range(count):
            point_at_rows((first + tile) * LANES, frames, width, starts)
            gather(features, starts, width, factors)
            for d in range(terms // 2):
                x = load(factors, d * LANES)
                store(tiles, (tile * terms + 2 * d) * LANES, x)
                store(tiles, (tile * terms + 2 * d + 1) * LANES, x * x)
        stop = 0
        while stop < states.size:
            start, book = stop, model.books[states[stop]]
            while stop < states.size and model.books[states[stop]] == book:
                stop += 1
            store(factors, terms * LANES, _coefficients(model, book, speaker, factors))
            for tile in range(count):
                top = _tile_shares(factors, terms, tiles, tile * terms * LANES, shares)
                for i in range(start, stop):
                    even, odd, at = splat(1e-30), splat(0.0), states[i] * LANES
                    for k in range(0, LANES, 2):
                        even = fma(spread(model.weights, at + k), load(shares, k * LANES), even)
                        odd = fma(spread(model.weights, at + k + 1), load(shares, (k + 1) * LANES), odd)
                    store(out, ((first + tile) * states.size + i) * LANES, top + log(even + odd))


def check_features(model: Codebooks, features: np.ndarray) -> np.ndarray:
    if features.ndim != 2 or features.shape[1] % LANES or features.shape[1] < model.scales.shape[1]:
        raise ValueError(
            f"features of shape {features.shape} are not padded for {model.scales.shape[1] - 1} dimensions"
        )
    return np.ascontiguousarray(features, np.float32)


def _check_speaker(model: Codebooks, speaker: np.ndarray) -> np.ndarray:
    if 0 < speaker.size < model.scales.size:
        raise ValueError(f"a speaker needs {model.scales.size} values, got {speaker.size}")
    return np.ascontiguousarray(speaker, np.float32)


def emissions(
    model: Codebooks, features: np.ndarray, states: np.ndarray | None = None, speaker: np.ndarray = NOBODY
) -> np.ndarray:
    """log p(frame t | state i of the rising `states`, or of all), at [t // 16, i, t % 16]."""
    features = check_features(model, features)
    states = np.arange(len(model.books)) if states is None else states
    out = np.empty((-(-len(features) // LANES), states.size, LANES), np.float32)
    _emissions(model, features, states, _check_speaker(model, speaker), out)
    return out


def held(scores: np.ndarray, emitted: np.ndarray, step: int) -> np.ndarray:
    """The `emissions` of one frame in `step`, plus (those frames, states) scores, as emissions of every frame."""
    rows = emitted.transpose(0, 2, 1).reshape(-1, emitted.shape[1])
    rows[: len(scores)] += scores
    return np.ascontiguousarray(rows.repeat(step, axis=0).reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))


@inner
def standardise(model: Codebooks, book: int, features: np.ndarray, t: int, speaker: np.ndarray, z: np.ndarray) -> tuple:
    """Write frame t as a codebook's Gaussians see it. Return their densities as shares of the highest, and its log."""
    rows, squares = model.scales.shape[1], splat(0.0)
    for d in range(rows - 1):
        at = (book * rows + d) * LANES
        x = fma(spread(features, t * features.shape[1] + d), load(model.scales, at), load(model.shifts, at))
        store(z, d * LANES, x)
        if speaker.size:
            x = x - load(speaker, at)
        squares = fma(x, x, squares)
    densities, last = fma(squares, splat(-0.5), load(model.norms, book * LANES)), (rows - 1) * LANES
    store(z, last, densities)
    top = z[last]
    for k in range(1, LANES):
        top = max(top, z[last + k])
    store(z, last, splat(1.0))
    return exp(maximum(densities - splat(top), splat(_NEGLIGIBLE))), top


@inner
def add_frame(z: np.ndarray, posteriors: object, book: int, statistics: np.ndarray) -> None:
    for at in range(0, z.size, LANES):
        store(statistics, book * z.size + at, fma(load(z, at), posteriors, load(statistics, book * z.size + at)))


@kernel
def _along(
    model: Codebooks,
    features: np.ndarray,
    states: np.ndarray,
    speaker: np.ndarray,
    statistics: np.ndarray,
    squares: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    z, likelihoods = np.empty(model.scales.shape[1] * LANES, np.float32), np.empty(states.size)
    for t in range(states.size):
        state, book = states[t], model.books[states[t]]
        shares, top = standardise(model, book, features, t, speaker, z)
        shares = shares * load(model.weights, state * LANES)
        mass = total(shares) + np.float32(1e-30)
        likelihoods[t] = top + np.log(mass)
        if statistics.size:
            posteriors = shares / splat(mass)
            add_frame(z, posteriors, book, statistics)
            if squares.size:
                store(counts, state * LANES, load(counts, state * LANES) + posteriors)
                for at in range(0, z.size, LANES):
                    store(z, at, load(z, at) * load(z, at))
                add_frame(z, posteriors, book, squares)
    return likelihoods


def along(
    model: Codebooks,
    features: np.ndarray,
    states: np.ndarray,
    speaker: np.ndarray = NOBODY,
    *sums: np.ndarray,
) -> np.ndarray:
    """Each frame's log-likelihood in its state. It adds to such `sums` as are given, all float32 and flat: the
    statistics; then also those of z * z, and each state's (16,) counts.
    """
    if states.size != len(features) or any(a.size != b.size for a, b in zip(sums, (model.scales,) * 2, strict=False)):
        raise ValueError("need a state for each frame, and sums of the model's size")
    rest = (*sums, NOBODY, NOBODY, NOBODY)[:3]
    return _along(model, check_features(model, features), states, _check_speaker(model, speaker), *rest)
