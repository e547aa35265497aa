"""A gateway and its workers, on an asyncio loop that taps and the HTTP API share."""

import asyncio
import gc
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

import psutil
import structlog
import zmq

from spkstream.bus import protocol
from spkstream.bus.address import bus_endpoint
from spkstream.bus.admission import FEW_CALLS, Rate
from spkstream.bus.audit import enforce_retention
from spkstream.bus.calls import CallTable
from spkstream.bus.desk import Desk
from spkstream.bus.gateway import Gateway
from spkstream.bus.keys import guards
from spkstream.bus.links import Links
from spkstream.bus.model_copies import ModelCopies
from spkstream.bus.peers import Peers
from spkstream.bus.settings import ServerSettings
from spkstream.bus.sockets import has_messages, listen, private_folder
from spkstream.bus.supervisor import Supervisor
from spkstream.bus.swap import Swapper
from spkstream.bus.switchboard import Switchboard
from spkstream.bus.terms import read_terms, store_id
from spkstream.errors import BusError, SettingsError

log = structlog.get_logger()

_STEP_SECONDS, _REST_SECONDS = 0.005, 0.03
"""The longest between steps, while answers to peers or clients are outstanding and otherwise."""
_SWEEP_SECONDS = 0.1
_FINISH_SECONDS = 3.0
_REPORT_BYTES = 64 << 20
_MOST_LOAD = 0.85
"""Of the gateway's own loop, unless `max_load` is higher."""


