"""Means over groups of soundings, whose errors are tested by closed forms and by their coverage on simulated months."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import binom

import inversa as iv

K = np.array([[1.0, 0.3], [0.4, 1.0], [0.8, -0.5], [0.2, 0.2]])
OFFSET = np.array([1.0, 0.8, 1.2, 1.0])
PRIOR = {"t": iv.Gaussian([0.0, 0.0], sd=2.0, units="K", coords={"level": [1, 2]})}
MODEL = iv.Model(lambda t, offset: t @ K.T + offset[:, None] * OFFSET, vectorized=True)
PROBLEM = iv.Problem(MODEL, PRIOR, iv.GaussianNoise(sd=0.5), parameters={"offset": iv.Gaussian(0, sd=0.4)})


def simulated(rng, times, offsets, truth=None):
    truth = rng.normal(0, 2, (len(times), 2)) if truth is None else truth
    y = MODEL.function(truth, np.broadcast_to(offsets, len(times))) + rng.normal(0, 0.5, (len(times), 4))
    return truth, xr.DataArray(y, {"time": times}, ("time", "channel"))


def assert_covers(errors, sd):
    """The 95% intervals hold the truth as often as chance allows, and the errors have the size that is claimed."""
    inside = np.abs(errors) < 1.96 * sd
    low, high = binom.interval(0.999, len(errors), 0.95)
    assert ((low <= inside.sum(axis=0)) & (inside.sum(axis=0) <= high)).all()
    assert_allclose(np.sqrt(np.mean((errors / sd) ** 2, axis=0)), 1, atol=3.3 / np.sqrt(2 * len(errors)))


def test_monthly_means_cover_the_truth_when_each_month_has_its_own_offset():
    rng, times = np.random.default_rng(0), pd.date_range("2000", "2030", freq="D", inclusive="left")
    month = (times.year - 2000) * 12 + times.month - 1
    truth, ys = simulated(rng, times, rng.normal(0, 0.4, 360)[month])
    batch = iv.retrieve_many(PROBLEM, ys, workers=0)
    means = iv.average(batch, "t", by="month")
    errors = means.t.values - pd.DataFrame(truth).groupby(month).mean().to_numpy()
    assert_covers(errors, means.t_sd.values)
    assert means.t.dims == ("time", "level") and means.t_sd.units == "K" and means["count"][1] == 29
    # Taken as independent, the offset would seem to average down.
    naive = iv.average(batch, "t", by="month", systematic=[])
    assert np.mean(np.abs(errors) < 1.96 * naive.t_sd.values) < 0.7


def test_a_prior_that_is_off_in_all_soundings_can_count_too():
    rng, times = np.random.default_rng(1), pd.date_range("2000", periods=300 * 24, freq="h")
    day = np.arange(len(times)) // 24
    truth, ys = simulated(rng, times, rng.normal(0, 0.4, 300)[day], rng.normal(0, 2, (300, 2))[day])
    batch = iv.retrieve_many(PROBLEM, ys, keep="smoothing_error", workers=0)
    means = iv.average(batch, "t", by="day", systematic=["t", "offset"])
    assert_covers(means.t.values - truth[::24], means.t_sd.values)


@pytest.mark.parametrize("linked", [False, True])
def test_shared_and_linked_errors_equal_those_of_the_stacked_problem(linked):
    rng, hours = np.random.default_rng(2), np.cumsum(np.random.default_rng(3).uniform(0.5, 2, 12))
    _, ys = simulated(rng, hours, 0.3)
    options = {"linked": {"t": iv.Markov(hours, length=3.0)}} if linked else {}
    batch = iv.retrieve_many(PROBLEM, ys, shared=["offset"], workers=0, **options)
    labels = np.array(list("aababbcaccbb"))
    means = iv.average(batch, "t", by=labels)

    prior = np.zeros((25, 25))
    prior[:24, :24] = np.kron(np.exp(-np.abs(hours - hours[:, None]) / 3) if linked else np.eye(12), 4 * np.eye(2))
    prior[24, 24] = 0.16
    whitened = np.column_stack([np.kron(np.eye(12), K), np.tile(OFFSET, 12)]) / 0.5
    cov = np.linalg.inv(whitened.T @ whitened + np.linalg.inv(prior))
    mean = np.kron([(labels == label) / (labels == label).sum() for label in "abc"], np.eye(2))
    assert_allclose(means.t.values.ravel(), mean @ (cov @ whitened.T @ ys.values.ravel() / 0.5)[:24], atol=1e-4)
    assert_allclose(means.t_sd.values.ravel(), np.sqrt(np.diag(mean @ cov[:24, :24] @ mean.T)), rtol=1e-4)
    assert_allclose(means.t_systematic_sd.values.ravel(), np.abs(mean @ cov[:24, 24]) / cov[24, 24] ** 0.5, rtol=1e-4)
    assert ("t_linked_sd" in means) == linked


@pytest.fixture(scope="module")
def image():
    """x = y ± 1 on two days of four pixels, one of them empty."""
    coords = {
        "time": pd.to_datetime(["2025-02-01", "2025-01-31 23:00"], format="ISO8601"),
        "lat": ("pixel", [-0.1, 0.3, 0.35, np.nan]),
        "site": ("pixel", list("baab")),
    }
    ys = xr.DataArray([[[1.0], [2], [3], [4]], [[5], [np.nan], [7], [8]]], coords, ("time", "pixel", "channel"))
    with pytest.warns(iv.ConvergenceWarning):
        return iv.retrieve_many(iv.Problem(lambda a: [a], {"a": iv.Flat(1.0)}, iv.GaussianNoise(sd=1)), ys, workers=0)


@pytest.mark.parametrize(
    ("arguments", "means", "counts"),
    [
        ({}, 30 / 7, 7),
        ({"by": "month"}, [20 / 3, 2.5], [3, 4]),
        ({"by": "time.month"}, [20 / 3, 2.5], [3, 4]),
        ({"by": "site"}, [4, 4.5], [3, 4]),
        ({"by": "pixel"}, [3, 2, 5, 6], [2, 1, 2, 2]),
        ({"by": {"lat": 0.1}}, [3, np.nan, np.nan, np.nan, 4], [2, 0, 0, 0, 3]),
        ({"by": {"time": "1D", "lat": [-1, 0, 0.35]}}, [[5, 7], [1, 2.5]], [[1, 1], [1, 2]]),
        ({"by": {"time": ["2025-02-01", "2025-03-01"], "site": None}}, [[2.5, 2.5]], [[2, 2]]),
        ({"by": xr.DataArray([1, 1, 2, 2], dims="pixel")}, [8 / 3, 5.5], [3, 4]),
        ({"by": "site", "where": np.array([[True] * 4, [False] * 4])}, [2.5, 2.5], [2, 2]),
        ({"by": "site", "where": np.zeros((2, 4), bool)}, [np.nan, np.nan], [0, 0]),
    ],
)
def test_groups_by_time_cell_and_label(image, arguments, means, counts):
    found = iv.average(image, "a", **arguments)
    assert_allclose(found.a, means, atol=1e-6)
    np.testing.assert_array_equal(found["count"], counts)
    assert_allclose(found.a_sd, 1 / np.sqrt(np.where(counts, counts, np.nan)), rtol=1e-6)


@given(st.integers(0, 999), st.sampled_from(["h", "D", "7min", "MS"]), st.sampled_from([0.5, 2, 45]))
def test_means_on_a_grid_are_those_of_pandas(seed, period, width):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2025-01-31") + pd.to_timedelta(rng.integers(0, 3000, 40), "min")
    table = pd.DataFrame({"a": rng.normal(size=40), "a_sd": 1.0, "status": 1, "time": times})
    table["lat"] = rng.uniform(-5, 5, 40)
    found = iv.average(table.to_xarray(), "a", {"time": period, "lat": width}).a.to_series().dropna()
    expected = table.groupby([pd.Grouper(key="time", freq=period), (table.lat // width + 0.5) * width]).a.mean()
    assert found.index.tolist() == expected.index.tolist()
    assert_allclose(found, expected)


def test_weights(image):
    found = iv.average(image.isel(time=0), "a", weights=[3, 1, 0, 0])
    assert_allclose([found.a, found.a_sd], [1.25, 10**0.5 / 4], rtol=1e-6)


def test_angles_have_a_circular_mean():
    def direction(angle):
        return np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])

    problem = iv.Problem(direction, {"angle": iv.Periodic(0, 360)}, iv.GaussianNoise(sd=0.01))
    batch = iv.retrieve_many(problem, [direction(350.0), direction(20.0)], workers=0)
    assert iv.average(batch, "angle").angle == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "b"}, "Name one of a"),
        ({"by": "station"}, "time, pixel, lat and site"),
        ({"by": {"lat": "month"}}, "a width"),
        ({"by": {"lat": [1, 0]}}, "must rise"),
        ({"by": {"lat": 1e-13}}, "memory"),
        ({"by": [1, 2, 3]}, "shape"),
        ({"weights": -np.ones((2, 4))}, "from 0 up"),
        ({"systematic": ["a"]}, "smoothing_error"),
    ],
)
def test_what_cannot_be_averaged_is_refused(image, arguments, words):
    with pytest.raises(iv.InputError, match=words):
        iv.average(image, **{"name": "a"} | arguments)


def test_a_mean_of_lognormal_medians_is_not_passed_off_as_the_mean():
    rng = np.random.default_rng(0)
    truth = rng.lognormal(0, 1, 2000)
    problem = iv.Problem(iv.Model(np.log, vectorized=True), iv.LogNormal(1.0, log_sd=1.0), iv.GaussianNoise(sd=0.5))
    ys = np.log(truth) + rng.normal(0, 0.5, len(truth))
    with pytest.warns(iv.ReliabilityWarning, match="too low.*infer_many"):
        medians = iv.average(iv.retrieve_many(problem, ys, workers=0), "x")
    means = iv.average(iv.infer_many(problem, ys, workers=0), "x")
    assert medians.x < truth.mean() - 5 * medians.x_sd and abs(means.x - truth.mean()) < 3 * means.x_sd
