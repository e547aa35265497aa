"""Making voiceprints from enrolment speech."""

import zlib
from collections.abc import Sequence
from functools import cache, partial
from typing import cast

import numpy as np

from spkstream.acoustic.packed import pack, product
from spkstream.audio import RATE
from spkstream.audio.degrade import Degrader
from spkstream.decision.normalise import cohort_moments, normalise, widened
from spkstream.engine.aside import PATIENCE_SECONDS, answer
from spkstream.engine.contracts import SimpleScorer, Voice
from spkstream.engine.faults import blame, checked, within
from spkstream.engine.model import Member, Model
from spkstream.engine.streams import Ear, Heard
from spkstream.engine.trials import Outcome, TrialScorer
from spkstream.engine.voiceprint import Print
from spkstream.errors import EnrolmentError, SpkstreamError

_PIECE = 5 * RATE
_COPIED = 60 * RATE
"""About this much degraded audio is made, whatever the length of the enrolment."""
_MOST_COPIES = 3
_DEGRADE = Degrader(codecs=("ulaw", "alaw"))  # The other codecs cost more than all the rest of an enrolment.


def voice_of(ear: Ear, recordings: Sequence[Heard]) -> Voice:
    def degrade() -> list[Heard]:
        pieces = [
            (piece, heard.text if heard.samples.size < 2 * _PIECE else "")
            for heard in recordings
            for piece in np.array_split(heard.samples, max(heard.samples.size // _PIECE, 1))
        ]
        total = sum(piece.size for piece, _ in pieces)
        count = max(min(round(len(pieces) * _COPIED / max(total, 1)), _MOST_COPIES * len(pieces)), 1)
        rng = np.random.default_rng(zlib.crc32(b"".join(piece[::50].tobytes() for piece, _ in pieces)))
        chosen = [pieces[number * len(pieces) // count] for number in range(count)]
        return ear.recordings([_DEGRADE(piece, rng) for piece, _ in chosen], [text for _, text in chosen])

    return Voice(recordings, degrade)


def _simple_print(member: Member, voice: Voice) -> Print:
    scorer, cohort = cast(SimpleScorer, member.scorer), member.cohort_prints
    vector = checked(scorer.enrol(voice), (scorer.print_size,))
    if (scores := scorer.resemble(vector, cohort)) is None:
        frames = np.concatenate([scorer.frames_of(heard) for heard in voice.recordings])[: scorer.span_frames]
        moments = answer(member, frames, vector[None]).moments
    else:
        settings = scorer.settings
        [moments] = cohort_moments(checked(scores, (len(cohort),))[None], settings.normalise, settings.nearest)
    return Print(vector, 1.0, widened(moments))


class Printer:
    """Makes voiceprints for some scorers. It is not safe to share between threads."""

    def __init__(self, model: Model, members: Sequence[Member], seconds: float = PATIENCE_SECONDS) -> None:
        """A simple scorer may take `seconds` over a voiceprint."""
        self.members, self.ear, self._seconds = members, model.ear(members), seconds
        self._scorer = TrialScorer(model, members, [], 0)

    def as_test(self, recordings: Sequence[Heard]) -> Outcome:
        """Score the recordings, together, against each scorer's cohort."""
        return self._scorer.heard(recordings, np.zeros(0, np.int64))

    def compare(self, searcher: Member, known: Sequence[Heard], new: Heard) -> float:
        """The normalised score of `new` on a voiceprint of the `known` speech as it is, with no degraded copies.

        No lift is taken off for a shared channel: it would make one voice on a noisy line look like two.
        """
        enrolled, tested = (self.as_test(speech).scored[searcher.name] for speech in (known, [new]))
        assert tested.embeddings is not None
        raw = product(pack(searcher.scorer.enrol(Voice(known, lambda: known))[None]), tested.embeddings)
        method = searcher.scorer.settings.normalise
        return float(normalise(raw, method, tested.moments, enrolled.moments[None])[0, 0])

    def prints(self, recordings: Sequence[Heard]) -> dict[str, Print]:
        """For S-norm, the scores on the cohort of the speech that made a voiceprint stand in for the cohort's on it."""
        shared, prints = voice_of(self.ear, recordings), {}
        tested = cache(lambda *speech: self.as_test(speech).scored)
        for member in self.members:
            if member.simple:
                prints[member.name] = within(self._seconds, member.label, partial(_simple_print, member, shared))
                continue
            voice = Voice(recordings, lambda: shared.copies)
            try:
                vector = member.scorer.enrol(voice)
            except SpkstreamError:
                raise
            except Exception as error:
                raise blame(member.label, error) from error
            moments = widened(tested(*voice.used)[member.name].moments[0])
            if member.channels:
                moments[2:] = tested(*recordings)[member.name].moments[0, 2:]
            if vector.shape != (member.scorer.print_size,) or not np.isfinite(vector.sum() + moments.sum()):
                raise EnrolmentError(f"the scorer {member.name} failed to make a voiceprint")
            prints[member.name] = Print.of(member, vector)._replace(moments=moments)
        return prints
