"""Training an HMM from transcripts alone, by Viterbi re-alignment.

Phones with no context start flat, on the shortest utterances. Their alignment grows the tree of tied states and the
MLLT. The tied states' codebooks then grow by splitting, with a fresh alignment now and then.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.hmm.codebooks import NOBODY, Codebooks, along, emissions
from spkstream.acoustic.hmm.graph import MOST_CELLS, Graph, viterbi
from spkstream.acoustic.hmm.lexicon import SILENCE, Lexicon, Syllable
from spkstream.acoustic.hmm.model import Arrays, Hmm, Speller
from spkstream.acoustic.hmm.settings import HmmRecipe
from spkstream.acoustic.hmm.tying import POSITIONS, Context, contexts_of, grow_tree
from spkstream.acoustic.mllt import Scatter
from spkstream.acoustic.packed import pack
from spkstream.errors import TrainingError
from spkstream.frontend.affine import Affine
from spkstream.simd import LANES, padded

_FLAT_START = (1, 1, 1, 1, 1, 2, 2, 4, 4, 8)
"""Gaussians a state at each re-alignment of the flat start."""
_FLAT_FRAMES = 250_000
_ITERATIONS = 3
_LAST_ALIGNMENTS = 2
_PRIOR_FRAMES = 4.0
"""A Gaussian's old mean and variance, and its codebook's weights, count for this many frames."""
_VARIANCE_FLOOR = 0.02
_FLUSH_FRAMES = 50_000
"""Frames summed in float32 before the sums move to float64."""

Progress = Callable[[Sequence, str], Iterable]


class Example(NamedTuple):
    features: np.ndarray
    """(frames, dimension), of about unit variance."""
    words: Sequence[str]


@dataclass
class _Utterance:
    features: np.ndarray
    graph: Graph | None
    """Its states are numbers of contexts. With none, the alignment is given."""
    contexts: np.ndarray | None
    """By frame, as last aligned."""


@dataclass
class _Mixtures:
    means: np.ndarray  # (codebooks, gaussians, dimension)
    variances: np.ndarray
    weights: np.ndarray  # (states, gaussians)
    books: np.ndarray
    stays: np.ndarray
    table: np.ndarray
    """Each context's state."""
    occupancies: np.ndarray | None = None

    @classmethod
    def flat(cls, books: np.ndarray, table: np.ndarray, dimension: int) -> "_Mixtures":
        shape = books.max() + 1, 1, dimension
        return cls(np.zeros(shape), np.ones(shape), np.ones((books.size, 1)), books, np.full(books.size, 0.6), table)

    def arrays(self) -> Arrays:
        assert self.occupancies is not None
        floats = {"means": self.means, "variances": self.variances, "weights": self.weights}
        floats["occupancies"] = self.occupancies / self.occupancies.sum()
        return {name: array.astype(np.float32) for name, array in floats.items()} | {"books": self.books}

    def split(self, rng: np.random.Generator) -> None:
        step = 0.2 * np.sqrt(self.variances) * rng.choice([-1, 1], self.means.shape)
        self.means = np.concatenate([self.means - step, self.means + step], axis=1)
        self.variances, self.weights = np.tile(self.variances, (1, 2, 1)), np.tile(self.weights / 2, 2)

    def estimate(self, utterances: Sequence[_Utterance]) -> None:
        """One iteration of EM along the alignments."""
        model, size = Codebooks.of(self.means, self.variances, self.weights, self.books), self.weights.shape[1]
        sizes = model.scales.size, model.scales.size, model.weights.size
        partial, sums = [np.zeros(n, np.float32) for n in sizes], [np.zeros(n) for n in sizes]
        entries, waiting = np.zeros(self.books.size), 0
        for utterance in utterances:
            if utterance.contexts is not None:
                states = self.table[utterance.contexts]
                along(model, utterance.features, states, NOBODY, *partial)
                entries += np.bincount(states[np.diff(utterance.contexts, prepend=-1) != 0], minlength=entries.size)
                waiting += states.size
            if waiting > _FLUSH_FRAMES or utterance is utterances[-1]:
                for whole, part in zip(sums, partial, strict=True):
                    whole += part
                    part[:], waiting = 0, 0
        first, second = (found.reshape(model.scales.shape).transpose(0, 2, 1)[:, :size] for found in sums[:2])
        counts, by_state = first[..., -1:], sums[2].reshape(-1, LANES)[:, :size]
        shift = first[..., :-1] / (counts + _PRIOR_FRAMES)
        spread = (second[..., :-1] + _PRIOR_FRAMES) / (counts + _PRIOR_FRAMES) - shift**2
        self.means = self.means + shift * np.sqrt(self.variances)
        self.variances, self.occupancies = np.maximum(self.variances * spread, _VARIANCE_FLOOR), counts[..., 0]
        usual = (self.occupancies + 1) / (self.occupancies + 1).sum(axis=1, keepdims=True)
        frames = by_state.sum(axis=1)
        self.weights = (by_state + _PRIOR_FRAMES * usual[self.books]) / (frames[:, None] + _PRIOR_FRAMES)
        self.stays = np.clip(1 - (entries + 2) / (frames + 5), 0.1, 0.95)

    def align(self, utterances: Sequence[_Utterance]) -> None:
        model = Codebooks.of(self.means, self.variances, self.weights, self.books)
        transitions = np.log(np.column_stack([self.stays, 1 - self.stays]))
        for utterance in utterances:
            assert utterance.graph is not None
            graph, features = utterance.graph.mapped(self.table), utterance.features
            path = viterbi(graph, transitions, emissions(model, features, graph.states), len(features))
            utterance.contexts = path and utterance.graph.states[utterance.graph.nodes[path.nodes]]

    def grow(self, size: int, utterances: Sequence[_Utterance], rng: np.random.Generator) -> None:
        while True:
            if self.occupancies is not None and self.weights.shape[1] < size:
                self.split(rng)
            for _ in range(_ITERATIONS if self.weights.shape[1] > 1 else 1):
                self.estimate(utterances)
            if self.weights.shape[1] >= size:
                return


