"""A vector block along its coordinate: the estimate, and what it responds to."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from ..arrays import Array
from ..errors import InputError
from ..local.information import Information
from ..local.quantity import interval
from ..problem.labels import vector
from ..problem.layout import Block
from .choice import analysis_of, vector_block
from .style import BLUE, GREY, INK, RED, is_ordered, is_vertical, label, legend, one_axes, place, scale_axis, text

_MOST_KERNELS = 40
_POINTS = {"ls": "none", "marker": "o", "ms": 4}


class Frame:
    """Axes with a block's coordinate on one side and values on the other.

    A height or a pressure runs up the page, as profiles are drawn, unless `vertical` says otherwise.
    """

    def __init__(self, ax: Axes, block: Block, vertical: bool | None) -> None:
        self.ax, self.ordered = ax, is_ordered(block)
        self.vertical = is_vertical(block) if vertical is None else vertical
        along, self.value_axis = (ax.yaxis, ax.xaxis) if self.vertical else (ax.xaxis, ax.yaxis)
        where = place(block, along)
        self._order = where.argsort(kind="stable")
        self._where = where[self._order]

    def line(self, values: Array, shift: float = 0.0, **style: Any) -> None:
        """A value for each element. Where they lie on no scale they are points, moved aside by `shift`."""
        points = (self._where if self.ordered else self._where + shift, values[self._order])
        self.ax.plot(*(points[::-1] if self.vertical else points), **style | ({} if self.ordered else _POINTS))

    def band(self, low: Array, high: Array, shift: float = 0.0, **style: Any) -> None:
        """An interval for each element."""
        ends = low[self._order], high[self._order]
        if self.ordered:
            (self.ax.fill_betweenx if self.vertical else self.ax.fill_between)(self._where, *ends, lw=0, **style)
        else:
            (self.ax.hlines if self.vertical else self.ax.vlines)(self._where + shift, *ends, lw=7, **style)

    def mark(self, chosen: Array, **style: Any) -> None:
        """A line across the whole axes at some elements."""
        if chosen.any():
            across = self.ax.get_yaxis_transform() if self.vertical else self.ax.get_xaxis_transform()
            draw = self.ax.hlines if self.vertical else self.ax.vlines
            draw(self._where[chosen[self._order]], 0, 1, transform=across, **style)


def profile(
    result: Any,
    name: str | None = None,
    ax: Axes | None = None,
    *,
    truth: Any = None,
    relative: bool = False,
    vertical: bool | None = None,
    p: float = 0.95,
) -> Axes:
    """A vector with its prior and posterior bands. For a `Posterior`, the sampled band lies over the Gaussian one.

    Args:
        result: From `information`, `retrieve` or `infer`.
        name: A block or derived quantity. By default, the longest.
        ax: Where to draw. By default, in a new figure.
        truth: Values to compare with, one for each element.
        relative: Draw the difference from the prior's centre, or the ratio to it for a lognormal block.
        vertical: Whether the coordinate runs up the page. By default it does if it is named like a height or pressure.
        p: The probability that each band holds.
    """
    gaussian = analysis_of(result)
    block = vector_block(gaussian.layout, name)
    retrieved, share = block.start < len(gaussian.x), f"{100 * p:g}%"
    if relative and not retrieved:
        raise InputError(f"{block.name!r} is derived, so it has no prior to be `relative` to.")
    centre = gaussian.prior_mean[block.span]
    drawn = []

    def shown(values: Any) -> Array:
        values = np.where(np.isfinite(values), values, np.nan).ravel()
        drawn.append(values if not relative else values / centre if block.logarithmic else values - centre)
        return drawn[-1]

    frame, quantity = Frame(one_axes(ax), block, vertical), gaussian[block.name]
    if retrieved and np.isfinite(sd := gaussian.prior_sd[block.span]).any():
        ends = interval(centre, sd, block.logarithmic, p)
        frame.band(*map(shown, ends), -0.15, color=GREY, alpha=0.2, label=f"prior {share}")
        frame.line(shown(centre), -0.15, color=GREY, lw=1, ls=":")
    if result is not gaussian and len(result.draws):
        low, middle, high = (result[block.name].quantile(q) for q in ((1 - p) / 2, 0.5, (1 + p) / 2))
        frame.band(shown(low), shown(high), color=BLUE, alpha=0.3, label=f"true posterior {share}")
        frame.line(shown(middle), color=BLUE)
        _outline(frame, *map(shown, quantity.interval(p)), f"Gaussian {share}")
    else:
        frame.band(*map(shown, quantity.interval(p)), color=BLUE, alpha=0.3, label=f"posterior {share}")
        frame.line(shown(quantity.x), color=BLUE, label="estimate")
    frame.mark(np.isinf(np.ravel(quantity.sd)), color=RED, ls=":", lw=1.2, label="infinite sd")
    if truth is not None:
        frame.line(shown(vector(truth, "`truth`", block.coords, block.size)), 0.3, color=INK, ls="-.", label="truth")

    ratio = relative and block.logarithmic
    what = f"{block.name} {'/' if ratio else '−'} prior" if relative else block.name
    frame.value_axis.set_label_text(label(what, None if ratio else block.units))
    scale_axis(frame.value_axis, drawn, block.logarithmic)
    legend(frame.ax)
    return frame.ax


def _outline(frame: Frame, low: Array, high: Array, name: str) -> None:
    if frame.ordered:
        frame.line(low, color=RED, ls="--", lw=1.1, label=name)
        frame.line(high, color=RED, ls="--", lw=1.1)
    else:
        frame.band(low, high, 0.15, color=RED, alpha=0.6, label=name)


def kernels(result: Any, name: str | None = None, ax: Axes | None = None, *, vertical: bool | None = None) -> Axes:
    """A block's averaging kernels: how the estimate at each level responds to the truth at every level.

    Each row of A is a line, coloured by its own level and with a dot there. Their sum is the measurement response.
    A lognormal block's kernels are those of log x. Of more than 40 rows, an even selection is drawn.

    Args:
        result: From `information`, `retrieve` or `infer`.
        name: A block of the state. By default, the longest.
        ax: Where to draw. By default, in a new figure.
        vertical: Whether the coordinate runs up the page. By default it does if it is named like a height or pressure.
    """
    gaussian = analysis_of(result)
    block = vector_block(gaussian.estimate.problem.state, name)
    kernel = working_kernel(gaussian)[block.span, block.span]
    frame = Frame(one_axes(ax), block, vertical)
    numeric = block.coords is not None and block.coords.dtype.kind in "iuf"
    levels = np.asarray(block.coords if numeric else range(block.size))
    colours = ScalarMappable(Normalize(levels.min(), levels.max()), "viridis")
    for i in range(0, block.size, -(-block.size // _MOST_KERNELS)):
        colour = colours.to_rgba(levels[i])
        frame.line(kernel[i], color=colour, lw=1.1)
        frame.line(np.where(np.arange(block.size) == i, kernel[i], np.nan), color=colour, marker="o", ms=3.5)
    # The response is near 1 while fine kernels are far smaller, so it is scaled to leave them room.
    largest = np.abs(np.nan_to_num(kernel)).max()
    divisor = next((d for d in (20, 10, 5, 2) if largest * d < 1.2), 1) if largest else 1
    total = "row sum" if divisor == 1 else f"row sum / {divisor}"
    frame.line(kernel.sum(axis=1) / divisor, color=INK, ls="--", lw=1.2, label=total)
    (frame.ax.axvline if frame.vertical else frame.ax.axhline)(0, color=GREY, lw=0.6, zorder=0)
    frame.value_axis.set_label_text(f"averaging kernel of {text(block.name)}")
    along = frame.ax.yaxis if frame.vertical else frame.ax.xaxis
    bar = frame.ax.figure.colorbar(colours, ax=frame.ax, aspect=30, pad=0.03)
    bar.set_label(f"row at {along.get_label_text()}" if numeric else "row")
    bar.ax.yaxis.set_inverted(along.get_inverted())
    legend(frame.ax)
    return frame.ax


def working_kernel(result: Information) -> Array:
    """The averaging kernel on the working scale."""
    slope = result.estimate.slope[0, : len(result.x)]
    return result.averaging_kernel * slope / slope[:, None]
