"""Runs a batch's work on a Dask cluster. Only a call with `client=` imports this module."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import distributed

from ..processes import WorkerDiedError
from ..processes.allocator import reusing_memory
from ..processes.executor import Task
from ..processes.pickling import Pickled, unpickled

# A NumPy model may reuse its arrays, so the threads of a worker take turns.
_MODEL_LOCK = threading.Lock()
# The calls in progress in a worker, by name.
_calls: dict[str, Task] = {}


@dataclass
class _Submitted:
    """A task on the cluster, with the worker that it was meant for or has started on."""

    task: Task
    future: Any
    address: str | None
    restartable: bool = False


class ClusterExecutor:
    """The workers of a `distributed.Client`, which may come and go during the run."""

    # An adaptive cluster asks for a worker for every five seconds of queued work. This lets it double each time.
    backlog_seconds = 12.0

    def __init__(self, client: distributed.Client, target: Pickled, *, threaded: bool) -> None:
        self._client, self._threaded, self._topic = client, threaded, f"inversa-{target.key}"
        # As a task's result the job is sent to each worker once, and is not lost with the last one that holds it.
        self._target = client.submit(Pickled, *target, key=f"inversa-job-{target.key}")
        self.imports_code = target.imports_code
        self._sent: dict[str, _Submitted] = {}
        self._slots: dict[str, int] = {}
        self._warm: set[str] = set()
        self._counted = -float("inf")
        client.subscribe_topic(self._topic, self._started)

    def workers(self) -> int:
        if time.monotonic() > self._counted + 1:
            self._slots = {address: n if self._threaded else 1 for address, n in self._client.nthreads().items()}
            self._counted = time.monotonic()
        return max(sum(self._slots.values()), 1)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Task:
        task = Task()
        self._send(task, _Attempt(uuid.uuid4().hex, self._topic, self._threaded, function, arguments))
        return task

    def _send(self, task: Task, attempt: "_Attempt") -> None:
        # Left to itself, Dask would fill the threads of the worker that has the job, where they could only take turns.
        load, slots = Counter(sent.address for sent in self._sent.copy().values()), self._slots
        address = min(slots, key=lambda address: load[address] / slots[address], default=None)
        place = {"workers": address, "allow_other_workers": True} if address else {}
        sent = self._sent[attempt.name] = _Submitted(task, None, address)
        sent.future = self._client.submit(attempt, self._target, key=f"inversa-chunk-{uuid.uuid4().hex}", **place)
        sent.future.add_done_callback(partial(self._finished, task, attempt))

    def _started(self, event: tuple[float, tuple[str, str, bool]]) -> None:
        name, address, restartable = event[1]
        if sent := self._sent.get(name):
            sent.address, sent.restartable = address, restartable
            sent.task.first, sent.task.started = address not in self._warm, time.monotonic()
        self._warm.add(address)

    def _finished(self, task: Task, attempt: "_Attempt", future: Any) -> None:
        if self._sent.pop(attempt.name, None) is None:
            return
        killed = future.status == "error" and isinstance(future.exception(), distributed.KilledWorker)
        if killed and self._target.status != "error":
            # Dask gives up on every task that waited on several dying workers. The attempt knows if it was to blame.
            self._send(task, attempt)
            return
        task.run(future.result)
        future.release()

    def stop(self, task: Task) -> None:
        for name, sent in self._sent.copy().items():
            if sent.task is task:
                self._give_up(name, restart=sent.restartable)

    def close(self) -> None:
        if self._client.status == "running":
            # A call that hangs would otherwise keep its worker from the next run.
            for name in self._sent.copy():
                self._give_up(name, restart=False)
            self._target.cancel()
            self._client.unsubscribe_topic(self._topic)

    def _give_up(self, name: str, *, restart: bool) -> None:
        """Cancel a task. If it has started, restart its worker, or leave the call behind in its thread."""
        if (sent := self._sent.pop(name, None)) is None:
            return
        sent.future.release()
        if sent.task.started is not None:
            workers = [str(sent.address)]
            if restart:
                free = partial(self._client.restart_workers, workers, raise_for_error=False)
            else:
                free = partial(self._client.run, _abandon, name, workers=workers, on_error="ignore")
            threading.Thread(target=_ignoring_errors, args=(free,), daemon=True).start()


def _ignoring_errors(request: Callable[[], Any]) -> None:
    """Make a request of a worker that may have left, or whose cluster may be closing."""
    with suppress(Exception):
        request()


@dataclass(repr=False, eq=False)
class _Attempt:
    """A call that is made once. Dask repeats a task whose worker died, so a model that kills would take them all."""

    name: str
    topic: str
    threaded: bool
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self, target: Pickled) -> Any:
        job, worker = unpickled(target), distributed.get_worker()
        with nullcontext() if self.threaded else _MODEL_LOCK, reusing_memory():
            if (attempted := distributed.Event(self.name)).is_set():
                raise WorkerDiedError
            attempted.set()
            call = _calls[self.name] = Task()
            worker.log_event(self.topic, (self.name, worker.address, bool(worker.nanny)))
            threading.Thread(target=call.run, args=(self.function, job, *self.arguments), daemon=True).start()
            try:
                return call.result()
            except SystemExit:
                raise WorkerDiedError from None
            finally:
                del _calls[self.name]
                # It did not kill the worker, so Dask may repeat it if its result is lost before it is fetched.
                attempted.clear()


def _abandon(name: str) -> None:
    with suppress(KeyError, InvalidStateError):
        _calls[name].set_exception(WorkerDiedError())
