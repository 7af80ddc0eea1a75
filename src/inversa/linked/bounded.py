"""The Gauss-Newton step of the coupled unknowns within their bounds, by Mehrotra's interior-point method.

The barrier adds only to each node's own block, so an iteration costs one more factorisation, however many bounds bind.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..linalg.interior_point import Inequalities, PrimalDual, interior_point
from .arrowhead import Arrowhead

# The mean product of slack and multiplier at the end. A bound that barely binds is missed by its root, in sds.
_LAST_GAP = 1e-9


class Bounds(NamedTuple):
    """The inequalities `room` + step @ `normals` ≥ 0.

    Attributes:
        linked: The normals (c, b) at every node.
        shared: The normals (s, b′) of the shared unknowns.
        room: One for each inequality, node by node and then for the shared unknowns.
    """

    linked: Array
    shared: Array
    room: Array

    def along(self, system: Arrowhead, step: Array) -> Array:
        """The change in the room."""
        linked, shared = system.split(step)
        return np.r_[(linked @ self.linked).ravel(), shared @ self.shared]

    def along_transpose(self, system: Arrowhead, multipliers: Array) -> Array:
        """The transpose of `along`."""
        linked, shared = self._split(system, multipliers)
        return np.r_[(linked @ self.linked.T).ravel(), self.shared @ shared]

    def with_barrier(self, system: Arrowhead, curvature: Array) -> Arrowhead:
        """The system with the barrier's curvature added along each normal."""
        linked, shared = self._split(system, curvature)
        return system.plus(self.linked * linked[:, None] @ self.linked.T, self.shared * shared @ self.shared.T)

    def _split(self, system: Arrowhead, values: Array) -> tuple[Array, Array]:
        shape = len(system.border), self.linked.shape[1]
        return values[: shape[0] * shape[1]].reshape(shape), values[shape[0] * shape[1] :]


def bounded_step(system: Arrowhead, gradient: Array, bounds: Bounds) -> Array:
    """The minimum of gradient · step + stepᵀ H step / 2 within the bounds."""
    step = -system.solve(gradient)
    excess = -(bounds.room + bounds.along(system, step))
    if not (excess > 0).any():
        return step

    squared = Bounds(bounds.linked**2, bounds.shared**2, bounds.room)
    sd = np.sqrt(squared.along(system, 1 / system.diagonal))
    slack = np.maximum(np.maximum(bounds.room, excess), sd)
    start = PrimalDual(np.zeros_like(step), slack, np.maximum(excess / sd**2, 1 / slack))
    limits = Inequalities(
        bounds.room,
        partial(bounds.along, system),
        partial(bounds.along_transpose, system),
        lambda weights: bounds.with_barrier(system, weights).solve,
    )
    return interior_point(limits, start, gradient, lambda _: _LAST_GAP)[0].x
