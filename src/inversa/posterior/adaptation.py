"""Learns a proposal from earlier draws.

A proposal that grows outward from a mode stalls halfway along a curved ridge, and its weights look clean. So it is
shrunk from the prior's width instead, through tempered posteriors, which also shows it plateaus and further modes.
"""

import numpy as np

from ..arrays import Array
from .frames import Frame
from .importance import Attempt, Draws, attempt
from .mixture import Blend, Mixture, even_normals, fit_mixture, points_per_component
from .run import Run
from .sample import Sample, normalised

# The share of its draws that each further proposal must make effective. It falls as the hope of a better one fades,
# but not far: among very uneven weights, the few that tell of a missed region go unnoticed.
_SHARES = (0.6, 0.5, 0.4, 0.35, 0.3, 0.3)
# The share of the effective draws that may be lost by one step in temperature.
_KEPT_BY_COOLING, _MOST_TEMPERATURES = 0.55, 24


class Pool:
    """The draws from several proposals, weighted as if they had all come from the mixture of those proposals."""

    def __init__(self, first: Attempt) -> None:
        self.w, self.log_target, self._log_total = first.draws.w[:0], np.empty(0), np.empty(0)
        self._proposals: list[tuple[Blend, float]] = []
        self.add(first.proposal, first.draws)

    def add(self, proposal: Blend, draws: Draws) -> None:
        kept, log_count = np.isfinite(draws.log_target), np.log(len(draws.w))
        w, total = draws.w[kept], log_count + draws.log_proposal[kept]
        for earlier, log_earlier_count in self._proposals:
            total = np.logaddexp(total, log_earlier_count + earlier.log_density(w))
        self._log_total = np.r_[np.logaddexp(self._log_total, log_count + proposal.log_density(self.w)), total]
        self.w, self.log_target = np.vstack([self.w, w]), np.r_[self.log_target, draws.log_target[kept]]
        self._proposals.append((proposal, log_count))

    def log_weights(self, log_density: Array | None = None) -> Array:
        """For the posterior, or for another density at the same points."""
        return (self.log_target if log_density is None else log_density) - self._log_total


def fit_to_outskirts(rng: np.random.Generator, w: Array, log_weights: Array, basis: Array) -> Mixture:
    """A mixture for weighted points. It favours the outskirts, which set the sd and lead to what is unseen."""
    count = max(2 * points_per_component(basis.shape[1]), int(np.sqrt(len(w))))
    weights, points = evened(log_weights, count), w @ basis
    offsets = points - weights @ points
    distances = np.vecdot(offsets @ np.linalg.pinv((offsets.T * weights) @ offsets, hermitian=True), offsets)
    outward = np.log(np.abs(distances) + 1e-300)
    outskirts = evened(log_weights + 2 * outward, count // 2) + evened(log_weights + outward, 3 * basis.shape[1] + 3)
    return fit_mixture(rng, w, 0.6 * weights + 0.2 * outskirts, basis)


def evened(log_weights: Array, count: int) -> Array:
    """Weights whose largest `count` are made equal, so that a few points cannot decide everything."""
    return normalised(np.minimum(log_weights, np.sort(log_weights)[-min(count, len(log_weights) // 4 + 1)]))


def anneal(run: Run, frame: Frame, pool: Pool, wide: Mixture) -> Mixture:
    """Add draws from wide^(1 − β) posterior^β to the pool, as β rises from 0. Returns the last mixture short of 1."""
    mixture, beta = wide, 0.0
    for _ in range(_MOST_TEMPERATURES):
        proposal = Blend([1.0], [mixture])
        w = proposal.draw(*next(even_normals(run.spawn(), frame.size, _batch(wide.basis))))
        pool.add(proposal, Draws.at(w, frame, proposal))
        if not len(pool.w):
            break
        log_wide = wide.log_density(pool.w)
        start, gain = pool.log_weights(log_wide), pool.log_target - log_wide
        beta = _cooled(start, gain, beta)
        if beta == 1:
            break
        mixture = fit_to_outskirts(run.spawn(), pool.w, start + beta * gain, wide.basis)
    return mixture


def adapt(run: Run, frame: Frame, pool: Pool, basis: Array, base: Blend, fitted: float = 0.75) -> Sample | None:
    """Fit mixtures to all draws so far until one is good enough. Each gets a share `fitted`, and `base` the rest.

    The sample comes from the last proposal alone. The earlier draws shaped it, so with them in, the weights would look
    more even than they are.
    """
    behind, best = base, 0.0
    for number, share in enumerate(_SHARES):
        if not len(pool.w):
            break
        mixture = fit_to_outskirts(run.spawn(), pool.w, pool.log_weights(), basis)
        tried = attempt(run, frame, behind.behind(mixture, fitted), share, first=_batch(basis) << (number // 2))
        if tried.sample is not None:
            return tried.sample
        pool.add(tried.proposal, tried.draws)
        best = max(best, tried.draws.ess / len(tried.draws.w))
        if number and best < 0.04 * number:
            break
        behind = base.behind(mixture, 0.4)
    return None


def _batch(basis: Array) -> int:
    """The draws for one fit: a power of two."""
    return 1 << max(8 * points_per_component(basis.shape[1]), 128 * min(basis.shape[1] + 1, 6) - 1).bit_length()


def _cooled(start: Array, gain: Array, beta: float) -> float:
    """The next β, for log weights start + β gain."""
    weights, steps = normalised(start + beta * gain), (1 - beta) * np.geomspace(1e-12, 1, 100)
    for step in steps[::-1]:
        factors = np.exp(step * (gain - gain.max()))
        if (weights @ factors) ** 2 > _KEPT_BY_COOLING * (weights @ factors**2):
            break
    return 1.0 if step == steps[-1] else beta + step
