"""Adding plugins' scorers and stages to a trained model, and calibrating the result."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from spkstream.decision.calibration import Handover
from spkstream.engine.contracts import PromptedScorer, SimpleScorer
from spkstream.engine.faults import blame
from spkstream.engine.model import Model, make_scorer, make_stage
from spkstream.engine.model_files import checksum, require_model_folder, write_arrays, write_description
from spkstream.engine.plugins import registry
from spkstream.engine.recipe import CorpusRecipe, Name, Recipe
from spkstream.engine.stages import FusionStage, LatticeStage
from spkstream.engine.staging import of_kind
from spkstream.engine.streams import Ear
from spkstream.errors import SettingsError, SpkstreamError, TrainingError
from spkstream.extras import require
from spkstream.lab.calibrate import WITHIN_SESSIONS, calibrate, channels, hold_out, require_apart, require_sessions
from spkstream.lab.card import CARD, write_card
from spkstream.lab.cascade import fit_default, rehearse_default
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.fitting import fit_calibration
from spkstream.lab.pool import Pool
from spkstream.lab.rehearsal import Rehearsed
from spkstream.lab.speakers import Speaker, rng_for
from spkstream.lab.train import WORK, publish
from spkstream.lab.train_scorer import train_scorer
from spkstream.lab.utterance import Utterance
from spkstream.settings import read_toml

_CORPUS = {"speakers": 1000, "seconds": 48, "examples": 1, "speeds": (1.0,)}


class Additions(Handover):
    """The TOML file of `spkstream add`."""

    scorers: dict[Name, dict[str, Any]] = {}  # noqa: RUF012
    stages: dict[Name, dict[str, Any]] = {}  # noqa: RUF012
    default: tuple[Name, ...] | None = Field(None, min_length=1)
    second: Name | None = None
    corpus: dict[str, Any] = {}  # noqa: RUF012
    """Changes to how the corpus is sampled and degraded for the new scorers."""


def read_additions(file: Path) -> Additions:
    return Additions.parse(read_toml(file), str(file))


def _handover(base: Model, additions: Additions) -> Handover:
    """What is not set stays as the model has it."""
    old = next((found.cascade.handover for found in base.description.calibrations if found.cascade), Handover())
    return old.model_copy(update=additions.model_dump(include={*Handover.model_fields}, exclude_unset=True))


def recipe_with(base: Model, additions: Additions) -> Recipe:
    """Check every setting, and write each one down, so that a later change of a default cannot change the model."""
    old, second = base.recipe, additions.second or base.recipe.second
    scorers = dict(old.scorers)
    for name, settings in additions.scorers.items():
        if issubclass(kind := registry().scorer(name), PromptedScorer):
            raise SettingsError(f"{name} needs a text, and is added with `spkstream train --extend`")
        once = {"windows": False} if name == second and issubclass(kind, SimpleScorer) else {}
        scorers[name] = make_scorer(name, settings | once, base.streams)[1].model_dump(mode="json")
    stages = {name: make_stage(name, found, base.streams) for name, found in (old.stages | additions.stages).items()}
    default = additions.default or old.default
    for name in [*default, *filter(None, [second])]:
        if name not in scorers:
            raise SettingsError(f"the model has no scorer named {name!r}; add it with a table [scorers.{name}]")
        if issubclass(registry().scorer(name), PromptedScorer):
            raise SettingsError(f"{name} needs a text, so it cannot be fused")
    simple = {name for name in [*default, second] if name and issubclass(registry().scorer(name), SimpleScorer)}
    if second and (second in default or simple != {second}):
        raise SettingsError("in a cascade, `second` must be a simple scorer, and the `default` scorers batched ones")
    if second:  # Otherwise calibration would let it hear speech that comes after a live call has asked it.
        scorers[second] = scorers[second] | {"span": min(scorers[second]["span"], _handover(base, additions).wait)}
    if len(of_kind(stages, FusionStage)) > 1:
        raise SettingsError("a model can have only one fusion stage")
    for name, stage in of_kind(stages, LatticeStage).items():
        for scorer in stage.settings.scorers:
            if scorer not in scorers or not registry().scorer(scorer).tally_size:
                raise SettingsError(f"stage {name}: the model has no scorer named {scorer!r} that has a listener")
    pinned = {name: stage.settings.model_dump(mode="json") for name, stage in stages.items()}
    return old.model_copy(update={"scorers": scorers, "stages": pinned, "default": default, "second": second})


def train_additions(
    base: Model,
    additions: Additions,
    speakers: Sequence[Speaker],
    noises: Sequence[Utterance],
    work: Path,
    seed: int,
    pool: Pool,
) -> Model:
    """Write the model with its new scorers trained, under `work`. Calibrations that no longer hold are left out."""
    recipe, old = recipe_with(base, additions), base.description
    corpus = CorpusRecipe.parse(recipe.corpus.model_dump() | _CORPUS | additions.corpus, "corpus")
    stages = {name: make_stage(name, settings, base.streams) for name, settings in recipe.stages.items()}
    (folder := work / "model").mkdir(parents=True)
    for name in old.files:
        shutil.copyfile(base.folder / name, folder / name)
    chosen = [speakers[i] for i in sorted(rng_for(seed, "speakers").permutation(len(speakers))[: corpus.speakers])]
    files, excerpts = dict(old.files), Excerpts(work, corpus, seed, len(chosen), noises)
    facts = old.facts
    if additions.scorers:
        if not (seconds := excerpts.read(chosen, pool)):
            raise TrainingError("the corpus holds no sound")
        excerpts.draw(pool)
        added = {"scorers": [*additions.scorers], "hours": round(seconds / 3600, 2), "speakers": len(chosen)}
        facts = facts | {"extensions": [*facts.get("extensions", ()), added | {"source": "the corpus given to `add`"}]}
    for name in additions.scorers:
        kind, settings, streams = make_scorer(name, recipe.scorers[name], base.streams)
        ear = Ear(recipe.framing, base.gate, streams, stages)
        try:
            arrays = train_scorer(name, kind, settings, ear, excerpts)
        except SpkstreamError:
            raise
        except Exception as error:
            raise blame(f"the scorer {name}", error) from error
        write_arrays(path := folder / f"scorer-{name}.npz", arrays)
        files[path.name] = checksum(path)
    stale = {*additions.scorers}
    if recipe.stages != base.recipe.stages:
        stale = recipe.scorers.keys() - {base.prompted.name if base.prompted else ""}
    kept = tuple(found.model_copy(update={"cascade": None}) for found in old.calibrations if not found.scorers & stale)
    changes = {"recipe": recipe, "files": files, "calibrations": kept, "facts": facts}
    write_description(folder, old.model_copy(update=changes))
    return Model(folder)


def calibrate_default(model: Model, calls: Rehearsed, handover: Handover, about: dict[str, Any]) -> Model:
    """Write into the model's folder the calibrations of its default scorers: each alone, and all together."""
    default, old = model.recipe.default, model.description
    alone = [fit_calibration(calls, {name: column}) for column, name in enumerate(default) if len(default) > 1]
    fitted = [*alone, fit_default(model, calls, handover)]
    kept = [found for found in old.calibrations if all(found.scorers != new.scorers for new in fitted)]
    counts = {"true calls": int(calls.is_target.sum()), "impostor calls": int((~calls.is_target).sum())}
    facts = old.facts | {"calibration": about | counts | {"degraded": bool(calls.degraded.any())}}
    write_description(model.folder, old.model_copy(update={"calibrations": (*kept, *fitted), "facts": facts}))
    return Model(model.folder)


