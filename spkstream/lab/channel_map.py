"""Learning how far a shared channel lifts a stranger's score, against the same two voices as recorded."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.nap import fit_nap
from spkstream.acoustic.packed import Packed, pack, pack_queries, product
from spkstream.decision.normalise import CHANNEL_SIZE, cohort_moments, normalise
from spkstream.engine.channels import UNITS, ChannelMap, cues
from spkstream.engine.contracts import Evidence, Scorer
from spkstream.engine.model import Member
from spkstream.engine.printer import voice_of
from spkstream.engine.streams import Ear, Heard
from spkstream.extras import require
from spkstream.frontend.settings import FRAMES_PER_SECOND
from spkstream.lab.shared_channels import GROUP, SharedChannels

_SHARE = 0.75
"""Of the recipe's shared channels. They are drawn afresh: the scorer has learned to ignore those it heard."""
_ENROLLED = 2
"""Of each group."""
_TEST_FRAMES = FRAMES_PER_SECOND * np.array([3, 6, 12])
_SEARCHED = 300
"""The directions, of those in which channels move embeddings most, among which the map's are sought."""
_LEAST_CHANNELS = CHANNEL_SIZE + 40
_LIKELIEST = 0.03
"""The share of strangers whose scores matter."""
_MOST_LIFT = 8
_OWN_WEIGHT = 4
_RECORDED, _LINE = -1, -2


class Side(NamedTuple):
    """Enrolments or tests, a row each."""

    vectors: Packed
    """Voiceprints, or the embeddings of tests, which have several lengths."""
    embeddings: Packed
    """Of the whole recordings."""
    moments: np.ndarray
    voice: np.ndarray
    channel: np.ndarray
    """A group's number, `_RECORDED` or `_LINE`."""


def _joined(parts: Iterable[Packed]) -> Packed:
    return Packed(*map(np.concatenate, zip(*parts, strict=True)))


def _side(rows: Sequence[tuple[Packed, Packed, np.ndarray, int, int]]) -> Side:
    vectors, embeddings, *rest = zip(*rows, strict=True)
    return Side(_joined(vectors), _joined(embeddings), *map(np.array, rest))


def _embedded(scorer: Scorer, speech: Sequence[Heard]) -> Packed:
    statistics = {name: np.sum([heard.statistics(name) for heard in speech], axis=0)[None] for name in scorer.streams}
    return pack_queries(scorer.embed(Evidence(np.array([sum(h.speech.frames.size for h in speech)]), statistics)))


def _play(member: Member, ear: Ear, shared: SharedChannels, rng: np.random.Generator) -> tuple[Side, Side]:
    """Enrol and test each voice as recorded, then on a line, then the groups."""
    scorer, settings, enrolments, tests = member.scorer, member.scorer.settings, [], []

    def moments(embedding: Packed) -> np.ndarray:
        others = np.sort(product(member.cohort, embedding))[:, :-1]  # The voice's own entry is left out.
        return cohort_moments(others, settings.normalise, settings.nearest)[0]

    def add(heard: Heard, number: int, channel: int, *, enrol: bool) -> None:
        test = _embedded(scorer, [heard.part(slice(_TEST_FRAMES[number % _TEST_FRAMES.size]))])
        tests.append((test, _embedded(scorer, [heard]), moments(test), number, channel))
        if enrol:
            vector = pack(scorer.enrol(voice := voice_of(ear, [heard]))[None])
            enrolments.append((vector, tests[-1][1], moments(_embedded(scorer, voice.used)), number, channel))

    for number, heard in enumerate(shared.voices):
        add(heard, number, _RECORDED, enrol=True)
    for number, heard in enumerate(shared.on_lines(rng)):
        add(heard, number, _LINE, enrol=True)
    for channel, (chosen, speech) in enumerate(shared.groups(f"the map of {member.name}", rng, _SHARE)):
        for place, (number, heard) in enumerate(zip(chosen.tolist(), speech, strict=True)):
            add(heard, number, channel, enrol=place < _ENROLLED)
    return _side(enrolments), _side(tests)


def fit_axes(ordinary: np.ndarray, groups: np.ndarray, voices: np.ndarray) -> np.ndarray:
    """The (size, CHANNEL_SIZE) directions that tell channels apart best, against what voices and words do within one.

    `ordinary` is (n, size), from clean speech and plain lines. `groups` is (channels, GROUP, size): its rows `voices`
    through each channel.
    """
    from scipy import linalg

    size, moved = ordinary.shape[1], (groups - ordinary[voices]).mean(axis=1)
    within = (groups - groups.mean(axis=1, keepdims=True)).reshape(-1, size)
    spread = (np.cov(ordinary.T) + within.T @ within / (len(groups) * (GROUP - 1))) / 2
    spread += 0.02 * np.trace(spread) / size * np.eye(size)
    return linalg.eigh(moved.T @ moved / len(moved), spread)[1][:, ::-1][:, :CHANNEL_SIZE]


