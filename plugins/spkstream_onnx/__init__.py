"""`onnx`: the cosine between a neural network's speaker embeddings, after shrinking the directions of the channel.

The model folder holds a copy of the network, so only training fetches anything.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from spkstream.audio import RATE
from spkstream.errors import ModelError, TrainingError
from spkstream.plugin import Arrays, Corpus, Heard, Scorer, SimpleScorer, SimpleSettings, Voice, hookimpl
from spkstream_onnx.fbank import FrontEnd
from spkstream_onnx.network import MAX_BYTES, Network, fetch

_PIECE, _MOST_PIECES = 15 * RATE, 4
_COPIES = 4
_MOST_COHORT = 2000
_LEAST_SECONDS = 1.0


class OnnxSettings(SimpleSettings):
    source: str = "campplus"
    """A name, the hub's OWNER/REPOSITORY[/FILE], a folder or a file."""
    front_end: FrontEnd | None = None
    """None takes it from the file's metadata, or else from the name of its input."""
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


class Onnx(SimpleScorer):
    Settings = OnnxSettings

    @classmethod
    def train(cls, settings: OnnxSettings, streams: object, corpus: Corpus) -> Arrays:
        """Within-class covariance normalisation (WCCN), from each voice's clean and degraded excerpts."""
        if (path := fetch(settings.source)).stat().st_size > MAX_BYTES:
            raise ModelError(f"{path} is larger than {MAX_BYTES} bytes")
        network, voices = Network(content := path.read_bytes(), settings.front_end), []
        for voice in corpus.voices("embedding"):
            if heard := [excerpt for excerpt in voice if excerpt.seconds >= _LEAST_SECONDS]:
                voices.append(np.stack([network.embed(excerpt.spoken().ravel()) for excerpt in heard]))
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
        return {"network": np.frombuffer(content, np.uint8)} | {n: a.astype(np.float32) for n, a in learned.items()}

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
