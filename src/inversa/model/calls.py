"""Calls a user's function on many states, and checks what comes back. A state where it raises gives NaN."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..data import Axis, Form, Labelled, labelled, order, plain
from ..data.reordering import Reordering
from ..errors import InputError
from ..problem.binding import Binding, row_of
from ..problem.layout import Layout
from ..problem.linear import dense_jacobian, linear_map
from ..problem.model import require_pair
from .protocol import Failures, Inputs

_FLOAT = np.dtype(float)


class Expected(NamedTuple):
    """The shape of one state's result: (m,) for a prediction, (m, n) for a Jacobian, (m, 1 + n) for `both`."""

    shape: tuple[int, ...]
    form: Form
    state: Layout
    both: bool = False
    reordering: Reordering | None = None

    def jacobian(self) -> "Expected":
        """What to expect of the Jacobian."""
        return Expected((self.shape[0], self.state.size), self.form, self.state)

    def with_jacobian(self) -> "Expected":
        """What to expect of a pair of prediction and Jacobian. They are put side by side."""
        return Expected((self.shape[0], 1 + self.state.size), self.form, self.state, both=True)

    def conform(self, value: Any, what: str, leading: tuple[int, ...] = ()) -> Array:
        """A result as an array of this shape, after any `leading` axis."""
        shape = (*leading, *self.shape)
        if self.both:
            prediction, jacobian = require_pair(value)
            prediction = Expected(self.shape[:1], self.form, self.state).conform(prediction, what, leading)
            jacobian = self.jacobian().conform(jacobian, "The forward model, as its Jacobian,", leading)
            return np.concatenate([prediction[..., None], jacobian], axis=-1)
        values = plain(value)
        if values is not None and (values.shape == shape or _squeezed(values.shape) == _squeezed(shape)):
            return values.astype(float).reshape(shape)
        if self.reordering and not leading and (values := self.reordering(value)) is not None:
            return values
        if isinstance(value, Mapping) and len(self.shape) == 2:
            jacobian = np.zeros(shape)
            for block in self.state:
                if block.name in value:
                    own = Expected((self.shape[0], block.size), self.form, Layout([block]))
                    jacobian[..., block.span] = own.conform(value[block.name], what, leading)
            return jacobian
        if hasattr(value, "matvec"):
            value = dense_jacobian(linear_map(value, what))
        if isinstance(value, tuple) and [getattr(part, "ndim", 0) - len(leading) for part in value] == [1, 2]:
            raise InputError(
                f"{what} returned a pair. If that is (prediction, Jacobian), give Model(f, jacobian=True)."
            )
        if value is None:
            raise InputError(f"{what} returned None where an array of numbers is needed.")
        given = labelled(value, f"What is returned by {what[0].lower()}{what[1:]}")
        if self._fits(given, leading):
            return np.array(self._flat(given, leading)).reshape(shape)
        if all(given.shape) and given.kind == "f" and np.isnan(given.read()).all():
            return np.full(shape, np.nan)
        need = "a row per channel and a column per unknown" if len(self.shape) == 2 else "a value per channel"
        raise InputError(
            f"{what} returned the shape {given.shape} where {(*leading, *self._channels, *self.shape[1:])} is needed: "
            f"{need}{', for each of the states' if leading else ''}."
        )

    @property
    def _channels(self) -> tuple[int, ...]:
        """The shape of the measurement as the user has it."""
        return self.form.shape or self.shape[:1]

    def _fits(self, given: Labelled, leading: tuple[int, ...]) -> bool:
        """Whether it has the measurement's shape, or the flat vector's. For a flat measurement an image will do too."""
        own, columns = _squeezed(given.shape), self.shape[1:]
        shaped, flat = (_squeezed((*leading, *c, *columns)) for c in (self._channels, [prod(self._channels)]))
        if len(self._channels) == 1 and not columns and given.shape[: len(leading)] == leading:
            return prod(own) in (prod(flat), prod((*leading, *self.shape)))
        return own in (shaped, flat, _squeezed((*leading, *self.shape))) or (
            given.by_name and sorted(own) == sorted(shaped)
        )

    def _flat(self, given: Labelled, leading: tuple[int, ...]) -> Array:
        """In the order and units of the measurement, and for the Jacobian by a lone block in those of the block too."""
        form, lead, columns = self.form, len(leading), self.shape[1:]
        last = len(given.axes) - len(columns)
        if last <= lead or (given.shape[:lead], given.shape[last:]) != (leading, columns):
            # Axes of length one were left out or added, so the others are known only by their order.
            given = given.mapped(
                lambda values: values.reshape(*leading, -1, *columns),
                axes=tuple(map(Axis, (*leading, prod(given.shape) // prod((*leading, *columns)), *columns))),
            )
        if not columns:
            return form.flat(given._replace(lead=lead), lenient=True).read()
        given = given._replace(fetch=labelled(given.read(), "").fetch, lead=lead + 1)
        given = given.transposed([*range(lead), len(given.axes) - 1, *range(lead, len(given.axes) - 1)])
        block, *others = self.state
        labels = given.axes[lead].labels
        given = given.taken(lead, order(labels, None if others else self.state.labels_for(labels), given.what))
        known = given.quantity and isinstance(form.units, str) and not others
        units = (f"({form.units})/({block.units})" if block.units else form.units) if known else None
        return form._replace(units=units).flat(given._replace(quantity=None), lenient=True).read().mT


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def call_each(binding: Binding, x: Array, inputs: Inputs, expected: Expected) -> tuple[Array, Failures]:
    """Call a function of one state on each row of x, which it may overwrite."""
    shape = expected.shape
    values, failures = np.empty((len(x), *shape)), {}
    direct = binding.function if binding.plain and not inputs else None
    for i in range(len(x)):
        try:
            value = direct(x[i]) if direct else binding(x[i], row_of(inputs, i) if inputs else inputs)
        except Exception as error:
            value, failures[i] = np.nan, error
        else:
            if type(value) is not np.ndarray or value.shape != shape or value.dtype is not _FLOAT:
                value = expected.conform(value, binding.what)
            if len(x) == 1:
                # A copy in the same order is quicker, and Jacobians are often built transposed.
                return value.copy("K")[None], failures
        values[i] = value
    return values, failures


def call_together(binding: Binding, x: Array, inputs: Inputs, expected: Expected) -> tuple[Array, Failures]:
    """Call a vectorized function once. If it raises, all rows are NaN and the failure is that of row 0."""
    copies = {name: np.repeat(values, len(x) // len(values), axis=0) for name, values in inputs.items()}
    try:
        value = binding(x.copy(), copies)
    except Exception as error:
        return np.full((len(x), *expected.shape), np.nan), {0: error}
    if type(value) is np.ndarray and value.dtype is _FLOAT and value.shape == (len(x), *expected.shape):
        return value.copy(), {}
    return expected.conform(value, binding.what, (len(x),)), {}
