"""What a search index keeps of each voiceprint, in a pair of files that every process shares through the page cache.

The scan file has a sketch for each voiceprint, and is read whole by every search. The rows file has the voiceprints,
their names and their channels' places, and is read a few rows at a time. Both are a cache of the store, which encrypts
and erases them.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from spkstream.acoustic.packed import Packed, product
from spkstream.acoustic.sketch import WORDS, sketch
from spkstream.decision.normalise import CHANNEL_SIZE
from spkstream.engine.voiceprint import Print
from spkstream.store.index_pair import IndexPair
from spkstream.store.records import MAX_NAME_CHARACTERS

_FIELDS = [
    ("sketch", np.uint64, WORDS),
    ("scale", np.float32),
    ("length", np.float32),
    ("moments", np.float32, 2),
]
_ENTRY = np.dtype(_FIELDS)
SCAN = np.dtype([*_FIELDS, ("speaker", np.int64), ("revision", np.int64)])
_NAME_BYTES = 4 * MAX_NAME_CHARACTERS
_TAIL_BYTES = _NAME_BYTES + 4 * CHANNEL_SIZE
_ROWS_AT_ONCE = 1024
_MOST_MAPPED_BYTES = 1 << 29
"""Rows are scored where they lie in the page cache, unless they are encrypted or too many to stay there."""


class IndexFiles:
    """Open and append under the index's lock. Reading needs no lock."""

    def __init__(
        self, stem: Path, width: int, open_pair: Callable[[Path, int, int], IndexPair] = IndexPair.create
    ) -> None:
        self._width, self.pair = width, open_pair(stem, _ENTRY.itemsize, width + _TAIL_BYTES)
        self._mapped = np.zeros((0, width + _TAIL_BYTES), np.int8)

    def append(self, name: str, speaker: int, revision: int, found: Print) -> None:
        length = np.linalg.norm(found.values.astype(np.float32)) * found.scale
        entry = np.array((sketch(found.values), found.scale, length, found.moments[:2]), _ENTRY)
        row = (
            found.values.tobytes() + name.encode().ljust(_NAME_BYTES, b"\0") + found.moments[2:].astype("<f4").tobytes()
        )
        self.pair.append(speaker, revision, entry.tobytes(), row)

    def scan(self) -> np.ndarray:
        """The entries so far, as `SCAN` records. An erased one has speaker 0."""
        return self.pair.entries().reshape(-1).view(SCAN)

    def map_rows(self) -> None:
        """Under the lock, after appending: spare `products` a copy of each row, if that can be done."""
        if (rows := self.pair.mapped_rows(_MOST_MAPPED_BYTES)) is not None:
            self._mapped = rows

    def products(self, queries: Packed, numbers: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each query's inner products with its (queries, n) rows, and the rows' tails. `scales` are by row."""
        wide = np.zeros((len(numbers), self._mapped.shape[1]), np.int16)  # Zeros pass over each row's tail.
        wide[:, : self._width] = queries.values
        queries = Packed(wide, queries.scales)
        if numbers.max() < len(self._mapped):
            return product(Packed(self._mapped, scales), queries, numbers), self._mapped[numbers, self._width :]
        raw, tails = np.empty(numbers.shape, np.float32), np.empty((*numbers.shape, _TAIL_BYTES), np.int8)
        for call in range(len(numbers)):
            for first in range(0, numbers.shape[1], _ROWS_AT_ONCE):
                piece = call, slice(first, first + _ROWS_AT_ONCE)
                rows = Packed(self.pair.rows(numbers[piece]), scales[numbers[piece]])
                raw[piece] = product(rows, queries.take(slice(call, call + 1)))[0]
                tails[piece] = rows.values[:, self._width :]
        return raw, tails

    @staticmethod
    def places(tails: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(tails[..., _NAME_BYTES:]).view("<f4")

    @staticmethod
    def name(tail: np.ndarray) -> str:
        """Empty if the row has been erased, or is being."""
        return tail[:_NAME_BYTES].tobytes().partition(b"\0")[0].decode(errors="ignore")
