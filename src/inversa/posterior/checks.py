"""Compares the Gaussian answer with a sample, element by element, on the working scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..model.derived import derived_values
from ..problem.layout import Layout, shortest
from ..sampling.sample import Sample
from ..solver.objective import Objective
from .thresholds import LIMITS

#: The three measures of an exact Gaussian answer: its mean's shift, the ratio of the sds, and its interval's mass.
IDEAL = np.array([0.0, 1.0, 0.95])[:, None]
#: The standard error of each measure from k Gaussian draws, times √k.
GAUSSIAN_SDS = np.sqrt([1.0, 0.5, 0.95 * 0.05])[:, None]
HALF_INTERVAL = ndtri(0.975)


class GaussianAnswer(NamedTuple):
    """The means and sds (k, e) of the state and the derived quantities, on the scale on which they are judged."""

    layout: Layout
    centre: Array
    sd: Array

    @classmethod
    def of(cls, estimate: Estimate) -> "GaussianAnswer":
        centre = np.hstack([estimate.space.reported(estimate.z)[:, : estimate.n], estimate.derived[0]])
        sd = np.hstack([(estimate.unknowns_sd / estimate.slope)[:, : estimate.n], estimate.derived_sd])
        return cls(estimate.layout, centre, sd)

    def take(self, rows: Array) -> "GaussianAnswer":
        return GaussianAnswer(self.layout, self.centre[rows], self.sd[rows])

    @property
    def unit(self) -> Array:
        """The sd. A quantity without one is measured in a unit far above rounding, and must not move by that much."""
        return np.maximum(self.sd, 1e-10 * np.abs(self.centre) + 1e-150)

    def standardised(self, objective: Objective, u: Array) -> Array:
        """(k, e, j) the quantities at points u (k, j, size) of an objective's members, in units from the centre."""
        z = objective.space.working(u, None if objective.data.offset is None else objective.data.offset[:, None])
        values = judged_values(objective, self.layout, z.reshape(-1, z.shape[2])).reshape(*u.shape[:2], -1)
        return (shortest(values - self.centre[:, None], self.layout.period) / self.unit[:, None]).mT


