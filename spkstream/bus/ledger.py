"""What a gateway remembers beside its live calls: claims for calls yet to come, ended calls, alerts and counts."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Set

from spkstream.bus.call import Call, Claim
from spkstream.bus.events import Event, names_any
from spkstream.errors import CallError

MAX_ENDED, MAX_EXPECTED, MAX_ALERTS = 20_000, 100_000, 1000


class Ledger:
    """Calls and claims are kept for `seconds`, in memory only."""

    def __init__(self, seconds: float, clock: Callable[[], float]) -> None:
        self._seconds, self._clock = seconds, clock
        self._ended: OrderedDict[str, tuple[float, Call]] = OrderedDict()
        self._expected: OrderedDict[str, tuple[float, Claim]] = OrderedDict()
        self.alerts: deque[Event] = deque(maxlen=MAX_ALERTS)
        self.outcomes: Counter[tuple[str, str, str]] = Counter()
        """Ended calls by source, decision and reason."""
        self.alert_counts: Counter[str] = Counter()

    def expect(self, call_id: str, claim: Claim, age: float = 0.0) -> None:
        if len(self._expected) >= MAX_EXPECTED and call_id not in self._expected:
            raise CallError(f"{MAX_EXPECTED} claims are already waiting for their calls")
        self._ended.pop(call_id, None)
        self._expected.pop(call_id, None)
        self._expected[call_id] = self._clock() - age, claim

    def expected(self, call_id: str, *, take: bool = False) -> Claim | None:
        found = self._expected.pop(call_id, None) if take else self._expected.get(call_id)
        return found[1] if found and found[0] >= self._clock() - self._seconds else None

    def expectations(self) -> list[tuple[str, Claim, float]]:
        """Each waiting claim with its call's id, and its age."""
        now = self._clock()
        return [(call_id, claim, now - made) for call_id, (made, claim) in self._expected.items()]

    def expected_within(self, call_id: str, seconds: float) -> bool:
        return call_id in self._expected and self._expected[call_id][0] >= self._clock() - seconds

    def ended_within(self, call_id: str, seconds: float) -> bool:
        return call_id in self._ended and self._ended[call_id][0] >= self._clock() - seconds

    def ended(self, call_id: str) -> Call | None:
        found = self._ended.get(call_id)
        return found[1] if found else None

    def ended_calls(self) -> Iterator[Call]:
        """Newest first."""
        return (call for _, call in reversed(self._ended.values()))

    def add_ended(self, call: Call) -> None:
        self.outcomes[call.source, call.last.decision, call.last.reason or ""] += 1
        self._ended.pop(call.id, None)
        self._ended[call.id] = self._clock(), call
        if len(self._ended) > MAX_ENDED:
            self._ended.popitem(last=False)

    def add_alert(self, alert: Event) -> None:
        self.alert_counts[alert["kind"]] += 1
        self.alerts.append(alert)

    def expire(self) -> None:
        for held in self._ended, self._expected:
            while held and next(iter(held.values()))[0] < self._clock() - self._seconds:
                held.popitem(last=False)

    def names(self) -> Iterator[str]:
        yield from (name for call in self.ended_calls() for name in call.names())
        yield from (claim.speaker for _, claim in self._expected.values() if isinstance(claim.speaker, str))
        yield from (alert["speaker"] for alert in self.alerts if not alert["rehearsal"])

    def forget(self, names: Set[str]) -> None:
        for call in self.ended_calls():
            if not names.isdisjoint(call.names()):
                call.forget(names)
        for call_id in [call_id for call_id, (_, claim) in self._expected.items() if claim.speaker in names]:
            del self._expected[call_id]
        self.alerts = deque((alert for alert in self.alerts if not names_any(alert, names)), MAX_ALERTS)
