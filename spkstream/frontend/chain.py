"""The front end's stages in order: packets of many calls in, the features of their speech frames out."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from spkstream.compiled import grown, kernel
from spkstream.frontend.dynamics import Dynamics, Whitening
from spkstream.frontend.framer import Framer
from spkstream.frontend.mfcc import Mfcc
from spkstream.frontend.pauses import PAUSES, Pauses
from spkstream.frontend.samples import SAMPLES, Samples
from spkstream.frontend.settings import Features, Framing
from spkstream.frontend.vad import Gate, Vad, Verdicts


class Speech(NamedTuple):
    """The speech that a push brought. Call `slots[i]` has rows `offsets[i]` to `offsets[i + 1]`."""

    slots: np.ndarray
    offsets: np.ndarray
    frames: np.ndarray
    """Each row's frame number within its call."""
    features: dict[str, np.ndarray]
    """By stream: (rows, dimension rounded up to 16). The padding is zero."""

    def take(self, rows: np.ndarray | slice) -> "Speech":
        """Some rows, as the speech of one call in slot 0."""
        frames, features = self.frames[rows], {name: found[rows] for name, found in self.features.items()}
        return Speech(np.zeros(1, np.int64), np.array([0, frames.size]), frames, features)

    @classmethod
    def joined(cls, parts: Sequence["Speech"]) -> "Speech":
        """One call's consecutive pushes as one."""
        frames = np.concatenate([part.frames for part in parts])
        features = {name: np.concatenate([part.features[name] for part in parts]) for name in parts[0].features}
        return cls(parts[0].slots, np.array([0, frames.size]), frames, features)


@kernel
def _number(slots: np.ndarray, verdicts: Verdicts, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets, frames = np.zeros(slots.size + 1, np.int64), np.empty(verdicts.speech.size, np.int64)
    rows = 0
    for i in range(slots.size):
        for verdict in range(verdicts.offsets[i], verdicts.offsets[i + 1]):
            frames[rows] = judged[slots[i]]
            judged[slots[i]] += 1
            rows += verdicts.speech[verdict]
        offsets[i + 1] = rows
    return offsets, frames[:rows]


class Stateful(Protocol):
    def reserve(self, capacity: int) -> None: ...

    def reset(self, slot: int) -> None: ...


class FrontEnd:
    """A call is a slot, a row in every stage's arrays. `reset` it before the call's first packet."""

    def __init__(self, framing: Framing, gate: Gate, streams: Mapping[str, tuple[Features, Whitening]]) -> None:
        self._framer, self._vad = Framer(framing.length), Vad(gate)
        self._mfcc = Mfcc(framing, [features for features, _ in streams.values()])
        self._dynamics = {
            name: Dynamics(features, column, whitening)
            for (name, (features, whitening)), column in zip(streams.items(), self._mfcc.columns, strict=True)
        }
        self._stateful: list[Stateful] = [self._framer, self._vad, *self._dynamics.values()]
        self._judged = np.zeros(0, np.int64)
        self._samples: Samples | None = None
        self._pauses: Pauses | None = None
        self.judge: Callable[[np.ndarray, Verdicts, np.ndarray], None] | None = None
        """With `keep_samples`: given the slots, the verdicts and the judged frames' samples, it may change verdicts."""
        self.reserve(1)

    def attach(self, stage: Stateful) -> None:
        """Reserve and reset this with the other stages."""
        stage.reserve(self._judged.size)
        self._stateful.append(stage)

    def keep_samples(self, *, pauses: bool = False) -> None:
        """Give the speech's samples too, as the features named `SAMPLES` and, if asked, `PAUSES`."""
        self._samples = Samples()
        self.attach(self._samples)
        if pauses:
            self._pauses = Pauses()
            self.attach(self._pauses)

    def reserve(self, capacity: int) -> None:
        self._judged = grown(self._judged, capacity)
        for stage in self._stateful:
            stage.reserve(capacity)

    def reset(self, slot: int) -> None:
        self._judged[slot] = 0
        for stage in self._stateful:
            stage.reset(slot)

    def push(self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray, *, end: bool = False) -> Speech:
        """Take packet i, `samples[offsets[i]:offsets[i + 1]]`, for call `slots[i]`. With `end` they are the last."""
        framed = self._framer.push(slots, offsets, samples)
        heard = self._mfcc(framed)
        verdicts = self._vad.push(framed.slots, framed.offsets, heard, end=end)
        spoken = {}
        if self._samples:
            judged = self._samples.push(framed, verdicts)
            if self.judge:
                self.judge(framed.slots, verdicts, judged)
            spoken[SAMPLES] = judged[verdicts.speech]
            if self._pauses:
                spoken[PAUSES] = self._pauses.push(framed.slots, verdicts, judged)
        features = spoken | {
            name: stage.push(framed.slots, framed.offsets, heard.rows, verdicts)
            for name, stage in self._dynamics.items()
        }
        bounds, frames = _number(framed.slots, verdicts, self._judged)
        return Speech(framed.slots, bounds, frames, features)

    def recording(self, samples: np.ndarray) -> Speech:
        """The speech of one whole recording. This uses slot 0."""
        self.reset(0)
        return self.push(np.zeros(1, np.int64), np.array([0, samples.size]), samples, end=True)
