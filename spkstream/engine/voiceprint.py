"""A speaker as the scorers know them, and the table in which a pipeline holds many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spkstream.acoustic.packed import Packed, pack, packed_width
from spkstream.compiled import grown
from spkstream.decision.normalise import MOMENTS_SIZE, widened
from spkstream.engine.model import Member
from spkstream.errors import StoreError

DECOYS = 8
_PLAIN = widened(np.array([0, 1]))
_HEAD = 1 + MOMENTS_SIZE


class Print(NamedTuple):
    """One scorer's voiceprint: `values * scale`, with the moments of `spkstream.decision.normalise`."""

    values: np.ndarray
    scale: float
    moments: np.ndarray = _PLAIN

    @classmethod
    def of(cls, member: Member, vector: np.ndarray) -> "Print":
        if not member.searches:
            return cls(np.asarray(vector, np.float32), 1.0)
        values, scales = pack(vector[None])
        return cls(values[0], float(scales[0]))

    def to_bytes(self) -> bytes:
        head = np.array([self.scale, *self.moments], "<f4")
        return head.tobytes() + self.values.astype(self.values.dtype.newbyteorder("<")).tobytes()

    @classmethod
    def from_bytes(cls, member: Member, data: bytes) -> "Print":
        dtype, width = _layout(member)
        if len(data) == 4 * _HEAD + width * dtype.itemsize:
            head = np.frombuffer(data, "<f4", _HEAD)
            found = cls(np.frombuffer(data, dtype, offset=4 * _HEAD), float(head[0]), head[1:])
            if np.isfinite(head).all() and found.moments[1] > 0:
                return found
        raise StoreError(f"a stored {member.name} voiceprint is damaged")


def _layout(member: Member) -> tuple[np.dtype, int]:
    size = member.scorer.print_size
    return (np.dtype("i1"), packed_width(size)) if member.searches else (np.dtype("<f4"), size)


@dataclass(frozen=True, slots=True)
class Voiceprint:
    name: str
    revision: int
    prints: Mapping[str, Print]
    """By scorer."""
    decoys: tuple["Voiceprint", ...] = ()
    """Other enrolled speakers with similar voices, against whom the self-check scores this call too."""


class Roster:
    """Voiceprints as rows of one array a scorer. A cohort that is scored frame by frame has the first rows."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.cohorts = {
            m.name: 0 if m.scorer.embeds or m.prompted or m.simple else len(m.cohort.scales) for m in members
        }
        self._size = max(self.cohorts.values(), default=0) + 1
        self.values = {m.name: np.zeros((self._size, _layout(m)[1]), _layout(m)[0]) for m in members}
        self.scales = {m.name: np.zeros(self._size, np.float32) for m in members}
        self.moments = {m.name: np.tile(_PLAIN, (self._size, 1)) for m in members}
        for member in members:
            if count := self.cohorts[member.name]:
                self.values[member.name][:count] = member.cohort.unpack()[:, : member.scorer.print_size]
        self._free = [self._size - 1]

    def packed(self, scorer: str) -> Packed:
        return Packed(self.values[scorer], self.scales[scorer])

    def reserve(self, count: int) -> None:
        """Make room for this many more."""
        if (lack := count - len(self._free)) > 0:
            size, self._size = self._size, self._size + lack
            for table in self.values, self.scales, self.moments:
                table.update({name: grown(rows, self._size) for name, rows in table.items()})
            for moments in self.moments.values():
                moments[size:] = _PLAIN
            self._free[:0] = range(self._size - 1, size - 1, -1)

    def add(self, voiceprint: Voiceprint) -> int:
        if not self._free:
            self.reserve(self._size)
        row = self._free.pop()
        for name, values in self.values.items():
            found = voiceprint.prints[name]
            values[row], self.scales[name][row] = found.values, found.scale
            self.moments[name][row] = found.moments
        return row

    def remove(self, row: int) -> None:
        for values in self.values.values():
            values[row] = 0
        self._free.append(row)
