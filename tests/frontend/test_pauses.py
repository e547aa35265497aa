from itertools import groupby

import numpy as np
import pytest

from spkstream.audio import RATE
from spkstream.engine.model import Model
from spkstream.engine.streams import Ear
from spkstream.frontend.pauses import with_short_pauses
from tests.voices import speech


def filled(frames):
    """By brute force: gaps of under a quarter of a second are kept."""
    runs = [(is_speech, [*run]) for is_speech, run in groupby(range(frames[0], frames[-1] + 1), {*frames}.__contains__)]
    return [frame for is_speech, run in runs if is_speech or len(run) < 25 for frame in run]


def test_gaps_of_under_a_quarter_of_a_second_are_filled():
    frames = [3, 4, 6, 31, 57, 58]

    assert with_short_pauses(np.array(frames)).tolist() == filled(frames) == [*range(3, 32), 57, 58]
    assert with_short_pauses(np.zeros(0, np.int64)).size == 0


@pytest.mark.parametrize("packet", [160, 1234, 10**6])
def test_live_calls_and_recordings_give_the_speech_with_its_short_pauses(packet):
    model, rng = Model(), np.random.default_rng(0)
    ear = Ear(model.recipe.framing, model.gate, {}, samples=True)
    audio = np.stack([speech(voice)[: 12 * RATE] + rng.normal(0, 300, 12 * RATE) for voice in ("john", "cori")])
    audio = audio.clip(-32768, 32767).astype(np.int16)
    recordings, live = [ear.recording(samples) for samples in audio], [[], []]
    ear.front.reserve(2)
    for slot in 0, 1:
        ear.front.reset(slot)
    for start in range(0, audio.shape[1], packet):
        part, end = audio[:, start : start + packet], start + packet >= audio.shape[1]
        block = ear.block(np.arange(2), np.arange(3) * part.shape[1], part.ravel(), end=end)
        for call, slot in enumerate(block.speech.slots):
            live[slot].append(block.spoken(slice(*block.speech.offsets[call : call + 2])))

    for samples, heard, pieces in zip(audio, recordings, live, strict=True):
        frames = heard.speech.frames.tolist()
        assert len(frames) < len(filled(frames)) < frames[-1] - frames[0]
        np.testing.assert_array_equal(heard.spoken(), samples.reshape(-1, 80)[filled(frames)])
        np.testing.assert_array_equal(np.concatenate(pieces), heard.spoken())
