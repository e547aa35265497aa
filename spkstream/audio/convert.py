"""Mono samples at any rate to int16 at 8 kHz, with the same result however they are cut into chunks."""

import numbers
from typing import Any

import numpy as np

from spkstream.errors import AudioError

RATE = 8000
MIN_RATE, MAX_RATE = 1000, 768_000
FULL_SCALE = 32768.0
# Codecs and filters overshoot 1 a little, and that is clipped. Floats past this are on some other scale.
MAX_FLOAT = 4.0


def check_rate(sample_rate: Any) -> int:
    """Return the rate as an int, or raise AudioError."""
    if sample_rate is None:
        raise AudioError("samples need their rate: pass sample_rate, such as sample_rate=16000")
    if not (isinstance(sample_rate, numbers.Real) and MIN_RATE <= float(sample_rate) <= MAX_RATE) or sample_rate % 1:
        raise AudioError(f"the sample rate must be a whole number of Hz, {MIN_RATE} to {MAX_RATE}, not {sample_rate!r}")
    return int(float(sample_rate))


def check_samples(samples: np.ndarray) -> None:
    """Raise AudioError unless the samples are int16, or finite floats near -1..1."""
    if samples.dtype == np.int16 or not samples.size:
        return
    if samples.dtype.kind != "f":
        raise AudioError(f"samples must be int16, or floats in -1..1, not {samples.dtype}")
    peak = np.abs(samples).max()
    if not np.isfinite(peak):
        raise AudioError("the samples hold NaN or infinity")
    if peak > MAX_FLOAT:
        raise AudioError(f"float samples must lie in -1..1, but these reach {peak:.6g}; scale them or pass int16")


def quantise(scaled: np.ndarray) -> np.ndarray:
    """Round to int16, overwriting `scaled`."""
    return np.rint(scaled, out=scaled).clip(-FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)


class Converter:
    """Convert one stream's chunks. At another rate than 8 kHz the output lags and comes in bursts, some empty."""

    __slots__ = ("_resampler", "sample_rate")

    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = check_rate(sample_rate)
        self._resampler = None
        if self.sample_rate != RATE:
            import soxr

            # We round the floats ourselves, since soxr dithers when it writes int16.
            self._resampler = soxr.ResampleStream(self.sample_rate, RATE, 1, dtype="float32", quality="HQ")

    def push(self, chunk: np.ndarray) -> np.ndarray:
        """Take int16 samples or floats in -1..1, shape (samples,). Return a new array of those now ready.

        A bad chunk raises AudioError, and the stream goes on as if it had never come.
        """
        if not isinstance(chunk, np.ndarray):
            raise AudioError(f"samples must be a numpy array, not {type(chunk).__name__}")
        if chunk.ndim != 1:
            if chunk.shape[1:] != (1,):
                raise AudioError(f"a chunk must be mono, with shape (samples,), not {chunk.shape}")
            chunk = chunk[:, 0]
        if chunk.dtype == np.int16:
            if self._resampler is None:
                return np.array(chunk)
            scaled = chunk.astype(np.float32)
        elif not chunk.size:
            return np.empty(0, np.int16)
        else:
            check_samples(chunk)
            scaled = np.multiply(chunk, FULL_SCALE, dtype=np.float32)
        return quantise(scaled if self._resampler is None else self._resampler.resample_chunk(scaled))

    def flush(self) -> np.ndarray:
        """End the stream and return the samples held back. The next push starts a new stream."""
        if self._resampler is None:
            return np.empty(0, np.int16)
        rest = self._resampler.resample_chunk(np.empty(0, np.float32), last=True)
        self._resampler.clear()
        return quantise(rest)
