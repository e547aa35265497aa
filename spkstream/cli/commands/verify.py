from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import (
    ChannelOption,
    CodecOption,
    JsonOption,
    ModelOption,
    ScorerOption,
    StoreOption,
    TextOption,
)
from spkstream.cli.results import EXIT_STATUS, format_result
from spkstream.startup import importing


def verify(
    name: Annotated[str, typer.Argument(help="The claimed speaker.")],
    audio: Annotated[Path, typer.Argument(help="A recording of the caller.")],
    channel: ChannelOption = None,
    codec: CodecOption = None,
    text: TextOption = None,
    false_accept_rate: Annotated[
        float, typer.Option(help="The share of impostors' calls that may be accepted.")
    ] = 0.01,
    scorer: ScorerOption = None,
    as_json: JsonOption = False,
    store: StoreOption = None,
    model: ModelOption = None,
) -> None:
    """Check a recording against a claimed speaker. Exits 0 to accept, 1 to reject, 2 on an error, 3 if undecided."""
    with importing():
        from spkstream import Engine
        from spkstream.audio import Capture

    with Engine(store, model, {"false_accept_rate": false_accept_rate, "scorers": scorer}) as engine:
        result = engine.verify(name, Capture(audio, codec or ()), channel=channel, text=text)
    typer.echo(format_result(result, as_json=as_json))
    raise typer.Exit(EXIT_STATUS[result.decision])


def register(app: typer.Typer) -> None:
    app.command()(verify)
