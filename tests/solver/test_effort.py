"""What the solver spends, and where it calls the model."""

import numpy as np
import pytest
import scipy.optimize
from pytest import approx

import inversa as iv
from inversa.linalg import box


def recorded(function):
    """The function, and the list of the states that it gets."""
    states = []
    return (lambda x: states.append(x.copy()) or function(x)), states


@pytest.mark.parametrize("seed", range(3))
def test_collinear_columns_cost_no_hessian(seed):
    rng, n = np.random.default_rng(seed), 120
    slopes = rng.standard_normal((14, n)) / np.sqrt(n)
    slopes[:, 1] = slopes[:, 0] * (1 + 1e-3 * rng.standard_normal(14))

    def forward(x):
        return slopes @ x + 0.05 * (slopes @ x) ** 2

    problem = iv.Problem(forward, iv.Gaussian(np.zeros(n), sd=1), iv.GaussianNoise(sd=0.05))
    result = iv.retrieve(problem, forward(rng.standard_normal(n)))
    assert result.converged and result.calls <= 3 * (n + 1) + 20


@pytest.mark.parametrize("n", [60, 200])
def test_a_saddle_among_many_unknowns_costs_a_few_jacobians(n):
    def forward(x):
        return np.append(x[0] ** 2, x[1:40])

    result = iv.retrieve(iv.Problem(forward, iv.Gaussian(np.zeros(n), sd=1), iv.GaussianNoise(sd=1)), np.full(40, 1.5))
    assert result.converged and abs(result.x[0]) == approx(1, abs=0.05) and result.calls < 12 * n


@pytest.mark.parametrize("seed", range(6))
def test_a_strong_saddle_along_a_mixture_of_many_unknowns(seed):
    rng, t = np.random.default_rng(seed), np.linspace(-3, 3, 90)
    turn, slopes = np.linalg.qr(rng.standard_normal((36, 36)))[0], rng.standard_normal((34, 90)) / 5

    def forward(x):
        return (turn @ x)[:2].prod() * np.cos(t) + (turn @ x)[2:] @ slopes

    def jacobian(x):
        return np.vstack([np.outer((turn @ x)[1::-1], np.cos(t)), slopes]).T @ turn

    y, model = forward(np.r_[1, 1, 0.3 * rng.standard_normal(34)] @ turn), iv.Model(forward, jacobian=jacobian)
    result = iv.retrieve(iv.Problem(model, iv.Gaussian(np.zeros(36), sd=1), iv.GaussianNoise(sd=0.02)), y)
    assert result.converged and (turn @ result.x)[:2].prod() == approx(1, abs=0.01)


def test_two_peaks_that_start_alike_are_told_apart_among_many_unknowns():
    t, slopes = np.linspace(-3, 3, 80), np.random.default_rng(0).standard_normal((30, 80)) / 50

    def forward(x):
        peaks = x[:2] * np.exp(-((t[:, None] - x[2:4]) ** 2))
        return peaks.sum(axis=1) + x[4:] @ slopes

    mean = np.r_[1, 1, np.zeros(32)]
    truth = mean + np.r_[0, 0, -0.7, 0.7, np.zeros(30)]
    result = iv.retrieve(iv.Problem(forward, iv.Gaussian(mean, sd=1), iv.GaussianNoise(sd=0.02)), forward(truth))
    assert result.converged and sorted(result.x[2:4]) == approx([-0.7, 0.7], abs=0.03)


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("noise", [iv.PoissonNoise(), iv.GaussianNoise(sd=3.0), iv.StudentNoise(3, scale=3.0)])
def test_trial_states_stay_within_reach_of_the_prior(noise, others):
    t = np.arange(15.0)
    forward, states = recorded(lambda x: x[0] * np.exp(np.minimum(x[1] * t, 600)) + 1 + 0.01 * x[2:].sum())
    problem = iv.Problem(forward, iv.LogNormal(np.r_[1, 0.1, np.ones(others)], log_sd=1.0), noise)
    result = iv.retrieve(problem, (2 * np.exp(0.5 * t) + 1).round())
    assert result.converged and result.x[:2] == approx([2, 0.5], rel=0.05)
    assert np.abs(np.log(np.array(states)[:, :2] / [1, 0.1])).max() < 7.5


