from pathlib import Path
from typing import Annotated, Literal

import typer

from spkstream.cli.model_warnings import print_warnings
from spkstream.cli.options import ClusterOption, JobsOption, ModelOption, ScorerOption, SeedOption


def calibrate(
    manifests: Annotated[list[Path], typer.Argument(help="Your recordings, labelled by speaker and session.")],
    out: Annotated[Path, typer.Option(help="The folder for the calibrated model.")],
    scorer: ScorerOption = None,
    fusion: Annotated[Literal["logistic", "svm", "sum"], typer.Option(help="How to weigh the scorers.")] = "logistic",
    weight: Annotated[list[float] | None, typer.Option(help="With the fusion sum: one for each scorer.")] = None,
    degrade: Annotated[bool, typer.Option("--degrade", help="Also play each call through a random channel.")] = False,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """Fit fusion, calibration and thresholds to your own calls. Voiceprints stay valid."""
    from spkstream.engine.model import Model
    from spkstream.lab import calibrate as lab
    from spkstream.lab.pool import Pool
    from spkstream.lab.speakers import read_speakers

    loaded, speakers = Model(model), read_speakers(manifests)
    lab.require_sessions(speakers)
    with Pool(jobs, cluster) as pool:
        done = lab.calibrate(
            loaded,
            speakers,
            out,
            scorers=scorer or (),
            fusion=fusion,
            weights=weight or (),
            noises=() if degrade else None,
            source=", ".join(manifest.name for manifest in manifests),
            seed=seed,
            pool=pool,
        )
    print_warnings(done)
    chosen = done.members(scorer)
    found = done.calibration([member for member in chosen if not member.prompted] or chosen)
    fused = " + ".join(f"{share:.2f} {name}" for name, share in found.weights.items())
    typer.echo(f"wrote {out}: {fused}; accepts at llr {found.impostors.threshold(0.01):+.2f} for 1 % false accepts")


def register(app: typer.Typer) -> None:
    app.command()(calibrate)