class Server:
    """Make one with `open_server`, and await `run`."""

    def __init__(
        self,
        settings: ServerSettings,
        clients: zmq.Socket,
        private: zmq.Socket,
        public: zmq.Socket | None,
        peers: Peers,
        folder: str,
    ) -> None:
        self.settings = settings
        self.endpoint = clients.getsockopt_string(zmq.LAST_ENDPOINT)
        self.calls = CallTable(settings)
        self._copies = copies = ModelCopies(folder)
        pinned = copies.pinned(settings)
        self._links = Links(private, public, self.calls, settings, read_terms(pinned))
        self.supervisor = Supervisor(self._links, self.calls, pinned)
        self.desk = Desk(pinned, self.calls, folder)
        self.switchboard = Switchboard(self.calls, self.desk, peers)
        self._links.on_question = self.switchboard.answer
        self.swapper = Swapper(pinned, self.calls, self.supervisor, self.desk, copies, folder)
        self.swapper.reread = lambda: settings
        self.listeners: dict[str, str] = {}
        """Where each tap listens, as HOST:PORT, and the worker bus."""
        if public is not None:
            self.listeners["worker_bus"] = public.getsockopt_string(zmq.LAST_ENDPOINT).removeprefix("tcp://")
        self.refusals: Counter[tuple[str, str]] = Counter()
        """What the taps have turned away, by tap and kind."""
        self._gateway = Gateway(clients, self.calls, self.desk, self.switchboard, self.status, self.swapper.reload)
        self._clients, self._peers = clients, peers
        self._wake = asyncio.Event()
        self._swept_at, self._swept_cpu, self._rested = time.monotonic(), time.thread_time(), 0.0
        self._busy = Rate()
        self._stops = 0

    @property
    def ready(self) -> bool:
        """Whether a new call would find a worker."""
        return self.calls.admits

    def status(self) -> dict[str, Any]:
        failover = self.calls.failover
        return {
            "ready": self.ready,
            "calls": len(self.calls),
            "cpu_seconds": time.process_time(),
            "memory_bytes": psutil.Process().memory_info().rss,
            "workers": self.supervisor.describe(),
            "load": round(self._busy.value, 3),
            "spares": self.supervisor.spares,
            "peers": [peer.endpoint for peer in self._peers.connected],
            "failover": {
                "workers_lost": failover.workers_lost,
                "calls_moved": failover.calls_moved,
                "stranded": failover.stranded,
                "behind": self.calls.behind,
            },
            "audit": {"waiting": len(self.calls.audit), "dropped": self.calls.audit.dropped},
            "listeners": self.listeners,
            "rebuild": self.swapper.rebuild,
            "shadow": self.swapper.shadow and self.swapper.shadow.comparison.report(),
        }

    def stop(self) -> None:
        """Make `run` drain and return. A second request cuts the drain short."""
        self._stops += 1
        self.calls.draining = True

    async def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Start the workers, call `on_ready` when all are, and serve until stopped."""
        loop, workers = asyncio.get_running_loop(), self.supervisor
        if self.settings.worker_bus:
            self._links.store = await self.desk.read(store_id)
        descriptors = [socket.fileno() for socket in (self._clients, *self._links.sockets)]
        for descriptor in descriptors:
            loop.add_reader(descriptor, self._wake.set)
        calls, desk = self.calls, self.desk
        chores = calls.erasure.follow(desk.read), calls.attempts.follow(desk.read), calls.audit.follow(desk.write)
        tasks = [*map(asyncio.create_task, chores)]
        try:
            await self._until(lambda: self._stops or workers.failure or workers.ready)
            if workers.failure:
                raise BusError(f"a worker could not start: {self._copies.with_sources(workers.failure)}")
            if not self._stops:
                gc.freeze()  # So that no collection walks all that has been loaded.
                tasks.append(asyncio.create_task(enforce_retention(desk.tidy)))
                on_ready()
            await self._until(lambda: self._stops)
            log.info("draining", calls=len(self.calls))
            await self._until(lambda: not self.calls or self._stops > 1, self.settings.drain_seconds)
            for call in self.calls.calls():
                self.calls.finish(call)
            await self._until(lambda: not self.calls, _FINISH_SECONDS)
            for call in self.calls.calls():
                self.calls.abort(call, protocol.SHUTTING_DOWN)
            await self._until(lambda: self._gateway.flushed, _FINISH_SECONDS)
            await calls.audit.flush(desk.write, _FINISH_SECONDS)
        finally:
            for descriptor in descriptors:
                loop.remove_reader(descriptor)
            for task in tasks:
                task.cancel()
            workers.stop()

    async def _until(self, done: Callable[[], object], seconds: float = float("inf")) -> None:
        loop = asyncio.get_running_loop()
        deadline, sockets = loop.time() + seconds, [self._clients, *self._links.sockets]
        while not done() and loop.time() < deadline:
            self._step()
            # A ZeroMQ descriptor signals only a change, so it says nothing of messages that a step left unread.
            if any(map(has_messages, sockets)):
                await asyncio.sleep(0)
                continue
            self._wake.clear()
            is_urgent, began = self._peers.expecting or not self._gateway.flushed, time.monotonic()
            pause = min(self._links.next_dispatch() - began, _STEP_SECONDS if is_urgent else _REST_SECONDS)
            timer = loop.call_later(pause, self._wake.set)
            await self._wake.wait()
            self._rested += time.monotonic() - began
            timer.cancel()

    def _step(self) -> None:
        self._links.receive()
        self._gateway.receive()
        if self._peers.expecting:
            self._peers.receive()
        if (now := time.monotonic()) - self._swept_at >= _SWEEP_SECONDS:
            self._measure(now)
            self.supervisor.supervise()
            self.calls.sweep()
            self._peers.maintain()
        self._links.dispatch()
        self._gateway.flush()

    def _measure(self, now: float) -> None:
        """Taps and HTTP run while this task rests, and show in CPU time. A shared core shows by the clock."""
        cpu, most = time.thread_time(), self.settings.max_load
        self._busy.add(max(cpu - self._swept_cpu, now - self._swept_at - self._rested))
        self._swept_at, self._swept_cpu, self._rested = now, cpu, 0.0
        self.calls.crowded = bool(most) and len(self.calls) >= FEW_CALLS and self._busy.value > max(most, _MOST_LOAD)


@asynccontextmanager
async def open_server(settings: ServerSettings) -> AsyncIterator[Server]:
    """Bind a server's sockets for the length of the block."""
    with ExitStack() as stack:
        folder, silence = stack.enter_context(private_folder()), settings.worker_silence_seconds
        context = stack.enter_context(zmq.Context())
        for_clients, for_workers = stack.enter_context(guards(context, settings.bus_keys))
        bus = listen(context, settings.bus, settings.allow, protocol.DISCONNECT_BYTES, guard=for_clients)
        clients, public = stack.enter_context(bus), None
        private = stack.enter_context(listen(context, f"ipc://{folder}/workers", silence=silence))
        if endpoint := settings.worker_bus:
            bus = listen(context, endpoint, settings.allow, _REPORT_BYTES, guard=for_workers, silence=silence)
            public = stack.enter_context(bus)
            if not for_workers and bus_endpoint(endpoint).startswith("tcp"):
                log.warning("whoever can reach the worker bus can hear calls and decide them; give it --bus-keys")
        elif settings.peers:
            raise SettingsError("a gateway with `peers` needs a `worker_bus`, at which they can reach it in turn")
        peers = stack.enter_context(closing(Peers(context, settings)))
        server = Server(settings, clients, private, public, peers, folder)
        try:
            yield server
        finally:
            await server.swapper.close()
            await server.desk.close()
