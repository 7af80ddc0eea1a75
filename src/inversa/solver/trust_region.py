"""The trust-region method of Levenberg and Marquardt, for where the full Gauss-Newton step fails."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..linalg.least_squares import levenberg_damping
from .curvature import MOST_SENSITIVITY
from .full_step import LEAST_SIZE
from .linearisation import Linearisation
from .objective import Objective
from .step_limit import share_in_reach

_MOST_TRIALS = 30
# The first radius is at most this many times what is in reach along the full step. It shrinks fourfold at each failure.
_FAR_OUT = 4.0**8
# A trial is accepted if the cost falls by this share of what it promised. Below the second, it is tried curved too.
_ACCEPTED, _SHORTFALL = 0.05, 0.9
# The next radius is the trial's length times a factor that rises with that share, at these values of it.
_SHARES, _FACTORS = np.array([-1, 0.25, 0.7, 0.95]), np.array([0.25, 0.5, 1, 2, 4])
# A correction for curvature may be this share of the step.
_MOST_CORRECTION = 0.5


def metric(objective: Objective, point: Linearisation) -> Array:
    """The weights (k, size) that measure a step: prior sds, or relative change where there is no prior."""
    if objective.space.proper or not point.explicit:
        return np.ones_like(point.u)
    sd = point.precision.diagonal(0, 1, 2) ** -0.5
    size = np.maximum(np.abs(point.u).clip(LEAST_SIZE), np.where(np.isfinite(sd), 1e-4 * sd, 0.0))
    # An unknown with a distant origin is measured by what it does to the outputs.
    data = objective.data
    signal = 1 + np.linalg.norm(data.y / data.scale, axis=1) + np.sqrt(np.abs(point.cost))
    size = np.fmin(size, MOST_SENSITIVITY * signal[:, None] * sd)
    return np.where(objective.space.scale_free, 1 / size, 1.0)


class Found(NamedTuple):
    """Better states with their outputs, and the trust radius to go on with. That is 0 where none was found."""

    u: Array
    outputs: Array
    radius: Array


def search(objective: Objective, point: Linearisation, radius: Array) -> Found:
    """Shrink a trust region about each member until a Levenberg-Marquardt step within it lowers the cost.

    A step that falls short is curved along the valley and tried again. The outputs at its end give the model's
    curvature along it, so that costs one call (geodesic acceleration).
    """
    space = objective.space
    point, weights = point.complete(objective), metric(objective, point)
    directions, pull = point.subspace(objective)
    _, lengths, rotation = np.linalg.svd((directions * weights[:, None]).mT, full_matrices=False)
    directions, pull = rotation @ directions, np.matvec(rotation, pull)
    z = objective.working(point.u)

    found = Found(point.u.copy(), point.outputs.copy(), np.zeros(len(radius)))
    full = np.hypot.reduce(point.step * weights, axis=1, initial=0)
    radius = np.minimum(radius, full / 2)
    if space.scale_free.any():
        radius = np.where(np.isinf(radius), 1.0, radius)
    if (share := share_in_reach(objective, point.u, point.step)) is not None:
        radius = np.minimum(radius, _FAR_OUT * share * full)
    members = np.arange(len(radius))

    def attempt(members: Array, pull: Array, damping: Array) -> tuple[Array, Array, Array, Array]:
        """The damped step for this pull, as amounts of the directions, and where it leads."""
        own, amounts = objective.take(members), pull / damping
        if space.bounded and point.explicit:
            root = np.sqrt(damping)
            amounts = own.space.constrain(z[members], directions[members] / root[..., None], amounts * root) / root
        step = np.vecmat(amounts, directions[members])
        u = own.space.nearest_inside(point.u[members] + step, own.data.offset)
        if (share := share_in_reach(own, point.u[members], step)) is None:
            outputs = own.outputs(u)
        else:
            # A trial that is out of reach fails without a call.
            outputs = np.full((len(u), point.outputs.shape[1]), np.nan)
            if (near := share == 1).any():
                outputs[near] = own.take(near).outputs(u[near])
        return amounts, u, outputs, own.cost_of(u, outputs)

    for _ in range(_MOST_TRIALS):
        damping = levenberg_damping(pull[members] * lengths[members], lengths[members], radius[members], 0.05)
        amounts, u, outputs, cost = attempt(members, pull[members], damping)
        promised = np.vecdot(amounts, 2 * pull[members] - amounts)
        # A bound can turn a short step into a long one, and the radius acts on the step before that.
        length = np.linalg.norm([amounts, pull[members] / damping] * lengths[members], axis=2).min(axis=0)

        extra = np.matvec(
            directions[members], _second_order_pull(objective.take(members), point.take(members), u, outputs)
        )
        relative = np.hypot.reduce(extra / damping * lengths[members], axis=1, initial=0) / length
        short = point.cost[members] - cost < _SHORTFALL * promised
        if (again := np.flatnonzero(short & (relative < _MOST_CORRECTION))).size:
            _, *second = attempt(members[again], pull[members[again]] + extra[again], damping[again])
            better = second[2] < cost[again]
            for first, other in zip((u, outputs, cost), second, strict=True):
                first[again[better]] = other[better]

        ratio = (point.cost[members] - cost) / promised
        accepted = (ratio > _ACCEPTED) & (promised > 0)
        radius[members] = length * _FACTORS[np.count_nonzero(ratio[:, None] > _SHARES, axis=1)]
        for kept, values in zip(found, (u, outputs, radius[members]), strict=True):
            kept[members[accepted]] = values[accepted]
        members = members[~accepted & (promised > 1e-14 * np.abs(point.cost[members]) + 1e-12)]
        if not members.size:
            break
    return found


def _second_order_pull(objective: Objective, point: Linearisation, u: Array, outputs: Array) -> Array:
    """(k, size) what the part of the outputs at u that the Jacobian did not predict adds to the downhill gradient."""
    before, after = (objective.likelihood.fit(each, objective.data).residual for each in (point.outputs, outputs))
    return point.whitened_adjoint(objective, after - before + point.whitened_tangent(objective, u - point.u))
