"""One call's claim, as the pipeline follows it from one decision point to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from spkstream.decision.calibration import POINTS, WINDOW
from spkstream.decision.sequence import Change, Standing, Thresholds
from spkstream.engine import result
from spkstream.engine.faults import report
from spkstream.engine.result import Match, Result
from spkstream.engine.voiceprint import Print
from spkstream.engine.watch import Watch
from spkstream.frontend.settings import FRAMES_PER_SECOND

POINT_FRAMES = tuple(round(seconds * FRAMES_PER_SECOND) for seconds in POINTS)
WINDOW_FRAMES = round(WINDOW * FRAMES_PER_SECOND)
NEVER = 2**62

_STATES = {"accept": "accept", "reject": "reject", result.VOICE_CHANGED: "withdrawn", result.SCORER_FAILED: "failed"}
_STATES[result.OVERLOADED] = "failed"
_REASONS = {"listening": result.LISTENING, "withdrawn": result.VOICE_CHANGED}


class Rules(NamedTuple):
    """A call pins the thresholds when it opens, and meets the watchlists as they are at each point."""

    thresholds: Thresholds
    watch: Watch | None = None
    second: Thresholds | None = None
    """In a cascade, for a call that the second stage has heard."""


class Bookmark(NamedTuple):
    """What another pipeline needs, beside a call's last result and its audio, to carry the call on."""

    thresholds: Thresholds
    second: Thresholds | None
    first_edge: int | None
    """The frame of speech at which the first window began, if the call has stood accepted."""
    change: tuple[float, float, int]
    speech: int
    sample: int
    """The speech and the audio behind the call when its present window began, or else at its last point."""

    @classmethod
    def from_plain(cls, fields: Sequence[Any]) -> Self:
        """From the nested lists that msgpack or JSON makes of one."""
        first, second, *rest = fields
        return cls(Thresholds(*first), second and Thresholds(*second), *rest)


@dataclass(slots=True)
class Call:
    standing: Standing
    speaker: str | None = None
    rows: list[int] = field(default_factory=list)
    """In the roster: the claimed speaker, then any decoys."""
    points: int = 0
    window_end: int = NEVER
    """The frame of speech at which the current window ends, or the first begins."""
    in_window: bool = False
    first_edge: int | None = None
    marked: tuple[int, int] = (0, 0)
    """The `speech` and `sample` of its bookmark."""
    speech_before: int = 0
    """Frames that another pipeline heard, and this one will not."""
    llr: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    matches: dict[tuple[str | None, str], Match] = field(default_factory=dict)
    peaks: np.ndarray | None = None
    """Each decoy's highest `llr` so far."""
    text: str = ""
    """With a text, the words decide, and the points serve only the watchlists."""
    wrong_words: bool = False
    """Whether the words have been looked for, and not found."""
    used: int = 0
    """With a text: the points that the claim had used before."""
    second: Thresholds | None = None
    second_print: Print | None = None
    second_score: float | None = None
    """Once the second stage has answered, it is fused at every later point."""
    failure: tuple[str, str] = (result.SCORER_FAILED, "")
    """The reason and the cause, if the call has failed."""

    def escalate(self, score: float) -> None:
        assert self.second is not None
        self.second_score, self.standing.thresholds = score, self.second

    def fail(self, cause: str, reason: str = result.SCORER_FAILED) -> None:
        if self.standing.state != "failed":
            self.failure = reason, cause
            report(cause)
        self.standing.state, self.llr, self.scores, self.second_score = "failed", None, {}, None

    def resume(self, last: Result) -> None:
        """Carry on from an earlier result. Watchlist matches carry over from any claim; the rest only from the same.

        Under another text, an accept has to be earned again, and a voice that was turned away stays so.
        """
        self.add_matches(last.matches)
        if last.speaker is None or last.speaker != self.speaker:
            return
        points, wrong_words = min(last.points, len(POINTS)), last.reason == result.WRONG_WORDS
        self.used, self.points = (points, 0) if self.text else (0, points)
        state = _STATES.get(last.decision if wrong_words else last.reason or last.decision, "listening")
        if last.text == self.text or (state in ("reject", "withdrawn", "failed") and not wrong_words):
            self.llr, self.scores, self.wrong_words = last.llr, last.scores, wrong_words
            self.standing.state = state  # type: ignore[assignment]
            if state == "failed":
                self.failure = last.reason or result.SCORER_FAILED, last.failure
            self.watch_for_change()

    def bookmark(self) -> Bookmark:
        change = self.standing.change
        doubts = change.doubt, change.usual, change.windows
        return Bookmark(self.standing.thresholds, self.second, self.first_edge, doubts, *self.marked)

    def carry_on(self, mark: Bookmark, *, whole: bool) -> None:
        """After `resume`. If not the `whole` audio will be heard again, an accept is watched from the first frame."""
        self.standing.thresholds, self.second = mark.thresholds, mark.second
        self.speech_before, self.marked = (0, mark[-2:]) if whole else (mark.speech, (mark.speech, 0))
        if self.window_end == NEVER:
            return
        if not whole:
            self.standing.change, self.window_end, self.in_window = Change(*mark.change), WINDOW_FRAMES, True
        elif mark.first_edge is not None:
            self.window_end = self.first_edge = mark.first_edge

    @property
    def last_point(self) -> int:
        return POINT_FRAMES[self.points - 1] if self.points else 0

    @property
    def next_point(self) -> int:
        return POINT_FRAMES[self.points] if self.points < len(POINTS) else NEVER

    def watch_for_change(self) -> None:
        """Windows run, on a fixed grid, while an accept stands."""
        if self.standing.state != "accept" or self.text:
            self.window_end, self.in_window = NEVER, False
        elif self.window_end == NEVER:
            self.window_end = self.first_edge = -(-self.last_point // WINDOW_FRAMES) * WINDOW_FRAMES

    def add_matches(self, matches: Sequence[Match]) -> None:
        for match in matches:
            if match.llr > self.matches.setdefault(key := (match.watchlist, match.name), match).llr:
                self.matches[key] = match

    def result(self, model: str, speech_seconds: float, audio_seconds: float, *, final: bool = False) -> Result:
        state, reason = self.standing.state, _REASONS.get(self.standing.state)
        failure = ""
        if state == "failed":
            reason, failure = self.failure
        elif self.wrong_words:
            reason = result.WRONG_WORDS
        elif state == "listening" and final and not audio_seconds:
            reason = result.NO_AUDIO
        elif state == "listening" and self.speaker is None:
            reason = result.NO_CLAIM
        elif state == "listening" and final:
            reason = result.TOO_LITTLE_SPEECH
        return Result(
            decision="accept" if state == "accept" else "reject" if state == "reject" else "undecided",
            reason=reason,
            llr=self.llr,
            speech_seconds=speech_seconds,
            scores=self.scores,
            matches=tuple(sorted(self.matches.values(), key=lambda match: -match.llr)),
            final=final,
            model=model,
            thresholds=self.standing.thresholds.version,
            speaker=self.speaker,
            points=self.used if self.text else self.points,
            audio_seconds=audio_seconds,
            text=self.text,
            failure=failure,
        )
