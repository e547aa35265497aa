"""The HTTP port of `spkstream worker`: /healthz, /readyz and /metrics. It names no call and no speaker."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spkstream.bus.address import check_exposure, is_allowed, join_address, split_address
from spkstream.bus.settings import ServerSettings
from spkstream.bus.supervisor import Supervisor
from spkstream.errors import BusError

_FIGURES = (
    (GaugeMetricFamily, "ready", "1 if the worker takes calls."),
    (GaugeMetricFamily, "gateways", "The gateways that a worker serves."),
    (GaugeMetricFamily, "calls", "A worker's live calls."),
    (GaugeMetricFamily, "load", "The share of a worker's time that its calls take."),
    (GaugeMetricFamily, "memory_bytes", "A worker's resident memory."),
    (CounterMetricFamily, "restarts", "How often the worker has been replaced."),
    (CounterMetricFamily, "cpu_seconds", "A worker's CPU time."),
    (CounterMetricFamily, "waited_seconds", "How long a worker with audio to score has waited for a core."),
)


class _Probes(Collector):
    def __init__(self, supervisor: Supervisor, settings: ServerSettings) -> None:
        self._supervisor, self._allow, self._registry = supervisor, settings.allow, CollectorRegistry()
        self._registry.register(self)

    def _unready(self) -> str | None:
        if self._supervisor.links.leave:
            return "draining"
        faults = [item for link in self._supervisor.own_links() for item in link.report.gateways.items()]
        if any(fault is None for _, fault in faults):
            return None
        return (
            "; ".join(sorted({f"{gateway}: {fault}" for gateway, fault in faults})) or "no worker has found a gateway"
        )

    async def handle(self, request: web.Request) -> web.Response:
        if not is_allowed(request.remote, self._allow):
            return web.json_response({"error": "this address is not on the allow-list"}, status=403)
        if request.path == "/metrics":
            return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path == "/healthz":
            return web.json_response({"status": "ok"})
        return web.json_response({"status": (cause := self._unready()) or "ready"}, status=503 if cause else 200)

    def collect(self) -> Iterator[Metric]:
        reports, workers = {link.hello.pid: link.report for link in self._supervisor.own_links()}, []
        for worker in self._supervisor.describe():
            report = reports.get(worker["pid"])
            served = [*report.gateways.values()].count(None) if report else 0
            ready = bool(served) and not self._supervisor.links.leave
            workers.append(worker | {"ready": ready, "gateways": served, "calls": report.calls if report else 0})
        for kind, name, meaning in _FIGURES:
            family = kind(f"spkstream_worker_{name}", meaning, labels=["worker"])
            for number, worker in enumerate(workers):
                family.add_metric([str(number)], worker[name])
            yield family


@asynccontextmanager
async def open_probes(supervisor: Supervisor, settings: ServerSettings) -> AsyncIterator[str | None]:
    """Listen at `worker_http` for the length of the block, and give the URL."""
    if (address := settings.worker_http).lower() == "off":
        yield None
        return
    check_exposure(address, settings.allow)
    app, probes = web.Application(), _Probes(supervisor, settings)
    app.add_routes(web.get(path, probes.handle) for path in ("/healthz", "/readyz", "/metrics"))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address)).start()
        except OSError as error:
            raise BusError(f"cannot listen for HTTP on {address}: {os.strerror(error.errno or 0)}") from None
        yield f"http://{join_address(*runner.addresses[0][:2])}"
    finally:
        await runner.cleanup()
