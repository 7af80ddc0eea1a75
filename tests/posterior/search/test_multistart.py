"""The search for modes, on costs that are rugged, folded or merely a poor fit."""

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from tests.posterior import exact


def nightly_signal():
    """Seen once a night, so that f and 1 − f fit almost equally well. Gives the problem, y, and the mass above ½."""
    rng = np.random.default_rng(2)
    t = np.sort(rng.choice(120, 25, replace=False)) - 60 + 0.01 * rng.standard_normal(25)

    def columns(f):
        return np.stack([np.cos(2 * np.pi * f[:, None] * t), np.sin(2 * np.pi * f[:, None] * t)], axis=1)

    y = np.array([1.2, 1.6]) @ columns(np.array([0.31]))[0] + 0.5 * rng.standard_normal(25)
    model = iv.Model(lambda f, a: np.vecmat(a, columns(f)), vectorized=True, expensive=False)
    problem = iv.Problem(model, {"f": iv.Uniform(0, 1), "a": iv.Gaussian([0, 0], sd=2)}, iv.GaussianNoise(sd=0.5))
    # Given f, the amplitudes integrate in closed form.
    f = (np.arange(40_000) + 0.5) / 40_000
    precision, pull = columns(f) @ columns(f).mT / 0.25 + np.eye(2) / 4, columns(f) @ y / 0.25
    logs = (np.vecdot(pull, np.linalg.solve(precision, pull[..., None])[..., 0]) - np.linalg.slogdet(precision)[1]) / 2
    return problem, y, np.average(f > 0.5, weights=np.exp(logs - logs.max()))


@pytest.mark.parametrize("start", [None, {"f": 0.31, "a": [1.2, 1.6]}])
def test_an_alias_is_found_from_any_start(start):
    problem, y, above = nightly_signal()
    result = iv.infer(problem, y, start=start)
    assert 0.05 < above < 0.95 and not result.verdict.ok
    assert result.weights @ (result.values[:, 0] > 0.5) == approx(above, abs=4 * 0.5 / np.sqrt(result.ess))


def test_a_search_that_the_budget_ends_is_not_reliable_however_good_the_start():
    problem, y, _ = nightly_signal()
    with pytest.warns(iv.ReliabilityWarning, match="ran out during the search"):
        result = iv.infer(problem, y, start={"f": 0.31, "a": [1.2, 1.6]}, max_calls=6000)
    assert not result.verdict.ok


def test_a_light_mode_at_a_fold_gets_its_weight():
    # The model turns back just short of the data, so that the Fisher curvature there is only the prior's.
    def forward(x):
        return x - 2.5 * np.exp(-(((x - 1.5) / 0.2) ** 2) / 2)

    problem = iv.Problem(iv.Model(forward, vectorized=True), iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=0.05))
    mean, sd = exact.moments(lambda x: -(x**2 + ((forward(x) + 1.17) / 0.05) ** 2) / 2, -6, 6)
    result = iv.infer(problem, -1.17)
    assert sd > 1.9 * result.gaussian.sd[0]
    exact.assert_moments(result, mean, sd)


def test_a_very_light_mode_at_a_fold_is_drawn_from_at_its_true_width():
    # It holds 0.06% of the mass and most of the variance. Draws at the Fisher width would all miss it.
    def fold(x):
        return x - 2.905 * np.exp(-(((x - 2.044) / 0.2217) ** 2) / 2)

    model = iv.Model(lambda x: np.c_[fold(x[:, 0]), x[:, 1:]], vectorized=True)
    result = iv.infer(iv.Problem(model, iv.Gaussian(np.zeros(3), sd=1), iv.GaussianNoise(sd=0.0324)), [-0.971, 0, 0])
    _, sd = exact.moments(lambda x: -(x**2 + ((fold(x) + 0.971) / 0.0324) ** 2) / 2, -6, 6)
    assert sd > 2 * result.gaussian.sd[0] and result.sd[0] == approx(sd, rel=0.2) and result.calls < 4000


def test_a_poor_fit_alone_does_not_lengthen_the_search():
    rng = np.random.default_rng(0)
    kernel, noise = rng.uniform(0, 0.02, (28, 300)) * (rng.random((28, 300)) < 0.3), rng.standard_normal(300)
    model = iv.Model(lambda x: np.exp(-x @ kernel), vectorized=True)
    problem = iv.Problem(model, iv.Gaussian(np.ones(28), sd=1), iv.GaussianNoise(sd=0.002))
    good, poor = (iv.infer(problem, np.exp(-kernel.sum(axis=0)) + 0.002 * times * noise) for times in (1, 8**0.5))
    assert poor.gaussian.cost > 6 * 300 and poor.verdict.poor_fit and poor.verdict.ok
    assert poor.calls < 1.1 * good.calls < 3000


def test_a_second_mode_on_the_seam_of_a_period_is_one_mode():
    model = iv.Model(lambda x: np.c_[np.cos(2 * x), np.sin(2 * x)], vectorized=True)
    result = iv.infer(iv.Problem(model, iv.Periodic(0, 2 * np.pi), iv.GaussianNoise(sd=0.1)), [1, 0], start=3.0)
    assert [mode.weight for mode in result.modes] == approx([0.5, 0.5], abs=0.05)
