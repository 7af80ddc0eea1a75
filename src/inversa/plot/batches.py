"""A batch of soundings against its time or coordinate."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..gaussian.quantity import interval
from ..problem.layout import Block
from .axes import legend, note, one_axes, rug
from .maps import colour_bar, colours_for, draw_cells, draw_map
from .soundings import NO_ANSWER, NOT_GAUSSIAN, POOR, Batch, about_circular_mean
from .style import BLUE, GREY, INK, ORANGE, RED, WIDE, Style, dots, label
from .ticks import place, positions, scale_axis

#: Up to this many soundings are drawn one by one. More are summarised in bins.
SINGLY = 400
_TROUBLES: dict[str, Style] = {
    NO_ANSWER: {"color": RED, "fill": True, "alpha": 0.6},
    POOR: {"color": BLUE, "lw": 1.4, "baseline": None},
    NOT_GAUSSIAN: {"color": ORANGE, "ls": "--", "lw": 1.4, "baseline": None},
}


class Bins:
    """A coordinate of a batch as the horizontal axis, cut into at most `count` bins of equal width.

    Attributes:
        where: The position of each sounding. Those along further leading dimensions share one.
        number: The number of each sounding's bin.
        edges: The positions of the bins' edges.
    """

    def __init__(self, batch: Batch, ax: Axes, count: int, along: str | None = None) -> None:
        axis = batch.axes[0] if along is None else _named_axis(batch, along)
        values = positions(axis, ax.xaxis)
        lengths = [-1 if dim == axis.dims[0] else 1 for dim in batch.dims]
        self.where = np.broadcast_to(values.reshape(lengths), batch.shape).ravel()
        # `numpy.unique` takes ten times as long over dates.
        ordered = np.sort(values)
        first, gaps = ordered[0], np.sort(np.diff(ordered)[ordered[1:] > ordered[:-1]])
        step = gaps[len(gaps) // 2] if len(gaps) else np.ones_like(first - first)
        # A bin is a whole number of usual steps wide, so that none is empty merely by rounding.
        width = np.ceil(((ordered[-1] - first) / step + 1) / count)
        self.number = (((self.where - first) / step + 0.5) // width).astype(int)
        self.edges = first + step * (np.arange(self.number.max() + 2) * width - 0.5)

    def grouped(self, values: Array) -> Any:
        """The rows of values by bin, as a pandas grouping that has the empty bins too."""
        return pd.DataFrame(values).groupby(
            pd.Categorical.from_codes(self.number, range(len(self.edges) - 1)), observed=False
        )


def batch(
    soundings: xr.Dataset | Batch, name: str | None = None, ax: Axes | None = None, *, along: str | None = None
) -> Axes:
    """A quantity against the batch's time or other coordinate, or as a map where it has two.

    Soundings that fit poorly or are not Gaussian are marked. So are those without an answer, which are left out. Up to
    400 soundings are drawn with their 95% intervals, and more as their median and spread in 200 bins. A vector is
    drawn as an image of its mean in each bin, and a shared block element by element. Of hundreds of marks, one is
    drawn in each bin, or in each cell of a coarse grid over a map.

    Args:
        soundings: From `retrieve_many` or `infer_many`.
        name: A quantity, an element such as `ozone[3]`, or a variable such as `dofs`. By default, the first quantity.
        ax: Where to draw. By default, in a new figure.
        along: A dimension or coordinate to draw against, in place of that choice.
    """
    found = Batch.of(soundings)
    name = next((each.name for each in found.quantities), "p_value") if name is None else name
    if common := next((block for block in found.shared if block.name == name), None):
        return _shared(one_axes(ax, WIDE), found, common)
    (block, values, _), band = found.series(name), found.band(name)
    values = values if band is None else band.median
    values, plane = np.where(np.isfinite(values), values, np.nan), found.plane if along is None else None
    ax = one_axes(ax, None if plane and block.size == 1 else WIDE)
    if np.isnan(values).all():
        return note(ax, "No sounding has a value.")
    if plane and block.size == 1:
        return draw_map(ax, found, plane, block, values[:, 0])
    bins = Bins(found, ax, 200 if found.size > SINGLY else SINGLY, along)
    if block.size > 1:
        return _image(ax, bins, block, values)

    wrapped, values = values, about_circular_mean(block, values)
    if found.size > SINGLY:
        _binned(ax, bins, values[:, 0])
    else:
        if band is not None:
            ends = (end + (values - wrapped) for end in (band.lower, band.upper))
            if block.name.partition("[")[0] in found.linked and len(found.dims) == 1:
                order = bins.where.argsort(kind="stable")
                lower, upper = (end[order, 0] for end in ends)
                ax.fill_between(bins.where[order], lower, upper, color=BLUE, alpha=0.2, lw=0, label="95% interval")
            else:
                ax.vlines(bins.where, *ends, color=BLUE, alpha=0.45, lw=1, label="95% interval")
        ax.plot(bins.where, values[:, 0], label="median" if found.sampled else "estimate", **dots(len(values), BLUE))
    for words, chosen, style in found.marks(block):
        # Of many, one in each bin shows where they lie.
        rows = np.flatnonzero(chosen)
        rows = rows[np.unique(bins.number[rows], return_index=True)[1]] if len(rows) > SINGLY else rows
        if words.startswith(NO_ANSWER):
            rug(ax, bins.where[rows], words)
        else:
            ax.plot(bins.where[rows], values[rows, 0], label=words, **style)
    ax.set_ylabel(label(block.name, block.units))
    scale_axis(ax.yaxis, values, block.logarithmic)
    legend(ax, columns=4 if len(ax.get_legend_handles_labels()[1]) < 4 else 2)
    return ax


def _shared(ax: Axes, found: Batch, block: Block) -> Axes:
    x, sd = (np.ravel(found.data[block.name + suffix]) for suffix in ("", "_sd"))
    where = place(block, ax.xaxis)
    ax.vlines(where, *interval(x, sd, block.logarithmic, 0.95), color=BLUE, alpha=0.45, lw=1, label="95% interval")
    ax.plot(where, x, label="shared by all soundings", **dots(len(x), BLUE))
    ax.set_ylabel(label(block.name, block.units))
    legend(ax)
    return ax


def troubles(soundings: xr.Dataset | Batch, ax: Axes | None = None) -> Axes:
    """The share of soundings that have no answer, fit poorly or are not Gaussian, along the batch.

    Args:
        soundings: From `retrieve_many` or `infer_many`.
        ax: Where to draw. By default, in a new figure.
    """
    found, ax = Batch.of(soundings), one_axes(ax, WIDE)
    bins = Bins(found, ax, int(np.clip(found.size // 10, 1, 60)))
    for name, chosen in found.troubles.items():
        ax.stairs(bins.grouped(chosen).mean()[0], bins.edges, label=name, **_TROUBLES[name])
    ax.set(ylabel="share of soundings", ylim=(0, max(ax.get_ylim()[1], 0.05)))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax


def fit_tests(soundings: xr.Dataset | Batch, ax: Axes | None = None) -> Axes:
    """A histogram of the p-values of a batch. It is level if the model, the noise and the prior are right.

    Args:
        soundings: From `retrieve_many` or `infer_many`.
        ax: Where to draw. By default, in a new figure.
    """
    found, ax = Batch.of(soundings), one_axes(ax)
    p = found.values("p_value")
    p = p[found.answered & np.isfinite(p)]
    ax.set(xlabel="p-value of the fit", ylabel="soundings", xlim=(0, 1))
    if not len(p):
        return note(ax, "No fit can be tested.")
    counts, edges = np.histogram(p, 20 if len(p) > 400 else 10, (0, 1))
    ax.stairs(counts, edges, fill=True, color=BLUE, alpha=0.55, label="found")
    ax.axhline(counts.mean(), color=INK, ls="--", lw=1.2, label="expected")
    legend(ax)
    return ax


def _named_axis(batch: Batch, name: str) -> xr.DataArray:
    choices = dict(zip(batch.dims, batch.axes, strict=True))
    choices |= {
        str(key): each for key, each in batch.data.coords.items() if each.ndim == 1 and each.dims[0] in batch.dims
    }
    choices |= {str(each.name): each for each in batch.axes}
    if name not in choices:
        raise InputError(f"`along` must be one of {listed(list(choices), 20)}, but it is {name!r}.")
    return choices[name]


def _binned(ax: Axes, bins: Bins, values: Array) -> None:
    quantiles = bins.grouped(values).quantile([0, 0.05, 0.5, 0.95, 1]).to_numpy().reshape(-1, 5)
    (least, low, middle, high, most), where = quantiles.T.repeat(2, axis=1), bins.edges.repeat(2)[1:-1]
    ax.fill_between(where, least, most, color=GREY, alpha=0.2, lw=0, label="all")
    ax.fill_between(where, low, high, color=BLUE, alpha=0.35, lw=0, label="central 90%")
    ax.plot(where, middle, color=BLUE, lw=1.2, label="median")


def _image(ax: Axes, bins: Bins, block: Block, values: Array) -> Axes:
    levels, means = place(block, ax.yaxis), bins.grouped(values).mean().to_numpy().T
    middles = bins.edges[:-1] + np.diff(bins.edges) / 2
    drawn = draw_cells(ax, middles, levels, means, colours_for(means, block.logarithmic))
    colour_bar(ax, drawn, label(block.name, block.units))
    return ax
