"""Runs the search for modes and the profiles of the tails in turn, until neither shows the other anything new."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...model.protocol import BudgetExhausted
from ...sampling.importance import Draws
from .. import thresholds
from ..laplace import Gaussians
from ..target import Target
from .active_subspace import ActiveSubspace, active_subspace
from .minima import variance_shares, with_observed_curvature
from .multistart import Multistart
from .tails import Tails


class Exploration:
    """The search for modes and the profiles from them, within their share of the budget.

    Attributes:
        retrieved: The Gaussian answer of `retrieve`.
        modes: Heaviest first.
        funnels: Gaussians where there is no mode, but where poorly determined amplitudes add to a variance.
        doubts: Why the search is incomplete, in sentences.
    """

    def __init__(
        self, target: Target, rng: np.random.Generator, retrieved: Estimate, max_calls: float, thorough: bool
    ) -> None:
        self.target, self.retrieved, self._rng = target, retrieved, rng
        self.search = Multistart(target.within(max_calls * (1 - thresholds.KEPT_FOR_DRAWS)), rng, retrieved, thorough)
        self.modes = self.funnels = Gaussians.none(target.size)
        self.tails = Tails(target, self.modes, np.empty((0, target.size)))
        self.doubts: list[str] = []

    @property
    def improper(self) -> bool:
        """Whether neither the data nor the prior confine some direction, at a mode or along a profile."""
        along = self.tails.gaussians.centres - self.retrieved.u * ~self.target.scores.mapped
        return self.target.scores.endless(np.vstack([*self.modes.roots, along]))

    @property
    def amplitudes_in_funnel(self) -> bool:
        """Whether amplitudes get much of their variance from regions where they are far wider than at the modes."""
        wide = self.tails.in_funnel
        return len(self.funnels.costs) > 0 or bool(wide.any() and self.search.roles.amplitudes[wide].any())

    @cached_property
    def nonlinear(self) -> ActiveSubspace:
        """From Jacobians at two points where the screening did worst, two near the mode, and the next two modes."""
        target, modes = self.target, self.modes
        near = target.inside(modes.centres[0] + 1.5 * self._rng.standard_normal((2, target.size)) @ modes.roots[0])
        return active_subspace(target, modes, np.vstack([self.search.least_linear[:2], near, modes.centres[1:3]]))

    def run(self, starts: Array) -> None:
        """Search, also from these points, and follow the tails. A tail that leads to another mode renews the search."""
        try:
            for _ in range(thresholds.MOST_SEARCHES):
                self.search.run(starts)
                if not self._adopt_modes():
                    break
                self.tails = Tails(self.search.target, self.modes, self._profiled_directions())
                starts = self.tails.other_basins[: thresholds.MOST_RESTARTS]
            if not self.search.complete:
                self.doubts = [
                    f"After {self.search.starts:,} starts, so few have led to the heaviest modes that others like them "
                    "may have been missed. Narrow the prior."
                ]
        except BudgetExhausted:
            self._adopt_modes()
            self.doubts = [
                "The budget ran out during the search for modes and tails. "
                "To go on, pass this result as `resume`, with a larger `max_calls`."
            ]

    def search_from(self, draws: Draws) -> bool:
        """Descend from the heaviest draws that no mode explains. Returns whether that found another."""
        before, log_weights = self.modes, draws.log_weights
        surprising = draws.log_density - before.log_envelope(draws.points) > thresholds.SURPRISE
        rows = np.flatnonzero(surprising & (log_weights > np.median(log_weights)))
        if len(rows) and not self.doubts:
            self.run(draws.points[rows[np.argsort(-log_weights[rows])[: 1 if self.target.costly_jacobian else 4]]])
        return self.modes is not before

    def _adopt_modes(self) -> bool:
        """Take over the search's modes, if a notable one is new."""
        modes = self.search.minima.modes
        if not len(modes.costs):
            return False
        if len(self.modes.costs):
            new = self.modes.distances(modes.centres).min(axis=0) > 1
            shares = np.fmax(modes.masses, variance_shares(self.target, modes) / 100)
            if not (shares[new] > thresholds.NOTABLE_SHARE).any():
                return False
        self.modes, self.funnels = modes, self.search.funnels()
        if len(modes.costs) > 1:
            # A sole mode's width is soon learnt from its draws, but a light one may get none that land in it.
            count = int(np.clip(thresholds.LEAST_JACOBIANS / self.target.jacobian_calls, 4, thresholds.MOST_MODES))
            with suppress(BudgetExhausted):
                narrowed = with_observed_curvature(self.search.target, modes.take(slice(count)))
                modes = narrowed.joined(modes.take(slice(count, None)))
            self.modes = modes.take(np.argsort(-modes.log_masses, kind="stable"))
        vars(self).pop("nonlinear", None)
        return True

    def _profiled_directions(self) -> Array:
        target, modes = self.target, self.modes
        # The screening has followed a linear model's tails already, and an endless one cannot be followed.
        if (self.search.linear and not target.objective.space.densities) or self.improper:
            return np.empty((0, target.size))
        if target.size <= thresholds.MOST_PROFILES:
            return np.eye(target.size)
        # The two most nonlinear directions, and the unknowns along which the cost rises least against the Gaussian's.
        moves = np.array([4.0, -4.0])[:, None, None] * modes.tangents(0)
        costs = -2 * self.search.target.log_density(modes.centres[0] + np.vstack(moves))
        rises = np.fmin(*np.split(costs - modes.costs[0], 2)) / 16
        count = min(np.count_nonzero(rises < thresholds.HEAVY_RISE), thresholds.PROFILED_UNKNOWNS)
        heavy = np.argsort(rises, kind="stable")[:count]
        nonlinear = self.nonlinear.causes[:, : thresholds.PROFILED_DIRECTIONS].T / modes.sds[0] @ modes.axes[0]
        return np.vstack([nonlinear, np.eye(target.size)[heavy]])
