"""The bus as a source of calls: clients' messages in, results out."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import structlog
import zmq

from spkstream.bus import protocol
from spkstream.bus.call import Call, Claim
from spkstream.bus.calls import CallTable
from spkstream.bus.desk import Desk
from spkstream.bus.events import Event
from spkstream.bus.protocol import ProtocolError
from spkstream.bus.sockets import waiting_messages
from spkstream.bus.switchboard import Switchboard
from spkstream.engine.result import Result
from spkstream.errors import CallError, SpkstreamError

log = structlog.get_logger()

MAX_UNREAD = 50_000
"""A client with this many messages waiting for it gets only the final results of its calls, and is not listened to."""
MAX_WAITING = 4096
"""Enrolments, prompts and claims by id that have yet to be answered."""
_TURN_SECONDS = 0.01


@dataclass(eq=False)
class _Client:
    identity: bytes
    calls: dict[int, Call] = field(default_factory=dict)
    slots: np.ndarray = field(default_factory=lambda: np.full(1, -1, np.int32))
    """Each call number's slot, or -1. The last entry is always -1, and stands for every higher number."""
    outbox: deque[bytes] = field(default_factory=deque)
    events: frozenset[str] = frozenset()
    waiting: int = 0


class Gateway:
    def __init__(
        self,
        socket: zmq.Socket,
        table: CallTable,
        desk: Desk,
        switchboard: Switchboard,
        status: Callable[[], dict[str, Any]],
        reload: Callable[[], asyncio.Future[Any]],
    ) -> None:
        self._socket, self._table, self._desk, self._status, self._reload = socket, table, desk, status, reload
        self._switchboard = switchboard
        self._subscribers: set[_Client] = set()
        self._owners: dict[str, tuple[_Client, int]] = {}
        self._tasks: set[asyncio.Future[Any]] = set()
        table.events.listeners.append(self._event)
        self._clients: dict[bytes, _Client] = {}
        self._unsent: set[_Client] = set()

    @property
    def flushed(self) -> bool:
        return not self._unsent and not self._tasks

    def receive(self) -> None:
        for identity, *frames in waiting_messages(self._socket, _TURN_SECONDS):
            client = self._clients.get(identity) or self._clients.setdefault(identity, _Client(identity))
            if len(client.outbox) >= MAX_UNREAD:
                continue
            request = None
            try:
                self._handle(client, request := protocol.parse_request(frames))
            except SpkstreamError as error:
                number = error.call if isinstance(error, ProtocolError) else getattr(request, "call", None)
                self._refuse(client, request.type if request else None, number, error)
            self._forget_if_idle(client)

    def flush(self) -> None:
        """Send what each client has room for. A client that does not read holds up nobody else."""
        for client in list(self._unsent):
            try:
                while client.outbox:
                    self._socket.send(client.identity, zmq.DONTWAIT | zmq.SNDMORE)
                    self._socket.send(client.outbox.popleft(), zmq.DONTWAIT)
            except zmq.Again:
                continue
            except zmq.ZMQError as error:
                if error.errno != zmq.EHOSTUNREACH:
                    raise
                if client.calls:
                    log.warning("client gone", calls=len(client.calls))
                self._subscribers.discard(client)
                for call in list(client.calls.values()):
                    self._table.abort(call, "client gone")
                client.outbox.clear()
            self._unsent.discard(client)
            self._forget_if_idle(client)

    def _forget_if_idle(self, client: _Client) -> None:
        if not (client.calls or client.outbox or client.waiting or client in self._subscribers):
            self._clients.pop(client.identity, None)

    def _handle(self, client: _Client, request: protocol.Request) -> None:
        match request:
            case protocol.Audio():
                self._audio(client, request)
            case protocol.Open():
                self._open(client, request)
            case protocol.Claim(call=number):
                self._claim(client, number, Claim(request.speaker, request.text))
            case protocol.Expect():
                self._expect(client, request)
            case protocol.Enroll(call=number):
                call, options = _call(client, number), request.model_dump(exclude={"v", "type", "call"})
                self._later(client, request, lambda: self._desk.enroll_call(call, **options))
            case protocol.Prompt():
                self._later(client, request, self._prompt)
            case protocol.Reload():
                self._later(client, request, self._reload)
            case protocol.Subscribe():
                client.events = frozenset(request.events)
                self._subscribers.add(client)
                self._send(client, "subscribed")
            case protocol.Mark(call=number):
                self._table.mark(_call(client, number), partial(self._answer, client, "mark", number))
            case protocol.Finish(call=number):
                self._table.finish(_call(client, number))
                client.slots[number] = -1
            case protocol.Status():
                self._send(client, "status", **self._status())

    def _open(self, client: _Client, request: protocol.Open) -> None:
        number = request.call
        if number in client.calls:
            raise ProtocolError("call_in_use", f"call {number} is already open on this connection", number)
        claim = _claim_of(request, number)
        call = self._table.open(request.encoding, partial(self._result, client, number), request.id)
        if call.finishing:
            return
        if number + 1 >= client.slots.size:
            client.slots = np.pad(client.slots, (0, number + 1), constant_values=-1)
        client.calls[number], client.slots[number] = call, call.slot
        self._owners[call.id] = client, number
        self._send(client, "opened", call=number, id=call.id)
        if claim:
            self._claim(client, number, claim)

    def _expect(self, client: _Client, request: protocol.Expect) -> None:
        if (claim := _claim_of(request, None)) is None:
            raise ProtocolError("bad_message", "expect needs `speaker` or `rehearsal`")

        async def make() -> dict[str, Any]:
            await self._switchboard.claim(request.id, claim)
            return {"id": request.id}

        self._later(client, request, make)

    async def _prompt(self) -> dict[str, Any]:
        return {"text": await self._desk.clerk.do("prompt")}

    def _later(
        self, client: _Client, request: protocol.Request, start: Callable[[], Coroutine | asyncio.Future[Any]]
    ) -> None:
        """Answer a request when its job is done, with the job's fields."""
        if len(self._tasks) >= MAX_WAITING:
            raise CallError(f"{MAX_WAITING} requests are waiting on the server; try again")
        number = getattr(request, "call", None)

        def answer(task: asyncio.Future[Any]) -> None:
            self._tasks.remove(task)
            client.waiting -= 1
            if task.cancelled():
                return
            try:
                self._send(client, f"{request.type}ed", call=number, **task.result())
            except SpkstreamError as error:
                self._refuse(client, request.type, number, error)

        self._tasks.add(task := asyncio.ensure_future(start()))
        client.waiting += 1
        task.add_done_callback(answer)

    def _event(self, event: Event) -> None:
        if event["event"] == "alert" and (owner := self._owners.get(event["id"])):
            self._send(owner[0], "alert", call=owner[1], **event)
        for client in self._subscribers:
            if event["event"] in client.events:
                self._send(client, "event", **event)

    def _audio(self, client: _Client, request: protocol.Audio) -> None:
        numbers, offsets = request.columns()
        slots = client.slots.take(numbers, mode="clip")
        self._table.audio(slots, offsets, request.payload)
        if slots.min(initial=0) < 0:
            raise _not_open(int(numbers[slots.argmin()]))

    def _claim(self, client: _Client, number: int, claim: Claim) -> None:
        try:
            self._table.claim(_call(client, number), claim, partial(self._answer, client, "claim", number))
        except SpkstreamError as error:
            self._refuse(client, "claim", number, error)

    def _answer(self, client: _Client, request: str, number: int, error: SpkstreamError | None) -> None:
        if error is None:
            self._send(client, f"{request}ed", call=number)
        else:
            self._refuse(client, request, number, error)

    def _refuse(self, client: _Client, request: str | None, number: int | None, error: SpkstreamError) -> None:
        self._send(client, "error", request=request, call=number, code=protocol.error_code(error), message=str(error))

    def _result(self, client: _Client, number: int, call: Call, result: Result) -> None:
        if result.final and number in client.calls:
            del client.calls[number]
            client.slots[number] = -1
            if self._owners.get(call.id) == (client, number):
                del self._owners[call.id]
        self._send(client, "result", always=result.final, call=number, id=call.id, **result.to_dict())

    def _send(self, client: _Client, kind: str, /, *, always: bool = False, **fields: Any) -> None:
        if always or len(client.outbox) < MAX_UNREAD:
            client.outbox.append(protocol.pack(kind, **fields))
            self._unsent.add(client)


def _claim_of(request: protocol.Open | protocol.Expect, number: int | None) -> Claim | None:
    if request.speaker is not None and request.rehearsal is not None:
        raise ProtocolError("bad_message", f"{request.type} takes `speaker` or `rehearsal`, not both", number)
    if request.text is not None and request.speaker is None:
        raise ProtocolError("bad_message", "`text` needs a `speaker`", number)
    claimed = request.speaker or request.rehearsal
    return None if claimed is None else Claim(claimed, request.text)


def _not_open(number: int) -> ProtocolError:
    return ProtocolError("unknown_call", f"call {number} is not open on this connection", number)


def _call(client: _Client, number: int) -> Call:
    if number not in client.calls:
        raise _not_open(number)
    return client.calls[number]
