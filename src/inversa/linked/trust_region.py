"""Step control for the coupled unknowns: a trust region at each node, and one for the shared unknowns.

With a single region, the most nonlinear sounding of a long series would shorten the steps of all.
"""

import numpy as np

from ..arrays import Array, some
from .arrowhead import Arrowhead
from .bounded import bounded_step
from .prior import CoupledPrior

# No step changes a lognormal unknown by more than e to this power, since a model may never return from absurd values.
_LOG_REACH = 3.0
_MOST_DAMPINGS = 12


class TrustRegions:
    """Radii in the prior's metric. They are infinite until a step fails."""

    def __init__(self, prior: CoupledPrior) -> None:
        self._prior = prior
        self._sizes = np.r_[np.full(prior.nodes, prior.partition.linked.size), prior.partition.shared.size]
        self.reset()

    def reset(self) -> None:
        """Trust the full step again."""
        self._radius = np.full(self._prior.nodes + 1, np.inf)

    def _totals(self, values: Array) -> Array:
        """A vector's sums by region."""
        return np.concatenate([part.sum(axis=1) for part in self._prior.split(values)])

    def limit(self, u: Array, step: Array, gradient: Array, precision: Arrowhead) -> Array:
        """The step, or if it is too long a Levenberg-Marquardt step with a damping for each region."""
        prior, damping, damped = self._prior, np.zeros(len(self._radius)), precision
        squares = prior.metric(u) ** 2
        linked, shared = prior.split(squares)
        for _ in range(_MOST_DAMPINGS):
            lengths = np.sqrt(self._totals(squares * step**2))
            excess = np.maximum(lengths / self._radius, prior.log_change(step) / _LOG_REACH)
            if not some(long := excess > 1.25):
                return step
            # Newton's method on 1 / length (Moré and Sorensen), for all the long regions at once.
            pull = squares * step * np.repeat(long, self._sizes)
            curvature = lengths**2 / self._totals(pull * damped.solve(pull))
            curvature = np.where(curvature > 0, curvature, damping + precision.quadratic(step) / (lengths @ lengths))
            damping[long] += (np.maximum(curvature, 1e-12) * (excess - 1))[long]
            damped = precision.plus_diagonal(damping[:-1, None] * linked, damping[-1] * shared[0])
            step = bounded_step(damped, gradient, prior.bounds(u))
        return step / max((np.sqrt(self._totals(squares * step**2)) / self._radius).max(), 1.0)

    def update(self, u: Array, step: Array, ratio: float, overshot: Array, their_rise: float, failed: Array) -> None:
        """Learn from a trial.

        Args:
            u: Where it began.
            step: Its move.
            ratio: The gain over the promise.
            overshot: The soundings whose own cost rose by much.
            their_rise: That rise, over the promise.
            failed: The soundings whose model failed.
        """
        prior, at_fault = self._prior, np.zeros(len(self._radius), bool)
        lengths = np.sqrt(self._totals((prior.metric(u) * step) ** 2))
        at_fault[-1] = some(failed)
        if prior.chain:
            at_fault[prior.chain.node[overshot | failed]] = True
            ratio += their_rise
        # Without the gain of soundings that failed, a low ratio says nothing of the other regions.
        if not (ratio > 0.25 or some(failed)):
            # Regions that hardly moved did no harm, and may need room later.
            radius = np.maximum(lengths, np.sqrt(np.mean(lengths**2))) * (0.5 if ratio > -1 else 0.25)
            # Without a prior, a failed step may have been too long by any factor.
            longest = np.inf if prior.partition.problem.space.proper else 1
            self._radius = np.minimum(self._radius, radius.clip(max=longest))
        elif ratio > 0.7:
            self._radius = np.maximum(self._radius, lengths * (4 if ratio > 0.9 else 2))
        self._radius[at_fault] = np.maximum(lengths[at_fault] / 3, 1e-12)
