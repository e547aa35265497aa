"""The part of a recording that enrolment uses and keeps."""

from collections.abc import Iterable

import numpy as np

from spkstream.audio import RATE
from spkstream.engine.streams import Ear, Heard
from spkstream.frontend.chain import Speech
from spkstream.frontend.settings import HOP

MOST_SECONDS = 300
_PIECE = 2 * RATE


def hear_for_enrolment(ear: Ear, blocks: Iterable[np.ndarray], text: str = "") -> Heard:
    """Hear a recording without its stretches of silence, tones and music, up to `MOST_SECONDS` of the rest."""
    kept: list[np.ndarray] = []
    waiting, first = np.zeros(0, np.int16), 0  # The audio not yet judged, and the number of its first piece.
    spoken: set[int] = set()
    parts: list[Speech] = []  # They serve as they are unless a piece is left out.

    def take(samples: np.ndarray, *, end: bool) -> None:
        nonlocal waiting, first
        speech = ear.front.push(np.zeros(1, np.int64), np.array([0, samples.size]), samples, end=end)
        spoken.update(np.flatnonzero(np.bincount(speech.frames * HOP // _PIECE)).tolist())
        if first == len(kept):
            parts.append(speech)
        waiting = np.concatenate([waiting, samples])
        while waiting.size > (0 if end else 2 * _PIECE):  # The speech detector trails by less than a piece.
            if first in spoken:
                kept.append(waiting[:_PIECE].copy())
            waiting, first = waiting[_PIECE:], first + 1

    most = MOST_SECONDS * RATE // _PIECE
    ear.front.reset(0)
    for samples in blocks:
        take(samples, end=False)
        if len(kept) >= most:
            break
    take(np.zeros(0, np.int16), end=True)
    samples = np.concatenate([waiting, *kept[:most]])
    return (
        ear.whole(Speech.joined(parts), samples, text)
        if 0 < first == len(kept) <= most
        else ear.recording(samples, text)
    )
