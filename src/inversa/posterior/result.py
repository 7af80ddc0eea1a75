"""The result of `infer`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..display import Summary, Table, counted, percent, plus_minus
from ..errors import whole_number
from ..gaussian.quantity import table_rows
from ..gaussian.retrieval import Retrieval
from ..problem.layout import Block, Layout
from ..sampling.sample import Sample
from .checkpoint import NO_CALLS, Checkpoint
from .emulation.record import Emulation
from .marginal import Marginal, faint_tails
from .modes import Mode
from .prediction import predicted
from .verdict import Verdict


class Posterior(Marginal):
    """The true posterior as a weighted sample, and the verdict on the Gaussian answer.

    `mean`, `sd`, `cov`, `skewness`, `quantile(q)`, `interval(p)`, `intervals(p)`, `draws` and their Monte Carlo errors
    describe the flat state, in the user's units, and `sd_reliable` says where a faint tail decides the sd.
    `result[name]` has the same for a block or derived quantity.

    Attributes:
        gaussian: What `retrieve` gives.
        verdict: Whether that Gaussian answer is adequate.
        modes: Heaviest first.
        searched: What the search for modes covered, in a sentence.
        calls: All calls of the model, those of a run that this one continued included.
        failed_share: The share of the Gaussians at the modes in which the model fails. Such states count as impossible.
        table: (k, n + d) the state on its working scale and the derived quantities, at each of the sample's points.
        checkpoint: What `infer(..., resume=result)` goes on from, or None if the calls were not recorded.
        emulator: How an emulator served, or None if the model was not taken to be expensive.
    """

    def __init__(
        self,
        sample: Sample,
        table: Array,
        basins: Array,
        *,
        gaussian: Retrieval,
        verdict: Verdict,
        modes: Sequence[Mode],
        searched: str,
        calls: int,
        failed_share: float,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.table, self.gaussian, self.verdict, self.modes = table, gaussian, verdict, list(modes)
        self.searched, self.calls, self.failed_share, self.checkpoint = searched, calls, failed_share, checkpoint
        self.emulator: Emulation | None = None
        n = len(gaussian.x)
        state = gaussian.problem.state
        ends = np.hstack([block.period or np.zeros((2, block.size)) for block in state])
        block = Block("state", (n,), period=(ends[0], ends[1]) if state.period.any() else None)
        super().__init__(block, sample, self._natural(slice(n)), basins, verdict.checks.sd_error[:n])

    @property
    def layout(self) -> Layout:
        """The names, units and coordinates of the blocks, followed by the derived quantities."""
        return self.gaussian.layout

    @property
    def elements(self) -> list[str]:
        """A name for each element of the state."""
        return self.gaussian.elements

    @property
    def reliable(self) -> bool:
        """Whether the sample passed its own checks. If not, `doubts` says why."""
        return not self.sample.doubts

    @property
    def doubts(self) -> list[str]:
        """Why the sample is not reliable, in sentences."""
        return list(self.sample.doubts)

    @property
    def method(self) -> str:
        """How the sample was drawn, in words."""
        return self.sample.method

    @property
    def ess(self) -> float:
        """The effective number of draws."""
        return self.sample.ess

    @cached_property
    def log_evidence(self) -> float:
        """The log density of the measurement under the prior. NaN under an improper prior, or without a sample."""
        estimate = self.gaussian.estimate
        return self.sample.log_mass + estimate.log_constant if estimate.space.proper else np.nan

    @property
    def log_evidence_error(self) -> float:
        """Its Monte Carlo standard error."""
        return self.sample.log_mass_error if np.isfinite(self.log_evidence) else np.nan

    @cached_property
    def working(self) -> Marginal:
        """The flat state on its working scale, which is log x for a lognormal block."""
        return Marginal(self.block, self.sample, self.table[:, : self.block.size], self.basins)

    def __getitem__(self, name: str) -> Marginal:
        block = self.layout[name]
        return Marginal(
            block, self.sample, self._natural(block.span), self.basins, self.verdict.checks.sd_error[block.span]
        )

    def predict(self, max_calls: int = 400) -> Marginal:
        """The posterior of the model's prediction, without the noise. Its figures have a value for each channel.

        It comes from the predictions that the run recorded, also in a loaded result. If those are too few, the model is
        called at up to `max_calls` draws. With 0, or without the model, that raises `UndefinedError`.
        """
        recorded = self.checkpoint.predictions if self.checkpoint else NO_CALLS
        if self.emulator and len(self.emulator.predictions.states):
            recorded = self.emulator.predictions
        return predicted(self.gaussian, self.sample, self.basins, recorded, whole_number(max_calls, "max_calls"))

    def to_xarray(self) -> Any:
        """A labelled `Dataset` of each quantity's mean, sd, draws and verdict, with the modes and the run's figures."""
        from .export import to_dataset

        return to_dataset(self)

    def to_arviz(self) -> Any:
        """The draws of each block and derived quantity, and the measurement, as the `DataTree` that ArviZ works on."""
        from .export import to_datatree

        return to_datatree(self)

    def summary(self) -> Summary:
        effort = f"{self.ess:,.0f} effective draws in {counted(self.calls, 'model call')}"
        parts: list[str | Table] = [*self.doubts, self._estimates()]
        parts += [*faint_tails([self[block.name] for block in self.layout]), self.verdict.headline]
        parts += [reason for reason in self.verdict.reasons if reason not in self.doubts]
        if len(self.modes) > 1:
            rows = [
                [str(i), percent(m.weight), f"{m.retrieval.cost:.5g}", _brief(m.x)] for i, m in enumerate(self.modes, 1)
            ]
            parts.append(Table(["mode", "weight", "cost", "state"], rows))
        if self.verdict.poor_fit:
            parts.append(self.verdict.poor_fit)
        if self.failed_share and self.reliable:
            parts.append(
                f"The model fails in about {percent(self.failed_share)} of the posterior's region, which is left out."
            )
        if np.isfinite(self.log_evidence):
            parts.append(f"The log evidence is {plus_minus(self.log_evidence, max(self.log_evidence_error, 1e-3))}.")
        if self.emulator:
            parts.append(self.emulator.describe())
        parts.append(self.searched + (f" The draws are by {self.method}." if len(self.values) else ""))
        return Summary(f"Posterior: {'reliable' if self.reliable else 'NOT reliable'}, {effort}", parts)

    def _estimates(self) -> Table:
        checks, rows = self.verdict.checks, []
        for block in self.layout:
            x, sd = checks.gaussian_mean[block.span], checks.gaussian_sd[block.span]
            _, local = table_rows(block, *((np.exp(x), np.exp(x) * sd) if block.logarithmic else (x, sd)))
            outcomes = self.verdict.outcomes[block.span]
            if len(local) < block.size:
                counts = zip(*np.unique(outcomes, return_counts=True), strict=True)
                outcomes = np.array([", ".join(f"{count:,} {word}" for word, count in counts)])
            columns = zip(self[block.name].described(), local, outcomes, strict=True)
            rows += [[*true, block.units or "", gaussian, str(outcome)] for true, gaussian, outcome in columns]
        return Table(["", "posterior", "95% within", "mean ± sd", "units", "Gaussian answer", "verdict"], rows)

    def _natural(self, span: slice) -> Array:
        return np.exp(self.table[:, span], out=self.table[:, span].copy(), where=self.layout.logarithmic[span])


def _brief(x: Array) -> str:
    return ", ".join(f"{value:.4g}" for value in x[:6]) + (", …" if len(x) > 6 else "")
