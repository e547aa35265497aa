import numpy as np
import pytest

from spkstream import Engine
from spkstream.audio.degrade import add_noise, coloured_noise, to_floats, to_int16
from spkstream.decision.normalise import normalise, widened
from spkstream.lab.shared_channels import fit_places
from tests.voices import speech


def test_only_a_lift_above_the_ordinary_is_taken_off():
    def moments(*place):
        return widened(np.array([0, 1, *place]))

    enrolled = np.stack([moments(), moments(0.5, 0.2), moments(2, 1), moments(-2, -1)])

    scores = normalise(np.full((1, 4), 7.0), "as-norm", moments(2, 1)[None], enrolled[None])

    assert scores[0] == pytest.approx([7, 7, 7 - (5 - 1.8), 7])


def test_a_known_lift_is_recovered_on_channels_that_the_fit_never_saw():
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((5, 40))

    def draw(count):
        channels = rng.standard_normal((count, 5))
        groups = (channels @ mixing)[:, None] + 0.3 * rng.standard_normal((count, 4, 40))
        return groups, 2 * (channels**2).sum(axis=1)

    groups, lifts = draw(600)
    scores = lifts[:, None, None] - 1 + rng.standard_normal((600, 4, 4))
    found = fit_places(0.3 * rng.standard_normal((400, 40)), groups, scores)

    groups, lifts = draw(50)
    places = groups @ found
    np.testing.assert_allclose((places[:, 0] * places[:, 1]).sum(axis=1), lifts, rtol=0.2, atol=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_noise_that_an_impostor_shares_with_the_enrolment_does_not_pass_for_the_voice(seed):
    def noisy(samples):
        noise = coloured_noise(samples.size, np.random.default_rng(seed))
        return to_int16(add_noise(0.5 * to_floats(samples), noise, 10))

    with Engine() as engine:
        engine.enroll("linda", noisy(speech("linda", "enrol")), sample_rate=8000)
        true, false = (engine.verify("linda", noisy(speech(voice)), sample_rate=8000) for voice in ("linda", "cori"))

    assert (true.decision, false.decision) == ("accept", "reject")
