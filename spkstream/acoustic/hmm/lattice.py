"""A lattice of syllables: sums over its paths, and rescoring it for speakers.

In a free loop, what may follow a syllable does not depend on it, so a node is just a time: the number of a frame.
"""

from typing import NamedTuple

import numpy as np

from spkstream.acoustic.hmm.codebooks import Codebooks, add_frame, standardise
from spkstream.compiled import inner, kernel
from spkstream.simd import LANES, exp, fma, load, log, maximum, minimum, splat, store, total

IMPOSSIBLE = -1e30
GAP = -1
"""The label of frames that no syllable survived. They count for no speaker."""
ARC = np.dtype(
    [("start", np.int64), ("end", np.int64), ("label", np.int64), ("moves", np.uint64), ("weight", np.float64)]
)
"""A lattice is an array of these, in order of `end`. Bit i of `moves` is set if frame `start + i` enters the syllable's
next state. `weight` is the speaker-independent acoustic log-likelihood, plus the syllable's scaled log probability.
"""
_MOST_GAIN = 30.0


class Inventory(NamedTuple):
    """Syllable i has the states `states[offsets[i]:offsets[i + 1]]`. Syllable 0 is silence."""

    states: np.ndarray
    offsets: np.ndarray
    log_probabilities: np.ndarray


@inner
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low < high - 30 else high + np.log1p(np.exp(low - high))


@inner
def _span(arcs: np.ndarray) -> tuple[int, int]:
    first = arcs[0]["start"]
    for arc in arcs:
        first = min(first, arc["start"])
    return first, arcs[-1]["end"] - first


@kernel
def forward(arcs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At each time from the lattice's first, the log of the sum, over the paths to it, of exp(their arcs' weights)."""
    first, frames = _span(arcs)
    alpha = np.full(frames + 1, IMPOSSIBLE)
    alpha[0] = 0
    for i in range(arcs.size):
        end = arcs[i]["end"] - first
        alpha[end] = _log_add(alpha[end], alpha[arcs[i]["start"] - first] + weights[i])
    return alpha


@kernel
def posteriors(arcs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Forward-backward: each arc's share of that sum over whole paths."""
    first, frames = _span(arcs)
    alpha, beta, shares = forward(arcs, weights), np.full(frames + 1, IMPOSSIBLE), np.empty(arcs.size)
    beta[frames] = 0
    for i in range(arcs.size - 1, -1, -1):
        start, onward = arcs[i]["start"] - first, weights[i] + beta[arcs[i]["end"] - first]
        beta[start] = _log_add(beta[start], onward)
        shares[i] = np.exp(max(alpha[start] + onward - alpha[frames], -40.0))
    return shares


@kernel
def _cells(inventory: Inventory, arcs: np.ndarray, shares: np.ndarray, states: int) -> tuple[np.ndarray, ...]:
    """Arcs overlap, so find the distinct cells (frame, state).

    Return where each frame's cells begin, their states and occupancies, and the cell of each frame of each arc.
    """
    first, frames = _span(arcs)
    bounds = np.zeros(frames + 2, np.int64)
    for arc in arcs:
        if arc["label"] != GAP:
            bounds[arc["start"] - first + 2 : arc["end"] - first + 2] += 1
    bounds = np.cumsum(bounds)
    visits = bounds[-1]
    visited, visitor, order = np.empty(visits, np.int64), np.empty(visits, np.int64), np.empty(visits, np.int64)
    visit = 0
    for i in range(arcs.size):
        arc = arcs[i]
        if arc["label"] != GAP:
            at = inventory.offsets[arc["label"]]
            for step in range(arc["end"] - arc["start"]):
                at += np.int64(arc["moves"] >> np.uint64(step) & np.uint64(1))
                place = bounds[arc["start"] - first + step + 1]
                bounds[arc["start"] - first + step + 1] += 1
                visited[place], visitor[place], order[place] = inventory.states[at], i, visit
                visit += 1
    cell_of, latest = np.empty(visits, np.int64), np.full(states, -1)
    starts, occupancies, count = np.zeros(frames + 1, np.int64), np.zeros(visits, np.float32), 0
    for t in range(frames):
        for place in range(bounds[t], bounds[t + 1]):
            state = visited[place]
            if latest[state] < starts[t]:
                latest[state], visited[count] = count, state
                count += 1
            cell_of[order[place]] = latest[state]
            occupancies[latest[state]] += shares[visitor[place]]
        starts[t + 1] = count
    return starts, visited[:count], occupancies[:count], cell_of


@inner
def _gains(z: np.ndarray, speaker: np.ndarray, book: int, most: float) -> object:
    """Each Gaussian's likelihood ratio, with its log kept within `most` of zero."""
    even, odd, at = load(speaker, (book + 1) * z.size - LANES), splat(0.0), book * z.size
    rows = z.size // LANES - 1
    for d in range(0, rows - 1, 2):
        even = fma(load(z, d * LANES), load(speaker, at + d * LANES), even)
        odd = fma(load(z, (d + 1) * LANES), load(speaker, at + (d + 1) * LANES), odd)
    if rows % 2:
        even = fma(load(z, (rows - 1) * LANES), load(speaker, at + (rows - 1) * LANES), even)
    return exp(minimum(maximum(even + odd, splat(-most)), splat(most)))


