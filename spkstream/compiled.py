"""How every kernel is compiled, and the per-call arrays that kernels work on."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from spkstream.kernel_cache import cache_for

_OPTIONS = {"nogil": True, "error_model": "numpy"}
_LINE = 64


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and keep the result on disk, if any cache folder can be written."""
    compiled = numba.njit(**_OPTIONS)(function)
    if compiled is not function and (cache := cache_for(function)):  # NUMBA_DISABLE_JIT leaves it as it is.
        compiled._cache = cache
    return compiled


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call. It cannot allocate, and so counts no references."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def plain(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Contiguous and writable, copied only if need be. Any other kind of array would compile a kernel again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32, make: Callable[..., Any] = np.zeros) -> np.ndarray:
    """A new array that starts on a cache line, so that whole vectors do not straddle two."""
    space = make(math.prod(shape) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % _LINE)


def grown(rows: np.ndarray, capacity: int) -> np.ndarray:
    """Return `rows` with room for `capacity` rows. New rows are zero, and take no memory until they are used."""
    if capacity <= len(rows):
        return rows
    larger = (np.zeros if rows.dtype.hasobject else aligned)((capacity, *rows.shape[1:]), rows.dtype)
    larger[: len(rows)] = rows
    return larger


def offsets_of(counts: np.ndarray | list[int]) -> np.ndarray:
    """Return the n + 1 boundaries of n consecutive runs with these lengths."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets
