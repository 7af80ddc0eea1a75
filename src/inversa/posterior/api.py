"""`infer`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError, ReliabilityWarning
from ..local.api import raise_if_bug, require_problem
from ..local.descent import Settings
from ..local.linearisation import Point, linearise, posterior_axes
from ..local.objective import Objective
from ..local.retrieval import Iterate, Retrieval
from ..local.solver import Solution, solve
from ..local.status import Status
from ..problem.forward import BudgetExhausted
from ..problem.problem import Problem
from .examine import DEFAULT_BUDGET, Examination, require_options
from .journal import Journal
from .ledger import Ledger
from .result import Posterior, Trail


def infer(
    problem: Problem,
    y: Any,
    *,
    start: Any = None,
    inputs: Mapping[str, Any] | None = None,
    method: str = "auto",
    ess: int = 1000,
    max_calls: int | None = None,
    seed: int = 0,
    resume: Posterior | None = None,
    progress: bool = True,
) -> Posterior:
    """The true posterior, and a verdict on whether the Gaussian answer of `retrieve` is adequate.

    Args:
        problem: The model, prior and noise. Its `parameters` are integrated out.
        y: The measurement. NaN or a mask marks a missing channel.
        start: Where the Gaussian answer is retrieved from. By default, the prior's centre.
        inputs: Known values for this measurement, which the model gets by keyword.
        method: `"auto"` searches for modes and uses the cheapest sampler that passes its checks. `"mcmc"` runs
            adaptive Metropolis chains from those modes, and `"nuts"` runs NumPyro's NUTS, for a JAX model.
        ess: The effective draws to reach.
        max_calls: The most calls of the model, those of a resumed run included. By default it is a million.
        seed: The same seed gives the same result, with any number of workers.
        resume: An earlier result for the same problem and measurement, to go on from with a larger `max_calls` or
            `ess`. Its calls are not made again, and its seed and start are used.
        progress: Whether a run that takes more than two seconds shows its progress on standard error.

    Returns:
        The result. If it is not `reliable` it holds the reasons, and there is a `ReliabilityWarning`.

    Raises:
        KeyboardInterrupt: On Ctrl-C, with the result so far as its attribute `posterior`, which can be resumed.
    """
    require_problem(problem)
    require_options(method, ess, max_calls, seed)
    objective = Objective(problem, problem.measurement(y, inputs), max_calls=max_calls or DEFAULT_BUDGET)
    trail = Trail(seed, problem.coordinates(start, "`start`"), {}) if resume is None else _trail_of(resume, objective)
    journal = Journal(trail.entries)
    ledger = Ledger(objective, journal, progress)

    def conclude(sample: Any) -> Posterior:
        result = examination.conclude(sample)
        result.trail = trail._replace(entries=journal.entries())
        return result

    try:
        gaussian, solution = _retrieve(ledger, trail.start)
        if resume is not None and resume.gaussian.converged:
            gaussian = resume.gaussian
        examination = Examination(ledger, gaussian, solution, ess=ess, seed=trail.seed, quick=False)
        try:
            result = conclude(examination.sample(method))
        except KeyboardInterrupt as interrupt:
            objective.forward.max_calls = ledger.calls
            reason = f"It was interrupted while {ledger.stage}. To go on, pass this result as `resume`."
            interrupt.posterior = conclude(examination.cut_short(reason))  # type: ignore[attr-defined]
            interrupt.add_note("To go on, call infer again with resume=sys.last_value.posterior.")
            raise
    finally:
        ledger.close()
        # The retrievals in the result call the model when asked for their Laplace covariance.
        objective.forward.max_calls = None
    if not result.reliable:
        warnings.warn(f"The posterior is not reliable. {' '.join(result.doubts)}", ReliabilityWarning, stacklevel=2)
    return result


def _retrieve(ledger: Ledger, start: Array) -> tuple[Retrieval, Solution]:
    """What `retrieve` gives, or its last state if the budget ends first."""
    objective, iterates = ledger.objective, []
    with np.errstate(all="ignore"):
        last = linearise(objective, start, np.full((1, objective.likelihood.width), np.nan))

        def watch(point: Point) -> None:
            nonlocal last
            if last.u is not point.u or not iterates:
                iterates.append(Iterate(point.u, point.cost, point.decrement, ledger.calls))
            last = point

        try:
            solution = solve(ledger.recorded, start, Settings(watch=watch))
        except BudgetExhausted:
            steps = np.array([max(len(iterates) - 1, 0)])
            solution = Solution(last, np.array([Status.MAX_ITERATIONS]), steps, posterior_axes(objective, last))
    gaussian = Retrieval(objective, solution, iterates)
    raise_if_bug(gaussian)
    return gaussian, solution


def _trail_of(earlier: Posterior, objective: Objective) -> Trail:
    """The trail of an earlier run, whose calls now count, if it was for this problem and measurement."""
    if not isinstance(earlier, Posterior) or earlier.trail is None:
        raise InputError(
            f"`resume` must be a result of `infer`, but it is a {type(earlier).__name__} without its calls."
        )
    old, point = earlier.gaussian.estimate.objective, earlier.gaussian.estimate.point
    objective.forward.calls = earlier.calls
    pairs = [
        (old.data.y, objective.data.y),
        (old.data.present, objective.data.present),
        *(
            (getattr(old.space, name), getattr(objective.space, name))
            for name in ("offset", "transform", "lower", "upper")
        ),
    ]
    same = all(np.array_equal(before, now) for before, now in pairs)
    if same and np.isfinite(point.cost).all() and earlier.calls < (objective.forward.max_calls or 0):
        # One call shows whether the model, its inputs and the noise are the same too.
        same = bool(np.isclose(objective.cost(point.u), point.cost, rtol=1e-6, atol=1e-3).all())
    if not same:
        raise InputError(
            "`resume` is the result for another problem, measurement or inputs. Leave it out to start anew."
        )
    return earlier.trail
