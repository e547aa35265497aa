import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_curve

from spkstream.errors import SettingsError
from spkstream.lab import metrics
from spkstream.lab.metrics import Costs

TIED = st.lists(st.integers(-6, 6), min_size=1, max_size=30).map(lambda values: np.array(values, float))


def pooled(targets, nontargets):
    return np.repeat([1, 0], [targets.size, nontargets.size]), np.concatenate([targets, nontargets])


@given(TIED, TIED, st.sampled_from([(0.01, 1, 1), (0.01, 10, 1), (0.5, 1, 1), (0.9, 1, 2)]))
def test_dcf_matches_brute_force(targets, nontargets, point):
    prior, miss, fa = point

    def cost(threshold):
        total = miss * prior * np.mean(targets < threshold) + fa * (1 - prior) * np.mean(nontargets >= threshold)
        return total / min(miss * prior, fa * (1 - prior))

    bayes = math.log(fa * (1 - prior) / (miss * prior))
    assert metrics.min_dcf(targets, nontargets, Costs(*point)) == pytest.approx(min(map(cost, range(-7, 8))))
    assert metrics.act_dcf(targets, nontargets, Costs(*point)) == pytest.approx(cost(bayes))


@given(TIED, TIED)
def test_eer_is_where_scikit_learns_roc_meets_the_diagonal(targets, nontargets):
    p_fa, p_hit, _ = roc_curve(*pooled(targets, nontargets))
    steps = np.arange(p_fa.size)
    step = optimize.brentq(lambda at: np.interp(at, steps, p_fa + p_hit - 1), 0, steps[-1])
    assert metrics.eer(targets, nontargets) == pytest.approx(np.interp(step, steps, p_fa), abs=1e-9)


@given(TIED, TIED)
def test_min_cllr_is_cllr_after_isotonic_regression(targets, nontargets):
    labels, scores = pooled(targets, nontargets)
    weights = np.where(labels, 1 / targets.size, 1 / nontargets.size)
    posterior = IsotonicRegression().fit(scores, labels, weights).predict(scores)
    expected = -weights @ np.log2(np.where(labels, posterior, 1 - posterior)) / 2
    assert metrics.min_cllr(targets, nontargets) == pytest.approx(expected, abs=1e-9)


def test_calibrated_normal_scores_match_closed_forms():
    targets = stats.norm(4.5, 3).ppf((np.arange(50_000) + 0.5) / 50_000)
    entropy = integrate.quad(lambda s: stats.norm(4.5, 3).pdf(s) * np.log2(1 + np.exp(-s)), -30, 40)[0]
    bayes = stats.norm(4.5, 3).cdf(math.log(99)) + 99 * stats.norm(-4.5, 3).sf(math.log(99))
    assert metrics.eer(targets, -targets) == pytest.approx(stats.norm.cdf(-1.5), abs=1e-4)
    assert metrics.eer_threshold(targets, -targets) == pytest.approx(0, abs=1e-2)
    for measure, expected in {"cllr": entropy, "min_cllr": entropy, "min_dcf": bayes, "act_dcf": bayes}.items():
        assert getattr(metrics, measure)(targets, -targets) == pytest.approx(expected, abs=2e-3)


def test_extremes():
    assert [f([0, 0], [0]) for f in (metrics.eer, metrics.min_dcf, metrics.cllr, metrics.min_cllr)] == [0.5, 1, 1, 1]
    assert [f([1e4], [-1e4]) for f in (metrics.eer, metrics.min_dcf, metrics.cllr, metrics.min_cllr)] == [0, 0, 0, 0]
    assert (metrics.eer([0], [1]), metrics.cllr([-1e4], [1e4])) == (1, pytest.approx(1e4 / math.log(2)))


def test_bad_input():
    for scores in ([], [np.nan], [[1.0]]):
        with pytest.raises(ValueError, match="finite"):
            metrics.eer(scores, [0.0])
    for point in ((0, 1, 1), (1, 1, 1), (0.5, 0, 1), (0.5, 1, np.nan)):
        with pytest.raises(SettingsError):
            Costs(*point)
