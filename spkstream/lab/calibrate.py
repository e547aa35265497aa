"""Calibrating a model on labelled recordings of speakers that it has not heard."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spkstream.audio import RATE
from spkstream.audio.degrade import Degrader
from spkstream.decision.calibration import Calibration
from spkstream.engine.model import Model
from spkstream.engine.model_files import require_model_folder, write_description
from spkstream.errors import SettingsError, TrainingError
from spkstream.extras import require
from spkstream.lab.card import write_card
from spkstream.lab.fitting import Fusion, fit_calibration
from spkstream.lab.phrases import calibrate_prompted
from spkstream.lab.pool import Pool
from spkstream.lab.rehearsal import rehearse_channels
from spkstream.lab.speakers import Speaker, degrader, read_seconds, rng_for
from spkstream.lab.utterance import Utterance

LEAST_SPEAKERS = 5
"""With several sessions each."""
_LEAST_HELD_OUT, _MOST_HELD_OUT = 3, 60
_TALKERS = 40
WITHIN_SESSIONS = "calibrated within single sessions, so true callers will score lower than it expects"


def require_sessions(speakers: Sequence[Speaker]) -> None:
    if (count := sum(len(speaker.sessions) > 1 for speaker in speakers)) < LEAST_SPEAKERS:
        raise TrainingError(
            f"calibration needs at least {LEAST_SPEAKERS} speakers with several sessions each, "
            f"and this set has {count}: "
            "a voice matches itself too well within one recording. Give the manifest a `session` column, or give each "
            "speaker's folder a folder a session"
        )


def require_apart(training: Sequence[Speaker], held: Sequence[Speaker]) -> None:
    if both := {speaker.name for speaker in training} & {speaker.name for speaker in held}:
        raise TrainingError(f"{min(both)!r} is in the calibration set too, which would make the model over-confident")


def _halved(speaker: Speaker) -> Speaker:
    """Two halves of a speaker's one session stand in for two sessions."""
    if len(speaker.sessions) > 1:
        return speaker
    [session] = speaker.sessions
    if len(session) == 1:
        middle = session[0].start + read_seconds(session, 400).size / RATE / 2
        session = replace(session[0], end=middle), replace(session[0], start=middle)
    return replace(speaker, sessions=(session[: len(session) // 2], session[len(session) // 2 :]))


def hold_out(speakers: Sequence[Speaker], seed: int) -> tuple[list[Speaker], list[Speaker], bool]:
    """Split a corpus into speakers to train on and to calibrate on, and say whether the latter's sessions are real."""
    if len(speakers) < 2 * _LEAST_HELD_OUT:
        return [*speakers], [], False
    shuffled = [speakers[i] for i in rng_for(seed, "held out").permutation(len(speakers))]
    shuffled.sort(key=lambda speaker: (len(speaker.sessions) < 2, len(speaker.sessions[0]) < 2))
    held = shuffled[: min(max(len(speakers) // 6, _LEAST_HELD_OUT), _MOST_HELD_OUT)]
    real, names = (
        sum(len(speaker.sessions) > 1 for speaker in held) >= LEAST_SPEAKERS,
        {speaker.name for speaker in held},
    )
    return [s for s in speakers if s.name not in names], held if real else [*map(_halved, held)], real


def channels(model: Model, speakers: Sequence[Speaker], noises: Sequence[Utterance]) -> Degrader:
    """Random channels as in the model's training, with babble made from these speakers."""
    return degrader(model.recipe.corpus, [read_seconds(s.sessions[0], 10) for s in speakers[:_TALKERS]], noises)


def calibrate(
    model: Model,
    speakers: Sequence[Speaker],
    out: Path,
    *,
    scorers: Sequence[str] | None = (),
    also: Sequence[str] = (),
    fusion: Fusion = "logistic",
    weights: Sequence[float] = (),
    noises: Sequence[Utterance] | None = None,
    callers: Sequence[Speaker] = (),
    source: str = "",
    seed: int = 0,
    pool: Pool,
) -> Model:
    """Write to `out` the model with `scorers` as its default fusion, calibrated; and each of them and `also`, alone.

    Unless `noises` is None, each call is also played through a random channel. A prompted scorer is never fused,
    and is calibrated on the speakers' transcribed recordings and on those of `callers`. If `scorers` is None, or has
    only prompted ones, the default fusion stays as it is.
    """
    wanted = [] if scorers is None else model.members(scorers)
    fused = [member.name for member in wanted if not member.prompted]
    prompted = [name for name in dict.fromkeys([*(scorers or ()), *also]) if model.member(name).prompted]
    if weights and (fusion != "sum" or len(weights) != len(fused) or not any(weights)):
        raise SettingsError("weights go with the fusion `sum`: one for each scorer, and not all zero")
    require("sklearn", extra="lab")
    require_model_folder(out)
    degrade = None if noises is None else channels(model, speakers, noises)
    fitted: list[Calibration] = []
    facts = model.description.facts
    if fused:
        calls = rehearse_channels(model.folder, fused, speakers, degrade, seed, pool)
        fitted += [fit_calibration(calls, {name: column}) for column, name in enumerate(fused)]
        counts = {"true calls": int(calls.is_target.sum()), "impostor calls": int((~calls.is_target).sum())}
        about = {"source": source, "speakers": len(speakers), "degraded": noises is not None}
        facts = facts | {"calibration": about | counts}
    if len(fused) > 1:
        fitted.append(fit_calibration(calls, {name: column for column, name in enumerate(fused)}, fusion, weights))
    if others := [
        name for name in also if name not in fused + prompted
    ]:  # Each claim costs these a pass over the frames.
        fewer = rehearse_channels(model.folder, others, speakers, degrade, seed, pool, thorough=False)
        fitted += [fit_calibration(fewer, {name: column}) for column, name in enumerate(others)]
    fitted += [calibrate_prompted(model, name, [*callers, *speakers], degrade, seed, pool) for name in prompted]
    fresh = [calibration.scorers for calibration in fitted]
    kept = [old for old in model.description.calibrations if old.scorers not in fresh]
    recipe = model.recipe.model_copy(update={"default": tuple(fused) or model.recipe.default})
    description = model.description.model_copy(
        update={"calibrations": (*kept, *fitted), "recipe": recipe, "facts": facts}
    )
    out.mkdir(parents=True, exist_ok=True)
    if not out.samefile(model.folder):
        for name in description.files:
            shutil.copyfile(model.folder / name, out / name)
    write_description(out, description)
    write_card(out, description)
    return Model(out)
