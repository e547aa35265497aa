"""The audio of the short pauses within speech.

In noise the speech detector drops the quiet sounds of a word. A neural network hears a voice far better with them.
"""

import numpy as np

from spkstream.compiled import grown, kernel
from spkstream.frontend.settings import HOP
from spkstream.frontend.vad import Verdicts

PAUSES = "_pauses"
"""Among a push's features: for each frame of speech, the bytes of the short pause before it, or none."""
_LONGEST = 24
"""In frames."""


def with_short_pauses(frames: np.ndarray) -> np.ndarray:
    """Rising frame numbers, with the short gaps between them filled."""
    steps = np.diff(frames, prepend=frames[:1] - 1)
    counts = np.where(steps <= _LONGEST + 1, steps, 1)
    return np.repeat(frames + 1 - counts.cumsum(), counts) + np.arange(counts.sum())


@kernel
def _gather(
    held: np.ndarray, lengths: np.ndarray, slots: np.ndarray, verdicts: Verdicts, judged: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Write the pauses that have ended into `out`, and return each one's row of speech and its end in `out`."""
    found, count, row, written = np.empty((len(judged), 2), np.int64), 0, 0, 0
    for i in range(slots.size):
        pause, length = held[slots[i]], lengths[slots[i]]
        for frame in range(verdicts.offsets[i], verdicts.offsets[i + 1]):
            if not verdicts.speech[frame]:
                for j in range(HOP if length < _LONGEST else 0):
                    pause[length * HOP + j] = judged[frame, j]
                length += 1
                continue
            if 0 < length <= _LONGEST:
                for j in range(length * HOP):
                    out[written + j] = pause[j]
                written += length * HOP
                found[count, 0], found[count, 1], count = row, written, count + 1
            length, row = 0, row + 1
        lengths[slots[i]] = length
    return found[:count]


class Pauses:
    def __init__(self) -> None:
        self._held, self._lengths = np.zeros((0, _LONGEST * HOP), np.int16), np.zeros(0, np.int64)

    def reserve(self, capacity: int) -> None:
        self._held, self._lengths = grown(self._held, capacity), grown(self._lengths, capacity)

    def reset(self, slot: int) -> None:
        self._lengths[slot] = _LONGEST + 1

    def push(self, slots: np.ndarray, verdicts: Verdicts, judged: np.ndarray) -> np.ndarray:
        """Given the samples of the frames just judged, return the features `PAUSES`."""
        out, start = np.empty(judged.size + slots.size * _LONGEST * HOP, np.int16), 0
        pauses = np.full(np.count_nonzero(verdicts.speech), b"", object)
        for row, end in _gather(self._held, self._lengths, slots, verdicts, judged, out).tolist():
            pauses[row], start = out[start:end].tobytes(), end
        return pauses
