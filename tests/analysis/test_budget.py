import numpy as np
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import inversa as iv
from tests.analysis.sounder import SPANS, WEIGHTS, Sounder, shows_itself


@settings(max_examples=16, deadline=None)
@given(st.integers(0, 999), st.booleans(), st.booleans(), st.booleans())
def test_each_part_is_its_closed_form(seed, singular, joint, missing):
    s = Sounder(seed, singular=singular, joint=joint, missing=missing)
    result = s.retrieve()
    for name, own, rows in [("t", "t", np.eye(13)[:6]), ("column", "q", np.pad(WEIGHTS, (6, 1))[None])]:
        budget, gain, error = iv.error_budget(result, name), rows @ s.gain, rows @ (s.kernel - np.eye(13))
        assert_allclose(budget.noise, gain @ s.se @ gain.T, atol=1e-5)
        assert set(budget.interference) == set(SPANS) - {own}
        for block, span in SPANS.items():
            part = budget.smoothing if block == own else budget.interference[block]
            assert_allclose(part, error[:, span] @ s.sa[span, span] @ error[:, span].T, atol=1e-5)
        for parameter, span in {"gain": slice(1), "lines": slice(1, 3)}.items():
            response = gain @ s.kb[:, span]
            assert_allclose(budget.parameters[parameter], response @ s.sb[span, span] @ response.T, atol=1e-5)
        assert ("correlation" in budget.parts) == joint
        assert_allclose(sum(budget.parts.values()), result[name].cov, atol=1e-9)
    error = s.kernel - np.eye(13)
    assert_allclose(iv.error_budget(result).smoothing, error @ s.sa @ error.T, atol=1e-5)


def test_each_part_is_the_scatter_of_retrievals_with_only_that_error():
    k = np.random.default_rng(1).normal(size=(6, 5))
    median, count = np.array([2.0, 30.0]), 150

    def forward(gas, surface, gain):
        return k[:, :2] @ np.log(gas) + k[:, 2:4] @ surface + k[:, 4] * gain + 0.05 * surface[0] ** 2

    se = iv.covariance.exponential(np.arange(6), 0.05, 2.0)
    problem = iv.Problem(
        forward,
        {"gas": iv.LogNormal(median, log_sd=0.04), "surface": iv.Gaussian([0.0, 0.0], sd=0.05)},
        iv.GaussianNoise(cov=se),
        parameters={"gain": iv.Gaussian(0.0, sd=0.03)},
        derived={"column": lambda gas: gas @ [10.0, 1.0]},
    )
    rng, budget = np.random.default_rng(2), iv.error_budget(iv.information(problem), "column")
    for source in [*budget.parts, "total"]:
        errors = []
        for _ in range(count):

            def draw(label, size, source=source):
                return rng.normal(size=size) * (source in (label, "total"))

            gas = median * np.exp(0.04 * draw("smoothing", 2))
            y = forward(gas, 0.05 * draw("interference: surface", 2), 0.03 * draw("parameter: gain", None))
            result = iv.retrieve(problem, y + np.linalg.cholesky(se) @ draw("noise", 6), tolerance=1e-4)
            errors.append(result["column"].x - gas @ [10.0, 1.0])
        assert np.std(errors) == approx(budget.sd[source].item(), rel=3.5 / np.sqrt(2 * count)), source


def test_a_flat_prior_leaves_only_noise():
    problem = iv.Problem(lambda x: np.array([x[0], x[0]]), iv.Flat(1.0), iv.GaussianNoise(sd=2.0))
    budget = iv.error_budget(iv.information(problem), "x")
    assert (budget.noise.item(), budget.smoothing.item()) == approx((2.0, 0.0))


def test_a_smoothness_penalty_and_another_prior_add_up():
    second = np.diff(np.eye(5), 2, axis=0)
    prior = {"p": iv.Gaussian(np.zeros(5), precision=second.T @ second), "a": scipy.stats.gamma(3)}
    problem = iv.Problem(lambda p, a: np.append(p[:4] + a, a), prior, iv.GaussianNoise(sd=1.0))
    result = iv.retrieve(problem, [1, 2, 4, 3, 2])
    assert_allclose(sum(iv.error_budget(result, "p").parts.values()), result["p"].cov, atol=1e-9)


