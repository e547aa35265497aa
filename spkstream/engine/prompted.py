"""Calls with a text: wait for the words, then judge the voice in them, once.

The words are looked for at each pause, so that a caller may talk before the phrase, or slip and start again. The voice
is judged only when they have been found, so that these further tries give an impostor no further chance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from spkstream.acoustic.hmm.hangover import Hangover
from spkstream.compiled import offsets_of
from spkstream.decision.calibration import Calibration
from spkstream.engine.calls import NEVER, Call
from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.faults import blame
from spkstream.engine.hearing import MOST_PROMPTED_FRAMES, judged, scores_of
from spkstream.engine.model import Member, Model
from spkstream.engine.streams import Ear
from spkstream.engine.voiceprint import Print
from spkstream.frontend.settings import FRAMES_PER_SECOND, HOP
from spkstream.frontend.vad import frames_needed

PAUSE_FRAMES = 80
_CHECK_FRAMES = 300
"""The words are also looked for after this much speech, since a noisy line may never pause."""
_MOST_CHECKS = 30


class Prompting(NamedTuple):
    """What calls with a text are decided by."""

    member: Member
    calibration: Calibration
    accept: float
    load: Callable[[str], Print]
    """Reads a speaker's voiceprint for `member` from the store."""

    @property
    def scorer(self) -> PromptedScorer:
        return cast(PromptedScorer, self.member.scorer)


@dataclass(slots=True)
class _Attempt:
    call: Call
    voiceprint: Print
    features: list[np.ndarray] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    """The number, within the call, of each frame of speech and of its hangover."""
    loud: list[bool] = field(default_factory=list)
    """Which of those are speech. The words are looked for in all, and the voice is judged on these."""
    checked: tuple[int, bool] = (0, True)
    """The frames at the last check, and whether it was at a pause."""
    checks: int = 0
    pause_ends: int = NEVER
    """The sample at which the silence since the last speech will have become a pause."""


class News(NamedTuple):
    slot: int
    speech_frames: int
    sample: int


def hangover_ear(model: Model, member: Member) -> tuple[Ear, Hangover]:
    ear = model.ear([member])
    return ear, Hangover(ear.front, [stream.recipe.features for stream in ear.streams.values()])


