"""Takes the values, mask, labels and units out of each library's containers. None of the libraries is imported."""

import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..limits import require_memory
from .array import Box, Labelled
from .labels import Axis, as_labels, split_heading
from .missing import Decoder, units_attribute
from .units import quantity_units

_REAL = {float, int, np.float64}
_SCALARS = (float, int, complex, str, bytes, np.generic, type(None))


def labelled(value: Any, what: str) -> Labelled:
    """Any array, table, dict, list or scalar. One that lies in a file or in Dask stays there until it is read."""
    if type(value) is np.ndarray:
        return _from_numpy(value, what)
    if isinstance(value, Labelled):
        return value
    if _is_bare(value):
        return _from_numpy(_as_array(value, what), what)
    if hasattr(value, "dims") and hasattr(value, "encoding") and not isinstance(value, Mapping):
        return _from_xarray(value, what)
    if hasattr(value, "axes") and hasattr(value, "to_numpy"):
        return _from_pandas(value, what)
    if (names := column_names(value)) is not None:
        return stacked([value[name] for name in names], names, what)
    if isinstance(value, list | tuple):
        rows = [labelled(row, what) for row in value]
        if not any(row.axes for row in rows) and not all(row.units for row in rows):
            return stacked(rows, None, what)
        return joined(list(map(_as_row, rows)))
    if hasattr(value, "toarray"):
        require_memory(np.prod(value.shape, dtype=float), f"{what}, made dense,", "Use fewer unknowns.")
        return _from_numpy(value.toarray(), what)
    return _from_array(value, what)


def plain(value: Any) -> Array | None:
    """Real numbers that have no mask, labels or units as an array, which may be the very one given. Else None."""
    kind = type(value)
    if kind is np.ndarray:
        return value if value.dtype.kind in "fiu" else None
    if kind in _REAL or ((kind is list or kind is tuple) and _REAL.issuperset(map(type, value))):
        return np.array(value)
    return None


def column_names(value: Any) -> list[Any] | None:
    """The keys of a dict or an xarray `Dataset`, or the columns of a pandas, polars, Arrow or astropy table."""
    if isinstance(value, Mapping):
        return list(value)
    names = getattr(value, "column_names", None) or getattr(value, "columns", None)
    return None if names is None else list(names)


def is_array(value: Any) -> bool:
    """Whether `labelled` would find values in it, as opposed to an object that only its owner understands."""
    sliceable = hasattr(value, "shape") and not hasattr(value, "toarray")
    return sliceable or isinstance(value, (*_SCALARS, list, tuple, timedelta)) or quantity_units(value) is not None


def joined(parts: Sequence[Labelled]) -> Labelled:
    """Arrays end to end along their first axis, in the order and units of the first."""
    first, units = parts[0], parts[0].units
    if len({part.units is None for part in parts}) > 1:
        raise InputError(f"{first.what} is joined from several, and only some of its parts state units. State all.")
    if any(len(part.axes) != len(first.axes) for part in parts):
        raise _ragged(first.what)
    parts = [part._replace(lead=1).aligned(first.axes[1:]) for part in parts]
    parts = [part if part.units == units else part.in_units(units) for part in parts]
    if any(part.shape[1:] != first.shape[1:] for part in parts):
        raise _ragged(first.what)
    starts = np.cumsum([0, *(part.shape[0] for part in parts)])

    def fetch(box: Box) -> Array:
        start, stop, _ = box[0].indices(starts[-1])
        low, high = np.searchsorted(starts[:-1], [start, max(stop - 1, start)], "right") - 1
        sides = [slice(max(start - starts[i], 0), min(stop, starts[i + 1]) - starts[i]) for i in range(low, high + 1)]
        return np.concatenate([part.fetch((side, *box[1:])) for part, side in zip(parts[low:], sides, strict=False)])

    kind = max((part.kind for part in parts), key=lambda kind: (kind in "cmM", kind == "f"))
    quantity = next((part.quantity for part in parts if part.quantity), None)
    return Labelled(first.what, (Axis(int(starts[-1])), *first.axes[1:]), fetch, kind, units, quantity)


