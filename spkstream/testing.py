"""The conformance kit. A plugin's tests call `check_scorer` or `check_stage`, which raise AssertionError with a cause.

Both use the streams of the built-in model and the three synthetic demo voices, and take a few seconds.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from spkstream.audio import RATE, read_audio
from spkstream.audio.degrade import Degrader, change_speed, line
from spkstream.decision.calibration import Calibration, Tail
from spkstream.decision.sequence import Thresholds
from spkstream.demo_clips import VOICES, clip
from spkstream.engine.calls import Rules
from spkstream.engine.contracts import PromptedScorer, Scorer
from spkstream.engine.model import BUILT_IN, Member, Model, make_member
from spkstream.engine.model_files import parse_arrays, write_arrays
from spkstream.engine.pipeline import Pipeline
from spkstream.engine.printer import Printer
from spkstream.engine.stages import FusionStage, Stage
from spkstream.engine.staging import fused_part, with_fusion
from spkstream.engine.streams import Ear, Heard
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import SpkstreamError
from spkstream.lab.spill import Spill
from spkstream.lab.train_scorer import train_with_cohort

__all__ = ["check_scorer", "check_stage"]

_NAME = "under-test"
_SPEEDS = (0.8, 0.88, 1.12, 1.25)
_CALL = 12 * RATE
_NEVER_DECIDES = Rules(Thresholds(np.inf, -np.inf, np.inf, ""))


@cache
def _audio(voice: str, kind: Literal["enrol", "call"]) -> np.ndarray:
    return read_audio(clip(voice, kind))


class _Corpus:
    """The demo voices at other speeds, clean and degraded."""

    def __init__(self, ear: Ear, folder: Path, stack: ExitStack) -> None:
        self._ear, self._folder, self._stack, self.rng = ear, folder, stack, np.random.default_rng(0)

    def voices(self, task: str, most: int | None = None) -> Iterator[list[Heard]]:
        degrade, rng = Degrader(codecs=("ulaw",)), np.random.default_rng(0)
        for voice, speed in [(voice, speed) for voice in VOICES for speed in _SPEEDS][:most]:
            clean = change_speed(_audio(voice, "enrol")[: 6 * RATE], speed)
            yield [self._ear.recording(samples) for samples in (clean, *(degrade(clean, rng) for _ in range(3)))]

    def channels(self, task: str) -> Iterator[tuple[list[Heard], list[Heard]]]:
        clean = [_audio(voice, "enrol")[: 6 * RATE] for voice in VOICES]
        lined = [line(samples, np.random.default_rng(0)) for samples in clean]
        yield [*map(self._ear.recording, clean)], [*map(self._ear.recording, lined)]

    def spill(self) -> Spill:
        return self._stack.enter_context(closing(Spill(self._folder)))


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(promise)


def _settings(kind: Any, settings: Mapping[str, Any] | None) -> Any:
    parsed = kind.Settings.parse(settings or {})
    stored = kind.Settings.parse(parsed.model_dump(mode="json"))
    _require(stored == parsed, "its settings must be the same once stored as JSON and read back")
    return parsed


def _play(pipeline: Pipeline, calls: list[tuple[Voiceprint, np.ndarray]], packet: int) -> np.ndarray:
    """Each call's `llr` at its first two points and at its end."""
    slots, updates = np.array([pipeline.open(voiceprint) for voiceprint, _ in calls]), []
    for start in range(0, _CALL, packet):
        packets = [samples[:_CALL][start : start + packet] for _, samples in calls]
        updates += pipeline.push(slots, np.cumsum([0, *map(len, packets)]), np.concatenate(packets))
    updates += pipeline.finish(slots)
    for _, result in updates:
        _require(not result.failure, result.failure)
    llrs = [[result.llr for at, result in updates if at == slot and result.llr is not None] for slot in slots]
    _require(min(map(len, llrs)) >= 2, "it must find speech in a call of 12 s")
    return np.array([[*found[:2], found[-1]] for found in llrs])


