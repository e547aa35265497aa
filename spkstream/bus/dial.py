"""Connections out to gateways, from a worker or a peer. They follow the names that they were given in the DNS."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import structlog
import zmq
from zmq.utils.monitor import recv_monitor_message

from spkstream.bus.address import bus_endpoint, join_address, split_address
from spkstream.bus.blocks import Message
from spkstream.bus.keys import Credentials, Role
from spkstream.bus.sockets import close_when_silent
from spkstream.errors import BusError

log = structlog.get_logger()

SILENCE_SECONDS = 6.0
_RESOLVE_SECONDS, _RETRY_SECONDS, _REFUSED_SECONDS = 2.0, 0.25, 2.0
_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | _FAILED
_UNREACHED = "it cannot be reached"
_REFUSED = "it closed the connection: check that this is its worker bus, its `allow` setting, and the bus keys"


class Dial:
    """Each connection has a socket of its own, so that nothing queued for one is delivered on the next."""

    def __init__(
        self, context: zmq.Context, endpoint: str, keys: Credentials | None = None, silence: float | None = None
    ) -> None:
        self.endpoint, self.up = endpoint, False
        self.fault = _UNREACHED
        """Why it is not up."""
        self.sockets: tuple[zmq.Socket, ...] = ()
        """What to wait on: the connection, and its monitor."""
        self._context, self._keys, self._silence = context, keys, silence
        self._retry_at = 0.0

    def _connect(self) -> None:
        link = self._context.socket(zmq.DEALER)
        link.linger, link.ipv6, link.rcvhwm, link.sndhwm = 0, "[" in self.endpoint, 0, 10_000
        link.connect_timeout = link.handshake_ivl = 3000
        link.reconnect_ivl = round(1000 * _RETRY_SECONDS)
        if self._silence:
            close_when_silent(link, self._silence)
        self.sockets = link, link.get_monitor_socket(_EVENTS, f"inproc://{uuid.uuid4()}")
        if self._keys and self.endpoint.startswith("tcp://"):
            self._keys.present(link)
        try:
            link.connect(self.endpoint)
        except zmq.ZMQError as error:
            raise BusError(f"cannot connect to {self.endpoint}: {zmq.strerror(error.errno or 0)}") from None

    def changed(self) -> bool:
        """Whether the connection has come `up`, or gone down, since the last look. Look often."""
        if not self.sockets:
            if time.monotonic() >= self._retry_at:
                self._connect()
            return False
        try:
            event = recv_monitor_message(self.sockets[1], zmq.DONTWAIT)["event"]
        except zmq.Again:
            return False
        if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.up = True
            return True
        was_up = self.up
        if not was_up and self.fault != _REFUSED:
            log.warning("gateway unreachable", endpoint=self.endpoint, cause=_REFUSED)
        self.close()
        self.fault = _UNREACHED if was_up else _REFUSED
        self._retry_at = time.monotonic() + (_RETRY_SECONDS if was_up else _REFUSED_SECONDS)
        return was_up

    def close(self) -> None:
        """The next look at `changed` connects anew."""
        if self.sockets:
            self.sockets[0].disable_monitor()
        for each in self.sockets:
            each.close(0)
        self.sockets, self.up = (), False

    def send(self, message: Message) -> None:
        """A message that cannot go is dropped. The other end then gives up on it, or on us."""
        if self.up:
            with suppress(zmq.Again):
                self.sockets[0].send(message.pack(), zmq.DONTWAIT)

    def receive(self) -> Message | None:
        """The next message, if one has come."""
        with suppress(zmq.Again):
            while self.up:
                if frame := self.sockets[0].recv(zmq.DONTWAIT):
                    return Message.unpack(frame)
        return None


class Dialler:
    """One `Dial` for each address of these endpoints. An address that leaves the DNS is kept while it is up."""

    def __init__(self, context: zmq.Context, endpoints: Sequence[str], keys: Path | None, role: Role) -> None:
        self._context, self._keys = context, Credentials.read(keys, role) if keys and endpoints else None
        self._found: dict[str, set[str] | None] = dict.fromkeys(map(bus_endpoint, endpoints))
        self._dials: dict[str, Dial] = {}
        self._closed = threading.Event()
        for endpoint in self._found:  # Apart, since a name may take many seconds to fail.
            threading.Thread(target=self._follow, args=[endpoint], name="resolver", daemon=True).start()

    def __iter__(self) -> Iterator[Dial]:
        return iter(self._dials.values())

    def update(self) -> None:
        wanted = {address for found in self._found.values() for address in found or ()}
        for address in wanted - self._dials.keys():
            self._dials[address] = Dial(self._context, address, self._keys, SILENCE_SECONDS)
        for address in [address for address, dial in self._dials.items() if not (dial.up or address in wanted)]:
            self._dials.pop(address).close()

    def close(self) -> None:
        self._closed.set()
        for dial in self:
            dial.close()

    def _follow(self, endpoint: str) -> None:
        while not self._closed.is_set():
            try:
                self._found[endpoint] = resolve(endpoint)
            except (OSError, UnicodeError) as error:
                if self._found[endpoint] is None:
                    log.warning("a gateway's name is not known yet", endpoint=endpoint, cause=str(error))
                    self._found[endpoint] = set()
            self._closed.wait(_RESOLVE_SECONDS)


def resolve(endpoint: str) -> set[str]:
    if not endpoint.startswith("tcp://"):
        return {endpoint}
    host, port = split_address(endpoint.removeprefix("tcp://"))
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # A dual-stack name has two addresses for each gateway.
    found = [each for each in found if each[0] == socket.AF_INET] or found
    return {f"tcp://{join_address(str(address[0]), port)}" for *_, address in found}
