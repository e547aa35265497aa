"""The gateway's table of live calls. It has no sockets: the bus, a tap or the HTTP API drives it in-process."""

import itertools
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from functools import partial

import numpy as np
import structlog

from spkstream.audio import RATE, g711
from spkstream.bus import protocol
from spkstream.bus.attempts import Attempts
from spkstream.bus.audit import Audit
from spkstream.bus.blocks import Block, Report
from spkstream.bus.call import Call, Claim, Done, Lane, Recovery, Step, Terms
from spkstream.bus.erasure import Erasure
from spkstream.bus.events import Event, Events
from spkstream.bus.failover import Failover
from spkstream.bus.ledger import Ledger
from spkstream.bus.protocol import CallEndedError, Encoding
from spkstream.bus.settings import ServerSettings
from spkstream.bus.tape import NO_LIMIT, Tape
from spkstream.engine.result import NO_CLAIM, OVERLOADED, Result
from spkstream.errors import CallError, SpkstreamError, StoreError
from spkstream.store import clean_name

log = structlog.get_logger()

MAX_CLAIMS = 100
MAX_WAITING = {"claim": 4, "mark": 64, "judged": 4}
_NAMES = {"claim": "claims", "mark": "marks", "judged": "enrolments"}
LIVE_SAMPLES = RATE // 4
"""What any call may put in a block."""
SPARE_SAMPLES = 40 * RATE
"""What the calls that are behind may add between them, and the replays likewise."""


