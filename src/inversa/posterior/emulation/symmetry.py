"""Where a mode would recur if the model had a symmetry: with like components swapped, or with signs changed.

To a Gaussian process a second exact fit is a wild coincidence, yet sums of decays, peaks or products always have one.
"""

from itertools import combinations

import numpy as np

from ...arrays import Array
from ...solver.objective import Objective

# Symmetries are sought among so many unknowns, and this many are kept: those that the prior favours most.
_MOST_UNKNOWNS, _MOST_IMAGES = 12, 8192
# Three swaps exchange two peaks, each with its place, width and height.
_MOST_CHANGES = 3
# An image whose prior cost is this much above the mode's has too little mass to matter, however far it is.
_NEGLIGIBLE_COST = 40.0


def symmetric_images(objective: Objective, mode: Array, importance: Array) -> Array:
    """u (k, size) of the mode u (1, size) with some unknowns swapped in pairs or negated.

    Those with the most `importance` (N,) take part.
    """
    space, offset = objective.space, objective.data.offset
    x, unknowns = space.state(mode, offset), np.argsort(-importance, kind="stable")[:_MOST_UNKNOWNS]

    def allowed(moves: Array) -> tuple[Array, Array]:
        """u of the moved states, and their prior cost, which is infinite where the prior rules them out."""
        lawful = np.all([each.all(axis=1) for each, _ in space.rules(x + moves)], axis=0)
        u = space.coordinates(space.to_working(x + moves * lawful[:, None]), offset)
        return u, np.where(lawful, space.penalty(u) - space.penalty(mode), np.inf)

    unit = np.eye(x.shape[1])
    flips = -2 * (x * unit)[unknowns]
    swaps = np.reshape(
        [(x[0, j] - x[0, i]) * (unit[i] - unit[j]) for i, j in combinations(unknowns, 2)], (-1, len(unit))
    )
    changes = np.vstack([flips, swaps])
    changes = changes[np.abs(changes / space.scale).max(axis=1) > 0]
    changes = changes[allowed(changes)[1] < 2 * _NEGLIGIBLE_COST]
    moves, last, found = changes, np.arange(len(changes)), [flips.sum(axis=0, keepdims=True), changes]
    for _ in range(_MOST_CHANGES - 1):
        # Each is extended by every later change that touches other unknowns.
        apart = np.abs(moves[:, unknowns]) @ np.abs(changes[:, unknowns]).T == 0
        rows, last = np.nonzero(apart & (last[:, None] < np.arange(len(changes))))
        found.append(moves := moves[rows] + changes[last])
    u, costs = allowed(np.vstack(found))
    return u[np.argsort(costs, kind="stable")[: min(np.count_nonzero(costs < _NEGLIGIBLE_COST), _MOST_IMAGES)]]
