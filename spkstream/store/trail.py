"""Decisions on their way to the audit log, so that no call waits for a disk."""

import logging
import threading
from collections.abc import Callable, Sequence

from spkstream.errors import StoreError
from spkstream.store.records import DecisionRecord

log = logging.getLogger("spkstream")

MAX_WAITING = 100_000
_DELAY_SECONDS, _RETRY_SECONDS = 0.25, 1.0


class Trail:
    """The thread that writes them is no daemon, so a program that simply ends loses none."""

    def __init__(self, write: Callable[[Sequence[DecisionRecord]], None]) -> None:
        self._write = write
        self._waiting: list[DecisionRecord] = []
        self._timer: threading.Timer | None = None
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._failure = ""

    def add(self, record: DecisionRecord) -> None:
        with self._lock:
            self._schedule(_DELAY_SECONDS)
            if len(self._waiting) >= MAX_WAITING:
                raise StoreError(f"{MAX_WAITING} decisions are waiting for the audit log: {self._failure}")
            self._waiting.append(record)

    def flush(self) -> None:
        with self._writing:
            if batch := self._waiting[:]:
                self._write(batch)
                with self._lock:
                    del self._waiting[: len(batch)]

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = None
        try:
            self.flush()
        except StoreError as error:
            self._waiting = []
            raise StoreError(f"decisions could not be written to the audit log: {error}") from error

    def _schedule(self, seconds: float) -> None:
        if self._timer is None:
            self._timer = threading.Timer(seconds, self._run)
            self._timer.daemon = False
            self._timer.start()

    def _run(self) -> None:
        with self._lock:
            self._timer = None
        try:
            self.flush()
            self._failure = ""
        except StoreError as error:
            if not self._failure:
                log.warning("decisions are waiting for the audit log: %s", error)
            self._failure = str(error)
            if threading.main_thread().is_alive():
                with self._lock:
                    self._schedule(_RETRY_SECONDS)
