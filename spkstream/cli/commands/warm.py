"""`spkstream warm`: compile ahead of time, as when building an image."""

import typer

from spkstream.cli.options import ModelOption, ScorerOption

_LISTED = 18
"""Past 16 voices, a watchlist is searched by sketches."""


def register(app: typer.Typer) -> None:
    app.command()(warm)


def warm(scorers: ScorerOption = None, model: ModelOption = None) -> None:
    """Compile the kernels that calls, uploads and watchlists need, so that no later start has to.

    Run it as the install's owner. Every user then finds the kernels, even once the install is read-only.
    """
    import asyncio
    import tempfile
    import time
    from collections import Counter

    from spkstream.audio import RATE, read_audio
    from spkstream.bus.blocks import Block
    from spkstream.bus.calls import CallTable
    from spkstream.bus.settings import read_settings
    from spkstream.demo_clips import VOICES, clip
    from spkstream.engine.api import Engine
    from spkstream.taps.audiosocket import AudioSocketTap
    from spkstream.taps.feed import Intake
    from spkstream.taps.media import Media
    from spkstream.taps.websocket import WebSocketTap

    async def warm_gateway() -> None:
        """Each of these runs its kernels as it is made."""
        local = {"listen": "127.0.0.1:0"}
        settings = read_settings(workers=1, calls_per_worker=1, audiosocket=local, websocket=local)
        Media(intake := Intake(CallTable(settings), settings, Counter()))
        for tap in AudioSocketTap, WebSocketTap:
            tap(intake).close()
        Block().audio()

    began, voice = time.monotonic(), VOICES[0]
    asyncio.run(warm_gateway())
    speech, call = read_audio(clip(voice, "enrol")), clip(voice, "call")
    with (
        tempfile.TemporaryDirectory(prefix="spkstream-warm-") as folder,
        Engine(f"{folder}/voices.db", model, {"scorers": scorers or None}) as engine,
    ):
        engine.warm()
        for number in range(_LISTED if engine.model.searcher else 1):
            listed = "list" if engine.model.searcher else None
            engine.enroll(str(number), speech[: 15 * RATE], sample_rate=RATE, watchlist=listed, force=True)
        engine.enroll("0", speech, sample_rate=RATE)
        engine.warm()
        engine.check()
        if engine.model.searcher:
            engine.identify(call)
    typer.echo(f"The kernels are ready, after {time.monotonic() - began:.0f} s.")
