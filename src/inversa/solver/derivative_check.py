"""The directional derivative check: one call near a point tests its Jacobian, and shows how the cost curves."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array, Namespace, some
from ..linalg.covariance_root import CovarianceRoot
from ..model.differences import generic, inward, moved_inward
from ..problem.likelihood import Likelihood

if TYPE_CHECKING:
    from .linearisation import Linearisation
    from .objective import Objective

# A given Jacobian may be this far off, relatively. Many radiative-transfer codes have approximate ones.
GIVEN_ERROR = 0.03
# Differences that are further off than this have the wrong step.
_DIFFERENCE_ERROR = 0.003
#: How far from the point the check is made, in posterior sds.
CHECK_DISTANCE = 1e-3


class DerivativeCheck(NamedTuple):
    """What one call a short way from each member shows.

    Attributes:
        doubtful: Whether the Jacobian failed to predict it.
        second_order: The curvature along the way that Gauss-Newton leaves out, relative to that which it keeps. A
            saddle has a direction where it is below −1.
    """

    doubtful: Array
    second_order: Array


def check_derivatives(objective: "Objective", point: "Linearisation", cov_root: CovarianceRoot) -> DerivativeCheck:
    """The check along all the axes of the posterior at once."""
    return point.check(objective, cov_root, generic_move(cov_root))


def generic_move(cov_root: CovarianceRoot) -> Array:
    """(k, size) a move of about one sd along every axis."""
    return cov_root.combine(generic(cov_root.null.shape[1])[None])[:, 0]


def check_along(
    objective: "Objective", point: "Linearisation", cov_root: CovarianceRoot, direction: Array
) -> DerivativeCheck:
    """Compare the change in the outputs with what the Jacobian predicts, a short way along a direction in u."""
    space, likelihood, data = objective.space, objective.likelihood, objective.data
    z, fit = objective.working(point.u), likelihood.fit(point.outputs, data)
    # The way is longer where the outputs are so precise that a thousandth of their noise is lost in rounding.
    signal = point.outputs / fit.spread
    distance = np.sqrt(np.vecdot(signal, signal)) * 1e-11 + CHECK_DISTANCE
    if objective.accuracies:
        distance = np.maximum(distance, objective.smooth_distance(len(z)))
    way = space.apply_root(direction)
    move, squared = distance[:, None] * way, distance * distance
    if space.bounded:
        move = inward(z, move, space.lower, space.upper)
    change, linear, expected, missed = _compare(objective, point, z, move, fit.spread)

    allowed = _DIFFERENCE_ERROR if objective.differenced else GIVEN_ERROR
    limit = allowed**2 * (np.vecdot(expected, expected) + 0.05 * squared)
    doubtful = ~(np.vecdot(missed, missed) <= limit)
    if some(doubtful):
        # Richardson extrapolation from half the distance tells the model's curvature from an error in its slope.
        own, spread = objective.take(doubtful), np.broadcast_to(fit.spread, change.shape)[doubtful]
        error = 4 * _compare(own, point.take(doubtful), z[doubtful], move[doubtful] / 2, spread)[3] - missed[doubtful]
        missed[doubtful] -= error
        doubtful[doubtful] = ~(np.vecdot(error, error) <= limit[doubtful])
    if objective.differenced and (some(change == 0) or some(point.jacobian[..., 0] == 0) or some(cov_root.null)):
        doubtful |= cov_root.null.any(axis=1) | _is_rounded(objective, point, z, way, change == 0, fit.spread)
    excess = -2 * np.vecdot(fit.residual, missed)
    if not likelihood.gaussian:
        # The misfit itself may curve down, as Student's does between two outliers. Upwards it hides nothing.
        rise = likelihood.fit(point.outputs + linear, data).misfit - fit.misfit
        own_excess = rise + np.vecdot(2 * fit.residual - expected, expected)
        excess += np.where(own_excess < -np.vecdot(expected, expected) / 2, own_excess, 0.0)
    return DerivativeCheck(doubtful, excess / squared)


def second_order_from_cost(
    point: "Linearisation", move: Array, cost: Array, likelihood: Likelihood, xp: Namespace = np
) -> Array:
    """The second-order term from the cost alone, `CHECK_DISTANCE` along a direction. The gradient must be exact."""
    rise = xp.vecdot(xp.matvec(point.precision, move), move)
    expected = point.cost + 2 * xp.vecdot(point.gradient, move) + rise
    # Other noise curves otherwise than expected along every axis by chance, so only the mean over them is a sign.
    return (cost - expected) / (CHECK_DISTANCE**2 if likelihood.gaussian else rise.clip(CHECK_DISTANCE**2))


def _compare(
    objective: "Objective", point: "Linearisation", z: Array, move: Array, spread: Array
) -> tuple[Array, Array, Array, Array]:
    """The true and the linear change in the outputs for a move. Then, whitened, the linear one and what it missed."""
    space, likelihood = objective.space, objective.likelihood
    moved = (z + move).clip(space.lower, space.upper) if space.bounded else z + move
    change, linear = objective.outputs_at(moved) - point.outputs, point.tangent(objective, moved - z)
    expected = likelihood.whiten(linear, spread, objective.data)
    return change, linear, expected, likelihood.whiten(change, spread, objective.data) - expected


def _is_rounded(
    objective: "Objective", point: "Linearisation", z: Array, way: Array, unchanged: Array, spread: Array
) -> Array:
    """Whether a channel or an unknown that shows no response to short steps responds to a long one."""
    space, rounded = objective.space, np.zeros(len(z), bool)
    idle: Array = ~np.any(point.jacobian, axis=2)
    along_idle = idle * space.scale * generic(z.shape[1])
    for channels, move in ((unchanged, way), (idle.max(axis=1, keepdims=True), along_idle)):
        if some(members := channels.max(axis=1)):
            own = objective.take(members)
            moved = moved_inward(z, 0.7 * move, space.lower, space.upper)[members]
            change = np.where(channels[members], own.outputs_at(moved) - point.outputs[members], 0.0)
            response = own.likelihood.whiten(change, spread[members] if len(spread) > 1 else spread, own.data)
            rounded[members] |= ~(np.abs(response).max(axis=1) < 1e-3)
    return rounded
