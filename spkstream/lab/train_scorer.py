"""Training one scorer on the excerpts: its own arrays, its cohort, and its channel map."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

import numpy as np

from spkstream.acoustic.packed import pack, to_nibbles
from spkstream.engine.contracts import Arrays, Corpus, Scorer, ScorerSettings
from spkstream.engine.faults import checked
from spkstream.engine.model import make_member
from spkstream.engine.printer import voice_of
from spkstream.engine.streams import Ear, Heard
from spkstream.lab.channel_map import fit_channel_map
from spkstream.lab.excerpts import Excerpts
from spkstream.lab.progress import progress
from spkstream.lab.shared_channels import SharedChannels
from spkstream.lab.speakers import rng_for
from spkstream.lab.spill import Spill

_COHORT_SECONDS = 30
_LONG = 10_000
"""A searcher's cohort of voiceprints as long as this is kept in four bits."""


class _Corpus:
    """The excerpts as one scorer's `train` sees them."""

    def __init__(self, excerpts: Excerpts, ear: Ear, rng: np.random.Generator, stack: ExitStack) -> None:
        self._excerpts, self._ear, self.rng, self._stack = excerpts, ear, rng, stack
        self.shared = SharedChannels(excerpts, ear)

    def voices(self, task: str, most: int | None = None) -> Iterator[list[Heard]]:
        count = min(self._excerpts.voice_count, most or self._excerpts.voice_count)
        for voice in progress(self._excerpts.voices(count), task, count):
            if spoken := [heard for heard in map(self._ear.recording, voice) if heard.seconds]:
                yield spoken

    def channels(self, task: str) -> Iterator[tuple[list[Heard], list[Heard]]]:
        for chosen, speech in self.shared.groups(task, self.rng):
            yield [self.shared.voices[i] for i in chosen], speech

    def spill(self) -> Spill:
        return self._stack.enter_context(closing(Spill(self._excerpts.folder)))

    def cohort(self, name: str, size: int) -> Iterator[list[Heard]]:
        """Voices as they would enrol: some clean speech of each, on a telephone line."""
        for voice in self.voices(f"cohort of {name}", size) if size else ():
            enough = int(np.searchsorted(np.cumsum([heard.seconds for heard in voice]), _COHORT_SECONDS)) + 1
            clean = self._excerpts.undegraded(voice)[:enough]
            yield [self._ear.recording(self._excerpts.on_a_line(heard.samples, self.rng)) for heard in clean]


def train_with_cohort(
    kind: type[Scorer], settings: ScorerSettings, ear: Ear, corpus: Corpus, cohort: Iterable[list[Heard]]
) -> Arrays:
    """The arrays that `make_member` takes."""
    arrays = kind.train(settings, ear.streams, corpus)
    scorer = kind(settings, ear.streams, arrays)
    prints = [checked(scorer.enrol(voice_of(ear, voice)), (scorer.print_size,)) for voice in cohort]
    packed = pack(np.reshape(prints, (len(prints), scorer.print_size)))
    values, scales = (
        to_nibbles(packed) if kind.embeds and not kind.tally_size and scorer.print_size >= _LONG else packed
    )
    return arrays | {"cohort.values": values, "cohort.scales": scales}


def train_scorer(name: str, kind: type[Scorer], settings: ScorerSettings, ear: Ear, excerpts: Excerpts) -> Arrays:
    with ExitStack() as stack:
        corpus = _Corpus(excerpts, ear, rng_for(excerpts.seed, name), stack)
        arrays = train_with_cohort(kind, settings, ear, corpus, corpus.cohort(name, settings.cohort))
    channels = fit_channel_map(
        make_member(name, kind, settings, ear.streams, dict(arrays)), ear, corpus.shared, corpus.rng
    )
    return arrays | (channels.to_arrays() if channels else {})
