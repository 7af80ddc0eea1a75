"""The dimensions that the soundings of a batch lie along, and where each argument has them."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from ..data import Axis, Form, Labelled, joined, labelled, order
from ..data.files import lazily, open_variables, with_coordinates
from ..display import listed
from ..errors import InputError


@dataclass(frozen=True)
class SoundingGrid:
    """The dimensions that the soundings lie along.

    Attributes:
        sizes: The length of each.
        coords: The coordinates along them, for the results.
        labels: Those that other arguments are matched to, by dimension.
        channel_names: If `ys` names its dimensions, the names of its others.
    """

    sizes: dict[str, int]
    coords: dict[str, Any]
    labels: dict[str, Array | None] = field(default_factory=dict)
    channel_names: list[str | None] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    def place(self, given: Labelled, size: int | None = None) -> Labelled:
        """An argument with the grid's axes first and in the grid's order, or with none of them if all share it.

        Args:
            given: Its axes are found by their names, or else they are its first. A scalar or a single row is shared.
            size: If given, a vector of this length is shared too.
        """
        names, rank = [axis.name for axis in given.axes], len(self.sizes)
        if given.by_name and (
            self.sizes.keys() & set(names) or (self.channel_names is not None and "dim_0" not in names)
        ):
            given = self._by_name(given, names)
        elif given.shape in ((), (size,)):
            return given
        elif given.shape[:rank] == self.shape:
            given = given._replace(lead=rank)
        elif given.shape[0] == 1:
            return given._replace(axes=given.axes[1:], fetch=lambda box: given.fetch((slice(1), *box))[0, ...])
        elif prod(given.shape) == size:
            return given
        else:
            raise InputError(
                f"{given.what} has the shape {given.shape}, but the soundings have the shape {self.shape}. Give it a "
                "row for each sounding, or a single row for all, as in value[None]."
            )
        for at, name in zip(range(given.lead), self.sizes, strict=False):
            given = given.taken(at, order(given.axes[at].labels, self.labels.get(name), given.what))
        return given

    def _by_name(self, given: Labelled, names: list[str | None]) -> Labelled:
        """`place` for named dimensions, which may come in any order and need not include all of the grid's."""
        for axis in given.axes:
            if axis.name in self.sizes and axis.size != (size := self.sizes[axis.name]):
                raise InputError(f"{given.what} has {axis.size} values along {axis.name!r}, but `ys` has {size}.")
        own = [at for at, name in enumerate(names) if name not in self.sizes]
        for at, (name, size) in product(own, self.sizes.items()):
            if names[at] not in (self.channel_names or ()) and name not in names and given.axes[at].size == size > 1:
                raise InputError(
                    f"{given.what} has the dimension {names[at]!r}, which is as long as {name!r} of `ys`. If it is "
                    f"that one, rename it. If not, broadcast it along {name!r} too."
                )
        if len(own) == len(names):
            return given
        lead = [names.index(name) if name in names else Axis(size) for name, size in self.sizes.items()]
        return given.transposed([*lead, *own])._replace(lead=len(lead))


def measurements_in(ys: Any) -> Any:
    """The one variable of a file or a dataset, several files end to end, or anything else as it is."""
    if isinstance(ys, list | tuple) and ys and all(isinstance(path, str | os.PathLike) for path in ys):
        return _concatenated([measurements_in(path) for path in ys])
    if isinstance(ys, str | os.PathLike):
        # xarray closes the file when the last array from it is gone.
        variables = open_variables(Path(ys).expanduser(), ExitStack())
        labelling = {n for v in variables.values() for n in (*v.dims, *v.encoding.get("coordinates", "").split())}
        names = [name for name in variables if name.rpartition("/")[2] not in labelling]
        array = with_coordinates(variables, _only_variable(names))
        # A file that names no dimensions is taken as a NumPy array is.
        usual = [*_default_dimensions(array.ndim - 1 or 1), "dim_0"]
        return array.rename(
            {old: new for old, new in zip(array.dims, usual, strict=False) if str(old).startswith("axis_")}
        )
    return ys[_only_variable(list(ys.data_vars))] if isinstance(ys, xr.Dataset) else ys


def _default_dimensions(count: int) -> list[str]:
    return ["sounding"] if count == 1 else [f"sounding_{i}" for i in range(count)]


def _only_variable(names: list[Any]) -> Any:
    if len(names) != 1:
        raise InputError(
            f"`ys` holds the variables {listed(names) or 'none'}. Give the one with the measurements, "
            "as in xarray.open_dataset(path)[name]."
        )
    return names[0]


