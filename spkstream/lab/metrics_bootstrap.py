"""Confidence intervals and comparisons by a bootstrap over speakers.

Trials that share a speaker are not independent, so speakers are drawn with replacement, not trials. A target trial
counts as often as its speaker was drawn, and a non-target trial as the product of its two speakers' counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

from spkstream.compiled import kernel
from spkstream.lab import metrics
from spkstream.lab.metrics import DEFAULT_COSTS, Costs
from spkstream.lab.trials import Trials

REPLICATES = 1000
MIN_SPEAKERS = 5
# Past these, speakers are drawn in groups and the error curves are sampled, so that memory stays small.
_MAX_GROUPS = 2000
_MAX_TARGET_STEPS = 1000
_METRICS = {"eer": metrics.eer, "min_dcf": metrics.min_dcf, "act_dcf": metrics.act_dcf, "cllr": metrics.cllr}

Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """The first system's figure less the second's, so below 0 where the first is better, with its 95 % interval."""

    value: float
    interval: Interval | None


def trial_speakers(trials: Trials) -> np.ndarray:
    """Number the model's and the test's speaker in each trial, shape (trials, 2).

    Models and tests that target trials link are one speaker. One with no target trial is a speaker by itself.
    """
    ids = {name: code for code, name in enumerate(trials.models)}
    # In lists like VoxCeleb's a file is both a model and a test. Ids that are plain numbers may just coincide.
    tests = [ids.get(name, -1) if not name.isdecimal() else -1 for name in trials.utts]
    nodes = np.where(np.array(tests) < 0, len(ids) + np.arange(len(tests)), tests)
    pairs = np.column_stack([trials.model_index, nodes[trials.utt_index]])
    links, size = pairs[trials.is_target], len(ids) + len(tests)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(size, size))
    return connected_components(graph, directed=False)[1][pairs]


def confidence_intervals(
    scores: np.ndarray, is_target: np.ndarray, speakers: np.ndarray, costs: Costs = DEFAULT_COSTS, *, seed: int = 0
) -> dict[str, Interval]:
    """Return 95 % intervals for `eer`, `min_dcf`, `act_dcf`, `cllr`, and `p_miss` and `p_fa` at the EER's threshold.

    `speakers` is as `trial_speakers` gives it, or numbers from 0 of shape (trials,) to draw only the models'
    speakers. The result is empty if fewer than MIN_SPEAKERS speakers have target trials.
    """
    return {name: _interval(values) for name, values in _replicates(scores, is_target, speakers, costs, seed).items()}


def compare(
    first: np.ndarray,
    second: np.ndarray,
    is_target: np.ndarray,
    speakers: np.ndarray,
    costs: Costs = DEFAULT_COSTS,
    *,
    seed: int = 0,
) -> dict[str, Difference]:
    """Compare two systems' scores for the same trials, with the same draws of speakers for both."""
    ours, theirs = (_replicates(scores, is_target, speakers, costs, seed) for scores in (first, second))

    def measure(name: str, scores: np.ndarray) -> float:
        options = [costs] if name.endswith("dcf") else []
        return _METRICS[name](scores[is_target], scores[~is_target], *options)  # type: ignore[operator]

    return {
        name: Difference(
            measure(name, first) - measure(name, second), _interval(ours[name] - theirs[name]) if ours else None
        )
        for name in _METRICS
    }


def _interval(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)


def _replicates(
    scores: np.ndarray, is_target: np.ndarray, speakers: np.ndarray, costs: Costs, seed: int
) -> dict[str, np.ndarray]:
    scores, is_target = np.asarray(scores, np.float64), np.asarray(is_target, bool)
    if not len(scores) == len(is_target) == len(speakers):
        raise ValueError("scores, is_target and speakers must each have one entry a trial")
    speakers = np.reshape(speakers, (len(scores), -1))
    if np.count_nonzero(np.bincount(speakers[is_target, 0])) < MIN_SPEAKERS:
        return {}
    rng = np.random.default_rng(seed)
    present = np.flatnonzero(np.bincount(speakers.ravel()))
    groups = min(present.size, _MAX_GROUPS)
    group_of = np.zeros(present[-1] + 1, np.int16)
    group_of[present] = rng.permutation(present.size) % groups
    codes = group_of[speakers]
    # An extra row of ones stands for the second speaker of a trial that has only one.
    counts = np.ones((groups + 1, REPLICATES), np.float32)
    counts[:-1] = rng.multinomial(groups, np.full(groups, 1 / groups), REPLICATES).T
    model, test = codes[:, 0], np.where(codes[:, -1] == codes[:, 0], groups, codes[:, -1])

    balanced = metrics.eer_threshold(scores[is_target], scores[~is_target])
    edges = _edges(scores[is_target], balanced, costs.threshold)
    order = np.argsort(scores)  # So that the row being added to stays in the cache.
    scores, is_target = scores[order], is_target[order]
    cells = 2 * np.searchsorted(edges, scores, "right") + is_target
    totals, losses = np.zeros((2 * edges.size + 2, REPLICATES)), np.zeros((2, REPLICATES))
    loss = metrics.log_loss(scores, is_target)
    _accumulate(cells, model[order], test[order], loss, counts, totals, losses)

    # Row k of `below` is the weight under edge k, by class; the last row is all of it. A draw may lack a class.
    below = totals.reshape(-1, 2, REPLICATES).cumsum(axis=0)
    usable = below[-1].all(axis=0)
    weights = below[-1][:, usable]
    p_miss, p_fa = below[:, 1, usable] / weights[1], 1 - below[:, 0, usable] / weights[0]
    dcf = costs.dcf(p_miss, p_fa)
    at_eer, at_bayes = np.searchsorted(edges, [balanced, costs.threshold])
    return {
        "eer": np.array(list(map(metrics.crossing, p_miss.T, p_fa.T))),
        "min_dcf": dcf.min(axis=0),
        "act_dcf": dcf[at_bayes],
        "cllr": (losses[:, usable] / weights).mean(axis=0),
        "p_miss": p_miss[at_eer],
        "p_fa": p_fa[at_eer],
    }


def _edges(targets: np.ndarray, *extra: float) -> np.ndarray:
    """Choose thresholds. The ROC turns only at target scores, so one at and one just above each gives all of it."""
    steps = np.unique(targets)
    if steps.size > _MAX_TARGET_STEPS:
        steps = np.quantile(targets, ndtr(np.linspace(-4.5, 4.5, _MAX_TARGET_STEPS)), method="nearest")
    return np.unique(np.concatenate([[-np.inf], steps, np.nextafter(steps, np.inf), extra]))


@kernel
def _accumulate(
    cells: np.ndarray,
    model: np.ndarray,
    test: np.ndarray,
    loss: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
    losses: np.ndarray,
) -> None:
    for trial in range(cells.size):
        first, second, trial_loss = counts[model[trial]], counts[test[trial]], loss[trial]
        total, class_loss = totals[cells[trial]], losses[cells[trial] % 2]
        for replicate in range(first.size):
            weight = first[replicate] * second[replicate]
            total[replicate] += weight
            class_loss[replicate] += weight * trial_loss
