"""The job of `infer_many` for soundings that share unknowns or are linked in time."""

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...linked.verdict.moments import sampled_moments, sounding_moments
from ...linked.verdict.multistart import other_modes
from ...linked.verdict.sites import SiteChanges, site_changes
from ...linked.verdict.stacked import StackedDraws, misfit_terms
from ...linked.verdict.tilted import Approximation, Tilted
from ...problem.layout import Layout
from ...solver.objective import Objective
from ...solver.status import Status
from ...store.schema import Column, Columns
from ..posterior_columns import posterior_variables, summaries
from .job import JointJob

# What `infer_many` gives of an independent sounding, and has no meaning for one among many.
_NOT_GIVEN = ("emulator_error", "log_evidence", "modes", "calls", "seed")
_UNSAMPLED = "Its posterior is too far from the Gaussian answer to be sampled together with the other soundings."


class JointInferenceJob(JointJob):
    """Gives each sounding's true moments and its verdict, once `JointVerdict` has settled the coupled unknowns."""

    name, title = "infer_many", "checking"

    def fixed_columns(self) -> list[tuple[str, Column]]:
        columns = super().fixed_columns()
        more = posterior_variables(Layout(self.own_blocks()), dict(columns))
        return columns + [(name, column) for name, column in more if name not in _NOT_GIVEN]

    def sounding_columns(
        self, objective: Objective, estimate: Estimate, given: Columns
    ) -> tuple[Columns, dict[int, str]]:
        columns, _ = super().sounding_columns(objective, estimate, given)
        layout, own = self.layout, self.own_blocks()
        judged = np.zeros((len(estimate.u), layout.size), bool)
        for block in own:
            judged[:, block.span] = ((given["status"] != Status.FILLED) | (block.name not in self.unfilled()))[:, None]
        doubts = given["doubts"]
        if "draws" in given:
            draws = StackedDraws(given["draws"], given["draw_weights"][0], given["draw_error"][0])
            found = sampled_moments(objective, estimate, judged, draws)
        else:
            approximation = Approximation._make(given[f"site_{name}"] for name in Approximation._fields)
            tilted = Tilted(self.partition, objective, approximation, self.options["ess"], zeros=False)
            found = sounding_moments(tilted, estimate, judged, doubts == "")
        passed = (found.passed | ~judged) & found.reliable[:, None]

        # Errors that soundings have in common keep their share of the whole.
        sd = np.hstack([estimate.unknowns_sd[:, : estimate.n], estimate.derived_sd])
        growth = np.nan_to_num(found.sd / sd, nan=1.0, posinf=1.0)
        for block in own:
            columns[f"{block.name}_gaussian_ok"] = np.all((passed & judged)[:, block.span], axis=1)
            for name in columns.keys() & {f"{block.name}_shared_error", f"{block.name}_linked_error"}:
                columns[name] = columns[name] * growth[:, block.index, None]
        if "cov" in columns:
            columns["cov"] = columns["cov"] * growth[:, None, : estimate.n] * growth[:, : estimate.n, None]
        columns |= summaries(layout, found.mean, found.sd, found.quantiles)
        columns |= {
            "gaussian_ok": passed.all(axis=1) & given["shared_ok"],
            "reliable": found.reliable,
            "ess": found.ess,
        }
        return columns, {i: doubts[i] or _UNSAMPLED for i in np.flatnonzero(~found.reliable).tolist()}


def sites_of(job: JointJob, objective: Objective, starts: Array, approximation: Approximation) -> SiteChanges:
    """A worker's part of one round."""
    return site_changes(job.partition, objective, approximation, job.options["ess"])


def misfits_of(job: JointJob, objective: Objective, starts: Array, z: Array) -> Array:
    """A worker's part of one call of the stacked model."""
    return misfit_terms(objective, z)


def modes_of(job: JointJob, objective: Objective, starts: Array, approximation: Approximation) -> Array:
    """A worker's part of the search for each sounding's other modes."""
    return other_modes(job.partition, objective, approximation, job.step)
