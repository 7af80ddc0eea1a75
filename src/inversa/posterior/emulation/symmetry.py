"""Where a mode would recur if the model had a symmetry: with like components swapped, or with signs changed.

To a Gaussian process a second exact fit is a wild coincidence, yet sums of decays, peaks or products always have one.
The unknowns that change are taken to be evenly spaced in the state, as they are in blocks, in the rows or columns of an
array, and in names that are listed in a like order for each component.
"""

from functools import cache
from itertools import product

import numpy as np

from ...arrays import Array
from ...solver.objective import Objective

# Symmetries are sought among so many unknowns, and a component has at most so many.
_MOST_UNKNOWNS, _MOST_SWAPS = 24, 4
# An image whose prior cost is this much above the mode's has too little mass to matter, however far it is.
_NEGLIGIBLE_COST = 40.0


def symmetric_images(objective: Objective, mode: Array, importance: Array) -> tuple[Array, Array]:
    """u (k, size) of the mode u (1, size) with some unknowns swapped in pairs or negated, and (k,) the pairs swapped.

    The unknowns with the most `importance` (N,) take part.
    """
    space, offset = objective.space, objective.data.offset
    unknowns = np.sort(np.argsort(-importance, kind="stable")[:_MOST_UNKNOWNS])
    orders, signs = _signed_permutations(len(unknowns))
    x = space.state(mode, offset).repeat(len(orders), axis=0)
    x[:, unknowns] = x[0, unknowns][orders] * signs
    lawful = np.all([each.all(axis=1) for each, _ in space.rules(x)], axis=0)
    u = space.coordinates(space.to_working(x[lawful]), offset)
    likely = space.penalty(u) < space.penalty(mode) + _NEGLIGIBLE_COST
    return u[likely], (orders > np.arange(len(unknowns))).sum(axis=1)[lawful][likely]


@cache
def _signed_permutations(size: int) -> tuple[Array, Array]:
    """Orders and signs (k, size), beginning with the identity. Each negates a slice, or swaps it with a shifted one."""
    found, every = {(tuple(range(size)), (1,) * size): None}, np.arange(size)
    for first, step, count in product(range(size), range(1, size + 1), range(1, size + 1)):
        if len(some := every[first::step][:count]) < count:
            continue
        found[tuple(every), tuple(np.where(np.isin(every, some), -1, 1))] = None
        for gap in range(1, size - some[-1]) if count <= _MOST_SWAPS else ():
            if gap % step or gap >= step * count:
                order = every.copy()
                order[some], order[some + gap] = some + gap, some
                found[tuple(order), (1,) * size] = None
    orders, signs = np.array(list(found)).swapaxes(0, 1)
    return orders, signs
