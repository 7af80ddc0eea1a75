"""The measurements and inputs that one or more data files hold for a problem."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Labelled, joined
from ...data.files import lazily
from ...display import listed
from ...errors import InputError
from ...linked.links import Link
from .part import Part, read_part
from .request import Request
from .times import times_named, with_dates
from .variables import open_file


@dataclass
class Contents:
    """The measurements of all the files, with their inputs and other variables.

    Attributes:
        y: The soundings' dimensions come first, and the channels are in the problem's order. It may still be on disk.
        inputs: Each has the soundings' dimensions, and then its own.
        carried: What else the files say of each sounding, to be copied to the results.
        shape: The lengths of the soundings' dimensions.
        notes: What the user should know of how the files were read.
    """

    y: xr.DataArray
    inputs: dict[str, xr.DataArray]
    carried: xr.Dataset
    shape: tuple[int, ...]
    notes: list[str]
    _parts: list[Part]

    def __len__(self) -> int:
        return prod(self.shape)

    def at(self, i: int) -> tuple[xr.DataArray, dict[str, xr.DataArray]]:
        """The measurement and inputs of one sounding, counted through all the soundings' dimensions."""
        index = np.unravel_index(i, self.shape)
        return self.y[index].load(), {name: values[index] for name, values in self.inputs.items()}

    def first_usable(self) -> tuple[xr.DataArray, dict[str, xr.DataArray]]:
        """The first sounding that has a measurement and all its inputs, among the first thousand."""
        for y, inputs in map(self.at, range(min(len(self), 1000))):
            if np.isfinite(y.values).any() and not any(np.any(pd.isna(value.values)) for value in inputs.values()):
                return y, inputs
        return self.at(0)

    def with_times(self, links: Mapping[str, Link]) -> dict[str, Link]:
        """The links, with the values of each one's times if it gives those by name."""
        links = {name: copy.copy(link) for name, link in links.items()}
        for link in links.values():
            if isinstance(link.times, str):
                link.times = times_named(self.carried, link.times)
        return links

    def name(self, i: int) -> str:
        """Where a sounding is: its file, and its place there."""
        for part in self._parts:
            if i < (count := prod(shape := part.y.shape[: part.y.lead])):
                break
            i -= count
        index = [f"{name} {j}" for name, j in zip(part.dims, np.unravel_index(i, shape), strict=True)]
        return ", ".join([part.place, *(index if part.lines is None else [f"line {part.lines[i]}"])])


def read_data(paths: Sequence[Path], request: Request, files: ExitStack) -> Contents:
    """The soundings of some files, one after another. Those that are read as they are needed stay open in `files`."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A data file is named twice. Name each once.")
    parts = [read_part(open_file(path, request.headings, request.sheet, files), request) for path in paths]
    first, dims = parts[0], parts[0].dims
    for part in parts[1:]:
        if _outline(part) != _outline(first):
            raise InputError(
                f"The files are joined along {dims[0]!r}, but {_described(first)}, and {_described(part)}. Give files "
                "that are alike."
            )
    y = _as_array(joined([part.y for part in parts]), dims)
    inputs = {name: _as_array(joined([part.inputs[name] for part in parts]), dims, eager=True) for name in first.inputs}
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return Contents(y, inputs, with_dates(_carried(parts)), y.shape[: len(dims)], notes, parts)


def _outline(part: Part) -> tuple[Any, ...]:
    return part.dims[1:], part.y.shape[1:], part.inputs.keys()


def _described(part: Part) -> str:
    inputs = f"the inputs {listed(list(part.inputs))}" if part.inputs else "no inputs"
    return f"{part.place} has the shape {part.y.shape}, with soundings along {listed(part.dims)}, and {inputs}"


def _as_array(given: Labelled, dims: tuple[str, ...], *, eager: bool = False) -> xr.DataArray:
    names = [*dims, *(str(axis.name) for axis in given.axes[len(dims) :])]
    attrs = {"units": given.units} if isinstance(given.units, str) and given.kind != "m" else {}
    coords = {name: axis.labels for name, axis in zip(names, given.axes, strict=True) if axis.labels is not None}
    return xr.DataArray(xr.Variable(names, given.read(), attrs) if eager else lazily(given, names), coords)


def _carried(parts: list[Part]) -> xr.Dataset:
    """The carried variables of all files, with each sounding's file name. A file that lacks one has gaps there."""
    dims = parts[0].dims
    if len(parts) == 1:
        return xr.Dataset(parts[0].carried)
    # Under other names the dimensions have no indexes, which xarray would align.
    axes = [f"_{at}" for at in range(len(dims))]
    tables = []
    for part in parts:
        renamed = dict(zip(part.dims, axes, strict=True))
        variables = {name: ([renamed[str(d)] for d in v.dims], v.values, v.attrs) for name, v in part.carried.items()}
        name = "data_file" if "file" in variables else "file"
        tables.append(xr.Dataset({name: (axes[0], np.full(part.y.shape[0], part.place, object)), **variables}))
    whole, carried = xr.concat(tables, axes[0], data_vars="all"), {}
    for name in map(str, whole.variables):
        values = whole.variables[name]
        if name in dims[1:]:
            values = values[0] if (values == values[0]).all() else values
        if values.dtype == object:
            values = values.copy(data=np.where(pd.isna(values.data), "", values.data.astype(str)).astype(object))
        own = [dims[axes.index(str(axis))] for axis in values.dims]
        carried[f"data_{name}" if name in dims and own != [name] else name] = own, values.data, values.attrs
    return xr.Dataset(carried)
