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

    `log_target` is −∞ outside the bounds and NaN where the model failed.
    """

    w: Array
    u: Array
    log_target: Array
    log_proposal: Array

    @property
    def log_weights(self) -> Array:
        return np.fmax(self.log_target - self.log_proposal, -np.inf)

    def sample(self, frame: Frame) -> Sample:
        """The draws that have a weight."""
        log_weights, count = self.log_weights, len(self.w)
        kept = log_weights > log_weights.max() - 600
        weights, whole = normalised(log_weights[kept]), not np.isnan(self.log_target).any()
        return Sample(
            frame.method,
            self.u[kept],
            weights,
            ess=float(1 / (weights @ weights)),
            log_proposal=self.log_proposal[kept] + np.log(count) - frame.log_volume if whole else None,
            log_mass=float(log_weights.max() - np.log(weights.max() * count)),
            log_mass_error=float(np.sqrt(max(weights @ weights - 1 / count, 0.0))),
        )

    def effective_share(self, sample: Sample, basis: Array) -> float:
        """The effective draws per draw, for means or for sds, whichever have the harder time."""
        w = self.w[self.log_weights > self.log_weights.max() - 600]
        # Independent draws give a normal sd the relative error 1/√(2 ess). Allow for tails that double it.
        for_sds = 2 / max(sample.sd_error(np.hstack([w, w @ basis])).max(), 1e-9) ** 2
        outside = np.isneginf(self.log_target).sum()
        return min(sample.ess, for_sds) / (len(self.w) - 0.8 * outside)


class Attempt(NamedTuple):
    """The draws from a proposal, and the sample that they make if the proposal was good enough."""

    proposal: Blend
    draws: Draws
    sample: Sample | None


def attempt(
    run: Run, frame: Frame, proposal: Blend, share: float, least: int, alarm: Callable[[Draws], bool] | None = None
) -> Attempt:
    """Draw `least` points, then more until the run is content.

    It gives up if less than `share` of them are effective, if the weights have a heavy tail, or if `alarm` is raised.
    """
    draws, wanted = None, least
    for uniforms, normals in even_normals(run.spawn(), frame.size, least):
        block = proposal.draw(uniforms, normals)
        while len(block):
            w = block[: frame.affordable(block[:wanted])]
            block, more = block[len(w) :], Draws(w, *frame.evaluate(w), proposal.log_density(w))
            draws = more if draws is None else Draws(*map(np.concatenate, zip(draws, more, strict=True)))
            if not np.isfinite(draws.log_weights).any():
                return Attempt(proposal, draws, None)
            sample = draws.sample(frame)
            poor = draws.effective_share(sample, proposal.mixtures[0].basis) < share
            poor = poor or bool(alarm and alarm(draws)) or _heavy_tailed(sample, len(draws.w), run.ess)
            shortfall = run.offer(sample, sound=not poor and len(draws.w) >= least)
            wanted = max(int(len(draws.w) * (1.01 * shortfall - 1)), least - len(draws.w), 16)
            # Give up only at the end of a block, so that a run that asks for more draws retraces this one.
            if poor and not len(block):
                return Attempt(proposal, draws, None)
            if shortfall <= 1:
                return Attempt(proposal, draws, sample)
    raise AssertionError("even_normals is endless")


def _heavy_tailed(sample: Sample, count: int, ess: int) -> bool:
    """Whether the largest weights hint at far larger ones. Pareto k raises false alarms on nearly equal weights."""
    return sample.ess >= ess and sample.weights.max() * count > 20 and pareto_k(sample.weights) > _PARETO_LIMIT


def pareto_k(weights: Array) -> float:
    """The shape of the weights' upper tail. They have a variance below 0.5, and a mean below 1."""
    from arviz_stats.base import array_stats

    return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
