"""A pipeline that never waits for the side pool.

A call that needs an answer pauses on that very frame, and its later speech is put by. It goes on when the answer has
come, so its results are those of a pipeline that waits, only later.
"""

from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from spkstream.compiled import grown
from spkstream.engine.aside import Answer
from spkstream.engine.pipeline import Pipeline, Updates
from spkstream.engine.result import OVERLOADED
from spkstream.engine.streams import Block
from spkstream.frontend.chain import Speech
from spkstream.frontend.settings import FRAMES_PER_SECOND

_MOST_HELD = 600 * FRAMES_PER_SECOND


@dataclass(slots=True)
class _Pause:
    asked: list[Future[Answer]]
    sample: int | None
    """Where the point or the window came. None is the end of the call."""
    ending: bool = False
    frames: list[np.ndarray] = field(default_factory=list)
    features: list[dict[str, np.ndarray]] = field(default_factory=list)
    held: int = 0


class PatientPipeline(Pipeline):
    """Results that waited on the side pool, final ones included, come from `collect`."""

    _is_paused = np.zeros(0, bool)

    def _reserve(self, capacity: int) -> None:
        if not self._is_paused.size:
            self._paused: dict[int, _Pause] = {}
        super()._reserve(capacity)
        self._is_paused = grown(self._is_paused, capacity)

    def close(self, slot: int) -> None:
        super().close(slot)
        self._paused.pop(slot, None)
        self._is_paused[slot] = False

    def collect(self) -> Updates:
        updates: Updates = []
        for slot, pause in [*self._paused.items()]:
            if pause.held > _MOST_HELD:
                self._calls[slot].fail("its audio ran too far ahead of the side pool", OVERLOADED)
                self._drop_speech(slot)
            elif not all(asked.done() for asked in pause.asked):
                continue
            del self._paused[slot]
            self._is_paused[slot] = False
            if pause.sample is None:
                updates += super()._conclude([slot])
                continue
            updates += super()._attend({slot: pause.sample})
            if pause.held:
                features = {name: np.concatenate([f[name] for f in pause.features]) for name in pause.features[0]}
                speech = Speech(np.array([slot]), np.array([0, pause.held]), np.concatenate(pause.frames), features)
                updates += self._follow(self._ear.wrap(speech))
            if pause.ending:
                updates += self._conclude([slot])
        return updates

    def _until(self, block: Block, slots: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        if not self._paused:
            return stops
        paused = self._is_paused[slots]
        for i in np.flatnonzero(paused & (starts < stops)).tolist():
            pause, rows = self._paused[int(slots[i])], slice(starts[i], stops[i])
            pause.frames.append(block.speech.frames[rows].copy())
            pause.features.append({name: found[rows].copy() for name, found in block.speech.features.items()})
            pause.held += int(stops[i] - starts[i])
        return np.where(paused, starts, stops)

    def _attend(self, samples: dict[int, int]) -> Updates:
        calls = {slot: self._calls[slot] for slot in samples}
        asked = self._ask([slot for slot, call in calls.items() if call.next_point == self._due[slot]], end=False)
        for slot, call in calls.items():
            if call.in_window and call.window_end == self._due[slot]:
                asked.setdefault(slot, []).extend(self._hearing.ask(slot, window=True))
        ready = {slot: sample for slot, sample in samples.items() if not self._pause(slot, asked.get(slot, []), sample)}
        return super()._attend(ready)

    def _conclude(self, slots: list[int]) -> Updates:
        for slot in slots:
            if slot in self._paused:
                self._paused[slot].ending = True
        slots = [slot for slot in slots if slot not in self._paused]
        asked = self._ask(self._with_last_point(slots), end=True)
        return super()._conclude([slot for slot in slots if not self._pause(slot, asked.get(slot, []), None)])

    def _ask(self, slots: list[int], *, end: bool) -> dict[int, list[Future[Answer]]]:
        """Put now the questions that these calls' points will need answered."""
        asked = {slot: self._hearing.ask(slot) for slot in slots}
        if second := self._second:
            due = [slot for slot in slots if second.is_due(self._calls[slot], self._speech[slot], end=end)]
            for slot, llrs, *_ in self._weigh(due):
                if future := second.ask(slot, self._calls[slot], self._speech[slot], llrs[0]):
                    asked[slot].append(future)
        return asked

    def _pause(self, slot: int, asked: list[Future[Answer]], sample: int | None) -> bool:
        if waits := not all(future.done() for future in asked):
            self._paused[slot], self._is_paused[slot] = _Pause(asked, sample), True
        return waits
