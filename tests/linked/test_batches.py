"""Joint batches as they come: bad soundings, dates, several series, stores and workers."""

import os

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from numpy.testing import assert_allclose
from pytest import approx

import inversa as iv
from inversa import Status
from inversa.examples import radiometer_day

pytestmark = pytest.mark.filterwarnings("ignore::inversa.ConvergenceWarning")

T = np.linspace(0, 2, 8)
PRIOR = {"rate": iv.LogNormal(1.0, log_sd=0.4), "offset": iv.Gaussian(0.0, sd=1.0, units="K")}


def decay(rate, offset, fault=0):
    if fault == 1:
        raise OSError("no table")
    if fault == 2:
        os._exit(1)
    return (5 * np.exp(-rate * T) + offset)[: 7 if fault == 3 else 8] * (np.nan if fault == 4 else 1)


PROBLEM = iv.Problem(decay, PRIOR, iv.GaussianNoise(sd=0.05))


def measured(count, seed=0):
    rng = np.random.default_rng(seed)
    return 5 * np.exp(-rng.lognormal(0, 0.4, (count, 1)) * T) + 0.3 + 0.05 * rng.standard_normal((count, 8))


def shared(ys, problem=PROBLEM, **options):
    return iv.retrieve_many(problem, ys, **{"shared": ["offset"], "workers": 0, "progress": False} | options)


def assert_same(batch, other, names=("offset", "rate")):
    for name in names:
        assert (np.abs(batch[name].values - other[name].values) < 0.02 * other[f"{name}_sd"].values).all()
        assert_allclose(batch[f"{name}_sd"], other[f"{name}_sd"], rtol=0.01)


@pytest.mark.parametrize("linked", [False, True])
def test_bad_soundings_are_dropped_with_their_reasons_and_spoil_nothing(linked):
    ys, fault = measured(24), np.r_[1, 3, 4, np.zeros(21, int)]
    ys[3, 2], ys[4], ys[5, 1], ys[6] = np.inf, -999, 1e3, ys[6] + 8 * (T > 1)

    def run(rows):
        links = {"rate": iv.Markov(np.arange(24)[rows], length=0.5)} if linked else None
        return shared(ys[rows], inputs={"fault": fault[rows]}, linked=links)

    batch = run(slice(None))
    assert batch.status.values[:7].tolist() == [*[Status.MODEL_FAILED] * 3, Status.BAD_INPUT, *[Status.OUTLIER] * 3]
    assert "no table" in batch.reason.item(0) and "finite" in batch.reason.item(3) and "worse" in batch.reason.item(4)
    assert batch.rate[:7].isnull().all() and "3 OUTLIER" in batch.summary
    assert_same(batch.isel(sounding=slice(7, None)), run(slice(7, None)))


def test_a_sounding_with_another_offset_is_an_outlier_but_a_wrong_noise_level_makes_none():
    ys = measured(12)
    assert shared(ys, PROBLEM.replace(noise=iv.GaussianNoise(sd=0.001))).converged.all()
    ys[0] += 2
    batch = shared(ys)
    assert batch.status[0] == Status.OUTLIER
    assert_same(batch.isel(sounding=slice(1, None)), shared(ys[1:]))


def test_the_only_soundings_that_see_the_shared_value_are_no_outliers():
    problem = PROBLEM.replace(forward=lambda rate, offset, sees: decay(rate, 0.0) + sees * offset)
    sees = np.arange(30) < 2
    batch = shared(measured(30) - 0.3 + 4.0 * sees[:, None], problem, inputs={"sees": sees})
    assert batch.converged.all() and batch.offset == approx(4.0, abs=0.1)


def test_a_sounding_that_fails_beyond_some_shared_value_does_not_hold_it_back():
    problem = PROBLEM.replace(forward=lambda rate, offset, most: decay(rate, offset, int(offset > most)))
    ys = measured(8)
    batch = shared(ys, problem, inputs={"most": np.r_[0.1, np.full(7, 9.0)]})
    assert batch.status[0] == Status.MODEL_FAILED
    assert_same(batch.isel(sounding=slice(1, None)), shared(ys[1:]))


def test_a_chain_reaches_values_beside_which_the_model_fails():
    x = np.random.default_rng(0).normal(0.3, 0.3, (40, 1)).clip(0.002)
    problem = iv.Problem(np.sqrt, iv.Gaussian(1.0, sd=1.0), iv.GaussianNoise(sd=0.001))
    assert_allclose(
        shared(np.sqrt(x), problem, shared=(), linked={"x": iv.Markov(range(40), length=1)}).x, x, atol=1e-4
    )


def test_a_jump_that_the_link_does_not_expect_is_no_outlier():
    ys = np.where(np.arange(40) > 30, 30.0, 0.0)[:, None] + np.random.default_rng(0).standard_normal((40, 3))
    problem = iv.Problem(lambda x: np.repeat(x, 3), iv.Gaussian(0.0, sd=1.0), iv.GaussianNoise(sd=1.0))
    batch = shared(ys, problem, shared=(), linked={"x": iv.RandomWalk(range(40), sd=0.2)})
    assert batch.converged.all() and batch.poor_fit[31]


