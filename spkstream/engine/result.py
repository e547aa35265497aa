"""What the engine says about a call. Files, the bus, HTTP and Python all give these fields."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Decision = Literal["accept", "reject", "undecided"]

LISTENING = "listening"
NO_AUDIO = "no audio"
TOO_LITTLE_SPEECH = "too little speech"
NO_CLAIM = "no claim"
VOICE_CHANGED = "voice changed"
SCORER_FAILED = "scorer failed"
OVERLOADED = "overloaded"
WRONG_WORDS = "wrong words"


@dataclass(frozen=True, slots=True)
class Match:
    """An enrolled speaker whose voice the call matches."""

    name: str
    llr: float
    watchlist: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """The state of a call at a decision point, or at its end when `final` is set."""

    decision: Decision
    reason: str | None = None
    """Why the call is undecided, or that it is rejected for its words and not its voice."""
    llr: float | None = None
    """The calibrated natural-log likelihood ratio at the last decision point reached."""
    speech_seconds: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    """Each scorer's normalised score at that point."""
    matches: tuple[Match, ...] = ()
    final: bool = False
    model: str = ""
    thresholds: str = ""
    """The version of the thresholds that the call pinned when it opened."""
    speaker: str | None = None
    """The claimed speaker."""
    points: int = 0
    """How many decision points the claim has used."""
    audio_seconds: float = 0.0
    """The position in the pushed audio of the sample that brought this result about."""
    text: str = ""
    """The words that the claim asks for, if it asks for any."""
    failure: str = ""
    """If a plugin or the side pool left the call undecided: which one, and how."""

    def for_claim(self, earlier: "Result | None") -> "Result":
        """What a call with this latest result resumes from on a new claim, given that claim's own last result."""
        return replace(earlier, matches=self.matches) if earlier else self

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, fit for JSON and msgpack."""
        fields = {name: getattr(self, name) for name in self.__slots__}
        fields["matches"] = [{"name": m.name, "llr": m.llr, "watchlist": m.watchlist} for m in self.matches]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Invert `to_dict`. Fields that this version does not know are passed over."""
        known = {name: fields[name] for name in cls.__slots__ if name in fields}
        return cls(**{**known, "matches": tuple(Match(**match) for match in fields.get("matches", ()))})


@dataclass(frozen=True)
class CheckReport:
    """The false-accept rate that live calls have shown."""

    calls: int
    trials: int
    rate: float | None
    """The share of the trials that the threshold in force accepts."""
    interval: tuple[float, float] | None
    """With 90 % confidence."""
    target: float
    threshold: float
    calibrated: float
    version: str
