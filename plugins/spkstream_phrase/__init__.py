"""`phrase`: a known text, forced through the speaker's HMM (SD) and the speaker-independent one (SI), with VTLN.

The raw score is LL = LL_SD - LL_SI, a frame, and the best warp `a` gives five more. Both models first move by the shift
that the line is likeliest to have caused. The words are checked by the SD Gaussians, the speaker's templates and the
HMM's perceptron together.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from spkstream.acoustic.hmm import templates
from spkstream.acoustic.hmm.codebooks import NOBODY, along, emissions, held
from spkstream.acoustic.hmm.graph import MOST_CELLS, Graph, Path, viterbi
from spkstream.acoustic.hmm.listening import lattice_statistics
from spkstream.acoustic.hmm.perceptron import STEP, Sounds, steps_of
from spkstream.acoustic.hmm.settings import Search
from spkstream.errors import WordsError
from spkstream.frontend.affine import Affine
from spkstream.frontend.vtln import WARPS, Vtln
from spkstream.plugin import Arrays, Heard, Judgement, PromptedScorer, Scorer, ScorerSettings, Stream, Voice, hookimpl

MOST_WORDS, _MOST_CHARACTERS = 60, 1000
_OWN_WORDS = 32
"""A voiceprint has shifts, then its enrolment's line, its templates, and the numbers of the enrolment's commonest
words, since recordings of those may exist.
"""
_WORD_UNIT, _LINE_UNIT = 2.0**-24, 2.0**-8
"""Keep those numbers exact, and small beside the shifts."""
_LINE_FRAMES = 4
"""In placing its line, speech of any length counts for this many frames, so that all places are on one scale."""
_LEVEL_RANK, _USUAL_LEVEL = 0.9, 1.2
"""The share of frames below the one that gives the level, and where it is put, in deviations above the mean."""
_LEAST_LIFT = -1.0
"""So that no filter, however unlike the enrolment's line, earns an impostor more than this."""
_FEWEST_FRAMES = 3
_MOST_COUNTED = 20
"""In a longer prompt, a word too many is a wrong one."""
_COPIES_IN_TEMPLATES = 0.3
_OVER_FRAMES = 30
_NO_DOUBT = 1e-6
_PROBE_EVERY = 4
"""The warp is chosen on one frame in this many."""


class PhraseSettings(ScorerSettings):
    streams: tuple[str]
    cohort: int = Field(29, ge=0, le=5000)
    normalise: Literal["none", "t-norm", "as-norm"] = "t-norm"
    adaptation: Literal["map", "mllr", "mllr+map"] = "mllr+map"
    relevance: float = Field(8, gt=0)
    line_trust: float = Field(0.04, ge=0)
    """What a frame counts for in finding the line's shift. With 0, the models do not move."""
    copies: float = Field(1.0, ge=0)
    """The weight, in a voiceprint, of degraded copies of the enrolment speech against the speech itself."""
    warps: tuple[float, ...] = Field(WARPS, min_length=1, max_length=64)
    fused: tuple[Literal["warped", "warp", "gain", "sd-gain", "si-gain", "held", "cosine", "line"], ...] = (
        "warped",
        "cosine",
        "line",
    )
    """The parts that calibration fuses with LL, by a linear SVM."""
    templates: float = Field(28, ge=0)
    """In the check of the words: nats for a unit of cosine with the speaker's templates, beside their Gaussians."""
    perceptron: float = Field(0.4, ge=0)
    """What the perceptron's log posteriors count for there."""
    word_penalty: float = Field(40, ge=0)
    """In nats: the cost of hearing one more word, so that a breath is not one."""
    doubt: float = Field(12, ge=0)
    """In nats: how much better than the prompt any string of rivals may fit."""
    digit_doubt: float = Field(50, ge=0)
    """The same for a prompt of digits alone, which sound less alike than words in general."""
    misfit: float = Field(8, gt=0)
    """In nats a frame: how much likelier than a word's own sounds the perceptron may find the likeliest of all."""


class Doubts(NamedTuple):
    """The first two are what the settings of their names limit."""

    doubt: float
    misfit: float
    after: int = 0
    """The frames that follow the last word."""


class _Aligned(NamedTuple):
    line: np.ndarray
    """The line's shift of the means."""
    statistics: np.ndarray
    """Without that shift."""
    path: Path | None
    """Under the SI model. Its likelihood is with that shift."""
    evidence: np.ndarray
    """Of the line, for `Channels`."""


