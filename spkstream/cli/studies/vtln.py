from typing import Annotated

import typer

from spkstream.cli import study_options as shared
from spkstream.cli.options import ClusterOption, JobsOption, ModelOption, SeedOption


def vtln(
    manifests: shared.TranscribedArgument,
    out: shared.OutOption,
    only: shared.OnlyOption = None,
    tests: Annotated[int, typer.Option(min=1, max=1000, help="Phrases a speaker.")] = 12,
    impostors: Annotated[int, typer.Option(min=1, max=1000, help="False claims a phrase.")] = 20,
    splits: Annotated[int, typer.Option(min=1, max=100_000, help="Random splits of speakers for the SVM.")] = 1000,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    model: ModelOption = None,
) -> None:
    """VTLN classifiers on prompted phrases: six scores, the warps, and the SVM's gain."""
    from spkstream.engine.model import Model
    from spkstream.lab.pool import Pool
    from spkstream.lab.speakers import read_speakers
    from spkstream.lab.speakers_chosen import parted
    from spkstream.lab.studies.vtln import Protocol, run

    speakers = parted(read_speakers(manifests), only or ["*"])[1]
    with Pool(jobs, cluster) as pool:
        typer.echo(run(Model(model), speakers, Protocol(tests, impostors, splits, seed), out, pool))


def register(app: typer.Typer) -> None:
    app.command()(vtln)
