"""Calls whose workers are lost, against the same calls with no loss."""

import random
from dataclasses import replace

import numpy as np
import pytest

from spkstream import Engine
from spkstream.demo_clips import clip
from tests.bus.rig import Rig

SECOND = 8000


@pytest.fixture(scope="module")
def own(engine, tmp_path_factory):
    with Engine(tmp_path_factory.mktemp("failover") / "voices.db", engine.model) as opened:
        opened.store.restore(map(engine.store.dump, ["john", "linda", "cori"]))
        opened.store.add_to_watchlist("cori", "fraud")
        yield opened


def talk(speech, voice, seconds):
    return np.resize(speech[voice], seconds * SECOND)


def play(rig, speech, script):
    """A step is a name to claim, the same with a text, or a voice and its seconds."""
    call = rig.open()
    for step in script:
        if isinstance(step, str):
            rig.claim(call, *step.split(":"))
            continue
        for samples in talk(speech, *step).reshape(-1, SECOND // 2):
            rig.say(call, samples)
            rig.settle()
    rig.finish(call)
    return rig.results[call]


def assert_same(results, expected):
    def exact(result):
        return replace(result, llr=None, scores={}, matches=tuple(match.name for match in result.matches))

    assert [*map(exact, results)] == [*map(exact, expected)]
    assert [r.llr or 0 for r in results] == pytest.approx([r.llr or 0 for r in expected], abs=2e-3)


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        (["john", ("john", 12)], "accept"),
        (["john", ("linda", 12)], "reject"),
        ([("cori", 12)], "no claim"),
        (["john", ("john", 8), ("linda", 22)], "voice changed"),
        ([("linda", 3), "john", ("linda", 4), "linda", ("linda", 5), "john", ("linda", 9)], "reject"),
        ([("john", 2), "john:1 2 3", ("john", 12)], "wrong words"),
    ],
)
def test_a_call_in_its_first_30_s_gives_the_same_updates_alerts_and_result(own, speech, script, ending):
    calm, stormy, chance = Rig(own), Rig(own), random.Random(1)
    # Each worker dies with a block in hand. A call that is catching up is spared, or it would be blamed.
    stormy.kills = lambda block: (
        bool(block.payload or block.claim or block.finish)
        and not stormy.table.failover.calls
        and chance.random() < (0.2 if block.payload else 0.7)
    )
    expected = play(calm, speech, script)
    assert_same(play(stormy, speech, script), expected)
    assert (expected[-1].reason or expected[-1].decision, len(stormy.deaths) > 1) == (ending, True)
    assert [(a["kind"], a["audio_seconds"]) for a in stormy.alerts] == [
        (a["kind"], a["audio_seconds"]) for a in calm.alerts
    ]


def test_a_call_keeps_its_start_while_it_waits_and_its_thresholds_when_they_change(own, speech, monkeypatch):
    samples, rig = talk(speech, "john", 50), Rig(own)
    expected, call = own.verify("john", samples, sample_rate=SECOND), rig.open("john")
    rig.settle()
    rig.say(call, samples[: 29 * SECOND])
    rig.table.block(rig.table.lanes[0])  # The worker freezes with all of that in hand.
    rig.say(call, samples[29 * SECOND : 31 * SECOND])
    rig.lose(replace=False)
    rig.say(call, samples[31 * SECOND :])
    monkeypatch.setattr(own._self_check, "threshold", lambda: (99.0, "stricter"))
    rig.add_worker()
    assert_same([rig.finish(call)], [expected])
    assert expected.decision == "accept"


@pytest.mark.parametrize(
    ("before", "after", "ending"),
    [("john", "john", "accept"), ("john", "linda", "voice changed"), ("linda", "john", "reject")],
)
def test_a_longer_call_keeps_its_decision_and_points_and_listens_on(own, speech, before, after, ending):
    rig = Rig(own)
    call, samples = rig.open("john"), np.concatenate([talk(speech, before, 45), talk(speech, after, 18)])
    for second, piece in enumerate(samples.reshape(-1, SECOND)):
        rig.say(call, piece)
        rig.settle()
        if second in (40, 44, 49):
            rig.lose()
    result, expected = rig.finish(call), own.verify("john", samples, sample_rate=SECOND)
    assert (result.reason or result.decision, expected.reason or expected.decision) == (ending, ending)
    assert (result.points, result.llr) == (expected.points, pytest.approx(expected.llr, abs=1e-3))
    assert (result.audio_seconds, result.speech_seconds) == (63, pytest.approx(expected.speech_seconds, rel=0.1))
    updates = [update.points for update in rig.results[call][:-1] if update.reason != "voice changed"]
    assert updates == [1, 2, 3, 4, 5]


def test_a_call_that_kills_workers_is_found_and_ends_alone(own, speech):
    rig, poison = Rig(own), np.arange(1000, 1016, dtype=np.int16)
    rig.kills = lambda block: poison.tobytes() in block.payload
    calls = [rig.open() for _ in range(20)]
    for call in calls[6:9]:
        rig.claim(call, "john")
    rig.settle()
    for call in calls:
        rig.say(call, talk(speech, "john", 4))
    rig.settle()
    rig.add_worker().role = "spare"
    rig.table.lanes[-1].admits = False
    for call in calls:
        rig.say(call, poison if call is calls[7] else poison * 0)
    rig.settle()
    assert [call for call in calls if call.last.final] == [calls[7]]
    assert (calls[7].last.decision, calls[7].last.reason) == ("undecided", "kills workers")
    assert rig.deaths == [20, 20, 20, 1]
    assert [rig.finish(call).decision for call in (calls[6], calls[8])] == ["accept", "accept"]


def test_workers_that_were_dead_before_they_got_a_call_are_not_held_against_it(own, speech):
    rig = Rig(own)
    rig.say(call := rig.open("john"), speech["john"])
    rig.settle()
    rig.kills = lambda block: len(rig.deaths) < 10
    assert (rig.finish(call).decision, len(rig.deaths)) == ("accept", 10)


def test_a_speaker_who_is_deleted_and_enrolled_anew_during_a_failover_is_not_accepted(own, speech):
    own.enroll("leaver", clip("john", "enrol"))
    rig = Rig(own)
    rig.say(call := rig.open("leaver"), speech["john"])
    rig.settle()
    assert call.last.decision == "accept"
    rig.lose(replace=False)
    own.store.delete("leaver")
    own.enroll("leaver", clip("john", "enrol"))
    rig.add_worker()
    assert (rig.finish(call).decision, call.last.reason, call.last.speaker) == ("undecided", "speaker deleted", None)


def test_an_enrolment_waits_for_the_new_worker_to_judge_its_audio(own, speech):
    rig, standings = Rig(own), []
    rig.say(call := rig.open("john"), talk(speech, "john", 8))
    rig.settle()
    rig.say(call, talk(speech, "linda", 22))
    rig.table.judged(call, standings.append)
    rig.kills = lambda block: not rig.deaths
    rig.settle()
    assert [standing.reason for standing in standings] == ["voice changed"]
