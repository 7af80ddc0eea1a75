"""`infer` for a state too large for dense algebra.

Importance weights collapse at this size. So a few Gaussian draws first show whether the cost is quadratic, and if it
is not, split Hamiltonian Monte Carlo samples the posterior, with the Gaussian answer as its preconditioner.
"""

import itertools
from dataclasses import fields, replace

import numpy as np
from scipy.special import ndtr

from ..arrays import Array
from ..display import counted
from ..gaussian.large_estimate import LargeEstimate
from ..gaussian.retrieval import Retrieval
from ..limits import SMALL_STATE, require_memory
from ..linalg.linear_map import batches
from ..model.budget import CallBudget
from ..model.protocol import BudgetExhausted
from ..progress import Progress
from ..sampling.mcmc import diagnose
from ..sampling.sample import Sample, no_sample
from ..sampling.split_hmc import DIVERGED, Point, SplitHamiltonian
from ..solver.large.jacobian import cost_and_gradient
from ..solver.objective import Objective
from ..solver.solve import solve
from ..solver.status import Status
from . import thresholds
from .checks import GAUSSIAN_SDS, IDEAL, Checks, GaussianAnswer, compared, judged_values
from .modes import Mode
from .result import Posterior
from .verdict import Verdict, poor_fit

# By default the draws take this many numbers, which is 270 MB, unless that is fewer than `_LEAST_DRAWS`.
_MOST_NUMBERS, _LEAST_DRAWS = 2**25, 64
# The moves go to the chains in turn. For the Monte Carlo errors, the draws are cut into groups (batch means).
_CHAINS, _WARM_UP_MOVES, _GROUPS = 2, 10, 10
# Iterative solves are this accurate, in posterior sds. The acceptance step makes up for the rest.
_TOLERANCE = 0.05
_GAUSSIAN = "the Gaussian answer itself, with their mean and sd matched to it"


