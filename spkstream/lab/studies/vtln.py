"""The VTLN paper's experiments on prompted phrases. As there, scores are not normalised by a cohort."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.model import Model
from spkstream.engine.printer import voice_of
from spkstream.engine.streams import Heard
from spkstream.errors import TrainingError, WordsError
from spkstream.lab.fitting import fit_linear
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.progress import progress
from spkstream.lab.report_plots import COLOURS, new_axes
from spkstream.lab.speakers import Speaker, read_seconds, rng_for
from spkstream.lab.studies.output import StudyOutput, eer_percent, split_scores
from spkstream.lab.utterance import Utterance

_SCORES = {
    "LL": ("", 0.72),
    "LL(a)": ("warped", 0.97),
    "abs(1 - a)": ("warp", 14.24),
    "LL - LL(a)": ("gain", 13.82),
    "LL_SD - LL_SD(a)": ("sd-gain", 35.62),
    "LL_SI - LL_SI(a)": ("si-gain", 17.03),
}
"""Each one's part of the scorer, and its EER in the paper."""
_TRAINING_SHARE = 15 / 92
_TAKES, _JOINED, _MOST_ENROLLED, _LONGEST_SECONDS = 2, 3, 40, 30
_LEAST_SPEAKERS = 4
_SPEAKERS_A_TASK, _TESTS_A_TASK = 8, 100


class Protocol(NamedTuple):
    tests: int = 12
    impostors: int = 20
    splits: int = 1000
    seed: int = 0


