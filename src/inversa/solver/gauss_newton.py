"""The Gauss-Newton loop, which takes a batch of states downhill and drops each member as it finishes."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, every, some
from .broyden import broyden_steps, is_costly
from .full_step import FIRST_STEP, KEPT_PROMISE, exceeds_own_size, propose
from .linearisation import Linearisation, linearise
from .objective import Objective
from .status import Status
from .step_limit import extrapolate, share_in_reach
from .trust_region import metric, search

# Distances to the mode, in posterior sds.
_CLOSE, _CLOSE_ENOUGH, _COARSEST = 0.005, 0.05, 0.3


class Settings(NamedTuple):
    """The choices that `retrieve` offers, and a function that is shown each iterate."""

    max_iterations: int = 500
    tolerance: float | None = None
    damped: bool = True
    watch: Callable[[Linearisation], None] | None = None


class Stop(NamedTuple):
    """Where each member ended, why, and after how many steps."""

    point: Linearisation
    status: Array
    iterations: Array


def descend(objective: Objective, point: Linearisation, settings: Settings, spent: Array | None = None) -> Stop:
    """Gauss-Newton with step control, from points that have already taken `spent` iterations."""
    members = np.arange(len(point.u))
    radius: Array | None = None
    limit, slack = _limits(objective, point, settings)
    before: Any = 0 if spent is None else spent
    soonest = settings.max_iterations - (0 if spent is None else spent.max())
    bar = limit * (FIRST_STEP if spent is None and soonest else 1.0)
    previous: Linearisation | None = None
    stops: list[tuple[Array, Stop]] = []

    for iteration in count():
        point = point.safeguarded(objective)
        if settings.watch:
            settings.watch(point)
        step, promised, distance = point.step, point.decrement, point.decrement
        if previous and settings.damped:
            offset = objective.data.offset if objective.space.bounded else None
            step, promised, distance = propose(objective.space, offset, point, previous, slack)
        going = distance > bar
        if radius is not None:
            going &= radius > 0
        if iteration >= soonest:
            going &= before + iteration < settings.max_iterations

        if not every(going):
            ended, own = ~going, point.take(~going) if some(going) else point
            status = _status(own, (distance <= limit)[ended], _of(ended, radius))
            stop = Stop(own, status, np.full(len(status), _of(ended, before) + iteration))
            if not (some(going) or stops):
                return stop
            stops.append((members[ended], stop))
            if not some(going):
                break
            objective, point = objective.take(going), point.take(going)
            members, step, promised = members[going], step[going], promised[going]
            radius, limit, slack, before = (_of(going, values) for values in (radius, limit, slack, before))

        previous, bar = point, limit
        trial, outputs, ceiling = _trial(objective, point, step, promised, slack, settings.damped)
        point = linearise(objective, trial, outputs, ceiling=ceiling)
        if some(np.isnan(point.gradient)):
            failed = np.isnan(np.vecdot(point.gradient, point.gradient))
            point, radius = _with_shorter_steps(objective, previous, point, failed, radius, settings.damped)
    return _gathered(stops)


def _of(members: Array, values: Any) -> Any:
    """Some members' values, or the one value that all share."""
    return values[members] if isinstance(values, np.ndarray) else values


def tolerance_of(objective: Objective, settings: Settings) -> float:
    """The distance from the mode that counts as arrived, in posterior sds, if the model is smooth."""
    # After Broyden steps, the step falls short of the true distance by up to a third.
    return settings.tolerance or (0.7 * _CLOSE_ENOUGH if is_costly(objective) else _CLOSE)


def _limits(objective: Objective, point: Linearisation, settings: Settings) -> tuple[Array | float, Array | float]:
    """The squared distance that counts as arrived, and how much of a change in cost may be the model's own noise."""
    tolerance = tolerance_of(objective, settings)
    if not objective.accuracies:
        return tolerance**2, 0.0
    rough = objective.learnt("roughness", len(point.u))
    wander = rough * np.sqrt(objective.space.size)
    fine, coarse = (10 * wander).clip(max=_CLOSE_ENOUGH), (2 * wander).clip(max=_COARSEST)
    tolerances = np.maximum(fine, coarse).clip(tolerance)
    channels = objective.likelihood.size
    misfit = np.abs(point.cost).clip(max=100 * channels)
    return tolerances**2, rough * (8 * np.sqrt(channels + misfit) + channels * rough)


def _trial(
    objective: Objective, point: Linearisation, step: Array, promised: Array, slack: Array | float, damped: bool
) -> tuple[Array, Array | None, Array | float]:
    """Where the full step leads, the outputs there if they are known, and the cost that it must stay below."""
    space, outputs, refused = objective.space, None, None
    if damped and (share := share_in_reach(objective, point.u, step)) is not None:
        far, within = share < 1, share.copy()
        share[far], reached = extrapolate(objective.take(far), point.take(far), step[far], share[far])
        step, promised, outputs = share[:, None] * step, promised * share * (2 - share), reached if every(far) else None
        # Where the model is not linear, a damped step has a better direction than a shortened one.
        refused = far & (share == within)
    kept: Array | float = KEPT_PROMISE
    if not space.proper and some(exceeds_own_size(point.u, step)):
        # With no prior to pull it back, an unknown that leaps may land on a plateau. Only a linear model may leap.
        leaps = (np.abs(step * metric(objective, point)) * space.scale_free).max(axis=1) > 1
        kept = np.where(leaps, 1 - 1e-4, kept)
    ceiling = point.cost - kept * promised if damped else np.inf
    if objective.accuracies:
        ceiling = ceiling + slack
    if damped and is_costly(objective):
        # A Jacobian is too dear to throw away a step that gained anything.
        ceiling = np.maximum(ceiling, point.cost - 0.05 * promised)
        trial, outputs = broyden_steps(objective, point, step, outputs)
    else:
        trial = space.nearest_inside(point.u + step, objective.data.offset) if space.bounded else point.u + step
        ceiling = ceiling if refused is None else np.where(refused, -np.inf, ceiling)
    return trial, outputs, ceiling


def _with_shorter_steps(
    objective: Objective, point: Linearisation, ahead: Linearisation, failed: Array, radius: Array | None, damped: bool
) -> tuple[Linearisation, Array]:
    """The points `ahead`, with a step within the trust radius where the full one `failed`, and the new radii."""
    radius = np.full(len(failed), np.inf) if radius is None else radius
    ahead, lost = ahead.put(failed, point.take(failed)), np.flatnonzero(failed)
    if not damped:
        return ahead, np.where(failed, 0.0, radius)
    found = search(objective.take(lost), point.take(lost), radius[lost])
    radius[lost], moved = found.radius, found.radius > 0
    if moved.any():
        ahead = ahead.put(lost[moved], linearise(objective.take(lost[moved]), found.u[moved], found.outputs[moved]))
    return ahead, radius


def _status(point: Linearisation, arrived: Array, radius: Array | None) -> Array:
    if every(arrived):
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
    order = np.argsort(np.concatenate([members for members, _ in stops]), kind="stable")
    points, statuses, iterations = zip(*(stop for _, stop in stops), strict=True)
    point = points[0].concatenate(points).take(order)
    return Stop(point, np.concatenate(statuses)[order], np.concatenate(iterations)[order])
