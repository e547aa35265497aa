"""A worker's calls: for each block from a gateway, one push through the engine and one report."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
import structlog

from spkstream.bus import protocol
from spkstream.bus.blocks import Block, Report, Restore
from spkstream.bus.call import Claim, without
from spkstream.bus.claims import DeletionWatch, Enrolment, Loader
from spkstream.bus.side_pool import SidePool
from spkstream.compiled import offsets_of
from spkstream.engine.api import Engine
from spkstream.engine.calls import Bookmark
from spkstream.engine.pipeline import Pipeline, Updates
from spkstream.engine.result import Result
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import SpkstreamError, UnknownSpeakerError

log = structlog.get_logger()


@dataclass(eq=False)
class _Gateway:
    calls: dict[int, "_Call"] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    """It fills during other gateways' blocks too."""


@dataclass(eq=False)
class _Shift:
    """A pipeline and its calls. New calls join the newest shift, and the others last until their calls have ended."""

    pipeline: Pipeline
    calls: dict[int, "_Call"] = field(default_factory=dict)
    routes: dict[_Gateway, np.ndarray] = field(default_factory=dict)
    """From a gateway's slots to the pipeline's, or to -1. The last entry is -1, and stands for every higher slot."""


@dataclass(eq=False, slots=True)
class _Call:
    gateway: _Gateway
    key: int
    gateway_slot: int
    shift: _Shift
    slot: int = -1
    speaker: str | None = None
    text: str | None = None
    latest: Result | None = None
    by_claim: dict[str | None, Result] = field(default_factory=dict)
    """The latest result of each claim that the call has made."""
    enrolments: set[Enrolment] = field(default_factory=set)
    decoys: set[Enrolment] = field(default_factory=set)
    restore: Restore | None = None
    """Set while a lost worker's call waits for its voiceprint."""


