import sqlite3
from contextlib import closing

import numpy as np
import pytest

from spkstream.errors import StoreError, UnknownSpeakerError
from spkstream.store import DecisionRecord, Store, database
from tests.store.helpers import all_bytes, enrol


@pytest.fixture
def location(tmp_path):
    return tmp_path / "new" / "voices.db"


def test_deleted_speakers_leave_no_byte_in_any_file(store):
    # With this many names of mixed lengths, SQLite's secure_delete alone leaves some behind.
    random, secrets = np.random.default_rng(2), {}
    for _ in range(300):
        name, (speech, text, voiceprint) = random.bytes(random.integers(10, 100)).hex(), random.random(3)
        secrets[name] = [name.encode(), speech.tobytes(), str(text).encode(), voiceprint.tobytes()]
        samples = np.frombuffer(speech.tobytes() * random.integers(1, 900), np.int16)
        prints = {"s": voiceprint.tobytes() * random.integers(1, 700)}
        enrol(store, name, samples=samples, text=str(text), prints=prints, watchlist="fraud", consent=name)
    gone, kept = np.split(random.permutation(list(secrets)), [200])
    with Store(store.path) as other_user:
        other_user.record_decisions([DecisionRecord(n, "accept", matches=[(n, 5.0, "fraud")]) for n in secrets])
        for name in gone.tolist():
            store.delete(name)
        disk = all_bytes(store.path.parent)
    assert [name for name in gone if any(secret in disk for secret in secrets[name])] == []
    assert all(secrets[name][0] in disk and secrets[name][2] in disk for name in kept)
    assert [s.name for s in store.speakers(watchlist="fraud")] == sorted(kept)


def test_an_erasure_blocked_by_a_reader_says_so_and_can_be_completed(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.1)
    with Store(tmp_path / "v.db") as store, closing(sqlite3.connect(store.path, isolation_level=None)) as reader:
        enrol(store, "ana", prints={"s": b"a secret voiceprint"})
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM speakers").fetchall()
        with pytest.raises(StoreError, match="copies remain"):
            store.delete("ana")
        reader.execute("COMMIT")
        with pytest.raises(UnknownSpeakerError):
            store.delete("ana")
        assert b"a secret voiceprint" not in all_bytes(store.path.parent)


def test_only_the_owner_can_read_anything(store):
    enrol(store, "ana")
    store.delete("ana")
    assert store.index_folder.is_dir()
    assert [p.name for p in [store.path.parent, *store.path.parent.iterdir()] if p.stat().st_mode & 0o077] == []


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def newer(path):
    Store(path).close()
    run_sql(path, "UPDATE spkstream_version SET version_num = '99'")


def cut_off(path):
    Store(path).close()
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (newer, "newer spkstream"),
        (cut_off, "damaged"),
        (lambda path: run_sql(path, "CREATE TABLE speakers (x)"), "another program"),
        (lambda path: path.write_text("not a database\n" * 99), "not a spkstream store"),
    ],
)
def test_a_file_that_is_not_ours_to_use_is_refused_and_left_alone(tmp_path, make, cause):
    make(path := tmp_path / "v.db")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=cause):
        Store(path)
    assert path.read_bytes() == before


def test_locations(tmp_path):
    with Store(None) as default, Store(f"sqlite:///{tmp_path}/a ?%20.db") as by_url:
        assert (default.path.name, by_url.path.name) == ("default-store.db", "a ?%20.db")
        assert by_url.path.stat().st_size
    with pytest.raises(StoreError, match="folder"):
        Store(tmp_path)
    with pytest.raises(StoreError, match="mysql") as refusal:
        Store("mysql://user:hunter2@localhost/voices")
    assert "hunter2" not in str(refusal.value)
