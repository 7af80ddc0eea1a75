"""A short way for a model that returns a dict, a Series or a DataArray, with the same labels at every call."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from .containers import labelled, plain
from .form import Form


class _Vector(NamedTuple):
    """The values of a container, its labels as a list or a pandas index, and all else that could affect their order."""

    values: Any
    labels: Any
    details: Any = None

    def labelled_like(self, other: "_Vector") -> bool:
        if type(self.labels) is not type(other.labels) or self.details != other.details:
            return False
        return self.labels == other.labels if isinstance(self.labels, list) else self.labels.equals(other.labels)


class Reordering:
    """Puts labelled vectors in a form's order. Matching labels can cost more than a model, so the last is kept."""

    def __init__(self, form: Form, size: int) -> None:
        self._form, self._shape = form, (size,)
        self._last: tuple[_Vector, Array | None] | None = None

    def __call__(self, value: Any) -> Array | None:
        """The values as a new array, or None if they need more than reordering."""
        form, vector = self._form, _as_vector(value)
        values = None if vector is None else plain(vector.values)
        if vector is None or values is None or values.shape != self._shape or len(form.axes) > 1 or form.complex:
            return None
        if not ((last := self._last) and vector.labelled_like(last[0])):
            given = labelled(value, "What is returned by the forward model")
            places = form.ordered(given._replace(fetch=np.arange(len(values)).__getitem__))
            converted = form.units is not None and places.units not in (None, form.units)
            last = self._last = vector, None if converted else places.read()
        return None if last[1] is None else values[last[1]].astype(float, copy=False)


def _as_vector(value: Any) -> _Vector | None:
    """None for any other container, and for one whose attributes might mark missing values."""
    if type(value) is dict:
        return _Vector(list(value.values()), list(value))
    kind = type(value).__name__
    if kind == "Series" and getattr(value, "attrs", None) == {}:
        return _Vector(value.values, value.index, value.name)
    if kind == "DataArray" and value.ndim == 1 and value.attrs.keys() <= {"units"} and not value.encoding:
        coordinates = value.coords.variables
        if tuple(coordinates) == value.dims:
            (labels,) = coordinates.values()
            return _Vector(value.data, labels.to_index(), (value.dims, str(value.attrs), str(labels.attrs)))
    return None
