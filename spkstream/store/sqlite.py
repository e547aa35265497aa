"""A store in a SQLite file, for the processes of one machine."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from spkstream.errors import StoreError
from spkstream.store import database

# With the same columns and indexes in both tables, SQLite copies rows without sorting or decoding them.
_REWRITE_NAMES = (
    "PRAGMA foreign_keys=OFF",
    "BEGIN IMMEDIATE",
    "CREATE TEMP TABLE kept (speaker_id INTEGER NOT NULL PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "INSERT INTO kept SELECT * FROM names",
    "DELETE FROM names",
    "INSERT INTO names SELECT * FROM kept",
    "COMMIT",
)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves.
    for pragma in ("page_size=4096", "foreign_keys=ON", "secure_delete=ON", "synchronous=FULL", "temp_store=MEMORY"):
        connection.execute(f"PRAGMA {pragma}")


class Sqlite(database.Database):
    path: Path
    _TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"

    def __init__(self, path: Path) -> None:
        self.path, self.label, self.index_folder = path, str(path), Path(f"{path}-indexes")
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": database.WAIT_SECONDS},
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)

    def deletion_log(self, store_id: str) -> Path:
        return Path(f"{self.path}-deletions")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._connection() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._write_lock(), self._connection() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def scrub(self) -> None:
        """SQLite leaves copies of deleted rows in its trees and its write-ahead log."""
        with self._write_lock(), self._connection() as connection:
            connection.detach()  # With its checks off, this connection must not go back to the pool.
            for statement in _REWRITE_NAMES:
                connection.exec_driver_sql(statement)
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StoreError(f"another program is reading {self.path}, so copies remain in its log")
            connection.exec_driver_sql("UPDATE state SET unscrubbed = 0")

    def prepare(self) -> None:
        if self.path.is_dir():
            raise StoreError(f"{self.path} is a folder; name a file for the store, such as {self.path / 'voices.db'}")
        with self._clear_errors(), suppress(FileExistsError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        super().prepare()

    def _upgrade(self, version: int) -> None:
        if version == 0:
            with self._write_lock(), self._connection() as connection:
                self.path.chmod(0o600)  # SQLite gives its other files the same mode.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        super()._upgrade(version)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._clear_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        # Before 3.51.3, SQLite can corrupt a database when a checkpoint races with another connection's write.
        import filelock

        with self._clear_errors():
            try:
                lock = filelock.FileLock(f"{self.path}-lock", mode=0o600)
                held = lock.acquire(database.WAIT_SECONDS, poll_interval=0.005)
            except filelock.Timeout:
                raise self._busy() from None
        with held:
            yield

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname", "")
            if code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                raise StoreError(f"{self.path} is damaged, or is not a spkstream store: {error.orig}") from error
            raise StoreError(f"cannot use the store {self.path}: {error.orig}") from error
        except OSError as error:
            raise StoreError(f"cannot use the store {self.path}: {error.strerror or error}") from error