@pytest.mark.parametrize("prior", [iv.Gaussian(0.0, sd=1), iv.Flat(1.0)])
@pytest.mark.parametrize("y", [1e3, -1e9])
def test_far_data_of_a_linear_model_take_one_step(prior, y):
    result = iv.retrieve(iv.Problem(lambda x: x, prior, iv.GaussianNoise(sd=1e-3)), y)
    assert result.converged and result.x == approx([y], rel=2e-6) and result.iterations <= 3 and result.calls < 25


@pytest.mark.parametrize(("forward", "x"), [(np.exp, 20.0), (lambda x: x + x**3, -500.0), (np.arcsinh, 300.0)])
def test_far_data_of_a_curved_model_are_reached(forward, x):
    function, states = recorded(forward)
    y = forward(x)
    result = iv.retrieve(iv.Problem(function, iv.Gaussian(0.0, sd=1), iv.GaussianNoise(sd=1e-7 * abs(y))), y)
    assert result.converged and result.x == approx([x], rel=1e-4) and np.abs(states).max() < 2.1 * abs(x)


@pytest.mark.parametrize(("n", "m", "length"), [(1500, 100, None), (300, 150, None), (400, 60, 3.0), (250, 150, 10.0)])
def test_many_active_bounds_take_few_factorisations(n, m, length, monkeypatch):
    rng = np.random.default_rng(n)
    slopes, truth = rng.random((m, n)) ** 8, (rng.random(n) < 0.02) * 5.0
    y = slopes @ truth + 0.1 * rng.standard_normal(m)
    cov = np.eye(n) if length is None else iv.covariance.exponential(np.arange(n), 1.0, length)
    model = iv.Model(lambda x: slopes @ x, jacobian=lambda x: slopes)
    prior = iv.Gaussian(np.zeros(n), lower=0, **({"sd": 1} if length is None else {"cov": cov}))
    factorisations, solve = [], box._cholesky_solver
    monkeypatch.setattr(box, "_cholesky_solver", lambda *args: factorisations.append(1) or solve(*args))
    monkeypatch.setattr(scipy.optimize, "nnls", None)
    result = iv.retrieve(iv.Problem(model, prior, iv.GaussianNoise(sd=0.1)), y)
    assert result.converged and result.at_bound.mean() > 0.5 and 0 < len(factorisations) < 60
    # The conditions of Karush, Kuhn and Tucker.
    gradient = slopes.T @ (slopes @ result.x - y) / 0.01 + np.linalg.solve(cov, result.x)
    assert gradient.min() > -1e-3 and np.abs(gradient * result.x).max() < 1e-3


def test_curvature_across_a_bound_that_holds_costs_no_jacobian():
    def forward(x):
        return np.append(np.exp(x[0]), x[1:])

    prior = iv.Gaussian(np.zeros(12), sd=1, upper=[0.5] + [np.inf] * 11)
    result = iv.retrieve(iv.Problem(forward, prior, iv.GaussianNoise(sd=0.1)), np.append(9, np.ones(11)))
    assert result.converged and result.x == approx([0.5] + [1 / 1.01] * 11)
    # The model and its Jacobian at each iterate, and two checks that may each take a second call.
    assert result.calls <= 13 * (result.iterations + 1) + 4


def test_a_saddle_in_one_sounding_costs_the_others_nothing():
    def forward(x, power):
        return np.array([x[0] ** power + x[1], x[1] + x[2]])

    problem = iv.Problem(forward, iv.Gaussian([0, 0, 0], sd=1), iv.GaussianNoise(sd=0.1))
    options = {"keep": ["calls"], "workers": 0}
    alone = iv.retrieve_many(problem, np.full((40, 2), [3.0, 1]), inputs={"power": np.ones(40, int)}, **options)
    mixed = iv.retrieve_many(problem, np.full((40, 2), [3.0, 1]), inputs={"power": np.tile([1, 2], 20)}, **options)
    assert mixed.converged.all() and (abs(mixed.x[1::2, 0]) > 1).all()
    assert (mixed.calls[::2] == alone.calls[::2]).all()
