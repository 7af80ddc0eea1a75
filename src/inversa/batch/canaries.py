"""Stops a batch early if the model fails for every sounding, or is not the same in the workers as here."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import signed_root
from ..errors import InputError
from ..model.agreement import differs_plainly
from ..processes import SET_UP, WorkerDiedError
from ..solver.status import Status
from .dispatch import Done
from .outcome import Outcome, describe
from .scheduler import Scheduler
from .signature import Signatures

if TYPE_CHECKING:
    from .run import Run

# The soundings in a round of canaries, the most rounds, and the seconds after which no further round is begun.
_CANARIES, _MOST_ROUNDS, _PATIENCE_SECONDS = 24, 4, 1.0


def stop_if_all_fail(run: "Run", scheduler: Scheduler, batches: Iterator[list[Done]]) -> Iterator[list[Done]]:
    """Yield the outcomes, but raise the model's error if it fails for the first soundings and for a sample of the rest.

    That sample is the canaries. Failures are held back until some sounding works, so that a mistake in the model
    leaves no store behind.
    """
    held: list[Done] = []
    canaries: set[int] | None = None
    failures, began = 0, math.inf
    for finished in batches:
        held += finished
        if any(_returned(done.value) for done in finished):
            yield held
            yield from batches
            return
        failures += sum(len(done.value.raised) for done in finished)
        if canaries is not None:
            canaries -= {int(done.rows[0]) for done in finished}
        if failures and not canaries:
            rounds = 1 if time.monotonic() > began + _PATIENCE_SECONDS else _MOST_ROUNDS
            if canaries is not None and failures >= rounds * _CANARIES:
                break
            began = min(began, time.monotonic())
            canaries = set(scheduler.bring_forward(_CANARIES))
        if not failures:
            yield held
            held = []
        yield []
    if failures:
        _raise_error(run, min((done for done in held if done.value.raised), key=lambda done: done.rows[0]))


def _returned(outcome: Outcome) -> bool:
    """Whether the model returned for some sounding, if only with NaN."""
    tried = ~np.isin(outcome.columns["status"], (Status.BAD_INPUT, Status.NO_DATA, Status.TIMED_OUT))
    return int(tried.sum()) > len(outcome.raised)


def _raise_error(run: "Run", done: Done) -> None:
    rows, outcome = done
    row = int(rows[outcome.raised[0]])
    note = f"This came from sounding {row}, and every other that was tried failed too, so the batch was stopped."
    if not outcome.traceback:
        raise WorkerDiedError(f"{Status.WORKER_DIED.explanation} {note}")
    # Once more in this process, for the error itself and a traceback that a debugger can enter.
    try:
        run.job.run(run.chunk(np.array([row])), strict=True)
    except Exception as error:
        if not outcome.reasons[outcome.raised[0]].startswith(describe(error).strip()):
            error.add_note(f"In its worker, it was:\n{outcome.traceback}")
        error.add_note(note)
        raise
    raise RuntimeError(f"The model fails in its workers, though not here. {SET_UP} {note}\n{outcome.traceback}")


def check_workers_agree(run: "Run", batches: Iterator[list[Done]]) -> Iterator[list[Done]]:
    """Yield the outcomes. If workers imported code afresh, first check one of their costs in this process."""
    for finished in batches:
        if run.executor.imports_code and (done := next((done for done in finished if done.value.mode), None)):
            _require_same_cost(run, done)
            yield finished
            yield from batches
            return
        yield finished


def _require_same_cost(run: "Run", done: Done) -> None:
    place, z, cost = done.value.mode
    job, _, data, *_ = next(run.job.steps(run.chunk(done.rows[place : place + 1]), {}))
    results = {name: values[place : place + 1] for name, values in done.value.columns.items()}
    found = Signatures(job.problem, job.layout, data, results).compare(z[None], signed_root(np.array([[cost]])))
    if differs_plainly(found):
        name = run.schema.name_of(int(done.rows[place]))
        raise InputError(f"The model gives other values in a worker than here, for {name}. {SET_UP}")
