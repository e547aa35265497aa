"""The self-check's trials, and the thresholds that it publishes."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import delete, func, insert, select

from spkstream.store import lookup
from spkstream.store.schema import checks, thresholds
from spkstream.store.transaction import Transaction


def publish_thresholds(tx: Transaction, model_id: str, payload: dict[str, Any]) -> int:
    version = 1 + (latest_thresholds(tx, model_id) or (0,))[0]
    row = {"model_id": model_id, "version": version, "payload": json.dumps(payload), "created": tx.now}
    tx.execute(insert(thresholds), row)
    return version


def latest_thresholds(tx: Transaction, model_id: str) -> tuple[int, dict[str, Any]] | None:
    newest = select(thresholds).where(thresholds.c.model_id == model_id).order_by(thresholds.c.version.desc())
    row = tx.execute(newest.limit(1)).first()
    return (row.version, json.loads(row.payload)) if row else None


def add(
    tx: Transaction, calibration: str, calls: Iterable[tuple[str, list[float]]], a_speaker: int, in_all: int
) -> None:
    own = checks.c.calibration == calibration
    number = tx.execute(select(func.max(checks.c.number)).where(own)).scalar() or 0
    for known, llrs in ((known, llrs) for name, llrs in calls if (known := lookup.find(tx, name))):
        number += 1
        row = {"calibration": calibration, "number": number, "speaker_id": known.id, "llrs": json.dumps(llrs)}
        tx.execute(insert(checks), row)
        _keep_newest(tx, a_speaker, own, checks.c.speaker_id == known.id)
    _keep_newest(tx, in_all, own)


def _keep_newest(tx: Transaction, count: int, *among: Any) -> None:
    newest = select(checks.c.number).where(*among).order_by(checks.c.number.desc()).limit(count)
    tx.execute(delete(checks).where(*among, checks.c.number.not_in(newest)))


def llrs(tx: Transaction, calibration: str) -> list[list[float]]:
    query = select(checks.c.llrs).where(checks.c.calibration == calibration).order_by(checks.c.number)
    return [json.loads(found) for found in tx.execute(query).scalars()]
