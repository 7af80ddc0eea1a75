"""Passes over the soundings of a joint fit, on the batch's workers."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ...arrays import Array
from ...linked.reduction import ReductionRequest, Sums, Terms, blank_sums, blank_terms, reduce
from ...problem.chunk import Chunk, prepare
from ...problem.likelihood import Measurements
from ...progress import Progress
from ...solver.objective import Accuracy, Objective
from ...solver.status import Status
from ..outcome import describe

if TYPE_CHECKING:
    from ..run import Run
    from .job import JointJob

# After the first pass, a task is made to last this long at least.
_TASK_SECONDS = 0.05


class PassProgress(Progress):
    """The progress of all the passes of a joint fit, since there may be many short ones."""

    def __init__(self, run: "Run") -> None:
        super().__init__("solving together", "passes", show=run.options.progress)
        self._passes = 0

    def within_pass(self, done: int, total: int) -> None:
        """Count the soundings of a pass that are done."""
        self._passes += done == total
        self.update(self._passes, f"{done:,} of {total:,} soundings in the next" if done < total else "")


class Passes:
    """Some or all soundings of a run, as `linked.search` takes them. It numbers them by their place in `rows`.

    Attributes:
        reasons: Why a sounding had no mode in the latest pass, where its status does not say it all.
        accuracies: What was learnt of the model, for the soundings that needed care.
        watch: Is shown the terms of the first pass as they come in.
    """

    def __init__(self, run: "Run", rows: Array, progress: PassProgress) -> None:
        self._run, self._rows, self._progress = run, rows, progress
        self.count, self._passes = len(rows), 0
        self.reasons: dict[int, str] = {}
        self.accuracies: dict[int, Accuracy] = {}
        self.watch: Callable[[Terms], None] | None = None
        # Those that killed a worker or hung get no second chance.
        self._lost = np.zeros(self.count, np.int8)

    def anew(self, places: Array | slice = slice(None)) -> "Passes":
        """Passes over some of these soundings for another search. Those that were lost stay so."""
        other = Passes(self._run, self._rows[places], self._progress)
        other._lost = self._lost[places].copy()
        return other

    def roughness(self) -> float:
        return float(np.sqrt(sum(each.roughness**2 for each in self.accuracies.values()) / self.count))

    def map(self, function: Callable[..., Any], request: Callable[[Array], Any], places: Array) -> Iterator[tuple]:
        """`function(job, objective, starts, request)` for the usable soundings among `places`, a step at a time.

        Yields their places, with its value or else the `Status` of their failure.
        """

        def arguments(rows: Array) -> tuple[Any, ...]:
            own = self._rows.searchsorted(rows)
            return function, request(own), self.accuracies_of(own)

        self._passes, began, done = self._passes + 1, time.perf_counter(), 0
        for rows, parts in self._run.map(_in_steps, self._rows[places], arguments, title=None):
            own, done = self._rows.searchsorted(rows), done + len(rows)
            self._progress.within_pass(done, len(places))
            if isinstance(parts, Status):
                self._lost[own] = parts
                yield own, parts
                continue
            for members, value, reasons, accuracies in parts:
                self.reasons.update({int(own[members[i]]): reason for i, reason in reasons.items()})
                self.accuracies.update({int(own[members[i]]): known for i, known in accuracies.items()})
                yield own[members], value
        rate = len(places) / (time.perf_counter() - began)
        job = self._run.job
        job.least = max(job.least, min(int(rate * _TASK_SECONDS), job.step))

    def accuracies_of(self, places: Array) -> Array:
        """(k,) the `Accuracy` of some soundings, or None."""
        known = np.full(len(places), None)
        for i, place in enumerate(places.tolist() if self.accuracies else ()):
            known[i] = self.accuracies.get(place)
        return known

    def reduce(self, request: Callable[[Array], ReductionRequest]) -> tuple[Terms, Sums]:
        partition = cast("JointJob", self._run.job).partition
        terms, sums, self.reasons = blank_terms(partition, self.count), blank_sums(partition), {}
        terms.status[:] = self._lost
        for places, value in self.map(_reduce, request, np.flatnonzero(self._lost == 0)):
            if isinstance(value, Status):
                terms.status[places] = value
                continue
            together = slice(places[0], places[-1] + 1) if places[-1] - places[0] < len(places) else places
            for whole, part in zip(terms, value[0], strict=True):
                whole[together] = part
            sums = sums.plus(value[1])
            if self.watch and self._passes == 1:
                self.watch(terms)
        return terms, sums


def _reduce(job: "JointJob", objective: Objective, starts: Array, request: ReductionRequest) -> tuple[Terms, Sums]:
    terms, sums = reduce(job.partition, objective, starts, request, job.settings, job.step)
    for i in [i for i in objective.errors if terms.status[i] in (Status.CONVERGED, Status.NO_DATA)]:
        del objective.errors[i]
    return terms, sums


class _Part(NamedTuple):
    """What a function gave for some places in a chunk, with what the model raised and what was learnt, by member."""

    places: Array
    value: Any
    reasons: dict[int, str]
    accuracies: dict[int, Accuracy]


def _in_steps(job: "JointJob", chunk: Chunk, *task: Any) -> list[_Part]:
    """In a worker: the task of `_attempt` on a chunk, a step at a time."""
    parts = []
    for first in range(0, chunk.size, job.step):
        part = chunk.part(chunk.start + first, min(chunk.start + first + job.step, chunk.stop))
        rows, data, starts, faults = prepare(job.problem, part)
        if faults:
            parts.append(_Part(first + np.array(sorted(faults)), Status.BAD_INPUT, {}, {}))
        if len(rows):
            parts += _attempt(job, first + rows, data, starts, *task)
    return parts


def _attempt(
    job: "JointJob",
    rows: Array,
    data: Measurements,
    starts: Array,
    function: Callable[..., Any],
    request: Any,
    accuracies: Array,
) -> list[_Part]:
    """The function on some soundings. If it raises, they are halved until the one at fault is alone."""
    objective = job.free_objective(data, accuracies[rows])
    try:
        value = function(
            job,
            objective,
            starts,
            request.take(rows, axis=0) if isinstance(request, np.ndarray) else request.take(rows),
        )
    except Exception as error:
        # Such as a result of the wrong shape. A compiled model is the same for all soundings, so all would have it.
        if job.problem.forward.backend == "jax" or isinstance(error, MemoryError):
            raise
        if len(rows) == 1:
            return [_Part(rows, Status.MODEL_FAILED, {0: describe(error)}, {})]
        halves, task = (slice(len(rows) // 2), slice(len(rows) // 2, None)), (function, request, accuracies)
        return [part for half in halves for part in _attempt(job, rows[half], data.take(half), starts[half], *task)]
    learnt = {i: known for i, known in objective.accuracies.items() if known is not accuracies[rows[i]]}
    return [_Part(rows, value, {i: describe(error) for i, error in objective.errors.items()}, learnt)]
