"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="SPKSTREAM_STORE",
        help="SQLite file or postgresql:// URL. Default: your data folder. SPKSTREAM_STORE_KEY names its key file.",
    ),
]
ConsentOption = Annotated[
    str | None, typer.Option("--consent", metavar="TEXT", help="Record how and when the speaker agreed.")
]
LegalBasisOption = Annotated[
    str | None,
    typer.Option("--legal-basis", metavar="TEXT", help="For someone on a watchlist: record why no consent is needed."),
]
FileKeyOption = Annotated[
    Path | None,
    typer.Option("--key", metavar="KEY", help="The key file that FILE is encrypted with. Default: the store's."),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite FILE.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
ModelOption = Annotated[
    Path | None, typer.Option("--model", envvar="SPKSTREAM_MODEL", help="Model folder. Default: the built-in model.")
]
ChannelOption = Annotated[
    int | None, typer.Option("--channel", min=0, help="The channel that holds the speaker, counted from 0.")
]
CodecOption = Annotated[
    list[str] | None,
    typer.Option("--codec", metavar="[TYPE=]CODEC", help="In a capture with no SDP, a dynamic payload type's codec."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ScorerOption = Annotated[
    list[str] | None, typer.Option("--scorer", help="A scorer to use; repeat it to fuse several. Default: the model's.")
]
JobsOption = Annotated[int, typer.Option("--jobs", min=1, max=1024, help="How many processes to use.")]
ClusterOption = Annotated[
    str | None, typer.Option("--cluster", metavar="tcp://HOST:PORT", help="Run on this Dask scheduler's workers.")
]
CalibrateOnOption = Annotated[
    Path | None, typer.Option("--calibrate-on", help="Other speakers to calibrate on. Default: hold some out.")
]
NoiseOption = Annotated[
    Path | None, typer.Option("--noise", help="A manifest of noises and room responses. Default: synthetic ones.")
]
TextOption = Annotated[str | None, typer.Option("--text", help="The words or digits that the caller was asked to say.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="The seed of every random choice.")]
