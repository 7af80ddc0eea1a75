"""The cost of some soundings as a quadratic in the coupled unknowns alone. This is the workers' part of a pass.

Each sounding's own unknowns are brought to their mode with the coupled ones held (variable projection): by one
Gauss-Newton step where the cost falls as predicted, and otherwise by the ordinary solver.
"""

import operator
from typing import NamedTuple

import numpy as np

from ..arrays import Array, every, rows_at, some
from ..linalg.covariance_root import CovarianceRoot
from ..problem.problem import Problem
from ..solver.accuracy import is_imprecise, measure_accuracy
from ..solver.derivative_check import check_derivatives
from ..solver.gauss_newton import Settings
from ..solver.linearisation import Linearisation, linearise, linearised_with
from ..solver.objective import Objective
from ..solver.solve import linearise_starts, solve
from ..solver.status import Status
from ..solver.step_limit import in_reach
from .elimination import LocalStep, local_step
from .evidence import local_log_volume
from .outliers import own_misfit
from .partition import Partition

# A local step that is shorter than this, in sds, is taken without calling the model at its end.
_NEAR = 0.02
# Up to this length it needs no further pass, if its fall in cost is within this share of the predicted one.
_NEAR_IF_LINEAR, _LINEAR = 0.1, 0.05
# After a local step of so many sds, the Jacobian by the coupled unknowns is out of date.
_LONG = 5.0
# The first pass checks the Jacobians of this many soundings of each step, and of all if one of those is in doubt.
_SPOT_CHECKS = 8
#: By status: whether a sounding has a cost and a gradient. It takes part in the search, and may yet reach a mode.
EVALUATED = np.isin(
    np.arange(max(Status) + 1), (Status.CONVERGED, Status.MAX_ITERATIONS, Status.STALLED, Status.SADDLE, Status.PLATEAU)
)


class ReductionRequest(NamedTuple):
    """Where to linearise some soundings, and how.

    Attributes:
        local: (k, l) their own unknowns. A row of NaN begins at the sounding's start.
        coupled: (k, c + s).
        unsettled: (k,) which of them had no mode in the pass before, and so must be solved again.
        counted: (k,) which of them may enter the sums.
        outlier_prior: (c + s, c + s) the precision with which the test for outliers holds the coupled unknowns.
        reported: Whether to give the curvature of the reported covariance, in place of that which steps are taken with.
        verify: Whether to check every Jacobian against the model, at one more call.
    """

    local: Array
    coupled: Array
    unsettled: Array
    counted: Array
    outlier_prior: Array
    reported: bool
    verify: bool

    def take(self, rows: Array) -> "ReductionRequest":
        """That of some of the soundings."""
        return ReductionRequest._make([*(rows_at(values, rows) for values in self[:4]), *self[4:]])


class Terms(NamedTuple):
    """Each sounding's part of J, as a quadratic in the coupled unknowns. Rows not `EVALUATED` hold zeros.

    Attributes:
        status: (k,).
        local: (k, l) the mode of its own unknowns.
        response: (k, l, c + s) how that follows the coupled ones. It only gives starts, so it has single precision.
        cost: (k,) its misfit and its own prior's penalty.
        gradient: (k, c) of half of that, by the linked unknowns.
        information: (k, c, c + s) the curvature's rows for the linked unknowns.
        log_volume: (k,) its part of the log evidence, beside −cost / 2.
        misfit: (k, 2) what `own_misfit` gives.
    """

    status: Array
    local: Array
    response: Array
    cost: Array
    gradient: Array
    information: Array
    log_volume: Array
    misfit: Array


class Sums(NamedTuple):
    """The shared unknowns' part, summed over the soundings that count.

    Attributes:
        gradient: (s,).
        information: (s, s).
        gross: (s,) the diagonal of that before the elimination, by which to judge its rounding.
        moving: How many took so long a step of their own that another pass must confirm it.
    """

    gradient: Array
    information: Array
    gross: Array
    moving: int

    def plus(self, other: "Sums") -> "Sums":
        """The sums of both."""
        return Sums._make(map(operator.add, self, other))


def blank_terms(partition: Partition, count: int) -> Terms:
    """The terms of soundings that have not been solved."""
    size, c, coupled = partition.local.size, partition.linked.size, len(partition.coupled)
    shapes = [(size, coupled), (), (c,), (c, coupled), (), (2,)]
    types = [np.float32, float, float, float, float, np.float32]
    rest = (np.zeros((count, *shape), dtype) for shape, dtype in zip(shapes, types, strict=True))
    return Terms(np.zeros(count, np.int8), np.full((count, size), np.nan), *rest)


