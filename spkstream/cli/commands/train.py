from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.model_warnings import print_warnings
from spkstream.cli.options import CalibrateOnOption, ClusterOption, JobsOption, NoiseOption, SeedOption


def train(
    manifests: Annotated[list[Path], typer.Argument(help="Tables, Kaldi or lhotse data, or folders of speakers.")],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    preset: Annotated[
        str | None, typer.Option(help="default, hmm, mandarin, mismatch, variational, lattice or vtln.")
    ] = None,
    extend: Annotated[
        str | None,
        typer.Option(help="A model folder, or built-in: train only the preset (by default hmm), and add it to that."),
    ] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="Change the preset: streams.a.gaussians=128.")
    ] = None,
    noise: NoiseOption = None,
    calibrate_on: CalibrateOnOption = None,
    leave_out: Annotated[list[str] | None, typer.Option(help="Speakers not to use, such as 'test-*'.")] = None,
    phrases_of: Annotated[
        list[str] | None, typer.Option(help="Speakers not to train on, but to calibrate `phrase` on too.")
    ] = None,
    notes: Annotated[Path | None, typer.Option(help="Markdown for the model card, such as credits.")] = None,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
) -> None:
    """Train and calibrate a model. Run the same command again to resume."""
    from spkstream.engine.model import BUILT_IN, Model
    from spkstream.lab.build import build_model
    from spkstream.lab.pool import Pool
    from spkstream.lab.presets import recipe_for

    recipe = recipe_for(preset or ("hmm" if extend else "default"), changes or ())
    base = Model(BUILT_IN if extend == "built-in" else extend) if extend else None
    text = notes.read_text("utf-8-sig", "replace") if notes else ""
    with Pool(jobs, cluster) as pool:
        model, warnings = build_model(
            manifests,
            recipe,
            out,
            noise=noise,
            calibrate_on=calibrate_on,
            base=base,
            leave_out=leave_out or (),
            callers=phrases_of or (),
            notes=text,
            seed=seed,
            pool=pool,
        )
    print_warnings(model, warnings)
    typer.echo(f"wrote model {model.id} to {out}")


def register(app: typer.Typer) -> None:
    app.command()(train)
