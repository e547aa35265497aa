import warnings
from itertools import islice

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import digamma, logsumexp, softmax
from sklearn.mixture import GaussianMixture

from spkstream.acoustic import adapt, em, variational
from spkstream.acoustic.gmm import Gmm, log_likelihoods, run_likelihoods, select
from spkstream.acoustic.mllt import fit_mllt


def mixture(size, dimension, seed=0):
    rng = np.random.default_rng(seed)
    shape = size, dimension
    gmm = Gmm(rng.dirichlet(np.full(size, 5)), rng.normal(0, 0.5, shape), rng.uniform(0.5, 1.5, shape))
    return gmm, gmm.sample(203, rng).astype(np.float32)


def joint(gmm, frames, means=None):
    densities = stats.norm.logpdf(frames[:, None], gmm.means if means is None else means, np.sqrt(gmm.variances))
    return densities.sum(axis=2) + np.log(gmm.weights)


SHAPES = pytest.mark.parametrize(("size", "dimension"), [(5, 1), (37, 16), (64, 39), (256, 47)])


@SHAPES
def test_likelihoods_and_best_gaussians_are_scipys(size, dimension):
    gmm, frames = mixture(size, dimension)
    expected = joint(gmm, frames)

    best = select(gmm, frames, 0.5)

    np.testing.assert_allclose(log_likelihoods(gmm, frames), logsumexp(expected, axis=1), rtol=1e-5, atol=1e-5)
    chosen = np.take_along_axis(expected, best.gaussians, axis=1)
    np.testing.assert_allclose(chosen, -np.sort(-expected, axis=1)[:, :5], atol=0.01)
    np.testing.assert_allclose(best.posteriors, softmax(chosen, axis=1), atol=2e-3)
    np.testing.assert_allclose(best.softened, softmax(chosen / 2, axis=1), atol=2e-3)
    sums = run_likelihoods(gmm, frames, np.array([50, 3, 9]), np.array([203, 20, 9]))
    np.testing.assert_allclose(
        sums, [logsumexp(expected[a:b], axis=1).sum() for a, b in [(50, 203), (3, 20)]] + [0], 1e-5
    )


@SHAPES
def test_map_means_and_best_five_scoring_follow_their_definitions(size, dimension):
    ubm, frames = mixture(size, dimension)
    best, units, everything = select(ubm, frames), adapt.units_of(ubm), adapt.Runs(*np.array([[0], [203], [1]]))
    posteriors = np.zeros((203, size))
    np.put_along_axis(posteriors, best.gaussians, best.posteriors, axis=1)
    means = (posteriors.T @ frames + 16 * ubm.means) / (posteriors.sum(axis=0)[:, None] + 16)
    statistics = np.zeros((3, adapt.row_size(ubm)), np.float32)

    adapt.accumulate(units, ubm.pad(frames), best, everything, statistics)
    shifts = adapt.map_shifts(adapt.unflatten(ubm, statistics[1]), 16)
    rows = np.stack([adapt.speaker_row(ubm, shifts, unit) for unit in (1, 0.3)])
    ratios = adapt.log_ratios(units, ubm.pad(frames), best, everything, rows, np.array([[0, -1, 1]]))

    np.testing.assert_allclose(ubm.means + shifts * np.sqrt(ubm.variances), means, atol=1e-5)
    assert not statistics[[0, 2]].any()
    speaker, background = (np.take_along_axis(joint(ubm, frames, m), best.gaussians, axis=1) for m in (means, None))
    expected = (logsumexp(speaker, axis=1) - logsumexp(background, axis=1)).sum()
    np.testing.assert_allclose(ratios, [[expected, 0, expected]], rtol=1e-3)


