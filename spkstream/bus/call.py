"""One call as the gateway knows it, and the results and alerts that it keeps."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from spkstream.bus.blocks import Claimed
from spkstream.bus.protocol import SPEAKER_DELETED, Encoding
from spkstream.engine.result import LISTENING, NO_CLAIM, VOICE_CHANGED, Result

Done = Callable[[Any], None]
"""Told how a request ended: a `SpkstreamError`, or else its answer, which for most is None."""
Terms = dict[str, Any]
"""What a worker's results depend on; see `spkstream.bus.terms`."""
_TRAIL_POINTS = 16


class Claim(NamedTuple):
    speaker: Claimed
    text: str | None = None


class Stored(NamedTuple):
    """An account's failed attempts as the store counted them, when it held this gateway's records up to `written`."""

    failures: int = 0
    written: int = 0


_NOTHING_STORED = Stored()


@dataclass(slots=True)
class Step:
    """A request that takes effect when the audio before it has gone to the worker."""

    kind: Literal["claim", "mark", "judged", "finish"]
    position: int
    done: Done | None = None
    claim: Claim | None = None
    replay: np.ndarray | None = None
    started: float | None = None
    sent: bool = False
    stored: Stored | None = _NOTHING_STORED
    """For a claim. None while the store is being asked."""


@dataclass(slots=True)
class Recovery:
    """What a call whose worker was lost has yet to go through."""

    replay: np.ndarray
    """The audio that the lost worker had been sent, from `Call.origin`."""
    bookmark: Any
    deadline: float
    stage: Literal["queued", "loading", "loaded", "replaying", "claiming"] = "queued"
    strikes: int = 0
    """How many more workers were lost while they were busy with this call."""
    struck_at: float = 0.0
    after: int = 0
    """Its lane must have answered this many blocks first, which shows that the worker was alive without the call."""


