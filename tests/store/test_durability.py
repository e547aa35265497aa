"""What was acknowledged is still there after kill -9 and a full disk, and what was not is whole or absent."""

import random
import resource
import subprocess
import sys
import time

import numpy as np
import pytest

from spkstream.errors import StoreError
from spkstream.store import Store
from spkstream.store.deletions import read_log
from tests.postgres import Postgres
from tests.store.helpers import all_bytes, enrol, names

SPEECH = np.random.default_rng(0).integers(-32768, 32768, 200_000).astype(np.int16)

WRITER = """
import itertools, sys, numpy as np
from spkstream.store import Recording, Store
store, speech = Store(sys.argv[1]), [Recording(np.arange(30_000, dtype=np.int16), 1)]
for number in itertools.count():
    name = f"{sys.argv[2]}-{number}."
    store.enrol(name, speech, "m", {"s": name.encode()}, expected_revision=None, watchlist="all")
    print("enrolled", name, flush=True)
    if number % 2:
        print("deleting", name, flush=True)
        print("deleted", name, store.delete(name), flush=True)
"""


def test_killed_writers_lose_nothing_that_they_acknowledged(location, tmp_path):
    Store(location).close()
    command, rng, last = [sys.executable, "-c", WRITER, location], random.Random(0), {}
    writers = [subprocess.Popen([*command, f"writer{n}"], stdout=subprocess.PIPE, text=True) for n in range(3)]
    try:
        for writer in writers:
            lines = [writer.stdout.readline() for _ in range(8)]
            time.sleep(rng.random() / 20)
            writer.kill()
            lines += writer.stdout.readlines()
            last |= {line.split()[1]: line.split() for line in lines if line.endswith("\n")}
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()

    with Store(location) as store:
        held, disk = names(store), all_bytes(tmp_path)
        deleted = {name: said[2] for name, said in last.items() if said[0] == "deleted"}
        assert {name for name, said in last.items() if said[0] == "enrolled"} <= set(held)
        assert [name for name in deleted if name in held or name.encode() in disk] == []
        assert set() < set(deleted.values()) <= read_log(store.keeper.deletion_log)[1]
        assert all(store.prints(name, "m") == {"s": name.encode()} for name in held)
        assert {store.recordings(name)[0].samples.size for name in held} == {30_000}
        logged = len(store.audit(None, action="enroll")) - len(store.audit(None, action="delete"))
        assert store.count() == store.watchlists()["all"] == logged == len(held)


def fill_until_refused(store):
    acknowledged = []
    with pytest.raises(StoreError, match="cannot use the store"):
        for number in range(100):
            acknowledged.append(enrol(store, f"{number:03}", samples=SPEECH).name)
    return acknowledged


def check(store, acknowledged):
    assert names(store) == acknowledged != []
    assert all(np.array_equal(store.recordings(name)[0].samples, SPEECH) for name in acknowledged)
    enrol(store, "after", samples=SPEECH)


def test_sqlite_refuses_what_it_has_no_room_for_and_goes_on_when_there_is(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Store(tmp_path / "voices.db") as store:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, usual[1]))
            first, *rest = fill_until_refused(store)
            with pytest.raises(StoreError):
                store.delete(first)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        check(store, [first, *rest])
        store.delete(first)
    with Store(tmp_path / "voices.db") as store:
        assert names(store) == [*rest, "after"]


def test_postgresql_refuses_what_it_has_no_room_for_and_goes_on_when_there_is(postgres_url):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Postgres(synchronous_commit="off") as server:
        server.stop()
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, usual[1]))  # The size of its log files.
            server.start()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        with Store(server.url()) as store:
            first, *rest = fill_until_refused(store)
            store.delete(first)
            server.restart(crash=True)
            check(store, rest)
