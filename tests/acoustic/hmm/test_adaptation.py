import numpy as np
import pytest

from spkstream.acoustic.hmm.adaptation import RegressionTree, adapted_shifts
from spkstream.acoustic.hmm.channel import fit_channels


@pytest.fixture
def gaussians():
    """Two clusters of 60, far apart."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(120, 4)) + np.repeat([[6.0], [-6.0]], 60, axis=0)
    return means, rng.uniform(0.5, 1.5, means.shape), rng


def statistics_of(true_means, means, deviations, counts, rng):
    drawn = [
        rng.normal(mean, deviation, (n, 4)) for mean, deviation, n in zip(true_means, deviations, counts, strict=True)
    ]
    return np.column_stack([[x.sum(axis=0) for x in drawn] - counts[:, None] * means, counts]) / np.column_stack(
        [deviations, np.ones(len(means))]
    )


def transformed(means, rng):
    return means @ (np.eye(4) + rng.normal(0, 0.15, (4, 4))) + rng.normal(0, 0.5, 4)


def test_mllr_recovers_each_classs_transform_for_unseen_gaussians_too(gaussians):
    means, deviations, rng = gaussians
    true = np.vstack([transformed(means[:60], rng), transformed(means[60:], rng)])
    statistics = statistics_of(true, means, deviations, np.arange(120) % 2 * 5000, rng)

    shifts = RegressionTree(means, deviations, np.ones(120), leaves=2).shifts(statistics, prior=1e-6)

    assert np.abs(true - means).mean() > 0.5
    np.testing.assert_allclose(means + shifts * deviations, true, atol=0.04)


def test_a_class_with_little_speech_takes_its_parents_transform(gaussians):
    means, deviations, rng = gaussians
    true, counts = transformed(means, rng), np.repeat([20_000, 0], 60)
    tree = RegressionTree(means, deviations, np.ones(120), leaves=2)

    shifts = tree.shifts(statistics_of(true, means, deviations, counts, rng), prior=1e-6)

    np.testing.assert_allclose(means + shifts * deviations, true, atol=0.08)
    assert not tree.shifts(np.zeros((120, 5))).any()


def test_map_moves_from_its_prior_to_the_speech(gaussians):
    means, deviations, rng = gaussians
    tree, counts = RegressionTree(means, deviations, np.ones(120)), np.arange(120) % 2 * 48
    statistics = statistics_of(means + deviations, means, deviations, counts, rng)
    alone, mllr, both = (adapted_shifts(tree, statistics, method, 16) for method in ("map", "mllr", "mllr+map"))
    heard = statistics[1::2, :4] / 48

    np.testing.assert_allclose(alone[1::2], 0.75 * heard)
    np.testing.assert_allclose(both[1::2], 0.75 * heard + 0.25 * mllr[1::2])
    np.testing.assert_allclose([alone[::2], both[::2]], [0 * mllr[::2], mllr[::2]])


def test_eigenchannels_find_the_shift_that_a_line_caused():
    rng, shape = np.random.default_rng(0), (3, 5, 16)
    directions = rng.normal(0, 0.3, (2, *shape)) * (np.arange(5) < 4)[:, None]

    def recording():
        offsets, counts = np.tensordot(rng.normal(size=2), directions, 1), rng.integers(1, 20, (3, 1, 16))
        statistics = counts * offsets + np.sqrt(counts) * rng.normal(size=shape)
        statistics[:, -1:] = counts
        return statistics.ravel().astype(np.float32), offsets.ravel()

    training = np.array([recording()[0] for _ in range(400)])
    channels, (statistics, offsets) = fit_channels(lambda: np.split(training, 4), shape, 2, rng), recording()

    found = channels.shift(channels.factors(channels.evidence(statistics), 0.4))
    assert np.linalg.norm(found - offsets) < 0.2 * np.linalg.norm(offsets)
