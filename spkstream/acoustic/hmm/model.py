"""A trained HMM with its lexicon, and the graphs of words that it aligns speech to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from spkstream.acoustic.hmm.channel import Channels
from spkstream.acoustic.hmm.codebooks import NOBODY, along, emissions
from spkstream.acoustic.hmm.decoder import Network, network_of
from spkstream.acoustic.hmm.graph import MOST_CELLS, Chain, Graph, Path, viterbi
from spkstream.acoustic.hmm.lattice import Inventory
from spkstream.acoustic.hmm.lexicon import SILENCE, Lexicon, Pronunciation, Syllable
from spkstream.acoustic.hmm.mixtures import Mixtures
from spkstream.acoustic.hmm.perceptron import Perceptron
from spkstream.acoustic.hmm.settings import Search
from spkstream.acoustic.hmm.tying import POSITIONS, Tree, contexts_of
from spkstream.acoustic.packed import Packed, packed_width
from spkstream.compiled import offsets_of
from spkstream.frontend.affine import Affine

Arrays = dict[str, np.ndarray]
_PAUSE: Pronunciation = ((SILENCE,),)
_REMEMBERED = 4096


class Speller:
    """Makes graphs of words. Pauses may come before, between and after them, and a node's label is its word's place."""

    def __init__(self, lexicon: Lexicon, states: Callable[[Syllable], Iterable[int]]) -> None:
        def chain(pronunciation: Pronunciation) -> np.ndarray:
            return np.array([state for syllable in pronunciation for state in states(syllable)], np.int64)

        self.pause = chain(_PAUSE)
        self.chains = lru_cache(_REMEMBERED)(lambda word: [*map(chain, lexicon.pronunciations(word))])

    def sequence(self, words: Sequence[str], weight: float = 0.0) -> Graph:
        pauses = (Chain(at, at, self.pause) for at in range(len(words) + 1))
        spoken = (Chain(at, at + 1, chain, weight, at) for at, word in enumerate(words) for chain in self.chains(word))
        return Graph.of([*pauses, *spoken])

    def any_of(self, words: Sequence[str], most: int, weight: float = 0.0) -> Graph:
        """From one of the words to `most` of them, in any order."""
        pauses = (Chain(at, at, self.pause) for at in range(most + 1))
        steps = [(0, to) for to in range(1, most + 1)] + [(at, at + 1) for at in range(1, most)]
        spoken = (Chain(*step, chain, weight) for step in steps for word in words for chain in self.chains(word))
        return Graph.of([*pauses, *spoken])

    def loop(self, words: Sequence[str], weight: float = 0.0) -> Graph:
        """Any number of the words, in any order."""
        spoken = (Chain(0, 0, chain, weight, at) for at, word in enumerate(words) for chain in self.chains(word))
        return Graph.of([Chain(0, 0, self.pause), *spoken])


class Hmm(Mixtures):
    """Made from the arrays that a model keeps. It is safe to share between threads."""

    def __init__(self, language: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.lexicon = Lexicon(language, arrays["phones"].tobytes().decode().split(), arrays["lexicon"].tobytes())
        self.tree = Tree(arrays["questions"], arrays["tree"])
        books, stays = arrays["books"], arrays["stays"]
        self.tree.check(len(self.lexicon.phones), books.size)
        self.speller = Speller(self.lexicon, self.states)
        super().__init__(arrays, self.speller.pause)
        directions = Packed(arrays["channels.values"], arrays["channels.scales"])
        shapes = {"stays": books.shape, "rotation": (self.dimension, self.dimension)}
        shapes |= {"channels.values": (len(directions.scales), packed_width(self.row_size))}
        if wrong := [name for name, shape in shapes.items() if arrays[name].shape != shape]:
            raise ValueError(f"the HMM's {wrong[0]} have the wrong shape")
        if min(stays.min(), 1 - stays.max()) <= 0 or directions.values.dtype != np.int8:
            raise ValueError("a probability of the HMM is out of range")
        if not 0 <= arrays["syllables"].max() < len(self.lexicon.phones):
            raise ValueError("the HMM names a phone that it does not have")
        self.channels = Channels(directions, self.codebooks.scales.shape)
        self.transitions = np.log(np.column_stack([stays, 1 - stays]).astype(np.float64))
        self.rotate = Affine.of(arrays["rotation"], width=self.width)
        """A stream's features to the HMM's own, by its MLLT."""
        self.network: Callable[[Search], Network] = lru_cache(8)(
            lambda search: network_of(self.inventory, self.transitions, search)
        )

    def states(self, syllable: Syllable) -> list[int]:
        return [*map(self.tree.state, contexts_of(syllable))]

    @cached_property
    def syllables(self) -> list[Syllable]:
        """Those of the free loop."""
        return [tuple(phone for phone in row if phone >= 0) for row in self.arrays["syllables"].tolist()]

    @cached_property
    def inventory(self) -> Inventory:
        states = [*map(self.states, self.syllables)]
        flat = np.array([state for found in states for state in found], np.int64)
        priors = self.arrays["priors"].astype(np.float64).reshape(len(states))
        return Inventory(flat, offsets_of([*map(len, states)]), priors)

    @cached_property
    def classes(self) -> np.ndarray:
        """Each state's class in the perceptron. Silence's is 0."""
        return np.maximum(self.tree.roots() - POSITIONS + 1, 0)

    @cached_property
    def perceptron(self) -> Perceptron:
        return Perceptron(self.arrays, self.dimension, self.classes)

    def align(self, features: np.ndarray, graph: Graph, speaker: np.ndarray = NOBODY) -> Path | None:
        """Force rotated features through a graph. None if they are too few for it, or the job is too large."""
        if len(features) * graph.nodes.size > MOST_CELLS:
            return None
        return viterbi(
            graph, self.transitions, emissions(self.codebooks, features, graph.states, speaker), len(features)
        )

    def statistics(self, features: np.ndarray, states: np.ndarray, speaker: np.ndarray = NOBODY) -> np.ndarray:
        """Of rotated features in these states. `speaker` affects only the posteriors of the states' Gaussians."""
        statistics = np.zeros(self.row_size, np.float32)
        along(self.codebooks, features, states, speaker, statistics)
        return statistics

    def pooled(self, recordings: Iterable[np.ndarray], copies: Iterable[np.ndarray], weight: float) -> np.ndarray:
        """Add up statistics, with the copies' scaled to count for `weight` times the recordings' frames."""
        nothing, shape = np.zeros(self.row_size, np.float32), self.codebooks.scales.shape
        own, copied = sum(recordings, nothing), sum(copies, nothing)
        own_frames, copied_frames = (float(found.reshape(shape)[:, -1].sum()) for found in (own, copied))
        return own + copied * (weight * own_frames / max(copied_frames, own_frames, 1))
