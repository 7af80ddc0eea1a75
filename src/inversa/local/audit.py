"""Checks on a point where the descent stopped: is the Jacobian true, and is the point a minimum?"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array, some
from ..linalg.axes import Axes
from ..problem.differences import generic, inward
from .curvature import excess_curvature, relative_curvature, typical_size
from .derivatives import identity
from .linearisation import Point, complete, whitened_jacobian
from .newton import prior_terms
from .objective import Objective, Precision

# A given Jacobian may be this far off, relatively. Many radiative-transfer codes have approximate ones.
_GIVEN_ERROR = 0.03
_DIFFERENCE_ERROR = 0.003
_REACH = 1e-3

_direction = lru_cache(maxsize=8)(generic)


class Probe(NamedTuple):
    """What one call a short way from each member shows.

    Attributes:
        doubtful: Whether the Jacobian failed to predict it.
        bend: The curvature along the way that Gauss-Newton leaves out. A saddle has a direction where it is below −1.
    """

    doubtful: Array
    bend: Array


def probe(objective: Objective, point: Point, axes: Axes, among: Array | None = None) -> Probe:
    """Call the model a thousandth of a posterior sd away, along all its axes at once or `among` some u only."""
    direction = _draw(axes) if among is None else _draw(axes) * among
    if objective.fused:
        return _probe_fused(objective, point, _REACH * direction)
    space, likelihood, data = objective.space, objective.likelihood, objective.data
    z, fit = objective.working(point.u), likelihood.fit(point.outputs, data)
    # The way is longer where the outputs are so precise that a thousandth of their noise is lost in rounding.
    signal = point.outputs / fit.spread
    reach = np.sqrt(np.vecdot(signal, signal)) * 1e-11 + _REACH
    if objective.precisions:
        reach = np.maximum(reach, np.cbrt(objective.learnt("roughness", len(z)) * 30).clip(max=0.7))
    draw = space.displace(direction)
    move, reach = reach[:, None] * draw, reach * reach
    if space.bounded:
        move = inward(z, move, space.lower, space.upper)
    change, expected, surprise = _try(objective, point, z, move, fit.spread)

    allowed = _DIFFERENCE_ERROR if objective.differenced else _GIVEN_ERROR
    limit = allowed**2 * (np.vecdot(expected, expected) + 0.05 * reach)
    doubtful = ~(np.vecdot(surprise, surprise) <= limit)
    if some(doubtful):
        # A second call at half the distance tells the model's curvature from an error in its slope.
        own, spread = objective.take(doubtful), np.broadcast_to(fit.spread, change.shape)[doubtful]
        error = 4 * _try(own, point.take(doubtful), z[doubtful], move[doubtful] / 2, spread)[2] - surprise[doubtful]
        surprise[doubtful] -= error
        doubtful[doubtful] = ~(np.vecdot(error, error) <= limit[doubtful])
    if objective.differenced and (some(change == 0) or some(point.jacobian[..., 0] == 0) or some(axes.null)):
        doubtful |= axes.null.any(axis=1) | _numb(objective, point, z, draw, change == 0, fit.spread)
    return Probe(doubtful, -2 * np.vecdot(fit.residual, surprise) / reach)


def _draw(axes: Axes) -> Array:
    """(k, size) a move of about one sd along every axis."""
    return axes.combine(_direction(axes.null.shape[1])[None])[:, 0]


def _probe_fused(objective: Objective, point: Point, move: Array) -> Probe:
    """JAX's Jacobian is beyond doubt, and the gradient holds all that the bend needs of it."""
    assert objective.fused
    space, z = objective.space, objective.working(point.u)
    moved = z + space.displace(move)
    if space.bounded:
        moved = (z + inward(z, moved - z, space.lower, space.upper)).clip(space.lower, space.upper)
        move = space.coordinates(moved, z)
    expected = np.vecdot(prior_terms(space, point.u)[0] - point.gradient, move)
    return Probe(
        np.zeros(len(z), bool), -2 * (objective.fused.respond(objective.soundings, z, moved) - expected) / _REACH**2
    )


