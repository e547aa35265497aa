"""The call table, with the test in the worker's place."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spkstream.audio import g711
from spkstream.bus.blocks import Block, Report
from spkstream.bus.call import Claim
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import read_settings
from spkstream.engine.result import Result
from spkstream.errors import CallError, UnknownSpeakerError

SECOND = 8000
NOISE = np.random.default_rng(0).bytes(200 * SECOND)


class Bench:
    def __init__(self, **settings):
        self.now, self.results, self.answers = 0.0, [], []
        self.table = CallTable(read_settings(**{"workers": 1, "calls_per_worker": 3} | settings), lambda: self.now)
        self.lane = self.table.add_lane("model")

    def open(self, encoding="ulaw", call_id=None):
        return self.table.open(encoding, lambda call, result: self.results.append((call, result)), call_id)

    def say(self, call, payload):
        self.table.audio(np.array([call.slot]), np.array([0, len(payload)]), payload)

    def block(self):
        return Block.unpack(self.table.block(self.lane).pack())

    def hear(self):
        heard = [np.empty(0, np.int16)]
        while (samples := self.block().audio()[2]).size:
            heard.append(samples)
        return np.concatenate(heard)

    def report(self, **fields):
        self.table.receive(self.lane, Report(**fields))

    def reasons(self):
        return [result.reason for _, result in self.results if result.final]


def ulaw(payload):
    return g711.ULAW[np.frombuffer(payload, np.uint8)]


@given(st.sampled_from(["s16le", "ulaw", "alaw"]), st.lists(st.integers(0, 19 * SECOND), min_size=4, max_size=10))
def test_the_worker_hears_exactly_what_was_sent(encoding, sizes):
    bench, ends, heard = Bench(), np.cumsum([0, *sizes]), []
    call = bench.open(encoding)
    for start, end in itertools.pairwise(ends):
        bench.say(call, NOISE[start:end])
        heard.append(bench.hear())
    codes = np.frombuffer(NOISE, np.uint8, ends[-1])
    expected = {"s16le": np.frombuffer(NOISE, "<i2", ends[-1] // 2), "ulaw": g711.ULAW[codes], "alaw": g711.ALAW[codes]}
    np.testing.assert_array_equal(np.concatenate(heard), expected[encoding])


def test_a_late_claim_replays_the_last_30_s_and_then_what_came_meanwhile():
    bench = Bench()
    call = bench.open()
    for start in (0, 20):
        bench.say(call, NOISE[start * SECOND : (start + 20) * SECOND])
        bench.hear()
    bench.table.claim(call, Claim("ana"), bench.answers.append)
    bench.say(call, NOISE[40 * SECOND : 65 * SECOND])
    assert bench.block().claim == [[call.key, "ana", None]]
    assert bench.hear().size == 0
    bench.report(claimed=[(call.key, True)])
    np.testing.assert_array_equal(bench.hear(), ulaw(NOISE[10 * SECOND : 65 * SECOND]))
    bench.report(results=[(call.key, Result("accept", audio_seconds=3.0).to_dict())])
    assert (bench.answers, bench.results[0][1].audio_seconds) == ([None], 13.0)


def test_a_claim_with_a_text_hears_nothing_from_before_it():
    bench = Bench()
    call = bench.open()
    bench.say(call, NOISE[:SECOND])
    bench.table.claim(call, Claim("ana", "4 0 7"), bench.answers.append)
    bench.say(call, NOISE[SECOND : 3 * SECOND])
    assert bench.block().claim == [[call.key, "ana", "4 0 7"]]
    bench.report(claimed=[(call.key, True)])
    np.testing.assert_array_equal(bench.hear(), ulaw(NOISE[SECOND : 3 * SECOND]))
    assert (call.last.speaker, call.last.text, call.origin) == ("ana", "4 0 7", SECOND)


def test_a_change_of_encoding_keeps_the_waiting_audio_and_a_waiting_replay():
    bench = Bench()
    call = bench.open("alaw")
    bench.table.recode(call, "ulaw")
    bench.say(call, NOISE[: 20 * SECOND])
    bench.hear()
    bench.say(call, NOISE[20 * SECOND : 35 * SECOND])
    bench.table.claim(call, Claim("ana"), bench.answers.append)
    bench.table.recode(call, "alaw")
    assert call.encoding == "s16le"
    bench.say(call, ulaw(NOISE[35 * SECOND : 40 * SECOND]).tobytes())
    np.testing.assert_array_equal(bench.hear(), ulaw(NOISE[20 * SECOND : 35 * SECOND]))
    bench.report(claimed=[(call.key, True)])
    np.testing.assert_array_equal(bench.hear(), ulaw(NOISE[5 * SECOND : 40 * SECOND]))


def test_early_claims_and_ended_calls_are_kept_for_a_time():
    bench = Bench()
    for call_id in ("soon", "late"):
        bench.table.expect(call_id, Claim("ana"))
    call = bench.open(call_id="soon")
    assert bench.block().claim == [[call.key, "ana", None]]
    bench.table.abort(call, "gone")
    assert bench.table.ledger.ended("soon") is call
    bench.now = 601
    bench.table.sweep()
    bench.open(call_id="late")
    assert (bench.block().claim, bench.table.ledger.ended("soon")) == ([], None)


def test_a_refused_claim_neither_replays_nor_drops_audio():
    bench = Bench()
    call = bench.open()
    bench.say(call, NOISE[:100])
    bench.table.claim(call, Claim("nobody"), bench.answers.append)
    bench.say(call, NOISE[100:300])
    before = bench.hear()
    bench.report(refused=[(call.key, "unknown_speaker", "no such speaker")])
    np.testing.assert_array_equal(np.concatenate([before, bench.hear()]), ulaw(NOISE[:300]))
    assert isinstance(bench.answers[0], UnknownSpeakerError)


def test_a_call_that_runs_too_far_ahead_ends_alone():
    bench = Bench()
    greedy, other = bench.open(), bench.open()
    slots, offsets = np.array([greedy.slot, greedy.slot, other.slot]), np.array([0, 30, 31, 32]) * SECOND
    bench.table.audio(slots, offsets, NOISE[: 32 * SECOND])
    assert [(call, result.reason) for call, result in bench.results] == [(greedy, "overloaded")]
    np.testing.assert_array_equal(bench.hear(), ulaw(NOISE[31 * SECOND : 32 * SECOND]))


def test_a_reused_slot_gets_neither_the_audio_nor_the_results_of_its_last_call():
    bench = Bench()
    old = bench.open()
    slot = old.slot
    bench.say(old, NOISE[:999])
    bench.block()
    bench.table.abort(old, "gone")
    new = bench.open()
    bench.report(results=[(old.key, Result("accept", final=True).to_dict())])
    block = bench.block()
    assert (block.close, block.open, block.payload) == ([old.key], [[new.key, slot]], b"")
    assert bench.reasons() == ["gone"]


def test_calls_past_the_limit_or_in_a_drain_get_a_final_result_at_once():
    bench = Bench()
    for _ in range(4):
        bench.open()
    bench.table.draining = True
    bench.open()
    assert (bench.reasons(), len(bench.table)) == (["overloaded", "shutting down"], 3)


def test_a_call_that_finds_no_other_worker_on_its_terms_loses_its_accept():
    bench = Bench()
    call = bench.open()
    bench.report(results=[(call.key, Result("accept", llr=5.0, points=2).to_dict())])
    bench.table.remove_lane(bench.lane)
    other = bench.table.add_lane("another model")
    bench.table.finish(call)
    bench.table.sweep()
    assert (bench.reasons(), other.calls, bench.table.failover.stranded) == ([], {}, 1)
    bench.now = 31
    bench.table.sweep()
    bench.table.abort(call, "again")
    assert [(r.decision, r.reason, r.points) for _, r in bench.results if r.final] == [("undecided", "worker lost", 2)]


def test_the_sweep_finishes_idle_calls_and_gives_up_on_a_stuck_store():
    bench = Bench()
    idle, talking, stuck = bench.open(), bench.open(), bench.open()
    bench.table.claim(stuck, Claim("ana"), bench.answers.append)
    bench.block()
    bench.now = 61
    bench.say(talking, NOISE[:160])
    bench.table.sweep()
    assert bench.block().finish == [idle.key]
    assert bench.reasons() == ["store too slow"]
    assert isinstance(bench.answers[0], CallError)


def test_a_call_is_finished_at_the_longest_length_by_its_audio_or_by_the_clock():
    bench = Bench(call_seconds=10)
    fast, slow = bench.open(), bench.open("s16le")
    for call in fast, slow:
        bench.say(call, NOISE[: 10 * SECOND])
    bench.hear()
    bench.table.sweep()
    assert bench.block().finish == [fast.key]
    bench.now = 11
    bench.table.sweep()
    assert bench.block().finish == [slow.key]


def test_ids_are_unique_and_waiting_claims_are_limited():
    bench = Bench()
    call = bench.open(call_id="abc")
    assert bench.table.get("abc") is call
    with pytest.raises(CallError, match="in progress"):
        bench.open(call_id="abc")
    for name in "abcd":
        bench.table.claim(call, Claim(name), bench.answers.append)
    with pytest.raises(CallError, match="4 claims are waiting"):
        bench.table.claim(call, Claim("e"), bench.answers.append)
