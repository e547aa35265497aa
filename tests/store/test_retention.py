import numpy as np
import pytest

from spkstream.errors import SettingsError, UnknownSpeakerError
from spkstream.store import DecisionRecord, Rules, Store, Swept, retention
from tests.store.helpers import all_bytes, enrol, names


def test_nothing_is_deleted_by_default(store, wait_days):
    enrol(store, "ana")
    wait_days(20_000)

    assert store.enforce_retention() == Swept()
    assert store.speaker("ana").keeps_speech
    assert len(store.audit()) == 1


def test_an_unused_speaker_is_gone_for_every_process_with_no_sweep(store, location, wait_days, monkeypatch):
    monkeypatch.setattr(retention, "_SPEAKERS_AT_ONCE", 1)
    with Store(location) as other:
        other.set_rules(Rules(speaker_days=30))
    held = [(name, enrol(store, name).revision) for name in ("accepted", "matched", "rejected", "idle")]
    wait_days(20)
    store.record_decisions(
        [DecisionRecord("accepted", "accept"), DecisionRecord("rejected", "reject", matches=[("matched", 6.0, None)])]
    )
    generation = store.generation()
    wait_days(11)

    with pytest.raises(UnknownSpeakerError):
        store.prints("idle", "m1")
    assert (names(store), store.erased(held)) == (["accepted", "matched"], set(held[2:]))
    assert store.generation() > generation
    assert [entry.actor for entry in store.audit(action="delete")] == ["retention"] * 2
    wait_days(20)
    assert store.enforce_retention() == Swept(speakers=2)


def test_old_speech_is_erased_and_the_voiceprints_stay(store, wait_days, tmp_path):
    first = enrol(store, "ana", samples=np.frombuffer(b"old speech", np.int16))
    wait_days(5)
    enrol(store, "ana", first.revision)
    store.set_rules(Rules(speech_days=7))
    wait_days(3)

    assert [recording.samples is None for recording in store.recordings("ana")] == [True, False]
    assert (store.speaker("ana").keeps_speech, store.prints("ana", "m1")) == (False, {"s": b"print"})
    assert b"old speech" not in all_bytes(tmp_path)


def test_old_audit_entries_are_hidden_at_once_and_removed_by_a_sweep(store, wait_days):
    store.set_rules(Rules(audit_days=10))
    enrol(store, "ana")
    store.record_decisions([DecisionRecord("ana", "reject", failed=True)])
    wait_days(11)
    store.record_decisions([DecisionRecord("ana", "undecided")])

    assert [entry.decision for entry in store.audit()] == ["undecided"]
    assert store.failed_attempts(["ana"], 0) == {"ana": 0}
    assert store.expired_under(store.rules()) == store.enforce_retention() == Swept(audit_entries=3)
    store.set_rules(Rules())
    assert len(store.audit()) == 2


@pytest.mark.parametrize("days", [0, -1, float("nan"), 1e9])
def test_a_period_must_make_sense(days):
    with pytest.raises(SettingsError, match="period"):
        Rules(speech_days=days)
