"""The whole server: the bus, the taps and HTTP on one loop, until a signal."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import structlog

from spkstream.bus.server import Server, open_server
from spkstream.bus.settings import ServerSettings
from spkstream.errors import SpkstreamError
from spkstream.taps.run import open_taps
from spkstream.web.app import build_app
from spkstream.web.door import Door
from spkstream.web.webhooks import open_webhooks

log = structlog.get_logger()


def _renewing(door: Door, first: ServerSettings, reread: Callable[[], ServerSettings]) -> ServerSettings:
    """A revoked token stops working as soon as the file is read, whatever becomes of the rest of the reload."""
    door.renew(settings := reread())
    return settings.model_copy(update={"tokens": first.tokens})


def _reload(server: Server) -> None:
    try:
        server.swapper.reload().cancel()  # Nobody waits for it; it goes on, and logs how it ends.
    except SpkstreamError as error:
        log.error("reload refused", cause=str(error))


async def serve(settings: ServerSettings, reread: Callable[[], ServerSettings] | None = None) -> None:
    """`reread` gives the settings for a reload."""
    door = Door(settings)
    async with (
        open_server(settings) as server,
        open_webhooks(server.calls, settings.webhooks) as webhooks,
        open_taps(server),
        nullcontext() if settings.http.lower() == "off" else door.open(build_app(server, webhooks, door)) as url,
    ):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        server.swapper.reread = partial(_renewing, door, settings, reread or server.swapper.reread)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, _reload, server)
        addresses = {"bus": server.endpoint, "http": url, **server.listeners}
        log.info("starting", **addresses, workers=settings.workers, pid=os.getpid())
        if url:
            await server.desk.clerk.start()  # So that the first prompt or upload does not wait for it.
        await server.run(lambda: log.info("ready", **addresses))
    log.info("stopped")
