"""The HTTP listener. It holds a bounded number of connections, and none for long that is not being served."""

import asyncio
import logging
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from spkstream.bus.access import digest
from spkstream.bus.address import is_allowed
from spkstream.bus.http_settings import ROLES
from spkstream.bus.settings import ServerSettings
from spkstream.errors import SettingsError
from spkstream.taps.listening import address_of, bind, tls_context
from spkstream.taps.run import allow_many_files
from spkstream.web.roles import Holder

log = structlog.get_logger()

FIRST_REQUEST_SECONDS, NEXT_REQUEST_SECONDS, UNREAD_SECONDS = 10.0, 75.0, 60.0
SWEEP_SECONDS = 0.5
_ANYONE = Holder(None, ROLES)


@dataclass(eq=False)
class _Visit:
    opening: "asyncio.Task[None]"
    deadline: float | None
    """For its next request. None while one is being served."""
    trusted: bool = False
    """Whether it has ever been served as a token's holder."""
    serving: Holder | None = None
    read_at: float = 0.0


class Door:
    """It also keeps what a reload may change of HTTP: the tokens and the certificate."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self.needs_token = settings, bool(settings.tokens)
        self.refusals: Counter[str] = Counter()
        self._visits: dict[web.RequestHandler, _Visit] = {}
        self.renew(settings)

    def __len__(self) -> int:
        return len(self._visits)

    def renew(self, settings: ServerSettings) -> None:
        if bool(settings.tokens) != self.needs_token:
            raise SettingsError("going from no tokens to some, or from some to none, needs a restart")
        self._tls = tls_context(settings.tls) if self._settings.http_tls else None
        self._holders = {token.sha256: Holder(name, token.roles) for name, token in settings.tokens.items()}

    def holder(self, token: str | None) -> Holder | None:
        if not self.needs_token:
            return _ANYONE
        return self._holders.get(digest(token)) if token else None

    @contextmanager
    def serving(self, request: web.Request, holder: Holder | None) -> Iterator[None]:
        if (visit := self._visits.get(request.protocol)) is None:  # It has been cut off.
            raise ConnectionResetError
        visit.deadline, visit.serving, visit.trusted = None, holder, visit.trusted or holder is not None
        try:
            yield
        finally:
            visit.deadline, visit.serving = time.monotonic() + NEXT_REQUEST_SECONDS, None

    @asynccontextmanager
    async def open(self, app: web.Application) -> AsyncIterator[str]:
        """Serve the application for the length of the block, and give its URL."""
        settings, logger = self._settings, logging.getLogger("spkstream.http")
        logger.addFilter(_is_our_fault)
        allow_many_files()
        with bind("HTTP", settings.http, socket.SOCK_STREAM, settings.allow, credentials=self.needs_token) as listener:
            if self.needs_token and not self._tls and not listener.getsockname()[0].startswith(("127.", "::1")):
                log.warning("API tokens cross the network in the clear: set http_tls, or put a TLS proxy in front")
            runner = web.AppRunner(app, access_log=None, logger=logger, shutdown_timeout=1.0)
            await runner.setup()
            assert runner.server is not None
            tasks = [asyncio.create_task(work) for work in (self._accept(listener, runner.server), self._sweep())]
            try:
                yield f"{'https' if self._tls else 'http'}://{address_of(listener)}"
            finally:
                for task in (tasks := tasks + [visit.opening for visit in self._visits.values()]):
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await runner.cleanup()

    async def _accept(self, listener: socket.socket, new_handler: Callable[[], web.RequestHandler]) -> None:
        while True:
            try:
                link, (peer, *_) = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Such as too many open files.
                await asyncio.sleep(0.1)
                continue
            if self._make_room(evict=is_allowed(peer.partition("%")[0], self._settings.allow)):
                now, handler = time.monotonic(), new_handler()
                opening = asyncio.create_task(self._connect(link, handler))
                self._visits[handler] = _Visit(opening, now + FIRST_REQUEST_SECONDS, read_at=now)
            else:
                self.refusals["connections"] += 1
                link.close()
            await asyncio.sleep(0)  # A flood must not hold up the calls' audio.

    async def _connect(self, link: socket.socket, handler: web.RequestHandler) -> None:
        with suppress(OSError):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(lambda: handler, link, ssl=self._tls)

    def _make_room(self, *, evict: bool) -> bool:
        """At the limit the oldest idle connection goes, strangers' first, so that idlers cannot lock others out."""
        if len(self) >= self._settings.http_connections:
            self._forget_closed()
        if len(self) >= self._settings.http_connections:
            idle = [handler for handler, visit in self._visits.items() if visit.deadline is not None]
            if not idle or not evict:
                return False
            self._cut(next((handler for handler in idle if not self._visits[handler].trusted), idle[0]), "connections")
        return True

    def _forget_closed(self) -> None:
        self._visits = {h: visit for h, visit in self._visits.items() if h.transport or not visit.opening.done()}

    def _cut(self, handler: web.RequestHandler, kind: str | None) -> None:
        self._visits.pop(handler).opening.cancel()
        if handler.transport:
            handler.transport.abort()
        if kind:
            self.refusals[kind] += 1

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._forget_closed()
            now, valid = time.monotonic(), {None, _ANYONE, *self._holders.values()}
            for handler, visit in [*self._visits.items()]:
                if not handler.transport or not handler.transport.get_write_buffer_size():
                    visit.read_at = now
                if visit.serving not in valid:
                    self._cut(handler, "token")
                elif now - visit.read_at > UNREAD_SECONDS:
                    self._cut(handler, "slow")
                elif visit.deadline is not None and now > visit.deadline:
                    self._cut(handler, None if visit.trusted else "slow")


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would log a malformed request with its text, which may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], (HttpProcessingError, web.RequestPayloadError)))


DOOR = web.AppKey("door", Door)
