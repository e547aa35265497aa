"""A store in PostgreSQL, for several machines."""

import hashlib
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError

from spkstream.errors import StoreError
from spkstream.store import database

_WRITERS_LOCK = int.from_bytes(b"spkstrea")
_DEFAULTS = {
    "application_name": "spkstream",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
"""The URL may set any of these."""
_SESSION = """
    SELECT set_config('statement_timeout', %s, false), set_config('idle_in_transaction_session_timeout', %s, false),
        CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END
"""


class _Connection(psycopg.Connection):
    """Gives up on a server that is frozen, which neither its own timeouts nor TCP's would notice."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._in_time(gen), *arguments, **options)

    def _in_time(self, steps: Generator) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + (seconds := 1.2 * database.WAIT_SECONDS)
        try:
            wanted = next(steps)
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value
        self.close()
        raise psycopg.OperationalError(f"it has not answered for {seconds:g} s")


def _parse(rest: str) -> dict[str, Any]:
    # A misplaced mark would make part of the password a host or a port, and so put it in a message.
    try:
        if re.fullmatch(r"([^/?@]*@)?[^@]*", rest):
            found = conninfo_to_dict(f"postgresql://{rest}")
            if re.fullmatch(r"[0-9,]*", str(found.get("port", ""))):
                return found
    except (psycopg.Error, ValueError):
        pass
    raise StoreError(
        "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE; "
        "in a password, write @ / ? % and a space as %40 %2F %3F %25 and %20"
    )


class Postgres(database.Database):
    _TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"

    def __init__(self, rest: str) -> None:
        """`rest` is what follows `postgresql://`."""
        given = _parse(rest)
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8"}
        port = f":{given['port']}" if "port" in given else ""
        self.label = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        place = f"{self.label} {given.get('user')} {given.get('options')}".encode()
        self.index_folder = platformdirs.user_cache_path("spkstream") / "indexes" / hashlib.sha1(place).hexdigest()[:16]
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",  # We begin transactions ourselves.
            pool_pre_ping=True,
            pool_size=4,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def _connect(self) -> psycopg.Connection:
        connection = _Connection.connect(autocommit=True, **self._parameters)
        # A frozen writer is cut off sooner than those behind it give up.
        connection.execute(_SESSION, [str(round(share * database.WAIT_SECONDS)) for share in (1000, 667)])
        return connection

    def deletion_log(self, store_id: str) -> Path:
        return platformdirs.user_data_path("spkstream") / f"{store_id}-deletions"

    def index_folders(self) -> list[Path]:
        """One database may be reached by several URLs."""
        return list(self.index_folder.parent.glob("*/"))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._transaction("REPEATABLE READ READ ONLY") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._transaction("READ COMMITTED") as connection:
            # The lock is released only after the commit has become visible.
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})")
            yield connection

    def scrub(self) -> None:
        """PostgreSQL gives a client no way to overwrite dead rows or its log."""
        with self.writing() as connection:
            connection.exec_driver_sql("UPDATE state SET unscrubbed = false")

    @contextmanager
    def _transaction(self, isolation: str) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql(f"BEGIN ISOLATION LEVEL {isolation}")
                yield connection
                connection.commit()
        except DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.QueryCanceled):
                raise self._busy() from None
            # Later lines may quote a row, and the driver's error holds the connection with its password.
            cause = " ".join(str(error.orig).partition("\n")[0].split())
            raise StoreError(f"cannot use the store {self.label}: {cause}") from None
