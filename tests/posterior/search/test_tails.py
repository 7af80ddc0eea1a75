"""The check of the tails, and the flag on an sd that a faint one decides."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import inversa as iv
from inversa.gaussian.from_solver import retrieval_of
from inversa.posterior.examine import Examination
from inversa.solver.objective import Objective
from inversa.solver.solve import solve
from tests.posterior import exact


@pytest.fixture(scope="module")
def banana():
    """The exploration of the banana's tails, and a right sample."""
    problem = exact.banana()
    objective = Objective(problem, problem.measurement(0.0))
    gaussian = retrieval_of(objective, solve(objective, problem.space.centre[None]))
    examination = Examination(objective, gaussian, ess=1000, seed=0, quick=False)
    return examination.sample("auto"), examination.exploration.tails


def test_a_right_sample_lacks_nothing(banana):
    sample, tails = banana
    assert tails.unseen(sample).mass < 1e-3


@pytest.mark.parametrize("end", [0.8, 1.2, 1.6])
def test_a_sample_that_stops_short_on_a_curved_ridge_is_told_what_it_lacks(banana, end):
    sample, tails = banana
    short = replace(sample.part(sample.u[:, 0] < end), log_mass=sample.log_mass)
    # Along the ridge, the density of x₀ is that of its own prior times that of x₁ at x₀².
    x = np.linspace(-4, 4, 8001)
    beyond = np.average(x > end, weights=np.exp(-(x**2) / 2 - x**4 / 8))
    assert 0.3 * beyond < tails.unseen(short).mass < 1.5 * beyond


def test_a_faint_tail_flags_the_sd_of_x_while_log_x_passes():
    # log x is N(0, 2.5²) exactly, so that a millionth of the mass holds half of the variance of x.
    model = iv.Model(lambda a, b: np.log(np.c_[a, b]) * [0, 1], vectorized=True)
    prior = {"a": iv.LogNormal(1, log_sd=2.5), "b": iv.LogNormal(1, log_sd=0.2)}
    result = iv.infer(iv.Problem(model, prior, exact.UNIT), [0, 0])
    assert result.verdict.ok and result.sd_reliable.tolist() == [False, True] and not result["a"].sd_reliable
    (row,) = (line for line in str(result).splitlines() if line.lstrip().startswith("a "))
    assert "(faint tail)" in row and str(result).count("(faint tail)") == 1
    assert stats.lognorm.cdf(result["a"].interval(), 2.5) == approx([0.025, 0.975], abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_far_fit_beyond_a_barrier_is_not_left_out_of_a_positive_unknowns_sd(seed):
    # The signal dies away beyond 2.8 prior sds of log a, where the data fit again. That takes the sd from 0.1 to 220.
    model = iv.Model(lambda a, b: np.c_[np.tanh(v := np.log(a) / 2) * expit(20 * (2.8 - v)), b], vectorized=True)
    prior = {"a": iv.LogNormal(1, log_sd=2), "b": iv.Gaussian([0.0], sd=1)}
    result = iv.infer(iv.Problem(model, prior, iv.GaussianNoise(sd=0.05)), [0, 0], seed=seed)
    assert 220 / 3 < result.sd[0] < 220 * 3
