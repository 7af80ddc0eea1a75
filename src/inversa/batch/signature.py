"""What a store keeps of the model's answer for each sounding, so that a later run can tell whether it has changed.

One call of the model is made near the mode: not at it, where a change of slope alone would not show. Its signature is
the root of the cost, a random projection (Johnson-Lindenstrauss) of the whitened residual, and one of each derived
quantity. All are in sds, so a change in them is about as large as the change in the sounding's result.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, signed_root
from ..model.agreement import Discrepancy, discrepancy
from ..model.derived import derived_values
from ..model.evaluator import evaluator_for
from ..problem.chunk import Chunk
from ..problem.layout import Layout
from ..problem.likelihood import Measurements
from ..problem.problem import Problem
from ..solver.objective import Objective
from ..store.schema import CHECK, Column, Columns

if TYPE_CHECKING:
    from .job import Job

STATE, SIGNATURE = f"{CHECK}state", f"{CHECK}signature"
# Three projections all miss a change of a tenth of an sd about once in a million times.
_DIRECTIONS = np.sqrt([2.0, 3.0, 5.0])
#: Their columns in a signature.
PROJECTIONS = slice(1, 1 + len(_DIRECTIONS))
# The share of a posterior sd by which the state is moved from the mode.
_OFF_MODE = 0.3


def signature_columns(problem: Problem) -> dict[str, Column]:
    """The variables that hold it."""
    width = 1 + len(_DIRECTIONS) + len(problem.derive)
    return {
        STATE: Column(float, {"unknown": problem.unknowns.size}, {"long_name": "state on the working scale"}),
        SIGNATURE: Column(float, {"figure": width}, {"long_name": "signature of the model's answer at the state"}),
    }


def derived_names(problem: Problem) -> list[str]:
    """The variables of a batch that a signature needs, for their scale."""
    return [name + suffix for name in problem.derive for suffix in ("", "_sd")]


class Signatures:
    """The signatures of some soundings under today's model.

    Args:
        problem: Their problem.
        layout: Its blocks and derived quantities.
        data: Their measurements.
        results: Their `derived_names`.
    """

    def __init__(self, problem: Problem, layout: Layout, data: Measurements, results: Columns) -> None:
        self.objective = Objective(problem, data, evaluator_for(problem, data, workers=1))
        self._layout, self._results = layout, results

    def record(self, u: Array, step: Array | None) -> Columns:
        """The columns for soundings with the modes u, and a step of about one posterior sd from each."""
        objective, rows = self.objective, np.arange(len(u))
        moved = u if step is None else u + np.nan_to_num(_OFF_MODE * step).clip(-1, 1)
        z = objective.working(objective.space.nearest_inside(moved, objective.data.offset))
        signature = self.at(z, rows)
        if (failed := np.flatnonzero(np.isnan(signature[:, 0]))).size:
            z[failed] = objective.working(u)[failed]
            signature[failed] = self.at(z, failed)
        return {STATE: z, SIGNATURE: signature}

    def compare(self, z: Array, recorded: Array) -> Discrepancy:
        """How today's signatures at z differ from recorded ones, or from their leading columns."""
        return discrepancy(recorded, lambda rows: self.at(z, rows)[:, : recorded.shape[1]], self.magnitude())

    def magnitude(self) -> Array:
        """(k, 1) the size of each measurement in sds, to which the model's rounding is proportional."""
        data = self.objective.data
        return np.linalg.norm(data.y / data.scale, axis=1, keepdims=True)

    @np.errstate(all="ignore")
    def at(self, z: Array, rows: Array) -> Array:
        """The signatures of some of the soundings, each at its row of z. They are NaN where the model fails."""
        objective, z = self.objective if len(rows) == len(z) else self.objective.take(rows), z[rows]
        space, data = objective.space, objective.data
        fit = objective.likelihood.fit(objective.outputs_at(z), data)
        cost = fit.misfit + space.penalty(space.coordinates(z, data.offset))
        # The root of the cost changes by no more than the whitened prediction does.
        parts = [signed_root(cost)[:, None], _projected(fit.residual)]
        if objective.problem.derive:
            values = derived_values(objective.problem, self._layout, space.natural(z), data.inputs)
            parts.append(self.of_derived(values, rows))
        return np.where(np.isfinite(parts[0]), np.hstack(parts), np.nan)

    @np.errstate(all="ignore")
    def of_derived(self, values: Array, rows: Any) -> Array:
        """The signature's columns for the derived quantities: one projection of each, in units of its sd."""
        parts, first = [], self.objective.problem.state.size
        for name in self.objective.problem.derive:
            span = self._layout[name].span
            size, sd = (self._results[key][rows].reshape(len(values), -1) for key in (name, f"{name}_sd"))
            own = values[:, span.start - first : span.stop - first]
            # A quantity that does not depend on the state has no sd.
            scaled = own / (sd + 1e-9 * np.abs(size))
            projection = _projected(np.where(np.isfinite(scaled), scaled, 0.0))[:, :1]
            parts.append(np.where(np.isnan(own).all(axis=1, keepdims=True), np.nan, projection))
        return np.hstack(parts)


def compare_signatures(job: "Job", chunk: Chunk, stored: Columns) -> Discrepancy:
    """In a worker: how today's model differs from stored signatures.

    The change is infinite where the model now fails, and NaN where the record lacks what it now gives.
    """
    found = Discrepancy.filled(chunk.size, np.nan)
    for same_prior, usable, data, *_ in job.steps(chunk, {}):
        recorded = np.flatnonzero(np.isfinite(stored[STATE][usable, 0]))
        if len(rows := usable[recorded]):
            own = {name: values[rows] for name, values in stored.items()}
            signatures = Signatures(same_prior.problem, job.layout, data.take(recorded), own)
            change, found.scatter[rows] = signatures.compare(own[STATE], own[SIGNATURE])
            found.change[rows] = np.where(np.isinf(change) & np.isnan(own[SIGNATURE]).any(axis=1), np.nan, change)
    return found


def _projected(values: Array) -> Array:
    return values @ _directions(values.shape[1])


@cache
def _directions(size: int) -> Array:
    """(size, 3) fixed directions. They are chirps, which no release of NumPy's generators can change."""
    phase = np.outer(np.arange(1.0, size + 1) ** 2, _DIRECTIONS) % 1
    return np.sqrt(2) * np.cos(2 * np.pi * phase)
