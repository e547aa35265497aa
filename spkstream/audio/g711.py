"""ITU-T G.711. Decode by indexing a table with the bytes: `ULAW[np.frombuffer(payload, np.uint8)]`."""

from collections.abc import Callable
from functools import cache

import numpy as np

from spkstream.errors import AudioError

_ULAW_BIAS = 0x84


def _ulaw_table() -> np.ndarray:
    code = np.arange(256) ^ 0xFF
    magnitude = ((((code & 15) << 3) + _ULAW_BIAS) << (code >> 4 & 7)) - _ULAW_BIAS
    return np.where(code & 0x80, -magnitude, magnitude).astype(np.int16)


def _alaw_table() -> np.ndarray:
    code = np.arange(256) ^ 0x55
    segment = code >> 4 & 7
    magnitude = (((code & 15) << 4) + np.where(segment, 0x108, 8)) << np.maximum(segment - 1, 0)
    return np.where(code & 0x80, magnitude, -magnitude).astype(np.int16)


ULAW = _ulaw_table()
ALAW = _alaw_table()
TABLES = {"ulaw": ULAW, "alaw": ALAW}


def to_linear(encoding: str, audio: bytes) -> bytes:
    """Turn `ulaw` or `alaw` bytes into `s16le`, and leave `s16le` as it is."""
    return audio if encoding == "s16le" else TABLES[encoding][np.frombuffer(audio, np.uint8)].astype("<i2").tobytes()


@cache
def _every_code(codes: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return codes(np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int32))


def _encode(samples: np.ndarray, codes: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if samples.dtype != np.int16:
        raise AudioError(f"G.711 encodes int16 samples, not {samples.dtype}")
    return _every_code(codes).take(samples.view(np.uint16))


def encode_ulaw(samples: np.ndarray) -> np.ndarray:
    """Encode int16 samples as mu-law, one uint8 each."""
    return _encode(samples, _ulaw_codes)


def encode_alaw(samples: np.ndarray) -> np.ndarray:
    """Encode int16 samples as A-law, one uint8 each."""
    return _encode(samples, _alaw_codes)


def _ulaw_codes(samples: np.ndarray) -> np.ndarray:
    linear = samples >> 2
    magnitude = np.minimum(np.abs(linear) + (_ULAW_BIAS >> 2), 0x1FFF)
    segment = np.frexp(magnitude)[1] - 6
    code = segment << 4 | magnitude >> (segment + 1) & 15
    return (code ^ np.where(linear < 0, 0x7F, 0xFF)).astype(np.uint8)


def _alaw_codes(samples: np.ndarray) -> np.ndarray:
    linear = samples >> 3
    magnitude = np.where(linear < 0, ~linear, linear)
    segment = np.maximum(np.frexp(magnitude)[1] - 5, 0)
    code = segment << 4 | magnitude >> np.maximum(segment, 1) & 15
    return (code ^ np.where(linear < 0, 0x55, 0xD5)).astype(np.uint8)
