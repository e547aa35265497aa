"""The Python API."""

import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from spkstream.audio import RATE, Source, read_audio, read_blocks
from spkstream.decision.calibration import LEAST_SPEECH
from spkstream.decision.sequence import Thresholds
from spkstream.demo_clips import VOICES, clip
from spkstream.engine import result
from spkstream.engine.aside import Here, Side
from spkstream.engine.calls import POINT_FRAMES, Rules
from spkstream.engine.contracts import PromptedScorer
from spkstream.engine.enrolment import Enrolled, enrol
from spkstream.engine.faults import PluginError, report
from spkstream.engine.model import Member, Model
from spkstream.engine.patient import PatientPipeline
from spkstream.engine.pipeline import Pipeline
from spkstream.engine.policy import Policy
from spkstream.engine.prompted import Prompting, hangover_ear
from spkstream.engine.result import VOICE_CHANGED, CheckReport, Match, Result
from spkstream.engine.self_check import SelfCheck
from spkstream.engine.stream import CallStream
from spkstream.engine.trials import Test, TrialScorer
from spkstream.engine.voiceprint import Voiceprint
from spkstream.engine.voices import SecondVoices, Voices
from spkstream.engine.watch import MOST_MATCHES
from spkstream.errors import CallError, EnrolmentError, ModelError, SettingsError, WordsError
from spkstream.store import DecisionRecord, Store, clean_name

MOST_TOP = 1000


@dataclass(frozen=True)
class Identified:
    """`result.matches` has the voices above the threshold, best first; there may be none."""

    result: Result
    voices: int
    """How many were searched."""
    threshold: float
    fitted: bool
    """Whether the threshold comes from a fitted tail, the list being longer than calibration could measure."""

    def to_dict(self) -> dict[str, Any]:
        search = {"voices": self.voices, "threshold": self.threshold, "threshold_fitted": self.fitted}
        return self.result.to_dict() | search