def judged_values(objective: Objective, layout: Layout, z: Array) -> Array:
    """(j k, e) the state as it is judged, and the derived quantities, at j points z for each member."""
    problem, state = objective.problem, objective.space.reported(z)[:, : objective.problem.state.size]
    if not problem.derive:
        return state
    inputs = objective.inputs(len(z) // len(objective.soundings))
    return np.hstack([state, derived_values(problem, layout, objective.space.natural(z), inputs)])


def judged_changes(estimate: Estimate, moves: Array) -> Array:
    """(k, j, e) the first-order change in `judged_values` for moves in u (k, j, size)."""
    changes = estimate.in_units(moves)
    state = (changes / estimate.slope[:, None])[..., : estimate.n]
    return np.concatenate([state, changes @ estimate.derived[1]], axis=2)


@dataclass(frozen=True, eq=False)
class Checks:
    """Arrays over the elements of the state, followed by those of the derived quantities.

    Attributes:
        gaussian_mean: The Gaussian answer on the working scale.
        gaussian_sd: Its sd.
        measures: (3, n): the true mean less the Gaussian's in Gaussian sds, the true sd over the Gaussian's, and the
            true mass in the Gaussian's 95% interval.
        errors: (3, n) their Monte Carlo standard errors.
        sd_error: The relative error of each sampled sd in the user's units.
    """

    gaussian_mean: Array
    gaussian_sd: Array
    measures: Array
    errors: Array
    sd_error: Array

    @cached_property
    def beyond(self) -> Array:
        """(3, n) which measures are beyond their limits by more than two standard errors."""
        return np.abs(self.measures - IDEAL) > LIMITS + 2 * self.errors

    @cached_property
    def severity(self) -> Array:
        """How far off each element is, as a multiple of the limit that it misses most."""
        return np.nan_to_num((np.abs(self.measures - IDEAL) / LIMITS).max(axis=0))

    @cached_property
    def failed(self) -> Array:
        """Where the Gaussian answer was shown to be wrong, or does not exist."""
        wrong = self.beyond.any(axis=0) & ~np.isnan(self.measures[0])
        return wrong | ~np.isfinite(self.gaussian_mean + self.gaussian_sd)

    @cached_property
    def passed(self) -> Array:
        """Where every measure is within its limit by more than its standard error."""
        return self._sharp & (np.abs(self.measures - IDEAL) + self.errors < LIMITS).all(axis=0) & ~self.failed

    @cached_property
    def borderline(self) -> Array:
        """Where some measure is within Monte Carlo error of its limit, and none is beyond."""
        return self._sharp & ~self.passed & ~self.failed

    @cached_property
    def near(self) -> Array:
        """(3, n) which measures are within Monte Carlo error of their limits."""
        return ~self.beyond & (np.abs(self.measures - IDEAL) + self.errors >= LIMITS)

    @cached_property
    def _sharp(self) -> Array:
        """Where the errors are small enough for a verdict."""
        return (self.errors < LIMITS / 2).all(axis=0)

    @property
    def ok(self) -> bool:
        return bool(self.passed.all())


class Checker:
    """Evaluates the quantities at a sample's points, and checks a retrieval against them."""

    def __init__(self, objective: Objective, estimate: Estimate) -> None:
        self._objective, self._estimate, space, root = objective, estimate, estimate.space, estimate.cov_root.root
        _, (self._mean,), (self._sd,) = GaussianAnswer.of(estimate)
        # How each quantity changes along the Gaussian's axes, in its own sds.
        self._slopes = judged_changes(estimate, root)[0] / np.where(self._sd > 0, self._sd, 1)
        room = np.minimum(estimate.z - space.lower, space.upper - estimate.z)
        spread = np.linalg.norm(space.apply_root(root[0]), axis=0)
        self._unbounded = bool((room >= 4 * spread).all()) and not estimate.cov_root.null.any()
        self._latest: tuple[Sample, Array, Checks] | None = None

    def values(self, sample: Sample) -> Array:
        """(k, n + d) the state on its working scale, and the derived quantities."""
        return self._evaluate(sample)[0]

    def check(self, sample: Sample) -> Checks:
        return self._evaluate(sample)[1]

    def is_undecided(self, checks: Checks) -> bool:
        """Whether some block or derived quantity has neither passed as a whole nor failed anywhere."""
        spans = [block.span for block in self._estimate.layout]
        return any(not (checks.passed[span].all() or checks.failed[span].any()) for span in spans)

    def _evaluate(self, sample: Sample) -> tuple[Array, Checks]:
        if self._latest is None or self._latest[0].u is not sample.u:
            layout = self._estimate.layout
            values = judged_values(self._objective, layout, self._objective.working(sample.u))
            if layout.period.any():
                values = np.where(layout.period, self._mean + shortest(values - self._mean, layout.period), values)
            checks = compared(sample, values, self._mean, self._sd, layout.logarithmic, self._control(sample))
            self._latest = sample, values, checks
        return self._latest[1:]

    def _control(self, sample: Sample) -> tuple[Array, Array] | None:
        """A control variate: the error of the same statistics with the points weighted to stand for the Gaussian.

        That error is known exactly, and is nearly the posterior's own wherever the two are alike. Each point's
        influence on it comes second.
        """
        axes = self._estimate.cov_root.vectors[0]
        if sample.log_proposal is None or not (self._unbounded and np.isfinite(axes).all()):
            return None
        w = np.linalg.solve(axes.T, (sample.u - self._estimate.u).T).T
        log_gaussian = -(np.vecdot(w, w) + len(axes) * np.log(2 * np.pi)) / 2 - np.linalg.slogdet(axes)[1]
        weights = np.exp(log_gaussian - sample.log_proposal)
        if not (abs(weights.sum() - 1) < 0.1 and weights @ weights < 2 / sample.ess):
            return None
        gaussian = Sample(sample.method, sample.u, weights / weights.sum(), sample.ess)
        statistics = _statistics(w @ self._slopes)
        exact = np.concatenate([np.outer(ideal, self._sd > 0).ravel() for ideal in IDEAL])
        return gaussian.average(statistics) - exact, gaussian.influence(statistics)


def compared(
    sample: Sample,
    values: Array,
    mean: Array,
    sd: Array,
    logarithmic: Array,
    control: tuple[Array, Array] | None = None,
) -> Checks:
    """The checks of values (k, n) against a Gaussian's mean and sd, with a control variate if there is one."""
    offsets = values - mean
    # A quantity with no Gaussian sd must not move by more than rounding.
    rounding = 1e-12 * np.abs(mean) + 1e-150
    fixed = (sd <= rounding) & (np.abs(offsets) <= 100 * rounding).all(axis=0)
    statistics = _statistics(offsets / np.maximum(sd, rounding))
    estimates, influence = sample.average(statistics), sample.influence(statistics)
    measures, errors = _measures(sample, estimates, influence)
    if control is not None:
        controlled, smaller = _measures(sample, estimates - control[0], influence - control[1])
        # A control variate cannot remove an emulator's error.
        smaller = np.hypot(smaller, sample.bias * GAUSSIAN_SDS)
        better = smaller < errors
        measures, errors = np.where(better, controlled, measures), np.where(better, smaller, errors)
    natural = np.exp(values - values.max(axis=0, initial=-np.inf), out=values.copy(), where=logarithmic)
    sd_error = np.where(fixed, 0.0, sample.sd_error(natural))
    return Checks(mean, sd, np.where(fixed, IDEAL, measures), np.where(fixed, 0.0, errors), sd_error)


def _statistics(standard: Array) -> Array:
    """(k, 3 n) values in Gaussian sds, their squares, and whether they lie in the 95% interval."""
    return np.hstack([standard, standard**2, np.abs(standard) < HALF_INTERVAL])


def _measures(sample: Sample, estimates: Array, influence: Array) -> tuple[Array, Array]:
    """The measures and their errors, from the averages of the statistics and each point's influence on them."""
    (mean, square, mass), (on_mean, on_square, on_mass) = estimates.reshape(3, -1), np.split(influence, 3, axis=1)
    ratio = np.sqrt((square - mean**2).clip(1e-300))
    errors = [sample.error(each) for each in (on_mean, (on_square - 2 * mean * on_mean) / (2 * ratio), on_mass)]
    return np.array([mean, ratio, mass]), np.array(errors)
