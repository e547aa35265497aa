import numpy as np
import pytest
from scipy import stats

from spkstream.decision.calibration import Tail, rate_per_voice
from spkstream.decision.normalise import cohort_moments, normalise
from spkstream.decision.sequence import Standing, Thresholds


def test_t_norm_and_adaptive_s_norm_follow_their_definitions():
    raw, cohort, enrolled = np.array([[10.0]]), np.array([[1.0, 8, 3, 4]]), np.array([[[2.0, 4]]])

    def score(method):
        return normalise(raw, method, cohort_moments(cohort, method, 2), enrolled)[0, 0]

    assert score("none") == 10
    assert score("t-norm") == pytest.approx((10 - 4) / np.sqrt(6.5))
    assert score("as-norm") == pytest.approx(((10 - 6) / 2 + (10 - 2) / 4) / 2)


def test_a_normal_tail_is_followed_between_and_past_the_measured_rates():
    rates = (0.5, 0.1, 0.01)
    tail = Tail(rates=rates, llrs=tuple(stats.norm.isf(rates, -3, 2)), slope=2)

    for rate in 0.3, 0.01, 1e-7:
        assert tail.threshold(rate) == pytest.approx(stats.norm.isf(rate, -3, 2))
    assert (tail.is_fitted(0.01), tail.is_fitted(0.009)) == (False, True)


def test_a_lists_voices_share_its_false_alarms():
    assert 1 - (1 - rate_per_voice(0.01, 400)) ** 400 == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("points", "windows", "during", "at_the_end"),
    [
        ([1, 2.9], [], "listening", "reject"),
        ([1, 3, 1], [], "accept", "accept"),
        ([-4, 9], [], "reject", "reject"),
        ([5, -1], [], "accept", "withdrawn"),
        ([5, -4, 9], [], "withdrawn", "withdrawn"),
        ([5], [-50, 3, -50, 3], "accept", "accept"),
        ([5], [9, 9, -3, -3], "withdrawn", "withdrawn"),
        ([5], [-4, -4, 20], "withdrawn", "withdrawn"),
        ([5], [9] * 8 + [0, 0], "withdrawn", "withdrawn"),
        ([5], [1, 0] * 100, "accept", "accept"),
    ],
)
def test_the_sequential_decision(points, windows, during, at_the_end):
    standing = Standing(Thresholds(accept=3, reject=-3, change=5, version=""))
    for llr in points:
        standing.at_point(llr)
    for llr in windows:
        standing.at_window(llr)
    assert standing.state == during

    standing.at_end(points[-1])
    assert standing.state == at_the_end


@pytest.mark.parametrize(
    ("echoes", "state"),
    [
        ([0.15] * 6, "accept"),
        ([0.07] * 6, "accept"),
        ([0.15, 0.15, 0.0, 0.15, 0.15, 0.15], "accept"),
        ([0.15, 0.15, 0.15, 0.03, 0.03], "withdrawn"),
        ([0.07, 0.07, 0.07, 0.0, 0.0], "withdrawn"),
    ],
)
def test_windows_that_stop_echoing_the_call_withdraw_an_accept_that_their_llr_would_leave(echoes, state):
    standing = Standing(Thresholds(accept=3, reject=-3, change=5, version=""), "accept")
    for echo in echoes:
        standing.at_window(0.5, echo)

    assert standing.state == state
