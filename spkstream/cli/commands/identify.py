import json
from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import ChannelOption, CodecOption, JsonOption, ModelOption, StoreOption
from spkstream.cli.results import EXIT_STATUS, format_result
from spkstream.startup import importing


def identify(
    audio: Annotated[Path, typer.Argument(help="A recording of the caller.")],
    watchlist: Annotated[str | None, typer.Option(help="The list to search. Default: every speaker.")] = None,
    top: Annotated[int, typer.Option(help="The most matches to give.")] = 5,
    channel: ChannelOption = None,
    codec: CodecOption = None,
    false_alarm_rate: Annotated[float, typer.Option(help="The share of unlisted voices that may match.")] = 0.01,
    as_json: JsonOption = False,
    store: StoreOption = None,
    model: ModelOption = None,
) -> None:
    """Find who is speaking. Exits 0 on a match, 1 for nobody, 2 on an error, 3 if there is too little speech."""
    with importing():
        from spkstream import Engine
        from spkstream.audio import Capture

    with Engine(store, model, {"false_alarm_rate": false_alarm_rate}) as engine:
        found = engine.identify(Capture(audio, codec or ()), watchlist=watchlist, top=top, channel=channel)
    result = found.result
    if as_json:
        typer.echo(json.dumps(found.to_dict()))
    elif result.decision == "undecided":
        typer.echo(format_result(result, as_json=False))
    else:
        typer.echo("\n".join(f"{match.name}  llr {match.llr:+.2f}" for match in result.matches) or "nobody")
        basis = ", from a fitted tail" if found.fitted else ""
        typer.echo(f"{found.voices} voices searched; threshold {found.threshold:+.2f}{basis}", err=True)
    raise typer.Exit(EXIT_STATUS[result.decision])


def register(app: typer.Typer) -> None:
    app.command()(identify)
