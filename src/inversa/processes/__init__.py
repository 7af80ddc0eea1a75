"""Runs a user's code in other processes, as it is in this one."""

import multiprocessing


class WorkerDiedError(RuntimeError):
    """The model ended the process that it ran in."""


def can_start_workers() -> bool:
    """Whether this process may have children. The workers of Dask and of `multiprocessing` may not."""
    return not multiprocessing.current_process().daemon
