"""A search index on disk, as the store sees it: two files of fixed-size records that grow together.

The scan file has a short entry for each voiceprint, which ends with its speaker's id and revision in the clear. The
rows file has a long row for each. The store need not know more to encrypt them, or to overwrite a speaker with zeros.
"""

import mmap
import os
import secrets
import struct
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from spkstream.errors import StoreError
from spkstream.files import private
from spkstream.store.keys import PLAIN, Cipher

_MAGIC = b"spkstream-index1"
_HEADER = struct.Struct("<16s32s32s32sII")
"""The magic, the pair's id, the store's, the key's, and the sizes of an entry and of a row."""
_APPLIED = struct.Struct("<q")
_START = _HEADER.size + _APPLIED.size
_OWNER = struct.Struct("=qq")
_FEW_ROWS = 32


def _paths(stem: Path) -> tuple[Path, Path]:
    return stem.with_suffix(".scan"), stem.with_suffix(".rows")


def _read_cached(file: int, row: np.ndarray, offset: int) -> bool:
    """Whether the row was in the page cache, and has been read. Only Linux can tell."""
    try:
        return os.preadv(file, [row.data], offset, os.RWF_NOWAIT) == row.size
    except (AttributeError, OSError):
        return False


def remove(stem: Path) -> None:
    for path in _paths(stem):
        path.unlink(missing_ok=True)


