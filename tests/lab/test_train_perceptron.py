import numpy as np

from spkstream.frontend.settings import HOP
from spkstream.lab.train_perceptron import Labelled, words_apart


def test_words_keep_their_labels_when_they_are_put_apart():
    """Each class is a tone of its own, and the last word runs to the recording's end."""
    classes = np.repeat(np.array([0, 1, 2, 3], np.int16), 30)
    audio = 8000 * np.sin(2 * np.pi * np.repeat(classes, HOP) * np.arange(classes.size * HOP) / 10)
    whole = Labelled(audio.astype(np.int16), classes)

    samples, found = words_apart(whole, [(90, 120), (30, 55)], np.random.default_rng(0))

    spectra = np.abs(np.fft.rfft(samples.reshape(-1, HOP)))
    assert found[found > 0].tolist() == [3] * 30 + [1] * 25 and (found == 0).sum() > 10
    assert (spectra.argmax(axis=1)[found > 0] == found[found > 0] * HOP // 10).all()
    assert np.median(spectra.max(axis=1)[found == 0]) < 0.05 * spectra.max()
