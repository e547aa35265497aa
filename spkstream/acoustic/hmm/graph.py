"""Forced alignment: the best path through chains of left-to-right states, joined at junctions."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spkstream.compiled import kernel, offsets_of

MOST_CELLS = 2**27
"""Frames times nodes. An alignment takes a byte for each."""
_IMPOSSIBLE = -1e30


class Chain(NamedTuple):
    source: int
    target: int
    states: np.ndarray
    weight: float = 0.0
    label: int = -1


class Graph(NamedTuple):
    """Paths run from junction 0 to the last. Chain i has nodes `offsets[i]` to `offsets[i + 1]`."""

    states: np.ndarray
    """The states that it uses, rising."""
    nodes: np.ndarray
    """Each node's place in `states`."""
    offsets: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    """By node."""

    @classmethod
    def of(cls, chains: Iterable[Chain]) -> "Graph":
        sources, targets, states, weights, labels = zip(*chains, strict=True)
        sizes = [found.size for found in states]
        used, nodes = np.unique(np.concatenate(states), return_inverse=True)
        ends = np.array(sources, np.int64), np.array(targets, np.int64)
        return cls(used, nodes, offsets_of(sizes), *ends, np.array(weights, np.float64), np.repeat(labels, sizes))

    def words_on(self, path: "Path") -> int:
        """How many labelled chains the path enters."""
        entered = path.nodes[np.diff(path.nodes, prepend=-1) != 0]
        is_first = self.offsets[self.offsets.searchsorted(entered)] == entered
        return int(np.count_nonzero(is_first & (self.labels[entered] >= 0)))

    def mapped(self, table: np.ndarray) -> "Graph":
        """The same graph with state s replaced by `table[s]`."""
        used, places = np.unique(table[self.states], return_inverse=True)
        return self._replace(states=used, nodes=places[self.nodes])


class Path(NamedTuple):
    log_likelihood: float
    """With the transitions and the chains' weights."""
    nodes: np.ndarray
    states: np.ndarray
    """By frame."""


@kernel
def _viterbi(graph: Graph, transitions: np.ndarray, scores: np.ndarray, columns: np.ndarray, path: np.ndarray) -> float:
    frames, size, junctions = path.size, graph.nodes.size, graph.targets.max() + 1
    stay, leave = transitions[graph.states[graph.nodes], 0], transitions[graph.states[graph.nodes], 1]
    best, moved = np.full(size, _IMPOSSIBLE), np.empty((frames, size), np.bool_)
    before, after = np.full(junctions, _IMPOSSIBLE), np.empty(junctions)
    winners = np.zeros((frames, junctions), np.int32)
    before[0] = 0
    for t in range(frames):
        after[:] = _IMPOSSIBLE
        emitted, came = scores[t >> 4].reshape(-1)[t & 15 :], moved[t]
        for chain in range(graph.sources.size):
            entering = before[graph.sources[chain]] + graph.weights[chain]
            leaving = _IMPOSSIBLE
            for node in range(np.uint64(graph.offsets[chain]), np.uint64(graph.offsets[chain + 1])):
                staying, onward = best[node] + stay[node], best[node] + leave[node]
                came[node] = entering > staying
                best[node] = max(entering, staying) + emitted[np.uint64(columns[node] << 4)]
                entering, leaving = onward, best[node] + leave[node]
            if leaving > after[graph.targets[chain]]:
                after[graph.targets[chain]], winners[t, graph.targets[chain]] = leaving, chain
        before, after = after, before
    if frames == 0 or before[-1] < _IMPOSSIBLE / 2:
        return -np.inf
    junction, chain, node = junctions - 1, 0, -1
    for t in range(frames - 1, -1, -1):
        if node < 0:
            chain = winners[t, junction]
            junction, node = graph.sources[chain], graph.offsets[chain + 1] - 1
        path[t] = node
        if moved[t, node]:
            node = node - 1 if node > graph.offsets[chain] else -1
    return before[-1]


def viterbi(
    graph: Graph, transitions: np.ndarray, scores: np.ndarray, frames: int, among: np.ndarray | None = None
) -> Path | None:
    """The best path, or None if there are too few frames for any.

    `transitions` has each state's log probability to stay and to leave. `scores` are the `emissions` of all states, of
    the graph's own, or of the rising states `among`, which include those.
    """
    sizes = (graph.states.size, len(transitions)) if among is None else (among.size,)
    if scores.shape[1] not in sizes or frames > scores.shape[0] * scores.shape[2]:
        raise ValueError(f"emissions of shape {scores.shape} do not fit the graph and {frames} frames")
    states = graph.states[graph.nodes]
    nodes, columns = np.empty(frames, np.int64), graph.nodes if scores.shape[1] == graph.states.size else states
    if among is not None:
        columns = among[:-1].searchsorted(graph.states)[graph.nodes]
    likelihood = _viterbi(graph, transitions, scores, columns, nodes)
    return Path(likelihood, nodes, states[nodes]) if likelihood > -np.inf else None
