from typing import Annotated

import typer

from spkstream.cli import study_options as shared
from spkstream.cli.options import ClusterOption, JobsOption, ModelOption, SeedOption


def lattice(
    manifests: shared.TranscribedArgument,
    out: shared.OutOption,
    only: shared.OnlyOption = None,
    enrolment_seconds: Annotated[
        float, typer.Option("--enroll-seconds", min=5, max=300, help="Audio to enrol on.")
    ] = 30,
    test_seconds: Annotated[float, typer.Option(min=1, max=60, help="Audio in a test.")] = 2,
    tests: Annotated[int, typer.Option(min=1, max=1000, help="Tests a speaker.")] = 12,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """Syllable lattices: adaptations, 1-best against lattice, tokens, and fusion with the GMM-UBM."""
    from spkstream.engine.model import Model
    from spkstream.lab.pool import Pool
    from spkstream.lab.speakers import read_speakers
    from spkstream.lab.speakers_chosen import parted
    from spkstream.lab.studies.lattice import Protocol, run

    speakers = parted(read_speakers(manifests), only or ["*"])[1]
    with Pool(jobs, cluster) as pool:
        typer.echo(run(Model(model), speakers, Protocol(enrolment_seconds, test_seconds, tests, seed), out, pool))


def register(app: typer.Typer) -> None:
    app.command()(lattice)
