"""Writing a backup: the store as it was at one moment, read without holding up any writer or erasure.

Speakers are copied in order of revision, a few to a transaction, so one who changes meanwhile is copied again. The
transaction that finds no more is the moment: its roster says which copy of each speaker counts.
"""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, Json, TypeAdapter
from sqlalchemy import select

from spkstream.errors import StoreError
from spkstream.store import audit, container, deletions, lookup, schema, watchlists
from spkstream.store.archive import Item, SpeakerItem
from spkstream.store.records import Rules, moment
from spkstream.store.store import Store
from spkstream.store.transaction import PAGE, Transaction, pages

log = logging.getLogger("spkstream")

SPEAKERS_AT_ONCE = 16
Reference = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class Copy(Item):
    kind: Literal["speaker"] = "speaker"
    reference: Reference
    revision: int
    speaker: SpeakerItem


class Thresholds(Item):
    model_id: str
    version: int
    payload: str
    created: int


class Summary(Item):
    kind: Literal["summary"] = "summary"
    store: Reference
    time: AwareDatetime
    deletion_log: str | None
    """Where a SQLite store keeps its log. No one machine's log is sure to have all of a shared store's deletions."""
    rules: Rules
    watchlists: list[str]
    thresholds: list[Thresholds]


class Roster(Item):
    kind: Literal["roster"] = "roster"
    speakers: list[tuple[Reference, int, int, tuple[str, ...]]]
    """The reference, revision, last use and watchlists of each."""


class Deleted(Item):
    kind: Literal["deleted"] = "deleted"
    references: list[Reference]


class Entry(Item):
    id: str
    time: float
    action: str
    actor: str
    reference: Reference | None
    call: str
    decision: str | None
    failed: bool
    detail: Json[dict[str, Any]]


class Entries(Item):
    kind: Literal["audit"] = "audit"
    entries: list[Entry]


Part = Copy | Summary | Roster | Deleted | Entries
PART: TypeAdapter[Part] = TypeAdapter(Annotated[Part, Field(discriminator="kind")])


def _the_moment(store: Store, tx: Transaction) -> Iterator[Item]:
    yield Summary(
        store=tx.state.id,
        time=moment(tx.now),
        deletion_log=str(store.keeper.deletion_log) if store.keeper.database.path else None,
        rules=asdict(tx.rules),
        watchlists=list(watchlists.sizes(tx)),
        thresholds=[Thresholds(**row) for row in tx.execute(select(schema.thresholds)).mappings()],
    )
    for page in pages(tx.execute(select(schema.speakers)).all()):
        lists = watchlists.of(tx, page)
        yield Roster(speakers=[(row.reference, row.revision, row.used, lists[row.id]) for row in page])
    for references in pages(deletions.references(tx)):
        yield Deleted(references=list(references))


def _parts(store: Store) -> Iterator[Item]:
    after, last = 0, False
    while not last:
        with store.keeper.reading() as tx:
            rows = lookup.in_revision_order(tx, after, SPEAKERS_AT_ONCE)
            parts: list[Item] = [
                Copy(reference=row.reference, revision=row.revision, speaker=SpeakerItem.of(lookup.dump(tx, row)))
                for row in rows
            ]
            if last := len(rows) < SPEAKERS_AT_ONCE:
                parts += _the_moment(store, tx)
            else:
                after = rows[-1].revision
        yield from parts
    number, after = schema.audit.c.number, 0
    query = select(schema.audit).where(number <= tx.state.entries).order_by(number).limit(PAGE)
    while True:
        with store.keeper.reading() as tx:
            rows = tx.execute(query.where(number > after, ~audit.expired(tx, tx.rules.audit_days))).all()
        if not rows:
            return
        yield Entries(entries=[Entry(**row._asdict()) for row in rows])
        after = rows[-1].number


def back_up(store: Store, path: Path) -> int:
    """Write a backup, encrypted with the store's key if it has one. Return the number of speakers."""
    count = 0

    def items() -> Iterator[object]:
        nonlocal count
        for part in _parts(store):
            count += len(part.speakers) if isinstance(part, Roster) else 0
            yield part.model_dump(round_trip=True)

    container.write(path, "backup", items(), store.keeper.cipher)
    try:
        with store.keeper.writing() as tx:
            audit.log(tx, "backup", speakers=count)
            deletions.update_log(tx, store.keeper.deletion_log)  # So that even with no deletions, there is one.
    except (StoreError, OSError) as error:  # A store whose disk is full needs its backup more than ever.
        log.warning("the backup is complete, but the store could not record it: %s", error)
    return count
