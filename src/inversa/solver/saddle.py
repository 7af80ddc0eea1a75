"""Leaves a stationary point that is not a minimum.

Gauss-Newton stops on a saddle only if symmetry holds it there. So where there is a sign of that, or the derivative
check shows much curvature, a few Hessian-vector products look for a direction in which the cost curves down.
"""

import numpy as np

from ..arrays import Array, some
from ..linalg.box import solve_free
from ..linalg.covariance_root import CovarianceRoot
from ..linalg.lanczos import negative_directions
from ..model.differences import generic
from .broyden import MANY
from .curvature import typical_size
from .derivative_check import generic_move
from .linearisation import Linearisation, linearise, prior_terms
from .objective import Objective
from .step_limit import in_reach

# Curvatures are relative to that of Gauss-Newton. A second-order term beyond this is worth Hessian-vector products.
_SUSPECT = 0.3
# The small terms of many unknowns seldom add up to this.
_STRONG = 6
# Each product costs a Jacobian. They stop early once the Hessian shows nothing new, or clearly curves down.
_MOST_PRODUCTS, _NOTHING_NEW, _CLEARLY_DOWN = 5, 0.02, -0.1
# The step of a product, in posterior sds. It is also at most this share of an unknown's typical size.
_PRODUCT_STEP = 0.02
# A slope against a bound holds an unknown there if it is this steep, over one sd of that unknown alone.
_PRESSED = 0.1
# So many powers leave 6% of a direction in which the data weigh as much as the prior. Less than the second is nothing.
_POWERS, _LEAST_LEFT = 4, 0.1
# Upward and downward curvature may cancel along one such direction, so this many are probed.
_PROBES = 2
# Lanczos' method starts from one of them, with this much of every axis added.
_OF_ALL_AXES = 0.003
# The moves off a saddle that are tried, in posterior sds, and the place among them of the shortest that is taken.
_LENGTHS, _SHORTEST = np.geomspace(0.01, 30, 8), 3
# The same along a direction that nothing confines, relative to the size of the state.
_FLAT_LENGTHS = np.array([1e-3, 0.03, 0.3, 0.9, 3, 30])


def saddle_signs(point: Linearisation, cov_root: CovarianceRoot, second_order: Array, starts: Array) -> Array:
    """(k,) which members show a sign that `lower_states` would follow up."""
    signs, idle = ~(np.abs(second_order) < _SUSPECT), cov_root.null | _unmoved(point, starts)
    return signs | idle.any(axis=1) if some(idle) else signs


def lower_states(
    objective: Objective, point: Linearisation, cov_root: CovarianceRoot, second_order: Array, first: Linearisation
) -> dict[int, Array]:
    """A lower u (1, size) for each converged member that is on a saddle or a plateau."""
    space, unmoved = objective.space, _unmoved(point, first.u)
    suspect, strong, start = _suspects(objective, point, cov_root, second_order, unmoved)
    directions: dict[int, list[Array]] = {}
    if (rows := np.flatnonzero(suspect | cov_root.null.any(axis=1))).size:
        # Beside strong curvature, weak curvature takes longer to show.
        products = _MOST_PRODUCTS * np.where(strong[rows], 2, 1)
        found = _downward(objective.take(rows), point.take(rows), cov_root.take(rows), start[rows], products)
        directions = {int(rows[i]): each for i, each in found.items()}
    # Curvature says nothing of a start where the model is flat to one side, or to second order.
    stationary = (first.decrement < 1e-10 * first.cost) & unmoved.all(axis=1) & (first.u == space.centre).all(axis=1)
    for i in np.flatnonzero(stationary).tolist():
        directions.setdefault(i, []).append(generic_move(cov_root.take(slice(i, i + 1)))[0])

    lower = {}
    for i, candidates in directions.items():
        one = slice(i, i + 1)
        if (u := _lowest(objective.take(one), point.take(one), cov_root.take(one), candidates)).size:
            lower[i] = u
    return lower


