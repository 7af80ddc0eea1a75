"""The retrievals of a run: a batch, or one sounding in full."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np
import xarray as xr

import inversa as iv

from ..batch.run import RunOptions
from ..batch.single import retrieve_with_checkpoint, solve_alone
from ..model.evaluator import evaluator_for
from ..plot.soundings import NOT_GAUSSIAN, POOR, Batch
from ..processes.pickling import pickled
from ..progress import timed
from .console import tell
from .data import Contents
from .folder import Folder
from .problem_file import ProblemFile

# The most time to spend on solving a sounding again, to show it in the report.
_DETAIL_SECONDS = 5.0


class Work:
    """A problem, its data and the options of the command."""

    def __init__(self, file: ProblemFile, data: Contents, options: Namespace) -> None:
        self.problem, self.data, self.options = file.problem, data, options
        self._joint = {
            name: given for name, given in (("shared", file.shared), ("linked", data.with_times(file.linked))) if given
        }
        self._sampling = {name: getattr(options, name) for name in ("method", "max_calls", "seed")}
        self._sampling["ess"] = options.ess or 1000
        self._checked = options.method != "oe"

    def solve(self, folder: Folder) -> tuple[xr.Dataset, Any]:
        """The results, and the whole `Retrieval` or `Posterior` if one sounding was all there was to do."""
        options = self.options
        alone = self.data.shape == (1,) and options.scheduler is None and options.timeout is None and not self._joint
        # A checkpoint serves a run with more calls or draws, but holds the seed.
        checkpoint = folder.checkpoint(f"{options.method}-{options.seed}" if self._checked else "oe")
        if folder.checkpoints() - ({checkpoint, folder.posterior if self._checked else None} if alone else set()):
            raise folder.other_run("data or options")
        if folder.has_progress and not folder.restored:
            tell(f"Resuming the run in {folder.path}.")
        try:
            with _connected(options.scheduler) as client:
                how = RunOptions(folder.store, client, options.workers, True, options.timeout, options.recheck)
                return self._one(checkpoint, folder.posterior, how) if alone else (self._many(how), None)
        except iv.StoreMismatchError as error:
            raise folder.other_run(getattr(error, "difference", "model or data")) from error
        except KeyboardInterrupt as interrupt:
            again = "The same command without --overwrite" if options.overwrite else "The same command"
            slow = [note for note in getattr(interrupt, "__notes__", ()) if "`timeout`" in note]
            raise KeyboardInterrupt(" ".join([f"{again} goes on from here."] * folder.has_progress + slow)) from None

    def _many(self, how: RunOptions) -> xr.Dataset:
        arguments = {"inputs": self.data.inputs, "keep": self.options.keep, **self._joint, **vars(how)}
        if self._checked:
            return iv.infer_many(self.problem, self.data.y, **arguments, **self._sampling)
        return iv.retrieve_many(self.problem, self.data.y, **arguments)

    def _one(self, checkpoint: Path, saved: Path, how: RunOptions) -> tuple[xr.Dataset, Any]:
        y, inputs = self.data.at(0)
        problem = _in_workers(self.problem, self.options.workers)
        solve: Any
        if self._checked:
            earlier = iv.load(saved) if saved.exists() else None
            # Unless draws were asked for, `infer` chooses how many suit the size of the state.
            chosen = self._sampling | {"ess": self.options.ess}
            solve = partial(iv.infer, problem, y, inputs=inputs, resume=earlier, checkpoint=checkpoint, **chosen)
        else:
            solve = partial(retrieve_with_checkpoint, problem, y, inputs, checkpoint)
        sampling = self._sampling if self._checked else None
        return solve_alone(solve, self.problem, self.data.y, self.data.inputs, self.options.keep, sampling, how)

    def details(self, batch: Batch) -> dict[str, Any]:
        """A typical sounding and the most troubled ones, solved again in full as far as the model's speed allows."""
        # A sounding that is tied to others has another answer by itself.
        if self._joint or not batch.answered.any():
            return {}
        chosen = _notable(batch)
        affordable = _DETAIL_SECONDS / self._call_seconds(next(iter(chosen)))
        details = {}
        for i, why in chosen.items():
            y, inputs = self.data.at(i)
            result: Any = None
            if self._checked and batch.values("gaussian_ok")[i] == 1:
                why += ", whose Gaussian answer is adequate"
            if self._checked and batch.troubles[NOT_GAUSSIAN][i] and 3 * batch.values("calls")[i] < affordable:
                limit = int(min(affordable, self.options.max_calls or np.inf))
                sampling: dict[str, Any] = self._sampling | {"seed": int(batch.values("seed")[i]), "max_calls": limit}
                result = iv.infer(self.problem, y, inputs=inputs, progress=False, **sampling)
                result = result if result.reliable else result.gaussian
            elif 5 * self.problem.unknowns.size < affordable:
                result = iv.retrieve(self.problem, y, inputs=inputs)
            if result is not None:
                details[f"{why}: {batch.name_of(i)}, in {self.data.name(i)}"] = result
        return details

    def _call_seconds(self, i: int) -> float:
        (y, inputs), space = self.data.at(i), self.problem.space
        problem = self.problem.adapted(y, inputs)
        measurement = problem.measurement(y, inputs)
        call = partial(evaluator_for(problem, measurement).predict, space.state(space.centre[None]), measurement.inputs)
        # The first call may compile or load tables.
        with np.errstate(all="ignore"):
            call()
            return timed(call)[1]


def _in_workers(problem: iv.Problem, workers: int | None) -> iv.Problem:
    """The problem with its model in worker processes, where a crash or a Fortran STOP cannot end the command."""
    model = problem.forward
    if model.backend == "jax" or model.workers > 1 or workers in (0, 1):
        return problem
    try:
        pickled(model)
    except iv.InputError:
        return problem
    return problem.replace(forward=replace(model, workers=workers or max(loky.cpu_count(), 2)))


def _notable(batch: Batch) -> dict[int, str]:
    """Up to three soundings that have an answer, each with the reason to show it."""
    answered = np.flatnonzero(batch.answered)
    by_cost = answered[np.argsort(batch.values("cost")[answered], kind="stable")]
    chosen = {int(by_cost[len(by_cost) // 2]): "A typical sounding"}
    for trouble in (NOT_GAUSSIAN, POOR):
        if trouble in batch.troubles and (troubled := by_cost[batch.troubles[trouble][by_cost]]).size:
            chosen[int(troubled[-1])] = trouble[0].upper() + trouble[1:]
    return chosen


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at this address, or None."""
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise iv.InputError("--scheduler needs Dask. Install inversa with its `all` extra.") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise iv.InputError(f"No Dask scheduler answers at {address}: {error}.") from error
    with client:
        if not client.nthreads():
            tell(f"The scheduler at {address} has no workers yet. Waiting for one.")
        yield client
