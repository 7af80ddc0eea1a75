"""Least squares where the normal equations are not enough: near singularity, in a trust region, and in bounds."""

import numpy as np

from ..arrays import Array, rows_at
from .box import DenseHessian, minima_in_boxes, minimum_in_box
from .covariance_root import CovarianceRoot

# A constraint may be violated by this share of the largest violation, which is rounding.
_SLACK = 1e-12
# Up to the first number of constraints a batch is solved as a whole. Beyond the second, adding them singly is too slow.
_FEW, _MANY = 32, 200


def root_by_svd(factors: Array, accuracy: Array | float) -> CovarianceRoot:
    """The axes of H = Bᵀ B from factors B (k, m, n), without squaring their condition.

    The columns are scaled alike first, so the rank does not depend on units. Singular values below `accuracy`,
    the relative error of B, count as zero.
    """
    k, m, n = factors.shape
    square = np.linalg.qr(factors, mode="r") if m > n else np.concatenate([factors, np.zeros((k, n - m, n))], axis=1)
    lengths = np.hypot.reduce(square, axis=1, keepdims=True)
    lengths[lengths < 1e-150] = 1.0
    _, values, vectors = np.linalg.svd(square / lengths)
    null = values <= np.reshape(accuracy, (-1, 1))
    # A null direction is long, so that it is nearly free to move along, but short enough to compute with.
    return CovarianceRoot(vectors / lengths / np.where(null, 1e-4, values)[..., None], null)


def levenberg_damping(step: Array, sds: Array, radius: Array, slack: float) -> Array:
    """1 + λ sds², which divides a Gauss-Newton step (k, j) along axes with these sds. Eq. 5.36 of Rodgers (2000).

    λ brings the step's length down to 1 + `slack` times the radius. Hebden's iteration finds it, which is Newton's
    method on 1 / length.
    """
    strength, squares = np.zeros((len(step), 1)), sds**2
    for _ in range(30):
        damping = 1 + strength * squares
        parts = (step / damping) ** 2
        excess = np.sqrt(parts.sum(axis=1)) / radius - 1
        if not (long := excess > slack).any():
            break
        strength[long, 0] += (excess * parts.sum(axis=1) / np.vecdot(parts, squares / damping))[long]
    return damping


def nearest_feasible(points: Array, normals: Array, limits: Array) -> Array:
    """The nearest w to each of points (k, n) with w @ normals >= limits, for normals (k, n, c) and limits (k, c)."""
    lengths = np.sqrt(np.einsum("knc,knc->kc", normals, normals)) + 1e-300
    normals = normals / lengths[:, None]
    short = limits / lengths - np.vecmat(points, normals)

    # Projecting onto the most violated constraint is the answer whenever that satisfies the rest.
    members, worst = np.arange(len(points)), short.argmax(axis=1)
    distance = np.maximum(short[members, worst], 0.0)[:, None]
    moves = distance * normals[members, :, worst]
    if (rest := np.flatnonzero((short - np.vecmat(moves, normals) > _SLACK * distance).any(axis=1))).size:
        moves[rest] = distance[rest] * _least_distance(
            rows_at(normals, rest), (short[rest] / distance[rest]).clip(-1e12)
        )
    return points + moves


def _least_distance(normals: Array, limits: Array) -> Array:
    """The shortest w (k, n) with w @ normals >= limits, for unit normals and limits of at most 1.

    It is normals @ λ for the λ ≥ 0 that minimises |normals @ λ|² / 2 − limits @ λ.
    """
    k, n, c = normals.shape
    moves = np.full((k, n), np.nan)
    if c <= _FEW:
        bounds = np.zeros((k, c)), np.full((k, c), np.inf)
        moves = np.matvec(normals, minima_in_boxes(normals.mT @ normals, -limits, *bounds, -1 * (limits <= 0)))
    for i in np.flatnonzero(np.isnan(moves[:, 0])):
        moves[i] = (_one_at_a_time if min(n, c) <= _MANY else _all_at_once)(normals[i], limits[i])
    return moves


def _one_at_a_time(normals: Array, limits: Array) -> Array:
    """`_least_distance` for one member, by Lawson and Hanson's non-negative least squares."""
    from scipy.optimize import nnls

    dual = np.vstack([normals, limits])
    target = np.eye(1, len(dual), len(dual) - 1)[0]
    active = nnls(dual, target, maxiter=30 * len(limits))[0] > 0
    return np.linalg.lstsq(normals[:, active].T, limits[active])[0]


def _all_at_once(normals: Array, limits: Array) -> Array:
    """The same where hundreds of constraints may be active."""
    bounds = np.zeros(len(limits)), np.full(len(limits), np.inf)
    return normals @ minimum_in_box(DenseHessian(normals.T @ normals), -limits, *bounds)
