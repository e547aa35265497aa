"""A trained stream of features, and the speech of calls and recordings as scorers see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Self

import numpy as np

from spkstream.acoustic import adapt
from spkstream.acoustic.gmm import Gmm, Selection, log_likelihoods, select
from spkstream.compiled import offsets_of
from spkstream.engine.faults import PluginError
from spkstream.engine.recipe import StreamRecipe
from spkstream.engine.stages import Stage
from spkstream.engine.staging import Staging
from spkstream.errors import ModelError
from spkstream.frontend.chain import FrontEnd, Speech
from spkstream.frontend.dynamics import Whitening
from spkstream.frontend.pauses import PAUSES, with_short_pauses
from spkstream.frontend.samples import SAMPLES
from spkstream.frontend.settings import FRAMES_PER_SECOND, HOP, Framing
from spkstream.frontend.vad import Gate
from spkstream.frontend.vtln import WarpingFrontEnd

if TYPE_CHECKING:
    from spkstream.acoustic.hmm.model import Hmm

_HMM = "hmm."


@dataclass(frozen=True)
class Stream:
    recipe: StreamRecipe
    whitening: Whitening
    ubm: Gmm
    hmm_arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def hmm(self) -> "Hmm":
        """The stream's HMM, which its scorers share."""
        from spkstream.acoustic.hmm.model import Hmm

        if self.recipe.hmm is None:
            raise ModelError("this scorer needs a stream with an HMM: set the stream's `hmm`, or use the preset hmm")
        if (hmm := Hmm(self.recipe.hmm.language, self.hmm_arrays)).dimension != self.ubm.dimension:
            raise ValueError("the HMM does not fit its stream")
        return hmm

    @cached_property
    def units(self) -> adapt.Units:
        return adapt.units_of(self.ubm)

    def to_arrays(self) -> dict[str, np.ndarray]:
        ubm = {"weights": self.ubm.weights, "means": self.ubm.means, "variances": self.ubm.variances}
        arrays = {name: np.asarray(array, np.float32) for name, array in (self.whitening._asdict() | ubm).items()}
        return arrays | {_HMM + name: array for name, array in self.hmm_arrays.items()}

    @classmethod
    def from_arrays(cls, recipe: StreamRecipe, arrays: Mapping[str, np.ndarray]) -> "Stream":
        size, count = recipe.features.dimension, recipe.gaussians
        shapes = {"prior": (recipe.features.cepstra,), "mean": (size,), "matrix": (size, size)}
        shapes |= {"weights": (count,), "means": (count, size), "variances": (count, size)}
        if wrong := [name for name, shape in shapes.items() if arrays[name].shape != shape]:
            raise ValueError(f"{wrong[0]} has the shape {arrays[wrong[0]].shape}, not {shapes[wrong[0]]}")
        if min(arrays["weights"].min(), arrays["variances"].min()) <= 0:
            raise ValueError("a weight or a variance is not positive")
        found = [arrays[name] for name in shapes]
        hmm = {name.removeprefix(_HMM): array for name, array in arrays.items() if name.startswith(_HMM)}
        return cls(recipe, Whitening(*found[:3]), Gmm(*found[3:]), hmm)


class Block:
    """The speech frames of many calls, side by side. Each UBM's pass is made once, for all who ask."""

    def __init__(self, speech: Speech, streams: Mapping[str, Stream]) -> None:
        self.speech, self.streams = speech, streams
        self._selections: dict[str, Selection] = {}
        self.faults: Mapping[int, str] = {}
        """The calls on which a plugin's stage has failed, by slot."""

    def staged(self, staging: Staging | None) -> Self:
        if staging:
            self._selections, self.faults = staging.selections(self.speech), staging.faults
        return self

    def spoken(self, rows: slice = slice(None)) -> np.ndarray:
        """(frames, 80): the samples of one call's rows of speech, and of the short pauses before them."""
        pieces = zip(self.speech.features[PAUSES][rows], self.speech.features[SAMPLES][rows], strict=True)
        return np.frombuffer(bytearray().join(chain.from_iterable(pieces)), np.int16).reshape(-1, HOP)

    def padded(self, stream: str) -> np.ndarray:
        """(frames, dimension rounded up to 16), as kernels read it."""
        return self.speech.features[stream]

    def features(self, stream: str) -> np.ndarray:
        """(frames, dimension)."""
        return self.padded(stream)[:, : self.streams[stream].ubm.dimension]

    def selection(self, stream: str) -> Selection:
        if stream not in self._selections:
            trained = self.streams[stream]
            self._selections[stream] = select(trained.ubm, self.padded(stream), trained.recipe.posterior_scale)
        return self._selections[stream]

    def accumulate(self, stream: str, runs: adapt.Runs, statistics: np.ndarray) -> None:
        adapt.accumulate(self.streams[stream].units, self.padded(stream), self.selection(stream), runs, statistics)


