"""What a gateway writes to the store in the background: its decisions, and the sweep for retention periods."""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import structlog

from spkstream.bus.call import Call
from spkstream.engine.result import Result
from spkstream.errors import StoreError
from spkstream.store import DecisionRecord, Store

log = structlog.get_logger()

Ask = Callable[..., Awaitable[Any]]
"""Runs `job(store, *arguments)` on another thread."""

MAX_WAITING = 100_000
RETENTION_SECONDS = 600.0
_BATCH, _PAUSE_SECONDS, _RETRY_SECONDS = 200, 0.25, 1.0


class Audit:
    """Decisions wait here for as long as the store is away. Past `MAX_WAITING`, the oldest are dropped and counted."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, DecisionRecord]] = deque(maxlen=MAX_WAITING)
        self._added = self.dropped = 0
        self.written = 0
        """The number of the last record that the store is known to hold."""

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, call: Call, result: Result, *, failed: bool, matches: bool) -> int:
        """Queue a record, and return its number."""
        if len(self._waiting) == MAX_WAITING:
            self.dropped += 1
            if not self.dropped & (self.dropped - 1):
                log.error("decisions are lost to the audit log, since the store takes none", count=self.dropped)
        fields = {"failed": failed, "call": call.id, "source": call.source}
        self._added += 1
        self._waiting.append((self._added, DecisionRecord.of(result, **fields, **{} if matches else {"matches": ()})))
        return self._added

    async def follow(self, ask: Ask) -> None:
        """Write until cancelled."""
        failing = False
        while True:
            await asyncio.sleep(_RETRY_SECONDS if failing else _PAUSE_SECONDS)
            try:
                await self._write(ask)
                failing = False
            except Exception as error:
                if not failing:
                    log.warning("decisions wait for the audit log", cause=str(error))
                failing = True

    async def flush(self, ask: Ask, seconds: float) -> None:
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._write(ask), seconds)
        if self._waiting:
            log.error("decisions are lost to the audit log, since the store takes none", count=len(self._waiting))

    async def _write(self, ask: Ask) -> None:
        while batch := [*itertools.islice(self._waiting, _BATCH)]:
            await ask(Store.record_decisions, [record for _, record in batch])
            self.written = batch[-1][0]
            while self._waiting and self._waiting[0][0] <= self.written:
                self._waiting.popleft()


async def enforce_retention(ask: Ask) -> None:
    """Erase what is past its period: now, and every few minutes until cancelled."""
    while True:
        try:
            if any(swept := await ask(Store.enforce_retention)):
                log.info("retention enforced", **swept._asdict())
        except StoreError as error:
            log.warning("retention could not be enforced", cause=str(error))
        await asyncio.sleep(RETENTION_SECONDS)
