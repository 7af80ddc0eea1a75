"""`average`: means over groups of soundings, with the error that they have in common kept apart.

The error of sounding i is its own independent part plus Σₖ eᵢₖ bₖ, where each b is one standard normal for all
soundings. In a mean with weights w, the variances of the first add up as Σ wᵢ² σᵢ², which falls with their number. That
of the second is Σₖ (Σ wᵢ eᵢₖ)², which does not.
"""

import warnings
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ..arrays import Array
from ..display import listed, times
from ..errors import InputError, ReliabilityWarning, UndefinedError
from ..gaussian.dataset import build_dataset
from ..limits import require_memory
from ..linked.errors import MOST_BIAS, linked_variance, warn_of_bias
from ..problem.layout import Block, shortest
from .groupings import Grouping, along_soundings, groupings
from .reader import FlatBatch

_PARTS = {
    "sd": "standard deviation of the error",
    "random_sd": "part of the error that is independent between soundings, and averages down,",
    "linked_sd": "part of the error that is correlated in time",
    "systematic_sd": "part of the error that all soundings have in common, which does not average down,",
}


def average(
    batch: xr.Dataset,
    name: str,
    by: Any = None,
    *,
    where: Any = None,
    weights: Any = None,
    systematic: Iterable[str] | None = None,
) -> xr.Dataset:
    """The mean of a quantity in each group of soundings, with an error that counts what they have in common.

    Args:
        batch: From `retrieve_many` or `infer_many`, or from their store. Soundings without an answer are left out.
        name: A block or derived quantity.
        by: What the groups are. By default all soundings are one. It can be a period such as `"month"` or `"10min"`; a
            coordinate, such as `"station"` or `"time.season"`, or a list of them; an array of labels; or a dict of
            bins by coordinate, each a period, a width or rising edges, such as `{"time": "month", "lat": 5}`.
        where: Which soundings to use, such as `~batch.poor_fit`. By default, all.
        weights: Of the soundings, as an array or a name. By default they are equal.
        systematic: The parameters whose error is the same in all soundings. By default, all of them. It may also name
            blocks whose prior is off by the same amount in all, if the batch has kept `"smoothing_error"`. What is
            `shared` always counts.

    Returns:
        `<name>`, the mean, and `<name>_sd`, its error. That is `<name>_random_sd`, `<name>_systematic_sd` and for a
        `linked` batch `<name>_linked_sd`, in quadrature. `count` and `poor_fits` are numbers of soundings.
    """
    flat = FlatBatch(batch)
    block, found = _quantity(flat, name), groupings(batch, by)
    count = prod(len(grouping.labels) for grouping in found)
    require_memory(8 * count * block.size, f"The means of {count:,} groups", "Give fewer or wider bins.")
    x, sd = _read(flat, block, ""), _read(flat, block, "_sd")
    groups = _Groups(found, _weights(flat, where, weights), np.isfinite(x))

    common = groups.weighted(_common_errors(flat, block, systematic))
    linked = groups.weighted(_read(flat, block, "_linked_error"))
    own = (_squared(groups.weighted(sd)) - _squared(common) - _squared(linked)).clip(0)
    variances = {"random_sd": groups.total(own), "systematic_sd": _squared(groups.total(common))}
    if linked.shape[2]:
        nodes = flat.values("link_index")[groups.rows].astype(int)
        variances["linked_sd"] = linked_variance(nodes, batch["link_correlation"].values, linked, groups.of_row, count)
    sds = {part: np.sqrt(variance) for part, variance in ({"sd": sum(variances.values())} | variances).items()}
    warn_of_bias(batch, stacklevel=2)
    if block.logarithmic and "reliable" not in batch:
        _warn_of_medians(name, groups.total(groups.weighted(sd**2 / (2 * x)))[..., 0], sds["sd"])
    return _dataset(flat, block, groups, _mean(x, groups, block), sds)


