"""The evidence of many calls: speech goes in, and normalised scores come out. It decides nothing."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple, cast

import numpy as np

from spkstream.acoustic import adapt
from spkstream.acoustic.packed import Packed, pack_queries, product
from spkstream.compiled import grown, plain
from spkstream.decision.normalise import cohort_moments, normalise
from spkstream.engine.aside import Answer, Here, Keeper, Side
from spkstream.engine.contracts import Evidence, Listener, PromptedScorer
from spkstream.engine.echo import Echoes
from spkstream.engine.faults import PluginError, blame
from spkstream.engine.marks import mark_rows, rows_since
from spkstream.engine.model import Member, streams_of
from spkstream.engine.stages import LatticeStage, Stage
from spkstream.engine.staging import of_kind
from spkstream.engine.streams import Block
from spkstream.engine.voiceprint import Roster
from spkstream.frontend.settings import FRAMES_PER_SECOND

BATCH = 16
"""The most calls to score at once. More would push their statistics out of the cache."""
MOST_PROMPTED_FRAMES = 3000
"""A prompted scorer hears this much of a call's speech."""


class Scored(NamedTuple):
    """One scorer's view of some calls. A call for which it failed has NaN."""

    scores: np.ndarray
    """(calls, claims), normalised."""
    moments: np.ndarray
    """(calls, size): see `spkstream.decision.normalise`."""
    embeddings: Packed | None
    parts: Mapping[str, np.ndarray] = {}
    """A prompted scorer's further scores, by name: (calls, claims)."""
    echoes: np.ndarray | None = None
    """(calls,), from a scorer that remembers: see `Echoes.cosines`."""

    def of(self, call: int, claims: int) -> "Scored":
        """One call's row, cut to its first claims."""
        return self.take(slice(call, call + 1), claims)

    def take(self, calls: slice | np.ndarray, claims: int) -> "Scored":
        embeddings = self.embeddings and self.embeddings.take(calls)
        parts = {name: scores[calls, :claims] for name, scores in self.parts.items()}
        echoes = None if self.echoes is None else self.echoes[calls]
        return Scored(self.scores[calls, :claims], self.moments[calls], embeddings, parts, echoes)


def judged(member: Member, features: np.ndarray, text: str, prints: np.ndarray, enrolled: np.ndarray) -> Scored:
    """A prompted scorer's view of one phrase, given (claims, print_size) voiceprints and their moments."""
    scorer = cast(PromptedScorer, member.scorer)
    (raw, embedding), method = scorer.judge(features, text, prints), scorer.settings.normalise
    moments = cohort_moments(product(member.cohort, pack_queries(embedding[None])), method, scorer.settings.nearest)
    first, *rest = (
        normalise(row[None], method, moments, enrolled[None]) if is_ratio else row[None]
        for row, is_ratio in zip(raw.T, [True, *scorer.parts.values()], strict=True)
    )
    return Scored(first, moments, None, dict(zip(scorer.parts, rest, strict=True)))


