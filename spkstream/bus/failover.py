"""Moving a lost worker's calls to other workers, and finding the call that is to blame, if one is.

A call is queued on its new lane, restored there a few dozen at a time, and then replayed in a block that holds no live
audio. A worker that is lost meanwhile is a strike against the calls that it was busy with. Those are restored one at
a time, after the others; with two strikes, on a worker that has no other call if there is one.
"""

from collections.abc import Callable, KeysView

import numpy as np

from spkstream.bus.blocks import Restore
from spkstream.bus.call import Call, Lane, Recovery, Terms
from spkstream.bus.protocol import SAMPLE_BYTES
from spkstream.bus.tape import Tape
from spkstream.engine.calls import Bookmark
from spkstream.engine.result import LISTENING, WRONG_WORDS

STRIKES = 3
_AT_ONCE = 64
"""Few enough that a new call's claim does not wait long behind their voiceprints."""
_MOST_LOAD = 0.95
"""A worker that its live calls keep this busy takes up no more."""
_CLEARING_SECONDS, _EMPTY_LANE_SECONDS = 5.0, 10.0


def _recovery(call: Call) -> Recovery:
    assert call.recovery is not None
    return call.recovery


class Failover:
    def __init__(self, tape: Tape, lanes: list[Lane], seconds: float, clock: Callable[[], float]) -> None:
        self._tape, self._lanes, self._seconds, self._clock = tape, lanes, seconds, clock
        self._stranded = Lane({})
        """Holds the calls for which there is no worker."""
        self._calls: dict[Call, None] = {}
        self._placed_among: set[Lane] = set()
        self.workers_lost = self.calls_moved = 0

    @property
    def calls(self) -> KeysView[Call]:
        """All that have yet to catch up."""
        return self._calls.keys()

    @property
    def stranded(self) -> int:
        return len(self._stranded.calls)

    def needs(self, terms: Terms | None) -> bool:
        """Whether a call waits for a worker with these terms."""
        return any(call.terms == terms for call in self._stranded.calls.values())

    def overdue(self) -> list[Call]:
        now = self._clock()
        return [call for call in self._calls if _recovery(call).deadline < now]

    def strand(self, lane: Lane, *, blame: bool) -> list[Call]:
        """Take the calls of a lane whose worker has gone, and return any that has now had its last strike."""
        self.workers_lost += blame
        for call in [*lane.calls.values()]:
            if call.recovery is None:
                call.recovery, self._calls[call] = self._rewind(call), None
                self.calls_moved += 1
            elif blame and call.recovery.stage in ("loading", "replaying", "claiming"):
                call.recovery.strikes, call.recovery.struck_at = call.recovery.strikes + 1, self._clock()
            for step in call.steps:
                step.sent, step.started = False, None
            self._move(call, self._stranded)
        return [call for call in self._stranded.calls.values() if _recovery(call).strikes >= STRIKES]

    def _rewind(self, call: Call) -> Recovery:
        """Copy what must be heard again, before new audio overwrites it. That waits on the tape meanwhile."""
        tape, slot, width, mark = self._tape, call.slot, SAMPLE_BYTES[call.encoding], call.bookmark
        tape.limit[slot] = end = int(tape.taken[slot])
        start, oldest = call.origin * width, tape.oldest(slot)
        call.whole = call.whole and start >= oldest
        if mark and not call.whole:
            mark = Bookmark.from_plain(mark)
            if call.last.decision == "undecided" and call.last.reason in (LISTENING, WRONG_WORDS):
                mark = mark._replace(speech=0, sample=0)  # It needs all the evidence that is left.
            start += mark.sample * width
        start = min(max(start, oldest), end)
        call.origin, call.replay, call.moved = start // width, None, True
        return Recovery(tape.between(slot, start, end), mark, self._clock() + self._seconds)

    def _move(self, call: Call, lane: Lane) -> None:
        assert call.lane is not None
        for held in call.lane.calls, call.lane.queued, call.lane.restoring:
            held.pop(call.key, None)
        call.lane.slots = lane.slots = None
        call.lane = lane
        lane.calls[call.key] = lane.queued[call.key] = call
        _recovery(call).stage, _recovery(call).after = "queued", lane.answers + 2

    def place(self) -> None:
        """Give stranded calls to the least busy workers on their terms. A new worker shares those still queued."""
        serving = {lane for lane in self._lanes if lane.role == "serving"}
        if serving != self._placed_among:
            for call in [call for lane in self._lanes if lane.role != "spare" for call in lane.queued.values()]:
                self._move(call, self._stranded)
        self._placed_among = serving
        for call in [*self._stranded.calls.values()]:
            recovery = _recovery(call)
            lanes = [lane for lane in self._lanes if lane.role != "closed" and lane.terms == call.terms]
            empty = [lane for lane in lanes if not lane.calls and lane.role == "spare"]
            empty += [lane for lane in lanes if not lane.calls]
            if recovery.strikes == STRIKES - 1 and (empty or self._clock() < recovery.struck_at + _EMPTY_LANE_SECONDS):
                lanes = empty[:1]
            else:
                lanes = [lane for lane in lanes if lane.role == "serving"]
            if lanes:
                self._move(call, min(lanes, key=lambda lane: (not lane.admits, len(lane.calls))))

    def _next(self, lane: Lane) -> list[Call]:
        if lane.load > _MOST_LOAD or any(_recovery(call).strikes for call in lane.restoring.values()):
            return []
        chosen: list[Call] = []
        for call in lane.queued.values():
            if len(chosen) + len(lane.restoring) >= _AT_ONCE or _recovery(call).after > lane.answers:
                return chosen
            if not _recovery(call).strikes:
                chosen.append(call)
        if chosen or lane.restoring:
            return chosen
        suspect = min(lane.queued.values(), key=lambda call: _recovery(call).strikes)
        # The others first clear the audio that has piled up, which another loss could bring past its limit.
        behind = self._tape.behind(1.0)
        behind[[call.slot for call in lane.queued.values()]] = False
        is_due = self._clock() > _recovery(suspect).struck_at + _CLEARING_SECONDS
        return [suspect] if is_due or (lane.slots is not None and not behind[lane.slots].any()) else []

    def restores(self, lane: Lane) -> list[Restore]:
        """The calls that the lane's next block should open."""
        restores = []
        for call in self._next(lane) if lane.queued else ():
            lane.restoring[call.key], _recovery(call).stage = lane.queued.pop(call.key), "loading"
            standings = [result.to_dict() for result in call.standings.values()]
            state = call.claim, call.last.to_dict(), standings, call.enrolments, _recovery(call).bookmark, call.whole
            restores.append(Restore(call.key, call.slot, *state))
        return restores

    def can_replay(self, lane: Lane) -> bool:
        return any(_recovery(call).stage == "loaded" for call in lane.restoring.values())

    def replays(self, lane: Lane, samples: int) -> list[tuple[Call, np.ndarray]]:
        """Restored calls and their audio: about this much of it, but never a part of a call's."""
        replays: list[tuple[Call, np.ndarray]] = []
        for call in lane.restoring.values():
            if (recovery := _recovery(call)).stage == "loaded":
                if (samples := samples - recovery.replay.size // SAMPLE_BYTES[call.encoding]) < 0 and replays:
                    break
                recovery.stage = "replaying"
                replays.append((call, recovery.replay))
        return replays

    def answered(self, lane: Lane, restored: list[int]) -> list[Call]:
        """The lane's worker has come through its block. Return the calls that this releases."""
        replayed = [call for call in lane.restoring.values() if _recovery(call).stage == "replaying"]
        for call in replayed:
            if call.steps and call.steps[0].kind == "claim" and call.steps[0].sent:
                _recovery(call).stage = "claiming"  # The voiceprint that it asks for may be what kills.
            else:
                self.release(call)
        for key in lane.restoring.keys() & restored:
            _recovery(lane.restoring[key]).stage = "loaded"
        return replayed

    def release(self, call: Call) -> None:
        """The call has caught up, or ended."""
        if call.recovery and call.lane:
            call.recovery = None
            del self._calls[call]
            call.lane.queued.pop(call.key, None)
            call.lane.restoring.pop(call.key, None)
