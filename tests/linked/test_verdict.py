"""`infer_many` for joint batches, against posteriors on grids."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_ndtr, logsumexp, softmax

import inversa as iv
from tests.linked.stacked import Case

T = np.linspace(0, 1, 4)
QUIET = {"workers": 0, "progress": False}


def simulated(function, own, common, count, truth, sd):
    """A problem with the unknowns x and s, whose priors are the (mean, sd, lower) given, and measurements."""
    rng, prior = np.random.default_rng(0), {"x": own, "s": common}
    clean = function(rng.normal(*own[:2], (count, 1)).clip(own[2]), truth)
    model = iv.Model(lambda x, s: function(x[:, None], s[:, None]), vectorized=True)
    prior = {name: iv.Gaussian(mean, sd=spread, lower=lower) for name, (mean, spread, lower) in prior.items()}
    return iv.Problem(model, prior, iv.GaussianNoise(sd=sd)), clean + sd * rng.standard_normal(clean.shape)


def moments(grid, weights):
    mean = weights @ grid
    return mean, np.sqrt(weights @ grid**2 - mean**2)


def assert_near(batch, name, mean, sd):
    # The moments must themselves pass the verdict's limits.
    assert np.abs((batch[name] - mean) / sd).max() < 0.2 and np.abs(batch[f"{name}_sd"] / sd - 1).max() < 0.15


def assert_verdict(batch, gaussian, name, grid, weights):
    """What is clearly beyond the limits must not pass, and what is clearly within them must."""
    (mean, sd), centre, unit = moments(grid, weights), gaussian[name].values, gaussian[f"{name}_sd"].values
    mass = (
        weights * (0.5 + (1.96 * unit[..., None] - np.abs(grid - centre[..., None])) / (grid[1] - grid[0])).clip(0, 1)
    ).sum(axis=-1)
    off = np.abs([(mean - centre) / unit / 0.25, (sd / unit - 1) / 0.15, (mass - 0.95) / 0.03]).max(axis=0)
    passed = batch[f"{name}_gaussian_ok"].values
    assert not (passed & (off > 1.3)).any() and (passed | (off > 0.5)).all()


@pytest.mark.filterwarnings("ignore:The joint mode is biased")
@pytest.mark.parametrize(
    ("function", "own", "common", "count", "truth", "sd", "ends"),
    [
        # The joint mode is 2 sds off, since it ignores that a higher gain leaves each x less room.
        (lambda x, s: s * x * (1 + T), (1, 0.3, None), (1, 0.3, None), 60, 1.1, 0.1, (0.8, 1.6)),
        (lambda x, s: x * T + np.exp(s), (0, 1, None), (0, 1, None), 2, -0.5, 1.0, (-5, 3)),
        (lambda x, s: x * T + s, (0, 1, None), (0, 1, 0), 10, -0.1, 0.3, (0, 0.6)),
        (lambda x, s: x * T + s, (0, 1, 0), (0, 1, None), 20, 0.5, 0.3, (0, 1)),
        (lambda x, s: x**2 * T + s, (0.5, 2, None), (0, 1, None), 2, 0.5, 0.3, (-1, 2)),
    ],
    ids=["gain", "skewed", "shared bound", "own bound", "own modes"],
)
def test_shared_and_own_moments_are_those_on_a_grid(function, own, common, count, truth, sd, ends):
    problem, ys = simulated(function, own, common, count, truth, sd)
    batch, gaussian = (run(problem, ys, shared=["s"], **QUIET) for run in (iv.infer_many, iv.retrieve_many))
    edges = (
        np.linspace(own[0] - 4 * own[1] if own[2] is None else own[2], own[0] + 4 * own[1], 401),
        np.linspace(*ends, 81),
    )
    x, s = ((each[1:] + each[:-1]) / 2 for each in edges)
    predictions = function(x[:, None], s[:, None, None])
    logs = np.array([-(((predictions - y) / sd) ** 2).sum(axis=2) / 2 - ((x - own[0]) / own[1]) ** 2 / 2 for y in ys])
    of_s = softmax(logsumexp(logs, axis=2).sum(axis=0) - ((s - common[0]) / common[1]) ** 2 / 2)
    assert batch.reliable.all() and batch.shared_reliable
    for name, grid, weights in (("s", s, of_s), ("x", x, of_s @ softmax(logs, axis=2))):
        assert_near(batch, name, *moments(grid, weights))
        assert_verdict(batch, gaussian, name, grid, weights)


def test_a_chain_of_counts_is_that_of_the_forward_backward_algorithm():
    rng, count, kept = np.random.default_rng(1), 40, np.exp(-1 / 3)
    truth = rng.multivariate_normal(np.zeros(count), iv.covariance.exponential(np.arange(count), 1.5, 3))
    ys = np.where(np.arange(count) // 2 == 3, np.nan, rng.poisson(np.exp(truth)))[:, None]
    problem = iv.Problem(
        iv.Model(np.exp, vectorized=True), iv.Gaussian(0.0, sd=1.5), iv.PoissonNoise(), derived={"rate": np.exp}
    )
    link = {"x": iv.Markov(np.arange(count), length=3)}
    batch, gaussian = (run(problem, ys, linked=link, **QUIET).squeeze() for run in (iv.infer_many, iv.retrieve_many))

    x = np.linspace(-7, 7, 400)
    step = np.exp(-((x - kept * x[:, None]) ** 2) / (2 * 1.5**2 * (1 - kept**2)))
    seen, before, after = softmax(np.nan_to_num(ys * x - np.exp(x)), axis=1), [np.exp(-(x**2) / 4.5)], [np.ones(400)]
    for i in range(count - 1):
        before.append(before[-1] * seen[i] @ step)
        after.append(step @ (after[-1] * seen[-1 - i]))
    weights = softmax(np.log(np.array(before) * seen * after[::-1] + 1e-300), axis=1)
    assert batch.reliable.all() and batch.gaussian_ok.any() and not batch.gaussian_ok.all()
    assert_near(batch, "x", *moments(x, weights))
    assert_verdict(batch, gaussian, "x", x, weights)
    mean, sd = moments(np.exp(x), weights)
    assert np.abs((batch.rate - mean) / sd).max() < 0.2


def test_a_linear_batch_passes_with_its_gaussian_answer():
    problem, ys = simulated(lambda x, s: x * T + s, (0, 1, None), (0, 1, None), 8, 0.5, 0.3)
    ys[3], options = np.nan, {"shared": ["s"], "linked": {"x": iv.RandomWalk(range(8), sd=1.0)}, **QUIET}
    batch, gaussian = iv.infer_many(problem, ys, **options), iv.retrieve_many(problem, ys, **options)
    assert batch.gaussian_ok.all() and batch.s_gaussian_ok and batch.status[3] == iv.Status.FILLED
    for name in ("x", "x_sd", "s", "s_sd", "x_shared_error"):
        assert_allclose(batch[name], gaussian[name], atol=1e-3)
    assert_allclose(batch.x_upper, gaussian.x + 1.96 * gaussian.x_sd, atol=1e-3)


def test_the_bounds_of_many_soundings_leave_no_bias():
    problem, ys = simulated(lambda x, s: x * T + s, (0, 1, 0), (0, 1, None), 1500, 0.5, 0.3)
    batch = iv.infer_many(problem, ys, shared=["s"], **QUIET)
    # Each x is integrated over x > 0 in closed form.
    s, precision = np.linspace(0.35, 0.55, 401), 1 + T @ T / 0.09
    residuals = (ys - s[:, None, None]) / 0.3
    score = residuals @ T / 0.3 / np.sqrt(precision)
    logs = (score**2 - (residuals**2).sum(axis=2)) / 2 + log_ndtr(score)
    mean, sd = moments(s, softmax(logs.sum(axis=1) - s**2 / 2))
    assert abs(batch.s - mean) < 0.1 * sd and abs(batch.s_sd / sd - 1) < 0.02


def test_a_few_curved_soundings_have_the_true_intervals():
    # Expectation propagation alone puts these lower ends up to 0.7 sd too high.
    case = Case(("local", "shared", "local", "shared"), "lognormal", seed=20)
    batch, index = iv.infer_many(case.problem(), case.ys, **case.arguments(), **QUIET), case.index["base"][:, 0]
    dense = iv.infer(case.stacked(), case.ys.ravel(), ess=3000, progress=False)
    assert dense.reliable and batch.reliable.all()
    assert np.abs((batch.base_lower - dense.quantile(0.025)[index]) / dense.sd[index]).max() < 0.35
    assert np.abs((batch.base - dense.mean[index]) / dense.sd[index]).max() < 0.12


@pytest.mark.filterwarnings("ignore:Not all")
def test_shared_unknowns_that_make_the_propagation_diverge_are_sampled():
    case = Case(("shared",) * 4, "grouped", bounded=True, gaps=True, seed=13, count=24)
    batch, dense = (
        iv.infer_many(case.problem(), case.ys, **case.arguments(), **QUIET),
        iv.infer(case.stacked(), case.ys.ravel()),
    )
    assert batch.shared_reliable
    assert_near(batch, "profile", dense.mean[case.index["profile"][0]], dense.sd[case.index["profile"][0]])


@pytest.mark.parametrize("most_stacked", [12, 0], ids=["stacked", "propagated"])
def test_every_kind_of_unknown_at_once_has_the_moments_of_the_stacked_problem(most_stacked, monkeypatch):
    monkeypatch.setattr("inversa.linked.verdict.stacked._MOST_SOUNDINGS", most_stacked)
    case = Case(("shared", "markov", "local", "walk"), "white", gaps=True, own_means=True, count=4)
    batch = iv.infer_many(case.problem(), case.ys, **case.arguments(), **QUIET)
    dense = iv.infer(case.stacked(), case.ys.ravel(), ess=1500, progress=False)
    assert dense.reliable and batch.reliable.all() and batch.gain[2].isnull()
    for name, index in (("base", case.index["base"][0, 0]), ("profile", case.index["profile"])):
        assert_near(batch, name, dense.mean[index], dense.sd[index])


@pytest.mark.parametrize("options", [{"shared": ["s"]}, {"linked": {"s": iv.Markov(range(5), length=50)}}])
def test_a_second_mode_of_the_coupled_unknowns_is_not_reliable(options):
    problem, ys = simulated(lambda x, s: x * T + s**2, (0, 1, None), (0.3, 1, None), 5, 1.0, 0.1)
    with pytest.warns(iv.ReliabilityWarning):
        batch = iv.infer_many(problem, ys, **options, **QUIET)
    assert not (batch.reliable.any() or batch.s_gaussian_ok.any()) and batch.s.isnull().all()
    assert "another mode" in batch.reason.item(0)


def test_a_few_soundings_that_press_a_shared_unknown_on_its_bound_are_reliable():
    problem, ys = simulated(lambda x, s: x * T + s, (0, 1, None), (0, 1, 0), 4, -0.8, 0.3)
    batch, gaussian = (run(problem, ys, shared=["s"], **QUIET) for run in (iv.infer_many, iv.retrieve_many))
    # Without the bound, s is normal.
    weights = np.linalg.solve(0.09 * np.eye(4) + np.outer(T, T), np.ones(4))
    s, precision = np.linspace(0, 0.4, 2001), 1 + 4 * weights.sum()
    mean, sd = moments(s, softmax(s * (ys @ weights).sum() - precision * s**2 / 2))
    assert batch.shared_reliable and sd < 0.25 * gaussian.s_sd
    assert_near(batch, "s", mean, sd)
