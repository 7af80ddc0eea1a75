"""`Examination` for an expensive model: by an emulator, else by weighting its draws, else directly."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...display import counted
from ...gaussian.retrieval import Retrieval
from ...gaussian.rodgers import FactoredCovariance
from ...model.protocol import BudgetExhausted
from ...sampling.sample import Sample
from ...solver.objective import Objective
from ..checkpoint import NO_CALLS, Calls
from ..examine import Examination
from ..result import Posterior
from .call_log import CallLog
from .record import Emulation
from .rounds import Rounds
from .trial import FULL_BUDGET
from .weighting import LEAST_SHARE, weight_by_true_calls

#: No emulator is tried for more unknowns than this, since its tables hold matrices over them.
MOST_UNKNOWNS = 500
# The numbers that a result keeps of the emulator's predictions: 32 MB.
_KEPT_PREDICTIONS = 2**22


def can_emulate(gaussian: Retrieval) -> bool:
    """Whether a retrieval has what an emulator starts from: a prediction, and a Jacobian of moderate size."""
    estimate = gaussian.estimate
    return (
        isinstance(estimate.covariance, FactoredCovariance)
        and estimate.problem.unknowns.size <= MOST_UNKNOWNS
        and estimate.jacobian.ndim == 3
        and bool(np.isfinite(estimate.cost[0] + estimate.jacobian.sum()))
    )


def _predictions(emulated: Objective, sample: Sample) -> Calls:
    """At all the points of a sample, or at as many of them as fit."""
    every = 1 + len(sample.u) * emulated.likelihood.size // _KEPT_PREDICTIONS
    x = emulated.space.state(sample.u[::every], emulated.data.offset)
    return Calls(x, emulated.evaluator.predict(x.copy(), emulated.data.inputs)[0])


class EmulatedExamination:
    """It has the methods of `Examination`, and its arguments. `log` holds the calls of the retrieval."""

    def __init__(
        self,
        objective: Objective,
        gaussian: Retrieval,
        log: CallLog,
        *,
        ess: int,
        seed: int,
        quick: bool,
        announce: Callable[[str], None] | None = None,
    ) -> None:
        self._objective, self._ess, self._announce = objective, ess, announce
        self._direct = Examination(objective, gaussian, ess=ess, seed=seed, quick=quick, announce=self._begin)
        with np.errstate(all="ignore"):
            self._rounds = Rounds(objective, gaussian, log, self._begin, ess=int(ess), seed=int(seed), quick=quick)
        self.stage, self._outcome = "retrieving", "unfinished"

    @np.errstate(all="ignore")
    def sample(self, method: str, starts: Array | None = None) -> Sample:
        """See `Examination.sample`."""
        rounds = self._rounds
        starts = np.empty((0, self._objective.space.size)) if starts is None else starts
        try:
            if rounds.run(method, starts):
                assert rounds.trial
                self._outcome = "accepted"
                return rounds.trial.certified(rounds.effect)
            if (sample := self._weighted(method, starts)) is not None:
                self._outcome = "weighted"
                return sample
        except np.linalg.LinAlgError:
            # A regression that breaks down is refused like any other.
            pass
        except BudgetExhausted:
            budget = int(getattr(self._objective.evaluator, "max_calls", math.inf))
            return self.cut_short(
                f"The budget of {counted(budget, 'call')} ran out while {self.stage}. "
                "To go on, pass this result as `resume`, with a larger `max_calls`."
            )
        self._outcome = "refused"
        return self._direct.sample(method, starts if len(starts) else None)

    def cut_short(self, reason: str) -> Sample:
        """The best sample so far, marked as doubtful."""
        if self._source is self._direct:
            return self._direct.cut_short(reason)
        assert self._rounds.trial
        sample = self._rounds.trial.sample
        return replace(sample, method=f"{sample.method} on an emulator", doubts=(reason,))

    def conclude(self, sample: Sample) -> Posterior:
        """See `Examination.conclude`."""
        rounds, posterior = self._rounds, self._source.conclude(sample)
        posterior.calls = self._objective.calls
        if rounds.fit:
            calls = rounds.training_calls, rounds.training.calls - rounds.training_calls
            complete = self._outcome == "accepted" and self._objective.data.present is None
            predictions = _predictions(rounds.fit.objective, sample) if complete else NO_CALLS
            posterior.emulator = Emulation(
                self._outcome, rounds.fit.emulator.name, *calls, rounds.effect.error, predictions
            )
        return posterior

    @property
    def _source(self) -> Examination:
        """The examination whose modes go with the sample."""
        trial = self._rounds.trial
        return self._direct if trial is None or self._outcome == "refused" else trial.examination

    def _weighted(self, method: str, starts: Array) -> Sample | None:
        """A sample by true-call weighting. Weights cannot reveal a missing mode, so the emulator must lack none."""
        rounds = self._rounds
        if not (rounds.fit and rounds.covers_prior and 1 / (1 + rounds.effect.spread**2) > LEAST_SHARE):
            return None
        self._begin("weighting the emulator's draws")
        rounds.training_calls = rounds.training.calls
        trial = rounds.sample(rounds.fit, method, starts, int(self._ess / LEAST_SHARE), FULL_BUDGET)
        if trial.sample.doubts or not rounds.lacks_no_mass(rounds.fit, trial):
            return None
        return weight_by_true_calls(trial, rounds.training.evaluate, self._ess)

    def _begin(self, stage: str) -> None:
        self.stage = stage
        if self._announce:
            self._announce(stage)
