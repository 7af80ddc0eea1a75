"""Tables and netCDF, HDF5 and Zarr files, all seen as named variables along named dimensions."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import filterfalse, islice, takewhile
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from ...arrays import Array
from ...data import Axis, Labelled, as_labels, labelled, matches, number_in, split_heading, stacked
from ...data.files import decoded, open_variables
from ...display import listed
from ...errors import InputError
from ...tables import DataTable, is_missing, read_table

#: The dimension that a table's columns lie along.
ROW = "row"

# The first bytes of netCDF 3 and of HDF5, which holds netCDF 4. HDF5's may also come later, so endings count too.
_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
_ENDINGS = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".he5")
_FIRST_ROWS = 1000
# Numbers that lose nothing by being read as such, as 007 and 12E3 would.
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+([eE][-+]?\d{1,2})?|[eE][-+]\d{1,2})?", re.ASCII)


class Variable(ABC):
    """A column of a table, or a variable of a file. As text it is its name in messages.

    Attributes:
        path: Its heading, or its name with its `groups`, as in `geolocation/angle`.
        unique_name: A name that no other variable of the file has.
        sizes: Its dimensions, with their lengths.
        numeric: Whether it holds numbers.
    """

    path: str
    name: str
    unique_name: str
    groups: tuple[str, ...] = ()
    sizes: dict[str, int]
    numeric: bool

    @abstractmethod
    def axis(self) -> Axis:
        """A vector's values as the labels of an axis."""

    @abstractmethod
    def values(self) -> Labelled:
        """Its values for use as a measurement or an input, with its units and the names of its dimensions."""

    @abstractmethod
    def stacked_with(self, others: Sequence[Self]) -> Labelled:
        """Its values and those of others like it, along a new last axis."""

    @abstractmethod
    def carried(self) -> xr.Variable:
        """Its values in the form in which they are copied to the results."""

    @abstractmethod
    def picked(self, dimension: str, index: list[int] | slice) -> Self:
        """With only these places along a dimension, if it has that."""

    @abstractmethod
    def where(self, index: dict[Any, int]) -> str:
        """The place of one value, for a message."""

    def scalar_if_constant(self) -> Self:
        """As a scalar, if it is a column that has only one value."""
        return self

    @property
    def size(self) -> int:
        return prod(self.sizes.values())

    @property
    def is_index(self) -> bool:
        """Whether it has the name of its dimension, and so labels that."""
        return list(self.sizes) == [self.name]

    @property
    def is_counter(self) -> bool:
        """Whether it is a vector of 0, 1, 2, ... or 1, 2, 3, ..."""
        if not (self.numeric and len(self.sizes) == 1 and self.size > 1):
            return False
        # The first two rule out most, with no need to read the others.
        parts = (self.picked(next(iter(self.sizes)), index).axis().labels for index in (slice(2), slice(None)))
        return all(values[0] in (0, 1) and (np.diff(values) == 1).all() for values in parts)

    def nearest(self, others: Sequence["Variable"]) -> list["Variable"]:
        """Those of some variables whose groups are closest to its own."""

        def closeness(other: Variable) -> tuple[int, bool]:
            shared = len(list(takewhile(bool, map(str.__eq__, self.groups, other.groups))))
            return shared, shared == len(other.groups)

        closest = max(map(closeness, others), default=None)
        return [other for other in others if closeness(other) == closest]


class TableColumn(Variable):
    """A column of a table, in some of its `rows`. With one row given as a number it is a scalar."""

    def __init__(self, table: DataTable, at: int, rows: Array | int) -> None:
        self._table, self._at, self._rows = table, at, np.atleast_1d(rows)
        self.path = self.name = table.columns[at]
        self.unique_name = f"{self.name or 'column'} {at + 1}"
        self.sizes = {} if isinstance(rows, int) else {ROW: len(rows)}

    def __str__(self) -> str:
        return self._table.heading(self._at)

    @property
    def is_index(self) -> bool:
        return False

    @cached_property
    def texts(self) -> list[str]:
        return self._texts(self._rows)

    def _texts(self, rows: Array) -> list[str]:
        cells = self._table.texts(self._at, _FIRST_ROWS if rows.max() < _FIRST_ROWS else None)
        return [cells[row] for row in rows.tolist()]

    @cached_property
    def numeric(self) -> bool:  # type: ignore[override]
        """Whether at least half of its first values are numbers. All of them must then be."""
        first = [*filterfalse(is_missing, self._texts(self._rows[:_FIRST_ROWS]))]
        filled = first or filterfalse(is_missing, self.texts)
        numbers = [*map(number_in, islice(filled, _FIRST_ROWS))]
        return bool(numbers) and 2 * numbers.count(None) <= len(numbers)

    @cached_property
    def _labels(self) -> Array:
        return np.array([*map(number_in, self.texts)], float) if self.numeric else np.array(self.texts)

    def axis(self) -> Axis:
        name, units = split_heading(self.name)
        return Axis(self.size, name, self._labels, units)

    def values(self) -> Labelled:
        what = f"{self._table.place}, column {self},"
        if not any(self.texts):
            raise InputError(f"{what} is needed, but it is empty.")
        if not self.numeric:
            return _named(labelled(self._shaped(np.array(self.texts)), what), self.sizes)
        whole = all(map(_INTEGER.fullmatch, self.texts))
        values = np.array(self.texts).astype(np.int64) if whole else self._table.numbers([self._at], self._rows)
        return _named(labelled(self._shaped(values), what), self.sizes)._replace(units=split_heading(self.name)[1])

    def stacked_with(self, others: Sequence[Self]) -> Labelled:
        values = self._table.numbers([column._at for column in (self, *others)], self._rows)
        return _named(labelled(values, f"The measurement in {self._table.place}"), [ROW, None])

    def carried(self) -> xr.Variable:
        """As numbers if nothing is lost by that, and otherwise as text."""
        plain = all(map(_INTEGER.fullmatch, self.texts)) or all(
            is_missing(t) or _DECIMAL.fullmatch(t) for t in self.texts
        )
        if plain and self.numeric:
            with suppress(InputError):
                return xr.Variable(tuple(self.sizes), self.values().read())
        return xr.Variable(tuple(self.sizes), self._shaped(np.array(self.texts, object)))

    def _shaped(self, values: Array) -> Array:
        return values.reshape(tuple(self.sizes.values()))

    def picked(self, dimension: str, index: list[int] | slice) -> Self:
        return type(self)(self._table, self._at, self._rows[index])

    def scalar_if_constant(self) -> Self:
        if len(set(self.texts) - {""}) != 1:
            return self
        return type(self)(self._table, self._at, int(self._rows[self.texts.index(max(self.texts))]))

    def where(self, index: dict[Any, int]) -> str:
        return self._table.where(self._rows[index.get(ROW, 0)], self._at)


