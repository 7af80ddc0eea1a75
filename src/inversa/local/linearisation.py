"""The quadratic model of the cost at a point, and the Gauss-Newton step that it gives."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Namespace
from ..linalg.cholesky import inverse_root, solve_positive
from ..linalg.least_squares import Axes, principal_axes
from ..problem.space import Space
from .derivatives import identity, jacobian
from .objective import Objective

# Below this relative pivot, the normal equations have lost too many digits.
SAFE_PIVOT = 1e-7
# Steps need some curvature even where a SciPy prior has none. It never reaches a reported covariance.
_LEAST_CURVATURE = 0.01


class Point(NamedTuple):
    """A batch of states, with the cost linearised at each.

    Attributes:
        u: (k, size).
        cost: (k,) J.
        outputs: (k, width).
        jacobian: (k, N, width), by z and transposed.
        age: (k,) the secant updates since the Jacobian was last true.
        gradient: (k, size) of J / 2.
        precision: (k, size, size) the Fisher information plus the prior's curvature.
        step: (k, size) to the minimum of the quadratic model.
        decrement: (k,) the fall in J that the step promises: its squared length in posterior sds.
        pivot: (k,) how far the precision is from singular, from 1 down to 0 or NaN.
    """

    u: Array
    cost: Array
    outputs: Array
    jacobian: Array
    age: Array
    gradient: Array
    precision: Array
    step: Array
    decrement: Array
    pivot: Array

    def take(self, members: Array | slice) -> "Point":
        """Some of the members."""
        return Point(*(field[members] for field in self))

    def put(self, members: Array | slice, part: "Point") -> "Point":
        """A copy with some members replaced."""
        fields = [field.copy() for field in self]
        for field, values in zip(fields, part, strict=True):
            field[members] = values
        return Point(*fields)


def newton(
    space: Space, whitened: Array, residual: Array, prior_gradient: Array, prior_curvature: Array, xp: Namespace = np
) -> tuple[Array, Array, Array, Array, Array]:
    """The last five fields of a `Point`, from the whitened Jacobian (k, N, width). It is pure, and runs under JAX too."""
    gradient = prior_gradient - space.pull_back(whitened @ residual[..., None])[..., 0]
    precision = space.pull_back_twice(whitened @ whitened.mT) + identity(space.size) * prior_curvature[..., None]
    uphill, pivot = solve_positive(precision, gradient, xp)
    return gradient, precision, -uphill, xp.vecdot(gradient, uphill), pivot


def prior_terms(space: Space, u: Array) -> tuple[Array, Array]:
    """The prior's gradient, and the curvature to take steps with."""
    gradient, curvature = space.derivatives(u)
    return gradient, np.where(space.flat, 0.0, curvature.clip(_LEAST_CURVATURE)) if space.densities else curvature


def linearise(
    objective: Objective,
    u: Array,
    outputs: Array | None = None,
    *,
    ceiling: Array | float = np.inf,
    secant: Point | None = None,
) -> Point:
    """The quadratic model at u.

    Args:
        objective: The cost.
        u: (k, size) within the bounds.
        outputs: The outputs at u, if they are known.
        ceiling: No Jacobian is computed for a member whose cost is not below this. Its step is NaN.
        secant: A nearby point, whose Jacobian is updated in place of computing one for the members of positive age.
    """
    space, z = objective.space, objective.working(u)
    if outputs is None:
        outputs = objective.outputs_at(z)
    fit = objective.likelihood.fit(outputs, objective.data)
    cost = fit.misfit + space.penalty(u)
    wanted = cost < ceiling
    if secant is None and np.count_nonzero(wanted) == len(u):
        slopes, age = jacobian(objective, z, outputs), np.zeros(len(u))
    else:
        slopes, age = np.full((*z.shape, outputs.shape[1]), np.nan), np.zeros(len(u))
        if secant is not None and (stale := wanted & (secant.age > 0)).any():
            slopes[stale] = _updated(objective.take(stale), secant.take(stale), u[stale], outputs[stale])
            age[stale], wanted = secant.age[stale], wanted & ~stale
        if wanted.any():
            slopes[wanted] = jacobian(objective.take(wanted), z[wanted], outputs[wanted])
    whitened = objective.likelihood.whiten(slopes, fit.spread, objective.data)
    return Point(u, cost, outputs, slopes, age, *newton(space, whitened, fit.residual, *prior_terms(space, u)))


def linearised_with(objective: Objective, point: Point, slopes: Array) -> Point:
    """The same point with another Jacobian."""
    terms = whitened_jacobian(objective, point._replace(jacobian=slopes))
    return Point(
        *point[:3], slopes, point.age, *newton(objective.space, *terms, *prior_terms(objective.space, point.u))
    )


def _updated(objective: Objective, old: Point, u: Array, outputs: Array) -> Array:
    """Broyden's update: the least change to the Jacobian, in u, that explains the move."""
    move = u - old.u
    surprise = outputs - old.outputs - np.vecmat(objective.space.displace(move), old.jacobian)
    dual = objective.space.push_forward(move / np.vecdot(move, move)[:, None])
    return old.jacobian + dual[..., None] * surprise[:, None]


def whitened_jacobian(objective: Objective, point: Point) -> tuple[Array, Array]:
    """The whitened Jacobian by z (k, N, width), and the residual (k, width)."""
    fit = objective.likelihood.fit(point.outputs, objective.data)
    return objective.likelihood.whiten(point.jacobian, fit.spread, objective.data), fit.residual


def posterior_axes(objective: Objective, point: Point, prior_curvature: Any = None) -> Axes:
    """The axes of the precision in u, by QR and the SVD for members where Cholesky is not safe. NaN where they fail.

    With `prior_curvature` (k, size), that replaces the curvature which steps are taken with.
    """
    space, precision = objective.space, point.precision
    if prior_curvature is not None:
        precision = precision + identity(space.size) * (prior_curvature - prior_terms(space, point.u)[1])[..., None]
    vectors = inverse_root(precision)
    axes = Axes(vectors, np.zeros(point.u.shape, bool))
    safe = np.vecdot(vectors, vectors, axis=1) * precision.diagonal(0, 1, 2) < 1 / SAFE_PIVOT
    if np.count_nonzero(safe) == safe.size:
        return axes

    curvature = prior_terms(space, point.u)[1] if prior_curvature is None else prior_curvature
    curvature = np.broadcast_to(curvature, point.u.shape)
    unsafe = ~safe.all(axis=1) & np.isfinite(precision).all(axis=(1, 2)) & (curvature >= 0).all(axis=1)
    if unsafe.any():
        part = objective.take(unsafe)
        whitened = space.pull_back(whitened_jacobian(part, point.take(unsafe))[0])
        factors = np.concatenate([whitened.mT, identity(space.size) * np.sqrt(curvature[unsafe, None])], axis=1)
        accuracy = part.learnt("accuracy", len(factors), 3e-7 if objective.differenced else 0.0).clip(1e-13, 1e-3)
        # Only a direction in which the prior is flat can be null.
        vectors[unsafe], axes.null[unsafe] = principal_axes(factors, accuracy * (curvature[unsafe] == 0).any(axis=1))
    return axes
