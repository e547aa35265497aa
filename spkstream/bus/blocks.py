"""The messages on a gateway's worker bus. A worker says `Hello`, and then answers each `Block` with a `Report`."""

import math
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgpack
import numpy as np

from spkstream.audio import RATE, g711
from spkstream.bus.protocol import ENCODINGS
from spkstream.compiled import kernel, offsets_of
from spkstream.errors import BusError

VERSION = 2
PROBE = b""
"""Needs no answer. Sending it shows whether the connection still stands."""

Claimed = str | int
"""An enrolled speaker's name, or the number of a rehearsal voice."""

_TABLES = np.stack([{"s16le": np.zeros(256, np.int16), "ulaw": g711.ULAW, "alaw": g711.ALAW}[e] for e in ENCODINGS])
_LINEAR = ENCODINGS.index("s16le")


@kernel
def _decode(
    payload: np.ndarray, encodings: np.ndarray, linear: int, tables: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    at = 0
    for i in range(encodings.size):
        source, samples, table = payload[at:], out[offsets[i] : offsets[i + 1]], tables[encodings[i]]
        if encodings[i] == linear:
            for j in range(samples.size):
                samples[j] = np.int16(source[2 * j] | source[2 * j + 1] << 8)
            at += 2 * samples.size
        else:
            for j in range(samples.size):
                samples[j] = table[source[j]]
            at += samples.size


class Message:
    def pack(self) -> bytes:
        return _PACKING.packer.pack([VERSION, type(self).__name__, vars(self)])

    @classmethod
    def unpack(cls, frame: bytes) -> Self:
        """Decode a message of this class, or of any below it."""
        try:
            version, *content = msgpack.unpackb(frame)
            if version != VERSION:
                raise BusError(f"the two ends speak versions {version!r:.20} and {VERSION} of the worker protocol")
            name, fields = content
            return next(kind for kind in (cls, *cls.__subclasses__()) if kind.__name__ == name)(**fields)
        except (ValueError, TypeError, StopIteration):
            raise BusError("this is not a message of the worker protocol; clients connect to `bus`") from None


def _plain(value: np.generic) -> Any:
    return value.item()


class _Packing(threading.local):
    """A new packer for each block would fault in, and then give back, a megabyte."""

    def __init__(self) -> None:
        self.packer = msgpack.Packer(default=_plain)


_PACKING = _Packing()


@dataclass
class Hello(Message):
    """A worker's first word on each connection: it is ready, unless there is a `failure`."""

    host: str
    pid: int
    terms: dict[str, Any]
    store: str = ""
    failure: str | None = None


@dataclass
class Refusal(Message):
    """The gateway has no use for the worker on these terms. It may yet send blocks, after a reload."""

    cause: str


@dataclass
class Dismissal(Message):
    """The gateway has given the worker's calls to others. The worker should drop them, and connect anew."""


@dataclass
class Question(Message):
    """From one gateway to another."""

    number: int
    action: str
    arguments: dict[str, Any]


@dataclass
class Answer(Message):
    number: int
    value: Any
    error: str | None = None
    """The name of an error, whose message is then the value."""


class Restore(NamedTuple):
    """A call that another worker had, as far as that worker's reports go."""

    key: int
    slot: int
    claim: tuple[Claimed, str | None] | None
    last: dict[str, Any]
    standings: list[dict[str, Any]]
    enrolments: list[tuple[str, int]]
    bookmark: Any
    whole: bool


@dataclass
class Block(Message):
    """Work for one worker, to be done in the order of the fields. A call's key is never used again; its slot is."""

    close: list[int] = field(default_factory=list)
    open: list[tuple[int, int]] = field(default_factory=list)
    """Key and slot."""
    restore: list[Restore] = field(default_factory=list)
    forget: list[str] = field(default_factory=list)
    """Deleted speakers, to be taken out of the calls' matches."""
    slots: bytes = b""
    encodings: bytes = b""
    sizes: bytes = b""
    payload: bytes | memoryview = b""
    claim: list[tuple[int, Claimed, str | None]] = field(default_factory=list)
    """Key, speaker and text."""
    finish: list[int] = field(default_factory=list)
    live: bool = True
    """False if it only catches up restored calls, and so says nothing of the worker's lasting load."""
    leave: bool = False
    """From the worker's own supervisor: take no more calls from any gateway."""

    def add_audio(
        self, slots: np.ndarray, encodings: np.ndarray, sizes: np.ndarray, payload: bytes | memoryview
    ) -> None:
        """Append packets: each one's slot, index into `ENCODINGS` and size in bytes, and then all their bytes."""
        self.slots += slots.astype("<i4").tobytes()
        self.encodings += encodings.astype(np.uint8).tobytes()
        self.sizes += sizes.astype("<u4").tobytes()
        self.payload = b"".join((self.payload, payload)) if self.payload else payload

    @property
    def seconds(self) -> float:
        """Of audio."""
        linear = np.frombuffer(self.sizes, "<u4")[np.frombuffer(self.encodings, np.uint8) == _LINEAR]
        return (len(self.payload) - int(linear.sum()) / 2) / RATE

    def audio(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the slots, sample offsets and int16 samples."""
        encodings, sizes = np.frombuffer(self.encodings, np.uint8), np.frombuffer(self.sizes, "<u4")
        slots, widths = np.frombuffer(self.slots, "<i4"), np.where(encodings == _LINEAR, 2, 1)
        if slots.size != sizes.size or sizes.sum() != len(self.payload) or encodings.max(initial=0) >= len(ENCODINGS):
            raise BusError("the columns of a block of audio disagree")
        offsets = offsets_of(sizes // widths)
        samples = np.empty(offsets[-1], np.int16)
        _decode(np.frombuffer(self.payload, np.uint8), encodings, _LINEAR, _TABLES, offsets, samples)
        return slots, offsets, samples


@dataclass
class Report(Message):
    """A worker's answer to a block."""

    results: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    claimed: list[tuple[int, bool]] = field(default_factory=list)
    """Key, and whether the claim changed, in which case the call starts again and wants its replay."""
    resumed: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    """Key of a call that has returned to an earlier claim, and how that claim stands."""
    refused: list[tuple[int, str, str]] = field(default_factory=list)
    """Key, error code and message of a claim that failed."""
    dropped: list[tuple[int, str]] = field(default_factory=list)
    """Key of a call that the worker has given up, and the reason."""
    bookmarks: list[tuple[int, Any]] = field(default_factory=list)
    enrolments: list[tuple[int, str, int]] = field(default_factory=list)
    """Key, and the name and revision of a speaker whose deletion would end the call."""
    restored: list[int] = field(default_factory=list)
    """Keys of restored calls that are ready for their audio."""
    limit: float = math.inf
    """How many of this gateway's calls the worker can hold, at its present load."""
    load: float = 0.0
    calls: int = 0
    """Of all its gateways."""
    leaving: bool = False
    gateways: dict[str, str | None] = field(default_factory=dict)
    """For the worker's own supervisor: each gateway's endpoint, and why the worker does not serve it, or None."""
    cpu_seconds: float = 0.0
    waited_seconds: float = 0.0
    """In all, how much longer its blocks took than their CPU time: the core, or the GIL, was someone else's."""
    memory_bytes: int = 0
    side_questions: int = 0
    side_cpu_seconds: float = 0.0