def blank_sums(partition: Partition) -> Sums:
    """The sums over no soundings."""
    size = partition.shared.size
    return Sums(np.zeros(size), np.zeros((size, size)), np.zeros(size), 0)


@np.errstate(all="ignore")
def reduce(
    partition: Partition,
    objective: Objective,
    starts: Array,
    request: ReductionRequest,
    settings: Settings,
    capacity: int,
) -> tuple[Terms, Sums]:
    """The terms of an objective on `partition.free`. Soundings that begin anew do so at `starts` (k, size)."""
    local, c = partition.local, partition.linked.size
    fresh = np.asarray(np.isnan(request.local).any(axis=1))
    u = partition.joined(np.where(fresh[:, None], starts[:, local.index], request.local), request.coupled)
    point = linearise_starts(objective, objective.space.nearest_inside(u, objective.data.offset))
    status = np.full(len(u), Status.CONVERGED, np.int8)
    if request.verify or (every(request.unsettled) and _any_doubtful(objective, point)):
        point = _verified(objective, point, status)

    parts, step = local_step(partition, objective, point, request.reported)
    near, cost = min(_NEAR, 4 * (settings.tolerance or _NEAR)), point.cost - step.decrement
    if local.size:
        ahead, linear = _try_step(partition, objective, point, step, near, cost)
        far = (~linear | request.unsettled) & (status == Status.CONVERGED)
        if some(stale := linear & ~far & (step.decrement > _LONG**2)):
            again = linearise(objective.take(stale), ahead[stale])
            point = again if every(stale) else point.put(stale, again)
        if some(far):
            aim = settings._replace(tolerance=_NEAR_IF_LINEAR) if every(fresh) and not request.verify else settings
            status[far], solved = _solve_local(partition, objective.take(far), ahead[far], aim, capacity)
            point = solved if every(far) else point.put(far, solved)
        if some(moved := far | stale):
            parts, step = local_step(partition, objective, point, request.reported)
            # Where the solver gave up, the quadratic model does not hold, so its step is dropped.
            for values in (step.amounts, step.decrement, step.move):
                values[status != Status.CONVERGED] = 0.0
            cost[moved] = (point.cost - step.decrement)[moved]

    gradient, information = point.gradient[:, partition.coupled], parts.rest
    if local.size:
        gradient += np.einsum("kl,klo->ko", step.amounts, parts.cross)
        information = information - np.ascontiguousarray(step.cross.mT) @ step.cross
    sound = np.isfinite(cost + np.einsum("ki->k", gradient) + np.einsum("kii->k", information))
    status[~sound & EVALUATED[status]] = Status.MODEL_FAILED
    if (present := objective.data.present) is not None:
        status[~present.any(axis=1)] = Status.NO_DATA
    if not every(good := EVALUATED[status]):
        cost[~good], gradient[~good], information = 0.0, 0.0, np.where(good[:, None, None], information, 0.0)

    terms = Terms(
        status,
        point.u[:, local.index] + step.move,
        (-parts.cov_root.root.mT @ step.cross).astype(np.float32),
        cost,
        gradient[:, :c],
        information[:, :c],
        local_log_volume(partition, objective, point, parts.cov_root, request.reported),
        own_misfit(partition, objective, point, request.outlier_prior, good & ~request.counted),
    )
    counted, gross = good & request.counted, parts.rest.diagonal(0, 1, 2)
    parts_of_shared = gradient[:, c:], information[:, c:, c:], gross[:, c:]
    moving = np.count_nonzero(counted & (step.decrement > (near * _NEAR_IF_LINEAR / _NEAR) ** 2))
    return terms, Sums._make([*(rows_at(each, counted).sum(axis=0) for each in parts_of_shared), moving])


