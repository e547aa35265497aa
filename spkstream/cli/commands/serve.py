"""`spkstream serve` and `spkstream gateway`: run a gateway, with workers of its own or without."""

from collections.abc import Callable
from typing import Annotated

import typer

from spkstream.bus.address import DEFAULT_BUS, DEFAULT_HTTP, private_worker_bus
from spkstream.cli.options import ModelOption, ScorerOption, StoreOption
from spkstream.cli.server_options import AllowOption, BusKeysOption, ConfigOption, FalseAcceptRateOption

_WORKER_BUS = "Where workers and peers connect, such as tcp://0.0.0.0:8572. Default: "
_PEER = "The other gateways' --worker-bus; may repeat. A name stands for all its addresses, and may include this one."


def register(app: typer.Typer) -> None:
    app.command("serve", help="Verify live calls until stopped.")(_command(alone=False))
    app.command("gateway", help="Take live calls for the workers that join it; see `worker`.")(_command(alone=True))


def _command(*, alone: bool) -> Callable[..., None]:
    def command(
        config: ConfigOption = None,
        workers: Annotated[
            int | None, typer.Option(hidden=alone, help="Worker processes. Default: the cores less one, up to 8.")
        ] = 0 if alone else None,
        bus: Annotated[str | None, typer.Option(metavar="ENDPOINT", help=f"Default: {DEFAULT_BUS}.")] = None,
        worker_bus: Annotated[
            str | None,
            typer.Option(metavar="ENDPOINT", help=_WORKER_BUS + ("an owner-only socket." if alone else "off.")),
        ] = None,
        peers: Annotated[list[str] | None, typer.Option("--peer", metavar="HOST:PORT", help=_PEER)] = None,
        bus_keys: BusKeysOption = None,
        http: Annotated[
            str | None, typer.Option(metavar="HOST:PORT", help=f"Or `off`. Default: {DEFAULT_HTTP}.")
        ] = None,
        allow: AllowOption = None,
        rtp: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Take plain RTP here.")] = None,
        rtp_codecs: Annotated[
            list[str] | None,
            typer.Option("--rtp-codec", metavar="[TYPE=]CODEC", help="A dynamic payload type's codec, or `asterisk`."),
        ] = None,
        audiosocket: Annotated[
            str | None, typer.Option(metavar="HOST:PORT", help="Take AudioSocket calls here.")
        ] = None,
        websocket: Annotated[
            str | None, typer.Option(metavar="HOST:PORT", help="Take Twilio, Telnyx and raw PCM streams here.")
        ] = None,
        siprec: Annotated[
            str | None, typer.Option(metavar="HOST:PORT", help="Take SIPREC here, by UDP and TCP.")
        ] = None,
        scorers: ScorerOption = None,
        false_accept_rate: FalseAcceptRateOption = None,
        store: StoreOption = None,
        model: ModelOption = None,
    ) -> None:
        import asyncio
        from functools import partial

        from spkstream.bus.logs import configure_logs
        from spkstream.bus.settings import read_settings
        from spkstream.web import serve as server

        if alone and not (worker_bus or read_settings(config).worker_bus):
            worker_bus = private_worker_bus()
        read = partial(
            read_settings,
            config,
            workers=workers,
            bus=bus,
            worker_bus=worker_bus,
            peers=peers or None,
            bus_keys=bus_keys,
            http=http,
            allow=allow or None,
            store=store,
            model=model,
            policy={"scorers": scorers or None, "false_accept_rate": false_accept_rate},
            rtp={"listen": rtp, "codecs": rtp_codecs or None},
            audiosocket={"listen": audiosocket},
            websocket={"listen": websocket},
            siprec={"listen": siprec},
        )
        configure_logs(settings := read())
        asyncio.run(server.serve(settings, read))

    return command
