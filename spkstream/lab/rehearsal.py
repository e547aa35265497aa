"""Playing labelled recordings as calls, each against the other sessions' enrolments, to get scores to calibrate on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np

from spkstream.audio import RATE
from spkstream.audio.degrade import Degrader, line
from spkstream.decision.calibration import LEAST_SPEECH
from spkstream.engine.calls import POINT_FRAMES, WINDOW_FRAMES
from spkstream.engine.excerpt import hear_for_enrolment
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.trials import Test, TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import TrainingError
from spkstream.frontend.settings import FRAMES_PER_SECOND
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.speakers import Speaker, read_seconds, rng_for

LENGTHS = (round(LEAST_SPEECH * FRAMES_PER_SECOND), *POINT_FRAMES)
"""The frames of speech at which calls are scored: the least that can decide, then the decision points."""
GROUPS = 3
"""The kinds of channel in `Rehearsed.degraded`."""
MOST_SPEAKERS = 500
_MOST_SESSIONS = 4
_EFFORT = {True: (100, 4), False: (10, 2)}
"""The most impostor claims a call and calls a session, by whether the rehearsal is thorough."""
_ENROLMENT, _CALL, _STEP = 30, 60, 30
"""Seconds of audio to enrol on, in a call, and between the starts of calls."""
_LEAST_ENROLMENT = 3.0
_WINDOWS = _CALL * FRAMES_PER_SECOND // WINDOW_FRAMES


@dataclass(frozen=True)
class Rehearsed:
    """A row a trial. Scores are NaN where the call had too little speech."""

    points: np.ndarray
    """(trials, LENGTHS, scorers)."""
    windows: np.ndarray
    """(trials, windows, scorers)."""
    echoes: np.ndarray
    """(trials, windows, scorers): each window's likeness to its call's earlier speech, from scorers that remember."""
    claimed: np.ndarray
    caller: np.ndarray
    """Speakers' numbers."""
    degraded: np.ndarray
    """0 for a call as it is, 1 for a degraded one, and 2 where enrolment and call are both on a telephone line."""

    @property
    def is_target(self) -> np.ndarray:
        return self.claimed == self.caller

    @property
    def impostor_pairs(self) -> int:
        """How many different pairs of speakers the impostor trials have, whichever of the two calls."""
        return len(np.unique(np.sort([self.claimed, self.caller], axis=0).T[~self.is_target], axis=0))

    def take(self, rows: np.ndarray) -> "Rehearsed":
        return Rehearsed(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence["Rehearsed"]) -> "Rehearsed":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class _Enrolment:
    speaker: int
    session: int
    gender: str
    voiceprint: Voiceprint


def _enrol(
    folder: Path, scorers: Sequence[str], seed: int, lined: bool, speakers: Sequence[tuple[int, Speaker]]
) -> list[_Enrolment]:
    model = Model(folder)
    printer, found = Printer(model, model.members(scorers)), []
    for number, speaker in speakers:
        for place, session in enumerate(speaker.sessions[:_MOST_SESSIONS]):
            samples, rng = read_seconds(session, _ENROLMENT), rng_for(seed, "line", speaker.name, place)
            heard = hear_for_enrolment(printer.ear, [line(samples, rng) if lined else samples])
            if heard.seconds >= _LEAST_ENROLMENT:
                found.append(_Enrolment(number, place, speaker.gender, Voiceprint("", 0, printer.prints([heard]))))
    return found


def _play(scorer: TrialScorer, names: Sequence[str], test: Test) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One call's `points`, `windows` and `echoes`."""
    points, windows, echoes = (
        np.full((test.claims.size, n, len(names)), np.nan, np.float32) for n in (len(LENGTHS), _WINDOWS, _WINDOWS)
    )
    counts = [0, 0]
    for is_window, outcome in scorer.along(test, LENGTHS, WINDOW_FRAMES):
        for column, scored in enumerate(outcome.scored[name] for name in names):
            (windows if is_window else points)[:, counts[is_window], column] = scored.scores[0]
            if is_window and scored.echoes is not None:
                echoes[:, counts[is_window], column] = scored.echoes[0]
        counts[is_window] += 1
    return points, windows, echoes


def _call(
    folder: Path,
    scorers: Sequence[str],
    enrolments: Sequence[_Enrolment],
    degrade: Degrader | None,
    seed: int,
    thorough: bool,
    lined: bool,
    speakers: Sequence[tuple[int, Speaker]],
) -> list[Rehearsed]:
    model, found, (most_impostors, most_calls) = Model(folder), [], _EFFORT[thorough]
    scorer = TrialScorer(
        model, model.members(scorers), [e.voiceprint for e in enrolments], most_impostors + _MOST_SESSIONS
    )
    for number, speaker in speakers:
        rng = rng_for(seed, "calls", speaker.name)
        others = [i for i, e in enumerate(enrolments) if e.speaker != number]
        impostors = rng.permutation([i for i in others if enrolments[i].gender == speaker.gender] or others)
        for place, session in enumerate(speaker.sessions[:_MOST_SESSIONS]):
            own = [i for i, e in enumerate(enrolments) if e.speaker == number and e.session != place]
            claims = np.array([*own, *impostors[:most_impostors]], np.int64)
            claimed = np.array([enrolments[i].speaker for i in claims], np.int64)
            audio = read_seconds(session, _CALL + _STEP * (most_calls - 1))
            for start in range(0, max(audio.size - _CALL * RATE, 0) + 1, _STEP * RATE):
                clean = audio[start : start + _CALL * RATE]
                clean = line(clean, rng) if lined else clean
                for samples in [clean, degrade(clean, rng)] if degrade else [clean]:
                    labels = np.full(claims.size, number), np.full(claims.size, 2 if lined else samples is not clean)
                    found.append(Rehearsed(*_play(scorer, scorers, Test([samples], claims)), claimed, *labels))
    return found


def rehearse_channels(
    folder: Path,
    scorers: Sequence[str],
    speakers: Sequence[Speaker],
    degrade: Degrader | None,
    seed: int,
    pool: Pool,
    *,
    thorough: bool = True,
) -> Rehearsed:
    """Score the speakers' calls. Impostors share the caller's gender, where it is known.

    With `degrade`, each call is also played through a random channel, and with the enrolments through a plain line.
    """
    numbered = sorted(enumerate(speakers), key=lambda item: len(item[1].sessions) < 2)[:MOST_SPEAKERS]
    pieces = in_pieces(numbered, max(len(numbered) // 10, 4))
    played: list[Rehearsed] = []
    for lined in (False, True) if degrade else (False,):
        enrolled = pool.map(partial(_enrol, folder, scorers, seed, lined), pieces, "enrolling")
        if not (enrolments := [found for piece in enrolled for found in piece]):
            raise TrainingError(
                f"no session has the {_LEAST_ENROLMENT:g} s of speech that calibration needs to enrol on"
            )
        play = partial(_call, folder, scorers, enrolments, None if lined else degrade, seed, thorough, lined)
        played += [found for piece in pool.map(play, pieces, "playing calls") for found in piece]
    return Rehearsed.join(played)
