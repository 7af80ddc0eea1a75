"""Second modes that an emulator would not show by itself."""

import numpy as np
import pytest
from pytest import approx

import inversa as iv
from inversa.posterior.emulation.symmetry import symmetric_images
from inversa.solver.objective import Objective
from tests.emulator.problems import error_of
from tests.posterior import exact


def test_two_peaks_that_swap_places():
    grid = np.linspace(-2, 2, 40)

    def peaks(x):
        place, height, log_width = x.reshape(-1, 3, 2, 1).swapaxes(0, 1)
        return (height * np.exp(-(((grid - place) / np.exp(log_width)) ** 2) / 2)).sum(axis=1)

    truth, mean, sd = np.array(
        [[-0.5, 0.5, 1.2, 0.7, -0.7, -0.9], [-0.2, 0.2, 1, 0.8, -0.8, -0.8], [0.4] * 4 + [0.25] * 2]
    )
    problem = iv.Problem(
        iv.Model(peaks, vectorized=True, expensive=True), iv.Gaussian(mean, sd=sd), iv.GaussianNoise(sd=0.01)
    )
    result = iv.infer(problem, peaks(truth)[0], start=truth, ess=400, progress=False)
    # The likelihood is the same for either order, so only the prior tells the two modes apart.
    odds = np.exp((((truth - mean) / sd) ** 2 - ((truth[[1, 0, 3, 2, 5, 4]] - mean) / sd) ** 2).sum() / 2)
    assert result.emulator.outcome == "accepted" and result.modes[1].weight == approx(odds / (1 + odds), rel=0.25)


def test_factors_that_change_sign_among_many_unknowns():
    def products(x):
        return np.c_[(x[:, :5, None] * x[:, None, 5:]).reshape(len(x), -1), x[:, 0] ** 2]

    truth = np.random.default_rng(1).normal(0.5, 0.5, 10)
    model = iv.Model(products, vectorized=True, expensive=True)
    problem = iv.Problem(model, iv.Gaussian(np.full(10, 0.15), sd=0.7), iv.GaussianNoise(sd=0.03))
    result = iv.infer(problem, products(truth[None])[0], start=truth, ess=400, progress=False)
    # The likelihood is even.
    odds = np.exp(-2 * 0.15 * truth.sum() / 0.7**2)
    assert result.emulator.outcome == "accepted" and result.modes[1].weight == approx(odds / (1 + odds), rel=0.25)


@pytest.mark.parametrize("size", [2, 12])
def test_a_narrow_dip_in_a_linear_model(size):
    def dipped(x):
        return x - 1.6 * np.exp(-(((x - 1.5) / 0.2) ** 2) / 2)

    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    model = iv.Model(lambda x: np.c_[dipped(x @ turn[:, :1]), x @ turn[:, 1:]], vectorized=True, expensive=True)
    prior, derived = iv.Gaussian(np.zeros(size), sd=1), {"along": lambda x: x @ turn[:, 0]}
    result = iv.infer(iv.Problem(model, prior, iv.GaussianNoise(sd=0.1), derived=derived), np.zeros(size), ess=400)
    truth = exact.moments(lambda x: -((dipped(x) / 0.1) ** 2 + x**2) / 2, -1, 3)
    assert result.reliable and error_of(result["along"].mean, result["along"].sd, *truth) < 0.2


@pytest.mark.parametrize("order", ["C", "F"])
def test_whole_components_are_swapped_in_either_layout(order):
    peaks = np.array([[-1.0, 0.2, 0.7], [0.1, 0.3, 0.9], [1.0, 0.4, 1.1]])
    problem = iv.Problem(np.eye(9), iv.Gaussian(np.zeros(9), sd=1), iv.GaussianNoise(sd=1))
    objective = Objective(problem, problem.measurement(np.zeros(9), None), None)
    images, swaps = symmetric_images(objective, peaks.ravel(order)[None], np.ones(9))
    for rows in ([1, 0, 2], [0, 2, 1], [2, 1, 0]):
        assert np.isclose(images[swaps == 3], peaks[rows].ravel(order)).all(axis=1).any()
