"""Shortcuts give what one recording at a time gives."""

import numpy as np
import pytest

from spkstream.audio import RATE
from spkstream.engine import trials
from spkstream.engine.excerpt import hear_for_enrolment
from spkstream.engine.model import Model
from spkstream.engine.printer import Printer
from spkstream.engine.voiceprint import Voiceprint
from tests.voices import speech


@pytest.fixture(scope="module")
def model():
    return Model()


def assert_same(heard, expected):
    np.testing.assert_array_equal(heard.speech.frames, expected.speech.frames)
    np.testing.assert_array_equal(heard.spoken(), expected.spoken())
    for stream in expected.streams:
        np.testing.assert_array_equal(heard.features(stream), expected.features(stream))
        np.testing.assert_array_equal(heard.statistics(stream), expected.statistics(stream))


def test_recordings_heard_together_are_as_heard_in_turn(model):
    ear = model.ear(model.members())
    audio = [speech("john")[: 3 * RATE], np.zeros(RATE, np.int16), speech("cori")[: 5 * RATE], np.zeros(0, np.int16)]

    together = ear.recordings(audio, ["one", "", "two", ""])

    assert [heard.text for heard in together] == ["one", "", "two", ""]
    for heard, samples in zip(together, audio, strict=True):
        assert_same(heard, ear.recording(samples))


@pytest.mark.parametrize("silent_seconds", [0, 8])
def test_an_excerpt_is_as_its_kept_audio_would_be_heard(model, silent_seconds):
    ear = model.ear(model.members())
    samples = np.concatenate(
        [speech("john")[: 6 * RATE], np.zeros(silent_seconds * RATE, np.int16), speech("john")[: 6 * RATE]]
    )

    heard = hear_for_enrolment(ear, np.array_split(samples, 5))

    assert heard.samples.size == 12 * RATE
    assert_same(heard, ear.recording(heard.samples))


def test_tests_of_any_lengths_score_together_as_alone(model):
    members = model.members(["supervector", "gmm-ubm"])
    printer = Printer(model, members)
    voiceprint = Voiceprint("", 0, printer.prints([printer.ear.recording(speech("john"))]))
    scorer = trials.TrialScorer(model, members, [voiceprint], 1)
    blocks = [
        [speech(voice)[: 7 * RATE]] * count for voice in ("john", "cori", "linda") for count in (1, 3, 0, 1, 2, 1)
    ]
    tests = [trials.Test(found, np.zeros(1, np.int64)) for found in blocks]

    for test, together in zip(tests, [*scorer.whole(tests)], strict=True):
        [alone] = scorer.whole([test])
        assert together.seconds == alone.seconds
        for name in alone.scored if alone.seconds else ():
            np.testing.assert_allclose(together.scored[name].scores, alone.scored[name].scores, atol=1e-4)
