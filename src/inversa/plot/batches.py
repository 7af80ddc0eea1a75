"""A batch of soundings along its first dimension."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..local.quantity import interval
from ..local.retrieval import POOR_FIT
from ..local.status import Status
from ..problem.layout import Block
from .style import (
    BLUE,
    GREY,
    ORANGE,
    RED,
    WIDE,
    dots,
    label,
    legend,
    name_ticks,
    note,
    one_axes,
    place,
    scale_axis,
)

#: Up to this many soundings are drawn one by one. More are summarised in bins.
SINGLY = 400
_BINS = 200


class Course:
    """The first dimension of a batch as an axis, cut into bins.

    Attributes:
        where: The position of each sounding, those of further leading dimensions included.
        bins: The number of each sounding's bin.
        edges: The positions of the bins' edges.
    """

    def __init__(self, soundings: xr.Dataset, ax: Axes, count: int) -> None:
        status = soundings["status"]
        index = status[status.dims[0]]
        values, length = index.to_numpy(), len(index)
        ax.set_xlabel(label(index.name, index.attrs.get("units")))
        if values.dtype.kind not in "iufM" or pd.isna(values).any():
            name_ticks(ax.xaxis, values.tolist(), 10)
            values = np.arange(length)
        elif values.dtype.kind == "M":
            ax.xaxis.set_major_locator(dates := AutoDateLocator())
            ax.xaxis.set_major_formatter(ConciseDateFormatter(dates))
        else:
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=values.dtype.kind != "f"))
            scale_axis(ax.xaxis, [], False)
        self.where = values.repeat(status.size // length)

        ordered = np.unique(values)
        origin = ordered[0]
        step = np.median(np.diff(ordered)) if len(ordered) > 1 else np.ones_like(origin - origin)
        steps = (ordered[-1] - origin) / step + 1
        # A whole number of usual steps in each bin, so that none is empty merely by rounding.
        width = np.ceil(steps / count)
        self.bins = (((self.where - origin) / step + 0.5) // width).astype(int)
        self.edges = origin + step * (np.arange(self.bins.max() + 2) * width - 0.5)

    def quantiles(self, values: Array, levels: list[float]) -> Array:
        """(levels, bins) of the finite values in each bin, NaN for an empty one."""
        known = np.isfinite(values)
        table = pd.Series(values[known]).groupby(self.bins[known]).quantile(levels).unstack()
        return table.reindex(index=range(len(self.edges) - 1), columns=levels).to_numpy(float).T

    def share(self, chosen: Array) -> Array:
        """The share of each bin's soundings that are chosen."""
        return np.bincount(self.bins, chosen) / np.bincount(self.bins).clip(1)


def batch(soundings: xr.Dataset, name: str | None = None, ax: Axes | None = None) -> Axes:
    """A quantity along the first dimension of a batch. Soundings that have no answer are marked, and left out.

    Up to 400 soundings are drawn with their 95% intervals. More are drawn as the median and spread in 200 bins.
    A vector is drawn as an image, of its mean in each bin.

    Args:
        soundings: From `retrieve_many` or `infer_many`.
        name: A block, a derived quantity or another variable such as `dofs`. By default, the first quantity.
        ax: Where to draw. By default, in a new figure.
    """
    variable = _variable(soundings, name)
    leading, ax = soundings["status"].dims, one_axes(ax, WIDE)
    course, good = Course(soundings, ax, _BINS), answered(soundings)
    values = variable.transpose(*leading, ...).to_numpy().astype(float).reshape(len(good), -1)
    values[~good] = np.nan
    if values.shape[1] > 1:
        return _image(ax, course, variable, values, next(dim for dim in variable.dims if dim not in leading))

    values, logarithmic = values[:, 0], variable.attrs.get("scale") == "log"
    ax.set_ylabel(label(variable.name, variable.attrs.get("units")))
    if not np.isfinite(values).any():
        note(ax, "No sounding has a value.")
    elif len(values) <= SINGLY:
        if (sd := soundings.get(f"{variable.name}_sd")) is not None:
            ends = interval(values, sd.transpose(*leading, ...).to_numpy().ravel(), logarithmic, 0.95)
            ax.vlines(course.where, *ends, color=BLUE, alpha=0.45, lw=1, label="95% interval")
        ax.plot(course.where, values, label="estimate", **dots(len(values), BLUE))
    else:
        least, low, middle, high, most = course.quantiles(values, [0, 0.05, 0.5, 0.95, 1])
        _band(ax, course, least, most, color=GREY, alpha=0.18, label="all")
        _band(ax, course, low, high, color=BLUE, alpha=0.35, label="central 90%")
        ax.stairs(middle, course.edges, baseline=None, color=BLUE, label="median")
    if not good.all():
        failed = course.where[~good]
        failed = failed if len(failed) <= SINGLY else failed[np.unique(course.bins[~good], return_index=True)[1]]
        marks = {"ls": "none", "marker": "|", "ms": 7, "color": RED, "label": f"no answer ({(~good).sum():,})"}
        ax.plot(failed, np.full(len(failed), 0.02), transform=ax.get_xaxis_transform(), **marks)
        ax.margins(y=0.09)
    scale_axis(ax.yaxis, values, logarithmic)
    legend(ax, columns=4)
    return ax


