"""One client socket to a gateway: the protocol's messages, and nothing about calls."""

import math
import os
import time
from typing import Any, Self

import msgpack
import numpy as np
import zmq

from spkstream.bus import protocol
from spkstream.bus.address import DEFAULT_BUS, KEYS_VARIABLE, bus_endpoint
from spkstream.bus.keys import Credentials, Folder
from spkstream.errors import BusError

Message = dict[str, Any]


class Connection:
    """Connects, and waits up to `timeout` seconds for the server to be ready. Use it from one thread.

    `keys` is a folder with `gateway.key` and `client.key_secret`; by default `SPKSTREAM_BUS_KEYS`, or else none.
    """

    def __init__(self, endpoint: str = DEFAULT_BUS, *, timeout: float = 5.0, keys: Folder | None = None) -> None:
        self.endpoint, self._keys = bus_endpoint(endpoint), keys or os.environ.get(KEYS_VARIABLE)
        self.lost = False
        """Set for good once the server has gone, with its calls."""
        self._unread: list[Message] = []
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(zmq.DEALER)
        socket.linger, socket.sndtimeo, socket.ipv6 = 0, 10_000, "[" in self.endpoint
        socket.heartbeat_ivl, socket.heartbeat_timeout = 2000, 10_000
        self._monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        try:
            self._connect(timeout)
        except BaseException:
            self.lost = True
            self.close()
            raise

    def _connect(self, timeout: float) -> None:
        if self._keys and self.endpoint.startswith("tcp://"):
            Credentials.read(self._keys, "client").present(self._socket)
        try:
            self._socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            raise BusError(f"cannot connect to {self.endpoint}: {zmq.strerror(error.errno or 0)}") from None
        deadline = time.monotonic() + timeout
        while not self.status(timeout)["ready"]:
            if time.monotonic() > deadline:
                raise BusError(f"the server at {self.endpoint} is not ready: it is starting, stopping or has no worker")
            time.sleep(0.05)

    def close(self) -> None:
        if not self._context.closed:
            self._socket.disable_monitor()
            self._context.destroy(linger=0 if self.lost else 200)
        self.lost = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, kind: str, **fields: Any) -> None:
        """Send a request. If the server is lost, nothing is sent."""
        try:
            if not self.lost:
                self._socket.send(protocol.pack(kind, **fields))
        except zmq.Again:
            self.lost = True
        except (TypeError, ValueError) as error:
            raise BusError(f"cannot send this {kind}: {error}") from None

    def send_audio(self, calls: np.ndarray, offsets: np.ndarray, payload: bytes) -> None:
        """Send packets of many calls: packet i is `payload[offsets[i]:offsets[i + 1]]`."""
        if len(payload) + 8 * len(calls) > protocol.MAX_MESSAGE_BYTES - 100 and (half := len(calls) // 2):
            self.send_audio(calls[:half], offsets[: half + 1], payload[: offsets[half]])
            self.send_audio(calls[half:], offsets[half:] - offsets[half], payload[offsets[half] :])
        else:
            columns = {"calls": calls.astype("<u4").tobytes(), "offsets": offsets.astype("<u4").tobytes()}
            self.send("audio", **columns, payload=payload)

    def receive(self, timeout: float = 0.0) -> list[Message]:
        """Return the messages that have arrived, waiting up to `timeout` seconds for the first."""
        messages, self._unread = self._unread, []
        if self.lost:
            return messages
        if self._monitor in dict(self._poller.poll(0 if messages else math.ceil(max(timeout, 0) * 1000))):
            self.lost = True
            time.sleep(0.05)  # The server's last words may be just behind the news that it has gone.
        try:
            while True:
                messages.append(self._unpack(self._socket.recv(zmq.DONTWAIT)))
        except zmq.Again:
            return messages

    def status(self, timeout: float = 5.0) -> Message:
        """Ask how the server and its workers are."""
        self.send("status")
        deadline, others = time.monotonic() + timeout, []
        status = None
        while status is None and not self.lost and time.monotonic() < deadline:
            for message in self.receive(deadline - time.monotonic()):
                if message["type"] == "status":
                    status = message
                else:
                    others.append(message)
        self._unread = others
        if status is None:
            keys = "that it has these keys" if self._keys else "whether it needs --bus-keys"
            refused = f"it closed the connection; check its `allow` setting, and {keys}"
            hint = refused if self.lost else "is `spkstream serve` running?"
            raise BusError(f"no answer from a server at {self.endpoint}: {hint}")
        return status

    def _unpack(self, frame: bytes) -> Message:
        try:
            message = msgpack.unpackb(frame)
        except ValueError:
            message = None
        if not isinstance(message, dict) or message.get("v") != protocol.VERSION:
            raise BusError(f"{self.endpoint} does not speak version {protocol.VERSION} of the spkstream protocol")
        return message
