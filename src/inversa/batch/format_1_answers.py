"""Compares today's model with the answers in a store of format 1. It runs in the workers, so it stays light."""

import numpy as np

from ..arrays import Array, signed_root
from ..model.agreement import PLAIN, Discrepancy, discrepancy
from ..problem.chunk import Chunk, prepare
from ..solver.solve import solve
from ..store.schema import Columns
from .job import Job
from .signature import PROJECTIONS, SIGNATURE, STATE, Signatures


def holds_modes(job: Job) -> bool:
    """Whether the stored values are the whole mode. They are not for a posterior's mean, or without the parameters."""
    return "reliable" not in job.columns and not job.problem.parameters


@np.errstate(all="ignore")
def compare_answers(job: Job, chunk: Chunk, stored: Columns) -> tuple[Discrepancy, Columns]:
    """How today's model differs from the stored results, and its signatures."""
    found = Discrepancy.filled(chunk.size, np.inf)
    record = {name: job.columns[name].blank(chunk.size) for name in (STATE, SIGNATURE)}
    rows, data, starts, _ = prepare(job.problem, chunk)
    if not len(rows):
        return found, record
    stored = {name: values[rows] for name, values in stored.items()}
    signatures, space, n = Signatures(job.problem, job.layout, data, stored), job.problem.space, job.problem.state.size
    values, sd = (np.column_stack([stored[block.name + suffix] for block in job.layout]) for suffix in ("", "_sd"))

    # The stored values are the mode, or a start that is near it.
    x = space.state(starts, data.offset)
    x[:, :n] = values[:, :n]
    z, recorded, moved = space.to_working(x), signed_root(stored["cost"])[:, None], 0.0
    if not holds_modes(job):
        sampled = "gaussian_ok" in stored
        starts = starts if sampled else space.nearest_inside(space.coordinates(z, data.offset), data.offset)
        z = signatures.objective.working(solve(signatures.objective, starts).point.u)
        # The mean of a posterior that passed as Gaussian lies within one sd of the mode. Another may lie anywhere.
        weight = PLAIN * stored["gaussian_ok"] if sampled else 1.0
        moved = weight * np.nan_to_num(np.abs(space.natural(z) - x)[:, :n] / sd[:, :n]).max(axis=1)
    elif job.problem.derive:
        recorded = np.hstack([recorded, signatures.of_derived(values[:, n:], slice(None))])

    def evaluate(some: Array) -> Array:
        signature = record[SIGNATURE][rows[some]] = signatures.at(z, some)
        return np.delete(signature, PROJECTIONS, axis=1)[:, : recorded.shape[1]]

    change, found.scatter[rows] = discrepancy(recorded, evaluate, signatures.magnitude())
    found.change[rows], record[STATE][rows] = np.maximum(change, moved), z
    return found, record
