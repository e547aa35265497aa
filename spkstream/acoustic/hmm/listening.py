"""Decoding and rescoring many calls as their frames arrive."""

import numpy as np

from spkstream.acoustic.adapt import Runs
from spkstream.acoustic.hmm import decoder
from spkstream.acoustic.hmm.codebooks import NOBODY, Codebooks, emissions
from spkstream.acoustic.hmm.decoder import ARCS_A_FRAME, WINDOW, Network, Tokens, Work, advance, arcs_until, last_node
from spkstream.acoustic.hmm.lattice import ARC, Inventory, rescore
from spkstream.acoustic.hmm.model import Hmm
from spkstream.acoustic.hmm.settings import Search
from spkstream.compiled import grown, kernel, offsets_of
from spkstream.simd import padded

_PIECE = 256
"""Frames whose emissions are held at once. More would leave the cache."""
_NO_SPEAKERS, _NO_CLAIMS = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)


@kernel
def _hear(
    model: Codebooks,
    inventory: Inventory,
    network: Network,
    scale: float,
    tokens: Tokens,
    held: np.ndarray,
    statistics: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    runs: Runs,
    speakers: np.ndarray,
    who: np.ndarray,
    work: Work,
    arcs: np.ndarray,
    out: np.ndarray,
) -> None:
    for run in range(runs.targets.size):
        slot, start, stop = runs.targets[run], runs.starts[run], runs.stops[run]
        call, mine = tokens.calls[slot], held[slot]
        while start < stop:  # Up to the frame at which a part settles.
            time, origin = call["time"], call["origin"]
            step = min(stop - start, WINDOW - time)
            _copy(features[start : start + step], mine[time:])
            count = advance(network, tokens, slot, scores, start, start + step, work, arcs)
            if count:
                settled = call["origin"] - origin
                out[run, :-1] += rescore(
                    model, inventory, arcs[:count], mine, scale, speakers, who[run], statistics[slot]
                )
                out[run, -1] += settled
                _copy(mine[settled:], mine)
            start += step


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    flat, into = source.reshape(-1), target.reshape(-1)
    for i in range(flat.size):
        into[i] = flat[i]


@kernel
def _unsettled(network: Network, tokens: Tokens, slot: int, out: np.ndarray) -> int:
    call = tokens.calls[slot]
    return arcs_until(network, call, tokens.arcs[slot], last_node(call), out)


def _room(frames: int) -> np.ndarray:
    return np.empty((frames + WINDOW) * ARCS_A_FRAME, ARC)


class Lattices:
    """Each call is a slot. It holds a window of frames, its tokens and arcs, and what has settled as statistics.

    `hmm` decodes, and the arcs are rescored by `model`: its own codebooks, or its states' on other streams.
    """

    def __init__(self, hmm: Hmm, search: Search, model: Codebooks) -> None:
        self._model, streams = model, model.books.size // hmm.codebooks.books.size
        self._hmm, self._network, self._scale = hmm, hmm.network(search), search.acoustic_scale
        self._tokens, self._work, self._arcs = (
            decoder.new_tokens(self._network, 0),
            decoder.new_work(self._network),
            _room(0),
        )
        self._held = np.zeros((0, WINDOW, streams * padded(model.scales.shape[1])), np.float32)
        self._statistics = np.zeros((0, model.scales.size), np.float32)

    def reserve(self, capacity: int) -> None:
        self._tokens = Tokens(*(grown(rows, capacity) for rows in self._tokens))
        self._held, self._statistics = grown(self._held, capacity), grown(self._statistics, capacity)

    def reset(self, slot: int) -> None:
        decoder.restart(self._network, self._tokens, slot)
        self._statistics[slot] = 0

    def hear(
        self, features: np.ndarray, rescored: np.ndarray, runs: Runs, speakers: np.ndarray, who: np.ndarray
    ) -> np.ndarray:
        """Take runs of frames, as the HMM's stream has them and as the model takes them.

        For what settles, return each claim's log ratio, then its frames.
        """
        hmm, sizes, who = self._hmm, runs.stops - runs.starts, np.require(who, np.int64, ["C", "W"])
        bounds, out = offsets_of(sizes), np.zeros((len(who), who.shape[1] + 1))
        rows, slots = np.arange(bounds[-1]) + np.repeat(runs.starts - bounds[:-1], sizes), runs.targets.astype(np.int64)
        fixed = self._model, hmm.inventory, self._network, self._scale, self._tokens, self._held, self._statistics
        for first in range(0, rows.size, _PIECE):
            piece = hmm.rotate(features[chosen := rows[first : first + _PIECE]])
            within = slice(bounds.searchsorted(first, "right") - 1, bounds[:-1].searchsorted(first + len(piece)))
            edges = np.clip(bounds[within.start : within.stop + 1] - first, 0, len(piece))
            scores, parts = emissions(hmm.codebooks, piece), Runs(edges[:-1], edges[1:], slots[within])
            _hear(*fixed, rescored[chosen], scores, parts, speakers, who[within], self._work, self._arcs, out[within])
        return out

    def drain(self, slot: int) -> np.ndarray:
        """The statistics of what has settled since this was last asked."""
        statistics = self._statistics[slot].copy()
        self._statistics[slot] = 0
        return statistics

    def pending(self, slot: int, speakers: np.ndarray, who: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
        """Were the call to end now: the further log ratios and frames, and their statistics."""
        hmm, statistics = self._hmm, np.zeros(self._model.scales.size, np.float32)
        if not (arcs := self._arcs[: _unsettled(self._network, self._tokens, slot, self._arcs)]).size:
            return np.zeros(who.size), 0, statistics
        who, frames = np.require(who, np.int64, ["C", "W"]), arcs["end"][-1] - self._tokens.calls["origin"][slot]
        ratios = rescore(self._model, hmm.inventory, arcs, self._held[slot], self._scale, speakers, who, statistics)
        return ratios, int(frames), statistics


def decode(hmm: Hmm, search: Search, features: np.ndarray, speaker: np.ndarray = NOBODY) -> np.ndarray:
    """The whole lattice of rotated features, under the speaker-independent model or a speaker's."""
    network, parts = hmm.network(search), []
    tokens, work, out = decoder.new_tokens(network, 1), decoder.new_work(network), _room(_PIECE)
    decoder.restart(network, tokens, 0)
    for first in range(0, len(features), _PIECE):
        piece = features[first : first + _PIECE]
        scores = emissions(hmm.codebooks, piece, speaker=speaker)
        parts.append(out[: advance(network, tokens, 0, scores, 0, len(piece), work, out)].copy())
    return np.concatenate([*parts, out[: _unsettled(network, tokens, 0, out)]])


def arc_statistics(
    model: Codebooks, inventory: Inventory, arcs: np.ndarray, features: np.ndarray, scale: float
) -> np.ndarray:
    """The statistics over all arcs, by their posteriors."""
    statistics = np.zeros(model.scales.size, np.float32)
    if arcs.size:
        rescore(model, inventory, arcs, features, scale, _NO_SPEAKERS, _NO_CLAIMS, statistics)
    return statistics


def lattice_statistics(hmm: Hmm, search: Search, features: np.ndarray, arcs: np.ndarray | None = None) -> np.ndarray:
    """Those of rotated features, on the HMM's own Gaussians."""
    arcs = decode(hmm, search, features) if arcs is None else arcs
    return arc_statistics(hmm.codebooks, hmm.inventory, arcs, features, search.acoustic_scale)
