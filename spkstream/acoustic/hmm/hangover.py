"""Hearing on for a moment after each loud frame. In noise, half of a word may be too quiet to count as speech."""

from collections.abc import Iterable

import numpy as np

from spkstream.compiled import grown, kernel
from spkstream.frontend.chain import FrontEnd
from spkstream.frontend.settings import Features
from spkstream.frontend.vad import Verdicts
from spkstream.frontend.vtln import WarpingFrontEnd

HANGOVER_FRAMES = 20


@kernel
def _hang_on(slots: np.ndarray, verdicts: Verdicts, left: np.ndarray, frames: int) -> np.ndarray:
    loud, rows = np.empty(verdicts.speech.size, np.bool_), 0
    for i in range(slots.size):
        for at in range(verdicts.offsets[i], verdicts.offsets[i + 1]):
            loud[rows] = verdicts.speech[at]
            left[slots[i]] = frames + 1 if loud[rows] else max(left[slots[i]] - 1, 0)
            verdicts.speech[at] = left[slots[i]] > 0
            rows += verdicts.speech[at]
    return loud[:rows]


class Hangover:
    """Makes a front end give `frames` more after any speech. `loud` marks the speech among the rows that it last gave.

    One that learns a mean or a warp from the call gives no more, since they would change its features.
    """

    def __init__(self, front: FrontEnd, streams: Iterable[Features]) -> None:
        learns = isinstance(front, WarpingFrontEnd) or any(features.remove_mean for features in streams)
        self.frames = 0 if learns else HANGOVER_FRAMES
        self.loud, self._left = np.zeros(0, np.bool_), np.zeros(0, np.int64)
        front.keep_samples()
        front.attach(self)
        front.judge = self._judge

    def reserve(self, capacity: int) -> None:
        self._left = grown(self._left, capacity)

    def reset(self, slot: int) -> None:
        self._left[slot] = 0

    def _judge(self, slots: np.ndarray, verdicts: Verdicts, _: np.ndarray) -> None:
        self.loud = _hang_on(slots, verdicts, self._left, self.frames)
