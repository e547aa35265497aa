"""A worker's dealings with the store. They run on other threads, so a slow store never stalls the audio."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import structlog

from spkstream.bus.call import Claim
from spkstream.engine.api import Engine
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import SpkstreamError, StoreError, UnknownSpeakerError

log = structlog.get_logger()

Enrolment = tuple[str, int]
"""A speaker's name and revision."""
Key = TypeVar("Key", bound=Hashable)

_LOADERS = 4
_WATCH_SECONDS = 0.25


class Loader(Generic[Key]):
    """Fetches voiceprints. A call has one request at a time, which bounds the queue.

    While the store is away, as in a restart, it tries for `patience` seconds from the request.
    """

    def __init__(self, engine: Engine, patience: float) -> None:
        self._engine, self._patience = engine, patience
        self._threads = ThreadPoolExecutor(_LOADERS, "loader")
        self._wanted: dict[Key, tuple[Claim, Future[Voiceprint]]] = {}
        self._finished: queue.SimpleQueue[Key] = queue.SimpleQueue()

    def request(self, key: Key, claim: Claim, held: set[Enrolment] | None = None) -> None:
        """A call that is being restored gives the enrolments that it `held`, none of which may have been deleted."""
        future = self._threads.submit(self._load, claim, held, time.monotonic() + self._patience)
        self._wanted[key] = claim, future
        future.add_done_callback(lambda _: self._finished.put(key))

    def cancel(self, key: Key) -> None:
        if key in self._wanted:
            self._wanted.pop(key)[1].cancel()

    def finished(self, which: Callable[[Key], bool]) -> Iterator[tuple[Key, Claim, Future[Voiceprint]]]:
        for _ in range(self._finished.qsize()):
            if (key := self._finished.get()) not in self._wanted:
                continue
            if which(key):
                yield key, *self._wanted.pop(key)
            else:
                self._finished.put(key)

    def _load(self, claim: Claim, held: set[Enrolment] | None, deadline: float) -> Voiceprint:
        was_away = True
        while True:
            try:
                return self._read(claim, held)
            except SpkstreamError as error:
                if type(error) is not StoreError or not was_away or time.monotonic() >= deadline:
                    raise
            except Exception as error:
                log.exception("a voiceprint could not be loaded")
                raise StoreError(f"the voiceprint could not be loaded: {type(error).__name__}") from error
            if was_away := self._store_is_away():  # Otherwise one more try, since it may just have come back.
                time.sleep(_WATCH_SECONDS)

    def _store_is_away(self) -> bool:
        try:
            self._engine.store.generation()
        except StoreError:
            return True
        return False

    def _read(self, claim: Claim, held: set[Enrolment] | None) -> Voiceprint:
        if not isinstance(claim.speaker, str):
            return self._engine.rehearsal_voiceprint(claim.speaker)
        if held is None:
            return self._engine.voiceprint(claim.speaker, claim.text)
        if claim.text is None:
            voiceprint = self._engine.build_voiceprints(claim.speaker)  # With no decoys, which it would not use.
        else:
            voiceprint = self._engine.voiceprint(claim.speaker, claim.text)
        if (others := held - {(voiceprint.name, voiceprint.revision)}) and self._engine.store.erased(others):
            raise UnknownSpeakerError("a speaker whom the call had claimed was deleted")
        return voiceprint


class DeletionWatch:
    """Notices when a speaker whose voiceprint a call holds is deleted, by any process."""

    def __init__(self, engine: Engine) -> None:
        self._store = engine.store
        self._thread = ThreadPoolExecutor(1, "deletions")
        self._held: Counter[Enrolment] = Counter()
        self._unchecked: set[Enrolment] = set()
        self._check: Future[set[Enrolment]] | None = None
        self._checked_at = 0.0
        self._generation: int | None = None

    def hold(self, enrolment: Enrolment) -> None:
        self._held[enrolment] += 1
        self._unchecked.add(enrolment)

    def release(self, enrolment: Enrolment) -> None:
        self._held[enrolment] -= 1
        if not self._held[enrolment]:
            del self._held[enrolment]
            self._unchecked.discard(enrolment)

    def erased(self) -> set[Enrolment]:
        """Return what the last check found, and start the next when it is due. Never waits."""
        if self._check is not None:
            if not self._check.done():
                return set()
            check, self._check = self._check, None
            return check.result()
        if self._held and time.monotonic() - self._checked_at >= _WATCH_SECONDS:
            self._check = self._thread.submit(self._look, list(self._held), self._unchecked)
            self._checked_at, self._unchecked = time.monotonic(), set()
        return set()

    def _look(self, held: list[Enrolment], unchecked: set[Enrolment]) -> set[Enrolment]:
        # A new one may have been read just before a deletion that the last check has already accounted for.
        try:
            generation, before = self._store.generation(), self._generation
            self._generation = generation
            return self._store.erased(unchecked if generation == before else held)
        except StoreError as error:
            log.warning("cannot check for deleted speakers", cause=str(error))
            self._generation = None
            return set()


def keep_fresh(engine: Engine, then: Callable[[], None] = lambda: None) -> None:
    """Follow the store's watchlists and thresholds for the life of the process, on a thread that also runs `then`."""

    def follow() -> None:
        failing = False
        while True:
            time.sleep(_WATCH_SECONDS)
            try:
                engine.refresh()
                then()
                failing = False
            except Exception as error:
                if not failing:
                    log.error("cannot follow the store's watchlists and thresholds", cause=str(error))
                failing = True

    threading.Thread(target=follow, name="refresh", daemon=True).start()
