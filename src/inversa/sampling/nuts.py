"""The No-U-Turn sampler (Hoffman and Gelman) with multinomial draws (Betancourt), for many chains at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .mcmc import LogDensity, State, StepSize
from .mixture import Mixture

Gradient = Callable[[Array], tuple[Array, Array]]
"""A log density (k,) and its gradient (k, size) at points (k, size)."""

# A trajectory whose energy rises by this much has diverged.
_DIVERGENCE = 1000.0
# The mean acceptance that the step is tuned to, at first and at most. Rare divergences raise it, but many are a
# sign of a jump in the target, which no step is short enough for.
_ACCEPTANCE, _MOST_ACCEPTANCE, _MANY_DIVERGED = 0.8, 0.96, 0.03
# A mode's metric counts as this many points for each dimension, against those of the chains.
_PRIOR_POINTS = 10
_MOST_REFLECTIONS = 200


class Walls(NamedTuple):
    """The points w with w @ normals ≥ limits, for normals (size, c). Trajectories are reflected at the others."""

    normals: Array
    limits: Array


class NoUTurn:
    """Trajectories follow `gradient`, which may be that of an approximation. The true target accepts their ends.

    Each mode has its own dense metric, and a chain uses that of the mode which it is in.

    Args:
        log_density: The target.
        gradient: What trajectories follow.
        modes: A Gaussian for each mode, in all dimensions.
        walls: Any that confine the target.
        cost: The effort of one gradient, in evaluations of the target.
        deepest: A trajectory doubles at most this often.
    """

    def __init__(
        self,
        log_density: LogDensity,
        gradient: Gradient,
        modes: Mixture,
        walls: Walls | None = None,
        cost: float = 1.0,
        deepest: int = 10,
    ) -> None:
        self._log_density, self._gradient, self._modes, self._deepest = log_density, gradient, modes, deepest
        self._roots, self._walls, self._cost, self.effort = modes.roots.copy(), walls, cost, 0.0
        self._step = StepSize(len(modes.basis) ** -0.25, _ACCEPTANCE)
        self._diverged: list[float] = []

    def move(self, rng: np.random.Generator, state: State) -> State:
        rows, before = np.arange(len(state.w)), self._modes.log_memberships(state.w)
        labels = (before + rng.gumbel(size=before.shape)).argmax(axis=0)
        roots = self._roots if len(self._roots) == 1 else self._roots[labels]
        # A step of one length can resonate with a nearly Gaussian target.
        steps = self._step.value * rng.uniform(0.8, 1.2, len(rows))
        end = _trajectories(rng, self._gradient, state.w, roots, steps, self._walls, self._deepest)
        self._step.update(float(end.acceptance.mean()))
        self._diverged.append(float(end.diverged.mean()))
        self.effort += len(rows) + self._cost * end.gradients
        belonging = (self._modes.log_memberships(end.w) - before)[labels, rows]
        return state.moved(rng, end.w, self._log_density(end.w), belonging - end.rise)._replace(diverged=end.diverged)

    def adapt(self, rng: np.random.Generator, w: Array) -> None:
        """Move each metric towards its points' covariance, and shorten the step if late trajectories diverged."""
        held = _PRIOR_POINTS * w.shape[1]
        w = w[:: len(w) // (10 * held + 2000) + 1 | 1]
        labels = self._modes.log_memberships(w).argmax(axis=0)
        for mode in np.flatnonzero(np.bincount(labels) > w.shape[1]):
            points = w[labels == mode]
            standard = np.linalg.solve(self._roots[mode], (points - points.mean(axis=0)).T)
            variances, axes = np.linalg.eigh(standard @ standard.T / len(points))
            # Where the points are many, a metric that is far too wide is not allowed to outweigh them.
            before = (4 * variances).clip(1e-6, 1) if len(points) > held else 1.0
            shrunk = (len(points) * variances + held * before) / (len(points) + held)
            self._roots[mode] = self._roots[mode] @ axes * np.sqrt(shrunk)
            if mode == 0:
                self._step.value /= np.exp(np.log(shrunk).mean() / 2)
        late = self._diverged[len(self._diverged) // 2 :]
        if self._cost >= 1 and 0 < sum(late) < _MANY_DIVERGED * len(late):
            self._step.acceptance = min((1 + self._step.acceptance) / 2, _MOST_ACCEPTANCE)
        self._diverged.clear()
        self._step.release()


class _Ends(NamedTuple):
    """The drawn points, how far the followed log density rose on the way, and how the trajectories went."""

    w: Array
    rise: Array
    acceptance: Array
    diverged: Array
    gradients: int


def _trajectories(
    rng: np.random.Generator,
    gradient: Gradient,
    start: Array,
    roots: Array,
    steps: Array,
    walls: Walls | None,
    deepest: int,
) -> _Ends:
    """Double each trajectory until it turns back. Momenta are standard normal, and `roots` take them to velocities."""
    count, size = start.shape
    rows, total = np.arange(count), rng.standard_normal(start.shape)
    first, slope = gradient(start)
    level = first - np.vecdot(total, total) / 2
    # The position, momentum and force at the backward and at the forward end.
    ends = np.array([[start, total, _times(roots.mT, rows, slope)]] * 2)
    drawn, value, log_weight = start.copy(), first.copy(), np.zeros(count)
    accepted, taken, diverged = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    for depth in range(deepest):
        sides = rng.integers(2, size=len(rows))
        step, (w, momentum, force) = (steps[rows] * (2 * sides - 1))[:, None], ends[sides, :, rows].swapaxes(0, 1)
        (points, momenta), values = np.zeros((2, 2**depth, len(rows), size)), np.empty((2**depth, len(rows)))
        sound = np.ones(len(rows), bool)
        for i in range(2**depth):
            w, momentum = _drift(w, momentum + step / 2 * force, step, roots, rows, walls)
            # A diverged trajectory stands still, so that the target is not asked about absurd points.
            w = np.where(sound[:, None], w, start[rows])
            values[i], slope = gradient(w)
            force = _times(roots.mT, rows, slope)
            points[i], momenta[i] = w, (momentum := momentum + step / 2 * force)
            sound &= values[i] - np.vecdot(momentum, momentum) / 2 - level[rows] > -_DIVERGENCE
            values[i, ~sound] = -np.inf
        logs = np.fmax(values - np.vecdot(momenta, momenta) / 2 - level[rows], -np.inf)
        accepted[rows] += np.exp(np.minimum(logs, 0)).sum(axis=0)
        taken[rows] += 2**depth
        diverged[rows], ends[sides, :, rows] = ~sound, np.stack([w, momentum, force], axis=1)
        for length in 2 ** np.arange(1, depth + 1):
            parts = momenta.reshape(-1, length, len(rows), size)
            sound &= _no_u_turn(parts.sum(axis=1), parts[:, 0], parts[:, -1]).all(axis=0)

        picks, added = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0), np.logaddexp.reduce(logs, axis=0)
        new = np.flatnonzero(sound & (added - log_weight[rows] > -rng.exponential(size=len(rows))))
        drawn[rows[new]], value[rows[new]] = points[picks[new], new], values[picks[new], new]
        log_weight[rows] = np.logaddexp(log_weight[rows], added)
        total[rows] += momenta.sum(axis=0)
        rows = rows[sound & _no_u_turn(total[rows], ends[0, 1, rows], ends[1, 1, rows])]
        if not len(rows):
            break
    return _Ends(drawn, value - first, accepted / taken, diverged, int(taken.sum()) + count)


def _drift(
    w: Array, momentum: Array, step: Array, roots: Array, rows: Array, walls: Walls | None
) -> tuple[Array, Array]:
    """The position and the momentum after moving freely for a step, but for reflections (Pakman and Paninski)."""
    for _ in range(0 if walls is None else _MOST_REFLECTIONS):
        assert walls
        move = step * _times(roots, rows, momentum)
        rates = move @ walls.normals
        shares = np.where(rates < 0, (walls.limits - w @ walls.normals) / rates, np.inf)
        if not (hit := shares.min(axis=1, keepdims=True) < 1).any():
            break
        share = np.where(hit, shares.min(axis=1, keepdims=True).clip(0), 0.0)
        normal = _times(roots.mT, rows, walls.normals.T[shares.argmin(axis=1)])
        reflected = momentum - 2 * normal * (np.vecdot(momentum, normal) / np.vecdot(normal, normal))[:, None]
        w, momentum, step = w + share * move, np.where(hit, reflected, momentum), (1 - share) * step
    return w + step * _times(roots, rows, momentum), momentum


def _times(matrices: Array, rows: Array, vectors: Array) -> Array:
    """Each vector times the matrix of its row, or the one that all share."""
    return vectors @ matrices[0].T if len(matrices) == 1 else np.matvec(matrices[rows], vectors)


def _no_u_turn(total: Array, first: Array, last: Array) -> Array:
    """Whether a stretch with this sum of momenta is still growing at both of its ends."""
    return (np.vecdot(total, first) > 0) & (np.vecdot(total, last) > 0)