class Heard(Block):
    """The speech of one whole recording, with its audio and, if they are known, its words."""

    def __init__(self, speech: Speech, streams: Mapping[str, Stream], samples: np.ndarray, text: str) -> None:
        super().__init__(speech, streams)
        self.samples, self.text = samples, text
        self._among: tuple[Block, slice] | None = None

    @classmethod
    def among(cls, block: Block, call: int, samples: np.ndarray, text: str) -> Self:
        """One of the whole recordings that a block holds. They share each UBM's pass."""
        rows = slice(*block.speech.offsets[call : call + 2].tolist())
        heard = cls(block.speech.take(rows), block.streams, samples, text)
        heard._among = block, rows
        return heard

    def selection(self, stream: str) -> Selection:
        if self._among and stream not in self._selections:
            block, rows = self._among
            self._selections[stream] = Selection(*(part[rows] for part in block.selection(stream)))
        return super().selection(stream)

    def spoken(self, rows: slice = slice(None)) -> np.ndarray:
        return self.samples[with_short_pauses(self.speech.frames[rows])[:, None] * HOP + np.arange(HOP)]

    @property
    def seconds(self) -> float:
        return self.speech.frames.size / FRAMES_PER_SECOND

    def part(self, rows: np.ndarray | slice) -> "Heard":
        """Some of the frames, without their audio."""
        return Heard(self.speech.take(rows), self.streams, self.samples[:0], "")

    def run(self, target: int = 0) -> adapt.Runs:
        """All of the frames as one run."""
        return adapt.Runs(*np.array([[0], [self.speech.frames.size], [target]]))

    def statistics(self, stream: str) -> np.ndarray:
        """(gaussians, dimension + 1): see `spkstream.acoustic.adapt`."""
        ubm = self.streams[stream].ubm
        row = np.zeros((1, adapt.row_size(ubm)), np.float32)
        self.accumulate(stream, self.run(), row)
        return adapt.unflatten(ubm, row[0])


class Ear:
    """A front end for some of a model's streams. It is not safe to share between threads."""

    def __init__(
        self,
        framing: Framing,
        gate: Gate,
        streams: Mapping[str, Stream],
        stages: Mapping[str, Stage] | None = None,
        *,
        samples: bool = False,
    ) -> None:
        """With `samples`, blocks have `spoken`."""
        self.streams, self._staging = streams, Staging(stages, streams) if stages else None
        features = {name: (s.recipe.features, s.whitening) for name, s in streams.items()}
        warped = {name: partial(log_likelihoods, s.ubm) for name, s in streams.items() if s.recipe.vtln}
        if self._staging:
            warped = {name: model for name, model in warped.items() if name not in self._staging.warped}
        self.front = WarpingFrontEnd(framing, gate, features, warped) if warped else FrontEnd(framing, gate, features)
        if samples or self._staging:
            self.front.keep_samples(pauses=samples)
        if self._staging:
            self.front.attach(self._staging)
            self.front.judge = self._staging.judge

    def block(self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray, *, end: bool = False) -> Block:
        return self.wrap(self._changed(self.front.push(slots, offsets, samples, end=end)))

    def wrap(self, speech: Speech) -> Block:
        """Make a block of speech that this ear has heard."""
        return Block(speech, self.streams).staged(self._staging)

    def _changed(self, speech: Speech) -> Speech:
        if self._staging:
            self._staging.change(speech)
        return speech

    def recording(self, samples: np.ndarray, text: str = "") -> Heard:
        """Hear a whole recording, in slot 0."""
        return self.whole(self.front.recording(samples), samples, text)

    def recordings(self, audio: Sequence[np.ndarray], texts: Sequence[str]) -> list[Heard]:
        """Hear short recordings together, which is quicker than in turn. This uses a slot for each."""
        self.front.reserve(len(audio))
        for slot in range(len(audio)):
            self.front.reset(slot)
        offsets = offsets_of([samples.size for samples in audio])
        block = self.block(np.arange(len(audio)), offsets, np.concatenate(audio), end=True)
        if failed := block.faults.keys() & range(len(audio)):
            raise PluginError(block.faults[min(failed)])
        return [Heard.among(block, slot, *given) for slot, given in enumerate(zip(audio, texts, strict=True))]

    def whole(self, speech: Speech, samples: np.ndarray, text: str = "") -> Heard:
        """Make a recording of all that `front` has just heard in slot 0."""
        heard = Heard(self._changed(speech), self.streams, samples, text).staged(self._staging)
        if 0 in heard.faults:
            raise PluginError(heard.faults[0])
        return heard
