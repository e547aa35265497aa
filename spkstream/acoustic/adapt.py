"""A speaker as a shift of the background model's means: statistics, MAP adaptation, and likelihood ratios.

Shifts and statistics are in the background model's own units: Gaussian k sees z = (x - mean_k) / deviation_k. The
statistics of a stretch of speech are a (gaussians, dimension + 1) array: the posterior-weighted sum of z, then the
sum of the posteriors. They add up over stretches.
"""

from typing import NamedTuple

import numpy as np

from spkstream.acoustic.gmm import BEST, Gmm, Selection
from spkstream.compiled import aligned, inner, kernel, plain
from spkstream.simd import LANES, exp, fma, load, log, padded, splat, spread, store, total
from spkstream.tiles import fetch, gather, new_tile

_FETCHED = 8
"""Frames of the next run whose rows are asked for ahead: all that a live call brings at once."""
_MANY_CLAIMS, _MANY_FRAMES = 16, 100
"""From these on, it pays to lay speakers side by side."""


class Runs(NamedTuple):
    """Stretches of a block's frames: run i is rows `starts[i]` to `stops[i]`, and adds to row `targets[i]`."""

    starts: np.ndarray
    stops: np.ndarray
    targets: np.ndarray


class Units(NamedTuple):
    """z = x * scales[k] + shifts[k]. Rows are padded to whole vectors, and the first padding element of z is one."""

    scales: np.ndarray
    shifts: np.ndarray
    dimension: int


def units_of(ubm: Gmm) -> Units:
    scales, shifts = aligned((2, ubm.size, padded(ubm.dimension + 1)))
    scales[:, : ubm.dimension] = ubm.variances**-0.5
    shifts[:, : ubm.dimension] = -ubm.means * ubm.variances**-0.5
    shifts[:, ubm.dimension] = 1
    return Units(scales, shifts, ubm.dimension)


def row_size(ubm: Gmm) -> int:
    """The floats that kernels need for one speaker's statistics or shifts: whole vectors overhang the last Gaussian."""
    return ubm.size * (ubm.dimension + 1) + LANES


def unflatten(ubm: Gmm, rows: np.ndarray) -> np.ndarray:
    """View (..., row_size) rows as (..., gaussians, dimension + 1)."""
    return rows[..., :-LANES].reshape(*rows.shape[:-1], ubm.size, ubm.dimension + 1)


@inner
def _standard(units: Units, features: np.ndarray, t: int, k: int, at: int) -> object:
    place = k * units.scales.shape[1] + at
    x = load(features, t * features.shape[1] + min(at, features.shape[1] - LANES))
    return fma(x, load(units.scales, place), load(units.shifts, place))


@inner
def _fetch_run(units: Units, best: Selection, runs: Runs, run: int, table: np.ndarray, row: int) -> None:
    """Ask for the Gaussians that a run begins with, in the row of `table` that starts at this flat index."""
    for t in range(runs.starts[run], min(runs.stops[run], runs.starts[run] + _FETCHED)):
        for rank in range(BEST):
            fetch(table, row + best.gaussians[t, rank] * (units.dimension + 1), units.dimension + 1)


@kernel
def _accumulate(units: Units, features: np.ndarray, best: Selection, runs: Runs, statistics: np.ndarray) -> None:
    for run in range(runs.targets.size):
        if run + 1 < runs.targets.size:
            _fetch_run(units, best, runs, run + 1, statistics, runs.targets[run + 1] * statistics.shape[1])
        row = runs.targets[run] * statistics.shape[1]
        for t in range(runs.starts[run], runs.stops[run]):
            for rank in range(BEST):
                k, share = best.gaussians[t, rank], spread(best.softened, t * BEST + rank)
                for at in range(0, units.scales.shape[1], LANES):
                    place = row + k * (units.dimension + 1) + at
                    store(statistics, place, fma(_standard(units, features, t, k, at), share, load(statistics, place)))


def accumulate(units: Units, features: np.ndarray, best: Selection, runs: Runs, statistics: np.ndarray) -> None:
    """Add each run's statistics to its row of the (rows, row_size) array."""
    _accumulate(units, features, best, runs, statistics)


def map_shifts(statistics: np.ndarray, relevance: float) -> np.ndarray:
    """MAP adaptation of the means: (gaussians, dimension + 1) statistics to (gaussians, dimension) shifts."""
    return statistics[:, :-1] / (statistics[:, -1:] + np.float32(relevance))


def speaker_row(ubm: Gmm, shifts: np.ndarray, unit: float = 1.0) -> np.ndarray:
    """Each Gaussian's shift, then -|shift|^2 / 2: its product with [z, 1] is the Gaussian's log-likelihood ratio.

    They are held as multiples of `unit`, which is the row's last element.
    """
    row = np.zeros(row_size(ubm), np.float32)
    unflatten(ubm, row)[:] = np.column_stack([shifts, -0.5 * (shifts**2).sum(axis=1)]) / unit
    row[-1] = unit
    return row


