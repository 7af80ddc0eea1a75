"""What is computed for a chunk of soundings, in whichever process. Worker processes import this, so it stays light."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from ..model.evaluator import evaluator_for
from ..problem.binding import row_of, rows_of
from ..problem.chunk import ROOTS, Chunk, prepare
from ..problem.layout import Layout
from ..problem.likelihood import Measurements
from ..problem.own_covariance import stacked_priors, with_covariances
from ..problem.problem import Problem
from ..solver.objective import Objective
from ..solver.status import Status
from ..store.schema import Column, Columns
from .columns import fixed_columns
from .kept import always_kept, optional_columns
from .outcome import Answer, Outcome, record
from .signature import signature_columns

if TYPE_CHECKING:
    from .run import Run


class Job(ABC):
    """What to do for each sounding.

    Attributes:
        layout: The blocks and derived quantities.
        channels: The labels and units of the measurement.
        keep: The optional variables that were asked for.
        options: All else that the results depend on.
        columns: The variables that it gives.
        step: How many soundings are solved together.
        least: The fewest that are worth sending out together.
        most_in_threads: The most soundings of a compiled model that threads serve better than processes.
        needs_workers: Whether what is left to do is worth starting workers for.
        shared: Variables of the dataset that do not lie along the soundings. `prepare` may set them.
        attrs: Further attributes of the dataset, likewise.
    """

    name: str
    title = "retrieving"
    step = least = 1
    most_in_threads = np.inf
    needs_workers = True

    def __init__(self, problem: Problem, layout: Layout, channels: int, keep: Any, options: dict[str, Any]) -> None:
        self.problem, self.layout, self.options = problem, layout, options
        self.channels = problem.noise.block(channels)
        optional = self.optional_columns()
        asked = [keep] if isinstance(keep, str) else list(keep or ())
        if unknown := [repr(name) for name in asked if name not in optional]:
            raise InputError(f"`keep` has {listed(unknown)}, but it can only have {listed(list(optional), 20)}.")
        self.keep = [name for name in optional if name in (*asked, *always_kept(problem))]
        fixed = self.fixed_columns()
        kept = [pair for name in self.keep for pair in optional[name].items() if pair not in fixed]
        self.named_columns = [*fixed, *kept]
        self.columns = dict(self.named_columns)
        self.shared: dict[str, Any] = {}
        self.attrs: dict[str, Any] = {}

    def keep_signatures(self) -> None:
        """Also record for each sounding what a later run needs to check the model, at one more call."""
        self.columns |= signature_columns(self.problem)

    def shared_labels(self) -> tuple[list[str], dict[str, Any]]:
        """The names that `shared` will have, and its coordinates."""
        return [], {}

    def prepare(self, run: "Run") -> None:  # noqa: B027
        """Work out what all soundings need, in the calling process. The workers get the job as this leaves it."""

    def arguments(self, rows: Array) -> dict[tuple[str, str], Array]:
        """More values for the chunk of these soundings, from the calling process.

        `answer` gets those with a key `("job", name)` by keyword.
        """
        return {}

    @abstractmethod
    def answer(self, data: Measurements, starts: Array) -> Answer:
        """Solve up to `step` usable soundings."""

    def fixed_columns(self) -> list[tuple[str, Column]]:
        """The variables that every batch has."""
        return fixed_columns(self.layout)

    def optional_columns(self) -> dict[str, dict[str, Column]]:
        """The variables that each name in `keep` adds."""
        return optional_columns(self.problem, self.layout, self.channels)

    def objective(self, data: Measurements) -> Objective:
        """The cost of some soundings. The batch has the cores, so `Model.workers` yields."""
        return Objective(self.problem, data, evaluator_for(self.problem, data, workers=1))

    def blank(self, count: int, status: Status) -> Outcome:
        """Soundings with this status and no values."""
        columns = {name: column.blank(count) for name, column in self.columns.items()}
        columns["status"][:] = status
        return Outcome(columns)

    def run(self, chunk: Chunk, *, strict: bool = False) -> Outcome:
        """Work through a chunk. With `strict`, the error of a sounding that got no value is raised."""
        outcome = self.blank(chunk.size, Status.BAD_INPUT)
        for job, rows, data, starts, given in self.steps(chunk, outcome.reasons):
            job._fill(outcome, rows, data, starts, given, strict)
        return outcome

    def steps(
        self, chunk: Chunk, faults: dict[int, str]
    ) -> Iterator[tuple["Job", Array, Measurements, Array, Columns]]:
        """A chunk's usable soundings in steps, and what is wrong with the others in `faults`, by place.

        Each step is the job with their prior, their places, their data, their starts, and their `arguments`.
        """
        for job, places, same in self._by_prior(chunk, faults):
            for first in range(0, same.size, self.step):
                part = same.part(same.start + first, min(same.start + first + self.step, same.stop))
                rows, data, starts, found = prepare(job.problem, part)
                faults.update({int(places[first + row]): fault for row, fault in found.items()})
                if len(rows):
                    yield job, places[first + rows], data, starts, rows_of(part.named("job"), rows)

    def _by_prior(self, chunk: Chunk, faults: dict[int, str]) -> Iterator[tuple["Job", Array, Chunk]]:
        """Soundings whose priors let them be solved together, each time with a copy of the job that has their prior."""
        if not (given := chunk.named("prior_cov")):
            yield self, np.arange(chunk.size), chunk
            return
        alone = np.ones(chunk.size, bool)
        for problem, stacked, roots in stacked_priors(self.problem, given) if self.step > 1 else ():
            part, alone[stacked] = chunk.take(stacked), False
            yield self.with_problem(problem), stacked, part._replace(values=part.values | {ROOTS: roots})
        groups: dict[bytes, list[int]] = {}
        for i in np.flatnonzero(alone).tolist():
            groups.setdefault(b"".join(cov.tobytes() for cov in row_of(given, i).values()), []).append(i)
        for places in groups.values():
            try:
                job = self.with_problem(with_covariances(self.problem, row_of(given, places[0])))
            except InputError as error:
                faults.update(dict.fromkeys(places, str(error)))
            else:
                yield job, np.array(places), chunk.take(np.array(places))

    def with_problem(self, problem: Problem) -> Self:
        """A copy for soundings with another prior."""
        job = copy.copy(self)
        job.problem = problem
        return job

    def _fill(
        self, outcome: Outcome, rows: Array, data: Measurements, starts: Array, given: Columns, strict: bool
    ) -> None:
        """Solve one step into the outcome. If that raises, bisection finds the sounding at fault."""
        try:
            with np.errstate(all="ignore"):
                answer = self.answer(data, starts, **given)
        except Exception as error:
            # Such as a result of the wrong shape. A compiled model is the same for all soundings, so all would have it.
            if self.problem.forward.backend == "jax" or isinstance(error, MemoryError):
                raise
            if len(rows) > 1:
                for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                    self._fill(outcome, rows[half], data.take(half), starts[half], rows_of(given, half), strict)
                return
            answer = Answer({"status": np.array([Status.MODEL_FAILED])}, {0: error}, {})
        record(outcome, self, rows, answer, data, strict)
