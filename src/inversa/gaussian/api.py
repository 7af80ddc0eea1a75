"""The calls that need one linearisation or one mode."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import ConvergenceWarning, InputError
from ..model.budget import CallBudget
from ..model.evaluator import evaluator_for, if_complex, without_data
from ..problem.likelihood import Measurements
from ..problem.problem import Problem
from ..solver.accuracy import is_imprecise, measure_accuracy
from ..solver.derivative_check import check_derivatives
from ..solver.gauss_newton import Settings
from ..solver.linearisation import Linearisation, linearise, linearised_with
from ..solver.objective import Objective
from ..solver.routes import DENSE, SD_TOLERANCE, RouteOptions, route_options
from ..solver.solve import jacobian_fault, solve, solve_compiled, solve_within_budget
from ..solver.status import Status
from .from_solver import Recorder, estimate_of, retrieval_of
from .information import Information
from .retrieval import Retrieval

# Raised at the very start, these are faults in the user's code, and its traceback is the most useful answer.
_BUGS = (TypeError, NameError, AttributeError, ImportError, LookupError)


def retrieve(
    problem: Problem,
    y: Any,
    *,
    start: Any = None,
    inputs: Mapping[str, Any] | None = None,
    max_iterations: int = 500,
    max_calls: int | None = None,
    tolerance: float | None = None,
    damped: bool = True,
    route: str | None = None,
    sd_tolerance: float = SD_TOLERANCE,
) -> Retrieval:
    """The optimal-estimation answer: the nearest mode of the posterior, and the Gaussian about it.

    Args:
        problem: The model, prior and noise.
        y: The measurement. NaN or a mask marks a missing channel.
        start: A flat state or a dict of blocks. By default, the prior's centre.
        inputs: Known values for this measurement, which the model gets by keyword.
        max_iterations: The most steps to take.
        max_calls: The most runs of the model and of its Jacobian, together. By default there is no limit.
        tolerance: The distance from the mode to accept, in posterior sds. By default it is 0.005, or up to 0.05 for a
            model that rounds its output or has 24 or more unknowns to difference.
        damped: False takes plain Gauss-Newton steps, even uphill.
        route: The linear algebra: "dense", "sparse Cholesky", "measurement space" or "matrix-free". By default it is
            dense up to 1,000 unknowns, and beyond that chosen from the structure of the model and the prior.
        sd_tolerance: The rms relative error of the sds, where the matrix-free route estimates them from draws.

    Returns:
        The result. If it is not `converged`, it holds the reason and the last state, and there is a warning.
    """
    require_problem(problem)
    problem = problem.adapted(y, inputs)
    data = problem.measurement(y, inputs)
    evaluator = None if max_calls is None else _budget(problem, data, max_calls)
    objective = Objective(problem, data, evaluator, route_options(route, sd_tolerance))
    recorder = Recorder(objective)
    settings = solver_settings(max_iterations, tolerance, damped, recorder.watch)
    search = solve_within_budget if max_calls else solve_compiled if objective.evaluator.compiled else solve
    solution = search(objective, problem.coordinates(start, "`start`"), settings)
    result = retrieval_of(objective, solution, recorder.iterates)
    if not result.converged:
        raise_if_bug(result)
        warnings.warn(f"The retrieval did not converge. {result.reason}", ConvergenceWarning, stacklevel=2)
    return result


def _budget(problem: Problem, data: Measurements, max_calls: int) -> CallBudget:
    if not (isinstance(max_calls, Real) and max_calls >= 1):
        raise InputError(f"`max_calls` must be a number from 1 up, but it is {max_calls!r}.")
    return CallBudget(evaluator_for(problem, data), max_calls)


def raise_if_bug(result: Retrieval) -> None:
    """Raise the model's own error if it came at the very start, and is of a kind that no state can cause."""
    if result.status is Status.MODEL_FAILED and np.isnan(result.cost) and isinstance(result.error, _BUGS):
        raise result.error


