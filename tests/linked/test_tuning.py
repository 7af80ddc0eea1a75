from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

import inversa as iv

RNG = np.random.default_rng(0)
GRID = np.sort(RNG.uniform(0, 6, 30))
NOISY = np.sin(GRID) + 0.2 * RNG.standard_normal(30)


@pytest.mark.parametrize("start", [1e-3, 1.0, 1e4])
def test_a_noise_level_and_its_sd_are_the_closed_form(start):
    # With a flat prior on the mean of n values, the best sd is the sample's, and its log has the sd 1 / √(2 (n − 1)).
    def fit(sd):
        return iv.retrieve(iv.Problem(lambda x: np.full(30, x[0]), iv.Flat(1.0), iv.GaussianNoise(sd=sd)), NOISY)

    tuning = iv.tune(fit, start={"sd": start})
    assert tuning.converged and tuning.values["sd"] == approx(NOISY.std(ddof=1), rel=2e-3)
    assert tuning.sd["sd"] == approx(NOISY.std(ddof=1) / np.sqrt(58), rel=0.01)
    assert tuning.result.sd[0] == approx(tuning.values["sd"] / np.sqrt(30))


def test_a_smoothness_strength_is_that_of_the_marginal_density():
    def fit(strength):
        prior = iv.Gaussian(np.zeros(30), precision=iv.covariance.smoothness(GRID, strength))
        return iv.retrieve(iv.Problem(lambda x: x, prior, iv.GaussianNoise(sd=0.2)), NOISY)

    def marginal(log_strength):
        # A very wide prior on the straight lines stands for the flat one.
        cov = np.linalg.pinv(iv.covariance.smoothness(GRID, np.exp(log_strength)), 1e-14, hermitian=True)
        return -multivariate_normal(cov=cov + 1e4 * (1 + np.outer(GRID, GRID)) + 0.04 * np.eye(30)).logpdf(NOISY)

    tuning = iv.tune(fit, start={"strength": 100.0})
    assert tuning.values["strength"] == approx(np.exp(minimize_scalar(marginal, (-1, 1)).x), rel=0.01)
    (panel,) = iv.plot.evidence(tuning)
    assert panel.lines[0].get_ydata().max() == approx(0, abs=1e-6)


def test_correlated_values_have_their_marginal_sds_and_a_level_has_none():
    cov, centre = np.array([[0.04, 0.05], [0.05, 0.09]]), np.log([2.0, 300.0])

    def fit(a, b, c):
        return SimpleNamespace(log_evidence=multivariate_normal(centre, cov).logpdf(np.log([a, b])) - c)

    tuning = iv.tune(fit, start={"a": 1.0, "b": 1.0, "c": 1.0})
    assert_allclose([tuning.values["a"], tuning.values["b"]], [2, 300], rtol=1e-3)
    assert_allclose(list(tuning.sd.values()), [0.4, 90, np.inf], rtol=1e-2)
    assert tuning.converged and "not determined" in repr(tuning)


def test_bad_arguments_of_tune_are_named():
    with pytest.raises(iv.InputError, match="'a' must be one positive number"):
        iv.tune(lambda a: None, start={"a": 0})
    with pytest.raises(iv.InputError, match="log_evidence"):
        iv.tune(lambda a: a, start={"a": 1})


@pytest.mark.parametrize("order", [1, 2, 3])
def test_smoothness_is_the_integral_on_an_uneven_grid_in_any_order(order):
    grid = RNG.permutation(np.pi * np.linspace(0, 1, 120) ** 1.3)
    precision = iv.covariance.smoothness(grid, 2.0, order=order)
    assert np.sin(grid) @ precision @ np.sin(grid) == approx(np.pi, rel=0.03)
    assert np.abs(precision @ grid ** (order - 1)).max() < 1e-12 * precision.max()


def test_a_large_nonlinear_batch_is_tuned_on_its_settled_evidence():
    rng, depth = np.random.default_rng(0), np.linspace(0, 1, 4)
    ys = 1.1 * rng.normal(1, 0.3, (1000, 1)) * (1 + depth) + rng.normal(0, 0.1, (1000, 4))
    model = iv.Model(lambda x, gain: (gain * x)[:, None] * (1 + depth), vectorized=True)

    def batch(sd, **options):
        prior = {"x": iv.Gaussian(1.0, sd=0.3), "gain": iv.Gaussian(1.0, sd=0.3)}
        problem = iv.Problem(model, prior, iv.GaussianNoise(sd=sd))
        return iv.retrieve_many(problem, ys, shared=["gain"], workers=0, **options)

    with pytest.warns(iv.ReliabilityWarning, match="biased"):
        tuning = iv.tune(batch, start={"sd": 0.11})
        settled = batch(tuning.values["sd"], tolerance=1e-6)
    assert abs(tuning.result.log_evidence - settled.log_evidence) < 0.05