class Prompter:
    """Follows a pipeline's calls that wait for their words. It has a front end of its own: other calls pay nothing."""

    def __init__(self, model: Model, prompting: Prompting) -> None:
        self.prompting, self._scorer = prompting, prompting.scorer
        [self._stream] = self._scorer.streams
        (self._ear, self._hangover), self._length = hangover_ear(model, prompting.member), model.recipe.framing.length
        self._capacity, self._pause = 0, PAUSE_FRAMES - self._hangover.frames
        self.waiting: dict[int, _Attempt] = {}

    def open(self, slot: int, call: Call, voiceprint: Print) -> None:
        if slot >= self._capacity:
            self._capacity = 2 * slot + 1
            self._ear.front.reserve(self._capacity)
        self._ear.front.reset(slot)
        self.waiting[slot] = _Attempt(call, voiceprint)

    def push(self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray, heard: np.ndarray) -> Iterator[News]:
        """Take the pipeline's packets. `heard` counts each slot's samples, these included."""
        if not (mine := np.flatnonzero(np.isin(slots, [*self.waiting]))).size:
            return
        if mine.size < slots.size:
            sizes = np.diff(offsets)[mine]
            bounds = offsets_of(sizes)
            samples = samples[np.arange(bounds[-1]) + np.repeat(offsets[mine] - bounds[:-1], sizes)]
            slots, offsets = slots[mine], bounds
        yield from self._hear(slots, offsets, samples, heard, end=False)

    def finish(self, slots: list[int], heard: np.ndarray, spoken: np.ndarray) -> None:
        """End these calls. `spoken` counts each slot's frames that the gate took for speech."""
        calls = {slot: self.waiting[slot].call for slot in slots if slot in self.waiting}
        if mine := [*calls]:
            nothing = np.zeros(len(mine) + 1, np.int64), np.zeros(0, np.int16)
            for _ in self._hear(np.array(mine), *nothing, heard, end=True):
                pass
        for slot, call in calls.items():
            if call.standing.state == "listening" and call.wrong_words:
                call.wrong_words = bool(spoken[slot] >= self._scorer.least_speech * FRAMES_PER_SECOND)
                call.standing.state = "reject" if call.wrong_words else "listening"

    def _sample(self, frames: np.ndarray) -> np.ndarray:
        """The samples that bring the verdicts on these frames."""
        return (frames_needed(frames.astype(np.int64)) - 1) * HOP + self._length

    def _hear(
        self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray, heard: np.ndarray, *, end: bool
    ) -> Iterator[News]:
        speech = self._ear.block(slots, offsets, samples, end=end).speech
        bounds, numbers, rows = speech.offsets.tolist(), speech.frames.tolist(), speech.features[self._stream]
        loud, ends = self._hangover.loud.tolist(), self._sample(speech.frames + self._pause).tolist()
        for slot, start, stop in zip(speech.slots.tolist(), bounds, bounds[1:], strict=False):
            attempt, is_due = self.waiting[slot], False
            if (stop := min(stop, start + MOST_PROMPTED_FRAMES - len(attempt.frames))) > start:
                attempt.features.append(rows[start:stop].copy())
                attempt.frames += numbers[start:stop]
                attempt.loud += loud[start:stop]
                span = attempt.frames[start - stop - 1 :]
                may_pause = span[-1] - span[0] >= len(span) + self._pause - 1
                is_due = may_pause or len(attempt.frames) % _CHECK_FRAMES < stop - start
                attempt.pause_ends = ends[stop - 1]
            paused = end or heard[slot] >= attempt.pause_ends
            if is_due or paused:
                yield from self._follow(slot, attempt, paused)

    def _follow(self, slot: int, attempt: _Attempt, paused: bool) -> Iterator[News]:
        """Look for the words wherever that has come due, in order."""
        call, frames = attempt.call, np.array(attempt.frames, np.int64)
        pauses = (np.flatnonzero(np.diff(frames) > self._pause) + 1).tolist()
        if paused:
            pauses, attempt.pause_ends = [*pauses, frames.size], NEVER
        regular = ((stop, False) for stop in range(_CHECK_FRAMES, frames.size + 1, _CHECK_FRAMES))
        for stop, at_pause in sorted([*regular, *((stop, True) for stop in pauses)]):
            if (stop, at_pause) <= attempt.checked:
                continue
            if (spoken := sum(attempt.loud[:stop])) < self._scorer.least_speech * FRAMES_PER_SECOND:
                continue
            attempt.checked, attempt.checks = (stop, at_pause), attempt.checks + 1
            try:
                self._check(attempt, [0, *(pause for pause in pauses if pause < stop)], stop, at_pause)
            except Exception as error:
                call.wrong_words = False
                call.fail(str(blame(self.prompting.member.label, error)))
            if call.wrong_words and (stop == MOST_PROMPTED_FRAMES or attempt.checks == _MOST_CHECKS):
                call.standing.state = "reject"
            is_over = call.standing.state != "listening"
            if at_pause or is_over:
                yield News(slot, spoken, int(self._sample(frames[stop - 1] + self._pause * at_pause)))
            if is_over:
                del self.waiting[slot]
                return

    def _check(self, attempt: _Attempt, starts: list[int], stop: int, paused: bool) -> None:
        """The phrase ends at `stop`, and began after one of the last pauses: there may be one after every word."""
        attempt.features = [np.concatenate(attempt.features)]
        call, voiceprint, least = attempt.call, attempt.voiceprint, self._scorer.least_speech * FRAMES_PER_SECOND
        [features], loud = attempt.features, np.array(attempt.loud)
        stretches = (slice(start, stop) for start in starts[-len(call.text.split()) :])
        said = partial(self._scorer.said, text=call.text, voiceprint=voiceprint.values, paused=paused)
        rows = next((features[s][loud[s]] for s in stretches if loud[s].sum() >= least and said(features[s])), None)
        call.wrong_words = rows is None
        if rows is None:
            return
        member, calibration, accept, _ = self.prompting
        moments = voiceprint.moments[None]
        scores = scores_of({member.name: judged(member, rows, call.text, voiceprint.values[None], moments)})
        llr = float(calibration.llr(scores, np.array([len(rows) / FRAMES_PER_SECOND]))[0, 0])
        if not np.isfinite(llr):
            raise ValueError("a score is not finite")
        call.llr, call.scores = llr, {name: float(score[0, 0]) for name, score in scores.items()}
        call.standing.state = "accept" if llr >= accept else "reject"
