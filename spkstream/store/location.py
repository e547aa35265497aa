"""From a path, a URL or the environment to a database."""

import os
from pathlib import Path

import platformdirs

from spkstream.errors import StoreError
from spkstream.store.database import Database


def locate(location: str | os.PathLike[str] | None) -> Database:
    text = os.fspath(location or os.environ.get("SPKSTREAM_STORE") or "")
    scheme, is_url, rest = text.strip().partition("://")
    if is_url and scheme.lower() in ("postgresql", "postgres", "postgresql+psycopg"):
        from spkstream.extras import require

        require("psycopg", extra="postgres")
        from spkstream.store.postgres import Postgres

        return Postgres(rest)
    from spkstream.store.sqlite import Sqlite

    if not text:
        return Sqlite(platformdirs.user_data_path("spkstream") / "voices.db")
    if is_url and (scheme != "sqlite" or not rest.startswith("/")):
        # The rest of a URL may hold a password, so it is not repeated.
        raise StoreError(f"cannot use this {scheme} URL as a store: give a file's path, or a postgresql:// URL")
    text = rest[1:] if is_url else text
    if text in ("", ":memory:"):
        raise StoreError("a store must be a file, since several processes share it")
    return Sqlite(Path(text).expanduser().resolve())
