"""Detection metrics from target and non-target scores. A trial is accepted when its score is at least the threshold.

Rates are fractions, not percentages. Confidence intervals and comparisons are in `metrics_bootstrap`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spkstream.errors import SettingsError


@dataclass(frozen=True)
class Costs:
    """An operating point: the prior of a target, and the costs of a miss and of a false accept."""

    p_target: float = 0.01
    c_miss: float = 1.0
    c_fa: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.p_target < 1:
            raise SettingsError(f"the prior of a target must lie between 0 and 1, not {self.p_target}")
        if not (0 < self.c_miss < math.inf and 0 < self.c_fa < math.inf):
            raise SettingsError(f"the costs must be finite and above 0, not {self.c_miss} and {self.c_fa}")

    @property
    def threshold(self) -> float:
        """The Bayes threshold for natural-log likelihood ratios."""
        return math.log(self.c_fa * (1 - self.p_target) / (self.c_miss * self.p_target))

    def dcf(self, p_miss: ArrayLike, p_fa: ArrayLike) -> np.ndarray:
        """The detection cost, scaled so that the better of accepting all and rejecting all costs 1."""
        miss, fa = self.c_miss * self.p_target, self.c_fa * (1 - self.p_target)
        return (miss * np.asarray(p_miss) + fa * np.asarray(p_fa)) / min(miss, fa)


DEFAULT_COSTS = Costs()


class ErrorRates(NamedTuple):
    """The rates at each distinct score, rising, and last at infinity, where all trials are rejected."""

    thresholds: np.ndarray
    p_miss: np.ndarray
    p_fa: np.ndarray


def _checked(scores: ArrayLike) -> np.ndarray:
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError("target and non-target scores must each be one or more finite numbers, shape (trials,)")
    return values


def error_rates(targets: ArrayLike, nontargets: ArrayLike) -> ErrorRates:
    same, different = np.sort(_checked(targets)), _checked(nontargets)
    pooled = np.concatenate([same, different, [np.inf]])
    pooled.sort()
    below = np.flatnonzero(np.concatenate([[True], pooled[1:] != pooled[:-1]]))
    thresholds = pooled[below]
    missed = np.searchsorted(same, thresholds)
    return ErrorRates(thresholds, missed / same.size, (different.size - below + missed) / different.size)


def crossing(p_miss: np.ndarray, p_fa: np.ndarray) -> float:
    """Return the rate at which two error curves cross, with straight lines between neighbouring thresholds."""
    gap = p_miss - p_fa
    after = int(np.argmax(gap >= 0))
    share = gap[after - 1] / (gap[after - 1] - gap[after])
    return float(p_miss[after - 1] + share * (p_miss[after] - p_miss[after - 1]))


def eer(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """The equal error rate, interpolated on the ROC (not on its convex hull)."""
    return crossing(*error_rates(targets, nontargets)[1:])


def eer_threshold(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """The score at which the two error rates are nearest to each other."""
    rates = error_rates(targets, nontargets)
    return float(rates.thresholds[np.argmin(np.abs(rates.p_miss - rates.p_fa)[:-1])])


def min_dcf(targets: ArrayLike, nontargets: ArrayLike, costs: Costs = DEFAULT_COSTS) -> float:
    """The detection cost at the best threshold; at most 1."""
    return float(costs.dcf(*error_rates(targets, nontargets)[1:]).min())


def act_dcf(targets: ArrayLike, nontargets: ArrayLike, costs: Costs = DEFAULT_COSTS) -> float:
    """The detection cost of natural-log likelihood ratios at the Bayes threshold; it can exceed 1."""
    p_miss, p_fa = np.mean(_checked(targets) < costs.threshold), np.mean(_checked(nontargets) >= costs.threshold)
    return float(costs.dcf(p_miss, p_fa))


def log_loss(llrs: np.ndarray, is_target: np.ndarray | bool) -> np.ndarray:
    """Each trial's loss in bits."""
    return np.logaddexp(0, np.where(is_target, -llrs, llrs)) / math.log(2)


def cllr(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """The cost in bits of natural-log likelihood ratios. Scores that are all 0 cost 1."""
    return float(log_loss(_checked(targets), True).mean() + log_loss(_checked(nontargets), False).mean()) / 2


def min_cllr(targets: ArrayLike, nontargets: ArrayLike) -> float:
    """Cllr after the best monotone recalibration, by pooling adjacent violators."""
    from scipy.optimize import isotonic_regression
    from scipy.special import xlogy

    rates = error_rates(targets, nontargets)
    # Each class's share at each distinct score. As both sum to 1, the fit is a posterior at even odds.
    same, different = np.diff(rates.p_miss), -np.diff(rates.p_fa)
    posterior = isotonic_regression(same / (same + different), weights=same + different).x
    return abs(float(xlogy(same, posterior).sum() + xlogy(different, 1 - posterior).sum())) / (2 * math.log(2))
