"""Levenberg-Marquardt descents from many points at once: over all of v, or within a subspace.

The search, the profiles and the transport maps each need thousands of rough minima. So unlike the solver of `retrieve`,
this checks no derivatives, and drops a point as soon as its caller knows enough.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..linalg.least_squares import levenberg_damping
from .laplace import Gaussians, principal_axes
from .target import Points, Target

# A step moves no normal score by more than this, plus its own size, so the model never sees a state far from the prior.
_LONGEST_STEP = 2.0
# A descent has stalled once its trust region promises less than this fall in the cost.
_LEAST_PROMISE = 1e-3


class Ends(NamedTuple):
    """Where descents ended.

    Attributes:
        points: The last that were evaluated.
        steps: (k, size) the Gauss-Newton steps from there.
        decrements: (k,) the fall in the cost that those promise. NaN where the model failed at the start.
        axes: (k, directions, size) of the curvature within the subspace.
        sds: (k, directions).
    """

    points: Points
    steps: Array
    decrements: Array
    axes: Array
    sds: Array

    def take(self, rows: Array) -> "Ends":
        return Ends(self.points.take(rows), *(field[rows] for field in self[1:]))

    @property
    def minima(self) -> Array:
        """Where the steps lead."""
        return self.points.v + np.nan_to_num(self.steps)

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(self.points.v, self.points.cost, self.axes, self.sds)


class _Quadratic(NamedTuple):
    """The Gauss-Newton model of the cost. `pull` is the way to its minimum along each of the axes, in its sds."""

    residual: Array
    slopes: Array
    axes: Array
    sds: Array
    pull: Array


class _Trust(NamedTuple):
    """For each descent its trust radius, whether its Jacobian is a true one, and whether no step helps any more."""

    radius: Array
    exact: Array
    stalled: Array


Tolerance = float | Callable[[Ends], Array]
"""The decrement at which each descent that is still going may end. An infinite one ends it with no further Jacobian."""


class Descent:
    """Minimises the cost along some directions.

    Where Jacobians are costly, Broyden's update stands in until a step fails or the descent would end.

    Args:
        target: The cost.
        basis: (j, size) orthonormal directions, by default all.
        differences: (j,) the steps for differences along them. Without these the objective's own Jacobian is taken.
        chord: Whether to take no Jacobian after the first.
        radius: Of the first trust region.
    """

    def __init__(
        self,
        target: Target,
        basis: Array | None = None,
        differences: Array | None = None,
        *,
        chord: bool = False,
        radius: float = 2.0,
    ) -> None:
        self._target, self._differences, self._chord, self._radius = target, differences, chord, radius
        self._basis = np.eye(target.size) if basis is None else basis
        self._lazy = basis is None and target.costly_jacobian
        self._prior_root = self._basis * np.sqrt(target.scores.curvature)

    def run(
        self, v: Array, tolerance: Tolerance, steps: int, *, jacobian: Array | None = None, held: Array | None = None
    ) -> Ends:
        """Descend from points v for at most so many steps.

        A `jacobian` (k or none, j, width) stands in for the first true one. `held` (k, j) keeps each point near a
        hyperplane by a quadratic penalty: it is the plane's normal, over the distance that costs 1.
        """
        outputs, cost = self._target.evaluate(v)
        slopes, usable = np.full((len(v), len(self._basis), outputs.shape[1]), np.nan), np.isfinite(cost)
        if jacobian is not None:
            slopes[:] = jacobian
        elif usable.any():
            slopes[usable] = self._jacobian(v[usable], outputs[usable])
        return self.resume(Points(v, outputs, cost, slopes), tolerance, steps, held, exact=jacobian is None)

    def resume(
        self, start: Points, tolerance: Tolerance, steps: int, held: Array | None = None, exact: bool = True
    ) -> Ends:
        """The same from points that are already evaluated, with `exact` Jacobians or not."""
        (count, rank), points = start.jacobian.shape[:2], Points(*(field.copy() for field in start))
        shapes = points.v.shape, count, (count, *self._basis.shape), (count, rank)
        ends, rows = Ends(points, *(np.full(shape, np.nan) for shape in shapes)), np.arange(count)
        trust = _Trust(np.full(count, self._radius), np.full(count, exact), np.zeros(count, bool))
        for remaining in reversed(range(steps + 1)):
            rows, model = self._model(ends, rows, held)
            if not len(rows):
                break
            limit = np.broadcast_to(tolerance(ends.take(rows)) if callable(tolerance) else tolerance, len(rows))
            going = (ends.decrements[rows] >= limit) & ~trust.stalled[rows]
            # An end that rests on Broyden's update is confirmed with a true Jacobian.
            unconfirmed = rows[~going & ~trust.exact[rows] & np.isfinite(limit) & (not self._chord)]
            if not (remaining and (going.any() or len(unconfirmed))):
                break
            rows, model = rows[going], _Quadratic(*(each[going] for each in model))
            outdated = np.r_[unconfirmed, self._step(points, rows, model, trust)] if len(rows) else unconfirmed
            if len(outdated):
                points.jacobian[outdated] = self._jacobian(points.v[outdated], points.outputs[outdated])
            trust.exact[outdated], trust.stalled[unconfirmed] = True, False
            rows = np.union1d(rows, unconfirmed)
        return ends

    def _model(self, ends: Ends, rows: Array, held: Array | None) -> tuple[Array, _Quadratic]:
        """The rows whose Jacobians are finite, and their quadratic models. The steps are written into `ends`."""
        target, points = self._target, ends.points
        residual, slopes = target.whiten(points.outputs[rows], points.jacobian[rows])
        usable = np.isfinite(points.cost[rows] + np.vecdot(slopes, slopes).sum(axis=1) + residual.sum(axis=1))
        rows, residual, slopes = rows[usable], residual[usable], slopes[usable]
        factors = slopes if held is None else np.concatenate([slopes, held[rows, :, None]], axis=2)
        axes, sds = principal_axes(factors, self._prior_root)
        downhill = np.matvec(slopes, residual) - target.scores.gradient(points.v[rows]) @ self._basis.T
        ends.axes[rows], ends.sds[rows], pull = axes @ self._basis, sds, np.matvec(axes, downhill) * sds
        amounts = self._within_walls(points.v[rows], ends.axes[rows] * sds[..., None], pull)
        ends.steps[rows] = np.vecmat(amounts * sds, ends.axes[rows])
        ends.decrements[rows] = np.vecdot(amounts, 2 * pull - amounts)
        return rows, _Quadratic(residual, slopes, axes, sds, pull)

    def _step(self, points: Points, rows: Array, model: _Quadratic, trust: _Trust) -> Array:
        """Try a step from each of these rows, and update `points` and `trust`. Returns those that need a Jacobian."""
        v, cost, exact = points.v[rows], points.cost[rows], trust.exact[rows]
        trial, outputs, reached, promised, length = self._trial(v, cost, model, trust.radius[rows])
        ratio = np.nan_to_num((cost - reached) / promised, nan=-np.inf)
        # A step that fails with an old Jacobian says nothing of the radius.
        accepted, approximate = ratio > 0, ~exact & self._lazy
        factor = np.select([ratio > 0.7, (ratio > 0.25) | approximate, ratio > -1], [3.0, 1.0, 0.5], 0.25)
        trust.radius[rows] = np.maximum(trust.radius[rows] * (factor >= 1), factor * length)
        trust.stalled[rows] = ~approximate & (ratio < 0.25) & ~(promised > _LEAST_PROMISE)
        trust.exact[rows] = exact & ~accepted
        if (self._lazy or self._chord) and (moved := accepted | (np.isfinite(reached) & ~exact)).any():
            # Broyden's update.
            move, own = (trial - v)[moved] @ self._basis.T, rows[moved]
            error = outputs[moved] - points.outputs[own] - np.vecmat(move, points.jacobian[own])
            points.jacobian[own] += (move / np.vecdot(move, move)[:, None])[..., None] * error[:, None]
        for field, values in zip(points, (trial, outputs, reached), strict=False):
            field[rows[accepted]] = values[accepted]
        return rows[~trust.exact[rows] & (ratio < 0.25 if self._lazy else not self._chord)]

    def _trial(self, v: Array, cost: Array, model: _Quadratic, radius: Array) -> tuple[Array, ...]:
        """The end of a damped step with its outputs and cost, and the step's predicted fall in cost and length."""
        target, shrink = self._target, levenberg_damping(model.pull * model.sds, model.sds, radius, 0.1) ** -0.5
        root = model.axes @ self._basis * (model.sds * shrink)[..., None]

        def attempt(own: Array | slice, pull: Array) -> tuple[Array, Array, Array, Array]:
            amounts = self._within_walls(v[own], root[own], pull * shrink[own])
            move = np.vecmat(amounts, root[own])
            share = within_reach(target, v[own], move)
            end = v[own] + share * move
            return share * amounts * shrink[own], end, *target.evaluate(end)

        amounts, trial, outputs, reached = attempt(slice(None), model.pull)
        promised, move = np.vecdot(amounts, 2 * model.pull - amounts), (trial - v) @ self._basis.T
        length = np.linalg.norm(move, axis=1)
        # A step that left a curved valley is bent back into it by the residual that it found (geodesic acceleration).
        if (short := ~(cost - reached > 0.7 * promised) & np.isfinite(reached)).any():
            unpredicted = target.residual(outputs) - model.residual + np.vecmat(move, model.slopes)
            extra = np.matvec(model.axes, np.matvec(model.slopes, unpredicted)) * model.sds
            if len(own := np.flatnonzero(short & (np.linalg.norm(extra * model.sds * shrink**2, axis=1) < length / 2))):
                curved = attempt(own, model.pull[own] + extra[own])[1:]
                better = curved[2] < reached[own]
                for first, second in zip((trial, outputs, reached), curved, strict=True):
                    first[own[better]] = second[better]
        return trial, outputs, reached, promised, length

    def _within_walls(self, v: Array, directions: Array, amounts: Array) -> Array:
        """The nearest amounts (k, j) of directions (k, j, size) that cross no wall."""
        target = self._target
        if not (target.scores.walls and len(v)):
            return amounts
        return target.objective.space.constrain(target.working(v), directions * ~target.scores.mapped, amounts)

    def _jacobian(self, v: Array, outputs: Array) -> Array:
        if self._differences is None or not self._target.objective.differenced:
            return self._basis @ self._target.jacobian(v, outputs)
        moved = v[:, None] + self._differences[:, None] * self._basis
        changes = self._target.evaluate(moved.reshape(-1, v.shape[1]))[0].reshape(*moved.shape[:2], -1)
        return (changes - outputs[:, None]) / self._differences[:, None]


def within_reach(target: Target, v: Array, steps: Array) -> Array:
    """(k, 1) the share of each step from v that can be taken without leaving the prior far behind."""
    reach = np.where(target.scores.scaled, _LONGEST_STEP + np.abs(v), np.inf)
    return 1 / np.abs(steps / reach).max(axis=1, keepdims=True).clip(1)
