"""The option of the commands that can run on a cluster."""

from typing import Annotated

import typer

ClusterOption = Annotated[
    str | None, typer.Option("--cluster", metavar="tcp://HOST:PORT", help="Run on this Dask scheduler's workers.")
]
