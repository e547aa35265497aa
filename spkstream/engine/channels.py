"""Where a recording's channel lies, and what a pair of channels does to a stranger's score.

A noise, codec or device that an enrolment and a call share makes any two voices look alike. A call on a far worse
channel than the enrolment's looks less like anyone. Taking both out lets one threshold serve every channel.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.packed import Packed, product
from spkstream.decision.normalise import CHANNEL_SIZE

_EDGES = (0, 1, 4, 12, 28, CHANNEL_SIZE)
_BANDS = np.column_stack([np.isin(range(CHANNEL_SIZE), range(a, b)) / (b - a) for a, b in pairwise(_EDGES)]).astype("f")
"""Means over bands of a place's axes, from the one that tells channels apart best."""
CUES = 4 * _BANDS.shape[1] + 4
UNITS = 24
_ORDINARY_LIFT = 0.45
"""Only a lift above this is taken off. One voice's likeness to itself seldom gives more."""
_CAUTION, _SPREAD, _MOST_SPREAD = 1.5, 1.6, 1.2
"""More than the mean lift is taken off, since the impostors who pass are those whom a channel lifts most."""
_ORDINARY_MISMATCH, _MOST_MISMATCH = 0.4, 1.6
_NAMES = tuple(f"channels.{name}" for name in ("values", "scales", "centre", "hidden", "output"))


def cues(test: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
    """What the lift is judged from: (..., CUES), given a test's moments and an enrolment's, which broadcast."""
    t, e = test[..., 2:], enrolled[..., 2:]
    both, tt, ee = np.broadcast_arrays((t * e) @ _BANDS, (t * t) @ _BANDS, (e * e) @ _BANDS)
    sizes = np.log1p(np.concatenate([tt, ee, np.maximum(tt + ee - 2 * both, 0)], axis=-1))
    return np.concatenate([np.arcsinh(both), sizes, *np.broadcast_arrays(test[..., :2], enrolled[..., :2])], axis=-1)


def mismatch(test: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
    """How much further from clean speech a test lies than an enrolment, in logs and past the ordinary: (tests, n)."""
    t, e = (np.einsum("...i,...i", moments[..., 2:], moments[..., 2:]) + 1 for moments in (test, enrolled))
    return np.clip(np.log(t[:, None] / e) - _ORDINARY_MISMATCH, 0, _MOST_MISMATCH)


class ChannelMap(NamedTuple):
    """A linear map from a scorer's embedding to a place, on which clean speech lies near zero."""

    directions: Packed
    centre: np.ndarray
    hidden: np.ndarray
    """(CUES + 1, UNITS), of the network that gives strangers' mean lift. The last row is the bias."""
    output: np.ndarray
    """(UNITS + 1,)."""

    def places(self, embeddings: Packed) -> np.ndarray:
        """(embeddings, CHANNEL_SIZE)."""
        return product(self.directions, embeddings) - self.centre

    def lift(self, test: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
        """What to take off normalised scores: (tests, n), from (tests, size) and (tests, n, size) moments."""
        units = np.maximum(cues(test[:, None], enrolled) @ self.hidden[:-1] + self.hidden[-1], 0)
        mean = np.maximum(units @ self.output[:-1] + (self.output[-1] - _ORDINARY_LIFT), 0)
        return _CAUTION * mean + np.minimum(_SPREAD * mean, _MOST_SPREAD)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_NAMES, (*self.directions, *self[1:]), strict=True))

    @classmethod
    def taken_from(cls, arrays: dict[str, np.ndarray], width: int) -> "ChannelMap | None":
        """Remove a map from a scorer's arrays, if they have one."""
        if _NAMES[0] not in arrays:
            return None
        values, scales, *rest = found = [*map(arrays.pop, _NAMES)]
        shapes = [(CHANNEL_SIZE, width), (CHANNEL_SIZE,), (CHANNEL_SIZE,), (CUES + 1, UNITS), (UNITS + 1,)]
        if values.dtype != np.int8 or [array.shape for array in found] != shapes:
            raise ValueError("the channel map has the wrong shape")
        return cls(Packed(values, scales), *rest)
