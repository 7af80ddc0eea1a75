"""The results of a job for some soundings, and how they become rows of the batch."""

import traceback
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array, as_slice
from ..problem.likelihood import Measurements
from ..solver.status import Status, has_answer
from ..store.schema import Columns
from .signature import STATE, Signatures

if TYPE_CHECKING:
    from .job import Job

_LONGEST_REASON = 1000
#: Soundings that ended so are tried again by the next run, since the cause may have passed or been mended.
RETRIED = (Status.MODEL_FAILED, Status.WRONG_JACOBIAN, Status.WORKER_DIED, Status.TIMED_OUT)
# These describe the mode, so they stand where one was reached, even if the sample about it is no answer.
_OF_THE_MODE = ("converged", "cost", "p_value", "dofs")
# These describe the attempt, so they always stand.
_OF_THE_ATTEMPT = ("ess", "last_state")


class Answer(NamedTuple):
    """The results of some soundings.

    Attributes:
        columns: Their values.
        errors: What the model raised for those that did not converge, by row.
        notes: Any other reasons, by row.
        u: Their modes, in the coordinates of the problem's space.
        step: A move in u of about one posterior sd from each.
        cost: Their J under the problem's whole prior, if the variable `cost` leaves some of that out.
    """

    columns: Columns
    errors: dict[int, Exception]
    notes: dict[int, str]
    u: Array | None = None
    step: Array | None = None
    cost: Array | None = None


@dataclass
class Outcome:
    """The results of a chunk, in a form that can be pickled.

    Attributes:
        reasons: Text for those whose status does not say it all, by row.
        raised: The rows for which the model gave no value at all, but raised an error or died.
        traceback: That of the first of them.
        mode: The row of one that converged, if any did, its state on the working scale, and its cost.
        worked: How many had data, and got a value from the model.
    """

    columns: Columns
    reasons: dict[int, str] = field(default_factory=dict)
    raised: list[int] = field(default_factory=list)
    traceback: str = ""
    mode: tuple[int, Array, float] | None = None
    worked: int = 0


def record(outcome: Outcome, job: "Job", rows: Array, answer: Answer, data: Measurements, strict: bool) -> None:
    """Put an answer into these rows of an outcome. With `strict`, the error of one that got no value is raised."""
    place = as_slice(rows)
    columns = {name: values[place] for name, values in outcome.columns.items()}
    for name, values in answer.columns.items():
        columns[name][:] = values
    columns["converged"][:] = columns["status"] == Status.CONVERGED
    _add_reasons(outcome, job, rows, columns, answer, data, strict)
    if "last_state" in columns and np.isnan(columns["last_state"]).all():
        columns["last_state"][:] = np.column_stack([columns[block.name] for block in job.problem.state])
    _keep_only_answers(job, columns)
    if STATE in columns and answer.u is not None:
        _add_signatures(job, columns, answer, data)
    if place is rows:
        for name, values in columns.items():
            outcome.columns[name][rows] = values


def _add_reasons(
    outcome: Outcome, job: "Job", rows: Array, columns: Columns, answer: Answer, data: Measurements, strict: bool
) -> None:
    """Add the reasons, the errors and one mode to an outcome."""
    status, converged, cost = columns["status"], columns["converged"], columns["cost"]
    outcome.worked += int(np.count_nonzero(np.isfinite(cost) & (status != Status.NO_DATA)))
    outcome.reasons.update({int(rows[i]): note[:_LONGEST_REASON] for i, note in answer.notes.items()})
    if answer.u is not None and not outcome.mode and converged.any():
        i = int(converged.argmax())
        whole = cost if answer.cost is None else answer.cost
        z = job.problem.space_for(data.roots).working(answer.u, data.offset)
        outcome.mode = int(rows[i]), z[i], float(whole[i])
    for i, failure in sorted(answer.errors.items()):
        outcome.reasons[int(rows[i])] = f"{describe(failure)} {answer.notes.get(i, '')}".strip()[:_LONGEST_REASON]
        if status[i] == Status.MODEL_FAILED and np.isnan(cost[i]):
            if strict:
                raise failure
            outcome.raised.append(int(rows[i]))
            outcome.traceback = outcome.traceback or "".join(traceback.format_exception(failure))
    for i in np.flatnonzero(status == Status.MODEL_FAILED).tolist() if data.inputs else ():
        reason = outcome.reasons.get(int(rows[i]), Status.MODEL_FAILED.explanation)
        outcome.reasons[int(rows[i])] = data.missing_inputs(i) + reason


def _keep_only_answers(job: "Job", columns: Columns) -> None:
    """Make the numbers of soundings without an answer NaN, and their flags false. Counts stay."""
    if (unanswered := ~answered(columns)).any():
        without_mode = unanswered & ~columns["converged"]
        for name, column in job.columns.items():
            if column.dtype in (float, bool) and name not in _OF_THE_ATTEMPT:
                columns[name][without_mode if name in _OF_THE_MODE else unanswered] = column.fill


def _add_signatures(job: "Job", columns: Columns, answer: Answer, data: Measurements) -> None:
    """Record signatures. A sounding that an exception left without an answer gets none, so it is tried again."""
    assert answer.u is not None
    done = answered(columns)
    settled = ~np.isin(columns["status"], (Status.NO_DATA, *RETRIED))
    settled[list(answer.errors)] = False
    if not len(rows := np.flatnonzero(done | settled)):
        return
    some = slice(None) if len(rows) == len(done) else rows
    step = None if answer.step is None else np.where(done[some, None], answer.step[some], 0.0)
    signatures = Signatures(job.problem, job.layout, data.take(some), {name: v[some] for name, v in columns.items()})
    for name, values in signatures.record(answer.u[some], step).items():
        columns[name][some] = values


def answered(columns: Columns) -> Array:
    """Which of the soundings with these variables have an answer."""
    return has_answer(columns["status"], columns.get("reliable"))


def describe(error: BaseException) -> str:
    """An error as a sounding's reason, in text that any file can hold."""
    return f"{type(error).__name__}: {error}"[:_LONGEST_REASON].encode(errors="replace").decode()
