"""Leaves a stationary point that is not a minimum."""

import numpy as np

from ..arrays import Array
from ..linalg.axes import Axes
from ..problem.differences import generic
from .curvature import excess_curvature, relative_curvature
from .derivatives import identity
from .linearisation import Point, complete, whitened_jacobian
from .newton import prior_terms
from .objective import Objective


def escape(objective: Objective, point: Point, axes: Axes) -> Array:
    """For each member a lower state, if the cost curves down or is flat in some direction, or else NaN."""
    space, point = objective.space, complete(objective, point)
    curvature = relative_curvature(space, excess_curvature(objective, point, axes), axes.vectors)
    shortfall = space.derivatives(point.u)[1] - prior_terms(space, point.u)[1]
    curvature += axes.vectors * shortfall[..., None, :] @ axes.vectors.mT + identity(space.size) * ~axes.null[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature, posinf=0, neginf=0))
    lower = np.full(point.u.shape, np.nan)
    for i in np.flatnonzero((values[:, 0] < 0) | axes.null.any(axis=1)):
        own = objective.take(slice(i, i + 1))
        directions = list(vectors[i].T[values[i] < 0][:3] @ axes.vectors[i])
        lengths, margin = np.geomspace(0.01, 30, 8), 2 * point.decrement[i] + 1e-9 * (1 + abs(point.cost[i]))
        if axes.null[i].any():
            directions.append(generic(space.size)[axes.null[i]] @ axes.vectors[i, axes.null[i]])
            directions = [d / np.abs(d / np.abs(point.u[i]).clip(1)).max() for d in directions]
            lengths, margin = np.array([1e-3, 0.03, 0.3, 0.9, 3, 30]), margin + 1e-3
        margin += 8 * own.learnt("roughness", 1)[0] * np.linalg.norm(whitened_jacobian(own, point.take([i]))[1])  # type: ignore[arg-type]
        moves = np.concatenate([np.outer(np.append(lengths, -lengths), direction) for direction in directions])
        candidates = space.nearest_inside(point.u[i] + moves, own.data.offset)
        costs = np.nan_to_num(own.cost(candidates), nan=np.inf)
        if costs.min() < point.cost[i] - margin:
            lower[i] = candidates[costs.argmin()]
    return lower