class StoredVariable(Variable):
    """A variable of a netCDF or HDF5 file or a Zarr store. It stays on disk until it is used."""

    def __init__(self, place: str, path: str, variable: xr.Variable) -> None:
        self._place, self.path, self.unique_name, self._variable = place, path, path, variable
        self.groups, self.name = tuple(path.split("/")[:-1]), path.split("/")[-1]
        self.sizes = {str(name): size for name, size in variable.sizes.items()}
        self.numeric = variable.dtype.kind in "fiuc" and " since " not in str(variable.attrs.get("units"))

    def __str__(self) -> str:
        return repr(self.path)

    def axis(self) -> Axis:
        return Axis(self.size, self.name, as_labels(self.carried().values), self.values().units)  # type: ignore[arg-type]

    def values(self) -> Labelled:
        return labelled(self._variable if self.numeric else self.carried(), f"{self._place}, variable {self},")

    def stacked_with(self, others: Sequence[Self]) -> Labelled:
        if odd := [other for other in others if other.sizes != self.sizes]:
            raise InputError(f"In {self._place}, the channels {self} and {odd[0]} have different dimensions.")
        turned = [each.values().transposed([list(each.sizes).index(name) for name in self.sizes]) for each in others]
        return stacked([self.values(), *turned], None, f"The measurement in {self._place}")

    def carried(self) -> xr.Variable:
        return decoded(self._variable, f"The variable {self} of {self._place}")

    def picked(self, dimension: str, index: list[int] | slice) -> Self:
        return type(self)(self._place, self.path, self._variable.isel({dimension: index}, missing_dims="ignore"))

    def where(self, index: dict[Any, int]) -> str:
        return ", ".join([self._place, f"variable {self}", *(f"{name} {index[name]}" for name in self.sizes)])


def _named(given: Labelled, names: Any) -> Labelled:
    return given._replace(axes=tuple(axis._replace(name=name) for axis, name in zip(given.axes, names, strict=True)))


class DataFile(NamedTuple):
    """A data file.

    Attributes:
        place: Its name in messages.
        kind: "column" or "variable".
        contents: A sentence that lists its `variables`.
        lines: For a table, the line of each row.
    """

    place: str
    kind: str
    variables: list[Variable]
    contents: str
    lines: Array | None = None

    def find(self, names: Sequence[Any]) -> list[list[Variable]]:
        """The variables that match each name, which may be a path."""
        by_path = {f"/{each.path}": [each] for each in self.variables}
        found = matches([each.name for each in self.variables], names)
        return [
            by_path.get(f"/{str(name).lstrip('/')}", [])
            if "/" in str(name) and not places
            else [self.variables[at] for at in places]
            for name, places in zip(names, found, strict=True)
        ]


def open_file(path: Path, headings: list[list[Any]], sheet: str | None, files: ExitStack) -> DataFile:
    """The file at a path, by what it holds. `headings` are sets of names that the header of a table may have."""
    if not (path.is_dir() or path.suffix.lower() in _ENDINGS or _start_of(path).startswith(_SIGNATURES)):
        table = read_table(path, headings, sheet)
        rows = np.arange(len(table.lines))
        columns: list[Variable] = [TableColumn(table, at, rows) for at in range(len(table.columns))]
        return DataFile(table.place, "column", columns, table.contents, table.lines)
    stored = open_variables(path, files).items()
    variables: list[Variable] = [StoredVariable(str(path), name, v) for name, v in stored if v.dtype.kind != "V"]
    shapes = listed([f"{each.path}({', '.join(each.sizes)})" for each in variables], 12)
    return DataFile(str(path), "variable", variables, f"Its variables are {shapes}." if shapes else "It has none.")


def _start_of(path: Path) -> bytes:
    # A pipe can be read only once.
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as stream:
        return stream.read(4)
