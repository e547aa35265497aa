"""Restoring a backup: it adds what the store lacks, and never someone who has been deleted since."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from sqlalchemy import insert

from spkstream.errors import StoreError
from spkstream.store import audit, changes, checks, container, deletions, lookup, retention, schema, watchlists
from spkstream.store.backup import PART, SPEAKERS_AT_ONCE, Copy, Deleted, Entries, Part, Roster, Summary
from spkstream.store.keys import Cipher, read_key
from spkstream.store.records import Rules
from spkstream.store.store import Store
from spkstream.store.transaction import Transaction, pages


@dataclass(frozen=True)
class Restored:
    """When the backup was made, and what became of its speakers."""

    time: datetime
    restored: int = 0
    present: int = 0
    """The store has them, or someone else of their name, and was left as it is."""
    deleted: int = 0
    expired: int = 0


def _parts(path: Path, cipher: Cipher) -> Iterator[Part]:
    with container.clear_errors(path, "backup"):
        yield from map(PART.validate_python, container.read(path, "backup", cipher))


class _Survey:
    """A first reading, which checks the whole file before the store is touched."""

    def __init__(self, path: Path, cipher: Cipher) -> None:
        self.roster: dict[tuple[str, int], tuple[int, tuple[str, ...]]] = {}
        self.deleted: set[str] = set()
        summary, copied = None, set()
        for part in _parts(path, cipher):
            match part:
                case Copy():
                    copied.add((part.reference, part.revision))
                case Summary():
                    summary = part
                case Roster():
                    self.roster |= {(who, revision): (used, lists) for who, revision, used, lists in part.speakers}
                case Deleted():
                    self.deleted.update(part.references)
        if summary is None or self.roster.keys() - copied:
            raise StoreError(f"{path} is damaged: a part of it is missing")
        self.summary = summary


def _logged_deletions(store: Store, summary: Summary, given: Sequence[Path], unchecked: bool) -> set[str]:
    with store.keeper.reading() as tx:
        covered = {tx.state.id}
    usual = store.keeper.deletion_log, summary.deletion_log
    found: set[str] = set()
    for path in *given, *(Path(path) for path in usual if path and Path(path).is_file()):
        stores, references = deletions.read_log(path)
        if not stores and path in given:
            raise StoreError(f"{path} is not a deletion log")
        covered, found = covered | stores, found | references
    if summary.store not in covered and not unchecked:
        name = Path(summary.deletion_log or f"{summary.store}-deletions").name
        raise StoreError(
            f"nothing here says who was deleted after this backup was made, at {summary.time:%F %T} UTC. Give its "
            f"store's newest deletion log ({name}) with "
            "--deletions FILE; if that is lost too, add --without-deletions and delete those speakers again"
        )
    return found


def _restore_settings(tx: Transaction, summary: Summary) -> None:
    if not tx.state.generation and summary.rules != Rules():
        retention.set_rules(tx, summary.rules)
    for watchlist in summary.watchlists:
        watchlists.make(tx, watchlist)
    if new := [dict(row) for row in summary.thresholds if not checks.latest_thresholds(tx, row.model_id)]:
        tx.execute(insert(schema.thresholds), new)


def _restore_speaker(tx: Transaction, copy: Copy, used: int, lists: tuple[str, ...], overwrite: bool) -> str:
    if deletions.among(tx, [copy.reference]):
        return "deleted"
    known = lookup.find(tx, copy.speaker.name)
    if known and not (overwrite and known.reference == copy.reference):
        return "present"
    if (used := max(used, known.used if known else 0)) <= tx.cutoff(tx.rules.speaker_days):
        return "expired"
    data = replace(copy.speaker.to_data(), watchlists=lists)
    changes.load(tx, data, "restore", known, reference=copy.reference, used=used)
    return "restored"


def restore(
    store: Store,
    path: Path,
    *,
    key: Path | None = None,
    deletion_logs: Sequence[Path] = (),
    without_deletions: bool = False,
    overwrite: bool = False,
) -> Restored:
    """Restore in many short transactions, so that a server runs on. If it is cut short, running it again completes it.

    `key` is the backup's, if that is not the store's; a new store with no key of its own is encrypted with it.
    `overwrite` takes speakers who are in both back to the backup.
    """
    cipher, writing = read_key(key) if key else store.keeper.cipher, store.keeper.writing
    survey, outcomes = _Survey(path, cipher), Counter[str]()
    deleted = survey.deleted | _logged_deletions(store, survey.summary, deletion_logs, without_deletions)
    if key and not (store.keeper.cipher.id or store.generation()):
        store.encrypt(key)
    with writing() as tx:
        _restore_settings(tx, survey.summary)
    for page in pages(sorted(deleted)):
        with writing() as tx:
            for speaker in tx.execute(lookup.ROWS.where(schema.speakers.c.reference.in_(page))).all():
                changes.remove(tx, speaker, "deleted before a restore")
            deletions.add(tx, dict.fromkeys(page))
    parts = _parts(path, cipher)
    while batch := list(islice(parts, SPEAKERS_AT_ONCE)):
        with writing() as tx:
            for part in batch:
                if isinstance(part, Copy) and (listed := survey.roster.get((part.reference, part.revision))):
                    outcomes[_restore_speaker(tx, part, *listed, overwrite)] += 1
                elif isinstance(part, Entries):
                    audit.merge(tx, (entry.model_dump(round_trip=True) for entry in part.entries))
    with writing() as tx:
        audit.log(tx, "restore", backup=survey.summary.time.isoformat(), unchecked=without_deletions, **outcomes)
    store.enforce_retention()
    return Restored(survey.summary.time, **outcomes)