def information(
    problem: Problem,
    at: Any = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    route: str | None = None,
    sd_tolerance: float = SD_TOLERANCE,
) -> Information:
    """What a measurement would tell about the state. It needs no data.

    Args:
        problem: The model, prior and noise.
        at: The state to linearise at, flat or as a dict of blocks. By default, the prior's centre.
        inputs: Known values, which the model gets by keyword.
        route: As for `retrieve`.
        sd_tolerance: As for `retrieve`.
    """
    objective, point = linearise_at(problem, at, inputs, route_options(route, sd_tolerance))
    with np.errstate(all="ignore"):
        cov_root = point.covariance_root(objective)
        if not point.explicit:
            if fault := jacobian_fault(objective, point, cov_root):
                raise InputError(fault.explanation)
        elif check_derivatives(objective, point, cov_root).doubtful[0]:
            slopes, agrees = measure_accuracy(objective, point, cov_root)
            point = linearised_with(objective, point.u, point.outputs, slopes)
            cov_root = point.covariance_root(objective)
            if not agrees or is_imprecise(objective, cov_root):
                raise InputError((Status.IMPRECISE if agrees else Status.WRONG_JACOBIAN).explanation)
    return Information(estimate_of(objective, point, cov_root))


def linearise_at(
    problem: Problem, at: Any, inputs: Mapping[str, Any] | None, options: RouteOptions = DENSE
) -> tuple[Objective, Linearisation]:
    """The linearisation at a state, as if the measurement were the prediction there. Its Jacobian is not checked."""
    require_problem(problem)
    try:
        return _linearised(problem, at, inputs, options)
    except InputError:
        # Without a measurement, only the model shows that the channels are complex. Asking it first would cost a call.
        if (adapted := if_complex(problem, problem.space.state(problem.coordinates(at, "`at`")), inputs)) is None:
            raise
    return _linearised(adapted, at, inputs, options)


def _linearised(
    problem: Problem, at: Any, inputs: Mapping[str, Any] | None, options: RouteOptions
) -> tuple[Objective, Linearisation]:
    space = problem.space
    u, offset = problem.coordinates(at, "`at`"), None
    if at is not None and (space.size < len(space.offset) or space.structured):
        # A singular prior may rule the state out. Moving its mean there changes no covariance.
        offset = space.to_working(problem.flatten(at, "`at`"))[None] - space.apply_root(u)
    problem, data = without_data(problem, space.state(u, offset), inputs)
    objective, size = Objective(problem, data._replace(offset=offset), None, options), data.y.shape[1]
    with np.errstate(all="ignore"):
        outputs = objective.outputs(u)
        errors, objective = objective.errors, objective.with_data(objective.data._replace(y=outputs[:, :size].copy()))
        point = linearise(objective, u, outputs)
    if not (np.isfinite(point.precision).all() and np.isfinite(point.gradient).all()):
        raise errors.get(0) or objective.errors.get(0) or InputError(_unusable(outputs[0], size))
    return objective, point


def _unusable(outputs: Array, size: int) -> str:
    bad = np.flatnonzero(~np.isfinite(outputs))
    if not bad.size:
        return "The model has no finite derivative at this state, or the noise is impossible there. Give another `at`."
    fault = "The prediction is not finite" if bad[0] < size else "The noise's scale is not positive"
    return f"{fault} in channel {bad[0] % size} at this state. Give another `at`, or leave the channel out."


def solver_settings(
    max_iterations: int, tolerance: float | None, damped: bool, watch: Callable[[Linearisation], None] | None = None
) -> Settings:
    """The solver's options, checked."""
    if not (isinstance(max_iterations, int | Integral) and max_iterations >= 0):
        raise InputError(f"`max_iterations` must be a whole number from 0 up, but it is {max_iterations!r}.")
    if not (tolerance is None or 0 < tolerance < np.inf):
        raise InputError(f"`tolerance` must be a positive number of posterior sds, but it is {tolerance!r}.")
    return Settings(max_iterations, tolerance, damped, watch)


def require_problem(problem: Any) -> None:
    """Raise `InputError` unless this is a `Problem`."""
    if not isinstance(problem, Problem):
        raise InputError(f"The first argument must be a Problem, but it is a {type(problem).__name__}.")