def _suspects(
    objective: Objective, point: Linearisation, cov_root: CovarianceRoot, second_order: Array, unmoved: Array
) -> tuple[Array, Array, Array]:
    """Narrow down the signs of a saddle by a few more checks, at one call each.

    Returns:
        Which members are worth Hessian-vector products, which show strong curvature, and a first move (k, size).
    """
    space, start = objective.space, generic_move(cov_root)
    # Along many unknowns at once, small terms add up, so those need a strong sign. A saddle curves up too.
    least, most = (-_SUSPECT, _SUSPECT) if space.size < MANY else (-max(_STRONG, space.size / 8), 3 * space.size)
    suspect = ~((least < second_order) & (second_order < most))
    held = _held_by_bounds(objective, point) if space.bounded and space.diagonal and point.precision.size else None
    if held is not None and (rows := np.flatnonzero(suspect & held.any(axis=1))).size:
        part, second_order = point.take(rows), second_order.copy()
        free = _keeping(held[rows], part, start[rows])
        second_order[rows] = part.check(objective.take(rows), cov_root.take(rows), free).second_order
        suspect = ~((least < second_order) & (second_order < most))
    # The other directions may have hidden the curvature along those that symmetry has kept the search from.
    strong = np.abs(second_order) > _STRONG
    unmeasured = _unmeasured(objective, point, cov_root)
    if space.size >= MANY:
        unmeasured *= strong[:, None, None]
    probes = [(start * unmoved, np.inf), *((each, _SUSPECT) for each in unmeasured.swapaxes(0, 1))]
    start = np.where(unmeasured[:, 0].any(axis=1, keepdims=True), unmeasured[:, 0] + _OF_ALL_AXES * start, start)
    for direction, most in probes:
        if (rows := np.flatnonzero(~suspect & direction.any(axis=1))).size:
            along = point.take(rows).check(objective.take(rows), cov_root.take(rows), direction[rows]).second_order
            rows = rows[~((along > -_SUSPECT) & (along < most))]
            suspect[rows], start[rows] = True, direction[rows]
    return suspect, strong, start


def _unmoved(point: Linearisation, starts: Array) -> Array:
    """(k, size) which coordinates are where they began."""
    return np.abs(point.u - starts) < 1e-5


def _held_by_bounds(objective: Objective, point: Linearisation) -> Array:
    """(k, size) the independent unknowns that the cost presses against a bound. Their curvature makes no saddle."""
    pressed = point.gradient**2 > _PRESSED**2 * point.precision.diagonal(0, 1, 2)
    return objective.space.at_bound(objective.working(point.u)) & pressed


def _keeping(held: Array, point: Linearisation, move: Array) -> Array:
    """The nearest move, in posterior sds, that leaves the `held` coordinates as they are."""
    return solve_free(point.precision, ~held, np.where(held, 0.0, np.matvec(point.precision, move)))[0]


def _unmeasured(objective: Objective, point: Linearisation, cov_root: CovarianceRoot) -> Array:
    """(k, j, size) moves of one sd among the directions that the data do not constrain, or zero if there are none.

    A reflection that leaves the model as it is, such as a change of sign or an exchange of components, holds the search
    on its mirror. The Jacobian vanishes across that mirror. Power iteration on 1 − A finds such directions.
    """
    k, size = point.u.shape
    curvature = np.broadcast_to(prior_terms(objective.space, point.u)[1], (k, size))[:, None]
    # The trace of 1 − A is at least 1 if there is one such direction.
    if not some(possible := np.vecdot(cov_root.variances(), curvature[:, 0]) > 0.5):
        return np.zeros((k, _PROBES, size))
    moves = np.broadcast_to(generic(_PROBES * size).reshape(_PROBES, size), (k, _PROBES, size))
    for _ in range(_POWERS):
        moves = cov_root.combine(cov_root.resolve(curvature * moves))
    lengths = np.sqrt(np.vecdot(moves, curvature * moves))[..., None]
    return np.where((lengths > _LEAST_LEFT) & possible[:, None, None], moves / lengths, 0.0)


