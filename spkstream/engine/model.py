"""A trained model: the front end, its scorers with their cohorts, and their calibrations."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from spkstream.acoustic.packed import Packed, from_nibbles, pack, packed_width
from spkstream.decision.calibration import Calibration, Cascade
from spkstream.decision.normalise import normalise
from spkstream.engine.channels import ChannelMap, mismatch
from spkstream.engine.contracts import Arrays, PromptedScorer, Scorer, ScorerSettings, SimpleScorer
from spkstream.engine.faults import blame
from spkstream.engine.model_files import parse_arrays, read_checked, read_description
from spkstream.engine.plugins import registry
from spkstream.engine.stages import Stage
from spkstream.engine.staging import with_fusion
from spkstream.engine.streams import Ear, Stream
from spkstream.errors import ModelError, SettingsError
from spkstream.frontend.vad import OPEN_GATE, Gate

BUILT_IN = Path(__file__).parents[1] / "model"


@dataclass(frozen=True)
class Member:
    """A scorer with its cohort of voiceprints."""

    name: str
    scorer: Scorer
    cohort: Packed
    channels: ChannelMap | None = None

    @property
    def searches(self) -> bool:
        """Whether its score is an inner product, so that it can search many voiceprints."""
        return self.scorer.embeds and not self.scorer.tally_size

    @property
    def prompted(self) -> bool:
        """Whether it needs a text."""
        return isinstance(self.scorer, PromptedScorer)

    @property
    def simple(self) -> bool:
        """Whether it runs in the side pool."""
        return isinstance(self.scorer, SimpleScorer)

    @property
    def label(self) -> str:
        return f"the scorer {self.name}"

    def normalised(self, raw: np.ndarray, test: np.ndarray, enrolled: np.ndarray) -> np.ndarray:
        """As `normalise`, with what the two channels do to a stranger's score taken out."""
        scores = normalise(raw, self.scorer.settings.normalise, test, enrolled)
        if self.channels:
            scores += self.scorer.settings.mismatch * mismatch(test, enrolled) - self.channels.lift(test, enrolled)
        return scores

    @cached_property
    def cohort_prints(self) -> np.ndarray:
        return self.cohort.unpack()[:, : self.scorer.print_size]


def make_member(
    name: str, kind: type[Scorer], settings: ScorerSettings, streams: Mapping[str, Stream], arrays: Arrays
) -> Member:
    """From the arrays that training gave. A cohort that the scorer made itself comes before the usual one."""
    cohort = Packed(arrays.pop("cohort.values"), arrays.pop("cohort.scales"))
    cohort = from_nibbles(cohort) if cohort.values.dtype == np.uint8 else cohort
    channels, scorer = ChannelMap.taken_from(arrays, cohort.values.shape[-1]), kind(settings, streams, arrays)
    if cohort.values.shape != (len(cohort.scales), packed_width(scorer.print_size)) or cohort.values.dtype != np.int8:
        raise ValueError("the cohort has the wrong shape")
    return Member(name, scorer, pack(arrays["cohort"]) if "cohort" in arrays else cohort, channels)


def make_stage(name: str, settings: Mapping[str, object], streams: Mapping[str, Stream]) -> Stage:
    kind = registry().stage(name)
    parsed = kind.Settings.parse(settings, f"stage {name}")
    if unknown := set(getattr(parsed, "streams", ())) - streams.keys():
        raise SettingsError(f"stage {name}: there is no stream named {unknown.pop()!r}")
    try:
        return kind(parsed)
    except Exception as error:
        raise blame(f"the stage {name}", error) from error


def streams_of(members: Iterable[Member]) -> dict[str, Stream]:
    return {name: stream for member in members for name, stream in member.scorer.streams.items()}


def make_scorer(
    name: str, settings: Mapping[str, object], streams: Mapping[str, Stream]
) -> tuple[type[Scorer], ScorerSettings, dict[str, Stream]]:
    """Return a scorer's class, its validated settings, and the streams that it asks for."""
    kind = registry().scorer(name)
    parsed = kind.Settings.parse(settings, f"scorer {name}")
    if unknown := set(parsed.streams) - streams.keys():
        raise SettingsError(f"scorer {name}: there is no stream named {unknown.pop()!r}")
    return kind, parsed, {stream: streams[stream] for stream in parsed.streams}


