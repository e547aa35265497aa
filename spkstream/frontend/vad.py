"""Which frames are speech.

A frame is speech if it is loud enough, against the call's tracked floor and peak, and if the gate passes its block of
eight frames. The gate is a small network that tells speech from music, tones and noise by how the spectrum moves. It
looks `LOOKAHEAD` frames ahead, so verdicts trail the audio by that much and come a block at a time.
"""

from typing import NamedTuple

import numpy as np

from spkstream.compiled import grown, inner, kernel
from spkstream.frontend.harmonics import FINE_BINS
from spkstream.frontend.mfcc import BREADTH, HIGH, LEVEL, LOW, MIDDLE, PITCH, VOICING, Analysis
from spkstream.simd import LANES, fma, load, maximum, prefetch, splat, spread, store, total
from spkstream.tiles import fetch

BLOCK = 8
_AHEAD = 4
LOOKAHEAD = _AHEAD * BLOCK
_HELD = _AHEAD + 1
CUES = 32
GATE_INPUTS = 3 * CUES
GATE_UNITS = 2 * LANES

_DECIBEL = float(np.log(10) / 10)
_QUIETEST = 14 * _DECIBEL  # an amplitude of 5 in 32768
_OVER_FLOOR, _UNDER_PEAK = 3 * _DECIBEL, 40 * _DECIBEL
_FLOOR_RISE, _PEAK_FALL = 0.015 * _DECIBEL, 0.02 * _DECIBEL  # a frame
_FAST, _SLOW = 1 / 5, 1 / 20  # a block
# The gate's log odds add up to a belief, so that a speech-like bar of music, or a music-like word, changes nothing.
_LEAST_BELIEF, _FIRST_BELIEF, _MOST_BELIEF = -40.0, 1.0, 15.0
_TO_STAY_OPEN, _TO_OPEN = 0.5, 1.5  # the log odds at which the belief stands still
_VETO = -3.0
_SNAPSHOTS = 9  # of the fine structure, one every four frames

_STATE = np.dtype(
    [
        ("frames", np.int64),
        ("idle", np.int64),
        ("heard", np.int64),
        ("belief", np.float32),
        ("floor", np.float32),
        ("peak", np.float32),
        ("smooth", np.float32),
        ("last", np.float32, BREADTH + 1),
        ("levels", np.float32, _HELD * BLOCK),
        ("shapes", np.float32, (3, 4)),
        ("cues", np.float32, (_HELD, CUES)),
        ("inputs", np.float32, GATE_INPUTS),
        ("fine", np.float32, (_SNAPSHOTS, FINE_BINS)),
        ("norms", np.float32, (_SNAPSHOTS, 2)),
    ],
    align=True,
)
_NEW_CALL = np.zeros((), _STATE)
_NEW_CALL["belief"] = _FIRST_BELIEF


class Gate(NamedTuple):
    """A network with one hidden layer. Its output is the log odds of speech."""

    hidden: np.ndarray  # (GATE_INPUTS + 1, GATE_UNITS); the last row is the bias
    output: np.ndarray  # (GATE_UNITS + 1,); the last element is the bias


OPEN_GATE = Gate(np.zeros((GATE_INPUTS + 1, GATE_UNITS), np.float32), np.ones(GATE_UNITS + 1, np.float32))


