"""Learning, for a scorer of statistics, the directions that tell words and channels apart but not voices."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from spkstream.acoustic.nap import Nap, fit_nap
from spkstream.engine.contracts import Corpus
from spkstream.engine.streams import Heard

_CHANNELS_WEIGHT = 2.2
"""Of all the shared channels, against all the excerpts."""


def fit_nuisance(
    corpus: Corpus, task: str, streams: Iterable[str], vectors: Callable[[str, np.ndarray], np.ndarray], rank: int
) -> dict[str, tuple[np.ndarray, Nap]]:
    """Return each stream's mean vector and projection. `vectors(stream, statistics)` gives a row for each recording.

    One voice's excerpts differ mostly by their words, which hides what a codec or a handset does alike to every voice.
    So the mean change of several voices through one channel counts too, and for more.
    """
    within, across = ({name: corpus.spill() for name in streams} for _ in range(2))
    sums, voices, excerpts, channels = dict.fromkeys(within, np.zeros(1)), 0, 0, 0

    def of(name: str, speech: Sequence[Heard]) -> np.ndarray:
        return vectors(name, np.stack([heard.statistics(name) for heard in speech]))

    for voice in corpus.voices(task):
        voices, excerpts = voices + 1, excerpts + len(voice)
        for name, spill in within.items():
            mean = (found := of(name, voice)).mean(axis=0)
            sums[name] = sums[name] + mean
            spill.append(found - mean)
    for before, after in corpus.channels(task):
        channels += 1
        for name, spill in across.items():
            spill.append((of(name, after) - of(name, before)).mean(axis=0, keepdims=True))
    weight = np.float32(np.sqrt(_CHANNELS_WEIGHT * excerpts / max(channels, 1)))

    def deviations(name: str) -> Iterator[np.ndarray]:
        yield from within[name].pieces()
        yield from (weight * piece for piece in across[name].pieces())

    return {
        name: ((sums[name] / voices).astype(np.float32), fit_nap(partial(deviations, name), rank, corpus.rng))
        for name in within
    }
