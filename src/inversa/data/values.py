"""Checked vectors and matrices from whatever a user gives for an argument."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .array import Labelled
from .containers import is_array, labelled, plain
from .form import Form
from .labels import Axis, as_labels
from .units import quantity_units


def numbers(value: Any, what: str, units: str | None = None, *, difference: bool = False) -> Array:
    """A float64 copy of any array-like, with NaN where it is missing, in `units` if it states its own."""
    if (values := plain(value)) is not None:
        return values.astype(float)
    return np.array(_given(value, what).in_units(units, difference=difference).floats().read())


def vector(
    value: Any, what: str, labels: Array | None = None, size: int | None = None, units: str | None = None
) -> Array:
    """A scalar, or a vector in the order of `labels`, in `units`. With `size` it is always a vector of that length."""
    shape = _given(value, what).shape
    values = Form((Axis(prod(shape) if size is None else size, labels=labels),), units).vector(value, what)
    return values if shape or size is not None else values.reshape(())


def matrix(
    value: Any,
    what: str,
    labels: Array | None = None,
    size: int | None = None,
    *,
    units: str | None = None,
    power: int = 2,
    finite: bool = True,
) -> Array:
    """A square matrix with its rows and columns in the order of `labels`, in `units` to this `power`."""
    given = _given(value, what)
    if given.shape in ((), (1,)):
        given = given.transposed([*[Axis(1)] * (2 - len(given.axes)), *range(len(given.axes))])
    if len(given.axes) != 2 or len(set(given.shape)) > 1 or size not in (None, given.shape[0]):
        shape = "square" if size is None else f"{size} × {size}"
        raise InputError(f"{what} must be a {shape} matrix, but its shape is {given.shape}. For a diagonal, give sds.")
    given = given.square(given.axes[0] if labels is None else Axis(len(labels), labels=labels))
    if units and (given.quantity or given.units != units):
        given = given.in_units(f"({units})**{power}", difference=True)
    values = np.array(given.floats().read())
    require(np.isfinite(values) | (not finite), values, what, "finite", labels)
    return values


def _given(value: Any, what: str) -> Labelled:
    if value is None:
        raise InputError(f"{what} must be a number or an array of numbers: it is None.")
    return labelled(value, what)


def require(good: Array, values: Array, what: str, rule: str, labels: Any = None) -> None:
    """Raise `InputError`, naming the first element of `values` that is not `good`."""
    if good.all():
        return
    index = tuple(np.argwhere(~good)[0])
    names = [str(i if labels is None else labels[i]) for i in index]
    where = f"element [{', '.join(names)}]" if good.size > 1 else "it"
    raise InputError(f"{what} must be {rule}, but {where} is {np.broadcast_to(values, good.shape)[index]:g}.")


def axes_of(value: Any) -> tuple[Axis, ...]:
    """The axes of an array, a table or a dict. Anything else, such as a function or a sparse matrix, has none."""
    if (values := plain(value)) is not None:
        return tuple(map(Axis, values.shape))
    if isinstance(value, Mapping):
        return (Axis(len(value), labels=as_labels(list(value))),)
    return labelled(value, "An argument").axes if is_array(value) else ()


def labels_of(value: Any, axis: int = 0) -> Array | None:
    """The labels along one axis of a pandas or xarray object, or the keys of a dict."""
    axes = axes_of(value)
    return axes[axis].labels if axis < len(axes) else None


def dimension_of(value: Any) -> str | None:
    """The name that a pandas or xarray vector gives its axis, or that an index has."""
    name = getattr(value, "name", None) if hasattr(value, "is_unique") and not hasattr(value, "axes") else None
    name = name if isinstance(name, str) else next((axis.name for axis in axes_of(value)), None)
    return None if name == "dim_0" else name


def axis_of(coords: Any, what: str) -> tuple[Array | None, str | None]:
    """Coordinates and the name of their dimension, from an array or a dict such as `{"height": z}`."""
    if coords is None:
        return None, None
    name = None if isinstance(coords, Mapping) else dimension_of(coords)
    if isinstance(coords, Mapping) and len(coords) == 1:
        ((name, coords),) = coords.items()
    values = np.array(as_labels(labelled(coords, what).read()))
    if values.ndim != 1 or isinstance(coords, Mapping):
        raise InputError(f'{what} must be a vector of labels, or one named vector such as {{"height": z}}.')
    return (np.array([*map(str, values)]) if values.dtype == object else values), name


def units_of(*values: Any) -> str | None:
    """The first units that any of these states, as a quantity or an attribute. They may stand in a dict."""
    for each in (v for value in values for v in (value.values() if isinstance(value, Mapping) else [value])):
        if plain(each) is None and each is not None and is_array(each):
            # The name of a pandas Series may hold units too, but those are only ever converted from.
            is_series = hasattr(each, "is_unique") and hasattr(each, "axes")
            if isinstance(units := labelled(each.rename(None) if is_series else each, "An argument").units, str):
                return units
    return None


def root_units_of(cov: Labelled, power: int = 2) -> str | None:
    """The units of the sds of a covariance that is a quantity, or with a `power` of −2 of a precision."""
    return cov.quantity and quantity_units(cov.quantity(1.0) ** (1 / power))


def axis_units(coords: Any, value: Any) -> str | None:
    """The units of given coordinates, or else of a labelled vector's own. Durations carry theirs in their type."""
    labels, _ = axis_of(coords, "`coords`")
    own = None if labels is None or labels.dtype.kind == "m" else units_of(coords)
    return own or next((axis.units for axis in axes_of(value)), None)


def frozen(values: Array) -> Array:
    """The array, made read-only so that nothing derived from it goes stale."""
    values.flags.writeable = False
    return values
