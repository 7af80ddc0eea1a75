"""The Gauss-Newton step of a large state within its bounds, by a projected Newton method on the dual (Bertsekas).

With Lagrange multipliers λ on the bounds, the step in z is its free value plus Ŝ λ. So each iteration needs only solves
with the system as it is, however many bounds are active. An interior-point method would factor a new one each time.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ...arrays import Array
from ...errors import InputError
from .system import System

# The step is found to this share of its length, or to this many posterior sds if that is more.
_RELATIVE_ERROR, _LEAST_ERROR = 0.02, 1e-5
_MOST_ROUNDS = 400
# The active set changes from round to round, so conjugate gradients stop at this share of the gaps, or after so many.
_ROUND_ERROR, _MOST_PRODUCTS = 0.1, 12


def step_within_bounds(system: System, step: Array, low: Array, high: Array, multipliers: Array) -> Array:
    """The minimum of the quadratic model for low <= T step <= high.

    Args:
        system: The precision.
        step: (size,) the minimum without bounds.
        low, high: (N,) the room that z has.
        multipliers: (N,) those of an earlier step, positive on lower bounds. They are updated in place.
    """
    space = system.space

    def respond(added: Array) -> tuple[Array, Array]:
        """The change in the step and in z for these multipliers: H⁻¹ Tᵀ λ and Ŝ λ."""
        move = system.solve(space.gradient(added[None]), tolerance=_LEAST_ERROR)[0][0]
        return move, space.apply_root(move)

    def precision_times(change: Array) -> Array:
        """Ŝ⁻¹ times a change in z."""
        from_prior = space.solve_root_transpose(space.root.solve(change) * system.curvature)
        return from_prior + system.observations.apply_transpose(system.observations.apply(change[None]))[0]

    step = step + respond(multipliers)[0] if multipliers.any() else step
    change = space.apply_root(step)
    for _ in range(_MOST_ROUNDS):
        side = np.where(multipliers != 0, np.sign(multipliers), 1.0 * (change < low) - (change > high))
        gap = np.select([side > 0, side < 0], [low - change, high - change])
        if gap @ precision_times(gap) <= max(_RELATIVE_ERROR**2 * system.squared_length(step), _LEAST_ERROR**2):
            return step + space.root.solve(gap)

        # Newton's step solves Ŝ λ = gap on the active bounds, in prior sds. The precision is its preconditioner.
        active = (side != 0) / space.scale
        covariance = _scaled(lambda each: respond(each)[1], active)
        precision = _scaled(precision_times, (side != 0) * space.scale)
        newton = active * cg(covariance, active * gap, rtol=_ROUND_ERROR, maxiter=_MOST_PRODUCTS, M=precision)[0]

        # No multiplier may change its sign. Search back along the projected step until the dual's cost falls.
        for share in 0.5 ** np.arange(30):
            added = np.where((multipliers + share * newton) * side > 0, share * newton, -multipliers)
            if added @ gap > 0:
                move, response = respond(added)
                if added @ response < 1.9 * (added @ gap):
                    multipliers += added
                    step, change = step + move, change + response
                    break
    raise InputError(
        "The mode within the bounds was not found. A very smooth prior makes thousands of bounds nearly redundant: "
        "use a rougher correlation, or a LogNormal prior in place of the bounds."
    )


def _scaled(product: Callable[[Array], Array], scale: Array) -> LinearOperator:
    """A matrix that is known by its products, with its rows and its columns scaled."""
    return LinearOperator((len(scale), len(scale)), lambda each: scale * product(scale * each), dtype=float)
