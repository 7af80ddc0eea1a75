"""The calling process's part of `infer_many` for a joint batch: other modes, and expectation propagation."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Array
from ...display import listed
from ...errors import UndefinedError
from ...linked.prior import CoupledPrior
from ...linked.search import JointMode, Search
from ...linked.verdict.multistart import ROUGH, coupled_modes
from ...linked.verdict.propagation import Propagation
from ...linked.verdict.scan import scan
from ...linked.verdict.sites import SiteChanges
from ...linked.verdict.stacked import StackedDraws, can_stack, sample_stacked
from ...problem.chunk import prepare
from ...solver.status import Status
from ...store.schema import Columns
from ..posterior_columns import QUANTILES
from ..run import Run
from .fit import JointFit
from .inference import misfits_of, modes_of, sites_of
from .passes import Passes

_UNSETTLED = "The posterior of the {} unknowns is too far from a Gaussian to be followed."
_UNSAMPLED = "The posterior of the soundings together is far from a Gaussian, and could not be sampled."
_CHOOSE = "Choose one with a bound or a narrower prior."
# A scan takes some ten searches for each shared unknown, so it is made for this many at most.
_MOST_SCANNED = 8


class JointVerdict(JointFit):
    """A joint fit that goes on to the true moments of the coupled unknowns."""

    def examine(self, run: Run) -> dict[str, Any]:
        count, self._run = run.soundings.count, run
        self._propagation = Propagation(self.prior, self.mode, run.job.options["seed"])
        # Why the shared moments cannot be trusted, and why each sounding's cannot.
        self._doubt, self._doubts, self._shared_ok = "", np.full(count, "", object), True
        self._stacked: StackedDraws | None = None
        if self.mode.status != Status.CONVERGED:
            self._doubt = self.mode.status.explanation
            return {}
        self.progress.title = "checking together"
        self._seek_coupled_modes()
        if not self._doubt:
            self._propagate()
        if self._doubt:
            self._doubts[:] = self._doubt
        return {}

    def _search(
        self, prior: CoupledPrior, start: Array, local: Array | None = None, rows: Array | slice = slice(None)
    ) -> JointMode | None:
        """A rough search on all soundings or some, which gives None if it fails."""
        passes = self.passes.anew(rows)
        with suppress(UndefinedError):
            found = Search(prior, passes, ROUGH).run(start, local)
            return found if found.status == Status.CONVERGED else None
        return None

    def _seek_coupled_modes(self) -> None:
        prior, group, rows = self.prior, self.prior.partition.shared, self.pilot_rows(len(self._doubts))
        search = partial(self._search, prior)
        for other, differs in coupled_modes(
            prior, self.mode, search, None if rows is None else partial(search, rows=rows)
        ):
            linked, shared = prior.split(differs)
            if prior.chain:
                self._mark_other_path(linked[prior.chain.node].any(axis=1))
            if shared.any():
                x = group.space.state(prior.split(other.coupled)[1], prior.offsets[1])[0]
                where = listed([f"{name} = {value:.4g}" for name, value in zip(group.layout.elements, x, strict=True)])
                self._doubt = f"The shared unknowns have another mode, at {where}. {_CHOOSE}"
                return

    def _mark_other_path(self, rows: Any) -> None:
        self._doubts[rows] = f"The linked blocks have another mode here. {_CHOOSE}"

    def _propagate(self) -> None:
        propagation, statuses, count = self._propagation, self.mode.statuses, len(self._doubts)
        passes, used = self.passes.anew(), statuses == Status.CONVERGED
        passes.accuracies, size = self.passes.accuracies, len(self.prior.partition.coupled)

        def gathered(function: Callable[..., Any], chosen: Array, blank: Any) -> Any:
            for rows, value in passes.map(function, propagation.approximation, np.flatnonzero(chosen)):
                for whole, part in () if isinstance(value, Status) else zip(blank, value, strict=True):
                    whole[rows] = part
            return blank

        propagation.rugged, in_chain, if_alone = gathered(modes_of, used, np.zeros((3, count), bool))
        if chain := self.prior.chain:
            # A whole stretch can change to another mode where none of its soundings could alone.
            self._mark_other_path(chain.stretches(in_chain, if_alone | ~used))
        propagation.run(
            lambda: gathered(
                sites_of,
                used | (statuses == Status.FILLED),
                SiteChanges(np.zeros((count, size)), np.zeros((count, size, size)), np.zeros(count, bool)),
            )
        )
        whole, nodes = propagation.settled(used)
        settled = whole and bool(nodes.all())
        stackable = can_stack(self.prior, propagation.rugged, settled=settled) and not any(self._doubts)
        if stackable and (propagation.moved() or propagation.rugged.any() or not settled):
            self._stacked = self._sample_stacked(passes, np.flatnonzero(used))
            self._doubt = "" if self._stacked else _UNSAMPLED
            return
        self._doubts[~nodes & (self._doubts == "")] = _UNSETTLED.format("linked")
        self._doubt = "" if whole else _UNSETTLED.format("shared")

    def _sample_stacked(self, passes: Passes, used: Array) -> StackedDraws | None:
        problem, options = self.prior.partition.problem, self._run.job.options
        offsets = np.tile(problem.space.offset, (passes.count, 1))
        rows, data, _, _ = prepare(problem, self._run.chunk(np.arange(passes.count)))
        if data.offset is not None:
            offsets[rows] = data.offset

        def misfits(z: Array) -> Array:
            terms = np.full((*z.shape[:2], data.y.shape[1] + 1), np.nan)
            for own, value in passes.map(misfits_of, z.__getitem__, used):
                if not isinstance(value, Status):
                    terms[own] = value
            return terms[used]

        return sample_stacked(self.prior, self.mode, offsets, misfits, options["ess"], options["seed"])

    def shared_values(self, z: Array, errors: Array) -> dict[str, Any]:
        shared, sd = self.prior.partition.shared, np.linalg.norm(errors, axis=0)
        # With very many soundings the shared unknowns are as good as Gaussian, wherever their mean lies.
        scanned = not self._doubt and len(sd) <= _MOST_SCANNED and self.pilot_rows(len(self._doubts)) is None
        found, correlation = self._propagation.shared_moments(
            shared.space.reported(z)[0],
            sd / shared.space.slope(shared.space.natural(z))[0],
            partial(scan, self.prior, self.mode, self._search) if scanned and not self._stacked else None,
            self._stacked,
        )
        reliable = bool(found.reliable[0]) and not self._doubt
        mean, true_sd, quantiles = (values[0] * (1 if reliable else np.nan) for values in found[2:5])
        passed, cov = found.passed[0] & reliable, correlation * np.outer(true_sd, true_sd)
        variables, self._shared_ok = self.described(mean, errors * true_sd / (sd + 1e-300), cov), bool(passed.all())
        for block in shared.layout:
            dims, _, attrs = variables[block.name]
            for (suffix, words), values in zip(QUANTILES.items(), quantiles[:, block.index], strict=True):
                described = attrs | {"long_name": f"posterior {words} of {block.name}"}
                variables[f"{block.name}_{suffix}"] = dims, values, described
            described = {"long_name": f"whether the Gaussian answer was shown to be adequate for {block.name}"}
            variables[f"{block.name}_gaussian_ok"] = (), passed[block.span].all(), described
        variables["shared_reliable"] = (), reliable, {"long_name": "whether the shared moments can be trusted"}
        return variables

    def arguments(self, rows: Array) -> Columns:
        given = super().arguments(rows) | {"doubts": self._doubts[rows], "shared_ok": np.array([self._shared_ok])}
        if draws := self._stacked:
            return given | {
                "draws": draws.u[rows],
                "draw_weights": draws.weights[None],
                "draw_error": np.array([draws.error]),
            }
        return given | {f"site_{name}": each for name, each in self._propagation.approximation(rows)._asdict().items()}
