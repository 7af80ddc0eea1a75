"""The verdict on one sounding from a batch's shared emulator, certified by a few true calls."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...gaussian.retrieval import Retrieval
from ...solver.objective import Objective
from ...solver.solve import Solution
from ..batched_check import BatchedCheck, check_gaussians
from ..result import Posterior
from ..shared_search import Ambiguities, find_rivals
from .certificate import LIMIT
from .coordinates import EmulatedModel
from .record import Emulation
from .shared import SharedEmulator
from .trial import FULL_BUDGET, Trial

# The search for other modes allows for this many times the emulator's usual error.
_SEARCH_SLACK = 2.0
# A Gaussian answer is certified in the tails, at the most nonlinear of so many draws that are so much too wide.
_TAIL_DRAWS, _TAIL_WIDTH = 32, 1.3
# The error there that four calls may show, in noise sds. It is several times that at a usual draw.
_TAIL_ERROR = 0.25
# One call will do if it shows less than this, and the emulator is within the second number over the whole prior.
_TINY_ERROR, _ACCURATE = 0.05, 1.0
# The numbers of true calls after which a sample is judged.
_TESTS = (4, 8, 12, 20, 32, 48)
# An rms error of this many noise sds moves no mean by more than as many sds, and a usual one by a third of that. So
# much may show at this many calls, and less at fewer. With more, the change in each quantity is what counts.
_SMALL_ERROR, _USUAL_TEST = 0.36, 12
# The change that is measured in any quantity must then be below this, with one standard error.
_SMALL_EFFECT = 0.17
# An emulator is right about another mode if it errs there by less than this, in noise sds.
_MOST_ERROR = 0.6
# The error in a mode's weight may change a variance by this share.
_VARIANCE_SHARE = 0.2
# The emulator has values where the model has none. Those must lie beyond so many posterior sds.
_FAILURE_REACH = 3.0


class Certified(NamedTuple):
    """A result that true calls have certified, with the emulator's measured error."""

    result: BatchedCheck | Posterior
    error: float


