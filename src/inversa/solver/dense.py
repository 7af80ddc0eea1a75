"""The route that forms the precision and factors it: the normal equations, or the n-form of Rodgers' Eq. 5.8."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, Namespace, every, identity, some
from ..limits import require_memory
from ..linalg.box import DenseHessian, minima_in_boxes
from ..linalg.cholesky import inverse_root, solve_positive
from ..linalg.covariance_root import CovarianceRoot
from ..linalg.least_squares import root_by_svd
from ..problem.likelihood import Fit
from ..problem.space import WhitenedSpace
from .linearisation import SAFE_PIVOT, Linearisation, prior_terms, whitened_jacobian

if TYPE_CHECKING:
    from .objective import Objective

# Up to this many unknowns, the bounded step is found for a whole batch at once.
_MANY_BOUNDS = 100


def newton(space: WhitenedSpace, u: Array, whitened: Array, residual: Array, xp: Namespace = np) -> tuple[Array, ...]:
    """The Gauss-Newton step from the whitened Jacobian (k, N, width). NumPy runs it, and JAX compiles it."""
    prior_gradient, prior_curvature = prior_terms(space, u)
    gradient = prior_gradient - space.gradient(xp.matvec(whitened, residual))
    precision = space.precision(whitened @ whitened.mT, prior_curvature)
    uphill, pivot = solve_positive(precision, gradient, xp)
    return gradient, precision, -uphill, xp.vecdot(gradient, uphill), pivot


class DenseLinearisation(Linearisation):
    """By Cholesky's method, or by QR and the SVD for members where that is not safe."""

    __slots__ = ()

    @classmethod
    def require_memory(cls, objective: "Objective") -> None:
        n, m = objective.problem.unknowns.size, objective.likelihood.width
        require_memory(6 * n * (n + m), f"Dense algebra on {n:,} unknowns and {m:,} channels", "Use fewer of either.")

    @classmethod
    def newton(cls, objective: "Objective", u: Array, jacobian: Array, fit: Fit) -> tuple[Array, ...]:
        whitened = objective.likelihood.whiten(jacobian, fit.spread, objective.data)
        return newton(objective.space, u, whitened, fit.residual)

    def subspace(self, objective: "Objective") -> tuple[Array, Array]:
        root = self.covariance_root(objective)
        return root.vectors, np.where(root.null, 0.0, np.matvec(root.vectors, -self.gradient))

    def careful_step(self, objective: "Objective") -> tuple[Array, Array]:
        space = objective.space
        if not (space.bounded and space.diagonal) or space.densities:
            return super().careful_step(objective)
        if space.size > _MANY_BOUNDS:
            if space.standard or every(self.pivot > SAFE_PIVOT):
                return self.step_in_box(objective, map(DenseHessian, self.precision))
            return super().careful_step(objective)
        lower, upper = self.box(objective)
        side = 1 * (self.step > upper) - (self.step < lower)
        step = minima_in_boxes(self.precision, self.gradient, lower, upper, side)
        decrement = -np.vecdot(2 * self.gradient + np.matvec(self.precision, step), step)
        if some(rest := np.isnan(decrement) | ~(self.pivot > SAFE_PIVOT)):
            step[rest], decrement[rest] = Linearisation.careful_step(self.take(rest), objective.take(rest))
        return step, decrement.clip(0)

    def covariance_root(self, objective: "Objective", prior_curvature: Array | None = None) -> CovarianceRoot:
        space, precision = objective.space, self.precision
        if prior_curvature is not None:
            precision = precision + identity(space.size) * (prior_curvature - prior_terms(space, self.u)[1])[..., None]
        vectors = inverse_root(precision)
        root = CovarianceRoot(vectors, np.zeros(self.u.shape, bool))
        safe = root.column_squares * precision.diagonal(0, 1, 2) < 1 / SAFE_PIVOT
        if every(safe):
            return root

        finite: Any = np.isfinite(precision).all(axis=(1, 2))
        root = CovarianceRoot(np.where(finite[:, None, None], vectors, np.nan), root.null)
        curvature = prior_terms(space, self.u)[1] if prior_curvature is None else prior_curvature
        curvature = np.broadcast_to(curvature, self.u.shape)
        if not (unsafe := ~safe.all(axis=1) & finite & (curvature >= 0).all(axis=1)).any():
            return root
        own = objective.take(unsafe)
        whitened = own.space.apply_root_transpose(whitened_jacobian(own, self.take(unsafe))[0])
        factors = np.concatenate([whitened.mT, identity(space.size) * np.sqrt(curvature[unsafe, None])], axis=1)
        # Only a direction in which the prior is flat can be null.
        accuracy = own.jacobian_accuracy(len(factors)) * (curvature[unsafe] == 0).any(axis=1)
        return root.put(unsafe, root_by_svd(factors, accuracy))
