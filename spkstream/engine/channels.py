"""Where a recording's channel lies, so that a noise or a device that two recordings share is not taken for a voice."""

from typing import NamedTuple

import numpy as np

from spkstream.acoustic.packed import Packed, product
from spkstream.decision.normalise import CHANNEL_SIZE


class ChannelMap(NamedTuple):
    """A linear map from a scorer's embedding to a place. Clean speech and an ordinary line lie near zero."""

    directions: Packed
    centre: np.ndarray

    def places(self, embeddings: Packed) -> np.ndarray:
        """(embeddings, CHANNEL_SIZE). See `spkstream.decision.normalise` for their scale."""
        return product(self.directions, embeddings) - self.centre

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(_NAMES, (*self.directions, self.centre), strict=True))

    @classmethod
    def taken_from(cls, arrays: dict[str, np.ndarray], width: int) -> "ChannelMap | None":
        """Remove a map from a scorer's arrays, if they have one."""
        if _NAMES[0] not in arrays:
            return None
        values, scales, centre = map(arrays.pop, _NAMES)
        shapes = values.shape, scales.shape, centre.shape
        if values.dtype != np.int8 or shapes != ((CHANNEL_SIZE, width), (CHANNEL_SIZE,), (CHANNEL_SIZE,)):
            raise ValueError("the channel map has the wrong shape")
        return cls(Packed(values, scales), centre)


_NAMES = "channels.values", "channels.scales", "channels.centre"
