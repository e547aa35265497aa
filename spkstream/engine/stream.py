"""One call in this process: chunks in, results out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spkstream.audio import RATE, Converter
from spkstream.engine.pipeline import Pipeline, Updates
from spkstream.engine.replay import SECONDS, Replay
from spkstream.engine.result import LISTENING, NO_CLAIM, Result
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import CallError


class CallStream:
    """Made by `Engine.stream`. It is not safe to share between threads."""

    def __init__(
        self,
        pipeline: Pipeline,
        load: Callable[[str, str | None], Voiceprint],
        claim: str | None,
        sample_rate: int,
        text: str | None = None,
        audit: Callable[[Result], None] = lambda result: None,
    ) -> None:
        """`audit` hears of each claim's first decision and of any change to it, since a call may never be finished."""
        self._pipeline, self._load, self._audit = pipeline, load, audit
        self._audited: dict[str | None, object] = {}
        self._converter, self._replay = Converter(sample_rate), Replay()
        voiceprint = None if claim is None else load(claim, text)
        self._speaker = voiceprint.name if voiceprint else None
        self._slot: int | None = pipeline.open(voiceprint, text=text)
        self._text = text
        self._position = self._slot_start = 0  # In samples from the start of the call.
        self._latest: Result | None = None
        self._current: Result | None = None
        self._by_claim: dict[str | None, Result] = {}

    def push(self, chunk: np.ndarray) -> list[Result]:
        """Take int16 samples, or floats in -1..1. Return a result for each decision point that they complete."""
        self._open_slot()
        samples = self._converter.push(chunk)
        self._replay.add(samples)
        self._position += samples.size
        return self._hear(samples)

    def claim(self, speaker: str, text: str | None = None) -> list[Result]:
        """Make or change the claim. The last 30 s of audio count towards it, and may bring results at once.

        With a `text`, only audio from now on counts: make the claim before the caller hears the prompt.
        """
        slot, voiceprint = self._open_slot(), self._load(speaker, text)
        if (voiceprint.name, text) == (self._speaker, self._text):
            return []
        resume = self._latest and self._latest.for_claim(self._by_claim.get(voiceprint.name))
        self._slot = self._pipeline.open(voiceprint, resume=resume, text=text)
        self._speaker, self._text = voiceprint.name, text
        self._pipeline.close(slot)
        self._current = None if text or (resume and resume.text) else self._by_claim.get(voiceprint.name)
        replayed = self._replay.samples()[: 0 if text else None]
        self._slot_start = self._position - replayed.size
        return self._hear(replayed)

    def finish(self) -> Result:
        """End the call, and return its final result."""
        slot = self._open_slot()
        self._hear(self._converter.flush())
        self._slot, self._replay = None, Replay()
        self._note(final := self._in_call_time(self._pipeline.finish([slot])[-1][1]))
        return final

    def recent_audio(self) -> np.ndarray:
        """The last 30 s, as int16 at 8 kHz."""
        self._open_slot()
        return self._replay.samples()

    @property
    def result(self) -> Result | None:
        """The latest result of the current claim."""
        return self._current

    def _in_call_time(self, result: Result) -> Result:
        return replace(result, audio_seconds=(self._slot_start + round(result.audio_seconds * RATE)) / RATE)

    def _note(self, result: Result) -> None:
        outcome = result.decision, result.reason, result.text, {match.name for match in result.matches}
        waiting = result.reason in (LISTENING, NO_CLAIM) and not result.final and not result.matches
        if not waiting and outcome != self._audited.get(result.speaker):
            self._audit(result)
            self._audited[result.speaker] = outcome

    def _open_slot(self) -> int:
        if self._slot is None:
            raise CallError("this call has finished")
        return self._slot

    def _hear(self, samples: np.ndarray) -> list[Result]:
        updates: Updates = []
        for first in range(0, samples.size, SECONDS * RATE):
            piece = samples[first : first + SECONDS * RATE]
            updates += self._pipeline.push(np.array([self._slot]), np.array([0, piece.size]), piece)
        results = [self._in_call_time(result) for _, result in updates]
        for result in results:
            self._note(result)
        if results:
            self._latest = self._current = self._by_claim[self._speaker] = results[-1]
        return results