def _concatenated(parts: list[xr.DataArray]) -> xr.DataArray:
    first = parts[0]
    if odd := [part for part in parts if set(part.dims) != set(first.dims)]:
        raise InputError(f"The files in `ys` have the dimensions {first.dims} and {odd[0].dims}. Give like files.")
    whole = joined([labelled(part.transpose(*first.dims), "`ys`") for part in parts])
    along = [part.coords.to_dataset().drop_dims(first.dims[1:], errors="ignore") for part in parts]
    coords = dict(first.coords.to_dataset().drop_dims(first.dims[:1], errors="ignore").coords)
    if along[0].sizes:
        coords |= dict(xr.concat(along, first.dims[0], coords="minimal", compat="override").coords)
    return xr.DataArray(lazily(whole, first.dims), coords)


def channel_axes(ys: Labelled, form: Form, rank: int | None = None) -> list[int]:
    """Which axes of `ys` hold a sounding's channels: those with the noise's names, else labels, else length.

    Args:
        ys: The measurements. If they have one axis, each sounding has one channel.
        form: The noise's.
        rank: The number of the model's dimensions, if it is known. An image has two.
    """
    everything = list(range(len(ys.axes)))
    size = prod(form.shape) if form.axes else None
    if len(everything) == 1:
        return []
    if (rank := rank or len(form.axes)) > 1:
        named = [at for at in everything if ys.axes[at].name in {axis.name for axis in form.axes} - {None}]
        return named if len(named) == rank else everything[-rank:]
    if ys.by_name:
        wanted = form.axes[0] if form.axes else Axis(0)
        fitting = [at for at in everything[::-1] if size in (None, ys.axes[at].size)]
        named = [at for name in (wanted.name, "channel") for at in everything if name and ys.axes[at].name == name]
        with_labels = [at for at in fitting if ys.axes[at].coordinate_for(wanted).count_of(wanted) == size]
        if found := named + with_labels + fitting:
            return found[:1]
        if size == 1:
            return []
    return next((everything[at:] for at in everything[:0:-1] if prod(ys.shape[at:]) == size), everything[-1:])


def grid_of(ys: Any, given: Labelled, channels: list[int]) -> tuple[SoundingGrid, Labelled]:
    """The grid that the other axes of `ys` span, and the measurements with those axes first."""
    lead = [at for at in range(len(given.axes)) if at not in channels]
    coords: Any = {}
    if isinstance(ys, xr.DataArray):
        names = [str(ys.dims[at]) for at in lead]
        coords = ys.coords.to_dataset().drop_dims([ys.dims[at] for at in channels], errors="ignore").coords
    elif isinstance(ys, pd.DataFrame | pd.Series):
        names = [given.axes[0].name or "sounding"]
        if isinstance(ys.index, pd.MultiIndex):
            coords = xr.Coordinates.from_pandas_multiindex(ys.index, names[0])
        else:
            coords = xr.Coordinates({names[0]: ys.index.rename(names[0])})
    else:
        names = _default_dimensions(len(lead))
    grid = SoundingGrid(
        {name: given.axes[at].size for name, at in zip(names, lead, strict=True)},
        _storable(coords),
        {name: given.axes[at].labels for name, at in zip(names, lead, strict=True)},
        [given.axes[at].name for at in channels] if given.by_name else None,
    )
    return grid, given.transposed([*lead, *channels])._replace(lead=len(lead))


def _storable(coords: xr.Coordinates) -> dict[str, Any]:
    """Coordinates in the types that files have. A MultiIndex gives its levels, and times with a zone become UTC."""
    plain = {}
    for name, coordinate in coords.items():
        variable = coordinate.variable.to_base_variable()
        if name in coords.dims and isinstance(coordinate.to_index(), pd.MultiIndex):
            continue
        if isinstance(variable.dtype, pd.DatetimeTZDtype):
            times = pd.DatetimeIndex(variable.data).tz_convert(None)
            variable = xr.Variable(variable.dims, times, variable.attrs | {"time_zone": "UTC"})
        elif not isinstance(variable.dtype, np.dtype) or variable.dtype == object:
            values = np.asarray(variable.values)
            variable = xr.Variable(variable.dims, values if _is_cftime(values) else _typed(values), variable.attrs)
        plain[str(name)] = variable
    return plain


def _is_cftime(values: Array) -> bool:
    return bool(values.size) and hasattr(values.flat[0], "calendar")


def _typed(values: Array) -> Array:
    """An array of objects as numbers or dates if they all are, and otherwise as text."""
    kind = pd.api.types.infer_dtype(values.ravel())
    if kind in ("date", "datetime"):
        return values.astype("datetime64[ns]")
    return np.array(values.tolist()) if kind in ("integer", "floating", "boolean") else values.astype(str)
