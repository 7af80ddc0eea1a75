"""An array with its axes and units, whose values are read only when they are asked for."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .labels import Axis
from .units import conversion

Box = tuple[Any, ...]
"""A slice for each axis."""
Units = str | tuple[str | None, ...] | None
"""One unit for all values, or one for each along the last axis."""

_WHOLE = slice(None)


class Labelled(NamedTuple):
    """A user's array, whatever library it came from. Each method gives a new one, and only `read` reads values.

    Attributes:
        what: Its name in messages.
        fetch: Gives a box of it as a plain array, with NaN where values are missing. That may be a view.
        kind: NumPy's letter for the type of the values.
        quantity: If it was a quantity, a function that gives plain numbers its units again.
        by_name: Whether the names of its axes say what they are, as in xarray, and their order does not.
        lead: How many of its first axes run along the soundings. The others are those of one sounding's value.
    """

    what: str
    axes: tuple[Axis, ...]
    fetch: Callable[[Box], Array]
    kind: str = "f"
    units: Units = None
    quantity: Callable[[Any], Any] | None = None
    by_name: bool = False
    lead: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def own_axes(self) -> tuple[Axis, ...]:
        """The axes of one sounding's value."""
        return self.axes[self.lead :]

    @property
    def own_shape(self) -> tuple[int, ...]:
        return self.shape[self.lead :]

    def read(self, box: Box = ()) -> Array:
        """The values in a box of the first axes, or all."""
        return self.fetch((*box, *[_WHOLE] * (len(self.axes) - len(box))))

    def mapped(self, function: Callable[[Array], Array], **changes: Any) -> "Labelled":
        """With a function applied to whole values of soundings. It may change their shape, if `axes` are given."""
        lead = self.lead
        return self._replace(
            fetch=lambda box: function(self.read(box[:lead]))[(*[_WHOLE] * lead, *box[lead:], ...)], **changes
        )

    def transposed(self, places: Sequence[int | Axis]) -> "Labelled":
        """With these of its axes in this order. It is repeated along any new `Axis` among them."""
        if all(isinstance(place, int) and place == i for i, place in enumerate(places)):
            return self
        old = [place for place in places if isinstance(place, int)]
        new = [i for i, place in enumerate(places) if isinstance(place, Axis)]
        axes = tuple(self.axes[place] if isinstance(place, int) else place for place in places)

        def fetch(box: Box) -> Array:
            sides = [side for i, side in enumerate(box) if i not in new]
            values = self.fetch(tuple(sides[old.index(i)] for i in range(len(old)))).transpose(old)
            shape = [len(range(axis.size)[side]) for axis, side in zip(axes, box, strict=True)]
            return np.broadcast_to(np.expand_dims(values, new), shape) if new else values

        return self._replace(axes=axes, fetch=fetch)

    def taken(self, at: int, index: Array | slice) -> "Labelled":
        """With one axis in another order."""
        if isinstance(index, slice):
            return self

        def fetch(box: Box) -> Array:
            wanted = index[box[at]]
            first, last = (int(wanted.min()), int(wanted.max())) if wanted.size else (0, -1)
            return self.fetch((*box[:at], slice(first, last + 1), *box[at + 1 :])).take(wanted - first, at)

        axis, units = self.axes[at], self.units
        axis = Axis(len(index), axis.name, None if axis.labels is None else axis.labels[index], axis.units)
        if isinstance(units, tuple) and at == len(self.axes) - 1:
            units = tuple(units[i] for i in index.tolist())
        return self._replace(axes=(*self.axes[:at], axis, *self.axes[at + 1 :]), fetch=fetch, units=units)

    def aligned(self, wanted: Sequence[Axis]) -> "Labelled":
        """With its own axes, as many as `wanted`, turned and ordered to match those by their names and labels."""
        given = self
        if len(wanted) > 1:
            turn = max(permutations(range(self.lead, len(self.axes))), key=lambda turn: self._likeness(turn, wanted))
            given = self.transposed([*range(self.lead), *turn])
        for at, axis in enumerate(wanted, self.lead):
            given = given.taken(at, given.axes[at].order_for(axis, self.what))
        return given

    def square(self, wanted: Axis) -> "Labelled":
        """A matrix with its rows and columns in the order of `wanted`. Columns without labels follow the rows."""
        rows, columns = self.own_axes
        by_rows = self.taken(self.lead, rows.order_for(wanted, self.what))
        return by_rows.taken(self.lead + 1, (rows if columns.labels is None else columns).order_for(wanted, self.what))

    def _likeness(self, turn: Sequence[int], wanted: Sequence[Axis]) -> int:
        pairs = [(self.axes[at], axis) for at, axis in zip(turn, wanted, strict=True)]
        return sum(
            (a.name is not None and a.name == b.name) + (b.is_labelled and a.count_of(b) == b.size) for a, b in pairs
        )

    def floats(self) -> "Labelled":
        """As float64."""
        if self.kind in "cmM":
            fault = {
                "c": "it is complex; give the real and imaginary parts as separate elements",
                "m": "it holds durations; state the units to count them in, as in units='s'",
                "M": "it holds dates; subtract a date, and state the units to count in",
            }
            raise InputError(f"{self.what} must be a number or an array of numbers: {fault[self.kind]}.")
        return self._replace(fetch=lambda box: _floats(self.fetch(box), self.what), kind="f")

    def in_units(self, units: Units, *, difference: bool = False, lenient: bool = False) -> "Labelled":
        """Converted, if both it and the problem state units.

        Args:
            units: The problem's.
            difference: Whether it is a spread, for which 1 °C is 1 K.
            lenient: Whether to pass over units that do not fit, unless it is a quantity. Arithmetic in xarray and
                pandas copies the attributes and the name of an operand to its result.
        """
        if units is None or self.units is None:
            return self
        given = (
            self.mapped(lambda values: np.asarray(values / np.timedelta64(1, "s")), kind="f")
            if self.kind == "m"
            else self
        )
        if given.units == units:
            return given
        try:
            pairs = np.broadcast_arrays(np.array(given.units, object), np.array(units, object))
            lines = [conversion(have, want, self.what) for have, want in zip(pairs[0].flat, pairs[1].flat, strict=True)]
        except ValueError:
            if lenient and self.quantity is None:
                return given
            raise
        factor, offset = np.array(lines).T.reshape(2, *pairs[0].shape)
        if (factor == 1).all() and not offset.any():
            return given._replace(units=units)
        given = given if given.kind == "c" else given.floats()
        return given.mapped(lambda values: np.asarray(values * factor + (0.0 if difference else offset)), units=units)


def _floats(values: Array, what: str) -> Array:
    try:
        if values.dtype == object:
            import pandas as pd

            values = np.where(pd.isna(values), np.nan, values)
        return values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a number or an array of numbers: {error}.") from None
