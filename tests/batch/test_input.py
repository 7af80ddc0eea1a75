"""However the soundings are held, they give the same results; what is unclear is refused."""

import tracemalloc
from functools import partial

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import inversa as iv
from inversa.batch import soundings
from tests.batch.problems import DECAY, LINEAR, PRIOR, decays

here = partial(iv.retrieve_many, workers=0)
YS, OFFSETS, CHANNELS = decays(12), np.linspace(0, 0.3, 12), list("abcde")
TIMES = pd.date_range("2026-01-01", periods=12, freq="h", name="time")


@pytest.fixture(scope="module")
def expected():
    return [iv.retrieve(DECAY, y, inputs={"offset": offset})["size"].x for y, offset in zip(YS, OFFSETS, strict=True)]


def image():
    coords = {
        "band": CHANNELS,
        "row": [10, 20, 30],
        "lat": (("row", "column"), OFFSETS.reshape(3, 4), {"units": "degrees_north"}),
    }
    ys = xr.DataArray(YS.reshape(3, 4, 5), dims=("row", "column", "band"), coords=coords)
    return xr.Dataset({"radiance": ys, "offset": (("row", "column"), OFFSETS.reshape(3, 4))})


def test_pandas_is_matched_by_label(expected):
    table = pd.DataFrame(YS, TIMES, CHANNELS)[list("edcab")].astype("Float64")
    batch = here(DECAY, table, inputs=pd.DataFrame({"offset": OFFSETS}, TIMES).iloc[::-1])
    np.testing.assert_allclose(batch["size"], expected, rtol=1e-6)
    assert batch.indexes["time"].equals(TIMES)
    assert batch.rate.attrs["units"] == batch.rate_sd.attrs["units"] == "1/s" and batch.rate.attrs["scale"] == "log"


@pytest.mark.parametrize(
    "index",
    [
        TIMES.tz_localize("Europe/Paris"),
        pd.Index([f"s{i}" for i in range(12)], name="id"),
        pd.MultiIndex.from_product([["north", "south"], range(6)], names=["site", "scan"]),
        pd.CategoricalIndex(list("abcdefghijkl")),
        pd.Index(TIMES.date),
        pd.period_range("2026-01", periods=12, freq="M"),
    ],
    ids=["zone", "text", "multi", "categories", "repeated dates", "periods"],
)
def test_any_index_can_be_stored(index, expected, tmp_path):
    batch = here(DECAY, pd.DataFrame(YS, index), inputs={"offset": pd.Series(OFFSETS, index)}, store=tmp_path / "s")
    np.testing.assert_allclose(batch["size"], expected, rtol=1e-6)
    assert batch.coords and set(xr.open_zarr(tmp_path / "s").coords) == set(batch.coords)
    batch.to_netcdf(tmp_path / "batch.nc")


def test_a_list_of_labelled_rows_is_matched_by_label():
    rows = [pd.Series(y, CHANNELS).iloc[::-1] for y in YS]
    for ys in (rows, [dict(row) for row in rows], [xr.DataArray(row) for row in rows]):
        np.testing.assert_array_equal(here(DECAY, ys).cost, here(DECAY, YS).cost)


def test_without_labels_on_the_noise_those_of_ys_order_the_rest():
    problem = iv.Problem(lambda x: pd.Series({"a": x[0], "b": 2 * x[0]}), iv.Flat(1.0), iv.GaussianNoise(sd=1))
    batch = here(problem, pd.DataFrame({"b": [6.0, 2, 4], "a": [3.0, 1, 2]}), noise_sd=pd.Series({"a": 1.0, "b": 2.0}))
    np.testing.assert_allclose([batch.x[:, 0], batch.x_sd[:, 0]], [[3, 1, 2], [0.5**0.5] * 3], rtol=1e-5)


def test_an_image_keeps_its_dimensions_and_coordinates(expected):
    data = image()
    shuffled = data.radiance.transpose("row", "band", "column").isel(band=[4, 2, 0, 1, 3])
    batch = here(DECAY, shuffled, inputs={"offset": data.offset.T.isel(row=[2, 0, 1])})
    assert batch["size"].dims == ("row", "column") and batch.lat.attrs == {"units": "degrees_north"}
    np.testing.assert_allclose(batch["size"].values.ravel(), expected, rtol=1e-6)


def test_an_input_along_one_dimension_of_an_image_is_broadcast():
    ys, by_column = image().radiance, xr.DataArray(OFFSETS[:4], dims="column")
    full = here(DECAY, ys.values, inputs={"offset": np.tile(OFFSETS[:4], (3, 1))})
    assert full["size"].dims == ("sounding_0", "sounding_1")
    np.testing.assert_array_equal(here(DECAY, ys, inputs={"offset": by_column})["size"], full["size"])


