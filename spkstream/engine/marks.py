"""Calls' statistics as they stood when their windows began, in half precision.

That is enough, and keeps a call's memory down. The bits are float16's, less its subnormal numbers and infinities.
Numba has no float16, and numpy converts it an element at a time.
"""

import numpy as np

from spkstream.compiled import kernel

_SHIFT, _BIAS, _SIGN, _LARGEST, _LEAST = 13, (127 - 15) << 10, 0x8000, 0x7BFF, 0x0400


@kernel
def mark_rows(rows: np.ndarray, slots: np.ndarray, marks: np.ndarray) -> None:
    """Round these rows of float32, to the nearest and ties to even, into the same rows of uint16."""
    for slot in slots:
        words, halves = rows[slot].view(np.uint32), marks[slot]
        for i in range(words.size):
            size = np.int32(words[i] & 0x7FFFFFFF)
            size = np.int32(np.int32(size + 0xFFF + (size >> _SHIFT & 1)) >> _SHIFT) - np.int32(_BIAS)
            size = np.int32(size)
            kept = np.int32(0) if size < _LEAST else min(size, np.int32(_LARGEST))
            halves[i] = kept | words[i] >> 16 & _SIGN


@kernel
def rows_since(rows: np.ndarray, slots: np.ndarray, marks: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Copy these rows: each less its mark, where `window` is set."""
    out = np.empty((slots.size, rows.shape[1]), np.float32)
    for i in range(slots.size):
        row, halves, found = rows[slots[i]], marks[slots[i]], out[i]
        if not window[i]:
            for j in range(row.size):
                found[j] = row[j]
            continue
        for j in range(row.size):
            size = np.uint32(halves[j] & (_SIGN - 1))
            word = np.uint32((size + _BIAS) << _SHIFT | (halves[j] & _SIGN) << 16)
            found[j] = row[j] - (np.uint32(word).view(np.float32) if size else np.float32(0))
    return out
