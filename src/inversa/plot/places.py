"""Finds, among the coordinates of a batch, those that say when and where each sounding is."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from ..data.dates import TIME_NAME, has_zone, readings_as_dates
from ..display import rounded

_EAST, _NORTH = (
    re.compile(rf"^({names})(?![a-z])", re.IGNORECASE)
    for names in ("lon|longitude|easting|x", "lat|latitude|northing|y")
)


def axis_of(data: xr.Dataset, dim: str) -> xr.DataArray:
    """What to draw and name the soundings along one dimension by.

    That is the dimension's own labels, unless they only count. Then it is a time, a number that always rises or
    always falls, or a text that differs for each, in that order.
    """
    own = data[dim]
    if not (own.dtype.kind in "iu" and own.size and np.array_equal(own - own[0], np.arange(own.size)) and own[0] <= 1):
        return _as_times(own)
    others = [each.compute() for name, each in data.coords.items() if each.dims == (dim,) and name != dim]
    texts = {str(each.name).lower(): each for each in others if each.dtype.kind in "OU"}
    if {"date", "time"} <= texts.keys():
        others.insert(
            0, texts["time"].copy(data=texts["date"].values.astype(str) + " " + texts["time"].values.astype(str))
        )
    varying = [(_as_times(each), index) for each in others if (index := pd.Index(each.values)).nunique() > 1]
    for wanted in (
        lambda each, index: each.dtype.kind in "mM",
        lambda each, index: TIME_NAME.search(str(each.name)),
        lambda each, index: each.dtype.kind in "iuf" and index.is_unique and _is_monotonic(index),
        lambda each, index: each.dtype.kind in "OU" and index.is_unique,
    ):
        if found := [each for each, index in varying if wanted(each, index)]:
            return found[0]
    return own


def plane_of(data: xr.Dataset, dims: list[str]) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The horizontal and vertical coordinates of a map: longitude and latitude, or else the last two dimensions."""
    numbers = [
        each for each in data.coords.values() if each.dtype.kind in "iuf" and each.dims and {*each.dims} <= {*dims}
    ]
    east, north = ([c for c in numbers if name.match(str(c.name)) and c.min() < c.max()] for name in (_EAST, _NORTH))
    if east and north:
        # Longitude and latitude are preferred to the x and y of a grid.
        return max(east, key=lambda each: len(str(each.name))), max(north, key=lambda each: len(str(each.name)))
    if len(long := [dim for dim in dims if data.sizes[dim] > 1]) < 2:
        return None
    rows, columns = (axis_of(data, dim) for dim in long[-2:])
    return (rows, columns) if is_time(rows) else (columns, rows)


def is_time(coordinate: xr.DataArray) -> bool:
    """Whether it holds times, going by its type or its name."""
    return coordinate.dtype.kind in "mM" or bool(TIME_NAME.search(str(coordinate.name)))


def written(labels: Array, i: int) -> str:
    """One of a coordinate's labels as text, with the digits that tell it from its neighbours."""
    near = labels[max(i - 1, 0) : i + 2]
    if labels.dtype.kind == "M":
        texts = [str(pd.Timestamp(each)) for each in (labels[i], *near)]
        common = next(end for end in (" 00:00:00", ":00", "") if all(text.endswith(end) for text in texts))
        return texts[0].removesuffix(common)
    if labels.dtype.kind == "f":
        gaps = np.abs(near - labels[i])
        return min(f"{labels[i]:.12g}", rounded(labels[i], gaps[gaps > 0].min(initial=np.inf)), key=len)
    return str(pd.Timedelta(labels[i]) if labels.dtype.kind == "m" else labels[i])


def _is_monotonic(index: pd.Index) -> bool:
    return index.is_monotonic_increasing or index.is_monotonic_decreasing


def _as_times(coordinate: xr.DataArray) -> xr.DataArray:
    """Dates that are written as text, as dates. Any other coordinate stays as it is, and so do ambiguous dates."""
    if coordinate.dtype.kind not in "OU":
        zone = coordinate.attrs.get("time_zone")
        return coordinate.assign_attrs(units=zone) if zone else coordinate
    readings = readings_as_dates(coordinate.values)
    # With the day and the month swapped, a series jumps about.
    travel = [np.abs(np.diff(times[~np.isnat(times)])).sum() for times in readings]
    if not readings or (len(readings) == 2 and travel[0] == travel[1]):
        return coordinate
    values, zoned = readings[int(np.argmin(travel))], has_zone(coordinate.values)
    return xr.DataArray(values, dims=coordinate.dims, name=coordinate.name, attrs={"units": "UTC"} if zoned else {})
