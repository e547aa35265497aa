"""From manifests to a finished model folder: train, calibrate, write the card."""

from collections.abc import Sequence
from pathlib import Path

from spkstream.engine.model import Model
from spkstream.engine.recipe import Recipe
from spkstream.errors import TrainingError
from spkstream.lab.calibrate import WITHIN_SESSIONS, calibrate, hold_out, require_apart, require_sessions
from spkstream.lab.card import CARD, write_card
from spkstream.lab.manifests import read_manifest
from spkstream.lab.pool import Pool
from spkstream.lab.speakers import read_speakers
from spkstream.lab.speakers_chosen import parted
from spkstream.lab.train import publish, train

_REMEDY = "run `spkstream calibrate` on speakers with several sessions each"


def build_model(
    manifests: Sequence[Path],
    recipe: Recipe,
    out: Path,
    *,
    noise: Path | None = None,
    calibrate_on: Path | None = None,
    base: Model | None = None,
    leave_out: Sequence[str] = (),
    callers: Sequence[str] = (),
    notes: str = "",
    seed: int = 0,
    pool: Pool,
) -> tuple[Model, list[str]]:
    """Return the model, and warnings about its calibration.

    With a `base`, only the recipe's streams and scorers are trained and calibrated, and are added to that model's.
    Speakers who match `leave_out` are not used, and those who match `callers` only calibrate prompted scorers.
    """
    speakers, noises = read_speakers(manifests), read_manifest(noise, need_speaker=False) if noise else []
    speakers, prompted = parted(parted(speakers, leave_out)[0], callers)
    names, warnings = ", ".join(manifest.name for manifest in manifests), []
    if calibrate_on:
        require_sessions(held := read_speakers([calibrate_on]))
        require_apart(speakers, held)
        source = calibrate_on.name
    else:
        speakers, held, real = hold_out(speakers, seed)
        source = f"{names}, held out" + ("" if real else ", with halves of one session standing in for two")
        if held and not real:
            warnings.append(f"{WITHIN_SESSIONS}: {_REMEDY}")
    staged = Model(train(speakers, noises, recipe, out, seed, pool, {"source": names, "notes": notes}, base))
    write_card(staged.folder, staged.description)
    degraded, model = noises if recipe.corpus.degraded else None, staged
    for needs_text in False, True:
        if not (added := [name for name in recipe.scorers if model.member(name).prompted == needs_text]):
            continue
        try:
            if not held:
                raise TrainingError("there are too few speakers to hold some out")
            fused = None if base or needs_text else ()
            options = {"noises": degraded, "callers": prompted, "source": source, "seed": seed, "pool": pool}
            model = calibrate(model, held, model.folder, scorers=fused, also=added, **options)  # type: ignore[arg-type]
        except TrainingError as error:
            if calibrate_on and not needs_text:
                raise
            what = " and ".join(added) if base or needs_text else "the model"
            warnings = [*warnings * needs_text, f"{what} can score but not decide, since {error}: {_REMEDY}"]
    publish(staged.folder, out, [*staged.description.files, CARD])
    return Model(out), warnings
