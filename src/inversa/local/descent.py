"""The loop that takes a batch of states downhill, dropping each member as it finishes."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .control import accelerate, metric, safeguard, search
from .linearisation import Point, linearise
from .objective import Objective
from .status import Status

# From this many unknowns on, a Jacobian by differences is costly enough to be updated by secants.
COSTLY = 24
# Distances to the mode, in posterior sds.
_CLOSE, _CLOSE_ENOUGH, _COARSEST = 0.005, 0.05, 0.3
_MOST_SECANTS = 10


class Settings(NamedTuple):
    """The choices that `retrieve` offers, and a function that is shown each iterate."""

    max_iterations: int = 500
    tolerance: float | None = None
    damped: bool = True
    watch: Callable[[Point], None] | None = None


class Stop(NamedTuple):
    """Where each member ended, why, and after how many steps."""

    point: Point
    status: Array
    iterations: Array


def is_costly(objective: Objective) -> bool:
    """Whether a Jacobian takes dozens of calls."""
    return objective.differenced and objective.problem.unknowns.size >= COSTLY


def descend(objective: Objective, point: Point, settings: Settings, spent: Array | None = None) -> Stop:
    """Gauss-Newton with step control, from points that have already taken `spent` iterations."""
    total, costly = len(point.u), is_costly(objective) and settings.damped
    members, radius = np.arange(total), None
    limit, slack = _limits(objective, point, settings)
    allowed = settings.max_iterations - (0 if spent is None else spent)
    soonest = allowed if spent is None else allowed.min()  # type: ignore[union-attr]
    previous: Point | None = None
    stops: list[tuple[Array, Stop]] = []

    for iteration in count():
        point = safeguard(objective, point)
        if costly:
            point = _refresh(objective, point, ~(point.decrement > limit) | (iteration >= allowed))
        if settings.watch:
            settings.watch(point)
        step, promised, distance = _propose(objective, point, previous if settings.damped else None, slack)

        # Even a short first step is taken, so that a linear problem gets its exact answer.
        going = distance > (limit if iteration or spent is not None or not soonest else limit * 1e-6)
        if radius is not None:
            going &= radius > 0
        if iteration >= soonest:
            going &= iteration < allowed
        if (left := np.count_nonzero(going)) < len(members):
            status = _status(point, distance <= limit, radius)
            stop = Stop(point, status, np.full(len(members), iteration))
            if not (left or stops):
                return stop
            stops.append((members[~going], Stop(point.take(~going), status[~going], stop.iterations[~going])))
            if not left:
                return _gathered(stops)
            objective, point = objective.take(going), point.take(going)
            members, step, promised, radius, limit, slack, allowed = (
                values[going] if isinstance(values, np.ndarray) else values
                for values in (members, step, promised, radius, limit, slack, allowed)
            )

        previous = point
        point, radius = _advance(objective, point, step, promised, slack, radius, settings.damped, costly)
    raise AssertionError


def _limits(objective: Objective, point: Point, settings: Settings) -> tuple[Array | float, Array | float]:
    """The squared distance that counts as arrived, and how much of a change in cost may be the model's own noise."""
    tolerance = settings.tolerance or (_CLOSE_ENOUGH if is_costly(objective) else _CLOSE)
    if not objective.precisions:
        return tolerance**2, 0.0
    rough = objective.learnt("roughness", len(point.u))
    wander = rough * np.sqrt(objective.space.size)
    tolerances = np.maximum(np.minimum(10 * wander, _CLOSE_ENOUGH), np.minimum(2 * wander, _COARSEST)).clip(tolerance)
    channels = objective.likelihood.size
    return tolerances**2, rough * (
        8 * np.sqrt(channels + np.abs(point.cost).clip(max=100 * channels)) + channels * rough
    )


