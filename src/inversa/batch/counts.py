"""Counts how the soundings ended, for the summary and the warnings."""

import warnings
from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..display import counted, listed
from ..errors import ConvergenceWarning, ReliabilityWarning
from ..solver.status import Status, has_answer
from .reader import FlatBatch

_MOST_NAMED = 3


def summary_of(batch: FlatBatch, name_of: Callable[[int], str]) -> str:
    """`1,000 soundings: 998 CONVERGED, 2 MODEL_FAILED. 1 poor fit (sounding 17).`"""

    def names(rows: Array) -> str:
        return listed([name_of(row) for row in rows[:_MOST_NAMED].tolist()], total=len(rows))

    status = batch.values("status")
    parts = ", ".join(f"{count:,} {Status(code).name}" for code, count in enumerate(np.bincount(status)) if count)
    text = f"{counted(batch.size, 'sounding')}{': ' if parts else ''}{parts}."
    if batch.sampled:
        adequate, reliable = (np.count_nonzero(batch.values(name)) for name in ("gaussian_ok", "reliable"))
        text += f" The Gaussian answer is adequate for {adequate:,}, and {reliable:,} are reliable."
    if len(poor := np.flatnonzero(batch.values("poor_fit"))):
        text += f" {counted(len(poor), 'poor fit')} ({names(poor)})."
    if len(late := np.flatnonzero(status == Status.TIMED_OUT)):
        text += f" The time ran out for {names(late)}."
    return text


def warn_of_failures(batch: FlatBatch, summary: str, stacklevel: int) -> None:
    """One warning if not all converged, and one if not all are reliable."""
    if not has_answer(batch.values("status")).all():
        warnings.warn(f"Not all converged: see `status` and `reason`. {summary}", ConvergenceWarning, stacklevel + 1)
    if batch.sampled and not batch.values("reliable").all():
        warnings.warn(f"Not all are `reliable`: see `reason`. {summary}", ReliabilityWarning, stacklevel + 1)
