"""Fit the emulator, sample on it, test it by true calls, learn from those, and repeat until it passes."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ...emulator.gaussian_process import FEW_DIRECTIONS
from ...emulator.selection import Candidates, Emulator
from ...gaussian.retrieval import Retrieval
from ...sampling.sample import Sample
from ...solver.objective import Objective
from ..target import Target
from .call_log import CallLog
from .certificate import LIMIT, Certificate, Effect
from .fitted import FittedEmulator
from .perturbed import perturbed_modes
from .search import Search
from .tail_probes import reaches_true_tails
from .training import Training
from .trial import FULL_BUDGET, ROUGH_BUDGET, Trial, certificate_at

# The first calls: antithetic draws from a widened prior, draws from the widened Gaussian answer, and a maximin design.
# With half as many over the prior, far modes and plateaus went unseen.
_PRIOR_DRAWS, _GAUSSIAN_DRAWS, _SPACE_FILLING, _WIDENING = 12, 4, 8, 1.5
# A round takes a third as many calls as were made before it, and at least so many.
_LEAST_ROUND = 8
# A pass takes at least this many fresh calls: even untilted, they miss a tenth of the mass once in eight times.
_LEAST_TEST = 20
# The emulator is refused after this many calls and so many for each unknown, up to the third number. Direct sampling of
# so hard a posterior takes tens of thousands.
_CALLS, _CALLS_PER_UNKNOWN, _MOST_CALLS = 800, 40, 2000
# It is refused early if it has learnt nothing of this share of the prior, or shown no skill, after so many calls.
_HOPELESS, _FAIR_TRIAL = 0.7, 150
# It is refused when it has seemed accurate so many times, but no sample of it was reliable.
_MOST_UNRELIABLE = 2
# From this round on, a Jacobian is tried in case the emulator lacks a direction.
_LATE_ROUND = 3
# An isolated feature is explored up to so many times, by calls so many prior sds from its highest point so far.
_MOST_FEATURES, _FEATURE_WIDTH = 3, 0.25
# The effective draws of a sample that only shows where to call next, and the table's starts for the search for modes.
_ROUGH_ESS, _STARTS = 150, 8
_TRAINING = "training an emulator"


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
        rounds, features, rank = 0, 0, -1
        while training.calls < most and self._unreliable < _MOST_UNRELIABLE:
            self._announce(_TRAINING)
            fit, self.covers_prior = self._refit(), False
            # Another Jacobian is worth its calls as long as the last one showed a new direction.
            process = self._candidates.incomplete(training.known, insist=rounds >= _LATE_ROUND)
            if process and process.rank > rank:
                training.differentiate_at_worst(Emulator(fit.emulator.origin, process))
                rank = process.rank
                continue
            if features < _MOST_FEATURES and self._explore_feature(fit):
                features += 1
                continue
            rounds, self.training_calls = rounds + 1, training.calls
            if training.calls > _FAIR_TRIAL and _is_hopeless(fit):
                break
            if self._round(fit, max(_LEAST_ROUND, training.calls // 6 * 2), method, starts):
                return True
            if training.calls == self.training_calls:
                break
        return False

    def _explore_feature(self, fit: FittedEmulator) -> bool:
        """Learn the height and the direction of an isolated feature, if there is one. No polynomial can follow it."""
        training, true = self.training, self._objective
        if not len(centre := training.states(fit.emulator.isolated_features(training.known, training.first))):
            return False
        region, moves = training.coordinates.region, _FEATURE_WIDTH * self._rng.standard_normal((2, true.space.size))
        around = region.at(region.standard(centre) + np.vstack([moves, -moves]))
        training.call(region.mirrored(true.space, around, true.data.offset))
        training.differentiate_at_worst(fit.emulator)
        self._candidates.drop_profile_model()
        return True

    def _round(self, fit: FittedEmulator, count: int, method: str, starts: Array) -> bool:
        """Make up to about so many calls where they are most needed. Returns whether the emulator passed."""
        training, search = self.training, self._search
        if search.advance(fit.reduced, count) if fit.process else not fit.shows_skill(max(count, _LEAST_TEST)):
            return False
        sample, certificate = self._rough_sample(fit, starts)
        if certificate is None:
            training.call(fit.table.space_filling(training.known.points, count))
            return False
        if len(training.call(fit.doubtful_points(sample, max(count // 2, _LEAST_ROUND)))):
            return False
        # The sample may have shown new modes.
        assert self.trial
        if fit.process and (search.try_symmetries(fit.reduced, self.trial.modes) or search.advance(fit.reduced, count)):
            return False
        if fit.process and search.restart(fit.reduced, fit.table, sample, _LEAST_ROUND):
            return False
        self.covers_prior = fit.probe(sample, max(count // 2, _LEAST_ROUND))
        return self.covers_prior and self._test(fit, certificate, count, method, starts)

    def sample(self, fit: FittedEmulator, method: str, starts: Array, ess: int, budget: int) -> Trial:
        """Sample on an emulator."""
        trial = Trial(
            fit.objective,
            self._gaussian,
            fit.uncertainty,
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

    def lacks_no_mass(self, fit: FittedEmulator, trial: Trial) -> bool:
        """The last check of a sample. A polynomial has had no search, and so gets some further calls."""
        if not (covered := fit.covers_prior(trial.sample)) or fit.process:
            return covered
        if fit.finds_symmetry():
            self._candidates.drop_profile_model()
            return False
        mode = trial.examination.exploration.modes.take([0])
        return reaches_true_tails(Target(fit.objective, self._gaussian.estimate), mode, self.training.call)

    def _rough_sample(self, fit: FittedEmulator, starts: Array) -> tuple[Sample, Certificate | None]:
        """Points at which to call next. Once many unknowns have defeated the sampler, they are perturbed modes."""
        if not self._defeated:
            trial = self.sample(fit, "auto", starts, _ROUGH_ESS, ROUGH_BUDGET)
            if not trial.sample.doubts or fit.objective.space.size <= FEW_DIRECTIONS:
                return trial.sample, trial.certificate
            self._defeated = True
        sample = perturbed_modes(fit.objective, self._gaussian.estimate, self._rng)
        return sample, certificate_at(
            fit.objective, self._gaussian, sample, fit.uncertainty, self._rng, movable=True, rough=True
        )

    def _first_calls(self, starts: Array) -> None:
        training, estimate, rng = self.training, self._gaussian.estimate, self._rng
        space, offset, prior = estimate.space, estimate.data.offset, training.coordinates.region
        before = len(training.known.points)
        draws = _WIDENING * rng.standard_normal((_PRIOR_DRAWS // 2, space.size))
        training.call(np.vstack([prior.mirrored(space, prior.at(np.vstack([draws, -draws])), offset), starts]))
        moves = _WIDENING * estimate.cov_root.combine(rng.standard_normal((1, _GAUSSIAN_DRAWS, space.size)))[0]
        # A mode may have hardly any curvature.
        near = prior.at(prior.standard(estimate.u) + np.nan_to_num(moves / prior.widths_at(estimate.u)).clip(-4, 4))
        spread = self._refit().table.space_filling(training.known.points, _SPACE_FILLING)
        training.call(np.vstack([prior.mirrored(space, near, offset), spread]))
        training.first = slice(before, len(training.known.points))

    def _refit(self) -> FittedEmulator:
        self.fit = FittedEmulator(self._candidates.fit(self.training.known), self.training, self._rng)
        return self.fit

    def _test(self, fit: FittedEmulator, rough: Certificate, count: int, method: str, starts: Array) -> bool:
        """Whether the emulator passes. The test begins at the rough sample, and goes on at a full one."""
        first, most = max(count // 3, _LEAST_ROUND - 2), 2 * max(count, _LEAST_TEST)
        if not self._could_pass(rough, first, most):
            self.effect = rough.extend(max(count, first), self.training.call)
            return False
        self._announce("testing the emulator")
        exact, accurate = self.effect.bound < LIMIT / 20, self.effect.passed or not self._defeated
        trial = self.sample(fit, method, starts, self._ess, FULL_BUDGET)
        if trial.certificate is None or trial.sample.doubts:
            # More calls cannot help the sampler if the emulator is as good as exact.
            self._unreliable += _MOST_UNRELIABLE if exact else accurate
            return False
        if self._defeated:
            first = first // 2
        else:
            trial.certificate.include(rough)
        calls = max(_LEAST_TEST, first + _LEAST_ROUND)
        while self._could_pass(trial.certificate, calls, most) and not self.effect.passed and calls < most:
            calls = min(calls * 3 // 2, most)
        self.covers_prior = self.lacks_no_mass(fit, trial) if self.effect.passed else fit.covers_prior(trial.sample)
        return self.covers_prior and self.effect.passed

    def _could_pass(self, certificate: Certificate, calls: int, most: int) -> bool:
        """Test at so many calls. Returns whether `most` of them could show a pass."""
        self.effect = certificate.extend(calls, self.training.call)
        return bool(self.effect.bound * np.sqrt(min(calls / most, 1)) <= LIMIT)


def _is_hopeless(fit: FittedEmulator) -> bool:
    return bool(fit.table.unexplored.sum() > _HOPELESS) if fit.process else not fit.has_skill
