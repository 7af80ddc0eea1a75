"""The posterior of one frozen emulator, with the means to certify it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import Array
from ...gaussian.retrieval import Retrieval
from ...model.budget import CallBudget
from ...sampling.sample import Sample
from ...solver.objective import Objective
from ..examine import Examination
from .certificate import Certificate, Effect, tilted_draws

# The most evaluations of the emulator for a sample that only has to show where to call next, and for one to report.
ROUGH_BUDGET, FULL_BUDGET = 30_000, 500_000
# They hold for up to so many effective draws, and grow in proportion beyond.
_ESS = 1000
# Beyond so many channels a budget shrinks in proportion, down to the rough one, so that it bounds the time.
_CHANNELS = 100


def certificate_at(
    emulated: Objective,
    gaussian: Retrieval,
    sample: Sample,
    uncertainty: Callable[[Array], Array],
    rng: np.random.Generator,
    *,
    movable: bool,
    rough: bool = False,
) -> Certificate | None:
    """The test of an emulator at the points of a sample, if that has any. See `Trial` and `Certificate`."""
    if not len(sample.u):
        return None
    draws = tilted_draws(emulated, sample, uncertainty(emulated.working(sample.u)) ** 2, rng)
    return Certificate(emulated, gaussian.layout, draws, movable, rough)


class Trial:
    """Samples the emulated posterior. `certificate` is None if no draws came of that.

    Args:
        emulated: The objective with the emulator as its model.
        gaussian: The true retrieval.
        uncertainty: Gives the relative size (k,) of the emulator's error at z.
        rng: For the choice of test points.
        method: As for `infer`.
        starts: More points u from which to search for modes.
        budget: The most evaluations of the emulator.
        options: Of `Examination`.

    Attributes:
        modes: (j, size) u, the heaviest first.
    """

    def __init__(
        self,
        emulated: Objective,
        gaussian: Retrieval,
        uncertainty: Callable[[Array], Array],
        rng: np.random.Generator,
        *,
        method: str,
        starts: Array,
        budget: int,
        **options: int,
    ) -> None:
        budget = max(min(budget * _CHANNELS // emulated.likelihood.size, budget), ROUGH_BUDGET)
        budget = budget * max(options["ess"], _ESS) // _ESS
        limited = emulated.with_evaluator(CallBudget(emulated.evaluator, budget, -emulated.calls))
        self.examination = Examination(limited, gaussian, **options)  # type: ignore[arg-type]
        self.sample = self.examination.sample(method, starts)
        exploration = self.examination.exploration
        self.modes = exploration.target.scores.to_u(exploration.modes.centres)
        self.certificate = certificate_at(
            emulated, gaussian, self.sample, uncertainty, rng, movable=len(self.modes) == 1
        )

    def certified(self, effect: Effect) -> Sample:
        """The sample, with the emulator's measured error among its own."""
        sample = self.sample
        return replace(
            sample,
            method=f"{sample.method} on an emulator",
            bias=effect.typical,
            log_mass=sample.log_mass + effect.log_ratio,
            log_mass_error=float(np.hypot(sample.log_mass_error, effect.log_ratio_error)),
        )
