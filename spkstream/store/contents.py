"""What a key protects: a speaker's speech and its words, their voiceprints, and their records of consent.

A `speaker` here is a row with their id, reference and name. Each value is bound to the last two and to its own row.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Row, Table, bindparam, delete, func, insert, select, update

from spkstream.store import schema
from spkstream.store.keys import Cipher
from spkstream.store.records import Consent, Recording, moment
from spkstream.store.schema import voiceprints
from spkstream.store.transaction import Transaction

_SEALED = {schema.recordings: ("text", "samples"), voiceprints: ("data",), schema.consents: ("text",)}
_KEYS = {table: [column.name for column in table.primary_key][1:] for table in _SEALED}
_ROWS = {
    table: select(*(column for column in table.c if column.name != "filler")).order_by(*table.primary_key)
    for table in _SEALED
}
_OWN = {table: rows.where(table.c.speaker_id == bindparam("speaker")) for table, rows in _ROWS.items()}
_PRINTS = _OWN[voiceprints].where(voiceprints.c.model_id == bindparam("model"))
_CONSENTS = _ROWS[schema.consents].where(schema.consents.c.speaker_id.in_(bindparam("speakers", expanding=True)))


def _convert(change: Any, table: Table, speaker: Row, row: Mapping[Any, Any]) -> dict[str, Any]:
    """Seal or open a row's protected columns."""
    place = speaker.reference, speaker.name, *(row[key] for key in _KEYS[table])
    held = (column for column in _SEALED[table] if row[column] is not None)
    return {**row, **{column: change(row[column], f"{table.name}.{column}", *place) for column in held}}


def _add(tx: Transaction, table: Table, speaker: Row, **row: Any) -> None:
    tx.execute(insert(table), _convert(tx.cipher.seal, table, speaker, row | {"speaker_id": speaker.id}))


def _read(tx: Transaction, table: Table, speaker: Row) -> list[dict[str, Any]]:
    rows = tx.execute(_OWN[table], {"speaker": speaker.id}).mappings()
    return [_convert(tx.cipher.open, table, speaker, row) for row in rows]


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def add_recordings(tx: Transaction, speaker: Row, recordings: Sequence[Recording]) -> None:
    """They are the last of those that `speaker` counts."""
    for position, new in enumerate(recordings, speaker.recordings - len(recordings)):
        since = None if new.samples is None else int(new.kept_since.timestamp()) if new.kept_since else tx.now
        row = {"speech_seconds": float(new.speech_seconds), "text": _encode(new.text), "samples": new.to_bytes()}
        _add(tx, schema.recordings, speaker, position=position, kept_since=since, **row)
        tx.expires(since, tx.rules.speech_days)


def recordings(tx: Transaction, speaker: Row) -> list[Recording]:
    return [
        Recording.from_bytes(
            row["samples"],
            row["speech_seconds"],
            row["text"].decode(),
            None if row["kept_since"] is None else moment(row["kept_since"]),
        )
        for row in _read(tx, schema.recordings, speaker)
    ]


def put_prints(tx: Transaction, speaker: Row, model_id: str, prints: Mapping[str, bytes]) -> None:
    own = voiceprints.c.speaker_id == speaker.id, voiceprints.c.model_id == model_id
    tx.execute(delete(voiceprints).where(*own, voiceprints.c.scorer.in_(list(prints))))
    for scorer, data in prints.items():
        _add(tx, voiceprints, speaker, model_id=model_id, scorer=scorer, data=data)


def prints(tx: Transaction, speaker: Row, model_id: str) -> dict[str, bytes]:
    rows = tx.execute(_PRINTS, {"speaker": speaker.id, "model": model_id}).mappings()
    return {row["scorer"]: _convert(tx.cipher.open, voiceprints, speaker, row)["data"] for row in rows}


def all_prints(tx: Transaction, speaker: Row) -> dict[str, dict[str, bytes]]:
    found: dict[str, dict[str, bytes]] = {}
    for row in _read(tx, voiceprints, speaker):
        found.setdefault(row["model_id"], {})[row["scorer"]] = row["data"]
    return found


def count_consents(tx: Transaction, speaker: Row) -> int:
    return tx.execute(select(func.count()).where(schema.consents.c.speaker_id == speaker.id)).scalar_one()


def add_consents(tx: Transaction, speaker: Row, consents: Sequence[Consent]) -> None:
    for position, new in enumerate(consents, count_consents(tx, speaker) if consents else 0):
        row = {"kind": new.kind, "actor": new.actor or tx.actor, "time": int(new.time.timestamp())}
        _add(tx, schema.consents, speaker, position=position, text=_encode(new.text.strip()), **row)


def consents(tx: Transaction, speakers: Sequence[Row]) -> dict[int, list[Consent]]:
    """By speaker's id, oldest first."""
    by_id, found = {speaker.id: speaker for speaker in speakers}, defaultdict(list)
    for row in tx.execute(_CONSENTS, {"speakers": list(by_id)}).mappings():
        text = _convert(tx.cipher.open, schema.consents, by_id[row["speaker_id"]], row)["text"].decode()
        found[row["speaker_id"]].append(Consent(text, row["kind"], row["actor"], moment(row["time"])))
    return found


def drop(tx: Transaction, speaker: Row, *tables: Table) -> None:
    for table in tables:
        tx.execute(delete(table).where(table.c.speaker_id == speaker.id))


def reseal(tx: Transaction, speaker: Row, cipher: Cipher) -> None:
    for table, columns in _SEALED.items():
        for row in _read(tx, table, speaker):
            sealed = _convert(cipher.seal, table, speaker, row)
            same = (column == row[column.name] for column in table.primary_key)
            tx.execute(update(table).where(*same), {column: sealed[column] for column in columns})
