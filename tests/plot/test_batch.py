"""A batch against its time or coordinate, or as a map."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import inversa as iv
from inversa.plot.batches import Bins
from inversa.plot.soundings import Batch
from tests.plot.problems import AWKWARD, axes, drawn, soundings, square


def test_a_few_soundings_are_drawn_singly_without_the_failed():
    ax = iv.plot.batch(soundings(5, failed=[2]), "level", axes())
    assert drawn(ax, "estimate").get_ydata() == approx([0, 0.25, np.nan, 0.75, 1], nan_ok=True)
    assert drawn(ax, "95% interval").get_segments()[1][:, 1] == approx([0.2304, 0.2696], abs=1e-4)
    assert list(drawn(ax, "no answer (1)").get_xdata()) == [np.datetime64("2026-03-01T00:00:02")]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time", "level (ppm)")


def test_many_are_binned():
    ax = iv.plot.batch(soundings(100_000, failed=range(500, 1000)), "level", axes())
    expected = (np.arange(200) + 0.5) / 200
    expected[1] = np.nan
    assert drawn(ax, "median").get_ydata()[::2] == approx(expected, abs=1e-4, nan_ok=True)
    assert ax.get_ylim()[1] < 1.2


def test_a_vector_is_an_image_and_its_element_a_series():
    ax = iv.plot.batch(soundings(5), "t", axes())
    assert ax.collections[0].get_array().data == approx(np.arange(6)[::-1, None] + np.linspace(0, 1, 5))
    assert ax.yaxis_inverted()
    assert drawn(iv.plot.batch(soundings(5), "t[700]", axes()), "estimate").get_ydata() == approx(np.linspace(2, 3, 5))


def test_troubles_and_fit_tests():
    batch = soundings(6000, failed=range(100, 150)).assign(poor_fit=("time", np.arange(6000) < 60))
    ax = iv.plot.troubles(batch, axes())
    assert drawn(ax, "no answer").get_data().values[:3] == approx([0, 0.5, 0])
    assert drawn(ax, "poor fit").get_data().values[:3] == approx([0.6, 0, 0])
    assert list(drawn(iv.plot.fit_tests(batch, axes()), "found").get_data().values) == [250] + [300] * 19


@pytest.mark.parametrize(
    "labels",
    [
        [AWKWARD, "b", "c"],
        [7, 7, 7],
        [3.5, np.nan, 1.0],
        np.array([9, 2, 5], np.uint8),
        np.array(["2026-01-01", "2026-01-02", "NaT"], "datetime64[s]"),
        np.array(["2026-01-01", "2026-01-01", "2026-01-01"], "datetime64[s]"),
        pd.to_timedelta([1, 2, 3], "h"),
    ],
)
def test_any_coordinate(labels):
    batch = soundings(3).assign_coords(time=labels)
    for name in ("t", "level"):
        (ax := iv.plot.batch(batch, name, axes())).figure.draw_without_rendering()
    assert drawn(ax, "estimate").get_ydata() == approx([0, 0.5, 1])


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=40), st.integers(1, 30))
def test_each_sounding_lies_in_its_bin(positions, count):
    bins = Bins(Batch(soundings(len(positions)).assign_coords(time=positions)), axes(), count)
    assert (bins.edges[bins.number] <= positions).all() and (positions <= bins.edges[bins.number + 1]).all()
    assert len(bins.edges) <= count + 1


def test_two_leading_dimensions_give_a_map():
    ys = xr.DataArray(np.array([[4.0, 9], [16, 25], [36, 49]])[..., None], dims=["row", "column", "channel"])
    batch = iv.retrieve_many(square(), ys.assign_coords(row=[30, 20, 10]), workers=0)
    ax = iv.plot.batch(batch, ax=axes())
    assert ax.collections[0].get_array().data == approx(np.array([[6, 7], [4, 5], [2, 3]]), abs=0.01)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column", "row")
    ax = iv.plot.batch(batch, ax=axes(), along="column")
    assert drawn(ax, "estimate").get_xydata() == approx(np.c_[[0, 1, 0, 1, 0, 1], np.arange(2, 8)], abs=0.01)


def rows(count=4, **coords):
    """Soundings that are only counted, with further coordinates as a table's columns give them."""
    batch = soundings(count, failed=[2]).drop_vars("time").rename(time="sounding")
    return batch.assign_coords({name: ("sounding", values) for name, values in coords.items()})


