"""The Gauss-Newton quadratic model of the cost at a batch of states: the one interface to all linear algebra."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from ..arrays import Array, every, rows_at
from ..linalg.box import Hessian, minimum_in_box
from ..linalg.covariance_root import CovarianceRoot
from ..problem.likelihood import Fit
from ..problem.space import WhitenedSpace
from . import derivatives
from .derivative_check import DerivativeCheck, check_along

if TYPE_CHECKING:
    from .objective import Objective

# Below this relative pivot, the normal equations have lost too many digits.
SAFE_PIVOT = 1e-7
# Steps need some curvature even where a SciPy prior has none. It never reaches a reported covariance.
_LEAST_CURVATURE = 0.01


class _Fields(NamedTuple):
    u: Array
    cost: Array
    outputs: Array
    jacobian: Array
    gradient: Array
    precision: Array
    step: Array
    decrement: Array
    pivot: Array


class Linearisation(_Fields):
    """A batch of states, with the cost linearised at each.

    A subclass is a *route*: one way to hold the Jacobian and to solve for the step. It defines `newton`, `subspace` and
    `covariance_root`, and `routes.py` says when it is taken. The other methods assume a dense Jacobian.

    Attributes:
        u: (k, size).
        cost: (k,) J.
        outputs: (k, width). A route may leave this and the next empty until `complete` is called.
        jacobian: By z. If `explicit`, it is transposed, as (k, N, width). Otherwise an object for each member.
        gradient: (k, size) of J / 2.
        precision: (k, size, size) the Fisher information plus the prior's curvature, if the route forms it.
        step: (k, size) to the minimum of the quadratic model.
        decrement: (k,) the fall in J that the step promises: its squared length in posterior sds, which is the d²
            of Rodgers' Eq. 5.29.
        pivot: (k,) how far the step's equations are from singular, from 1 down to 0 or NaN.
    """

    __slots__ = ()
    explicit: ClassVar[bool] = True

    @classmethod
    def require_memory(cls, objective: "Objective") -> None:
        """Raise `InputError` if this route would not fit."""

    @classmethod
    def at(cls, objective: "Objective", u: Array, outputs: Array | None, ceiling: Array | float) -> Self:
        """See `linearise`."""
        z = objective.working(u)
        if outputs is None:
            outputs = objective.outputs_at(z)
        fit = objective.likelihood.fit(outputs, objective.data)
        cost = fit.misfit + objective.space.penalty(u)
        wanted = cost < ceiling
        if every(wanted):
            jacobian = cls.differentiate(objective, z, outputs)
        else:
            jacobian = cls.no_jacobian(z, outputs)
            if wanted.any():
                jacobian[wanted] = cls.differentiate(objective.take(wanted), z[wanted], outputs[wanted])
        return cls(u, cost, outputs, jacobian, *cls.newton(objective, u, jacobian, fit))

    @classmethod
    def at_one_state(cls, objective: "Objective", u: Array) -> Self:
        """`at` for members that differ only in their measurements and noise, and so can share one Jacobian."""
        first, z = objective.take(slice(1)).without_gaps(), objective.working(u[:1])
        if cls.explicit and every(np.isfinite(outputs := first.outputs_at(z))):
            jacobian = cls.differentiate(first, z, outputs)
            if every(np.isfinite(jacobian)):
                point = cls.from_jacobian(objective, u, outputs, jacobian)
                return cls._make(np.broadcast_to(field, (len(u), *field.shape[1:])) for field in point)
        return cls.at(objective, u, None, np.inf)

    @classmethod
    def from_jacobian(cls, objective: "Objective", u: Array, outputs: Array, jacobian: Array) -> Self:
        """See `linearised_with`."""
        fit = objective.likelihood.fit(outputs, objective.data)
        cost = fit.misfit + objective.space.penalty(u)
        return cls(u, cost, outputs, jacobian, *cls.newton(objective, u, jacobian, fit))

    @classmethod
    def differentiate(cls, objective: "Objective", z: Array, outputs: Array) -> Array:
        """The field `jacobian` at z (k, N)."""
        return derivatives.jacobian(objective, z, outputs)

    @classmethod
    def no_jacobian(cls, z: Array, outputs: Array) -> Array:
        """The field `jacobian` for members that get none. `newton` must give NaN for them."""
        return np.full((*z.shape, outputs.shape[1]), np.nan)

    @classmethod
    def newton(cls, objective: "Objective", u: Array, jacobian: Array, fit: Fit) -> tuple[Array, ...]:
        """The gradient, precision, step, decrement and pivot. The step may ignore the bounds."""
        raise NotImplementedError

    def subspace(self, objective: "Objective") -> tuple[Array, Array]:
        """Where to look for a shorter step.

        Returns:
            Directions in u (k, j, size) that span the step and are orthonormal in the precision, and how far along
            each (k, j) the quadratic model has its minimum.
        """
        raise NotImplementedError

    def covariance_root(self, objective: "Objective", prior_curvature: Array | None = None) -> CovarianceRoot:
        """The root of the covariance of u, with `prior_curvature` (k, size) in place of that which steps use."""
        raise NotImplementedError

    def complete(self, objective: "Objective") -> Self:
        """The point with its outputs and Jacobian."""
        return self

    def tangent(self, objective: "Objective", moves: Array) -> Array:
        """The change in the outputs (k, width) for moves in z (k, N)."""
        return np.vecmat(moves, self.jacobian)

    def adjoint(self, objective: "Objective", weights: Array) -> Array:
        """The derivatives by z (k, N) of a weighted sum of the outputs: the transpose of `tangent`."""
        return np.matvec(self.jacobian, weights)

    def whitened_tangent(self, objective: "Objective", moves: Array) -> Array:
        """The change in the whitened outputs (k, width) for moves in u (k, size)."""
        likelihood, change = objective.likelihood, self.tangent(objective, objective.space.apply_root(moves))
        return likelihood.whiten(change, likelihood.fit(self.outputs, objective.data).spread, objective.data)

    def whitened_adjoint(self, objective: "Objective", weights: Array) -> Array:
        """The transpose of `whitened_tangent`."""
        likelihood, data = objective.likelihood, objective.data
        weights = likelihood.weigh(weights, likelihood.fit(self.outputs, data).spread, data)
        return objective.space.gradient(self.adjoint(objective, weights))

    def check(self, objective: "Objective", cov_root: CovarianceRoot, direction: Array) -> DerivativeCheck:
        """Test the quadratic model a short way along a direction in u (k, size) of about one sd."""
        return check_along(objective, self, cov_root, direction)

    def safeguarded(self, objective: "Objective") -> Self:
        """The point with its step computed again where that was inaccurate or crosses a bound."""
        space, plain = objective.space, self.pivot > SAFE_PIVOT
        if space.bounded:
            plain &= space.inside(self.u + self.step, objective.data.offset)
        if every(plain):
            return self
        step, decrement = self.step.copy(), np.where(plain, self.decrement, np.nan)
        if (members := np.flatnonzero(~plain & np.isfinite(self.gradient).all(axis=1))).size:
            step[members], decrement[members] = self.take(members).careful_step(objective.take(members))
        return self._replace(step=step, decrement=decrement)

    def careful_step(self, objective: "Objective") -> tuple[Array, Array]:
        """The step to the minimum of the quadratic model within the bounds, and its decrement."""
        return self.step_within(objective, *self.subspace(objective))

    def step_within(self, objective: "Objective", directions: Array, pull: Array) -> tuple[Array, Array]:
        """`careful_step` within a subspace."""
        space = objective.space
        amounts = space.constrain(objective.working(self.u), directions, pull) if space.bounded else pull
        return np.vecmat(amounts, directions), np.vecdot(amounts, 2 * pull - amounts).clip(0)

    def box(self, objective: "Objective") -> tuple[Array, Array]:
        """The bounds (k, size) on a step, if the unknowns are independent."""
        space, z = objective.space, objective.working(self.u)
        return space.root.solve(space.lower - z), space.root.solve(space.upper - z)

    def step_in_box(self, objective: "Objective", precisions: Iterable[Hessian]) -> tuple[Array, Array]:
        """`careful_step` for many independent unknowns, whose bounds are a box in u too."""
        lower, upper = self.box(objective)
        step, decrement = np.empty(self.u.shape), np.empty(len(self.u))
        for i, precision in enumerate(precisions):
            step[i] = minimum_in_box(precision, self.gradient[i], lower[i], upper[i])
            decrement[i] = -(2 * self.gradient[i] + precision.times(step[i])) @ step[i]
        return step, decrement.clip(0)

    def take(self, members: Array | slice) -> Self:
        """Some of the members."""
        return type(self)(*(rows_at(field, members) for field in self))

    def put(self, members: Array | slice, part: "Linearisation") -> Self:
        """A copy with some members replaced."""
        fields = [field.copy() for field in self]
        for field, values in zip(fields, part, strict=True):
            field[members] = values
        return type(self)(*fields)

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """The members of several batches, one after another."""
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def linearise(
    objective: "Objective", u: Array, outputs: Array | None = None, *, ceiling: Array | float = np.inf
) -> Linearisation:
    """The quadratic model at u (k, size), which is within the bounds.

    Give the `outputs` there if they are known. A member whose cost is not below `ceiling` gets no Jacobian, and NaN
    for all that follows from one.
    """
    return objective.route.at(objective, u, outputs, ceiling)


def linearised_with(objective: "Objective", u: Array, outputs: Array, jacobian: Array) -> Linearisation:
    """The quadratic model from a Jacobian that is already known."""
    return objective.route.from_jacobian(objective, u, outputs, jacobian)


def whitened_jacobian(objective: "Objective", point: Linearisation) -> tuple[Array, Array]:
    """The whitened Jacobian by z (k, N, width) of an `explicit` route, and the residual (k, width)."""
    point = point.complete(objective)
    fit = objective.likelihood.fit(point.outputs, objective.data)
    return objective.likelihood.whiten(point.jacobian, fit.spread, objective.data), fit.residual


def prior_terms(space: WhitenedSpace, u: Array) -> tuple[Array, Array]:
    """The prior's gradient, and the curvature to take steps with."""
    gradient, curvature = space.derivatives(u)
    if space.densities:
        curvature = np.where(space.flat, 0.0, np.maximum(curvature, (gradient**2).clip(1e-8, _LEAST_CURVATURE)))
    return gradient, curvature