class Worker:
    """One engine's calls, from any number of gateways. It has no sockets."""

    def __init__(self, engine: Engine, capacity: int = 1, side: SidePool | None = None, patience: float = 0) -> None:
        """A voiceprint is tried for `patience` seconds while the store is away."""
        self._engine, self._capacity, self._side = engine, capacity, side
        self._shifts = [self._new_shift()]
        self._newest = self._shifts[0]
        self._loader, self._deletions = Loader[_Call](engine, patience), DeletionWatch(engine)
        self._gateways: dict[Hashable, _Gateway] = {}

    @property
    def calls(self) -> int:
        return sum(len(shift.calls) for shift in self._shifts)

    def calls_of(self, gateway: Hashable) -> int:
        return len(self._gateways[gateway].calls) if gateway in self._gateways else 0

    def _new_shift(self) -> _Shift:
        # Reserved now, since growing would stall live calls. A change of claim needs one slot more.
        return _Shift(self._engine.pipeline(self._capacity + 1, self._side))

    def meet_watchlists(self) -> None:
        """From another thread: make a pipeline that can search the watchlists, if they have come since the last."""
        if self._newest.pipeline.misses_watchlists:
            self._engine.warm()
            self._newest = self._new_shift()

    def drop(self, gateway: Hashable) -> None:
        """Forget a gateway whose connection was lost, and its calls."""
        if lost := self._gateways.pop(gateway, None):
            for call in [*lost.calls.values()]:
                self._close(call)
            for shift in self._shifts:
                shift.routes.pop(lost, None)

    def work(self, block: Block, gateway: Hashable = None) -> Report:
        own = self._gateways.get(gateway) or self._gateways.setdefault(gateway, _Gateway())
        self._change_shifts()
        for key in block.close:
            if call := own.calls.get(key):
                self._close(call)
        for key, gateway_slot in block.open:
            self._open(own, key, gateway_slot)
        for fields in block.restore:
            self._restore(own, Restore(*fields))
        if block.forget:
            self._forget_matches(set(block.forget))
        audio, finishing = block.audio(), [own.calls[key] for key in block.finish]
        for shift in self._shifts:
            if own in shift.routes:
                ending = [call.slot for call in finishing if call.shift is shift]
                self._note(shift, _push(shift.pipeline, shift.routes[own], *audio, ending))
        if self._side:
            self._side.expire()
            for shift in self._shifts:
                self._note(shift, shift.pipeline.collect())
            own.report.side_questions, own.report.side_cpu_seconds = self._side.questions, self._side.cpu_seconds
        for key, speaker, text in block.claim:
            self._loader.request(own.calls[key], Claim(speaker, text))
        self._settle_claims(own)
        self._meet_deletions()
        for shift in self._shifts:
            for slot, bookmark in shift.pipeline.bookmarks():
                shift.calls[slot].gateway.report.bookmarks.append((shift.calls[slot].key, bookmark))
        report, own.report = own.report, Report()
        return report

    def _open(self, gateway: _Gateway, key: int, gateway_slot: int) -> _Call:
        gateway.calls[key] = call = _Call(gateway, key, gateway_slot, self._shifts[-1])
        self._place(call, call.shift, call.shift.pipeline.open())
        return call

    def _restore(self, gateway: _Gateway, restore: Restore) -> None:
        call = self._open(gateway, restore.key, restore.slot)
        call.restore, call.latest = restore, Result.from_dict(restore.last)
        call.by_claim = {result.speaker: result for result in map(Result.from_dict, restore.standings)}
        self._hold(call.enrolments, map(tuple, restore.enrolments))  # type: ignore[arg-type]
        if restore.claim:
            self._loader.request(call, Claim(*restore.claim), set(call.enrolments))
        else:
            self._reopen(call, None, None)

    def _reopen(self, call: _Call, voiceprint: Voiceprint | None, text: str | None) -> None:
        assert call.restore is not None and call.latest is not None
        call.speaker, call.text = voiceprint.name if voiceprint else None, text
        last, shift = call.latest.for_claim(call.by_claim.get(call.speaker)), self._shifts[-1]
        mark = call.restore.bookmark and Bookmark.from_plain(call.restore.bookmark)
        self._replace(call, shift, shift.pipeline.reopen(voiceprint, last, mark, whole=call.restore.whole, text=text))
        call.restore = None
        call.gateway.report.restored.append(call.key)

    def _meet_deletions(self) -> None:
        if erased := self._deletions.erased():
            for shift in self._shifts:
                # The gateway closes these in its next block, and until then passes over what we say of them.
                for call in [call for call in shift.calls.values() if call.enrolments & erased]:
                    call.gateway.report.dropped.append((call.key, protocol.SPEAKER_DELETED))
                if any(call.decoys & erased for call in shift.calls.values()):
                    shift.pipeline.drop_decoys()
                    for call in shift.calls.values():
                        self._release(call.decoys)

    def _change_shifts(self) -> None:
        if (newest := self._newest) is not self._shifts[-1]:
            self._shifts.append(newest)
            if self.calls:
                log.warning("calls in progress began before the first watchlist, and miss it", calls=self.calls)
        if len(self._shifts) > 1:
            self._shifts = [shift for shift in self._shifts if shift.calls or shift is newest]

    def _forget_matches(self, names: set[str]) -> None:
        for shift in self._shifts:
            shift.pipeline.forget_matches(names)
            for call in shift.calls.values():
                if call.latest and call.latest.matches:
                    call.latest = without(call.latest, names)
                    call.by_claim = {speaker: without(result, names) for speaker, result in call.by_claim.items()}

    def _note(self, shift: _Shift, results: Updates) -> None:
        for slot, result in results:
            call = shift.calls[slot]
            call.latest = call.by_claim[call.speaker] = result
            call.gateway.report.results.append((call.key, result.to_dict()))
            if result.final:
                self._forget(call)

    def _settle_claims(self, gateway: _Gateway) -> None:
        # Only in their own gateway's block: the report must say that a claim changed before any audio counts for it.
        for call, claim, loaded in self._loader.finished(lambda call: call.gateway is gateway):
            try:
                if call.restore:
                    self._reopen(call, loaded.result(), claim.text)
                else:
                    gateway.report.claimed.append((call.key, self._claim(call, claim, loaded.result())))
            except SpkstreamError as error:
                if not call.restore:
                    gateway.report.refused.append((call.key, protocol.error_code(error), str(error)))
                elif isinstance(error, UnknownSpeakerError):
                    gateway.report.dropped.append((call.key, protocol.SPEAKER_DELETED))
                else:
                    gateway.report.dropped.append((call.key, protocol.WORKER_LOST))

    def _claim(self, call: _Call, claim: Claim, voiceprint: Voiceprint) -> bool:
        if (voiceprint.name, claim.text) == (call.speaker, call.text):
            return False
        shift, earlier, report = self._shifts[-1], call.by_claim.get(voiceprint.name), call.gateway.report
        resume = call.latest and call.latest.for_claim(earlier)
        self._replace(call, shift, shift.pipeline.open(voiceprint, resume=resume, text=claim.text))
        call.speaker, call.text = voiceprint.name, claim.text
        if earlier and not (earlier.text or claim.text):
            report.resumed.append((call.key, earlier.to_dict()))
        self._release(call.decoys)
        if isinstance(claim.speaker, str):
            report.enrolments.append((call.key, voiceprint.name, voiceprint.revision))
            self._hold(call.enrolments, [(voiceprint.name, voiceprint.revision)])
            self._hold(call.decoys, ((decoy.name, decoy.revision) for decoy in voiceprint.decoys))
        return True

    def _hold(self, held: set[Enrolment], enrolments: Iterable[Enrolment]) -> None:
        for enrolment in set(enrolments) - held:
            held.add(enrolment)
            self._deletions.hold(enrolment)

    def _release(self, held: set[Enrolment]) -> None:
        while held:
            self._deletions.release(held.pop())

    def _place(self, call: _Call, shift: _Shift, slot: int) -> None:
        call.shift, call.slot, shift.calls[slot] = shift, slot, call
        route = shift.routes.get(call.gateway)
        if route is None or call.gateway_slot + 1 >= route.size:
            more = np.full(call.gateway_slot + 2, -1, np.int32)
            route = shift.routes[call.gateway] = more if route is None else np.concatenate([route, more])
        route[call.gateway_slot] = slot

    def _unplace(self, call: _Call) -> None:
        del call.shift.calls[call.slot]
        call.shift.routes[call.gateway][call.gateway_slot] = -1

    def _replace(self, call: _Call, shift: _Shift, slot: int) -> None:
        call.shift.pipeline.close(call.slot)
        self._unplace(call)
        self._place(call, shift, slot)

    def _close(self, call: _Call) -> None:
        call.shift.pipeline.close(call.slot)
        self._forget(call)

    def _forget(self, call: _Call) -> None:
        del call.gateway.calls[call.key]
        self._unplace(call)
        self._loader.cancel(call)
        self._release(call.enrolments)
        self._release(call.decoys)


def _push(
    pipeline: Pipeline,
    route: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    samples: np.ndarray,
    ending: list[int],
) -> Updates:
    """Give a pipeline the packets of its own calls, and end some."""
    slots = route.take(slots, mode="clip")
    if not (own := slots >= 0).all():
        sizes = np.diff(offsets)
        slots, offsets, samples = slots[own], offsets_of(sizes[own]), samples[np.repeat(own, sizes)]
    return pipeline.push(slots, offsets, samples, ending) if slots.size or ending else []
