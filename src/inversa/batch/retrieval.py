"""The job of `retrieve_many`."""

from typing import Any

import numpy as np

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..gaussian.from_solver import estimate_of
from ..linalg.reproducible import reproducible
from ..problem.layout import Layout
from ..problem.likelihood import Measurements
from ..problem.problem import Problem
from ..solver.derivative_check import generic_move
from ..solver.gauss_newton import Settings
from ..solver.linearisation import Linearisation
from ..solver.objective import Objective
from ..solver.solve import Solution, solve
from ..solver.status import Status
from ..store.schema import Columns
from .columns import quantities
from .job import Job
from .kept import NEED_JACOBIAN, kept_values
from .outcome import Answer
from .signature import STATE


def soundings_per_step(problem: Problem, channels: int, most: int = 1024) -> int:
    """How many soundings to solve together: as many as keep their Jacobians in the cache.

    A compiled step takes more, since it works through them in blocks of its own.
    """
    n = problem.unknowns.size
    numbers, most = (2**23, 8192) if problem.forward.backend == "jax" else (2**19, most)
    return 2 ** int(np.log2(np.clip(numbers / (n * (channels + n)), 1, most)))


class RetrievalJob(Job):
    """Finds each sounding's mode, and the Gaussian about it. The options are those of the solver's `Settings`."""

    name = "retrieve_many"

    def __init__(self, problem: Problem, layout: Layout, channels: int, keep: Any, options: dict[str, Any]) -> None:
        super().__init__(problem, layout, channels, keep, options)
        self.step = soundings_per_step(problem, channels)
        self.least = min(self.step, 64) if problem.forward.backend == "jax" else 1

    def answer(self, data: Measurements, starts: Array) -> Answer:
        objective = self.objective(data).compiled(self.step)
        with reproducible():
            solution = solve(objective, starts, Settings(**self.options))
            point = with_kept(objective, solution.point, self.keep)
            estimate = estimate_of(objective, point, solution.cov_root, layout=self.layout)
            columns = gaussian_columns(estimate)
            columns |= diagnostics(estimate, solution.status, solution.iterations, self.keep)
        if "calls" in self.keep:
            columns["calls"] = objective.calls_by_sounding
        step = generic_move(solution.cov_root) if STATE in self.columns else None
        return Answer(columns, errors_of(objective, solution), {}, solution.point.u, step)


def with_kept(objective: Objective, point: Linearisation, keep: list[str]) -> Linearisation:
    """A compiled step keeps neither Jacobian nor outputs. This is the point with those that the columns need."""
    if not NEED_JACOBIAN.isdisjoint(keep):
        return point.complete(objective)
    if objective.likelihood.gaussian or point.outputs.size:
        return point
    with np.errstate(all="ignore"):
        return point._replace(outputs=objective.outputs(point.u))


def gaussian_columns(estimate: Estimate) -> Columns:
    """Each block and derived quantity at the mode, with its sd."""
    x, sd = estimate.unknowns[:, : estimate.n], estimate.unknowns_sd[:, : estimate.n]
    if estimate.problem.derive:
        x, sd = np.hstack([x, estimate.derived[0]]), np.hstack([sd, estimate.derived_sd])
    if (failed := np.isnan(estimate.cost)).any():
        # The start is no answer, and would bias a mean over the batch.
        x = np.where(failed[:, None], np.nan, x)
    return quantities(estimate.layout, x, sd)


def diagnostics(estimate: Estimate, status: Array, iterations: Array, keep: list[str]) -> Columns:
    """The variables that describe the mode."""
    columns = {"status": status, "cost": estimate.cost, "p_value": estimate.p_value, "dofs": estimate.dofs}
    return columns | kept_values(estimate, keep) | ({"iterations": iterations} if "iterations" in keep else {})


def errors_of(objective: Objective, solution: Solution) -> dict[int, Exception]:
    """What the model raised for the soundings that it kept from converging."""
    harmless = (Status.CONVERGED, Status.NO_DATA)
    return {row: error for row, error in objective.errors.items() if solution.status[row] not in harmless}
