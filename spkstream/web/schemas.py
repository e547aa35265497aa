"""The shapes of the HTTP API's requests and answers."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from spkstream.bus.events import EventType
from spkstream.bus.http_settings import Role
from spkstream.bus.protocol import Name, Text
from spkstream.engine.result import Decision, Match, Result
from spkstream.store.audit import ACTIONS
from spkstream.store.records import MAX_CONSENT_CHARACTERS

Record = Annotated[str, Field(min_length=1, max_length=MAX_CONSENT_CHARACTERS)]
Moment = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class _Answer(BaseModel):
    model_config = ConfigDict(defer_build=True)


class ClaimRequest(_Request):
    speaker: Name
    text: Text | None = Field(None, description="Words that the caller must say from now on.")
    prompt: bool = Field(False, description="Have the server choose digits for `text`.")


class _Enrolment(_Request):
    watchlist: Name | None = Field(None, description="Needs the role `analyst` too.")
    consent: Record | None = Field(None, description="How and when the speaker agreed.")
    legal_basis: Record | None = Field(None, description="For someone on a watchlist: why no consent is needed.")


class EnrolmentRequest(_Enrolment):
    speaker: Name


class CallsQuery(_Request):
    state: Literal["live", "ended"] | None = None
    decision: Decision | None = None
    alerted: bool = Field(False, description="Only calls that have raised an alert.")
    search: str = Field("", max_length=200, description="Part of the id, or of the claimed speaker's name.")
    limit: int = Field(100, ge=0, le=1000)


class AlertsQuery(_Request):
    limit: int = Field(100, ge=1, le=1000)


class EventsQuery(_Request):
    event: tuple[EventType, ...] = Field((), description="Only these; may repeat.")


class SpeakersQuery(_Request):
    watchlist: Name | None = None
    after: Name | None = None
    limit: int = Field(100, ge=1, le=1000)


class AuditQuery(_Request):
    speaker: Name | None = None
    reference: Name | None = Field(None, description="A speaker's reference, which outlives their deletion.")
    action: str | None = Field(None, pattern=f"^({'|'.join(ACTIONS)})$")
    decision: Decision | None = None
    actor: Name | None = None
    call: Name | None = None
    since: Moment | None = Field(None, description="An ISO date or time, by default in UTC.")
    until: Moment | None = None
    before: int | None = Field(None, ge=0, description="Only entries with a lower number.")
    after: int | None = Field(None, ge=0, description="Only entries with a higher number, and oldest first.")
    limit: int = Field(100, ge=1, le=1000)


class UploadQuery(_Request):
    channel: int | None = Field(None, ge=0, le=1 << 20, description="The channel, or a capture's stream, from 0.")
    format: str | None = Field(None, pattern=r"^\.?[A-Za-z0-9]{1,8}$", description="A headerless file's extension.")
    codec: tuple[Annotated[str, Field(max_length=60)], ...] = Field((), description="As `--codec`; may repeat.")


class EnrolQuery(UploadQuery, _Enrolment):
    text: Text = ""
    force: bool = Field(False, description="Enrol audio that seems to be someone else's. Needs the role `admin`.")


class VerifyQuery(UploadQuery):
    text: Text | None = None


class IdentifyQuery(UploadQuery):
    watchlist: Name | None = None
    top: int = Field(5, ge=1, le=1000)


class Error(_Answer):
    error: str


class Status(_Answer):
    status: str


class Token(_Answer):
    name: str | None
    roles: list[Role]
    may: list[str]


@dataclass(frozen=True, kw_only=True)
class Call(Result):
    """A call, and its latest result."""

    id: str
    state: Literal["expected", "live", "ended"]
    source: str | None
    started: float | None
    rehearsal: bool
    claim_error: str | None
    trail: list[tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class CallEvent(Call):
    event: Literal["call.started", "call.updated", "call.ended"]
    sequence: int
    time: float


@dataclass(frozen=True, kw_only=True)
class Identified(Result):
    voices: int
    threshold: float
    threshold_fitted: bool


class Calls(_Answer):
    calls: list[Call]
    more: bool
    live: dict[Decision, int]


class Alert(_Answer):
    event: Literal["alert"]
    sequence: int
    time: float
    id: str
    kind: Literal["watchlist", "withdrawn", "attempts"]
    speaker: str
    watchlist: str | None
    reason: str | None
    llr: float | None
    audio_seconds: float
    rehearsal: bool


class Alerts(_Answer):
    alerts: list[Alert]


class Prompt(_Answer):
    text: str


class Enrolled(_Answer):
    name: str
    added_seconds: float
    speech_seconds: float
    matches: list[Match]
    warnings: list[str]


class Consent(_Answer):
    text: str
    kind: Literal["consent", "legal basis"]
    actor: str
    time: str


class AuditEntry(_Answer):
    number: int
    time: str
    action: str
    actor: str
    speaker: str | None
    reference: str | None
    call: str
    decision: Decision | None
    failed: bool
    detail: dict[str, Any]


class Audit(_Answer):
    entries: list[AuditEntry]
    more: bool


class Speaker(_Answer):
    name: str
    revision: int
    speech_seconds: float
    recordings: int
    keeps_speech: bool
    watchlists: list[str]
    created: str
    updated: str
    used: str
    reference: str
    consents: list[Consent]


class Speakers(_Answer):
    speakers: list[Speaker]
    more: bool


class Watchlist(_Answer):
    name: str
    speakers: int


class Watchlists(_Answer):
    watchlists: list[Watchlist]


class Worker(_Answer):
    pid: int
    host: str
    ready: bool
    role: Literal["joining", "serving", "leaving"]
    calls: int
    model: str | None
    restarts: int
    refusal: str | None
    load: float
    limit: int | None
    cpu_seconds: float
    waited_seconds: float
    memory_bytes: int
    side_questions: int
    side_cpu_seconds: float


class Workers(_Answer):
    workers: list[Worker]


class Rebuild(_Answer):
    built: int
    failed: int
    done: bool


class Reloaded(_Answer):
    model: str
    rebuild: Rebuild


class ShadowSide(_Answer):
    model: str | None
    accepted: int
    decoys: int
    decoys_accepted: int
    mean_llr: float | None
    cpu_ms: float | None


class ShadowDecisions(_Answer):
    current: Decision
    candidate: Decision
    calls: int


class Shadow(_Answer):
    calls: int
    agreed: int
    skipped: int
    failed: int
    last_failure: str | None
    correlation: float | None
    decisions: list[ShadowDecisions]
    current: ShadowSide
    candidate: ShadowSide
