"""How like a call's earlier speech its latest window is.

The two share a line and a day, so this shows a change of voice where an enrolment from another line barely can.
"""

import numpy as np

from spkstream.acoustic.packed import Packed, pack, packed_width, product
from spkstream.compiled import grown
from spkstream.engine.contracts import Evidence, Scorer
from spkstream.frontend.settings import FRAMES_PER_SECOND

_LEAST_FRAMES = 6 * FRAMES_PER_SECOND


class Echoes:
    """One scorer's memory of each call's voice, by slot. It is made once."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._voices = Packed(np.zeros((0, packed_width(scorer.print_size)), np.int8), np.zeros(0, np.float32))

    def reserve(self, capacity: int) -> None:
        self._voices = Packed(*(grown(part, capacity) for part in self._voices))

    def reset(self, slot: int) -> None:
        self._voices.scales[slot] = 0

    def due(self, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Those of these calls whose voice can now be remembered."""
        return slots[(self._voices.scales[slots] == 0) & (frames >= _LEAST_FRAMES)]

    def remember(self, slots: np.ndarray, evidence: Evidence) -> None:
        self._voices.values[slots], self._voices.scales[slots] = pack(self._scorer.remember(evidence))

    def cosines(self, slots: np.ndarray, embeddings: Packed, window: np.ndarray) -> np.ndarray:
        """NaN for a row that is no window, or whose call is not yet remembered."""
        known = window & (self._voices.scales[slots] != 0)
        return np.where(known, product(self._voices, embeddings, np.where(known, slots, -1)[:, None])[:, 0], np.nan)
