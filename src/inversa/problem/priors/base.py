"""What all priors share: reading their arguments, and describing their block."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...arrays import Array
from ...data import (
    Axis,
    Form,
    axes_of,
    axis_of,
    axis_units,
    dimension_of,
    frozen,
    is_count,
    labelled,
    labels_of,
    matrix,
    quantity_units,
    require,
    root_units_of,
    text_of_units,
    units_of,
)
from ...errors import InputError
from ...linalg.roots import Root
from ..layout import Block
from ..roots import prior_covariance_root, prior_precision_root
from ..whitening import Whitening, magnitude

# The power of the block's units that each argument is in. Any other argument is a pure number.
_POWERS = {"mean": 1, "median": 1, "start": 1, "lower": 1, "upper": 1, "sd": 1, "cov": 2, "precision": -2}


class Prior:
    """The prior of one block. A new kind sets `whitening`, and for files gives its `kind` and its `arguments`."""

    whitening: Whitening
    shape: tuple[int, ...]
    #: Its name in a saved result, which never changes.
    kind: str
    logarithmic = False
    axes: tuple[Axis, ...] = ()

    def _describe(self, leading: Any, others: Mapping[str, Any], units: Any, coords: Any) -> int:
        """Take the block's shape, labels and units from the arguments, `leading` first. Returns its size."""
        given = {name: value for name, value in others.items() if value is not None}
        self.units = text_of_units(units) or units_of(leading) or _units_of_quantities(given)
        if axes := _field_axes(leading, coords, self._what("coords")):
            self.axes, self.shape = axes, (math.prod(axis.size for axis in axes),)
            self._labels = self.coords = self.dimension = self.coord_units = None
            return self.shape[0]
        shapes = [_shape_of(value, self._what(name))[:1] for name, value in given.items()]
        self.coord_units = axis_units(coords, leading)
        coords, dimension = axis_of(coords, self._what("coords"))
        self.shape = next((shape for shape in shapes if shape), () if coords is None else coords.shape)
        size = self.shape[0] if self.shape else 1
        if size == 0:
            raise InputError(f"{type(self).__name__} has no elements.")
        if coords is not None and len(coords) != size:
            raise InputError(f"{self._what('coords')} has {len(coords)} elements where {size} are needed.")
        sources = [labels_of(leading), coords, *map(labels_of, given.values())]
        self._labels = next((labels for labels in sources if labels is not None), None)
        if self._labels is not None and not is_count(self._labels):
            if len(set(self._labels.tolist())) < len(self._labels):
                raise InputError(f"The labels of {type(self).__name__} repeat. Give each element its own.")
            if coords is None or set(coords.tolist()) == set(self._labels.tolist()):
                coords, _ = axis_of(self._labels, self._what("labels"))
        self.coords, self.dimension = coords, dimension or dimension_of(leading)
        return size

    def _describe_range(self, lower: Any, upper: Any, units: Any, coords: Any) -> tuple[Array, Array]:
        """`_describe` for a prior that is given by two finite bounds. Returns those."""
        size = self._describe(lower, {"lower": lower, "upper": upper}, units, coords)
        return self._bounds(self._finite(lower, "lower", size), self._finite(upper, "upper", size), size)

    def _what(self, argument: str) -> str:
        return f"`{argument}` of the {type(self).__name__} prior"

    def _vector(self, value: Any, argument: str, size: int) -> Array:
        axes = self.axes or (Axis(size, self.dimension, self._labels, self.coord_units),)
        form = Form(axes, self.units if argument in _POWERS else "1")
        return form.vector(value, self._what(argument), difference=argument == "sd", lenient=argument not in _POWERS)

    def _matrix(self, value: Any, argument: str, size: int) -> Any:
        """A covariance or precision in the block's units. One that states none stays as it is."""
        if argument in _POWERS and hasattr(value, "in_units"):
            return value.in_units(self.units, self._what(argument))
        if argument not in _POWERS or units_of(value) is None:
            return value
        return matrix(value, self._what(argument), self._labels, size, units=self.units, power=_POWERS[argument])

    def _finite(self, value: Any, argument: str, size: int) -> Array:
        values = self._vector(value, argument, size)
        require(np.isfinite(values), values, self._what(argument), "finite", self._labels)
        return frozen(values)

    def _bounds(self, lower: Any, upper: Any, size: int) -> tuple[Array, Array]:
        if lower is None and upper is None:
            return frozen(np.full(size, -np.inf)), frozen(np.full(size, np.inf))
        low, high = (
            self._vector(_or_infinite(value, end), name, size)
            for name, value, end in (("lower", lower, -np.inf), ("upper", upper, np.inf))
        )
        rule = "below `upper` (to hold an unknown fixed, give it a Gaussian prior with sd=0)"
        require(low < high, low, self._what("lower"), rule, self._labels)
        return frozen(low), frozen(high)

    def _root(self, size: int, **spread: Any) -> Root | Array:
        """The root of the covariance, from its sd or its matrix, given in that order."""
        (sd_name, sd), (cov_name, cov) = spread.items()
        if cov is not None:
            cov = self._matrix(cov, cov_name, size)
            return prior_covariance_root(cov, f"The covariance {self._what(cov_name)}", self._labels, size)
        values = self._finite(sd, sd_name, size)
        require(values >= 0, values, self._what(sd_name), "zero or positive", self._labels)
        return values

    def _by_precision(self, offset: Array, precision: Any, argument: str, lower: Array, upper: Array) -> Whitening:
        precision = self._matrix(precision, argument, len(offset))
        root, whitened = prior_precision_root(precision, magnitude(offset), self._what(argument), self._labels)
        return Whitening(offset, root, np.zeros(len(whitened)), whitened, lower, upper, bool(whitened.all()))

    def block(self, name: str) -> Block:
        """What a result needs to know of this block."""
        labels = self.units, self.coords, self.dimension
        return Block(name, self.shape, *labels, self.logarithmic, coord_units=self.coord_units, axes=self.axes)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper bounds of the values: x, or log x for a lognormal block."""
        return self.whitening.lower, self.whitening.upper

    def arguments(self) -> dict[str, Any]:
        """The arrays and priors from which a file rebuilds it, by argument. Without any, it keeps the whitening."""
        return {}

    def __repr__(self) -> str:
        lengths = [axis.size for axis in self.axes] or self.shape
        return f"{type(self).__name__}({' × '.join(map(str, lengths)) or 'scalar'})"


def _shape_of(value: Any, what: str) -> tuple[int, ...]:
    """The shape of an argument, without making a sparse or structured matrix dense."""
    return value.shape if hasattr(value, "toarray") else labelled(value, what).shape


def _units_of_quantities(arguments: Mapping[str, Any]) -> str | None:
    """The block's units by the first argument that is a quantity."""
    given = [name for name, value in arguments.items() if name in _POWERS and quantity_units(value)]
    return root_units_of(labelled(arguments[given[0]], given[0]), _POWERS[given[0]]) if given else None


