import ctypes.util

import numpy as np
import pytest
from scipy import signal

from spkstream.audio import degrade
from tests.voices import speech

SAMPLES = speech("john")[:32000]
AUDIO = degrade.to_floats(SAMPLES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("taps", [1, 17, 128, 256, 257, 4000])
def test_convolution_is_scipys(rng, taps):
    response = rng.normal(size=taps)

    np.testing.assert_allclose(
        degrade.convolve(AUDIO, response), signal.fftconvolve(AUDIO, response)[:32000], atol=1e-4
    )


@pytest.mark.parametrize("snr", [0, 12.5, 30])
def test_noise_is_added_at_the_ratio_asked_for(rng, snr):
    added = degrade.add_noise(AUDIO, degrade.coloured_noise(AUDIO.size, rng), snr) - AUDIO

    assert 10 * np.log10((AUDIO**2).sum() / (added**2).sum()) == pytest.approx(snr, abs=0.01)


@pytest.mark.parametrize("name", degrade.CODECS)
def test_each_codec_changes_the_samples_and_keeps_the_speech(rng, name):
    if name == "amr" and not ctypes.util.find_library("opencore-amrnb"):
        pytest.skip("needs the opencore-amrnb library")

    coded = degrade.codec(AUDIO, name, rng)

    assert coded.shape == AUDIO.shape
    assert not np.array_equal(coded, AUDIO)
    assert signal.correlate(coded, AUDIO).max() > 0.6 * np.linalg.norm(coded) * np.linalg.norm(AUDIO)


def test_the_share_of_packets_asked_for_is_lost(rng):
    audio = rng.normal(size=160 * 5000).astype(np.float32)

    changed = (degrade.lose_packets(audio, 0.05, rng) != audio).reshape(-1, 160)

    assert changed.all(axis=1).mean() == changed.any(axis=1).mean() == pytest.approx(0.05, abs=0.01)


def test_a_change_of_speed_moves_a_tone():
    tone = (8000 * np.sin(2 * np.pi * 500 * np.arange(8800) / 8000)).astype(np.int16)

    assert np.abs(np.fft.rfft(degrade.change_speed(tone, 1.1), 8000)).argmax() == 550


@pytest.mark.parametrize("size", [0, 1, 100, 32000])
def test_a_channel_follows_its_seed_and_keeps_the_length(size):
    channel = degrade.Degrader(
        codecs=("ulaw", "gsm", "mp3", "opus"), talkers=[AUDIO], noises=[AUDIO], responses=[AUDIO[:900]]
    )
    for seed in range(12):
        first, second = (channel(SAMPLES[:size], np.random.default_rng(seed)) for _ in range(2))

        assert (first.shape, first.dtype) == ((size,), np.int16)
        np.testing.assert_array_equal(first, second)


def test_with_every_kind_left_out_only_the_level_changes(rng):
    assert np.corrcoef(degrade.Degrader(())(SAMPLES, rng), SAMPLES)[0, 1] > 0.9999
