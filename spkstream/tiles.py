"""Tiles: 16 frames side by side, one vector per feature, so that plain scalar mathematics runs on all 16 at once."""

from typing import NamedTuple

import numpy as np
from numba.core.registry import cpu_target

from spkstream.compiled import aligned, inner
from spkstream.simd import LANES, fma, load, padded, prefetch, splat, spread, store, transpose

GROUP = 4
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_ROWS_AT_ONCE = 2 if _TRIPLE.startswith("x86") and "+avx" not in _FEATURES else GROUP
"""Without AVX, as in some virtual machines, the registers of x86 hold only four vectors."""
_TILE_ROWS = np.arange(LANES, dtype=np.int64) * LANES


class Banded(NamedTuple):
    """A matrix in groups of four rows, each with the range of columns that are not all zero."""

    weights: np.ndarray  # (groups, columns, 4)
    bands: np.ndarray  # (groups, 2)


def banded(matrix: np.ndarray) -> Banded:
    """Lay out a (rows, columns) matrix for `multiply`. Zero rows fill the last group."""
    full = np.pad(matrix, ((0, -len(matrix) % GROUP), (0, 0))).astype(np.float32)
    weights = np.ascontiguousarray(full.reshape(-1, GROUP, full.shape[1]).transpose(0, 2, 1))
    used = np.abs(weights).max(axis=2) > 0
    bands = np.stack([used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)], axis=1)
    return Banded(weights, (bands * used.max(axis=1, keepdims=True)).astype(np.int64))


def new_tile(rows: int) -> np.ndarray:
    """Return a zeroed tile that starts on a cache line."""
    return aligned((padded(rows) * LANES,))


@inner
def multiply(weights: np.ndarray, bands: np.ndarray, tile: np.ndarray, out: np.ndarray) -> None:
    """out = matrix @ tile."""
    for row in range(0, weights.shape[0] * GROUP, _ROWS_AT_ONCE):
        group = row // GROUP
        a = b = c = d = splat(0.0)
        for column in range(bands[group, 0], bands[group, 1]):
            x, at = load(tile, column * LANES), (group * weights.shape[1] + column) * GROUP + row % GROUP
            a = fma(spread(weights, at), x, a)
            b = fma(spread(weights, at + 1), x, b)
            if _ROWS_AT_ONCE == 4:
                c = fma(spread(weights, at + 2), x, c)
                d = fma(spread(weights, at + 3), x, d)
        store(out, row * LANES, a)
        store(out, (row + 1) * LANES, b)
        if _ROWS_AT_ONCE == 4:
            store(out, (row + 2) * LANES, c)
            store(out, (row + 3) * LANES, d)


@inner
def gather(source: np.ndarray, starts: np.ndarray, width: int, tile: np.ndarray) -> None:
    """Fill a tile from the 16 rows at flat indices `starts`. Rows are read in whole vectors."""
    for column in range(0, width, LANES):
        transpose(source, starts, column, tile, _TILE_ROWS, column * LANES)


@inner
def scatter(tile: np.ndarray, width: int, target: np.ndarray, starts: np.ndarray) -> None:
    """The inverse of `gather`."""
    for column in range(0, width, LANES):
        transpose(tile, _TILE_ROWS, column * LANES, target, starts, column)


@inner
def point_at_rows(first: int, count: int, width: int, starts: np.ndarray) -> None:
    """Set `starts` to the 16 rows from `first` of a (count, width) array. Past the end, the last row repeats."""
    for lane in range(LANES):
        starts[lane] = min(first + lane, count - 1) * width


@inner
def fetch(floats: np.ndarray, start: int, count: int) -> None:
    """Ask for the cache lines of `count` floats from a flat index. Among thousands, a call's state is not in cache."""
    for at in range(start, start + count - 1, LANES):
        prefetch(floats, at)
    prefetch(floats, start + count - 1)
