import numpy as np
import pytest

from spkstream import Engine
from spkstream.acoustic.packed import pack
from spkstream.audio.degrade import add_noise, coloured_noise, to_floats, to_int16
from spkstream.decision.normalise import CHANNEL_SIZE, widened
from spkstream.engine.channels import ChannelMap, cues, mismatch
from spkstream.lab.channel_map import fit_axes, fit_lift
from spkstream.lab.shared_channels import GROUP
from tests.voices import speech


def moments(*place):
    return widened(np.array([0, 1, *place]))


def test_only_a_call_that_is_worse_than_its_enrolment_has_a_mismatch():
    enrolled = np.stack([moments(), moments(1), moments(0, -2), moments(9)])

    assert mismatch(moments(2)[None], enrolled[None])[0] == pytest.approx([np.log(5) - 0.4, np.log(2.5) - 0.4, 0, 0])
    assert mismatch(moments(1e6)[None], enrolled[None]) == pytest.approx(np.full((1, 4), 1.6))


def test_the_first_axes_are_those_that_channels_move_and_voices_do_not():
    rng, size = np.random.default_rng(0), 80
    recorded = rng.standard_normal((300, size)) * np.r_[np.ones(3), np.full(size - 3, 3)]
    voices = rng.integers(300, size=(400, GROUP))
    moves = rng.standard_normal((400, 1, size)) * np.r_[np.full(6, 3), np.zeros(size - 6)]

    axes = fit_axes(recorded, recorded[voices] + moves, voices)

    shares = axes**2 / (axes**2).sum(axis=0)
    assert (shares[:3, :3].sum(axis=0) > 0.9).all()


def test_a_known_lift_is_taken_off_channels_that_the_fit_never_saw_and_no_others():
    rng = np.random.default_rng(0)

    def draw(count):
        """Pairs that share a channel, and their lift, which grows with how odd it is."""
        channels = rng.standard_normal((count, CHANNEL_SIZE)) * rng.uniform(0, 3, (count, 1))
        sides = (np.c_[np.zeros(count), np.ones(count), channels + rng.standard_normal(channels.shape)] for _ in "te")
        return *sides, (channels**2).mean(axis=1) / 2

    tests, enrolled, lifts = draw(4000)
    rows = np.vstack([cues(tests, enrolled), cues(tests, enrolled[::-1])])
    network = fit_lift(rows, np.r_[lifts, np.zeros(4000)] + rng.standard_normal(8000), 0)
    found = ChannelMap(pack(np.zeros((CHANNEL_SIZE, 32))), np.zeros(CHANNEL_SIZE), *network)

    tests, enrolled, lifts = draw(200)
    taken = found.lift(tests, enrolled[:, None])[:, 0]
    assert (taken[lifts > 1] >= lifts[lifts > 1]).mean() > 0.95
    assert (taken < 1.5 * lifts + 1.5).mean() > 0.9
    assert np.quantile(found.lift(tests, enrolled[::-1, None]), 0.8) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_noise_that_an_impostor_shares_with_the_enrolment_does_not_pass_for_the_voice(seed):
    def noisy(samples):
        noise = coloured_noise(samples.size, np.random.default_rng(seed))
        return to_int16(add_noise(0.5 * to_floats(samples), noise, 10))

    with Engine() as engine:
        engine.enroll("linda", noisy(speech("linda", "enrol")), sample_rate=8000)
        true, false = (engine.verify("linda", noisy(speech(voice)), sample_rate=8000) for voice in ("linda", "cori"))

    assert (true.decision, false.decision) == ("accept", "reject")
