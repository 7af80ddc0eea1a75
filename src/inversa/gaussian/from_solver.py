"""Turns what the solver leaves into records, which keep no part of it."""

from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..linalg.covariance_root import CovarianceRoot
from ..problem.space import WhitenedSpace
from ..solver.linearisation import Linearisation
from ..solver.objective import DIFFERENCE_ACCURACY, Objective
from ..solver.solve import Solution
from ..solver.status import Status
from .covariance import Covariance
from .estimate import Estimate
from .large_estimate import LargeEstimate
from .retrieval import HistoryRow, Retrieval
from .rodgers import FactoredCovariance


class Recorder:
    """Watches the solver, and keeps its iterates and its last point."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.iterates: list[HistoryRow] = []
        self.last: Linearisation | None = None

    def watch(self, point: Linearisation) -> None:
        if not (self.last and self.last.u is point.u):
            self.iterates.append(HistoryRow(point.u, point.cost, point.decrement, self._objective.calls))
        self.last = point


def retrieval_of(objective: Objective, solution: Solution, iterates: list[HistoryRow] | None = None) -> Retrieval:
    """The result for a solution with one member."""
    point, calls = solution.point, objective.calls
    return Retrieval(
        estimate_of(objective, point, solution.cov_root),
        Status(solution.status.item()),
        solution.iterations.item(),
        calls,
        objective.errors.get(objective.sounding(0)) if objective.errors else None,
        iterates or [HistoryRow(point.u, point.cost, point.decrement, calls)],
    )


def estimate_of(
    objective: Objective, point: Linearisation, cov_root: CovarianceRoot | Covariance, **known: Any
) -> Estimate:
    """The record of some points. `known` has values for its properties."""
    problem, data = objective.problem, objective.data
    spread = data.scale
    if not objective.likelihood.gaussian:
        with np.errstate(all="ignore"):
            spread = objective.likelihood.fit(point.outputs, data).spread if point.jacobian.size else point.jacobian
    curvature = prior_curvature(objective.space, point.u)
    if objective.space.densities:
        # The solver's root has the curvature that it took steps with, which is kept positive.
        with np.errstate(all="ignore"):
            cov_root = point.covariance_root(objective, curvature)
    if objective.workspace:
        objective.workspace.meter.evaluator = None
    covariance: Covariance
    record = Estimate
    if isinstance(cov_root, CovarianceRoot):
        whiten = partial(objective.likelihood.whiten, point.jacobian, spread, data)
        diagonal = point.precision.diagonal(0, 1, 2)
        n = problem.state_coordinates
        covariance = FactoredCovariance(objective.space, cov_root, curvature, diagonal, n, whiten)
    else:
        covariance, record = cov_root, LargeEstimate
    accuracy = objective.accuracies.get(objective.sounding(0)) if objective.accuracies else None
    error = accuracy.accuracy if accuracy else DIFFERENCE_ACCURACY * objective.differenced
    numbers = point.u, point.cost, point.gradient, point.outputs, point.jacobian
    return record(problem, data, *numbers, spread, covariance, error, accuracy, known=known)


def prior_curvature(space: WhitenedSpace, u: Array) -> Array:
    """(k or 1, size) the true curvature of half the prior's penalty, which a reported covariance has."""
    curvature = space.whitened[None].astype(float)
    if space.densities:
        curvature = curvature.repeat(len(u), axis=0)
        with np.errstate(all="ignore"):
            for density in space.densities:
                curvature[:, density.span] = density.curvature(u[:, density.span])
    return curvature
