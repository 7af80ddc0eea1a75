"""What a batch's dataset holds, known before any sounding is retrieved."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array

Columns = dict[str, Array]
"""The values of some soundings by variable, each with a row per sounding."""


class Column(NamedTuple):
    """One variable, with the dimensions that it has for each sounding."""

    dtype: Any
    sizes: dict[str, int]
    attrs: dict[str, Any]

    @property
    def fill(self) -> Any:
        """What a sounding has until it is written."""
        return {"f": np.nan, "O": ""}.get(np.dtype(self.dtype).kind, 0)

    @property
    def nbytes(self) -> int:
        """Its size for one sounding."""
        return np.dtype(self.dtype).itemsize * prod(self.sizes.values())

    def blank(self, count: int) -> Array:
        """Its values for soundings that have none yet."""
        return np.full((count, *self.sizes.values()), self.fill, self.dtype)


@dataclass(frozen=True)
class Schema:
    """The variables of a batch.

    Attributes:
        sizes: The leading dimensions, along which the soundings lie.
        columns: The variables by name.
        coords: The coordinates, as xarray takes them.
        attrs: The dataset's attributes.
    """

    sizes: dict[str, int]
    columns: dict[str, Column]
    coords: dict[str, Any]
    attrs: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def count(self) -> int:
        """The number of soundings."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of one sounding's results."""
        return sum(column.nbytes for column in self.columns.values())