def test_a_parameter_that_the_quantity_reads_counts_directly():
    # x̂ = y/2 with variance 1/2, and c = x + b.
    problem = iv.Problem(
        lambda x, b: x,
        iv.Gaussian(0.0, sd=1.0),
        iv.GaussianNoise(sd=1.0),
        parameters={"b": iv.Gaussian(0.0, sd=3.0)},
        derived={"c": lambda x, b: x[0] + b},
    )
    variance = iv.error_budget(iv.information(problem), "c").variance.iloc[0].to_dict()
    assert variance == approx({"noise": 0.25, "smoothing": 0.25, "parameter: b": 9.0, "total": 9.5})


def test_an_undetermined_quantity_says_so_and_the_others_keep_their_budget():
    prior = {"a": iv.Flat(1.0), "b": iv.Flat(1.0)}
    problem = iv.Problem(
        lambda a, b: np.array([a + b]), prior, iv.GaussianNoise(sd=2.0), derived={"s": lambda a, b: a + b}
    )
    result = iv.information(problem)
    assert iv.error_budget(result, "s").noise.item() == approx(4.0)
    with pytest.raises(iv.UndefinedError, match="determine a"):
        iv.error_budget(result, "a")


def test_it_is_labelled():
    result = Sounder(joint=True).retrieve()
    assert all(shows_itself(iv.error_budget(result, name)) for name in ("t", "offset", "column", None))
    dataset = iv.error_budget(result, "t").to_xarray()
    assert dataset.sd.dims == ("source", "height") and dataset.sd.units == "K"
    assert_allclose(dataset.sd.sel(source="total"), result["t"].sd)
    with pytest.raises(iv.InputError, match="The names are t, q, offset and column"):
        iv.error_budget(result, "colum")
    with pytest.raises(iv.InputError, match="must come from `retrieve`"):
        iv.error_budget(Sounder().problem, "t")


def test_a_bound_and_a_failure_are_mentioned():
    problem = iv.Problem(lambda x: x**3, iv.Gaussian(1.0, sd=1.0, lower=0.5), iv.GaussianNoise(sd=0.1))
    assert "At a bound" in str(iv.error_budget(iv.retrieve(problem, -3.0)))
    with pytest.warns(iv.ConvergenceWarning):
        assert "NOT converge" in str(iv.error_budget(iv.retrieve(problem, 90.0, max_iterations=1)))


def test_far_more_unknowns_than_channels_with_units_on_the_grid():
    n, rng = 300, np.random.default_rng(0)
    k, height = rng.normal(size=(4, n)) / 10, xr.DataArray(np.arange(n) / 10, dims="height", attrs={"units": "km"})
    model, prior = iv.Model(lambda x: k @ x, jacobian=lambda x: k), iv.Gaussian(np.zeros(n), sd=1.0, coords=height)
    problem = iv.Problem(model, prior, iv.GaussianNoise(sd=1.0), derived={"column": np.sum})
    result, gain = iv.retrieve(problem, np.ones(4)), k.T @ np.linalg.inv(k @ k.T + np.eye(4))
    budget, row = iv.error_budget(result, "column"), gain.sum(axis=0)
    assert (budget.noise.item(), budget.smoothing.item()) == approx((row @ row, np.sum((row @ k - 1) ** 2)))
    assert_allclose(iv.validate(result, np.ones(n)).smoothed, gain @ k.sum(axis=1), atol=1e-6)
    assert iv.select_channels(problem, 2).table.bits[1] == approx(np.log2(1 + np.sum(k**2, axis=1)).max() / 2)
    again = iv.information(problem.replace(prior=iv.next_prior(result)))
    kernel = iv.block_kernel(again).to_xarray()
    assert (
        kernel.height.units == kernel.true_height.units == iv.error_budget(again, "x").to_xarray().height.units == "km"
    )
