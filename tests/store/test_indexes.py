import numpy as np
import pytest

from spkstream.store import Store
from tests.store.helpers import all_bytes, enrol

OTHERS = range(1000, 1200)


def build(store, speakers):
    indexes = store.keeper.indexes
    with indexes.updating("test") as stem:
        pair = indexes.open(stem, 16, 16)
        for speaker in speakers:
            pair.append(speaker, speaker, b"entry of %7d" % speaker, b"row of %9d" % speaker)
        indexes.settle(pair, done=True)
    return pair


def first_row(pair):
    return pair.rows(np.array([0])).tobytes()


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_deletion_erases_its_speaker_from_a_large_index_and_keeps_the_rest(location, key, encrypted):
    with Store(location, key if encrypted else None) as store:
        pair = build(store, [enrol(store, "ana").revision, *OTHERS])
        assert (pair.entries()[0, :16].tobytes(), first_row(pair)) == (b"entry of       1", b"row of         1")
        assert (b"of       1" in all_bytes(store.index_folder)) != encrypted

        store.delete("ana")

        assert pair.is_whole()
        assert (pair.entries()[0].any(), first_row(pair)) == (False, bytes(16))
        assert pair.rows(np.array([1])).tobytes() == b"row of      1000"
        assert b"       1entry" not in (disk := all_bytes(store.index_folder)) and b"of         1" not in disk


def test_a_speaker_deleted_while_being_indexed_is_erased(store):
    ana = enrol(store, "ana").revision

    def speakers():
        yield from OTHERS
        store.delete("ana")
        yield ana

    assert len(build(store, speakers())) == 201
    assert b"row of         1" not in all_bytes(store.index_folder)


def test_another_machine_erases_its_own_index_when_it_next_looks(postgres_url, tmp_path, monkeypatch):
    with Store(postgres_url) as here:
        pair = build(here, [enrol(here, "ana").revision, *OTHERS])
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
        with Store(postgres_url) as there:
            there.delete("ana")
        assert first_row(pair) == b"row of         1"

        here.generation()

        assert first_row(pair) == bytes(16)


def test_encrypting_a_store_removes_its_clear_indexes(store, key):
    build(store, OTHERS)
    store.encrypt(key)

    assert not any(store.index_folder.iterdir())


def test_an_encrypted_index_that_is_damaged_is_begun_afresh(key):
    with Store(None, key) as store:
        pair = build(store, [1])
        rows = pair.stem.with_suffix(".rows")
        rows.write_bytes(rows.read_bytes()[:-16] + bytes(16))

        assert first_row(pair) == bytes(16)
        assert len(build(store, [])) == 0
