"""The Markov chain driver: it moves many chains at once by any kernels, and says whether they agree."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array

LogDensity = Callable[[Array], Array]
"""The target at points (k, size), up to a constant. It is −∞ or NaN where there is no mass."""

# The share of all moves that is warm-up, and the least share of the effort that each kernel gets.
_WARM_UP_SHARE, _LEAST_EFFORT = 0.3, 0.08
# The leapfrog is unstable on a Gaussian beyond this step, in its sds.
_LONGEST_STEP = 2.0


class State(NamedTuple):
    """Points (k, size), the log density at each, and whether the trajectory that led there diverged."""

    w: Array
    log_density: Array
    diverged: Array

    def moved(self, rng: np.random.Generator, w: Array, log_density: Array, log_correction: Array) -> "State":
        """The Metropolis-Hastings step to proposed points, given the log of q(back) / q(forth)."""
        accepted = log_density - self.log_density + log_correction > -rng.exponential(size=len(w))
        w, log_density = np.where(accepted[:, None], w, self.w), np.where(accepted, log_density, self.log_density)
        return State(w, log_density, np.zeros_like(accepted))


class Kernel(Protocol):
    """A transition that leaves the target unchanged.

    Attributes:
        effort: What its moves have cost so far, in evaluations of the target.
    """

    effort: float

    def move(self, rng: np.random.Generator, state: State) -> State:
        """Move every chain once."""

    def adapt(self, rng: np.random.Generator, w: Array) -> None:
        """Learn from the points (k, size) that the chains have visited."""


class StepSize:
    """Tunes a step towards a mean acceptance, by Robbins-Monro updates that die away."""

    def __init__(self, value: float, acceptance: float) -> None:
        self.value, self.acceptance, self._updates = value, acceptance, 0

    def update(self, accepted: float) -> None:
        self._updates += 1
        # A step that nearly no chain takes may be wrong by orders of magnitude.
        rate = 2.0 if accepted < 0.02 else 4 / (self._updates + 4) ** 0.7
        self.value = min(self.value * np.exp(rate * (accepted - self.acceptance)), _LONGEST_STEP)

    def release(self) -> None:
        """Let the step change quickly again, after the kernel has."""
        self._updates = min(self._updates, 8)


class Chains:
    """Chains that run in stages. After each, the kernels adapt, and the most efficient get most of the moves.

    Args:
        rng: The source of all their random numbers.
        w: (chains, size) where they start.
        log_density: The target there.
        kernels: Each move is by one of these.
        even: Whether the kernels keep equal shares of the moves.
        most: The trace is thinned to this many states of each chain.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        w: Array,
        log_density: Array,
        kernels: Sequence[Kernel],
        most: int,
        even: bool = False,
    ) -> None:
        self.state, self.moves = State(w, log_density, np.zeros(len(w), bool)), 0
        self._rng, self._kernels, self._most, self._even = rng, kernels, most, even
        self._trace: deque[State] = deque()
        self._spacing, self._shares = 1, np.full(len(kernels), 1 / len(kernels))
        self._counts, self._jumps, self._efforts = np.zeros((3, len(kernels)))

    def run(self, moves: int) -> State:
        """Make a stage of moves. Returns all states since the warm-up, with the chains in turn."""
        scale = self.state.w.std(axis=0) + 1e-300
        for i in np.searchsorted(self._shares.cumsum()[:-1], self._rng.permutation(moves) / moves + 0.5 / moves):
            kernel, before = self._kernels[i], self.state
            effort, self.state = kernel.effort, kernel.move(self._rng, before)
            self._counts[i] += 1
            self._efforts[i] += kernel.effort - effort
            self._jumps[i] += np.minimum(((self.state.w - before.w) / scale) ** 2, 4).mean()
            self._record()
        return State(*map(np.concatenate, zip(*self._trace, strict=True)))

    @property
    def best_jump(self) -> float:
        """The mean squared jump of the kernel that has lately gone farthest, in the chains' variances. 2 is ideal."""
        return float((self._jumps / (self._counts + 1e-9)).max())

    def adapt(self, w: Array) -> None:
        """Adapt the kernels to these points, and share the next moves out by expected squared jump distance."""
        for kernel in self._kernels:
            kernel.adapt(self._rng, w)
        merits = (self._jumps / (self._efforts + 1) + 1e-12) ** 2
        moves_per_effort = (self._counts + 0.1) / (self._efforts + 0.1 * len(self.state.w))
        shares = (merits / merits.sum() + _LEAST_EFFORT) * moves_per_effort
        self._shares = self._shares if self._even else shares / shares.sum()
        for totals in (self._counts, self._jumps, self._efforts):
            totals *= 0.3

    def _record(self) -> None:
        self.moves += 1
        if self.moves % self._spacing == 0:
            self._trace.append(self.state)
        if len(self._trace) * self._spacing > (1 - _WARM_UP_SHARE) * self.moves + 1:
            self._trace.popleft()
        if len(self._trace) > self._most:
            self._trace, self._spacing = deque(list(self._trace)[::2]), 2 * self._spacing


def diagnose(columns: Array, limit: float) -> tuple[float, float]:
    """The largest rank-normalised R-hat, and the least effective size in bulk or tail, of (quantities, chains, draws).

    To save time it stops at the first quantity whose R-hat reaches `limit`, and takes the most suspect first.
    """
    from arviz_stats.base import array_stats

    columns = columns[np.ptp(columns, axis=(1, 2)) != 0]
    if not len(columns):
        return np.inf, 1.0
    disagreement = (columns.mean(axis=2).var(axis=1) + columns.std(axis=2).var(axis=1)) / columns.var(axis=(1, 2))
    rhat, ess = 1.0, float(columns.shape[1] * columns.shape[2])
    for column in columns[np.argsort(-disagreement)]:
        rhat = max(rhat, float(np.nan_to_num(array_stats.rhat(column), nan=np.inf, posinf=np.inf)))
        ess = min(ess, float(array_stats.ess(column)), float(array_stats.ess(column, method="tail", prob=0.05)))
        if rhat >= limit:
            break
    return rhat, ess
