"""`spkstream worker`: run workers for gateways that are elsewhere."""

from typing import Annotated

import typer

from spkstream.cli.options import ModelOption, ScorerOption, StoreOption
from spkstream.cli.server_options import AllowOption, BusKeysOption, ConfigOption, FalseAcceptRateOption, WorkersOption

_GATEWAY = (
    "A gateway's --worker-bus; may repeat. A name stands for all its addresses, ready or not. "
    "Default: the owner-only socket of a gateway on this machine."
)


def register(app: typer.Typer) -> None:
    app.command()(worker)


def worker(
    config: ConfigOption = None,
    gateways: Annotated[list[str] | None, typer.Option("--gateway", metavar="HOST:PORT", help=_GATEWAY)] = None,
    workers: WorkersOption = None,
    bus_keys: BusKeysOption = None,
    http: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Serve /healthz, /readyz and /metrics; beyond loopback, with --allow. Default: off.",
        ),
    ] = None,
    allow: AllowOption = None,
    scorers: ScorerOption = None,
    false_accept_rate: FalseAcceptRateOption = None,
    store: StoreOption = None,
    model: ModelOption = None,
) -> None:
    """Score the calls of one or more gateways until stopped. Store, model and policy must be the gateways'."""
    import asyncio

    from spkstream.bus.host import run_workers
    from spkstream.bus.logs import configure_logs
    from spkstream.bus.settings import read_settings

    settings = read_settings(
        config,
        gateways=gateways or None,
        workers=workers,
        bus_keys=bus_keys,
        worker_http=http,
        allow=allow or None,
        store=store,
        model=model,
        policy={"scorers": scorers or None, "false_accept_rate": false_accept_rate},
    )
    configure_logs(settings)
    asyncio.run(run_workers(settings))
