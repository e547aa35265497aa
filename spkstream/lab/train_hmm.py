"""Training what a stream may have beside its UBM: an HMM and its helpers, and a UBM pooled by gender."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

import numpy as np

from spkstream.acoustic import em
from spkstream.acoustic.gmm import Gmm
from spkstream.acoustic.hmm.channel import fit_channels
from spkstream.acoustic.hmm.languages import lexicon_for
from spkstream.acoustic.hmm.lexicon import Lexicon
from spkstream.acoustic.hmm.listening import lattice_statistics
from spkstream.acoustic.hmm.model import Hmm
from spkstream.acoustic.hmm.perceptron import fit_perceptron
from spkstream.acoustic.hmm.settings import HmmRecipe, Search
from spkstream.acoustic.hmm.training import Example, train_hmm
from spkstream.engine.contracts import Arrays
from spkstream.engine.streams import Ear, Stream
from spkstream.errors import TrainingError, WordsError
from spkstream.lab.progress import progress
from spkstream.lab.recordings import Recordings
from spkstream.lab.speakers import Speaker, degrader
from spkstream.lab.spill import Spill
from spkstream.lab.train_perceptron import labelled_frames

_LEAST_FRAMES = 1000
_SAMPLES_A_FRAME = 100
"""Of speech, pauses counted in."""
_CHANNEL_SPEAKERS, _CHANNEL_RECORDINGS, _CHANNEL_FRAMES, _CHANNEL_PIECES = 600, 5, 300, 5
_RELEVANCE = 8
_PERCEPTRON_SHARE = 4
"""It learns from up to this many times the speech that the Gaussians do."""
_TALKERS, _QUICK_CODECS = 64, ("ulaw", "alaw", "gsm")
_GENDER_ITERATIONS = 6


def _features(ear: Ear, samples: np.ndarray) -> np.ndarray:
    [name] = ear.streams
    return ear.recording(samples).features(name)


class _Transcript(NamedTuple):
    place: int
    """Among the speaker's recordings."""
    words: list[str]
    times: int


def even_shares(amounts: np.ndarray, most: float) -> np.ndarray:
    """The share to keep of each amount so that `most` is left in all. The largest are cut first, to one level."""
    rising = np.sort(amounts)
    level = ((most - np.cumsum(rising) + rising) / np.arange(rising.size, 0, -1)).max(initial=0)
    return np.minimum(level / np.maximum(amounts, 1e-9), 1)


def _transcripts(
    lexicon: Lexicon, recordings: Recordings, speakers: Sequence[Speaker], recipe: HmmRecipe, rng: np.random.Generator
) -> tuple[dict[int, list[_Transcript]], Counter[str]]:
    """The recordings to learn from, by speaker, and the causes for leaving others out.

    Strings of digits are all kept, since prompts depend on them.
    """
    unknown: Counter[str] = Counter()
    usable: dict[int, list[tuple[int, list[str], int]]] = {}
    for number, speaker in enumerate(speakers):
        found = recordings.clean(number) if any(u.text for s in speaker.sessions for u in s) else []
        for place, (samples, text) in enumerate(found):
            try:
                if words := lexicon.words(text):
                    usable.setdefault(number, []).append((place, words, samples.size))
            except WordsError as error:
                unknown[str(error)] += 1
    names = [speakers[number].name for number in usable]
    weights = [next((w for pattern, w in recipe.emphasis.items() if fnmatchcase(name, pattern)), 1.0) for name in names]
    amounts = np.array([sum(size for _, _, size in own) for own in usable.values()]) * weights / _SAMPLES_A_FRAME
    shares, chosen = even_shares(amounts, recipe.frames / (1 + bool(recordings.recipe.degraded))), {}
    for (number, own), weight, share in zip(usable.items(), weights, shares, strict=True):
        wanted = (max(weight, 1) if all(map(lexicon.is_digit, words)) else share * weight for _, words, _ in own)
        drawn = (_Transcript(*item[:2], int(times + rng.random())) for item, times in zip(own, wanted, strict=True))
        chosen[number] = [transcript for transcript in drawn if transcript.times]
    return chosen, unknown


def _examples(ear: Ear, recordings: Recordings, chosen: dict[int, list[_Transcript]]) -> Iterator[Example]:
    for number in progress([*chosen], "transcripts"):
        for found in filter(None, (recordings.clean(number), recordings.copies(number))):
            for place, words, times in chosen[number]:
                yield from [Example(_features(ear, found[place].samples), words)] * times


def _perceptron(
    hmm: Hmm,
    ear: Ear,
    recordings: Recordings,
    chosen: dict[int, list[_Transcript]],
    recipe: HmmRecipe,
    rng: np.random.Generator,
) -> Arrays:
    def transcribed() -> Iterator[tuple[np.ndarray, list[str], int]]:
        for number in progress([*chosen], "copies for the perceptron"):
            clean = recordings.clean(number)
            yield from ((clean[place].samples, words, copies * times) for place, words, times in chosen[number])

    corpus, copies = recordings.recipe, recipe.copies
    quick = corpus.model_copy(update={"codecs": [codec for codec in corpus.codecs if codec in _QUICK_CODECS]})
    degrade = degrader(quick, recordings.sample(_TALKERS), recordings.noises) if corpus.degraded else None
    labelled = labelled_frames(hmm, ear, transcribed(), degrade, rng)
    return fit_perceptron(labelled, hmm.classes.max() + 1, recipe.passes, rng, progress)


