"""Prometheus metrics. They are read from the server when asked for, so calls pay nothing for them."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spkstream.bus.server import Server
from spkstream.errors import SpkstreamError
from spkstream.web.door import Door
from spkstream.web.webhooks import Webhook

CONTENT_TYPE = CONTENT_TYPE_LATEST
_PATIENCE_SECONDS = 1.0
_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 5)


def _family(kind: Any, name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> Metric:
    family = kind(f"spkstream_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric([*map(str, key if isinstance(key, tuple) else [key])], value)
    return family


class Metrics(Collector):
    def __init__(self, server: Server, webhooks: Iterable[Webhook], door: Door) -> None:
        self._server, self._webhooks, self._door = server, [*webhooks], door
        self._self_check: dict[str, Any] = {}
        self._asking: asyncio.Task[None] | None = None
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        meaning = "From sending a worker a block of audio to its report."
        blocks = Histogram("spkstream_block_seconds", meaning, buckets=_BUCKETS, registry=registry)
        server.supervisor.on_block = blocks.observe

    async def render(self) -> bytes:
        """If the store is slow, the self-check's figures are the last that it gave."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        await asyncio.wait([self._asking], timeout=_PATIENCE_SECONDS)
        return generate_latest(self._registry)

    async def _ask(self) -> None:
        with suppress(SpkstreamError):
            self._self_check = await self._server.desk.clerk.do("self_check")

    def collect(self) -> Iterator[Metric]:
        server, ledger, gauge, counter = self._server, self._server.calls.ledger, GaugeMetricFamily, CounterMetricFamily
        live = dict.fromkeys(["bus"], 0) | Counter(call.source for call in server.calls.calls())
        alerts = dict.fromkeys(("watchlist", "withdrawn"), 0) | ledger.alert_counts
        yield _family(gauge, "ready", "1 if a new call would find a worker.", "", {(): server.ready})
        yield _family(gauge, "calls", "Live calls.", "source", live)
        yield _family(gauge, "call_capacity", "The most live calls.", "", {(): server.settings.capacity})
        yield _family(counter, "calls_ended", "Ended calls.", "source decision reason", ledger.outcomes)
        yield _family(counter, "alerts", "Alerts.", "kind", alerts)
        yield _family(counter, "tap_refusals", "What the taps turned away.", "tap kind", server.refusals)
        refusals = dict.fromkeys(("address", "site", "token", "role", "connections", "slow"), 0) | self._door.refusals
        yield _family(counter, "http_refusals", "What HTTP turned away.", "kind", refusals)
        yield _family(gauge, "http_connections", "Open HTTP connections.", "", {(): len(self._door)})
        workers = dict(enumerate(server.supervisor.describe()))
        for kind, name, meaning in (
            (gauge, "ready", "1 if the worker takes calls."),
            (gauge, "calls", "A worker's live calls."),
            (gauge, "memory_bytes", "A worker's resident memory."),
            (counter, "restarts", "How often the worker has been replaced."),
            (counter, "cpu_seconds", "A worker's CPU time."),
            (counter, "waited_seconds", "How long a worker with audio to score has waited for a core."),
        ):
            yield _family(kind, f"worker_{name}", meaning, "worker", {i: worker[name] for i, worker in workers.items()})
        outcomes = {(i, name): count for i, hook in enumerate(self._webhooks) for name, count in hook.outcomes.items()}
        yield _family(counter, "webhook_events", "What became of webhook events.", "webhook outcome", outcomes)
        for name, meaning in (
            ("calls", "Accepted calls that the self-check has tried against other speakers."),
            ("trials", "The self-check's impostor trials."),
            ("rate", "The false-accept rate that the self-check has measured."),
            ("target", "The false-accept rate that was asked for."),
            ("threshold", "The accept threshold in force."),
            ("calibrated", "The accept threshold of the model's calibration."),
        ):
            if self._self_check.get(name) is not None:
                yield _family(gauge, f"self_check_{name}", meaning, "", {(): self._self_check[name]})


METRICS = web.AppKey("metrics", Metrics)
