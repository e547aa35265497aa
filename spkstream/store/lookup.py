"""Finding and describing speakers."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Row, Select, bindparam, select

from spkstream.errors import UnknownSpeakerError
from spkstream.store import contents, watchlists
from spkstream.store.records import Speaker, SpeakerData, clean_name, moment
from spkstream.store.schema import members, names, speakers
from spkstream.store.transaction import Transaction, pages

ROWS = select(speakers, names.c.name).join_from(speakers, names)
_BY_NAME = ROWS.where(names.c.name == bindparam("name"))
_BY_NAMES = ROWS.where(names.c.name.in_(bindparam("names", expanding=True)))


def unknown(name: str) -> UnknownSpeakerError:
    return UnknownSpeakerError(f"no speaker named {name!r} is enrolled")


def find(tx: Transaction, name: str) -> Row | None:
    return tx.execute(_BY_NAME, {"name": clean_name(name)}).first()


def get(tx: Transaction, name: str) -> Row:
    if (row := find(tx, name)) is None:
        raise unknown(name)
    return row


def find_all(tx: Transaction, wanted: Iterable[str]) -> dict[str, Row]:
    """Those who are enrolled under exactly these names."""
    return {row.name: row for page in pages(list(set(wanted))) for row in tx.execute(_BY_NAMES, {"names": page})}


def _listed(tx: Transaction, query: Select, watchlist: str | None) -> Select:
    if watchlist is None:
        return query
    listed = select(members.c.speaker_id).where(members.c.watchlist == watchlists.get(tx, watchlist))
    return query.where(speakers.c.id.in_(listed))


def in_name_order(tx: Transaction, limit: int | None, after: str | None, watchlist: str | None) -> Sequence[Row]:
    query = _listed(tx, ROWS, watchlist).where(names.c.name > (clean_name(after) if after else ""))
    return tx.execute(query.order_by(names.c.name).limit(limit)).all()


def in_revision_order(
    tx: Transaction, after: int, limit: int | None, watchlist: str | None = None, query: Select = ROWS
) -> Sequence[Row]:
    if after or watchlist is None:
        query = query.where(speakers.c.revision > after)
    return tx.execute(_listed(tx, query, watchlist).order_by(speakers.c.revision).limit(limit)).all()


def revisions(tx: Transaction, watchlist: str | None, after: int, limit: int | None) -> list[tuple[str, int, int]]:
    query = select(names.c.name, speakers.c.id, speakers.c.revision).join_from(speakers, names)
    return [(row[0], row[1], row[2]) for row in in_revision_order(tx, after, limit, watchlist, query)]


def describe(tx: Transaction, rows: Sequence[Row]) -> list[Speaker]:
    found = []
    for page in pages(rows):
        lists, consents = watchlists.of(tx, page), contents.consents(tx, page)
        found += [
            Speaker(
                row.name,
                row.revision,
                row.speech_seconds,
                row.recordings,
                row.keeps_speech,
                lists[row.id],
                moment(row.created),
                moment(row.updated),
                moment(row.used),
                row.reference,
                tuple(consents[row.id]),
            )
            for row in page
        ]
    return found


def dump(tx: Transaction, row: Row) -> SpeakerData:
    [s], speech, prints = describe(tx, [row]), contents.recordings(tx, row), contents.all_prints(tx, row)
    return SpeakerData(s.name, speech, prints, s.watchlists, s.created, s.updated, s.consents)
