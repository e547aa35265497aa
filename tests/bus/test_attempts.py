"""The limit on failed attempts, and the audit log of decisions."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from spkstream import Engine
from spkstream.bus.jobs import Jobs
from spkstream.bus.settings import read_settings
from spkstream.demo_clips import clip
from spkstream.errors import StoreError
from tests.bus.rig import Rig

REFUSED = "too many attempts"


@pytest.fixture
def own(engine, tmp_path):
    with Engine(tmp_path / "voices.db", engine.model) as opened:
        opened.store.restore(map(engine.store.dump, ["john", "linda"]))
        yield opened


@pytest.fixture
def rig(own):
    return Rig(own, failed_attempts=2)


def attempt(rig, samples, name="john"):
    rig.say(call := rig.open(name), samples)
    rig.settle()
    return call


def outcome(rig, samples, name="john"):
    result = rig.finish(attempt(rig, samples, name))
    return result.reason or result.decision


def test_failures_lock_one_account_for_a_time_and_raise_alerts(rig, speech):
    assert [outcome(rig, speech[voice]) for voice in ("cori", "cori", "john")] == ["reject", "reject", REFUSED]
    assert [(a["kind"], a["speaker"], a["reason"]) for a in rig.alerts] == [
        ("attempts", "john", None),
        ("attempts", "john", REFUSED),
    ]
    assert outcome(rig, speech["linda"], "linda") == "accept"
    rig.now = 899
    assert outcome(rig, speech["john"], " john") == REFUSED
    rig.now = 901
    assert outcome(rig, speech["john"]) == "accept"


def test_silence_is_no_attempt_and_an_accept_clears_earlier_failures(rig, speech):
    speech = speech | {"nobody": np.zeros(8000, np.int16)}
    outcomes = [outcome(rig, speech[voice]) for voice in ("cori", "nobody", "nobody", "john", "cori", "john")]
    assert outcomes == ["reject", "too little speech", "too little speech", "accept", "reject", "accept"]


def test_hanging_up_or_claiming_another_name_does_not_hide_a_failure(rig, speech):
    rig.table.abort(attempt(rig, speech["cori"][:28_000]), "client gone")
    rig.claim(call := attempt(rig, speech["linda"]), "linda")
    assert (rig.finish(call).decision, outcome(rig, speech["john"])) == ("accept", REFUSED)


def test_calls_in_parallel_get_no_more_attempts_but_accepted_ones_hold_none(rig, speech):
    accepted = [attempt(rig, speech["john"]) for _ in range(3)]
    calls = [rig.open("john") for _ in range(5)]
    rig.settle()
    assert [call.last.decision for call in accepted] == ["accept"] * 3
    assert sorted(call.last.reason for call in calls) == ["listening"] * 2 + [REFUSED] * 3


def test_decisions_outlast_an_absent_store_and_then_count_for_uploads_too(own, rig, speech, tmp_path):
    async def absent(*_):
        raise StoreError("away")

    async def present(job, *arguments):
        return job(own.store, *arguments)

    ids = [attempt(rig, speech[voice]).id for voice in ("john", "cori")]
    for call in rig.table.calls():
        rig.finish(call)
    rig.finish(rig.open())
    for store in absent, present:
        asyncio.run(rig.table.audit.flush(store, 5))
    logged = [(e.call, e.speaker, e.decision, e.failed) for e in own.store.audit(action="decision", after=0)]
    assert logged == [(ids[0], "john", "accept", False), (ids[1], "john", "reject", True)]
    jobs = Jobs(own, str(tmp_path), read_settings(failed_attempts=2))
    uploads = [[(path.suffix, path.read_bytes())] for path in (clip("cori", "call"), clip("john", "call"))]
    assert [(r := jobs.verify("john", files, []))["reason"] or r["decision"] for files in uploads] == [
        "reject",
        REFUSED,
    ]


def test_uploads_at_once_get_no_more_attempts_than_uploads_in_turn(own, tmp_path):
    jobs, path = Jobs(own, str(tmp_path), read_settings(failed_attempts=1)), clip("cori", "call")

    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda _: jobs.verify("john", [(path.suffix, path.read_bytes())], []), range(3))

    assert sorted(result["reason"] or result["decision"] for result in results) == ["reject", REFUSED, REFUSED]
