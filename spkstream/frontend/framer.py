"""Packets of many calls to overlapping frames, whatever sizes the packets have."""

from typing import NamedTuple

import numpy as np

from spkstream.compiled import grown, inner, kernel, plain
from spkstream.frontend.settings import HOP
from spkstream.simd import LANES


class Framed(NamedTuple):
    """The frames that a push completed. Call `slots[i]` has frames `offsets[i]` to `offsets[i + 1]`."""

    slots: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray
    """Where each frame begins in `audio`."""
    audio: np.ndarray


@inner
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.size):
        target[i] = source[i]


@kernel
def _frame(
    order: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    samples: np.ndarray,
    pending: np.ndarray,
    kept: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    length = pending.shape[1]
    audio = np.empty(samples.size + slots.size * length + LANES, np.int16)
    starts = np.empty(samples.size // HOP + slots.size, np.int64)
    calls, bounds = np.empty(slots.size, np.int64), np.zeros(slots.size + 1, np.int64)
    packet = call = frames = end = 0
    while packet < order.size:
        slot, start = slots[order[packet]], end
        _copy(pending[slot, : kept[slot]], audio[end:])
        end += kept[slot]
        while packet < order.size and slots[order[packet]] == slot:
            piece = samples[offsets[order[packet]] : offsets[order[packet] + 1]]
            _copy(piece, audio[end:])
            end += piece.size
            packet += 1
        while start + length <= end:
            starts[frames] = start
            frames += 1
            start += HOP
        _copy(audio[start:end], pending[slot])
        kept[slot] = end - start
        calls[call] = slot
        call += 1
        bounds[call] = frames
    return calls[:call], bounds[: call + 1], starts[:frames], audio


@kernel
def _in_order(slots: np.ndarray, offsets: np.ndarray, capacity: int) -> bool:
    fine = True
    for i in range(slots.size):
        fine &= 0 <= slots[i] < capacity and offsets[i] <= offsets[i + 1]
    return fine


class Framer:
    """Keeps each call's samples that do not yet fill a frame. A partial last frame is dropped, as by Kaldi."""

    def __init__(self, length: int) -> None:
        self._pending = np.zeros((0, length), np.int16)
        self._kept = np.zeros(0, np.int64)

    def reserve(self, capacity: int) -> None:
        self._pending, self._kept = grown(self._pending, capacity), grown(self._kept, capacity)

    def reset(self, slot: int) -> None:
        self._kept[slot] = 0

    def push(self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray) -> Framed:
        """Take packet i, `samples[offsets[i]:offsets[i + 1]]`, for call `slots[i]`. A slot may repeat."""
        slots, offsets = plain(slots, np.int64), plain(offsets, np.int64)
        if samples.dtype != np.int16 or samples.ndim != 1:
            raise ValueError(f"samples must be one row of int16, got {samples.dtype} {samples.shape}")
        if offsets.shape != (slots.size + 1,) or offsets[0] < 0 or offsets[-1] > samples.size:
            raise ValueError("offsets must bound one packet a slot within the samples")
        if not _in_order(slots, offsets, self._kept.size):
            raise ValueError("offsets must not fall, and slots must be reserved")
        order = slots.argsort(kind="stable")
        return Framed(*_frame(order, slots, offsets, plain(samples), self._pending, self._kept))