def model_folder(given: str | os.PathLike[str] | None) -> Path:
    """None is `SPKSTREAM_MODEL`, or else the built-in model."""
    return Path(given or os.environ.get("SPKSTREAM_MODEL") or BUILT_IN)


class Model:
    """A `model_folder`, read and checked."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = model_folder(folder)
        self.description = read_description(self.folder)
        self.id, self.recipe = self.description.id, self.description.recipe
        names = ["gate.npz", *map("stream-{}.npz".format, self.recipe.streams)]
        names += map("scorer-{}.npz".format, self.recipe.scorers)
        self._files = {name: read_checked(self.folder / name, self.description.files.get(name, -1)) for name in names}
        with self._arrays("gate.npz") as arrays:
            self.gate = Gate(arrays["hidden"], arrays["output"])
            if [(a.shape, a.dtype) for a in self.gate] != [(a.shape, a.dtype) for a in OPEN_GATE]:
                raise ValueError("the gate has the wrong shape")
        self.streams: dict[str, Stream] = {}
        for name, recipe in self.recipe.streams.items():
            with self._arrays(f"stream-{name}.npz") as arrays:
                self.streams[name] = Stream.from_arrays(recipe, arrays)
        self.stages = {name: make_stage(name, found, self.streams) for name, found in self.recipe.stages.items()}
        self.member: Callable[[str], Member] = cache(self._load_member)

    @contextmanager
    def _arrays(self, name: str) -> Iterator[Arrays]:
        try:
            yield parse_arrays(self._files[name])
        except (ValueError, KeyError, SettingsError) as error:
            raise ModelError(f"the model file {self.folder / name} is damaged: {error}") from error

    def _load_member(self, name: str) -> Member:
        if name not in self.recipe.scorers:
            raise ModelError(f"the model has no scorer named {name!r}; it has {', '.join(self.recipe.scorers)}")
        with self._arrays(f"scorer-{name}.npz") as arrays:
            return make_member(name, *make_scorer(name, self.recipe.scorers[name], self.streams), arrays)

    def members(self, names: Iterable[str] | None = None) -> list[Member]:
        """These scorers, or the default ones."""
        return [self.member(name) for name in dict.fromkeys(names or self.recipe.default)]

    @cached_property
    def searcher(self) -> Member | None:
        """The scorer that searches watchlists: the first default one that can."""
        return next((member for member in self.members() if member.searches), None)

    @cached_property
    def prompted(self) -> Member | None:
        """The scorer that decides calls with a text."""
        for name in self.recipe.scorers:
            if (plugin := registry().owner("scorers", name)) and issubclass(plugin.scorers[name], PromptedScorer):
                return self.member(name)
        return None

    def cascade(self) -> tuple[Member, Cascade] | None:
        """The second stage of the default scorers, if they have one."""
        if (name := self.recipe.second) is None or name in self.recipe.default:
            return None
        if (cascade := self.calibration(self.members()).cascade) is None:
            raise ModelError(
                f"the model has no calibration for its cascade into {name}, so it cannot decide: "
                "run `spkstream add` on it with no --config, or name the scorers to use"
            )
        return self.member(name), cascade

    def ear(self, members: Iterable[Member]) -> Ear:
        """Prompted scorers alone hear all that is loud enough: the gate may miss a word, and the words show speech."""
        members = [*members]
        if members and all(member.prompted for member in members):
            return Ear(self.recipe.framing, OPEN_GATE, streams_of(members))
        samples = any(not member.scorer.streams for member in members)
        return Ear(self.recipe.framing, self.gate, streams_of(members), self.stages, samples=samples)

    def find_calibration(self, members: Iterable[Member]) -> Calibration | None:
        names = {member.name for member in members}
        fitted = (found for found in self.description.calibrations if found.scorers == names)
        return next((with_fusion(found, self.stages) for found in fitted), None)

    def calibration(self, members: list[Member]) -> Calibration:
        if (found := self.find_calibration(members)) is None:
            names = " + ".join(member.name for member in members)
            raise ModelError(
                f"the model has no calibration for {names}, so it cannot decide: run `spkstream calibrate`"
            )
        return found
