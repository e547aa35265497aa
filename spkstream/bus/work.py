"""A worker's process: its connections, to its supervisor and to any other gateways, and its measure of its load."""

import gc
import os
import socket
import sys
import time
from collections.abc import Sequence

import psutil
import structlog
import zmq

from spkstream.bus import child
from spkstream.bus.admission import WorkerLoad, rehearsed_cost
from spkstream.bus.blocks import Block, Hello, Refusal
from spkstream.bus.claims import keep_fresh
from spkstream.bus.dial import Dial, Dialler
from spkstream.bus.logs import configure_logs
from spkstream.bus.settings import ServerSettings
from spkstream.bus.side_pool import SidePool
from spkstream.bus.terms import store_id, terms_of
from spkstream.bus.worker import Worker
from spkstream.errors import BusError, SpkstreamError

log = structlog.get_logger()

_POLL_MS = 100
_WEIGH_SECONDS = 0.2


class _Service:
    def __init__(self, settings: ServerSettings, home: Dial, gateways: Dialler) -> None:
        engine = settings.open_engine(settings.model, settings.policy)
        engine.warm()
        self._load = WorkerLoad(settings.max_load, rehearsed_cost(engine) if settings.max_load else 0)
        self._side = SidePool(settings, engine.model.id, engine.simple_members) if engine.simple_members else None
        self._worker = Worker(engine, settings.calls_per_worker, self._side, settings.claim_seconds)
        self._worker.work(Block())
        keep_fresh(engine, self._worker.meet_watchlists)
        terms = terms_of(engine.model.description, settings.policy)
        self._hello = Hello(socket.gethostname(), os.getpid(), terms, store_id(engine.store))
        self._home, self._gateways, self._most_calls = home, gateways, settings.calls_per_worker
        self._process, self._waited, self._leaving = psutil.Process(), 0.0, False
        self._memory_bytes, self._weighed_at = 0, -_WEIGH_SECONDS
        self._served: set[Dial] = set()

    def run(self) -> None:
        """Until standard input closes."""
        gc.freeze()  # So that no collection walks all that numba has loaded.
        while True:
            self._gateways.update()
            dials = [self._home, *self._gateways]
            waiting = [(each, zmq.POLLIN) for dial in dials for each in dial.sockets]
            ready = dict(zmq.zmq_poll([(sys.stdin.fileno(), zmq.POLLIN), *waiting], _POLL_MS))
            if sys.stdin.fileno() in ready:
                return
            for dial in dials:
                if (not dial.sockets or dial.sockets[1] in ready) and dial.changed():
                    self._greet(dial) if dial.up else self._part(dial)
                elif dial.sockets and dial.sockets[0] in ready:
                    self._attend(dial)

    def _greet(self, dial: Dial) -> None:
        dial.fault = "it has yet to answer"
        if not self._leaving:
            dial.send(self._hello)

    def _part(self, dial: Dial) -> None:
        if dial in self._served and dial is not self._home:
            log.warning("gateway lost", endpoint=dial.endpoint, calls=self._worker.calls_of(dial))
        self._served.discard(dial)
        self._worker.drop(dial)

    def _attend(self, dial: Dial) -> None:
        try:
            message = dial.receive()
        except BusError as error:
            message = Refusal(str(error))
        if isinstance(message, Block):
            self._work(dial, message)
        elif isinstance(message, Refusal):
            log.error("refused by a gateway", endpoint=dial.endpoint, cause=message.cause)
            dial.fault = f"it refused this worker: {message.cause}"
        elif message:
            dial.close()
            self._part(dial)

    def _work(self, dial: Dial, block: Block) -> None:
        if dial not in self._served and dial is not self._home:
            log.info("gateway joined", endpoint=dial.endpoint)
        self._served.add(dial)
        self._leaving = self._leaving or (block.leave and dial is self._home)
        began, began_cpu = time.perf_counter(), time.thread_time()
        report = self._worker.work(block, dial)
        busy = time.perf_counter() - began
        self._waited += busy - (time.thread_time() - began_cpu)
        if block.live:
            self._load.add(busy, block.seconds)
        calls = self._worker.calls
        room = 0 if self._side and self._side.crowded else min(self._load.room(calls), self._most_calls - calls)
        # Each gateway gets a share of the room, or together they could fill it several times within a tick.
        report.limit = self._worker.calls_of(dial) + room / max(len(self._served - {self._home}), 1)
        report.load, report.calls, report.leaving = self._load.load(calls), calls, self._leaving
        report.cpu_seconds, report.waited_seconds = time.process_time(), self._waited
        if began - self._weighed_at >= _WEIGH_SECONDS:
            self._memory_bytes, self._weighed_at = self._process.memory_info().rss, began
        report.memory_bytes = self._memory_bytes
        if dial is self._home:
            report.gateways = {each.endpoint: None if each in self._served else each.fault for each in self._gateways}
        dial.send(report)


def _main(supervisor: str, gateways: Sequence[str]) -> None:
    child.die_with_parent()
    configure_logs(settings := child.inherited_settings())
    sys.setswitchinterval(0.001)  # The longest that a loader thread keeps the audio loop waiting for the GIL.
    context = zmq.Context()
    home = Dial(context, supervisor)
    try:
        service = _Service(settings, home, Dialler(context, gateways, settings.bus_keys, "worker"))
    except SpkstreamError as error:
        while not (home.changed() and home.up):
            time.sleep(0.01)
        home.send(Hello(socket.gethostname(), os.getpid(), {}, failure=str(error)))
        sys.stdin.buffer.read()  # The supervisor ends us once it has read why.
    else:
        try:
            service.run()
        except Exception:
            log.exception("the worker failed")
            os._exit(1)
    os._exit(0)  # A loader may be waiting on the store, and has nothing to save.


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2:])
