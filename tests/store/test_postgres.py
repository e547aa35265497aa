import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from spkstream.errors import StoreError
from spkstream.store import DecisionRecord, Store, database
from tests.store.helpers import enrol, names


def test_a_store_outlives_a_crash_and_a_restart_of_the_database(postgres, postgres_url):
    with Store(postgres_url) as store:
        enrol(store, "ana")
        postgres.restart(crash=True)
        enrol(store, "bo")
        postgres.stop()
        try:
            with pytest.raises(StoreError, match="cannot use the store postgresql://"):
                store.count()
            store.note_decision(DecisionRecord("ana", "accept"))
        finally:
            postgres.start()
        assert (names(store), store.audit(1)[0].decision) == (["ana", "bo"], "accept")


@pytest.mark.parametrize("password", ["hunter2", "x@hunter2", "hunter2/x", "hunter2?x", "hunter2%zz", "hunter2 x"])
def test_no_error_holds_the_password(postgres, password):
    with pytest.raises(StoreError, match="password") as refusal:
        Store(postgres.url().replace(postgres.password, password))

    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_follower_misses_nothing_that_many_writers_commit(postgres_url):
    def write(prefix):
        with Store(postgres_url) as store:
            for number in range(15):
                enrol(store, f"{prefix}{number}")

    revisions, entries = [0], [0]
    with Store(postgres_url) as store, ThreadPoolExecutor(4) as threads:
        writers, done = [threads.submit(write, prefix) for prefix in "abcd"], False
        while not done:
            done = all(writer.done() for writer in writers)
            revisions += [revision for _, _, revision in store.revisions(after=revisions[-1])]
            entries += [entry.number for entry in store.audit(after=entries[-1])]
    assert revisions == entries == list(range(61))


def test_a_writer_that_has_frozen_is_cut_off_and_the_next_goes_on(postgres_url, monkeypatch):
    Store(postgres_url).close()
    monkeypatch.setattr(database, "WAIT_SECONDS", 1.0)
    with Store(postgres_url) as frozen, Store(postgres_url) as other:
        with pytest.raises(StoreError), frozen.keeper.writing() as tx:
            tx.state.speakers += 100
            enrol(other, "ana")
        assert frozen.count() == 1


def test_a_database_that_has_frozen_is_given_up_on(postgres_url, monkeypatch):
    with Store(postgres_url) as store:
        monkeypatch.setattr(database, "WAIT_SECONDS", 0.3)
        with pytest.raises(StoreError, match="not answered"), store.keeper.database.reading() as db:
            os.kill(backend := db.exec_driver_sql("SELECT pg_backend_pid()").scalar(), signal.SIGSTOP)
            threading.Timer(1, os.kill, [backend, signal.SIGCONT]).start()
            db.exec_driver_sql("SELECT 1")
        monkeypatch.setattr(database, "WAIT_SECONDS", 30)
        assert store.count() == 0


def test_another_programs_database_is_left_alone(postgres, postgres_url):
    with postgres.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE speakers (x int); CREATE SCHEMA voices")

    with pytest.raises(StoreError, match="another program"):
        Store(postgres_url)
    with Store(f"{postgres_url}?options=-csearch_path%3Dvoices") as store:
        assert enrol(store, "ana").revision == 1
