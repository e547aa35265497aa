"""What a search index keeps of each voiceprint, in a pair of files that every process shares through the page cache.

The scan file has a sketch for each voiceprint, and is read whole by every search. The rows file has the voiceprints and
the names, and is read a few rows at a time. Both are a cache of the store, which encrypts and erases them.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from spkstream.acoustic.sketch import WORDS, sketch
from spkstream.decision.normalise import MOMENTS_SIZE
from spkstream.engine.voiceprint import Print
from spkstream.store.index_pair import IndexPair
from spkstream.store.records import MAX_NAME_CHARACTERS

_FIELDS = [
    ("sketch", np.uint64, WORDS),
    ("scale", np.float32),
    ("length", np.float32),
    ("moments", np.float32, MOMENTS_SIZE),
]
_ENTRY = np.dtype(_FIELDS)
SCAN = np.dtype([*_FIELDS, ("speaker", np.int64), ("revision", np.int64)])
_NAME_BYTES = 4 * MAX_NAME_CHARACTERS


class IndexFiles:
    """Open and append under the index's lock. Reading needs no lock."""

    def __init__(
        self, stem: Path, width: int, open_pair: Callable[[Path, int, int], IndexPair] = IndexPair.create
    ) -> None:
        self._width, self.pair = width, open_pair(stem, _ENTRY.itemsize, width + _NAME_BYTES)

    def append(self, name: str, speaker: int, revision: int, found: Print) -> None:
        length = np.linalg.norm(found.values.astype(np.float32)) * found.scale
        entry = np.array((sketch(found.values), found.scale, length, found.moments), _ENTRY)
        row = found.values.tobytes() + name.encode().ljust(_NAME_BYTES, b"\0")
        self.pair.append(speaker, revision, entry.tobytes(), row)

    def scan(self) -> np.ndarray:
        """The entries so far, as `SCAN` records. An erased one has speaker 0."""
        return self.pair.entries().reshape(-1).view(SCAN)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """These rows, as int8: each a voiceprint's values, then its `name`."""
        return self.pair.rows(numbers)

    def name(self, row: np.ndarray) -> str:
        """Empty if the row has been erased, or is being."""
        return row[self._width :].tobytes().partition(b"\0")[0].decode(errors="ignore")
