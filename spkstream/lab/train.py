"""Training a model from a corpus, step by step. A finished step is kept, so a run that was cut short resumes."""

import hashlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from spkstream.acoustic.hmm.languages import read_lexicon
from spkstream.engine.contracts import Arrays
from spkstream.engine.model import Model, make_scorer
from spkstream.engine.model_files import (
    DESCRIPTION,
    Description,
    checksum,
    parse_arrays,
    require_model_folder,
    write_arrays,
    write_description,
)
from spkstream.engine.recipe import Recipe
from spkstream.engine.streams import Ear, Stream
from spkstream.errors import TrainingError
from spkstream.extras import require
from spkstream.frontend.vad import Gate
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.gate import fit_gate, gate_examples
from spkstream.lab.pool import Pool
from spkstream.lab.progress import progress
from spkstream.lab.recordings import Recordings
from spkstream.lab.speakers import Speaker, rng_for
from spkstream.lab.train_hmm import pooled_by_gender, with_hmm
from spkstream.lab.train_scorer import train_scorer
from spkstream.lab.ubm import train_stream
from spkstream.lab.utterance import Utterance

WORK = ".training"


def _train_scorer(name: str, recipe: Recipe, gate: Gate, streams: Mapping[str, Stream], excerpts: Excerpts) -> Arrays:
    kind, settings, streams = make_scorer(name, recipe.scorers[name], streams)
    return train_scorer(name, kind, settings, Ear(recipe.framing, gate, streams), excerpts)


def _fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _stamps(utterances: Sequence[Utterance]) -> str:
    return _fingerprint([(u, stat.st_size, stat.st_mtime_ns) for u in utterances for stat in [u.path.stat()]])


