"""`onnx`: the cosine between a neural network's speaker embeddings, after shrinking the directions of the channel.

The model folder holds a copy of the network, so only training fetches anything.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
from pydantic import Field

from spkstream.audio import RATE
from spkstream.errors import ModelError, TrainingError
from spkstream.plugin import Arrays, Corpus, Heard, Scorer, SimpleScorer, SimpleSettings, Voice, hookimpl
from spkstream_onnx.fbank import FrontEnd, features
from spkstream_onnx.network import MAX_BYTES, Network, fetch
from spkstream_onnx.quantise import quantised

_PIECE, _MOST_PIECES = 15 * RATE, 4
_COPIES = 4
_RANGE_VOICES = 12
_MOST_COHORT = 2000
_LEAST_SECONDS = 1.0


class OnnxSettings(SimpleSettings):
    source: str = "campplus"
    """A name, the hub's OWNER/REPOSITORY[/FILE], a folder or a file."""
    front_end: FrontEnd | None = None
    """None takes it from the file's metadata, or else from the name of its input."""
    int8: bool = True
    """Whether to run its convolutions in 8 bits."""
    streams: tuple[()] = ()
    cohort: Literal[0] = 0
    """Training makes the cohort from embeddings that it has anyway."""
    nearest: int = Field(100, ge=2)
    span: float = Field(10.0, ge=2, le=30)
    shrinkage: float = Field(0.5, gt=0, le=1)
    """How far the covariance within speakers is drawn towards a sphere. With 1 there is no compensation."""
    copies: float = Field(0.5, ge=0)
    """The weight, in a voiceprint, of degraded copies of the enrolment speech against the speech itself."""


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _spread(items: Sequence, most: int) -> list:
    return [items[number * len(items) // min(most, len(items))] for number in range(min(most, len(items)))]


def _spoken(voice: Sequence[Heard]) -> list[np.ndarray]:
    return [excerpt.spoken().ravel() for excerpt in voice if excerpt.seconds >= _LEAST_SECONDS]


class Onnx(SimpleScorer):
    Settings = OnnxSettings

    @classmethod
    def train(cls, settings: OnnxSettings, streams: object, corpus: Corpus) -> Arrays:
        """Within-class covariance normalisation (WCCN), from each voice's clean and degraded excerpts."""
        if (path := fetch(settings.source)).stat().st_size > MAX_BYTES:
            raise ModelError(f"{path} is larger than {MAX_BYTES} bytes")
        network = Network(path.read_bytes(), settings.front_end)
        if settings.int8 and (examples := [*chain(*map(_spoken, corpus.voices("ranges", _RANGE_VOICES)))]):
            network = quantised(network, [features(samples, network.front_end) for samples in examples])
        spoken = filter(None, map(_spoken, corpus.voices("embedding")))
        voices = [np.stack([network.embed(samples) for samples in voice]) for voice in spoken]
        if sum(len(voice) > 1 for voice in voices) < 2:
            raise TrainingError("channel compensation needs at least 2 speakers with a few seconds of speech each")
        centre = np.mean([voice.mean(axis=0) for voice in voices], axis=0)
        deviations = np.concatenate([voice - voice.mean(axis=0) for voice in voices]).astype(np.float64)
        variances, axes = np.linalg.eigh(deviations.T @ deviations)
        projection = axes / np.sqrt((1 - settings.shrinkage) * variances / variances.mean() + settings.shrinkage)
        # Each voice once as a voiceprint would be, and once as a call on some line would be.
        projected = [_unit((voice - centre) @ projection) for voice in voices[: _MOST_COHORT // 2]]
        cohort = [vector for voice in projected for vector in (_unit(voice[0] + voice.mean(axis=0)), voice[-1])]
        learned = {"centre": centre, "projection": projection, "cohort": np.stack(cohort)}
        arrays = {name: array.astype(np.float32) for name, array in learned.items()}
        return arrays | {"network": np.frombuffer(network.content, np.uint8)}

    @cached_property
    def _network(self) -> Network:
        return Network(self.arrays["network"].tobytes(), self.settings.front_end)

    @property
    def print_size(self) -> int:
        return self.arrays["centre"].size

    def _embed(self, samples: np.ndarray) -> np.ndarray:
        return _unit((self._network.embed(samples) - self.arrays["centre"]) @ self.arrays["projection"])

    def _pooled(self, recordings: Sequence[Heard]) -> np.ndarray:
        speech = self.speech(recordings)
        pieces = _spread(np.array_split(speech, -(-speech.size // _PIECE)), _MOST_PIECES)
        return _unit(np.sum([self._embed(piece) for piece in pieces], axis=0))

    def enrol(self, voice: Voice) -> np.ndarray:
        vector = self._pooled(voice.recordings)
        if self.settings.copies and (copies := [copy for copy in voice.copies if copy.seconds >= _LEAST_SECONDS]):
            degraded = np.sum([self._pooled([copy]) for copy in _spread(copies, _COPIES)], axis=0)
            vector = _unit(vector + self.settings.copies * _unit(degraded))
        return vector

    def compare(self, speech: np.ndarray, voiceprints: np.ndarray) -> np.ndarray:
        return voiceprints @ self._embed(speech)

    def resemble(self, voiceprint: np.ndarray, voiceprints: np.ndarray) -> np.ndarray:
        return voiceprints @ voiceprint


@hookimpl
def spkstream_register_scorers(register: Callable[[str, type[Scorer]], None]) -> None:
    register("onnx", Onnx)
