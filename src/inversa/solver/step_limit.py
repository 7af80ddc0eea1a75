"""Keeps trial states within reach of the prior, so that a model is not called where it may hang or overflow.

A trial may lie `_REACH` prior sds from the prior's centre, or twice as far out as the state that it starts from. Data
that lie further out are reached by doubling, or in a few calls along one step where the model proves linear.
"""

from functools import partial

import numpy as np

from ..arrays import Array, Namespace, every
from ..problem.space import WhitenedSpace
from .linearisation import Linearisation
from .objective import Objective

# A Gaussian prior puts 2e-9 of its mass beyond this.
_REACH = 6.0
# The same where there is no prior, relative to the size of the start, which may be a poor guess.
_FLAT_REACH = 1e6
# A step is lengthened until its linear prediction is expected to be this far off, relatively, and tenfold at most.
_NONLINEARITY, _MOST_GROWTH = 0.25, 10.0
# A change in the outputs of this many noise sds may be lost in rounding, and shows no nonlinearity.
_UNNOTICED = 0.01


def share_in_reach(objective: Objective, u: Array, step: Array) -> Array | None:
    """The share (k,) of each step that may be taken, or None if all may be taken whole."""
    space = objective.space
    end = u + step - space.centre if space.bounded or not space.standard else u + step
    # No z moves by more of its `scale` than the length of the move in u.
    if (len(end) == 1 and np.vdot(end, end) < _REACH**2) or every(near := np.vecdot(end, end) < _REACH**2):
        return None
    rows, share = np.flatnonzero(~near), np.ones(len(near))
    beyond = overreach(objective.take(rows).space, np.broadcast_to(u, end.shape)[rows], step[rows])
    share[rows] = 1 / np.fmax(beyond, 1.0)
    return None if every(share == 1) else share


def overreach(space: WhitenedSpace, u: Array, step: Array, xp: Namespace = np) -> Array:
    """(k,) the length of each step over the most that is in reach along it."""
    start, move = space.apply_root(u - space.centre) / space.scale, space.apply_root(step) / space.scale
    reach = xp.maximum(np.where(space.scale_free_working, _FLAT_REACH, _REACH), 2 * xp.abs(start))
    return (xp.abs(move) / (reach - xp.sign(move) * start)).max(axis=1)


def in_reach(objective: Objective, u: Array, step: Array) -> Array:
    """u + step, with the step shortened to stay in reach, and within the bounds."""
    share = share_in_reach(objective, u, step)
    end = u + (step if share is None else share[:, None] * step)
    return objective.space.nearest_inside(end, objective.data.offset)


def extrapolate(objective: Objective, point: Linearisation, step: Array, share: Array) -> tuple[Array, Array]:
    """A line search that lengthens each step from its `share`, for as long as the model stays linear along it.

    Returns:
        The shares that it arrives at, and the outputs there.
    """
    point, share = point.complete(objective), share.copy()
    spread = objective.likelihood.fit(point.outputs, objective.data).spread
    whiten = partial(objective.likelihood.whiten, spread=spread, data=objective.data)
    linear = point.whitened_tangent(objective, step)
    u = point.u + share[:, None] * step
    outputs = objective.outputs(u)
    cost, going = objective.cost_of(u, outputs), np.ones(len(u), bool)
    while True:
        missed = np.linalg.norm(whiten(outputs - point.outputs) - share[:, None] * linear, axis=1)
        growth = _NONLINEARITY * (share * np.linalg.norm(linear, axis=1) + _UNNOTICED) / missed
        going &= (share < 1) & (growth > 2)
        if not (rows := np.flatnonzero(going)).size:
            return share, outputs
        own, longer = objective.take(rows), (share * growth.clip(max=_MOST_GROWTH)).clip(max=1)[rows]
        u = point.u[rows] + longer[:, None] * step[rows]
        further = own.outputs(u)
        lower = own.cost_of(u, further)
        going[rows] = better = lower <= cost[rows]
        for kept, values in ((share, longer), (outputs, further), (cost, lower)):
            kept[rows[better]] = values[better]