def test_a_model_that_always_fails_raises_its_error():
    with pytest.raises(OSError, match="no table"):
        shared(measured(3), inputs={"fault": 1})


def test_a_single_precision_model_and_a_wrong_jacobian_are_noticed():
    ys = measured(6)
    coarse = PROBLEM.replace(forward=lambda rate, offset: decay(rate, offset).astype(np.float32))
    assert_same(shared(ys, coarse), shared(ys))
    wrong = iv.Model(decay, jacobian=lambda rate, offset: np.c_[-5 * T * np.exp(-rate * T), np.full(8, 2.0)])
    batch = shared(ys, PROBLEM.replace(forward=wrong))
    assert (batch.status == Status.WRONG_JACOBIAN).all() and np.isnan(batch.offset)


def test_a_search_that_stops_short_gives_no_values():
    with pytest.warns(iv.ConvergenceWarning):
        batch = shared(measured(4), linked={"rate": iv.Markov(range(4), length=1)}, max_iterations=1)
    assert (batch.status == Status.MAX_ITERATIONS).all() and np.isnan([batch.offset, batch.log_evidence]).all()


def test_it_leaves_a_saddle_of_a_shared_unknown():
    problem = PROBLEM.replace(forward=lambda rate, offset: decay(rate, offset**2))
    assert abs(shared(measured(5), problem).offset) == approx(np.sqrt(0.3), abs=0.03)


def test_a_shared_value_that_nothing_determines_is_named():
    prior = {"own": iv.Flat(1.0), "offset": iv.Flat(1.0), "slope": iv.Flat(1.0)}
    problem = iv.Problem(lambda own, offset, slope: own + offset + slope * T, prior, iv.GaussianNoise(sd=1.0))
    with pytest.raises(iv.UndefinedError, match="determine offset:"):
        shared(measured(5), problem, shared=["offset", "slope"])


@pytest.mark.parametrize("prior", [scipy.stats.gamma(3, scale=0.2), iv.Uniform(0.0, 0.29), iv.Periodic(-3.0, 3.0)])
def test_any_prior_can_be_shared(prior):
    ys, problem = measured(3), PROBLEM.replace(prior={"rate": scipy.stats.gamma(6, scale=0.2), "offset": prior})
    stacked = problem.replace(
        forward=lambda rate, offset: np.concatenate([decay(each, offset) for each in rate]),
        prior=problem.prior | {"rate": scipy.stats.gamma(np.full(3, 6), scale=0.2)},
    )
    dense = iv.retrieve(stacked, ys.ravel())
    assert_same(shared(ys, problem), dense.to_xarray())
    assert float(shared(ys, problem).log_evidence) == approx(dense.log_evidence, abs=0.01)


def test_the_evidence_of_soundings_on_their_own_bounds_is_that_of_each():
    problem = PROBLEM.replace(prior={"rate": iv.Gaussian(1.0, sd=0.4, upper=1.0), "offset": iv.Gaussian(0.3, sd=1e-6)})
    ys = measured(4)
    each = [iv.retrieve(problem, y) for y in ys]
    assert any(result.at_bound[0] for result in each)
    assert float(shared(ys, problem).log_evidence) == approx(sum(result.log_evidence for result in each), abs=0.02)


def test_a_large_batch_takes_few_calls_and_is_its_parts_together():
    calls = []

    def forward(level, offset):
        calls.append(len(level))
        return level[:, None] * T + offset[:, None]

    prior = {"level": iv.Gaussian(0.0, sd=1.0), "offset": iv.Gaussian(0.0, sd=1.0)}
    ys = np.random.default_rng(0).normal(1.0, 1.0, (5000, 8))
    batch = shared(ys, iv.Problem(iv.Model(forward, vectorized=True), prior, iv.GaussianNoise(sd=1.0)))
    # With its level integrated out, a sounding has the covariance 1 + t tᵀ.
    weights = np.linalg.solve(np.eye(8) + np.outer(T, T), np.ones(8))
    precision = 1 + 5000 * weights.sum()
    assert_allclose([batch.offset, batch.offset_sd], [(ys @ weights).sum() / precision, precision**-0.5], rtol=1e-6)
    assert batch.offset.dims == () and sum(calls) < 15 * 5000