def fit_lift(inputs: np.ndarray, lifts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The `hidden` and `output` of a `ChannelMap`, from rows of `cues`."""
    mean, scale = inputs.mean(axis=0), inputs.std(axis=0) + 1e-9
    network = require("sklearn.neural_network", extra="lab").MLPRegressor(
        hidden_layer_sizes=(UNITS,), alpha=0.1, batch_size=256, learning_rate_init=3e-3, max_iter=40, random_state=seed
    )
    with warnings.catch_warnings(action="ignore"):  # It is meant to stop early.
        network.fit((inputs - mean) / scale, lifts)
    weights = network.coefs_[0] / scale[:, None]
    hidden = np.vstack([weights, network.intercepts_[0] - mean @ weights])
    return hidden.astype(np.float32), np.append(network.coefs_[1], network.intercepts_[1]).astype(np.float32)


def _examples(scores: np.ndarray, enrolled: Side, tests: Side, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The test, the enrolment and the lift of each pair to learn from, given all the (tests, enrolments) scores."""
    as_recorded, strangers = scores[tests.voice[:, None], enrolled.voice], tests.voice[:, None] != enrolled.voice
    ordinary = enrolled.channel < 0
    both_ordinary = ordinary & (tests.channel < 0)[:, None]
    together = ~ordinary & (tests.channel[:, None] == enrolled.channel)
    # Picking by the sum of the two scores favours neither.
    likely = strangers & ~together & ((sums := scores + as_recorded) > np.quantile(sums, 1 - _LIKELIEST))
    pools = [likely & ~ordinary, likely & ordinary, likely & both_ordinary, likely & both_ordinary]
    # A voice shares its own microphone and colour with itself, and nothing is to be taken off for that.
    pools += [~strangers & ~together] * 2
    pairs = [rng.choice(np.flatnonzero(pool), np.count_nonzero(together) // 2) for pool in pools if pool.any()]
    pairs += [np.flatnonzero(together), *[np.flatnonzero(~strangers & both_ordinary)] * _OWN_WEIGHT]
    test, enrolment = np.divmod(np.concatenate(pairs), len(ordinary))
    return test, enrolment, np.minimum((scores - as_recorded)[test, enrolment], _MOST_LIFT) * strangers[test, enrolment]


def fit_channel_map(member: Member, ear: Ear, shared: SharedChannels, rng: np.random.Generator) -> ChannelMap | None:
    """None if the scorer has no normalised embedding, or there are too few channels."""
    scorer, method = member.scorer, member.scorer.settings.normalise
    is_large = scorer.print_size >= 2 * CHANNEL_SIZE and len(member.cohort.scales) > GROUP
    if not (scorer.embeds and method != "none" and is_large and shared.voices):
        return None
    (enrolled, tests), count = _play(member, ear, shared, rng), 2 * len(shared.voices)
    if (channels := (len(tests.voice) - count) // GROUP) < _LEAST_CHANNELS:
        return None

    def moves() -> Iterable[np.ndarray]:
        for rows in np.array_split(np.arange(count, len(tests.voice)), channels // 64 + 1):
            yield tests.embeddings.take(rows).unpack() - tests.embeddings.take(tests.voice[rows]).unpack()

    basis = fit_nap(moves, min(_SEARCHED, channels), rng).directions
    whole = product(basis, tests.embeddings).astype(np.float64)
    axes = fit_axes(whole[:count], whole[count:].reshape(channels, GROUP, -1), tests.voice[count:].reshape(-1, GROUP))
    directions = pack(axes.T @ basis.unpack())
    centre = product(directions, tests.embeddings.take(slice(count))).mean(axis=0)
    e = np.hstack([enrolled.moments, product(directions, enrolled.embeddings) - centre])
    t = np.hstack([tests.moments, product(directions, tests.vectors) - centre])

    scores = normalise(product(enrolled.vectors, tests.vectors), method, t, e[None])
    test, enrolment, lifts = _examples(scores, enrolled, tests, rng)
    return ChannelMap(directions, centre, *fit_lift(cues(t[test], e[enrolment]), lifts, int(rng.integers(2**31))))
