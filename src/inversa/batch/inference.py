"""The job of `infer_many`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..gaussian.from_solver import estimate_of, retrieval_of
from ..linalg.reproducible import reproducible
from ..model.budget import CallBudget
from ..model.protocol import BudgetExhausted
from ..posterior.batched_check import MOST_CALLS, BatchedCheck, check_gaussians, sounding_seeds
from ..posterior.emulation.call_log import CallLog
from ..posterior.emulation.examination import EmulatedExamination, can_emulate
from ..posterior.emulation.sounding import SharedExamination
from ..posterior.examine import Examination
from ..posterior.result import Posterior
from ..posterior.shared_search import find_rivals
from ..posterior.thresholds import DEFAULT_BUDGET
from ..problem.likelihood import Measurements
from ..problem.own_covariance import unstacked
from ..solver.derivative_check import generic_move
from ..solver.gauss_newton import Settings
from ..solver.objective import Objective
from ..solver.solve import Solution, solve, solve_within_budget
from ..solver.status import Status
from ..store.schema import Column, Columns
from .job import Job
from .outcome import Answer
from .pilot import Pilot, run_pilot
from .posterior_columns import checked_columns, posterior_columns, posterior_variables
from .retrieval import diagnostics, errors_of, gaussian_columns, soundings_per_step, with_kept

if TYPE_CHECKING:
    from .run import Run

# The draws from the prior that show that a model fails everywhere. A search for modes would take hundreds.
_LAST_TRIES = 16
# The samplers hold the interpreter, so threads gain little. From so many soundings on, compiling in each process pays.
_SAMPLED_IN_THREADS = 400


class InferenceJob(Job):
    """Retrieves each sounding, checks the Gaussian answer, and samples only where that is in doubt.

    After the pilot's search of the prior, a cheap model's soundings are retrieved and checked together, by array
    operations. An expensive model's go one by one, by the pilot's emulator or else by one of their own.
    """

    name, title = "infer_many", "checking"
    _pilot = Pilot()

    def fixed_columns(self) -> list[tuple[str, Column]]:
        common = super().fixed_columns()
        return [*common, *posterior_variables(self.layout, dict(common))]

    def prepare(self, run: "Run") -> None:
        options, problem = self.options, self.problem
        # Soundings that are solved together have no budgets of their own, so they must be unable to exceed one.
        most = MOST_CALLS + 2 * Settings().max_iterations * (problem.unknowns.size + 3)
        step = soundings_per_step(problem, self.channels.size) if (options["max_calls"] or np.inf) > most else 1
        self.most_in_threads = np.inf
        self._pilot = pilot = run_pilot(self, run, step, shared=options["method"] == "auto")
        self._own_covariances = list(run.soundings.read(0, 1).named("prior_cov"))
        self.attrs = {"expensive": int(pilot.expensive), "shared_calls": pilot.calls}
        if pilot.expensive or pilot.ambiguities is None:
            self.most_in_threads = _SAMPLED_IN_THREADS
        else:
            self.step, self.least = step, min(step, 64) if problem.forward.backend == "jax" else 1

    def answer(self, data: Measurements, starts: Array) -> Answer:
        seeds = sounding_seeds(self.options["seed"], data.y)
        return self._answer_together(data, starts, seeds) if self.step > 1 else self._answer_one(data, starts, seeds)

    def _answer_together(self, data: Measurements, starts: Array, seeds: Array) -> Answer:
        objective = self.objective(data).compiled(self.step)
        with reproducible():
            solution, uncounted = _solve_counting(objective, starts)
            point, errors = with_kept(objective, solution.point, self.keep), errors_of(objective, solution)
            estimate = estimate_of(objective, point, solution.cov_root, layout=self.layout)
            check, rivals = self._check(objective, solution, estimate, seeds)
            columns = self.blank(len(seeds), Status.PENDING).columns
            _put(columns, slice(None), diagnostics(estimate, solution.status, solution.iterations, self.keep))
            _put(columns, slice(None), checked_columns(check, estimate, self.keep))
        columns["seed"], columns["calls"] = seeds, objective.calls_by_sounding + uncounted
        modes, moves, notes = point.u.copy(), generic_move(solution.cov_root), dict[int, str]()
        for i in np.flatnonzero(~check.passed).tolist():
            one = slice(i, i + 1)
            job, alone = self, data.take(one)
            if alone.roots is not None:
                job = self.with_problem(unstacked(self.problem, self._own_covariances, alone.roots[0]))
                alone = alone._replace(roots=None)
            own = job._answer_one(alone, starts[one], seeds[one], rivals[i], int(columns["calls"][i]))
            _put(columns, one, self.blank(1, Status.PENDING).columns | own.columns)
            errors.pop(i, None)
            errors.update((i, error) for error in own.errors.values())
            notes.update((i, note) for note in own.notes.values())
            modes[one], moves[one] = (np.nan, 0.0) if own.u is None else (own.u, own.step)
        return Answer(columns, errors, notes, modes, moves)

    def _check(
        self, objective: Objective, solution: Solution, estimate: Estimate, seeds: Array
    ) -> tuple[BatchedCheck, Array]:
        """The check of those soundings that converged and have no other mode, and the other modes."""
        assert self._pilot.ambiguities
        rivals = find_rivals(objective, solution, self._pilot.ambiguities)
        alone = (solution.status == Status.CONVERGED) & np.isnan(rivals).all(axis=(1, 2))
        alone &= self._pilot.ambiguities.cover(objective)
        return check_gaussians(objective, estimate, seeds, np.flatnonzero(alone)), rivals

    def _answer_one(
        self, data: Measurements, starts: Array, seeds: Array, rivals: Array | None = None, spent: int = 0
    ) -> Answer:
        """One sounding within its budget. With `rivals`, it has already been through `_check`, and `spent` calls."""
        unlimited = self.objective(data)
        budget = CallBudget(unlimited.evaluator, self.options["max_calls"] or DEFAULT_BUDGET, spent)
        objective, log = unlimited.with_evaluator(budget), CallLog(budget)
        solution = solve_within_budget(objective.with_evaluator(log) if self._pilot.expensive else objective, starts)
        estimate = estimate_of(objective, solution.point, solution.cov_root, layout=self.layout)
        columns = diagnostics(estimate, solution.status, solution.iterations, self.keep) | {"seed": seeds}
        errors, notes, status = errors_of(objective, solution), {}, solution.status[0]
        try:
            if status == Status.MAX_CALLS:
                notes = {0: "The budget ran out before the mode was found. Raise `max_calls`."}
            elif status != Status.NO_DATA and not _fails_everywhere(objective, solution, int(seeds[0])):
                result, error = self._examine(objective, solution, estimate, log, int(seeds[0]), rivals)
                if isinstance(result, BatchedCheck):
                    columns |= checked_columns(result, estimate, self.keep) | {"emulator_error": np.array([error])}
                else:
                    columns |= posterior_columns(result, self.keep, controlled=True)
                    notes = {} if result.reliable else {0: " ".join(result.doubts)}
                    # The next run tries again, in case what the model raised was an outage.
                    errors = errors if result.reliable else dict(objective.errors)
        except Exception as failure:
            # The retrieval stands, and the sounding is not `reliable`.
            errors = {0: failure} | errors
        columns["calls"] = np.array([budget.calls])
        if "last_state" in self.keep and "reliable" not in columns:
            columns = gaussian_columns(estimate) | columns
        return Answer(columns, errors, notes, solution.point.u, generic_move(solution.cov_root))

    def _examine(
        self,
        objective: Objective,
        solution: Solution,
        estimate: Estimate,
        log: CallLog,
        seed: int,
        rivals: Array | None,
    ) -> tuple[BatchedCheck | Posterior, float]:
        """The result by the cheapest means that gives one, and the measured error of a shared emulator."""
        pilot, method, gaussian = self._pilot, self.options["method"], retrieval_of(objective, solution)
        emulated = pilot.expensive and can_emulate(gaussian)
        # If the budget ends here, the examination says so.
        with suppress(BudgetExhausted):
            if emulated and pilot.emulator and pilot.ambiguities and pilot.ambiguities.cover(objective)[0]:
                shared = SharedExamination(objective, solution, gaussian, pilot.emulator, pilot.ambiguities)
                rivals = shared.rivals
                if certified := shared.certify(self.options["ess"], seed):
                    return certified
            elif rivals is None and pilot.ambiguities and not pilot.expensive:
                check, (rivals,) = self._check(objective, solution, estimate, np.array([seed]))
                if check.passed[0]:
                    return check, np.nan
        starts = None if rivals is None or np.isnan(rivals).all() else rivals[np.isfinite(rivals).all(axis=1)]
        # A few hundred draws would not weigh a faint second mode.
        options: dict[str, Any] = {"ess": self.options["ess"], "seed": seed, "quick": starts is None}
        examination = (
            EmulatedExamination(objective, gaussian, log, **options)
            if emulated
            else Examination(objective, gaussian, **options)
        )
        return examination.conclude(examination.sample(method, starts)), np.nan


def _solve_counting(objective: Objective, starts: Array) -> tuple[Solution, Array]:
    """The solution, and the calls that each sounding saved by sharing its first Jacobian.

    Those count as its own, or its count would depend on which soundings it was solved with.
    """
    counts: list[Array] = []
    solution = solve(objective, starts, Settings(watch=lambda _: counts.append(objective.calls_by_sounding)))
    return solution, np.where(counts[0] == 0, counts[0][0], 0)


def _put(columns: Columns, rows: slice, values: Columns) -> None:
    for name, each in values.items():
        columns[name][rows] = each


def _fails_everywhere(objective: Objective, solution: Solution, seed: int) -> bool:
    """Whether the model has no value at the start, nor at some draws from the prior."""
    if not np.isnan(solution.point.cost[0]):
        return False
    draws = objective.space.draw(np.random.default_rng(seed), _LAST_TRIES, objective.data.offset)
    return all(np.isnan(objective.cost(u[None])[0]) for u in draws)
