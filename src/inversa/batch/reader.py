"""Reads a batch's Dataset as one flat row of soundings, whatever dimensions they lie along."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Array
from ..errors import InputError
from ..gaussian.dataset import units_in
from ..problem.layout import Block
from ..solver.status import has_answer


class FlatBatch:
    """The Dataset of `retrieve_many` or `infer_many`, which may be lazy. Only what is asked for is loaded.

    Attributes:
        dims: The leading dimensions, along which the soundings lie.
        size: The number of soundings.
        sampled: Whether it is from `infer_many`.
    """

    def __init__(self, data: Any) -> None:
        if not (isinstance(data, xr.Dataset) and "status" in data and data["status"].ndim):
            raise InputError("A batch is the Dataset of `retrieve_many` or `infer_many`, with `status` by sounding.")
        self.data, self.dims, self.size = data, [str(dim) for dim in data["status"].dims], data["status"].size
        self.shape, self.sampled = data["status"].shape, "reliable" in data

    def values(self, name: str, *first: str) -> Array:
        """A variable with a row for each sounding. Of its other dimensions, those named `first` come first."""
        values = self.data[name].variable.transpose(*self.dims, *first, ...).values
        return values.reshape(self.size, *values.shape[len(self.dims) :])

    @cached_property
    def answered(self) -> Array:
        """Which soundings have an answer."""
        return has_answer(self.values("status"), self.values("reliable") if self.sampled else None)

    @cached_property
    def numbers(self) -> list[str]:
        """The variables that hold a scalar or a vector for each sounding."""
        return [
            str(name)
            for name, each in self.data.data_vars.items()
            if each.dtype.kind in "biuf" and set(self.dims) <= set(each.dims) and each.ndim <= len(self.dims) + 1
        ]

    @cached_property
    def quantities(self) -> list[Block]:
        """The blocks and derived quantities that have a value for each sounding."""
        return [self.block(name) for name in self.numbers if f"{name}_sd" in self.numbers]

    @cached_property
    def shared(self) -> list[Block]:
        """The blocks that have one value for the whole batch."""
        apart = [str(name) for name, each in self.data.data_vars.items() if not {*self.dims} & {*each.dims}]
        return [self.block(name) for name in apart if f"{name}_sd" in apart and self.data[name].ndim < 2]

    def block(self, name: str) -> Block:
        """The shape, labels, units and scale of a scalar or vector variable."""
        variable = self.data[name]
        attrs, own = variable.attrs, next((str(dim) for dim in variable.dims if dim not in self.dims), None)
        ends = [np.ravel(attrs[end]) for end in ("period_lower", "period_upper") if end in attrs]
        return Block(
            name,
            (variable.sizes[own],) if own else (),
            units_in(attrs),
            variable[own].to_numpy() if own in variable.coords else None,
            own,
            logarithmic=attrs.get("scale") == "log",
            coord_units=units_in(variable[own].attrs) if own else None,
            period=(ends[0], ends[1]) if ends else None,
        )