@dataclass(eq=False, slots=True)
class Call:
    id: str
    encoding: Encoding
    on_result: Callable[["Call", Result], None]
    key: int
    source: str = "bus"
    """The bus, or the tap that brought the call."""
    started: float = field(default_factory=time.time)
    slot: int = -1
    """Names the call in `CallTable.audio`. It is -1 from the final result on, when another call may take the slot."""
    lane: "Lane | None" = None
    claim: Claim | None = None
    claim_error: str | None = None
    """Why the last claim failed, for one that nobody was waiting on."""
    last: Result = field(default_factory=lambda: Result("undecided", NO_CLAIM))
    """How the present claim stands."""
    trail: list[tuple[float, float]] = field(default_factory=list)
    """The present claim's seconds of speech and `llr` at each decision point."""
    alerted: set[tuple[str, str | None, str]] = field(default_factory=set)
    finishing: bool = False
    claims: int = 0
    origin: int = 0
    """The sample of the call at which the worker began to hear the present claim."""
    steps: deque[Step] = field(default_factory=deque)
    replay: np.ndarray | None = None
    standings: dict[str | None, Result] = field(default_factory=dict)
    """The latest result of each claim that the call has made. With the next two, it is all that failover needs."""
    bookmark: Any = None
    enrolments: list[tuple[str, int]] = field(default_factory=list)
    attempts: dict[str, Stored] = field(default_factory=dict)
    """The enrolled speakers whom it has claimed."""
    terms: Terms | None = None
    recovery: Recovery | None = None
    moved: bool = False
    whole: bool = True
    """Whether its worker has heard the present claim from its start. Not so after a late failover."""

    @property
    def rehearsal(self) -> bool:
        return self.claim is not None and isinstance(self.claim.speaker, int)

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "state": "ended" if self.last.final else "live",
            "source": self.source,
            "started": round(self.started, 3),
            "rehearsal": self.rehearsal,
            "claim_error": self.claim_error,
            "trail": [*self.trail],
            **self.last.to_dict(),
        }

    def begin_claim(self, claim: Claim, standing: Result | None) -> None:
        """Watchlist matches belong to the call, so they outlast any claim."""
        speaker = claim.speaker if isinstance(claim.speaker, str) else None
        fresh = Result("undecided", LISTENING, model=self.last.model, speaker=speaker, text=claim.text or "")
        self.claim, self.trail, self.whole = claim, [], True
        self.last = replace(standing or fresh, matches=self.last.matches)

    def take(self, result: Result) -> list[dict[str, Any]]:
        """Keep a result, and return the alerts that it is the first to call for."""
        withdrawn = self.last.decision == "accept" or result.reason == VOICE_CHANGED
        if result.llr is not None and result.llr != (self.trail[-1][1] if self.trail else None):
            self.trail = [*self.trail[1 - _TRAIL_POINTS :], (result.speech_seconds, result.llr)]
        self.last = self.standings[result.speaker] = result
        causes = [("watchlist", match.watchlist, match.name, match.llr) for match in result.matches]
        if withdrawn and result.decision != "accept" and result.speaker:
            causes.append(("withdrawn", None, result.speaker, result.llr))  # type: ignore[arg-type]
        return [self.alert(*cause) for cause in causes if cause[:3] not in self.alerted]

    def alert(self, kind: str, watchlist: str | None, name: str, llr: float | None) -> dict[str, Any]:
        self.alerted.add((kind, watchlist, name))
        return {
            "id": self.id,
            "kind": kind,
            "speaker": name,
            "watchlist": watchlist,
            "reason": None if kind == "watchlist" else self.last.reason,
            "llr": llr,
            "audio_seconds": self.last.audio_seconds,
            "rehearsal": self.rehearsal,
        }

    def repeats(self, result: Result) -> bool:
        """Whether a replay has brought this result again. Used points bring none, but a look for the words does."""
        again = self.moved and result.text and result.audio_seconds <= self.last.audio_seconds
        return bool(again) and not (result.final or result.failure) and result.decision == self.last.decision

    def names(self) -> Iterator[str]:
        yield from (name for _, _, name in self.alerted)
        if self.last.speaker and not self.rehearsal:
            yield self.last.speaker

    def forget(self, names: Set[str]) -> None:
        """Erase what the call holds of deleted speakers. A live claim on one is the worker's to end."""
        self.alerted = {alert for alert in self.alerted if alert[2] not in names}
        self.last = without(self.last, names)
        self.standings = {speaker: without(result, names) for speaker, result in self.standings.items()}
        if self.last.final and self.last.speaker in names:
            self.last, self.claim, self.trail = self.erased(), None, []

    def erased(self) -> Result:
        """The final result of a call whose claimed speaker has been deleted."""
        last = without(self.last, {self.last.speaker or ""})
        return replace(
            last, decision="undecided", reason=SPEAKER_DELETED, llr=None, scores={}, speaker=None, text="", final=True
        )


def without(result: Result, names: Set[str]) -> Result:
    matches = tuple(match for match in result.matches if match.name not in names)
    return result if len(matches) == len(result.matches) else replace(result, matches=matches)


@dataclass(eq=False)
class Lane:
    """One worker's share of the calls, and what it has yet to be told."""

    terms: Terms
    admits: bool = True
    """Whether new calls may come to it."""
    role: Literal["serving", "spare", "closed"] = "serving"
    """Whether lost workers' calls may: any, only those suspected of killing workers, or none."""
    limit: float = math.inf
    load: float = 0.0
    answers: int = 0
    """How often its worker has answered all that it had been sent."""
    calls: dict[int, Call] = field(default_factory=dict)
    opening: dict[int, int] = field(default_factory=dict)
    closing: list[int] = field(default_factory=list)
    forgetting: list[str] = field(default_factory=list)
    attention: dict[int, Call] = field(default_factory=dict)
    """The calls with steps or a replay; the others cost no Python."""
    judging: list[tuple[Call, Done]] = field(default_factory=list)
    """Those who wait for the worker's report on the last block that it has."""
    slots: np.ndarray | None = None
    queued: dict[int, Call] = field(default_factory=dict)
    restoring: dict[int, Call] = field(default_factory=dict)
    """With `queued`, the calls that have come from a lost worker and have yet to catch up."""

    @property
    def model(self) -> str:
        return self.terms["model"]

    @property
    def recovering(self) -> int:
        return len(self.queued) + len(self.restoring)