def _warn_of_medians(name: str, shortfall: Array, sd: Array) -> None:
    """The Gaussian answer of a lognormal block is its median, which lies below its mean in every sounding."""
    if (worst := np.divide(shortfall, sd, out=np.zeros_like(sd), where=sd > 0).max(initial=0)) > MOST_BIAS:
        warnings.warn(
            f"These means of {name!r} are too low, by up to {times(worst)} their sd. `retrieve_many` gives the median "
            "of a lognormal block, and that error does not average down. Average the result of `infer_many`.",
            ReliabilityWarning,
            stacklevel=3,
        )


class _Groups:
    """The soundings that count, with their groups and their weights in them.

    Args:
        found: The groupings. A group is one combination of their labels.
        weight: (soundings,) zero for one that is left out.
        known: (soundings, elements, 1) where the quantity has a value.

    Attributes:
        rows: The soundings that count.
        of_row: The group of each, as a flat number.
    """

    def __init__(self, found: list[Grouping], weight: Array, known: Array) -> None:
        self.coords = {str(grouping.labels.dims[0]): grouping.labels for grouping in found}
        self.shape = tuple(map(len, self.coords.values()))
        used = np.all([known.any(axis=(1, 2)), weight > 0, *(grouping.codes >= 0 for grouping in found)], axis=0)
        self.rows = rows = np.flatnonzero(used)
        codes = [grouping.codes[rows] for grouping in found]
        self.of_row = np.ravel_multi_index(codes, self.shape) if found and len(rows) else np.zeros_like(rows)
        places = self.of_row, np.arange(len(rows))
        self._members = sparse.csr_array((np.ones(len(rows)), places), (prod(self.shape), len(rows)))
        weight = weight[rows, None, None] * known[rows]
        self.empty = (sums := self.total(weight))[..., 0] == 0
        self._weight = np.divide(weight, sums[self.of_row], out=weight, where=weight > 0)

    def weighted(self, values: Array) -> Array:
        """Values (soundings, elements, modes) of those that count, times weights that sum to one in each group."""
        return np.where(self._weight > 0, values[self.rows], 0.0) * self._weight

    def total(self, values: Array) -> Array:
        """The sum in each group, of values with a row for each sounding that counts."""
        flat = values.reshape(len(values), prod(values.shape[1:]))
        return (self._members @ flat).reshape(prod(self.shape), *values.shape[1:])


def _quantity(batch: FlatBatch, name: Any) -> Block:
    if name in [block.name for block in batch.shared]:
        raise InputError(f"{name!r} is shared: it has one value for the batch, and its error is {name}_sd.")
    if name not in (names := [block.name for block in batch.quantities]):
        raise InputError(f"{name!r} is no block or derived quantity of this batch. Name one of {listed(names, 20)}.")
    return batch.block(name)


def _read(batch: FlatBatch, block: Block, suffix: str) -> Array:
    """The variable `<name><suffix>` as (soundings, elements, modes). One that the batch lacks has no modes."""
    if (name := block.name + suffix) not in batch.data:
        return np.zeros((batch.size, block.size, 0))
    require_memory(3 * batch.data[name].size, f"Averaging {name}", "Average a part of the batch at a time.")
    values = batch.values(name, *filter(None, [block.dimension])).astype(float, copy=False)
    return values.reshape(batch.size, block.size, prod(values.shape[1 + len(block.shape) :]))


