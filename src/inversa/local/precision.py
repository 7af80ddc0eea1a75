"""Learns how precise a model is, once its Jacobian is in doubt."""

import numpy as np

from ..arrays import Array
from ..linalg.axes import Axes
from ..problem.differences import generic
from .audit import GIVEN_ERROR, generic_move
from .curvature import typical_size
from .derivatives import identity
from .linearisation import Point
from .objective import Objective, Precision


def output_weights(objective: Objective, point: Point) -> Array:
    """(width,) takes one member's outputs to units of their noise, and those of missing channels to zero."""
    weights = 1 / objective.likelihood.fit(point.outputs, objective.data).spread[0]
    present = objective.likelihood.present(objective.data)
    return weights if present is None else np.where(present[0], weights, 0.0)


def learn_precision(objective: Objective, point: Point, axes: Axes) -> tuple[Array, bool]:
    """Find the steps that suit one member's model, and how rough it is, and keep them in the objective.

    Returns:
        The best Jacobian (1, N, width), and whether the part of it that the user gave agrees with the model.
    """
    space, z = objective.space, objective.working(point.u)[0]
    near = objective.around(0, z, point.outputs[0])
    weights, size = output_weights(objective, point), typical_size(space, z)

    slopes, steps, errors, agrees = point.jacobian[0].copy(), np.zeros(len(z)), np.zeros(len(z)), True
    given = 0 if objective.differenced else len(z) if objective.forward.compiled else objective.problem.state.size
    move = np.zeros(len(z))
    if given:
        draw = space.displace(generic_move(axes)[0]) + axes.null.any() * size * generic(len(z))
        draw = near.inward(np.where(np.arange(len(z)) < given, draw.clip(-size, size), 0.0))
        (true,), (step,), (error,) = near.best_slopes(draw[None], np.full(1, 0.5), weights)
        mismatch, length, unsure = (np.linalg.norm(v * weights) for v in (true - draw @ slopes, true, error))
        agrees, move = not mismatch > GIVEN_ERROR * (length + 0.2) + 2 * unsure, draw * step
    if given < len(z):
        best = near.best_slopes(
            identity(len(z))[given:], size[given:] / 3, weights, unlimited=space.scale_free_working[given:]
        )
        slopes[given:], steps[given:] = best.values, best.steps
        errors[given:] = np.linalg.norm(best.errors * weights, axis=1)
        move += steps * generic(len(z)) / np.sqrt(len(z))

    roughness = np.linalg.norm(near.roughness(move) * weights) / np.sqrt(np.count_nonzero(weights) or 1)
    accuracy = np.nan_to_num(errors / np.linalg.norm(slopes * weights, axis=1)).max()
    objective.precisions[objective.sounding(0)] = Precision(
        steps if given < len(z) else None, errors, float(accuracy), float(roughness), float(point.cost[0])
    )
    return slopes[None], bool(agrees)


def is_imprecise(objective: Objective, axes: Axes) -> bool:
    """Whether one member's model is so rough that the mode or its covariance would be off by much."""
    precision = objective.precisions.get(objective.sounding(0))
    if precision is None:
        return False
    sd = objective.space.sds(axes)[0]
    return precision.roughness > 0.4 or not (precision.errors * sd).max() < 1
