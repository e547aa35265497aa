"""Learning how much a shared channel lifts a stranger's score, from groups of voices that are given one."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import permutations

import numpy as np

from spkstream.acoustic.nap import fit_nap
from spkstream.acoustic.packed import pack, pack_queries, product
from spkstream.audio import RATE
from spkstream.audio.degrade import KINDS, Kind, to_floats, to_int16
from spkstream.decision.normalise import CHANNEL_SIZE, cohort_moments, normalise
from spkstream.engine.channels import ChannelMap, saturated
from spkstream.engine.contracts import Evidence, Voice
from spkstream.engine.model import Member
from spkstream.engine.streams import Ear, Heard
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.progress import progress
from spkstream.lab.spill import Spill

_GROUP = 4
_SECONDS, _LEAST_SECONDS = 12, 2
_MIXES: tuple[tuple[Kind, ...], ...] = ("handset",), ("handset", "codec"), ("noise",), ("room", "codec"), KINDS
"""Noise would drown what the other kinds add, if they never came without it."""
_LEAST_VOICES, _MOST_VOICES = 60, 400
_SEARCHED = 240
"""The directions, of those in which channels move embeddings most, among which the map's are sought."""
_CAUTION = 1.8
"""The mean lift is scaled up by this, since the impostors who pass are those whom a channel lifts most."""


def _levelled(excerpts: Excerpts) -> Iterator[np.ndarray]:
    for voice in excerpts.voices(_MOST_VOICES):
        audio = to_floats(np.concatenate([np.zeros(0, np.int16), *excerpts.undegraded(voice)])[: _SECONDS * RATE])
        if audio.any():
            yield to_int16(audio * (0.04 / audio.std()))


def _met(member: Member, speech: Iterable[Heard]) -> tuple[np.ndarray, np.ndarray]:
    """The recordings' embeddings, and each one's normalised score on each one's voiceprint."""
    scorer, settings, embeddings, prints = member.scorer, member.scorer.settings, [], []
    for heard in speech:
        statistics = {name: heard.statistics(name)[None] for name in scorer.streams}
        embeddings.append(scorer.embed(Evidence(np.array([heard.speech.frames.size]), statistics))[0])
        prints.append(scorer.enrol(Voice([heard], [heard].copy)))
    queries = pack_queries(vectors := np.stack(embeddings))
    others = np.sort(product(member.cohort, queries), axis=1)[:, :-1]  # The best is the voice's own entry.
    moments = cohort_moments(others, settings.normalise, settings.nearest)
    return vectors, normalise(product(pack(np.stack(prints)), queries), settings.normalise, moments, moments[None])


def fit_places(ordinary: np.ndarray, groups: np.ndarray, lifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (size, CHANNEL_SIZE) directions and their weights, so that two places' inner product is their lift.

    `ordinary` is (n, size) from plain lines, about its mean. `groups` is (channels, voices, size) about the same point,
    and `lifts` is (channels, voices, voices).
    """
    from scipy import linalg, optimize

    count, voices, size = groups.shape
    within = (groups - groups.mean(axis=1, keepdims=True)).reshape(-1, size)
    # The directions that tell channels apart best, against what voices and words do within one channel.
    spread = ordinary.T @ ordinary / len(ordinary) + within.T @ within / (count * (voices - 1))
    spread += 1e-3 * np.trace(spread) / size * np.eye(size)
    rows = groups.reshape(-1, size)
    directions = linalg.eigh(rows.T @ rows / len(rows), spread)[1][:, ::-1][:, :CHANNEL_SIZE]
    places, (one, other) = saturated(groups @ directions), np.array([*permutations(range(voices), 2)]).T
    products = (places[:, one] * places[:, other]).reshape(-1, CHANNEL_SIZE)
    return directions, np.sqrt(optimize.nnls(products, lifts[:, one, other].ravel())[0])


def fit_channel_map(member: Member, ear: Ear, excerpts: Excerpts, rng: np.random.Generator) -> ChannelMap | None:
    """None if the scorer has no normalised embedding, the recipe no channels, or the corpus too few voices."""
    recipe, scorer = excerpts.recipe, member.scorer
    if not (scorer.embeds and scorer.settings.normalise != "none" and recipe.degraded and recipe.shared_channels):
        return None
    voices = [samples for samples in _levelled(excerpts) if ear.recording(samples).seconds >= _LEAST_SECONDS]
    if min(len(voices), len(member.cohort.scales)) < _LEAST_VOICES:
        return None
    clean, _ = _met(member, map(ear.recording, voices))
    lined, plain = _met(member, (ear.recording(excerpts.on_a_line(samples, rng)) for samples in voices))
    centre, lifts = (clean.mean(axis=0) + lined.mean(axis=0)) / 2, []
    with closing(Spill(excerpts.folder)) as shared:
        for number in progress(range(min(recipe.shared_channels, 2 * len(voices))), f"channels of {member.name}"):
            chosen = rng.choice(len(voices), _GROUP, replace=False)
            group = [voices[i] for i in chosen]
            samples = excerpts.degrade.only(_MIXES[number % len(_MIXES)])(np.concatenate(group), rng)
            samples = excerpts.on_a_line(samples, rng) if number % 2 else samples
            speech = [*map(ear.recording, np.split(samples, np.cumsum([part.size for part in group[:-1]])))]
            if all(heard.seconds for heard in speech):
                vectors, scores = _met(member, speech)
                shared.append(vectors - centre)
                lifts.append(scores - plain[np.ix_(chosen, chosen)])
        if len(lifts) < _LEAST_VOICES:
            return None
        basis = fit_nap(shared.pieces, min(_SEARCHED, len(lifts) // 2), rng).directions.unpack()[:, : centre.size]
        groups = np.concatenate([piece @ basis.T for piece in shared.pieces()]).reshape(len(lifts), _GROUP, -1)
    ordinary = np.concatenate([(vectors - centre) @ basis.T for vectors in (clean, lined)])
    found, weights = fit_places(ordinary.astype(np.float64), groups.astype(np.float64), _CAUTION * np.array(lifts))
    directions = pack(found.T @ basis)
    return ChannelMap(directions, product(directions, pack_queries(centre[None]))[0], weights.astype(np.float32))
