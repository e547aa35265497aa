"""Learning how much a shared channel lifts a stranger's score, from groups of voices that are given one."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import permutations

import numpy as np

from spkstream.acoustic.nap import fit_nap
from spkstream.acoustic.packed import Packed, pack, pack_queries, product
from spkstream.audio import RATE
from spkstream.audio.degrade import to_floats, to_int16
from spkstream.decision.normalise import CHANNEL_SIZE, cohort_moments, normalise
from spkstream.engine.channels import ChannelMap
from spkstream.engine.contracts import Evidence, Scorer, Voice
from spkstream.engine.model import Member
from spkstream.engine.streams import Ear, Heard
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.progress import progress
from spkstream.lab.spill import Spill

_GROUP = 4
_SECONDS = 12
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


def _embedded(scorer: Scorer, speech: Sequence[Heard]) -> np.ndarray:
    statistics = {name: np.stack([heard.statistics(name) for heard in speech]) for name in scorer.streams}
    return scorer.embed(Evidence(np.array([heard.speech.frames.size for heard in speech]), statistics))


def _strangers_scores(scorer: Scorer, cohort: Packed, speech: Sequence[Heard], embeddings: Packed) -> np.ndarray:
    """Each recording's normalised score on each one's voiceprint. These voices' own cohort entries are left out."""
    prints = pack(np.stack([scorer.enrol(Voice([heard], [heard].copy)) for heard in speech]))
    others, settings = np.sort(product(cohort, embeddings), axis=1)[:, :-1], scorer.settings
    moments = cohort_moments(others, settings.normalise, settings.nearest)
    return normalise(product(prints, embeddings), settings.normalise, moments, moments[None])


def fit_places(ordinary: np.ndarray, groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a (size, CHANNEL_SIZE) map, under which the inner product of two places is the lift of their score.

    `ordinary` is (n, size) from clean speech and plain lines, about its mean. `groups` is (channels, voices, size)
    about the same point, and `scores` is (channels, voices, voices).
    """
    from scipy import linalg, optimize

    count, voices, size = groups.shape
    within = (groups - groups.mean(axis=1, keepdims=True)).reshape(-1, size)
    # The directions that tell channels apart best, against what voices and words do within one channel.
    spread = ordinary.T @ ordinary / len(ordinary) + within.T @ within / (count * (voices - 1))
    spread += 1e-3 * np.trace(spread) / size * np.eye(size)
    rows = groups.reshape(-1, size)
    directions = linalg.eigh(rows.T @ rows / len(rows), spread)[1][:, ::-1][:, :CHANNEL_SIZE]
    places, (one, other) = groups @ directions, np.array([*permutations(range(voices), 2)]).T
    products = (places[:, one] * places[:, other]).reshape(-1, CHANNEL_SIZE)
    lifts = scores[:, one, other].ravel()
    weights = optimize.nnls(products - products.mean(axis=0), lifts - lifts.mean())[0]
    return directions * np.sqrt(weights)


def fit_channel_map(member: Member, ear: Ear, excerpts: Excerpts, rng: np.random.Generator) -> ChannelMap | None:
    """None if the scorer has no normalised embedding, the recipe no channels, or the corpus too few voices."""
    recipe, name, scorer, cohort = excerpts.recipe, member.name, member.scorer, member.cohort
    if not (scorer.embeds and scorer.settings.normalise != "none" and recipe.degraded and recipe.shared_channels):
        return None
    voices = [samples for samples in _levelled(excerpts) if ear.recording(samples).seconds]
    if min(len(voices), len(cohort.scales)) < _LEAST_VOICES:
        return None
    with closing(Spill(excerpts.folder)) as plain, closing(Spill(excerpts.folder)) as shared:
        for samples in voices:
            plain.append(_embedded(scorer, [*map(ear.recording, (samples, excerpts.on_a_line(samples, rng)))]))
        centre, scores = np.sum([piece.sum(axis=0) for piece in plain.pieces()], axis=0) / plain.rows, []
        for number in progress(range(min(recipe.shared_channels, 2 * len(voices))), f"shared channels of {name}"):
            group = [voices[i] for i in rng.choice(len(voices), _GROUP, replace=False)]
            samples = excerpts.degrade(np.concatenate(group), rng)
            samples = excerpts.on_a_line(samples, rng) if number % 2 else samples
            speech = [*map(ear.recording, np.split(samples, np.cumsum([part.size for part in group[:-1]])))]
            if all(heard.seconds for heard in speech):
                vectors = _embedded(scorer, speech)
                shared.append(vectors - centre)
                scores.append(_strangers_scores(scorer, cohort, speech, pack_queries(vectors)))
        if len(scores) < _LEAST_VOICES:
            return None
        basis = fit_nap(shared.pieces, min(_SEARCHED, len(scores) // 2), rng).directions.unpack()[:, : centre.size]
        ordinary = np.concatenate([(piece - centre) @ basis.T for piece in plain.pieces()])
        groups = np.concatenate([piece @ basis.T for piece in shared.pieces()]).reshape(len(scores), _GROUP, -1)
    found = fit_places(ordinary.astype(np.float64), groups.astype(np.float64), _CAUTION * np.array(scores))
    directions = pack(found.T @ basis)
    return ChannelMap(directions, product(directions, pack_queries(centre[None]))[0])