def train(
    speakers: Sequence[Speaker],
    noises: Sequence[Utterance],
    recipe: Recipe,
    out: Path,
    seed: int,
    pool: Pool,
    facts: dict[str, object],
    base: Model | None = None,
) -> Path:
    """Train an uncalibrated model in a folder under `out / WORK`, and return that folder. See `publish`.

    With a `base`, the recipe's streams and scorers are added to that model's, and use its framing and speech detector.
    """
    whole = recipe if base is None else _extended(base.recipe, recipe)
    recipe = recipe.model_copy(update={"framing": whole.framing})
    lexicons = {
        name: read_lexicon(Path(stream.hmm.lexicon), stream.hmm.language)
        for name, stream in recipe.streams.items()
        if stream.hmm and stream.hmm.lexicon
    }
    require("sklearn", extra="lab")
    for name, settings in recipe.scorers.items():
        make_scorer(name, settings, dict.fromkeys(recipe.streams))  # type: ignore[arg-type]  # Only to check the settings.
    require_model_folder(out, WORK)
    if len(speakers) < 2:
        raise TrainingError(f"training needs at least 2 speakers, and the corpus has {len(speakers)}")
    chosen = [
        speakers[i] for i in sorted(rng_for(seed, "speakers").permutation(len(speakers))[: recipe.corpus.speakers])
    ]
    stamps = [_stamps(session) for speaker in chosen for session in speaker.sessions], _stamps(noises)
    work = out / WORK / _fingerprint(stamps, recipe.corpus, seed)
    (out / WORK).mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds speech.
    for stale in {*(out / WORK).iterdir()} - {work}:
        shutil.rmtree(stale)
    (staged := work / "model").mkdir(parents=True, exist_ok=True)

    def step(name: str, depends_on: object, make: Callable[[], Arrays]) -> Arrays:
        kept = work / f"{name}-{_fingerprint(recipe.framing, depends_on, *inputs)}.npz"
        if not kept.exists():
            write_arrays(kept, make())
        shutil.copyfile(kept, staged / f"{name}.npz")
        files[f"{name}.npz"] = checksum(kept)
        return parse_arrays(kept.read_bytes())

    def make_gate() -> Arrays:
        scenes = progress(range(recipe.corpus.gate_scenes), "speech detector")
        return fit_gate(
            *gate_examples(recipe.framing, excerpts.sample(), excerpts.degrade, scenes, rng_for(seed, "gate")), seed
        )._asdict()

    def make_stream(name: str) -> Arrays:
        wanted, rng = recipe.streams[name], rng_for(seed, name)
        stream = train_stream(name, wanted, recipe.framing, gate, excerpts, rng)
        if (wanted.by_gender or wanted.hmm) and excerpts is not recordings:
            recordings.read(chosen, pool)
            recordings.draw(pool)
        if wanted.by_gender:
            stream = pooled_by_gender(stream, Ear(recipe.framing, gate, {name: stream}), recordings, chosen, rng)
        if wanted.hmm:
            stream = with_hmm(stream, wanted.hmm, Ear(recipe.framing, gate, {name: stream}), recordings, chosen, rng)
        return stream.to_arrays()

    files: dict[str, int] = {}
    inputs = [*lexicons.values(), *([base.description.files["gate.npz"]] if base else [])]
    recordings = Recordings(work / "recordings", recipe.corpus, seed, len(chosen), noises)
    has_hmms = all(
        any(recipe.streams[name].hmm for name in found.get("streams", ())) for found in recipe.scorers.values()
    )
    excerpts = recordings if has_hmms else Excerpts(work, recipe.corpus, seed, len(chosen), noises)
    if not (seconds := excerpts.read(chosen, pool)) or not any(samples.any() for samples in excerpts.sample()):
        raise TrainingError("the corpus holds no sound")
    excerpts.draw(pool)
    gate, streams = base.gate if base else Gate(**step("gate", (), make_gate)), {}
    for name, stream in recipe.streams.items():
        streams[name] = Stream.from_arrays(stream, step(f"stream-{name}", stream, partial(make_stream, name)))
    for name, settings in recipe.scorers.items():
        make = partial(_train_scorer, name, recipe, gate, streams, excerpts)
        step(f"scorer-{name}", (recipe.streams, settings), make)
    facts = facts | {"seed": seed, "speakers": len(chosen), "hours": round(seconds / 3600, 2), "noises": len(noises)}
    # Every setting is written down, so that a later change of a scorer's defaults cannot change this model.
    pinned = {
        name: make_scorer(name, found, streams)[1].model_dump(mode="json") for name, found in recipe.scorers.items()
    }
    whole = whole.model_copy(update={"scorers": whole.scorers | pinned})
    description = Description(recipe=whole, files=files, facts=facts)
    if base:
        old = base.description
        for name in old.files.keys() - files.keys():
            shutil.copyfile(base.folder / name, staged / name)
        calibrations = tuple(found for found in old.calibrations if not found.scorers & recipe.scorers.keys())
        earlier = [added for added in old.facts.get("extensions", ()) if set(added["scorers"]) - recipe.scorers.keys()]
        facts = old.facts | {"extensions": [*earlier, facts | {"scorers": [*recipe.scorers]}]}
        description = Description(recipe=whole, files=old.files | files, calibrations=calibrations, facts=facts)
    write_description(staged, description)
    return staged


def _extended(base: Recipe, added: Recipe) -> Recipe:
    """Streams and scorers of the same name are replaced."""
    for name, settings in base.scorers.items():
        if name not in added.scorers and (shared := set(settings.get("streams", ())) & added.streams.keys()):
            raise TrainingError(f"the stream {shared.pop()!r} cannot be replaced, since the model's {name} uses it")
    return base.model_copy(update={"streams": base.streams | added.streams, "scorers": base.scorers | added.scorers})


def publish(staged: Path, out: Path, names: Sequence[str]) -> None:
    """Move a finished model's files into `out`, and drop the training's work."""
    for old in {*out.glob("stream-*.npz"), *out.glob("scorer-*.npz")} - {out / name for name in names}:
        old.unlink()
    for name in [*names, DESCRIPTION]:
        (staged / name).replace(out / name)
    shutil.rmtree(out / WORK)
