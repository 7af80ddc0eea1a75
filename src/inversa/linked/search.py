"""The joint mode: Gauss-Newton in the coupled unknowns, with one pass over the soundings for each trial step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, some
from ..display import listed
from ..errors import UndefinedError
from ..solver.full_step import accelerate, is_slow
from ..solver.gauss_newton import Settings
from ..solver.status import Status
from .arrowhead import Arrowhead
from .bounded import bounded_step
from .cost import Iterate, JointCost, SoundingPasses
from .elimination import NULL
from .outliers import find_outliers
from .prior import CoupledPrior
from .reduction import EVALUATED
from .trust_region import TrustRegions

# Distances to the mode, in posterior sds: the aim, and what will do if no step gains any more.
_CLOSE, _CLOSE_ENOUGH = 0.005, 0.05
# Over so many soundings the rate of convergence is steady, and predicts how far from the mode the next step ends. So a
# step of up to this many times `_CLOSE` may be the last, if it is predicted to end within twice `_CLOSE`.
_MANY, _LONGEST_LAST = 512, 60
# A step is taken if it gains this share of what it promised.
_LEAST_GAIN = 0.1
_MOST_TRIALS, _ROWS_AT_ONCE = 25, 2**14
# All Jacobians are checked once near the mode: at the first step that promises less than this.
_VERIFY_BELOW = 1.0
# A step along a bound may stray from it by this many prior sds, and is then put back.
_ON_BOUND = 1e-6
# A step that makes the model fail for more than this share of the soundings is too long.
_FEW = 0.02
# Outliers may come back in the first rounds, once the coupled unknowns are known.
_ROUNDS_OF_RETURN, _MOST_ROUNDS = 3, 8


class JointMode(NamedTuple):
    """The end of the search.

    Attributes:
        status: How it ended.
        iterations: The steps that it took.
        coupled: The coupled unknowns.
        local: (k, l) each sounding's own.
        statuses: (k,) those of the soundings.
        precision: Of the coupled unknowns, with the local ones integrated out.
        gradient: Theirs, of J / 2. It is zero unless they have bounds.
        cost: J.
        log_evidence: By Laplace's method.
    """

    status: Status
    iterations: int
    coupled: Array
    local: Array
    statuses: Array
    precision: Arrowhead
    gradient: Array
    cost: float
    log_evidence: float


class _Newton(NamedTuple):
    """An undamped step, as a batch of one for `accelerate`."""

    u: Array
    gradient: Array
    step: Array
    decrement: Array


class Search:
    """One search for the joint mode.

    Args:
        prior: That of the coupled unknowns.
        soundings: The batch.
        settings: Those of `retrieve`.
        watch: Is shown each iterate that is taken.
    """

    def __init__(
        self,
        prior: CoupledPrior,
        soundings: SoundingPasses,
        settings: Settings,
        watch: Callable[[Iterate], Any] | None = None,
    ) -> None:
        self._prior, self._soundings, self._settings, self._watch = prior, soundings, settings, watch
        self._cost, self._iterations, self._verified = JointCost(prior, soundings), 0, False

    @np.errstate(all="ignore")
    def run(self, u: Array, local: Array | None = None) -> JointMode:
        """The mode from a start. Without `local`, each sounding's own unknowns begin at its start.

        It descends in rounds, between which outliers and soundings that reach no mode are left out.
        """
        point = self._cost.at(u, local)
        for round_ in range(_MOST_ROUNDS):
            evaluated = EVALUATED[point.terms.status]
            left_out = find_outliers(point.terms.misfit, evaluated)
            if round_:
                left_out |= evaluated & (point.terms.status != Status.CONVERGED)
            if round_ >= _ROUNDS_OF_RETURN:
                left_out |= self._cost.left_out
            if some(left_out != self._cost.left_out):
                # One may only have fallen into a wrong basin while the coupled unknowns were far off.
                self._cost.left_out = left_out
                point = self._cost.after(point, 0 * u, restart=left_out)
            elif round_:
                break
            point, step, status = self._descend(point)
        return self._mode(point, step, status)

    def _descend(self, point: Iterate) -> tuple[Iterate, Array, Status]:
        """The last iterate, the step that remains from there, and how the descent ended."""
        regions, previous = TrustRegions(self._prior), None
        while True:
            if not some(point.used):
                return point, 0 * point.u, Status.NO_DATA
            if self._watch:
                self._watch(point)
            step = self._newton_step(point)
            if not np.isfinite(distance := point.precision.quadratic(step)):
                return point, 0 * point.u, Status.STALLED
            self._cost.shared_precision = point.precision.shared_precision
            newton = _Newton(point.u[None], point.gradient[None], step[None], np.array([distance]))
            proposal, promised, distance = self._propose(point, newton, previous)
            arrived = self._arrived(distance, previous)
            if arrived and not point.sums.moving:
                if (lower := self._off_saddle(point)) is None:
                    return point, proposal, Status.CONVERGED
                point, previous = lower, None
                continue
            if self._iterations >= self._settings.max_iterations:
                return point, 0 * step, Status.MAX_ITERATIONS
            ahead = self._cost.after(point, proposal) if arrived else self._advance(point, proposal, promised, regions)
            if ahead is None:
                return point, 0 * step, Status.CONVERGED if distance < _CLOSE_ENOUGH**2 else Status.STALLED
            same = not some(ahead.used != point.used)
            point, previous, self._iterations = ahead, newton if same else None, self._iterations + 1

    def _propose(self, point: Iterate, newton: _Newton, previous: _Newton | None) -> tuple[Array, float, float]:
        """The step, the fall in cost that it promises, and the squared distance to the mode.

        Where convergence is slow, a BFGS update makes up for the curvature that Gauss-Newton leaves out.
        """
        if previous and is_slow(newton, previous):
            (step,), (promised,), (distance,) = accelerate(newton, previous)
            bounds = self._prior.bounds(point.u)
            if np.isfinite(promised) and (bounds.room + bounds.along(point.precision, step) > -_ON_BOUND).all():
                return step, promised, distance
        (step,), (distance,) = newton.step, newton.decrement
        return step, -2 * point.gradient @ step - distance, distance

    def _arrived(self, squared_distance: float, previous: _Newton | None) -> bool:
        """Whether the step that remains can be taken without another pass."""
        # A rough model moves the mode at random by about its roughness.
        wander = 3 * self._soundings.roughness() * np.sqrt(self._prior.size)
        distance = np.sqrt(squared_distance) / max(self._settings.tolerance or _CLOSE, wander)
        if previous and self._soundings.count >= _MANY and not self._prior.chain and distance < _LONGEST_LAST:
            distance = min(distance, distance * np.sqrt(squared_distance / previous.decrement[0]) / 2)
        # Even a short first step is taken, so that a linear problem gets its exact answer.
        return bool(distance < (1 if self._iterations else 1e-3))

    def _newton_step(self, point: Iterate) -> Array:
        bounds, precision = self._prior.bounds(point.u), point.precision
        if np.isfinite(step := bounded_step(precision, point.gradient, bounds)).all():
            return step
        # The data may not see some direction from here. Damping holds it, and never reaches the covariance.
        damped = precision.plus_diagonal(*precision.split(1e-9 * np.abs(precision.diagonal) + 1e-9))
        return bounded_step(damped, point.gradient, bounds)

    def _advance(self, point: Iterate, step: Array, promised: float, regions: TrustRegions) -> Iterate | None:
        """An iterate of lower cost along this step or a shorter one, or the same one if a sounding was dropped."""
        for trials in range(_MOST_TRIALS):
            if trials == 2 and (point.sums.moving or not point.verified):
                # The fault may lie in the gradient, and not in the length of the step.
                return self._cost.after(point, 0 * step, verify=True)
            u = self._prior.nearest_inside(point.u + regions.limit(point.u, step, point.gradient, point.precision))
            move = u - point.u
            if trials or np.abs(move - step).max() > _ON_BOUND:
                promised = -2 * point.gradient @ move - point.precision.quadratic(move)
            if not promised > 1e-14 * abs(point.cost) + 1e-12:
                return None
            trial = self._cost.after(point, move, verify=promised < _VERIFY_BELOW and not self._verified)
            self._verified |= trial.verified
            failed, common = point.used & ~trial.used, point.used & trial.used
            rises = np.where(common, trial.terms.cost - point.terms.cost, 0.0)
            gain = point.prior_cost - trial.prior_cost - rises.sum()
            if promised < 1 + 1e-6 * abs(point.cost) and not some(point.used != trial.used):
                # A difference of two large costs has too few digits for so small a gain. The trapezoid rule has them.
                gain = max(gain, -(point.gradient + trial.gradient) @ move)

            share_failed = np.count_nonzero(failed) / np.count_nonzero(point.used)
            taken = share_failed <= _FEW and (gain > _LEAST_GAIN * promised or not self._settings.damped)
            overshot = rises > np.abs(point.terms.cost) + 10
            regions.update(point.u, move, gain / promised, overshot, rises[overshot].sum() / promised, failed)
            if self._cost.drop_blocking(point, trial) and not taken:
                regions.reset()
                return self._cost.after(point, 0 * move)
            if taken:
                return trial
        return None

    def _off_saddle(self, point: Iterate) -> Iterate | None:
        """A lower iterate along the unknowns that no sounding responds to here, as with x² at 0, if there is one."""
        if not some(idle := point.information < 1e-8):
            return None
        move = np.zeros(self._prior.size)
        linked, shared = self._prior.split(move)
        linked[:], shared[:] = np.split(0.1 * idle, [linked.shape[1]])
        trial = self._cost.after(point, move)
        return trial if trial.cost < point.cost - 1e-6 and not some(trial.used != point.used) else None

    def _mode(self, point: Iterate, step: Array, status: Status) -> JointMode:
        prior, space = self._prior, self._prior.partition.problem.space
        if status == Status.CONVERGED and (space.bounded or space.densities):
            point, step = self._cost.after(point, step, reported=True), 0 * step
        if status == Status.CONVERGED:
            _require_determined(prior, point)
        statuses = self._cost.statuses(point)
        # The last step goes to the minimum of the quadratic model.
        cost, precision = point.cost + point.gradient @ step, point.precision
        log_evidence = point.terms.log_volume[point.used].sum() + prior.log_volume(point.u, point.gradient, precision)
        u, local = prior.nearest_inside(point.u + step), point.terms.local
        for rows in np.array_split(np.arange(len(local)), len(local) // _ROWS_AT_ONCE + 1):
            local[rows] = self._cost.local_after(point, step, rows)
        gradient = point.gradient * bool(prior.bounds(u).room.size)
        return JointMode(
            status, self._iterations, u, local, statuses, precision, gradient, cost, log_evidence - cost / 2
        )


def _require_determined(prior: CoupledPrior, point: Iterate) -> None:
    """Raise `UndefinedError` if the precision is not positive definite, naming the direction."""
    linked, shared, precision = prior.partition.linked, prior.partition.shared, point.precision
    loose = [] if np.isfinite(precision.log_determinant()) else [block.name for block in linked.blocks or shared.blocks]
    if shared.size and np.isfinite(precision.shared_precision).all():
        scale = np.sqrt(np.maximum(point.sums.gross, np.abs(precision.corner.diagonal())) + 1e-300)
        values, vectors = np.linalg.eigh(precision.shared_precision / scale / scale[:, None])
        if values[0] < NULL:
            along = np.abs(shared.space.apply_root(vectors[:, 0] / scale) / shared.space.scale)
            loose = list(np.array(shared.layout.elements)[along > 0.01 * along.max()])
    if loose:
        raise UndefinedError(
            f"The soundings do not determine {listed(loose)}: the cost has no curvature along it, once their other "
            "unknowns follow. Give it a prior with an sd."
        )
