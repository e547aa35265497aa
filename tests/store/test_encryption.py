import base64

import numpy as np
import pytest
from sqlalchemy import select, update

from spkstream.errors import StoreError
from spkstream.store import Store, contents, schema
from spkstream.store.archive import dump_all, export, read_export
from spkstream.store.keys import create_key, read_key
from tests.store.helpers import all_bytes, enrol

SECRETS = b"secret speech!", b"secret words", b"secret print", b"secret form"


def fill(store, name="ana"):
    speech, text, voiceprint, consent = SECRETS
    samples = np.frombuffer(speech, np.int16)
    enrol(store, name, samples=samples, text=text.decode(), prints={"s": voiceprint}, consent=consent.decode())


def held(store):
    data = store.dump("ana")
    [recording], [consent] = data.recordings, data.consents
    return recording.to_bytes(), recording.text.encode(), data.prints["m1"]["s"], consent.text.encode()


def readable(store, folder):
    """The secrets that someone with the database's rows or this machine's files, but no key, can see."""
    with store.keeper.database.reading() as db:
        rows = repr([db.execute(select(table)).all() for table in schema.metadata.sorted_tables]).encode()
    return tuple(secret for secret in SECRETS if secret in rows + all_bytes(folder))


def test_a_new_store_takes_its_key_and_refuses_any_other(location, key, tmp_path):
    create_key(other := tmp_path / "other.key")
    with Store(location, key) as store:
        fill(store)
        assert (held(store), readable(store, tmp_path)) == (SECRETS, ())

    for wrong, cause in (None, "is encrypted"), (other, "is not the key"), (tmp_path / "absent", "cannot read the key"):
        with pytest.raises(StoreError, match=cause):
            Store(location, wrong)


def test_a_store_is_encrypted_and_its_key_rotated_under_a_running_process(store, location, key, tmp_path):
    fill(store)
    assert readable(store, tmp_path) == SECRETS
    with pytest.raises(StoreError, match="not encrypted"):
        Store(location, key)

    with Store(location) as command:
        command.encrypt(key)
        assert readable(command, tmp_path) == ()
    with pytest.raises(StoreError, match="is encrypted"):
        fill(store, "bo")
    create_key(new := tmp_path / "new.key")
    with Store(location, key) as server, Store(location, key) as command:
        command.encrypt(new)
        with pytest.raises(StoreError, match="is not the key"):
            held(server)
        new.replace(key)
        assert held(server) == SECRETS


def test_a_rotation_that_fails_half_way_changes_nothing(store, key, monkeypatch):
    fill(store)
    fill(store, "bo")
    reseal = contents.reseal
    monkeypatch.setattr(
        contents, "reseal", lambda tx, row, cipher: reseal(tx, row, cipher) if row.name == "ana" else 1 / 0
    )

    with pytest.raises(ZeroDivisionError):
        store.encrypt(key)
    assert held(store) == SECRETS


def test_a_voiceprint_moved_to_another_speaker_is_refused(location, key):
    with Store(location, key) as store:
        fill(store)
        fill(store, "bo")
        with store.keeper.database.writing() as db:
            first = db.execute(select(schema.voiceprints.c.data).order_by("speaker_id")).scalars().first()
            db.execute(update(schema.voiceprints).values(data=first))

        assert store.prints("ana", "m1") == {"s": b"secret print"}
        with pytest.raises(StoreError, match="changed or moved"):
            store.prints("bo", "m1")


def test_an_export_of_an_encrypted_store_is_encrypted_unless_asked(key, tmp_path):
    with Store(None, key) as store:
        fill(store)
        export(store, sealed := tmp_path / "sealed", dump_all(store))
        export(store, plain := tmp_path / "plain", dump_all(store), plain=True)

    with pytest.raises(StoreError, match="is encrypted"):
        list(read_export(sealed))
    assert [data.name for data in (*read_export(sealed, read_key(key)), *read_export(plain))] == ["ana", "ana"]


def test_the_key_file(key, tmp_path):
    line = key.read_text()
    assert (len(base64.b64decode(line)), line.count("\n"), key.stat().st_mode & 0o777) == (32, 1, 0o600)
    with pytest.raises(StoreError, match="exists"):
        create_key(key)
    (copy := tmp_path / "copy").write_bytes(b"\xef\xbb\xbf " + line.strip().encode() + b"\r\n\r\n")
    assert read_key(copy).id == read_key(key).id
    for content in b"", b"passphrase", line[:24].encode(), line.encode("utf-16"):
        copy.write_bytes(content)
        with pytest.raises(StoreError, match="not a store key"):
            read_key(copy)
    with pytest.raises(StoreError, match="not the key itself") as refusal:
        read_key(line.strip())
    assert line.strip() not in str(refusal.value)
