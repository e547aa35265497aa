"""An affine map of rows of features. Unlike a BLAS product, a row's result does not depend on the rows beside it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spkstream.compiled import aligned, inner, kernel, plain
from spkstream.simd import LANES, fma, load, padded, spread, store


@inner
def map_rows(matrix: np.ndarray, bias: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = rows @ matrix + bias."""
    (size, width), count, stride = matrix.shape, len(rows), rows.shape[1]
    for first in range(0, count, 4):
        t, u, v, w = first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
        for at in range(0, width, LANES):
            a = b = c = d = load(bias, at)
            for i in range(size):
                row = load(matrix, i * width + at)
                a, b = fma(spread(rows, t * stride + i), row, a), fma(spread(rows, u * stride + i), row, b)
                c, d = fma(spread(rows, v * stride + i), row, c), fma(spread(rows, w * stride + i), row, d)
            store(out, t * width + at, a)
            store(out, u * width + at, b)
            store(out, v * width + at, c)
            store(out, w * width + at, d)


@kernel
def _apply(matrix: np.ndarray, bias: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    map_rows(matrix, bias, rows, out)


class Affine(NamedTuple):
    """rows @ matrix + bias, with zeros up to whole vectors."""

    matrix: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, bias: np.ndarray | None = None, width: int = 0) -> "Affine":
        extra = padded(max(width, matrix.shape[1])) - matrix.shape[1]
        bias = np.zeros(matrix.shape[1]) if bias is None else bias
        wide = aligned((len(matrix), matrix.shape[1] + extra))
        wide[:, : matrix.shape[1]] = matrix
        return cls(wide, np.pad(bias, (0, extra)).astype(np.float32))

    @classmethod
    def side_by_side(cls, maps: Sequence["Affine"]) -> "Affine":
        return cls(*map(np.hstack, zip(*maps, strict=True)))

    def then(self, other: "Affine") -> "Affine":
        size = len(other.matrix)
        return Affine(self.matrix[:, :size] @ other.matrix, self.bias[:size] @ other.matrix + other.bias)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if rows.ndim != 2 or rows.shape[1] < len(self.matrix):
            raise ValueError(f"expected rows of {len(self.matrix)} features, got shape {rows.shape}")
        out = np.empty((len(rows), self.bias.size), np.float32)
        _apply(self.matrix, self.bias, plain(rows, np.float32), out)
        return out
