"""Changing the model, the policy or the shadow of a running server.

New processes take the new settings, and prove them, while the old ones serve. Then new calls go to the new workers,
and each old worker ends with its last call.
"""

import asyncio
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog

from spkstream.bus.calls import CallTable
from spkstream.bus.clerk import Clerk
from spkstream.bus.desk import Desk
from spkstream.bus.model_copies import ModelCopies
from spkstream.bus.settings import ServerSettings
from spkstream.bus.shadow import Shadow
from spkstream.bus.supervisor import Supervisor
from spkstream.bus.terms import read_terms
from spkstream.errors import BusError, CallError, SettingsError, SpkstreamError

log = structlog.get_logger()

CHANGEABLE = ("model", "policy", "shadow", "side_processes", "rebuild_seconds")
MAX_GENERATIONS = 4
_TRIES = 5


class Swapper:
    def __init__(
        self,
        settings: ServerSettings,
        calls: CallTable,
        workers: Supervisor,
        desk: Desk,
        copies: ModelCopies,
        folder: str,
    ) -> None:
        self._copies = copies
        self._settings, self._calls, self._workers, self._desk, self._folder = settings, calls, workers, desk, folder
        self.reread: Callable[[], ServerSettings] = lambda: settings
        """Gives the settings as they now are."""
        self.rebuild: dict[str, Any] | None = None
        """How far the voiceprints have come since the last change."""
        self.shadow: Shadow | None = None
        self._changing: asyncio.Task[dict[str, Any]] | None = None
        self._rebuilding: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        if settings.shadow:
            self._watch(Shadow(settings, calls, folder))
            self._spawn(self._check_first_shadow())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self.shadow:
            await self.shadow.close()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # A refusal has been logged.
        return task

    def _watch(self, shadow: Shadow | None) -> None:
        self.shadow, self._calls.on_end = shadow, shadow.call_ends if shadow else None

    async def _check_first_shadow(self) -> None:
        shadow = self.shadow
        assert shadow is not None
        try:
            await shadow.check()
        except SpkstreamError as error:
            log.error("the shadow cannot decide", cause=str(error))
            shadow.comparison.last_failure = str(error)

    def reload(self) -> "asyncio.Future[dict[str, Any]]":
        """Take the settings anew, or raise and leave all as it was. It goes on even if whoever asked has gone."""
        if self._changing and not self._changing.done():
            raise CallError("a reload is in progress")
        if not self._calls.admits:
            raise CallError("the server is starting or stopping")
        if self._workers.count >= MAX_GENERATIONS * max(self._settings.workers, 1):
            raise CallError(f"the workers of {MAX_GENERATIONS - 1} earlier reloads still have calls")
        self._changing = self._spawn(self._logged())
        return asyncio.shield(self._changing)

    async def _logged(self) -> dict[str, Any]:
        try:
            done = await self._change(await asyncio.to_thread(self.reread))
        except SpkstreamError as error:
            log.error("reload refused", cause=(cause := self._copies.with_sources(error)))
            raise SettingsError(f"the server goes on as it was, since {cause}") from error
        finally:
            self._copies.keep_only([self._settings, *self._workers.settings_in_use])
        log.info("reloaded", **done)
        return done

    async def _change(self, settings: ServerSettings) -> dict[str, Any]:
        if fixed := [n for n, value in settings if n not in CHANGEABLE and value != getattr(self._settings, n)]:
            raise SettingsError(f"a change of {', '.join(fixed)} needs a restart")
        settings = await asyncio.to_thread(self._copies.pinned, settings)
        async with AsyncExitStack() as undo:
            clerk = Clerk(settings, tempfile.mkdtemp(dir=self._folder))
            undo.push_async_callback(clerk.stop)
            model = await clerk.do("check")
            terms = await asyncio.to_thread(read_terms, settings)
            if not settings.workers and not self._workers.links.has_remote(terms):
                raise BusError("no worker with the new model and policy has connected; start those first")
            if shadow := Shadow(settings, self._calls, self._folder) if settings.shadow else None:
                undo.push_async_callback(shadow.close)
                await shadow.check()
            progress = {"built": 0, "failed": 0, "done": False}
            undo.callback((rebuilding := self._spawn(_rebuild(clerk, progress))).cancel)
            await asyncio.wait([rebuilding], timeout=settings.rebuild_seconds)
            undo.callback(self._workers.dismiss)
            self._workers.recruit(settings)
            while not self._workers.recruits_ready:
                if self._workers.refusal or self._calls.draining:
                    raise BusError(f"a worker could not start: {self._workers.refusal or 'the server is stopping'}")
                await asyncio.sleep(0.05)
            undo.pop_all()
        self._workers.promote(settings, terms)
        if self._rebuilding:
            self._rebuilding.cancel()
        self._spawn(self._desk.clerk.retire())
        if self.shadow:
            self._spawn(self.shadow.close())
        self._watch(shadow)
        self._settings, self._desk.clerk, self._rebuilding, self.rebuild = settings, clerk, rebuilding, progress
        return {"model": model, "rebuild": progress}


async def _rebuild(clerk: Clerk, progress: dict[str, Any]) -> None:
    after, tries = 0, 0
    while not progress["done"] and tries < _TRIES:
        try:
            after, built, failed, progress["done"] = await clerk.do("rebuild", after=after)
        except SpkstreamError as error:
            log.warning("voiceprints could not be rebuilt; each will be at its next claim", cause=str(error))
            await asyncio.sleep(tries := tries + 1)
        else:
            progress["built"], progress["failed"], tries = progress["built"] + built, progress["failed"] + failed, 0
    log.info("voiceprints rebuilt", **progress)
