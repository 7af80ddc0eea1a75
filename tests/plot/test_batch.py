"""A batch along its first dimension."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import inversa as iv
from inversa.plot.batches import Course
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
    batch = soundings(6000, failed=range(100, 150))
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
    course = Course(Batch(soundings(len(positions)).assign_coords(time=positions)), axes(), count)
    assert (course.edges[course.bins] <= positions).all() and (positions <= course.edges[course.bins + 1]).all()
    assert len(course.edges) <= count + 1


def test_the_real_thing_with_two_leading_dimensions():
    ys = xr.DataArray(np.array([[4.0, 9], [16, 25], [36, 49]])[..., None], dims=["row", "column", "channel"])
    ax = iv.plot.batch(iv.retrieve_many(square(), ys, workers=0), ax=axes())
    assert drawn(ax, "estimate").get_xydata() == approx(np.c_[[0, 0, 1, 1, 2, 2], np.arange(2, 8)], abs=0.01)


def test_an_unknown_name():
    with pytest.raises(iv.InputError, match="Name one of level"):
        iv.plot.batch(soundings(3), "xco2", axes())
