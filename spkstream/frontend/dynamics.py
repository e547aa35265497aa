"""Cepstra to the features of speech frames: deltas, running-mean removal, and a decorrelating transform."""

from typing import NamedTuple

import numpy as np

from spkstream.compiled import aligned, grown, inner, kernel
from spkstream.frontend.affine import Affine, map_rows
from spkstream.frontend.mfcc import PITCH
from spkstream.frontend.settings import Features
from spkstream.frontend.vad import BLOCK, LOOKAHEAD, Verdicts
from spkstream.simd import LANES, fma, load, padded, prefetch, splat, spread, store

_REACH = 4
_RING = 64
_EARLY = 2
"""A frame is kept this long before it is read: a vector load just after scalar stores would stall."""
_CALLS_AHEAD = 2
assert _RING >= LOOKAHEAD + BLOCK + _REACH
_DELTA = np.array([-2, -1, 0, 1, 2]) / 10
_TAPS = np.array([np.pad(_DELTA, 2), np.convolve(_DELTA, _DELTA)], np.float32)  # Kaldi's, with a window of 2
PRIOR_FRAMES = 30
"""The running mean starts as the training mean, with the weight of this many frames."""
MEAN_FRAMES = 1000
"""Past this many frames of speech, the mean forgets the oldest."""


class Whitening(NamedTuple):
    """What training fixes for a stream: features = (raw - mean) @ matrix."""

    prior: np.ndarray  # (cepstra,)
    mean: np.ndarray  # (dimension,)
    matrix: np.ndarray  # (dimension, dimension)

    @classmethod
    def none(cls, features: Features) -> "Whitening":
        size = features.dimension
        return cls(np.zeros(features.cepstra, np.float32), np.zeros(size, np.float32), np.eye(size, dtype=np.float32))


class _Plan(NamedTuple):
    column: int
    cepstra: int
    remove_mean: bool
    places: tuple[int, int, int]
    """Where a raw row's deltas, double deltas and pitch begin."""
    matrix: np.ndarray
    bias: np.ndarray


@inner
def _keep(plan: _Plan, rows: np.ndarray, row: int, kept: np.ndarray) -> None:
    cepstra = rows[row, plan.column :]
    for i in range(plan.cepstra):
        kept[i] = cepstra[i]
    kept[plan.cepstra], kept[plan.cepstra + 1] = rows[row, PITCH], rows[row, PITCH + 1]


@inner
def _widen(
    plan: _Plan, ring: np.ndarray, frame: int, last: int, mean: np.ndarray, share: float, raw: np.ndarray
) -> None:
    """Write a frame's features before whitening. Each part overwrites what the whole vectors of the last overhang."""
    width, own = mean.size, frame & (_RING - 1)
    for at in range(0, width, LANES):
        x, centre = load(ring, own * width + at), load(mean, at)
        centre = fma(x - centre, splat(share), centre)
        store(mean, at, centre)
        store(raw, at, x - centre if plan.remove_mean else x)
    for order in range(2):
        reach = 2 * (order + 1)
        for at in range(0, plan.places[order + 1] - plan.places[order], LANES):
            slope = splat(0.0)
            for tap in range(-reach, reach + 1):
                x = load(ring, (min(max(frame + tap, 0), last) & (_RING - 1)) * width + at)
                slope = fma(spread(_TAPS, order * (2 * _REACH + 1) + _REACH + tap), x, slope)
            store(raw, plan.places[order] + at, slope)
    raw[plan.places[2]], raw[plan.places[2] + 1] = ring[own, plan.cepstra], ring[own, plan.cepstra + 1]


@inner
def _fetch_frames(rings: np.ndarray, slot: int, first: int, count: int) -> None:
    width = rings.shape[2]
    for frame in range(first, first + min(count, _RING)):
        for at in range(0, width, LANES):
            prefetch(rings, (slot * _RING + (frame & (_RING - 1))) * width + at)


@kernel
def _features(
    plan: _Plan,
    rings: np.ndarray,
    means: np.ndarray,
    counts: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    verdicts: Verdicts,
    raw: np.ndarray,
    out: np.ndarray,
) -> None:
    written = 0
    for i in range(slots.size):
        j = i + _CALLS_AHEAD
        if j < slots.size:
            _fetch_frames(rings, slots[j], counts[slots[j], 0], offsets[j + 1] - offsets[j])
            judged = verdicts.offsets[j + 1] - verdicts.offsets[j]
            if judged and verdicts.speech[verdicts.offsets[j]]:
                _fetch_frames(rings, slots[j], counts[slots[j], 1] - _REACH, judged + 2 * _REACH)
        slot, new = slots[i], offsets[i]
        ring, mean = rings[slot], means[slot]
        kept, frame, spoken = counts[slot, 0], counts[slot, 1], counts[slot, 2]
        for verdict in range(verdicts.offsets[i], verdicts.offsets[i + 1]):
            while new < offsets[i + 1] and kept <= frame + _REACH + _EARLY:
                _keep(plan, rows, new, ring[kept & (_RING - 1)])
                kept, new = kept + 1, new + 1
            if verdicts.speech[verdict]:
                spoken += 1
                share = 1 / min(PRIOR_FRAMES + spoken, MEAN_FRAMES)
                _widen(plan, ring, frame, kept - 1, mean, share, raw[written % LANES])
                written += 1
                if written % LANES == 0 or written == len(out):
                    first = (written - 1) // LANES * LANES
                    map_rows(plan.matrix, plan.bias, raw[: written - first], out[first:])
            frame += 1
        for rest in range(new, offsets[i + 1]):
            _keep(plan, rows, rest, ring[kept & (_RING - 1)])
            kept += 1
        counts[slot, 0], counts[slot, 1], counts[slot, 2] = kept, frame, spoken


class Dynamics:
    """One stream's features for many calls. It holds frames back until the speech detector has judged them."""

    def __init__(self, features: Features, column: int, whitening: Whitening) -> None:
        width = padded(features.cepstra + 2)
        places = [features.cepstra + features.moving * min(order, features.deltas) for order in range(3)]
        whiten = Affine.of(whitening.matrix, -whitening.mean @ whitening.matrix.astype(np.float32))
        self._plan = _Plan(column, features.cepstra, features.remove_mean, (places[0], places[1], places[2]), *whiten)
        self._raw = aligned((LANES, padded(places[2]) + LANES))
        self._prior = np.pad(whitening.prior, (0, width - features.cepstra))
        self._rings = np.zeros((0, _RING, width), np.float32)
        self._means = np.zeros((0, width), np.float32)
        self._counts = np.zeros((0, 3), np.int64)

    def reserve(self, capacity: int) -> None:
        self._rings, self._means, self._counts = (grown(a, capacity) for a in (self._rings, self._means, self._counts))

    def reset(self, slot: int) -> None:
        self._means[slot], self._counts[slot] = self._prior, 0

    def push(self, slots: np.ndarray, offsets: np.ndarray, rows: np.ndarray, verdicts: Verdicts) -> np.ndarray:
        """Return the features of the frames now judged to be speech, padded with zeros to whole vectors."""
        out = aligned((int(np.count_nonzero(verdicts.speech)), self._plan.bias.size), make=np.empty)
        _features(self._plan, self._rings, self._means, self._counts, slots, offsets, rows, verdicts, self._raw, out)
        return out
