"""Where chunks are run: in this process, in its threads, or in worker processes."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, Protocol

import loky
import psutil
import threadpoolctl

from .chunk import Chunk
from .job import Job, Outcome
from .parcel import Parcel, Surroundings, run

_IDLE_SECONDS = 300
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Runner(Protocol):
    """Runs the chunks of one job.

    Attributes:
        isolates: Whether a worker has one chunk at a time, so that its death can be laid to that chunk.
    """

    isolates: bool

    def workers(self) -> int:
        """How many chunks can run at once now."""

    def submit(self, chunk: Chunk) -> "Future[Outcome | None]":
        """Start on a chunk. The result is None if it was lost with its worker."""

    def close(self) -> None:
        """Drop whatever is still running."""


class Here:
    """The calling thread, for a model that cannot leave it."""

    isolates = True

    def __init__(self, job: Job) -> None:
        self._job = job

    def workers(self) -> int:
        return 0

    def submit(self, chunk: Chunk) -> "Future[Outcome | None]":
        future: Future[Outcome | None] = Future()
        future.set_result(self._job.run(chunk))
        return future

    def close(self) -> None:
        pass


class Threads:
    """Threads of this process. They suit compiled models, which share their code and leave the interpreter free."""

    isolates = True

    def __init__(self, job: Job, count: int) -> None:
        self._job, self._count, self._pool = job, count, ThreadPoolExecutor(count, "inversa")
        self._limits = _thread_pools(len(sys.modules)).limit(limits=max(loky.cpu_count() // count, 1))
        self._first: Future[Outcome | None] | None = None

    def workers(self) -> int:
        # The first chunk goes alone, so that the model is compiled once.
        return self._count if self._first and self._first.done() else 0

    def submit(self, chunk: Chunk) -> "Future[Outcome | None]":
        future: Future[Outcome | None] = self._pool.submit(self._job.run, chunk)
        self._first = self._first or future
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._limits.restore_original_limits()


@cache
def _thread_pools(modules: int) -> threadpoolctl.ThreadpoolController:
    """Looking for BLAS takes milliseconds, so it is done again only when the number of modules has changed."""
    return threadpoolctl.ThreadpoolController()


class Processes:
    """Worker processes, which stay for the next call. Each is a pool of its own, so that its death harms no other."""

    isolates = True

    def __init__(self, parcel: Parcel, count: int) -> None:
        threads = max(loky.cpu_count() // count, 1)
        environment = {name: str(threads) for name in _THREAD_COUNTS} | dict(os.environ)
        environment |= {name: str(threads) for name in _THREAD_COUNTS if _exceeds(environment[name], threads)}
        self.parcel, self._surroundings = parcel, Surroundings(os.getcwd(), list(sys.path), environment)
        self._all = [_Worker.hire(environment) for _ in range(count)]
        self._free: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._all:
            self._free.put(worker)
        self._couriers = ThreadPoolExecutor(count, "inversa")

    def workers(self) -> int:
        return len(self._all)

    def submit(self, chunk: Chunk) -> "Future[Outcome | None]":
        return self._couriers.submit(self._deliver, chunk)

    def _deliver(self, chunk: Chunk) -> Outcome | None:
        worker = self._free.get()
        try:
            return worker.run(self.parcel, self._surroundings, chunk)
        finally:
            self._free.put(worker)

    def close(self) -> None:
        self._couriers.shutdown(wait=False, cancel_futures=True)
        for worker in self._all:
            worker.release()


def _exceeds(setting: str, threads: int) -> bool:
    return not (setting.isdigit() and 0 < int(setting) <= threads)


class _Worker:
    """One process, which is started when it is first needed and again after it has died."""

    _idle: "list[_Worker]" = []  # noqa: RUF012

    def __init__(self, limits: dict[str, str], pool: Any = None) -> None:
        self._limits, self._pool, self._lock = limits, pool, threading.Lock()
        self._busy = self._released = False
        self._briefed_until = 0.0

    @classmethod
    def hire(cls, environment: dict[str, str]) -> "_Worker":
        """One with the process of an idle worker, if there is one whose BLAS has the right number of threads."""
        limits = {name: environment[name] for name in _THREAD_COUNTS}
        with suppress(IndexError):
            while (old := cls._idle.pop())._limits != limits:
                old._pool.shutdown(wait=False)
            return cls(limits, old._pool)
        return cls(limits)

    def run(self, parcel: Parcel, surroundings: Surroundings, chunk: Chunk) -> Outcome | None:
        try:
            with self._lock:
                if self._released:
                    return None
                self._busy = True
                self._pool = self._pool or loky.ProcessPoolExecutor(
                    1, timeout=_IDLE_SECONDS, initializer=_begin, initargs=(os.getpid(),), env=self._limits
                )
                if time.monotonic() < self._briefed_until:
                    future = self._pool.submit(run, parcel._replace(content=b""), chunk)
                else:
                    future = self._pool.submit(_brief_and_run, surroundings, parcel, chunk)
            outcome: Outcome | None = future.result()
            # A process that sits idle ends, and the one that replaces it knows nothing.
            self._briefed_until = time.monotonic() + _IDLE_SECONDS / 2
            return outcome
        except loky.BrokenProcessPool:
            self._pool, self._briefed_until = None, 0.0
            return None
        finally:
            self._busy = False

    def release(self) -> None:
        """Keep the process for the next call, or kill it if it is still at work."""
        with self._lock:
            self._released, pool = True, self._pool
            if pool and self._busy:
                pool.shutdown(wait=True, kill_workers=True)
            elif pool:
                self._idle.append(self)


def _begin(parent: int) -> None:
    """In a new worker: leave Ctrl-C to the parent, and do not outlive it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


def _brief_and_run(surroundings: Surroundings, parcel: Parcel, chunk: Chunk) -> Outcome | None:
    surroundings.adopt()
    return run(parcel, chunk)
