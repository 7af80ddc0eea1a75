"""Whether a store holds this run, and what is left to do in it.

It does if it was given the same data and options, and if today's model gives its signatures again.
"""

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..display import counted, listed
from ..errors import StoreMismatchError
from ..model.agreement import PLAIN, Discrepancy, changed
from ..solver.status import Status
from ..store.batches import BatchStore
from ..store.fingerprint import Digest, fingerprint
from ..store.schema import Columns, Schema
from .dispatch import Done
from .job import Job
from .outcome import RETRIED
from .scheduler import spread
from .signature import SIGNATURE, STATE, compare_signatures, derived_names
from .soundings import Soundings

if TYPE_CHECKING:
    from .run import Run

# If the model now fails for up to this share of the answered soundings, they are done again. If for more, it is
# likelier that the model is out of order, and their answers must not be lost.
_MOST_UNCONFIRMED = 0.1
# A noisy model that rounds may differ slightly for this many soundings and yet agree with itself. They are done again.
_MOST_SLIGHT = 8
_ROWS_AT_ONCE = 4096


class OtherRunError(StoreMismatchError):
    """A store holds a run that differs from this one.

    Attributes:
        difference: In what, as it follows "differs from this one in its".
    """

    def __init__(self, path: Any, difference: str) -> None:
        super().__init__(
            f"The store {path} was made by a run that differs from this one in its {difference}, so it is left as it "
            "is. Give another `store`, or delete this one to start again."
        )
        self.path, self.difference = path, difference

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.difference)


def digests(job: Job, soundings: Soundings, schema: Schema) -> dict[str, str]:
    """A digest of each thing that a run is given as data. It takes one pass through the soundings."""
    derived = [(block.name, block.shape, block.units) for block in job.layout if block.name in job.problem.derive]
    return fingerprint(job.problem) | {
        "data": soundings.digest(),
        "options": Digest([job.name, schema.attrs["options"], job.keep]).text(),
        "derived": Digest(derived).text(),
    }


def left_to_do(run: "Run", store: BatchStore, recheck: int | None) -> Array:
    """The numbers of the soundings that a store lacks, once `recheck` of its answers, or all, have been checked."""
    assert store.earlier
    stored, own = (json.loads(attrs["fingerprint"]) for attrs in (store.earlier, run.schema.attrs))
    if differing := [name for name, digest in own.items() if stored.get(name) != digest]:
        raise OtherRunError(store.path, listed(differing).replace("derived", "model's derived quantities"))
    status, answered = run.statuses()
    # Those that stopped short of an answer are done again if the model has changed for them.
    unanswered = ~answered & ~np.isin(status, (Status.PENDING, Status.NO_DATA, Status.BAD_INPUT, *RETRIED))
    chosen = np.flatnonzero(answered) if recheck is None else spread(np.flatnonzero(answered), recheck)[:recheck]
    names = [STATE, SIGNATURE, *derived_names(run.job.problem)]
    found = Discrepancy.filled(len(status), 0.0)
    checked = np.union1d(chosen, np.flatnonzero(unanswered))
    for rows, value in compare_in_workers(run, store, compare_signatures, checked, names):
        found.change[rows], found.scatter[rows] = (np.inf, np.nan) if isinstance(value, Status) else value
    differs = changed(found)
    if np.count_nonzero(slight := differs & (found.change < PLAIN)) <= _MOST_SLIGHT:
        found.change[slight] = np.nan
    again = rows_to_redo(run, store, found, answered, differs)
    reopen(run.job, store, np.flatnonzero(again))
    return np.flatnonzero(again | (np.isin(status, (Status.PENDING, *RETRIED)) & ~answered))


def compare_in_workers(
    run: "Run", store: BatchStore, compare: Callable[..., Any], rows: Array, names: list[str]
) -> Iterator[Done]:
    """Run `compare(job, chunk, variables)` on groups of these soundings, with the stored variables of these names."""

    def stored(rows: Array) -> tuple[Columns]:
        return ({name: store.read(name, rows) for name in names},)

    return run.map(compare, rows, stored, title="checking the store")


def rows_to_redo(
    run: "Run", store: BatchStore, found: Discrepancy, answered: Array, differs: Array, part: str = ""
) -> Array:
    """A mask of the soundings to do again. `OtherRunError` is raised if the model has changed for answered ones.

    `part` names what else may have changed, for the message.
    """
    if (other := np.flatnonzero(differs & answered & np.isfinite(found.change))).size:
        raise OtherRunError(store.path, f"model{part}, which gives other values for {_named(run.schema, other)}")
    failing = np.flatnonzero(answered & np.isinf(found.change))
    if len(failing) > _MOST_UNCONFIRMED * np.count_nonzero(answered):
        raise OtherRunError(store.path, f"model, which now fails for {_named(run.schema, failing)}")
    return differs | np.isnan(found.change)


def _named(schema: Schema, rows: Array) -> str:
    first = schema.name_of(int(rows[0]))
    return first if len(rows) == 1 else f"{first} and {counted(len(rows) - 1, 'other')}"


def reopen(job: Job, store: BatchStore, rows: Array) -> None:
    """Make finished soundings pending, with no values. The status goes first, so that a kill leaves none half done."""
    if len(rows):
        store.write(rows, {"status": np.zeros(len(rows), np.int8)})
        store.flush()
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[first : first + _ROWS_AT_ONCE]
        store.write(part, job.blank(len(part), Status.PENDING).columns)
        store.flush(when_due=True)
    store.flush()
