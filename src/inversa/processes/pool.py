"""Worker processes, which stay for the next call. Each is an executor of its own, so that its death harms no other."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import loky
import psutil

from .parcel import Parcel, call

_IDLE_SECONDS = 300
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_idle: list["_Worker"] = []


class _Surroundings(NamedTuple):
    """What a worker takes over from its parent, since it may have been started for an earlier call."""

    folder: str
    path: list[str]
    environment: dict[str, str]


class Pool:
    """Up to `count` workers that call the function of one parcel, and share the cores among their BLAS libraries."""

    def __init__(self, parcel: Parcel, count: int) -> None:
        self.parcel, self.count = parcel, count
        share = max(loky.cpu_count() // count, 1)
        limits = {name: _at_most(share, os.environ.get(name, "")) for name in _THREAD_COUNTS}
        self._surroundings = _Surroundings(os.getcwd(), list(sys.path), dict(os.environ) | limits)
        self._couriers = ThreadPoolExecutor(count, "inversa")
        self._lock, self._closed = threading.Lock(), False
        self._busy: set[_Worker] = set()
        self._free = [_hire(limits) for _ in range(count)]

    def submit(self, *arguments: Any) -> "Future[Any]":
        """Start a call. Its result is None if its worker died."""
        return self._couriers.submit(self._deliver, arguments)

    def _deliver(self, arguments: tuple[Any, ...]) -> Any:
        with self._lock:
            if self._closed:
                return None
            future = self._free[-1].submit(self.parcel, self._surroundings, arguments)
            self._busy.add(worker := self._free.pop())
        try:
            return worker.result(future)
        finally:
            with self._lock:
                self._busy.remove(worker)
                self._free.append(worker)

    def close(self) -> None:
        """Kill the workers that are still at work, and keep the others for the next pool."""
        self._couriers.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.stop()
            _idle.extend(self._free)


def _at_most(threads: int, setting: str) -> str:
    return setting if setting.isdigit() and 0 < int(setting) <= threads else str(threads)


def _hire(limits: dict[str, str]) -> "_Worker":
    """An idle worker whose BLAS was started with these limits, or else a new one."""
    with suppress(IndexError):
        while (worker := _idle.pop(0)).limits != limits:
            worker.stop()
        return worker
    return _Worker(limits)


class _Worker:
    """One process, which is started when it is first needed and again after it has died."""

    def __init__(self, limits: dict[str, str]) -> None:
        self.limits = limits
        self._executor: Any = None
        # What the process has been sent, and until when it surely remembers: one that sits idle ends.
        self._knows: tuple[str, _Surroundings] | None = None
        self._until = 0.0

    def submit(self, parcel: Parcel, surroundings: _Surroundings, arguments: tuple[Any, ...]) -> "Future[Any]":
        briefed = self._knows == (parcel.key, surroundings) and time.monotonic() < self._until
        self._knows, self._until = (parcel.key, surroundings), 0.0
        if self._executor:
            with suppress(loky.BrokenProcessPool):
                if briefed:
                    return self._executor.submit(call, parcel._replace(content=b""), *arguments)
                return self._executor.submit(_adopt_and_call, surroundings, parcel, *arguments)
        self._executor = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=_begin, initargs=(os.getpid(),), env=self.limits
        )
        return self._executor.submit(_adopt_and_call, surroundings, parcel, *arguments)

    def result(self, future: "Future[Any]") -> Any:
        try:
            value = future.result()
        except loky.BrokenProcessPool:
            self._executor = None
            return None
        self._until = time.monotonic() + _IDLE_SECONDS / 2
        return value

    def stop(self) -> None:
        if executor := self._executor:
            executor.shutdown(wait=True, kill_workers=True)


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


def _adopt_and_call(surroundings: _Surroundings, parcel: Parcel, *arguments: Any) -> Any:
    os.chdir(surroundings.folder)
    sys.path[:] = surroundings.path
    os.environ.clear()
    os.environ.update(surroundings.environment)
    return call(parcel, *arguments)
