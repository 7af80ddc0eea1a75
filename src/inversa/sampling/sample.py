"""What every sampler hands back: weighted points, and the Monte Carlo errors of averages over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Array


@dataclass(frozen=True, eq=False)
class Sample:
    """Weighted points that stand for the posterior.

    Attributes:
        method: How they were drawn, in words.
        u: The points (k, size), in the coordinates of the problem's space.
        weights: (k,), with sum 1.
        ess: The effective number of draws.
        groups: For points that depend on each other, a label 0, 1, … for each such that the groups are independent
            and alike: chains, or long stretches of them. Errors then come from how the groups disagree.
        log_proposal: For independent points, the log of the density in u that they were drawn from times their
            number. It is None if some of them were lost because the model failed.
        log_mass: The log of the integral of exp(−J/2) over u, or NaN if the method gives none.
        log_mass_error: Its standard error.
        doubts: Why the sample cannot be relied on, in sentences. It is empty if all checks were passed.
        diverged: For NUTS, whether the trajectory that led to each point diverged.
        bias: The error of any average, in sds, if the points are from an approximation to the posterior.
    """

    method: str
    u: Array
    weights: Array
    ess: float
    groups: Array | None = None
    log_proposal: Array | None = None
    log_mass: float = np.nan
    log_mass_error: float = np.nan
    doubts: tuple[str, ...] = ()
    diverged: Array | None = None
    bias: float = 0.0

    def average(self, values: Array) -> Array:
        """The weighted mean of values (k, n). Without points it is NaN."""
        if not len(values):
            return np.full(values.shape[1:], np.nan)
        # Measured from one of the values, a constant keeps its value exactly and has no spread.
        return values[self._heaviest] + self.weights @ (values - values[self._heaviest])

    def influence(self, values: Array) -> Array:
        """What each point adds to the error of `average(values)`."""
        return self.weights[:, None] * (values - self.average(values))

    def error(self, influence: Array) -> Array:
        """The standard error of an estimate, from each point's influence on it (k, n)."""
        if not len(influence):
            return np.full(influence.shape[1:], np.nan)
        if self.groups is None:
            variance = np.einsum("kn,kn->n", influence, influence)
        else:
            totals = influence.T @ (self.groups[:, None] == np.arange(self.groups.max() + 1))
            variance = totals.var(axis=1, ddof=1) * totals.shape[1]
        if self.bias:
            variance = variance + self.bias**2 * np.vecdot(influence.T, influence.T / self.weights.clip(1e-300))
        return np.sqrt(variance)

    def standard(self, values: Array) -> Array:
        """Values less their mean, over their sd. A constant gives zeros."""
        offsets = values - self.average(values)
        sd = np.sqrt(self.average(offsets**2))
        return offsets / np.where(sd > 0, sd, 1.0)

    def distances(self, others: Array, values: Array) -> Array:
        """(j,) how many sds of the values (k, n) some others (j, n) lie from their mean, in the furthest element."""
        mean = self.average(values)
        return (np.abs(others - mean) / (np.sqrt(self.average((values - mean) ** 2)) + 1e-300)).max(axis=1)

    def sd_error(self, values: Array) -> Array:
        """The standard error of the sd of values (k, n), relative to that sd."""
        return self.error(self.influence(self.standard(values) ** 2)) / 2

    def quantile(self, values: Array, levels: Array) -> Array:
        """Quantiles (levels, n) of values (k, n)."""
        return weighted_quantile(values, self.weights, levels)

    def part(self, rows: Array) -> "Sample":
        """Some of the points, as a sample of the region that they lie in."""
        mass = self.weights[rows].sum()
        groups = None if self.groups is None else self.groups[rows]
        return Sample(self.method, self.u[rows], self.weights[rows] / mass, self.ess * mass, groups, bias=self.bias)

    @cached_property
    def _heaviest(self) -> int:
        return int(self.weights.argmax())


def no_sample(size: int) -> Sample:
    """The sample of a run that ended before its first draw."""
    return Sample("none", np.empty((0, size)), np.empty(0), 0.0)


def pooled(samples: list[Sample]) -> Sample:
    """Independent samples of independent points as one, each weighted by its effective draws."""
    ess = np.array([each.ess for each in samples])
    shares = ess / ess.sum()
    return Sample(
        samples[0].method,
        np.vstack([each.u for each in samples]),
        np.concatenate([share * each.weights for share, each in zip(shares, samples, strict=True)]),
        float(ess.sum()),
        log_mass=float(shares @ [each.log_mass for each in samples]),
        log_mass_error=float(np.linalg.norm(shares * [each.log_mass_error for each in samples])),
    )


def normalised(log_weights: Array) -> Array:
    """Weights with sum 1."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def clipped(log_weights: Array, count: int) -> Array:
    """Weights with sum 1 whose largest `count` are made equal, so that a few points cannot dominate (clipping)."""
    return normalised(np.minimum(log_weights, np.sort(log_weights)[-min(count, len(log_weights) // 4 + 1)]))


def resample(rng: np.random.Generator, weights: Array, count: int) -> Array:
    """Systematic resampling: indices, in order, that pick each point in near proportion to its weight."""
    edges = weights.cumsum()
    return np.searchsorted(edges[:-1], (rng.random() + np.arange(count)) / count * edges[-1])


def log_sum(logs: Array) -> Array:
    """log Σ exp along the first axis. SciPy's `logsumexp` takes ten times as long on arrays of this size."""
    top = logs.max(axis=0)
    # An exponential that underflows is many times slower.
    return top + np.log(np.exp(np.maximum(logs - top, -100.0)).sum(axis=0))


def weighted_quantile(values: Array, weights: Array, levels: Array) -> Array:
    """Quantiles (levels, n) of values (k, n), with each point in the middle of the mass that it stands for."""
    result = np.full((len(levels), values.shape[1]), np.nan)
    for j, column in enumerate(values.T):
        if len(column) and not np.isnan(column).any():
            order = column.argsort()
            result[:, j] = np.interp(
                levels * weights.sum(), weights[order].cumsum() - weights[order] / 2, column[order]
            )
    return result
