"""The store's speakers as one model sees them. Voiceprints are derived from the stored speech, and kept."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from spkstream.engine.aside import PATIENCE_SECONDS
from spkstream.engine.faults import HUNG, PluginError, report
from spkstream.engine.index import open_index
from spkstream.engine.model import Member, Model
from spkstream.engine.printer import Printer
from spkstream.engine.streams import Heard
from spkstream.engine.voiceprint import Print, Voiceprint
from spkstream.engine.watch import Watch
from spkstream.errors import ModelError
from spkstream.store import Store, clean_name

_SECOND_SECONDS, _REST_SECONDS = 15.0, 120.0


class Voices:
    """It is safe to share between threads."""

    def __init__(
        self, store: Store, model: Model, members: Sequence[Member], seconds: float = PATIENCE_SECONDS
    ) -> None:
        self.store, self.model, self.members, self._seconds = store, model, members, seconds
        self._local = threading.local()

    @property
    def printer(self) -> Printer:
        if not hasattr(self._local, "printer"):
            self._local.printer = Printer(self.model, self.members, self._seconds)
        return self._local.printer

    def speech(self, name: str) -> list[Heard] | None:
        """A speaker's enrolment speech, or None if it was not kept."""
        recordings = self.store.recordings(name)
        heard = [self.printer.ear.recording(r.samples, r.text) for r in recordings if r.samples is not None]
        return heard if len(heard) == len(recordings) else None

    def voiceprint(self, name: str, *, rebuild: bool = True) -> Voiceprint:
        revision, stored = self.store.revised_prints(name := clean_name(name), self.model.id)
        if all(member.name in stored for member in self.members):
            prints = {member.name: Print.from_bytes(member, stored[member.name]) for member in self.members}
        elif rebuild and (speech := self.speech(name)):
            prints = self.printer.prints(speech)
            self.store.put_prints(name, revision, self.model.id, {n: p.to_bytes() for n, p in prints.items()})
        else:
            raise ModelError(
                f"{name!r} was enrolled with another model or scorer and their speech was not kept: "
                f"delete them and enrol them again for model {self.model.id}"
            )
        return Voiceprint(name, revision, prints)

    def watch(self, watchlists: Sequence[str | None], false_alarm_rate: float) -> Watch:
        """Match against these lists. None is every speaker."""
        if (searcher := self.model.searcher) is None:
            raise ModelError("none of this model's default scorers can search a list of voices; `supervector` can")
        indexes = {name: open_index(self.store, self.model.id, searcher, name, self.voiceprint) for name in watchlists}
        return Watch(searcher.name, self.model.calibration([searcher]), indexes, false_alarm_rate)


class SecondVoices(Voices):
    """The second stage's voiceprints. A call can begin without one, and fails only if it is left in doubt."""

    def __init__(self, store: Store, model: Model, member: Member) -> None:
        super().__init__(store, model, [member], _SECOND_SECONDS)
        self._rests_until = 0.0

    def join(self, voiceprint: Voiceprint) -> Voiceprint:
        try:
            own = self.voiceprint(voiceprint.name, rebuild=time.monotonic() >= self._rests_until)
        except PluginError as error:
            report(str(error))
            if HUNG in str(error):  # It must not hold up every claim in turn.
                self._rests_until = time.monotonic() + _REST_SECONDS
            return voiceprint
        except ModelError:
            return voiceprint
        return replace(voiceprint, prints={**voiceprint.prints, **own.prints})