@kernel
def rescore(
    model: Codebooks,
    inventory: Inventory,
    arcs: np.ndarray,
    features: np.ndarray,
    scale: float,
    speakers: np.ndarray,
    who: np.ndarray,
    statistics: np.ndarray,
) -> np.ndarray:
    """Plug-in rescoring: log p(lattice | speaker) - log p(lattice), over `scale`, for the rows `who` of `speakers`.

    Arcs keep their alignments. `features` begin at the lattice's first frame, and a row of -1 gives zero. Unless it
    is empty, `statistics` gains every arc's, weighted by its posterior.

    The model may have several streams' mixtures `side_by_side`. A frame then has each stream's padded features in turn.
    """
    weights, claims = np.empty(arcs.size), np.flatnonzero(who >= 0)
    for i in range(arcs.size):
        weights[i] = scale * arcs[i]["weight"]
    streams = features.shape[1] // ((model.scales.shape[1] + LANES - 1) // LANES * LANES)
    count, rows = model.books.size // streams, features.reshape(-1, features.shape[1] // streams)
    starts, states, occupancies, cell_of = _cells(inventory, arcs, posteriors(arcs, weights), count)
    z, nobody = np.empty(model.scales.shape[1] * LANES, np.float32), np.zeros(0, np.float32)
    ratios, gains = np.ones(states.size * claims.size + LANES, np.float32), np.empty(claims.size * LANES, np.float32)
    seen, most = np.full(len(model.scales), -1), np.float32(_MOST_GAIN / streams)
    for row in range((starts.size - 1) * streams):
        t, first = row // streams, row % streams * count
        for lead in range(starts[t], starts[t + 1]):
            book = model.books[first + states[lead]]
            if seen[book] == t:
                continue
            seen[book] = t
            shares, occupied = standardise(model, book, rows, row, nobody, z)[0], splat(0.0)
            for claim in range(claims.size):
                store(gains, claim * LANES, _gains(z, speakers[who[claims[claim]]], book, most))
            for cell in range(lead, starts[t + 1]):
                if model.books[first + states[cell]] == book:
                    within = shares * load(model.weights, (first + states[cell]) * LANES)
                    within = maximum(within / splat(total(within) + np.float32(1e-30)), splat(1e-15))
                    occupied = fma(within, splat(occupancies[cell]), occupied)
                    for claim in range(claims.size):
                        ratios[cell * claims.size + claim] *= total(within * load(gains, claim * LANES))
            if statistics.size:
                add_frame(z, occupied, book, statistics)
    for at in range(0, ratios.size - LANES, LANES):
        store(ratios, at, log(load(ratios, at)))
    out, changed, base = np.zeros(who.size), np.empty(arcs.size), forward(arcs, weights)[-1]
    for claim in range(claims.size):
        visit = 0
        for i in range(arcs.size):
            gain = np.float32(0)
            for _ in range((arcs[i]["end"] - arcs[i]["start"]) * (arcs[i]["label"] != GAP)):
                gain += ratios[np.uint64(cell_of[np.uint64(visit)] * claims.size + claim)]
                visit += 1
            changed[i] = weights[i] + scale * gain
        out[claims[claim]] = (forward(arcs, changed)[-1] - base) / scale
    return out


def states_along(inventory: Inventory, path: np.ndarray) -> np.ndarray:
    """The state of each frame of some arcs. A gap counts as silence."""
    lengths = path["end"] - path["start"]
    arcs = np.repeat(np.arange(path.size), lengths)
    firsts = (np.cumsum(lengths) - lengths)[arcs]
    moved = np.cumsum(
        path["moves"][arcs] >> (np.arange(arcs.size) - firsts).astype(np.uint64) & np.uint64(1), dtype=int
    )
    return inventory.states[inventory.offsets[np.maximum(path["label"], 0)][arcs] + moved - moved[firsts]]


def best_path(arcs: np.ndarray) -> np.ndarray:
    """The arcs of the path with the highest weight."""
    if not arcs.size:
        return arcs
    time = int(arcs["start"].min())
    best: dict[int, tuple[float, int]] = {time: (0.0, -1)}
    for i, (start, end, _, _, weight) in enumerate(arcs.tolist()):
        if start in best:
            best[end] = max(best.get(end, (-np.inf, -1)), (best[start][0] + weight, i))
    chosen = [best[int(arcs["end"][-1])][1]]
    while (before := best[int(arcs["start"][chosen[-1]])][1]) >= 0:
        chosen.append(before)
    return arcs[chosen[::-1]]


@kernel
def fewest_errors(arcs: np.ndarray, reference: np.ndarray) -> int:
    """The least edit distance from any path's labels to these. Silence and gaps are not counted."""
    if not arcs.size:
        return reference.size
    first, frames = _span(arcs)
    errors = np.full((frames + 1, reference.size + 1), 2**30)
    errors[0] = np.arange(reference.size + 1)
    for arc in arcs:
        before, after = errors[arc["start"] - first], errors[arc["end"] - first]
        spoken = arc["label"] > 0
        after[0] = min(after[0], before[0] + spoken)
        for n in range(1, reference.size + 1):
            after[n] = min(after[n], before[n] + spoken, after[n - 1] + 1)
            if spoken:
                after[n] = min(after[n], before[n - 1] + (arc["label"] != reference[n - 1]))
    return errors[frames, -1]