def _evenly(speller: Speller, words: Sequence[str], frames: int) -> np.ndarray:
    """The flat start's alignment: every state gets as many frames."""
    contexts = np.concatenate([speller.pause, *(speller.chains(word)[0] for word in words), speller.pause])
    return contexts[np.arange(frames) * contexts.size // frames]


def _context_sums(utterances: Sequence[_Utterance], contexts: int, dimension: int) -> np.ndarray:
    from scipy.sparse import csr_array

    sums = np.zeros((contexts, 1 + 2 * dimension))
    for utterance in utterances:
        if utterance.contexts is not None:
            x, (used, places) = utterance.features[:, :dimension], np.unique(utterance.contexts, return_inverse=True)
            chosen = csr_array((np.ones(len(x), np.float32), places, np.arange(len(x) + 1)))
            sums[used] += chosen.T @ np.column_stack([np.ones(len(x), np.float32), x, x * x])
    return sums


def _rotation(utterances: Sequence[_Utterance], table: np.ndarray, dimension: int) -> np.ndarray:
    """The MLLT of the tied states, each being one Gaussian as yet, scaled to keep the features' variance."""
    scatter, aligned = Scatter(table.max() + 1, dimension), [u for u in utterances if u.contexts is not None]
    for first in range(0, len(aligned), 500):
        features = np.concatenate([utterance.features[:, :dimension] for utterance in aligned[first : first + 500]])
        scatter.add(features, table[np.concatenate([np.asarray(u.contexts) for u in aligned[first : first + 500]])])
    rotation = scatter.transform().T
    return rotation / (features @ rotation).std(axis=0)


def _free_loop(lexicon: Lexicon, examples: Sequence[Example], most: int) -> tuple[np.ndarray, np.ndarray]:
    """The commonest syllables, and single phones for the rest: their phones, padded with -1, and log probabilities."""
    spoken: Counter[Syllable] = Counter()
    for word, count in Counter(word for example in examples for word in example.words).items():
        for syllable in lexicon.pronunciations(word)[0]:
            spoken[syllable] += count
    kept: Counter[Syllable] = Counter({(SILENCE,): spoken.total() // 10 + 1})
    kept.update(dict(spoken.most_common(most)))
    for syllable, count in spoken.items():
        for phone in syllable:
            kept[phone,] += 0 if syllable in kept else count
    counts, longest = np.array([*kept.values()]) + 1.0, max(map(len, kept))
    return np.array([(*found, *[-1] * (longest - len(found))) for found in kept], np.int16), np.log(
        counts / counts.sum()
    )


def train_hmm(
    recipe: HmmRecipe,
    lexicon: Lexicon,
    examples: Sequence[Example],
    rng: np.random.Generator,
    progress: Progress = lambda items, task: items,
) -> Arrays:
    """Return the arrays of an `Hmm`, which has no eigenchannels yet."""
    numbers: dict[Context, int] = {}
    speller = Speller(lexicon, lambda syllable: (numbers.setdefault(c, len(numbers)) for c in contexts_of(syllable)))
    dimension, utterances, phones = examples[0].features.shape[1], [], len(lexicon.phones)
    width = padded(dimension + 1)
    for features, words in sorted(examples, key=lambda example: len(example.features)):
        graph, least = speller.sequence(words), sum(speller.chains(word)[0].size for word in words)
        if least <= len(features) <= MOST_CELLS // graph.nodes.size:
            wide = np.pad(features, ((0, 0), (0, width - dimension))).astype(np.float32, copy=False)
            utterances.append(_Utterance(wide, graph, _evenly(speller, words, len(features))))
    if not utterances:
        raise TrainingError("no recording is long enough for its transcript; check the manifest's `text` column")
    contexts = np.array([*numbers])
    short = utterances[: np.searchsorted(np.cumsum([len(u.features) for u in utterances]), _FLAT_FRAMES) + 1]
    short += utterances[len(short) :: max(len(utterances) // 50, 1)]  # And some of every other kind.
    mixtures = _Mixtures.flat(np.arange(phones * POSITIONS), contexts[:, 0], dimension)
    for step, size in enumerate(progress(_FLAT_START, "flat start")):
        mixtures.grow(size, short, rng)
        mixtures.align(utterances if step == len(_FLAT_START) - 1 else short)

    tree, roots = grow_tree(contexts, _context_sums(utterances, len(contexts), dimension), phones, recipe.states)
    table = np.array([tree.state(context) for context in numbers])
    rotation = _rotation(utterances, table, dimension) if recipe.mllt else np.eye(dimension)
    rotate = Affine.of(rotation, width=width)
    for utterance in utterances:
        utterance.features = rotate(utterance.features)
    # Silence is many kinds of noise, so its states never share.
    by_phone = np.where(roots < POSITIONS, roots, roots // POSITIONS + POSITIONS - 1)
    books = {"phone": by_phone, "position": roots, "state": np.arange(roots.size)}[recipe.codebooks]
    mixtures = _Mixtures.flat(books, table, dimension)
    for step in progress(range(_LAST_ALIGNMENTS + 1), "tied states"):
        if step:
            mixtures.align(utterances)
        mixtures.grow(LANES, utterances, rng)

    syllables, priors = _free_loop(lexicon, examples, recipe.syllables)
    floats = {"stays": mixtures.stays, "rotation": rotation, "priors": priors}
    values, scales = pack(np.zeros((0, (books.max() + 1) * (dimension + 1) * LANES)))
    return {name: array.astype(np.float32) for name, array in floats.items()} | {
        **mixtures.arrays(),
        "questions": tree.questions,
        "tree": tree.nodes,
        "syllables": syllables,
        "phones": np.frombuffer(" ".join(lexicon.phones).encode(), np.uint8),
        "lexicon": np.frombuffer(lexicon.packed, np.uint8),
        "channels.values": values,
        "channels.scales": scales,
    }


def fit_further(
    hmm: Hmm, aligned: Sequence[tuple[np.ndarray, np.ndarray]], dimension: int, groups: int, rng: np.random.Generator
) -> Arrays:
    """`Mixtures` for the HMM's states on another stream, from its padded features and their states.

    Silence has one codebook. The other states share at most `groups`, by how alike they sound.
    """
    from scipy.cluster.hierarchy import cut_tree, linkage

    spoken, arrays = hmm.classes > 0, hmm.arrays
    centres = np.einsum("sk,skd->sd", arrays["weights"], arrays["means"][arrays["books"]])[spoken]
    books = np.zeros(spoken.size, np.int64)
    books[spoken] = 1 + cut_tree(linkage(centres, "ward"), min(groups, len(centres)))[:, 0]
    mixtures = _Mixtures.flat(books, np.arange(books.size), dimension)
    mixtures.grow(LANES, utterances := [_Utterance(features, None, states) for features, states in aligned], rng)
    mixtures.grow(LANES, utterances, rng)
    return mixtures.arrays()
