"""Watchlists and their members. A list is made by its first member, and outlives its last."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Row, bindparam, delete, insert, select, update

from spkstream.errors import UnknownSpeakerError
from spkstream.store.records import clean_name
from spkstream.store.schema import members, watchlists
from spkstream.store.transaction import Transaction

_OF = select(members).where(members.c.speaker_id.in_(bindparam("speakers", expanding=True)))


def sizes(tx: Transaction) -> dict[str, int]:
    return dict(sorted((row.name, row.size) for row in tx.execute(select(watchlists))))


def _exists(tx: Transaction, watchlist: str) -> bool:
    return tx.execute(select(watchlists).where(watchlists.c.name == watchlist)).first() is not None


def get(tx: Transaction, watchlist: str) -> str:
    watchlist = clean_name(watchlist, "watchlist")
    if not _exists(tx, watchlist):
        raise UnknownSpeakerError(f"there is no watchlist named {watchlist!r}")
    return watchlist


def make(tx: Transaction, watchlist: str) -> str:
    watchlist = clean_name(watchlist, "watchlist")
    if not _exists(tx, watchlist):
        tx.execute(insert(watchlists), {"name": watchlist, "size": 0})
    return watchlist


def of(tx: Transaction, speakers: Sequence[Row]) -> dict[int, tuple[str, ...]]:
    """The lists that each is on, by id."""
    found: dict[int, tuple[str, ...]] = defaultdict(tuple)
    for watchlist, speaker in sorted(map(tuple, tx.execute(_OF, {"speakers": [row.id for row in speakers]}))):
        found[speaker] += (watchlist,)
    return found


def _resize(tx: Transaction, watchlist: str, change: int) -> None:
    tx.execute(update(watchlists).where(watchlists.c.name == watchlist).values(size=watchlists.c.size + change))


def join(tx: Transaction, speaker: Row, watchlist: str) -> bool:
    watchlist = make(tx, watchlist)
    if watchlist in of(tx, [speaker])[speaker.id]:
        return False
    tx.execute(insert(members), {"watchlist": watchlist, "speaker_id": speaker.id})
    _resize(tx, watchlist, 1)
    return True


def leave(tx: Transaction, speaker: Row, watchlist: str) -> bool:
    own = members.c.watchlist == watchlist, members.c.speaker_id == speaker.id
    left = tx.execute(delete(members).where(*own)).rowcount
    _resize(tx, watchlist, -left)
    return bool(left)


def leave_all(tx: Transaction, speaker: Row) -> None:
    for watchlist in of(tx, [speaker])[speaker.id]:
        leave(tx, speaker, watchlist)
