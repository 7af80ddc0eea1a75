"""The marginal of one shared unknown, by holding it at a row of values and integrating all else by Laplace's method.

This is the method of Tierney and Kadane. It follows a curved valley into the tails, which a Gaussian cannot.
"""

import copy
from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline

from ...arrays import Array
from ...solver.status import Status
from ..prior import CoupledPrior
from ..search import JointMode

# The scan goes out in steps of one sd that grow by this factor, until the log density has fallen so far.
_GROWTH, _FALL, _MOST_STEPS = 1.15, 9.0, 10
# The unknown is held to this share of its sd.
_HOLD = 1e-3
_POINTS = 2**11


def scan(
    prior: CoupledPrior,
    mode: JointMode,
    search: Callable[..., JointMode | None],
    element: int,
    centre: float,
    sd: float,
) -> tuple[Array, Array] | None:
    """Evenly spaced values of one shared z, and their weights. None if the marginal could not be followed.

    Args:
        prior: That of the coupled unknowns.
        mode: The joint mode.
        search: Gives the mode under another prior, from the coupled and the local unknowns of a start.
        element: Which z.
        centre, sd: Roughly those of its marginal.
    """
    space, solved = prior.partition.shared.space, mode.statuses == Status.CONVERGED
    slopes = space.apply_root(np.eye(space.size))[:, element]
    offset = (space.offset if prior.offsets[1] is None else prior.offsets[1][0])[element]
    ends = space.lower[element] + 5 * _HOLD * sd, space.upper[element] - 5 * _HOLD * sd

    def held_at(z: float, start: JointMode) -> JointMode | None:
        held = copy.copy(prior)
        held.constraint = slopes / (_HOLD * sd), (z - offset) / (_HOLD * sd)
        found = search(held, start.coupled, start.local)
        return found if found and np.array_equal(found.statuses == Status.CONVERGED, solved) else None

    if not (middle := held_at(centre := float(np.clip(centre, *ends)), mode)):
        return None
    logs = {centre: middle.log_evidence}
    for sign, end in zip((-1, 1), ends, strict=True):
        z, last = centre, middle
        for step in sign * sd * _GROWTH ** np.arange(_MOST_STEPS):
            if z == end or last.log_evidence < max(logs.values()) - _FALL:
                break
            if not (ahead := held_at(z := float(np.clip(z + step, *ends)), last)):
                return None
            last, logs[z] = ahead, ahead.log_evidence
        else:
            return None
    values, densities = np.array(sorted(logs.items())).T
    if len(values) < 3 or not np.isfinite(densities).all():
        return None
    grid = np.linspace(values[0], values[-1], _POINTS)
    weights = np.exp(CubicSpline(values, densities - densities.max())(grid))
    return grid, weights / weights.sum()
