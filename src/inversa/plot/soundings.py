"""A batch's Dataset, read as one flat row of soundings."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..local.retrieval import POOR_FIT
from ..local.status import Status
from ..problem.layout import Block

NO_ANSWER, POOR, NOT_GAUSSIAN = "no answer", "poor fit", "Gaussian not adequate"


class Batch:
    """The Dataset of `retrieve_many` or `infer_many`, which may be lazy. Only what is asked for is loaded.

    Attributes:
        dims: The leading dimensions, along which the soundings lie.
        size: The number of soundings.
        sampled: Whether it is from `infer_many`.
    """

    def __init__(self, data: Any) -> None:
        if not (isinstance(data, xr.Dataset) and "status" in data and "p_value" in data):
            raise InputError("A batch is the Dataset of `retrieve_many` or `infer_many`, with `status` and `p_value`.")
        self.data, self.dims, self.size = data, [str(dim) for dim in data["status"].dims], data["status"].size
        self.sampled = "reliable" in data
        if not (self.dims and self.size):
            raise InputError("A batch needs a dimension of soundings, and at least one of them.")

    @cached_property
    def _numbers(self) -> list[str]:
        """The variables that hold a scalar or a vector for each sounding."""
        return [
            str(name)
            for name, each in self.data.data_vars.items()
            if each.dtype.kind in "biuf" and set(self.dims) <= set(each.dims) and each.ndim <= len(self.dims) + 1
        ]

    @cached_property
    def quantities(self) -> list[Block]:
        """The blocks and derived quantities."""
        return [self.block(name) for name in self._numbers if f"{name}_sd" in self._numbers]

    def block(self, name: str) -> Block:
        """The shape, units and coordinates that a variable has for one sounding."""
        if name not in self._numbers:
            raise InputError(f"{name!r} is no scalar or vector of this batch. Name one of {listed(self._numbers, 20)}.")
        variable = self.data[name]
        own = next((str(dim) for dim in variable.dims if dim not in self.dims), None)
        coords = variable[own].to_numpy() if own in variable.coords else None
        shape = (variable.sizes[own],) if own else ()
        return Block(name, shape, variable.attrs.get("units"), coords, own, variable.attrs.get("scale") == "log")

    def values(self, name: str) -> Array:
        """A variable with a row for each sounding."""
        return self.data[name].transpose(*self.dims, ...).to_numpy().reshape(self.size, -1)

    def flat(self, name: str) -> Array:
        """A variable that has one value for each sounding."""
        return self.values(name)[:, 0]

    @cached_property
    def answered(self) -> Array:
        """Which soundings have an answer: a reliable sample, or without sampling a converged retrieval."""
        return self.flat("reliable") == 1 if self.sampled else self.flat("status") == Status.CONVERGED

    @cached_property
    def troubles(self) -> dict[str, Array]:
        """Which soundings have each kind of trouble."""
        found = {NO_ANSWER: ~self.answered, POOR: self.answered & (self.flat("p_value") < POOR_FIT)}
        return found | ({NOT_GAUSSIAN: self.answered & (self.flat("gaussian_ok") != 1)} if self.sampled else {})

    def name_of(self, sounding: int) -> str:
        """A sounding's labels along the leading dimensions."""
        labels = [self.data[dim][i].to_numpy()[()] for dim, i in self._place(sounding).items()]
        texts = [str(pd.Timestamp(each) if isinstance(each, np.datetime64) else each) for each in labels]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    def reason_of(self, sounding: int) -> str:
        """What the batch recorded of why a sounding has no answer."""
        return str(self.data["reason"][self._place(sounding)].to_numpy()[()]) if "reason" in self.data else ""

    def _place(self, sounding: int) -> dict[str, Any]:
        return dict(zip(self.dims, np.unravel_index(sounding, self.data["status"].shape), strict=True))
