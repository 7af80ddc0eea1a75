"""Runs calls of the model in worker processes."""

import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np

from ..arrays import Array
from ..errors import InputError
from .binding import Binding
from .calls import Expected, Failures


class WorkerDiedError(RuntimeError):
    """The model ended the process that it ran in."""


def run_in_workers(
    workers: int,
    call: Callable[..., Any],
    binding: Binding,
    expected: Expected,
    parts: list[tuple[Array, dict[str, Array]]],
) -> Iterator[tuple[Array, Failures] | None]:
    """The result of `call` on each part, a pair of states and inputs. It is None for a part lost with a worker."""
    import loky

    try:
        task = cloudpickle.dumps((call, binding, expected))
    except Exception as error:
        raise InputError(f"With `workers`, the model must travel by cloudpickle, and it does not: {error}.") from error
    threads = str(max(loky.cpu_count() // workers, 1))
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
    pool = loky.get_reusable_executor(workers, timeout=60, env=limits)
    futures = []
    try:
        for part in parts:
            try:
                futures.append(pool.submit(_run, task, *part))
            except loky.BrokenProcessPool:
                break
        lost = [isinstance(future.exception(), loky.BrokenProcessPool) for future in futures]
    except KeyboardInterrupt:
        pool.shutdown(wait=True, kill_workers=True)
        raise
    yield from (None if gone else future.result() for future, gone in zip(futures, lost, strict=True))
    yield from [None] * (len(parts) - len(futures))


_load = lru_cache(maxsize=4)(cloudpickle.loads)


def _run(task: bytes, x: Array, inputs: dict[str, Array]) -> tuple[Array, Failures]:
    call, binding, expected = _load(task)
    with np.errstate(all="ignore"):
        values, failures = call(binding, x, inputs, expected)
    return values, {row: _portable(error) for row, error in failures.items()}


def _portable(error: Exception) -> Exception:
    """An exception that is sure to unpickle, with the traceback as a note."""
    portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_exception(error)))
    return portable
