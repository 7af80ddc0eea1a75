"""Leaves a saddle of a large state.

Gauss-Newton stops on a saddle only if symmetry holds it there, and then some unknowns have not moved. Lanczos' method
starts from those, and looks for negative curvature with a few Hessian-vector products.
"""

import numpy as np

from ...arrays import Array
from ...linalg.lanczos import negative_directions
from ..linearisation import Linearisation
from ..objective import Objective
from ..step_limit import in_reach
from .jacobian import cost_and_gradient
from .system import System

# Each product costs a gradient and a solve. They stop once the Hessian differs from H by less than this share.
_MOST_PRODUCTS, _NOTHING_NEW = 5, 0.02
# The step of a product, and the moves off a saddle that are tried, in posterior sds.
_STEP, _LENGTHS = 0.02, np.geomspace(0.3, 100, 6)


def lower_state(objective: Objective, system: System, point: Linearisation, first: Linearisation) -> Array | None:
    """A u (1, size) with a lower cost than a converged point that began at `first`, if one is found."""
    space = objective.space
    unmoved = np.abs(space.apply_root(point.u - first.u)) < 1e-9 * space.scale
    start = space.gradient(unmoved * np.random.default_rng(0).standard_normal(unmoved.shape) / space.scale)
    if objective.problem.linear or not start.any():
        return None
    # H = D + Aᵀ A has no root at hand. A move x is held as (√D x, A x), whose length is that of x in posterior sds.
    root = np.sqrt(system.curvature.clip(1e-30))

    def product(_: Array, vectors: Array) -> Array:
        """H⁻¹ times the Hessian, which is a difference of gradients."""
        move, seen = vectors[:, : space.size] / root, vectors[:, space.size :]
        change = (cost_and_gradient(objective, point.u + _STEP * move)[1] - point.gradient) / _STEP
        if not np.isfinite(change).all():
            return vectors * np.nan
        move, seen = system.solve(change - system.curvature * move, -seen, _NOTHING_NEW / 2)
        return vectors + np.hstack([root * move, seen])

    down = negative_directions(
        product, np.hstack([root * start, system.seen(start)]), _MOST_PRODUCTS, tolerance=_NOTHING_NEW
    )
    if not len(down.get(0, ())):
        return None
    candidates = in_reach(objective, point.u, np.outer(_LENGTHS, down[0][0, : space.size] / root))
    costs = np.nan_to_num(objective.cost(candidates), nan=np.inf)
    return candidates[[costs.argmin()]] if costs.min() < point.cost[0] - 1e-3 else None
