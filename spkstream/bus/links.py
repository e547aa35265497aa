"""The gateway's end of its workers' connections: who may join, when each gets a block, and who is lost."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog
import zmq

from spkstream.bus.blocks import PROBE, Dismissal, Hello, Message, Question, Refusal, Report
from spkstream.bus.call import Lane, Terms
from spkstream.bus.calls import CallTable
from spkstream.bus.settings import ServerSettings
from spkstream.bus.sockets import waiting_messages
from spkstream.bus.terms import difference
from spkstream.errors import BusError

log = structlog.get_logger()

MAX_LINKS = 4096
_IDLE_TICK_SECONDS = 0.25
_LOADING_TICK_SECONDS = 0.004
_PROBE_SECONDS = 0.05
_MOST_UNANSWERED = 2
"""With its next block already waiting, a busy worker does not idle while the gateway reads its report and replies."""
_LEAD_SECONDS = 0.012
"""That block goes this long before the worker is likely to be free. Any sooner, and its audio would only wait."""

Address = tuple[zmq.Socket, bytes]
"""One connection. ZeroMQ names each anew, so what a worker says of a connection that was lost finds no link."""


@dataclass(eq=False)
class Link:
    address: Address
    hello: Hello
    local: bool
    """Whether it came by the private socket, and so is the supervisor's own."""
    lane: Lane | None = None
    refusal: str | None = None
    report: Report = field(default_factory=Report)
    asked_at: float = 0.0
    ticked_at: float = 0.0
    """When it was last sent live audio."""
    unanswered: deque[float] = field(default_factory=deque)
    """When each block that it has yet to answer was sent."""
    busy_since: float = 0.0
    """When it could begin on the first of them."""
    took: float = 0.0
    """Over the last that it answered."""

    @property
    def takes_block_at(self) -> float:
        """Restored calls and enrolments wait on the answer to a particular block, so none goes ahead of theirs."""
        if (lane := self.lane) is None or len(self.unanswered) >= _MOST_UNANSWERED:
            return math.inf
        if not self.unanswered:
            return -math.inf
        is_plain = lane.calls and not (lane.recovering or lane.judging)
        return self.busy_since + self.took - _LEAD_SECONDS if is_plain else math.inf

    def describe(self) -> dict[str, Any]:
        lane, figures = (
            self.lane,
            ("cpu_seconds", "waited_seconds", "memory_bytes", "side_questions", "side_cpu_seconds"),
        )
        return {
            "pid": self.hello.pid,
            "host": self.hello.host,
            "ready": lane is not None,
            "role": "joining" if lane is None else "serving" if lane.admits else "leaving",
            "calls": len(lane.calls) if lane else 0,
            "model": self.hello.terms.get("model"),
            "restarts": 0,
            "refusal": self.refusal,
            "load": round(self.report.load, 3),
            "limit": max(int(self.report.limit), 0) if math.isfinite(self.report.limit) else None,
            **{name: getattr(self.report, name) for name in figures},
        }


