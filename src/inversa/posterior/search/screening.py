"""A cheap test of whether points lie in the basin of the retrieval's mode.

A descent costs many Jacobians. Chord steps, which reuse the mode's, cost one call each, and a point that they bring
straight to the mode needs no descent. They are taken in u, where bounds and priors do not hide that a model is linear.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...linalg.linear_map import batches
from ..laplace import principal_axes
from ..target import Target

# The steps go on at most so often, while each leaves under this share of the distance to the mode.
_MOST_STEPS, _CONTRACTION = 8, 0.6


class Screening(NamedTuple):
    """What chord steps did with each of some points.

    Attributes:
        errors: How far from the mode the first step left it, in sds. For a linear model that is zero.
        arrived: Whether the steps brought it within one sd of the mode.
        suspicion: The way that the first step left, against the whole way. Above 1 it may have left another basin.
    """

    errors: Array
    arrived: Array
    suspicion: Array


def screen(target: Target, mode: Estimate, points: Array) -> Screening:
    """Take chord steps from points v for as long as they close in on the mode."""
    objective, space, curvature = target.objective, target.objective.space, target.scores.curvature
    residual, slopes = target.whiten(mode.outputs, space.apply_root_transpose(mode.jacobian))
    (axes,), (sds,) = principal_axes(slopes, np.diag(np.sqrt(curvature)))

    def downhill(u: Array) -> Array:
        misfits = np.vstack([target.residual(objective.outputs(u[part])) for part in batches(len(u), target.width)])
        return (misfits - residual) @ slopes[0].T - curvature * (u - mode.u)

    u = start = target.scores.to_u(points)
    rows, before = np.arange(len(u)), np.full(len(u), np.inf)
    arrived, whole = np.zeros(len(u), bool), (u - mode.u) @ axes.T / sds
    for step in range(_MOST_STEPS):
        u = u + (downhill(u) @ axes.T * sds**2) @ axes
        offsets = (u - mode.u) @ axes.T / sds
        if step == 0:
            left = np.nan_to_num(offsets, nan=np.inf)
        distance = np.linalg.norm(offsets, axis=1)
        arrived[rows] = distance < 1
        # A point that has diverged beyond the prior is not shown to the model.
        near = (np.abs(u - mode.u) < np.abs(start[rows] - mode.u) + 4).all(axis=1)
        if not (closing := (distance >= 1) & (distance < _CONTRACTION * before) & near).any():
            break
        u, rows, before = space.nearest_inside(u[closing], objective.data.offset), rows[closing], distance[closing]
    squares = np.vecdot(left, left)
    return Screening(np.sqrt(squares), arrived, squares / np.maximum(0.4 * np.abs(np.vecdot(left, whole)), 1))