def _propose(
    objective: Objective, point: Point, previous: Point | None, slack: Array | float
) -> tuple[Array, Array, Array]:
    """Each member's step, the fall in cost that it promises, and the squared distance to the mode."""
    plain = point.step, point.decrement, point.decrement
    if previous is None or not np.count_nonzero(slow := point.decrement > 0.02 * previous.decrement):
        return plain
    slow &= (previous.decrement < 4) & (point.decrement > slack) & (point.age + previous.age == 0)
    if not slow.any():
        return plain
    step, promised, distance = accelerate(point, previous)
    slow &= np.isfinite(promised) & objective.space.inside(point.u + step, objective.data.offset)
    return (
        np.where(slow[:, None], step, plain[0]),
        np.where(slow, promised, plain[1]),
        np.where(slow, distance, plain[2]),
    )


def _advance(
    objective: Objective,
    point: Point,
    step: Array,
    promised: Array,
    slack: Array | float,
    radius: Array | None,
    damped: bool,
    costly: bool,
) -> tuple[Point, Array | None]:
    """Take the full step where it keeps its promise, and search for a shorter one elsewhere."""
    space = objective.space
    share: Array | float = 0.25
    if not space.proper:
        # With no prior to pull it back, an unknown that leaps may land on a plateau. Only a linear model may leap.
        leaps = (np.abs(step * metric(objective, point)) * space.scale_free).max(axis=1) > 1
        share = np.where(leaps, 1 - 1e-4, share)
    ceiling = point.cost - share * promised + slack if damped else np.inf
    # Far from the mode, secant updates serve as well as true Jacobians.
    secant = point._replace(age=(point.age + 1) * ((point.age > 0) | (point.decrement > 1))) if costly else None
    trial = point.u + step
    if space.bounded:
        trial = space.nearest_inside(trial, objective.data.offset)
    ahead = linearise(objective, trial, ceiling=ceiling, secant=secant)
    failed = np.isnan(np.vecdot(ahead.gradient, ahead.gradient))
    if not np.count_nonzero(failed):
        return ahead, radius

    radius = np.full(len(failed), np.inf) if radius is None else radius
    ahead = ahead.put(failed, point.take(failed))
    if not damped:
        return ahead, np.where(failed, 0.0, radius)
    if (lost := np.flatnonzero(failed & (point.age == 0))).size:
        found = search(objective.take(lost), point.take(lost), radius[lost])
        radius[lost] = found.radius
        if (moved := found.radius > 0).any():
            lost = lost[moved]
            nearby = secant and secant.take(lost)
            ahead = ahead.put(
                lost, linearise(objective.take(lost), found.u[moved], found.outputs[moved], secant=nearby)
            )
    return _refresh(objective, ahead, failed & (point.age > 0)), radius


def _refresh(objective: Objective, point: Point, wanted: Array) -> Point:
    """The point with true Jacobians in place of updated ones, where they are wanted or too old."""
    stale = (wanted & (point.age > 0)) | (point.age >= _MOST_SECANTS)
    if not stale.any():
        return point
    own = objective.take(stale)
    return point.put(stale, safeguard(own, linearise(own, point.u[stale], point.outputs[stale])))


def _status(point: Point, arrived: Array, radius: Array | None) -> Array:
    if np.count_nonzero(arrived) == len(arrived):
        return arrived.astype(np.int8)
    stuck = np.zeros_like(arrived) if radius is None else radius == 0
    cases = {
        Status.MODEL_FAILED: ~np.isfinite(point.decrement),
        Status.CONVERGED: arrived | (stuck & (point.decrement < _CLOSE_ENOUGH**2)),
        Status.STALLED: stuck,
    }
    return np.select(list(cases.values()), list(cases), Status.MAX_ITERATIONS).astype(np.int8)


def _gathered(stops: list[tuple[Array, Stop]]) -> Stop:
    """The members that stopped at different times, in their first order."""
    order = np.argsort(np.concatenate([members for members, _ in stops]))
    fields = zip(*((*stop.point, stop.status, stop.iterations) for _, stop in stops), strict=True)
    *point, status, iterations = (np.concatenate(parts)[order] for parts in fields)
    return Stop(Point(*point), status, iterations)
