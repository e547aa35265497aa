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

from spkstream.audio.rtp import ENCRYPTED, MIXED, UNREADABLE
from spkstream.bus.protocol import KILLS_WORKERS, STORE_TOO_SLOW, WORKER_LOST
from spkstream.bus.server import Server
from spkstream.engine.result import OVERLOADED, SCORER_FAILED
from spkstream.errors import SpkstreamError
from spkstream.taps.handshake import SENDERS
from spkstream.web.door import Door
from spkstream.web.webhooks import Webhook

CONTENT_TYPE = CONTENT_TYPE_LATEST
_PATIENCE_SECONDS = 1.0
_SOURCES = ("bus", "rtp", "audiosocket", "siprec", *SENDERS)
_FAILURES = (OVERLOADED, SCORER_FAILED, WORKER_LOST, STORE_TOO_SLOW, KILLS_WORKERS, UNREADABLE, ENCRYPTED, MIXED)
_BUCKETS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 5)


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
        alerts = dict.fromkeys(("watchlist", "withdrawn", "attempts"), 0) | ledger.alert_counts
        # Prometheus sees no increase in a series that is born above 0.
        outcomes = {(source, "undecided", reason): 0 for source in _SOURCES for reason in _FAILURES} | ledger.outcomes
        yield _family(gauge, "ready", "1 if a new call would find a worker.", "", {(): server.ready})
        yield _family(gauge, "calls", "Live calls.", "source", live)
        yield _family(gauge, "call_capacity", "The most live calls.", "", {(): server.settings.capacity})
        yield _family(counter, "calls_ended", "Ended calls.", "source decision reason", outcomes)
        yield _family(counter, "alerts", "Alerts.", "kind", alerts)
        yield _family(counter, "tap_refusals", "What the taps turned away.", "tap kind", server.refusals)
        refusals = dict.fromkeys(("address", "site", "token", "role", "connections", "slow"), 0) | self._door.refusals
        yield _family(counter, "http_refusals", "What HTTP turned away.", "kind", refusals)
        yield _family(gauge, "http_connections", "Open HTTP connections.", "", {(): len(self._door)})
        status = server.status()
        failover, audit, workers = status["failover"], status["audit"], dict(enumerate(status["workers"]))
        for kind, name, meaning, value in (
            (gauge, "gateway_load", "The share of the gateway's time that it is busy.", status["load"]),
            (gauge, "peers", "The other gateways that are connected.", len(status["peers"])),
            (gauge, "spare_workers", "Idle workers that can take a lost one's place.", len(status["spares"])),
            (counter, "workers_lost", "Workers that died, froze or were cut off.", failover["workers_lost"]),
            (counter, "calls_moved", "Calls that went to another worker.", failover["calls_moved"]),
            (gauge, "calls_stranded", "Calls that wait for a worker.", failover["stranded"]),
            (gauge, "calls_behind", "Calls that are catching up, as after a move.", failover["behind"]),
            (gauge, "audit_waiting", "Decisions that the store has yet to take.", audit["waiting"]),
            (counter, "audit_dropped", "Decisions that are lost to the audit log.", audit["dropped"]),
        ):
            yield _family(kind, name, meaning, "", {(): value})
        for kind, name, meaning in (
            (gauge, "ready", "1 if the worker takes calls."),
            (gauge, "calls", "A worker's live calls."),
            (gauge, "load", "The share of a worker's time that its calls take."),
            (gauge, "memory_bytes", "A worker's resident memory."),
            (counter, "restarts", "How often the worker has been replaced."),
            (counter, "cpu_seconds", "A worker's CPU time."),
            (counter, "waited_seconds", "How long a worker with audio to score has waited for a core."),
        ):
            yield _family(kind, f"worker_{name}", meaning, "worker", {i: worker[name] for i, worker in workers.items()})
        posted = {(i, name): count for i, hook in enumerate(self._webhooks) for name, count in hook.outcomes.items()}
        yield _family(counter, "webhook_events", "What became of webhook events.", "webhook outcome", posted)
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