class CallTable:
    """Admits calls, holds their audio, deals it to workers in blocks, and gives each call exactly one final result.

    Use it from one thread. Callbacks run inside its methods, and must not call back into it.
    """

    def __init__(self, settings: ServerSettings, clock: Callable[[], float] = time.monotonic) -> None:
        capacity = settings.capacity
        self.lanes: list[Lane] = []
        self.draining = False
        self.on_end: Callable[[Call, Result], None] | None = None
        """Told of a call's final result while `recent_audio` can still be had."""
        self.on_expected: Callable[[str], None] = lambda call_id: None
        """Told when a call has taken the claim that was kept for it."""
        self.crowded = False
        """Set while the gateway itself has no time for more calls."""
        self._settings, self._clock = settings, clock
        self._tape = Tape(capacity)
        self.failover = Failover(self._tape, self.lanes, settings.failover_seconds, clock)
        self.audit = Audit()
        self.attempts = Attempts(settings.failed_attempts, settings.attempt_seconds, clock, self.audit)
        self._by_id: dict[str, Call] = {}
        self._by_slot: dict[int, Call] = {}
        self._free = list(reversed(range(capacity)))
        self._keys = itertools.count()
        self._encodings = np.zeros(capacity, np.uint8)
        self._swept = np.zeros(capacity, np.int64)
        self._opened_at, self._heard_at, self._patience = np.zeros((3, capacity))
        self.events, self.ledger, self.erasure = Events(), Ledger(settings.results_seconds, clock), Erasure()
        self.events.listeners.append(self._keep_alert)
        self.erasure.holders += [self, self.ledger, self.attempts]

    def __len__(self) -> int:
        return len(self._by_slot)

    @property
    def admits(self) -> bool:
        """Whether a new call would find a worker."""
        return any(lane.admits for lane in self.lanes) and not self.draining

    @property
    def behind(self) -> int:
        """How many calls have yet to catch up after a failover, or have more than a second of audio waiting."""
        behind = self._tape.behind(1.0)
        behind[[call.slot for call in self.failover.calls]] = True
        return int(behind.sum())

    def get(self, call_id: str) -> Call | None:
        return self._by_id.get(call_id)

    # What a source of calls does.

    def open(
        self,
        encoding: Encoding,
        on_result: Callable[[Call, Result], None],
        call_id: str | None = None,
        *,
        source: str = "bus",
        claim: Claim | None = None,
    ) -> Call:
        """Start a call. One that cannot be admitted has had its final result by the time this returns.

        Nobody waits on `claim`, and one that was left for this id comes before it. If it fails, see `claim_error`.
        """
        if call_id is not None and (namesake := self.get(call_id)) and not namesake.finishing:
            raise CallError(f"a call with the id {call_id!r} is in progress")
        call = Call(call_id or str(uuid.uuid4()), encoding, on_result, next(self._keys), source)
        if expected := self.ledger.expected(call.id, take=True):
            claim = expected
            self.on_expected(call.id)
        lanes = (lane for lane in self.lanes if lane.admits)
        lane = min(lanes, key=lambda lane: (self._is_full(lane), len(lane.calls)), default=None)
        call.last = Result("undecided", NO_CLAIM, model=lane.model if lane else "")
        if self.draining or lane is None or not self._free or self.crowded or self._is_full(lane):
            call.finishing, call.claim = True, claim if claim and isinstance(claim.speaker, int) else None
            reason = protocol.SHUTTING_DOWN if self.draining else OVERLOADED
            self._tell(call, replace(call.last, reason=reason, final=True))
            return call
        call.lane, call.terms, call.slot = lane, lane.terms, (slot := self._free.pop())
        self._by_id[call.id] = self._by_slot[slot] = lane.calls[call.key] = call
        lane.opening[call.key], lane.slots = slot, None
        self._tape.start(slot, protocol.SAMPLE_BYTES[encoding])
        self._encodings[slot] = protocol.ENCODINGS.index(encoding)
        self._swept[slot], self._patience[slot] = 0, self._settings.idle_seconds
        self._opened_at[slot] = self._heard_at[slot] = self._clock()
        self.events.publish("call.started", call.describe())
        if claim:
            self.claim_unattended(call, claim)
        return call

    def _is_full(self, lane: Lane) -> bool:
        # A call that has to catch up counts twice, which leaves time for that.
        return len(lane.calls) >= min(self._settings.calls_per_worker, lane.limit - lane.recovering)

    def expect(self, call_id: str, claim: Claim, age: float = 0.0) -> None:
        """Keep a claim, made `age` seconds ago, for a call that has yet to open."""
        self.ledger.expect(call_id, claim, age)
        if isinstance(claim.speaker, str):
            self.erasure.note([claim.speaker])

    def allow_silence(self, call: Call, seconds: float) -> None:
        """Let the call send nothing for this long, in place of `idle_seconds`."""
        if call.lane:
            self._patience[call.slot] = seconds

    def recode(self, call: Call, encoding: Encoding) -> None:
        """Get ready for audio in another encoding. A call that holds some already becomes s16le; see its `encoding`."""
        if call.finishing or encoding == call.encoding:
            return
        if not self._tape.written[call.slot]:
            self._tape.set_width(call.slot, protocol.SAMPLE_BYTES[encoding])
        elif call.encoding != (encoding := "s16le"):
            table = g711.TABLES[call.encoding]
            self._tape.widen(call.slot, table)
            replaying: list[Call | Step | Recovery] = [call, *call.steps, *filter(None, [call.recovery])]
            for holder in replaying:
                if holder.replay is not None:
                    holder.replay = table[holder.replay].astype("<i2").view(np.uint8)
            for step in call.steps:
                step.position *= 2
        call.encoding, self._encodings[call.slot] = encoding, protocol.ENCODINGS.index(encoding)
        self._gate(call)

    def backlog(self, call: Call) -> float:
        """The seconds of the call's audio that have yet to go to its worker."""
        waiting = int(self._tape.written[call.slot] - self._tape.taken[call.slot]) if call.lane else 0
        return waiting / protocol.SAMPLE_BYTES[call.encoding] / RATE

    def recent_audio(self, call: Call) -> np.ndarray:
        """A live call's last 30 s, as int16."""
        kept = self._tape.kept(call.slot)
        return kept.view("<i2") if call.encoding == "s16le" else g711.TABLES[call.encoding][kept]

    def audio(self, slots: np.ndarray, offsets: np.ndarray, payload: bytes | memoryview) -> None:
        """Take packets: packet i is `payload[offsets[i]:offsets[i + 1]]`. Slot -1 is passed over."""
        for slot in self._tape.write(slots, offsets, payload):
            call = self._by_slot[slot]
            self.abort(call, protocol.WORKER_LOST if call.recovery else OVERLOADED)

    def claim(self, call: Call, claim: Claim, done: Done) -> None:
        """Verify the call against a speaker: from the kept audio on or, with a text, from now on.

        If `done` gets an error, nothing has changed.
        """
        self._check(call, "claim")
        if isinstance(claim.speaker, str):
            claim = claim._replace(speaker=clean_name(claim.speaker))
        if claim != call.claim:
            if call.claims >= MAX_CLAIMS:
                raise CallError(f"a call may make {MAX_CLAIMS} claims")
            call.claims += 1
        replay = self._tape.kept(call.slot) if claim.text is None else np.empty(0, np.uint8)
        self._add(call, step := Step("claim", self._tape.position(call.slot), done, claim, replay))
        self.attempts.look_up(step)

    def claim_unattended(self, call: Call, claim: Claim) -> None:
        """Make a claim whose failure can only be noted, such as one from a phone system's metadata."""
        try:
            self.claim(call, claim, partial(_note_failure, call))
        except (CallError, StoreError) as error:
            _note_failure(call, error)

    def judged(self, call: Call, done: Done) -> None:
        """Give `done` the call's standing, once its worker has judged the audio so far."""
        self._check(call, "judged")
        self._add(call, Step("judged", self._tape.position(call.slot), done))

    def mark(self, call: Call, done: Done) -> None:
        """Call `done` when the audio so far has gone to the worker. A sender faster than real time waits on this."""
        self._check(call, "mark")
        self._add(call, Step("mark", self._tape.position(call.slot), done))

    def finish(self, call: Call) -> None:
        """End the call's audio. Its final result follows."""
        if not call.finishing:
            call.finishing, self._tape.recording[call.slot] = True, False
            self._add(call, Step("finish", self._tape.position(call.slot)))

    def abort(self, call: Call, reason: str) -> None:
        """End the call now as undecided, whatever it had reached."""
        if (lane := call.lane) is None:
            return
        if lane.opening.pop(call.key, None) is None and call.key not in lane.queued:
            lane.closing.append(call.key)
        if reason == protocol.SPEAKER_DELETED:
            final, call.claim, call.trail = call.erased(), None, []
            call.forget({call.last.speaker or ""})
        else:
            final = replace(call.last, decision="undecided", reason=reason, final=True)
        self._end(call, final)

    # What the server does.

    def calls(self) -> list[Call]:
        """Oldest first."""
        return list(self._by_slot.values())

    def names(self) -> Iterator[str]:
        return (name for call in self._by_slot.values() for name in call.names())

    def forget(self, names: Set[str]) -> None:
        for call in self._by_slot.values():
            if call.alerted:
                call.forget(names)
        for lane in self.lanes:
            lane.forgetting += names

    def sweep(self) -> None:
        """Finish idle and overlong calls, find workers for stranded ones, and give up on what has waited too long."""
        now, tape = self._clock(), self._tape
        self._heard_at[tape.written != self._swept] = now
        self._swept[:] = tape.written
        longest = self._settings.call_seconds
        over = (self._heard_at < now - self._patience) | (self._opened_at < now - longest) | tape.longer_than(longest)
        for slot in np.flatnonzero(tape.recording & over).tolist():
            self.finish(self._by_slot[slot])
        self.ledger.expire()
        self.attempts.expire()
        for call in self.failover.overdue():
            self.abort(call, protocol.WORKER_LOST)
        self.failover.place()
        for call in [call for lane in self.lanes for call in lane.attention.values() if call.steps]:
            step = call.steps[0]
            if step.kind == "claim" and step.started is not None and now - step.started > self._settings.claim_seconds:
                self.abort(call, protocol.STORE_TOO_SLOW)

    def add_lane(self, terms: Terms | str) -> Lane:
        """A string is the model's id alone."""
        self.lanes.append(lane := Lane({"model": terms} if isinstance(terms, str) else terms))
        return lane

    def remove_lane(self, lane: Lane, *, blame: bool = True) -> None:
        """The lane's worker has gone. The next `sweep` gives its calls to others."""
        self.lanes.remove(lane)
        for call, done in reversed(lane.judging):
            call.steps.appendleft(Step("judged", 0, done)) if call.lane else done(call.last)
        for call in self.failover.strand(lane, blame=blame):
            log.error("a call kills workers, and is ended", call=call.id)
            self.abort(call, protocol.KILLS_WORKERS)

    def _begin_block(self, lane: Lane) -> Block:
        block = Block(lane.closing, list(lane.opening.items()), self.failover.restores(lane), lane.forgetting)
        lane.closing, lane.opening, lane.forgetting = [], {}, []
        return block

    def catch_up(self, lane: Lane) -> Block:
        """A block, to go between the live ones, that replays a few restored calls and holds no other audio."""
        block, replays = self._begin_block(lane), self.failover.replays(lane, SPARE_SAMPLES)
        block.live = False
        self._add_packets(block, replays)
        for call, _ in replays:
            self._advance(call, lane, block)
        return block

    def block(self, lane: Lane) -> Block:
        """Gather all that a worker should do next for its live calls."""
        block = self._begin_block(lane)
        if lane.slots is None:
            lane.slots = np.array([call.slot for call in lane.calls.values()], np.int32)
        slots, offsets, payload = self._tape.take(lane.slots, LIVE_SAMPLES, SPARE_SAMPLES)
        block.add_audio(slots, self._encodings[slots], np.diff(offsets), payload.data)
        self._add_replays(lane, block)
        for call in list(lane.attention.values()):
            self._advance(call, lane, block)
            self._gate(call)
        return block

    def receive(self, lane: Lane, report: Report, *, more_due: bool = False) -> None:
        """Act on a worker's report. It may still speak of calls that have been aborted.

        `more_due` says that the worker has another block to answer, which was made before this report came.
        """
        lane.limit, lane.load, lane.answers = report.limit, report.load, lane.answers + (not more_due)
        for key, reason in report.dropped:
            if call := lane.calls.get(key):
                self.abort(call, reason)
        for key, bookmark in report.bookmarks:
            if call := lane.calls.get(key):
                call.bookmark = bookmark
        for key, name, revision in report.enrolments:
            if call := lane.calls.get(key):
                call.enrolments.append((name, revision))
        for key, fields in report.results:
            if call := lane.calls.get(key):
                fields["audio_seconds"] += call.origin / RATE
                if (result := Result.from_dict(fields)).final:
                    self._end(call, result)
                elif not call.repeats(result):
                    self._tell(call, result)
        if not more_due:
            self._pass_judgement(lane)
        for call in self.failover.answered(lane, report.restored):
            self._gate(call)
        resumed = {key: Result.from_dict(fields) for key, fields in report.resumed}
        for key, changed in report.claimed:
            if call := lane.calls.get(key):
                self._settle_claim(call, changed, resumed.get(key))
        for key, code, message in report.refused:
            if call := lane.calls.get(key):
                self._settle_claim(call, False, None, protocol.error_from(code, message))

    def _pass_judgement(self, lane: Lane) -> None:
        judging, lane.judging = lane.judging, []
        for call, done in judging:
            done(call.last)

    def _check(self, call: Call, kind: str) -> None:
        if call.finishing:
            raise CallEndedError("the call has finished")
        if sum(step.kind == kind for step in call.steps) >= MAX_WAITING[kind]:
            raise CallError(f"{MAX_WAITING[kind]} {_NAMES[kind]} are waiting on this call; wait for an answer")

    def _add(self, call: Call, step: Step) -> None:
        call.steps.append(step)
        self._gate(call)

    def _gate(self, call: Call) -> None:
        """Hold the call's audio behind its replay or its next claim, and note whether it needs attention."""
        assert call.lane is not None
        if call.replay is not None or call.recovery:
            self._tape.limit[call.slot] = self._tape.taken[call.slot]
        else:
            self._tape.limit[call.slot] = next((s.position for s in call.steps if s.kind == "claim"), NO_LIMIT)
        if (call.steps or call.replay is not None) and not call.recovery:
            call.lane.attention[call.key] = call
        else:
            call.lane.attention.pop(call.key, None)

    def _add_replays(self, lane: Lane, block: Block) -> None:
        replays = [(call, call.replay) for call in lane.attention.values() if call.replay is not None]
        if not replays:
            return
        share, packets = LIVE_SAMPLES + SPARE_SAMPLES // len(replays), []
        for call, replay in replays:
            size = share * protocol.SAMPLE_BYTES[call.encoding]
            packets.append((call, replay[:size]))
            call.replay = replay[size:] if replay.size > size else None
        self._add_packets(block, packets)

    def _add_packets(self, block: Block, packets: list[tuple[Call, np.ndarray]]) -> None:
        if packets := [(call, packet) for call, packet in packets if packet.size]:
            slots, sizes = np.array([(call.slot, packet.size) for call, packet in packets]).T
            block.add_audio(slots, self._encodings[slots], sizes, b"".join(packet.data for _, packet in packets))

    def _advance(self, call: Call, lane: Lane, block: Block) -> None:
        while call.steps and call.replay is None:
            step = call.steps[0]
            if step.sent or self._tape.taken[call.slot] < step.position:
                return
            if step.kind == "finish":
                block.finish.append(call.key)
                step.sent = True
            elif step.claim and step.claim != call.claim:
                step.started = self._clock() if step.started is None else step.started
                if step.stored is None:
                    return
                block.claim.append((call.key, *step.claim))
                step.sent = True
            elif done := call.steps.popleft().done:
                lane.judging.append((call, done)) if step.kind == "judged" else done(None)

    def _settle_claim(
        self, call: Call, changed: bool, standing: Result | None, error: SpkstreamError | None = None
    ) -> None:
        step = call.steps.popleft()
        assert step.replay is not None and step.done is not None and step.claim is not None
        if changed:
            call.begin_claim(step.claim, standing)
            call.claim_error = None
            call.origin = (step.position - step.replay.size) // protocol.SAMPLE_BYTES[call.encoding]
            call.replay = step.replay if step.replay.size else None
            self.erasure.note(call.names())
        self.failover.release(call)
        self._gate(call)
        step.done(error)
        if changed and not self.attempts.admit(call, step):
            self.abort(call, protocol.TOO_MANY_ATTEMPTS)

    def _tell(self, call: Call, result: Result) -> None:
        before, alerts = call.last, call.take(result)
        if result.final:
            alerts += [call.alert("attempts", None, name, None) for name in self.attempts.settle(call, before)]
            call.standings, call.attempts, call.enrolments, call.bookmark = {}, {}, [], None
        for alert in alerts:
            # The name is in the event, and stays out of the log, which a deletion could not reach.
            log.warning("alert", call=call.id, **{name: alert[name] for name in ("kind", "watchlist", "reason", "llr")})
            self.events.publish("alert", alert)
        self.erasure.note(call.names())
        self.events.publish("call.ended" if result.final else "call.updated", call.describe())
        tell = call.on_result
        if result.final:
            log.debug("call ended", call=call.id, decision=result.decision, reason=result.reason, llr=result.llr)
            call.on_result = _nobody  # The ledger must not keep the call's source alive.
            self.ledger.add_ended(call)
        tell(call, result)

    def _keep_alert(self, event: Event) -> None:
        if event["event"] == "alert":
            self.ledger.add_alert(event)

    def _end(self, call: Call, result: Result) -> None:
        lane, steps = call.lane, call.steps
        assert lane is not None
        if self.on_end:
            self.on_end(call, result)
        del self._by_slot[call.slot], lane.calls[call.key]
        if self._by_id.get(call.id) is call:  # A successor may have its id already.
            del self._by_id[call.id]
        lane.attention.pop(call.key, None)
        self.failover.release(call)
        self._tape.erase(call.slot)
        self._free.append(call.slot)
        lane.slots = call.lane = call.replay = None
        call.slot, call.finishing, call.steps = -1, True, deque()
        for step in steps:
            if step.done:
                step.done(CallEndedError("the call has ended"))
        self._tell(call, result)


def _nobody(call: Call, result: Result) -> None:
    pass


def _note_failure(call: Call, error: SpkstreamError | None) -> None:
    if error is not None and not isinstance(error, CallEndedError):
        call.claim_error = str(error)
        log.warning("claim failed", call=call.id, cause=call.claim_error)
