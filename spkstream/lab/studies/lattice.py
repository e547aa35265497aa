"""The syllable-lattice paper's experiments. As there, scores are raw, on the HMM's own Gaussians."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from spkstream.acoustic.hmm.codebooks import NOBODY
from spkstream.acoustic.hmm.lattice import best_path, fewest_errors, rescore
from spkstream.acoustic.hmm.listening import decode, lattice_statistics
from spkstream.acoustic.hmm.model import Hmm
from spkstream.acoustic.hmm.settings import Search
from spkstream.audio import RATE
from spkstream.engine.contracts import Voice
from spkstream.engine.model import Member, Model
from spkstream.engine.streams import Heard
from spkstream.errors import TrainingError, WordsError
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.progress import progress
from spkstream.lab.speakers import Speaker, read_seconds, rng_for
from spkstream.lab.studies.output import StudyOutput, eer_percent, split_scores

T = TypeVar("T")

ADAPTATIONS = ("map", "mllr", "mllr+map", "lat-map", "lat-mllr", "lat-mllr+map", "supervised map")
_PAPERS = "lat-mllr+map"
_TOKENS = (1, 2, 3, 4)
_MOST_IMPOSTORS = 20
_SENTENCE_SECONDS = 20
"""Of each speaker's speech for the syllable error rates."""
_LONGEST_SECONDS = 60


class Protocol(NamedTuple):
    enrolment_seconds: float = 30
    test_seconds: float = 2
    tests: int = 12
    seed: int = 0


@dataclass
class _Person:
    gender: str
    enrolment: list[Heard]
    """Empty if they have too little speech; they are then only an impostor."""
    tests: list[Heard]
    sentences: list[Heard]
    across_sessions: bool


def _with_hmm(folder: Path, work: Callable[..., T], items: Sequence[tuple]) -> list[T]:
    [stream, *_] = Model(folder).member("lattice").scorer.streams.values()
    return [work(stream.hmm, *item) for item in items]


def _adapt(
    search: Search,
    adaptations: Sequence[str],
    relevance: float,
    hmm: Hmm,
    recordings: Sequence[tuple[np.ndarray, list[str]]],
) -> dict[str, np.ndarray]:
    """Supervised MAP decodes a recording that has no usable words."""
    sums = np.zeros((3, hmm.row_size), np.float32)
    for features, words in recordings:
        supervised = words and "supervised map" in adaptations
        path = hmm.align(features, hmm.speller.sequence(words)) if supervised else None
        arcs = decode(hmm, search, features)
        best, whole = (lattice_statistics(hmm, search, features, found) for found in (best_path(arcs), arcs))
        sums += [best, whole, hmm.statistics(features, path.states) if path else best]
    return {
        name: hmm.speaker(sums[name.startswith("lat-") + 2 * name.startswith("supervised")], name, relevance)
        for name in adaptations
    }


def _score(
    search: Search, speakers: dict[str, np.ndarray], hmm: Hmm, features: np.ndarray, claims: np.ndarray
) -> dict[tuple[str, bool], np.ndarray]:
    arcs, found = decode(hmm, search, features), {}
    for whole, scored in (True, arcs), (False, best_path(arcs)):
        model = hmm.codebooks, hmm.inventory, scored, features, search.acoustic_scale
        for name, rows in speakers.items():
            found[name, whole] = rescore(*model, rows, claims, NOBODY) / arcs["end"][-1] if arcs.size else 0.0 * claims
    return found


def _count_errors(
    search: Search, hmm: Hmm, features: np.ndarray, reference: np.ndarray, speaker: np.ndarray | None
) -> np.ndarray:
    arcs = decode(hmm, search, features, NOBODY if speaker is None else speaker)
    best, oracle = fewest_errors(best_path(arcs), reference), fewest_errors(arcs, reference)
    return np.array([best, oracle, arcs.size, reference.size])


