"""What a level-2 file holds: the error budget, kernels and gain of each sounding, and its own prior covariance."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import inversa as iv
from tests.batch.problems import DECAY, KERNEL, LINEAR, decays

K = np.random.default_rng(1).standard_normal((6, 5))
WEIGHTS = np.array([1.0, 2.0, 3.0])


def sounder(t, q, offset):
    return K[:, :3] @ t + K[:, 3] * q + K[:, 4] * offset


def problem(backend="numpy", joint=False):
    blocks = {
        "t": iv.Gaussian(np.zeros(3), sd=[1, 2, 1], coords={"level": [1, 2, 3]}),
        "q": iv.LogNormal(1, log_sd=0.3),
    }
    return iv.Problem(
        iv.Model(sounder, backend=backend),
        iv.Joint(blocks, correlation={("t", "q"): [0.3, 0.2, 0.1]}) if joint else blocks,
        iv.GaussianNoise(cov=0.1 * np.eye(6) + 0.05) if joint else iv.GaussianNoise(sd=0.4),
        parameters={"offset": iv.Gaussian(0, sd=0.5)},
        derived={"column": lambda t: WEIGHTS @ t},
    )


@pytest.mark.parametrize(("backend", "joint"), [("numpy", False), ("numpy", True), ("jax", False)])
def test_budget_kernels_and_gain_are_those_of_a_single_retrieval(backend, joint, tmp_path):
    ys, stated = np.random.default_rng(0).standard_normal((3, 6)), problem(backend, joint)
    ys[1, 2] = np.nan
    keep = ["error_budget", "column_kernel", "gain", "calls"]
    iv.retrieve_many(stated, ys, keep=keep, store=tmp_path / "s", workers=0)
    batch = xr.open_zarr(tmp_path / "s").isel(sounding=1).load()
    single = iv.retrieve(stated, ys[1])
    assert_allclose(batch.gain, single.gain, atol=2e-3)
    kernel = iv.column_kernel(single, "column")
    assert_allclose(batch.column_kernel, np.r_[kernel.kernel["t"], kernel.kernel["q"]], atol=2e-3)
    assert_allclose(batch.column_weights, [1, 2, 3, 0], atol=1e-6)
    for name in ("t", "q", "column"):
        expected, found = iv.error_budget(single, name).sd.drop(columns="total"), batch[f"{name}_error_budget"]
        assert_allclose(found.sel(source=list(expected)), expected.to_numpy().squeeze(), atol=2e-3)
        assert_allclose((np.sign(found) * found**2).sum("source") ** 0.5, batch[f"{name}_sd"], rtol=1e-5)
    assert batch.calls > 0


def test_the_error_of_a_parameter_is_the_shift_that_it_causes():
    y = sounder(np.zeros(3), 1.0, 0.0)
    batch = iv.retrieve_many(problem(), [y, y + K[:, 4] * 0.5 * 0.01], tolerance=1e-12, workers=0)
    assert_allclose(batch.t.diff("sounding")[0] / 0.01, batch.t_parameter_error[0, :, 0], atol=1e-4)


def test_calls_are_counted_for_each_sounding():
    rows = []
    counted = DECAY.replace(forward=lambda size, rate, row: rows.append(row) or DECAY.forward.function(size, rate))
    batch = iv.retrieve_many(counted, decays(40), inputs={"row": np.arange(40)}, keep="calls", workers=0)
    np.testing.assert_array_equal(batch.calls, np.bincount(rows))


def closed_form(y, cov):
    gain = cov @ KERNEL.T @ np.linalg.inv(KERNEL @ cov @ KERNEL.T + 0.25 * np.eye(3))
    return [0, 1] + gain @ (y - KERNEL @ [0, 1]), cov - gain @ KERNEL @ cov


COVS = np.array([[[1, 0.5], [0.5, 2]], [[0.1, 0], [0, 9]], [[1, 0.5], [0.5, 2]], [[1, 1], [1, 1]]], float)
YS = np.random.default_rng(0).standard_normal((4, 3))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_each_sounding_has_its_own_prior_covariance(backend, tmp_path):
    stated = LINEAR.replace(forward=iv.Model(LINEAR.forward.function, backend=backend))
    for _ in range(2):
        batch = iv.retrieve_many(stated, YS, prior_cov=COVS, keep="cov", store=tmp_path / "s")
    for i, (x, cov) in enumerate(map(closed_form, YS, COVS)):
        assert_allclose(batch.x[i], x, atol=1e-5)
        assert_allclose(batch["cov"][i], cov, atol=1e-5)
    with pytest.raises(iv.StoreMismatchError, match="data"):
        iv.retrieve_many(stated, YS, prior_cov=COVS * 1.1, keep="cov", store=tmp_path / "s")


@pytest.mark.parametrize(("lower", "stated"), [(None, 0.3), (0.9, 0.3), (None, 1e4)])
def test_soundings_with_different_covariances_are_solved_together(lower, stated):
    rng, grid, calls = np.random.default_rng(0), np.linspace(0, 2, 12), []

    def forward(x):
        calls.append(len(x))
        return x[:, :1] * np.sin(3 * x[:, 1:2] * grid + x[:, 2:])

    def problem(**spread):
        prior = iv.Gaussian(np.ones(3), lower=lower, **spread)
        return iv.Problem(iv.Model(forward, vectorized=True), prior, iv.GaussianNoise(sd=0.05))

    roots = 0.1 * rng.standard_normal((64, 3, 6))
    ys = forward(1 + 0.15 * rng.standard_normal((64, 3))) + 0.05 * rng.standard_normal((64, 12))
    # The first lies beyond the reach of one step, and the second is not usable.
    ys[0], ys[1, 0] = forward(np.array([[6.0, 1, 1]])), np.inf
    with pytest.warns(iv.ConvergenceWarning, match="63 CONVERGED, 1 BAD_INPUT"):
        batch = iv.retrieve_many(problem(sd=stated), ys, prior_cov=roots @ roots.mT, keep="averaging_kernel", workers=0)
    assert len(calls) < 3 * 64
    for i in (0, 2, 20, 40, 63):
        single = iv.retrieve(problem(cov=roots[i] @ roots[i].T), ys[i])
        assert (np.abs(batch.x[i] - single.x) < 0.02 * single.sd).all()
        assert_allclose(batch.averaging_kernel[i], single.averaging_kernel, atol=1e-3)


def test_infer_many_takes_them_too():
    batch = iv.infer_many(LINEAR, YS, prior_cov=COVS, workers=0)
    x, cov = map(np.array, zip(*map(closed_form, YS, COVS), strict=True))
    assert batch.gaussian_ok.all()
    assert_allclose(batch.x, x, atol=0.03)
    assert_allclose(batch.x_sd, np.sqrt(cov.diagonal(0, 1, 2)), rtol=0.03)


def test_two_passes_through_half_the_data_equal_one_through_all():
    stated = LINEAR.replace(
        prior={"a": iv.Gaussian(0, sd=1), "b": iv.Gaussian(1, sd=2)}, forward=lambda a, b: KERNEL @ [a, b]
    )
    first = iv.retrieve_many(stated, np.where([1, 0, 0], YS, np.nan), keep="cov", workers=0)
    shuffled = first["cov"].isel(element=[1, 0]).transpose("element", "sounding", "element_2")
    second = iv.retrieve_many(
        stated, np.where([0, 1, 1], YS, np.nan), prior_mean=first, prior_cov=shuffled, keep="error_budget", workers=0
    )
    whole = iv.retrieve_many(stated, YS, workers=0)
    for name in ("a", "b", "a_sd", "b_sd"):
        assert_allclose(second[name], whole[name], atol=1e-5)


def test_by_block_with_bounds_and_on_the_log_scale():
    bounded = DECAY.replace(prior=DECAY.prior | {"size": iv.Gaussian(2.0, sd=0.5, upper=2.0)})
    ys, variances = decays(3), np.array([0.01, 0.04, 1.0])
    batch = iv.retrieve_many(bounded, ys, prior_cov={"rate": variances, "size": 0.09}, workers=0)
    for i, variance in enumerate(variances):
        own = {"size": iv.Gaussian(2.0, sd=0.3, upper=2.0), "rate": iv.LogNormal(1.0, log_sd=variance**0.5)}
        single = iv.retrieve(DECAY.replace(prior=own), ys[i])
        assert_allclose([batch["size"][i], batch.rate[i], batch.rate_sd[i]], [*single.x, single.sd[1]], rtol=1e-3)


def test_a_bad_covariance_marks_its_sounding_alone():
    covs = COVS.copy()
    covs[1], covs[2, 0, 0] = [[1, 2], [2, 1]], np.nan
    with pytest.warns(iv.ConvergenceWarning, match="2 CONVERGED, 2 BAD_INPUT"):
        batch = iv.retrieve_many(LINEAR, YS, prior_cov=covs, workers=0)
    assert "`prior_cov`" in batch.reason[1].item() and "eigenvalue" in batch.reason[1].item()


@pytest.mark.parametrize(
    ("stated", "cov", "words"),
    [
        (LINEAR, np.ones((4, 3, 3)), "shape"),
        (LINEAR, [[1, 2], [2, 1]], "eigenvalue"),
        (LINEAR.replace(prior=iv.Uniform([0, 0], 1)), COVS, "neither"),
        (problem(joint=True), {"q": 1.0}, "Joint"),
        (DECAY, xr.DataArray(COVS, name="cov"), "log x"),
    ],
)
def test_a_covariance_that_cannot_be_used_is_refused(stated, cov, words):
    with pytest.raises(iv.InputError, match=words):
        iv.retrieve_many(stated, np.zeros((4, stated.noise.size or 3)), prior_cov=cov, workers=0)
