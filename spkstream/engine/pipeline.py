"""Packets of many calls in, results out. A file is a pipeline of one call."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.adapt import Runs
from spkstream.audio import RATE
from spkstream.compiled import grown
from spkstream.decision.calibration import LEAST_SPEECH, POINTS, Calibration, Cascade
from spkstream.decision.sequence import Standing, Thresholds
from spkstream.engine.aside import Here, Side
from spkstream.engine.calls import NEVER, WINDOW_FRAMES, Bookmark, Call, Rules
from spkstream.engine.cascade import SecondStage
from spkstream.engine.hearing import Hearing, scores_of
from spkstream.engine.model import Member, Model
from spkstream.engine.prompted import Prompter, Prompting
from spkstream.engine.result import Match, Result
from spkstream.engine.streams import Block
from spkstream.engine.voiceprint import DECOYS, Roster, Voiceprint
from spkstream.engine.watch import Watch
from spkstream.errors import CallError
from spkstream.frontend.settings import FRAMES_PER_SECOND, HOP
from spkstream.frontend.vad import frames_needed

Updates = list[tuple[int, Result]]
_CHECKED_CALLS = 512
"""More calls than the self-check gives decoys to at once."""
_BATCH = 32
"""The most points and windows to score at once. Each batch streams the model's matrices past once more."""


class _Weighed(NamedTuple):
    slot: int
    llrs: list[float]
    """Of the claimed speaker, then any decoys."""
    scores: dict[str, float] | None
    """Of the claimed speaker, by scorer. A window has None."""
    matches: Sequence[Match]
    echo: float
    """A window's likeness to the call's earlier speech, or NaN."""


