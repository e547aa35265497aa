"""The last 32 s of every call, as the bytes that arrived. It is both the queue to a worker and the replay buffer."""

import contextlib
import mmap
import sys

import numpy as np

from spkstream.audio import RATE
from spkstream.bus.protocol import KEPT_SECONDS
from spkstream.compiled import kernel, offsets_of, plain
from spkstream.errors import BusError

KEPT_SAMPLES = KEPT_SECONDS * RATE
RING_SAMPLES = KEPT_SAMPLES + 2 * RATE
"""Longer by the time that it takes to notice a frozen worker, whose calls must then be replayed from their start."""
NO_LIMIT = np.iinfo(np.int64).max
_ROW_BYTES = -(-2 * RING_SAMPLES // mmap.PAGESIZE) * mmap.PAGESIZE
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(source.size):  # Several times faster than numba's slice assignment.
        target[i] = source[i]


@kernel
def _write(
    rings: np.ndarray,
    length: int,
    most_waiting: int,
    width: np.ndarray,
    recording: np.ndarray,
    written: np.ndarray,
    taken: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    payload: np.ndarray,
    overrun: np.ndarray,
) -> int:
    overruns = 0
    for i in range(slots.size):
        slot = slots[i]
        if slot < 0 or slot >= recording.size or not recording[slot]:
            continue
        packet, size = payload[offsets[i] : offsets[i + 1]], length * width[slot]
        if written[slot] + packet.size - taken[slot] > most_waiting * width[slot]:
            recording[slot] = False
            overrun[overruns] = slot
            overruns += 1
            continue
        at = written[slot] % size
        _copy(packet[: size - at], rings[slot, at:])
        _copy(packet[size - at :], rings[slot])
        written[slot] += packet.size
    return overruns


@kernel
def _read(
    rings: np.ndarray, slots: np.ndarray, sizes: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    for i in range(slots.size):
        ring, packet = rings[slots[i], : sizes[i]], out[offsets[i] : offsets[i + 1]]
        at = starts[i] % sizes[i]
        head = ring[at : at + packet.size]
        _copy(head, packet)
        _copy(ring[: packet.size - head.size], packet[head.size :])


class Tape:
    """A ring for each call slot. Positions count bytes from a call's start; only the pages in use take memory."""

    def __init__(self, capacity: int) -> None:
        try:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
            self._memory = mmap.mmap(-1, capacity * _ROW_BYTES, flags=flags)
        except OSError as error:
            raise BusError(f"cannot map memory for {capacity} calls ({error.strerror}); lower the limit") from None
        for advice in ("MADV_DONTDUMP", "MADV_NOHUGEPAGE"):
            with contextlib.suppress(AttributeError, OSError):
                self._memory.madvise(getattr(mmap, advice))
        self._rings = np.frombuffer(self._memory, np.uint8).reshape(capacity, _ROW_BYTES)
        self._width = np.ones(capacity, np.int64)
        self.recording = np.zeros(capacity, np.bool_)
        self.written = np.zeros(capacity, np.int64)
        self.taken = np.zeros(capacity, np.int64)
        self.limit = np.zeros(capacity, np.int64)
        """`take` stops here."""
        nothing = np.empty(0, np.int32)
        self.write(nothing, np.zeros(1, np.int64), b"")
        self.take(nothing, 0, 0)

    def start(self, slot: int, sample_bytes: int) -> None:
        self._width[slot] = sample_bytes
        self.recording[slot] = True
        self.written[slot] = self.taken[slot] = 0
        self.limit[slot] = NO_LIMIT

    def set_width(self, slot: int, sample_bytes: int) -> None:
        """Only before the call's first audio."""
        self._width[slot] = sample_bytes

    def widen(self, slot: int, table: np.ndarray) -> None:
        """Turn a call's G.711 into 16-bit samples, which doubles every position. The caller sets `limit` anew."""
        count = min(int(self.written[slot]), RING_SAMPLES)
        self._rings[slot, : 2 * count] = table[self._rings[slot, :count]].astype("<i2").view(np.uint8)
        self._width[slot] = 2
        self.written[slot] *= 2
        self.taken[slot] *= 2

    def erase(self, slot: int) -> None:
        """Give a call's audio back to the operating system."""
        self.recording[slot], self.taken[slot] = False, self.written[slot]
        self._memory.madvise(mmap.MADV_DONTNEED, slot * _ROW_BYTES, _ROW_BYTES)

    def position(self, slot: int) -> int:
        """The end of the last whole sample written."""
        return int(self.written[slot] - self.written[slot] % self._width[slot])

    def write(self, slots: np.ndarray, offsets: np.ndarray, payload: bytes | memoryview) -> list[int]:
        """Append packets, passing over slots that are not recording. Return those that have no room, which stop."""
        slots, offsets = plain(slots, np.int32), plain(offsets, np.int64)
        if slots.ndim != 1 or offsets.shape != (slots.size + 1,):
            raise ValueError(f"{slots.size} packets need {slots.size + 1} offsets, not {offsets.size}")
        overrun = np.empty(slots.size, np.int32)
        state = self._rings, RING_SAMPLES, KEPT_SAMPLES, self._width, self.recording, self.written, self.taken
        return overrun[: _write(*state, slots, offsets, np.frombuffer(payload, np.uint8), overrun)].tolist()

    def take(self, slots: np.ndarray, each: int, spare: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Hand over waiting audio as (slots, byte offsets, payload).

        Every call gives up to `each` samples, and those with more share `spare` samples, so that a call that is
        behind cannot delay the live ones.
        """
        waiting = (np.minimum(self.written[slots], self.limit[slots]) - self.taken[slots]) // self._width[slots]
        slots, waiting = slots[some := waiting > 0], waiting[some]
        most = each + spare // max(int((waiting > each).sum()), 1)
        counts = np.minimum(waiting, most) * self._width[slots]
        offsets, payload = self._gather(slots, self.taken[slots], counts)
        self.taken[slots] += counts
        return slots, offsets, payload

    def kept(self, slot: int) -> np.ndarray:
        """Return a copy of the 30 s that end at `position`."""
        end = self.position(slot)
        return self.between(slot, max(end - KEPT_SAMPLES * int(self._width[slot]), 0), end)

    def oldest(self, slot: int) -> int:
        """The start of the first whole sample that has not been overwritten."""
        width = int(self._width[slot])
        return max(-(-int(self.written[slot]) // width) - RING_SAMPLES, 0) * width

    def between(self, slot: int, start: int, end: int) -> np.ndarray:
        return self._gather(np.array([slot], np.int32), np.array([start]), np.array([end - start]))[1]

    def longer_than(self, seconds: float) -> np.ndarray:
        """By slot, whether the call has sent this much."""
        return self.written >= seconds * RATE * self._width

    def behind(self, seconds: float) -> np.ndarray:
        """By slot, whether this much waits for the call's worker."""
        return self.written - self.taken > seconds * RATE * self._width

    def _gather(self, slots: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = offsets_of(counts)
        payload = np.empty(offsets[-1], np.uint8)
        _read(self._rings, slots, RING_SAMPLES * self._width[slots], starts, offsets, payload)
        return offsets, payload
