"""Moments from antithetic draws with a control variate, against a tilted normal whose moments are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from inversa.posterior.checks import GaussianAnswer
from inversa.posterior.moments import LEVELS, ControlVariate, WeightedDraws, antithetic, summarise
from inversa.problem.layout import Block, Layout

LAYOUT = Layout([Block("plain", ()), Block("positive", (), logarithmic=True), Block("constant", ())])
ANSWER = GaussianAnswer(LAYOUT, np.array([[3.0, 1.0, 7.0]]), np.array([[2.0, 0.3, 0.0]]))


def summary(shift, ratio, count, seed):
    """For a posterior that is shifted and scaled from the Gaussian answer, in both of its moving elements."""
    w, gaussian = antithetic(np.random.default_rng(seed).standard_normal((1, count, 1)))
    weights = gaussian * stats.norm.pdf(w[..., 0], shift, ratio) / stats.norm.pdf(w[..., 0])
    moving, pairs = np.array([[1.0, 1.0, 0.0]]), (1, -1, 2, count)
    values = (moving[..., None] * w.mT).reshape(pairs)
    control = ControlVariate(values, gaussian.reshape(pairs), 0 * moving, moving + 1e-12)
    return summarise(WeightedDraws(values, (weights / weights.sum()).reshape(pairs), control), ANSWER, many=False)


def test_a_few_draws_are_exact_for_the_gaussian_itself():
    (found, checks), law = summary(0.0, 1.0, 8, 0), stats.lognorm(0.3, scale=np.e)
    assert found.mean[0] == approx([3, law.mean(), 7]) and found.sd[0] == approx([2, law.std(), 0])
    assert approx(np.array([stats.norm.ppf(LEVELS, 3, 2), law.ppf(LEVELS), [7] * 3])) == found.quantiles[0].T
    assert found.passed.all() and checks.errors == approx(0, abs=1e-12)


@pytest.mark.parametrize("shift", [-0.5, 0.0, 0.2])
@pytest.mark.parametrize("ratio", [0.7, 1.0, 1.2])
def test_the_measures_are_right_within_their_errors(shift, ratio):
    _, checks = summary(shift, ratio, 1000, 0)
    mass = np.diff(stats.norm.cdf(stats.norm.interval(0.95), shift, ratio))[0]
    errors = checks.errors[:, 0]
    assert (np.abs(checks.measures[:, 0] - [shift, ratio, mass]) < 4 * errors + 1e-9).all() and errors.max() < 0.03
