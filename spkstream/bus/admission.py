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
_MEMORY_SECONDS = 1.0
_REHEARSED, _PACKET_SAMPLES, _PACKETS = 64, RATE // 10, 19
_BEYOND_REHEARSAL = 1.5
"""The rehearsal has no decision points, larger packets and a warmer cache than live calls."""


class Rate:
    """How much is added a second, lately."""

    def __init__(self) -> None:
        self.value, self._at = 0.0, time.monotonic()

    def add(self, amount: float) -> None:
        """Add what has come about since the last time."""
        now = time.monotonic()
        span, self._at = max(now - self._at, 1e-9), now
        self.value -= (amount / span - self.value) * math.expm1(-span / _MEMORY_SECONDS)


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
        self._busy, self._heard = Rate(), Rate()

    def add(self, busy_seconds: float, audio_seconds: float) -> None:
        self._busy.add(busy_seconds)
        self._heard.add(audio_seconds)

    def load(self, calls: int) -> float:
        """What they would take in real time. A sender that is faster only uses time that is to spare."""
        return self._busy.value * min(calls / max(self._heard.value, 1e-9), 1)

    def room(self, calls: int) -> float:
        """How many more calls fit. One that is new, or silent for now, is reckoned to talk like the others."""
        if not self._most:
            return math.inf
        busy, heard = self._busy.value, self._heard.value
        if heard >= FEW_CALLS:
            fit = self._most / max(self._least_cost, busy / heard)
        else:
            fit = (self._most - self.load(calls)) / self._least_cost
        return max(fit, min(FEW_CALLS, self._most / 4 / self._least_cost), 1) - calls
