"""The cascade's second stage: a simple scorer that is asked once, and only about a call that is left in doubt."""

from concurrent.futures import Future

import numpy as np

from spkstream.decision.calibration import Cascade
from spkstream.decision.sequence import Thresholds
from spkstream.engine.aside import Answer, Keeper, Side
from spkstream.engine.calls import Call
from spkstream.engine.faults import PluginError
from spkstream.engine.model import Member
from spkstream.frontend.settings import FRAMES_PER_SECOND


class SecondStage:
    def __init__(self, member: Member, cascade: Cascade, margin: float, side: Side) -> None:
        """The first stage's threshold falls by `margin` when the wait is over."""
        self.name, self.keeper = member.name, Keeper(member, side)
        self._member, self._fused, self._margin = member, cascade.fused, margin
        self._wait = round(cascade.handover.wait * FRAMES_PER_SECOND)

    def is_due(self, call: Call, frames: int, *, end: bool) -> bool:
        """Whether a doubt at this point would be put to the second stage."""
        waiting = bool(call.rows) and call.standing.state == "listening" and call.second_score is None
        return waiting and (end or frames >= self._wait)

    def _first_thresholds(self, call: Call, frames: int) -> Thresholds:
        early = call.standing.thresholds
        return early._replace(accept=early.accept - self._margin) if frames >= self._wait else early

    def ask(self, slot: int, call: Call, frames: int, llr: float) -> Future[Answer] | None:
        """Ask about a call that is due, if the first stage's `llr` leaves it in doubt."""
        if not self._first_thresholds(call, frames).doubts(llr):
            return None
        if call.second_print and (asked := self.keeper.ask(slot, call.second_print.values[None])):
            return asked
        failed: Future[Answer] = Future()
        failed.set_exception(PluginError(f"{self._member.label} has no voiceprint of the claimed speaker"))
        return failed

    def weigh(self, slot: int, call: Call, frames: int, *, end: bool) -> None:
        """Given the first stage's view of a point in `call`, put the cascade's there. This may wait for the answer."""
        assert call.llr is not None
        is_due = self.is_due(call, frames, end=end)
        if is_due and (asked := self.ask(slot, call, frames, call.llr)):
            try:
                raw, moments = asked.result()
                assert call.second_print is not None
                enrolled = call.second_print.moments[None, None]
                call.escalate(float(self._member.normalised(raw[None], moments[None], enrolled)[0, 0]))
            except PluginError as error:
                call.fail(f"the second stage was lost: {error}", error.reason)
            self.keeper.drop(slot)
        elif is_due and call.llr >= self._first_thresholds(call, frames).accept:
            call.standing.state = "accept"
        if call.second_score is not None:
            call.scores[self.name] = call.second_score
            scores = {name: np.array([[score]]) for name, score in call.scores.items()}
            call.llr = float(self._fused.llr(scores, np.array([frames / FRAMES_PER_SECOND]))[0, 0])