def _material(
    scorer: PromptedScorer, speaker: Speaker, tests: int, rng: np.random.Generator
) -> tuple[list[Utterance], list[list[Utterance]]]:
    """Recordings to enrol on, and phrases. Repeated single words are joined; other recordings alternate."""
    usable, takes = [], defaultdict(list)
    for utterance in (utterance for session in speaker.sessions for utterance in session):
        with suppress(WordsError):
            if len(words := scorer.words(utterance.text)) == 1:
                takes[words[0]].append(utterance)
            usable.append(utterance)
    repeated = [found for found in takes.values() if len(found) > _TAKES][: _MOST_ENROLLED // _TAKES]
    if len(repeated) < _JOINED:
        return usable[::2][:_MOST_ENROLLED], [[utterance] for utterance in usable[1::2][:tests]]
    phrases = (rng.choice(len(repeated), _JOINED, replace=False) for _ in range(tests))
    joined = [[repeated[word][rng.integers(_TAKES, len(repeated[word]))] for word in phrase] for phrase in phrases]
    return [utterance for found in repeated for utterance in found[:_TAKES]], joined


class _Caller(NamedTuple):
    voiceprint: np.ndarray
    words: set[str]
    """Those of their enrolment."""
    phrases: list[tuple[np.ndarray, str]]
    """The features and the text of each that has enough speech."""


def _phrase_scorer(model: Model) -> PromptedScorer:
    return cast(PromptedScorer, model.member("phrase").scorer)


def _enrol(folder: Path, materials: Sequence[tuple[list[Utterance], list[list[Utterance]]]]) -> list[_Caller]:
    scorer, callers = _phrase_scorer(model := Model(folder)), []
    ear, [stream] = model.ear([model.member("phrase")]), scorer.streams

    def hear(parts: Sequence[Utterance]) -> Heard:
        return ear.recording(read_seconds(parts, _LONGEST_SECONDS), " ".join(part.text for part in parts))

    for enrolment, tests in materials:
        if tests and (speech := [heard for utterance in enrolment if (heard := hear([utterance])).seconds]):
            words = {word for heard in speech for word in scorer.words(heard.text)}
            phrases = [(h.padded(stream), h.text) for h in map(hear, tests) if h.seconds >= scorer.least_speech]
            callers.append(_Caller(scorer.enrol(voice_of(ear, speech)), words, phrases))
    return callers


def _judge(folder: Path, table: np.ndarray, tests: Sequence[tuple[np.ndarray, str, np.ndarray]]) -> np.ndarray:
    """A row a claim: who is claimed, who calls, and the scores. A test's first claim is its caller's own."""
    scorer, rows = _phrase_scorer(Model(folder)), []
    for features, text, claims in tests:
        scores = scorer.judge(features, text, table[claims])[0]
        rows.append(np.column_stack([claims, np.full(claims.size, claims[0]), scores]))
    return np.concatenate(rows)


def _trials(
    model: Model, speakers: Sequence[Speaker], protocol: Protocol, pool: Pool
) -> tuple[np.ndarray, np.ndarray, dict]:
    """Each trial's claimed speaker, caller, and scores by part. Impostors enrolled the phrase's words, if any did."""
    scorer, rng = _phrase_scorer(model), rng_for(protocol.seed, "vtln")
    materials = [_material(scorer, speaker, protocol.tests, rng) for speaker in speakers]
    enrolled = pool.map(partial(_enrol, model.folder), in_pieces(materials, _SPEAKERS_A_TASK), "enrolling")
    if len(people := [caller for piece in enrolled for caller in piece]) < _LEAST_SPEAKERS:
        raise TrainingError(f"the study needs {_LEAST_SPEAKERS} speakers with several recordings that have a `text`")
    tests = []
    for number, caller in enumerate(people):
        others = [i for i in range(len(people)) if i != number]
        for features, text in caller.phrases:
            words = {*scorer.words(text)}
            impostors = rng.permutation([i for i in others if words <= people[i].words] or others)
            tests.append((features, text, np.append(number, impostors[: protocol.impostors])))
    judge = partial(_judge, model.folder, np.array([caller.voiceprint for caller in people]))
    rows = [*pool.map(judge, in_pieces(tests, _TESTS_A_TASK), "scoring")]
    if not rows:
        raise TrainingError("no phrase holds any speech")
    claimed, callers, *columns = np.concatenate(rows).T
    return claimed.astype(int), callers.astype(int), dict(zip(["", *scorer.parts], columns, strict=True))


def _svm_eers(claimed: np.ndarray, callers: np.ndarray, pair: np.ndarray, protocol: Protocol) -> np.ndarray:
    """(splits, 2): the EER of LL, and of LL and LL(a) fused, on speakers of whom the SVM saw no trial."""
    rng, count, is_target, eers = rng_for(protocol.seed, "splits"), claimed.max() + 1, claimed == callers, []
    for _ in progress(range(protocol.splits), "splits"):
        chosen = rng.permutation(count) < max(round(_TRAINING_SHARE * count), 2)
        training, test = chosen[claimed] & chosen[callers], ~chosen[claimed] & ~chosen[callers]
        if all(0 < is_target[part].sum() < part.sum() for part in (training, test)):
            weights = fit_linear(pair[training], is_target[training], "svm")[0]
            eers.append([eer_percent(scores, is_target[test]) for scores in (pair[test, 0], pair[test] @ weights)])
    return np.reshape(eers, (-1, 2))


def run(model: Model, speakers: Sequence[Speaker], protocol: Protocol, folder: Path, pool: Pool) -> str:
    """Write the study, and return its report."""
    out = StudyOutput(folder, "VTLN classifiers on prompted phrases")
    claimed, callers, parts = _trials(model, speakers, protocol, pool)
    is_target = claimed == callers
    out.note(
        f"Model {model.id}. {claimed.max() + 1} speakers; {is_target.sum()} target and {(~is_target).sum()} non-target "
        "trials. Rates are in percent. Each score is read in the direction that favours true callers."
    )
    scores = {
        title: min(parts[part], -parts[part], key=lambda found: eer_percent(found, is_target))
        for title, (part, _) in _SCORES.items()
    }
    rows = [(title, eer_percent(scores[title], is_target), paper) for title, (_, paper) in _SCORES.items()]
    out.table("scores", "The six scores", ("Score", "EER", "The paper's, on YOHO"), rows)
    out.det("det", "With 95 % boxes", {title: split_scores(found, is_target) for title, found in scores.items()})

    warps, axes = np.array(model.member("phrase").scorer.settings.warps), new_axes(6, 3.6)
    shares = [100 * (found[:, None] == warps).mean(axis=0) for found in split_scores(parts["factor"], is_target)]
    out.table("warps", "The warps", ("Warp", "Clients", "Impostors"), zip(warps, *shares, strict=True))
    for side, label, share, colour in zip((-1, 1), ("clients", "impostors"), shares, COLOURS, strict=False):
        axes.bar(warps + 0.004 * side, share, 0.008, label=label, color=colour)
    axes.set(xlabel="Warp", ylabel="Share of trials (%)")
    axes.legend()
    out.plot("warps", "The warps of clients and of impostors", axes)

    eers = _svm_eers(claimed, callers, np.column_stack([parts[""], parts["warped"]]), protocol)
    if not (eers := eers[eers[:, 0] > 0]).size:
        out.note("No split left errors for the SVM to mend, and trials of both kinds to learn from.")
        return out.text
    gains, axes = 100 * (1 - eers[:, 1] / eers[:, 0]), new_axes(6, 3.6)
    headings = "Splits", "EER of LL", "EER, fused", "Mean cut in the EER", "Least", "Median", "Most"
    out.table(
        "svm",
        "The SVM's gain",
        headings,
        [(len(eers), *eers.mean(axis=0), gains.mean(), *np.quantile(gains, [0, 0.5, 1]))],
    )
    axes.hist(gains, 40, color=COLOURS[0])
    axes.set(xlabel="Cut in the EER (%)", ylabel="Splits")
    out.plot("svm", "The SVM's gain over random splits", axes)
    return out.text
