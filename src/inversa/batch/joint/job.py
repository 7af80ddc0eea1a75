"""The job of `retrieve_many` for soundings that share unknowns or are linked in time.

`JointFit` finds their mode first. The job's own pass then gives each sounding's variables.
"""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...linked.marginal import marginal_estimate
from ...linked.tuning import JOINT_TOLERANCE
from ...model.evaluator import evaluator_for
from ...problem.binding import rows_of
from ...problem.layout import Block, Layout
from ...problem.likelihood import Measurements
from ...solver.derivative_check import generic_move
from ...solver.gauss_newton import Settings
from ...solver.linearisation import linearise
from ...solver.objective import Objective
from ...solver.status import Status
from ...store.schema import Column, Columns
from ..columns import scalar
from ..outcome import Answer
from ..retrieval import RetrievalJob, diagnostics, gaussian_columns, soundings_per_step, with_kept

if TYPE_CHECKING:
    from ..run import Run
    from .fit import JointFit


class JointJob(RetrievalJob):
    """Finds the mode of all soundings together, and each one's part of the Gaussian about it."""

    title = "writing results"

    def __init__(self, fit: "JointFit", layout: Layout, channels: int, keep: Any, options: dict[str, Any]) -> None:
        self.partition, self._fit = fit.prior.partition, fit
        settings = Settings(**{name: value for name, value in options.items() if name in Settings._fields})
        self.settings = settings._replace(tolerance=settings.tolerance or JOINT_TOLERANCE.get())
        self._shared_names = list(self.partition.shared.layout.blocks)
        super().__init__(self.partition.problem, layout, channels, keep, options | fit.options())
        # A pass does less for each sounding than a whole retrieval, so more of them share a step's overhead.
        self.step = soundings_per_step(self.problem, channels, most=4096)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None, "shared": {}}

    def own_blocks(self) -> list[Block]:
        """The blocks and derived quantities that have a value for each sounding."""
        return [block for block in self.layout if block.name not in self._shared_names]

    def _modes(self) -> dict[str, tuple[str, slice]]:
        """For each kind of error that soundings have in common, its dimension and its rows of their covariance root."""
        local, c, s = (group.size for group in (self.partition.local, self.partition.linked, self.partition.shared))
        kinds = {
            "linked": ("link_mode", slice(local, local + c)),
            "shared": ("shared_mode", slice(local + c, local + c + s)),
        }
        return {kind: (name, rows) for kind, (name, rows) in kinds.items() if rows.stop > rows.start}

    def fixed_columns(self) -> list[tuple[str, Column]]:
        columns = super().fixed_columns()
        for name in (name + suffix for name in self._shared_names if name in self.layout for suffix in ("", "_sd")):
            columns.remove(next(pair for pair in columns if pair[0] == name))
        by_name = dict(columns)
        for kind, (dimension, rows) in self._modes().items():
            for block in self.own_blocks():
                sd = by_name[f"{block.name}_sd"]
                attrs = sd.attrs | {"long_name": f"error of {block.name} for one sd of each {dimension}"}
                sizes = sd.sizes | {dimension: rows.stop - rows.start}
                columns.append((f"{block.name}_{kind}_error", Column(float, sizes, attrs)))
        if self.partition.linked.size:
            columns.append(("link_index", scalar(np.int64, "place along link_node")))
        return columns

    def optional_columns(self) -> dict[str, dict[str, Column]]:
        """Without those that split the error by prior, since a sounding has none of its own, and without its calls."""
        by_prior = ("error_budget", "parameter_error", "smoothing_error", "calls")
        return {name: columns for name, columns in super().optional_columns().items() if name not in by_prior}

    def free_objective(self, data: Measurements, accuracies: Array) -> Objective:
        """What some soundings add to the cost, with what is known of the model's accuracy for each, or None."""
        objective = Objective(self.partition.free, data, evaluator_for(self.problem, data, workers=1))
        objective.accuracies.update({i: accuracies[i] for i in np.flatnonzero(accuracies != None).tolist()})  # noqa: E711
        return objective.compiled(self.step)

    def shared_labels(self) -> tuple[list[str], dict[str, Any]]:
        return self._fit.labels()

    def prepare(self, run: "Run") -> None:
        # The fit keeps hold of the run, which holds this job. Such a cycle would keep its arrays after the call.
        self.shared = self._fit.solve(self, weakref.proxy(run))

    def arguments(self, rows: Array) -> dict[tuple[str, str], Array]:
        return {("job", name): values for name, values in self._fit.arguments(rows).items()}

    def answer(self, data: Measurements, starts: Array, **given: Array) -> Answer:
        status, notes = given["status"], {i: text for i, text in enumerate(given["reasons"].tolist()) if text}
        u = self.problem.space.nearest_inside(np.where(np.isnan(given["u"]), starts, given["u"]), data.offset)
        columns = self.blank(len(u), Status.PENDING).columns
        columns["status"], step = status, np.zeros_like(u)
        if "link_index" in columns:
            columns["link_index"] = given["nodes"]
        # The model is not called again where it failed: it may have killed its worker.
        if (rows := np.flatnonzero(np.isin(status, (Status.CONVERGED, Status.FILLED)))).size:
            some = slice(None) if len(rows) == len(u) else rows
            own = rows_of(given, some)
            objective = self.free_objective(data.take(some), own["accuracies"])
            point = with_kept(objective, linearise(objective, u[some]), self.keep)
            estimate = marginal_estimate(self.partition, objective, point, own["roots"], self.layout)
            found, doubts = self.sounding_columns(objective, estimate, own)
            for name in found.keys() & columns.keys():
                columns[name][some] = found[name]
            step[some] = generic_move(estimate.cov_root)
            notes |= {int(rows[i]): text for i, text in doubts.items()}
            self._keep_only_linked(columns, status == Status.FILLED)
        if "last_state" in columns:
            columns["last_state"] = self.problem.space.state(u, data.offset)[:, : self.problem.state.size]
        cost = columns["cost"] + self.problem.space.penalty(u) - self.partition.free.space.penalty(u)
        return Answer(columns, {}, notes, u, step, cost)

    def sounding_columns(
        self, objective: Objective, estimate: Estimate, given: Columns
    ) -> tuple[Columns, dict[int, str]]:
        """The variables of soundings that are in the joint fit, and any doubts about them by member."""
        columns = gaussian_columns(estimate) | diagnostics(estimate, given["status"], given["iterations"], self.keep)
        for kind, (_, rows) in self._modes().items():
            errors = estimate.root_with_derived[:, rows].mT
            columns |= {f"{block.name}_{kind}_error": errors[:, block.index] for block in self.own_blocks()}
        return columns, {}

    def unfilled(self) -> set[str]:
        """What an empty sounding's neighbours say nothing of: its own blocks, and what is derived from them."""
        own = {block.name for block in self.partition.local.blocks if block.name in self.problem.state}
        return own | {name for name, binding in self.problem.derive.items() if binding.uses & own}

    def _keep_only_linked(self, columns: Columns, filled: Array) -> None:
        suffixes = ("", "_sd", "_median", "_lower", "_upper", "_shared_error", "_linked_error")
        names = [name + suffix for name in self.unfilled() for suffix in suffixes]
        for name in columns.keys() & {*names, "cost", "p_value", "prediction", "jacobian"} if filled.any() else ():
            columns[name][filled] = np.nan
