"""Live calls on a server, with the interface of `Engine.stream`."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from spkstream.audio import RATE, Converter
from spkstream.bus import protocol
from spkstream.bus.address import DEFAULT_BUS
from spkstream.bus.connection import Connection, Message
from spkstream.bus.events import EVENT_TYPES, Event
from spkstream.bus.keys import Folder
from spkstream.engine.result import Result
from spkstream.errors import BusError, CallError, SpkstreamError

ANSWER_SECONDS = 120.0
MAX_EVENTS = 100_000
_ANSWERS = {"subscribe": "subscribed"} | {kind: f"{kind}ed" for kind in ("prompt", "expect", "enroll", "reload")}
"""The client takes these itself: even an enrolment's answer may come after its call's final result."""
_MARK_SECONDS = 8
_MAX_MARKS = 1
"""With this many marks unanswered and two stretches on their way, a call is still inside the gateway's 30 s."""


def _checked(answer: Message) -> Message:
    if answer["type"] == "error":
        raise protocol.error_from(answer["code"], answer["message"])
    return answer


class Client:
    """Any number of calls over one connection. Use it from one thread.

    `keys` is the folder of a server's bus keys; by default `SPKSTREAM_BUS_KEYS`, or else none.
    """

    def __init__(self, endpoint: str = DEFAULT_BUS, *, timeout: float = 5.0, keys: Folder | None = None) -> None:
        self.connection = Connection(endpoint, timeout=timeout, keys=keys)
        self._calls: dict[int, RemoteCall] = {}
        self._number = 0
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._answer: Message | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up every call, without waiting for results."""
        for number in self._calls:
            self.connection.send("finish", call=number)
        self.connection.close()

    def stream(
        self,
        claim: str | None = None,
        sample_rate: int = RATE,
        *,
        text: str | None = None,
        encoding: protocol.Encoding = "s16le",
        call_id: str | None = None,
    ) -> "RemoteCall":
        """Open a call. If the server has no room for it, its final result says so."""
        if self.connection.lost:
            raise BusError(f"the connection to {self.connection.endpoint} is closed; make a new Client")
        if len(self._calls) >= protocol.MAX_CALLS:
            raise CallError(f"a connection holds at most {protocol.MAX_CALLS} calls")
        if text is not None and claim is None:
            raise CallError("a text needs a claimed speaker")
        if encoding not in protocol.ENCODINGS or (encoding != "s16le" and sample_rate != RATE):
            raise CallError(f"the encoding must be s16le, or ulaw or alaw at {RATE} Hz")
        while self._number in self._calls:
            self._number = (self._number + 1) % protocol.MAX_CALLS
        number, self._number = self._number, (self._number + 1) % protocol.MAX_CALLS
        self._calls[number] = call = RemoteCall(self, number, encoding, Converter(sample_rate))
        try:
            call._request("open", encoding=encoding, id=call_id)
            if claim is not None:
                call._request("claim", speaker=claim, text=text)
        except SpkstreamError:
            self.connection.send("finish", call=number)
            self._calls.pop(number, None)
            raise
        return call

    def prompt(self) -> str:
        """Random digits for a caller to say. Pass them as a claim's `text`."""
        return self._request("prompt")["text"]

    def expect(self, call_id: str, name: str, text: str | None = None) -> None:
        """Make a claim on any call of the server, such as one from a tap, before it or while it lasts."""
        self._request("expect", id=call_id, speaker=name, text=text)

    def reload(self) -> dict[str, Any]:
        """Have the server read its settings and its model again. If this raises, it goes on as it was."""
        answer = self._request("reload", math.inf)
        return {"model": answer["model"], "rebuild": answer["rebuild"]}

    def subscribe(self, events: Sequence[str] = EVENT_TYPES) -> None:
        """Have `events()` give these events of every call on the server."""
        self._request("subscribe", events=[*events])

    def events(self, timeout: float = 0.0) -> list[Event]:
        """Return the events since the last look, waiting up to `timeout` seconds for a message if there are none."""
        self.poll(0 if self._events else timeout)
        return [self._events.popleft() for _ in range(len(self._events))]

    def _request(self, kind: str, seconds: float = ANSWER_SECONDS, /, **fields: object) -> Message:
        self._answer = None
        self.connection.send(kind, **fields)
        self._wait(lambda: self._answer or self.connection.lost, seconds)
        if self._answer is None:
            raise BusError(f"the connection to {self.connection.endpoint} is closed; make a new Client")
        return _checked(self._answer)

    def poll(self, timeout: float = 0.0) -> None:
        """Hand the server's messages to their calls, waiting up to `timeout` seconds for one."""
        for message in self.connection.receive(timeout):
            if message["type"] == "event":
                self._events.append(message)
            elif message.get("request") in _ANSWERS or message["type"] in _ANSWERS.values():
                self._answer = message
            elif message.get("call") is None:
                _checked(message)
            elif (call := self._calls.get(message["call"])) is not None:
                call._take(message)
                if call.result:
                    del self._calls[call.number]
        if self.connection.lost:
            while self._calls:
                self._calls.popitem()[1]._give_up()

    def _wait(self, done: Callable[[], object], seconds: float = ANSWER_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                self.connection.close()
            self.poll(1.0)


class RemoteCall:
    """One call. If the server ends it early, or is lost, further audio is passed over and `finish` says why."""

    def __init__(self, client: Client, number: int, encoding: protocol.Encoding, converter: Converter) -> None:
        self.number = number
        self.id: str | None = None
        self.result: Result | None = None
        """The final result, once there is one."""
        self.alerts: list[Event] = []
        """Each watchlist match, and the withdrawal of an accept, as far as the results have been collected."""
        self._client, self._encoding, self._converter = client, encoding, converter
        self._updates: list[Result] = []
        self._last = Result("undecided")
        self._answer: Message | None = None
        self._unmarked_bytes = self._marks = 0
        self._finished = False

    def push(self, chunk: np.ndarray | bytes) -> list[Result]:
        """Send samples (int16, or floats in -1..1), or bytes at 8 kHz in the call's encoding. Return `updates()`.

        It waits only when the audio is running far ahead of the server.
        """
        self._check_open()
        if isinstance(chunk, bytes | bytearray | memoryview):
            if self._converter.sample_rate != RATE:
                raise CallError(f"bytes must be at {RATE} Hz; push an array of samples instead")
            self._send(bytes(chunk))
        elif self._encoding == "s16le":
            self._send(self._converter.push(chunk).astype("<i2").tobytes())
        else:
            raise CallError(f"a call in {self._encoding} takes bytes")
        return self.updates()

    def claim(self, name: str, text: str | None = None) -> list[Result]:
        """Make or change the claim, and return `updates()`. An error changes nothing.

        The last 30 s count towards it. With a `text`, only audio from now on does.
        """
        self._check_open()
        self._request("claim", speaker=name, text=text)
        return self.updates()

    def enroll(
        self, name: str, watchlist: str | None = None, *, consent: str | None = None, legal_basis: str | None = None
    ) -> dict[str, Any]:
        """Enrol from the last 30 s, and return the fields of `Enrolled`. A known speaker needs the call's accept."""
        self._check_open()
        if self.result:
            raise CallError(f"the call has ended: {self.result.reason or self.result.decision}")
        options = {"watchlist": watchlist, "consent": consent, "legal_basis": legal_basis}
        answer = self._client._request("enroll", call=self.number, speaker=name, **options)
        return {key: value for key, value in answer.items() if key not in ("v", "type", "call")}

    def updates(self) -> list[Result]:
        """Return the results, other than the final one, that have come since the last look."""
        self._client.poll()
        updates, self._updates = self._updates, []
        return updates

    def finish(self) -> Result:
        """End the call and wait for its final result. `updates()` then has any that came just before it."""
        if not self._finished:
            self._finished = True
            self._send(self._converter.flush().astype("<i2").tobytes())
            if not self.result:
                self._client.connection.send("finish", call=self.number)
        self._client._wait(lambda: self.result)
        assert self.result is not None
        return self.result

    def _check_open(self) -> None:
        if self._finished:
            raise CallError("this call has finished")

    def _send(self, payload: bytes) -> None:
        stretch = _MARK_SECONDS * RATE * protocol.SAMPLE_BYTES[self._encoding]
        for start in range(0, len(payload), stretch):
            self._client._wait(lambda: self._marks <= _MAX_MARKS or self.result)
            if self.result:
                return
            packet = payload[start : start + stretch]
            # A stretch never passes its length, or three of them could overrun the gateway.
            if self._unmarked_bytes + len(packet) > stretch:
                self._client.connection.send("mark", call=self.number)
                self._unmarked_bytes, self._marks = 0, self._marks + 1
            self._client.connection.send_audio(np.array([self.number]), np.array([0, len(packet)]), packet)
            self._unmarked_bytes += len(packet)

    def _request(self, kind: str, **fields: object) -> None:
        if self.result:
            return
        self._answer = None
        self._client.connection.send(kind, call=self.number, **fields)
        self._client._wait(lambda: self._answer or self.result)
        if self._answer:
            _checked(self._answer)

    def _take(self, message: Message) -> None:
        self.id = message.get("id", self.id)
        if message["type"] == "result":
            self._last = Result.from_dict(message)
            if self._last.final:
                self.result = self._last
            else:
                self._updates.append(self._last)
        elif message["type"] == "alert":
            self.alerts.append(message)
        elif message["type"] == "marked":
            self._marks -= 1
        elif message.get("code") != "unknown_call":  # That one is answered by the call's final result.
            self._answer = message

    def _give_up(self) -> None:
        self.result = replace(self._last, decision="undecided", reason=protocol.SERVER_LOST, final=True)
