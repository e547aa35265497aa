"""The training speech on disk: each speaker's audio, and excerpts of it at each speed, clean and degraded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from spkstream.audio import RATE
from spkstream.audio.degrade import Degrader, change_speed, line
from spkstream.engine.model_files import write_arrays
from spkstream.engine.recipe import CorpusRecipe
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.speakers import Speaker, degrader, read_seconds, rng_for
from spkstream.lab.utterance import Utterance

T = TypeVar("T")
_MOST_SESSIONS = 4
_EXCERPT = 6 * RATE
_SAMPLED_SPEAKERS = 300
_SAMPLED_SECONDS = 12
_TALKERS = 64
_SPEAKERS_A_TASK = 20


def _read(path: Path) -> list[np.ndarray]:
    with np.load(path) as archive:
        return [archive[name] for name in archive.files]


def _write(path: Path, recordings: Sequence[np.ndarray]) -> None:
    write_arrays(path, {f"{number:05}": samples for number, samples in enumerate(recordings)})


@dataclass(frozen=True)
class Excerpts:
    """A file appears whole or not at all, so work that was cut short goes on where it stopped."""

    folder: Path
    recipe: CorpusRecipe
    seed: int
    count: int
    """Of speakers."""
    noises: Sequence[Utterance]

    def read(self, speakers: Sequence[Speaker], pool: Pool) -> float:
        """Decode the speakers' audio. Return how many seconds there are."""
        return sum(pool.map(self._decode, in_pieces([*enumerate(speakers)], _SPEAKERS_A_TASK), "reading audio"))

    def draw(self, pool: Pool) -> None:
        bare = Excerpts(self.folder, self.recipe, self.seed, self.count, self.noises)  # With nothing cached to send.
        for _ in pool.map(bare._draw, in_pieces(range(self.count), _SPEAKERS_A_TASK), "degrading excerpts"):
            pass

    def _decode(self, speakers: Sequence[tuple[int, Speaker]]) -> float:
        for number, speaker in speakers:
            if not (path := self.folder / f"speaker-{number}.npz").exists():
                sessions = speaker.sessions[:_MOST_SESSIONS]
                _write(path, [read_seconds(session, self.recipe.seconds / len(sessions)) for session in sessions])
        return sum(session.size for number, _ in speakers for session in self._sessions(number)) / RATE

    def _sessions(self, number: int) -> list[np.ndarray]:
        return _read(self.folder / f"speaker-{number}.npz")

    def sample(self, most: int = _SAMPLED_SPEAKERS) -> list[np.ndarray]:
        """A few seconds from each of some speakers."""
        rng, found = rng_for(self.seed, "sample"), []
        for number in rng.permutation(self.count)[:most]:
            session, size = self._sessions(number)[0], _SAMPLED_SECONDS * RATE * max(_TALKERS // self.count, 1)
            found.append(session[rng.integers(max(session.size - size, 0) + 1) :][:size].copy())
        return [samples for samples in found if samples.size]

    @cached_property
    def degrade(self) -> Degrader:
        return degrader(self.recipe, self.sample(_TALKERS), self.noises)

    def _draw(self, numbers: Sequence[int]) -> None:
        recipe = self.recipe
        for number, speed in ((number, speed) for number in numbers for speed in recipe.speeds):
            if (path := self.folder / f"voice-{number}-{speed}.npz").exists():
                continue
            rng, clean = rng_for(self.seed, number, speed), []
            for session in (change_speed(session, speed) for session in self._sessions(number) if session.size):
                clean += np.array_split(session, max(round(session.size / _EXCERPT), 1))[: recipe.examples]
            copies = round(len(clean) * recipe.degraded / (1 - recipe.degraded))
            _write(path, clean + [self._another(clean[n % len(clean)], n // len(clean), rng) for n in range(copies)])

    def _another(self, samples: np.ndarray, lap: int, rng: np.random.Generator) -> np.ndarray:
        """Of every three copies, one is degraded and on a line, one only on a line, and one only degraded."""
        samples = samples if lap % 3 == 1 else self.degrade(samples, rng)
        return samples if lap % 3 == 2 else self.on_a_line(samples, rng)

    def on_a_line(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Real enrolments and calls all share the telephone band, so that sharing it must not look like a match."""
        return line(samples, rng) if self.recipe.degraded and "handset" in self.recipe.damage else samples

    def undegraded(self, voice: Sequence[T]) -> Sequence[T]:
        """Those of a voice's excerpts that are not degraded copies."""
        return voice[: max(round(len(voice) * (1 - self.recipe.degraded)), 1)]

    @property
    def voice_count(self) -> int:
        return self.count * len(self.recipe.speeds)

    def voices(self, most: int | None = None) -> Iterator[list[np.ndarray]]:
        """Each voice's excerpts, the clean ones first. Speakers come in a fixed random order, a speed at a time."""
        order, speeds = rng_for(self.seed, "order").permutation(self.count), self.recipe.speeds
        for turn in range(min(self.voice_count, most or self.voice_count)):
            lap, place = divmod(turn, self.count)
            yield _read(self.folder / f"voice-{order[place]}-{speeds[lap]}.npz")
