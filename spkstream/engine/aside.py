"""Simple scorers: keeping a call's speech for them, and asking them away from the audio loop."""

from concurrent.futures import Future
from typing import NamedTuple, Protocol, cast

import numpy as np

from spkstream.acoustic.adapt import Runs
from spkstream.compiled import grown
from spkstream.decision.calibration import WINDOW
from spkstream.decision.normalise import cohort_moments
from spkstream.engine.contracts import SimpleScorer
from spkstream.engine.faults import PluginError, checked, within
from spkstream.engine.model import Member
from spkstream.engine.streams import Block
from spkstream.frontend.settings import FRAMES_PER_SECOND

PATIENCE_SECONDS = 120.0
"""How long a plugin may take where no call waits on it."""
_WINDOW_FRAMES = round(WINDOW * FRAMES_PER_SECOND)


class Answer(NamedTuple):
    raw: np.ndarray
    """(claims,)."""
    moments: np.ndarray
    """(2,): the mean and deviation of the speech's scores on the cohort."""


def answer(member: Member, frames: np.ndarray, prints: np.ndarray) -> Answer:
    """Score one call's frames against (claims, print_size) voiceprints and the cohort."""
    scorer, everyone = cast(SimpleScorer, member.scorer), np.concatenate([prints, member.cohort_prints])
    scores = checked(scorer.compare(frames if scorer.streams else frames.ravel(), everyone), (len(everyone),))
    moments = cohort_moments(scores[None, len(prints) :], scorer.settings.normalise, scorer.settings.nearest)
    return Answer(scores[: len(prints)], moments[0])


class Side(Protocol):
    """Where simple scorers run. Every future ends in time, with an answer or a `PluginError`."""

    def ask(self, member: Member, frames: np.ndarray, prints: np.ndarray) -> Future[Answer]: ...


class Here(NamedTuple):
    """In this process, while the caller waits."""

    seconds: float = PATIENCE_SECONDS

    def ask(self, member: Member, frames: np.ndarray, prints: np.ndarray) -> Future[Answer]:
        future: Future[Answer] = Future()
        try:
            future.set_result(within(self.seconds, member.label, lambda: answer(member, frames, prints)))
        except PluginError as error:
            future.set_exception(error)
        return future


class _Stretch:
    """Up to `most` frames, and the last question about them."""

    def __init__(self, most: int) -> None:
        self.room = most
        self.pieces: list[np.ndarray] = []
        self.asked: Future[Answer] | None = None

    def add(self, rows: np.ndarray) -> None:
        if len(rows := rows[: self.room]):
            self.pieces.append(rows.copy())
            self.room, self.asked = self.room - len(rows), None


class Keeper:
    """One simple scorer's speech of many calls: the first `span` of each, and its current window."""

    def __init__(self, member: Member, side: Side) -> None:
        self._member, self._side, self._scorer = member, side, cast(SimpleScorer, member.scorer)
        self._stretches: dict[int, dict[bool, _Stretch]] = {}
        """By slot, and then by whether it is the window."""
        self._has_room = np.zeros(0, bool)

    def reserve(self, capacity: int) -> None:
        self._has_room = grown(self._has_room, capacity)

    def start(self, slot: int) -> None:
        self._stretches[slot], self._has_room[slot] = {False: _Stretch(self._scorer.span_frames)}, True

    def mark(self, slot: int) -> None:
        if slot in self._stretches and self._scorer.settings.windows:
            self._stretches[slot][True], self._has_room[slot] = _Stretch(_WINDOW_FRAMES), True

    def drop(self, slot: int) -> None:
        for stretch in self._stretches.pop(slot, {}).values():
            if stretch.asked:
                stretch.asked.cancel()
        self._has_room[slot] = False

    def absorb(self, block: Block, runs: Runs) -> None:
        if (wanted := np.flatnonzero(self._has_room[runs.targets])).size:
            for start, stop, slot in zip(*(column[wanted].tolist() for column in runs), strict=True):
                rows = self._scorer.frames_of(block, slice(start, stop))
                for stretch in (stretches := self._stretches[slot].values()):
                    stretch.add(rows)
                self._has_room[slot] = any(stretch.room for stretch in stretches)

    def ask(self, slot: int, prints: np.ndarray, *, window: bool = False) -> Future[Answer] | None:
        """The same speech is asked about only once. None means that none is kept."""
        stretch = self._stretches.get(slot, {}).get(window)
        if stretch is None or not stretch.pieces:
            return None
        if stretch.asked is None:
            stretch.asked = self._side.ask(self._member, np.concatenate(stretch.pieces), prints)
        return stretch.asked
