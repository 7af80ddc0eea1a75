"""The Gauss-Newton step as a pure function on a batch. NumPy runs it directly, and JAX compiles it with the model."""

import numpy as np

from ..arrays import Array, Namespace
from ..linalg.cholesky import solve_positive
from ..problem.space import Space

# Steps need some curvature even where a SciPy prior has none. It never reaches a reported covariance.
_LEAST_CURVATURE = 0.01


def newton(space: Space, u: Array, whitened: Array, residual: Array, xp: Namespace = np) -> tuple[Array, ...]:
    """The gradient, precision, step, decrement and pivot of a `Point`, from the whitened Jacobian (k, N, width)."""
    prior_gradient, prior_curvature = prior_terms(space, u)
    gradient = prior_gradient - space.gradient(xp.matvec(whitened, residual))
    precision = space.precision(whitened @ whitened.mT, prior_curvature)
    uphill, pivot = solve_positive(precision, gradient, xp)
    return gradient, precision, -uphill, xp.vecdot(gradient, uphill), pivot


def prior_terms(space: Space, u: Array) -> tuple[Array, Array]:
    """The prior's gradient, and the curvature to take steps with."""
    gradient, curvature = space.derivatives(u)
    return gradient, np.where(space.flat, 0.0, curvature.clip(_LEAST_CURVATURE)) if space.densities else curvature