def _try(objective: Objective, point: Point, z: Array, move: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The change in the outputs for a move. Then, whitened, what the Jacobian expected and what it missed."""
    space, likelihood = objective.space, objective.likelihood
    moved = (z + move).clip(space.lower, space.upper) if space.bounded else z + move
    change, linear = objective.outputs_at(moved) - point.outputs, np.vecmat(moved - z, point.jacobian)
    expected = likelihood.whiten(linear, spread, objective.data)
    return change, expected, likelihood.whiten(change, spread, objective.data) - expected


def _numb(objective: Objective, point: Point, z: Array, draw: Array, silent: Array, spread: Array) -> Array:
    """Whether a channel or an unknown that shows no response to short steps responds to a long one, as if rounded."""
    space, numb = objective.space, np.zeros(len(z), bool)
    idle = ~point.jacobian.any(axis=2)
    for heard, move in ((silent, draw), (idle.any(axis=1, keepdims=True), idle * space.scale * _direction(z.shape[1]))):
        if (members := heard.any(axis=1)).any():
            own = objective.take(members)
            moved = (z + inward(z, 0.7 * move, space.lower, space.upper))[members].clip(space.lower, space.upper)
            change = np.where(heard[members], own.outputs_at(moved) - point.outputs[members], 0.0)
            response = own.likelihood.whiten(change, spread[members] if len(spread) > 1 else spread, own.data)
            numb[members] |= ~(np.abs(response).max(axis=1) < 1e-3)
    return numb


def output_weights(objective: Objective, point: Point) -> Array:
    """(width,) takes one member's outputs to units of their noise, and those of missing channels to zero."""
    weights = 1 / objective.likelihood.fit(point.outputs, objective.data).spread[0]
    present = objective.likelihood.present(objective.data)
    return weights if present is None else np.where(present[0], weights, 0.0)


def learn_precision(objective: Objective, point: Point, axes: Axes) -> tuple[Array, bool]:
    """Find the steps that suit one member's model, and how rough it is, and keep them in the objective.

    Returns:
        The best Jacobian (1, N, width), and whether the part of it that the user gave agrees with the model.
    """
    space, z = objective.space, objective.working(point.u)[0]
    near = objective.around(0, z, point.outputs[0])
    weights, size = output_weights(objective, point), typical_size(space, z)

    slopes, steps, errors, agrees = point.jacobian[0].copy(), np.zeros(len(z)), np.zeros(len(z)), True
    given = 0 if objective.differenced else len(z) if objective.forward.compiled else objective.problem.state.size
    move = np.zeros(len(z))
    if given:
        draw = space.displace(_draw(axes)[0]) + axes.null.any() * size * _direction(len(z))
        draw = near.inward(np.where(np.arange(len(z)) < given, draw.clip(-size, size), 0.0))
        (true,), (step,), (error,) = near.best_slopes(draw[None], np.full(1, 0.5), weights)
        mismatch, length, unsure = (np.linalg.norm(v * weights) for v in (true - draw @ slopes, true, error))
        agrees, move = not mismatch > _GIVEN_ERROR * (length + 0.2) + 2 * unsure, draw * step
    if given < len(z):
        best = near.best_slopes(
            identity(len(z))[given:], size[given:] / 3, weights, unlimited=space.scale_free_working[given:]
        )
        slopes[given:], steps[given:], errors[given:] = (
            best.values,
            best.steps,
            np.linalg.norm(best.errors * weights, axis=1),
        )
        move += steps * _direction(len(z)) / np.sqrt(len(z))

    roughness = np.linalg.norm(near.roughness(move) * weights) / np.sqrt(max(np.count_nonzero(weights), 1))
    accuracy = np.nan_to_num(errors / np.linalg.norm(slopes * weights, axis=1)).max()
    objective.precisions[objective.sounding(0)] = Precision(
        steps if given < len(z) else None, errors, float(accuracy), float(roughness), float(point.cost[0])
    )
    return slopes[None], bool(agrees)


def is_imprecise(objective: Objective, axes: Axes) -> bool:
    """Whether one member's model is so rough that the mode or its covariance would be off by much."""
    precision = objective.precisions.get(objective.sounding(0))
    if precision is None:
        return False
    sd = objective.space.sds(axes)[0]
    return precision.roughness > 0.4 or not (precision.errors * sd).max() < 1


def escape(objective: Objective, point: Point, axes: Axes) -> Array:
    """For each member a lower state, if the cost curves down or is flat in some direction, or else NaN."""
    space, point = objective.space, complete(objective, point)
    curvature = relative_curvature(space, excess_curvature(objective, point, axes), axes.vectors)
    shortfall = space.derivatives(point.u)[1] - prior_terms(space, point.u)[1]
    curvature += axes.vectors * shortfall[..., None, :] @ axes.vectors.mT + identity(space.size) * ~axes.null[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature, posinf=0, neginf=0))
    lower = np.full(point.u.shape, np.nan)
    for i in np.flatnonzero((values[:, 0] < 0) | axes.null.any(axis=1)):
        own = objective.take(slice(i, i + 1))
        directions = list(vectors[i].T[values[i] < 0][:3] @ axes.vectors[i])
        lengths, margin = np.geomspace(0.01, 30, 8), 2 * point.decrement[i] + 1e-9 * (1 + abs(point.cost[i]))
        if axes.null[i].any():
            directions.append(_direction(space.size)[axes.null[i]] @ axes.vectors[i, axes.null[i]])
            directions = [d / np.abs(d / np.abs(point.u[i]).clip(1)).max() for d in directions]
            lengths, margin = np.array([1e-3, 0.03, 0.3, 0.9, 3, 30]), margin + 1e-3
        margin += 8 * own.learnt("roughness", 1)[0] * np.linalg.norm(whitened_jacobian(own, point.take([i]))[1])  # type: ignore[arg-type]
        moves = np.concatenate([np.outer(np.append(lengths, -lengths), direction) for direction in directions])
        candidates = space.nearest_inside(point.u[i] + moves, own.data.offset)
        costs = np.nan_to_num(own.cost(candidates), nan=np.inf)
        if costs.min() < point.cost[i] - margin:
            lower[i] = candidates[costs.argmin()]
    return lower
