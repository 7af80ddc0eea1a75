"""The loop that keeps the workers busy, and finds the soundings that kill them or hang."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, NamedTuple

from ..arrays import Array
from ..model.agreement import MODEL_IS_FIXED
from ..problem.chunk import Chunk
from ..processes import WorkerDiedError
from ..processes.executor import Task
from ..progress import timed
from ..solver.status import Status
from .executors import Executor
from .job import Job
from .outcome import Outcome
from .scheduler import TASK_SECONDS, Scheduler, SoundingGroup

# How often running tasks are checked for being overdue.
_TICK_SECONDS = 0.25
# A sounding is reported as slow once it is this many times overdue or is put off, up to this many soundings.
_REPORTED_AFTER, _MOST_REPORTED = 3, 10
# A task is overdue after this many times the longest so far, and at least these seconds.
_OVERDUE, _LEAST_PATIENCE = 10, 3.0
# What a task may take while nothing is known of the model, such as how long it compiles.
_FIRST_PATIENCE = 30.0
# Each time that a sounding is put off with none finished since, the next gets this many times longer. While none has
# finished at all, the model is likelier to be slow than to hang, so it is left alone much sooner.
_BACKOFF, _FIRST_BACKOFF = 1.5, 8.0
# The most tasks to queue for one worker, and in all, unless that leaves a worker without its next.
_MOST_QUEUED_EACH, _MOST_QUEUED = 48, 256


class Done(NamedTuple):
    """What a function gave for some soundings. For one that it could not finish, that is a `Status`."""

    rows: Array
    value: Any


class Dispatcher:
    """One pass of a function over the soundings of a scheduler.

    A group that kills its worker or is overdue is tried again in parts, until the sounding at fault is alone. If that
    one is overdue it is reported as slow and may go on. It is stopped if it reaches the `timeout`, and is stopped and
    put off to the end if every worker is held by such a sounding.

    Args:
        executor: Where the function is run.
        scheduler: What is to be done.
        submit: Starts the function on the soundings with these numbers, through `run_task`.
        report_slow: Is told the number of an overdue sounding, and its seconds so far.
        timeout: The most seconds for one sounding.
        compiles: Whether the model is compiled, for which a task gets more time.
        waits: Whether every sounding is needed. If not, one is given up in place of being reported.
    """

    def __init__(
        self,
        executor: Executor,
        scheduler: Scheduler,
        submit: Callable[[Array], Task],
        report_slow: Callable[[int, float], None],
        timeout: float = math.inf,
        compiles: bool = False,
        waits: bool = True,
    ) -> None:
        self._executor, self._scheduler, self._submit, self._on_slow = executor, scheduler, submit, report_slow
        self._timeout, self._compiles, self._waits = timeout, compiles, waits
        self._running: dict[Task, SoundingGroup] = {}
        self._reported: set[int] = set()
        self._longest = self._longest_first = 0.0
        self._last_done, self._backoff = time.monotonic(), 1.0
        self._first_tasks: set[Task] = set()

    def __iter__(self) -> Iterator[list[Done]]:
        """Yields the groups that have finished. The list may be empty, so that the caller can show progress."""
        while self._scheduler or self._running:
            self._submit_more()
            wait(self._running, _TICK_SECONDS, FIRST_COMPLETED)
            finished = [task for task in self._running if task.done()]
            yield [*(done for task in finished for done in self._collect(task)), *self._stop_overdue()]

    def _submit_more(self) -> None:
        # With a second task queued for each, no worker waits while results are stored.
        workers, scheduler = self._executor.workers(), self._scheduler
        backlog = scheduler.worth_queueing(self._executor.backlog_seconds * workers)
        queued = sum(len(group.rows) for group in self._running.values()) if backlog else 0
        while scheduler and (
            len(self._running) < max(2 * workers, 1)
            or (queued < backlog and len(self._running) < min(_MOST_QUEUED_EACH * workers, _MOST_QUEUED))
        ):
            group = scheduler.take(workers)
            self._running[task := self._submit(group.rows)] = group
            if len(self._first_tasks) < max(workers, 1):
                self._first_tasks.add(task)
            queued += len(group.rows)

    def _collect(self, task: Task) -> Iterator[Done]:
        group, self._last_done = self._running.pop(task), time.monotonic()
        self._backoff = 1.0
        try:
            value, seconds = task.result()
        except WorkerDiedError:
            if group.lost:
                yield Done(group.rows, Status.WORKER_DIED)
            else:
                self._scheduler.retry(group)
            return
        worked = value.worked if isinstance(value, Outcome) else len(group.rows)
        self._scheduler.learn(len(group.rows), worked, seconds)
        if worked and self._is_first(task):
            self._longest_first = max(self._longest_first, seconds)
        elif worked:
            self._longest = max(self._longest, seconds)
        yield Done(group.rows, value)

    def _stop_overdue(self) -> Iterator[Done]:
        now = time.monotonic()
        ages = {task: now - task.started for task in self._running if task.started is not None and not task.done()}
        blocking = []
        for task, age in ages.items():
            group, patience = self._running[task], self._patience(task)
            limit = self._timeout + self._warm_up(task)
            if len(group.rows) > 1:
                if age > min(patience, limit + 4 * TASK_SECONDS):
                    self._scheduler.retry(self._stop(task))
            elif age > limit or (not self._waits and self._typical and age > _REPORTED_AFTER * patience):
                yield Done(self._stop(task).rows, Status.TIMED_OUT)
            elif age > patience:
                if age > (_REPORTED_AFTER if self._typical else _FIRST_BACKOFF) * patience:
                    self._report(task, age)
                if math.isinf(limit) and min(age, now - self._last_done) > patience * self._backoff:
                    blocking.append(task)
        others_wait = self._scheduler or any(task.started is None for task in self._running)
        if blocking and len(blocking) == len(ages) and others_wait:
            youngest = min(blocking, key=ages.__getitem__)
            if self._typical:
                self._report(youngest, ages[youngest])
            self._scheduler.put_off(self._stop(youngest))
            self._backoff *= _BACKOFF if self._typical else _FIRST_BACKOFF

    def _report(self, task: Task, age: float) -> None:
        if (row := int(self._running[task].rows[0])) not in self._reported and len(self._reported) < _MOST_REPORTED:
            self._reported.add(row)
            self._on_slow(row, age)

    @property
    def _typical(self) -> float:
        """The seconds of the longest task so far, or 0 if none has finished."""
        return self._longest or self._longest_first

    def _patience(self, task: Task) -> float:
        """The seconds after which a task is overdue."""
        typical = self._typical
        return (max(_OVERDUE * typical, _LEAST_PATIENCE) if typical else _FIRST_PATIENCE) + self._warm_up(task)

    def _is_first(self, task: Task) -> bool:
        return task.first or task in self._first_tasks

    def _warm_up(self, task: Task) -> float:
        """The seconds that a worker's first task may need for the model to load, or any task to compile more of it."""
        if not (self._compiles or self._is_first(task)):
            return 0.0
        return 2 * self._longest_first or (_FIRST_PATIENCE if self._compiles else 0.0)

    def _stop(self, task: Task) -> SoundingGroup:
        self._executor.stop(task)
        return self._running.pop(task)


def run_task(job: Job, function: Callable[..., Any], chunk: Chunk, *arguments: Any) -> tuple[Any, float]:
    """In a worker: the function's value, and the seconds that it took."""
    before = MODEL_IS_FIXED.set(True)
    try:
        return timed(function, job, chunk, *arguments)
    finally:
        MODEL_IS_FIXED.reset(before)
