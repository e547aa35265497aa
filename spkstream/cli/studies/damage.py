from typing import Annotated

import typer

from spkstream.cli import study_options as shared
from spkstream.cli.options import ClusterOption, JobsOption, SeedOption


def damage(
    manifest: shared.ManifestArgument,
    out: shared.OutOption,
    background: shared.BackgroundOption = None,
    changes: shared.ChangesOption = None,
    kinds: Annotated[
        list[str] | None, typer.Option("--kind", help="room, noise, handset, codec or loss. Default: each in turn.")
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
    """Leave each kind of damage out of training, and test under it."""
    from spkstream.lab.pool import Pool
    from spkstream.lab.studies.damage import study_damage
    from spkstream.lab.studies.mismatch_splits import Sizes

    with Pool(jobs, cluster) as pool:
        report = study_damage(
            manifest,
            out,
            Sizes(enrolment, test, tests, speakers),
            background=background,
            changes=changes or (),
            kinds=[kind.lower() for kind in kinds or ()],
            noise=noise,
            seed=seed,
            pool=pool,
        )
    typer.echo(report.text)


def register(app: typer.Typer) -> None:
    app.command()(damage)
