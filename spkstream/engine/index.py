"""Searching many voiceprints: sketches of all of them pick a shortlist, which is then scored exactly."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import numpy as np

from spkstream.acoustic.packed import Packed, packed_width, product
from spkstream.acoustic.sketch import cosines, sketch
from spkstream.decision.normalise import normalise
from spkstream.engine.hearing import Scored
from spkstream.engine.index_files import SCAN, IndexFiles
from spkstream.engine.model import Member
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
        self._table = entries.view(np.uint64).reshape(-1, SCAN.itemsize // 8)
        self._scales, self._lengths = entries["scale"][rows], entries["length"][rows]
        self._moments, self._places = entries["moments"][:, :2][rows], entries["moments"][:, 2:]
        cosines(self._table, rows[:0], sketch(np.ones(1, np.float32)))  # So that no live call waits for the kernel.

    def __len__(self) -> int:
        return self._rows.size

    def search(self, scored: Scored, top: int, *, exhaustive: bool = False) -> list[tuple[str, float]]:
        """The best names and normalised scores for one call (see `Scored.of`), best first."""
        if scored.embeddings is None or not len(self):
            return []
        query, method = scored.embeddings, self._member.scorer.settings.normalise
        chosen, size = np.arange(len(self)), max(_SHORTLIST, 2 * top) + len(self) // 1000
        if len(self) > size and not exhaustive:
            vector = query.unpack()[0]
            rough = cosines(self._table, self._rows, sketch(vector)) * self._lengths * np.linalg.norm(vector)
            rough = normalise(rough[None], method, scored.moments[:, :2], self._moments[None])[0]
            chosen = np.argpartition(rough, -size)[-size:]
        found: list[tuple[str, float]] = []
        for piece in np.array_split(chosen, chosen.size // 1024 + 1):
            rows = self._files.rows(self._rows[piece])
            wide = np.zeros((1, rows.shape[1]), np.int16)  # Zeros pass over each row's name.
            wide[:, : query.values.shape[1]] = query.values
            raw = product(Packed(rows, self._scales[piece]), Packed(wide, query.scales))
            moments = np.hstack([self._moments[piece], self._places[self._rows[piece]]])
            scores = normalise(raw, method, scored.moments, moments[None])[0]
            named = ((self._files.name(rows[i]), float(scores[i])) for i in np.argsort(-scores))
            found += islice((match for match in named if match[0]), top)
        return sorted(found, key=lambda match: -match[1])[:top]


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
        entries = files.scan()
    if watchlist is not None:
        return Index(member, files, entries, np.flatnonzero(np.isin(entries["revision"], revisions)))
    newest = entries.size - 1 - np.unique(entries["speaker"][::-1], return_index=True)[1]
    return Index(member, files, entries, np.sort(newest[entries["speaker"][newest] > 0]))
