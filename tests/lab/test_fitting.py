"""Calibration on scores drawn from known distributions, where the right answer has a closed form."""

import numpy as np
import pytest

from spkstream.decision.calibration import POINTS
from spkstream.errors import TrainingError
from spkstream.lab.fitting import fit_calibration
from spkstream.lab.rehearsal import Rehearsed


def calls(seed, distances=(2.0,), count=30_000):
    """Unit-variance scores, independent at each point, that are higher by `distances` for true callers."""
    rng = np.random.default_rng(seed)
    caller = rng.integers(300, size=count)
    claimed = np.where(rng.random(count) < 0.1, caller, (caller + rng.integers(1, 300, count)) % 300)
    shift = (claimed == caller)[:, None, None] * np.array(distances)
    points, windows = (rng.normal(size=(count, n, len(distances))) + shift for n in (6, 4))
    return Rehearsed(points, windows, windows * np.nan, claimed, caller, np.zeros(count, bool))


def test_the_llr_of_two_gaussians_is_recovered():
    calibration = fit_calibration(calls(0), {"a": 0})

    llrs = calibration.llr({"a": np.array([[0.0, 1, 3]] * 2)}, np.array([2.0, 30]))

    np.testing.assert_allclose(llrs, [[-2, 0, 4]] * 2, atol=0.15)


@pytest.mark.parametrize(
    ("fusion", "weights", "share"),
    [("logistic", (), 2 / 3), ("svm", (), 2 / 3), ("sum", (), 0.5), ("sum", (1, 3), 0.25)],
)
def test_fusion_weighs_scorers_by_what_they_know(fusion, weights, share):
    calibration = fit_calibration(calls(0, (2, 1), 10_000), {"a": 0, "b": 1}, fusion, weights)

    assert calibration.weights == pytest.approx({"a": share, "b": 1 - share}, abs=0.02)


def test_rates_hold_per_call_on_fresh_calls():
    calibration, fresh = fit_calibration(calls(0), {"a": 0}), calls(1)

    llrs = calibration.llr({"a": fresh.points[:, 1:, 0].T}, np.array(POINTS)).T

    for rate in 0.05, 0.01:
        assert rate / 2 < (llrs[~fresh.is_target].max(axis=1) >= calibration.impostors.threshold(rate)).mean() <= rate
    true = llrs[fresh.is_target]
    assert (
        (true.min(axis=1) < calibration.reject) & (true.max(axis=1) >= calibration.impostors.threshold(0.01))
    ).mean() <= 0.01


def test_scores_that_point_the_wrong_way_are_refused():
    with pytest.raises(TrainingError, match="cannot tell these speakers apart"):
        fit_calibration(calls(0, (-1,), 2000), {"a": 0})
