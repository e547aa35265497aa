"""The messages between a client and a gateway. docs/protocol.md is the contract."""

from typing import Annotated, Any, Literal

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from spkstream.audio.payloads import Encoding
from spkstream.bus.events import EventType
from spkstream.errors import (
    BusError,
    CallError,
    EnrolmentError,
    ModelError,
    SpkstreamError,
    UnknownSpeakerError,
    WordsError,
)

VERSION = 1
MAX_MESSAGE_BYTES = 1 << 20
DISCONNECT_BYTES = 8 << 20
"""ZeroMQ drops the connection of a client whose message is larger than this, without reading it."""
MAX_CALLS = 1 << 16
"""Call numbers on one connection are below this."""
KEPT_SECONDS = 30
"""How much of a call a late claim hears, and how far a sender may run ahead of its worker."""

ENCODINGS: tuple[Encoding, ...] = ("s16le", "ulaw", "alaw")
SAMPLE_BYTES = {"s16le": 2, "ulaw": 1, "alaw": 1}

# Why a server, rather than the engine, leaves a call undecided.
WORKER_LOST = "worker lost"
SERVER_LOST = "server lost"
SHUTTING_DOWN = "shutting down"
STORE_TOO_SLOW = "store too slow"
SPEAKER_DELETED = "speaker deleted"
KILLS_WORKERS = "kills workers"
TOO_MANY_ATTEMPTS = "too many attempts"


class ProtocolError(BusError):
    """A request that the gateway refuses. `code` is for programs, and `call` is the call that it concerns."""

    def __init__(self, code: str, message: str, call: int | None = None) -> None:
        super().__init__(message)
        self.code, self.call = code, call


class CallEndedError(CallError):
    """A request for a call that has its final result, or is about to."""


class _Request(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)

    v: int


CallNumber = Annotated[int, Field(ge=0, lt=MAX_CALLS)]
Name = Annotated[str, Field(min_length=1, max_length=1000)]
CallId = Annotated[str, Field(min_length=1, max_length=200)]
Text = Annotated[str, Field(max_length=2000)]
Rehearsal = Annotated[int, Field(ge=0, lt=1 << 31)]


class Status(_Request):
    type: Literal["status"]


class Open(_Request):
    type: Literal["open"]
    call: CallNumber
    encoding: Encoding
    id: CallId | None = None
    speaker: Name | None = None
    text: Text | None = None
    rehearsal: Rehearsal | None = None


class Audio(_Request):
    type: Literal["audio"]
    calls: bytes
    offsets: bytes
    payload: bytes

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the call numbers and offsets, once they are known to agree with the payload."""
        if len(self.calls) % 4 or len(self.offsets) != len(self.calls) + 4:
            raise ProtocolError("bad_message", "audio needs n uint32 in `calls` and n + 1 uint32 in `offsets`")
        offsets = np.frombuffer(self.offsets, "<u4").astype(np.int64)
        if offsets[0] or offsets[-1] != len(self.payload) or (offsets[1:] < offsets[:-1]).any():
            raise ProtocolError("bad_message", "audio `offsets` must rise from 0 to the length of `payload`")
        return np.frombuffer(self.calls, "<u4"), offsets


class Claim(_Request):
    type: Literal["claim"]
    call: CallNumber
    speaker: Name
    text: Text | None = None


class Expect(_Request):
    type: Literal["expect"]
    id: CallId
    speaker: Name | None = None
    text: Text | None = None
    rehearsal: Rehearsal | None = None


class Enroll(_Request):
    type: Literal["enroll"]
    call: CallNumber
    speaker: Name
    watchlist: Name | None = None
    consent: Text | None = None
    legal_basis: Text | None = None


class Prompt(_Request):
    type: Literal["prompt"]


class Reload(_Request):
    type: Literal["reload"]


class Subscribe(_Request):
    type: Literal["subscribe"]
    events: Annotated[list[EventType], Field(min_length=1)]


class Mark(_Request):
    type: Literal["mark"]
    call: CallNumber


class Finish(_Request):
    type: Literal["finish"]
    call: CallNumber


Request = Status | Open | Audio | Claim | Expect | Enroll | Prompt | Reload | Subscribe | Mark | Finish
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="type")])


def pack(kind: str, /, **fields: Any) -> bytes:
    return msgpack.packb({"v": VERSION, "type": kind, **fields})


def parse_request(frames: list[bytes]) -> Request:
    """Decode and check what a client sent."""
    if len(frames) != 1:
        raise ProtocolError("bad_message", f"a message is one frame, not {len(frames)}; use a DEALER socket")
    if (size := len(frames[0])) > MAX_MESSAGE_BYTES:
        raise ProtocolError("too_large", f"the message has {size} bytes, and the limit is {MAX_MESSAGE_BYTES}")
    try:
        fields = msgpack.unpackb(frames[0], max_array_len=16, max_map_len=16, max_ext_len=0)
    except ValueError as error:
        raise ProtocolError("bad_message", f"the message is not one small msgpack map: {error!r:.100}") from None
    if not isinstance(fields, dict):
        raise ProtocolError("bad_message", f"a message is a msgpack map, not {type(fields).__name__}")
    if (version := fields.get("v")) != VERSION:
        given = version if isinstance(version, int) else "missing or not a number"
        raise ProtocolError("bad_version", f"this server speaks protocol version {VERSION}, and `v` is {given}")
    if not isinstance(fields.get("type"), str):
        raise ProtocolError("bad_message", "a message needs a `type`, which is a string")
    try:
        return _REQUEST.validate_python(fields)
    except ValidationError as error:
        fault, call = error.errors()[0], fields.get("call")
        message = f"{'.'.join(map(str, fault['loc'])) or 'type'}: {fault['msg']}"
        raise ProtocolError("bad_message", message[:300], call if type(call) is int else None) from None


_CODES: dict[str, type[SpkstreamError]] = {
    "unknown_speaker": UnknownSpeakerError,
    "bad_enrolment": EnrolmentError,
    "bad_text": WordsError,
    "bad_model": ModelError,
}


def error_code(error: SpkstreamError) -> str:
    if isinstance(error, ProtocolError):
        return error.code
    if isinstance(error, CallEndedError):
        return "unknown_call"
    return next((code for code, kind in _CODES.items() if isinstance(error, kind)), "refused")


def error_from(code: str, message: str) -> SpkstreamError:
    """Invert `error_code`, so that a remote fault raises what a local one would."""
    kind = (_CODES | {"refused": CallError}).get(code)
    return kind(message) if kind else ProtocolError(code, message)


def error_named(name: str, message: str) -> SpkstreamError:
    """Raise here what another process of ours raised, given the name of its class."""
    kinds = [SpkstreamError]
    for kind in kinds:
        if kind.__name__ == name:
            return ProtocolError("refused", message) if kind is ProtocolError else kind(message)
        kinds += kind.__subclasses__()
    return SpkstreamError(message)
