"""One sounding that is solved in full, by `retrieve` or `infer`, and kept as a batch of one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Array
from ..gaussian.api import raise_if_bug, retrieve
from ..gaussian.from_solver import Recorder, retrieval_of
from ..gaussian.retrieval import Retrieval
from ..limits import SMALL_STATE
from ..model.cache import EvaluationCache
from ..posterior.checkpoint import FILE_CAPACITY, Checkpoint, CheckpointFile
from ..posterior.pacing import Paced
from ..posterior.result import Posterior
from ..problem.likelihood import Measurements
from ..problem.problem import Problem
from ..progress import Progress
from ..solver.derivative_check import generic_move
from ..solver.gauss_newton import Settings
from ..solver.objective import Objective
from ..solver.solve import solve
from .api import layout_of
from .inference import InferenceJob
from .job import Job
from .outcome import Answer, describe
from .posterior_columns import posterior_columns
from .retrieval import RetrievalJob, diagnostics, gaussian_columns
from .run import Run, RunOptions, run_batch
from .soundings import Soundings


def solve_alone(
    find: Callable[[], Retrieval | Posterior],
    problem: Problem,
    ys: Any,
    inputs: Any,
    keep: list[str],
    sampling: dict[str, Any] | None,
    how: RunOptions,
) -> tuple[xr.Dataset, Retrieval | Posterior | None]:
    """The dataset of `retrieve_many`, or with `sampling` options that of `infer_many`, and the result of `find`.

    If the store already holds the sounding, `find` is not called and there is no result.
    """
    soundings = Soundings(problem, ys, inputs)
    kind = _PresolvedRetrieval if sampling is None else _PresolvedInference
    problem = soundings.problem
    job = kind(problem, layout_of(problem, soundings), soundings.channels, keep, sampling or {})
    job.find = find
    return run_batch(job, soundings, how), job.result


def retrieve_with_checkpoint(problem: Problem, y: Any, inputs: Any, checkpoint: Path) -> Retrieval:
    """`retrieve`, with its progress shown and its calls kept in a file, as `infer` keeps them."""
    # Calls of a compiled model cost less than their record, and the routes of a large state make theirs directly.
    if problem.forward.backend == "jax" or problem.linear or problem.unknowns.size > SMALL_STATE:
        return retrieve(problem, y, inputs=inputs)
    problem = problem.adapted(y, inputs)
    plain, start = Objective(problem, problem.measurement(y, inputs)), problem.coordinates(None, "`start`")
    cache = EvaluationCache(recording := CheckpointFile(plain.evaluator, checkpoint), FILE_CAPACITY)
    recording.open(plain, Checkpoint(0, start)).fill(cache, plain.data.inputs)
    with Progress("retrieving", "model calls") as progress:
        objective = plain.with_evaluator(Paced(cache, problem.forward, lambda: progress.update(cache.calls)))
        recorder = Recorder(objective)
        result = retrieval_of(objective, solve(objective, start, Settings(watch=recorder.watch)), recorder.iterates)
    raise_if_bug(result)
    return result


class _PresolvedJob(Job):
    """A job whose one sounding is solved by `find` in the calling process, so that only its record remains to do."""

    find: Callable[[], Retrieval | Posterior]
    result: Retrieval | Posterior | None = None

    def prepare(self, run: Run) -> None:
        self.result = self.find()
        self._answer, self.needs_workers = _answer_of(self.result, self.keep), False

    def answer(self, data: Measurements, starts: Array) -> Answer:
        return self._answer

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "find"}


class _PresolvedRetrieval(_PresolvedJob, RetrievalJob):
    pass


class _PresolvedInference(_PresolvedJob, InferenceJob):
    pass


@np.errstate(all="ignore")
def _answer_of(result: Retrieval | Posterior, keep: list[str]) -> Answer:
    gaussian = result.gaussian if isinstance(result, Posterior) else result
    estimate, notes = gaussian.estimate, {}
    columns = diagnostics(estimate, np.array([gaussian.status]), np.array([gaussian.iterations]), keep)
    if isinstance(result, Posterior):
        columns |= posterior_columns(result, keep)
        columns["seed"] = np.array([result.checkpoint.seed if result.checkpoint else 0])
        notes = {} if result.reliable else {0: " ".join(result.doubts)}
    else:
        columns |= gaussian_columns(estimate) | ({"calls": np.array([result.calls])} if "calls" in keep else {})
    if gaussian.error and not gaussian.converged:
        notes = {0: describe(gaussian.error)}
    failed = notes and (gaussian.error or (isinstance(result, Posterior) and result.failed_share))
    if failed or gaussian.route != "dense":
        # Without a signature, which needs a mode and its axes, the next run solves it again.
        return Answer(columns, {}, notes)
    return Answer(columns, {}, notes, estimate.u, generic_move(estimate.cov_root))
