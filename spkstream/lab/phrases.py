"""Calibrating a prompted scorer: transcribed recordings are played as phrases, against their own and other voices."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from spkstream.audio import RATE
from spkstream.audio.degrade import Degrader
from spkstream.decision.calibration import Calibration
from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.hearing import scores_of
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import TrainingError, WordsError
from spkstream.lab.fitting import fit_linear, fit_tail
from spkstream.lab.phrases_alike import fused_names, rehearse_alike
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.speakers import Speaker, read_seconds, rng_for
from spkstream.lab.utterance import Utterance

_MOST_SPEAKERS, _MOST_IMPOSTORS = 300, 12
_ENROLMENT_SECONDS, _LONGEST_SECONDS, _LEAST_SECONDS = 20, 40, 2.0
_PHRASES = 5
_LEAST_TRIALS = 4
_GROUPS = 4
"""Of whole recordings: clean or degraded, and from the enrolment's session or another."""


class _Caller(NamedTuple):
    number: int
    kind: tuple[bool, str]
    """Whether their phrases come from another session than their enrolment, and their gender."""
    voiceprint: Voiceprint
    phrases: list[Utterance]


def _usable(scorer: PromptedScorer, session: Sequence[Utterance]) -> list[Utterance]:
    found = []
    for utterance in session:
        with suppress(WordsError):
            scorer.words(utterance.text)
            found.append(utterance)
    return found


def _enrol(folder: Path, name: str, speakers: Sequence[tuple[int, Speaker]]) -> list[_Caller]:
    """Enrol on the first session, and keep the shortest phrases of the others; or on alternate recordings of one."""
    model, callers = Model(folder), []
    printer, scorer = Printer(model, model.members([name])), cast(PromptedScorer, model.member(name).scorer)
    for number, speaker in speakers:
        first, *others = [found for session in speaker.sessions if (found := _usable(scorer, session))] or [[]]
        enrolment, phrases = (
            (first, [u for session in others for u in session]) if others else (first[::2], first[1::2])
        )
        speech = []
        for utterance in enrolment if phrases else ():
            speech.append(printer.ear.recording(read_seconds([utterance], _LONGEST_SECONDS), utterance.text))
            if sum(heard.samples.size for heard in speech) >= _ENROLMENT_SECONDS * RATE:
                break
        if sum(heard.seconds for heard in speech) >= _LEAST_SECONDS:
            voiceprint = Voiceprint("", 0, printer.prints([heard for heard in speech if heard.seconds]))
            shortest = sorted(phrases, key=lambda u: (len(u.text.split()) < 3, len(u.text)))[:_PHRASES]
            callers.append(_Caller(number, (bool(others), speaker.gender), voiceprint, shortest))
    return callers


def _play(
    folder: Path, name: str, callers: Sequence[_Caller], degrade: Degrader | None, seed: int, places: Sequence[int]
) -> list[np.ndarray]:
    """A row a trial: the claimed speaker, the caller, the group of trials, LL, then the parts that are fused."""
    model, rows, numbers = Model(folder), [], np.array([caller.number for caller in callers])
    [member] = members = model.members([name])
    scorer, ear = TrialScorer(model, members, [c.voiceprint for c in callers], 1 + _MOST_IMPOSTORS), model.ear(members)
    for place in places:
        caller, rng = callers[place], rng_for(seed, "phrases", place)
        others = [i for i in range(len(callers)) if i != place]
        others = [i for i in others if callers[i].kind == caller.kind] or others
        for utterance in caller.phrases:
            claims = np.array([place, *rng.permutation(others)[:_MOST_IMPOSTORS]], np.int64)
            clean = read_seconds([utterance], _LONGEST_SECONDS)
            for degraded, samples in enumerate([clean, degrade(clean, rng)] if degrade else [clean]):
                if (heard := ear.recording(samples)).seconds >= member.scorer.least_speech:
                    scores = scores_of(scorer.heard([heard], claims, utterance.text).scored)
                    labels = np.broadcast_arrays(numbers[claims], caller.number, degraded + 2 * caller.kind[0])
                    rows.append(np.column_stack([*labels, *(scores[key][0] for key in fused_names(model, name))]))
    return rows


def calibrate_prompted(
    model: Model, name: str, speakers: Sequence[Speaker], degrade: Degrader | None, seed: int, pool: Pool
) -> Calibration:
    """Fuse the scorer's parts by a linear SVM, and fit the `llr` and its thresholds. Impostors say the right words.

    The thresholds hold in whichever group of trials the impostors do best.
    """
    transcribed = [s for s in speakers if any(u.text for session in s.sessions for u in session)][:_MOST_SPEAKERS]
    pieces = in_pieces([*enumerate(transcribed)], max(len(transcribed) // 6, 4))
    callers = [c for piece in pool.map(partial(_enrol, model.folder, name), pieces, "enrolling phrases") for c in piece]
    places = in_pieces(range(len(callers)), max(len(callers) // 6, 4))
    played = pool.map(partial(_play, model.folder, name, callers, degrade, seed), places, "playing phrases")
    names, rows = fused_names(model, name), [rows for piece in played for rows in piece]
    alike = rehearse_alike(model, name, transcribed, degrade is not None, seed, pool)
    rows += [np.insert(table, 2, group, axis=1) for group, table in enumerate(alike, _GROUPS)]
    table = np.concatenate([np.zeros((0, 3 + len(names))), *rows])
    (claimed, caller, groups), scores = table[:, :3].astype(np.int64).T, table[:, 3:]
    is_target = claimed == caller
    if min(is_target.sum(), (~is_target).sum()) < _LEAST_TRIALS:
        raise TrainingError(f"calibrating {name} needs several speakers with several recordings that have a `text`")
    weights = fit_linear(scores, is_target, "svm")[0] if len(names) > 1 else np.ones(1)
    weights /= np.abs(weights).sum()
    [slope], offset = fit_linear((scores @ weights)[:, None], is_target, "logistic")
    if not slope > 0:
        raise TrainingError(f"{name} cannot tell these speakers apart; check the speaker labels")
    pairs = len(
        {frozenset(pair) for pair in zip(claimed[~is_target].tolist(), caller[~is_target].tolist(), strict=True)}
    )
    tail = fit_tail((slope * scores @ weights + offset)[~is_target], groups[~is_target], pairs)
    return Calibration(
        weights=dict(zip(names, weights.round(6).tolist(), strict=True)),
        slope=(round(slope, 6), 0),
        offset=(round(offset, 6), 0),
        impostors=tail,
        reject=tail.threshold(0.01),  # Neither is used: a phrase is judged once.
        change=1,
    )
