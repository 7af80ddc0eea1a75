"""The posterior of one sounding as a density in the prior's normal scores v."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..linalg.linear_map import batches
from ..model.budget import CallBudget
from ..solver.derivatives import jacobian
from ..solver.objective import Objective
from . import thresholds
from .normal_scores import NormalScores

# The most numbers in `recent`: 32 MB.
_MOST_RECENT = 2**22


class Points(NamedTuple):
    """Points v (k, size), with their outputs, their costs and the Jacobians (k, directions, width) of the outputs."""

    v: Array
    outputs: Array
    cost: Array
    jacobian: Array

    def take(self, rows: Array | slice) -> "Points":
        return Points(*(field[rows] for field in self))


class Target:
    """An objective in the coordinates v, where the cost J is twice the negative log density.

    Attributes:
        evaluations: How many points it was asked about. Unlike calls, they are the same when a run is resumed.
        recent: The latest points at which the density was asked for, and their outputs.
        jacobian_calls: What one Jacobian costs.
        costly_jacobian: Whether that is so much that Broyden's update should stand in where it can.
    """

    def __init__(self, objective: Objective, mode: Estimate) -> None:
        self.objective, self.size, self.width = objective, objective.space.size, objective.likelihood.width
        self.scores = NormalScores(mode)
        self.jacobian_calls = objective.problem.unknowns.size if objective.differenced else 1
        self.costly_jacobian, self.evaluations = self.jacobian_calls >= thresholds.COSTLY_JACOBIAN, 0
        self.recent: deque[tuple[Array, Array]] = deque()
        self._recent_numbers = 0

    @property
    def curved(self) -> Array:
        """(size,) the coordinates in which x is not linear."""
        space = self.objective.space
        return self.scores.mapped | (space.apply_root(np.eye(self.size)) * space.logarithmic).any(axis=1)

    def within(self, max_calls: float) -> "Target":
        """The same target with a tighter budget, and its own count of evaluations."""
        other = copy.copy(self)
        other.objective = self.objective.with_evaluator(CallBudget(self.objective.evaluator, max_calls))
        return other

    def jacobian_batches(self, count: int) -> Iterator[slice]:
        """Slices of `count` points, so few in each that their Jacobians and curvatures fit in memory."""
        return batches(count, 4 * self.size * (self.size + self.width))

    def working(self, v: Array) -> Array:
        """z (k, N)."""
        return self.objective.working(self.scores.to_u(v))

    def state(self, v: Array) -> Array:
        """x (k, N)."""
        return self.objective.space.state(self.scores.to_u(v), self.objective.data.offset)

    def inside(self, v: Array) -> Array:
        """The nearest points within the walls."""
        if not self.scores.walls:
            return v
        u = self.objective.space.nearest_inside(self.scores.to_u(v), self.objective.data.offset)
        return np.where(self.scores.mapped, v, u)

    def evaluate(self, v: Array) -> tuple[Array, Array]:
        """The outputs and the cost. That is NaN where the model fails, and infinite beyond a wall, at no call."""
        objective, u = self.objective, self.scores.to_u(v)
        inside = np.isfinite(u.sum(axis=1))
        if self.scores.walls:
            inside &= objective.space.inside(u, objective.data.offset)
        self.evaluations += len(v)
        if inside.all():
            outputs = objective.outputs(u)
            return outputs, self.cost(v, outputs)
        outputs = np.full((len(v), self.width), np.nan)
        if inside.any():
            outputs[inside] = objective.outputs(u[inside])
        return outputs, np.where(inside, self.cost(v, outputs), np.inf)

    def cost(self, v: Array, outputs: Array) -> Array:
        """The cost, from outputs that are known."""
        return self.objective.likelihood.fit(outputs, self.objective.data).misfit + self.scores.penalty(v)

    def log_density(self, v: Array) -> Array:
        """−J/2."""
        costs = []
        for part in batches(len(v), self.width):
            outputs, cost = self.evaluate(v[part])
            costs.append(cost)
            self.recent.append((v[part], outputs))
            self._recent_numbers += outputs.size + v[part].size
            while self._recent_numbers > _MOST_RECENT and len(self.recent) > 1:
                self._recent_numbers -= sum(each.size for each in self.recent.popleft())
        return -np.concatenate(costs) / 2

    def log_slope(self, v: Array, u: Array) -> Array:
        """log |du/dv| at points that are given in both coordinates."""
        return (self.objective.space.penalty(u) - self.scores.penalty(v)) / 2

    def jacobian(self, v: Array, outputs: Array) -> Array:
        """The Jacobian by v (k, size, width)."""
        self.evaluations += len(v) * self.jacobian_calls
        return self.from_working(v, jacobian(self.objective, self.working(v), outputs))

    def from_working(self, v: Array, slopes: Array) -> Array:
        """Derivatives by v (k, size, j) from those by z (k, N, j)."""
        by_u = self.objective.space.apply_root_transpose(slopes)
        return by_u * self.scores.slope(v)[..., None] if self.scores.mapped.any() else by_u

    def linearise(self, v: Array) -> Points:
        """The points with their Jacobians, which are NaN where the model fails."""
        outputs, cost = self.evaluate(v)
        slopes, usable = np.full((*v.shape, self.width), np.nan), np.isfinite(cost)
        if usable.any():
            slopes[usable] = self.jacobian(v[usable], outputs[usable])
        return Points(v, outputs, cost, slopes)

    def residual(self, outputs: Array) -> Array:
        """(k, width) in units of independent noise."""
        return self.objective.likelihood.fit(outputs, self.objective.data).residual

    def whiten(self, outputs: Array, slopes: Array) -> tuple[Array, Array]:
        """The residual (k, width) and a Jacobian (k, j, width), in units of independent noise."""
        likelihood, data = self.objective.likelihood, self.objective.data
        fit = likelihood.fit(outputs, data)
        return fit.residual, likelihood.whiten(slopes, fit.spread, data)

    def gradient(self, v: Array) -> tuple[Array, Array]:
        """The log density and its gradient. It takes a Jacobian."""
        parts = []
        for part in self.jacobian_batches(len(v)):
            points = self.linearise(v[part])
            residual, slopes = self.whiten(points.outputs, points.jacobian)
            parts.append((-points.cost / 2, np.matvec(slopes, residual) - self.scores.gradient(points.v)))
        values, gradients = map(np.concatenate, zip(*parts, strict=True))
        return values, gradients