class Hearing:
    """Each call is a slot, scored against up to `claims` rows of the roster."""

    def __init__(
        self,
        members: Sequence[Member],
        roster: Roster,
        claims: int = 1,
        stages: Mapping[str, Stage] | None = None,
        side: Side | None = None,
    ) -> None:
        self.members, self.roster, self._claims = members, roster, claims
        self.faults: dict[int, PluginError] = {}
        """What first went wrong with a call, by slot. Its scores are NaN from then on."""
        self._keepers = {m.name: Keeper(m, side or Here()) for m in members if m.simple}
        self._echoes = {m.name: Echoes(m.scorer) for m in members if m.scorer.remembers}
        self._labels = {m.name: m.label for m in members}
        self._ubms = {name: s.ubm for name, s in streams_of(m for m in members if m.scorer.embeds).items()}
        self._listeners = {m.name: self._listener(m, stages or {}) for m in members if m.scorer.tally_size}
        for member in members:
            if member.name in self._listeners:
                self._listeners[member.name].meet_cohort(member.cohort)
        self._kept: dict[str, dict[int, list[np.ndarray]]] = {
            s: {} for s in streams_of(m for m in members if m.prompted)
        }
        self._texts: dict[int, str] = {}
        self.frames = np.zeros(0, np.int64)
        self.who = np.zeros((0, claims), np.int64)
        self._statistics = {name: np.zeros((0, adapt.row_size(ubm)), np.float32) for name, ubm in self._ubms.items()}
        self._tallies = {
            m.name: np.zeros((0, claims + roster.cohorts[m.name], m.scorer.tally_size))
            for m in members
            if m.scorer.tally_size
        }
        # Where the current window began.
        self._marked_frames = np.zeros(0, np.int64)
        self._marked_statistics = {name: rows.astype(np.uint16) for name, rows in self._statistics.items()}
        self._marked_tallies = dict(self._tallies)

    def _listener(self, member: Member, stages: Mapping[str, Stage]) -> Listener:
        try:
            listener = member.scorer.listener()
            for name, stage in of_kind(stages, LatticeStage).items():
                if member.name in stage.settings.scorers:
                    self._labels[member.name] += f" with the stage {name}"
                    listener = stage.listener(member.scorer, listener)
        except Exception as error:
            raise blame(self._labels[member.name], error) from error
        return listener

    def _fail(self, name: str, slots: np.ndarray, error: BaseException) -> None:
        for slot in slots.tolist():
            self.faults.setdefault(slot, blame(self._labels[name], error))

    def reserve(self, capacity: int) -> None:
        for keeper in self._keepers.values():
            keeper.reserve(capacity)
        for echoes in self._echoes.values():
            echoes.reserve(capacity)
        self.frames, self.who = grown(self.frames, capacity), grown(self.who, capacity)
        self._marked_frames = grown(self._marked_frames, capacity)
        for table in self._statistics, self._tallies, self._marked_statistics, self._marked_tallies:
            table.update({name: grown(rows, capacity) for name, rows in table.items()})
        for name, listener in self._listeners.items():
            listener.reserve(capacity, self._tallies[name].shape[1])

    def start(self, slot: int, rows: Sequence[int] | np.ndarray = (), text: str = "") -> None:
        """Begin a call that claims these rows of the roster. The text is for prompted scorers."""
        self.who[slot] = -1
        self.who[slot, : len(rows)] = rows
        self.faults.pop(slot, None)
        for name, listener in self._listeners.items():
            try:
                listener.reset(slot)
            except Exception as error:
                self._fail(name, np.array([slot]), error)
        for keeper in self._keepers.values():
            keeper.start(slot) if len(rows) else keeper.drop(slot)
        for echoes in self._echoes.values():
            echoes.reset(slot)
        for kept in self._kept.values():
            kept[slot], self._texts[slot] = [], text
        self._zero(slot)

    def drop(self, slot: int) -> None:
        """Let go of the speech that is kept for simple scorers. They score this call no more."""
        for keeper in self._keepers.values():
            keeper.drop(slot)

    def remember(self, slots: Sequence[int]) -> None:
        """At the edge of a window: keep these calls' voices to compare later windows with, once there is enough."""
        at_edge = np.array(slots, np.int64)
        for name, echoes in self._echoes.items():
            if (due := echoes.due(at_edge, self.frames[at_edge])).size:
                try:
                    echoes.remember(due, self._evidence(due, np.zeros(due.size, bool)))
                except Exception as error:
                    self._fail(name, due, error)

    def forget(self, slot: int) -> None:
        """Drop what a call has accumulated."""
        self._zero(slot)
        for name, tallies in self._tallies.items():
            tallies[slot] = -self._total(name, np.array([slot]))[0]

    def _zero(self, slot: int) -> None:
        self.frames[slot] = 0
        sums: list[np.ndarray] = [*self._statistics.values(), *self._tallies.values()]
        for rows in sums:
            rows[slot] = 0

    def mark(self, slots: int | Sequence[int]) -> None:
        """Begin a window: `score(..., window=True)` takes only the speech from here on."""
        marked = np.array(slots, np.int64, ndmin=1)
        self._marked_frames[marked] = self.frames[marked]
        for keeper in self._keepers.values():
            for slot in marked.tolist():
                keeper.mark(slot)
        for name, statistics in self._statistics.items():
            mark_rows(statistics, marked, self._marked_statistics[name])
        for name, tallies in self._marked_tallies.items():
            tallies[marked] = self._total(name, marked)

    def _claimed(self, name: str, slots: np.ndarray) -> np.ndarray:
        """The rows of the roster that a listener scores these calls on."""
        who = self.who[slots]
        if cohort := self.roster.cohorts[name]:
            who = np.hstack([who, np.broadcast_to(np.arange(cohort), (len(who), cohort))])
        return who

    def _total(self, name: str, slots: np.ndarray) -> np.ndarray:
        """The tallies, with what the listener still holds back."""
        try:
            pending = self._listeners[name].pending(slots, self.roster.values[name], self._claimed(name, slots))
            return self._tallies[name][slots] + pending
        except Exception as error:
            self._fail(name, slots, error)
            return self._tallies[name][slots] + np.nan

    def absorb(self, block: Block, runs: adapt.Runs) -> None:
        """Add frames to calls. Each call has at most one run."""
        for stream, kept in self._kept.items():
            for start, stop, slot in zip(*runs, strict=True):
                if (room := MOST_PROMPTED_FRAMES - self.frames[slot]) > 0:
                    kept[slot].append(block.padded(stream)[start:stop][:room])
        for keeper in self._keepers.values():
            keeper.absorb(block, runs)
        for slot in block.faults.keys() & runs.targets.tolist() if block.faults else ():
            self.faults.setdefault(slot, PluginError(block.faults[slot]))
        self.frames[runs.targets] += runs.stops - runs.starts
        for stream, statistics in self._statistics.items():
            block.accumulate(stream, runs, statistics)
        for name, listener in self._listeners.items():
            who = self._claimed(name, runs.targets)
            try:
                self._tallies[name][runs.targets] += listener.hear(block, runs, self.roster.values[name], who)
            except Exception as error:
                self._fail(name, runs.targets, error)
                self._tallies[name][runs.targets] = np.nan

    def _evidence(self, slots: np.ndarray, window: np.ndarray) -> Evidence:
        statistics = {}
        for name, rows in self._statistics.items():
            found = rows_since(rows, slots, self._marked_statistics[name], window)
            statistics[name] = adapt.unflatten(self._ubms[name], found)
            np.maximum(statistics[name][..., -1], 0, out=statistics[name][..., -1])
        return Evidence(self.frames[slots] - window * self._marked_frames[slots], statistics)

    def score(self, slots: np.ndarray, *, window: bool | np.ndarray = False) -> tuple[dict[str, Scored], np.ndarray]:
        """Return each scorer's view of a batch of calls, and the seconds of speech behind it.

        `window` is for all, or for each. A call may come twice, once for its window.
        """
        slots, window = plain(slots, np.int64), np.full(len(slots), window)
        evidence, found = self._evidence(slots, window), {}
        for member in self.members:
            try:
                with np.errstate(all="ignore"):
                    if member.prompted:
                        found[member.name] = self._judge(member, slots)
                    elif member.simple:
                        found[member.name] = self._answers(member, slots, window)
                    else:
                        found[member.name] = self._score(member, evidence, slots, window)
            except Exception as error:
                self._fail(member.name, slots, error)
                found[member.name] = Scored(
                    np.full((len(slots), self._claims), np.nan), np.full((len(slots), 2), np.nan), None
                )
        if self.faults:
            for scored in found.values():
                scored.scores[np.isin(slots, [*self.faults])] = np.nan
        return found, evidence.frames / FRAMES_PER_SECOND

    def ask(self, slot: int, *, window: bool = False) -> list[Future[Answer]]:
        """Put to the simple scorers now what `score` would otherwise wait for."""
        return [asked for name in self._keepers if (asked := self._ask(name, slot, window))]

    def _ask(self, name: str, slot: int, window: bool) -> Future[Answer] | None:
        who = self.who[slot]
        return self._keepers[name].ask(slot, self.roster.values[name][who[who >= 0]], window=window)

    def _answers(self, member: Member, slots: np.ndarray, window: np.ndarray) -> Scored:
        raw, moments = np.zeros((len(slots), self._claims), np.float32), np.ones((len(slots), 2), np.float32)
        for row, slot in enumerate(slots.tolist()):
            if (asked := self._ask(member.name, slot, bool(window[row]))) is None:
                raw[row] = np.nan if self.who[slot, 0] >= 0 else 0
            elif error := asked.exception():
                self._fail(member.name, slots[row : row + 1], error)
            else:
                scores, moments[row] = asked.result()
                raw[row, : scores.size] = scores
        enrolled = self.roster.moments[member.name][self.who[slots]]
        return Scored(member.normalised(raw, moments, enrolled), moments, None)

    def _score(self, member: Member, evidence: Evidence, slots: np.ndarray, window: np.ndarray) -> Scored:
        scorer, name, who, embeddings = member.scorer, member.name, self.who[slots], None
        if scorer.tally_size:
            calls, places = np.unique(slots, return_inverse=True)
            tallies = self._total(name, calls)[places]
            tallies[window] -= self._marked_tallies[name][slots[window]]
            raw, cohort = np.hsplit(scorer.score(tallies, evidence.frames), [self._claims])
        if scorer.embeds:
            embeddings = pack_queries(scorer.embed(evidence))
            cohort = product(member.cohort, embeddings)
            if member.searches:
                raw = product(self.roster.packed(name), embeddings, who)
        moments = cohort_moments(cohort, scorer.settings.normalise, scorer.settings.nearest)
        if member.channels and embeddings:
            moments = np.hstack([moments, member.channels.places(embeddings)])
        echoes = self._echoes[name].cosines(slots, embeddings, window) if embeddings and scorer.remembers else None
        return Scored(member.normalised(raw, moments, self.roster.moments[name][who]), moments, embeddings, {}, echoes)

    def _judge(self, member: Member, slots: np.ndarray) -> Scored:
        [stream], parts = member.scorer.streams, cast(PromptedScorer, member.scorer).parts
        scores, moments = np.zeros((1 + len(parts), len(slots), self._claims)), np.ones((len(slots), 2), np.float32)
        for row, slot in enumerate(slots.tolist()):
            if self.frames[slot]:
                who, features = self.who[slot][self.who[slot] >= 0], np.concatenate(self._kept[stream][slot])
                prints, enrolled = self.roster.values[member.name][who], self.roster.moments[member.name][who]
                one = judged(member, features, self._texts[slot], prints, enrolled)
                scores[:, row, : who.size], moments[row] = np.vstack([one.scores, *one.parts.values()]), one.moments
        return Scored(scores[0], moments, None, dict(zip(parts, scores[1:], strict=True)))


def scores_of(found: dict[str, Scored]) -> dict[str, np.ndarray]:
    """Each scorer's scores by its name, and its further ones as `scorer.part`."""
    parts = {f"{name}.{part}": scores for name, scored in found.items() for part, scores in scored.parts.items()}
    return {name: scored.scores for name, scored in found.items()} | parts
