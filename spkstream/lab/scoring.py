"""Scoring a trial list: enrol each model, then play each test once against all the models that claim it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from spkstream.compiled import offsets_of
from spkstream.decision.calibration import Calibration
from spkstream.decision.sequence import Thresholds
from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.excerpt import hear_for_enrolment
from spkstream.engine.hearing import scores_of
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import Test, TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import ListError, ModelError, WordsError
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.trials import Trials
from spkstream.lab.utterance import Utterance

_PIECES_A_JOB = 4
_MOST_A_PIECE = 2000


@dataclass(frozen=True)
class TrialScores:
    by_scorer: dict[str, np.ndarray]
    """Each trial's normalised score, and any `scorer.part`; NaN where either side had too little speech."""
    seconds: np.ndarray
    """Of speech in each trial's test."""


_AT_HAND: WeakValueDictionary[tuple[Path, str], Model] = WeakValueDictionary()


def _key(model: Model) -> tuple[Path, str]:
    """Name a model for a piece of work. Only another process has to read it again."""
    _AT_HAND[key := (model.folder, model.id)] = model
    return key


@lru_cache(1)
def _model(folder: Path, model_id: str) -> Model:
    return _AT_HAND.get((folder, model_id)) or Model(folder)


def _least_speech(model: Model, scorers: Sequence[str]) -> float:
    return max(member.scorer.least_speech for member in model.members(scorers))


def _columns(model: Model, scorers: Sequence[str]) -> list[str]:
    return [*scorers, *(f"{m.name}.{part}" for m in model.members(scorers) for part in getattr(m.scorer, "parts", ()))]


def _check_words(model: Model, scorers: Sequence[str], utterances: Iterable[Utterance], *, tests: bool) -> None:
    """Before any audio is read: a prompted scorer needs every test's text, and knows every word."""
    prompted = [member.scorer for member in model.members(scorers) if isinstance(member.scorer, PromptedScorer)]
    for utterance in utterances if prompted else ():
        try:
            if tests or utterance.text.strip():
                prompted[0].words(utterance.text, limited=tests)
        except WordsError as error:
            raise WordsError(f"{utterance.path}: {error}; see the list's `text` column") from None


def _enrol(
    model_key: tuple[Path, str], scorers: Sequence[str], piece: Sequence[Sequence[Utterance]]
) -> list[Voiceprint | None]:
    model = _model(*model_key)
    printer, found = Printer(model, model.members(scorers)), []
    for utterances in piece:
        speech = [hear_for_enrolment(printer.ear, utterance.blocks(), utterance.text) for utterance in utterances]
        speech = [heard for heard in speech if heard.seconds]
        enough = sum(heard.seconds for heard in speech) >= _least_speech(model, scorers)
        found.append(Voiceprint("", 0, printer.prints(speech)) if enough else None)
    return found


def _score(
    model_key: tuple[Path, str],
    scorers: Sequence[str],
    piece: tuple[list[Voiceprint], list[tuple[Utterance, np.ndarray]]],
) -> np.ndarray:
    """(trials, columns + 1): the scores, then the seconds of speech."""
    (voiceprints, tests), model = piece, _model(*model_key)
    scorer = TrialScorer(model, model.members(scorers), voiceprints, max(claims.size for _, claims in tests))
    columns, least = _columns(model, scorers), _least_speech(model, scorers)
    out, first = np.empty((sum(claims.size for _, claims in tests), len(columns) + 1)), 0
    outcomes = scorer.whole(Test(utterance.blocks(), claims, utterance.text) for utterance, claims in tests)
    for (utterance, claims), outcome in zip(tests, outcomes, strict=True):
        rows, first = out[first : first + claims.size], first + claims.size
        rows[:, -1], scores = outcome.seconds, scores_of(outcome.scored)
        for column, name in enumerate(columns):
            rows[:, column] = scores[name][0] if outcome.seconds >= least and name in scores else np.nan
            if outcome.seconds >= least and not np.isfinite(rows[:, column]).all():
                raise ModelError(f"the scorer {name} failed on {utterance.path}")
    return out


