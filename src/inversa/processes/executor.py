"""Runs functions of one pickled object in worker processes.

Each worker is a loky executor of its own, so that its death, or stopping it, harms no other. Workers stay for the next
run, unless they imported code that could remember something from this one.
"""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import loky
import psutil

from . import WorkerDiedError, import_for_good
from .pickling import Pickled, may_keep_state, unpickled

_IDLE_SECONDS = 300
# The run may turn out to need few workers, or none.
_MOST_STARTED_EARLY = 4
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_idle: list["_Worker"] = []
_imported_at_start: set[str] = set()

# loky replaces a worker whose memory has grown. That is provided for, so its warning would only alarm.
warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs were given", module="loky")


class Task(Future[Any]):
    """A call that was handed out. It raises `WorkerDiedError` if it was lost with its worker.

    Attributes:
        started: When the function began, by `time.monotonic`. None while it waits for a worker.
        first: Whether it is its worker's first, so that the model may have to load or compile.
    """

    started: float | None = None
    first = False

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Take the outcome of a call, unless the task has been given up meanwhile."""
        with suppress(InvalidStateError):
            try:
                self.set_result(function(*arguments))
            except BaseException as error:
                self.set_exception(error)


class _Environment(NamedTuple):
    """What a worker takes over from its parent, since it may have been started for an earlier run."""

    folder: str
    path: list[str]
    variables: dict[str, str]


class ProcessExecutor:
    """Up to `count` worker processes, which share the cores among their BLAS libraries.

    Attributes:
        imports_code: Whether a worker has imported code afresh, which may be set up otherwise than in this process.
    """

    backlog_seconds = 0.0

    def __init__(self, target: Pickled, count: int) -> None:
        self._target, self.imports_code, self._count = target, target.imports_code, count
        limits = _thread_limits(count)
        self._environment = _Environment(os.getcwd(), list(sys.path), dict(os.environ) | limits)
        self._threads = ThreadPoolExecutor(count, "inversa")
        self._lock, self._closed = threading.Lock(), False
        self._busy: dict[Task, _Worker] = {}
        self._free = [_idle_or_new(limits) for _ in range(count)][::-1]

    def workers(self) -> int:
        return self._count

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Task:
        """Start `function(target, *arguments)`. The function is one that a worker can import."""
        task = Task()
        self._threads.submit(task.run, self._call, task, function, arguments)
        return task

    def _call(self, task: Task, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            if self._closed:
                raise WorkerDiedError
            worker = self._busy[task] = self._free.pop()
            worker.stopped = False
        try:
            return worker.call(task, self._target, self._environment, function, arguments)
        finally:
            with self._lock:
                self.imports_code |= worker.imported_code
                self._free.append(self._busy.pop(task))

    def stop(self, task: Task) -> None:
        """Kill the worker that is running a task."""
        with self._lock:
            if task in self._busy:
                self._busy[task].stop()

    def close(self) -> None:
        """Kill the workers that are still at work, and keep the others for the next run."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for worker in self._busy.values():
                worker.stop()
            _idle.extend(self._free)


@contextmanager
def started_early(count: int | None, module: str) -> Iterator[None]:
    """Start the first few of `count` workers, which import a module while this process does its own imports.

    It is for a process that ends with the context, so all idle workers are killed then, which is quicker than waiting.
    """
    count = count or loky.cpu_count()
    for _ in range(min(count, _MOST_STARTED_EARLY)):
        _idle.append(worker := _Worker(_thread_limits(count)))
        worker.submit(import_for_good, module)
    try:
        yield
    finally:
        while _idle:
            _idle.pop().stop()


def _thread_limits(count: int) -> dict[str, str]:
    share = max(loky.cpu_count() // count, 1)
    return {name: _at_most(share, os.environ.get(name, "")) for name in _THREAD_COUNTS}


def _at_most(threads: int, setting: str) -> str:
    return setting if setting.isdigit() and 0 < int(setting) <= threads else str(threads)


def _idle_or_new(limits: dict[str, str]) -> "_Worker":
    """An idle worker whose BLAS was started with these limits, or else a new one."""
    with suppress(IndexError):
        while (worker := _idle.pop()).limits != limits:
            worker.stop()
        return worker
    return _Worker(limits)


class _Worker:
    """One process, which is started when it is first needed and again after it has died."""

    def __init__(self, limits: dict[str, str]) -> None:
        self.limits, self.imported_code, self.stopped = limits, False, False
        self._executor: Any = None
        self._lock = threading.Lock()
        self._key, self._start_seconds = "", 0.0

    def call(
        self, task: Task, target: Pickled, environment: _Environment, function: Callable[..., Any], arguments: Any
    ) -> Any:
        task.first = self._key != target.key
        if task.first:
            if self.imported_code:
                self._end_process()
            began = time.monotonic()
            self._request(target, environment, id, ())
            self._key, self._start_seconds = target.key, max(self._start_seconds, time.monotonic() - began)
        task.started = time.monotonic()
        try:
            return self._request(target._replace(content=b""), None, function, arguments)
        except _NotLoaded:
            # loky has replaced the process. It measures growth from the first request on, so one request does it all.
            task.first, task.started = True, time.monotonic() + self._start_seconds
            return self._request(target, environment, function, arguments)

    def _request(self, target: Pickled, *request: Any) -> Any:
        try:
            value, imported = self.submit(_serve, target, *request).result()
        except (loky.BrokenProcessPool, loky.process_executor.ShutdownExecutorError):
            self._end_process()
            raise WorkerDiedError from None
        except _NotLoaded:
            raise
        except BaseException:
            # What it imported on the way is not known.
            self._end_process()
            raise
        self.imported_code = imported or target.imports_code
        return value

    def submit(self, *call: Any) -> Future[Any]:
        with self._lock:
            if self.stopped:
                raise WorkerDiedError
            if self._executor:
                with suppress(loky.BrokenProcessPool):
                    return self._executor.submit(*call)
            self._executor = loky.ProcessPoolExecutor(
                1, timeout=_IDLE_SECONDS, initializer=_initialise, initargs=(os.getpid(),), env=self.limits
            )
            return self._executor.submit(*call)

    def stop(self) -> None:
        """End the process, and start no other for the task in hand."""
        self.stopped = True
        self._end_process()

    def _end_process(self) -> None:
        with self._lock:
            if self._executor:
                self._executor.shutdown(wait=True, kill_workers=True)
            self._executor, self._key, self.imported_code = None, "", False


class _NotLoaded(Exception):
    """The worker does not hold the target that a request names."""


def _initialise(parent: int) -> None:
    """In a new worker: leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()
    # Every run needs it, and what it imports in turn is then not taken for the model's.
    import_for_good("scipy.linalg")
    _imported_at_start.update(sys.modules)


def _serve(
    target: Pickled, environment: _Environment | None, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, bool]:
    """In a worker: the function's value, and whether code has been imported that may keep state."""
    if environment:
        os.chdir(environment.folder)
        sys.path[:] = environment.path
        os.environ.clear()
        os.environ.update(environment.variables)
    if (loaded := unpickled(target, kept=1)) is None:
        raise _NotLoaded
    try:
        value = function(loaded, *arguments)
    except SystemExit:
        raise WorkerDiedError from None
    return value, _imported_code(len(sys.modules))


@cache
def _imported_code(module_count: int) -> bool:
    """Whether any module may keep state. The count of modules tells when to look again."""
    names = sys.modules.keys() - _imported_at_start
    return any(may_keep_state(name) and getattr(sys.modules[name], "__file__", None) for name in names)
