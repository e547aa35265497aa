"""Groups of similar training voices, each group given one simulated channel."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from spkstream.audio import RATE
from spkstream.audio.degrade import KINDS, Kind, to_floats, to_int16
from spkstream.engine.streams import Ear, Heard
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.progress import progress

GROUP = 4
_SECONDS, _LEAST_SPEECH = 12, 3
_LEAST_VOICES, _MOST_VOICES = 60, 500
_CHANNELS_A_VOICE = 3
_SIMILAR = 0.2
"""A group comes from this share of the voices, around one of them."""
_DAMAGE: tuple[tuple[Kind, ...], ...] = (
    ("handset",),
    ("handset", "codec"),
    KINDS,
) * 2 + (
    ("codec",),
    ("noise",),
    ("room", "codec"),
)
"""Mostly one or two kinds at a time: together, noise would hide the rest."""


class SharedChannels:
    """There are none if the recipe degrades nothing, or the corpus has too few voices."""

    def __init__(self, excerpts: Excerpts, ear: Ear) -> None:
        self._excerpts, self._ear = excerpts, ear

    @cached_property
    def voices(self) -> list[Heard]:
        """A few seconds of each voice as recorded, at one level."""
        excerpts, found = self._excerpts, []
        wanted = excerpts.recipe.degraded and excerpts.recipe.shared_channels and self._ear.streams
        for voice in excerpts.voices(_MOST_VOICES) if wanted else ():
            audio = to_floats(np.concatenate([np.zeros(0, np.int16), *excerpts.undegraded(voice)])[: _SECONDS * RATE])
            if audio.any():
                found.append(self._ear.recording(to_int16(audio * (0.04 / audio.std()))))
        found = [heard for heard in found if heard.seconds >= _LEAST_SPEECH]
        return found if len(found) >= _LEAST_VOICES else []

    @cached_property
    def _similar(self) -> np.ndarray:
        """By how often they use each Gaussian."""
        counts = np.array([np.hstack([v.statistics(name)[:, -1] for name in self._ear.streams]) for v in self.voices])
        shares = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
        shares -= shares.mean(axis=0)
        return np.argsort(-shares @ shares.T, axis=1)[:, : round(_SIMILAR * len(shares))]

    def on_lines(self, rng: np.random.Generator) -> Iterator[Heard]:
        """Each of the `voices` on an ordinary line of its own."""
        return (self._ear.recording(self._excerpts.on_a_line(voice.samples, rng)) for voice in self.voices)

    def groups(self, task: str, rng: np.random.Generator, share: float = 1) -> Iterator[tuple[np.ndarray, list[Heard]]]:
        """Yield which `voices` each channel has, and their speech through it, for this share of the recipe's number."""
        excerpts = self._excerpts
        count = round(share * min(excerpts.recipe.shared_channels, _CHANNELS_A_VOICE * len(self.voices)))
        for number in progress(range(count), f"shared channels of {task}") if count else ():
            chosen = rng.choice(self._similar[rng.integers(len(self.voices))], GROUP, replace=False)
            parts, (lap, damage) = [self.voices[i].samples for i in chosen], divmod(number, len(_DAMAGE))
            samples = excerpts.degrade.only(_DAMAGE[damage])(np.concatenate(parts), rng)
            samples = excerpts.on_a_line(samples, rng) if lap % 2 else samples
            speech = [*map(self._ear.recording, np.split(samples, np.cumsum([part.size for part in parts[:-1]])))]
            if all(heard.seconds >= 1 for heard in speech):
                yield chosen, speech
