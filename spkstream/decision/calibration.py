"""What `calibrate` fits for a set of scorers: their fusion, its log-likelihood ratio, and the thresholds on it."""

import math
import zlib
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from spkstream.settings import Settings

POINTS = (2.0, 4.0, 8.0, 16.0, 30.0)
"""Seconds of speech at which a call can be accepted. The end of a shorter call is one more."""
LEAST_SPEECH = 1.0
_EARLY_SHARE = 0.02
"""At a rate of 1 %, a first stage that accepts at this share of it adds about as much to the detection cost."""
WINDOW = 3.0
"""Seconds of speech in each stretch that is checked for a change of voice after an accept."""


def duration_term(seconds: np.ndarray | float) -> np.ndarray:
    """How the calibration reads the amount of speech: in logs, within the range that it was fitted on."""
    return np.log(np.clip(seconds, LEAST_SPEECH, POINTS[-1]) / 8)


def probit(rate: float) -> float:
    return -NormalDist().inv_cdf(rate)


class Tail(Settings):
    """The `llr` that impostors exceed, at any point of a call, at each of these falling rates."""

    rates: tuple[float, ...]
    llrs: tuple[float, ...]
    slope: float = Field(gt=0)
    """Past the last rate, the threshold rises by this much for each standard deviation of a normal tail."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.rates or len(self.rates) != len(self.llrs) or not 0 < min(self.rates) <= max(self.rates) < 1:
            raise ValueError("need one llr for each rate, and rates between 0 and 1")
        return self

    def threshold(self, rate: float) -> float:
        wanted, known = probit(rate), [probit(measured) for measured in self.rates]
        return float(np.interp(wanted, known, self.llrs)) + self.slope * max(wanted - known[-1], 0)

    def is_fitted(self, rate: float) -> bool:
        """Whether the rate is rarer than the calibration set could measure."""
        return rate < self.rates[-1]


class Calibration(Settings):
    """llr = (slope[0] + slope[1] d) x fused score + offset[0] + offset[1] d, where d is the `duration_term`."""

    weights: dict[str, float] = Field(min_length=1)
    """The fused score is the weighted sum of these scorers' normalised scores."""
    slope: tuple[float, float]
    offset: tuple[float, float]
    impostors: Tail
    reject: float
    """A call below this is rejected before its last point."""
    change: float = Field(gt=0)
    """An accept is withdrawn when the evidence of another voice adds up to this."""
    cascade: "Cascade | None" = None
    """How these scorers and the model's second stage decide together."""

    @property
    def scorers(self) -> set[str]:
        """A weight named `scorer.part` is for one of that scorer's further scores."""
        return {name.partition(".")[0] for name in self.weights}

    @cached_property
    def version(self) -> str:
        return f"{zlib.crc32(self.model_dump_json(exclude_none=True).encode()):08x}"

    def llr(self, scores: dict[str, np.ndarray], seconds: np.ndarray) -> np.ndarray:
        """Fuse and calibrate each scorer's (tests, n) scores, given the tests' seconds of speech."""
        fused = sum(weight * scores[name].astype(np.float64) for name, weight in self.weights.items())
        d = duration_term(seconds)[:, None]
        return (self.slope[0] + self.slope[1] * d) * fused + self.offset[0] + self.offset[1] * d


class Handover(Settings):
    """When a cascade's first stage gives a call to the second, and how much of the false-accept rate it may use."""

    wait: float = Field(16, ge=POINTS[0], le=POINTS[-1])
    """Seconds of speech. Longer puts fewer calls in doubt, and decides those later."""
    first_share: float = Field(0.8, gt=0, le=0.8)
    """It applies once the wait is over. Before that, the first stage accepts only those it is far surer of."""

    def accept(self, impostors: Tail, rate: float, seconds: np.ndarray | float) -> np.ndarray:
        """The first stage's threshold after this much speech."""
        early = impostors.threshold(min(self.first_share, _EARLY_SHARE) * rate)
        late = impostors.threshold(self.first_share * rate)
        return np.where(np.less(seconds, self.wait), early, late)

    def margin(self, impostors: Tail, rate: float) -> float:
        """How far that threshold falls when the wait is over."""
        return float(self.accept(impostors, rate, 0) - self.accept(impostors, rate, self.wait))


class Cascade(Settings):
    """The second stage has what the first leaves of the false-accept rate."""

    handover: Handover
    reject: float
    """In place of the first stage's own: a call between this and its threshold is in doubt."""
    fused: Calibration
    """Of both stages' scorers. Its thresholds give each rate for the cascade as a whole."""


Calibration.model_rebuild()


def rate_per_voice(rate_per_call: float, voices: int) -> float:
    """The false-alarm rate that each voice of a list may have."""
    return -math.expm1(math.log1p(-rate_per_call) / max(voices, 1))
