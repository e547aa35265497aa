"""Options of the commands that start or call a server."""

from pathlib import Path
from typing import Annotated

import typer

from spkstream.bus.address import KEYS_VARIABLE

FalseAcceptRateOption = Annotated[
    float | None, typer.Option("--false-accept-rate", help="The share of impostors' calls accepted. Default: 0.01.")
]
FastOption = Annotated[bool, typer.Option("--fast", help="Send the audio as fast as the server takes it.")]
ConfigOption = Annotated[Path | None, typer.Option(metavar="FILE", help="TOML settings. Options override them.")]
WorkersOption = Annotated[int | None, typer.Option(help="Worker processes. Default: the cores less one, up to 8.")]
AllowOption = Annotated[
    list[str] | None, typer.Option(metavar="NETWORK", help="Who may connect, such as 10.1.0.0/16; may repeat.")
]
BusKeysOption = Annotated[
    Path | None,
    typer.Option("--bus-keys", envvar=KEYS_VARIABLE, metavar="DIR", help="The folder that `spkstream keys` made."),
]