def _check_calls(model: Model, members: list[Member], weights: dict[str, float]) -> None:
    printer = Printer(model, members)
    heard = [printer.ear.recording(_audio(voice, "enrol")) for voice in VOICES]
    _require(all(recording.seconds for recording in heard), "it must find speech in an enrolment")
    voiceprints = [Voiceprint(voice, 0, printer.prints([own])) for voice, own in zip(VOICES, heard, strict=True)]
    for name, again in printer.prints([printer.ear.recording(heard[0].samples)]).items():
        same = np.allclose(again.values, voiceprints[0].prints[name].values, atol=1e-5)
        _require(same, "the same speech must give the same voiceprint")
    tail = Tail(rates=(0.5,), llrs=(0,), slope=1)
    plain = Calibration(weights=weights, slope=(1, 0), offset=(0, 0), impostors=tail, reject=0, change=1)
    pipeline = Pipeline(model, members, with_fusion(plain, model.stages), lambda: _NEVER_DECIDES)
    calls = [(voiceprint, _audio(voice, "call")) for voiceprint in voiceprints for voice in VOICES]
    together = _play(pipeline, calls, _CALL)
    for packet, promise in (_CALL, "on other calls, at once or earlier"), (173, "on the sizes of the packets"):
        alone = _play(pipeline, calls[4:5], packet)[0]
        _require(np.allclose(alone, together[4], rtol=1e-3, atol=1e-3), f"a call's score must not depend {promise}")
    final, true = together[:, -1], np.eye(len(VOICES), dtype=bool).ravel()
    _require(final[true].mean() > final[~true].mean(), "true callers must score higher than impostors, on average")


def check_scorer(kind: type[Scorer], settings: Mapping[str, Any] | None = None) -> None:
    """Train a scorer, store it and read it back, enrol with it, and play calls through it."""
    _require(not issubclass(kind, PromptedScorer), "the kit cannot check a scorer that needs a text")
    model = Model(BUILT_IN)
    try:
        parsed = _settings(kind, settings)
        _require(set(parsed.streams) <= model.streams.keys(), f"its streams must be among {', '.join(model.streams)}")
        ear = Ear(model.recipe.framing, model.gate, {name: model.streams[name] for name in parsed.streams})
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            corpus = _Corpus(ear, Path(folder), stack)
            cohort = (voice[:1] for voice in islice(corpus.voices("cohort"), parsed.cohort))
            trained = train_with_cohort(kind, parsed, ear, corpus, cohort)
            write_arrays(path := Path(folder, "scorer.npz"), trained)
            arrays = parse_arrays(path.read_bytes())
        _check_calls(model, [make_member(_NAME, kind, parsed, ear.streams, arrays)], {_NAME: 1.0})
    except (SpkstreamError, ValueError) as error:
        raise AssertionError(str(error)) from error


def check_stage(kind: type[Stage], settings: Mapping[str, Any] | None = None) -> None:
    """Put a stage into the built-in model, enrol with it, and play calls through it."""
    model = Model(BUILT_IN)
    try:
        model.stages = {_NAME: kind(parsed := _settings(kind, settings))}
        streams = set(getattr(parsed, "streams", ()))
        users = [name for name, found in model.recipe.scorers.items() if streams & set(found["streams"])]
        _require(users or not streams, f"its streams must be among {', '.join(model.streams)}")
        members = [m for m in model.members(getattr(parsed, "scorers", users)) if not m.prompted]
        weights = dict.fromkeys((member.name for member in members), 1.0)
        if issubclass(kind, FusionStage):
            weights = dict.fromkeys(weights, 0.0) | {fused_part(members[0].name, _NAME): 1.0}
        _check_calls(model, members, weights)
    except SpkstreamError as error:
        raise AssertionError(str(error)) from error
