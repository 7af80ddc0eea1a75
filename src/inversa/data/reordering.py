"""A short way for a model that returns a pandas Series or a dict, whose labels are the same at every call."""

from typing import Any

import numpy as np

from ..arrays import Array
from .containers import labelled, plain
from .form import Form


class Reordering:
    """Puts labelled vectors in a form's order. Matching labels can cost more than a model, so the last is kept."""

    def __init__(self, form: Form, size: int) -> None:
        self._form, self._shape = form, (size,)
        self._last: tuple[Any, Any, Array | None] = (None, None, None)

    def __call__(self, value: Any) -> Array | None:
        """The values as a new array, or None if they need more than reordering."""
        labels: Any
        if type(value) is dict:
            values, name, labels = plain(list(value.values())), None, list(value)
        elif type(value).__name__ == "Series" and getattr(value, "attrs", None) == {}:
            values, name, labels = plain(value.values), value.name, value.index
        else:
            return None
        if values is None or values.shape != self._shape or len(self._form.axes) > 1 or self._form.complex:
            return None
        known, known_name, order = self._last
        same = type(labels) is type(known) and (labels == known if type(value) is dict else labels.equals(known))
        if not (same and name == known_name):
            given = labelled(value, "What is returned by the forward model")
            places = self._form.ordered(given._replace(fetch=np.arange(len(values)).__getitem__))
            order = places.read() if places.units is None else None
            self._last = labels, name, order
        return None if order is None else values[order].astype(float, copy=False)