@inner
def _ratio(
    units: Units, features: np.ndarray, best: Selection, start: int, stop: int, speaker: np.ndarray, work: np.ndarray
) -> float:
    shares, summed = work[BEST * LANES :], 0.0
    unit = spread(speaker, units.scales.shape[0] * (units.dimension + 1) + LANES - 1)
    for first in range(start, stop, LANES):
        lanes = min(LANES, stop - first)
        for lane in range(lanes):
            for rank in range(BEST):
                k, gain = best.gaussians[first + lane, rank], splat(0.0)
                for at in range(0, units.scales.shape[1], LANES):
                    shift = load(speaker, k * (units.dimension + 1) + at)
                    gain = fma(_standard(units, features, first + lane, k, at), shift, gain)
                work[rank * LANES + lane] = total(gain)
                shares[rank * LANES + lane] = best.posteriors[first + lane, rank]
        ratio = splat(1e-30)
        for rank in range(BEST):
            ratio = fma(exp(load(work, rank * LANES) * unit), load(shares, rank * LANES), ratio)
        store(work, 0, log(ratio))
        for lane in range(lanes):
            summed += work[lane]
    return summed


@kernel
def _ratios(
    units: Units, features: np.ndarray, best: Selection, runs: Runs, speakers: np.ndarray, who: np.ndarray, first: int
) -> np.ndarray:
    out, work = np.zeros(who.shape), np.zeros(2 * BEST * LANES, np.float32)
    for run in range(who.shape[0]):
        if run + 1 < who.shape[0] and who[run + 1, 0] >= 0:
            _fetch_run(units, best, runs, run + 1, speakers, who[run + 1, 0] * speakers.shape[1] + first)
        for claim in range(who.shape[1]):
            if who[run, claim] >= 0:
                speaker = speakers[who[run, claim]][first:]
                out[run, claim] = _ratio(units, features, best, runs.starts[run], runs.stops[run], speaker, work)
    return out


@kernel
def _ratios_abreast(
    units: Units,
    features: np.ndarray,
    best: Selection,
    speakers: np.ndarray,
    starts: np.ndarray,
    tile: np.ndarray,
    z: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `_ratios` for all the frames, with a speaker in each lane. Their rows are at the flat indices `starts`."""
    size, width, step = units.scales.shape[0], units.scales.shape[1], units.dimension + 1
    for first in range(0, starts.size, LANES):
        gather(speakers, starts[first:], size * step, tile)
        for lane in range(LANES):
            z[lane] = speakers.flat[starts[first + lane] + size * step + LANES - 1]
        unit = load(z, 0)
        for t in range(len(features)):
            for rank in range(BEST):
                for at in range(0, width, LANES):
                    store(z, rank * width + at, _standard(units, features, t, best.gaussians[t, rank], at))
            k = best.gaussians[t]
            a = b = c = d = e = splat(0.0)
            for i in range(step):
                a = fma(spread(z, i), load(tile, (k[0] * step + i) * LANES), a)
                b = fma(spread(z, width + i), load(tile, (k[1] * step + i) * LANES), b)
                c = fma(spread(z, 2 * width + i), load(tile, (k[2] * step + i) * LANES), c)
                d = fma(spread(z, 3 * width + i), load(tile, (k[3] * step + i) * LANES), d)
                e = fma(spread(z, 4 * width + i), load(tile, (k[4] * step + i) * LANES), e)
            ratio = splat(1e-30)
            for rank, gain in enumerate((a, b, c, d, e)):
                ratio = fma(exp(gain * unit), spread(best.posteriors, t * BEST + rank), ratio)
            store(z, 0, log(ratio))
            for lane in range(LANES):
                out[np.uint64(first + lane)] += z[lane]


def log_ratios(
    units: Units,
    features: np.ndarray,
    best: Selection,
    runs: Runs,
    speakers: np.ndarray,
    who: np.ndarray,
    first: int = 0,
) -> np.ndarray:
    """Sum log p(x | speaker) - log p(x | UBM) over each run's frames, both over the best Gaussians: (runs, claims).

    Run i is scored on the rows `who[i]` of `speakers`, each with a `speaker_row` from column `first`. A row of -1
    gives zero.
    """
    who = plain(who, np.int64)
    if who.shape[1] < _MANY_CLAIMS or (runs.stops - runs.starts).max(initial=0) < _MANY_FRAMES:
        return _ratios(units, features, best, runs, speakers, who, first)
    out = np.zeros(who.shape)
    tile, z = new_tile(len(units.scales) * (units.dimension + 1)), new_tile(units.scales.shape[1])
    for row, claimed, start, stop in zip(out, who, runs.starts, runs.stops, strict=True):
        starts = claimed[claimed >= 0] * speakers.shape[1] + first
        sums, chosen = np.zeros(padded(starts.size)), Selection(*(part[start:stop] for part in best))
        _ratios_abreast(units, features[start:stop], chosen, speakers, np.resize(starts, sums.size), tile, z, sums)
        row[claimed >= 0] = sums[: starts.size]
    return out
