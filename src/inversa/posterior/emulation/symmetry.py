"""Where a mode would recur if the model had a symmetry: with like components swapped, or with signs changed.

To a Gaussian process a second exact fit is a wild coincidence, yet sums of decays, peaks or products always have one.
"""

import numpy as np

from ...arrays import Array
from ...solver.objective import Objective

# Symmetries are sought among so many unknowns, and this many are kept: those that the prior favours most.
_MOST_UNKNOWNS, _MOST_IMAGES = 24, 8192
# Three swaps exchange two peaks, each with its place, width and height.
_MOST_CHANGES = 3
# Of more changes than this, only those with the same gap in the state are combined, as in arrays of components.
_FEW_CHANGES = 28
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

    # A change is a pair of unknowns. One that is paired with itself is negated.
    first, second = (np.sort(unknowns)[each] for each in np.triu_indices(len(unknowns)))
    unit, negated = np.eye(x.shape[1]), first == second
    changes = np.where(
        negated[:, None], -2 * x * unit[first], (x[0, second] - x[0, first])[:, None] * (unit[first] - unit[second])
    )
    found, usable = [changes[negated].sum(axis=0, keepdims=True)], allowed(changes)[1] < 2 * _NEGLIGIBLE_COST
    changes, gaps = changes[usable], (second - first)[usable] * (usable.sum() > _FEW_CHANGES)
    found.append(moves := changes)
    last = np.arange(len(changes))
    for _ in range(_MOST_CHANGES - 1):
        # Each is extended by every later change that touches other unknowns.
        apart = np.abs(moves) @ np.abs(changes).T == 0
        rows, last = np.nonzero(apart & (last[:, None] < np.arange(len(changes))) & (gaps[last, None] == gaps))
        found.append(moves := moves[rows] + changes[last])
    u, costs = allowed(np.vstack(found))
    return u[np.argsort(costs, kind="stable")[: min(np.count_nonzero(costs < _NEGLIGIBLE_COST), _MOST_IMAGES)]]