def test_longitude_and_latitude_give_a_map_with_the_troubles_marked():
    batch = rows(Lon=[1.0, 5, 3, 4], latitude=[9.0, 8, 7, 9]).assign(poor_fit=("sounding", [False, True, False, False]))
    ax = iv.plot.batch(batch, "level", axes())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Lon", "latitude")
    assert [drawn(ax, each).get_xydata().tolist() for each in ("poor fit (1)", "no answer")] == [[[5, 8]], [[3, 7]]]


def test_a_map_across_the_date_line_is_in_one_piece():
    ax = iv.plot.batch(rows(lon=[178.0, -179, 179, -177], lat=[9.0, 8, 7, 9]), "level", axes())
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [178, 181, 183]


def test_times_with_a_zone_are_named_as_utc():
    ys = pd.DataFrame([[4.0], [9.0]], pd.date_range("2025-03-01 10:00", periods=2, freq="h", tz="Europe/Paris"))
    assert Batch(iv.retrieve_many(square(), ys, workers=0)).name_of(0) == "2025-03-01 09:00 UTC"


ANGLE = [70.0, 50, 40, 45]


@pytest.mark.parametrize(
    ("coords", "axis", "name"),
    [
        ({"angle": ANGLE, "when": [f"2025-06-21T0{h}:00" for h in range(4)]}, "when", "2025-06-21 01:00"),
        ({"Date": ["30.06.2025", "01.07.2025", "02.07.2025", "03.07.2025"]}, "Date", "2025-07-01"),
        ({"d": ["01/06/2025", "02/06/2025", "03/06/2025", "04/06/2025"]}, "d", "2025-06-02"),
        ({"d": ["06/01/2025", "06/02/2025", "06/03/2025", "06/04/2025"]}, "d", "2025-06-02"),
        ({"time": [f"01/06/2025 0{h}:00" for h in range(4)]}, "time", "01/06/2025 01:00"),
        ({"date": ["2025-06-21"] * 4, "time": ["07:00", "08:00", "09:00", "10:00"]}, "time", "2025-06-21 08:00"),
        ({"time": [f"2025-06-21T0{h}:00+02:00" for h in range(4, 8)]}, "time (UTC)", "2025-06-21 03:00 UTC"),
        ({"angle": ANGLE, "MJD": 60000 + np.arange(4) / 7}, "MJD", "60000.14"),
        ({"angle": ANGLE, "depth": [1.5, 2.5, 7, 9]}, "depth", "2.5"),
        ({"angle": ANGLE, "site": ["1001", "1007", "x", "y"]}, "site", "1007"),
        ({"angle": ANGLE}, "sounding", "1"),
    ],
)
def test_rows_are_drawn_against_and_named_by_what_the_table_has(coords, axis, name):
    assert iv.plot.batch(rows(**coords), "level", axes()).get_xlabel() == axis
    assert Batch(rows(**coords)).name_of(1) == name


def test_the_bars_of_a_positive_posterior_stay_positive():
    batch = rows().assign(reliable=("sounding", [1, 1, 0, 1]), gaussian_ok=("sounding", [1, 0, 0, 1]))
    batch["level"] = ("sounding", np.full(4, 0.052), {"scale": "log"})
    batch["level_sd"] = ("sounding", np.full(4, 0.082))
    ax = iv.plot.batch(batch, "level", axes())
    assert 0 < drawn(ax, "95% interval").get_segments()[0][0, 1] < 0.01
    assert list(drawn(ax, "Gaussian not adequate (1)").get_xdata()) == [1]


def test_an_angle_is_drawn_without_a_jump():
    batch = rows().assign(level=("sounding", [358.0, 1, 0, 3], {"period_lower": 0, "period_upper": 360}))
    assert np.diff(drawn(iv.plot.batch(batch, "level", axes()), "estimate").get_ydata()[[0, 1, 3]]) == approx([3, 2])


def test_an_unknown_name():
    with pytest.raises(iv.InputError, match="Name one of level"):
        iv.plot.batch(soundings(3), "xco2", axes())
