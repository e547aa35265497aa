"""The networks' own front ends: Kaldi's log mel filter bank at 16 kHz, less each bin's mean."""

from functools import cache
from typing import Literal

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

FrontEnd = Literal["wespeaker", "3d-speaker"]

RATE, BINS = 16000, 80
_LENGTH, _HOP, _FFT = 400, 160, 512
_WINDOWS = {"wespeaker": np.hamming(_LENGTH), "3d-speaker": np.hanning(_LENGTH) ** 0.85 / 32768}
"""With each one's scale of samples."""


@cache
def _filters() -> np.ndarray:
    mels = np.log1p(np.arange(_FFT // 2) * RATE / _FFT / 700)[:, None]
    edges = np.linspace(np.log1p(20 / 700), np.log1p(RATE / 2 / 700), BINS + 2)
    return np.maximum(1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0]), 0).astype(np.float32)


def filter_bank(audio: np.ndarray, front_end: FrontEnd) -> np.ndarray:
    """(frames, 80) from 16 kHz audio on the int16 scale. There is no dither, and no partial frame."""
    frames = sliding_window_view(audio.astype(np.float32), _LENGTH)[::_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
    frames *= _WINDOWS[front_end].astype(np.float32)
    spectrum = fft.rfft(frames, _FFT)[:, :-1]
    energies = (spectrum.real**2 + spectrum.imag**2) @ _filters()
    return np.log(np.maximum(energies, np.finfo(np.float32).eps))


def features(samples: np.ndarray, front_end: FrontEnd) -> np.ndarray:
    """What the network takes, from int16 samples at 8 kHz."""
    bank = filter_bank(soxr.resample(samples.astype(np.float32), RATE // 2, RATE), front_end)
    return bank - bank.mean(axis=0)
