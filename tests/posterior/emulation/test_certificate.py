"""The test of an emulator by true calls, with errors whose effect is known."""

import numpy as np
import pytest

import inversa as iv
from inversa.posterior.emulation.certificate import Certificate, PriorityDraws
from inversa.sampling.sample import Sample
from inversa.solver.objective import Objective


def effect_on(matrix, prior_sd, true_model, seed):
    """Of 30 calls at exact draws, for a linear emulator and y = 0 ± 1."""
    (channels, size), rng = matrix.shape, np.random.default_rng(seed)
    problem = iv.Problem(matrix, iv.Gaussian(np.zeros(size), sd=prior_sd), iv.GaussianNoise(sd=1))
    gaussian = iv.retrieve(problem, np.zeros(channels))
    emulated = Objective(problem, problem.measurement(np.zeros(channels), None), None)
    u = rng.multivariate_normal(np.zeros(size), gaussian.cov, 1000) / prior_sd
    draws = PriorityDraws.of(Sample("exact", u, np.full(1000, 1e-3), 1000), np.ones(1000), rng)
    return Certificate(emulated, gaussian.layout, draws, movable=True).extend(30, lambda u: true_model(prior_sd * u))


@pytest.mark.parametrize("seed", range(5))
def test_many_small_errors_that_add_up_are_refused(seed):
    # Integrating out the other 60 unknowns leaves a factor exp(−0.42 x₀), which moves the mean of x₀ by 0.42 sd.
    def stretched(x):
        return np.c_[x[:, 0], x[:, 1:] * np.exp(0.007 * x[:, :1])]

    assert not effect_on(np.eye(61), 10.0, stretched, seed).passed


@pytest.mark.parametrize("seed", range(5))
def test_an_error_that_only_bends_a_thin_direction_passes(seed):
    # Half a noise sd in x₁ − x₂ is nothing beside the sds of x₁ and x₂, which are 70.
    def bent(x):
        return x[:, 1:2] - x[:, 2:] + 0.005 * x[:, :1]

    assert effect_on(np.array([[0.0, 1, -1]]), 100.0, bent, seed).passed
