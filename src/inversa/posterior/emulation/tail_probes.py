"""True calls where the tails of an emulated posterior end.

A regression grows without bound beyond its calls, where the model may level off. It then cuts a tail short, which no
test at its own draws can show, since it has none there.
"""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ..descent import Descent
from ..laplace import Gaussians
from ..search.profiles import HOLD, follow_profiles
from ..target import Points, Target

# A tail is called where this share of the emulated mass lies beyond.
_BEYOND = 5e-4
# The true log density there may exceed the emulated by this much, so that the tail holds well under a hundredth.
_MOST_EXCESS = 1.0
# One call serves the ends that lie within this share of their distance from the mode.
_SAME_END = 0.5
# The first calls go to so many ends, those at which the emulator is least linear. All together are at most the second.
_FIRST_CALLS, _MOST_CALLS = 8, 48
# So many profiles are followed, those that are least linear so many of the mode's sds out.
_MOST_PROFILES, _REACH = 64, 3.3
# An end needs no call if the error to expect there is less than this, in noise sds.
_SMALL_ERROR = 0.3


def reaches_true_tails(emulated: Target, mode: Gaussians, call: Callable[[Array], Array]) -> bool:
    """Whether the true density is about as low as the emulated where the profiles of the unknowns end.

    Args:
        emulated: The emulated posterior.
        mode: Its heaviest.
        call: Gives the true outputs at u.
    """
    centre = emulated.linearise(mode.centres)
    ends, directions = _profile_ends(emulated, mode, _bent_directions(emulated, mode, centre))
    if not len(ends):
        return True
    points = emulated.linearise(ends)
    bends = _bends(emulated, centre, ends, points.outputs)
    order, error_share, excess = _distinct(ends - mode.centres, np.argsort(-bends)), 1.0, np.empty(0)
    for part in np.split(order, [_FIRST_CALLS]):
        if not len(rows := part[error_share * bends[part] > _SMALL_ERROR]):
            break
        some, held = points.take(rows), directions[rows] / HOLD
        outputs = call(emulated.scores.to_u(some.v))
        true = some._replace(outputs=outputs, cost=emulated.cost(some.v, outputs))
        excess = np.r_[excess, _least_cost(emulated, some, held) - _least_cost(emulated, true, held)]
        error_share = np.nanmax(_distances(emulated, some.outputs, outputs) / bends[rows], initial=0.0)
    return not (excess / 2 > _MOST_EXCESS).any()


def _distances(target: Target, outputs: Array, others: Array) -> Array:
    """(k,) between two sets of outputs, in noise sds."""
    return np.linalg.norm(target.whiten(outputs, (others - outputs)[:, None])[1][:, 0], axis=1)


def _bends(target: Target, centre: Points, v: Array, outputs: Array) -> Array:
    """(k,) how far the outputs at v depart from the model that is linear about a centre."""
    return _distances(target, outputs, centre.outputs + (v - centre.v) @ centre.jacobian[0])


def _bent_directions(target: Target, mode: Gaussians, centre: Points) -> Array:
    """(k, size) unit vectors, up or down one unknown, along which the emulator is least linear."""
    directions = np.vstack([np.eye(target.size), -np.eye(target.size)])
    v = target.inside(mode.centres + _REACH * (directions @ mode.tangents(0)))
    return directions[np.argsort(-_bends(target, centre, v, target.evaluate(v)[0]))[:_MOST_PROFILES]]


def _distinct(moves: Array, rows: Array) -> Array:
    """The first of some rows whose moves from the mode are unlike an earlier one's."""
    kept = rows[:0]
    while len(rows) and len(kept) < _MOST_CALLS:
        kept, first = np.append(kept, rows[0]), moves[rows[0]]
        rows = rows[np.linalg.norm(moves[rows] - first, axis=1) > _SAME_END * np.linalg.norm(first)]
    return kept


def _profile_ends(target: Target, mode: Gaussians, along: Array) -> tuple[Array, Array]:
    """v (k, size) where the profiles that are not Gaussian end, and their directions."""
    ends, directions = [], []
    for profile in follow_profiles(target, mode, along):
        if profile is not None and len(profile.v):
            beyond = profile.masses[::-1].cumsum()[::-1] / (0.5 + profile.masses.sum())
            ends.append(profile.v[np.count_nonzero(beyond[:-1] > _BEYOND)])
            directions.append(profile.direction)
    return np.reshape(ends, (-1, target.size)), np.reshape(directions, (-1, target.size))


def _least_cost(target: Target, points: Points, held: Array) -> Array:
    """(k,) the cost after a Gauss-Newton step across each profile, since the true ridge may lie beside the emulated."""
    return points.cost - Descent(target).resume(points, 0.0, 0, held).decrements
