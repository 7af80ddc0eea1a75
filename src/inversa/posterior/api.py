"""`infer`."""

import warnings
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError, InversaWarning, ReliabilityWarning
from ..gaussian.api import raise_if_bug, require_problem
from ..gaussian.from_solver import Recorder, retrieval_of
from ..gaussian.retrieval import Retrieval
from ..model.agreement import same_answers
from ..model.budget import CallBudget
from ..model.cache import EvaluationCache
from ..model.evaluator import evaluator_for
from ..model.protocol import BudgetExhausted, Evaluator
from ..problem.problem import Problem
from ..progress import Progress
from ..sampling.sample import Sample
from ..solver.gauss_newton import Settings
from ..solver.objective import Objective
from ..solver.routes import DENSE, RouteOptions
from ..solver.solve import solve_within_budget
from .checkpoint import FILE_CAPACITY, RESULT_CAPACITY, Checkpoint, CheckpointFile
from .emulation.call_log import CallLog, direct_calls
from .emulation.examination import EmulatedExamination, can_emulate
from .examine import Examination, require_options, whole_seed
from .pacing import Paced
from .result import Posterior
from .thresholds import DEFAULT_BUDGET, DEFAULT_ESS


def infer(
    problem: Problem,
    y: Any,
    *,
    start: Any = None,
    inputs: Mapping[str, Any] | None = None,
    method: str = "auto",
    ess: int | None = None,
    max_calls: int | None = None,
    seed: int | np.random.Generator | None = 0,
    resume: Posterior | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Posterior:
    """The true posterior, and a verdict on whether the Gaussian answer of `retrieve` is adequate.

    An emulator stands in for an expensive model, and fresh true calls certify it: see `expensive` of `Model`.
    A state that `retrieve` takes off the dense route is sampled by gradients. It has no checkpoint, and `resume` only
    gives its start.

    Args:
        problem: The model, prior and noise. Its `parameters` are integrated out.
        y: The measurement. NaN or a mask marks a missing channel.
        start: Where the Gaussian answer is retrieved from. By default, the prior's centre.
        inputs: Known values for this measurement, which the model gets by keyword.
        method: `"auto"` searches for modes and uses the cheapest sampler that passes its checks. `"mcmc"` runs
            adaptive Metropolis chains from those modes, and `"nuts"` runs NUTS, which needs a Jacobian or JAX.
        ess: The effective draws to reach. By default 1,000, and 200 or more for a large state.
        max_calls: The most calls of the model, those of a resumed run included. By default it is a million.
        seed: The same seed gives the same result, with any number of workers. None or a generator picks one.
        resume: An earlier result for the same problem and measurement, to go on from with a larger `max_calls` or
            `ess`. Its calls are not made again, and its seed and start are used.
        checkpoint: A file that gets each call as it is made. If it exists, the run goes on from it as with `resume`,
            so after a crash the same call of `infer` loses only seconds. It is left in place at the end.
        progress: Whether a run that takes more than two seconds shows its progress on standard error.

    Returns:
        The result. If it is not `reliable` it holds the reasons, and there is a `ReliabilityWarning`.

    Raises:
        KeyboardInterrupt: On Ctrl-C, with the result so far as its attribute `posterior`, which can be resumed.
        StoreMismatchError: If the checkpoint is of another model or measurement.
    """
    require_problem(problem)
    seed = whole_seed(seed)
    require_options(method, DEFAULT_ESS if ess is None else ess, max_calls, seed, problem)
    if not isinstance(resume, Posterior | None):
        raise InputError(f"`resume` must be a result of `infer`, but it is a {type(resume).__name__}.")
    problem = problem.adapted(y, inputs)
    data = problem.measurement(y, inputs)
    model = CallBudget(evaluator_for(problem, data), max_calls or DEFAULT_BUDGET, resume.calls if resume else 0)
    plain = Objective(problem, data, model, RouteOptions() if method == "auto" else DENSE)
    if not plain.route.explicit:
        from .large import LargeExamination

        if checkpoint is not None:
            warnings.warn("No checkpoint is written for so large a state.", InversaWarning, stacklevel=2)
        begin = problem.coordinates(start if resume is None else resume.gaussian.x, "`start`")
        with Progress("retrieving", "model calls", show=progress) as bar:
            result = LargeExamination(plain, _retrieve(plain, begin), ess and int(ess), seed, bar).run()
        return _warned(result)
    ess = ess or DEFAULT_ESS
    record = _checkpoint_of(resume, plain) if resume else Checkpoint(int(seed), problem.coordinates(start, "`start`"))
    # A result that holds no calls cannot be retraced. Its draws count if they pass today's checks.
    stored = resume.sample if resume and not len(record.predictions.states) else None
    evaluator: Evaluator = model.evaluator
    if checkpoint is not None:
        evaluator = CheckpointFile(evaluator, Path(checkpoint).expanduser())
        record = evaluator.open(Objective(problem, data, model.evaluator), record)
    cache = EvaluationCache(evaluator, RESULT_CAPACITY if checkpoint is None else FILE_CAPACITY)
    record.fill(cache, data.inputs)

    spent = max(model.spent, len(record.predictions.states) + len(record.jacobians.states))
    bar = Progress("retrieving", "model calls", done=spent, show=progress)
    paced = Paced(
        cache, problem.forward, lambda: bar.update(budget.calls, f"{budget.remaining:,.0f} left in the budget")
    )
    budget: CallBudget = CallBudget(paced, model.max_calls, spent)
    objective, examination = Objective(problem, data, budget), None

    def examined() -> Examination | EmulatedExamination:
        nonlocal record
        log = CallLog(budget)
        gaussian = _retrieve(objective.with_evaluator(log), record.start, resume)
        record = record._replace(expensive=_is_expensive(problem, record, log, budget.max_calls - gaussian.calls, ess))
        if isinstance(evaluator, CheckpointFile):
            evaluator.record_choice(bool(record.expensive))
        announce = partial(setattr, bar, "title")
        options: dict[str, Any] = {"ess": ess, "seed": record.seed, "quick": False, "announce": announce}
        if record.expensive and stored is None and can_emulate(gaussian):
            return EmulatedExamination(objective, gaussian, log, **options)
        return Examination(objective, gaussian, stored=stored, **options)

    def concluded(examination: Examination | EmulatedExamination, sample: Sample) -> Posterior:
        result = examination.conclude(sample)
        result.checkpoint = record.with_calls_of(cache)
        return result

    try:
        with bar:
            examination = examined()
            result = concluded(examination, examination.sample(method))
    except KeyboardInterrupt as interrupt:
        # With no call left, a retrieval that was cut short is retraced as far as it came.
        budget.max_calls = budget.calls
        examination = examination or examined()
        reason = f"It was interrupted while {examination.stage}. To go on, pass this result as `resume`."
        interrupt.posterior = concluded(examination, examination.cut_short(reason))  # type: ignore[attr-defined]
        interrupt.add_note("To go on, call infer again with resume=sys.last_value.posterior.")
        raise
    return _warned(result)


def _warned(result: Posterior) -> Posterior:
    if not result.reliable:
        warnings.warn(f"The posterior is not reliable. {' '.join(result.doubts)}", ReliabilityWarning, stacklevel=3)
    return result


def _retrieve(objective: Objective, start: Array, earlier: Posterior | None = None) -> Retrieval:
    """What `retrieve` gives, as far as the budget allows."""
    recorder = Recorder(objective)
    solution = solve_within_budget(objective, start, Settings(watch=recorder.watch))
    gaussian = retrieval_of(objective, solution, recorder.iterates)
    raise_if_bug(gaussian)
    if earlier is not None and earlier.gaussian.converged:
        gaussian.calls, gaussian.history = earlier.gaussian.calls, earlier.gaussian.history
    return gaussian


def _is_expensive(problem: Problem, record: Checkpoint, log: CallLog, calls_left: float, ess: int) -> bool:
    """What the model says, or what an earlier run chose, or else what the retrieval's calls and the budget show."""
    for choice in (problem.forward.expensive, record.expensive):
        if choice is not None:
            return choice
    return log.slow or calls_left < direct_calls(ess, problem.unknowns.size)


def _checkpoint_of(earlier: Posterior, objective: Objective) -> Checkpoint:
    """The checkpoint of an earlier run, if that was for this objective."""
    if earlier.checkpoint is None:
        raise InputError("`resume` holds no record of its run, so it cannot be continued. Leave it out to start anew.")
    if not _is_same(objective, earlier.gaussian):
        raise InputError(
            "`resume` is the result for another problem, measurement or inputs. Leave it out to start anew."
        )
    return earlier.checkpoint


@np.errstate(all="ignore")
def _is_same(objective: Objective, earlier: Retrieval) -> bool:
    """Whether an earlier retrieval was for this objective. It takes one call of the model to tell."""

    def statement(each: Any) -> list[Any]:
        space, data = each.space, each.data
        noise = each.likelihood.log_constant(data) if objective.likelihood.gaussian else None
        return [data.y, data.present, data.scale, noise, space.offset, space.scale, space.lower, space.upper]

    mode = earlier.estimate
    if not all(map(np.array_equal, statement(mode), statement(objective))):
        return False
    if not np.isfinite(mode.cost).all():
        return True
    whitened = partial(objective.likelihood.whiten, spread=mode.spread, data=objective.data)
    try:
        answers = same_answers(mode.outputs, lambda _: objective.outputs(mode.u), whitened)
    except BudgetExhausted:
        return True
    return answers and bool(np.isclose(objective.cost_of(mode.u, mode.outputs), mode.cost).all())
