"""The limit on failed attempts at one account.

An attempt is a call's claim on a speaker. It has failed if the voice or the words were judged and it did not end
accepted, however the call ended. Until a claim is accepted it holds one of the account's attempts, so calls in
parallel get no more than calls in turn. An accept clears the failures before it.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

import structlog

from spkstream.bus.audit import Ask, Audit
from spkstream.bus.call import Call, Step, Stored
from spkstream.bus.protocol import SPEAKER_DELETED, TOO_MANY_ATTEMPTS
from spkstream.engine.result import VOICE_CHANGED, WRONG_WORDS, Result
from spkstream.store import Store

log = structlog.get_logger()

MAX_ACCOUNTS = 100_000
"""Past this, the accounts that failed longest ago are left to the store's count."""


class _Failure(NamedTuple):
    at: float
    number: int
    """Of its record in the audit queue."""


def _was_judged(result: Result) -> bool:
    return result.llr is not None or result.reason == WRONG_WORDS


class Attempts:
    def __init__(self, limit: int, seconds: float, clock: Callable[[], float], audit: Audit) -> None:
        self._limit, self._seconds, self._clock, self._audit = limit, seconds, clock, audit
        self._failures: OrderedDict[str, list[_Failure]] = OrderedDict()
        self._calls: dict[str, set[Call]] = {}
        self._asking: list[Step] = []
        self._wanted: asyncio.Event | None = None

    def look_up(self, step: Step) -> None:
        """Hold a claim until the store has said what other gateways, and earlier runs of this one, have seen."""
        if self._wanted and self._limit and step.claim and isinstance(step.claim.speaker, str):
            step.stored = None
            self._asking.append(step)
            self._wanted.set()

    async def follow(self, ask: Ask) -> None:
        """Serve `look_up` until cancelled."""
        self._wanted, failing = asyncio.Event(), False
        while await self._wanted.wait():
            self._wanted.clear()
            steps, self._asking, written = self._asking, [], self._audit.written
            names = [str(step.claim and step.claim.speaker) for step in steps]
            try:
                counts, failing = await ask(Store.failed_attempts, set(names), time.time() - self._seconds), False
            except Exception as error:  # Whatever it is, claims must not wait for ever.
                if not failing:
                    log.warning("failed attempts are counted on this gateway alone", cause=str(error))
                counts, failing = {}, True
            for step, name in zip(steps, names, strict=True):
                step.stored = Stored(counts[name], written) if name in counts else Stored()

    def _failed(self, name: str, stored: Stored) -> int:
        since = self._clock() - self._seconds
        return stored.failures + sum(f.at > since and f.number > stored.written for f in self._failures.get(name, ()))

    def admit(self, call: Call, step: Step) -> bool:
        """Whether a claim that has just been made may be judged."""
        assert step.claim is not None and step.stored is not None
        if not isinstance(name := step.claim.speaker, str) or name in call.attempts:
            return True
        call.attempts[name] = step.stored
        if not self._limit:
            return True
        others = self._calls.setdefault(name, set())
        pending = sum(name not in other.standings or other.standings[name].decision != "accept" for other in others)
        others.add(call)
        return self._failed(name, step.stored) + pending < self._limit

    def settle(self, call: Call, before: Result) -> list[str]:
        """Count and record the claims of a call that has just ended. Return the accounts that call for an alert."""
        final, alerts = call.last, []
        for name in call.attempts if self._limit else ():
            self._calls[name].remove(call)
            if not self._calls[name]:
                del self._calls[name]
        attempts = {} if final.reason == SPEAKER_DELETED else call.attempts
        for name, stored in attempts.items():
            # An earlier claim stands as it was left, and so does one whose call was cut off.
            last = final if name == final.speaker else call.standings.get(name) or Result("undecided", speaker=name)
            earlier = before if name == before.speaker else last
            accepted = last.decision == "accept" or (earlier.decision == "accept" and last.reason != VOICE_CHANGED)
            failed = not accepted and (_was_judged(last) or _was_judged(earlier))
            number = self._audit.add(call, last, failed=failed, matches=last is final)
            if last.decision == "accept":
                self._failures.pop(name, None)
            elif failed and self._limit:
                self._failures[name] = [*self._failures.pop(name, [])[-self._limit :], _Failure(self._clock(), number)]
            if last.reason == TOO_MANY_ATTEMPTS or (failed and 0 < self._limit <= self._failed(name, stored)):
                alerts.append(name)
        if final.speaker not in attempts and not call.rehearsal and (final.matches or call.attempts):
            self._audit.add(call, final, failed=False, matches=True)
        return alerts

    def expire(self) -> None:
        held, since = self._failures, self._clock() - self._seconds
        while held and (len(held) > MAX_ACCOUNTS or next(iter(held.values()))[-1].at <= since):
            held.popitem(last=False)

    def names(self) -> Iterable[str]:
        return self._failures.keys()

    def forget(self, names: Set[str]) -> None:
        for name in names:
            self._failures.pop(name, None)