@SHAPES
def test_many_claims_score_as_each_does_alone(size, dimension):
    (ubm, frames), rng = mixture(size, dimension), np.random.default_rng(0)
    rows = [adapt.speaker_row(ubm, rng.normal(0, 0.1, ubm.means.shape), unit) for unit in rng.uniform(0.3, 2, 37)]
    speakers, who = np.pad(rows, ((0, 0), (7, 0))), rng.integers(-1, 37, (4, 41))
    who[2] = -1
    runs = adapt.Runs(np.array([0, 150, 150, 160]), np.array([150, 150, 160, 203]), np.arange(4))
    given = adapt.units_of(ubm), ubm.pad(frames), select(ubm, frames), runs, speakers

    alone = np.hstack([adapt.log_ratios(*given, claim[:, None], 7) for claim in who.T])

    np.testing.assert_allclose(adapt.log_ratios(*given, who, 7), alone, atol=1e-4)


def test_em_takes_scikit_learns_steps():
    start, _ = mixture(6, 5)
    frames = mixture(4, 5, seed=1)[0].sample(3001, np.random.default_rng(2)).astype(np.float32)
    initial = {"weights_init": start.weights, "means_init": start.means, "precisions_init": 1 / start.variances}
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianMixture(6, covariance_type="diag", max_iter=5, tol=0, reg_covar=0, **initial).fit(
            frames.astype(float)
        )

    *_, (ours, likelihood) = islice(em.iterate(start, frames), 5)

    assert likelihood == pytest.approx(peer.lower_bound_, abs=1e-4)
    for found, expected in (
        (ours.weights, peer.weights_),
        (ours.means, peer.means_),
        (ours.variances, peer.covariances_),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_variational_bound_never_falls_and_spare_gaussians_are_pruned():
    rng = np.random.default_rng(0)
    frames = (rng.normal(size=(600, 4)) + 6 * np.eye(4)[rng.integers(3, size=600)]).astype(np.float32)

    steps = [*islice(variational.iterate(em.scattered(frames, 12, rng), frames, variational.Prior.around(frames)), 200)]

    assert np.diff([bound for _, bound in steps]).min() > -1e-5
    assert steps[-1][0].size == 3
    assert sorted(steps[-1][0].means.argmax(axis=1)) == [0, 1, 2]


def test_with_one_gaussian_the_bound_is_the_exact_evidence():
    frames = np.random.default_rng(0).normal(1, 0.7, (6, 1)).astype(np.float32)
    prior = variational.Prior(1.0, 0.5, 3.0, np.array([0.2]), np.array([2.0]))
    mean, precision = np.linspace(-6, 8, 1401)[:, None], np.linspace(1e-6, 25, 2501)
    density = stats.gamma.pdf(precision, 1.5, scale=1) * stats.norm.pdf(mean, 0.2, (0.5 * precision) ** -0.5)
    for x in frames[:, 0]:
        density *= stats.norm.pdf(x, mean, precision**-0.5)

    _, bound = next(variational.iterate(Gmm(np.ones(1), np.zeros((1, 1)), np.ones((1, 1))), frames, prior))

    assert 6 * bound == pytest.approx(
        np.log(integrate.trapezoid(integrate.trapezoid(density, precision), mean[:, 0])), abs=1e-3
    )


def test_the_variational_e_step_is_the_published_formula():
    start, frames = mixture(7, 3)
    a, b, v, m, s = posterior = variational.update(variational.Prior.around(frames), em.expect(start, [frames]))

    each = digamma(v / 2) - np.log(s / 2) - v / s * (frames[:, None] - m) ** 2
    log_rho = digamma(a) - digamma(a.sum()) - 1.5 * np.log(2 * np.pi) - 1.5 / b[:, 0] + each.sum(axis=2) / 2

    np.testing.assert_allclose(joint(variational.expected(posterior), frames), log_rho, atol=1e-6)


def test_mllt_undoes_a_shared_mixing():
    rng = np.random.default_rng(0)
    mixing = np.eye(5) + rng.normal(0, 0.3, (5, 5))
    covariances = np.stack([mixing @ np.diag(rng.uniform(0.2, 3, 5)) @ mixing.T for _ in range(12)])

    matrix = fit_mllt(np.full(12, 100.0), covariances, 60)

    undone = np.abs(matrix @ mixing)
    np.testing.assert_allclose(undone.max(axis=1) / undone.sum(axis=1), 1, atol=0.01)
