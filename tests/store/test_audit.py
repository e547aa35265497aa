import json
import subprocess
import sys
import time

import pytest

from spkstream.errors import EnrolmentError, StoreError, UnknownSpeakerError
from spkstream.store import DecisionRecord, Rules, Store
from tests.store.helpers import enrol


def test_changes_are_logged_with_their_actor_and_a_failed_one_is_not(store):
    enrol(store, "ana", consent="form 12", actor="clerk")
    with pytest.raises(StoreError):
        enrol(store, "bo", watchlist="")
    store.add_to_watchlist("ana", "fraud", "analyst")

    found = [(e.action, e.speaker, e.actor) for e in store.audit(after=0)]
    assert found == [("enroll", "ana", "clerk"), ("consent", "ana", "clerk"), ("watchlist", "ana", "analyst")]


def test_deletion_takes_the_name_out_of_the_log_and_stays_provable(store, wait_days):
    enrol(store, "mallory", watchlist="fraud", legal_basis="mallory's case")
    store.record_decisions([DecisionRecord("mallory", "accept", matches=[("mallory", 7.0, "fraud")])])
    reference = store.delete("mallory", "officer")
    store.record_decisions([DecisionRecord("mallory", "undecided")])

    assert len(store.audit()) == 7
    assert "mallory" not in json.dumps([entry.to_dict() for entry in store.audit()])
    enrol(store, "mallory")
    assert [entry.action for entry in store.audit(speaker="mallory")] == ["enroll"]
    wait_days(2)
    store.set_rules(Rules(audit_days=1))
    assert [(e.action, e.actor, e.speaker) for e in store.audit(reference=reference)] == [("delete", "officer", None)]


def test_filters_and_pages_agree_with_plain_python(store):
    now = time.time()
    for name in "ana", "bo":
        enrol(store, name)
    records = [
        DecisionRecord(["ana", "bo"][n % 2], ["accept", "reject"][n % 3 > 0], call=f"c{n}", time=now + 100 + n)
        for n in range(20)
    ]
    store.record_decisions(records[:12])
    store.record_decisions(records)  # As a retry would.

    first = store.audit(7, action="decision")
    rest = store.audit(None, action="decision", before=first[-1].number)
    assert [entry.call for entry in first + rest] == [record.call for record in reversed(records)]
    found = store.audit(speaker="bo", decision="reject", since=now + 105, until=now + 117, after=0)
    assert [entry.call for entry in found] == ["c5", "c7", "c11", "c13"]
    assert [entry.speaker for entry in store.audit(call="c3")] == ["bo"]
    with pytest.raises(UnknownSpeakerError):
        store.audit(speaker="cy")


def test_no_odd_value_keeps_a_decision_out_of_the_log(store):
    store.record_decisions([DecisionRecord("\0", "reject", llr=float("nan"), call="a\0\udcff", actor="\x1b[2J")])

    [entry] = store.audit(call="a\0\udcff")
    assert (entry.call, entry.actor, entry.speaker) == (r"a\x00\udcff", r"\x1b[2J", None)
    json.dumps(entry.to_dict(), allow_nan=False)


def test_failed_attempts_count_from_a_time_and_from_the_last_accept(store):
    calls = {"ana": "ffaff-", "bo": "fff-ff", "cy": "fffffa"}
    for name, marks in calls.items():
        enrol(store, name)
        store.record_decisions(
            [
                DecisionRecord(name, "accept" if mark == "a" else "reject", failed=mark == "f", time=1000 + second)
                for second, mark in enumerate(marks)
            ]
        )

    assert store.failed_attempts([*calls, "nobody"], 1001) == {"ana": 2, "bo": 4, "cy": 0, "nobody": 0}


def test_a_program_that_ends_without_closing_the_store_loses_no_decision(tmp_path):
    script = "from spkstream.store import *; Store().note_decision(DecisionRecord(None, 'reject', call='last'))"
    subprocess.run([sys.executable, "-c", script], check=True)

    with Store() as store:
        assert [entry.call for entry in store.audit()] == ["last"]


def test_a_store_can_require_consent_of_every_process(store, location):
    enrol(store, "early")
    early = store.dump("early")
    store.delete("early")
    with Store(location) as other:
        other.set_rules(Rules(require_consent=True))

    for options in {}, {"watchlist": "fraud"}, {"legal_basis": "fraud prevention"}, {"consent": " "}:
        with pytest.raises(EnrolmentError, match="consent"):
            enrol(store, "ana", **options)
    with pytest.raises(EnrolmentError, match="'early' has none"):
        store.restore([early])
    assert store.count() == 0
    ana = enrol(store, "ana", enrol(store, "ana", consent="said yes on call 7", actor="ivr").revision)
    listed = enrol(store, "mallory", watchlist="fraud", legal_basis="case 9")
    assert [(c.kind, c.text, c.actor) for c in ana.consents] == [("consent", "said yes on call 7", "ivr")]
    assert [(c.kind, c.text) for c in listed.consents] == [("legal basis", "case 9")]
