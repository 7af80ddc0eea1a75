"""One block or derived quantity of a Gaussian answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..arrays import Array
from ..display import Printable, Summary, Table, plus_minus, rounded
from ..errors import InputError
from ..limits import SMALL_STATE
from ..problem.layout import Block
from .dataset import build_dataset, variables


class BlockResult(Printable):
    """The base of a result for one block or derived quantity."""

    block: Block

    @property
    def units(self) -> str | None:
        return self.block.units

    @property
    def coords(self) -> Array | None:
        return self.block.coords


@dataclass(frozen=True, repr=False, eq=False)
class Quantity(BlockResult):
    """`x` and `sd` are scalars for a scalar quantity, and otherwise in its shape. `cov` is always a matrix."""

    block: Block
    x: Any
    sd: Any
    _cov: Callable[[], Array]
    #: The error of `sd`, which is zero unless the route is matrix-free.
    sd_error: Any = 0.0

    @property
    def cov(self) -> Array:
        return self._cov()

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds probability p."""
        return interval(self.x, self.sd, self.block.logarithmic, p)

    def summary(self) -> Summary:
        rows = zip(*table_rows(self.block, np.ravel(self.x), np.ravel(self.sd)), strict=True)
        return Summary(self.block.name, [Table(["", "estimate", "units"], [[*row, self.units or ""] for row in rows])])

    def to_xarray(self) -> Any:
        """A `Dataset` with the quantity and its sd."""
        return build_dataset([self.block], variables(self.block, self.x, self.sd))


def interval(x: Array, sd: Array, logarithmic: Array | bool, p: float) -> tuple[Array, Array]:
    """The central interval of a Gaussian on the working scale, with its ends mapped exactly."""
    require_probability(p)
    half = ndtri((1 + p) / 2) * sd
    with np.errstate(all="ignore"):
        factor = np.exp(half / x)
        return np.where(logarithmic, x / factor, x - half)[()], np.where(logarithmic, x * factor, x + half)[()]


def require_probability(p: Any) -> None:
    """Raise `InputError` unless an interval can hold this probability."""
    if not (np.ndim(p) == 0 and np.asarray(p).dtype.kind == "f" and 0 < p < 1):
        raise InputError(f"`p` must be a probability between 0 and 1, such as 0.95, but it is {p!r}.")


def table_rows(block: Block, x: Array, sd: Array) -> tuple[list[str], list[str]]:
    """The names and the `described` values of a block's rows in a table. A large block has one row, of ranges."""
    if block.size <= SMALL_STATE:
        return block.elements, described(block, x, sd)
    name = f"{block.name} ({' × '.join(f'{length:,}' for length in block.full_shape)})"
    return [name], [f"{_range(x, '.3g')}, sd {_range(sd, '.2g')}"]


def _range(values: Array, style: str) -> str:
    return " to ".join(dict.fromkeys(f"{end:z{style}}" for end in (values.min(), values.max())))


def described(block: Block, x: Array, sd: Array) -> list[str]:
    """Each element as `x ± sd`, or for a lognormal block with its 95% interval, which is not symmetric."""
    if not block.logarithmic:
        return list(map(plus_minus, x, sd))
    texts = []
    for middle, low, high in zip(x, *interval(x, sd, True, 0.95), strict=True):
        below, above = (middle - low) / 2, (high - middle) / 2
        texts.append(f"{rounded(middle, below)} (95%: {rounded(low, min(below, low))} to {rounded(high, above)})")
    return texts
