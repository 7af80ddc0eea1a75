"""The calling process's part of a joint fit: the search, its checkpoints, and the variables of the whole batch."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...arrays import Array, rows_at
from ...errors import UndefinedError
from ...gaussian.dataset import coordinates, variables
from ...limits import require_memory
from ...linked.arrowhead import Marginals
from ...linked.bias import estimate_bias
from ...linked.prior import CoupledPrior
from ...linked.reduction import Terms
from ...linked.search import JointMode, Search
from ...problem.layout import Layout
from ...solver.status import Status
from ...store.fingerprint import Digest
from ...store.schema import Columns
from ..resume import reopen
from ..retrieval import RetrievalJob
from ..run import Run
from .bias import bias_names, bias_variables, excess_pass
from .job import JointJob
from .passes import Passes, PassProgress

# A large batch finds its shared unknowns roughly on this share of its soundings, in a few runs from all over it.
_PILOT_SHARE, _LEAST_PILOT, _PILOT_RUNS = 1 / 40, 64, 4
# The state of the search is stored this often, unless that would take over a twentieth of the time.
_CHECKPOINT_SECONDS, _CHECKPOINT_SHARE = 2.0, 0.05
# A store's finished soundings stand if the joint mode has moved by less than this many sds.
_UNMOVED = 0.02
_OF_THE_BATCH = ("log_evidence", "joint_cost", "shared_cov", "link_correlation")
_SHARED_PAIR = ("shared_element", "shared_element_2")


class JointFit:
    """The joint mode of a batch, from the prior of its coupled unknowns and their start."""

    progress: PassProgress
    passes: Passes
    mode: JointMode
    marginals: Marginals

    def __init__(self, prior: CoupledPrior, start: Array) -> None:
        self.prior, self.start = prior, start
        self._coupled = Layout(prior.partition.linked.blocks + prior.partition.shared.blocks)

    def options(self) -> dict[str, Any]:
        """What is shared and linked, for the dataset and for the fingerprint of its store."""
        chain, shared = self.prior.chain, {"shared": list(self.prior.partition.shared.layout.blocks)}
        return shared | {"linked": chain.description, "links": Digest(chain.numbers).text()} if chain else shared

    def solve(self, job: JointJob, run: Run) -> dict[str, xr.Variable]:
        """Find the mode, and return the variables that do not lie along the soundings."""
        self._require_memory(run.soundings.count)
        with PassProgress(run) as self.progress:
            self._find_mode(job, run)
            with np.errstate(all="ignore"):
                self.marginals = self.mode.precision.marginals()
                found = self.examine(run) | self._whole_batch()
        return {name: xr.Variable(*parts) for name, parts in found.items()}

    def _find_mode(self, job: JointJob, run: Run) -> None:
        saved, checkpoint = run.saved, _Checkpoint(run)
        start = saved["coupled"] if saved else self._pilot(job, run)
        self.passes = Passes(run, np.arange(run.soundings.count), self.progress)
        self.passes.watch = partial(checkpoint, start)
        search = Search(self.prior, self.passes, job.settings, lambda point: checkpoint(point.u, point.terms))
        self.mode = mode = search.run(start, saved.get("local"))
        if mode.status == Status.NO_DATA:
            self._raise_model_error(job, run)
        else:
            self._mark_statuses()
            same = np.array_equal(saved.get("finished", ()), mode.statuses)
            if not (same and mode.precision.quadratic(mode.coupled - start) < _UNMOVED**2):
                _reopen_all(job, run)
            checkpoint.save(mode.coupled, mode.local, mode.statuses, finished=mode.statuses)

    def _require_memory(self, count: int) -> None:
        partition = self.prior.partition
        local, c, s = partition.local.size, partition.linked.size, partition.shared.size
        what = f"Solving {count:,} soundings together, with {c:,} linked and {s:,} shared unknowns,"
        numbers = c * (16 * c + 6 * s) + local * (4 + c + s)
        require_memory(count * numbers, what, "Share or link fewer unknowns, or split the batch.")

    def labels(self) -> tuple[list[str], dict[str, Any]]:
        """The names of the variables of the whole batch, and their coordinates."""
        layout = self.prior.partition.shared.layout
        names = [*_OF_THE_BATCH, *(block.name + suffix for block in layout for suffix in ("", "_sd"))]
        pairs = dict.fromkeys(_SHARED_PAIR, layout.elements) if layout.size else {}
        return names + bias_names(self._coupled), coordinates(self._coupled) | pairs

    def examine(self, run: Run) -> dict[str, Any]:
        """Find out how far the mode can be trusted, and return the variables that say so."""
        bias = estimate_bias(self.prior, self.mode, self.marginals, partial(excess_pass, self.passes))
        return bias_variables(self._coupled, bias)

    def pilot_rows(self, count: int) -> Array | None:
        """A few runs of soundings from all over a large batch without links, which give its shared unknowns roughly."""
        if self.prior.chain or count < 8 * _LEAST_PILOT:
            return None
        length = int(max(count * _PILOT_SHARE, _LEAST_PILOT)) // _PILOT_RUNS
        return (np.linspace(0, count - length, _PILOT_RUNS).astype(int)[:, None] + np.arange(length)).ravel()

    def _pilot(self, job: JointJob, run: Run) -> Array:
        """A start from the `pilot_rows`, which saves passes over the whole batch."""
        if (rows := self.pilot_rows(run.soundings.count)) is not None:
            rough = job.settings._replace(tolerance=0.1, max_iterations=min(job.settings.max_iterations, 50))
            with suppress(UndefinedError):
                mode = Search(self.prior, Passes(run, rows, self.progress), rough).run(self.start)
                if mode.status == Status.CONVERGED:
                    return mode.coupled
        return self.start

    def _raise_model_error(self, job: JointJob, run: Run) -> None:
        """With no sounding to fit, raise what the model raised, if it did."""
        for row in sorted(self.passes.reasons)[:1]:
            plain = RetrievalJob(job.problem, job.layout, job.channels.size, (), job.settings._asdict())
            plain.run(run.chunk(np.array([row])), strict=True)

    def _mark_statuses(self) -> None:
        """Pass a failed search on to its soundings, or else mark the empty ones of each series that has others."""
        statuses = self.mode.statuses
        if self.mode.status != Status.CONVERGED:
            statuses[statuses == Status.CONVERGED] = self.mode.status
        elif chain := self.prior.chain:
            series = (np.cumsum(chain.first) - 1)[chain.node]
            measured = np.bincount(series, statuses == Status.CONVERGED) > 0
            statuses[(statuses == Status.NO_DATA) & measured[series]] = Status.FILLED

    def _whole_batch(self) -> dict[str, Any]:
        """The variables that do not lie along the soundings."""
        prior, mode, marginals = self.prior, self.mode, self.marginals
        known = 1.0 if mode.status == Status.CONVERGED else np.nan
        found: dict[str, Any] = {
            "log_evidence": ((), known * mode.log_evidence, {"long_name": "log density of all measurements"}),
            "joint_cost": ((), known * mode.cost, {"long_name": "cost J of the whole batch", "units": "1"}),
        }
        if (shared := prior.partition.shared).size:
            z = shared.space.working(prior.split(mode.coupled)[1], prior.offsets[1]) * known
            errors = shared.space.change_in_state(z, shared.space.apply_root(marginals.shared_root)[None])[0] * known
            found |= self.shared_values(z, errors)
        if prior.chain:
            correlation = np.pad(marginals.correlation, ((0, 1), (0, 0), (0, 0)))
            attrs = {"long_name": "correlation of each link_mode with those of the next node"}
            found["link_correlation"] = ("link_node", "link_mode", "link_mode_2"), correlation, attrs
        return found

    def shared_values(self, z: Array, errors: Array) -> dict[str, Any]:
        """The variables of the shared unknowns, from their mode (1, ·) and their errors in x along each shared mode."""
        return self.described(self.prior.partition.shared.space.natural(z)[0], errors, errors.T @ errors)

    def described(self, x: Array, errors: Array, cov: Array) -> dict[str, Any]:
        """Those values as variables."""
        found: dict[str, Any] = {
            "shared_cov": (_SHARED_PAIR, cov, {"long_name": "posterior covariance of the shared unknowns"})
        }
        for block in self.prior.partition.shared.layout:
            found |= variables(block, x[block.index], np.sqrt(cov.diagonal())[block.index])
            dims, _, attrs = found[f"{block.name}_sd"]
            attrs = attrs | {"long_name": f"error of {block.name} for one sd of each shared_mode"}
            found[f"{block.name}_shared_error"] = (*dims, "shared_mode"), errors.T[block.index], attrs
        return found

    def arguments(self, rows: Array) -> Columns:
        """What the job's own pass needs for some soundings."""
        prior, mode, passes = self.prior, self.mode, self.passes
        nodes = prior.chain.node[rows] if prior.chain else None
        reasons = np.full(len(rows), "", object)
        for i, row in enumerate(rows.tolist() if passes.reasons else ()):
            reasons[i] = passes.reasons.get(row, "")
        return {
            "u": self.prior.partition.joined(rows_at(mode.local, rows), prior.of_soundings(mode.coupled, rows)),
            "roots": self.marginals.roots(nodes),
            "status": mode.statuses[rows],
            "reasons": reasons,
            "accuracies": passes.accuracies_of(rows),
            "nodes": 0 * rows if nodes is None else nodes,
            "iterations": np.full(len(rows), mode.iterations),
        }


def _reopen_all(job: JointJob, run: Run) -> None:
    """Have a store's finished soundings done again, since each depends on all the others."""
    everything = np.arange(run.soundings.count)
    if len(run.rows) < len(everything):
        reopen(job, run.sink, np.setdiff1d(everything, run.rows))  # type: ignore[arg-type]
        run.rows = everything


class _Checkpoint:
    """Keeps the state of the search in the run's store, if it has one."""

    def __init__(self, run: Run) -> None:
        self._run, self._due = run, time.monotonic() + _CHECKPOINT_SECONDS

    def __call__(self, coupled: Array, terms: Terms) -> None:
        if time.monotonic() > self._due and (terms.status == Status.CONVERGED).any():
            self.save(coupled, terms.local, terms.status)

    def save(self, coupled: Array, local: Array, status: Array, **more: Array) -> None:
        began = time.monotonic()
        solved = np.isin(status, (Status.CONVERGED, Status.NO_DATA, Status.FILLED))
        self._run.save({"coupled": coupled, "local": np.where(solved[:, None], local, np.nan), **more})
        self._due = time.monotonic() + max(_CHECKPOINT_SECONDS, (time.monotonic() - began) / _CHECKPOINT_SHARE)
