"""The true posterior over its Gaussian approximation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..arrays import Array
from ..display import percent
from ..errors import InputError, UndefinedError
from ..posterior.result import Posterior
from ..problem.layout import shortest
from ..sampling.sample import resample, weighted_quantile
from .axes import legend, many_axes, note, one_axes
from .choice import Element, Names, elements_of, one_element, require, sample_name
from .style import BLUE, MODE, RED, RING, Style, number
from .ticks import scale_axis

_MOST_PANELS = 48
_MOST_IN_CORNER = 10
_MOST_BINS = 400
_MOST_DOTS = 1500
_LIGHTEST_MODE = 1e-3
_GAUSSIAN: Style = {"color": RED, "ls": "--", "lw": 1.4}
VERDICTS = {"pass": "adequate", "fail": "NOT adequate", "borderline": "borderline", "undecided": "undecided"}


class MarginalAxis:
    """One element's sample, Gaussian and modes, on the scale that they are drawn on.

    That is log x for a lognormal element that spans a wide range, and otherwise x.
    """

    def __init__(self, result: Posterior, element: Element) -> None:
        self.element, checks, i = element, result.verdict.checks, element.position
        #: The Gaussian answer on the working scale.
        self.mean, self.sd = checks.gaussian_mean[i], checks.gaussian_sd[i]
        self.has_gaussian = bool(np.isfinite(self.mean) and 0 < self.sd < np.inf)
        self.working, known = result.table[:, i], np.isfinite(result.table[:, i])
        self.values, self.weights = self.working[known], result.weights[known]
        heavy = [mode for mode in result.modes if mode.weight >= _LIGHTEST_MODE]
        modes = np.array([np.r_[mode.x, mode.retrieval.derived_x][i] for mode in heavy])
        if element.block.period and known.any():
            # The sample lies in one period, and everything else is drawn in the same.
            middle, period = self.quantile([0.5])[0], result.layout.period[i]
            self.mean, modes = (middle + shortest(each - middle, period) for each in (self.mean, modes))
        self.modes, self.mode_weights = modes, np.array([mode.weight for mode in heavy])

        tails = self.quantile([0.002, 0.998]) if known.any() else np.array([self.mean, self.mean])
        #: The range that the sample covers, and the range to show, on the working scale.
        self.covered = np.r_[tails, np.log(modes) if element.block.logarithmic else modes]
        shown = self.covered
        if self.has_gaussian:
            # A Gaussian far wider than the truth is cut off, or the truth would shrink to a line.
            reach = min(3.2 * self.sd, 2 * np.ptp(self.covered) or np.inf)
            shown = np.r_[shown, self.mean - reach, self.mean + reach]
        margin = 0.04 * np.ptp(shown) or 0.01 * abs(shown[0]) or 1.0
        self.limits = np.array([shown.min() - margin, shown.max() + margin])

    def quantile(self, levels: Any) -> Array:
        return weighted_quantile(self.values[:, None], self.weights, np.asarray(levels))[:, 0]

    def natural(self, working: Array) -> Array:
        return np.exp(working) if self.element.block.logarithmic else working

    def set_up(self, axis: Any) -> bool:
        """Give an axis this element's label, scale and limits. Returns whether it is logarithmic."""
        axis.set_label_text(self.element.label)
        logarithmic = scale_axis(axis, self.natural(self.limits), self.element.block.logarithmic)
        if np.isfinite(self.limits).all():
            axis.axes.set(**{f"{axis.axis_name}lim": self.natural(self.limits)})
        return logarithmic

    def edges(self, ess: float) -> Array:
        """Bins on the working scale, narrow enough for the sharpest of several peaks."""
        quantiles = self.quantile(np.linspace(0.02, 0.98, 49))
        # The shortest stretch with a quarter of the mass is 0.62 sd for a Gaussian, and stays so with up to four peaks.
        sd = (quantiles[12:] - quantiles[:-12]).min() / 0.62
        low, high = np.clip([self.values.min(), self.values.max()], *self.limits)
        if not high > low:
            return low + np.ptp(self.limits) * np.array([-0.01, 0.01])
        width = max(3.5 * sd / max(ess, 1) ** (1 / 3), (high - low) / _MOST_BINS)
        return np.linspace(low, high, int(np.ceil((high - low) / width)) + 1)


