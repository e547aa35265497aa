"""Retention periods: what has outlived one, and removing it."""

import json
from dataclasses import asdict

from sqlalchemy import delete, func, select, update

from spkstream.store import audit, changes, lookup, schema
from spkstream.store.records import Rules, Swept
from spkstream.store.schema import recordings, speakers
from spkstream.store.transaction import Transaction

ACTOR = "retention"
_SPEAKERS_AT_ONCE, _ENTRIES_AT_ONCE = 100, 10_000


def set_rules(tx: Transaction, rules: Rules) -> None:
    tx.state.rules = json.dumps(asdict(rules))
    tx.advance()
    audit.log(tx, "rules", **asdict(rules))
    _schedule(tx)


def _schedule(tx: Transaction) -> None:
    tx.state.due = None
    tx.expires(tx.execute(select(func.min(speakers.c.used))).scalar(), tx.rules.speaker_days)
    tx.expires(tx.execute(select(func.min(recordings.c.kept_since))).scalar(), tx.rules.speech_days)


def count_expired(tx: Transaction, rules: Rules) -> Swept:
    conditions = (
        speakers.c.used <= tx.cutoff(rules.speaker_days),
        recordings.c.kept_since <= tx.cutoff(rules.speech_days),
        audit.expired(tx, rules.audit_days),
    )
    return Swept(*(tx.execute(select(func.count()).where(condition)).scalar_one() for condition in conditions))


def sweep_speakers(tx: Transaction) -> Swept:
    """Remove some expired speakers and speech, few enough that other writers get their turn."""
    unused = speakers.c.used <= tx.cutoff(tx.rules.speaker_days)
    gone = tx.execute(lookup.ROWS.where(unused).limit(_SPEAKERS_AT_ONCE)).all()
    for speaker in gone:
        changes.remove(tx, speaker, "retention")
    old, stripped = recordings.c.kept_since <= tx.cutoff(tx.rules.speech_days), 0
    owners = select(speakers.c.id, speakers.c.reference).join_from(recordings, speakers).where(old)
    for speaker in set(tx.execute(owners.limit(_SPEAKERS_AT_ONCE))):
        own = update(recordings).where(old, recordings.c.speaker_id == speaker.id)
        stripped += (count := tx.execute(own.values(samples=None, kept_since=None)).rowcount)
        tx.execute(update(speakers).where(speakers.c.id == speaker.id).values(keeps_speech=False))
        audit.log(tx, "expire-speech", speaker.reference, recordings=count)
        tx.state.unscrubbed = True
    _schedule(tx)
    return Swept(len(gone), stripped)


def sweep_audit(tx: Transaction) -> int:
    number = schema.audit.c.number
    some = select(number).where(audit.expired(tx, tx.rules.audit_days)).limit(_ENTRIES_AT_ONCE)
    return tx.execute(delete(schema.audit).where(number.in_(some))).rowcount