class LargeExamination:
    """Samples the posterior about a large retrieval, and judges that.

    Args:
        objective: Its evaluator is a `CallBudget`.
        ess: The effective draws to reach, or None for the default.
    """

    def __init__(
        self, objective: Objective, gaussian: Retrieval, ess: int | None, seed: int, progress: Progress
    ) -> None:
        assert isinstance(gaussian.estimate, LargeEstimate) and isinstance(objective.evaluator, CallBudget)
        self._objective, self._gaussian, self._estimate = objective, gaussian, gaussian.estimate
        self._budget, self._ess, self._progress = objective.evaluator, ess, progress
        self._rng, size = np.random.default_rng(seed), objective.space.size
        affordable = min(max(_MOST_NUMBERS // size, _LEAST_DRAWS), 2 * thresholds.LARGE_MOST_ESS)
        self._most_draws, self._least_ess = 5 * ess if ess else affordable, ess or thresholds.LARGE_LEAST_ESS
        require_memory(7 * (ess or self._most_draws) * size, f"Draws of {size:,} unknowns", "Lower `ess`.")
        self._searched = "No search was made for other modes."
        self._sd = np.full(gaussian.layout.size, np.nan)
        self._mean = np.append(objective.space.reported(self._estimate.z)[0, : self._estimate.n], gaussian.derived_x)
        self._points: list[Point] = []
        self._derived: list[Array] = []
        self._errors: list[float] = []

    @np.errstate(all="ignore")
    def run(self) -> Posterior:
        """The result. The products that the Gaussian's sds take count as calls too."""
        gaussian, workspace = self._gaussian, self._objective.workspace
        if not gaussian.converged:
            return self._conclude(self._nothing(f"The retrieval did not converge. {gaussian.reason}"))
        assert workspace
        workspace.meter.evaluator = self._budget
        try:
            self._sd = GaussianAnswer.of(self._estimate).sd[0]
            sample = self._sample()
        except BudgetExhausted:
            enough = len(self._points) >= thresholds.LARGE_LEAST_ESS
            sample = self._from_chains() if enough else no_sample(self._objective.space.size)
            if sample.ess < self._least_ess:
                budget = counted(int(self._budget.max_calls), "call")
                sample = replace(sample, doubts=(f"The budget of {budget} ran out. Raise `max_calls`.",))
        finally:
            workspace.meter.evaluator = None
        return self._conclude(sample)

    def _sample(self) -> Sample:
        """Gaussian draws if the cost is quadratic at a few of them, and otherwise chains that start from those."""
        objective, system, mode = self._objective, self._estimate.covariance.system, self._estimate.u
        moves = np.vstack([self._draw(self._rng) for _ in range(thresholds.QUADRATIC_DRAWS)])
        lengths = np.array([system.squared_length(move) for move in moves])
        departures = (objective.cost(mode + moves) - self._gaussian.cost - lengths) / 2
        if np.sqrt(np.mean(departures**2)) < thresholds.QUADRATIC and not self._near_bounds():
            self._searched = "The cost is quadratic at draws from the Gaussian answer."
            return self._from_gaussian()
        starts = mode + moves[np.isfinite(departures)][:_CHAINS]
        if len(starts) < _CHAINS:
            return self._nothing(
                "Nearly every draw from the Gaussian answer crosses a bound, or makes the model fail. No sampler copes "
                "with that at this size. To keep a field positive, give it a LogNormal prior."
            )
        if objective.differenced:
            return self._nothing(
                "The cost is not quadratic, and sampling so many unknowns needs the model's derivatives."
            )
        doubts = self._second_start()
        sample = self._run_chains([self._evaluate(u) for u in starts])
        return replace(sample, doubts=(*doubts, *sample.doubts))

    def _draw(self, rng: np.random.Generator) -> Array:
        return self._estimate.covariance.system.draws(rng, 1, _TOLERANCE)[0][0]

    def _near_bounds(self) -> bool:
        """Whether the bounds may cut off over 1% of the Gaussian."""
        space, z = self._objective.space, self._estimate.z
        room = np.minimum(z - space.lower, space.upper - z) / self._estimate.working_sd
        return space.bounded and np.nansum(ndtr(-room)) > 0.01

    def _from_gaussian(self) -> Sample:
        count, system = self._ess or min(self._most_draws, thresholds.LARGE_MOST_ESS), self._estimate.covariance.system
        u = np.empty((count, self._objective.space.size))
        for rows in batches(*u.shape):
            u[rows] = self._estimate.u + system.draws(self._rng, rows.stop - rows.start, _TOLERANCE)[0]
        log_mass = self._gaussian.log_evidence - self._estimate.log_constant
        error = np.hypot(self._gaussian.log_evidence_error, thresholds.QUADRATIC)
        return Sample(_GAUSSIAN, u, np.full(count, 1 / count), count, log_mass=log_mass, log_mass_error=error)

    def _second_start(self) -> list[str]:
        """Retrieve again from a draw of the prior, if the budget is ample. Returns the doubts that this raises."""
        objective, gaussian, space = self._objective, self._gaussian, self._objective.space
        if self._budget.remaining < 100 * gaussian.calls or not space.proper:
            return []
        self._progress.title = "searching for modes"
        own = Objective(objective.problem, objective.data, self._budget, objective.options)
        start = space.nearest_inside(space.centre + self._rng.standard_normal((1, space.size)))
        other = solve(own, start, verified=False)
        if other.status[0] != Status.CONVERGED:
            return []
        system, move = self._estimate.covariance.system, (other.point.u - self._estimate.u)[0]
        if (distance := np.sqrt(system.squared_length(move))) < 1:
            self._searched = "One more start, drawn from the prior, led to the same mode."
            return []
        rise = other.point.cost[0] - gaussian.cost
        found = f"another mode, {distance:.3g} sds away, whose cost is {rise:+.4g}"
        self._searched = f"One more start, drawn from the prior, led to {found}."
        if rise > thresholds.POOR_MINIMUM:
            return []
        return ["There is more than one mode, and the sample covers only the first."]

    def _evaluate(self, u: Array) -> Point:
        cost, gradient = cost_and_gradient(self._objective, u[None])
        if not np.isfinite(gradient).all():
            return Point(u, np.nan, gradient[0])
        return Point(u, cost[0] / 2, self._estimate.covariance.system.solve(gradient, tolerance=_TOLERANCE)[0][0])

    def _run_chains(self, points: list[Point]) -> Sample:
        system, self._progress.title = self._estimate.covariance.system, "sampling"
        kernel = SplitHamiltonian(self._evaluate, self._draw, system.squared_length, self._estimate.u[0])
        for i in itertools.count():
            point, error = kernel.move(self._rng, points[i % _CHAINS], tuning=i < _WARM_UP_MOVES)
            points[i % _CHAINS] = point
            self._progress.update(self._budget.calls, counted(len(self._points), "draw"))
            if i < _WARM_UP_MOVES:
                continue
            self._points.append(point._replace(slope=point.u[:0]))
            self._derived.append(self._values(point.u[None])[0, self._estimate.n :])
            self._errors.append(error)
            done = len(self._points)
            if done >= self._most_draws or (done >= _LEAST_DRAWS and done % _GROUPS == 0 and self._is_enough()):
                break
        sample = self._from_chains()
        if sample.ess < self._least_ess:
            short = f"{counted(len(sample.u), 'move')} gave only {sample.ess:.0f} effective draws."
            return replace(sample, doubts=(*sample.doubts, short))
        return sample

    def _is_enough(self) -> bool:
        """Whether the chains have the draws asked for, and by default a verdict on each derived quantity."""
        sample, n = self._from_chains(with_states=False), self._estimate.n
        if sample.doubts or sample.ess < (self._ess or thresholds.LARGE_ESS):
            return False
        if self._ess or sample.ess >= thresholds.LARGE_MOST_ESS:
            return True
        checks = self._checks(sample, np.array(self._derived), slice(n, None))
        return bool((checks.passed | checks.failed).all())

    def _from_chains(self, with_states: bool = True) -> Sample:
        """The draws so far, with the chains in turn. The first few are dropped, to make the groups equal."""
        count = len(self._points) // _GROUPS * _GROUPS
        points, derived = self._points[-count:], np.array(self._derived[-count:])
        some = np.array([point.u[:: max(len(point.u) // 100, 1)] for point in points])
        ess = count * min(_efficiency(values) for values in (some, derived))
        watched = np.column_stack([[point.potential for point in points], derived[:, :_GROUPS]])
        rhat, _ = diagnose(watched.reshape(-1, _CHAINS, watched.shape[1]).T, thresholds.LARGE_RHAT)
        diverged = np.array(self._errors[-count:]) > DIVERGED
        doubts = [f"The chains disagree: R-hat is {rhat:.2f}."] if not rhat < thresholds.LARGE_RHAT else []
        if diverged.mean() > thresholds.LARGE_MOST_DIVERGED and not self._objective.space.bounded:
            doubts.append(f"{diverged.mean():.0%} of the trajectories diverged, or made the model fail.")
        index = np.arange(count)
        groups = index * (_GROUPS // _CHAINS) // count * _CHAINS + index % _CHAINS
        u = np.array([point.u for point in points]) if with_states else np.empty((count, 0))
        method = "split Hamiltonian Monte Carlo"
        return Sample(method, u, np.full(count, 1 / count), ess, groups, doubts=tuple(doubts), diverged=diverged)

    def _nothing(self, reason: str) -> Sample:
        return replace(no_sample(self._objective.space.size), doubts=(reason,))

    def _values(self, u: Array) -> Array:
        """(k, n + d) the state on its working scale, and the derived quantities."""
        objective, layout = self._objective, self._estimate.layout
        values = np.empty((len(u), layout.size))
        for rows in batches(*u.shape):
            values[rows] = judged_values(objective, layout, objective.working(u[rows]))
        return values

    def _checks(self, sample: Sample, values: Array, span: slice) -> Checks:
        """The checks of some columns, with errors no smaller than those of so many draws from a Gaussian."""
        checks = compared(sample, values, self._mean[span], self._sd[span], self._estimate.layout.logarithmic[span])
        least = GAUSSIAN_SDS / np.sqrt(max(sample.ess, 1)) * (self._sd[span] > 0)
        return replace(checks, errors=np.maximum(checks.errors, least))

    def _conclude(self, sample: Sample) -> Posterior:
        self._points.clear()
        gaussian, layout, table = self._gaussian, self._estimate.layout, self._values(sample.u)
        parts = []
        for block in layout:
            for columns in batches(block.size, 10 * max(len(table), 1)):
                span = slice(block.start + columns.start, block.start + columns.stop)
                if sample.method == _GAUSSIAN and self._is_linear(block.name):
                    parts.append(self._matched(sample, table[:, span], span))
                else:
                    checks = self._checks(sample, table[:, span], span)
                    parts.append(replace(checks, errors=checks.errors * _multiplicity(block.size)))
        checks = Checks(*(np.hstack([getattr(part, field.name) for part in parts]) for field in fields(Checks)))
        return Posterior(
            sample,
            table,
            np.zeros(len(table), int),
            gaussian=gaussian,
            verdict=Verdict(layout, checks, sample.doubts, [], not sample.doubts, poor_fit(gaussian)),
            modes=[Mode(1.0, 0.0, gaussian)],
            searched=self._searched,
            calls=self._objective.calls,
            failed_share=0.0,
        )

    def _is_linear(self, name: str) -> bool:
        """Whether a block or derived quantity is linear in z, and so is Gaussian if z is."""
        problem, space = self._estimate.problem, self._objective.space
        if name in problem.state:
            return not space.transformed[problem.state[name].span].any()
        curved = (space.logarithmic | space.transformed)[: self._estimate.n]
        return name in problem.sums and not problem.sums[name].jacobian.toarray()[:, curved].any()

    def _matched(self, sample: Sample, values: Array, span: slice) -> Checks:
        """Give Gaussian draws their known mean and sd, in place. The checks are then bounded by `QUADRATIC`."""
        mean, sd = self._mean[span], self._sd[span]
        values[:] = mean + sd * sample.standard(values)
        errors = thresholds.QUADRATIC * GAUSSIAN_SDS * (sd > 0)
        return Checks(mean, sd, IDEAL.repeat(len(sd), axis=1), errors, errors[1])


def _efficiency(values: Array) -> float:
    """The effective share of the draws (k, j) of chains in turn, by the mean autocorrelation of values and squares."""
    offsets = (values - values.mean(axis=0))[:, np.ptp(values, axis=0) > 0]
    if not offsets.size:
        return 1.0 if not values.shape[1] else 1 / len(values)
    correlation = 0.0
    for series in (offsets, offsets**2 - np.mean(offsets**2, axis=0)):
        lagged = np.mean(series[_CHAINS:] * series[:-_CHAINS], axis=0) / np.mean(series**2, axis=0)
        correlation = max(correlation, float(np.nanmean(lagged)))
    return max((1 - correlation) / (1 + correlation), 1 / len(values))


def _multiplicity(size: int) -> float:
    """The factor on the errors of so many cells with which two errors cover all at once, 99 times in 100."""
    return 1.0 if size <= SMALL_STATE else float(np.sqrt(2 * np.log(100 * size)) / 2)