def marginal(result: Posterior, name: str | None = None, ax: Axes | None = None) -> Axes:
    """One number's true posterior over its Gaussian approximation, with the modes and their weights marked.

    Args:
        result: From `infer`.
        name: A scalar block, a derived quantity or an element such as `ozone[3]`. It is not needed if there is one.
        ax: Where to draw. By default, in a new figure.
    """
    element = one_element(require(result, Posterior, "`infer`").layout, name)
    ax = one_axes(ax)
    _density(ax, result, MarginalAxis(result, element))
    legend(ax)
    return ax


def marginals(result: Posterior, names: Names = None, ax: Any = None) -> Array:
    """A `marginal` for each of several numbers.

    Args:
        result: From `infer`.
        names: Blocks, derived quantities or elements. By default up to 12, those furthest from their Gaussian first.
        ax: Axes, one for each. By default, those of a new figure.

    Returns:
        A flat array of the axes.
    """
    elements = _chosen(result, names, 12, _MOST_PANELS)
    axes = many_axes(ax, len(elements), min(len(elements), 2 if len(elements) == 4 else 3), (4.2, 2.7))
    for panel, element in zip(axes, elements, strict=True):
        _density(panel, result, MarginalAxis(result, element))
        legend(panel)
    return axes


def corner(result: Posterior, names: Names = None, ax: Any = None) -> Array:
    """The draws for each pair of numbers, with the Gaussian's 95% ellipse and the modes, and marginals on the diagonal.

    Args:
        result: From `infer`.
        names: Blocks, derived quantities or elements. By default up to 5, those furthest from their Gaussian first.
        ax: A square array of axes. By default, those of a new figure.

    Returns:
        The square array of axes. Those above the diagonal are hidden.
    """
    sides = [MarginalAxis(result, element) for element in _chosen(result, names, 5, _MOST_IN_CORNER)]
    count = len(sides)
    size = max(1.75, 4.6 / count)
    axes = many_axes(ax, count**2, count, (size, size)).reshape(count, count)
    rows = (
        resample(np.random.default_rng(0), result.weights, min(int(np.ceil(result.ess)), _MOST_DOTS))
        if len(result.weights)
        else np.empty(0, int)
    )
    for (i, j), panel in np.ndenumerate(axes):
        if j > i:
            panel.set_axis_off()
            continue
        if i == j:
            _density(panel, result, sides[i], brief=True)
        else:
            _pair(panel, result, sides[j], sides[i], rows)
        _outer_labels(panel.xaxis, i == count - 1, 45)
        _outer_labels(panel.yaxis, j == 0 < i, 0)
    if count > 1:
        entries = [*zip(*axes[0, 0].get_legend_handles_labels(), strict=True)]
        axes[0, -1].legend(*zip(*entries, strict=True), loc="upper right", frameon=False).set_in_layout(False)
    return axes


def notable(result: Posterior, count: int) -> list[Element]:
    """Up to `count` elements that are furthest from their Gaussian: the worst of each block, then the next worst."""
    severity, failed = np.nan_to_num(result.verdict.checks.severity), result.verdict.outcomes == "fail"
    # A quantity that is constant, or has no value anywhere, makes no picture.
    varies = np.fmax.reduce(result.table, initial=-np.inf) > np.fmin.reduce(result.table, initial=np.inf)
    candidates = [element for element in elements_of(result.layout) if varies[element.position] or not varies.any()]
    by_severity = sorted(candidates, key=lambda e: (not failed[e.position], -severity[e.position]))
    leaders = {element.block.name: element.position for element in reversed(by_severity)}.values()
    chosen = sorted(by_severity, key=lambda element: element.position not in leaders)[:count]
    return sorted(chosen, key=lambda element: element.position)


def _chosen(result: Posterior, names: Names, default: int, most: int) -> Sequence[Element]:
    layout = require(result, Posterior, "`infer`").layout
    elements = notable(result, default) if names is None else elements_of(layout, names)
    if len(elements) > most:
        raise InputError(f"`names` picks {len(elements)} elements, and this plot has room for {most}. Name fewer.")
    return elements