class Verdicts(NamedTuple):
    """Call i's next frames, in order, are `speech[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    speech: np.ndarray


@inner
def _product(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """Inner products of two fine structures, below and above 1.1 kHz."""
    low = high = splat(0.0)
    for at in range(0, 2 * LANES, LANES):
        low = fma(load(a, at), load(b, at), low)
    for at in range(2 * LANES, FINE_BINS, LANES):
        high = fma(load(a, at), load(b, at), high)
    return total(low), total(high)


@inner
def _compare_fine(call: np.void, fine: np.ndarray, cues: np.ndarray) -> None:
    """Notes and tones keep their fine structure for 40 to 320 ms. Speech does not."""
    number = call["frames"] // 4
    now = number % _SNAPSHOTS
    for at in range(0, FINE_BINS, LANES):
        store(call["fine"][now], at, load(fine, at))
    call["norms"][now, 0], call["norms"][now, 1] = _product(fine, fine)
    for lag in range(4):
        then = (number + _SNAPSHOTS - (1 << lag)) % _SNAPSHOTS
        products = _product(fine, call["fine"][then])
        for band in range(2):
            alike = products[band] / np.sqrt(call["norms"][now, band] * call["norms"][then, band] + np.float32(1))
            cues[2 * lag + band] += alike
            if lag < 2:
                cues[8 + 2 * lag + band] += alike * abs(alike)


@inner
def _hear(call: np.void, row: np.ndarray, fine: np.ndarray) -> None:
    """Track the floor and the peak, and add one frame to its block's cues."""
    n, level, last = call["frames"], max(row[LEVEL], 0), call["last"]
    cues, shape = call["cues"][n // BLOCK % _HELD], call["shapes"][n // BLOCK % 3]
    if n % BLOCK == 0:
        cues[:] = 0
        shape[:] = 0
    call["levels"][n % (_HELD * BLOCK)] = level
    if level > _QUIETEST:  # Zeros that fill a gap say nothing about the line's noise.
        if call["peak"] == 0:
            call["floor"] = call["smooth"] = level
        call["smooth"] += 0.5 * (level - call["smooth"])
        call["floor"] = min(call["floor"] + _FLOOR_RISE, call["smooth"])
        call["peak"] = max(call["peak"] - _PEAK_FALL, level)
    step = level - last[LEVEL] if n else 0
    cues[12] += min(max(step, 0), 2)
    cues[13] += min(max(-step, 0), 2)
    cues[14] += row[VOICING]
    cues[15] += abs(row[VOICING] - last[VOICING])
    voiced, glide = max(min(row[VOICING], last[VOICING]) - 3.5, 0), abs(row[PITCH] - last[PITCH])
    cues[16] += voiced * (glide < 0.003)
    cues[17] += voiced * (0.003 <= glide < 0.012)
    cues[18] += voiced * (0.012 <= glide < 0.08)
    cues[19] += voiced * (glide >= 0.08)
    cues[20] += row[BREADTH]
    cues[21] += abs(row[BREADTH] - last[BREADTH])
    cues[22] += max(2.9 - row[BREADTH], 0)
    shape[0] += level / BLOCK
    for place, band in enumerate((LOW, MIDDLE, HIGH)):
        shape[1 + place] += max(row[band] - level, -10) / BLOCK
    for column in range(last.size):
        last[column] = row[column]
    last[LEVEL] = level
    if n % 4 == 3:
        _compare_fine(call, fine, cues)
    call["frames"] += 1


@inner
def _threshold(call: np.void) -> float:
    return max(call["floor"] + _OVER_FLOOR, call["peak"] - _UNDER_PEAK, _QUIETEST)


@inner
def _end_block(call: np.void, block: int) -> None:
    """Add how the level and the spectral shape moved, then update the fast and slow averages of the cues."""
    cues, shape, inputs = call["cues"][block % _HELD], call["shapes"][block % 3], call["inputs"]
    for lag in range(1, 3):
        before = call["shapes"][max(block - lag, 0) % 3]
        cues[22 + lag] = min(abs(shape[0] - before[0]), 5)
        cues[24 + lag] = abs(shape[1] - before[1]) + abs(shape[2] - before[2]) + abs(shape[3] - before[3])
    cues[27] = min(max(shape[0] - call["floor"], 0), 7)
    cues[28] = min(call["peak"] - shape[0], 9)
    cues[29] = shape[1]
    call["idle"] = 0 if shape[0] > _threshold(call) else call["idle"] + 1
    cues[30] = call["idle"] == 0
    if call["idle"] <= 1:  # A pause leaves the averages as they were.
        call["heard"] += 1
        fast, slow = max(_FAST, 1 / call["heard"]), max(_SLOW, 1 / call["heard"])
        for cue in range(CUES):
            inputs[CUES + cue] += fast * (cues[cue] - inputs[CUES + cue])
            inputs[2 * CUES + cue] += slow * (cues[cue] - inputs[2 * CUES + cue])
        inputs[GATE_INPUTS - 1] = slow


@inner
def _judge(call: np.void, block: int, gate: Gate, speech: np.ndarray, trace: np.ndarray, at: int) -> int:
    """Write a block's verdicts from `at`, and return where they end."""
    inputs, count = call["inputs"], min(BLOCK, call["frames"] - block * BLOCK)
    for cue in range(0, CUES, LANES):
        store(inputs, cue, load(call["cues"][block % _HELD], cue))
    loud = False
    for i in range(count):
        speech[at + i] = call["levels"][block % _HELD * BLOCK + i] > _threshold(call)
        loud |= speech[at + i]
    if trace.size:
        for i in range(0, GATE_INPUTS, LANES):
            store(trace, at // BLOCK * GATE_INPUTS + i, load(inputs, i))
    if loud:
        a, b = load(gate.hidden, GATE_INPUTS * GATE_UNITS), load(gate.hidden, GATE_INPUTS * GATE_UNITS + LANES)
        for i in range(GATE_INPUTS):
            a = fma(spread(inputs, i), load(gate.hidden, i * GATE_UNITS), a)
            b = fma(spread(inputs, i), load(gate.hidden, i * GATE_UNITS + LANES), b)
        a, b = maximum(a, splat(0.0)) * load(gate.output, 0), maximum(b, splat(0.0)) * load(gate.output, LANES)
        odds = total(a + b) + gate.output[GATE_UNITS]
        step = max(odds, _VETO) - (_TO_STAY_OPEN if call["belief"] > 0 else _TO_OPEN)
        call["belief"] = min(max(call["belief"] + step, _LEAST_BELIEF), _MOST_BELIEF)
        if call["belief"] <= 0 or odds < _VETO:
            speech[at : at + count] = False
    return at + count


@inner
def _fetch_call(call: np.void, new: int) -> None:
    """Ask for what this many new frames will touch."""
    n = call["frames"]
    fetch(call["cues"], n // BLOCK % _HELD * CUES, CUES)
    fetch(call["levels"], 0, _HELD * BLOCK)
    if n % 4 + new >= 4:
        for lag in (0, 1, 2, 4, 8):
            fetch(call["fine"], (n // 4 + _SNAPSHOTS - lag) % _SNAPSHOTS * FINE_BINS, FINE_BINS)
        fetch(call["norms"], 0, 2 * _SNAPSHOTS)
    if n % BLOCK + new >= BLOCK:
        fetch(call["cues"], (n // BLOCK + 1) % _HELD * CUES, CUES)
        fetch(call["inputs"], 0, GATE_INPUTS)


@kernel
def _detect(
    state: np.ndarray, slots: np.ndarray, offsets: np.ndarray, heard: Analysis, gate: Gate, end: bool, trace: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    speech = np.empty(len(heard.rows) + slots.size * _HELD * BLOCK, np.bool_)
    bounds = np.zeros(slots.size + 1, np.int64)
    at = 0
    for i in range(slots.size):
        if i + 1 < slots.size:
            _fetch_call(state[slots[i + 1]], offsets[i + 2] - offsets[i + 1])
        if i + 2 < slots.size:
            prefetch(state[slots[i + 2]]["last"], 0)
        call = state[slots[i]]
        for t in range(offsets[i], offsets[i + 1]):
            _hear(call, heard.rows[t], heard.fine[t])
            if call["frames"] % BLOCK == 0:
                block = call["frames"] // BLOCK - 1
                _end_block(call, block)
                if block >= _AHEAD:
                    at = _judge(call, block - _AHEAD, gate, speech, trace, at)
        if end:  # A last, partial block has no cues, and is not speech.
            for block in range(max(call["frames"] // BLOCK - _AHEAD, 0), call["frames"] // BLOCK):
                at = _judge(call, block, gate, speech, trace, at)
        bounds[i + 1] = at
    return bounds, speech[:at]


def frames_needed(frames: np.ndarray) -> np.ndarray:
    """How many frames must have arrived before each of these is judged."""
    return (frames // BLOCK + _HELD) * BLOCK


class Vad:
    """The speech detector of many calls."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._state = np.zeros(0, _STATE)
        self._no_trace = np.zeros((0, GATE_INPUTS), np.float32)

    def reserve(self, capacity: int) -> None:
        self._state = grown(self._state, capacity)

    def reset(self, slot: int) -> None:
        self._state[slot] = _NEW_CALL

    def push(self, slots: np.ndarray, offsets: np.ndarray, heard: Analysis, *, end: bool = False) -> Verdicts:
        """Take each call's new frames and judge those that can be judged. With `end`, no more will come."""
        return Verdicts(*_detect(self._state, slots, offsets, heard, self._gate, end, self._no_trace))


def gate_inputs(heard: Analysis) -> tuple[np.ndarray, np.ndarray]:
    """For training the gate: its inputs for each block of one recording, and which frames are loud enough."""
    trace = np.zeros((len(heard.rows) // BLOCK + 1, GATE_INPUTS), np.float32)
    runs = np.zeros(1, np.int64), np.array([0, len(heard.rows)], np.int64)
    _, loud = _detect(_NEW_CALL[None].copy(), *runs, heard, OPEN_GATE, True, trace)
    return trace[:-1], loud.reshape(-1, BLOCK)
