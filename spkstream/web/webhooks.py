"""Events posted to the operator's URLs, signed as Standard Webhooks specifies, and retried."""

import asyncio
import base64
import hmac
import json
import time
import uuid
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Iterator, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
import structlog

from spkstream.bus.calls import CallTable
from spkstream.bus.events import Event, names_any, names_in
from spkstream.bus.tap_settings import WebhookSettings

log = structlog.get_logger()

MAX_WAITING = 20_000
"""Past this many undelivered events, the oldest that is not an alert is dropped."""
_SENDERS = 8
_TIMEOUT_SECONDS, _FAREWELL_SECONDS = 10.0, 2.0


def sign(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


@dataclass(eq=False, slots=True)
class _Delivery:
    event: Event
    id: str
    tries: int = 0
    retry: asyncio.TimerHandle | None = None


class Webhook:
    """It queues without waiting, so a slow receiver delays only its own events. Alerts go first."""

    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self.outcomes = dict.fromkeys(("delivered", "retried", "failed", "dropped"), 0)
        # Ordered, since a plain dict is slow to find its first key once many have been taken from its front.
        self._waiting: OrderedDict[_Delivery, None] = OrderedDict()
        self._not_alerts: OrderedDict[_Delivery, None] = OrderedDict()
        self._due: deque[_Delivery] = deque()
        self._wake = asyncio.Event()
        self._failing = False

    def __call__(self, event: Event) -> None:
        if event["event"] not in self._settings.events or event["rehearsal"]:
            return
        if len(self._waiting) >= MAX_WAITING:
            self._settle(next(iter(self._not_alerts or self._waiting)), "dropped")
        self._waiting[delivery := _Delivery(event, f"msg_{uuid.uuid4().hex}")] = None
        if event["event"] != "alert":
            self._not_alerts[delivery] = None
        self._queue(delivery)

    @property
    def busy(self) -> bool:
        return any(delivery.retry is None for delivery in self._waiting)

    def names(self) -> Iterator[str]:
        return (name for delivery in self._waiting for name in names_in(delivery.event))

    def forget(self, names: Set[str]) -> None:
        for delivery in [delivery for delivery in self._waiting if names_any(delivery.event, names)]:
            self._settle(delivery, "dropped")

    def _queue(self, delivery: _Delivery) -> None:
        if len(self._due) >= 2 * MAX_WAITING:
            self._due = deque(each for each in self._due if each in self._waiting)
        delivery.retry = None
        self._due.appendleft(delivery) if delivery.event["event"] == "alert" else self._due.append(delivery)
        self._wake.set()

    def _settle(self, delivery: _Delivery, outcome: str) -> None:
        if delivery.retry:
            delivery.retry.cancel()
        del self._waiting[delivery]
        self._not_alerts.pop(delivery, None)
        delivery.event = {}
        self.outcomes[outcome] += 1

    async def send(self, session: aiohttp.ClientSession) -> None:
        while True:
            while not self._due:
                self._wake.clear()
                await self._wake.wait()
            if (delivery := self._due.popleft()) not in self._waiting:
                continue
            fault = await self._post(session, delivery)
            if fault and not self._failing:  # The rest of a URL may be a secret.
                log.warning("webhook failing", host=urlsplit(self._settings.url).hostname, cause=fault)
            self._failing = fault is not None
            if delivery not in self._waiting:
                continue
            if fault and delivery.tries < len(pauses := self._settings.retry_seconds):
                delivery.retry = asyncio.get_running_loop().call_later(pauses[delivery.tries], self._queue, delivery)
                delivery.tries += 1
                self.outcomes["retried"] += 1
            else:
                self._settle(delivery, "failed" if fault else "delivered")

    async def _post(self, session: aiohttp.ClientSession, delivery: _Delivery) -> str | None:
        body, now = json.dumps(delivery.event).encode(), int(time.time())
        headers = {"Content-Type": "application/json", "webhook-id": delivery.id, "webhook-timestamp": str(now)}
        headers["webhook-signature"] = sign(self._settings.key, delivery.id, now, body)
        try:
            async with session.post(self._settings.url, data=body, headers=headers, allow_redirects=False) as response:
                return None if 200 <= response.status < 300 else f"status {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__


@asynccontextmanager
async def open_webhooks(table: CallTable, settings: tuple[WebhookSettings, ...]) -> AsyncIterator[list[Webhook]]:
    hooks = [*map(Webhook, settings)]
    table.events.listeners += hooks
    table.erasure.holders += hooks
    timeout, jar = aiohttp.ClientTimeout(_TIMEOUT_SECONDS), aiohttp.DummyCookieJar()
    connector = aiohttp.TCPConnector(limit=0)  # A shared limit would let slow receivers hold up the others.
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=jar) as session:
        senders = [asyncio.create_task(hook.send(session)) for hook in hooks for _ in range(_SENDERS)]
        try:
            yield hooks
            deadline = time.monotonic() + _FAREWELL_SECONDS
            while any(hook.busy for hook in hooks) and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            for sender in senders:
                sender.cancel()
            await asyncio.gather(*senders, return_exceptions=True)
