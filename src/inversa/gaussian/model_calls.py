"""The only way from a finished result back to the model. These calls are not added to the result's `calls`."""

import numpy as np

from ..arrays import Array
from ..errors import UndefinedError
from ..linalg.linear_map import batches
from ..solver.curvature import excess_curvature
from ..solver.linearisation import linearised_with
from ..solver.objective import Objective
from ..solver.routes import DENSE, RouteOptions
from .estimate import Estimate

NO_FUNCTIONS = (
    "This needs the problem's own functions, which a file does not hold. Ask for it before saving the result, "
    "or retrieve again with start=result.x."
)


@np.errstate(all="ignore")
def outputs_at(estimate: Estimate, u: Array) -> Array:
    """The outputs (j, width) at states u (j, size), NaN where the model fails."""
    return _objective(estimate).outputs(u)


def cost_at(estimate: Estimate, u: Array) -> Array:
    """J (j,) at states u (j, size). It is NaN where the model fails, and infinite outside the bounds."""
    objective = _objective(estimate)
    return np.concatenate([objective.cost(u[rows]) for rows in batches(len(u), estimate.likelihood.width)])


@np.errstate(all="ignore")
def second_derivatives(estimate: Estimate) -> Array:
    """(N, N) the Hessian by z of half the misfit, less the Fisher information. It takes about N² / 2 calls."""
    estimate.require_square()
    objective = _objective(estimate, DENSE)
    point = linearised_with(objective, estimate.u, estimate.outputs, estimate.jacobian)
    return excess_curvature(objective, point, estimate.cov_root)[0]


def _objective(estimate: Estimate, options: RouteOptions | None = None) -> Objective:
    if not estimate.has_model:
        raise UndefinedError(NO_FUNCTIONS)
    objective = Objective(estimate.problem, estimate.data, None, options or RouteOptions(estimate.route))
    if estimate.accuracy:
        objective.accuracies[0] = estimate.accuracy
    return objective
