"""The solver: descend, verify the end, and go on where it is no mode."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from ..arrays import Array, every, some
from ..linalg.covariance_root import CovarianceRoot
from ..linalg.threads import one_thread
from ..model.differences import generic
from ..model.protocol import BudgetExhausted
from .accuracy import is_imprecise, measure_accuracy
from .broyden import best_from, is_costly, linearise_in_subspace
from .derivative_check import check_derivatives
from .gauss_newton import Settings, Stop, descend
from .linearisation import Linearisation, linearise, linearised_with
from .objective import Objective
from .saddle import lower_states, saddle_signs
from .status import Status

_MOST_ROUNDS = 8
# Up to this many unknowns, BLAS's threads gain less than their spinning takes from those of a compiled model.
_FEW_UNKNOWNS = 256
_DEFAULT = Settings()


class Solution(NamedTuple):
    """The end of a search from each start.

    Attributes:
        point: The last state, with a true Jacobian unless the model failed.
        status: (k,) values of `Status`.
        iterations: (k,).
        cov_root: The root of the covariance of u at the point.
    """

    point: Linearisation
    status: Array
    iterations: Array
    cov_root: CovarianceRoot

    def take(self, members: Array | slice) -> "Solution":
        """Some of the members."""
        return Solution(
            self.point.take(members), self.status[members], self.iterations[members], self.cov_root.take(members)
        )

    def put(self, members: Array, part: "Solution") -> "Solution":
        """The solution with some members replaced."""
        self.status[members], self.iterations[members] = part.status, part.iterations
        return self._replace(
            point=self.point.put(members, part.point), cov_root=self.cov_root.put(members, part.cov_root)
        )


def solve(objective: Objective, starts: Array, settings: Settings = _DEFAULT, *, verified: bool = True) -> Solution:
    """Find a mode from each of the starts (k, size), which are within the bounds.

    Without `verified`, a member may be `CONVERGED` on a saddle or by a false Jacobian. That suits a multistart search.
    """
    with np.errstate(all="ignore"):
        first, spent = _first_point(objective, starts, settings)
        if objective.space.bounded:
            first = _off_the_bounds(objective, first)
        solution = _solution(objective, descend(objective, first, settings, spent))
        if verified:
            solution = _verified(objective, solution, settings, first)
        if objective.data.present is not None:
            solution.status[np.broadcast_to(~objective.data.present.any(axis=1), len(starts))] = Status.NO_DATA
        return solution


def solve_compiled(objective: Objective, start: Array, settings: Settings = _DEFAULT) -> Solution:
    """`solve` from one start (1, size) for a JAX model. One compiled loop takes the steps that need no damping."""
    from .compiled_descent import descend_compiled

    with np.errstate(all="ignore"):
        if (descent := descend_compiled(objective, start, settings)) is None:
            with one_thread() if objective.space.size <= _FEW_UNKNOWNS else nullcontext():
                return solve(objective, start, settings)
        solution = _solution(objective, descend(objective, descent.point, settings, descent.iterations))
        ended = solution.point is descent.point and solution.status.item() == Status.CONVERGED
        if ended and not some(saddle_signs(descent.point, solution.cov_root, descent.second_order, start)):
            return solution
        return _verified(objective, solution, settings, linearise(objective, start))


def solve_within_budget(objective: Objective, start: Array, settings: Settings = _DEFAULT) -> Solution:
    """`solve` from one start (1, size). If the evaluator's budget runs out, the last iterate is the result."""
    last, steps = None, -1

    def watch(point: Linearisation) -> None:
        nonlocal last, steps
        last, steps = point, steps + (last is None or last.u is not point.u)
        if settings.watch:
            settings.watch(point)

    try:
        return solve(objective, start, settings._replace(watch=watch))
    except BudgetExhausted:
        with np.errstate(all="ignore"):
            point = last or linearise(objective, start, np.full((1, objective.likelihood.width), np.nan))
            return _solution(objective, Stop(point, np.array([Status.MAX_CALLS]), np.array([max(steps, 0)])))


def _first_point(objective: Objective, u: Array, settings: Settings) -> tuple[Linearisation, Array | None]:
    """The first true linearisation and the iterations spent before it: far from a fit, it starts in a subspace."""
    if not (is_costly(objective) and settings.damped and settings.max_iterations > 1 and len(objective.space.leading)):
        return linearise_starts(objective, u), None
    u, outputs = u.copy(), objective.outputs(u)
    far = objective.cost_of(u, outputs) > 10 * (objective.likelihood.size + objective.space.size)
    if (members := np.flatnonzero(far)).size:
        own = objective.take(members)
        rough = linearise_in_subspace(
            own, u[members], outputs[members], np.zeros((1, len(own.space.offset), outputs.shape[1]))
        )
        if settings.watch:
            settings.watch(rough)
        u[members], outputs[members] = best_from(own, rough)
    return linearise(objective, u, outputs), far.astype(int)


def linearise_starts(objective: Objective, u: Array) -> Linearisation:
    """`linearise`, with one Jacobian for all soundings if they start from the same state with the same inputs."""
    data = objective.data
    several = len(objective.soundings) > 1 and data.offset is None
    if several and every(u == u[0]) and all(len(values) == 1 for values in data.inputs.values()):
        return objective.route.at_one_state(objective, u)
    return linearise(objective, u)


