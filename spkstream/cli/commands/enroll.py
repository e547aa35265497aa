import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spkstream.cli.options import (
    ChannelOption,
    CodecOption,
    ConsentOption,
    JsonOption,
    LegalBasisOption,
    ModelOption,
    StoreOption,
)
from spkstream.startup import importing


def enroll(
    name: Annotated[str, typer.Argument(help="The speaker. If they are enrolled, the audio is added.")],
    audio: Annotated[list[Path], typer.Argument(help="Recordings of that speaker alone.")],
    channel: ChannelOption = None,
    codec: CodecOption = None,
    text: Annotated[list[str] | None, typer.Option(help="The words said: once, or once for each recording.")] = None,
    watchlist: Annotated[str | None, typer.Option(help="Put the speaker on this watchlist.")] = None,
    consent: ConsentOption = None,
    legal_basis: LegalBasisOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Enrol even what seems to be two voices or another person.")
    ] = False,
    keep_speech: Annotated[bool, typer.Option(help="Store the speech, so that voiceprints can be rebuilt.")] = True,
    as_json: JsonOption = False,
    store: StoreOption = None,
    model: ModelOption = None,
) -> None:
    """Enrol a speaker from recordings."""
    with importing():
        from spkstream import Engine
        from spkstream.audio import Capture

    words = text if text and len(text) > 1 else "".join(text or ())
    with Engine(store, model, {"keep_speech": keep_speech}) as engine:
        done = engine.enroll(
            name,
            *(Capture(path, codec or ()) for path in audio),
            channel=channel,
            text=words,
            watchlist=watchlist,
            force=force,
            consent=consent,
            legal_basis=legal_basis,
        )
    for warning in done.warnings:
        typer.echo(f"warning: {warning}", err=True)
    summary = f"enrolled {done.name}: {done.added_seconds:.1f} s of speech added, {done.speech_seconds:.1f} s in all"
    typer.echo(json.dumps(asdict(done)) if as_json else summary)


def register(app: typer.Typer) -> None:
    app.command()(enroll)