def _as_row(given: Labelled) -> Labelled:
    return given.transposed([Axis(1), *range(len(given.axes))])


def _ragged(what: str) -> InputError:
    return InputError(f"The rows of {what} differ in length. Mark what is missing with NaN.")


def _is_bare(value: Any) -> bool:
    """Whether it is scalars or NumPy arrays in any nesting of lists, so that NumPy can take it with nothing lost."""
    if not isinstance(value, list | tuple):
        return isinstance(value, _SCALARS) or type(value) is np.ndarray
    return all(issubclass(kind, _SCALARS) for kind in set(map(type, value))) or all(map(_is_bare, value))


def _as_array(value: Any, what: str) -> Array:
    try:
        return np.asarray(np.timedelta64(value) if isinstance(value, timedelta) else value)
    except ValueError:
        raise _ragged(what) from None


def _from_numpy(values: Array, what: str) -> Labelled:
    kind = values.dtype.kind
    if kind == "O" and values.ndim and values.size and quantity_units(values.flat[0]):
        return labelled(values.tolist(), what)
    return Labelled(
        what, tuple(map(Axis, values.shape)), lambda box: values[(*box, ...)], kind, "s" if kind == "m" else None
    )


def _bare(value: Any) -> Any:
    """A pint quantity without its units. astropy's lose theirs to `numpy.asarray`."""
    return value.magnitude if hasattr(type(value), "magnitude") else value


def _quantity_maker(value: Any) -> Callable[[Any], Any] | None:
    if quantity_units(value) is None:
        return None
    if _bare(value) is value:
        return partial(operator.mul, value.unit)
    # A pint quantity can be pickled for a worker, and its class cannot.
    return partial(_like, type(value)(1.0, value.units))


def _like(example: Any, values: Any) -> Any:
    return type(example)(values, example.units)


def _filled(part: Any) -> Array:
    """A plain array, with NaN under the mask of NumPy, astropy or Dask."""
    part = _bare(part.compute() if hasattr(part, "dask") else part)
    values, mask = np.asarray(getattr(part, "unmasked", part)), getattr(part, "mask", None)
    if mask is None or not np.any(mask):
        return values
    blanks: dict[str, Any] = {"m": np.timedelta64("NaT"), "M": np.datetime64("NaT"), "U": "", "S": b""}
    return np.where(mask, blanks.get(values.dtype.kind, np.nan), values)


def _from_array(value: Any, what: str) -> Labelled:
    """A masked array, a quantity, astropy's `NDData`, or an array of netCDF4, h5py, Zarr, Dask, JAX or the like."""
    data: Any = _bare(value)
    if hasattr(value, "uncertainty"):
        data = np.ma.array(value.data, mask=False if value.mask is None else value.mask)
    elif isinstance(data, timedelta):
        data = _as_array(data, what)
    elif not isinstance(getattr(data, "dtype", None), np.dtype) or not data.shape:
        # What cannot be sliced as NumPy's arrays can is read at once.
        data = _filled(data[...] if hasattr(data, "attrs") or hasattr(data, "ncattrs") else data)
    # Dask keeps the array that it was made from, which is the only place to find its attributes.
    source = (
        value.dask.get(f"original-{value.name}", value) if hasattr(value, "dask") and _bare(value) is value else value
    )
    netcdf = hasattr(source, "ncattrs")
    attrs = vars(source) if netcdf else dict(getattr(source, "attrs", {}))
    unwritten = getattr(source, "fill_value", getattr(source, "fillvalue", None)) if hasattr(source, "attrs") else None
    decode = Decoder(attrs, data.dtype, unpacked=netcdf and source.scale, unwritten=unwritten, netcdf=netcdf)

    axes = tuple(map(Axis, map(int, data.shape)))
    if axes and (scale := _dimension_scale(source)) is not None:
        coordinate = labelled(scale, what)
        axes = (*axes[:-1], axes[-1]._replace(labels=as_labels(coordinate.read()), units=coordinate.units))  # type: ignore[arg-type]
    kind = data.dtype.kind
    units = quantity_units(value) or ("s" if kind == "m" else units_attribute(attrs))
    return Labelled(what, axes, lambda box: decode(_filled(data[box or ...])), kind, units, _quantity_maker(value))


