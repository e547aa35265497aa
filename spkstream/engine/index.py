"""Searching many voiceprints: sketches of all of them pick a shortlist, which is then scored exactly."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import numpy as np

from spkstream.acoustic.packed import Packed, packed_width
from spkstream.acoustic.sketch import WORDS, sketch
from spkstream.engine.hearing import Scored
from spkstream.engine.index_files import SCAN, IndexFiles
from spkstream.engine.model import Member
from spkstream.engine.shortlist import Sketches, shortlists
from spkstream.engine.voiceprint import Voiceprint
from spkstream.errors import UnknownSpeakerError
from spkstream.store import Store

_SHORTLIST = 16
"""And one more for each thousand voices."""
_SETTLE_EVERY = 256


class Index:
    """A fixed set of voiceprints. It is safe to share between threads."""

    def __init__(self, member: Member, files: IndexFiles, entries: np.ndarray, rows: np.ndarray) -> None:
        self._member, self._files, self._rows = member, files, rows
        self._scales, self._moments = entries["scale"].copy(), entries["moments"]
        # The part of `normalise` that orders one call's scores, when channels are left out.
        means, deviations = self._moments[rows].T
        weights = np.float32(member.scorer.settings.normalise == "as-norm") / np.maximum(deviations, np.float32(1e-30))
        table = entries.view(np.uint64).reshape(-1, SCAN.itemsize // 8)
        self._sketches = Sketches(table, rows, entries["length"][rows], weights, means * weights)
        # So that no live call waits for the kernels.
        self._shortlists(Packed(np.zeros((0, 1), np.int16), np.zeros(0, np.float32)), np.ones((0, 2), np.float32), 1)

    def __len__(self) -> int:
        return self._rows.size

    def search(self, scored: Scored, top: int, *, exhaustive: bool = False) -> list[tuple[str, float]]:
        """The best names and normalised scores for one call (see `Scored.of`), best first."""
        [names], [scores] = self.search_each(scored, top, exhaustive=exhaustive)
        return [*zip(names, scores.tolist(), strict=False)]

    def search_each(self, scored: Scored, top: int, *, exhaustive: bool = False) -> tuple[list[list[str]], np.ndarray]:
        """Each call's best names, best first, and their scores: (calls, top), with NaN where there is no name."""
        names: list[list[str]] = [[] for _ in scored.moments]
        best = np.full((len(names), top), np.nan)
        if (queries := scored.embeddings) is None or not len(self):
            return names, best
        size = max(_SHORTLIST, 2 * top) + len(self) // 1000
        if exhaustive or len(self) <= size:
            chosen = np.tile(np.arange(len(self)), (len(names), 1))
        else:
            chosen = self._shortlists(queries, scored.moments, size)
        numbers = self._rows[chosen]
        # Erasure zeroes a name before its moments, so a voice whose name is read after them had them whole.
        moments = self._moments[numbers]
        raw, tails = self._files.products(queries, numbers, self._scales)
        moments = np.concatenate([moments, self._files.places(tails)], axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = self._member.normalised(raw, scored.moments, moments)
        for call, order in enumerate(np.argsort(-scores).tolist()):
            named = ((self._files.name(tails[call, i]), i) for i in order)
            for rank, (name, i) in enumerate(islice((match for match in named if match[0]), top)):
                names[call].append(name)
                best[call, rank] = scores[call, i]
        return names, best

    def _shortlists(self, queries: Packed, moments: np.ndarray, size: int) -> np.ndarray:
        """The voices whose sketches score best: (calls, size)."""
        table, lengths = np.empty((len(moments), WORDS), np.uint64), np.empty(len(moments), np.float32)
        for call, values in enumerate(queries.values):
            vector = values.astype(np.float32)
            table[call], lengths[call] = sketch(vector), np.sqrt(vector @ vector) * queries.scales[call]
        weights = (1 / moments[:, 1]).astype(np.float32)
        calls = Sketches(table, np.arange(len(table)), lengths, weights, np.zeros_like(weights))
        return shortlists(self._sketches, calls, size)


def open_index(
    store: Store, model_id: str, member: Member, watchlist: str | None, load: Callable[[str], Voiceprint]
) -> Index:
    """Bring the index of a watchlist, or of every speaker, up to date with the store. Only what is new is read."""
    indexes, label = store.keeper.indexes, repr((model_id, member.name, watchlist))
    with indexes.updating(hashlib.sha256(label.encode()).hexdigest()[:16]) as stem:
        files = IndexFiles(stem, packed_width(member.scorer.print_size), indexes.open)
        known = files.scan()["revision"]
        wanted = store.revisions(watchlist, after=0 if watchlist is not None else int(known.max(initial=0)))
        revisions = np.array([revision for _, _, revision in wanted], np.int64)
        for count, place in enumerate(np.flatnonzero(~np.isin(revisions, known)), 1):
            name, speaker, revision = wanted[place]
            with suppress(UnknownSpeakerError):
                files.append(name, speaker, revision, load(name).prints[member.name])
            if count % _SETTLE_EVERY == 0:
                indexes.settle(files.pair, done=False)
        indexes.settle(files.pair, done=True)
        files.map_rows()
        entries = files.scan()
    if watchlist is not None:
        return Index(member, files, entries, np.flatnonzero(np.isin(entries["revision"], revisions)))
    newest = entries.size - 1 - np.unique(entries["speaker"][::-1], return_index=True)[1]
    return Index(member, files, entries, np.sort(newest[entries["speaker"][newest] > 0]))
