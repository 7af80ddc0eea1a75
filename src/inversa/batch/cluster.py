"""Runs chunks on a Dask cluster. Only a call with `client=` imports this module."""

import threading
import time
import uuid
from concurrent.futures import CancelledError, Future
from contextlib import nullcontext
from typing import Any

import distributed

from ..processes.parcel import Parcel, call
from .chunk import Chunk
from .job import Outcome

# A NumPy model may reuse its arrays, so the threads of a worker take turns.
_TURN = threading.Lock()


class Cluster:
    """The workers of a `distributed.Client`, which may come and go during the run."""

    isolates = False

    def __init__(self, client: distributed.Client, parcel: Parcel, *, threaded: bool) -> None:
        self._client, self._threaded = client, threaded
        # As a task's result the job is sent to each worker once, and is not lost with the last one that holds it.
        self._parcel = client.submit(Parcel, *parcel, key=f"inversa-job-{uuid.uuid4().hex}")
        self._running: dict[str, Any] = {}
        self._workers, self._counted = 0, -float("inf")

    def workers(self) -> int:
        if time.monotonic() > self._counted + 1:
            threads = self._client.nthreads()
            self._workers = max(sum(threads.values()) if self._threaded else len(threads), 1)
            self._counted = time.monotonic()
        return self._workers

    def submit(self, chunk: Chunk) -> "Future[Outcome | None]":
        result: Future[Outcome | None] = Future()
        key = f"inversa-chunk-{uuid.uuid4().hex}"

        def finish(task: Any) -> None:
            try:
                result.set_result(task.result())
            except distributed.KilledWorker:
                result.set_result(None)
            except (Exception, CancelledError) as error:
                result.set_exception(error)
            if self._running.pop(key, None):
                distributed.Event(key, self._client).clear()

        task = self._running[key] = self._client.submit(
            _FirstAttempt(key, chunk, self._threaded), self._parcel, key=key
        )
        task.add_done_callback(finish)
        return result

    def close(self) -> None:
        running, self._running = self._running, {}
        if self._client.status == "running":
            self._client.cancel([*running.values(), self._parcel])


class _FirstAttempt:
    """A chunk's task. Dask repeats a task whose worker died, but a model that kills would take one after another."""

    def __init__(self, key: str, chunk: Chunk, threaded: bool) -> None:
        self._key, self._chunk, self._threaded = key, chunk, threaded

    def __call__(self, parcel: Parcel) -> Outcome | None:
        with nullcontext() if self._threaded else _TURN:
            attempted = distributed.Event(self._key)
            if attempted.is_set():
                return None
            attempted.set()
            return call(parcel, self._chunk)
