from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.cluster_option import ClusterOption
from spkstream.cli.options import JobsOption, ModelOption, SeedOption

ManifestArgument = Annotated[
    Path, typer.Argument(help="The speakers to test: a table, Kaldi or lhotse data, or folders.")
]
OutOption = Annotated[Path, typer.Option("--out", help="The folder for the report, its tables and its plots.")]
BackgroundOption = Annotated[
    Path | None, typer.Option("--background", help="Other speakers to train on. Default: half of the manifest's.")
]
ChangesOption = Annotated[
    list[str] | None, typer.Option("--set", help="Change the study's preset, as with `train --set`.")
]
NoiseOption = Annotated[
    Path | None, typer.Option("--noise", help="A manifest of noises with a `kind` column. Default: synthetic noise.")
]
EnrolmentOption = Annotated[int, typer.Option("--enroll-seconds", min=4, max=300, help="The most to enrol on.")]
TestOption = Annotated[int, typer.Option("--test-seconds", min=2, max=60, help="The longest test.")]
TestsOption = Annotated[int, typer.Option("--tests", min=1, max=50, help="The most tests a speaker and condition.")]
SpeakersOption = Annotated[int, typer.Option("--speakers", min=5, max=500, help="The most speakers to test.")]


def mismatch(
    manifest: ManifestArgument,
    out: OutOption,
    model: ModelOption = None,
    baseline: Annotated[
        Path | None, typer.Option(help="A model trained with `--preset mismatch`. Default: train one.")
    ] = None,
    background: BackgroundOption = None,
    changes: ChangesOption = None,
    factors: Annotated[
        list[str] | None,
        typer.Option(
            "--factor", help="sensor, style, language, environment or other. Default: all that can be studied."
        ),
    ] = None,
    noise: NoiseOption = None,
    enrolment: EnrolmentOption = 60,
    test: TestOption = 10,
    tests: TestsOption = 6,
    speakers: SpeakersOption = 100,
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
