"""Fit the emulator, sample on it, test it by true calls, learn from those, and repeat until it passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...emulator.gaussian_process import FEW_DIRECTIONS, GaussianProcess
from ...emulator.selection import Candidates, Emulator
from ...gaussian.retrieval import Retrieval
from ...sampling.sample import Sample
from ...solver.objective import Objective
from ..prior_region import mirrored
from .call_log import CallLog
from .certificate import LIMIT, Certificate, Effect, tail_tilts
from .coordinates import EmulatedModel
from .perturbed import perturbed_modes
from .prior_table import PriorTable
from .reduced import ReducedModel
from .search import Search
from .training import EmulatorWithFailures, Training
from .trial import FULL_BUDGET, ROUGH_BUDGET, Trial, certificate_at

# The first calls: antithetic draws from a widened prior, draws from the widened Gaussian answer, and a maximin design.
# With half as many over the prior, far modes and plateaus went unseen.
_PRIOR_DRAWS, _GAUSSIAN_DRAWS, _SPACE_FILLING, _WIDENING = 12, 4, 8, 1.5
# A round takes a third as many calls as were made before it, and at least so many.
_LEAST_ROUND = 8
# A pass takes at least this many fresh calls: even untilted, they miss a tenth of the mass once in eight times.
_LEAST_TEST = 20
# The emulator is refused after this many calls and so many for each unknown, up to the third number. That is a small
# part of what direct sampling takes.
_CALLS, _CALLS_PER_UNKNOWN, _MOST_CALLS = 300, 40, 1600
# It is refused early if it has learnt nothing of this share of the prior from so many calls.
_HOPELESS, _FAIR_TRIAL = 0.7, 150
# It is refused when it has seemed accurate so many times, but no sample of it was reliable.
_MOST_UNRELIABLE = 2
# From this round on, a Jacobian is tried in case the emulator lacks a direction.
_LATE_ROUND = 3
# So many calls go to doubtful points before a test.
_PROBES = 4
# A test is worth its calls once the rms error to expect at the draws is below this, in noise sds. No draw counts with
# more than the second number.
_READY, _LARGEST_ERROR = 1.2, 3.0
# The effective draws of a sample that only shows where to call next, and the table's starts for the search for modes.
_ROUGH_ESS, _STARTS = 150, 8
_TRAINING = "training an emulator"


@dataclass(eq=False)
class FittedEmulator:
    """An emulator, the objective that has it as its model, and its view along the nonlinear directions."""

    emulator: Emulator
    objective: Objective
    reduced: ReducedModel
    calls: int
    rng: np.random.Generator

    @cached_property
    def table(self) -> PriorTable:
        return PriorTable(self.reduced, self.rng)


class Rounds:
    """The search for an emulator that passes, for one sounding.

    Attributes:
        fit: The latest emulator.
        trial: The latest sample of an emulator.
        effect: What its test has shown.
        training_calls: The calls before that test.
        covers_prior: Whether the emulator leaves no doubt about mass elsewhere.
    """

    def __init__(
        self,
        objective: Objective,
        gaussian: Retrieval,
        log: CallLog,
        announce: Callable[[str], None],
        *,
        ess: int,
        seed: int,
        quick: bool,
    ) -> None:
        self._objective, self._gaussian, self._announce = objective, gaussian, announce
        self._ess, self._seed, self._quick = ess, seed, quick
        self._rng = np.random.default_rng(seed).spawn(1)[0]
        self.training = Training(objective, gaussian.estimate, log)
        self._search = Search(self.training, self._rng)
        self._candidates = Candidates(objective.problem.unknowns.size)
        self._unreliable, self._defeated = 0, False
        self.fit: FittedEmulator | None = None
        self.trial: Trial | None = None
        self.effect, self.training_calls, self.covers_prior = Effect.unknown(), 0, False

    def run(self, method: str, starts: Array) -> bool:
        """Whether an emulator passed. The model is also called at `starts`, where other modes are suspected."""
        training, most = self.training, min(_CALLS + _CALLS_PER_UNKNOWN * self._objective.space.size, _MOST_CALLS)
        self._announce(_TRAINING)
        self._first_calls(starts)
        training.first = len(training.known.points)
        rounds = directions = 0
        while training.calls < most and self._unreliable < _MOST_UNRELIABLE:
            self._announce(_TRAINING)
            fit = self._refit()
            # Another Jacobian is worth its calls as long as the last one showed a new direction.
            process, seen = self._candidates.incomplete(insist=rounds >= _LATE_ROUND)
            if seen > directions:
                training.differentiate_at_worst(process)
                directions = seen
                continue
            rounds, self.training_calls, self.covers_prior = rounds + 1, training.calls, False
            if training.calls > _FAIR_TRIAL and rounds % _PROBES == 0 and self._is_hopeless(fit):
                break
            if self._round(fit, max(_LEAST_ROUND, training.calls // 6 * 2), method, starts):
                return True
            if training.calls == self.training_calls:
                break
        return False

    def _round(self, fit: FittedEmulator, count: int, method: str, starts: Array) -> bool:
        """Make up to about so many calls where they are most needed. Returns whether the emulator passed."""
        training, regression = self.training, fit.emulator.regression
        if fit.emulator.knows_its_errors and self._search.advance(fit.reduced, count):
            return False
        sample, certificate = self._rough_sample(fit, starts)
        if certificate is None or not (fit.emulator.knows_its_errors or self._covers_prior(fit, sample)):
            training.call(fit.table.space_filling(training.known.points, count))
            return False
        if isinstance(regression, GaussianProcess) and not self._is_ready(fit, regression, sample, count):
            return False
        self.covers_prior = True
        return self._test(fit, certificate, count, method, starts)

    def _is_hopeless(self, fit: FittedEmulator) -> bool:
        return fit.emulator.knows_its_errors and fit.table.unexplored.sum() > _HOPELESS

    def _is_calibrated(self, fit: FittedEmulator) -> bool:
        """Whether the calls since the fit bear out the uncertainty on which the claim to cover the prior rests."""
        points, values = (each[fit.calls :] for each in self.training.known[:2])
        if fit.emulator.knows_its_errors and len(points) and fit.emulator.is_surprised(points, values):
            self.covers_prior = False
            return False
        return True

    def _is_ready(self, fit: FittedEmulator, process: GaussianProcess, sample: Sample, count: int) -> bool:
        """Whether nothing is in doubt that a test at the draws would miss. Else the model is called where it is."""
        call, table, doubt = self.training.call, fit.table, fit.table.doubt(sample)
        u = np.vstack([table.u, sample.u])
        points = self.training.coordinates.points(fit.objective.working(u))
        variances = process.reducible_variance(points[len(table.u) :]).clip(max=_LARGEST_ERROR**2)
        at_draws = sample.weights * tail_tilts(fit.objective, sample) / 2 * variances / _READY**2
        if not doubt.negligible or at_draws.sum() > 1:
            call(
                u[process.design(points, np.r_[doubt.weights, at_draws], range(_PROBES, max(count // 2, _LEAST_ROUND)))]
            )
            return False
        # The sample may have shown new modes.
        if self.trial and self._search.try_symmetries(fit.reduced, self.trial.modes):
            return False
        if self._search.advance(fit.reduced, count):
            return False
        return table.probe(
            doubt, process.design(points, doubt.weights, range(_PROBES, _PROBES)), call
        ) and self._is_calibrated(fit)

    def sample(self, fit: FittedEmulator, method: str, starts: Array, ess: int, budget: int) -> Trial:
        """Sample on an emulator."""
        trial = Trial(
            fit.objective,
            self._gaussian,
            self._uncertainty(fit),
            self._rng,
            method=method,
            starts=np.vstack([starts, fit.table.starts(_STARTS), self._search.ends(fit.reduced, _STARTS)]),
            budget=budget,
            ess=ess,
            seed=self._seed,
            quick=self._quick,
        )
        self.trial, self.effect = trial, Effect.unknown()
        self._search.add(trial.modes[:_STARTS])
        return trial

    def _covers_prior(self, fit: FittedEmulator, sample: Sample) -> bool:
        if fit.emulator.knows_its_errors:
            return fit.table.doubt(sample).negligible
        # Only the first calls are a fair test of skill: later ones were drawn to where the emulator erred.
        return fit.emulator.has_skill(self.training.known, self.training.first)

    def _uncertainty(self, fit: FittedEmulator) -> Callable[[Array], Array]:
        return lambda z: fit.emulator.regression.uncertainty(self.training.coordinates.points(z))

    def _rough_sample(self, fit: FittedEmulator, starts: Array) -> tuple[Sample, Certificate | None]:
        """Points at which to call next. Once many unknowns have defeated the sampler, they are perturbed modes."""
        if not self._defeated:
            trial = self.sample(fit, "auto", starts, _ROUGH_ESS, ROUGH_BUDGET)
            if not trial.sample.doubts or fit.objective.space.size <= FEW_DIRECTIONS:
                return trial.sample, trial.certificate
            self._defeated = True
        sample = perturbed_modes(fit.objective, self._gaussian.estimate, self._rng)
        return sample, certificate_at(
            fit.objective, self._gaussian, sample, self._uncertainty(fit), self._rng, movable=True
        )

    def _first_calls(self, starts: Array) -> None:
        training, estimate, rng = self.training, self._gaussian.estimate, self._rng
        space, offset, prior = estimate.space, estimate.data.offset, training.coordinates.region
        draws = prior.draw(rng, _PRIOR_DRAWS // 2, (_WIDENING,))
        training.call(np.vstack([mirrored(space, np.vstack([draws, 2 * prior.centre - draws]), offset), starts]))
        moves = _WIDENING * estimate.cov_root.combine(rng.standard_normal((1, _GAUSSIAN_DRAWS, space.size)))[0]
        # A mode may have hardly any curvature.
        moves = np.nan_to_num(moves).clip(-4 * prior.widths, 4 * prior.widths)
        spread = self._refit().table.space_filling(training.known.points, _SPACE_FILLING)
        training.call(np.vstack([mirrored(space, estimate.u + moves, offset), spread]))

    def _refit(self) -> FittedEmulator:
        training, true = self.training, self._objective
        emulator = self._candidates.fit(training.known)
        model = EmulatedModel(
            training.coordinates, EmulatorWithFailures(emulator, training.known.points, training.failed)
        )
        objective = Objective(true.problem, true.data, model)
        objective.errors.update(true.errors)
        reduced = ReducedModel(objective, training.coordinates, emulator)
        self.fit = FittedEmulator(emulator, objective, reduced, len(training.known.points), self._rng)
        return self.fit

    def _test(self, fit: FittedEmulator, rough: Certificate, count: int, method: str, starts: Array) -> bool:
        """Whether the emulator passes. The test goes on while twice a round's calls could still show that."""
        call, first, most = self.training.call, max(count // 3, _LEAST_ROUND - 2), 2 * max(count, _LEAST_TEST)

        def hopeful(calls: int) -> bool:
            return self.effect.bound * np.sqrt(calls / most) < LIMIT

        self.effect = rough.extend(first, call)
        if not hopeful(first):
            self.effect = rough.extend(count, call)
            return False
        self._announce("testing the emulator")
        trial = self.sample(fit, method, starts, self._ess, FULL_BUDGET)
        self.covers_prior = self._covers_prior(fit, trial.sample)
        if trial.certificate is None or trial.sample.doubts:
            self._unreliable += 1
            return False
        trial.certificate.include(rough)
        calls = max(_LEAST_TEST, first + _LEAST_ROUND)
        while True:
            self.effect = trial.certificate.extend(calls - first, call)
            if self.effect.passed or calls >= most or not hopeful(calls):
                return self.effect.passed and self.covers_prior and self._is_calibrated(fit)
            calls = min(calls // 4 * 6, most)
