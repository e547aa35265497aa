"""The references of deleted speakers: in the database, and in a log that outlives it, so that no restore revives one.

The log is text. A heading names a store's id, and each other line is a reference, in the store's own order.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sqlalchemy import insert, select

from spkstream.errors import StoreError
from spkstream.files import private, sync, sync_folder
from spkstream.store.schema import deletions
from spkstream.store.transaction import Transaction, pages

_HEADING = "spkstream deletions, version 1, of the store"
_TOKEN = re.compile(r"\b[0-9a-f]{32}\b")
_TAIL_BYTES = 80


def among(tx: Transaction, references: Sequence[str]) -> set[str]:
    column = deletions.c.reference
    return {held for page in pages(references) for (held,) in tx.execute(select(column).where(column.in_(page)))}


def add(tx: Transaction, speaker_ids: Mapping[str, int | None]) -> None:
    """Record deletions, by reference."""
    held = among(tx, list(speaker_ids))
    new = enumerate((item for item in speaker_ids.items() if item[0] not in held), tx.state.deletions + 1)
    if rows := [{"number": n, "reference": reference, "speaker_id": speaker} for n, (reference, speaker) in new]:
        tx.execute(insert(deletions), rows)
        tx.state.deletions += len(rows)


def references(tx: Transaction, after: int = 0) -> Sequence[str]:
    query = select(deletions.c.reference).where(deletions.c.number > after).order_by(deletions.c.number)
    return tx.execute(query).scalars().all()


def speaker_ids(tx: Transaction, after: int) -> Sequence[int]:
    query = select(deletions.c.speaker_id).where(deletions.c.number > after, deletions.c.speaker_id.is_not(None))
    return tx.execute(query).scalars().all()


def update_log(tx: Transaction, path: Path) -> None:
    """Append what the log lacks. Writers need no lock: at worst a line is written twice."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path, "a+b", opener=private) as file:
        file.seek(max((size := file.seek(0, os.SEEK_END)) - _TAIL_BYTES, 0))
        *_, last = "", *_TOKEN.findall(file.read().decode("latin-1"))
        reached = tx.execute(select(deletions.c.number).where(deletions.c.reference == last)).scalar()
        lines = [] if reached or last == tx.state.id else [f"{_HEADING} {tx.state.id}"]
        if lines := [*lines, *references(tx, reached or 0)]:
            file.write("".join(f"\n{line}" for line in lines).encode())
        sync(file)
    if not size:
        sync_folder(path.parent)


def read_log(path: Path) -> tuple[set[str], set[str]]:
    """The stores that a log speaks for, and its references."""
    try:
        text = path.read_text("latin-1")
    except OSError as error:
        raise StoreError(f"cannot read the deletion log {path}: {error.strerror}") from None
    stores = set(re.findall(f"{_HEADING} ({_TOKEN.pattern})", text))
    return stores, set(_TOKEN.findall(text)) - stores if stores else set()