class SharedExamination:
    """One sounding under a shared emulator, which is corrected to agree with the sounding's own retrieval.

    Attributes:
        rivals: (j, size) where the emulator has mass that the Gaussian answer lacks.
    """

    def __init__(
        self, objective: Objective, solution: Solution, gaussian: Retrieval, shared: SharedEmulator, known: Ambiguities
    ) -> None:
        self._objective, self._gaussian, self._shared = objective, gaussian, shared
        own, estimate, size = shared.coordinates, gaussian.estimate, objective.likelihood.size
        plain = shared.given(objective.data.inputs)
        unanchored = Objective(objective.problem, objective.data, EmulatedModel(own, plain))
        rivals = find_rivals(unanchored, solution, known, _SEARCH_SLACK * shared.error)[0]
        self.rivals = rivals[np.isfinite(rivals).all(axis=1)]
        mode, prediction = own.points(estimate.z), estimate.outputs[:, :size]
        slopes = own.slopes(estimate.jacobian[..., :size], mode, prediction)
        self._anchored = plain.anchored(mode, own.values(prediction), slopes[0])
        self._emulated = Objective(objective.problem, objective.data, EmulatedModel(own, self._anchored))

    def certify(self, ess: int, seed: int) -> Certified | None:
        """None if the emulator is too rough for this sounding."""
        rng = np.random.default_rng(seed)
        if len(self._shared.failed) and self._fails_nearby():
            return None
        if len(self.rivals):
            # The emulator's own error may have made or unmade a mode, which no test at its draws would show.
            if not self._is_right_about_rivals():
                return None
        elif self._gaussian.converged:
            check = check_gaussians(self._emulated, self._gaussian.estimate, np.array([seed]), np.zeros(1, int))
            if check.passed[0] and (error := self._tail_error(rng)) <= _TAIL_ERROR:
                return Certified(check, error)
        return self._sampled(rng, ess, seed)

    def _errors(self, u: Array) -> tuple[Array, Array]:
        """(k,) the length of the emulator's error at u in noise sds, by true calls, and the true cost."""
        objective, likelihood = self._objective, self._objective.likelihood
        outputs = objective.outputs(u)
        spread = likelihood.fit(outputs, objective.data).spread
        errors = likelihood.whiten(outputs - self._emulated.outputs(u), spread, objective.data)
        return np.nan_to_num(np.linalg.norm(errors, axis=1), nan=np.inf), objective.cost_of(u, outputs)

    def _fails_nearby(self) -> bool:
        """Whether the model fails in the tails that face the pilot's failures: the nearest, and their mean."""
        objective, estimate, offset = self._objective, self._gaussian.estimate, self._objective.data.offset
        failed, root = objective.space.coordinates(self._shared.failed, offset), estimate.cov_root.root[0]
        nearest = min(failed - estimate.u, key=np.linalg.norm)
        own = self._shared.coordinates
        centre = objective.space.coordinates(own.space.working(own.region.centre[None], offset), offset)
        normals = np.vstack([nearest, failed.mean(axis=0) - centre]) @ root.T
        moves = _FAILURE_REACH * np.nan_to_num(normals / np.linalg.norm(normals, axis=1, keepdims=True)) @ root
        return not np.isfinite(objective.outputs(objective.space.nearest_inside(estimate.u + moves, offset))).all()

    def _is_right_about_rivals(self) -> bool:
        """Whether at each the emulator is accurate, or errs by little beside how poorly it fits there."""
        distinct = self.rivals[np.unique(self.rivals.round(1), axis=0, return_index=True)[1]]
        errors, costs = self._errors(distinct)
        return bool((errors < np.fmax(_MOST_ERROR, np.sqrt(costs - self._gaussian.cost) / 4)).all())

    def _is_right_about_modes(self, trial: Trial) -> bool:
        """Whether true calls bear out the weights of several modes. A few draws would say little of those."""
        emulated, sample, costs = self._emulated, trial.sample, self._emulated.cost(trial.modes)
        distances = sample.distances(emulated.working(trial.modes), emulated.working(sample.u))
        shares = np.exp((costs[0] - costs) / 2) * distances**2
        if not len(rows := np.flatnonzero(shares > _VARIANCE_SHARE / 2)) or len(costs) < 2:
            return True
        ratios = np.exp((costs[rows] - self._objective.cost(trial.modes[rows])) / 2)
        return bool((shares[rows] * np.abs(ratios - 1) < _VARIANCE_SHARE).all())

    def _tail_error(self, rng: np.random.Generator) -> float:
        """The largest error at one tail point, or at two and their mirror images."""
        objective, estimate = self._objective, self._gaussian.estimate
        moves = _TAIL_WIDTH * estimate.cov_root.combine(rng.standard_normal((1, _TAIL_DRAWS, objective.space.size)))[0]
        moves = moves[np.argsort(-self._uncertainty(objective.working(estimate.u + moves)))[:2]]
        u = objective.space.nearest_inside(estimate.u + np.vstack([moves, -moves]), objective.data.offset)
        first = float(self._errors(u[:1])[0][0])
        if first > _TAIL_ERROR or (first < _TINY_ERROR and self._shared.error < _ACCURATE):
            return first
        return max(first, float(self._errors(u[1:])[0].max()))

    def _uncertainty(self, z: Array) -> Array:
        return self._anchored.uncertainty(self._shared.coordinates.points(z))

    def _sampled(self, rng: np.random.Generator, ess: int, seed: int) -> Certified | None:
        trial = Trial(
            self._emulated,
            self._gaussian,
            self._uncertainty,
            rng,
            method="auto",
            starts=self.rivals,
            budget=FULL_BUDGET,
            ess=ess,
            seed=seed,
            quick=not len(self.rivals),
        )
        if trial.certificate is None or trial.sample.doubts or not self._is_right_about_modes(trial):
            return None
        certificate = trial.certificate
        for count in _TESTS:
            effect, shares = certificate.extend(count, self._objective.outputs), certificate.shares
            error = np.sqrt(shares @ (certificate.errors() ** 2).sum(axis=1))
            small = error <= _SMALL_ERROR * np.sqrt(min(count / _USUAL_TEST, 1)) and effect.error <= _SMALL_EFFECT
            if small or (effect.passed and count >= _USUAL_TEST):
                posterior, name = trial.examination.conclude(trial.certified(effect)), self._shared.emulator.name
                posterior.emulator = Emulation("accepted", name, 0, count, effect.error)
                return Certified(posterior, effect.error)
            if effect.bound * np.sqrt(count / _TESTS[-1]) > 1.5 * LIMIT:
                break
        return None
