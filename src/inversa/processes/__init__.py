"""Runs a user's code in other processes, as it is in this one."""

import gc
import importlib
import multiprocessing

#: Why a model can behave otherwise in a worker, and what to do about it.
SET_UP = (
    "A worker imports libraries afresh, without what was loaded or set in them here. Do that inside the model's "
    "function, or run it in this process: workers=0 in a batch, workers=1 in a Model."
)


class WorkerDiedError(RuntimeError):
    """The model ended the process that it ran in."""


def import_for_good(module: str) -> None:
    """Import a module in a process of inversa's own, and exempt all that now exists from garbage collection.

    Imports make a million objects that last, which Python would otherwise search again and again.
    """
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def can_start_workers() -> bool:
    """Whether this process may have children. The workers of Dask and of `multiprocessing` may not."""
    return not multiprocessing.current_process().daemon