def _common_errors(batch: FlatBatch, block: Block, systematic: Iterable[str] | None) -> Array:
    """(soundings, elements, modes) the error for one sd of each source that all soundings have in common."""
    parameters = batch.data.attrs.get("parameters", "").split()
    wanted = set(parameters if systematic is None else [systematic] if isinstance(systematic, str) else systematic)
    parts, lacking = [_read(batch, block, "_shared_error")], set(wanted)
    if systematic is None and f"{block.name}_parameter_error" in batch.data:
        return np.concatenate([*parts, _read(batch, block, "_parameter_error")], axis=2)
    for suffix in ("_parameter_error", "_smoothing_error"):
        if wanted and block.name + suffix in batch.data:
            sources = [set(source.split("+")) for source in batch.data[block.name + suffix].attrs["sources"].split()]
            if split := next((source for source in sources if source & wanted and source - wanted), None):
                raise InputError(f"{listed(sorted(split))} have a joint prior: name all or none in `systematic`.")
            parts.append(_read(batch, block, suffix)[..., [bool(source & wanted) for source in sources]])
            lacking = lacking.difference(*sources)
    if lacking:
        kind = "parameter" if lacking & set(parameters) else "smoothing"
        raise UndefinedError(
            f"The batch does not say how {listed(sorted(lacking))} moves {block.name!r}. If that is one of the "
            f'problem\'s {"parameters" if kind == "parameter" else "blocks"}, run it with keep=["{kind}_error"]. '
            "If its error is independent between soundings, leave it out of `systematic`."
        )
    return np.concatenate(parts, axis=2)


def _weights(batch: FlatBatch, where: Any, weights: Any) -> Array:
    """A weight for each sounding, which is zero for one that is left out."""
    weight = np.ones(batch.size) if weights is None else along_soundings(batch.data, weights, "`weights`").values
    if weight.dtype.kind not in "biuf" or (weight < 0).any() or np.isinf(weight).any():
        raise InputError("`weights` must be finite numbers from 0 up.")
    chosen = True if where is None else along_soundings(batch.data, where, "`where`").values
    if np.asarray(chosen).dtype != bool:
        raise InputError("`where` must be true or false for each sounding, such as ~batch.poor_fit.")
    return np.where(chosen & batch.answered, np.nan_to_num(weight), 0.0)


def _squared(modes: Array) -> Array:
    return np.vecdot(modes, modes)


def _mean(x: Array, groups: _Groups, block: Block) -> Array:
    """The mean. For an angle it is that of the differences from the circular mean, so that the errors hold for it."""
    if block.period is None:
        return groups.total(groups.weighted(x))[..., 0]
    period, offsets = np.ptp(block.period, axis=0)[:, None], np.zeros_like(x)
    centre = np.angle(groups.total(groups.weighted(np.exp(2j * np.pi * x / period)))) / (2 * np.pi) * period
    offsets[groups.rows] = shortest(x[groups.rows] - centre[groups.of_row], period)
    return block.wrapped((centre + groups.total(groups.weighted(offsets)))[..., 0])


def _dataset(batch: FlatBatch, block: Block, groups: _Groups, mean: Array, sds: dict[str, Array]) -> xr.Dataset:
    name, data, own = block.name, batch.data, [*filter(None, [block.dimension])]
    attrs = {key: value for key, value in data[name].attrs.items() if key not in ("ancillary_variables", "coordinates")}
    units = {key: value for key, value in attrs.items() if key == "units"}

    def variable(values: Array, attrs: dict[str, Any]) -> xr.Variable:
        shaped = np.where(groups.empty, np.nan, values).reshape(groups.shape + block.shape)
        return xr.Variable([*groups.coords, *own], shaped, attrs)

    def counted(which: Array, long_name: str) -> xr.Variable:
        counts = groups.total(which).astype(int).reshape(groups.shape)
        return xr.Variable(list(groups.coords), counts, {"long_name": long_name})

    quantities = {name: variable(mean, attrs | {"long_name": f"mean of {name}"})}
    for part, sd in sds.items():
        quantities[f"{name}_{part}"] = variable(sd, units | {"long_name": f"{_PARTS[part]} in the mean of {name}"})
    fields = {"count": counted(np.ones(len(groups.rows)), "soundings in the mean")}
    if "poor_fit" in data:
        fields["poor_fits"] = counted(batch.values("poor_fit")[groups.rows] == 1, "poor fits among them")
    if clash := groups.coords.keys() & {*quantities, *fields, *own}:
        raise InputError(f"The means would use the name {listed(sorted(clash))} twice. Group by a renamed copy.")
    labels = {dim: data[dim].variable for dim in own if dim in data.coords}
    return build_dataset([], quantities, fields, groups.coords | labels)