def _channels(hmm: Hmm, ear: Ear, recordings: Recordings, rank: int, rng: np.random.Generator) -> Arrays:
    """Learn from how short stretches of one speaker's speech differ, clean and degraded. No transcript is needed."""
    shape, search = hmm.codebooks.scales.shape, Search(tokens=1, lattice_beam=0, active=48)
    with closing(Spill(recordings.folder)) as residuals:
        for number in progress(rng.permutation(recordings.count)[:_CHANNEL_SPEAKERS].tolist(), "eigenchannels"):
            clean, copies, pieces = recordings.clean(number), recordings.copies(number), []
            chosen = rng.permutation(len(clean))[:_CHANNEL_RECORDINGS]
            for found in filter(None, (clean, copies)):
                rows = (hmm.rotate(_features(ear, found[i].samples)) for i in chosen)
                parts = (x[at : at + _CHANNEL_FRAMES] for x in rows for at in range(0, len(x) - 50, _CHANNEL_FRAMES))
                pieces += [lattice_statistics(hmm, search, part) for part in islice(parts, _CHANNEL_PIECES)]
            if len(pieces) > 1:
                statistics = np.reshape(pieces, (-1, *shape))
                whole = statistics.sum(axis=0)
                statistics[:, :, :-1] -= statistics[:, :, -1:] * (whole[:, :-1] / (whole[:, -1:] + _RELEVANCE))
                residuals.append(statistics.reshape(len(pieces), -1))
        values, scales = fit_channels(residuals.pieces, shape, rank * bool(residuals.rows), rng).directions
    return {"channels.values": values, "channels.scales": scales}


def with_hmm(
    stream: Stream,
    recipe: HmmRecipe,
    ear: Ear,
    recordings: Recordings,
    speakers: Sequence[Speaker],
    rng: np.random.Generator,
) -> Stream:
    """`ear` hears this stream alone, and is of no use afterwards."""
    lexicon = lexicon_for(recipe.language, recipe.lexicon)
    chosen, unknown = _transcripts(lexicon, recordings, speakers, recipe, rng)
    examples = [*_examples(ear, recordings, chosen)]
    why = f": for one, {unknown.most_common(1)[0][0]}" if unknown else ""
    if sum(len(example.features) for example in examples) < _LEAST_FRAMES:
        raise TrainingError(f"an HMM needs at least {_LEAST_FRAMES // 100} s of speech with a usable `text`{why}")
    if unknown:
        print(f"warning: {unknown.total()} recordings were left out{why}", file=sys.stderr)
    hmm = Hmm(recipe.language, arrays := train_hmm(recipe, lexicon, examples, rng, progress))
    del examples
    if recipe.channels:
        arrays = arrays | _channels(hmm, ear, recordings, recipe.channels, rng)
    more = recipe.model_copy(update={"frames": _PERCEPTRON_SHARE * recipe.frames})
    arrays = arrays | _perceptron(
        hmm, ear, recordings, _transcripts(lexicon, recordings, speakers, more, rng)[0], recipe, rng
    )
    return replace(stream, hmm_arrays=arrays)


def pooled_by_gender(
    stream: Stream, ear: Ear, recordings: Recordings, speakers: Sequence[Speaker], rng: np.random.Generator
) -> Stream:
    """Replace the UBM by two of half its size, one trained on women and one on men, side by side."""
    halves, size = [], stream.ubm.size
    for gender, count in ("f", size // 2), ("m", size - size // 2):
        if not (numbers := [n for n, speaker in enumerate(speakers) if speaker.gender.lower().startswith(gender)]):
            raise TrainingError(f"a UBM pooled by gender needs speakers whose `gender` is {gender}, and there are none")
        share, parts = recordings.recipe.frames // (2 * len(numbers)) + 1, []
        for number in progress(numbers, f"UBM of gender {gender}"):
            found, own = [*recordings.clean(number), *recordings.copies(number)], []
            for i in rng.permutation(len(found)):
                own.append(_features(ear, found[i].samples))
                if sum(map(len, own)) >= share:
                    break
            parts.append(np.concatenate(own)[:share])
        features, ubm = np.concatenate(parts), stream.ubm
        kept = np.argsort(-em.expect(ubm, [features]).counts, kind="stable")[:count]
        start = Gmm(ubm.weights[kept], ubm.means[kept], ubm.variances[kept])
        halves.append(next(islice(em.iterate(start, features), _GENDER_ITERATIONS - 1, None))[0])
    weights, means, variances = (
        np.concatenate([getattr(h, name) for h in halves]) for name in ("weights", "means", "variances")
    )
    return replace(stream, ubm=Gmm(weights / 2, means, variances))
