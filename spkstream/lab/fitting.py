"""Fitting fusion, calibration and thresholds to rehearsed calls."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from spkstream.decision.calibration import WINDOW, Calibration, Tail, duration_term, probit
from spkstream.decision.sequence import Change
from spkstream.errors import TrainingError
from spkstream.extras import require
from spkstream.frontend.settings import FRAMES_PER_SECOND
from spkstream.lab.rehearsal import LENGTHS, Rehearsed

Fusion = Literal["logistic", "svm", "sum"]

_PRIOR = 0.01
"""The share of weight that true callers get in the fit: it puts the effort near the thresholds in use."""
_RATES = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 5e-4, 2e-4, 1e-4)
_MARGIN = 0.75
"""Thresholds aim at this share of a rate, since other speakers will differ from the calibration set's."""
_LEAST_EVENTS = 2
"""A rate counts as measured if this many pairs of speakers are expected to reach it."""
EARLY_REJECTS, FALSE_CHANGES = 0.005, 0.015
_HIGHEST_REJECT = -3.0
_CHANGES = np.arange(4.0, 40.5, 0.5)
_LEAST_TRIALS = 4
SECONDS = np.array(LENGTHS) / FRAMES_PER_SECOND


def _trial_weights(is_target: np.ndarray) -> np.ndarray:
    share = is_target.mean()
    return np.where(is_target, _PRIOR / share, (1 - _PRIOR) / (1 - share))


def fit_linear(
    inputs: np.ndarray, is_target: np.ndarray, method: Literal["logistic", "svm"]
) -> tuple[np.ndarray, float]:
    """Weights and a bias that separate the trials. The logistic ones give a log-likelihood ratio."""
    scale = inputs.std(axis=0) + 1e-9
    if method == "svm":
        machine = require("sklearn.svm", extra="lab").LinearSVC(dual=False)
    else:
        machine = require("sklearn.linear_model", extra="lab").LogisticRegression(solver="newton-cholesky", C=10)
    machine.fit(inputs / scale, is_target, sample_weight=_trial_weights(is_target))
    return machine.coef_[0] / scale, float(machine.intercept_[0] - np.log(_PRIOR / (1 - _PRIOR)))


def fit_tail(peaks: np.ndarray, groups: np.ndarray, pairs: int) -> Tail:
    """The `llr` that impostors' peaks exceed at each rate, in whichever group of channels it is highest."""
    rates = [rate for rate in _RATES if rate * pairs >= _LEAST_EVENTS or rate >= 0.1]
    levels = 1 - _MARGIN * np.array(rates)
    llrs = np.max([np.quantile(peaks[groups == group], levels) for group in np.unique(groups)], axis=0)
    slope = np.polyfit([probit(rate) for rate in rates[-4:]], llrs[-4:], 1)[0]
    return Tail(rates=tuple(rates), llrs=tuple(llrs.round(4).tolist()), slope=round(max(float(slope), 1.0), 4))


def false_changes(windows: np.ndarray, echoes: np.ndarray, limit: float) -> float:
    """The share of these true calls whose accept this limit would withdraw. `echoes` has a column for each scorer."""
    withdrawn = 0
    for llrs, heard in zip(windows.tolist(), np.fmax.reduce(echoes, axis=2).tolist(), strict=True):
        change = Change()
        withdrawn += any(change.add(llr, echo, limit) for llr, echo in zip(llrs, heard, strict=True) if llr == llr)
    return withdrawn / max(len(windows), 1)


def fit_calibration(
    calls: Rehearsed, columns: dict[str, int], fusion: Fusion = "logistic", weights: Sequence[float] = ()
) -> Calibration:
    """Fit the scorers in these columns of the rehearsed scores. The fusion `sum` takes `weights`, or equal ones."""
    scores, windows = (found[:, :, [*columns.values()]].astype(np.float64) for found in (calls.points, calls.windows))
    trial, point = np.nonzero(np.isfinite(scores).all(axis=2))
    is_target, decides = calls.is_target[trial], np.isfinite(scores[:, 1]).all(axis=1)
    if min(np.count_nonzero(decides & side) for side in (calls.is_target, ~calls.is_target)) < _LEAST_TRIALS:
        raise TrainingError(
            f"calibration needs at least {_LEAST_TRIALS} true and {_LEAST_TRIALS} impostor calls with 2 s of speech"
        )
    fused = np.array(weights or np.ones(len(columns)), np.float64)
    if fusion != "sum" and len(columns) > 1:
        fused = fit_linear(scores[trial, point], is_target, fusion)[0]
    fused /= np.abs(fused).sum()
    score, d = scores[trial, point] @ fused, duration_term(SECONDS[point])
    (slope, slope_d, offset_d), offset = fit_linear(np.column_stack([score, score * d, d]), is_target, "logistic")
    if min(slope + slope_d * d.min(), slope + slope_d * d.max()) <= 0:
        raise TrainingError(f"{' + '.join(columns)} cannot tell these speakers apart; check the speaker labels")
    draft = Calibration(
        weights=dict(zip(columns, fused.round(6).tolist(), strict=True)),
        slope=(round(slope, 6), round(slope_d, 6)),
        offset=(round(offset, 6), round(offset_d, 6)),
        impostors=Tail(rates=(0.5,), llrs=(0,), slope=1),
        reject=_HIGHEST_REJECT,
        change=1,
    )

    def llrs_of(found: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return draft.llr({name: found[decides, :, i].T for i, name in enumerate(columns)}, seconds).T

    calls, llrs = calls.take(np.flatnonzero(decides)), llrs_of(scores[:, 1:], SECONDS[1:])
    peaks, impostor = np.nanmax(llrs, axis=1), ~calls.is_target
    tail = fit_tail(peaks[impostor], calls.degraded[impostor], calls.impostor_pairs)

    # An early reject costs only those true callers whom a later point would have accepted.
    accepted = calls.is_target & (peaks >= tail.threshold(0.01))
    lows = np.where(accepted, np.nanmin(llrs, axis=1), np.inf)[calls.is_target]
    reject = min(float(np.quantile(lows, EARLY_REJECTS, method="lower")), _HIGHEST_REJECT)
    watched = llrs_of(windows, np.full(windows.shape[1], WINDOW))[accepted]
    echoes = calls.echoes[accepted][:, :, [*columns.values()]]
    change = next((at for at in _CHANGES if false_changes(watched, echoes, at) <= FALSE_CHANGES), _CHANGES[-1])
    return draft.model_copy(update={"impostors": tail, "reject": round(reject, 4), "change": float(change)})
