"""Measuring how busy a worker or a gateway is, so that new calls are refused before those in progress are delayed."""

import math
import time

import numpy as np

from spkstream.audio import RATE, g711
from spkstream.bus.load import conversation
from spkstream.demo_clips import VOICES
from spkstream.engine.api import Engine

FEW_CALLS = 100
"""Fewer calls than this say little of what one costs, and refusing some of them would relieve nobody."""
_SETTLING_SECONDS, _YET_TO_COME = 8.0, 0.25
"""A call costs this much more once it has reached its decision points than in its first seconds."""
_FOR_BLOCKS = 0.05
"""The share of a worker's time that does not grow with its calls."""
_REHEARSED, _PACKET_SAMPLES, _PACKETS = 64, RATE // 10, 19
_BEYOND_REHEARSAL = 1.5
"""The rehearsal has no decision points, larger packets and a warmer cache than live calls."""


class Rate:
    """How much is added a second, over about the last `seconds`."""

    def __init__(self, seconds: float = 1.0) -> None:
        self.value, self._at, self._seconds = 0.0, time.monotonic(), seconds

    def add(self, amount: float) -> None:
        """Add what has come about since the last time."""
        now = time.monotonic()
        span, self._at = max(now - self._at, 1e-9), now
        self.value -= (amount / span - self.value) * math.expm1(-span / self._seconds)


def rehearsed_cost(engine: Engine) -> float:
    """The share of this core that a call is likely to take, from playing some into a warm engine."""
    pipeline, talk = engine.pipeline(_REHEARSED), g711.ULAW[conversation(VOICES[0]).ravel()]
    slots = np.array([pipeline.open(engine.rehearsal_voiceprint(0)) for _ in range(_REHEARSED)])
    places = np.linspace(0, talk.size, _REHEARSED, endpoint=False).astype(int)[:, None] + np.arange(_PACKET_SAMPLES)
    blocks = [talk.take(places + packet * _PACKET_SAMPLES, mode="wrap").ravel() for packet in range(_PACKETS)]
    began = time.thread_time()
    for samples in blocks:
        pipeline.push(slots, np.arange(_REHEARSED + 1) * _PACKET_SAMPLES, samples)
    return _BEYOND_REHEARSAL * (time.thread_time() - began) * RATE / sum(samples.size for samples in blocks)


class WorkerLoad:
    """The share of the time that a worker's calls take: by the clock, so that a core shared with others counts."""

    def __init__(self, most: float, least_cost: float) -> None:
        self._most, self._least_cost = most, max(least_cost, 1e-6)
        self._busy, self._heard, self._settled = Rate(), Rate(), Rate(_SETTLING_SECONDS)
        self._full_with, self._full_until = 0, 0.0

    def add(self, busy_seconds: float, audio_seconds: float) -> None:
        self._busy.add(busy_seconds)
        self._heard.add(audio_seconds)
        self._settled.add(audio_seconds)

    def load(self, calls: int) -> float:
        """What they would take in real time. A sender that is faster only uses time that is to spare."""
        return self._busy.value * min(calls / max(self._heard.value, 1e-9), 1)

    def room(self, calls: int) -> float:
        """How many more calls fit. One that is new, or silent for now, is reckoned to talk like the others."""
        if not self._most:
            return math.inf
        busy, heard, now = self._busy.value, self._heard.value, time.monotonic()
        if heard >= FEW_CALLS:
            fit = heard + (self._most - busy) / max(self._least_cost, (busy - _FOR_BLOCKS) / heard)
        else:
            fit = (self._most - self.load(calls)) / self._least_cost
        fit = min(fit - _YET_TO_COME * max(calls - self._settled.value, 0), self._most / self._least_cost)
        if self.load(calls) > self._most:
            self._full_with, self._full_until = calls, now + _SETTLING_SECONDS
        if now < self._full_until:  # Load comes in waves, and calls must not be added in each trough.
            fit = min(fit, self._full_with)
        return max(fit, min(FEW_CALLS, self._most / 4 / self._least_cost), 1) - calls