def outcomes(soundings: xr.Dataset, ax: Axes | None = None) -> Axes:
    """The share of soundings that have no answer, fit poorly or are not Gaussian, along the first dimension.

    Args:
        soundings: From `retrieve_many` or `infer_many`.
        ax: Where to draw. By default, in a new figure.
    """
    _require_batch(soundings)
    ax = one_axes(ax, WIDE)
    course = Course(soundings, ax, 60)
    styles = [
        {"color": RED, "fill": True, "alpha": 0.7},
        {"color": BLUE, "lw": 1.5},
        {"color": ORANGE, "ls": "--", "lw": 1.5},
    ]
    for (name, chosen), style in zip(troubles(soundings).items(), styles, strict=False):
        ax.stairs(course.share(chosen), course.edges, label=f"{name} ({chosen.sum():,})", **style)
    ax.set(ylabel="share of soundings", ylim=(0, max(ax.get_ylim()[1], 0.05)))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax


def quantities(soundings: xr.Dataset) -> list[str]:
    """The names of a batch's blocks and derived quantities."""
    _require_batch(soundings)
    return [str(name) for name in soundings.data_vars if f"{name}_sd" in soundings]


def answered(soundings: xr.Dataset) -> Array:
    """Which soundings, in a flat row, have an answer: a reliable sample, or else a converged retrieval."""
    if "reliable" in soundings:
        return flat(soundings, "reliable") == 1
    return flat(soundings, "status") == Status.CONVERGED


def troubles(soundings: xr.Dataset) -> dict[str, Array]:
    """Which soundings have each kind of trouble."""
    good = answered(soundings)
    found = {"no answer": ~good, "poor fit": good & (flat(soundings, "p_value") < POOR_FIT)}
    if "gaussian_ok" in soundings:
        found["Gaussian not adequate"] = good & (flat(soundings, "gaussian_ok") != 1)
    return found


def flat(soundings: xr.Dataset, name: str) -> Array:
    """A variable that has one value for each sounding, in a flat row."""
    return soundings[name].transpose(*soundings["status"].dims).to_numpy().ravel()


def _require_batch(soundings: Any) -> None:
    if not (isinstance(soundings, xr.Dataset) and {"status", "p_value"} <= soundings.data_vars.keys()):
        raise InputError("This needs the Dataset from `retrieve_many` or `infer_many`, with `status` and `p_value`.")
    if not (soundings["status"].ndim and soundings["status"].size):
        raise InputError("This needs a batch with a dimension of soundings, and at least one of them.")


def _variable(soundings: xr.Dataset, name: str | None) -> xr.DataArray:
    names, leading = quantities(soundings), set(soundings["status"].dims)
    usable = [
        key
        for key, variable in soundings.data_vars.items()
        if variable.dtype.kind in "biuf" and leading <= set(variable.dims) and variable.ndim <= len(leading) + 1
    ]
    name = next(iter(names), "p_value") if name is None else name
    if name not in usable:
        raise InputError(f"{name!r} is no scalar or vector of this batch. Name one of {listed(usable, 20)}.")
    return soundings[name]


def _band(ax: Axes, course: Course, low: Array, high: Array, **style: Any) -> None:
    ax.fill_between(course.edges.repeat(2)[1:-1], low.repeat(2), high.repeat(2), lw=0, **style)


def _image(ax: Axes, course: Course, variable: xr.DataArray, values: Array, dimension: Any) -> Axes:
    coords = variable[dimension].to_numpy() if dimension in variable.coords else None
    block = Block(str(variable.name), values.shape[1:], None, coords, str(dimension))
    levels = place(block, ax.yaxis)
    means = pd.DataFrame(values).groupby(course.bins).mean().reindex(range(len(course.edges) - 1))
    if means.isna().all(axis=None):
        return note(ax, "No sounding has a value.")
    order, middles = levels.argsort(), course.edges[:-1] + np.diff(course.edges) / 2
    mesh = ax.pcolormesh(middles, levels[order], means.to_numpy().T[order], shading="nearest", rasterized=True)
    name = label(variable.name, variable.attrs.get("units"))
    bar = ax.figure.colorbar(mesh, ax=ax, aspect=20, pad=0.02, label=name)
    scale_axis(bar.ax.yaxis, [], False)
    return ax
