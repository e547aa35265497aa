"""The sequential decision: what each new piece of evidence does to a claim."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

_MOST_FROM_ONE_WINDOW = 0.6
"""As a share of the limit: a cough or a burst of noise cannot withdraw an accept by itself."""
_STRANGER, _VARIANCE = -2.3, 5.0
"""Roughly, of a stranger's calibrated `llr` on one window. Calibration fits the limit that goes with them."""
_REMEMBERED = 8
_EVEN_ECHO, _ECHO_WEIGHT, _MOST_REASSURANCE = 0.75, 9.0, 0.3
"""An echo at this share of the caller's usual one is no evidence either way."""
_LEAST_ECHO = 0.06


class Thresholds(NamedTuple):
    accept: float
    reject: float
    change: float
    version: str

    def doubts(self, llr: Any) -> Any:
        """Whether an `llr`, or each of an array, neither accepts nor rejects."""
        return (llr >= self.reject) & (llr < self.accept)


@dataclass(slots=True)
class Change:
    """Page's cumulative sum of the evidence that successive windows score like a stranger, not like this caller."""

    doubt: float = 0.0
    usual: float = 2.0
    """The mean `llr` of this caller's own windows."""
    windows: int = 1
    usual_echo: float = 0.0
    echoes: int = 0

    def add(self, llr: float, echo: float, limit: float) -> bool:
        """Return whether the doubt has reached the limit. An `echo` is a cosine with earlier speech, or NaN."""
        gap = max(self.usual - _STRANGER, 1.0)
        step = gap * (_STRANGER + gap / 2 - llr) / _VARIANCE  # The log ratio of two normal densities.
        if has_echo := not math.isnan(echo):
            step += _ECHO_WEIGHT * max(_EVEN_ECHO - echo / max(self.usual_echo, _LEAST_ECHO), -_MOST_REASSURANCE)
        if self.doubt == 0 and step <= 0:
            self.windows = min(self.windows + 1, _REMEMBERED)
            self.usual += (llr - self.usual) / self.windows
            if has_echo:
                self.echoes = min(self.echoes + 1, _REMEMBERED)
                self.usual_echo += (echo - self.usual_echo) / self.echoes
        self.doubt = max(self.doubt + min(step, _MOST_FROM_ONE_WINDOW * limit), 0.0)
        return self.doubt >= limit


@dataclass(slots=True)
class Standing:
    """Where a claim stands. Only `listening` can become an accept, and only an accept can change again."""

    thresholds: Thresholds
    state: Literal["listening", "accept", "reject", "withdrawn", "failed"] = "listening"
    change: Change = field(default_factory=Change)

    def at_point(self, llr: float) -> None:
        """Take the `llr` of all the speech so far."""
        accept, reject, *_ = self.thresholds
        if self.state == "listening" and llr >= accept:
            self.state = "accept"
        elif llr < min(reject, accept):
            self._turn_away()

    def at_end(self, llr: float) -> None:
        """No point is left, and `llr` is the last one's. No accept stands against the evidence as a whole."""
        if self.state == "listening" or llr < min(0.0, self.thresholds.accept):
            self._turn_away()

    def _turn_away(self) -> None:
        if self.state in ("listening", "accept"):
            self.state = "reject" if self.state == "listening" else "withdrawn"

    def at_window(self, llr: float, echo: float = math.nan) -> None:
        """Take the `llr` of the latest window alone, and its echo."""
        if self.change.add(llr, echo, self.thresholds.change) and self.state == "accept":
            self.state = "withdrawn"