class Engine:
    """Enrols and verifies speakers against one store with one model. It is safe to share between threads.

    `store`, `store_key` and `actor` are as for a `Store`. `model` is a model folder; by default `SPKSTREAM_MODEL`, or
    else the built-in one. `policy` is a `Policy`, or its settings as a dict. A method's `actor` is who the audit log
    names for that one request.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] | Model | None = None,
        policy: Policy | Mapping[str, Any] | None = None,
        *,
        store_key: str | os.PathLike[str] | None = None,
        actor: str | None = None,
    ) -> None:
        self.policy = Policy.parse(policy or {}, "policy")
        self.model = model if isinstance(model, Model) else Model(model)
        chosen = [member for member in self.model.members(self.policy.scorers) if not member.prompted]
        self._fused, self._needs_text = chosen or self.model.members(), not chosen
        searcher = [self.model.searcher.name] if self.model.searcher else []
        self._cascade = None
        if second := None if self.policy.scorers else self.model.cascade():
            margin = second[1].handover.margin(
                self.model.calibration(self._fused).impostors, self.policy.false_accept_rate
            )
            self._cascade = *second, margin
        if blind := [member for member in self._fused if member.simple and not member.scorer.settings.windows]:
            raise ModelError(f"{blind[0].label} was added as a second stage, and can decide only in the cascade")
        self.store = Store(store, store_key, actor=actor)
        self._second = SecondVoices(self.store, self.model, self._cascade[0]) if self._cascade else None
        self._voices = Voices(self.store, self.model, self.model.members([*(m.name for m in self._fused), *searcher]))
        share = self._cascade[1].handover.first_share if self._cascade else 1
        self._self_check = SelfCheck(self._voices, self._fused, share * self.policy.false_accept_rate)
        self._refreshing = threading.Lock()
        self._generation: int | None = None
        self._rules: Rules | None = None

    def close(self) -> None:
        with self.store:
            self._self_check.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def enroll(
        self,
        name: str,
        *audio: Source,
        sample_rate: int | None = None,
        channel: int | None = None,
        text: str | Sequence[str] = "",
        watchlist: str | None = None,
        force: bool = False,
        consent: str | None = None,
        legal_basis: str | None = None,
        actor: str | None = None,
    ) -> Enrolled:
        """Enrol a speaker, or add to their enrolment. `text` is the words of every recording, or of each in turn.

        Audio with two voices, or that is plainly another person, is refused unless `force` is set. `consent` records
        how the speaker agreed; for someone on a watchlist, `legal_basis` records why they need not.
        """
        texts = [text] * len(audio) if isinstance(text, str) else text
        if not audio or len(texts) != len(audio):
            raise EnrolmentError("give at least one recording, and either one text or one for each recording")
        if any(texts) and (prompted := self.model.prompted) and isinstance(prompted.scorer, PromptedScorer):
            for words in filter(str.strip, texts):
                prompted.scorer.words(words, limited=False)
        labels = ["the audio" if isinstance(source, np.ndarray) else str(source) for source in audio]
        blocks = [read_blocks(source, sample_rate=sample_rate, channel=channel) for source in audio]
        sources = [*zip(labels, blocks, texts, strict=True)]
        record = {"consent": consent, "legal_basis": legal_basis, "actor": actor}
        done = enrol(self._voices, self.policy, name, sources, watchlist=watchlist, force=force, **record)
        if self._second:
            self.build_voiceprints(done.name)
        return done

    def delete(self, name: str, *, actor: str | None = None) -> str:
        """Erase a speaker. Return their reference, by which the audit log proves the deletion."""
        return self.store.delete(name, actor)

    def build_voiceprints(self, name: str) -> Voiceprint:
        """Make and store all that a call without a text needs of a speaker, so that no claim waits for that."""
        found = self._voices.voiceprint(name)
        return self._second.join(found) if self._second else found

    def enroll_call(
        self,
        name: str,
        audio: np.ndarray,
        standing: Result | None,
        watchlist: str | None = None,
        *,
        consent: str | None = None,
        legal_basis: str | None = None,
        actor: str | None = None,
    ) -> Enrolled:
        """Enrol from a live call's recent 8 kHz audio. Adding to a known speaker needs the call's accept as them."""
        accepted = standing is not None and (standing.decision, standing.speaker) == ("accept", clean_name(name))
        if self.store.has(name) and not accepted:
            raise CallError(f"{name!r} is enrolled, so only a call that stands accepted as them can add to it")
        return self.enroll(
            name, audio, sample_rate=RATE, watchlist=watchlist, consent=consent, legal_basis=legal_basis, actor=actor
        )

    def verify(
        self,
        name: str,
        audio: Source,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        text: str | None = None,
        actor: str | None = None,
        attempt: bool = False,
        audit: bool = True,
    ) -> Result:
        """The final result that a live call with this audio, this claim and this text would get.

        With `attempt`, a reject or a change of voice counts among the speaker's failed attempts. Without `audit`, as
        for a trial on which nobody acts, the result is not logged and is no use of the speaker.
        """
        call = CallStream(self.pipeline(), self._voiceprint, name, RATE, text)
        for block in read_blocks(audio, sample_rate=sample_rate, channel=channel):
            call.push(block)
        final = call.finish()
        if audit:
            failed = final.decision == "reject" or final.reason == VOICE_CHANGED
            self._audit(final, source="verify", actor=actor, failed=attempt and failed)
        return final

    def _audit(self, found: Result, **fields: Any) -> None:
        self.store.note_decision(DecisionRecord.of(found, **fields))

    def identify(
        self,
        audio: Source,
        *,
        watchlist: str | None = None,
        top: int = MOST_MATCHES,
        sample_rate: int | None = None,
        channel: int | None = None,
        actor: str | None = None,
    ) -> Identified:
        """Search a watchlist, or every speaker, for the voice in the first 30 s of speech."""
        if not 1 <= top <= MOST_TOP:
            raise SettingsError(f"top must be from 1 to {MOST_TOP}, not {top}")
        watch = self._voices.watch([watchlist], self.policy.false_alarm_rate)
        scorer = TrialScorer(self.model, self.model.members([watch.scorer]), [], 0)
        test = Test(read_blocks(audio, sample_rate=sample_rate, channel=channel), np.zeros(0, np.int64))
        scored, seconds = scorer.first(test, POINT_FRAMES[-1])
        found = Result("undecided", result.TOO_LITTLE_SPEECH, speech_seconds=seconds, final=True, model=self.model.id)
        if seconds >= LEAST_SPEECH:
            matches: list[Match] = watch.matches(scored[watch.scorer], seconds, top)
            decision: result.Decision = "accept" if matches else "reject"
            best = matches[0].llr if matches else None
            found = replace(found, decision=decision, reason=None, llr=best, matches=tuple(matches))
        self._audit(found, source="identify", actor=actor)
        return Identified(found, watch.voices, watch.threshold, watch.fitted)

    def stream(
        self,
        claim: str | None = None,
        sample_rate: int = RATE,
        *,
        text: str | None = None,
        actor: str | None = None,
        call_id: str = "",
    ) -> CallStream:
        """Open a live call. The claim may also come later. With a `text`, the caller must say those words."""
        audit = partial(self._audit, source="stream", actor=actor, call=call_id or secrets.token_hex(8))
        return CallStream(self.pipeline(), self.voiceprint, claim, sample_rate, text, audit)

    def prompt(self) -> str:
        """Random digits for a caller to say, such as "4 0 7 7 1 9". Pass them as the call's `text`."""
        return " ".join(secrets.choice("0123456789") for _ in range(self.policy.prompt_digits))

    def voiceprint(self, name: str, text: str | None = None) -> Voiceprint:
        """Read a speaker's voiceprint for a live call, first rebuilding it if the model or a scorer is new.

        With a `text` it is for a call with that text, and a text that the model cannot check is an error.
        """
        found = self._voiceprint(name, text)
        return self._self_check.with_decoys(found) if self.policy.self_check and not text else found

    def _voiceprint(self, name: str, text: str | None) -> Voiceprint:
        if text is None:
            if self._needs_text:
                raise CallError(f"the scorer {(self.policy.scorers or ('',))[0]} needs the text that the caller says")
            return self.build_voiceprints(name)
        self._prompting.scorer.words(text)
        return self._prompted_voices.voiceprint(name)

    @cached_property
    def _prompted_voices(self) -> Voices:
        """These voiceprints are made at a speaker's first call with a text, so that other speakers pay nothing."""
        if not self.policy.prompts:
            raise SettingsError("calls cannot have a text, since the policy's `prompts` is off")
        if self.model.prompted is None:
            raise ModelError("this model cannot check words: add `phrase` to it with `spkstream train --extend`")
        return Voices(self.store, self.model, [self.model.prompted])

    @cached_property
    def _prompting(self) -> Prompting:
        voices = self._prompted_voices
        [member], calibration = voices.members, self.model.calibration([*voices.members])
        accept = calibration.impostors.threshold(self.policy.false_accept_rate)
        return Prompting(member, calibration, accept, lambda name: voices.voiceprint(name).prints[member.name])

    def self_check(self) -> CheckReport:
        """The false-accept rate that live calls have shown on this channel, and the threshold in force."""
        self._self_check.save()
        return self._self_check.report()

    def refresh(self) -> Rules:
        """Catch up with the store's watchlists and thresholds. Pipelines see the result at once."""
        with self._refreshing:
            calibration, watch = self.model.calibration(self._fused), self._rules and self._rules.watch
            if (generation := self.store.generation()) != self._generation:
                lists = [name for name, size in self.store.watchlists().items() if size]
                watch = self._voices.watch([*lists], self.policy.false_alarm_rate) if lists else None
            self._self_check.save()
            accept, version = self._self_check.threshold()
            first, second = Thresholds(accept, calibration.reject, calibration.change, version), None
            if self._cascade:
                _, cascade, margin = self._cascade
                first, fused = first._replace(accept=accept + margin, reject=cascade.reject), cascade.fused
                # A channel that lifts the first stage's impostors lifts the fused ones too.
                lift = accept - self._self_check.calibrated()
                accept = fused.impostors.threshold(self.policy.false_accept_rate) + lift
                second = Thresholds(accept, fused.reject, fused.change, version)
            self._rules = Rules(first, watch, second)
            self._generation = generation
            return self._rules

    @property
    def simple_members(self) -> list[Member]:
        """The scorers that a side pool must run."""
        return [member for member in (*self._fused, *(self._cascade[:1] if self._cascade else ())) if member.simple]

    def pipeline(self, capacity: int = 1, side: Side | None = None) -> Pipeline:
        """A pipeline for many calls. It never waits on the store: call `refresh` now and then, from another thread.

        With a `side` pool it never waits on a simple scorer either, and some results come from its `collect`.
        """
        first = self.refresh()
        members = self._voices.members if first.watch else self._fused
        calibration = self.model.calibration(self._fused)
        rules, note = lambda: self._rules or first, self._self_check.note
        kind, side = (PatientPipeline, side) if side else (Pipeline, Here(self.policy.side_seconds))
        return kind(
            self.model, members, calibration, rules, note, capacity, lambda: self._prompting, self._cascade, side
        )

    @cached_property
    def _rehearsals(self) -> list[Voiceprint]:
        printer = self._voices.printer
        heard = [printer.ear.recording(read_audio(clip(voice, "enrol"))) for voice in VOICES]
        prints = [printer.prints([recording]) for recording in heard]
        if self._second:
            try:
                for found, samples in zip(prints, (recording.samples for recording in heard), strict=True):
                    found |= self._second.printer.prints([self._second.printer.ear.recording(samples)])
            except PluginError as error:
                report(str(error))
        return [Voiceprint("", 0, found) for found in prints]

    def check(self) -> None:
        """Play a demo call through every scorer and stage that would decide calls, and raise if one fails."""
        samples = read_audio(clip(VOICES[0], "call"))
        if self._second:
            [member], printer = self._second.members, self._second.printer
            voiceprint = Voiceprint("", 0, printer.prints([heard := printer.ear.recording(samples)]))
            TrialScorer(self.model, [member], [voiceprint], 1).heard([heard], np.zeros(1, np.int64))
        call = CallStream(self.pipeline(), lambda *_: self.rehearsal_voiceprint(0), "", RATE)
        call.push(samples)
        if failure := call.finish().failure:
            raise PluginError(failure)

    def rehearsal_voiceprint(self, number: int) -> Voiceprint:
        """A throwaway speaker for load tests, with the voice of demo clip `number` modulo their count."""
        return replace(self._rehearsals[number % len(VOICES)], name=f"rehearsal {number}")

    def warm(self) -> None:
        """Compile or load every kernel, so that no live call waits for that."""
        pipeline, samples = self.pipeline(), read_audio(clip(VOICES[0], "call"))
        slot = pipeline.open(self.rehearsal_voiceprint(0))
        pipeline.push(np.array([slot]), np.array([0, samples.size]), samples)
        pipeline.finish([slot])
        if self.policy.prompts and (member := self.model.prompted) and isinstance(member.scorer, PromptedScorer):
            printer = self._prompted_voices.printer
            heard = printer.ear.recording(samples[: 4 * RATE])
            voiceprint, [stream] = printer.prints([heard])[member.name].values, member.scorer.streams
            hangover_ear(self.model, member)[0].recording(samples[:RATE])
            with suppress(WordsError):  # A lexicon may have no digits.
                member.scorer.said(heard.padded(stream), "1 2 3", voiceprint)
                member.scorer.judge(heard.padded(stream), "1 2 3", voiceprint[None])