def add(
    base: Model,
    additions: Additions,
    speakers: Sequence[Speaker],
    out: Path,
    *,
    held: Sequence[Speaker] = (),
    noises: Sequence[Utterance] = (),
    degrade: bool = True,
    source: str = "",
    seed: int = 0,
    pool: Pool,
) -> tuple[Model, list[str]]:
    """Return the new model, and warnings. It is calibrated on `held`, or else on speakers kept out of its training."""
    require("sklearn", extra="lab")
    recipe_with(base, additions)
    require_model_folder(out, WORK)
    real = True
    if not held and additions.scorers:
        speakers, held, real = hold_out(speakers, seed)
        if not held:
            raise TrainingError(f"{len(speakers)} speakers are too few to train on some and calibrate on others")
    else:
        require_sessions(held := held or speakers)
        if additions.scorers:
            require_apart(speakers, held)
    shutil.rmtree(work := out / WORK, ignore_errors=True)
    work.mkdir(mode=0o700, parents=True)  # It holds speech.
    try:
        model = train_additions(base, additions, speakers, noises, work, seed, pool)
        recipe = model.recipe
        if recipe.second or not additions.scorers or additions.default or not model.find_calibration(model.members()):
            calls = rehearse_default(model, held, channels(model, held, noises) if degrade else None, seed, pool)
            about = {"source": source, "speakers": len(held)}
            model = calibrate_default(model, calls, _handover(base, additions), about)
        if others := [name for name in additions.scorers if name not in (*recipe.default, recipe.second)]:
            sounds = noises if degrade else None
            model = calibrate(model, held, model.folder, scorers=None, also=others, noises=sounds, seed=seed, pool=pool)
        write_card(model.folder, model.description)
        publish(model.folder, out, [*model.description.files, CARD])
    finally:
        shutil.rmtree(work, ignore_errors=True)
    warnings = [] if real else [WITHIN_SESSIONS]
    after = Model(out)
    if lost := [c for c in base.description.calibrations if not after.find_calibration(after.members(c.scorers))]:
        names = ", ".join(" + ".join(sorted(found.scorers)) for found in lost)
        warnings.append(f"these need `spkstream calibrate` before they can decide again: {names}")
    return after, warnings
