"""One search of the prior for other modes, which serves all the soundings of a batch.

If a measurement has a second mode, the prediction at that mode is nearly the same measurement, and its retrieval ends
at the first mode instead. So predictions at states all over the prior are retrieved, and the states that are not found
again are kept, each with the mode that was found in its place. Usually there are none. Otherwise each sounding
takes the pairs that have one end near its own mode, and descends from the other end.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..problem.space import WhitenedSpace
from ..solver.gauss_newton import Settings
from ..solver.objective import Objective
from ..solver.solve import Solution, solve
from .prior_region import PriorRegion

_ROUGH = Settings(max_iterations=30, tolerance=0.1)
# Each sounding descends from so many of so many nearest pairs. Pairs that span the same way, within the third number of
# prior sds, come last, since they lead to the same minimum.
_STARTS, _NEAREST, _ALIKE = 4, 32, 0.7
# A descent is judged after each of these numbers of steps. A plateau that slopes towards the mode shows at its start,
# and another mode at its end. From a fold of the model it may leap home, so that shows only on the way.
_STAGES = (0, 1, 1, _ROUGH.max_iterations)
# A point is beyond the Gaussian if that gives it this much more cost than it has, and more than twice as much.
_BEYOND = 16.0
# A region matters if it would add this share to a variance.
_MATTERS = 0.01
# Rough descents to one minimum end within this of each other in cost.
_DISTINCT = 1.0
# The search serves priors whose sds are within these multiples of its own. Half of its states are twice as wide.
_LIKE_PRIOR = 0.25, 1.5


class Ambiguities(NamedTuple):
    """States (j, size) that a retrieval of their own prediction missed, and the modes (j, size) that it found.

    Both are u of the space that was searched, about its own prior mean.
    """

    space: WhitenedSpace
    states: Array
    modes: Array

    def cover(self, objective: Objective) -> Array:
        """(k,) whether the prior that was searched stands for that of each sounding, which may have its own."""
        roots = objective.data.roots
        ratios = (objective.space.scale[None] if roots is None else np.linalg.norm(roots, axis=2)) / self.space.scale
        alike = (ratios > _LIKE_PRIOR[0]) & (ratios < _LIKE_PRIOR[1]) & (objective.space.size <= self.space.size)
        return np.asarray(alike.all(axis=1))


def spread_states(space: WhitenedSpace, region: PriorRegion, rng: np.random.Generator, count: int) -> Array:
    """u (count, size), half from the prior and half from twice as wide, since even a light mode matters if far."""
    states = region.mirrored(space, region.draw(rng, count, (1.0, 2.0)), None)
    for density in space.densities:
        states[::2, density.span] = density.draw(rng, len(states[::2]))
    return states


def find_ambiguities(objective: Objective, starts: Array, states: Array, capacity: int) -> tuple[Array, int]:
    """Retrieve the predictions at some states. Gives `Ambiguities` side by side, and the number of states that had one.

    Args:
        objective: Has the inputs, gaps, noise and prior mean for each state. Its measurements are not used.
        starts: (k, size) where the soundings' retrievals start.
        states: (k, size) from `spread_states`.
        capacity: As for `Objective.compiled`.
    """
    states = objective.space.nearest_inside(states, objective.data.offset)
    predictions = objective.outputs(states)[:, : objective.likelihood.size]
    if not len(rows := np.flatnonzero(np.isfinite(predictions).all(axis=1))):
        return np.hstack([states, states])[:0], 0
    data, states = objective.data._replace(y=predictions).take(rows), states[rows]
    simulated = objective.with_data(data)
    cost = simulated.cost_of(states, predictions[rows]) if simulated.likelihood.gaussian else simulated.cost(states)
    found = solve(simulated.compiled(capacity), starts[rows], _ROUGH, verified=False)
    missed = _beyond(_squared_distances(simulated, found, states), cost - found.point.cost)
    ends = [simulated.space.coordinates(simulated.working(u)) for u in (states, found.point.u)]
    return np.hstack(ends)[missed], len(rows)


def find_rivals(objective: Objective, solution: Solution, known: Ambiguities, slack: float = 0.0) -> Array:
    """(k, j, size) points at which each sounding has mass that its Gaussian lacks, or may have, among rows of NaN.

    Args:
        objective: Of the soundings.
        solution: Their retrievals.
        known: From `find_ambiguities`.
        slack: How many noise sds the objective's model may be off by.
    """
    modes, count = solution.point.u, min(len(known.states), _STARTS)
    rivals = np.full((len(modes), count, modes.shape[1]), np.nan)
    if not (count and len(rows := np.flatnonzero(np.isfinite(solution.point.cost + modes.sum(axis=1))))):
        return rivals
    objective, solution = objective.take(rows), solution.take(rows)
    space, offset, mode = objective.space, objective.data.offset, solution.point
    log_mass = -(mode.cost + solution.cov_root.log_precision()) / 2
    ends, far_costs = np.empty((len(rows), count, modes.shape[1])), np.empty((len(rows), count))
    for i, start in enumerate(_starts(known, known.space.coordinates(objective.working(mode.u)), count)):
        u = space.nearest_inside(space.coordinates(known.space.working(start), offset), offset)
        for steps in _STAGES:
            end = solve(objective, u, _ROUGH._replace(max_iterations=steps), verified=False)
            point, u = end.point, end.point.u
            squares, rise = _squared_distances(objective, solution, point.u), point.cost - mode.cost
            rise = np.where(rise > 0, (np.sqrt(np.abs(rise)) - slack).clip(0) ** 2, rise)
            share = -(mode.cost + rise + end.cov_root.log_precision()) / 2 - log_mass
            matters = _beyond(squares, rise) & (share + np.log(squares) > np.log(_MATTERS))
            rivals[rows[matters], i] = point.u[matters]
        ends[:, i], far_costs[:, i] = end.point.u, np.where(squares > _BEYOND, end.point.cost, np.nan)
    # Several other minima, however light, show a rugged cost, in which a few descents prove nothing.
    rugged = np.fmax.reduce(far_costs, axis=1) - np.fmin.reduce(far_costs, axis=1) > _DISTINCT
    rivals[rows[rugged]] = ends[rugged]
    return rivals


def _starts(known: Ambiguities, modes: Array, count: int) -> Iterator[Array]:
    """So many starts (k, size) for soundings with these modes. A retrieval may have ended at either end of a pair."""
    from scipy.spatial import KDTree

    near, far = np.vstack([known.modes, known.states]), np.vstack([known.states, known.modes])
    nearest = KDTree(near).query(modes, list(range(1, min(_NEAREST, len(near)) + 1)))[1]
    ways, rows, demerits = (far - near)[nearest], np.arange(len(modes)), np.zeros(nearest.shape)
    for _ in range(count):
        chosen = demerits.argmin(axis=1)
        demerits += np.linalg.norm(ways - ways[rows, chosen, None], axis=2) < _ALIKE
        demerits[rows, chosen] = np.inf
        yield far[nearest[rows, chosen]]


def _squared_distances(objective: Objective, solution: Solution, u: Array) -> Array:
    """(k,) from each mode, in the sds of its Gaussian."""
    mode = solution.point.u
    moves, vectors = objective.space.wrap(u, mode) - mode, solution.cov_root.vectors
    usable = np.isfinite(vectors.sum(axis=(1, 2)))[:, None, None]
    standard = np.linalg.solve(np.where(usable, vectors.mT, np.eye(len(vectors[0]))), moves[..., None])[..., 0]
    return np.vecdot(standard, standard)


def _beyond(squares: Array, rise: Array) -> Array:
    """Whether points at these squared distances from a mode, with this rise in cost, are beyond its Gaussian."""
    return squares > np.maximum(rise + _BEYOND, 2 * rise)