class Pipeline:
    """Each open call is a slot: a row in every stage's arrays. Python runs for a call only at its decision points.

    `rules()` gives the current thresholds and watchlists. `checked(speaker, llrs)` is told the highest `llr` that each
    decoy reached on an accepted call. `prompting()` is asked at the first call with a text. Simple scorers, and the
    `SecondStage` that `cascade` describes, run on `side`. A pipeline is not safe to share between threads.
    """

    def __init__(
        self,
        model: Model,
        members: Sequence[Member],
        calibration: Calibration,
        rules: Callable[[], Rules],
        checked: Callable[[str, np.ndarray], None] | None = None,
        capacity: int = 1,
        prompting: Callable[[], Prompting] | None = None,
        cascade: tuple[Member, Cascade, float] | None = None,
        side: Side | None = None,
    ) -> None:
        self._prompting = prompting
        self._prompter: Prompter | None = None
        self._model, self._rules, self._checked = model, rules, checked
        self._calibration = calibration
        self._second = SecondStage(*cascade, side or Here()) if cascade else None
        self._ear, self._roster = model.ear([*members, *(cascade[:1] if cascade else ())]), Roster(members)
        self._hearing = Hearing(members, self._roster, 1 + DECOYS * (checked is not None), model.stages, side)
        self._calls: dict[int, Call] = {}
        self._free: list[int] = []
        self._moved_on: set[int] = set()
        self._asks_aside = cascade is not None or any(member.simple for member in members)
        self._last_points: list[int] = []
        """Calls that have ended, and whose last point waits to share a batch."""
        self._samples, self._speech, self._due = (np.zeros(0, np.int64) for _ in range(3))
        self._has_text = np.zeros(0, bool)
        self._reserve(capacity)

    def _reserve(self, capacity: int) -> None:
        self._free[:0] = range(capacity - 1, self._due.size - 1, -1)
        self._samples, self._speech, self._due = (grown(a, capacity) for a in (self._samples, self._speech, self._due))
        self._has_text = grown(self._has_text, capacity)
        self._ear.front.reserve(capacity)
        self._hearing.reserve(capacity)
        if self._second:
            self._second.keeper.reserve(capacity)
        self._roster.reserve(len(self._free) + DECOYS * min(capacity, _CHECKED_CALLS))  # Growing stalls every call.

    def open(self, claim: Voiceprint | None = None, *, resume: Result | None = None, text: str | None = None) -> int:
        """Open a call and return its slot. `resume` is the call's last result: points once used stay used.

        With a `text`, the caller must say those words, and the prompted scorer decides. Push only audio from after the
        prompt was issued. Take the claim from `Engine.voiceprint(name, text=text)`, which checks the words and reads
        all that is needed: otherwise this may raise, and waits on the store. An empty text is an error.
        """
        if text is not None:
            return self._open_prompted(claim, resume, text)
        rules = self._rules()
        call = Call(Standing(rules.thresholds), second=rules.second)
        if claim is not None:
            decoys = claim.decoys[:DECOYS] if self._checked and (not resume or resume.speaker != claim.name) else ()
            call.speaker, call.rows = claim.name, [self._roster.add(voice) for voice in (claim, *decoys)]
        if resume is not None:
            call.resume(resume)
        slot = self._place(call)
        if (second := self._second) and claim:
            call.second_print = claim.prints.get(second.name)
            if second.name in call.scores:
                call.escalate(call.scores[second.name])
            elif call.standing.state == "listening":
                second.keeper.start(slot)
        return slot

    def reopen(
        self, claim: Voiceprint | None, last: Result, mark: Bookmark | None, *, whole: bool, text: str | None = None
    ) -> int:
        """Carry on a call that another pipeline had, and return its slot.

        With `whole`, push all the audio that the other heard for this claim: the call then ends as it would have, and
        its used points bring no results again. Otherwise push from `mark.sample`, or from as soon after as there is.
        """
        call = self._calls[slot := self.open(claim, resume=last, text=text)]
        if claim is None:
            call.points = min(last.points, len(POINTS))
        if mark:
            call.carry_on(mark, whole=whole)
        if call.in_window:
            self._hearing.mark(slot)
        self._due[slot] = min(call.next_point, call.window_end)
        self._moved_on.add(slot)
        return slot

    def bookmarks(self) -> list[tuple[int, Bookmark]]:
        """The bookmarks that have changed since the last look, by slot."""
        slots, self._moved_on = self._moved_on, set()
        return [(slot, self._calls[slot].bookmark()) for slot in slots]

    def _open_prompted(self, claim: Voiceprint | None, resume: Result | None, text: str) -> int:
        if claim is None or self._prompting is None:
            raise CallError("a text needs a claimed speaker" if claim is None else "this pipeline takes no texts")
        self._prompter = self._prompter or Prompter(self._model, self._prompting())
        member, calibration, accept, load = prompting = self._prompter.prompting
        words = " ".join(prompting.scorer.words(text))
        voiceprint = claim.prints.get(member.name) or load(claim.name)
        call = Call(
            Standing(Thresholds(accept, accept, calibration.change, calibration.version)), claim.name, text=words
        )
        if resume is not None:
            call.resume(resume)
        slot = self._place(call)
        if call.standing.state == "listening":
            self._prompter.open(slot, call, voiceprint)
        return slot

    def _place(self, call: Call) -> int:
        if not self._free:
            self._reserve(2 * self._due.size)
        slot = self._free.pop()
        self._calls[slot], self._has_text[slot] = call, bool(call.text)
        if call.speaker is not None:
            self._moved_on.add(slot)
        self._ear.front.reset(slot)
        self._hearing.start(slot, call.rows)
        self._samples[slot], self._speech[slot], self._due[slot] = 0, 0, min(call.next_point, call.window_end)
        return slot

    def close(self, slot: int) -> None:
        """Free a call, with no result."""
        for row in self._call(slot).rows:
            self._roster.remove(row)
        del self._calls[slot]
        self._moved_on.discard(slot)
        self._drop_speech(slot)
        if self._prompter:
            self._prompter.waiting.pop(slot, None)
        self._due[slot] = 0
        self._free.append(slot)

    def _drop_speech(self, slot: int) -> None:
        self._hearing.drop(slot)
        if self._second:
            self._second.keeper.drop(slot)

    def collect(self) -> Updates:
        """Results that have come since the last push. A pipeline that waits for its scorers has none."""
        return []

    def push(self, slots: np.ndarray, offsets: np.ndarray, samples: np.ndarray, finish: Sequence[int] = ()) -> Updates:
        """Take packet i, `samples[offsets[i]:offsets[i + 1]]`, for call `slots[i]`. A slot may repeat, in order.

        Then end the calls `finish`. That is quicker than a `finish` of its own, which would score a batch for a few.
        """
        if not self._due[slots].all():
            raise CallError("audio came for a call that is not open")
        ending = self._open_slots(finish)
        block = self._ear.block(slots, offsets, samples)
        np.add.at(self._samples, slots, np.diff(offsets))
        if together := bool(ending) and not (self._asks_aside or self._has_text[ending].any()):
            is_ending = np.isin(block.speech.slots, ending, kind="sort")
            updates = self._follow(block, is_ending) + self._follow(self._last_block(ending))
            self._last_points = self._with_last_point(ending)
            updates += self._follow(block, ~is_ending)
            if self._last_points:
                self._at_points([])
            updates += self._give_finals(ending)
        else:
            updates = self._follow(block)
        if self._prompter and self._prompter.waiting:
            for slot, frames, sample in self._prompter.push(slots, offsets, samples, self._samples):
                updates.append(
                    (slot, self._calls[slot].result(self._model.id, frames / FRAMES_PER_SECOND, sample / RATE))
                )
        return updates + self.finish(ending) if ending and not together else updates

    def finish(self, slots: Sequence[int] | np.ndarray) -> Updates:
        """End calls: any last updates, then one final result for each. Their slots are free again."""
        ending = self._open_slots(slots)
        return self._follow(self._last_block(ending)) + self._conclude(ending)

    def _open_slots(self, slots: Sequence[int] | np.ndarray) -> list[int]:
        return [*{int(slot): self._call(slot) for slot in slots}]

    def _last_block(self, slots: list[int]) -> Block:
        """The speech that the front end still holds back."""
        nothing = np.zeros(len(slots) + 1, np.int64), np.zeros(0, np.int16)
        return self._ear.block(np.array(slots, np.int64), *nothing, end=True)

    def _with_last_point(self, slots: list[int]) -> list[int]:
        """The calls whose end is a decision point."""
        least, calls = LEAST_SPEECH * FRAMES_PER_SECOND, self._calls
        return [s for s in slots if calls[s].next_point != NEVER and self._speech[s] >= max(least, calls[s].last_point)]

    def _conclude(self, slots: list[int]) -> Updates:
        self._last_points = self._with_last_point(slots)
        self._at_points([])
        return self._give_finals(slots)

    def _give_finals(self, slots: list[int]) -> Updates:
        calls, updates = {slot: self._calls[slot] for slot in slots}, []
        if self._prompter:
            self._prompter.finish([*calls], self._samples, self._speech)
        for slot, call in calls.items():
            # A replay may bring less speech than the points that it resumed had used.
            if call.llr is not None and not call.text:
                call.standing.at_end(call.llr)
            updates.append((slot, self._result(slot, self._samples[slot], final=True)))
            self._report_decoys(slot)
            self.close(slot)
        return updates

    def _call(self, slot: int) -> Call:
        if slot not in self._calls:
            raise CallError(f"there is no open call in slot {slot}")
        return self._calls[slot]

    def _result(self, slot: int, sample: int, *, final: bool = False) -> Result:
        call = self._calls[slot]
        speech = (call.speech_before + int(self._speech[slot])) / FRAMES_PER_SECOND
        return call.result(self._model.id, speech, int(min(sample, self._samples[slot])) / RATE, final=final)

    def _follow(self, block: Block, which: np.ndarray | slice = slice(None)) -> Updates:
        """Absorb the speech of a block's calls, stopping each on the very frame at which something is due."""
        slots, offsets = block.speech.slots[which], block.speech.offsets
        starts, stops, updates = offsets[:-1][which], offsets[1:][which], []
        while (left := starts < self._until(block, slots, starts, stops)).any():
            slots, starts, stops = slots[left], starts[left], stops[left]
            ends = np.minimum(stops, starts + (self._due[slots] - self._speech[slots]))
            runs = Runs(starts, ends, slots)
            if self._prompter and not self._rules().watch:  # Only a watchlist needs the evidence of a call with a text.
                runs = Runs(*(column[~self._has_text[slots]] for column in runs))
            if runs.targets.size:
                self._hearing.absorb(block, runs)
                if self._second:
                    self._second.keeper.absorb(block, runs)
            self._speech[slots] += ends - starts
            if (due := self._speech[slots] == self._due[slots]).any():
                needed = (
                    frames_needed(block.speech.frames[ends[due] - 1]) - 1
                ) * HOP + self._model.recipe.framing.length
                updates += self._attend(dict(zip(slots[due].tolist(), needed.tolist(), strict=True)))
            starts = ends
        return updates

    def _until(self, block: Block, slots: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """How far these calls' rows of a block may be absorbed now."""
        return stops

    def _attend(self, samples: dict[int, int]) -> Updates:
        """Serve calls that have reached a point or the edge of a window, at these positions in their audio."""
        calls = {slot: self._calls[slot] for slot in samples}
        pointed = [slot for slot, call in calls.items() if call.next_point == self._due[slot]]
        windows = [slot for slot, call in calls.items() if call.in_window and call.window_end == self._due[slot]]
        weighed = self._at_points(pointed, windows)
        edged = [slot for slot, call in calls.items() if call.window_end == self._due[slot]]
        if edged:
            self._hearing.remember(edged)
        for slot in edged:
            call = calls[slot]
            if slot in weighed:
                call.standing.at_window(weighed[slot].llrs[0], weighed[slot].echo)
            call.window_end, call.in_window = call.window_end + WINDOW_FRAMES, True
            if call.next_point == NEVER:
                self._hearing.forget(slot)  # So that the sums stay small on a call of any length.
        if edged:
            self._hearing.mark(edged)
        for slot in edged:
            calls[slot].watch_for_change()
        for slot, call in calls.items():
            self._due[slot] = min(call.next_point, call.window_end)
            if not call.in_window or call.window_end - WINDOW_FRAMES == self._speech[slot]:
                call.marked = call.speech_before + int(self._speech[slot]), samples[slot]
        self._moved_on.update(calls)
        changed = [slot for slot in edged if calls[slot].standing.state != "accept"]
        pointed = [slot for slot in pointed if calls[slot].matches or not calls[slot].text]
        return [(slot, self._result(slot, samples[slot])) for slot in dict.fromkeys(pointed + changed)]

    def _weigh(self, points: list[int], windows: Sequence[int] = (), watch: Watch | None = None) -> Iterator[_Weighed]:
        """Score all the speech of some calls and the windows of some, together. Pass over those that fail."""
        slots = [*points, *windows]
        for first in range(0, len(slots), _BATCH):
            batch = slots[first : first + _BATCH]
            is_window = np.arange(first, first + len(batch)) >= len(points)
            found, seconds = self._hearing.score(np.array(batch), window=is_window)
            llrs, matches = self._calibration.llr(scores_of(found), seconds), {}
            scores = {name: scored.scores[:, 0].tolist() for name, scored in found.items()}
            is_scored, fused = np.isfinite(llrs[:, 0]), [name for name in self._calibration.weights if name in found]
            remembered = (echoes for name in fused if (echoes := found[name].echoes) is not None)
            echo = next(remembered, np.full(len(batch), np.nan)).tolist()
            if watch and watch.scorer in found and (rows := np.flatnonzero(is_scored & ~is_window)).size:
                searched = watch.matches_of_each(found[watch.scorer].take(rows, 0), seconds[rows])
                matches = dict(zip(rows.tolist(), searched, strict=True))
            for row, (slot, claims) in enumerate(zip(batch, llrs.tolist(), strict=True)):
                if is_scored[row]:
                    own = None if is_window[row] else {name: scores[name][row] for name in fused}
                    yield _Weighed(slot, claims, own, matches.get(row, ()), echo[row])
                else:
                    self._fail(slot, [name for name in found if not np.isfinite(scores[name][row])])

    def _fail(self, slot: int, scorers: list[str]) -> None:
        if fault := self._hearing.faults.get(slot):
            self._calls[slot].fail(str(fault), fault.reason)
        elif scorers:
            self._calls[slot].fail(f"the scorer {scorers[0]} failed: it returned a value that is not finite")
        else:
            self._calls[slot].fail(f"the fusion {' + '.join(self._calibration.weights)} failed")
        self._drop_speech(slot)

    def _at_points(self, slots: list[int], windows: Sequence[int] = ()) -> dict[int, _Weighed]:
        """Decide these calls' points, and any last ones. `windows` only share the batches, and are returned."""
        watch, found, ended = self._rules().watch, {}, set(self._last_points)
        slots, self._last_points = slots + self._last_points, []
        for slot in slots:
            self._calls[slot].points += int(self._speech[slot] > self._calls[slot].last_point)
        scored = [slot for slot in slots if watch or self._calls[slot].rows]
        for weighed in self._weigh(scored, windows, watch):
            slot, llrs, scores, matches, _ = weighed
            if scores is None:
                found[slot] = weighed
                continue
            call, end = self._calls[slot], slot in ended
            call.add_matches(matches)
            if call.rows and call.standing.state != "failed":
                call.llr, call.scores = llrs[0], scores
                if self._second:
                    self._second.weigh(slot, call, int(self._speech[slot]), end=end)
                if call.llr is None:
                    continue
                call.standing.at_point(call.llr)
                if self._second and call.standing.state != "listening":
                    self._second.keeper.drop(slot)
                if len(call.rows) > 1:
                    decoys = np.array(llrs[1 : len(call.rows)])
                    call.peaks = decoys if call.peaks is None else np.maximum(call.peaks, decoys)
                if call.points == len(POINTS) and not end:
                    call.standing.at_end(call.llr)
                    self._report_decoys(slot)
        for slot in slots:
            self._calls[slot].watch_for_change()
        return found

    def _report_decoys(self, slot: int) -> None:
        """An accepted caller is the claimed speaker, and so an impostor to every decoy."""
        call = self._calls[slot]
        if self._checked and call.speaker and call.peaks is not None and call.standing.state == "accept":
            self._checked(call.speaker, call.peaks)
        self._drop_decoys(slot)

    def _drop_decoys(self, slot: int) -> None:
        call = self._calls[slot]
        for row in call.rows[1:]:
            self._roster.remove(row)
        call.rows, call.peaks, self._hearing.who[slot, 1:] = call.rows[:1], None, -1

    @property
    def misses_watchlists(self) -> bool:
        """Whether watchlists have come since this pipeline was made without the scorer that searches them."""
        watch = self._rules().watch
        return watch is not None and all(member.name != watch.scorer for member in self._hearing.members)

    def forget_matches(self, names: set[str]) -> None:
        """Take deleted speakers out of every call's matches."""
        for call in self._calls.values():
            call.matches = {key: match for key, match in call.matches.items() if match.name not in names}

    def drop_decoys(self) -> None:
        """Forget every decoy, since one of them may have been deleted."""
        for slot in [slot for slot, call in self._calls.items() if len(call.rows) > 1]:
            self._drop_decoys(slot)
