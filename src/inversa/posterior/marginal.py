"""Moments, quantiles and intervals of some quantities under a weighted sample."""

from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..data import numbers
from ..display import Summary, Table, listed, plus_minus, span
from ..errors import InputError
from ..gaussian.dataset import build_dataset, variables
from ..gaussian.quantity import BlockResult, require_probability, table_rows
from ..limits import SMALL_STATE, require_matrices
from ..problem.layout import Block
from ..sampling.sample import Sample, resample, weighted_quantile
from . import thresholds
from .quoting import Quote, joined_intervals, quote


class Marginal(BlockResult):
    """The posterior of a block or derived quantity. Its figures have its shape.

    They come from the weighted sample, which is more exact than `draws`.
    Each `…_error` is a Monte Carlo standard error.

    A periodic element is summarised on the circle. Its `mean` is the circular mean and its `draws` lie within the
    prior's range. All else describes the one period that is centred on that mean, so an interval may cross the seam.

    Attributes:
        block: The name, shape, units and coordinates.
        sample: The weighted points.
        values: (k, size) the quantity at each point.
        basins: (k,) the number of the mode that each point belongs to.
    """

    def __init__(
        self, block: Block, sample: Sample, values: Array, basins: Array, least_sd_error: Array | float = 0.0
    ) -> None:
        """`least_sd_error` is the relative error of each sd with what the sample itself cannot show."""
        self.block, self.sample, self.values, self.basins = block, sample, values, basins
        self._least_sd_error = least_sd_error
        if block.period is not None:
            self._circular_mean, self.values = block.about_circular_mean(values, self.weights)

    @property
    def weights(self) -> Array:
        """(k,) the weight of each of `values`."""
        return self.sample.weights

    @cached_property
    def mean(self) -> Any:
        """The posterior mean."""
        mean, period = self.sample.average(self.values), self.block.period
        if period is not None and len(self.values):
            mean = np.where(period[1] > period[0], self._circular_mean, mean)
        return self._shaped(mean)

    @cached_property
    def sd(self) -> Any:
        """The posterior standard deviation."""
        offsets = self.values - np.ravel(self.mean)
        # Scaled, the squares of a very wide lognormal block do not overflow.
        scale = np.abs(offsets).max(axis=0, initial=1e-300)
        return self._shaped(scale * np.sqrt(self.sample.average((offsets / scale) ** 2)))

    @cached_property
    def cov(self) -> Array:
        """The posterior covariance, always a matrix."""
        require_matrices(2, self.block.size, "Use `sd`, or the `cov` of derived quantities.")
        offsets = (self.values - np.ravel(self.mean)) * np.sqrt(self.weights)[:, None]
        return offsets.T @ offsets if len(offsets) else np.full((self.block.size,) * 2, np.nan)

    @cached_property
    def skewness(self) -> Any:
        """The third standardised moment. It is positive if the longer tail is the upper one."""
        return self._shaped(self.sample.average(self.sample.standard(self.values) ** 3))

    @cached_property
    def mean_error(self) -> Any:
        """The error of `mean`."""
        return self._error(self.values)

    @cached_property
    def sd_error(self) -> Any:
        """The error of `sd`, with what it would gain from any faint tail that the sample is known to lack."""
        return self.sd * self._shaped(self._relative_sd_error)

    @cached_property
    def sd_reliable(self) -> Any:
        """False where a faint tail decides the sd, so that it and the mean may be far off. Quantiles are safe."""
        limit = np.clip(thresholds.FLAGGED_EXCESS / np.sqrt(2 * self.sample.ess + 1), *thresholds.FLAGGED_SD_ERROR)
        return self._shaped(~(self._relative_sd_error > limit))

    @cached_property
    def skewness_error(self) -> Any:
        """The error of `skewness`."""
        t = self.sample.standard(self.values)
        return self._error(t**3 - 3 * t - 1.5 * np.ravel(self.skewness) * t**2)

    @cached_property
    def draws(self) -> Array:
        """Equally weighted draws, a row each and as many as are effective. Rows agree between the quantities."""
        if not len(self.values):
            return self._shaped(self.values)
        rng = np.random.default_rng(0)
        rows = rng.permutation(resample(rng, self.weights, int(np.ceil(self.sample.ess))))
        return self._shaped(self.block.wrapped(self.values[rows]))

    def quantile(self, q: Any) -> Any:
        """The quantiles at a probability q, or a row for each of several."""
        levels = _levels(q)
        return self._shaped(self.sample.quantile(self.values, levels.ravel()).reshape(*levels.shape, self.block.size))

    def quantile_error(self, q: Any) -> Any:
        """The error of `quantile(q)`: how far it moves when q changes by the error of the mass below it."""
        levels = _levels(q)
        errors = np.empty((levels.size, self.block.size))
        for row, level, ends in zip(
            errors, levels.flat, self.sample.quantile(self.values, levels.ravel()), strict=True
        ):
            for j, change in enumerate(np.ravel(self._error(1.0 * (self.values <= ends)))):
                row[j] = np.ptp(self.sample.quantile(self.values[:, [j]], level + np.array([-change, change]))) / 2
        return self._shaped(errors.reshape(*levels.shape, self.block.size))

    def interval(self, p: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the central interval that holds probability p."""
        lower, upper = self.quantile(_central(p))
        return lower, upper

    def intervals(self, p: float = 0.95) -> Any:
        """Disjoint intervals that together hold probability p: the central one of each mode, joined where they overlap.

        Returns:
            A list of (lower, upper) for a scalar, and such a list for each element of a vector.
        """
        _central(p)
        masses = np.bincount(self.basins, self.weights)
        order = masses.argsort()
        # The lightest modes are left out, as long as they hold only a small part of what may be missed.
        kept = order[masses[order].cumsum() > (1 - p) / 5]
        ends = [
            weighted_quantile(self.values[rows], self.weights[rows], _central(p / masses[kept].sum()))
            for rows in (self.basins == basin for basin in kept)
        ]
        joined = [joined_intervals([pair[:, j] for pair in ends]) for j in range(self.block.size)]
        return joined if self.block.shape else joined[0]

    def to_xarray(self) -> Any:
        """A `Dataset` with the mean and the sd."""
        return build_dataset([self.block], variables(self.block, self.mean, self.sd))

    def quote(self, element: int = 0) -> Quote:
        """What to quote of an element: its mean and sd if they describe it, and otherwise its median or its modes."""
        return quote(self.values[:, element], self.weights, self.basins, bool(np.ravel(self.sd_reliable)[element]))

    def described(self) -> list[tuple[str, str, str, str]]:
        """For each element as text: its name, its `quote`, its 95% intervals, and `mean ± sd` if that was not quoted.

        A large block has one row, of ranges.
        """
        if self.block.size > SMALL_STATE:
            (name,), (ranges,) = table_rows(self.block, np.ravel(self.mean), np.ravel(self.sd))
            return [(name, ranges, "", "")]
        rows = []
        intervals = self.intervals() if self.block.shape else [self.intervals()]
        figures = np.ravel(self.mean), np.ravel(self.sd), np.ravel(self.sd_reliable)
        for i, (mean, sd, reliable, parts) in enumerate(zip(*figures, intervals, strict=True)):
            within = ", ".join(span(*part) for part in parts[:3]) + ", …" * (len(parts) > 3)
            moments = plus_minus(mean, sd) + " (faint tail)" * (not reliable)
            quoted = self.quote(i) if np.isfinite([mean, sd]).all() else None
            lead, rest = (moments, "") if quoted is None or quoted.kind == "mean" else (quoted.brief(), moments)
            rows.append((self.block.element(i), lead, within, rest))
        return rows

    def summary(self) -> Summary:
        rows = [[*row, self.units or ""] for row in self.described()]
        return Summary(
            self.block.name, [Table(["", "posterior", "95% within", "mean ± sd", "units"], rows), *faint_tails([self])]
        )

    @cached_property
    def _relative_sd_error(self) -> Array:
        return np.fmax(self.sample.sd_error(self.values), self._least_sd_error if len(self.values) else np.nan)

    def _error(self, values: Array) -> Any:
        return self._shaped(self.sample.error(self.sample.influence(values)))

    def _shaped(self, values: Array) -> Any:
        return values.reshape(values.shape[:-1] + self.block.full_shape)[()]


def faint_tails(marginals: list[Marginal]) -> list[str]:
    """A sentence on the elements whose sd is flagged, if there are any."""
    small = [each for each in marginals if each.block.size <= SMALL_STATE]
    names = [name for each in small for name in np.array(each.block.elements)[~np.ravel(each.sd_reliable)]]
    advice = "The mean and sd may be far off there, or not exist: use the interval and the quantiles."
    return [f"A faint tail decides the sd of {listed(names)}. {advice}"] if names else []


def _levels(q: Any) -> Array:
    levels = numbers(q, "`q`")
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"`q` must be probabilities from 0 to 1, such as 0.95, but it is {q}.")
    return levels


def _central(p: float) -> Array:
    require_probability(p)
    return np.array([1 - p, 1 + p]) / 2
