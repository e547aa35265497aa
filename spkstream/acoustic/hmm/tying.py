"""Tying the states of phones in context by decision trees. Context stops at the edge of a syllable.

The questions come from clustering the phones by their sound, so that no language needs a table of them.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.hmm.lexicon import SILENCE, Syllable

POSITIONS = 3
"""States in a phone."""
EDGE = SILENCE
"""The neighbour of a phone at the edge of its syllable."""
_LEAST_FRAMES = 150
_LEAST_GAIN = 200.0

Context = tuple[int, int, int]
"""The root (phone * POSITIONS + position), and the phones to the left and to the right."""


def contexts_of(syllable: Syllable) -> Iterator[Context]:
    around = (EDGE, *syllable, EDGE)
    for left, phone, right in zip(around, syllable, around[2:], strict=False):
        for position in range(POSITIONS):
            yield phone * POSITIONS + position, left, right


class Tree(NamedTuple):
    """Node i asks whether the neighbour on `side` is in `questions[question]`. The roots come first."""

    questions: np.ndarray  # (questions, phones) of bool
    nodes: np.ndarray
    """(nodes, 3): the side, the question, and the node for no, which the one for yes follows. A leaf: -1, 0, state."""

    def state(self, context: Context) -> int:
        side, question, child = self.nodes[context[0]].tolist()
        while side >= 0:
            side, question, child = self.nodes[child + int(self.questions[question, context[1 + side]])].tolist()
        return child

    def roots(self) -> np.ndarray:
        """Each state's root."""
        origins, leaves = np.arange(len(self.nodes)), self.nodes[:, 0] < 0
        for node in np.flatnonzero(~leaves):
            origins[self.nodes[node, 2] + np.arange(2)] = origins[node]
        return origins[leaves][self.nodes[leaves, 2].argsort()]

    def check(self, phones: int, states: int) -> None:
        side, question, child = self.nodes.T
        inner = (
            (side <= 1) & (question < len(self.questions)) & (child > np.arange(child.size)) & (child < child.size - 1)
        )
        fits = np.where(side < 0, child < states, inner) & (child >= 0) & (question >= 0)
        if not fits.all() or self.questions.shape[1] != phones or child.size < phones * POSITIONS:
            raise ValueError("the tree of states is not a tree")


def _likelihood(sums: np.ndarray) -> np.ndarray:
    """Of frames under their own diagonal Gaussian, less a constant, from (..., 1 + 2 dimension) sums of 1, x, x * x."""
    counts = np.maximum(sums[..., :1], 1e-9)
    means, squares = np.split(sums[..., 1:] / counts, 2, axis=-1)
    return -0.5 * sums[..., 0] * np.log(np.maximum(squares - means**2, 0.01)).sum(axis=-1)


def _questions(by_root: np.ndarray) -> np.ndarray:
    """Each phone alone, and each group that forms as the most alike are merged."""
    from scipy.cluster.hierarchy import linkage

    means = by_root[:, 1 : 1 + by_root.shape[1] // 2] / (by_root[:, :1] + 1)
    groups = [*np.eye(len(by_root) // POSITIONS, dtype=bool)]
    if len(groups) > 2:
        merges = linkage(means.reshape(len(groups), -1)[1:], "ward")[:, :2].astype(int) + 1
        for a, b in merges:
            groups.append(groups[a] | groups[b])
    return np.array(groups)


def grow_tree(contexts: np.ndarray, sums: np.ndarray, phones: int, most: int) -> tuple[Tree, np.ndarray]:
    """Make the splits that gain most, up to `most` states. Return the tree, and each state's root, which rises.

    `contexts` is (n, 3), and `sums` has the sums of 1, x and x * x over each one's frames.
    """
    roots = phones * POSITIONS
    by_root = np.zeros((roots, sums.shape[1]))
    np.add.at(by_root, contexts[:, 0], sums)
    questions, nodes, origins = _questions(by_root), [[-1, 0, 0] for _ in range(roots)], [*range(roots)]
    splits: list[tuple[float, int, int, int, np.ndarray]] = []

    def consider(node: int, members: np.ndarray) -> None:
        whole = sums[members].sum(axis=0)
        yes = np.stack([questions[:, contexts[members, 1 + side]] @ sums[members] for side in range(2)])
        gains = _likelihood(yes) + _likelihood(whole - yes) - _likelihood(whole)
        gains[np.minimum(yes[..., 0], whole[0] - yes[..., 0]) < _LEAST_FRAMES] = 0
        side, question = np.unravel_index(gains.argmax(), gains.shape)
        if gains[side, question] > _LEAST_GAIN:
            heapq.heappush(splits, (-gains[side, question], node, int(side), int(question), members))

    for root in range(roots):
        consider(root, np.flatnonzero(contexts[:, 0] == root))
    while splits and (len(nodes) + roots) // 2 < most:
        _, node, side, question, members = heapq.heappop(splits)
        nodes[node], answers = [side, question, len(nodes)], questions[question, contexts[members, 1 + side]]
        for part in members[~answers], members[answers]:
            nodes.append([-1, 0, 0])
            origins.append(origins[node])
            consider(len(nodes) - 1, part)
    table = np.array(nodes, np.int64)
    leaves = sorted(np.flatnonzero(table[:, 0] < 0).tolist(), key=origins.__getitem__)
    table[leaves, 2] = np.arange(len(leaves))
    return Tree(questions, table), np.array(origins)[leaves]