def _pieces(items: Sequence, pool: Pool) -> list[Sequence]:
    return in_pieces(items, min(len(items) // (_PIECES_A_JOB * pool.jobs) + 1, _MOST_A_PIECE))


def _listed(names: Sequence[str], found: Mapping, kind: str) -> list:
    if missing := [name for name in names if name not in found]:
        raise ListError(f"{len(missing)} of the trials' {kind}s are not in the {kind} list, such as {missing[0]!r}")
    return [found[name] for name in names]


def enrol_models(
    model: Model, scorers: Sequence[str], enrolments: Mapping[str, list[Utterance]], trials: Trials, pool: Pool
) -> list[Voiceprint | None]:
    """A voiceprint for each of the trials' models, or None where there is too little speech."""
    listed = _listed(trials.models, enrolments, "enrolment")
    _check_words(model, scorers, (utterance for utterances in listed for utterance in utterances), tests=False)
    pieces = _pieces(listed, pool)
    work = partial(_enrol, _key(model), scorers)
    return [found for piece in pool.map(work, pieces, "enrolling") for found in piece]


def score_tests(
    model: Model,
    scorers: Sequence[str],
    voiceprints: Sequence[Voiceprint | None],
    tests: Mapping[str, Utterance],
    trials: Trials,
    pool: Pool,
) -> TrialScores:
    utterances = _listed(trials.utts, tests, "test")
    _check_words(model, scorers, utterances, tests=True)
    scorable = np.flatnonzero(np.array([found is not None for found in voiceprints])[trials.model_index])
    order = scorable[np.argsort(trials.utt_index[scorable], kind="stable")]
    counts = np.bincount(trials.utt_index[order], minlength=len(utterances))
    bounds, models, pieces = offsets_of(counts), trials.model_index[order], []
    for numbers in _pieces(np.flatnonzero(counts).tolist(), pool):
        first = bounds[numbers[0]]
        used, claims = np.unique(models[first : bounds[numbers[-1] + 1]], return_inverse=True)
        played = [(utterances[n], claims[bounds[n] - first : bounds[n + 1] - first]) for n in numbers]
        pieces.append(([voiceprints[number] for number in used], played))
    columns = _columns(model, scorers)
    table = np.full((len(trials), len(columns) + 1), np.nan)
    table[order] = np.concatenate([table[:0], *pool.map(partial(_score, _key(model), scorers), pieces, "scoring")])
    return TrialScores(dict(zip(columns, table.T[:-1], strict=True)), np.nan_to_num(table[:, -1]))


def in_doubt(calibration: Calibration, llrs: np.ndarray, seconds: np.ndarray, false_accept_rate: float) -> np.ndarray:
    """Which of a first stage's `llrs`, on this much speech, its cascade would put to the second stage."""
    assert calibration.cascade is not None
    accept: Any = calibration.cascade.handover.accept(calibration.impostors, false_accept_rate, seconds)
    return Thresholds(accept, calibration.cascade.reject, 0, "").doubts(llrs)


def cascade_scores(
    model: Model,
    voiceprints: Sequence[Voiceprint | None],
    tests: Mapping[str, Utterance],
    trials: Trials,
    false_accept_rate: float,
    pool: Pool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's `llr`, and whether the second stage was asked about it."""
    cascade, calibration = model.cascade(), model.calibration(model.members())
    assert cascade is not None
    first = score_tests(model, model.recipe.default, voiceprints, tests, trials, pool)
    doubted = in_doubt(calibration, llrs := fused_scores(model, first), first.seconds, false_accept_rate)
    asked = replace(trials, model_index=trials.model_index[doubted], utt_index=trials.utt_index[doubted])
    scores = {name: found[doubted] for name, found in first.by_scorer.items()}
    scores |= score_tests(model, [cascade[0].name], voiceprints, tests, asked, pool).by_scorer
    llrs[doubted] = cascade[1].fused.llr({n: s[:, None] for n, s in scores.items()}, first.seconds[doubted])[:, 0]
    return llrs, doubted


def fused_scores(model: Model, scores: TrialScores) -> np.ndarray:
    """The calibrated `llr` of the scorers' fusion. A single scorer with no calibration gives its normalised score."""
    members = model.members(name.partition(".")[0] for name in scores.by_scorer)
    if len(members) == 1 and model.find_calibration(members) is None:
        return scores.by_scorer[members[0].name]
    return model.calibration(members).llr({n: s[:, None] for n, s in scores.by_scorer.items()}, scores.seconds)[:, 0]