class _Study:
    def __init__(self, model: Model, speakers: Sequence[Speaker], protocol: Protocol, pool: Pool) -> None:
        member, self._folder, self._pool = model.member("lattice"), model.folder, pool
        [(self._name, stream), *_], self._settings = member.scorer.streams.items(), member.scorer.settings
        self._hmm, self._protocol, self.search = stream.hmm, protocol, self._settings.search
        self._labels = {syllable: label for label, syllable in enumerate(self._hmm.syllables)}
        self.gmm = model.member("gmm-ubm") if "gmm-ubm" in model.recipe.scorers else None
        self._ear = model.ear(filter(None, [member, self.gmm]))
        self.people = [self._person(speaker) for speaker in progress(speakers, "reading speakers")]
        self.enrolled = [person for person in self.people if person.enrolment]
        self._trials = [*self._claims()]
        self.is_target = np.array([self.enrolled[i] is person for person, _, claims in self._trials for i in claims])
        if self.is_target.all() or not self.is_target.any():
            raise TrainingError(
                f"the study needs two speakers, one with over {protocol.enrolment_seconds:g} s of audio"
            )

    def _person(self, speaker: Speaker) -> _Person:
        """Enrol on the largest session. Test on another, if it is long enough; otherwise on the rest of that one."""
        protocol, (first, *others) = self._protocol, speaker.sessions
        unused = sorted(first, key=lambda utterance: not utterance.text)
        enrolment: list[tuple[np.ndarray, str]] = []
        while unused and sum(samples.size for samples, _ in enrolment) < protocol.enrolment_seconds * RATE:
            enrolment.append((read_seconds(unused[:1], _LONGEST_SECONDS), unused.pop(0).text))
        later = [utterance for session in others for utterance in session]
        if sum(samples.size for samples, _ in enrolment) < protocol.enrolment_seconds * RATE:
            unused, enrolment = [*first], []
        across = len(later) > 1 or (bool(later) and not unused)
        source, size = later if across else unused, round(protocol.test_seconds * RATE)
        audio = read_seconds(source, protocol.tests * protocol.test_seconds)
        tests = (self._ear.recording(audio[at : at + size]) for at in range(0, audio.size - size + 1, size))
        sentences: list[Heard] = []
        for utterance in (utterance for utterance in source if self._words(utterance.text)):
            sentences.append(self._ear.recording(read_seconds([utterance], _LONGEST_SECONDS), utterance.text))
            if sum(heard.seconds for heard in sentences) >= _SENTENCE_SECONDS:
                break
        heard = [self._ear.recording(*found) for found in enrolment]
        spoken = [test for test in tests if test.seconds >= protocol.test_seconds / 4]
        return _Person(speaker.gender, [found for found in heard if found.seconds], spoken, sentences, across)

    def _claims(self) -> Iterator[tuple[_Person, Heard, np.ndarray]]:
        rng = rng_for(self._protocol.seed, "claims")
        for person in self.people:
            own = [i for i, other in enumerate(self.enrolled) if other is person]
            others = [i for i in range(len(self.enrolled)) if i not in own]
            others = [i for i in others if self.enrolled[i].gender == person.gender] or others
            for test in person.tests:
                yield person, test, np.array([*own, *rng.permutation(others)[:_MOST_IMPOSTORS]], np.int64)

    def _words(self, text: str) -> list[str]:
        with suppress(WordsError):
            return self._hmm.lexicon.words(text)
        return []

    def _features(self, heard: Heard) -> np.ndarray:
        return self._hmm.rotate(heard.padded(self._name))

    def _map(self, work: Callable[..., T], items: Sequence[tuple], task: str) -> list[T]:
        pieces = in_pieces(items, len(items) // self._pool.jobs + 1)
        done = self._pool.map(partial(_with_hmm, self._folder, work), pieces, task)
        return [found for piece in done for found in piece]

    def speakers(self, search: Search, adaptations: Sequence[str]) -> dict[str, np.ndarray]:
        """By adaptation, each enrolled person's row."""
        enrolments = [
            ([(self._features(heard), self._words(heard.text)) for heard in person.enrolment],)
            for person in self.enrolled
        ]
        rows = self._map(partial(_adapt, search, adaptations, self._settings.relevance), enrolments, "adapting")
        return {name: np.array([found[name] for found in rows]) for name in adaptations}

    def scores(self, search: Search, speakers: dict[str, np.ndarray]) -> dict[tuple[str, bool], np.ndarray]:
        """Each trial's log ratio a frame, by adaptation and by whether the whole lattice is scored."""
        tests = [(self._features(test), claims) for _, test, claims in self._trials]
        ratios = self._map(partial(_score, search, speakers), tests, "scoring")
        return {key: np.concatenate([found[key] for found in ratios]) for key in ratios[0]}

    def errors(self, search: Search, speakers: np.ndarray | None = None) -> tuple[float, float, float]:
        """The syllable error rate, the lattice's, and its arcs a spoken syllable; under each speaker's own row."""
        sentences = [
            (self._features(heard), self._reference(heard.text), None if speakers is None else speakers[number])
            for number, person in enumerate(self.enrolled)
            for heard in person.sentences
        ]
        counts = sum(self._map(partial(_count_errors, search), sentences, "counting errors"), np.zeros(4))
        best, oracle, density = counts[:3] / (counts[3] or np.nan)
        return 100 * best, 100 * oracle, density

    def _reference(self, text: str) -> np.ndarray:
        spoken = (s for word in self._words(text) for s in self._hmm.lexicon.pronunciations(word)[0])
        units = (unit for s in spoken for unit in ([s] if s in self._labels else [(phone,) for phone in s]))
        return np.array([self._labels.get(unit, -2) for unit in units])

    def gmm_scores(self, member: Member) -> np.ndarray:
        voices = (Voice(person.enrolment, list) for person in self.enrolled)
        prints, listener = np.array([*map(member.scorer.enrol, voices)], np.float32), member.scorer.listener()
        tallies = ((test, listener.hear(test, test.run(), prints, claims[None])) for _, test, claims in self._trials)
        return np.concatenate([member.scorer.score(found, np.array([t.speech.frames.size]))[0] for t, found in tallies])


def run(model: Model, speakers: Sequence[Speaker], protocol: Protocol, folder: Path, pool: Pool) -> str:
    """Write the study, and return its report."""
    out = StudyOutput(folder, "Syllable-lattice rescoring")
    study = _Study(model, speakers, protocol, pool)
    search, is_target = study.search, study.is_target
    across = sum(person.across_sessions for person in study.enrolled)
    out.note(
        f"Model {model.id}. {len(study.enrolled)} speakers enrolled on {protocol.enrolment_seconds:g} s, {across} of "
        f"them tested on another session. {is_target.sum()} target and {(~is_target).sum()} non-target trials of "
        f"{protocol.test_seconds:g} s. Rates are in percent; SER is the syllable error rate."
    )
    adapted = study.speakers(search, ADAPTATIONS)
    scores = study.scores(search, adapted)
    rows: list[Sequence[object]] = [("none", None, None, study.errors(search)[0])]
    for name in ADAPTATIONS:
        eers = (eer_percent(scores[name, whole], is_target) for whole in (False, True))
        rows.append((name, *eers, study.errors(search, adapted[name])[0]))
    out.table("adaptations", "Adaptations", ("Adaptation", "EER, 1-best", "EER, lattice", "SER"), rows)

    rows = []
    for tokens in _TOKENS:
        other = search.model_copy(update={"tokens": tokens})
        found = scores if other == search else study.scores(other, study.speakers(other, [_PAPERS]))
        rows.append((tokens, eer_percent(found[_PAPERS, True], is_target), *study.errors(other)))
    headings = "Tokens", f"EER, {_PAPERS}", "SER", "Lattice error rate", "Arcs a spoken syllable"
    out.table("tokens", "Tokens a state", headings, rows)

    systems = {"1-best, mllr": scores["mllr", False], f"lattice, {_PAPERS}": (lattice := scores[_PAPERS, True])}
    if study.gmm:
        systems["gmm-ubm"] = gmm = study.gmm_scores(study.gmm)
        systems["fused"] = (expit(lattice) + expit(gmm)) / 2
    eer_rows = [(name, eer_percent(found, is_target)) for name, found in systems.items()]
    out.table("fusion", "Fusion, with equal weights", ("System", "EER"), eer_rows)
    out.det("det", "With 95 % boxes", {name: split_scores(found, is_target) for name, found in systems.items()})
    return out.text
