import gzip
import shutil

import pytest

from spkstream.errors import StoreError
from spkstream.store import DecisionRecord, Rules, Store, backup
from spkstream.store.backup import back_up
from spkstream.store.keys import create_key
from spkstream.store.restore import restore
from tests.store.helpers import SAMPLES, enrol, names


@pytest.fixture
def file(store, tmp_path):
    enrol(store, "ana", text="hello", consent="form 12")
    enrol(store, "bo", watchlist="fraud")
    enrol(store, "cy")
    store.record_decisions([DecisionRecord("ana", "accept", call="c1", llr=4.5)])
    store.publish_thresholds("m1", {"accept": 3})
    store.set_rules(Rules(speaker_days=100))
    assert back_up(store, tmp_path / "backup") == 3
    return tmp_path / "backup"


@pytest.fixture
def target(location, request, tmp_path):
    """An empty store in the other kind of database."""
    with Store(tmp_path / "target.db" if "://" in location else request.getfixturevalue("postgres_url")) as opened:
        yield opened


def described(store):
    return [speaker.to_dict() | {"revision": 0} for speaker in store.speakers()]


def test_a_backup_restores_everything_and_twice_is_the_same_as_once(store, file, target):
    outcomes = [restore(target, file, deletion_logs=[store.keeper.deletion_log]) for _ in range(2)]

    assert [(done.restored, done.present) for done in outcomes] == [(3, 0), (0, 3)]
    assert described(target) == described(store)
    [recording] = target.recordings("ana")
    assert (recording.samples.tolist(), recording.text) == (SAMPLES.tolist(), "hello")
    assert (target.prints("ana", "m1"), target.watchlists()) == ({"s": b"print"}, {"fraud": 1})
    assert (target.rules(), target.thresholds("m1")) == (store.rules(), store.thresholds("m1"))
    assert [(entry.speaker, entry.detail["llr"]) for entry in target.audit(call="c1")] == [("ana", 4.5)]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_restore_revives_nobody_and_leaves_a_namesake_alone(store, file):
    store.delete("ana")
    store.delete("bo")
    enrol(store, "bo", prints={"s": b"another bo"})
    enrol(store, "cy", store.speaker("cy").revision, prints={"s": b"poisoned"})
    enrol(store, "di")

    assert (restore(store, file).restored, store.prints("cy", "m1")) == (0, {"s": b"poisoned"})
    done = restore(store, file, overwrite=True)

    assert (done.restored, done.deleted, names(store)) == (1, 2, ["bo", "cy", "di"])
    assert [store.prints(name, "m1")["s"] for name in ("bo", "cy")] == [b"another bo", b"print"]
    assert (store.speaker("cy").recordings, store.count(), store.watchlists()) == (1, 3, {"fraud": 0})


def test_on_a_fresh_machine_a_restore_needs_the_deletion_log(store, file, target, tmp_path):
    store.delete("ana")
    log = shutil.move(store.keeper.deletion_log, tmp_path / "copied log")
    assert b"ana" not in log.read_bytes()

    with pytest.raises(StoreError, match="--deletions"):
        restore(target, file)
    with pytest.raises(StoreError, match="not a deletion log"):
        restore(target, file, deletion_logs=[file])
    assert target.count() == 0
    assert restore(target, file, without_deletions=True).restored == 3
    assert (restore(target, file, deletion_logs=[log]).deleted, names(target)) == (1, ["bo", "cy"])


def test_a_lost_sqlite_file_is_restored_by_the_log_beside_it(tmp_path):
    with Store(path := tmp_path / "voices.db") as store:
        for name in "ana", "bo", "cy":
            enrol(store, name)
        back_up(store, file := tmp_path / "backup")
        store.delete("ana")
    for name, expected in ("bo", ["bo", "cy"]), ("cy", ["cy"]):
        path.unlink()
        with Store(path) as store:
            restore(store, file)
            assert names(store) == expected
            store.delete(name)


def test_a_backup_is_of_one_moment_while_the_store_changes(store, target, tmp_path, monkeypatch):
    for name in "abcdef":
        enrol(store, name)
    parts = backup._parts

    def while_changing(store):
        for number, part in enumerate(parts(store)):
            if number == 1:
                store.delete("a")  # It would fail if the backup held a transaction open.
                enrol(store, "a", prints={"s": b"another a"})
                enrol(store, "b", store.speaker("b").revision)
                store.add_to_watchlist("c", "fraud")
            yield part

    monkeypatch.setattr(backup, "SPEAKERS_AT_ONCE", 3)
    monkeypatch.setattr(backup, "_parts", while_changing)
    assert back_up(store, tmp_path / "backup") == 6
    restore(target, tmp_path / "backup", without_deletions=True)

    assert described(target) == described(store)
    assert target.prints("a", "m1") == {"s": b"another a"}


def test_a_restore_leaves_out_those_past_retention(file, target, wait_days):
    wait_days(101)

    assert (restore(target, file, without_deletions=True).expired, target.count()) == (3, 0)
    target.set_rules(Rules())
    assert restore(target, file, without_deletions=True).restored == 3


def test_the_backup_of_an_encrypted_store_hides_even_names_and_shows_any_damage(key, tmp_path):
    with Store(None, key) as store:
        enrol(store, "ana lopez")
        back_up(store, file := tmp_path / "backup")
    create_key(other := tmp_path / "other.key")
    whole, bad = gzip.decompress(file.read_bytes()), tmp_path / "bad"
    assert b"ana lopez" not in whole

    with Store(tmp_path / "target.db", other) as target:
        with pytest.raises(StoreError, match="another key"):
            restore(target, file)
        for damaged in whole[:-31], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]:
            bad.write_bytes(gzip.compress(damaged))
            with pytest.raises(StoreError, match="damaged"):
                restore(target, bad, key=key)
        assert target.generation() == 0
        assert (restore(target, file, key=key).restored, target.prints("ana lopez", "m1")) == (1, {"s": b"print"})
