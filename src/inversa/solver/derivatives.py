"""The Jacobian of the outputs on the working scale, transposed to (k, N, width)."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array, identity, some
from ..model.differences import moved_inward
from ..problem.space import WhitenedSpace

if TYPE_CHECKING:
    from .objective import Objective

_MOST_NUMBERS = 2**22
# A step relative to an unknown's size is too long for one with a distant origin, such as a time stamp. It is shortened
# if it changes the outputs by over this share of their size, and by over this many noise sds.
_MOST_CHANGE, _NOTICEABLE = 1e-5, 0.01
# It is shortened by this factor at a time, down to a few units in the last place.
_SHORTER, _MOST_SHORTENINGS, _FEWEST_ULPS = 1000, 4, 4


def jacobian(objective: "Objective", z: Array, outputs: Array) -> Array:
    """The Jacobian at z (k, N), where the outputs are known. It is NaN where no derivative could be had."""
    if not objective.differenced:
        return _given(objective, z, outputs)
    return (_with_learnt_steps if objective.accuracies else _differences)(objective, z, outputs)


def _with_learnt_steps(objective: "Objective", z: Array, outputs: Array, first: int = 0) -> Array:
    """`_differences`, but central ones for the members whose model has steps of its own."""
    known = [objective.accuracies.get(objective.sounding(i)) for i in range(len(z))]
    plain = np.array([accuracy is None or accuracy.steps is None for accuracy in known])
    slopes = np.empty((len(z), z.shape[1] - first, outputs.shape[1]))
    if plain.any():
        slopes[plain] = _differences(objective.take(plain), z[plain], outputs[plain], first)
    for i, accuracy in enumerate(known):
        if accuracy and accuracy.steps is not None:
            near = objective.around(i, z[i], outputs[i])
            slopes[i], _ = near.slopes(identity(z.shape[1])[first:], accuracy.steps[first:])
    return slopes


def _differences(objective: "Objective", z: Array, outputs: Array, first: int = 0) -> Array:
    """Forward differences of the model by the unknowns from `first` on, or backward ones where it fails ahead."""
    slopes, steps = forward_differences(objective.space, objective.outputs_at, z, outputs, first, z.shape[1])
    if not math.isfinite(np.vdot(slopes, slopes)):
        failed: Array = ~np.all(np.isfinite(slopes), axis=2)
        if some(failed):
            slopes[failed], steps[failed] = _columns(objective, z, outputs, failed, -steps[failed])
    if objective.space.far_from_zero:
        _shorten(objective, z, outputs, slopes, steps)
    return slopes


def _shorten(objective: "Objective", z: Array, outputs: Array, slopes: Array, steps: Array) -> None:
    """Take columns again with shorter steps, while a step changes the outputs much and the slope depends on it."""
    scale = objective.data.scale
    if objective.likelihood.gaussian and len(z) == 1:
        # All the columns together usually pass, which is quicker to see.
        changes, signal = slopes * (steps / scale), outputs / scale
        if np.vdot(changes, changes) < _MOST_CHANGE**2 * np.vdot(signal, signal):
            return
    signal, spread = signal_size(objective, outputs)
    weights, most = np.broadcast_to(1 / spread[:, None], slopes.shape), np.maximum(_MOST_CHANGE * signal, _NOTICEABLE)
    shortest = _FEWEST_ULPS * np.spacing(np.abs(z[:, -steps.shape[1] :, None]))
    doubtful = np.ones(slopes.shape[:2], bool)
    for _ in range(_MOST_SHORTENINGS):
        doubtful &= (np.linalg.norm(slopes * weights * steps, axis=2) > most) & (np.abs(steps) > shortest)[..., 0]
        if not some(doubtful):
            return
        shorter = np.copysign(np.maximum(np.abs(steps) / _SHORTER, shortest), steps)
        finer, shorter = _columns(objective, z, outputs, doubtful, shorter[doubtful])
        change, size = np.linalg.norm(np.array([finer - slopes[doubtful], finer]) * weights[doubtful], axis=2)
        doubtful[doubtful] = differs = change > size / _SHORTER
        slopes[doubtful], steps[doubtful] = finer[differs], shorter[differs]


def signal_size(objective: "Objective", outputs: Array) -> tuple[Array, Array]:
    """(k, 1) the length of the outputs and their residual in noise sds, and the noise in each output."""
    _, residual, spread = objective.likelihood.fit(outputs, objective.data)
    return np.linalg.norm(np.abs(outputs / spread) + np.abs(residual), axis=1, keepdims=True), spread


def _columns(objective: "Objective", z: Array, outputs: Array, chosen: Array, steps: Array) -> tuple[Array, Array]:
    """One-sided differences (c, width) and their true steps (c, 1), for the `chosen` (k, j) of the last j unknowns."""
    members, columns = np.nonzero(chosen)
    axes = np.arange(z.shape[1]) == z.shape[1] - chosen.shape[1] + columns[:, None]
    moved = (z[members] + steps * axes).clip(objective.space.lower, objective.space.upper)
    steps = (moved - z[members]).sum(axis=1, keepdims=True)
    return (objective.take(members).outputs_at(moved) - outputs[members]) / steps, steps


def forward_differences(
    space: WhitenedSpace, function: Callable[[Array], Array], z: Array, values: Array, first: int, last: int
) -> tuple[Array, Array]:
    """The slopes (k, j, width) by the unknowns from `first` to `last`, and the steps (k, j, 1), within the bounds.

    The steps suit a function that is accurate to all its digits.
    """
    (k, size), count = z.shape, last - first
    if z.size * count > _MOST_NUMBERS and count > 1:
        halves = (first, first + count // 2), (first + count // 2, last)
        left, right = (forward_differences(space, function, z, values, *half) for half in halves)
        return np.hstack([left[0], right[0]]), np.hstack([left[1], right[1]])
    moves = space.least_step + space.relative_step * np.abs(z)
    moved = moved_inward(z, moves, space.lower, space.upper) if space.bounded else z + moves
    points, steps = z.repeat(count, axis=0), (moved - z)[:, first:last, None]
    points.reshape(k, -1)[:, first :: size + 1] = moved[:, first:last]
    changes = function(points).reshape(k, count, -1)
    changes -= values[:, None]
    changes *= np.reciprocal(steps)
    return changes, steps


def _given(objective: "Objective", z: Array, outputs: Array) -> Array:
    """The user's or JAX's Jacobian, completed for parameters and for scales that are functions."""
    space, likelihood = objective.space, objective.likelihood
    slopes = space.by_working(z, objective.model_jacobian(z))
    given = slopes.shape[1]
    if given < z.shape[1]:
        by_parameters = _with_learnt_steps(objective, z, outputs, given)
        slopes = np.concatenate([slopes, by_parameters[..., : likelihood.size]], axis=1)
    if objective.data.present is not None:
        slopes = np.where(objective.data.present[:, None] | np.isfinite(slopes), slopes, 0.0)
    if not likelihood.varying:
        return slopes

    def linearised(points: Array) -> Array:
        moves = points.reshape(len(z), -1, z.shape[1]) - z[:, None]
        prediction = outputs[:, None, : likelihood.size] + moves @ slopes
        return objective.with_scales(prediction.reshape(len(points), -1), points, objective.inputs(moves.shape[1]))

    by_scales = forward_differences(space, linearised, z, outputs, 0, z.shape[1])[0][..., likelihood.size :]
    return np.concatenate([slopes, by_scales], axis=2)