class IndexPair:
    """Only appending needs the index's lock. Reading goes on working if the files are removed."""

    def __init__(self, stem: Path, cipher: Cipher = PLAIN, new_header: bytes = b"") -> None:
        self.stem, self._cipher, self._files, self._seeking = stem, cipher, [], threading.Lock()
        for path in _paths(stem):
            file = open(path, "x+b" if new_header else "r+b", buffering=0, opener=private)  # noqa: SIM115
            weakref.finalize(self, file.close)
            self._files.append(file)
            self._write(len(self._files) - 1, 0, new_header)
        magic, *ids, entry_size, row_size = _HEADER.unpack(self._read(0, 0, _HEADER.size))
        if magic != _MAGIC or self._read(0, 0, _HEADER.size) != self._read(1, 0, _HEADER.size):
            raise FileNotFoundError(f"{stem} is not a pair of index files")
        self._id, self.store_id, self.key_id = (part.rstrip(b"\0").decode("latin-1") for part in ids)
        self._sizes = entry_size, row_size
        self._opened, self._count = np.zeros((0, entry_size - cipher.overhead), np.uint8), 0

    @classmethod
    def create(
        cls, stem: Path, entry_size: int, row_size: int, store_id: str = "", cipher: Cipher = PLAIN, applied: int = 0
    ) -> Self:
        remove(stem)
        ids = (part.encode() for part in (secrets.token_hex(16), store_id, cipher.id))
        header = _HEADER.pack(_MAGIC, *ids, entry_size + cipher.overhead + _OWNER.size, row_size + cipher.overhead)
        return cls(stem, cipher, header + _APPLIED.pack(applied))

    def _read(self, file: int, offset: int, size: int) -> bytes:
        with self._seeking:
            self._files[file].seek(offset)
            return self._files[file].read(size).ljust(size, b"\0")

    def _write(self, file: int, offset: int, data: bytes) -> None:
        with self._seeking:
            self._files[file].seek(offset)
            while data:
                data = data[self._files[file].write(data) :]

    def _length(self, file: int) -> int:
        return os.fstat(self._files[file].fileno()).st_size - _START

    def __len__(self) -> int:
        return max(self._length(0), 0) // self._sizes[0]

    def holds(self, entry_size: int, row_size: int) -> bool:
        return self._sizes == (entry_size + self._cipher.overhead + _OWNER.size, row_size + self._cipher.overhead)

    def is_whole(self) -> bool:
        """Whether the files are still in their place, and no append is under way or was cut short."""
        with suppress(FileNotFoundError):
            for path, file in zip(_paths(self.stem), self._files, strict=True):
                if not os.path.samestat(path.stat(), os.fstat(file.fileno())):
                    return False
            return all(self._length(file) == len(self) * size for file, size in enumerate(self._sizes))
        return False

    @property
    def applied(self) -> int:
        """The store's deletions up to this number have been erased here for certain."""
        return _APPLIED.unpack(self._read(0, _HEADER.size, _APPLIED.size))[0]

    @applied.setter
    def applied(self, number: int) -> None:
        self._write(0, _HEADER.size, _APPLIED.pack(number))

    def append(self, speaker: int, revision: int, entry: bytes, row: bytes) -> None:
        number, seal = len(self), self._cipher.seal
        self._write(1, _START + number * self._sizes[1], seal(row, "index row", self._id, number))
        entry = seal(entry, "index entry", self._id, number) + _OWNER.pack(speaker, revision)
        self._write(0, _START + number * self._sizes[0], entry)

    def _mapped(self) -> np.ndarray:
        if count := len(self):
            with self._seeking:
                return np.asarray(np.memmap(self._files[0], np.uint8, "r", _START, (count, self._sizes[0])))
        return np.frombuffer(b"", np.uint8).reshape(0, self._sizes[0])

    @staticmethod
    def _speakers(entries: np.ndarray) -> np.ndarray:
        return entries[:, -_OWNER.size : -_OWNER.size // 2].copy().view(np.int64)[:, 0]

    def erase(self, speakers: Sequence[int]) -> tuple[int, int]:
        """Overwrite these speakers with zeros. Return how many records are now in use, and how many are not."""
        held = self._speakers(self._mapped())
        if (gone := np.isin(held, speakers)).any():
            for file in 1, 0:  # The entry goes last, since it is how the row is found.
                for number in np.flatnonzero(gone).tolist():
                    self._write(file, _START + number * self._sizes[file], bytes(self._sizes[file]))
                os.fsync(self._files[file].fileno())
        unused = int(np.count_nonzero(gone | (held == 0)))
        return held.size - unused, unused

    def entries(self) -> np.ndarray:
        """Read-only rows of bytes: each an entry, then its speaker and revision, or all zeros if it was erased."""
        mapped = self._mapped()
        if not self._cipher.id:
            return mapped
        if len(mapped) > len(self._opened):
            spare = np.zeros((len(mapped) * 5 // 4 - self._count, self._opened.shape[1]), np.uint8)
            self._opened = np.concatenate([self._opened[: self._count], spare])
        opened = self._opened[: len(mapped)]
        for number in range(self._count, len(mapped)):
            if entry := self._open(0, number, mapped[number, : -_OWNER.size].tobytes()):
                opened[number] = np.frombuffer(entry + mapped[number, -_OWNER.size :].tobytes(), np.uint8)
        opened[self._speakers(mapped) == 0], self._count = 0, len(mapped)
        opened.flags.writeable = False
        return opened

    def mapped_rows(self, most_bytes: int) -> np.ndarray | None:
        """Under the lock: all the rows as int8, where they lie in the page cache. None if encrypted, or too many."""
        count, size = len(self), self._sizes[1]
        if not self.key_id and 0 < count * size <= most_bytes and self.is_whole():
            with suppress(OSError):
                # Nothing writes to it, but kernels would be compiled again for an array that is read-only.
                rows = np.frombuffer(mmap.mmap(self._files[1].fileno(), 0), np.int8)
                return rows[-count * size :].reshape(count, size)
        return None

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """These rows, as int8. One that was erased is all zeros."""
        size, file = self._sizes[1], self._files[1]
        out = np.zeros((numbers.size, size), np.int8)
        wanted = zip(out, (_START + numbers.astype(np.int64) * size).tolist(), strict=True)
        missed = [(row, offset) for row, offset in wanted if not _read_cached(file.fileno(), row, offset)]
        if len(missed) > _FEW_ROWS and hasattr(os, "posix_fadvise"):  # They then load at once.
            for _, offset in missed:
                os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)
        with self._seeking:
            for row, offset in missed:
                file.seek(offset)
                file.readinto(row)  # type: ignore[attr-defined]
        if not self._cipher.id:
            return out
        size -= self._cipher.overhead
        opened = (self._open(1, n, row.tobytes()) or bytes(size) for n, row in zip(numbers.tolist(), out, strict=True))
        return np.frombuffer(bytearray().join(opened), np.int8).reshape(-1, size)

    def _open(self, file: int, number: int, sealed: bytes) -> bytes | None:
        """None if it was erased. If it is damaged, the files are removed, so that the next search rebuilds them."""
        try:
            return self._cipher.open(sealed, ("index entry", "index row")[file], self._id, number)
        except StoreError:
            if any(self._read(file, _START + number * self._sizes[file], _OWNER.size)):
                remove(self.stem)
            return None
