"""Starts this machine's worker processes, and replaces one that is lost: with a spare at once, if one is ready."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import structlog
import zmq

from spkstream.bus import child
from spkstream.bus.blocks import Hello
from spkstream.bus.call import Terms
from spkstream.bus.calls import CallTable
from spkstream.bus.links import Link, Links
from spkstream.bus.settings import ServerSettings

log = structlog.get_logger()

START_SECONDS = 600.0
"""Allows for a first start, which compiles the kernels."""
STABLE_SECONDS = 10.0
MAX_BACK_OFF_SECONDS = 30.0
_URGENT_BACK_OFF_SECONDS = 1.0
"""The most, while calls wait for a worker."""


@dataclass(eq=False)
class _Worker:
    """A place for a worker, which one process after another fills."""

    settings: ServerSettings
    role: Literal["joining", "serving", "spare", "leaving"] = "serving"
    """A reload's workers are `joining` until all are ready. The old ones are then `leaving`, till their calls end."""
    process: subprocess.Popen[bytes] | None = None
    link: Link | None = None
    """Set while the process is ready."""
    terms: Terms | None = None
    changed_at: float = 0.0
    """When its process last started, became ready or was lost."""
    back_off: float = 0.0
    restarts: int = 0


class Supervisor:
    """Its workers serve `table`, and also any `gateways`."""

    def __init__(self, links: Links, table: CallTable, settings: ServerSettings, gateways: Sequence[str] = ()) -> None:
        self.links, self._table, self._gateways = links, table, gateways
        self._workers = [_Worker(settings) for _ in range(settings.workers)] + _spares(settings)
        self._dying: list[subprocess.Popen[bytes]] = []
        self._has_served = False
        self.failure: str | None = None
        """Why a worker last failed to start."""
        self.refusal: str | None = None
        """Why one of the last recruits did."""
        self.on_block: Callable[[float], None] = lambda seconds: None
        """Told how long each block took, from the gateway and back."""
        links.on_local, links.on_lost, links.on_block = self._greet, self._lost, lambda seconds: self.on_block(seconds)

    def _with(self, *roles: str) -> list[_Worker]:
        return [worker for worker in self._workers if worker.role in roles]

    @property
    def count(self) -> int:
        return len(self._with("joining", "serving", "leaving"))

    @property
    def ready(self) -> bool:
        return all(worker.link for worker in self._with("serving"))

    @property
    def spares(self) -> list[int]:
        """The pids of those that are ready."""
        return [worker.link.hello.pid for worker in self._with("spare") if worker.link]

    @property
    def settings_in_use(self) -> list[ServerSettings]:
        return [worker.settings for worker in self._workers]

    def own_links(self) -> list[Link]:
        return [worker.link for worker in self._workers if worker.link]

    def recruit(self, settings: ServerSettings) -> None:
        """Start a second set of workers, which take no calls until `promote`."""
        self.refusal = None
        self._workers += [_Worker(settings, "joining") for _ in range(settings.workers)]

    @property
    def recruits_ready(self) -> bool:
        return not self.refusal and all(worker.link for worker in self._with("joining"))

    def promote(self, settings: ServerSettings, terms: Terms) -> None:
        for worker in self._workers:
            self._give_role(worker, "serving" if worker.role == "joining" else "leaving")
        self._workers += _spares(settings)
        self.links.change_terms(terms)

    def dismiss(self) -> None:
        """Stop the recruits."""
        for worker in self._with("joining"):
            self._remove(worker)

    def describe(self) -> list[dict[str, Any]]:
        """This machine's workers, and then those that have joined. A spare is left out while it has no call."""
        found = []
        for worker in self._workers:
            if worker.process:
                starting = Hello(socket.gethostname(), worker.process.pid, {})
                fields = (worker.link or Link((self.links.sockets[0], b""), starting, local=True)).describe()
                if worker.role != "spare" or fields["calls"]:
                    role = "serving" if worker.role == "spare" else worker.role
                    found.append(fields | {"role": role, "restarts": worker.restarts})
        return found + [link.describe() for link in self.links.remote()]

    def supervise(self) -> None:
        self.links.watch()
        now, failover = time.monotonic(), self._table.failover
        self._dying = [process for process in self._dying if process.poll() is None]
        self._has_served = self._has_served or self.ready
        for worker in [*self._workers]:
            has_calls = worker.link and worker.link.lane and worker.link.lane.calls
            if worker.role == "leaving" and not (has_calls or failover.needs(worker.terms)):
                self._remove(worker)
            elif worker.process is None:
                pause = min(worker.back_off, _URGENT_BACK_OFF_SECONDS) if failover.stranded else worker.back_off
                is_wanted = failover.stranded or not self._table.draining
                # A spare starts after the others, who have by then compiled what it needs.
                if is_wanted and now >= worker.changed_at + pause and (worker.role != "spare" or self._has_served):
                    self._start(worker)
            elif (status := worker.process.poll()) is not None:
                self._retire(worker, f"it was killed by signal {-status}" if status < 0 else f"it exited with {status}")
            elif not worker.link and now - worker.changed_at > START_SECONDS:
                self._retire(worker, f"it was not ready after {START_SECONDS:g} s")
        self._use_spares()

    def stop(self) -> None:
        running = [(worker.process, worker.link) for worker in self._workers if worker.process]
        for process, _ in running:
            child.ask_to_stop(process)
        for process, link in running:
            child.stop(process, 2.0 if link else 0.0)
        for process in self._dying:
            process.wait()

    def _use_spares(self) -> None:
        vacant = [worker for worker in self._with("serving") if not worker.link]
        for lost, spare in zip(vacant, [worker for worker in self._with("spare") if worker.link], strict=False):
            first, second = self._workers.index(lost), self._workers.index(spare)
            self._workers[first], self._workers[second] = spare, lost
            spare.restarts, lost.restarts = lost.restarts, spare.restarts
            self._give_role(spare, "serving")
            self._give_role(lost, "spare")

    def _give_role(self, worker: _Worker, role: Literal["joining", "serving", "spare", "leaving"]) -> None:
        worker.role = role
        if worker.link and (lane := worker.link.lane):
            lane.admits = role == "serving"
            lane.role = "spare" if role == "spare" else "closed" if role == "joining" else "serving"

    def _start(self, worker: _Worker) -> None:
        worker.changed_at, endpoint = time.monotonic(), self.links.sockets[0].getsockopt_string(zmq.LAST_ENDPOINT)
        try:
            worker.process = child.spawn("spkstream.bus.work", worker.settings, endpoint, *self._gateways, stdout=2)
        except OSError as error:
            self._retire(worker, str(error))

    def _greet(self, link: Link) -> None:
        own = (worker for worker in self._workers if worker.process and worker.process.pid == link.hello.pid)
        if (worker := next(own, None)) is None or worker.link or link.hello.failure:
            self.links.drop(link, blame=False)
            if worker:
                self._retire(worker, link.hello.failure or "it connected twice")
            return
        link.lane = self._table.add_lane(link.hello.terms)
        worker.link, worker.terms, worker.changed_at = link, link.hello.terms, time.monotonic()
        self._give_role(worker, worker.role)
        log.info("spare ready" if worker.role == "spare" else "worker ready", pid=link.hello.pid, model=link.lane.model)

    def _lost(self, link: Link, cause: str) -> None:
        for worker in [worker for worker in self._workers if worker.link is link]:
            self._retire(worker, cause)

    def _kill(self, worker: _Worker, *, blame: bool) -> None:
        if process := worker.process:
            process.kill()
            child.ask_to_stop(process)
            self._dying.append(process)
        if worker.link:
            self.links.drop(worker.link, blame=blame)
        worker.process = worker.link = None

    def _remove(self, worker: _Worker) -> None:
        self._kill(worker, blame=False)
        self._workers.remove(worker)

    def _retire(self, worker: _Worker, cause: str) -> None:
        if worker.role == "joining":
            self.refusal = cause
            return self._remove(worker)
        now, link = time.monotonic(), worker.link
        if link and link.lane:
            log.error("worker lost", pid=link.hello.pid, cause=cause, calls=len(link.lane.calls))
        else:
            if self.failure is not None or self._has_served:
                log.error("worker did not start", cause=cause)  # The first failure is the server's to raise.
            self.failure = cause
        self._kill(worker, blame=True)
        stable = link is not None and now - worker.changed_at > STABLE_SECONDS
        worker.back_off = 0.0 if stable else min(max(2 * worker.back_off, 0.25), MAX_BACK_OFF_SECONDS)
        worker.changed_at, worker.restarts = now, worker.restarts + 1


def _spares(settings: ServerSettings) -> list[_Worker]:
    return [_Worker(settings, "spare") for _ in range(settings.spare_workers if settings.workers else 0)]
