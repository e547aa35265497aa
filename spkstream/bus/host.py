"""`spkstream worker`: a supervisor whose workers take their calls from gateways elsewhere."""

import asyncio
import os
import signal
import time

import structlog
import zmq

from spkstream.bus.address import bus_endpoint, private_worker_bus
from spkstream.bus.calls import CallTable
from spkstream.bus.keys import Credentials
from spkstream.bus.links import Links
from spkstream.bus.model_copies import ModelCopies
from spkstream.bus.probes import open_probes
from spkstream.bus.settings import ServerSettings
from spkstream.bus.sockets import listen, private_folder
from spkstream.bus.supervisor import Supervisor
from spkstream.errors import BusError, SettingsError

log = structlog.get_logger()

_STEP_SECONDS = 0.05
_NOTICE_SECONDS = 0.75
"""Enough for the workers to hear that they are leaving, and for their gateways to hear it from them."""


async def run_workers(settings: ServerSettings) -> None:
    """Run until a signal. Then take no new calls, and after `drain_seconds` leave the rest for the gateways to move."""
    if not settings.workers:
        raise SettingsError("workers must be at least 1")
    gateways = [*map(bus_endpoint, settings.gateways)] or [private_worker_bus()]
    if settings.bus_keys:
        Credentials.read(settings.bus_keys, "worker")
    settings, stops = settings.model_copy(update={"spare_workers": 0, "max_calls": 1}), list[float]()
    with (
        private_folder() as folder,
        zmq.Context() as context,
        listen(context, f"ipc://{folder}/workers", silence=settings.worker_silence_seconds) as private,
    ):
        copies = ModelCopies(folder)
        settings = copies.pinned(settings)
        table = CallTable(settings)  # It has no calls. Its empty blocks show that each worker is alive, and how it is.
        supervisor = Supervisor(links := Links(private, None, table, settings, {}), table, settings, gateways)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, lambda: stops.append(time.monotonic()))
        try:
            async with open_probes(supervisor, settings) as url:
                log.info("starting", gateways=gateways, http=url, workers=settings.workers, pid=os.getpid())
                started = False
                while not (stops and _has_drained(supervisor, stops, settings.drain_seconds)):
                    links.receive()
                    supervisor.supervise()
                    links.dispatch()
                    if supervisor.failure and not started:
                        raise BusError(f"a worker could not start: {copies.with_sources(supervisor.failure)}")
                    if supervisor.ready and not started:
                        log.info("ready", gateways=gateways, http=url)
                        started = True
                    if stops and not links.leave:
                        log.info("draining")
                        links.leave = table.draining = True
                    await asyncio.sleep(_STEP_SECONDS)
        finally:
            supervisor.stop()
    log.info("stopped")


def _has_drained(supervisor: Supervisor, stops: list[float], seconds: float) -> bool:
    waited, has_calls = time.monotonic() - stops[0], any(link.report.calls for link in supervisor.own_links())
    return len(stops) > 1 or waited > max(_NOTICE_SECONDS, seconds if has_calls else 0)