def _downward(
    objective: Objective, point: Linearisation, cov_root: CovarianceRoot, start: Array, products: Array
) -> dict[int, list[Array]]:
    """By member, any directions in which the cost curves down, and one in which it is flat.

    Lanczos' method runs along the posterior's axes, where the Hessian is near the identity, from `start` (k, size).
    Each product is a difference of gradients.
    """
    space, null, axes = objective.space, cov_root.null, _axes(cov_root)
    distance, longest = _product_steps(objective, point)
    u, gradient = _off_the_bounds(objective, point, axes), point.gradient.copy()
    if some(moved := (u != point.u).any(axis=1)):
        gradient[moved] = linearise(objective.take(moved), u[moved]).gradient

    def product(members: Array, amounts: Array) -> Array:
        own, own_axes = objective.take(members), axes.take(members)
        move = own_axes.combine(amounts[:, None])[:, 0]
        step = np.fmin(distance[members], np.fmin.reduce(longest[members] / np.abs(own.space.apply_root(move)), axis=1))
        change = linearise(own, u[members] + step[:, None] * move).gradient - gradient[members]
        return own_axes.resolve(change[:, None])[:, 0] / step[:, None]

    amounts = axes.resolve(_precision_times(objective, point, start)[:, None])[:, 0] + null * generic(space.size)
    # Beside a bound the first direction that curves down may be one that the bound closes.
    enough = None if space.bounded else _CLEARLY_DOWN
    down = negative_directions(product, amounts, products, tolerance=_NOTHING_NEW, enough=enough)
    found = {i: list(vectors[:3]) for i, vectors in down.items() if len(vectors)}
    for i in np.flatnonzero(null.any(axis=1)).tolist():
        found.setdefault(i, []).append(null[i] * generic(space.size))
    return {i: list(axes.take(slice(i, i + 1)).combine(np.array([each]))[0]) for i, each in found.items()}


def _axes(cov_root: CovarianceRoot) -> CovarianceRoot:
    """The root with its null directions kept."""
    return CovarianceRoot(cov_root.vectors, np.zeros_like(cov_root.null)) if some(cov_root.null) else cov_root


def _product_steps(objective: Objective, point: Linearisation) -> tuple[Array, Array]:
    """The step of a product in posterior sds (k,), and the most that it may change each z (k, N)."""
    space, distance = objective.space, np.maximum(objective.smooth_distance(len(point.u)), _PRODUCT_STEP)
    size = np.minimum(typical_size(objective, point), space.upper - space.lower)
    return distance, size * distance[:, None].clip(max=0.4)


def _off_the_bounds(objective: Objective, point: Linearisation, axes: CovarianceRoot) -> Array:
    """A u just inside the bounds, from which a product's step has room in every direction."""
    space, z = objective.space, objective.working(point.u)
    if not space.bounded:
        return point.u
    distance, longest = _product_steps(objective, point)
    margin = np.fmin(distance[:, None] * space.sds(axes), longest)
    inwards = space.root.solve(z.clip(space.lower + margin, space.upper - margin) - z)
    return space.nearest_inside(point.u + inwards, objective.data.offset)


def _precision_times(objective: Objective, point: Linearisation, moves: Array) -> Array:
    """The Gauss-Newton precision times moves in u (k, size)."""
    point = point.complete(objective)
    from_data = point.whitened_adjoint(objective, point.whitened_tangent(objective, moves))
    return from_data + prior_terms(objective.space, point.u)[1] * moves


def _lowest(objective: Objective, point: Linearisation, cov_root: CovarianceRoot, directions: list[Array]) -> Array:
    """A u to go on from, if the cost is clearly lower somewhere along the directions than at one member's point."""
    origin, lengths, (cost,), flat = point.u, _LENGTHS, point.cost, some(cov_root.null)
    margin = 1e-9 * (1 + abs(cost))
    if objective.accuracies:
        residual = objective.likelihood.fit(point.complete(objective).outputs, objective.data).residual
        margin += 8 * objective.learnt("roughness", 1)[0] * np.linalg.norm(residual)
    if flat:
        directions = [d / np.abs(d / np.abs(point.u[0]).clip(1)).max() for d in directions if d.any()]
        # It may be flat only on a bound, as a phase is where the amplitude is zero.
        origin, lengths, margin = _off_the_bounds(objective, point, _axes(cov_root)), _FLAT_LENGTHS, margin + 1e-3
    moves = np.array(directions)[:, None, None] * np.array([lengths, -lengths])[..., None]
    candidates = in_reach(objective, origin, moves.reshape(-1, point.u.size))
    costs = np.nan_to_num(objective.cost(candidates), nan=np.inf).reshape(moves.shape[:3])
    # What is left of the slope lowers one side by up to twice the decrement, but not the mean of both.
    if not (costs.min() < cost - margin - 2 * point.decrement[0] or costs.mean(axis=1).min() < cost - margin):
        return candidates[:0]
    direction, side, length = np.unravel_index(costs.argmin(), costs.shape)
    # A straight line soon leaves a curved valley. From so near, the solver would stop again at once.
    if not flat and length < _SHORTEST and np.isfinite(costs[direction, side, _SHORTEST]):
        return candidates.reshape(moves.shape)[direction, side, [_SHORTEST]]
    return candidates[[costs.argmin()]]
