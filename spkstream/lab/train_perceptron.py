"""What the perceptron of the word check learns from: read speech, made to sound like prompted words on many lines.

Prompted words come one by one, and from any voice. So recordings are also cut into their words, with pauses put
between, and every copy has another speed and another channel.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.hmm.hangover import Hangover
from spkstream.acoustic.hmm.model import Hmm
from spkstream.audio.degrade import Degrader, change_speed, coloured_noise, to_floats, to_int16
from spkstream.engine.streams import Ear
from spkstream.frontend.settings import HOP

_SPEEDS = 0.86, 1.14
_CLEAN_SHARE = 0.15
_SHORTEST_FRAMES, _LONGEST_PAUSE_FRAMES, _WORDS_A_PIECE = 18, 45, 6
_FADE = np.linspace(0, 1, 2 * HOP, dtype=np.float32)


class Labelled(NamedTuple):
    samples: np.ndarray
    classes: np.ndarray
    """For each `HOP` of them."""


def words_apart(whole: Labelled, spans: Sequence[tuple[int, int]], rng: np.random.Generator) -> Labelled:
    """These spans of frames, each at a level of its own, with pauses around them and faint noise over all."""
    pauses = rng.integers(_LONGEST_PAUSE_FRAMES, size=len(spans) + 1)
    classes = np.zeros(pauses.sum() + sum(stop - start + 2 for start, stop in spans), np.int16)
    audio, at = np.zeros(classes.size * HOP, np.float32), pauses[0]
    for (start, stop), pause in zip(spans, pauses[1:], strict=True):
        word = to_floats(whole.samples[start * HOP : (stop + 2) * HOP]) * np.float32(rng.uniform(0.5, 1))
        word[: _FADE.size] *= _FADE
        word[-_FADE.size :] *= _FADE[::-1]
        audio[at * HOP :][: word.size], classes[at : at + stop - start] = word, whole.classes[start:stop]
        at += stop - start + 2 + pause
    noise = coloured_noise(audio.size, rng)
    return Labelled(to_int16(audio + noise * (audio.std() / noise.std() * 10 ** rng.uniform(-2.7, -1.4))), classes)


def labelled_frames(
    hmm: Hmm,
    ear: Ear,
    transcribed: Iterable[tuple[np.ndarray, Sequence[str], int]],
    degrade: Degrader | None,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rotated frames with their classes, from (samples, words, copies). `ear` is of no other use afterwards."""
    [(name, stream)] = ear.streams.items()
    Hangover(ear.front, [stream.recipe.features])
    for samples, words, copies in transcribed:
        heard, graph = ear.recording(samples), hmm.speller.sequence(words)
        if (path := hmm.align(hmm.rotate(heard.padded(name)), graph)) is None:
            continue
        whole, frames = Labelled(samples, np.zeros(samples.size // HOP + 1, np.int16)), heard.speech.frames
        whole.classes[frames], places = hmm.classes[path.states], graph.labels[path.nodes]
        spoken = (frames[places == place] for place in range(len(words)))
        spans = np.array([(found[0], found[-1] + 1) for found in spoken if found.size >= _SHORTEST_FRAMES])
        for copy in range(copies):
            pieces = [whole]
            if copy % 2 and len(spans):
                groups = np.array_split(rng.permutation(spans), -(-len(spans) // _WORDS_A_PIECE))
                pieces = [words_apart(whole, group.tolist(), rng) for group in groups]
            for audio, classes in pieces:
                audio = change_speed(audio, speed := rng.uniform(*_SPEEDS))
                heard = ear.recording(degrade(audio, rng) if degrade and rng.random() > _CLEAN_SHARE else audio)
                if heard.seconds:
                    rows = hmm.rotate(heard.padded(name))[:, : hmm.dimension].astype(np.float16)
                    yield rows, classes.take(np.rint(heard.speech.frames * speed).astype(int), mode="clip")
