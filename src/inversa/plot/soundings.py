"""What the plots and the report of a batch read from its Dataset."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..arrays import Array
from ..batch.reader import FlatBatch
from ..display import listed
from ..errors import InputError
from ..gaussian.quantity import described, interval
from ..gaussian.retrieval import poor_fits
from ..problem.layout import Block
from ..solver.status import Status
from .places import axis_of, plane_of, written
from .style import DENSE, GREY, ORANGE, RED, Style, dots

NO_ANSWER, POOR, NOT_GAUSSIAN = "no answer", "poor fit", "Gaussian not adequate"
FILLED = "filled from its neighbours"
_MARKS: dict[str, Style] = {
    NO_ANSWER: {"marker": "x", "color": RED, "mew": 1.2},
    POOR: {"marker": "o", "mfc": "none", "mec": RED, "mew": 1.4},
    NOT_GAUSSIAN: {"marker": "^", "mfc": "none", "mec": ORANGE, "mew": 1.0},
    FILLED: {"marker": "s", "mfc": "none", "mec": GREY, "mew": 1.0},
}


class Series(NamedTuple):
    """A variable and its sd if it has one, with a row for each sounding. They are NaN where there is no answer."""

    block: Block
    x: Array
    sd: Array | None


class Band(NamedTuple):
    """The median and the ends of the 95% interval, with a row for each sounding."""

    median: Array
    lower: Array
    upper: Array


class Batch(FlatBatch):
    """A batch with the intervals, troubles and coordinates that its plots and its report show."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        if not (self.size and "p_value" in data):
            raise InputError("To be drawn, a batch needs at least one sounding, and its `p_value`.")

    @classmethod
    def of(cls, soundings: Any) -> "Batch":
        """The batch of a Dataset. One that is a batch already keeps what it has worked out."""
        return soundings if isinstance(soundings, cls) else cls(soundings)

    def series(self, name: str) -> Series:
        """A variable, or one element of a quantity such as `ozone[3]`."""
        block, read = self._reader(name)
        return Series(block, read(""), read("_sd"))

    def band(self, name: str) -> Band | None:
        """The median and the 95% interval of each sounding's quantity. None for a variable that has no sd."""
        block, read = self._reader(name)
        x, sd = read(""), read("_sd")
        if sd is None:
            return None
        if self.sampled and block.logarithmic:
            # This is the lognormal distribution that has those moments.
            variance = np.log1p((sd / x) ** 2)
            x = x * np.exp(-variance / 2)
            sd = x * np.sqrt(variance)
        band = Band(x, *interval(x, sd, block.logarithmic, 0.95))
        if (median := read("_median")) is None:
            return band
        # Soundings from format 1 have only their moments.
        return Band(*np.where(np.isnan(median), band, [median, read("_lower"), read("_upper")]))

    def shared_values(self, longest: float = np.inf) -> list[tuple[str, str, str]]:
        """The name, value as text and units of each element that all soundings share, in blocks up to this size."""
        rows = []
        for block in (block for block in self.shared if block.size <= longest):
            texts = described(block, np.ravel(self.data[block.name]), np.ravel(self.data[f"{block.name}_sd"]))
            rows += [(name, text, block.units or "") for name, text in zip(block.elements, texts, strict=True)]
        return rows

    def _reader(self, name: str) -> tuple[Block, Callable[[str], Any]]:
        """The block with this name, and a function that reads `<name><suffix>`, or gives None if there is none."""
        if name in self.numbers:
            variable, block, columns = name, self.block(name), slice(None)
        elif whole := next((each for each in self.quantities if name in each.elements), None):
            variable, columns = whole.name, slice(i := whole.elements.index(name), i + 1)
            period = whole.period and (whole.period[0][columns], whole.period[1][columns])
            block = Block(name, (), whole.units, logarithmic=whole.logarithmic, period=period)
        else:
            raise InputError(f"{name!r} is no scalar or vector of this batch. Name one of {listed(self.numbers, 20)}.")

        def read(suffix: str) -> Array | None:
            if variable + suffix not in self.numbers:
                return None
            values = self.values(variable + suffix).reshape(self.size, -1)
            return np.where(self.answered[:, None], values[:, columns], np.nan)

        return block, read

    @cached_property
    def remarks(self) -> dict[str, Array]:
        """The `troubles`, and the empty soundings that have values all the same."""
        return self.troubles | {FILLED: self.answered & (self.values("status") == Status.FILLED)}

    @cached_property
    def linked(self) -> list[str]:
        """The blocks and parameters that are linked in time."""
        return list(json.loads(self.data.attrs.get("options", "{}")).get("linked", ()))

    @cached_property
    def troubles(self) -> dict[str, Array]:
        """Which soundings have each kind of trouble."""
        # Format 1 has no such variable.
        poor = self.values("poor_fit") == 1 if "poor_fit" in self.data else poor_fits(self.values("p_value"), self.size)
        found = {NO_ANSWER: ~self.answered, POOR: self.answered & poor}
        return found | ({NOT_GAUSSIAN: self.answered & (self.values("gaussian_ok") != 1)} if self.sampled else {})

    def marks(self, block: Block) -> Iterator[tuple[str, Array, Style]]:
        """Each remark on some soundings that concerns this quantity: its legend, which they are, and a style."""
        own = f"{block.name.partition('[')[0]}_gaussian_ok"
        for kind, chosen in self.remarks.items():
            chosen = chosen & (self.values(own) != 1) if kind == NOT_GAUSSIAN and own in self.data else chosen
            if count := int(chosen.sum()):
                style = {"ls": "none", "ms": 1.9 * dots(count)["ms"], "rasterized": count > DENSE, **_MARKS[kind]}
                yield f"{kind} ({count:,})", chosen, style

    @cached_property
    def axes(self) -> list[xr.DataArray]:
        """For each leading dimension, the coordinate to draw and name its soundings by."""
        return [axis_of(self.data, dim) for dim in self.dims]

    @cached_property
    def plane(self) -> tuple[xr.DataArray, xr.DataArray] | None:
        """The two coordinates of a map, if there are any."""
        return plane_of(self.data, self.dims)

    def name_of(self, sounding: int) -> str:
        """A sounding's time or other label, along each leading dimension."""
        texts = [
            written(axis.to_numpy(), i) + " UTC" * (axis.attrs.get("units") == "UTC")
            for axis, i in zip(self.axes, self._place(sounding).values(), strict=True)
        ]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    def reason_of(self, sounding: int) -> str:
        """What the batch recorded of why a sounding has no answer."""
        return str(self.data["reason"][self._place(sounding)].to_numpy()[()]) if "reason" in self.data else ""

    def _place(self, sounding: int) -> dict[str, Any]:
        return dict(zip(self.dims, np.unravel_index(sounding, self.shape), strict=True))


def about_circular_mean(block: Block, values: Array) -> Array:
    """Values (k, size) of a periodic block in the one period about their mean, where quantiles make sense."""
    return block.about_circular_mean(values)[1] if block.period else values