class Links:
    """`private` is for the supervisor's own workers, and `public` for others, whose terms must be the gateway's."""

    def __init__(
        self, private: zmq.Socket, public: zmq.Socket | None, table: CallTable, settings: ServerSettings, terms: Terms
    ) -> None:
        self.sockets = [private, *([] if public is None else [public])]
        self._table, self._settings, self._terms = table, settings, terms
        self._links: dict[Address, Link] = {}
        self.store = ""
        """The id of the store that workers from elsewhere must have."""
        self.leave = False
        """Whether to tell the supervisor's own workers that their other gateways should send no more calls."""
        self.on_local: Callable[[Link], None] = lambda link: None
        self.on_lost: Callable[[Link, str], None] = lambda link, cause: None
        self.on_block: Callable[[float], None] = lambda seconds: None
        self.on_question: Callable[[Question, Callable[[Message], object]], None] = lambda question, reply: None

    def remote(self) -> list[Link]:
        return [link for link in self._links.values() if not link.local]

    def has_remote(self, terms: Terms) -> bool:
        return any(
            (link.hello.terms, link.hello.store) == (terms, self.store)
            for link in self.remote()
            if not link.report.leaving
        )

    def change_terms(self, terms: Terms) -> None:
        """Workers on the old terms keep their calls, and those who were refused may now be wanted."""
        self._terms = terms
        for link in self.remote():
            self._judge(link)

    def receive(self) -> None:
        for socket in self.sockets:
            for identity, *frames in waiting_messages(socket, 0.05):
                try:
                    self._take((socket, identity), Message.unpack(frames[0]))
                except BusError as error:
                    self._send((socket, identity), Refusal(str(error)))
                    if link := self._links.get((socket, identity)):
                        self._lose(link, str(error))

    def _take(self, address: Address, message: Message) -> None:
        link = self._links.get(address)
        if isinstance(message, Question):
            self.on_question(message, partial(self._send, address))
        elif isinstance(message, Report) and link and link.lane and link.unanswered:
            was_leaving, link.report, now = link.report.leaving, message, time.monotonic()
            link.took, link.busy_since = now - link.busy_since, now
            self.on_block(now - link.unanswered.popleft())
            self._table.receive(link.lane, message, more_due=bool(link.unanswered))
            if message.leaving and not was_leaving:
                link.lane.admits, link.lane.role = False, "closed"
        elif isinstance(message, Hello) and link is None:
            if len(self._links) >= MAX_LINKS:
                raise BusError(f"a gateway takes {MAX_LINKS} workers")
            if not isinstance(message.terms, dict):
                raise BusError("a worker must give its terms")
            self._links[address] = link = Link(address, message, local=address[0] is self.sockets[0])
            self.on_local(link) if link.local else self._judge(link)
        elif link is None:
            self._send(address, Dismissal())

    def _judge(self, link: Link) -> None:
        link.refusal = difference(self._terms | {"store": self.store}, link.hello.terms | {"store": link.hello.store})
        who = {"host": link.hello.host, "pid": link.hello.pid}
        if link.lane:
            link.lane.admits = not (link.refusal or link.report.leaving)
        elif link.refusal:
            log.error("worker refused", **who, cause=link.refusal)
            self._send(link.address, Refusal(link.refusal))
        else:
            link.lane = self._table.add_lane(link.hello.terms)
            log.info("worker joined", **who, model=link.lane.model)

    def dispatch(self) -> None:
        """Send a block to each worker that can take one, and whose tick has come. The rest waits on the tape.

        Calls that must catch up get the time between ticks, and one short block after each tick if there is none.
        """
        now, table = time.monotonic(), self._table
        for link in [*self._links.values()]:
            if not ((lane := link.lane) and now >= link.takes_block_at):
                continue
            is_due = now >= self._next_tick(link, lane)
            can_replay = lane.restoring and table.failover.can_replay(lane)
            if is_due and not (can_replay and link.asked_at == link.ticked_at):
                block, link.ticked_at = table.block(lane), now
            elif can_replay or ((lane.queued or lane.restoring) and now - link.asked_at >= _LOADING_TICK_SECONDS):
                block = table.catch_up(lane)
            else:
                continue
            link.asked_at, block.leave = now, self.leave and link.local
            link.busy_since = link.busy_since if link.unanswered else now
            link.unanswered.append(now)
            if not self._send(link.address, block):
                self._lose(link, "its connection closed, or fell silent")

    def _next_tick(self, link: Link, lane: Lane) -> float:
        return link.ticked_at + (self._settings.tick_ms / 1000 if lane.calls else _IDLE_TICK_SECONDS)

    def next_dispatch(self) -> float:
        """When `dispatch` will next have a block to send, unless a message comes first."""
        times = [math.inf]
        for link in self._links.values():
            if lane := link.lane:
                due = self._next_tick(link, lane)
                if lane.recovering:
                    due = min(due, link.asked_at + _LOADING_TICK_SECONDS)
                times.append(max(due, link.takes_block_at))
        return min(times)

    def watch(self) -> None:
        now, patience = time.monotonic(), self._settings.worker_timeout_seconds
        for link in [link for link in self._links.values() if link.unanswered or not link.lane]:
            if link.lane and now - link.busy_since < _PROBE_SECONDS:
                continue
            if not self._send(link.address, None):
                self._lose(link, "its connection closed, or fell silent")
            elif link.lane and now - link.busy_since > patience:
                self._lose(link, f"it did not answer for {patience:g} s")

    def _send(self, address: Address, message: Message | None) -> bool:
        """Return whether the connection still stands."""
        try:
            address[0].send_multipart([address[1], message.pack() if message else PROBE], zmq.DONTWAIT, copy=False)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN
        return True

    def _lose(self, link: Link, cause: str) -> None:
        if link.local:
            self.on_lost(link, cause)
        elif link.lane:
            say, event = (log.info, "worker left") if link.report.leaving else (log.error, "worker lost")
            say(event, host=link.hello.host, pid=link.hello.pid, cause=cause, calls=len(link.lane.calls))
        self.drop(link, blame=not link.report.leaving)

    def drop(self, link: Link, *, blame: bool) -> None:
        """Hear no more from a worker, and give its calls to others."""
        if self._links.pop(link.address, None):
            self._send(link.address, Dismissal())
            if link.lane:
                self._table.remove_lane(link.lane, blame=blame)
