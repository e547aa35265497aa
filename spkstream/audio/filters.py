"""Filters for float32 audio."""

import numpy as np

from spkstream.compiled import aligned, kernel, plain
from spkstream.simd import LANES, fma, load, padded, splat, spread, store

_MOST_DIRECT_TAPS = 256
_STEP = 4 * LANES


@kernel
def _correlate(audio: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    """Taps a vector apart meet the same vectors of audio, so each load serves four sums."""
    for first in range(0, out.size, _STEP):
        a = b = c = d = splat(0.0)
        for phase in range(LANES):
            at = first + phase
            u, v, w = load(audio, at), load(audio, at + LANES), load(audio, at + 2 * LANES)
            for tap in range(phase, taps.size, LANES):
                x, weight = load(audio, first + tap + 3 * LANES), spread(taps, tap)
                a, b, c, d = fma(u, weight, a), fma(v, weight, b), fma(w, weight, c), fma(x, weight, d)
                u, v, w = v, w, x
        for i, sums in enumerate((a, b, c, d)):
            store(out, first + i * LANES, sums)


def _overlap_add(audio: np.ndarray, response: np.ndarray) -> np.ndarray:
    size = max(2048, 1 << (4 * response.size).bit_length() - 1)
    hop = size - response.size + 1
    pieces = np.pad(audio, (0, -audio.size % hop)).reshape(-1, hop)
    # numpy stays in single precision only if the transform is scaled.
    spectra = np.fft.rfft(pieces, size, norm="ortho") * np.fft.rfft(response, size, norm="ortho")
    out = np.fft.irfft(spectra, norm="ortho")
    out[1:, : size - hop] += out[:-1, hop:]
    return (out[:, :hop] * np.float32(np.sqrt(size))).ravel()


def convolve(audio: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Filter, keeping the length."""
    if response.size > _MOST_DIRECT_TAPS:
        return _overlap_add(audio, response.astype(np.float32))[: audio.size]
    out = np.empty(-(-audio.size // _STEP) * _STEP, np.float32)
    delayed = aligned((out.size + padded(response.size),))
    delayed[response.size - 1 :][: audio.size] = audio
    _correlate(delayed, plain(response[::-1], np.float32), out)
    return out[: audio.size]


@kernel
def smooth(audio: np.ndarray, pole: float) -> None:
    """A one-pole filter, in place."""
    last = np.float32(0)
    for i in range(audio.size):
        audio[i] = last = audio[i] + np.float32(pole) * last
