"""Each layout of a data file gives the same soundings, in the problem's order of channels."""

from contextlib import ExitStack
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import inversa as iv
from inversa.cli.data import Request, read_data

YS = np.array([[0.5, 1.25, 1.5], [-1, 0.75, np.nan]])


def problem(channels=("a", "b", "c"), forward=lambda x, gain=1.0: gain * x * np.ones(3)):
    return iv.Problem(forward, iv.Gaussian(0.0, sd=1.0), iv.GaussianNoise(sd=1.0, channels=channels))


LABELLED, UNLABELLED = problem(), problem(None)
SPECTRAL = problem({"wavenumber": np.linspace(0.1, 0.3, 3) + 6000})
CURVE = problem(None, lambda x, t, dose=1.0: dose * np.exp(-x * t))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as files:

        def run(content, problem=LABELLED, measurement=None, defaults=(), **fixed):
            path = Path("data.csv" if isinstance(content, str) else "data.nc")
            if isinstance(content, str):
                path.write_text(content)
            elif content is not None:
                content.to_netcdf(path)
            return read_data([path], Request(problem, fixed, measurement, defaults=defaults), files)

        yield run


@pytest.mark.parametrize(
    ("text", "which"),
    [
        ("gain,a,b,c\n1,0.5,1.25,1.5\n2.5,-1,0.75,\n", LABELLED),
        ("Flight 7\n\nC;site;B;GAIN;A\n1,5;x;1,25;1;0,5\n;;;;\n;y;0,75;2,5;-1\n", LABELLED),
        (",gain,6000.3,6000.20,6000.1,6000.4\n0,1,1.5,1.25,0.5,9\n1,2.5,,0.75,-1,9\n", SPECTRAL),
        ("gain;6000,1;6000,2;6000,3\n1;0,5;1,25;1,5\n2,5;-1;0,75;\n", SPECTRAL),
        ("id,y10,gain,y9,y8\n17,1.5,1,1.25,0.5\n4,,2.5,0.75,-1\n", UNLABELLED),
        (",red,green,gain,blue\n0,0.5,1.25,1,1.5\n1,-1,0.75,2.5,\n", UNLABELLED),
    ],
)
def test_a_row_for_each_sounding(read, text, which):
    soundings = read(text, which)
    assert_array_equal(soundings.y, YS)
    assert_array_equal(soundings.inputs["gain"], [1, 2.5])


@pytest.mark.parametrize(
    ("text", "which"),
    [
        ("channel,tb\nc,1.5\nA,0.5\nb,1.25\n", LABELLED),
        ("Title\nvalue;name\n0,5;a\n1,25;b\n\n1,5;c\n9;d\n", LABELLED),
        ("y\n0.5\n1.25\n1.5\n", LABELLED),
        ("nu,signal,error\n6000.0,9,1\n6000.1,0.5,1\n6000.2,1.25,2\n6000.3,1.5,1\n", SPECTRAL),
        ("Latitude;36,6\nWavenumber;L\ncm-1;W\n6000,3;1,5\n6000,2;1,25\n6000,1;0,5\n", SPECTRAL),
        ("6000.1 0.5\n6000.2 1.25\n6000.3 1.5\n", SPECTRAL),
        ("0.5\n1.25\n1.5\n", UNLABELLED),
        ("nm,reading\n400,0.5\n410,1.25\n420,1.5\n", UNLABELLED),
        (",reading\n0,0.5\n1,1.25\n2,1.5\n", UNLABELLED),
    ],
)
def test_one_spectrum_down_a_column(read, text, which):
    assert_array_equal(read(text, which, defaults=["gain"]).y, YS[:1])


@pytest.mark.parametrize("header", ["", "0,1,2\n", "# p,q,r\n"])
def test_bare_rows_as_numpy_and_pandas_write_them(read, header):
    assert_array_equal(read(f"{header}0.5,1.25,1.5\n-1,0.75,nan\n", UNLABELLED).y, YS)


def test_a_bare_column_may_start_with_a_missing_channel(read):
    assert_array_equal(read("nan\n1\n2.5\n", UNLABELLED).y, [[np.nan, 1, 2.5]])


def test_channels_labelled_by_small_numbers_are_not_confused_with_counts(read):
    numbered = problem([1, 2, 3])
    assert_array_equal(read("channel,counts\n1,7\n2,3\n3,1\n", numbered).y, [[7, 3, 1]])
    assert_array_equal(read("3,2,1\n1,2,3\n", numbered).y, [[3, 2, 1]])


