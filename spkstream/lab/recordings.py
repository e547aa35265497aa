"""The training speech on disk as whole recordings with their words, each clean and through one random channel."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spkstream.audio import RATE
from spkstream.engine.model_files import write_arrays
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.pool import Pool, in_pieces
from spkstream.lab.speakers import Speaker, read_seconds, rng_for

_SPEAKER_SECONDS = 900
_RECORDING_SECONDS = 60
"""A longer recording is cut here, and so loses its text."""
_SAMPLED_SECONDS = 12
_RECORDINGS_A_VOICE = 12
_SPEAKERS_A_TASK = 10


class Recording(NamedTuple):
    samples: np.ndarray
    text: str


def _write(path: Path, recordings: Sequence[Recording]) -> None:
    texts = np.frombuffer(json.dumps([text for _, text in recordings]).encode(), np.uint8)
    audio = np.concatenate([np.zeros(0, np.int16), *(samples for samples, _ in recordings)])
    write_arrays(path, {"audio": audio, "ends": np.cumsum([r.samples.size for r in recordings]), "texts": texts})


def _read(path: Path) -> list[Recording]:
    with np.load(path) as archive:
        texts = json.loads(archive["texts"].tobytes())
        return [*map(Recording, np.split(archive["audio"], archive["ends"][:-1]), texts)]


@dataclass(frozen=True)
class Recordings(Excerpts):
    """It can stand in for `Excerpts`: a voice is then a speaker's recordings, as `voices` gives them."""

    def on_a_line(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`voices` has put some on a line already."""
        return samples

    def read(self, speakers: Sequence[Speaker], pool: Pool) -> float:
        self.folder.mkdir(exist_ok=True)
        pieces = in_pieces([*enumerate(speakers)], _SPEAKERS_A_TASK)
        return sum(pool.map(self._read_whole, pieces, "reading recordings"))

    def draw(self, pool: Pool) -> None:
        pieces = in_pieces(range(self.count), 4 * _SPEAKERS_A_TASK)
        for _ in pool.map(replace(self)._copy, pieces, "degrading recordings"):
            pass

    def _read_whole(self, speakers: Sequence[tuple[int, Speaker]]) -> float:
        for number, speaker in speakers:
            if not (path := self.folder / f"clean-{number}.npz").exists():
                found, left = [], _SPEAKER_SECONDS * RATE
                for utterance in sorted((u for session in speaker.sessions for u in session), key=lambda u: not u.text):
                    samples = read_seconds([utterance], _RECORDING_SECONDS)
                    found.append(Recording(samples, utterance.text * (samples.size < _RECORDING_SECONDS * RATE)))
                    if (left := left - samples.size) <= 0:
                        break
                _write(path, found)
        return sum(samples.size for number, _ in speakers for samples, _ in self.clean(number)) / RATE

    def _copy(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if not (path := self.folder / f"copies-{number}.npz").exists():
                rng, clean = rng_for(self.seed, "copies", number), self.clean(number) if self.recipe.degraded else []
                _write(path, [Recording(self.degrade(samples, rng), text) for samples, text in clean])

    def clean(self, number: int) -> list[Recording]:
        return _read(self.folder / f"clean-{number}.npz")

    def copies(self, number: int) -> list[Recording]:
        return _read(self.folder / f"copies-{number}.npz")

    def sample(self, most: int = 300) -> list[np.ndarray]:
        numbers = rng_for(self.seed, "sample").permutation(self.count)[:most]
        joined = (np.concatenate([samples for samples, _ in self.clean(number)[:8]]) for number in numbers)
        return [samples[: _SAMPLED_SECONDS * RATE].copy() for samples in joined if samples.size]

    @property
    def voice_count(self) -> int:
        return self.count

    def voices(self, most: int | None = None) -> Iterator[list[np.ndarray]]:
        """Some of each speaker's recordings: as they are, then degraded, then on an ordinary line.

        In every third voice the first and the last change places, so that a cohort has voices of both kinds.
        """
        for turn, number in enumerate(rng_for(self.seed, "order").permutation(self.count)[:most].tolist()):
            clean, copies = ([r.samples for r in found] for found in (self.clean(number), self.copies(number)))
            step, rng = len(clean) // _RECORDINGS_A_VOICE + 1, rng_for(self.seed, "lines", number)
            clean, copies = clean[::step], copies[::step]
            lined = [Excerpts.on_a_line(self, samples, rng) for samples in clean] if copies else []
            yield [*lined, *copies, *clean] if lined and turn % 3 == 2 else [*clean, *copies, *lined]
