"""Calibrating the default scorers together with their fusion stage and their second stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from spkstream.audio import describe
from spkstream.audio.degrade import Degrader
from spkstream.decision.calibration import WINDOW, Calibration, Cascade, Handover
from spkstream.engine.model import Model
from spkstream.engine.stages import FusionStage
from spkstream.engine.staging import fuse, fused_part, of_kind, with_fusion
from spkstream.errors import TrainingError
from spkstream.lab.fitting import EARLY_REJECTS, FALSE_CHANGES, SECONDS, false_changes, fit_calibration, fit_tail
from spkstream.lab.pool import Pool
from spkstream.lab.rehearsal import GROUPS, Rehearsed, rehearse_channels
from spkstream.lab.speakers import Speaker
from spkstream.lab.utterance import Utterance

_SESSION_SECONDS = 91.0
"""With a second stage, each session gives two calls."""
_CERTAIN = 1000.0
"""Stands for the peak of a call that the first stage has accepted."""


def _start_of(session: Sequence[Utterance]) -> Iterator[Utterance]:
    left = _SESSION_SECONDS
    for utterance in session:
        seconds = (utterance.end or describe(utterance.path)[0].seconds) - utterance.start
        yield utterance if seconds <= left else replace(utterance, end=utterance.start + left)
        if (left := left - seconds) <= 0.1:
            return


def rehearse_default(
    model: Model, speakers: Sequence[Speaker], degrade: Degrader | None, seed: int, pool: Pool
) -> Rehearsed:
    """Its columns are the default scorers, and then any second stage."""
    scorers = [*model.recipe.default]
    if model.recipe.second:
        scorers.append(model.recipe.second)
        speakers = [replace(s, sessions=tuple(tuple(_start_of(found)) for found in s.sessions[:4])) for s in speakers]
    return rehearse_channels(model.folder, scorers, speakers, degrade, seed, pool)


def _columns(scores: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: scores[:, :, column].T for column, name in enumerate(names)}


def llrs_of(calibration: Calibration, scores: np.ndarray, seconds: np.ndarray = SECONDS) -> np.ndarray:
    """(trials, times) from (trials, times, scorers), whose first columns are the calibration's scorers."""
    return calibration.llr(_columns(scores, [name for name in calibration.weights if "." not in name]), seconds).T


def _fit_staged(calls: Rehearsed, scorers: Sequence[str], name: str, stage: FusionStage) -> Calibration:
    points, windows = (
        fuse(name, stage, _columns(scores, scorers), seconds).T[..., None]
        for scores, seconds in ((calls.points, SECONDS), (calls.windows, np.full(calls.windows.shape[1], WINDOW)))
    )
    if not np.isfinite(points).any():
        raise TrainingError(f"the stage {name} failed to fuse the scores")
    fused = replace(calls, points=points, windows=windows, echoes=np.fmax.reduce(calls.echoes, axis=2, keepdims=True))
    fitted = fit_calibration(fused, {fused_part(scorers[0], name): 0})
    return fitted.model_copy(update={"weights": dict.fromkeys(scorers, 0.0) | fitted.weights})


def peaks_of(first: np.ndarray, fused: np.ndarray, accept: np.ndarray, asked: int) -> np.ndarray:
    """For a caller who hangs up at each point in turn, the highest `llr` that the second stage's threshold meets.

    The `llr`s are (trials, points), and the first stage has a threshold for each point. The second stage is asked at
    the point numbered `asked` or at an earlier end. Early rejects are left out, which errs on the safe side.
    """
    peaks = np.hstack([fused[:, :asked], np.fmax.accumulate(fused[:, asked:], axis=1)])
    passed = np.logical_or.accumulate((first >= accept) & (np.arange(first.shape[1]) <= asked), axis=1)
    return np.where(np.isfinite(fused), np.where(passed, _CERTAIN, peaks), np.nan)


def fit_cascade(calls: Rehearsed, first: Calibration, scorers: Sequence[str], handover: Handover) -> Cascade:
    """At each rate, the second stage's threshold takes what the first stage's accepts leave of that rate."""
    no_windows = replace(calls, windows=np.zeros_like(calls.windows[:, :1]), echoes=calls.echoes[:, :1])
    fused = fit_calibration(no_windows, {name: column for column, name in enumerate(scorers)})
    early, late = (llrs_of(found, calls.points)[:, 1:] for found in (first, fused))
    asked, impostor = int(np.searchsorted(SECONDS[1:], handover.wait)), ~calls.is_target
    pairs = calls.impostor_pairs
    groups = calls.degraded[:, None] + GROUPS * np.arange(early.shape[1])

    def peaks_at(rate: float) -> np.ndarray:
        return peaks_of(early, late, handover.accept(first.impostors, rate, SECONDS[1:]), asked)

    def threshold(rate: float) -> float:
        known = impostor[:, None] & np.isfinite(peaks := peaks_at(rate))
        # If the first stage has used the whole rate by chance, the second adds no false accept to it.
        peaks = np.minimum(peaks, np.nanmax(late[impostor]) + 1e-3)
        return fit_tail(peaks[known], groups[known], pairs).threshold(rate)

    llrs = np.maximum.accumulate([threshold(rate) for rate in fused.impostors.rates])
    tail = fused.impostors.model_copy(update={"llrs": tuple(llrs.round(4).tolist())})

    peaks = np.nan_to_num(peaks_at(0.01), nan=-_CERTAIN).max(axis=1)
    accepted = calls.is_target & (peaks >= tail.threshold(0.01))
    lows = np.where(accepted, np.nan_to_num(early[:, : asked + 1], nan=_CERTAIN).min(axis=1), _CERTAIN)
    reject = min(float(np.quantile(lows[calls.is_target], EARLY_REJECTS, method="lower")), first.reject)

    # The first stage alone watches for a change of voice, and it is less sure of these callers.
    doubted = calls.take(np.flatnonzero(accepted & (peaks < _CERTAIN)))
    watched, change = llrs_of(first, doubted.windows, np.full(calls.windows.shape[1], WINDOW)), first.change
    while change < 40 and false_changes(watched, doubted.echoes, change) > FALSE_CHANGES:
        change += 1
    fused = fused.model_copy(update={"impostors": tail, "change": change})
    return Cascade(handover=handover, reject=round(reject, 4), fused=fused)


def fit_default(model: Model, calls: Rehearsed, handover: Handover) -> Calibration:
    """The default scorers' calibration, with its cascade, from `rehearse_default`."""
    scorers, second = model.recipe.default, model.recipe.second
    if fusions := of_kind(model.stages, FusionStage):
        fitted = _fit_staged(calls, scorers, *fusions.popitem())
    else:
        fitted = fit_calibration(calls, {name: column for column, name in enumerate(scorers)})
    if second is None:
        return fitted
    cascade = fit_cascade(calls, with_fusion(fitted, model.stages), [*scorers, second], handover)
    return fitted.model_copy(update={"cascade": cascade})
