"""New calls are refused by measured load, and one who is slow stalls nobody else."""

import socket
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from spkstream import Engine
from spkstream.bus import admission
from spkstream.bus.admission import WorkerLoad
from spkstream.bus.client import Client
from spkstream.bus.connection import Connection
from tests.bus.test_calls import Bench
from tests.serving import HOOK_SECRET, serving, wait_for


@pytest.fixture
def limit_after(monkeypatch):
    """Keeps a worker this busy for some seconds, and gives its limit. Its rehearsal promised 4,000 calls a core."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(admission, "time", clock)
    load = WorkerLoad(0.75, 1 / 4000)

    def run(seconds, calls, busy, speed=1):
        for _ in range(round(seconds / 0.03)):
            clock.now += 0.03
            load.add(0.03 * busy, 0.03 * calls * speed)
            room = load.room(calls)
        return calls + room

    return run


@pytest.mark.parametrize(
    ("calls", "speed", "busy", "limit"),
    [
        (0, 1, 0, 3000),  # What the rehearsal promised.
        (1000, 1, 0.55, 1400),  # Calls cost twice that, or the core is shared.
        (2000, 1, 0.85, 1750),
        (1000, 1, 0.1, 3000),  # Silent calls may all begin to talk.
        (2, 1000, 1.05, 1400),  # Files sent at full speed use only the time that is to spare.
        (120, 1, 0.08, 2800),  # A block's fixed cost is not put down to its few calls.
        (10, 1, 1.0, 100),
    ],
)
def test_a_worker_holds_the_calls_that_fit_its_share_of_the_time(limit_after, calls, speed, busy, limit):
    assert limit_after(90, calls, busy, speed) == pytest.approx(limit, rel=0.001)


def test_a_worker_fills_up_with_caution_and_not_in_a_lull(limit_after):
    assert limit_after(4, 1500, 0.6) < 0.9 * limit_after(60, 1500, 0.6)
    limit_after(3, 1500, 0.9)
    assert limit_after(5, 1500, 0.6) == 1500 < limit_after(10, 1500, 0.6)


def test_the_gateway_admits_by_the_workers_reports_and_by_its_own_load():
    bench = Bench(calls_per_worker=100)
    bench.report(limit=2)
    roomy = bench.table.add_lane("model")
    roomy.limit = 4
    assert [bench.open().last.final for _ in range(7)] == [False] * 6 + [True]
    bench.report(limit=50)
    assert bench.open().lane is bench.lane
    bench.table.crowded = True
    assert (bench.open().last.reason, bench.reasons()) == ("overloaded", ["overloaded"] * 2)


def test_a_stuck_subscriber_event_stream_webhook_and_database_stall_no_call(engine, speech, tmp_path):
    with Engine(tmp_path / "voices.db", engine.model) as own, socket.create_server(("127.0.0.1", 0)) as deaf:
        own.store.restore([engine.store.dump("john")])
        (config := tmp_path / "server.toml").write_text(f"""
            store = "voices.db"
            tick_ms = 5
            spare_workers = 0
            drain_seconds = 0
            webhooks = [{{url = "http://127.0.0.1:{deaf.getsockname()[1]}/", secret = "{HOOK_SECRET}"}}]
        """)
        with (
            serving(config) as served,
            Client(bus := served.addresses["bus"]) as client,
            Client(bus) as subscriber,
            Connection(bus) as crowd,
            socket.create_connection(served.place("http")) as stream,
            closing(sqlite3.connect(own.store.path, isolation_level=None)) as writer,
        ):
            subscriber.subscribe()
            stream.sendall(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
            writer.execute("BEGIN IMMEDIATE")
            for batch in range(100):  # Megabytes of events, which nobody reads.
                for number in range(50 * batch, 50 * batch + 50):
                    crowd.send("open", call=number, encoding="ulaw", id=f"{number:0200}")
                    crowd.send("finish", call=number)
                crowd.status()
            began, call = time.monotonic(), client.stream("john")
            call.push(speech["john"])
            assert call.finish().decision == "accept"
            assert time.monotonic() - began < 8  # The least that any of them would make it wait is 10 s.
            assert client.connection.status()["audit"]["waiting"] == 1
            writer.rollback()
            assert wait_for(lambda: own.store.audit(call=call.id))[0].decision == "accept"
