"""Requests that wait on the store, the clerk or a worker. The bus and the HTTP API both make them here."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import structlog

from spkstream.bus.call import Call, Claim, Done
from spkstream.bus.calls import CallTable
from spkstream.bus.clerk import Clerk
from spkstream.bus.settings import ServerSettings
from spkstream.errors import SpkstreamError
from spkstream.store import Store, clean_name

log = structlog.get_logger()

T = TypeVar("T")


class Desk:
    def __init__(self, settings: ServerSettings, calls: CallTable, folder: str) -> None:
        self.clerk = Clerk(settings, folder)
        self._open_store, self._calls = settings.open_store, calls
        self._store: Store | None = None
        self._opening = threading.Lock()
        # Apart, so that writers who wait for the store's lock hold up no claim.
        self._readers, self._writer = ThreadPoolExecutor(2, "reader"), ThreadPoolExecutor(1, "writer")
        self._tidier = ThreadPoolExecutor(1, "tidier")

    async def close(self) -> None:
        await self.clerk.stop()
        for threads in self._readers, self._writer, self._tidier:
            threads.shutdown(wait=False, cancel_futures=True)
        if self._store:
            self._store.close()

    async def read(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run `job(store, *arguments)` on another thread."""
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._on_store, job, *arguments)

    async def write(self, job: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._writer, self._on_store, job, *arguments)

    async def tidy(self, job: Callable[..., T], *arguments: Any) -> T:
        """For a long job, which no request should queue behind."""
        return await asyncio.get_running_loop().run_in_executor(self._tidier, self._on_store, job, *arguments)

    def _on_store(self, job: Callable[..., T], *arguments: Any) -> T:
        with self._opening:
            self._store = self._store or self._open_store()
        return job(self._store, *arguments)

    async def delete(self, name: str, actor: str | None = None) -> str:
        """Return the speaker's reference in the audit log."""
        reference = await self.write(Store.delete, name, actor)
        self._calls.erasure.forget({clean_name(name)})
        return reference

    async def checked(self, claim: Claim) -> Claim:
        """Raise what a call's worker would raise for this claim, or return it with the speaker's name as stored."""
        if isinstance(claim.speaker, str):
            claim = claim._replace(speaker=(await self.read(Store.speaker, claim.speaker)).name)
            if claim.text is not None:
                await self.clerk.do("check_claim", name=claim.speaker, text=claim.text)
        return claim

    async def claim(self, call: Call, claim: Claim) -> None:
        await _awaitable(partial(self._calls.claim, call, claim))

    def enroll_call(self, call: Call, speaker: str, **options: Any) -> "asyncio.Task[dict[str, Any]]":
        """Enrol from the call's last 30 s as they are now, once its worker has judged all of them.

        The options are those of `Engine.enroll_call`.
        """
        judged = _awaitable(partial(self._calls.judged, call))
        samples = self._calls.recent_audio(call).astype("<i2").tobytes()

        async def enroll() -> dict[str, Any]:
            standing = (await judged).to_dict()
            done = await self.clerk.do("enroll_call", name=speaker, samples=samples, standing=standing, **options)
            log.info("enrolled from a call", call=call.id, added_seconds=done["added_seconds"])
            return done

        return asyncio.create_task(enroll())


def _awaitable(start: Callable[[Done], None]) -> "asyncio.Future[Any]":
    future = asyncio.get_running_loop().create_future()

    def done(outcome: Any) -> None:
        if not future.done():
            future.set_exception(outcome) if isinstance(outcome, SpkstreamError) else future.set_result(outcome)

    start(done)
    return future
