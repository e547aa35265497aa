"""The load generator's calls, sent as a phone system would send them. Claims and results go over the bus."""

import base64
import json
import secrets
import socket
import struct
import uuid
from contextlib import suppress

import numpy as np

from spkstream.audio import g711
from spkstream.bus.address import join_address, split_address
from spkstream.bus.connection import Connection, Message
from spkstream.bus.load import PACKET_SAMPLES, PACKET_SECONDS, Sender
from spkstream.errors import BusError
from spkstream.taps.run import allow_many_files

_MASK = bytes(4)
"""The server unmasks as ever, and the generator is spared the work."""


class _TapSender(Sender):
    listener: str
    kind = socket.SOCK_STREAM

    def __init__(self, connection: Connection, token: str | None = None) -> None:
        super().__init__(connection)
        if (address := connection.status()["listeners"].get(self.listener)) is None:
            raise BusError(f"the server has no {self.listener} tap: start it with --{self.listener}")
        host, port = split_address(address)
        if host in ("0.0.0.0", "::"):
            is_tcp = connection.endpoint.startswith("tcp")
            host = split_address(connection.endpoint.removeprefix("tcp://"))[0] if is_tcp else "127.0.0.1"
        self.address, self.token = (host, port), token
        self.sockets: dict[int, socket.socket] = {}
        self._calls: dict[str, int] = {}
        allow_many_files()
        connection.send("subscribe", events=["call.updated", "call.ended"])

    def begin(self, call: int) -> bool:
        try:
            self.sockets[call] = link = socket.socket(
                socket.AF_INET6 if ":" in self.address[0] else socket.AF_INET, self.kind
            )
            link.settimeout(5)
            link.connect(self.address)
            link.settimeout(None)
            if self.kind == socket.SOCK_STREAM:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            call_id, greeting = self.greet(link)
            self.connection.send("expect", id=call_id, **self.claim(call))
            if greeting:
                link.sendall(greeting)
        except OSError as error:
            raise BusError(f"cannot open call {call + 1} to {join_address(*self.address)}: {error}") from None
        self._calls[call_id] = call
        return True

    def greet(self, link: socket.socket) -> tuple[str, bytes]:
        """The call's id, and what opens it."""
        raise NotImplementedError

    def frames(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> list[bytes]:
        raise NotImplementedError

    def farewell(self, call: int) -> bytes:
        raise NotImplementedError

    def send(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> None:
        sockets = self.sockets
        for call, frame in zip(calls.tolist(), self.frames(calls, numbers, packets), strict=True):
            try:  # noqa: SIM105
                sockets[call].send(frame)
            except OSError:
                pass  # The call's result, or the lack of one, tells of it.

    def finish(self, call: int) -> None:
        with suppress(OSError):
            self.sockets[call].send(self.farewell(call))

    def release(self, call: int) -> None:
        self.sockets.pop(call).close()

    def close(self) -> None:
        while self.sockets:
            self.sockets.popitem()[1].close()

    def call_of(self, message: Message) -> int | None:
        if message["type"] != "event":
            return None
        return self._calls.pop(message["id"], None) if message["final"] else self._calls.get(message["id"])


def _rows(*columns: np.ndarray) -> list[bytes]:
    table = np.hstack([np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1) for column in columns])
    return table.view(f"V{table.shape[1]}")[:, 0].tolist()


class RtpSender(_TapSender):
    listener, kind = "rtp", socket.SOCK_DGRAM

    def greet(self, link: socket.socket) -> tuple[str, bytes]:
        return f"rtp:{join_address(*link.getsockname()[:2])}", b""

    def frames(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> list[bytes]:
        words = np.stack([0x8000_0000 | numbers & 0xFFFF, numbers * PACKET_SAMPLES, calls + 1], axis=1)
        return _rows(words.astype(">u4"), packets)

    def farewell(self, call: int) -> bytes:
        return struct.pack(">BBHI", 0x81, 203, 1, call + 1)


class AudioSocketSender(_TapSender):
    listener = "audiosocket"

    def greet(self, link: socket.socket) -> tuple[str, bytes]:
        return str(call_id := uuid.uuid4()), b"\x01\x00\x10" + call_id.bytes

    def frames(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> list[bytes]:
        header = np.frombuffer(struct.pack(">BH", 0x10, 2 * PACKET_SAMPLES), np.uint8)
        return _rows(np.tile(header, (len(calls), 1)), g711.ULAW[packets].astype("<i2"))

    def farewell(self, call: int) -> bytes:
        return bytes(3)


def _frame(text: bytes) -> bytes:
    size = bytes([0x80 | len(text)]) if len(text) < 126 else struct.pack(">BH", 0xFE, len(text))
    return b"\x81" + size + _MASK + text


class TwilioSender(_TapSender):
    listener = "websocket"
    _MEDIA = (
        b'{"event":"media","sequenceNumber":"%d","media":{"track":"inbound","chunk":"%d","timestamp":"%d",'
        b'"payload":"%b"},"streamSid":"MZ00000000000000000000000000000000"}'
    )

    def greet(self, link: socket.socket) -> tuple[str, bytes]:
        """It does not wait for the server's answer, which would hold up every other call's packets."""
        key, call_id = base64.b64encode(secrets.token_bytes(16)).decode(), f"CA{secrets.token_hex(16)}"
        request = (
            f"GET /twilio HTTP/1.1\r\nHost: {join_address(*self.address)}\r\nUpgrade: websocket\r\n"
            f"Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\r\n"
        )
        start = {
            "callSid": call_id,
            "tracks": ["inbound"],
            "customParameters": {"token": self.token or ""},
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
        }
        return call_id, request.encode() + _frame(json.dumps({"event": "start", "start": start}).encode())

    def frames(self, calls: np.ndarray, numbers: np.ndarray, packets: np.ndarray) -> list[bytes]:
        step, pairs = round(1000 * PACKET_SECONDS), zip(numbers.tolist(), _rows(packets), strict=True)
        return [_frame(self._MEDIA % (n + 2, n + 1, n * step, base64.b64encode(packet))) for n, packet in pairs]

    def farewell(self, call: int) -> bytes:
        return _frame(b'{"event":"stop"}')


SENDERS: dict[str, type[_TapSender]] = {"rtp": RtpSender, "audiosocket": AudioSocketSender, "twilio": TwilioSender}
