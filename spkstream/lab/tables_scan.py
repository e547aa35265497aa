"""Split a long table with no quotation marks into columns, making a Python string only of each distinct value."""

import numpy as np

from spkstream.compiled import kernel

_NEWLINE, _SPACE, _TAB = b"\n \t"
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def scan(text: str, separator: str | None, width: int, rows: int) -> list[tuple[list[str], np.ndarray]] | None:
    """Return each column's values in order of appearance, and each line's index into them.

    `text` has `rows` lines, and no line end after the last. A separator of None is a run of spaces and tabs.
    Short lines are padded with empty cells. If a line has too many fields, the result is None.
    """
    data = np.frombuffer((text + "\n").encode(), np.uint8)
    starts, ends = np.zeros((2, width, rows), np.uint32)
    if not _find_fields(data, ord(separator or " "), starts, ends):
        return None
    columns = []
    for first, last in zip(starts, ends, strict=True):
        pool, index = np.empty(int((last - first).sum()) + rows, np.uint8), np.empty(rows, np.int64)
        slots, offsets = np.zeros(2 << rows.bit_length(), np.uint32), np.zeros(rows + 1, np.int64)
        used = _pool_values(data, first, last, slots, offsets, pool, index)
        columns.append((list(map(str.strip, pool[: used - 1].tobytes().decode().split("\n"))), index))
    return columns


@kernel
def _find_fields(data: np.ndarray, separator: int, starts: np.ndarray, ends: np.ndarray) -> bool:
    runs = separator == _SPACE
    other = _TAB if runs else separator
    row = column = start = 0
    for position in range(data.size):
        byte = data[position]
        if byte != separator and byte != other and byte != _NEWLINE:
            continue
        if position > start:
            if column >= starts.shape[0]:
                return False
            starts[column, row], ends[column, row] = start, position
        if position > start or not runs:
            column += 1
        if byte == _NEWLINE:
            row, column = row + 1, 0
        start = position + 1
    return True


@kernel
def _pool_values(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    pool: np.ndarray,
    index: np.ndarray,
) -> int:
    # Value k lies in `pool` from offsets[k], with a line end after it. `slots` is an open hash table of k + 1.
    mask, count = slots.size - 1, 0
    for row in range(starts.size):
        cell = data[starts[row] : ends[row]]
        digest = _FNV_BASIS
        for byte in cell:
            digest = (digest ^ np.uint64(byte)) * _FNV_PRIME
        index[row] = np.int64(digest ^ (digest >> np.uint64(32))) & mask
    for row in range(starts.size):
        slot, start, size = index[row], np.int64(starts[row]), np.int64(ends[row] - starts[row])
        while slots[slot]:
            offset = offsets[slots[slot] - 1]
            same = offsets[slots[slot]] - offset == size + 1
            for step in range(size if same else 0):
                same &= pool[offset + step] == data[start + step]
            if same:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            offset = offsets[count]
            for step in range(size):
                pool[offset + step] = data[start + step]
            pool[offset + size] = _NEWLINE
            count += 1
            offsets[count], slots[slot] = offset + size + 1, count
        index[row] = slots[slot] - 1
    return offsets[count]
