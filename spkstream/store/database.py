"""What the store needs of a database, and bringing one to the current schema."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection, Engine

from spkstream.errors import StoreError
from spkstream.store import schema

WAIT_SECONDS = 30.0


class Database(ABC):
    """It is safe to share between threads, and its database between processes."""

    label: str
    """Names it in messages, and holds no password."""
    path: Path | None = None
    index_folder: Path
    _engine: Engine
    _TABLES: str
    """A query for the names of its tables."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """A consistent view. Keep it short: erasure may wait for it."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when the block ends, or else has left no mark.

        There is one at a time, and it sees all those before it, so the numbers that writers take appear in order.
        """

    @abstractmethod
    def scrub(self) -> None:
        """Destroy what copies of deleted rows can be destroyed, and clear the state's `unscrubbed`."""

    @abstractmethod
    def deletion_log(self, store_id: str) -> Path: ...

    def index_folders(self) -> list[Path]:
        """Every folder on this machine that may hold this store's search indexes."""
        return [self.index_folder]

    def close(self) -> None:
        self._engine.dispose()

    def prepare(self) -> None:
        with self.reading() as connection:
            version = self._version(connection)
        if version != schema.VERSION:
            self._upgrade(version)

    def _upgrade(self, version: int) -> None:
        from spkstream.store.migrations import upgrade

        with self.writing() as connection:
            upgrade(connection)

    def _busy(self) -> StoreError:
        return StoreError(f"the store {self.label} has been busy for {WAIT_SECONDS:g} s; try again")

    def _version(self, connection: Connection) -> int:
        tables = connection.exec_driver_sql(self._TABLES).scalars().all()
        if not tables:
            return 0
        if schema.VERSION_TABLE not in tables:
            raise StoreError(f"{self.label} is another program's database, not a spkstream store")
        version = str(connection.exec_driver_sql(f"SELECT version_num FROM {schema.VERSION_TABLE}").scalar())
        if not version.isdecimal():
            raise StoreError(f"{self.label} is damaged: it has no format version")
        if int(version) > schema.VERSION:
            raise StoreError(
                f"{self.label} was written by a newer spkstream (format {version}; this one reads {schema.VERSION}); "
                "upgrade spkstream"
            )
        return int(version)
