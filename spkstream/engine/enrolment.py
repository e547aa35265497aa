"""Enrolling a speaker: the checks on the audio, then one write to the store."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from spkstream.audio import RATE
from spkstream.decision.calibration import LEAST_SPEECH
from spkstream.engine.excerpt import MOST_SECONDS, hear_for_enrolment
from spkstream.engine.policy import Policy
from spkstream.engine.printer import Printer
from spkstream.engine.result import Match
from spkstream.engine.second_voice import split_voices
from spkstream.engine.streams import Heard
from spkstream.engine.voices import Voices
from spkstream.errors import EnrolmentError, ModelError
from spkstream.store import Recording
from spkstream.store.records import clean_name

MOST_ENROLLED_SECONDS = 3600
_TWO_VOICES = -0.5
"""The two most different parts of one voice on one line seldom score below this `llr`."""
_ANOTHER_PERSON = -3.0
_LEAST_TO_COMPARE = 3.0
"""Seconds of speech."""


@dataclass(frozen=True)
class Enrolled:
    """What an enrolment did."""

    name: str
    added_seconds: float
    speech_seconds: float
    """In all of the speaker's recordings."""
    matches: tuple[Match, ...] = ()
    """Other speakers, on a watchlist or not, who have this voice."""
    warnings: tuple[str, ...] = field(default=())


def _check_voices(voices: Voices, name: str, before: Sequence[Heard], added: Sequence[tuple[str, Heard]]) -> None:
    searcher = voices.model.searcher
    if searcher is None or (calibration := voices.model.find_calibration([searcher])) is None:
        return

    def llr(known: Sequence[Heard], new: Heard) -> float:
        score = voices.printer.compare(searcher, known, new)
        return float(calibration.llr({searcher.name: np.array([[score]])}, np.array([new.seconds]))[0, 0])

    known = [*before]
    for label, heard in added:
        if (parts := split_voices(heard, searcher)) and llr(parts[:1], parts[1]) < _TWO_VOICES:
            raise EnrolmentError(f"{label} seems to hold two voices; enrol from the speaker's own channel, or force it")
        comparable = min(heard.seconds, sum(other.seconds for other in known)) >= _LEAST_TO_COMPARE
        if comparable and (found := llr(known, heard)) < _ANOTHER_PERSON:
            raise EnrolmentError(
                f"{label} seems to be another person than the rest of {name!r} (llr {found:+.1f}); "
                "force it if it is not"
            )
        known.append(heard)


def _same_voices(voices: Voices, policy: Policy, name: str, speech: Sequence[Heard]) -> tuple[list[Match], list[str]]:
    searcher, store = voices.model.searcher, voices.store
    if searcher is None or voices.model.find_calibration([searcher]) is None or not store.count():
        return [], []
    outcome = voices.printer.as_test(speech)
    try:
        everyone = voices.watch([None], policy.false_alarm_rate)
    except ModelError as error:
        return [], [f"could not check whether this voice is already enrolled: {error}"]
    found = everyone.matches(outcome.scored[searcher.name], outcome.seconds)
    matches = [
        Match(match.name, match.llr, watchlist)
        for match in found
        if match.name != name and store.has(match.name)
        for watchlist in store.speaker(match.name).watchlists or (None,)
    ]
    where = [f"on the watchlist {m.watchlist!r}" if m.watchlist else "already enrolled" for m in matches]
    return matches, [f"this voice is {w} as {m.name!r} (llr {m.llr:+.1f})" for w, m in zip(where, matches, strict=True)]


def enrol(
    voices: Voices,
    policy: Policy,
    name: str,
    sources: Sequence[tuple[str, Iterable[np.ndarray], str]],
    *,
    watchlist: str | None,
    force: bool,
    **record: str | None,
) -> Enrolled:
    """Enrol from (label, blocks of audio, words) recordings. `force` passes over the checks for other voices.

    `record` is the `consent`, `legal_basis` and `actor` of `Store.enrol`.
    """
    name, store, printer = clean_name(name), voices.store, voices.printer
    known = store.speaker(name) if store.has(name) else None
    before = voices.speech(name) if known else []
    if before is None:
        raise EnrolmentError(
            f"the speech of {name!r} was not kept, so it cannot be added to: delete them and enrol again"
        )
    heard = [(label, hear_for_enrolment(printer.ear, blocks, text)) for label, blocks, text in sources]
    warnings = [f"{label} holds no speech, and was left out" for label, h in heard if not h.seconds]
    warnings += [
        f"only {MOST_SECONDS} s of {label} were used" for label, h in heard if h.samples.size >= MOST_SECONDS * RATE
    ]
    added = [(label, h) for label, h in heard if h.seconds]
    speech, seconds = [*before, *(h for _, h in added)], round(sum(h.seconds for _, h in added), 2)
    least = LEAST_SPEECH if known else policy.enrolment_seconds
    if all(h.text.strip() for h in speech) and (prompted := voices.model.prompted):
        least = min(least, prompted.scorer.least_speech if known else policy.phrase_enrolment_seconds)
        if sum(h.seconds for h in speech) < policy.enrolment_seconds:
            warnings.append(
                f"this is enough for calls with a text; others need {policy.enrolment_seconds:g} s of speech"
            )
    if seconds < least:
        raise EnrolmentError(
            f"too little speech to enrol {name!r}: heard {seconds:.1f} s and need {least:g} s, "
            f"so {np.ceil(10 * (least - seconds)) / 10:.1f} s more"
        )
    if sum(h.samples.size for h in speech) > MOST_ENROLLED_SECONDS * RATE:
        raise EnrolmentError(f"a speaker may have at most {MOST_ENROLLED_SECONDS} s of enrolment audio")
    if not force:
        _check_voices(voices, name, before, added)
    matches, alike = _same_voices(voices, policy, name, [h for _, h in added])
    prints = printer.prints(speech)
    if not policy.keep_speech or store.rules().speech_days:  # No other scorer's voiceprint could be made later.
        everyone = voices.model.members(voices.model.recipe.scorers)
        for members in filter(None, ([m for m in everyone if m.prompted == kind] for kind in (False, True))):
            other = Printer(voices.model, members)
            prints |= other.prints([other.ear.recording(h.samples, h.text) for h in speech])
    speaker = store.enrol(
        name,
        [Recording(h.samples if policy.keep_speech else None, h.seconds, h.text) for _, h in added],
        voices.model.id,
        {scorer: found.to_bytes() for scorer, found in prints.items()},
        expected_revision=known.revision if known else None,
        watchlist=watchlist,
        **record,
    )
    return Enrolled(speaker.name, seconds, round(speaker.speech_seconds, 2), tuple(matches), (*warnings, *alike))
