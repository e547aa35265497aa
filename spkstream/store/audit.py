"""The audit log."""

import getpass
import json
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import Row, bindparam, insert, or_, select, update

from spkstream.errors import SettingsError
from spkstream.store import lookup
from spkstream.store.records import AuditEntry, BadNameError, DecisionRecord, clean_name, moment, new_entry_id
from spkstream.store.schema import audit, names, speakers
from spkstream.store.transaction import Transaction, pages

ACTIONS = (
    *("enroll", "consent", "watchlist", "decision", "match", "delete", "expire-speech"),
    *("import", "export", "backup", "restore", "rules", "encrypt"),
)
MAX_TEXT_CHARACTERS = 256
_LAST_NUMBER = 2**63 - 1
_USED = (
    update(speakers)
    .where(speakers.c.reference == bindparam("who"), speakers.c.used < bindparam("when"))
    .values(used=bindparam("when"))
)


def default_actor() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("SPKSTREAM_ACTOR") or f"user:{getpass.getuser()}"
    return f"user:{os.getuid()}"


def tidy(text: str) -> str:
    """Make any actor or call id fit to store and to print, since the log must refuse none."""
    text = text[:MAX_TEXT_CHARACTERS]
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _row(tx: Transaction, action: str, reference: str | None, detail: Mapping[str, Any], **row: Any) -> dict[str, Any]:
    kept = {k: v for k, v in detail.items() if v not in (None, "") and (not isinstance(v, float) or math.isfinite(v))}
    usual = {"actor": tx.actor, "call": "", "decision": None, "failed": False}
    return usual | row | {"action": action, "reference": reference, "detail": json.dumps(kept, default=float)}


def _append(tx: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        tx.execute(insert(audit), [{**row, "number": n} for n, row in enumerate(rows, tx.state.entries + 1)])
        tx.state.entries += len(rows)


def log(tx: Transaction, action: str, reference: str | None = None, /, **detail: Any) -> None:
    """`detail` must hold no speaker's name."""
    _append(tx, [_row(tx, action, reference, detail, id=new_entry_id(), time=time.time())])


def merge(tx: Transaction, rows: Iterable[Mapping[str, Any]]) -> None:
    """Append those that the log does not hold already."""
    by_id = {row["id"]: row for row in rows}
    for page in pages(list(by_id)):
        for held in tx.execute(select(audit.c.id).where(audit.c.id.in_(page))).scalars():
            del by_id[held]
    _append(tx, list(by_id.values()))


def _enrolled(tx: Transaction, given: Iterable[str | None]) -> dict[str | None, Row]:
    cleaned = {}
    for name in filter(None, set(given)):
        with suppress(BadNameError):
            cleaned[name] = clean_name(name)
    found = lookup.find_all(tx, cleaned.values())
    return {name: found[clean] for name, clean in cleaned.items() if clean in found}


def record_decisions(tx: Transaction, records: Sequence[DecisionRecord]) -> None:
    known = _enrolled(tx, (name for r in records for name in (r.speaker, *(match[0] for match in r.matches))))
    references = {name: row.reference for name, row in known.items()}
    rows = []
    used: dict[str, int] = {}
    for r in sorted(records, key=lambda record: record.time):
        shared = {"time": r.time, "actor": tidy(r.actor or tx.actor), "call": tidy(r.call)}
        detail = {k: getattr(r, k) for k in ("reason", "llr", "speech_seconds", "source", "model", "thresholds")}
        own = {"id": r.id, "decision": r.decision, "failed": bool(r.failed)}
        rows.append(_row(tx, "decision", references.get(r.speaker), detail, **shared, **own))
        for place, (name, llr, watchlist) in enumerate(r.matches):
            detail = {"llr": llr, "watchlist": watchlist, "source": r.source}
            rows.append(_row(tx, "match", references.get(name), detail, **shared, id=f"{r.id}.{place}"))
        users = [r.speaker] * (r.decision == "accept") + [match[0] for match in r.matches]
        used |= {references[name]: int(r.time) for name in users if name in references}
    merge(tx, rows)
    if used:
        tx.execute(_USED, [{"who": who, "when": when} for who, when in used.items()])


def _seconds(when: float | datetime) -> float:
    return when.timestamp() if isinstance(when, datetime) else when


def failed_attempts(tx: Transaction, wanted: Sequence[str], since: float | datetime) -> dict[str, int]:
    known = _enrolled(tx, wanted)
    counts = {row.reference: 0 for row in known.values()}
    query = select(audit.c.reference, audit.c.decision).order_by(audit.c.time, audit.c.number)
    query = query.where(audit.c.time >= max(_seconds(since), tx.cutoff(tx.rules.audit_days)))
    query = query.where(or_(audit.c.failed, audit.c.decision == "accept"))
    for page in pages(list(counts)):
        for reference, decision in tx.execute(query.where(audit.c.reference.in_(page))):
            counts[reference] = 0 if decision == "accept" else counts[reference] + 1
    return {name: counts[known[name].reference] if name in known else 0 for name in wanted}


def expired(tx: Transaction, days: float | None) -> Any:
    """A condition. The entry for a deletion is its proof, so that never expires."""
    return (audit.c.time <= tx.cutoff(days)) & (audit.c.action != "delete")


def entries(
    tx: Transaction,
    limit: int | None,
    before: int | None,
    after: int | None,
    since: float | datetime | None,
    until: float | datetime | None,
    **equal: str | None,
) -> list[AuditEntry]:
    if equal["action"] not in (None, *ACTIONS):
        raise SettingsError(f"there is no action {equal['action']!r}; there are {', '.join(ACTIONS)}")
    named = audit.outerjoin(speakers, speakers.c.reference == audit.c.reference).outerjoin(names)
    query = select(audit, names.c.name).select_from(named).where(~expired(tx, tx.rules.audit_days))
    if (name := equal.pop("speaker")) is not None:
        query = query.where(audit.c.reference == lookup.get(tx, name).reference)
    query = query.where(*(audit.c[column] == tidy(value) for column, value in equal.items() if value is not None))
    if before is not None:
        query = query.where(audit.c.number < min(before, _LAST_NUMBER))
    if after is not None:
        query = query.where(audit.c.number > min(after, _LAST_NUMBER))
    if since is not None:
        query = query.where(audit.c.time >= _seconds(since))
    if until is not None:
        query = query.where(audit.c.time < _seconds(until))
    rows = tx.execute(query.order_by(audit.c.number.desc() if after is None else audit.c.number).limit(limit))
    return [
        AuditEntry(
            r.number,
            moment(r.time),
            r.action,
            r.actor,
            r.name,
            r.reference,
            r.call,
            r.decision,
            r.failed,
            json.loads(r.detail),
        )
        for r in rows
    ]