def _density(ax: Axes, result: Posterior, side: MarginalAxis, brief: bool = False) -> None:
    on_log_axis = side.set_up(ax.xaxis)

    def per_unit(density: Array, working: Array) -> Array:
        """A density on the working scale as one per unit of the axis."""
        return density / np.exp(working) if side.element.block.logarithmic and not on_log_axis else density

    heights = [0.0]
    if len(side.values):
        edges = side.edges(result.ess)
        mass = np.histogram(side.values, edges, weights=side.weights)[0]
        density = per_unit(mass / np.diff(edges), (edges[1:] + edges[:-1]) / 2)
        ax.stairs(density, side.natural(edges), fill=True, color=BLUE, alpha=0.55, lw=0, label=sample_name(result))
        heights[0] = density.max()
    elif not side.has_gaussian:
        note(ax, "There is no sample.")
    if side.has_gaussian:
        t = np.unique(
            np.r_[np.linspace(side.limits[0], side.limits[1], 100), side.mean + side.sd * np.linspace(-4, 4, 81)]
        )
        curve = per_unit(np.exp(-(((t - side.mean) / side.sd) ** 2) / 2) / (side.sd * np.sqrt(2 * np.pi)), t)
        verdict = "" if brief else f": {VERDICTS[result.verdict.outcomes[side.element.position]]}"
        ax.plot(side.natural(t), curve, label="Gaussian answer" if brief else f"Gaussian{verdict}", **_GAUSSIAN)
        heights.append(min(curve.max(), 3 * heights[0] or np.inf))
    ax.set(ylim=(0, 1.22 * max(heights) or 1), yticks=[])
    ax.set_ylabel("density of the logarithm" if on_log_axis else "probability density")
    _mark_modes(ax, side, weights=not brief)


def _mark_modes(ax: Axes, side: MarginalAxis, weights: bool) -> None:
    place = ax.get_xaxis_transform()
    if len(side.modes):
        name = "modes" if len(side.modes) > 1 else "mode"
        ax.plot(side.modes, np.full(len(side.modes), 0.88), transform=place, label=name, **MODE)
    if not (weights and len(side.modes) > 1):
        return
    # Modes that fall together in this element share one label.
    along = (np.log(side.modes) if side.element.block.logarithmic else side.modes) / np.ptp(side.limits)
    leaders = np.arange(len(along))
    for i in range(len(along)):
        leaders[i] = leaders[np.argmax(np.abs(along[: i + 1] - along[i]) < 0.1)]
    for i in np.unique(leaders).tolist():
        weight = percent(side.mode_weights[leaders == i].sum())
        ax.text(side.modes[i], 0.92, weight, transform=place, ha="center", va="bottom", fontsize="small")


def _pair(ax: Axes, result: Posterior, x: MarginalAxis, y: MarginalAxis, rows: Array) -> None:
    x.set_up(ax.xaxis)
    y.set_up(ax.yaxis)
    points: Style = {"ls": "none", "marker": "o", "ms": 1.9, "mew": 0, "alpha": 0.4, "rasterized": True}
    ax.plot(x.natural(x.working[rows]), y.natural(y.working[rows]), color=BLUE, **points)
    if x.has_gaussian and y.has_gaussian and np.isfinite(correlation := _correlation(result, x, y)):
        across = correlation * RING[0] + np.sqrt(1 - correlation**2) * RING[1]
        ax.plot(x.natural(x.mean + x.sd * RING[0]), y.natural(y.mean + y.sd * across), **_GAUSSIAN)
    ax.plot(x.modes, y.modes, **MODE)[0].set_markersize(5.5)


def _correlation(result: Posterior, *sides: MarginalAxis) -> float:
    """That of two numbers in the Gaussian answer. NaN for a loaded result that would need the model to tell."""
    estimate, n = result.gaussian.estimate, result.gaussian.estimate.n
    places = [side.element.position for side in sides]
    slopes = [estimate.picking(np.array([i])) if i < n else estimate.derived[1][..., [i - n]] for i in places]
    try:
        cov = estimate.covariance.of(estimate.by_working(np.concatenate(slopes, axis=2)))[0]
    except UndefinedError:
        return np.nan
    return float(np.clip(cov[0, 1] / np.sqrt(cov.diagonal()).prod(), -1, 1))


def _outer_labels(axis: Any, outer: bool, rotation: float) -> None:
    """Only the outer panels of a corner plot carry labels."""
    if axis.get_scale() == "linear" and len(axis.get_major_locator()()):
        axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        if not 1e-4 < np.abs(axis.get_view_interval()).max() < 1e6:
            # There is no room for a common exponent at the end of the axis.
            axis.set_major_formatter(lambda value, _: number(value, 7))
    axis.set_tick_params(label1On=outer, labelsize="small", labelrotation=rotation)
    name = axis.get_label_text()
    axis.label.set(text=name.replace(" (", "\n(", 1) if len(name) > 20 else name, visible=outer, fontsize="small")
