"""Where a recording's channel lies, so that a noise or a device that two recordings share is not taken for a voice."""

from typing import NamedTuple

import numpy as np

from spkstream.acoustic.packed import Packed, product
from spkstream.decision.normalise import CHANNEL_SIZE

_NAMES = "channels.values", "channels.scales", "channels.centre", "channels.weights"


def saturated(coordinates: np.ndarray) -> np.ndarray:
    """Draw far channels in: the lift grows more slowly than the square of their distance. Voices vary by about 1."""
    return coordinates * ((coordinates**2).sum(axis=-1, keepdims=True) + CHANNEL_SIZE / 2) ** -0.2


class ChannelMap(NamedTuple):
    """A map from a scorer's embedding to a place. Clean speech and an ordinary line lie near zero."""

    directions: Packed
    centre: np.ndarray
    weights: np.ndarray

    def places(self, embeddings: Packed) -> np.ndarray:
        """(embeddings, CHANNEL_SIZE). See `spkstream.decision.normalise` for their scale."""
        return saturated(product(self.directions, embeddings) - self.centre) * self.weights

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_NAMES, (*self.directions, self.centre, self.weights), strict=True))

    @classmethod
    def taken_from(cls, arrays: dict[str, np.ndarray], width: int) -> "ChannelMap | None":
        """Remove a map from a scorer's arrays, if they have one."""
        if _NAMES[0] not in arrays:
            return None
        values, scales, centre, weights = found = [arrays.pop(name) for name in _NAMES]
        if values.dtype != np.int8 or [a.shape for a in found] != [(CHANNEL_SIZE, width), *[(CHANNEL_SIZE,)] * 3]:
            raise ValueError("the channel map has the wrong shape")
        return cls(Packed(values, scales), centre, weights)
