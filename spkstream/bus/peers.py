"""Questions to the other gateways, over their worker buses."""

import asyncio
import itertools
import uuid
from collections.abc import Callable
from typing import Any

import structlog
import zmq

from spkstream.bus.blocks import Answer, Question
from spkstream.bus.dial import Dial, Dialler
from spkstream.bus.protocol import error_named
from spkstream.bus.settings import ServerSettings
from spkstream.errors import BusError

log = structlog.get_logger()

ANSWER_SECONDS = 2.0
IDENTIFY = "identify"
_UNANSWERED, _IDENTITY = -1, 0
"""Numbers of questions for which no future waits."""


class Peers:
    def __init__(self, context: zmq.Context, settings: ServerSettings) -> None:
        self.identity = uuid.uuid4().hex
        """By this a gateway knows itself among the addresses of a name."""
        self.connected: list[Dial] = []
        self.on_join: Callable[[Dial], None] = lambda peer: None
        self._dialler = Dialler(context, settings.peers, settings.bus_keys, "gateway")
        self._numbers = itertools.count(1)
        self._waiting: dict[int, tuple[Dial, asyncio.Future[Any]]] = {}

    @property
    def expecting(self) -> bool:
        return bool(self._waiting)

    def close(self) -> None:
        self._dialler.close()

    def maintain(self) -> None:
        self._dialler.update()
        for dial in self._dialler:
            while dial.changed():
                if dial.up:
                    dial.send(Question(_IDENTITY, IDENTIFY, {}))
                elif dial in self.connected:
                    self._lose(dial)
        self.receive()

    def receive(self) -> None:
        for dial in self._dialler:
            try:
                while message := dial.receive():
                    if not isinstance(message, Answer):
                        raise BusError("it does not answer as a gateway of this version does")
                    self._take(dial, message)
            except BusError as error:
                log.error("peer passed over", endpoint=dial.endpoint, cause=str(error))

    def _take(self, dial: Dial, answer: Answer) -> None:
        if answer.number == _IDENTITY and answer.value != self.identity:
            log.info("peer joined", endpoint=dial.endpoint)
            self.connected.append(dial)
            self.on_join(dial)
        elif answer.number in self._waiting and not (future := self._waiting[answer.number][1]).done():
            if answer.error:
                future.set_exception(error_named(answer.error, answer.value))
            else:
                future.set_result(answer.value)

    def _lose(self, dial: Dial) -> None:
        log.warning("peer lost", endpoint=dial.endpoint)
        self.connected.remove(dial)
        for asked, future in self._waiting.values():
            if asked is dial and not future.done():
                future.set_exception(BusError(f"the gateway at {dial.endpoint} has gone; try again"))

    def tell(self, peers: list[Dial], action: str, **arguments: Any) -> None:
        for peer in peers:
            peer.send(Question(_UNANSWERED, action, arguments))

    async def ask(self, peer: Dial, action: str, seconds: float = ANSWER_SECONDS, /, **arguments: Any) -> Any:
        """Return the answer of the peer's `Switchboard`, or raise its error."""
        number, future = next(self._numbers), asyncio.get_running_loop().create_future()
        self._waiting[number] = peer, future
        try:
            peer.send(Question(number, action, arguments))
            return await asyncio.wait_for(future, seconds)
        except TimeoutError:
            raise BusError(f"the gateway at {peer.endpoint} did not answer within {seconds:g} s; try again") from None
        finally:
            del self._waiting[number]
