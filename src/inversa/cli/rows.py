"""A batch's results as a row for each sounding: in CSV for spreadsheets, and in JSON lines for programs."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from ..atomic import replacing
from ..batch.reader import FlatBatch
from .data.times import WRITTEN_AS

_VALUES_AT_ONCE = 2**20
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_HEADING = "original_name"


def carrying(results: xr.Dataset, carried: xr.Dataset, tell: Callable[[str], None]) -> xr.Dataset:
    """The results with what the data file says of each sounding, as coordinates with names that netCDF allows."""
    own = {*results.variables, *results.dims} - set(results["status"].dims)
    coords = {}
    for name, variable in carried.variables.items():
        key = legal = re.sub(r"^\W|[/\x00-\x1f\x7f]", "_", str(name)[:60]).rstrip()
        while key in own or key in coords or (key != name and key in carried.variables):
            key = f"data_{key}"
        variable = variable.to_base_variable().copy(deep=False)
        if key != legal:
            tell(f"The results have their own {legal!r}, so that of the data is carried along as {key!r}.")
        elif key != name:
            variable.attrs[_HEADING] = name
        if variable.dtype == object:
            # netCDF would end a text at a NUL, or refuse it.
            variable.values = np.vectorize(_without_nul, [object])(variable.values)
        coords[key] = variable
    return results.assign_coords(coords)


def _without_nul(value: Any) -> Any:
    return value.replace("\0", "") if isinstance(value, str) else value


def write_csv(results: xr.Dataset, path: Path) -> None:
    """A column for each scalar, and for each element of a vector, such as `ozone[12]`."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        for number, part in enumerate(_parts(results)):
            headings, columns = [], []
            for name, values in part.items():
                headings += FlatBatch(results).block(name).elements if values.ndim > 1 else [name]
                columns += [_escaped(column) for column in values.reshape(len(values), -1).T]
            header = False if number else _escaped(np.array(headings, object)).tolist()
            pd.DataFrame(dict(enumerate(columns))).to_csv(stream, header=header, index=False, lineterminator="\r\n")


def write_json(results: xr.Dataset, stream: TextIO) -> None:
    """An object a line, with a list for a vector. What is not finite is null, since JSON has no word for it."""
    for part in _parts(results):
        columns = [np.where(np.isfinite(v), v, None) if v.dtype.kind == "f" else v for v in part.values()]  # type: ignore[call-overload]
        for row in zip(*(column.tolist() for column in columns), strict=True):
            stream.write(json.dumps(dict(zip(part, row, strict=True)), allow_nan=False) + "\n")


def _parts(results: xr.Dataset) -> Iterator[dict[str, Array]]:
    """The results in slices of soundings, each with one leading axis: labels, then scalars and vectors."""
    leading = dict(results["status"].sizes)
    first, *inner = leading
    labels = {d: results[d].variable for d in leading}
    labels |= {name: c.variable for name, c in results.coords.items() if set(c.dims) <= set(leading)}
    variables = labels | {name: v.variable for name, v in results.data_vars.items() if len({*v.dims} - {*leading}) < 2}
    step = max(_VALUES_AT_ONCE * leading[first] // sum(v.size for v in variables.values()), 1)
    for start in range(0, leading[first], step):
        sizes = leading | {first: min(step, leading[first] - start)}
        part = {}
        for name, variable in variables.items():
            piece = variable.to_base_variable().isel({first: slice(start, start + step)}, missing_dims="ignore").load()
            values = piece.set_dims(sizes | dict(piece.sizes)).values
            part[variable.attrs.get(_HEADING, name)] = _plain(
                values.reshape(math.prod(sizes.values()), *values.shape[1 + len(inner) :]), variable.attrs
            )
        yield part


def _plain(values: Array, attrs: dict[Any, Any]) -> Array:
    """Numbers and truth values as they are, times as the data had them or in ISO form, and all else as text."""
    if values.dtype == np.float32:
        return values.astype(str).astype(float)
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind == "M":
        spelling, zone = attrs.get(WRITTEN_AS), "Z" * ("time_zone" in attrs)
        times = pd.DatetimeIndex(values)
        texts = np.array(times.strftime(spelling) if spelling else [t.isoformat() + zone for t in times], object)
        texts[times.isna()] = None
        return texts
    return np.vectorize(str, [object])(values)


def _escaped(column: Array) -> Any:
    """A spreadsheet would run text that looks like a formula. After an apostrophe it stays text."""
    if column.dtype != object:
        return column
    return np.array([f"'{text}" if text and _FORMULA.match(text) else text for text in column], object)
