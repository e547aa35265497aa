"""Enrolling, importing and removing speakers. Each change writes its own audit entry."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Row, delete, insert, update

from spkstream.errors import EnrolmentError
from spkstream.store import audit, contents, deletions, lookup, schema, watchlists
from spkstream.store.records import ConflictError, Consent, Recording, SpeakerData, clean_name
from spkstream.store.schema import speakers
from spkstream.store.transaction import Transaction


def _write(
    tx: Transaction, name: str, known: Row | None, recordings: Sequence[Recording], *, adding: bool, **row: object
) -> Row:
    """Give a speaker, new or known, these recordings and the next revision."""
    before = known if adding else None
    row = {"updated": tx.now, "used": tx.now} | row
    row |= {
        "revision": (revision := tx.advance()),
        "speech_seconds": float(sum(r.speech_seconds for r in recordings)) + (before.speech_seconds if before else 0),
        "recordings": len(recordings) + (before.recordings if before else 0),
        "keeps_speech": all(r.samples is not None for r in recordings) and (before is None or before.keeps_speech),
    }
    if known:
        tx.execute(update(speakers).where(speakers.c.id == known.id), row)
        contents.drop(tx, known, schema.voiceprints)
    else:
        tx.execute(insert(speakers), {"id": revision, "reference": secrets.token_hex(16), "created": tx.now} | row)
        tx.execute(insert(schema.names), {"speaker_id": revision, "name": name})
        tx.state.speakers += 1
    speaker = lookup.get(tx, name)
    tx.expires(speaker.used, tx.rules.speaker_days)
    contents.add_recordings(tx, speaker, recordings)
    return speaker


def check_consent(tx: Transaction, speaker: Row) -> None:
    if tx.rules.require_consent and not contents.count_consents(tx, speaker):
        raise EnrolmentError(
            f"this store requires a record of consent, or for a watchlist of a legal basis, and {speaker.name!r} "
            "has none"
        )


def record_consent(tx: Transaction, speaker: Row, consent: str | None, legal_basis: str | None) -> None:
    if legal_basis is not None and not watchlists.of(tx, [speaker])[speaker.id]:
        raise EnrolmentError("a legal basis stands in for consent only for someone on a watchlist")
    given = [] if consent is None else [Consent(consent)]
    given += [] if legal_basis is None else [Consent(legal_basis, "legal basis")]
    contents.add_consents(tx, speaker, given)
    for record in given:
        audit.log(tx, "consent", speaker.reference, kind=record.kind)


def enrol(
    tx: Transaction,
    name: str,
    recordings: Sequence[Recording],
    model_id: str,
    prints: Mapping[str, bytes],
    expected_revision: int | None,
) -> Row:
    known = lookup.find(tx, name := clean_name(name))
    if (known.revision if known else None) != expected_revision:
        raise ConflictError(f"speaker {name!r} was enrolled, changed or deleted meanwhile; try again")
    speaker = _write(tx, name, known, recordings, adding=True)
    contents.put_prints(tx, speaker, model_id, prints)
    seconds = round(float(sum(r.speech_seconds for r in recordings)), 2)
    audit.log(tx, "enroll", speaker.reference, new=not known, speech_seconds=seconds, model=model_id)
    return speaker


def set_listed(tx: Transaction, speaker: Row, watchlist: str, listed: bool) -> None:
    watchlist = (watchlists.make if listed else watchlists.get)(tx, watchlist)
    if (watchlists.join if listed else watchlists.leave)(tx, speaker, watchlist):
        tx.advance()
        audit.log(tx, "watchlist", speaker.reference, watchlist=watchlist, listed=listed)


def load(tx: Transaction, data: SpeakerData, action: str, known: Row | None = None, **row: object) -> Row:
    """Write a dumped speaker: as someone new, or over all that is held of `known`."""
    if known:
        contents.drop(tx, known, schema.recordings, schema.consents)
        watchlists.leave_all(tx, known)
        tx.state.unscrubbed = True
    times = {"created": int(data.created.timestamp()), "updated": int(data.updated.timestamp())}
    speaker = _write(tx, clean_name(data.name), known, data.recordings, adding=False, **times, **row)
    for model_id, prints in data.prints.items():
        contents.put_prints(tx, speaker, clean_name(model_id, "model"), prints)
    for watchlist in data.watchlists:
        watchlists.join(tx, speaker, watchlist)
    contents.add_consents(tx, speaker, [replace(c, actor=audit.tidy(c.actor)) for c in data.consents])
    audit.log(tx, action, speaker.reference)
    return speaker


def remove(tx: Transaction, speaker: Row, cause: str) -> None:
    watchlists.leave_all(tx, speaker)
    tx.execute(delete(speakers).where(speakers.c.id == speaker.id))
    tx.advance()
    tx.state.speakers -= 1
    tx.state.unscrubbed = True
    deletions.add(tx, {speaker.reference: speaker.id})
    audit.log(tx, "delete", speaker.reference, cause=cause)