def test_inputs_beside_a_spectrum_are_vectors_or_scalars(read):
    soundings = read("patient,t,dose,conc\nP1,1,4,0.5\nP1,2,,1.25\nP1,4,,1.5\n", CURVE, "CONC")
    y, inputs = soundings.at(0)
    assert_array_equal(y, YS[0])
    assert inputs["t"].values.tolist() == [1, 2, 4] and inputs["dose"] == 4
    assert soundings.carried["patient"].values.tolist() == ["P1"]


def test_text_is_an_input_too(read):
    soundings = read("site,a,b,c\nsea,1,2,3\nland,1,2,3\n", problem(forward=lambda x, site, gain: x), gain=2.0)
    assert soundings.at(1)[1] == {"site": "land", "gain": 2.0}


@pytest.mark.parametrize(
    ("text", "which", "message"),
    [
        ("id,a,b\nx,1,2\n", LABELLED, "lacks the channel 'c'"),
        ("p,q,r\n1,2,3\n", LABELLED, "lacks the channel 'a', 'b' and 'c'"),
        ("a,b,c\n1,2,3\n1,inf,3\n", LABELLED, "line 3, column 'b'.*infinite"),
        ("gain,a,b,c\n1,1,2,3\nhigh,1,2,3\n", LABELLED, "line 3, column 'gain': 'high'"),
        ("gain,a,b,c\n,1,2,3\n", LABELLED, "column 'gain'.*empty"),
        ("a,b,c\n1,2,3\n", problem(forward=lambda x, angle: x), "needs the input 'angle'"),
        ("channel,y\na,1\nb,2\n", LABELLED, "lacks the channel 'c'"),
        ("channel,y\na,1\nb,2\nc,3\na,4\n", LABELLED, "'a' more than once"),
        ("channel,y\na,1\nb,?\nc,3\n", LABELLED, "line 3, column 'y'"),
        ("channel,noon,dusk\na,1,2\nb,2,3\nc,3,4\n", LABELLED, "'noon' and 'dusk'.*--measurement"),
        ("wavenumber,signal\n7000.1,1\n7000.2,2\n7000.3,3\n", SPECTRAL, "lacks the channel"),
        ("500,675,870\n0.5,0.4,0.6\n", UNLABELLED, "line 1: this could be a header or a sounding"),
        ("lat,p,q,r\n5,1,2,3\n", UNLABELLED, "Name the channels"),
        ("n,p,q\n1,5,6\n2,7,8\n", UNLABELLED, "Name the channels"),
        ("t,y\n1,0.5\n2,0.25\n", CURVE, "each row, or one spectrum.*--measurement 'y'"),
    ],
)
def test_a_mistake_in_csv_is_named(read, text, which, message):
    with pytest.raises(iv.InputError, match=message) as raised:
        read(text, which)
    assert "data.csv" in str(raised.value)


def dataset(**more):
    variables = {"tb": (("time", "band"), YS), "gain": ("time", [1, 2.5])}
    return xr.Dataset(variables | more, {"band": ["a", "b", "c"], "time": pd.date_range("2025-01-01", periods=2)})


@pytest.mark.parametrize(
    ("data", "which"),
    [
        (dataset(), LABELLED),
        (dataset(), UNLABELLED),
        (dataset().drop_vars("band"), LABELLED),
        (dataset().isel(band=[2, 0, 1]).transpose().rename(gain="Gain"), LABELLED),
        (
            dataset().drop_vars("band").assign(name=("band", [b"C", b"B", b"A"]), tb=(("time", "band"), YS[:, ::-1])),
            LABELLED,
        ),
        (dataset().assign_coords(band=np.float32([6000.1, 6000.2, 6000.3])), SPECTRAL),
        (dataset(width=("band", [1.0, 2.0, 3.0])), LABELLED),
        (dataset().tb.to_dataset("band").assign(gain=dataset().gain), LABELLED),
    ],
)
def test_netcdf_layouts(read, data, which):
    soundings = read(data, which)
    assert_array_equal(soundings.y, YS)
    assert_array_equal(soundings.inputs["gain"], [1, 2.5])
    assert soundings.carried["time"].values[1] == np.datetime64("2025-01-02")


