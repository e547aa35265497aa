from typing import Annotated

import typer

from spkstream.cli import study_options as shared
from spkstream.cli.options import ClusterOption, JobsOption, SeedOption


def variational(
    manifest: shared.ManifestArgument,
    out: shared.OutOption,
    changes: shared.ChangesOption = None,
    noise: shared.NoiseOption = None,
    p_target: Annotated[float, typer.Option(help="The prior of a target in the detection cost.")] = 0.01,
    enrolment: shared.EnrolmentOption = 30,
    test: shared.TestOption = 3,
    tests: shared.TestsOption = 6,
    speakers: shared.SpeakersOption = 50,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
) -> None:
    """Compare EM with variational EM, for a mixture a speaker."""
    from spkstream.lab.metrics import Costs
    from spkstream.lab.pool import Pool
    from spkstream.lab.studies.mismatch_splits import Sizes
    from spkstream.lab.studies.variational import study_variational

    sizes = Sizes(enrolment, test, tests, speakers)
    with Pool(jobs, cluster) as pool:
        report = study_variational(
            manifest, out, sizes, changes=changes or (), noise=noise, costs=Costs(p_target), seed=seed, pool=pool
        )
    typer.echo(report.text)


def register(app: typer.Typer) -> None:
    app.command()(variational)
