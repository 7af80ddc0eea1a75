"""Posteriors that are known in closed form or by quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import inversa as iv

SQUARE = iv.Problem(lambda x: x**2, iv.Gaussian(2.0, sd=2.0), iv.GaussianNoise(sd=0.5))
UNIT = iv.GaussianNoise(sd=1)


def vectorized(function):
    return iv.Model(function, vectorized=True)


def assert_moments(result, mean, sd):
    """Within four of its own Monte Carlo errors, which must be small."""
    assert np.all(np.abs(result.mean - mean) < 4 * result.mean_error)
    assert np.all(np.abs(result.sd - sd) < 4 * result.sd_error)
    assert np.all(result.mean_error < 0.05 * result.sd)
    assert np.all(result.sd_error < 0.07 * result.sd)


def by_quadrature(log_density, low, high):
    """The mean, the sd and the log integral of a density of one variable."""
    x, step = np.linspace(low, high, 200_001, retstep=True)
    density = np.exp(log_density(x))
    mean = np.average(x, weights=density)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=density)), np.log(density.sum() * step)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_the_square_for_any_seed(seed):
    result = iv.infer(SQUARE, 9.5, seed=seed)
    assert result.reliable and not result.verdict.ok
    assert [mode.x[0] for mode in result.modes] == approx([3.080428, -3.073828], abs=1e-3)
    assert result.modes[1].weight == approx(0.044197, rel=0.1)
    assert result.log_evidence == approx(-3.530745, abs=0.05)
    assert result.ess >= 1000 and result.calls <= 3000
    assert_moments(result, 2.805499, 1.266184)


@pytest.mark.parametrize("seed", range(5))
def test_banana(seed):
    problem = iv.Problem(lambda x: x[1] - x[0] ** 2, iv.Gaussian([0, 0], sd=[1, 2]), iv.GaussianNoise(sd=0.1))
    result = iv.infer(problem, 0, seed=seed)
    assert result.sd[0] == approx(0.7613, abs=4 * result.sd_error[0])
    assert result.mean[1] == approx(0.5782, abs=4 * result.mean_error[1])
    assert result.calls < 10 * result.ess
    assert "curved ridge" in " ".join(result.verdict.reasons)


def test_a_mode_at_a_bound_and_no_call_beyond_it():
    seen = []
    result = iv.infer(iv.Problem(lambda x: seen.append(x[0]) or x, iv.Gaussian(1, sd=1, lower=0), UNIT), -3)
    assert_moments(result, 0.319484, 0.280083)
    assert result.quantile(0.95) == approx(0.879357, abs=4 * result.quantile_error(0.95)[0])
    evidence = stats.norm.pdf(-3, 1, np.sqrt(2)) * stats.norm.sf(0, -1, np.sqrt(0.5)) / stats.norm.sf(0, 1)
    assert result.log_evidence == approx(np.log(evidence), abs=4 * result.log_evidence_error)
    assert min(seen) >= 0 and len(seen) == result.calls
    assert "bound" in " ".join(result.verdict.reasons)


@pytest.mark.parametrize(
    ("forward", "y", "sd", "centre", "mean", "variance"),
    [(lambda x: x**2, 4, 1, 2, 1.9683, 0.05328), (lambda x: x / (1 + x), 0.5, 0.2, 1, 1.0745, 0.1666)],
)
def test_mild_skew(forward, y, sd, centre, mean, variance):
    result = iv.infer(iv.Problem(forward, iv.Gaussian(centre, sd=0.5), iv.GaussianNoise(sd=sd)), y)
    assert_moments(result, mean, np.sqrt(variance))


def test_a_start_on_a_saddle_gives_both_modes():
    result = iv.infer(iv.Problem(lambda x: x**2, iv.Gaussian(0, sd=1), UNIT), 4)
    assert sorted(mode.x[0] for mode in result.modes) == approx([-1.870829, 1.870829], abs=5e-3)
    assert result.modes[0].weight == approx(0.5, abs=0.02)


def test_a_light_mode_far_away_sets_the_sd():
    prior, noise = stats.norm(2, 1), stats.norm(9.5, 0.02)
    result = iv.infer(iv.Problem(lambda x: x**2, iv.Gaussian(2, sd=1), iv.GaussianNoise(sd=0.02)), 9.5)
    mean, sd, _ = by_quadrature(lambda x: prior.logpdf(x) + noise.logpdf(x**2), -4, 4)
    assert result.modes[1].weight < 1e-5 and sd > 3 * result.gaussian.sd[0]
    assert_moments(result, mean, sd)


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_plateau_sets_the_sd(seed):
    problem = iv.Problem(lambda x: np.minimum(x, 0.5), iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.01))
    mean, sd, _ = by_quadrature(lambda x: -(x**2 + (np.minimum(x, 0.5) - 0.455) ** 2 / 1e-4) / 2, -1, 8)
    result = iv.infer(problem, 0.455, seed=seed)
    assert sd > 2 * result.gaussian.sd[0] and not result.verdict.ok
    assert_moments(result, mean, sd)


@pytest.mark.parametrize("seed", range(3))
def test_a_thin_tail_that_curves_far_away(seed):
    # Given x0, the rest is linear. The tail beyond x0 = 2 holds 2% of the mass and most of the variance of x1.
    def bend(x0):
        return 0.002 * np.exp(2 * x0)

    x0 = np.linspace(-7, 7, 100_001)
    weights = np.exp(-(x0**2 + bend(x0) ** 2) / 2)
    mean = np.average(bend(x0), weights=weights)
    sd = np.sqrt(np.average((bend(x0) - mean) ** 2, weights=weights) + 0.003**2)
    model = vectorized(lambda x: x[:, 1:] - bend(x[:, :1]))
    result = iv.infer(iv.Problem(model, iv.Gaussian([0, 0], sd=1), iv.GaussianNoise(sd=0.003)), 0, seed=seed)
    assert result.sd[1] == approx(sd, abs=4 * result.sd_error[1]) and result.sd_error[1] < 0.1 * sd


def test_twenty_bounds_at_once_cost_no_more_than_none():
    y = np.linspace(-1, 0.5, 20)
    problem = iv.Problem(vectorized(lambda x: x), iv.Gaussian(np.zeros(20), sd=1, lower=0), iv.GaussianNoise(sd=0.3))
    mean, sd = y / 1.09, np.sqrt(0.09 / 1.09)
    exact, result = stats.truncnorm(-mean / sd, np.inf, mean, sd), iv.infer(problem, y)
    assert_moments(result, exact.mean(), exact.std())
    assert result.calls < 1500


def test_a_correlated_profile_with_bounds_agrees_with_rejection():
    height = np.linspace(0, 1, 8)
    cov, kernel = np.exp(-np.abs(height - height[:, None]) / 0.4), np.array([height, 1 - height])
    problem = iv.Problem(lambda x: kernel @ x, iv.Gaussian(np.full(8, 0.5), cov=cov, lower=0), UNIT)
    gain = cov @ kernel.T @ np.linalg.inv(kernel @ cov @ kernel.T + np.eye(2))
    mean = 0.5 + gain @ ([1, 4] - kernel.sum(axis=1) / 2)
    draws = np.random.default_rng(0).multivariate_normal(mean, cov - gain @ kernel @ cov, 600_000)
    draws = draws[(draws > 0).all(axis=1)]
    assert_moments(iv.infer(problem, [1, 4]), draws.mean(axis=0), draws.std(axis=0))


def test_a_level_ridge_under_a_uniform_prior_is_one_mode():
    problem = iv.Problem(lambda x: x[0] * x[1], iv.Uniform([0.1, 0.1], 5), iv.GaussianNoise(sd=0.02))
    result = iv.infer(problem, 2)
    # Along x0 x1 = 2, the density of x0 is proportional to 1 / x0 from 0.4 to 5.
    assert_moments(result, *by_quadrature(lambda x: -np.log(x), 0.4, 5)[:2])
    assert len(result.modes) == 1


PRIORS = {
    "lognormal": (iv.LogNormal(1, log_sd=1), stats.lognorm(1)),
    "uniform": (iv.Uniform(1, 4), stats.uniform(1, 3)),
    "gamma": (stats.gamma(3), stats.gamma(3)),
    "student": (stats.t(4, 1, 0.3), stats.t(4, 1, 0.3)),
    "truncated": (iv.Gaussian(1, sd=1, lower=0.5, upper=2), stats.truncnorm(-0.5, 1, 1, 1)),
}


@pytest.mark.parametrize("name", PRIORS)
def test_every_prior(name):
    prior, law = PRIORS[name]
    result = iv.infer(iv.Problem(lambda x: x, prior, iv.GaussianNoise(sd=0.7)), 2)
    mean, sd, log_evidence = by_quadrature(lambda x: law.logpdf(x) + stats.norm.logpdf(2, x, 0.7), -5, 10)
    assert_moments(result, mean, sd)
    assert result.log_evidence == approx(log_evidence, abs=4 * result.log_evidence_error)


def test_a_flat_prior_has_moments_but_no_evidence():
    result = iv.infer(iv.Problem(lambda x: x + x**3, iv.Flat(1.0), iv.GaussianNoise(sd=0.8)), 1)
    assert_moments(result, *by_quadrature(lambda x: stats.norm.logpdf(1, x + x**3, 0.8), -3, 3)[:2])
    assert np.isnan(result.log_evidence) and np.isnan(result.log_evidence_error)


NOISES = {
    "student": (iv.StudentNoise(3, scale=0.5), lambda y, f: stats.t.logpdf(y, 3, f, 0.5)),
    "poisson": (iv.PoissonNoise(), stats.poisson.logpmf),
    "lognormal": (iv.LogNormalNoise(log_sd=0.4), lambda y, f: stats.lognorm.logpdf(y, 0.4, scale=f)),
    "proportional": (iv.GaussianNoise(sd=lambda f: 0.2 + 0.4 * f), lambda y, f: stats.norm.logpdf(y, f, 0.2 + 0.4 * f)),
}


@pytest.mark.parametrize("name", NOISES)
def test_every_likelihood(name):
    noise, log_likelihood = NOISES[name]
    y = np.array([1.0, 2.0, 7.0])
    result = iv.infer(iv.Problem(lambda x: np.exp(x).repeat(3), iv.Gaussian(0, sd=1), noise), y)
    exact = by_quadrature(lambda x: stats.norm.logpdf(x) + log_likelihood(y[:, None], np.exp(x)).sum(axis=0), -7, 7)
    assert_moments(result, *exact[:2])
    assert result.log_evidence == approx(exact[2], abs=4 * result.log_evidence_error)


def test_parameters_are_integrated_out():
    noise, parameters = iv.GaussianNoise(sd=0.3), {"gain": iv.Gaussian(1, sd=0.3)}
    result = iv.infer(iv.Problem(lambda x, gain: gain * x, iv.Gaussian(1, sd=1), noise, parameters=parameters), 2)
    exact = by_quadrature(lambda x: stats.norm.logpdf(x, 1) + stats.norm.logpdf(2, x, 0.3 * np.hypot(1, x)), -7, 9)
    assert result.mean.shape == (1,)
    assert_moments(result, *exact[:2])
    assert result.log_evidence == approx(exact[2], abs=4 * result.log_evidence_error)


@settings(max_examples=10)
@given(st.floats(-20, 20), st.floats(-20, 20))
def test_units_change_nothing(state_power, channel_power):
    a, b = 10**state_power, 10**channel_power
    problem = iv.Problem(lambda x: b * (x / a) ** 2, iv.Gaussian(2 * a, sd=2 * a), iv.GaussianNoise(sd=0.5 * b))
    result, plain = iv.infer(problem, 9.5 * b), iv.infer(SQUARE, 9.5)
    assert result.sd / a == approx(plain.sd, rel=1e-2)
    assert result.log_evidence + np.log(b) == approx(plain.log_evidence, abs=1e-2)


@pytest.mark.parametrize("coarse", [np.float32, lambda value: np.round(value, 2)])
def test_a_model_with_few_digits(coarse):
    assert_moments(iv.infer(SQUARE.replace(forward=lambda x: coarse(x**2)), 9.5), 2.805499, 1.266184)


def test_a_jax_model():
    pytest.importorskip("jax")
    assert_moments(iv.infer(SQUARE.replace(forward=iv.Model(lambda x: x**2, backend="jax")), 9.5), 2.805499, 1.266184)


@pytest.mark.parametrize(("law", "y"), [(stats.gamma(0.5), 1), (stats.beta(0.5, 0.5), 0.6), (stats.laplace(), 0.5)])
def test_a_prior_with_a_pole_or_a_kink(law, y):
    x = law.ppf((np.arange(20_000) + 0.5) / 20_000)
    weights = stats.norm.pdf(y, x)
    mean = np.average(x, weights=weights)
    result = iv.infer(iv.Problem(lambda x: x, law, UNIT), y)
    assert_moments(result, mean, np.sqrt(np.average((x - mean) ** 2, weights=weights)))
    assert result.calls < 10_000


def test_stalls_at_a_kink_are_one_mode():
    problem = iv.Problem(lambda x: np.clip(3 * x, -1.5, 1.5), iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.1))
    result = iv.infer(problem, -1.62)
    assert_moments(
        result, *by_quadrature(lambda x: -(x**2 + (np.clip(3 * x, -1.5, 1.5) + 1.62) ** 2 / 0.01) / 2, -7, 1)[:2]
    )
    assert len(result.modes) == 1


@pytest.mark.parametrize("seed", range(4))
def test_both_arms_of_a_ridge_with_a_corner(seed):
    # Each arm holds one unknown at the corner, and leaves the other with its prior, cut off there.
    ends, noise = np.array([0.3, 0.9]), 0.005
    model = vectorized(lambda x: (x[:, :2] - ends).max(axis=1, keepdims=True))
    result = iv.infer(iv.Problem(model, iv.Gaussian(np.zeros(5), sd=1), iv.GaussianNoise(sd=noise)), 0, seed=seed)
    held = stats.norm.pdf(ends) * stats.norm.cdf(ends[::-1])
    held, free = held / held.sum(), stats.truncnorm(-np.inf, ends)
    mean = held * ends + (1 - held) * free.mean()
    square = held * ends**2 + (1 - held) * (free.var() + free.mean() ** 2)
    assert_moments(result, np.r_[mean, 0, 0, 0], np.r_[np.sqrt(square - mean**2), 1, 1, 1])
    assert result.calls < 30_000


def test_a_shallow_mode_in_the_tail_of_a_wide_one_is_reported():
    def forward(x):
        return 2 - 2 * np.exp(-(((x - 2.4) / 0.3) ** 2))

    result = iv.infer(iv.Problem(forward, iv.Gaussian(0, sd=1), UNIT), 0)
    assert [mode.x[0] > 2 for mode in result.modes] == [False, True]
    assert_moments(result, *by_quadrature(lambda x: -(x**2 + forward(x) ** 2) / 2, -7, 7)[:2])
