from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli import study_options as shared
from spkstream.cli.options import ClusterOption, JobsOption, ModelOption, SeedOption


def mismatch(
    manifest: shared.ManifestArgument,
    out: shared.OutOption,
    model: ModelOption = None,
    baseline: Annotated[
        Path | None, typer.Option(help="A model trained with `--preset mismatch`. Default: train one.")
    ] = None,
    background: shared.BackgroundOption = None,
    changes: shared.ChangesOption = None,
    factors: Annotated[
        list[str] | None,
        typer.Option(
            "--factor", help="sensor, style, language, environment or other. Default: all that can be studied."
        ),
    ] = None,
    noise: shared.NoiseOption = None,
    enrolment: shared.EnrolmentOption = 60,
    test: shared.TestOption = 10,
    tests: shared.TestsOption = 6,
    speakers: shared.SpeakersOption = 100,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
) -> None:
    """Enrol in one condition and test in another, with and without our remedies."""
    from spkstream.engine.model import Model
    from spkstream.lab.pool import Pool
    from spkstream.lab.studies.mismatch import study_mismatch
    from spkstream.lab.studies.mismatch_splits import Sizes

    with Pool(jobs, cluster) as pool:
        report = study_mismatch(
            manifest,
            out,
            Sizes(enrolment, test, tests, speakers),
            model=Model(model),
            baseline=Model(baseline) if baseline else None,
            background=background,
            changes=changes or (),
            factors=[factor.lower() for factor in factors or ()],
            noise=noise,
            seed=seed,
            pool=pool,
        )
    typer.echo(report.text)


def register(app: typer.Typer) -> None:
    app.command()(mismatch)
