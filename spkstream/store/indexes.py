"""This machine's search indexes. They are a cache of the store, from which deleted speakers are erased in place."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from spkstream.errors import StoreError
from spkstream.store import deletions
from spkstream.store.database import Database
from spkstream.store.index_pair import IndexPair, remove
from spkstream.store.transaction import Transaction

_QUICK_TO_REBUILD = 100


def _lock(stem: Path, seconds: float = -1) -> Any:
    from filelock import FileLock

    return FileLock(f"{stem.parent}.{stem.name}.lock", seconds, mode=0o600)


class Indexes:
    def __init__(self, database: Database, reading: Callable[[], AbstractContextManager[Transaction]]) -> None:
        self._database, self._reading = database, reading
        self._open: dict[Path, IndexPair] = {}

    @property
    def folder(self) -> Path:
        self._database.index_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._database.index_folder

    @contextmanager
    def updating(self, name: str) -> Iterator[Path]:
        """Hold an index's lock, and give its stem."""
        try:
            with _lock(stem := self.folder / name):
                yield stem
        except OSError as error:
            raise StoreError(f"cannot write a search index in {self._database.index_folder}: {error}") from error

    def open(self, stem: Path, entry_size: int, row_size: int) -> IndexPair:
        """Under its lock, open an index, or begin it afresh."""
        with self._reading() as tx:
            state, cipher = tx.state, tx.cipher
        pair = self._open.get(stem)
        if pair is None or not pair.is_whole():
            try:
                pair = IndexPair(stem, cipher)
            except FileNotFoundError:
                pair = None
        if pair is None or not (_belongs(pair, tx) and pair.holds(entry_size, row_size) and pair.is_whole()):
            pair = IndexPair.create(stem, entry_size, row_size, state.id, cipher, state.deletions)
        self._open[stem] = pair
        return pair

    def settle(self, pair: IndexPair, *, done: bool) -> None:
        """After appending, erase anyone who was deleted between being read and being written."""
        with self._reading() as tx:
            if (applied := pair.applied) >= tx.state.deletions:
                return
            gone = deletions.speaker_ids(tx, applied)
        pair.erase(gone)
        if done:
            pair.applied = tx.state.deletions

    def follow(self, tx: Transaction) -> None:
        """Erase deleted speakers from every index, and remove those made with another key. It waits for no lock."""
        for folder in self._database.index_folders():
            for stem in {path.with_suffix("") for path in folder.glob("*")}:
                self._follow(tx, stem, own=folder == self._database.index_folder)
        self._open = {stem: pair for stem, pair in self._open.copy().items() if pair.is_whole()}

    def _follow(self, tx: Transaction, stem: Path, *, own: bool) -> None:
        pair = None
        with suppress(FileNotFoundError):
            pair = IndexPair(stem)
        if pair is not None and pair.store_id != tx.state.id and not own:
            return
        if pair is not None and not _belongs(pair, tx):
            return remove(stem)
        if pair is not None and (applied := pair.applied) < tx.state.deletions:
            used, unused = pair.erase(deletions.speaker_ids(tx, applied))
            if used <= unused + _QUICK_TO_REBUILD:
                return remove(stem)
        if pair is None or not pair.is_whole():  # It was cut short, unless someone is still writing it.
            with suppress(TimeoutError), _lock(stem, 0):
                with suppress(FileNotFoundError):
                    if IndexPair(stem).is_whole():
                        return
                remove(stem)


def _belongs(pair: IndexPair, tx: Transaction) -> bool:
    return (pair.store_id, pair.key_id) == (tx.state.id, tx.state.key_id)