def _dimension_scale(array: Any) -> Any:
    """The variable that labels the last axis of a netCDF4 or h5py array."""
    if hasattr(array, "ncattrs"):
        dimension = array.get_dims()[-1]
        return None if dimension.name == array.name else dimension.group().variables.get(dimension.name)
    scales = array.dims[array.ndim - 1].values() if hasattr(array, "is_scale") else []
    # netCDF writes a scale of zeros for a dimension without labels.
    return next((scale for scale in scales if "not a netCDF variable" not in str(scale.attrs.get("NAME"))), None)


def _from_xarray(value: Any, what: str) -> Labelled:
    variable, encoding = getattr(value, "variable", value), value.encoding
    # `.data` would load the whole of a variable that lies in a file.
    held = variable._data
    unpacked = "scale_factor" in encoding or "add_offset" in encoding
    attrs = {name: encoding[name] for name in ("scale_factor", "add_offset", "_FillValue") if name in encoding}
    decode = Decoder(
        attrs | value.attrs,
        encoding.get("dtype", variable.dtype) if variable.dtype.kind in "fiu" else float,
        unpacked=unpacked,
        unwritten=encoding.get("fill_value"),
        netcdf="source" in encoding,
    )
    coordinates: dict[Any, list[Axis]] = {name: [] for name in value.dims}
    for name, coordinate in value.coords.variables.items() if variable is not value else ():
        if coordinate.ndim == 1:
            axis = Axis(coordinate.size, str(name), as_labels(coordinate.values), units_attribute(coordinate.attrs))
            coordinates[coordinate.dims[0]].append(axis)
    axes = []
    for name, size in zip(value.dims, value.shape, strict=True):
        unnamed = Axis(size, str(name))
        index = next((axis for axis in coordinates[name] if axis.name == name), unnamed)
        axes.append(index._replace(name=unnamed.name, others=tuple(a for a in coordinates[name] if a is not index)))

    def fetch(box: Box) -> Array:
        return decode(_filled(held[(*box, ...)] if type(held) is np.ndarray else variable[box].data))

    kind = variable.dtype.kind
    units = quantity_units(held) or ("s" if kind == "m" else units_attribute(value.attrs))
    return Labelled(what, tuple(axes), fetch, kind, units, _quantity_maker(held), by_name=True)


def _from_pandas(value: Any, what: str) -> Labelled:
    values = value.to_numpy()
    if values.dtype == object and all(
        kind.kind in "biuf" for kind in (value.dtypes if value.ndim > 1 else [value.dtype])
    ):
        values = value.to_numpy(float, na_value=np.nan)
    axes = tuple(
        Axis(len(index), index.name if isinstance(index.name, str) else None, as_labels(index)) for index in value.axes
    )
    heading = value.name if value.ndim == 1 and isinstance(value.name, str) else ""
    given, decode = _from_numpy(values, what), Decoder(value.attrs, values.dtype, unpacked=False)
    units = given.units or units_attribute(value.attrs) or split_heading(heading)[1]
    return given._replace(axes=axes, units=units, fetch=lambda box: decode(given.fetch(box)))


def stacked(columns: list[Any], names: list[Any] | None, what: str) -> Labelled:
    """Columns or scalars along a last axis. Each keeps its own units."""
    axis = Axis(len(columns), None, None if names is None else as_labels(names))
    if _is_bare(columns):
        given = _from_numpy(np.moveaxis(_as_array(columns, what), 0, -1), what)
        return given._replace(axes=(*given.axes[:-1], axis))
    parts = [labelled(column, what) for column in columns]
    rows = joined([_as_row(part._replace(units=None, quantity=None)) for part in parts])
    given, units = rows.transposed([*range(1, len(rows.axes)), 0]), tuple(part.units for part in parts)
    return given._replace(axes=(*given.axes[:-1], axis), units=units[0] if len(set(units)) == 1 else units)  # type: ignore[arg-type]
