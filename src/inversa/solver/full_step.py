"""The rules for undamped steps. A compiled loop follows them too."""

from typing import Protocol

import numpy as np

from ..arrays import Array, Namespace, some
from ..problem.space import WhitenedSpace

#: A full step is taken if it lowers the cost by this share of what it promised.
KEPT_PROMISE = 0.25
#: A first step is taken down to this share of the squared tolerance, so that a linear problem gets its exact answer.
FIRST_STEP = 1e-6
#: An unknown with no prior is measured by its own size, but at least by this share of its start.
LEAST_SIZE = 0.1
# Convergence is slow if a step from a squared distance below the first leaves more than the second share of it.
_NEAR, _SLOW = 4.0, 0.02
# A BFGS update may change the decrement by this factor.
_MOST_GAIN = 50


class Quadratic(Protocol):
    """Those fields of a `Linearisation`."""

    @property
    def u(self) -> Array: ...
    @property
    def gradient(self) -> Array: ...
    @property
    def step(self) -> Array: ...
    @property
    def decrement(self) -> Array: ...


def propose(
    space: WhitenedSpace,
    offset: Array | None,
    point: Quadratic,
    previous: Quadratic,
    slack: Array | float,
) -> tuple[Array, Array, Array]:
    """The Gauss-Newton step, accelerated where convergence is slow and the decrement is above the `slack`.

    Returns:
        The steps, the fall in cost that they promise, and the squared distance to the mode in posterior sds.
    """
    plain = point.step, point.decrement, point.decrement
    if not (some(previous.decrement < _NEAR) and some(slow := is_slow(point, previous))):
        return plain
    step, promised, distance = accelerate(point, previous)
    slow &= (point.decrement > slack) & np.isfinite(promised)
    if space.bounded:
        slow &= space.inside(point.u + step, offset)
    return (
        np.where(slow[:, None], step, plain[0]),
        np.where(slow, promised, plain[1]),
        np.where(slow, distance, plain[2]),
    )


def is_slow(point: Quadratic, previous: Quadratic) -> Array:
    """Whether each member's last step, made near the mode, left much of the way."""
    return (point.decrement > _SLOW * previous.decrement) & (previous.decrement < _NEAR)


def accelerate(point: Quadratic, previous: Quadratic) -> tuple[Array, Array, Array]:
    """What `propose` gives after one BFGS update of the precision, for the curvature that the last move revealed.

    Gauss-Newton leaves out the model's own curvature, and so crawls or oscillates when the residual is large.
    """
    move, turn = point.u - previous.u, point.gradient - previous.gradient
    curvature = np.vecdot(move, turn)[:, None]
    share = np.vecdot(move, point.gradient)[:, None] / curvature
    partial = point.step + share * (previous.step - point.step)
    step = partial - move * (share + np.vecdot(turn, partial)[:, None] / curvature)
    gain = -np.vecdot(point.gradient, step) / point.decrement
    usable = (curvature[:, 0] > 0) & (gain > 1 / _MOST_GAIN) & (gain < _MOST_GAIN)
    # Where the cost curved down along the move, a longer step is tried.
    gain = np.where(usable, gain, np.where(curvature[:, 0] > 0, 1.0, 3.0))
    step = np.where(usable[:, None], step, gain[:, None] * point.step)
    return step, gain * point.decrement, np.maximum(gain, 1) ** 2 * point.decrement


def exceeds_own_size(u: Array, step: Array, xp: Namespace = np) -> Array:
    """(k, size) where a step is longer than the coordinate itself, which without a prior may land on a plateau."""
    return xp.abs(step) > xp.maximum(xp.abs(u), LEAST_SIZE)