@pytest.mark.parametrize("chunks", [None, {"row": 1}])
@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_files_are_read_in_windows(name, chunks, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(soundings, "_WINDOW_BYTES", 250)
    path = tmp_path / name
    image().to_netcdf(path) if name.endswith("nc") else image().chunk(row=1).to_zarr(path, zarr_format=2)
    with xr.open_dataset(path, chunks=chunks) as data:
        batch = here(DECAY, data.radiance, inputs=data[["offset"]])
    np.testing.assert_allclose(batch["size"].values.ravel(), expected, rtol=1e-6)


def test_a_large_file_is_never_whole_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(soundings, "_WINDOW_BYTES", 2**20)
    problem = iv.Problem(
        iv.Model(lambda x: x.repeat(2000, 1), vectorized=True), iv.Gaussian(0, sd=1), iv.GaussianNoise(sd=1)
    )
    xr.DataArray(np.ones((5000, 2000)), dims=("time", "channel")).to_netcdf(tmp_path / "in.nc")
    tracemalloc.start()
    batch = here(problem, tmp_path / "in.nc", store=tmp_path / "out.zarr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(batch.x, 2000 / 2001, rtol=1e-6)
    assert peak < 5000 * 2000 * 8 / 2


def test_masks_and_fill_values_are_missing_channels(tmp_path):
    gaps = YS.copy()
    gaps[2, 1] = np.nan
    xr.DataArray(gaps, name="y").to_netcdf(tmp_path / "in.nc", encoding={"y": {"_FillValue": -999.0}})
    masked = np.ma.masked_equal(np.nan_to_num(gaps, nan=-999.0), -999.0)
    with netCDF4.Dataset(tmp_path / "in.nc") as file:
        for ys in (masked, list(masked), gaps.tolist(), file["y"], zarr.array(gaps)):
            np.testing.assert_allclose(here(DECAY, ys).cost, here(DECAY, gaps).cost, rtol=1e-6)


def test_shared_inputs_may_be_scalars_rows_or_objects():
    problem = LINEAR.replace(forward=lambda x, grid, table, name: table[name] * x[0] + x[1] * grid)
    inputs = {"grid": np.arange(3.0), "table": {"a": 2.0}, "name": "a"}
    batch = here(problem, np.ones((4, 3)), inputs=inputs | {"grid": inputs["grid"][None]})
    np.testing.assert_allclose(batch.x[3], iv.retrieve(problem, np.ones(3), inputs=inputs).x, atol=1e-7)


def test_an_input_by_channel_is_shared_even_by_as_many_soundings():
    ys, offsets = xr.DataArray(YS[:5], dims=("time", "band")), xr.DataArray(OFFSETS[:5], dims="band")
    expected = iv.retrieve(DECAY, YS[0], inputs={"offset": OFFSETS[:5]}).cost
    assert here(DECAY, ys, inputs={"offset": offsets}).cost[0] == pytest.approx(expected)


def test_the_arguments_are_not_changed():
    def greedy(size, rate, offset):
        offset[:] += 1
        return DECAY.forward.function(size, rate)

    ys, offsets = YS.copy(), np.zeros((12, 2))
    ys[0, 0] = np.nan
    here(DECAY.replace(forward=greedy), ys, inputs={"offset": offsets})
    assert np.isnan(ys[0, 0]) and not offsets.any()


def test_no_soundings(tmp_path):
    for store in (None, tmp_path / "s"):
        batch = iv.retrieve_many(DECAY, np.empty((0, 5)), store=store)
        assert batch.area.shape == batch.status.shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ys": YS[0]}, "a row for each sounding"),
        ({"ys": YS.T}, "each of the 5 channels"),
        ({"ys": 3.0}, "use `retrieve`"),
        ({"ys": [[1, 2], [1]]}, "differ in length"),
        ({"ys": np.full((2, 5), "text")}, "array of numbers"),
        ({"ys": "no-such-file.nc"}, "does not open"),
        ({"ys": image()}, "radiance and offset"),
        ({"ys": pd.DataFrame(YS, columns=list("abcdz"))}, "lacks 'e'"),
        ({"ys": image().radiance.rename(row="rate")}, "'rate' twice"),
        ({"ys": image().radiance, "inputs": {"offset": image().offset[:2]}}, "2 values along 'row'"),
        ({"ys": image().radiance, "inputs": {"offset": image().offset.rename(row="r")}}, "'r'"),
        ({"inputs": {"offset": OFFSETS[:11]}}, r"shape \(11,\)"),
        ({"inputs": {"angle": OFFSETS}}, "none of the problem's functions"),
        ({"inputs": [1]}, "must be a dict"),
        ({"noise_sd": -1.0}, "positive"),
        ({"noise_sd": np.ones((12, 4))}, r"\(5,\) is needed"),
        ({"ys": YS[:5], "noise_sd": np.ones(5)}, "along either"),
        ({"start": [1.0, -1.0]}, r"positive under a LogNormal prior, but element \[rate\]"),
        ({"start": {"speed": 1.0}}, "no 'speed'"),
        ({"prior_mean": np.ones((12, 3))}, r"\(2,\) is needed"),
        (
            {"problem": DECAY.replace(prior=PRIOR | {"size": iv.Uniform(0, 4)}), "prior_mean": [1, 1]},
            "'size' is neither",
        ),
        ({"problem": DECAY.replace(noise=iv.PoissonNoise()), "noise_sd": 1.0}, "has none"),
        ({"problem": DECAY.replace(derived={"cost": lambda size: size})}, "'cost' twice"),
        ({"problem": DECAY.replace(derived={"size_sd": lambda size: size})}, "'size_sd' twice"),
        ({"keep": ["kernel"]}, "averaging_kernel"),
        ({"store": "s3://bucket/day.zarr"}, "path of a folder"),
        ({"client": "scheduler:8786"}, "distributed.Client"),
        ({"workers": -1}, "whole number"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(iv.InputError, match=message):
        iv.retrieve_many(**{"problem": DECAY, "ys": YS} | arguments)
