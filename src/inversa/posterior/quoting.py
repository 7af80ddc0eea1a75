"""Chooses the figures that describe one number's posterior without misleading."""

from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Array
from ..display import percent, plus_minus, rounded, span
from ..sampling.sample import weighted_quantile

# The mean and sd describe a posterior if they place its median and the ends of its 95% interval this well, in sds.
# A uniform density just passes, and so does a gamma density of skewness 0.7.
_QUANTILES, _NORMAL_SCORES = np.array([0.025, 0.5, 0.975]), np.array([-1.96, 0.0, 1.96])
_WITHIN = np.array([0.35, 0.15, 0.35])
# One of several modes has few draws and little room, so its limits are wider by this factor.
_SLACK_OF_A_MODE = 2.0
# A lighter mode is not quoted.
_LIGHTEST_MODE = 0.01


class Quote(NamedTuple):
    """What to quote of one number.

    Attributes:
        kind: `"mean"` for the mean and sd, `"median"` for the median and interval, or `"modes"`.
        values: As text: one, or one for each mode from the heaviest down. A skewed mode has its 95% interval.
        remarks: For each, its 95% interval or its share of the mass.
    """

    kind: Literal["mean", "median", "modes"]
    values: list[str]
    remarks: list[str]

    def brief(self) -> str:
        """As the cell of a table that has the intervals beside it."""
        if self.kind != "modes":
            return "median " * (self.kind == "median") + self.values[0]
        modes = [f"{value.split()[0]} ({share})" for value, share in zip(self.values, self.remarks, strict=True)]
        return " or ".join(modes[:2]) + " or …" * (len(modes) > 2)


def quote(values: Array, weights: Array, basins: Array, sd_reliable: bool) -> Quote:
    """The modes with their weights if they lie apart, else the mean and sd if they suffice, else the median."""
    groups = _apart(values, weights, basins)
    if len(groups) > 1:
        peaks = [_one_peak(values[rows], weights[rows], slack=_SLACK_OF_A_MODE) for rows in groups]
        texts = [value if kind == "mean" else f"{value} (95%: {within})" for kind, (value,), (within,) in peaks]
        return Quote("modes", texts, [percent(weights[rows].sum()) for rows in groups])
    return _one_peak(values, weights, sd_reliable)


def moments_suffice(mean: float, sd: float, quantiles: Array, slack: float = 1.0) -> bool:
    """Whether the mean and sd tell the 2.5%, 50% and 97.5% quantiles."""
    return bool((np.abs(quantiles - mean - sd * _NORMAL_SCORES) <= sd * slack * _WITHIN).all())


def _one_peak(values: Array, weights: Array, sd_reliable: bool = True, slack: float = 1.0) -> Quote:
    weights = weights / weights.sum()
    lower, median, upper = quantiles = weighted_quantile(values[:, None], weights, _QUANTILES)[:, 0]
    mean = weights @ values
    sd, within = np.hypot.reduce(np.sqrt(weights) * (values - mean)), [span(lower, upper)]
    if sd_reliable and moments_suffice(mean, sd, quantiles, slack):
        return Quote("mean", [plus_minus(mean, sd)], within)
    return Quote("median", [rounded(median, min(median - lower, upper - median) / 2)], within)


def _apart(values: Array, weights: Array, basins: Array) -> list[Array]:
    """The rows of each set of modes whose central 95% overlap in this number, the heaviest first."""
    heavy = np.flatnonzero(np.bincount(basins, weights) >= _LIGHTEST_MODE)
    ranges = [weighted_quantile(values[basins == b, None], weights[basins == b], _QUANTILES[::2])[:, 0] for b in heavy]
    groups = [heavy[[low <= each[0] <= high for each in ranges]] for low, high in joined_intervals(ranges)]
    return sorted((np.isin(basins, group) for group in groups), key=lambda rows: -weights[rows].sum())


def joined_intervals(intervals: list[Array]) -> list[tuple[float, float]]:
    """Their union, as disjoint intervals."""
    joined: list[tuple[float, float]] = []
    for lower, upper in sorted(pair.tolist() for pair in intervals):
        if joined and lower <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(upper, joined[-1][1])
        else:
            joined.append((lower, upper))
    return joined
