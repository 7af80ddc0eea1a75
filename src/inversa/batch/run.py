"""One call of `retrieve_many` or `infer_many`, from its job to its dataset."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..gaussian.retrieval import poor_fits
from ..limits import require_address_space
from ..linked.errors import bias_finding, warn_of_bias
from ..problem.chunk import Chunk
from ..processes.executor import Task
from ..progress import Progress
from ..solver.status import Status
from ..store.batches import BatchStore
from ..store.schema import Columns
from .canaries import check_workers_agree, stop_if_all_fail
from .counts import summary_of, warn_of_failures
from .dataset import schema_of, with_reasons
from .dispatch import Dispatcher, Done, run_task
from .executors import Executor, open_executor
from .job import Job
from .memory import MemoryStore
from .migration import migrate
from .outcome import answered
from .reader import FlatBatch
from .resume import digests, left_to_do
from .scheduler import Scheduler
from .soundings import Soundings

_TASK_BYTES = 2**22
# The address space that a run's threads, buffers and compiler take.
_RUN_BYTES = {"numpy": 2e8, "jax": 6e8}


@dataclass(frozen=True)
class RunOptions:
    """The arguments of a batch that say where and how it runs. Its answers do not depend on them."""

    store: Any = None
    client: Any = None
    workers: int | None = None
    progress: bool = True
    timeout: float | None = None
    recheck: int | None = None

    def __post_init__(self) -> None:
        store, client, workers, timeout = self.store, self.client, self.workers, self.timeout
        is_path = isinstance(store, str | os.PathLike) and os.fspath(store) and "://" not in str(store)
        if not (store is None or is_path):
            raise InputError(f"`store` must be the path of a folder, such as 'day.zarr', but it is {store!r}.")
        if not (client is None or hasattr(client, "nthreads")):
            raise InputError(f"`client` must be a dask.distributed.Client, but it is a {type(client).__name__}.")
        for name, count in {"workers": workers, "recheck": self.recheck}.items():
            if not (count is None or (isinstance(count, Integral) and not isinstance(count, bool) and count >= 0)):
                raise InputError(f"`{name}` must be a whole number from 0 up, but it is {count!r}.")
        if not (client is None or workers is None):
            raise InputError("Give `client` or `workers`, and not both: a cluster has its own workers.")
        if not (timeout is None or (isinstance(timeout, Real) and timeout > 0)):
            raise InputError(f"`timeout` must be a positive number of seconds, but it is {timeout!r}.")


def run_batch(job: Job, soundings: Soundings, options: RunOptions) -> xr.Dataset:
    """Do the job for every sounding that the store does not hold yet."""
    require_address_space(_RUN_BYTES[job.problem.forward.backend], "A batch")
    with closing(Run(job, soundings, options)) as run:
        try:
            run.complete()
        except KeyboardInterrupt as interrupt:
            run.explain(interrupt)
            raise
    batch = FlatBatch(run.sink.dataset())
    summary = summary_of(batch, run.schema.name_of)
    warn_of_failures(batch, summary, stacklevel=3)
    warn_of_bias(batch.data, stacklevel=3)
    return batch.data.assign_attrs(summary=f"{summary} {bias_finding(batch.data)}".rstrip())


class Run:
    """A job on its soundings, with the workers that do it and the place for its results.

    Attributes:
        rows: The numbers of the soundings that are to be done. `Job.prepare` may change them.
        confirmed: Whether the store holds answers of this model. If not, what is `saved` may be of another.
    """

    def __init__(self, job: Job, soundings: Soundings, options: RunOptions) -> None:
        self.job, self.soundings, self.options = job, soundings, options
        self.rows, self.confirmed = np.arange(soundings.count), False
        self._executor: Executor | None = None
        self._slow: list[str] = []
        if options.store is not None:
            job.keep_signatures()
        self.schema = schema = schema_of(job, soundings.grid)
        self.sink: MemoryStore | BatchStore
        if options.store is None:
            self.sink = MemoryStore(schema)
        else:
            schema.attrs["fingerprint"] = json.dumps(digests(job, soundings, schema))
            self.sink = BatchStore(Path(options.store).expanduser().absolute(), schema)

    def complete(self) -> None:
        """Check what the store holds, and do the rest."""
        job, sink = self.job, self.sink
        if job.problem.forward.backend == "jax":
            from ..model.compiled import drop_if_changed

            drop_if_changed(job.problem)
        if isinstance(sink, BatchStore) and sink.earlier:
            outdated = sink.earlier["inversa_format_version"] == 1
            self.rows = migrate(self, sink) if outdated else left_to_do(self, sink, self.options.recheck)
            self.confirmed = bool(self.statuses()[1].any())
        if len(self.rows):
            job.prepare(self)
            # The workers hold the job as it was.
            self._close_executor()
            self._solve()

    def statuses(self) -> tuple[Array, Array]:
        """The status of each sounding so far, and whether it has an answer."""
        columns: Columns = {name: self.sink.read(name) for name in ("status", "reliable") if name in self.job.columns}
        return columns["status"], answered(columns)

    @property
    def saved(self) -> Columns:
        """What `save` kept in the store, in this run or an earlier one."""
        return self.sink.saved()

    def save(self, arrays: Mapping[str, Any]) -> None:
        """Keep arrays that concern the whole batch in the store, for a run that resumes."""
        self.sink.save(arrays)

    def map(
        self,
        function: Callable[..., Any],
        rows: Array | None = None,
        arguments: Callable[[Array], tuple[Any, ...]] = lambda rows: (),
        title: str | None = "preparing",
        *,
        waits: bool = True,
    ) -> Iterator[Done]:
        """`function(job, chunk, *arguments(rows))` on the workers, for groups of soundings in any order.

        Args:
            function: One that a worker can import.
            rows: The numbers of the soundings, in rising order. By default, all.
            arguments: Is called here, with the numbers of each group.
            title: What the progress calls it, or None to show none.
            waits: Whether to wait for a sounding that seems to hang. If not, its value is `TIMED_OUT`.
        """
        rows = np.arange(self.soundings.count) if rows is None else np.asarray(rows)
        if not len(rows):
            return

        def submit(rows: Array) -> Task:
            return self.executor.submit(run_task, function, self.chunk(rows), *arguments(rows))

        with Progress(title or "", "soundings", len(rows), show=self.options.progress and bool(title)) as progress:
            done = 0
            for finished in self._dispatch(self._scheduler(rows), submit, progress, waits):
                yield from finished
                progress.update(done := done + sum(len(each.rows) for each in finished))

    def chunk(self, rows: Array) -> Chunk:
        """The soundings with these rising numbers."""
        start, stop = int(rows[0]), int(rows[-1]) + 1
        whole = self.soundings.read(start, stop, ahead=len(rows) > 1)
        return whole if len(rows) == whole.size else whole.take(rows - start)

    @property
    def executor(self) -> Executor:
        """The workers, which are started when they are first needed."""
        if self._executor is None:
            options, count = self.options, self.soundings.count
            workers, stoppable = options.workers if self.job.needs_workers else 0, options.timeout is not None
            self._executor = open_executor(self.job, count, options.client, workers, stoppable=stoppable)
        return self._executor

    def _scheduler(self, rows: Array) -> Scheduler:
        most = _TASK_BYTES // max(self.soundings.nbytes, self.schema.nbytes)
        return Scheduler(rows, self.job.step, most, self.job.least)

    def _dispatch(
        self, scheduler: Scheduler, submit: Callable[[Array], Task], progress: Progress, waits: bool = True
    ) -> Dispatcher:
        timeout = self.options.timeout

        def report_slow(row: int, seconds: float) -> None:
            self._slow.append(name := self.schema.name_of(row))
            remedy = "" if timeout else " If it hangs, stop the run and give a `timeout`."
            progress.say(f"The model is still at work on {name} after {seconds:.0f} s.{remedy}")

        compiles = self.job.problem.forward.backend == "jax"
        return Dispatcher(self.executor, scheduler, submit, report_slow, timeout or math.inf, compiles, waits)

    def _solve(self) -> None:
        job, sink, count = self.job, self.sink, self.schema.count

        def submit(rows: Array) -> Task:
            chunk = self.chunk(rows)
            chunk = chunk._replace(values=chunk.values | job.arguments(rows))
            return self.executor.submit(run_task, type(job).run, chunk)

        done, failed, described = count - len(self.rows), 0, not (job.shared or job.attrs)
        with Progress(job.title, "soundings", count, done=done, show=self.options.progress) as progress:
            scheduler = self._scheduler(self.rows)
            batches = (list(map(self._as_outcome, each)) for each in self._dispatch(scheduler, submit, progress))
            checked = check_workers_agree(self, batches)
            if not self.confirmed:
                checked = stop_if_all_fail(self, scheduler, checked)
            for finished in checked:
                if finished and not described:
                    sink.describe(job.attrs, job.shared)
                    described = True
                for rows, outcome in finished:
                    columns = with_reasons(outcome)
                    sink.write(rows, columns | {"poor_fit": poor_fits(columns["p_value"], count)})
                    done, failed = done + len(rows), failed + int(np.count_nonzero(~answered(columns)))
                sink.flush(when_due=True)
                progress.update(done, f"{failed:,} failed")
            sink.flush()

    def _as_outcome(self, done: Done) -> Done:
        if not isinstance(done.value, Status):
            return done
        outcome = self.job.blank(1, done.value)
        outcome.raised = [0] if done.value == Status.WORKER_DIED else []
        return Done(done.rows, outcome)

    def explain(self, interrupt: KeyboardInterrupt) -> None:
        """Tell an interrupt where the finished soundings are, and which were slow."""
        if isinstance(self.sink, BatchStore):
            interrupt.add_note(f"What was finished is in {self.sink.path}. The same call goes on from there.")
        else:
            interrupt.dataset = self.sink.dataset()  # type: ignore[attr-defined]
            interrupt.add_note("What was finished is in sys.last_value.dataset. A run with `store` can be resumed.")
        if self._slow:
            interrupt.add_note(
                f"The model was slow or hung on {listed(self._slow)}. `timeout` limits a sounding's time."
            )

    def _close_executor(self) -> None:
        if self._executor:
            self._executor.close()
        self._executor = None

    def close(self) -> None:
        """Stop the workers, and write what is finished."""
        try:
            self._close_executor()
        finally:
            self.sink.close()
