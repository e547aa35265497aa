"""The commands with 100 speakers and with 100,000, and what encryption and the audit log cost.

One speaker is real. The rest have a name, a short recording, a short voiceprint, a record of consent and an audit
entry, and are written straight into the tables. It needs 1.5 GB in the work folder. `--postgres` runs it on a
PostgreSQL server of its own: run it as `python -m benchmarks.store` from the repository's root.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from sqlalchemy import insert

from spkstream import Engine
from spkstream.audio import read_audio
from spkstream.demo_clips import VOICES, clip
from spkstream.store import DecisionRecord, Store, schema
from spkstream.store.keys import create_key
from spkstream.store.records import new_entry_id

CALL, ENROLMENT = clip(VOICES[0], "call"), clip(VOICES[0], "enrol")


def fill(location, count):
    with Engine(location) as engine:
        engine.enroll("real", ENROLMENT)
        with engine.store.keeper.writing() as tx:
            times = dict.fromkeys(("created", "updated", "used", "time", "kept_since"), tx.now)
            same = {"speech_seconds": 9, "recordings": 1, "keeps_speech": True, "position": 0, **times}
            same |= {"text": b"form 12", "samples": bytes(100), "data": bytes(100), "model_id": "m", "scorer": "s"}
            same |= {"kind": "consent", "actor": "a", "action": "enroll", "call": "", "failed": False, "detail": "{}"}
            for first in range(2, count + 1, 5000):
                rows = [
                    dict.fromkeys(("id", "speaker_id", "revision", "number"), number)
                    | {"name": f"customer {secrets.token_hex(5)}", "reference": secrets.token_hex(16), **same}
                    for number in range(first, min(first + 5000, count + 1))
                ]
                for table in schema.speakers, schema.names, schema.recordings, schema.voiceprints, schema.consents:
                    tx.execute(insert(table), rows)
                tx.execute(insert(schema.audit), [row | {"id": new_entry_id()} for row in rows])
            tx.state.generation = tx.state.speakers = tx.state.entries = count
    if "://" in location:  # As autovacuum would within a minute.
        with Store(location) as store, store.keeper.database.writing() as db:
            db.exec_driver_sql("ANALYZE")


def seconds(job, *arguments, **options):
    started = time.perf_counter()
    job(*arguments, **options)
    return time.perf_counter() - started


def command(location, *arguments):
    line = [sys.executable, "-m", "spkstream", *map(str, arguments), "--store", location]
    return seconds(subprocess.run, line, check=True, capture_output=True)


def delete(location):
    with Store(location) as store:
        return seconds(store.delete, store.speakers(1)[0].name)


def by_size(locations, runs, names=()):
    """Yield each job's name, and its least time on each store."""
    jobs = {
        "Store()": lambda location: seconds(lambda: Store(location).close()),
        "speakers show": lambda location: command(location, "speakers", "show", "real"),
        "speakers list": lambda location: command(location, "speakers", "list"),
        "verify": lambda location: command(location, "verify", "real", CALL),
        "Store.delete": delete,
    }
    for name in names or jobs:
        yield name, [*map(min, zip(*([*map(jobs[name], locations)] for _ in range(runs)), strict=True))]


def costs(location, key):
    samples = read_audio(CALL)
    with Engine(location, store_key=key) as engine:
        engine.enroll("real", ENROLMENT)
        store, timed = engine.store, {False: [], True: []}
        for audit in [False, True] * 30:
            timed[audit].append(seconds(engine.verify, "real", samples, sample_rate=8000, audit=audit))
        read = median(seconds(store.prints, "real", engine.model.id) for _ in range(200))
        batch = median(
            seconds(store.record_decisions, [DecisionRecord("real", "accept") for _ in range(1000)]) for _ in range(5)
        )
    print(
        f"{'encrypted' if key else 'plain':9}  voiceprints read in {1e3 * read:.2f} ms; 1,000 decisions logged in "
        f"{1e3 * batch:.0f} ms; verify {1e3 * median(timed[False]):.1f} ms, audited {1e3 * median(timed[True]):.1f} ms"
    )


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("work")
    options.add_argument("--speakers", type=int, default=100_000)
    options.add_argument("--runs", type=int, default=3)
    options.add_argument("--postgres", action="store_true")
    arguments = options.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.work))
        os.environ.update(XDG_CACHE_HOME=folder, XDG_DATA_HOME=folder)
        small, large, plain, encrypted = (f"{folder}/{number}.db" for number in range(4))
        if arguments.postgres:
            from tests.postgres import Postgres

            server = stack.enter_context(Postgres())
            small, large, plain, encrypted = (server.fresh() for _ in range(4))
        fill(small, 100)
        fill(large, arguments.speakers)
        print(f"least of {arguments.runs} runs, with 100 and {arguments.speakers} speakers")
        for name, (few, many) in by_size([small, large], arguments.runs):
            print(f"{name:14} {few:.3f} s  {many:.3f} s  {many / few:.2f} x", flush=True)
        create_key(key := f"{folder}/key")
        costs(plain, None)
        costs(encrypted, key)


if __name__ == "__main__":
    main()
