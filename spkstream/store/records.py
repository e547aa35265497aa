"""What the store takes and gives."""

import math
import secrets
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from spkstream.errors import EnrolmentError, SettingsError, StoreError

MAX_NAME_CHARACTERS = 200
MAX_CONSENT_CHARACTERS = 2000
MAX_DAYS = 36_500
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # Persian and Indic names need these two.


class ConflictError(StoreError):
    """The speaker is not in the state that the writer expected. Nothing was written."""


class BadNameError(StoreError):
    """Text that cannot be the name of a speaker or a watchlist."""


class NotEncryptedError(StoreError):
    """A key was given for a store that has none."""


def clean_name(name: str, kind: str = "speaker") -> str:
    """Return the form under which a name is stored: Unicode NFC, with no space around it."""
    if not isinstance(name, str):
        raise BadNameError(f"a {kind}'s name must be text, not {type(name).__name__}")
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise BadNameError(f"a {kind}'s name must have 1 to {MAX_NAME_CHARACTERS} characters, not {len(name)}")
    if not name.isprintable() and any(unicodedata.category(c) in _UNPRINTABLE and c not in _JOINERS for c in name):
        raise BadNameError(f"the {kind} name {name!r} holds a control or invisible character")
    return name


@dataclass(frozen=True, slots=True, eq=False)
class Recording:
    """One piece of enrolment audio."""

    samples: np.ndarray | None
    """int16 at 8 kHz, or None when the operator keeps no speech."""
    speech_seconds: float
    text: str = ""
    kept_since: datetime | None = None
    """When a store first took the samples."""

    def __post_init__(self) -> None:
        if self.samples is not None and (self.samples.dtype != np.int16 or self.samples.ndim != 1):
            raise StoreError(f"a recording must be one channel of int16, not {self.samples.dtype}{self.samples.shape}")
        if not 0 <= self.speech_seconds < math.inf:
            raise StoreError(f"a recording cannot hold {self.speech_seconds} seconds of speech")

    def to_bytes(self) -> bytes | None:
        return None if self.samples is None else self.samples.astype("<i2", copy=False).tobytes()

    @classmethod
    def from_bytes(cls, samples: bytes | None, speech_seconds: float, text: str, kept_since: datetime | None) -> Self:
        decoded = None if samples is None else np.frombuffer(samples, "<i2").astype(np.int16)
        return cls(decoded, speech_seconds, text, kept_since)


@dataclass(frozen=True, slots=True)
class Consent:
    """Why a voice may be held: the speaker's consent or, for someone on a watchlist, a legal basis."""

    text: str
    kind: Literal["consent", "legal basis"] = "consent"
    actor: str = ""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not 0 < len(self.text.strip()) <= MAX_CONSENT_CHARACTERS:
            raise EnrolmentError(f"a record of {self.kind} must be a text of 1 to {MAX_CONSENT_CHARACTERS} characters")

    def to_dict(self) -> dict[str, object]:
        return _plain(self)


@dataclass(frozen=True, slots=True)
class Speaker:
    name: str
    revision: int
    """Rises with each enrolment, and is never used again, even by a later speaker of the same name."""
    speech_seconds: float
    recordings: int
    keeps_speech: bool
    """Whether the samples of every recording are held, so that voiceprints can be rebuilt."""
    watchlists: tuple[str, ...]
    created: datetime
    updated: datetime
    used: datetime
    """The last enrolment, accepted call or watchlist match. Retention counts from it."""
    reference: str
    """Random. It stands for the speaker in the audit log, and is all that is kept of them after deletion."""
    consents: tuple[Consent, ...]

    def to_dict(self) -> dict[str, object]:
        """Return plain values, fit for JSON."""
        return _plain(self) | {"consents": [consent.to_dict() for consent in self.consents]}


@dataclass(frozen=True, slots=True)
class SpeakerData:
    """All that is held about one speaker, as it moves from one store to another."""

    name: str
    recordings: list[Recording]
    prints: dict[str, dict[str, bytes]]
    """By model id, then by scorer."""
    watchlists: tuple[str, ...]
    created: datetime
    updated: datetime
    consents: tuple[Consent, ...] = ()


def new_entry_id() -> str:
    """Unique, and nearly in order of time, which keeps its index quick."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(8)}"


@dataclass(frozen=True, slots=True)
class DecisionRecord:
    """A decision, for the audit log. Writing one record twice, as a retry may, logs it once."""

    speaker: str | None
    """The claimed speaker."""
    decision: str
    reason: str | None = None
    llr: float | None = None
    failed: bool = False
    """Whether `Store.failed_attempts` counts it."""
    actor: str | None = None
    call: str = ""
    source: str = ""
    """How the audio came, such as `verify` or `rtp`."""
    speech_seconds: float = 0.0
    model: str = ""
    thresholds: str = ""
    matches: Sequence[tuple[str, float, str | None]] = ()
    """The name, llr and watchlist of each."""
    time: float = field(default_factory=lambda: time.time())
    """In Unix seconds."""
    id: str = field(default_factory=new_entry_id)

    @classmethod
    def of(cls, result: Any, **fields: Any) -> Self:
        """The record of an engine's `Result`, with any other fields."""
        shared = ("speaker", "decision", "reason", "llr", "speech_seconds", "model", "thresholds")
        matches = tuple((match.name, match.llr, match.watchlist) for match in result.matches)
        taken: dict[str, Any] = {name: getattr(result, name) for name in shared} | {"matches": matches}
        return cls(**taken | fields)


@dataclass(frozen=True, slots=True)
class AuditEntry:
    number: int
    time: datetime
    action: str
    actor: str
    speaker: str | None
    """None if the entry is about nobody, or about someone who has been deleted."""
    reference: str | None
    call: str
    decision: str | None
    failed: bool
    detail: dict[str, Any]

    def to_dict(self) -> dict[str, object]:
        """Return plain values, fit for JSON."""
        return _plain(self)


@dataclass(frozen=True, slots=True)
class Rules:
    """What every process that uses a store obeys. A period of None is for ever."""

    speaker_days: float | None = None
    """Counted from a speaker's last use."""
    speech_days: float | None = None
    audit_days: float | None = None
    require_consent: bool = False

    def __post_init__(self) -> None:
        for days in self.speaker_days, self.speech_days, self.audit_days:
            if days is not None and not 0 < days <= MAX_DAYS:
                raise SettingsError(f"a retention period must be above 0 and at most {MAX_DAYS} days, not {days:g}")


class Swept(NamedTuple):
    """How much is, or was, past its retention period."""

    speakers: int = 0
    recordings: int = 0
    audit_entries: int = 0


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _plain(record: Any) -> dict[str, object]:
    values = ((name, getattr(record, name)) for name in record.__slots__)
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in values}