class Phrase(PromptedScorer):
    Settings = PhraseSettings
    least_speech = 0.3
    parts: ClassVar[Mapping[str, bool]] = {
        "warped": True,  # LL(a)
        "warp": False,  # |1 - a|
        "gain": False,  # LL - LL(a)
        "sd-gain": False,  # LL_SD - LL_SD(a)
        "si-gain": False,  # LL_SI - LL_SI(a)
        "factor": False,  # a
        "held": True,  # LL, with the SI model's alignment and posteriors held for both
        "cosine": False,  # between the speaker's shifts and the phrase's own, on the Gaussians that the phrase has
        "line": False,  # the inner product of the two lines' factors: an odd line that is shared lifts any voice
    }

    def __init__(self, settings: PhraseSettings, streams: Mapping[str, Stream], arrays: Arrays) -> None:
        super().__init__(settings, streams, arrays)
        [(self._name, self._stream)] = streams.items()
        self.hmm, self._perceptron = self._stream.hmm, self._stream.hmm.perceptron
        self._sequence = lru_cache(256)(lambda words: self.hmm.speller.sequence(words, -settings.word_penalty))
        self._prompt = lru_cache(256)(lambda text: tuple(self.words(text)))
        self._is_digits = lru_cache(256)(lambda words: all(map(self.hmm.lexicon.is_digit, words)))
        self._loop = lru_cache(256)(lambda words: self.hmm.speller.loop(words, -settings.word_penalty))
        self._rivals = lru_cache(256)(self._find_rivals)
        self._line_end = self.hmm.row_size + self.hmm.channels.rank
        self._any_of = lru_cache(32)(lambda words, most: self.hmm.speller.any_of(words, most, -settings.word_penalty))

    @property
    def print_size(self) -> int:
        return self._line_end + templates.SIZE + _OWN_WORDS

    @property
    def fused(self) -> Sequence[str]:
        return self.settings.fused

    def words(self, text: str, *, limited: bool = True) -> list[str]:
        too_long = limited and len(text) > _MOST_CHARACTERS
        words = [] if too_long else self.hmm.lexicon.words(text)
        if too_long or (limited and len(words) > MOST_WORDS):
            raise WordsError(f"a text may have at most {MOST_WORDS} words and {_MOST_CHARACTERS} characters")
        if not words:
            raise WordsError("the text has no words")
        return words

    @cached_property
    def _level(self) -> tuple[np.ndarray, np.ndarray]:
        """What reads c0 from the stream's features, and what adds to it, in deviations. Zeros if it tells no level."""
        features, matrix = self._stream.recipe.features, self._stream.whitening.matrix
        reads, adds = (
            np.linalg.inv(matrix)[:, 0],
            matrix[0] * (not features.first_cepstrum and not features.remove_mean),
        )
        return reads / np.linalg.norm(reads), adds * np.linalg.norm(reads)

    def _levelled(self, features: np.ndarray) -> np.ndarray:
        """The features at the usual level of the training speech. A line's gain then neither helps nor harms."""
        (reads, adds), features = self._level, features.copy()
        if len(features):
            rank = int(_LEVEL_RANK * len(features))
            features[:, : adds.size] += (
                _USUAL_LEVEL - np.partition(features[:, : adds.size] @ reads, rank)[rank]
            ) * adds
        return features

    def _line(self, features: np.ndarray, graph: Graph | None) -> _Aligned:
        """With no graph that fits, the speech is decoded. The shift is too small to call for a second alignment."""
        hmm, statistics = self.hmm, np.zeros(self.hmm.row_size, np.float32)
        if path := graph and hmm.align(features, graph):
            before = along(hmm.codebooks, features, path.states, NOBODY, statistics)
        else:
            statistics = lattice_statistics(hmm, Search(), features)
        evidence = hmm.channels.evidence(statistics)
        line = hmm.channels.shift(hmm.channels.factors(evidence, self.settings.line_trust))
        if path:
            statistics[:] = 0
            gains = along(hmm.codebooks, features, path.states, line, statistics) - before
            path = path._replace(log_likelihood=path.log_likelihood + gains.sum())
        return _Aligned(line, hmm.channels.without(statistics, line), path, evidence)

    def _place(self, evidence: np.ndarray, frames: int) -> np.ndarray:
        return self.hmm.channels.factors(evidence, _LINE_FRAMES / max(frames, 1))

    def _known_words(self, heard: Heard) -> tuple[str, ...]:
        """Stored speech may have words that only another model knew. It then counts as having no text."""
        with suppress(WordsError):
            return tuple(self.words(heard.text, limited=False))
        return ()

    def _take(self, heard: Heard) -> tuple[np.ndarray, Graph | None]:
        words = self._known_words(heard)
        return self.hmm.rotate(self._levelled(heard.padded(self._name))), self._sequence(words) if words else None

    def _emissions(
        self, steps: np.ndarray, states: np.ndarray, shifts: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, Sounds]:
        """Those by which words are checked, from the `steps_of` rotated frames and a speaker's shifts and templates."""
        perceptron, settings = self._perceptron, self.settings
        scores = settings.templates * templates.likeness(perceptron, sounds := perceptron(steps), states, own)
        scores += settings.perceptron * templates.floored(perceptron, sounds, states)
        return held(scores, emissions(self.hmm.codebooks, steps, states, shifts), STEP), sounds

    def _templates(
        self, takes: Sequence[tuple[np.ndarray, Graph | None]], weights: Sequence[float], shifts: np.ndarray
    ) -> np.ndarray:
        usual, aligned = templates.templates_of(self._perceptron, ()), []
        for (features, graph), weight in zip(takes, weights, strict=True):
            if graph and 0 < len(features) * graph.nodes.size <= MOST_CELLS:
                scores, sounds = self._emissions(steps_of(features), graph.states, shifts, usual)
                if path := viterbi(graph, self.hmm.transitions, scores, len(features)):
                    aligned.append((sounds, path.states, weight))
        return templates.templates_of(self._perceptron, aligned)

    def enrol(self, voice: Voice) -> np.ndarray:
        hmm, settings = self.hmm, self.settings
        takes = [*map(self._take, voice.recordings)]
        copies = [*map(self._take, voice.copies)] if settings.copies else []
        clean, copied = [self._line(*take) for take in takes], (self._line(*take).statistics for take in copies)
        statistics = hmm.pooled((found.statistics for found in clean), copied, settings.copies)
        frames = sum(heard.speech.frames.size for heard in voice.recordings)
        place = _LINE_UNIT * self._place(np.sum([found.evidence for found in clean], axis=0), frames)
        own = Counter(word for heard in voice.recordings for word in self._known_words(heard)).most_common(_OWN_WORDS)
        numbers = np.zeros(_OWN_WORDS, np.float32)
        numbers[: len(own)] = [((hmm.lexicon.number(word) or 0) + 1) * _WORD_UNIT for word, _ in own]
        shifts = hmm.speaker(statistics, settings.adaptation, settings.relevance)
        said = self._templates(takes + copies, [1.0] * len(takes) + [_COPIES_IN_TEMPLATES] * len(copies), shifts)
        return np.concatenate([shifts, place, said, numbers], dtype=np.float32)

    def doubts(self, features: np.ndarray, text: str, voiceprint: np.ndarray) -> Doubts:
        """How far the speech is from the text, under the speaker's own model."""
        hmm, words, steps = self.hmm, self._prompt(text), self.hmm.rotate(self._levelled(steps_of(features)))
        graph, frames = self._sequence(words), len(features)
        rivals = self._loop(vocabulary := self._rivals(words, voiceprint[-_OWN_WORDS:].tobytes()))
        scores, sounds = self._emissions(steps, rivals.states, voiceprint, voiceprint[self._line_end : -_OWN_WORDS])
        best = partial(viterbi, transitions=hmm.transitions, scores=scores, frames=frames, among=rivals.states)
        if (forced := best(graph)) is None or (free := best(rivals)) is None:
            return Doubts(np.inf, np.inf)
        doubt = free.log_likelihood - forced.log_likelihood
        if doubt > _NO_DOUBT and len(words) < rivals.words_on(free) and len(words) <= _MOST_COUNTED:
            # A click or an "um" is no wrong word.
            doubt = (best(self._any_of(vocabulary, len(words))) or free).log_likelihood - forced.log_likelihood
        places, fits = graph.labels[forced.nodes] + 1, self._perceptron.along(sounds.posteriors, forced.states)
        misfits = -np.bincount(places, fits)[1:] / np.bincount(places)[1:]
        return Doubts(doubt, float(misfits.max()), frames - 1 - int(np.flatnonzero(places)[-1]))

    def _find_rivals(self, words: Sequence[str], enrolled: bytes) -> tuple[str, ...]:
        """What a recording for another prompt would hold: digits in place of digits, else the enrolled words."""
        lexicon, numbers = self.hmm.lexicon, np.frombuffer(enrolled, np.float32).tolist()
        others = {word for word in words if not lexicon.is_digit(word)}
        own = {lexicon.word(round(n / _WORD_UNIT) - 1) for n in numbers if n} if others else set()
        return tuple(sorted({*words, *own, *(() if {*words} <= others & own else lexicon.digits)}))

    def said(self, features: np.ndarray, text: str, voiceprint: np.ndarray, *, paused: bool = True) -> bool:
        doubt, misfit, after = self.doubts(features, text, voiceprint)
        if not paused and after < _OVER_FRAMES:
            return False
        limit = self.settings.digit_doubt if self._is_digits(self._prompt(text)) else self.settings.doubt
        return doubt <= limit + _NO_DOUBT and misfit <= self.settings.misfit

    @cached_property
    def _warps(self) -> tuple[Vtln, Affine]:
        vtln = Vtln(self._stream.recipe.features, self._stream.whitening, self.settings.warps)
        return vtln, Affine.side_by_side([warp.then(self.hmm.rotate) for warp in vtln.maps])

    def _cosines(self, statistics: np.ndarray, prints: np.ndarray) -> np.ndarray:
        """Speakers of one accent, microphone or way of saying a word all lie far from the SI model, and so gain much LL
        from each other's models. The cosine sees only which way they lie.
        """
        hmm, shape = self.hmm, self.hmm.codebooks.scales.shape
        rows = statistics.reshape(shape)
        books = np.flatnonzero((rows[:, -1].max(axis=1) > 0) & ~hmm.silent)
        found, shifts = rows[books], prints[:, : hmm.row_size].reshape(-1, *shape)[:, books]
        counts = found[:, -1:].copy()
        found[:, -1] = 0
        weighted, size = found / (counts + self.settings.relevance), found.size
        own = np.vdot(weighted, found / (counts + 1e-6))
        theirs = -2 * (shifts[:, :, -1:] * (counts / (counts + self.settings.relevance))).sum(axis=(1, 2, 3))
        return shifts.reshape(len(prints), size) @ weighted.ravel() / np.sqrt(own * theirs + 1e-9)

    def judge(self, features: np.ndarray, text: str, prints: np.ndarray) -> Judgement:
        features = self._levelled(features)
        hmm, frames, plain = self.hmm, len(features), self.hmm.rotate(features)
        graph = self._sequence(self._prompt(text)) if len(prints) else None
        line, statistics, independent, evidence = self._line(plain, graph)
        scores, embedding = np.zeros((len(prints), 1 + len(self.parts))), np.zeros(self.print_size, np.float32)
        embedding[: hmm.row_size] = statistics / max(frames, 1)
        if graph is None or frames < _FEWEST_FRAMES:
            return Judgement(scores, embedding)
        if independent is None:  # Too short for the text: take whatever fits.
            graph = self._loop(self._prompt(text))
            independent = hmm.align(plain, graph, line)

        def aligned(rows: np.ndarray, speaker: np.ndarray) -> tuple[float, np.ndarray]:
            path = hmm.align(rows, graph, speaker)
            assert path is not None
            return path.log_likelihood, path.states

        assert independent is not None
        (vtln, maps), si = self._warps, independent.log_likelihood
        probes, jacobians = maps(features[::_PROBE_EVERY]).reshape(-1, hmm.width), frames * vtln.log_determinants
        si_warped: dict[int, float] = {}
        for row, voiceprint in zip(scores, prints, strict=True):
            speaker = line + voiceprint[: hmm.row_size]
            sd, states = aligned(plain, speaker)
            fits = along(hmm.codebooks, probes, states[::_PROBE_EVERY].repeat(jacobians.size), speaker)
            best = int((fits.reshape(-1, jacobians.size).mean(axis=0) + vtln.log_determinants).argmax())
            if vtln.warps[best] == 1:
                sd_warped, si_warped[best] = sd, si
            else:
                warped = hmm.rotate(vtln.maps[best](features))
                sd_warped = aligned(warped, speaker)[0] + jacobians[best]
                if best not in si_warped:
                    si_warped[best] = aligned(warped, line)[0] + jacobians[best]
            ratio, warped_ratio = sd - si, sd_warped - si_warped[best]
            row[:6] = (
                np.array([ratio, warped_ratio, 0, ratio - warped_ratio, sd - sd_warped, si - si_warped[best]]) / frames
            )
            row[2], row[6], row[7] = abs(1 - vtln.warps[best]), vtln.warps[best], voiceprint @ embedding
        scores[:, 8] = self._cosines(statistics, prints)
        lifts = prints[:, hmm.row_size : self._line_end] @ self._place(evidence, frames) / _LINE_UNIT
        scores[:, 9] = np.maximum(lifts, _LEAST_LIFT)
        return Judgement(scores, embedding)


@hookimpl
def spkstream_register_scorers(register: Callable[[str, type[Scorer]], None]) -> None:
    register("phrase", Phrase)
