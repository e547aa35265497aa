import numpy as np
import pytest

from spkstream.acoustic.hmm.hangover import HANGOVER_FRAMES, Hangover
from spkstream.audio import read_audio
from spkstream.demo_clips import clip
from spkstream.frontend.chain import FrontEnd
from spkstream.frontend.dynamics import Whitening
from spkstream.frontend.settings import Features, Framing
from spkstream.frontend.vad import OPEN_GATE


@pytest.mark.parametrize("remove_mean", [False, True])
def test_frames_follow_each_loud_one_and_leave_the_loud_ones_as_they_were(remove_mean):
    features, audio = Features(pitch=True, remove_mean=remove_mean), read_audio(clip("john", "call"))
    plain, front = (FrontEnd(Framing(), OPEN_GATE, {"h": (features, Whitening.none(features))}) for _ in range(2))
    hangover = Hangover(front, [features])

    loud, longer = plain.recording(audio), front.recording(audio)

    expected = np.unique(loud.frames[:, None] + np.arange(1 + HANGOVER_FRAMES * (not remove_mean)))
    assert longer.frames.tolist() == expected[: longer.frames.size].tolist()
    assert (longer.frames.size > loud.frames.size) != remove_mean
    np.testing.assert_array_equal(longer.features["h"][hangover.loud], loud.features["h"])
