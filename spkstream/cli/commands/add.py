"""`spkstream add` and `spkstream onnx`: put plugins' scorers and stages into a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spkstream.cli.model_warnings import print_warnings
from spkstream.cli.options import CalibrateOnOption, ClusterOption, JobsOption, ModelOption, NoiseOption, SeedOption

if TYPE_CHECKING:
    from spkstream.lab.additions import Additions

Corpora = Annotated[list[Path], typer.Argument(help="Manifests labelled by speaker and session, or LibriSpeech.")]
Out = Annotated[Path, typer.Option(help="The folder for the new model.")]
Degrade = Annotated[bool, typer.Option(help="Also calibrate on each call through a random channel.")]


def register(app: typer.Typer) -> None:
    app.command()(add)
    app.command()(onnx)


def add(
    corpora: Corpora,
    out: Out,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML that says what to add. With none, only calibrate.")
    ] = None,
    calibrate_on: CalibrateOnOption = None,
    noise: NoiseOption = None,
    degrade: Degrade = True,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """Add plugins' scorers and stages to a model, and calibrate it."""
    from spkstream.lab.additions import Additions, read_additions

    additions = read_additions(config) if config else Additions.parse({})
    _run(additions, corpora, out, calibrate_on, noise, degrade, seed, jobs, cluster, model)


def onnx(
    network: Annotated[
        str, typer.Argument(help="campplus, wespeaker-resnet34, the hub's OWNER/REPOSITORY[/FILE], or a folder.")
    ],
    corpora: Corpora,
    out: Out,
    front_end: Annotated[str | None, typer.Option(help="wespeaker or 3d-speaker. Default: as the file says.")] = None,
    span: Annotated[float | None, typer.Option(help="The seconds of speech that it hears. Default: 10.")] = None,
    int8: Annotated[bool, typer.Option(help="Run its convolutions in 8 bits, which is quicker.")] = True,
    wait: Annotated[
        float | None, typer.Option(help="The seconds of speech after which a call in doubt goes to it. Default: 16.")
    ] = None,
    first_share: Annotated[
        float | None, typer.Option(help="The cheap stage's share of the false-accept rate by then. Default: 0.8.")
    ] = None,
    calibrate_on: CalibrateOnOption = None,
    noise: NoiseOption = None,
    degrade: Degrade = True,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """Fetch a neural speaker model, and ready it as the second stage of a cascade."""
    from spkstream.extras import require
    from spkstream.lab.additions import Additions

    require("onnxruntime.quantization", extra="onnx")
    settings = {"source": network, "front_end": front_end, "int8": int8} | ({} if span is None else {"span": span})
    values = {"scorers": {"onnx": settings}, "second": "onnx", "wait": wait, "first_share": first_share}
    additions = Additions.parse({name: value for name, value in values.items() if value is not None}, "options")
    _run(additions, corpora, out, calibrate_on, noise, degrade, seed, jobs, cluster, model)


def _run(
    additions: "Additions",
    corpora: list[Path],
    out: Path,
    calibrate_on: Path | None,
    noise: Path | None,
    degrade: bool,
    seed: int,
    jobs: int,
    cluster: str | None,
    model: Path | None,
) -> None:
    from spkstream.engine.model import Model
    from spkstream.lab import additions as lab
    from spkstream.lab.manifests import read_manifest
    from spkstream.lab.pool import Pool
    from spkstream.lab.speakers import read_speakers

    with Pool(jobs, cluster) as pool:
        done, warnings = lab.add(
            Model(model),
            additions,
            read_speakers(corpora),
            out,
            held=read_speakers([calibrate_on] if calibrate_on else []),
            noises=read_manifest(noise, need_speaker=False) if noise else (),
            degrade=degrade,
            source=", ".join(path.name for path in ([calibrate_on] if calibrate_on else corpora)),
            seed=seed,
            pool=pool,
        )
    print_warnings(done, warnings)
    then = f", and then {done.recipe.second} for calls in doubt" if done.recipe.second else ""
    typer.echo(f"wrote model {done.id} to {out}; by default it uses {' + '.join(done.recipe.default)}{then}")
