"""Long vectors held as small integers with a scale each.

A decision multiplies one vector by megabytes of matrix, so memory sets its cost. Integer sums are also exact, which
keeps a call's score the same whichever calls share its batch.
"""

from typing import NamedTuple

import numpy as np

from spkstream.compiled import inner, kernel, plain
from spkstream.simd import LANES, from_whole, splat, total, whole_dot

_STEP = 2 * LANES
_QUERIES = 8
"""Queries that stay in the cache while the matrix streams past."""
_NIBBLE_STEP = 0.45
"""In standard deviations."""


class Packed(NamedTuple):
    """Row i stands for `values[i] * scales[i]`. Rows are padded with zeros."""

    values: np.ndarray
    scales: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Packed":
        return Packed(self.values[rows], self.scales[rows])

    def unpack(self) -> np.ndarray:
        return self.values * self.scales[:, None]


def packed_width(size: int) -> int:
    return -(-size // _STEP) * _STEP


@kernel
def _round(rows: np.ndarray, peaks: np.ndarray, limit: float, out: Packed) -> None:
    for i in range(rows.shape[0]):
        out.scales[i] = peaks[i] / limit
        row, values, inverse = rows[i], out.values[i], np.float32(limit / max(peaks[i], 1e-30))
        for j in range(row.size):
            values[j] = np.int32(np.rint(row[j] * inverse))


def _pack(rows: np.ndarray, dtype: type, limit: float) -> Packed:
    rows = plain(rows, np.float32)
    out = Packed(np.zeros((len(rows), packed_width(rows.shape[1])), dtype), np.empty(len(rows), np.float32))
    _round(rows, np.maximum(rows.max(axis=1), -rows.min(axis=1)), limit, out)
    return out


def pack(rows: np.ndarray) -> Packed:
    """To eight bits, for what is stored. A row that is not finite gets a scale that is not."""
    return _pack(rows, np.int8, 127.0)


def to_nibbles(rows: Packed) -> Packed:
    """To four bits, two to a byte, for a file. Inner products of long vectors with like-sized numbers barely change."""
    values = rows.values.astype(np.float32)
    steps = np.clip(np.rint(values / (_NIBBLE_STEP * values.std(axis=1, keepdims=True) + 1e-9)), -7, 7)
    scales = rows.scales * (values * values).sum(axis=1) / np.maximum((values * steps).sum(axis=1), 1)
    low, high = np.hsplit((steps + 8).astype(np.uint8), 2)
    return Packed(low | high << 4, scales)


def from_nibbles(rows: Packed) -> Packed:
    return Packed(np.hstack([rows.values & 15, rows.values >> 4]).view(np.int8) - 8, rows.scales)


def pack_queries(rows: np.ndarray) -> Packed:
    """To 16 bits, using as many of them as cannot overflow a lane's sum."""
    return _pack(rows, np.int16, float(min(32767, 2**31 // (127 * packed_width(rows.shape[1]) // LANES) - 1)))


@inner
def _dot(matrix: Packed, row: int, queries: Packed, query: int) -> float:
    width, sums = matrix.values.shape[1], splat(0.0)
    for j in range(0, width, _STEP):
        sums = whole_dot(matrix.values, row * width + j, queries.values, query * width + j, sums)
    return total(from_whole(sums)) * matrix.scales[row] * queries.scales[query]


@kernel
def _product(matrix: Packed, queries: Packed, out: np.ndarray) -> None:
    (count, rows), width = out.shape, matrix.values.shape[1]
    for first in range(0, count, _QUERIES):
        last = min(first + _QUERIES, count)
        for row in range(0, rows - 1, 2):
            for query in range(first, last - 1, 2):
                a = b = c = d = splat(0.0)
                for j in range(0, width, _STEP):
                    at, other = row * width + j, query * width + j
                    a = whole_dot(matrix.values, at, queries.values, other, a)
                    b = whole_dot(matrix.values, at + width, queries.values, other, b)
                    c = whole_dot(matrix.values, at, queries.values, other + width, c)
                    d = whole_dot(matrix.values, at + width, queries.values, other + width, d)
                for i, sums in enumerate((a, b, c, d)):
                    r, q = row + i % 2, query + i // 2
                    out[q, r] = total(from_whole(sums)) * matrix.scales[r] * queries.scales[q]
            if (last - first) % 2:
                for r in range(row, row + 2):
                    out[last - 1, r] = _dot(matrix, r, queries, last - 1)
        if rows % 2:
            for query in range(first, last):
                out[query, rows - 1] = _dot(matrix, rows - 1, queries, query)


@kernel
def _chosen(matrix: Packed, queries: Packed, rows: np.ndarray, out: np.ndarray) -> None:
    for query in range(rows.shape[0]):
        for i in range(rows.shape[1]):
            if rows[query, i] >= 0:
                out[query, i] = _dot(matrix, rows[query, i], queries, query)


def product(matrix: Packed, queries: Packed, rows: np.ndarray | None = None) -> np.ndarray:
    """Each query's inner product with every row: (queries, rows).

    With `rows`, a (queries, n) array, only with those rows. A row of -1 gives zero.
    """
    if matrix.values.shape[1] != queries.values.shape[1]:
        raise ValueError(f"vectors of {queries.values.shape[1]} do not fit rows of {matrix.values.shape[1]}")
    out = np.zeros((len(queries.scales), len(matrix.scales) if rows is None else rows.shape[1]), np.float32)
    if rows is None:
        _product(matrix, queries, out)
    else:
        _chosen(matrix, queries, plain(rows, np.int64), out)
    return out


@kernel
def _combine(matrix: Packed, weights: np.ndarray, out: np.ndarray) -> None:
    for row in range(weights.size):
        values, weight = matrix.values[row], weights[row] * matrix.scales[row]
        for j in range(out.size):
            out[j] += weight * np.float32(values[j])


def combine(matrix: Packed, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of the rows, padding included."""
    out = np.zeros(matrix.values.shape[1], np.float32)
    _combine(matrix, plain(weights, np.float32).reshape(len(matrix.scales)), out)
    return out
