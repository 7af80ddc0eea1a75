"""Eliminates each sounding's own unknowns from its normal equations, which leaves a Schur complement."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, some
from ..gaussian.from_solver import prior_curvature
from ..linalg.cholesky import inverse_root
from ..linalg.covariance_root import CovarianceRoot
from ..solver.linearisation import SAFE_PIVOT, Linearisation, prior_terms
from ..solver.objective import Objective
from .partition import Partition

#: With a unit diagonal, an eigenvalue below this is the rounding of the normal equations.
NULL = 1e-13


class Elimination(NamedTuple):
    """The local block of a precision, and what is left without it.

    Attributes:
        cov_root: W, of the local block.
        cross: (k, l, c + s) W times the block between the local and the coupled unknowns.
        rest: (k, c + s, c + s) the block of the coupled unknowns.
    """

    cov_root: CovarianceRoot
    cross: Array
    rest: Array


def eliminate(partition: Partition, precision: Array) -> Elimination:
    """Factorise the local block of precisions (k, size, size)."""
    size, order = partition.local.size, partition.order
    if order is not None:
        precision = precision.take(order, axis=1).take(order, axis=2)
    cov_root = semidefinite_root(precision[:, :size, :size])
    return Elimination(cov_root, cov_root.root @ precision[:, :size, size:], precision[:, size:, size:])


def semidefinite_root(precision: Array) -> CovarianceRoot:
    """The covariance root of precisions (k, n, n) that may be singular, as under a flat prior."""
    if not precision.size:
        return CovarianceRoot(precision, np.zeros(precision.shape[:2], bool))
    vectors, diagonal = inverse_root(precision), precision.diagonal(0, 1, 2)
    null = np.zeros(diagonal.shape, bool)
    unsafe = ~(np.einsum("kij,kij->kj", vectors, vectors) * diagonal < 1 / SAFE_PIVOT).all(axis=1)
    if some(unsafe) and some(unsafe := unsafe & np.isfinite(precision).all(axis=(1, 2))):
        scale = np.sqrt(np.where(diagonal[unsafe] > 0, diagonal[unsafe], 1.0))
        values, axes = np.linalg.eigh(precision[unsafe] / scale[:, None] / scale[..., None])
        null[unsafe] = values < NULL
        vectors[unsafe] = axes.mT / scale[:, None] / np.sqrt(np.where(values < NULL, 1.0, values))[..., None]
    return CovarianceRoot(vectors, null)


def reported_precision(objective: Objective, point: Linearisation) -> Array:
    """The precision (k, size, size) whose inverse is reported: with a SciPy prior's true curvature."""
    space, precision = objective.space, point.precision
    if space.densities:
        change = np.nan_to_num(prior_curvature(space, point.u) - prior_terms(space, point.u)[1])
        precision = precision + change[..., None] * np.eye(space.size)
    return precision


class LocalStep(NamedTuple):
    """The Gauss-Newton step of the local unknowns, within their bounds.

    Attributes:
        amounts: (k, l) of the rows of their covariance root.
        decrement: (k,) the fall in cost.
        cross: `Elimination.cross`, without the directions that a bound blocks.
        move: (k, l) the step itself.
    """

    amounts: Array
    decrement: Array
    cross: Array
    move: Array


def local_step(
    partition: Partition, objective: Objective, point: Linearisation, reported: bool
) -> tuple[Elimination, LocalStep]:
    """The elimination and the step. With `reported`, the curvature is that of the reported covariance."""
    local = partition.local
    parts = eliminate(partition, reported_precision(objective, point) if reported else point.precision)
    root, cross = parts.cov_root.root, parts.cross
    amounts = pull = -np.einsum("kij,kj->ki", root, point.gradient[:, local.index])
    if local.size and local.space.bounded and some(finite := np.isfinite(pull).all(axis=1)):
        space, z, amounts = local.space, objective.working(point.u)[:, local.rows], pull.copy()
        amounts[finite] = space.constrain(z[finite], root[finite], pull[finite])
        blocked = space.at_bound(z + space.apply_root(np.vecmat(amounts, root))) & finite[:, None]
        if not reported and some(on_bound := blocked.any(axis=1)):
            normals, cross = space.apply_root(root[on_bound]) * blocked[on_bound, None], cross.copy()
            normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
            cross[on_bound] -= normals @ (np.linalg.pinv(normals) @ cross[on_bound])
    return parts, LocalStep(
        amounts,
        np.einsum("kl,kl->k", amounts, 2 * pull - amounts),
        cross,
        np.einsum("kl,klj->kj", amounts, root),
    )
