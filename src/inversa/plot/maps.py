"""Maps: one number of a batch, and the cells and colours that fields share."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import LogNorm

from ..arrays import Array
from ..problem.layout import Block
from .axes import legend
from .soundings import Batch, about_circular_mean
from .style import DENSE, Style, dots, label
from .ticks import positions, scale_axis

# A map has room for about this many dots along each side, and for this many marks without hiding them.
_DOTS, _MARKS = 220, 28


def draw_map(ax: Axes, batch: Batch, plane: tuple[xr.DataArray, xr.DataArray], block: Block, values: Array) -> Axes:
    """Cells where the soundings lie on a grid, and otherwise dots. Other dimensions are reduced to their median."""
    x, y = (each.copy(data=positions(each, axis)) for each, axis in zip(plane, (ax.xaxis, ax.yaxis), strict=True))
    x, y = (xr.DataArray(each.variable.to_base_variable()) for each in (x, y))
    if str(plane[0].name).lower().startswith("lon"):
        x = _in_one_piece(x)
    dims = [dim for dim in batch.dims if dim in x.dims + y.dims]
    others = [dim for dim in batch.dims if dim not in dims]

    def on_plane(flat: Array) -> xr.DataArray:
        return xr.DataArray(flat.reshape(batch.shape), dims=batch.dims)

    unwrapped = about_circular_mean(block, values[:, None])[:, 0]
    cyclic = block.period is not None and np.nanmax(unwrapped) - np.nanmin(unwrapped) > np.ptp(block.period) / 2
    values = values if cyclic and not others else unwrapped
    field = on_plane(values).median(others) if others else on_plane(values)
    east, north = (each.broadcast_like(field).transpose(*dims).to_numpy() for each in (x, y))
    colours = colours_for(field.to_numpy(), block.logarithmic)
    if block.period and cyclic and not others:
        colours |= {"cmap": "twilight", "vmin": block.period[0].min(), "vmax": block.period[1].max()}
    if x.dims != y.dims and x.ndim == y.ndim == 1:
        drawn = draw_cells(ax, x.to_numpy(), y.to_numpy(), field.transpose(*y.dims, *x.dims).to_numpy(), colours)
    else:
        dense = field.size > DENSE
        size, seen = (2.2 * dots(field.size)["ms"]) ** 2, _thinned(east, north, np.isfinite(field.values), _DOTS)
        drawn = ax.scatter(east[seen], north[seen], size, field.values[seen], lw=0, rasterized=dense, **colours)
    colour_bar(ax, drawn, label(block.name, block.units))
    for name, chosen, style in batch.marks(block):
        marked = _thinned(east, north, on_plane(chosen).any(others).to_numpy(), _MARKS)
        ax.plot(east[marked], north[marked], label=name, **style)
    legend(ax, columns=2)
    return ax


def _in_one_piece(longitude: xr.DataArray) -> xr.DataArray:
    """Degrees east, counted so that a region across the date line or the prime meridian is not torn in two."""
    counts = longitude, longitude % 360, (longitude + 180) % 360 - 180
    spans = [float(each.max() - each.min()) for each in counts]
    return counts[int(np.argmin(spans))] if min(spans) < 180 < spans[0] else longitude


def _thinned(east: Array, north: Array, chosen: Array, cells: int) -> Array:
    """The `chosen` points, or if they are many one in each cell of a grid with so many cells a side."""
    if np.count_nonzero(chosen) <= cells**2 // 2:
        return chosen
    places = pd.DataFrame(np.transpose([pd.cut(side[chosen], cells, labels=False) for side in (east, north)]))
    visible = chosen.copy()
    visible[chosen] = ~places.duplicated()
    return visible


def draw_cells(ax: Axes, x: Array, y: Array, grid: Array, colours: Style) -> Collection:
    """A cell for each value (rows, columns), about positions that may be in any order."""
    columns, rows = x.argsort(), y.argsort()
    return ax.pcolormesh(
        x[columns], y[rows], grid[np.ix_(rows, columns)], shading="nearest", rasterized=True, **colours
    )


def colours_for(values: Array, logarithmic: bool) -> Style:
    """The colour scale. Among many values it leaves out the wildest, which would put the rest in one colour."""
    lower, upper = np.nanquantile(values, [0.002, 0.998] if values.size > 1000 else [0, 1])
    return {"norm": "log" if logarithmic and 0 < 5 * lower < upper else "linear", "vmin": lower, "vmax": upper}


def colour_bar(ax: Axes, drawn: Collection, name: str) -> None:
    """The key to what is drawn."""
    bar = ax.figure.colorbar(drawn, ax=ax, aspect=20, pad=0.02, label=name)
    scale_axis(bar.ax.yaxis, np.array([drawn.norm.vmin, drawn.norm.vmax]), isinstance(drawn.norm, LogNorm))