def test_dates_repeated_times_and_a_series_for_each_station():
    time = pd.to_datetime(["2024-01-01 02:00", "2024-01-01 00:00", "2024-01-01 00:30", "2024-01-01 02:00"])
    ys = xr.DataArray(measured(8).reshape(4, 2, 8), {"time": ("scan", time)}, ("scan", "station", "channel"))
    problem = PROBLEM.replace(prior=PRIOR | {"offset": iv.Gaussian(0.3, sd=0.0)})
    for dated, plain in (
        (iv.Markov("time", length="90min"), iv.Markov([2, 0, 0.5, 2], length=1.5)),
        (iv.RandomWalk(time.tz_localize("UTC"), sd=0.02, per="4h"), iv.RandomWalk([2, 0, 0.5, 2], sd=0.01)),
    ):
        batch = shared(ys, problem, shared=(), linked={"rate": dated})
        assert_allclose(batch.rate[0], batch.rate[3])
        for i in range(2):
            assert_same(
                batch.isel(station=i), shared(ys.values[:, i], problem, shared=(), linked={"rate": plain}), ["rate"]
            )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["ofset"]}, "'ofset' is no block"),
        ({"linked": {"offset": iv.Markov([0, 1, 2], length=1)}}, "both shared and linked"),
        ({"linked": {"rate": 3.0}}, "dict of links"),
        ({"linked": {"rate": iv.Markov([0, 1], length=1)}}, "a time for each sounding"),
        ({"linked": {"rate": iv.Markov([0, np.nan, 2], length=1)}}, "known for every sounding"),
        ({"linked": {"rate": iv.Markov("time", length=1)}}, "no coordinate"),
        ({"linked": {"rate": iv.Markov([0, 1, 2], length=0)}}, "positive"),
        ({"linked": {"rate": iv.Markov(pd.date_range("2024", periods=3), length=2)}}, "needs a unit"),
        ({"linked": {"rate": iv.RandomWalk([0, 1, 2], sd=-1)}}, "positive"),
        (
            {
                "shared": ["cost"],
                "problem": PROBLEM.replace(
                    forward=lambda rate, cost: T, prior={"rate": PRIOR["rate"], "cost": iv.Flat(1.0)}
                ),
            },
            "name 'cost' twice",
        ),
        ({"prior_mean": {"offset": [0.0, 1.0, 2.0]}}, "differs between soundings"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(iv.InputError, match=message):
        shared(measured(3), **options)


def test_a_store_resumes_is_checked_and_takes_in_a_mended_sounding(tmp_path, monkeypatch):
    monkeypatch.setattr("inversa.batch.joint.fit._CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr("inversa.batch.joint.fit._CHECKPOINT_SHARE", np.inf)
    ys, state = measured(10), {"calls": 0, "most": np.inf, "broken": 0, "gain": 1.0}

    def forward(rate, offset, number):
        state["calls"] += 1
        if state["calls"] > state["most"]:
            raise KeyboardInterrupt
        return state["gain"] * decay(rate, offset, int(number == state["broken"]))

    def run(store=tmp_path / "s", length=2.0, **changes):
        state.update({"calls": 0, "most": np.inf} | changes)
        links = {"rate": iv.Markov(np.arange(10), length=length)}
        return shared(ys, PROBLEM.replace(forward=forward), inputs={"number": np.arange(10)}, linked=links, store=store)

    whole, calls = run(store=None), state["calls"]
    with pytest.raises(KeyboardInterrupt):
        run(most=0.75 * calls)
    assert_same(run().isel(sounding=slice(1, None)), whole.isel(sounding=slice(1, None)))
    assert state["calls"] < 0.8 * calls
    mended = run(broken=-1)
    assert mended.converged.all() and xr.open_dataset(tmp_path / "s", engine="zarr").offset.units == "K"
    assert_same(mended, run(store=None))
    assert run().equals(mended) and state["calls"] <= 20
    for changes in ({"length": 3.0}, {"gain": 1.1}):
        with pytest.raises(iv.StoreMismatchError):
            run(**changes)


def test_worker_processes_give_the_same_and_survive_a_crash():
    ys = measured(6)
    batch = shared(ys, inputs={"fault": np.r_[2, np.zeros(5, int)]}, workers=1)
    assert batch.status[0] == Status.WORKER_DIED
    assert_same(batch.isel(sounding=slice(1, None)), shared(ys[1:]))


def test_a_dask_cluster_gives_the_same():
    from distributed import Client

    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        assert_same(shared(measured(6), workers=None, client=client), shared(measured(6)))


@pytest.mark.filterwarnings("ignore:The joint mode is biased")
def test_the_day_of_radiometer_soundings():
    ys, truth = radiometer_day.simulate(24)
    day = radiometer_day.retrieve_day(ys, workers=0)
    assert abs(day.offset - radiometer_day.OFFSET) < 3 * day.offset_sd < 0.3
    assert np.flatnonzero(~day.converged).tolist() == [10, 16]
    assert day.status.values[[10, 16]].tolist() == [Status.FILLED, Status.OUTLIER]
    assert day.cloud[10].isnull() and day.water_column_sd[10] > 3 * day.water_column_sd[9]
    assert 0.7 < ((day.temperature - truth.temperature) / day.temperature_sd).std() < 1.3


def test_the_report_has_the_shared_values_and_marks_what_is_filled(tmp_path):
    ys, prior = measured(5), PRIOR | {"offset": iv.Gaussian(np.zeros(8), sd=0.2, units="K")}
    ys[2] = np.nan
    batch = shared(ys, PROBLEM.replace(prior=prior), linked={"rate": iv.Markov(range(5), length=1)})
    iv.write_report(tmp_path / "report.html", batch)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "5 of 5 soundings have an answer" in text and "neighbours alone for 1 sounding: 2" in text
    assert "share offset" in text and "offset[7]" in text and "linked in time by rate" in text
    assert_allclose(iv.plot.batch(batch, "offset").lines[0].get_ydata(), batch.offset)