def _field_axes(leading: Any, coords: Any, what: str) -> tuple[Axis, ...]:
    """The axes of a block, from coordinates such as `{"time": t, "lat": lat}` or from its mean. Empty for a vector."""
    if isinstance(coords, Mapping) and len(coords) > 1:
        labels = {
            name: None if isinstance(v, int) else axis_of(v, f"{name!r} in {what}")[0] for name, v in coords.items()
        }
        return tuple(
            Axis(coords[name] if values is None else len(values), str(name), values, units_of(coords[name]))
            for name, values in labels.items()
        )
    own = tuple(axis._replace(others=()) for axis in axes_of(leading))
    if len(own) > 1 and hasattr(leading, "dims"):
        return own
    if sum(axis.size > 1 for axis in own) < 2:
        return ()
    if coords is not None:
        raise InputError(f"{what} must name each of the {len(own)} axes, as in {{'lat': lat, 'lon': lon}}.")
    return tuple(axis._replace(name=None) for axis in own)


def _or_infinite(bound: Any, end: float) -> Any:
    """A bound with infinity in place of None."""
    if isinstance(bound, list | tuple):
        return [end if value is None else value for value in bound]
    return end if bound is None else bound


def require_one(owner: str, **options: Any) -> None:
    """Raise `InputError` unless exactly one of the options is given."""
    if sum(value is not None for value in options.values()) != 1:
        raise InputError(f"{owner} needs exactly one of {', '.join(f'`{name}`' for name in options)}.")