def _off_the_bounds(objective: Objective, point: Linearisation) -> Linearisation:
    """The point, moved a little inwards where it has a value on a bound but no derivative, as √x has at 0."""
    space, z = objective.space, objective.working(point.u)
    steep = np.isfinite(point.cost) & ~np.isfinite(point.gradient).all(axis=1) & space.at_bound(z).any(axis=1)
    if not some(steep):
        return point
    own, margin = objective.take(steep), 1e-4 * np.minimum(space.scale, space.upper - space.lower)
    u = space.coordinates(z[steep].clip(space.lower + margin, space.upper - margin), own.data.offset)
    return point.put(steep, linearise(own, space.nearest_inside(u, own.data.offset)))


def _solution(objective: Objective, stop: Stop) -> Solution:
    return Solution(*stop, stop.point.covariance_root(objective))


def _verified(
    objective: Objective, solution: Solution, settings: Settings, first: Linearisation, rounds: int = 0
) -> Solution:
    """The solution with each status checked, and with the members that could go on taken further."""
    point, status, iterations, cov_root = solution
    if not point.explicit:
        return _verified_large(objective, solution, settings, first, rounds)
    converged = status == int(Status.CONVERGED)
    if every(converged):
        doubtful, second_order = check_derivatives(objective, point, cov_root)
    else:
        doubtful, second_order = status == Status.STALLED, np.zeros(len(status))
        if objective.problem.differentiate or settings.max_iterations >= _DEFAULT.max_iterations:
            doubtful |= status == Status.MAX_ITERATIONS
        if converged.any():
            part = solution.take(converged)
            doubtful[converged], second_order[converged] = check_derivatives(
                objective.take(converged), part.point, part.cov_root
            )
    signs = saddle_signs(point, cov_root, second_order, first.u)
    if not (objective.accuracies or some(doubtful) or some(signs)):
        return solution

    restarts = _relearn(objective, solution, doubtful)
    converged = (status == Status.CONVERGED) & ~np.isin(np.arange(len(status)), list(restarts))
    if (members := np.flatnonzero(converged & signs)).size:
        part = solution.take(members)
        lower = lower_states(
            objective.take(members), part.point, part.cov_root, second_order[members], first.take(members)
        )
        for i, u in zip(members[list(lower)].tolist(), lower.values(), strict=True):
            status[i] = Status.SADDLE
            if iterations[i] < settings.max_iterations:
                restarts[i] = linearise(objective.take(slice(i, i + 1)), u)
                iterations[i] += 1

    if (members := np.flatnonzero(converged & (status == Status.CONVERGED) & cov_root.null.any(axis=1))).size:
        before = first.take(members).covariance_root(objective.take(members)).null.sum(axis=1)
        status[members[cov_root.null[members].sum(axis=1) > before]] = Status.PLATEAU
    if not restarts:
        return solution
    members = np.array(list(restarts))
    if rounds == _MOST_ROUNDS:
        status[members[status[members] == Status.CONVERGED]] = Status.STALLED
        return solution

    own, again = objective.take(members), point.concatenate(restarts.values())
    further = _solution(own, descend(own, again, settings, iterations[members]))
    return solution.put(members, _verified(own, further, settings, first.take(members), rounds + 1))


def _verified_large(
    objective: Objective, solution: Solution, settings: Settings, first: Linearisation, rounds: int
) -> Solution:
    """`_verified` for the one member of a route that is not `explicit`."""
    from .large.saddle import lower_state

    point, status, iterations, covariance = solution
    if np.isfinite(point.decrement[0]) and (fault := jacobian_fault(objective, point, covariance)):
        status[0] = fault
    if status[0] != Status.CONVERGED or (u := lower_state(objective, covariance.system, point, first)) is None:  # type: ignore[attr-defined]
        return solution
    if rounds == _MOST_ROUNDS or iterations[0] >= settings.max_iterations:
        return solution._replace(status=np.array([Status.SADDLE]))
    further = _solution(objective, descend(objective, linearise(objective, u), settings, iterations + 1))
    return _verified_large(objective, further, settings, first, rounds + 1)


def jacobian_fault(objective: Objective, point: Linearisation, cov_root: CovarianceRoot) -> Status | None:
    """What is wrong with the Jacobian of a route that is not `explicit`, and so cannot find a better one."""
    if not point.check(objective, cov_root, generic(objective.space.size)[None]).doubtful[0]:
        return None
    return Status.IMPRECISE if objective.differenced else Status.WRONG_JACOBIAN


def _relearn(objective: Objective, solution: Solution, doubtful: Array) -> dict[int, Linearisation]:
    """Measure the model's accuracy where it is in doubt, and judge by it. Returns the points to go on from."""
    point, status = solution.point, solution.status
    # What was learnt holds near where it was learnt, and no longer needs the check, which cannot allow for roughness.
    learnt_at = objective.learnt("cost", len(status), np.nan)
    known = np.isfinite(learnt_at) & np.isin(status, (Status.CONVERGED, Status.STALLED))
    current = known & (np.abs(point.cost - learnt_at) < 10 + 1e-3 * np.abs(point.cost))
    restarts = {}
    for i in np.flatnonzero((doubtful & ~current) | known):
        own, member = objective.take(slice(i, i + 1)), solution.take(slice(i, i + 1))
        if current[i]:
            status[i] = Status.IMPRECISE if is_imprecise(own, member.cov_root) else status[i]
            continue
        at = member.point.complete(own)
        slopes, agrees = measure_accuracy(own, at, member.cov_root)
        if agrees:
            restarts[int(i)] = linearised_with(own, at.u, at.outputs, slopes)
        else:
            status[i] = Status.WRONG_JACOBIAN
    return restarts