@pytest.mark.parametrize(
    ("kind", "attrs", "stored"),
    [
        ("f4", {"_FillValue": -999.0}, -999.0),
        ("f8", {"missing_value": -1e30}, -1e30),
        ("f4", {}, netCDF4.default_fillvals["f4"]),
        ("f8", {"valid_range": [-5.0, 5.0]}, 77.0),
        ("i2", {"_FillValue": -32768, "scale_factor": 0.25}, -32768),
    ],
)
def test_fill_values_are_missing_channels(read, kind, attrs, stored):
    with netCDF4.Dataset("data.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("n", 2), file.createDimension("channel", 3)
        variable = file.createVariable("y", kind, ("n", "channel"), fill_value=attrs.get("_FillValue"))
        variable.setncatts({name: value for name, value in attrs.items() if name != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:] = np.nan_to_num(YS / attrs.get("scale_factor", 1), nan=stored)
    assert_allclose(read(None).y, YS)


def test_a_single_channel_needs_no_dimension(read):
    data = xr.Dataset({"y": ("time", [9.5, 9.0]), "lat": ("time", [1.0, 2.0])})
    assert_array_equal(read(data, problem(None, lambda x: x**2)).y, [[9.5], [9.0]])


def test_an_image_with_inputs_along_some_of_its_dimensions(read):
    image = xr.Dataset(
        {"y": (("row", "channel", "col"), np.arange(24.0).reshape(2, 3, 4)), "gain": ("col", [1, 2, 3, 4])},
        {"channel": ["c", "b", "a"]},
    )
    soundings = read(image)
    y, inputs = soundings.at(6)
    assert (len(soundings), soundings.name(6), y.values.tolist(), inputs) == (
        8,
        "data.nc, row 1, col 2",
        [22, 18, 14],
        {"gain": 3},
    )


def test_an_input_along_the_channels_is_reordered_with_them(read):
    data = dataset(gain=("band", [10.0, 20.0, 30.0])).isel(band=[2, 0, 1])
    assert read(data).at(1)[1]["gain"].values.tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (dataset(tb_error=dataset().tb), "'tb' and 'tb_error'.*--measurement"),
        (dataset().assign_coords(band=["a", "b", "z"]), "lacks the channel 'c'"),
        (dataset().assign_coords(band=["x", "y", "z"]), "lacks the channel 'a'"),
        (dataset().assign_coords(band=[22.2, 23.8, 31.4]), "lacks the channel 'a'"),
        (dataset().drop_vars("band").isel(band=[0]), "along which dimension"),
        (dataset().isel(time=[]), "no soundings"),
    ],
)
def test_a_mistake_in_netcdf_is_named(read, data, message):
    with pytest.raises(iv.InputError, match=message) as raised:
        read(data)
    assert "data.nc" in str(raised.value)


def test_a_file_that_is_not_netcdf(read):
    Path("data.nc").write_text("a,b,c\n")
    with pytest.raises(iv.InputError, match=r"data\.nc does not open as netCDF"):
        read(None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "2014090612345678"], [7, 2014090612345678]),
        (["36,6", "-2"], [36.6, -2.0]),
        (["007", "12"], ["007", "12"]),
        (["12E3", "1"], ["12E3", "1"]),
        (["+4912345", "1"], ["+4912345", "1"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
    ],
)
def test_codes_stay_text(read, cells, expected):
    assert (
        read("id;a;b;c\n" + "".join(f"{cell};1;2;3\n" for cell in cells), defaults=["gain"]).carried.id.values.tolist()
        == expected
    )


def test_the_first_files_labels_order_the_others_and_their_inputs(tmp_path):
    data, paths = dataset(gain=("band", [10.0, 20.0, 40.0])), [tmp_path / "a.nc", tmp_path / "b.nc"]
    data.to_netcdf(paths[0]), data.isel(band=[2, 0, 1]).to_netcdf(paths[1])
    with ExitStack() as files:
        y, inputs = read_data(paths, Request(UNLABELLED), files).at(2)
    assert (y.values.tolist(), inputs["gain"].values.tolist()) == (YS[0].tolist(), [10, 20, 40])


@pytest.mark.parametrize(("columns", "rows"), [(60, 3), (1, 25_000)], ids=["wide", "long"])
def test_a_named_spectrum_is_found_in_a_table_of_any_size(read, columns, rows):
    labels = 6000 + 0.1 * np.arange(rows, 0, -1)
    table = pd.DataFrame({"nu": labels} | {f"scan{i}": 10 * (labels - 6000) + i for i in range(columns)})
    assert_allclose(read(table.to_csv(index=False), SPECTRAL, measurement="scan0", gain=1.0).y, [[1, 2, 3]])
