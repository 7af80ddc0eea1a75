"""Importance sampling that checks its own weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .frames import Frame
from .mixture import Blend, even_normals
from .run import Run
from .sample import Sample, normalised

_PARETO_LIMIT = 0.7


class Draws(NamedTuple):
    """Independent draws from one proposal, in a frame's coordinates w and in u.

    `log_target` is −∞ outside the bounds and NaN where the model failed. `log_volume` is log |du/dw|.
    """

    w: Array
    u: Array
    log_target: Array
    log_proposal: Array
    log_volume: Array

    @classmethod
    def at(cls, w: Array, frame: Frame, proposal: Blend) -> "Draws":
        """Evaluate the posterior at draws w of a proposal."""
        return cls(w, *frame.evaluate(w), proposal.log_density(w), np.broadcast_to(frame.log_volume(w), len(w)))

    @property
    def log_weights(self) -> Array:
        return np.fmax(self.log_target - self.log_proposal, -np.inf)

    @property
    def ess(self) -> float:
        """The effective number of draws."""
        return float(1 / (normalised(self.log_weights) ** 2).sum()) if np.isfinite(self.log_weights).any() else 0.0

    @property
    def _weighty(self) -> Array:
        """Which weights do not underflow."""
        return self.log_weights >= self.log_weights.max() - 600

    def sample(self, frame: Frame) -> Sample:
        """The draws that have a weight."""
        log_weights, count = self.log_weights, len(self.w)
        kept = self._weighty
        weights, whole = normalised(log_weights[kept]), not np.isnan(self.log_target).any()
        return Sample(
            frame.method,
            self.u[kept],
            weights,
            ess=self.ess,
            log_proposal=(self.log_proposal - self.log_volume)[kept] + np.log(count) if whole else None,
            log_mass=float(log_weights.max() - np.log(weights.max() * count)),
            log_mass_error=float(np.sqrt(max(weights @ weights - 1 / count, 0.0))),
        )

    def effective_share(self, sample: Sample, basis: Array) -> float:
        """The effective draws per draw, for means or for sds, whichever have the harder time."""
        w = self.w[self._weighty]
        # Independent draws give a normal sd the relative error 1/√(2 ess). Allow for tails that double it.
        for_sds = 2 / max(sample.sd_error(np.hstack([w, w @ basis])).max(), 1e-9) ** 2
        outside = np.isneginf(self.log_target).sum()
        return min(sample.ess, for_sds) / (len(self.w) - 0.9 * outside)


class Attempt(NamedTuple):
    """The draws from a proposal, and the sample that they make if the proposal was good enough."""

    proposal: Blend
    draws: Draws
    sample: Sample | None


def attempt(
    run: Run,
    frame: Frame,
    proposal: Blend,
    share: float,
    *,
    first: int = 128,
    least: int = 0,
    alarm: Callable[[Draws], bool] | None = None,
) -> Attempt:
    """Draw until the run is content, or the proposal turns out to be poor.

    Args:
        run: It decides how many draws are enough.
        frame: The coordinates of the proposal.
        proposal: What to draw from.
        share: It is poor if less than this share of the draws is effective, or if the weights have a heavy tail.
        first: The draws before the first check, a power of two.
        least: The fewest draws that may be accepted. With fewer, only a hopeless proposal is given up.
        alarm: A further test, which finds the proposal poor by returning True.
    """
    draws, wanted = None, first
    for uniforms, normals in even_normals(run.spawn(), frame.size, first):
        block = proposal.draw(uniforms, normals)
        while len(block):
            w = block[: frame.affordable(block[:wanted])]
            block, more = block[len(w) :], Draws.at(w, frame, proposal)
            draws = more if draws is None else Draws(*map(np.concatenate, zip(draws, more, strict=True)))
            if not draws.ess:
                return Attempt(proposal, draws, None)
            count, sample = len(draws.w), draws.sample(frame)
            early = count < max(first, least)
            poor = draws.effective_share(sample, proposal.mixtures[0].basis) < share * (0.5 if early else 1)
            poor = poor or bool(alarm and alarm(draws)) or _heavy_tailed(sample, count, run.ess)
            shortfall = run.offer(sample, sound=not (poor or early))
            if shortfall <= 1:
                return Attempt(proposal, draws, sample)
            # Give up only at the end of a block, so that a run that asks for more draws retraces this one.
            if poor and not len(block):
                return Attempt(proposal, draws, None)
            wanted = max(int(count * (1.01 * shortfall - 1)), 16)
    raise AssertionError("even_normals is endless")


def _heavy_tailed(sample: Sample, count: int, ess: int) -> bool:
    """Whether the largest weights hint at far larger ones. Pareto k raises false alarms on nearly equal weights."""
    return sample.ess >= ess and sample.weights.max() * count > 20 and pareto_k(sample.weights) > _PARETO_LIMIT


def pareto_k(weights: Array) -> float:
    """The shape of the weights' upper tail. They have a variance below 0.5, and a mean below 1."""
    from arviz_stats.base import array_stats

    return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