def _try_step(
    partition: Partition, objective: Objective, point: Linearisation, step: LocalStep, near: float, cost: Array
) -> tuple[Array, Array]:
    """Call the model at the end of each local step that is not `near`, and write what it gives to `cost`.

    Returns:
        The better u to go on from, and where the cost fell as predicted.
    """
    u, linear = point.u.copy(), step.decrement < near**2
    if some(tried := ~linear & np.isfinite(step.decrement)):
        own, moves = objective.take(tried), partition.joined(step.move[tried], 0.0)
        ahead, compiled = in_reach(own, u[tried], moves), objective.compiled_step
        found = compiled.cost(own.soundings, ahead) if compiled else own.cost(ahead)
        ratio = (point.cost[tried] - found) / step.decrement[tried]
        linear[tried], cost[tried] = np.abs(ratio - 1) < _LINEAR, found
        # With no prior to pull it back, an unknown that leaps may land on a plateau.
        u[tried] = np.where((ratio > (0.25 if partition.local.space.proper else 1 - 1e-4))[:, None], ahead, u[tried])
    return u, linear


def holding(problem: Problem, rows: Array, objective: Objective, u: Array, capacity: int = 0) -> Objective:
    """The members of an objective under a problem that holds these rows of z, at their values for u (k, size).

    With a `capacity`, its step is compiled if the objective's is.
    """
    data, z = objective.data, objective.working(u)
    offset = np.array(np.broadcast_to(objective.space.offset if data.offset is None else data.offset, z.shape))
    offset[:, rows] = z[:, rows]
    held = Objective(problem, data._replace(offset=offset), objective.evaluator)
    for i, sounding in enumerate(objective.soundings.tolist() if objective.accuracies else ()):
        if sounding in objective.accuracies:
            held.accuracies[i] = objective.accuracies[sounding]
    return held.compiled(capacity) if capacity and objective.compiled_step else held


def _solve_local(
    partition: Partition, objective: Objective, u: Array, settings: Settings, capacity: int
) -> tuple[Array, Linearisation]:
    """The status of each member's own mode, and the linearisation in all its unknowns there."""
    held, numbers = holding(partition.held, partition.coupled_rows, objective, u, capacity), objective.soundings
    solution = solve(held, u[:, partition.local.index], settings)
    objective.accuracies.update({int(numbers[i]): accuracy for i, accuracy in held.accuracies.items()})
    objective.errors.update({int(numbers[i]): error for i, error in held.errors.items()})

    point, u = solution.point, partition.joined(solution.point.u, u[:, partition.coupled])
    if objective.compiled_step or not point.outputs.size:
        return solution.status, linearise(objective, u)
    return solution.status, linearised_with(objective, u, point.outputs, point.jacobian)


def _verified(objective: Objective, point: Linearisation, status: Array) -> Linearisation:
    """The point with a better Jacobian where one more call puts it in doubt. A fault is written to `status`.

    The solver's own check moves only the local unknowns.
    """
    if objective.compiled_step:
        return point
    axes = _axes(point)
    usable = (status == Status.CONVERGED) & np.isfinite(point.cost + point.gradient.sum(axis=1))
    usable[list(objective.accuracies)] = False
    doubtful = usable.copy()
    if some(usable):
        doubtful[usable] = check_derivatives(objective.take(usable), point.take(usable), axes.take(usable)).doubtful
    mended = {}
    for i in np.flatnonzero(doubtful).tolist():
        member = slice(i, i + 1)
        own, at = objective.take(member), point.take(member)
        slopes, agrees = measure_accuracy(own, at, axes.take(member))
        if agrees and not is_imprecise(own, axes.take(member)):
            mended[i] = linearised_with(own, at.u, at.outputs, slopes)
        else:
            status[i] = Status.IMPRECISE if agrees else Status.WRONG_JACOBIAN
            del objective.accuracies[i]
    if not mended:
        return point
    return point.put(np.array(list(mended)), point.concatenate(mended.values()))


def _any_doubtful(objective: Objective, point: Linearisation) -> bool:
    """Whether the Jacobian of any of the first few members fails its check."""
    if objective.compiled_step or not (rows := np.flatnonzero(np.isfinite(point.cost))[:_SPOT_CHECKS]).size:
        return False
    few = point.take(rows)
    return some(check_derivatives(objective.take(rows), few, _axes(few)).doubtful)


def _axes(point: Linearisation) -> CovarianceRoot:
    """Each unknown's sd if the others were known, and at most that of its prior."""
    lengths = np.fmin(point.precision.diagonal(0, 1, 2) ** -0.5, 1.0)
    return CovarianceRoot(lengths[..., None] * np.eye(lengths.shape[1]), np.zeros(lengths.shape, bool))
