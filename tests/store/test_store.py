import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spkstream.errors import StoreError, UnknownSpeakerError
from spkstream.store import ConflictError, Store, schema
from tests.store.helpers import SAMPLES, enrol


def test_an_enrolment_comes_back_exactly_after_reopening(store, location):
    enrol(store, "ana", text="один два", watchlist="fraud")
    with Store(location) as again:
        speaker, [recording] = again.speaker("ana"), again.recordings("ana")
        assert again.prints("ana", "m1") == {"s": b"print"}
        assert again.prints("ana", "other") == {}
    assert (speaker.speech_seconds, speaker.recordings, speaker.watchlists) == (2.5, 1, ("fraud",))
    assert speaker.keeps_speech
    assert (recording.samples.tolist(), recording.text) == (SAMPLES.tolist(), "один два")


def test_adding_speech_drops_every_older_voiceprint(store):
    first = enrol(store, "ana")
    store.put_prints("ana", first.revision, "m2", {"s": b"other model"})
    assert store.prints("ana", "m2") == {"s": b"other model"}
    second = enrol(store, "ana", first.revision, samples=None, prints={"t": b"new"})
    assert (second.speech_seconds, second.recordings, second.keeps_speech) == (5.0, 2, False)
    store.put_prints("ana", first.revision, "m2", {"s": b"stale"})
    assert (store.prints("ana", "m1"), store.prints("ana", "m2")) == ({"t": b"new"}, {})


def test_a_moved_revision_is_a_conflict_even_after_delete_and_enrol(store):
    old = enrol(store, "ana")
    with pytest.raises(ConflictError):
        enrol(store, "ana")
    store.delete("ana")
    with pytest.raises(ConflictError):
        enrol(store, "ana", old.revision)
    new = enrol(store, "ana")
    with pytest.raises(ConflictError):
        enrol(store, "ana", old.revision)
    enrol(store, "ana", new.revision)
    held = [("ana", old.revision), ("ana", new.revision), ("nobody", 1)]
    assert store.erased(held) == {("ana", old.revision), ("nobody", 1)}


def test_a_failed_enrolment_leaves_nothing(store):
    with pytest.raises(StoreError, match="watchlist"):
        enrol(store, "ana", watchlist="")
    assert (store.has("ana"), store.count(), store.generation()) == (False, 0, 0)


@pytest.mark.parametrize("method", ["speaker", "recordings", "delete", "dump"])
def test_an_unknown_name_is_an_error(store, method):
    with pytest.raises(UnknownSpeakerError, match="'bo'"):
        getattr(store, method)("bo")


@pytest.mark.parametrize("name", ["", "  ", "x" * 201, "a\nb", "a\x00", "a\x1b[2J", "a\u202eb", "\udcff", 7])
def test_a_bad_name_is_refused(store, name):
    with pytest.raises(StoreError, match="name"):
        enrol(store, name)


def test_a_name_is_the_same_however_it_is_composed_and_is_only_text(store):
    enrol(store, "Jose\u0301 ")
    enrol(store, "'; DROP TABLE speakers; --")
    assert store.speaker("Jos\u00e9").name == "Jos\u00e9"
    assert store.count() == 2


def test_pages_and_watchlists_agree_with_a_plain_sort(store, monkeypatch):
    monkeypatch.setattr("spkstream.store.transaction.PAGE", 4)
    names = [f"n{i * 7 % 19}" for i in range(15)] + ["Zoe", "élan", "a b", "ab"]
    for name in names:
        enrol(store, name)
    for name in names[:9] * 2:
        store.add_to_watchlist(name, "fraud")
    assert [s.name for s in store.speakers()] == sorted(names)
    assert [s.name for s in store.speakers(6, "n11")] == [n for n in sorted(names) if n > "n11"][:6]

    before = store.generation()
    store.remove_from_watchlist(names[0], "fraud")
    assert store.generation() > before
    store.delete(names[1])
    assert store.watchlists() == {"fraud": 7}
    assert [s.name for s in store.speakers(watchlist="fraud")] == sorted(names[2:9])
    with pytest.raises(UnknownSpeakerError, match="watchlist"):
        store.speakers(watchlist="froud")


def test_thresholds_are_versioned_by_model(store):
    assert store.thresholds("m1") is None
    assert [store.publish_thresholds(model, {"t": [i]}) for i, model in enumerate(["m1", "m2", "m1"])] == [1, 1, 2]
    assert store.thresholds("m1") == (2, {"t": [2]})


def test_threads_and_processes_can_create_and_fill_one_store(location):
    script = (
        "import sys; from spkstream.store import *; store = Store(sys.argv[1])\n"
        "for i in range(20): store.enrol(f'{sys.argv[2]}{i}', [Recording(None, 1)], 'm', {}, expected_revision=None)"
    )
    others = [subprocess.Popen([sys.executable, "-c", script, location, prefix]) for prefix in "ab"]
    with Store(location) as store, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: enrol(store, f"t{i}"), range(40)))
        assert [process.wait() for process in others] == [0, 0]
        assert len({speaker.revision for speaker in store.speakers()}) == store.count() == 80


def test_the_migrations_build_the_schema(store):
    with store.keeper.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert context.get_current_revision() == str(schema.VERSION)
        assert compare_metadata(context, schema.metadata) == []


def test_opening_a_current_store_imports_neither_alembic_nor_cryptography(store, location):
    script = "import sys; from spkstream.store import Store; Store(sys.argv[1]); print(*sys.modules)"
    assert not {"alembic", "cryptography"} & set(
        subprocess.check_output([sys.executable, "-c", script, location], text=True).split()
    )
