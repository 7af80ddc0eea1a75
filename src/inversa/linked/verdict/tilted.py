"""Weighted draws from the tilted distribution of each sounding, for many soundings at once."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...arrays import Array
from ...model.budget import CallBudget
from ...posterior.batched_check import costs_at
from ...posterior.examine import examine
from ...posterior.moments import antithetic
from ...posterior.thresholds import DEFAULT_BUDGET
from ...sampling.sample import resample
from ...solver.linearisation import linearise
from ...solver.objective import Objective
from ...solver.solve import solve
from ..elimination import eliminate, reported_precision
from ..marginal import marginal_root
from ..partition import Partition
from ..reduction import holding

#: The number of draws at each stage, and the largest `spread` of their weights at which they are trusted.
STAGES = (16, 0.02), (128, 0.45), (1024, 1.6), (8192, 6.0)
# At this spread one draw in ten carries the weight. More draws will not help, and the samplers of `infer` do better.
_MOST_SPREAD = 3.0
# The first stage is skipped within so many sds of a bound. Stopping only where its few draws miss the bound would bias
# each site, and that adds up over a batch.
_NEAR_BOUND = 4.0
# Bounded unknowns do not follow a draw of the shared ones that would move them by less than this many of their sds.
# The rare draw that this carries across a bound would drown what all the others show.
_SLIGHT = 0.1
# Arrays of this many numbers stay in the cache.
_BLOCK = 2**18


class Approximation(NamedTuple):
    """The Gaussian of the coupled unknowns as some soundings see it, relative to the joint mode.

    Attributes:
        u: (k, size) the mode.
        centre: (k, c + s) the Gaussian's mean.
        roots: (k, c + s, c + s) the root of its covariance, as `Marginals.roots` gives it.
        gradient, precision: What has been added to each site, beyond the quadratic model at the mode.
        rugged: (k,) which soundings have other modes in their own unknowns.
        seeds: (k,) of their random numbers.
    """

    u: Array
    centre: Array
    roots: Array
    gradient: Array
    precision: Array
    rugged: Array
    seeds: Array

    def take(self, rows: Array) -> "Approximation":
        """That of some of the soundings."""
        return Approximation._make(values[rows] for values in self)


class TiltedDraws(NamedTuple):
    """Draws for some soundings. Each comes again with its linked and its shared part negated, and set to zero.

    Those variants have all else in common, so their differences show one sounding's tiny effect on an unknown that
    thousands share, which the noise of plain draws would drown.

    Attributes:
        rows: (k,) the soundings.
        w: (k, draws, size) in units of the Gaussian. The second half mirrors the first.
        weights: (k, draws, 3 or 1, 3 or 1) for each of the `signs`. The mean over + and − sums to 1.
        gaussian: (k, draws) the weights that make the draws stand for the Gaussian, or None if there are none.
        spread: (k,) the rms difference of the two, relative to the mean weight.
        trusted: (k,) whether that is small enough for so many draws.
    """

    rows: Array
    w: Array
    weights: Array
    gaussian: Array | None
    spread: Array
    trusted: Array


class Tilted:
    """The tilted distributions of the soundings of an objective on `partition.free`.

    Draws have their variants at zero only with `zeros`.
    A sounding that needs the samplers of `infer` gets `ess` of theirs.

    Attributes:
        signs: The factors on the linked part of a draw, and those on its shared part.
        axes: (k, size, size) with `origin` + w @ axes the u of a draw.
    """

    def __init__(
        self, partition: Partition, objective: Objective, approximation: Approximation, ess: int, *, zeros: bool
    ) -> None:
        self.partition, self.objective, self._given, self._ess = partition, objective, approximation, ess
        self._point = point = linearise(objective, approximation.u)
        parts, size = eliminate(partition, reported_precision(objective, point)), partition.local.size
        # Under a flat prior, only an empty sounding may leave its own unknowns undetermined.
        empty = False if objective.data.present is None else ~objective.data.present.any(axis=1)
        self._proper = ~parts.cov_root.null.any(axis=1) | empty
        # Rows for the local errors, and then for a unit move of each coupled unknown, which the local ones follow.
        self._moves = marginal_root(partition, parts, np.eye(len(partition.coupled))[None]).root
        self._gradient = point.gradient[:, partition.coupled] + approximation.gradient
        self._precision = parts.rest - parts.cross.mT @ parts.cross + approximation.precision
        self.axes = np.concatenate([self._moves[:, :size], approximation.roots @ self._moves[:, size:]], axis=1)
        self.origin = point.u + np.vecmat(approximation.centre, self._moves[:, size:])
        self._near_bound, self._unfollowed = np.zeros(len(point.u), bool), None
        if size and partition.local.space.bounded:
            space, z = objective.space, objective.space.working(self.origin, objective.data.offset)
            room = np.minimum(z - space.lower, space.upper - z) / np.linalg.norm(space.apply_root(self.axes), axis=1)
            self._near_bound = (room[:, partition.local.rows] < _NEAR_BOUND).any(axis=1)
            if zeros and (s := partition.shared.size):
                slight = np.linalg.norm(approximation.roots[:, -s:] @ parts.cross.mT, axis=(1, 2)) < _SLIGHT
                self._unfollowed = self.axes[:, -s:, partition.local.index] * (slight & self._near_bound)[:, None, None]
        self.signs = [
            np.array([1, -1, 0][: 2 + zeros if group.size else 1]) for group in (partition.linked, partition.shared)
        ]

    def variant(self, w: Array, linked: int, shared: int) -> Array:
        """Draws with these factors on their parts."""
        partition = self.partition
        return w * np.repeat([1, linked, shared], [partition.local.size, partition.linked.size, partition.shared.size])

    def stages(self, pending: Array) -> Iterator[TiltedDraws]:
        """Ever larger samples, for as long as the caller leaves a sounding `pending`.

        Where importance sampling fails, the samplers of `infer` draw the sounding's own unknowns.
        """
        pending &= self._proper
        size, own = self.axes.shape[1], self.partition.local.size > 0
        hopeful = ~self._given.rugged
        for count, limit in STAGES:
            skipped = self._near_bound & (count == STAGES[0][0])
            rows, together = np.flatnonzero(pending & hopeful & ~skipped), max(_BLOCK // (count * size), 1)
            for first in range(0, len(rows), together):
                part = rows[first : first + together]
                w, gaussian = _design(self._given.seeds[part], size, count)
                yield (draws := self._weighted(part, w, gaussian, np.log(gaussian), limit))
                hopeful[part] = (draws.spread < _MOST_SPREAD) | (not own) | (count == STAGES[0][0])
        for row in np.flatnonzero(pending).tolist() if own else ():
            if (sampled := self._sampled(row)) is not None:
                yield sampled

    def _sampled(self, row: int) -> TiltedDraws | None:
        """Draws of one sounding whose own unknowns are from their true posterior at the coupled ones' mean."""
        partition, rows, rng = self.partition, np.array([row]), np.random.default_rng(self._given.seeds[row])
        local, count = partition.local, 2 * self._ess
        centre = self._points(rows, np.zeros((1, 1, self.axes.shape[1])))[0][0]
        held = holding(partition.held, partition.coupled_rows, self.objective.take(rows), centre)
        held = held.with_evaluator(CallBudget(held.evaluator, held.calls + DEFAULT_BUDGET))
        start = held.space.nearest_inside(centre[:, local.index], held.data.offset)
        posterior = examine(held, solve(held, start), ess=self._ess, seed=int(self._given.seeds[row]), quick=False)
        if not posterior.reliable:
            return None
        u = posterior.sample.u[resample(rng, posterior.sample.weights, count)] - centre[:, local.index]
        own = np.linalg.solve(self._moves[row, : local.size][:, local.index].T, u.T).T
        coupled = rng.standard_normal((count // 2, len(partition.coupled)))
        w = np.hstack([np.concatenate([own[0::2], own[1::2]]), np.concatenate([coupled, -coupled])])[None]
        log_base = -self._log_ratio(rows, self.variant(w, 0, 0))
        return self._weighted(rows, w, np.full((1, count), 1 / count), log_base, _MOST_SPREAD)._replace(gaussian=None)

    def _weighted(self, rows: Array, w: Array, gaussian: Array, log_base: Array, limit: float) -> TiltedDraws:
        logs = np.full((*w.shape[:2], *map(len, self.signs)), -np.inf)
        for i, j in np.ndindex(*logs.shape[2:]):
            if (signs := (self.signs[0][i], self.signs[1][j])) != (0, 0):
                logs[..., i, j] = log_base + self._log_ratio(rows, self.variant(w, *signs))
        weights = np.exp(logs - logs[..., :2, :2].max(axis=(1, 2, 3), keepdims=True))
        weights /= weights[..., :2, :2].mean(axis=(2, 3), keepdims=True).sum(axis=1, keepdims=True)
        change = weights[..., :2, :2] - gaussian[..., None, None]
        spread = np.nan_to_num(np.sqrt(w.shape[1] * (change**2).mean(axis=(2, 3)).sum(axis=1)), nan=np.inf)
        return TiltedDraws(rows, w, weights, gaussian, spread, spread < limit)

    def points(self, rows: Array, w: Array) -> Array:
        """u (k, draws, size) for draws."""
        return self._points(rows, w)[0]

    def _points(self, rows: Array, w: Array) -> tuple[Array, Array]:
        """u, and the move of the coupled unknowns from the mode.

        The bounds of shared unknowns belong to their prior, and must not count once for each sounding. So a draw that
        lies beyond them stands for the nearest that does not.
        """
        partition, given, size = self.partition, self._given, self.partition.local.size
        move, shared = given.centre[rows, None] + w[..., size:] @ given.roots[rows], partition.shared
        if shared.size and shared.space.bounded:
            mode, offset = given.u[0, shared.index], self.objective.data.offset
            values = (mode + move[..., -shared.size :]).reshape(-1, shared.size)
            inside = shared.space.nearest_inside(values, None if offset is None else offset[:1, shared.rows])
            move[..., -shared.size :] = (inside - mode).reshape(*w.shape[:2], -1)
        u = given.u[rows, None] + np.concatenate([w[..., :size], move], axis=2) @ self._moves[rows]
        if self._unfollowed is not None:
            u[..., partition.local.index] -= w[..., -shared.size :] @ self._unfollowed[rows]
        return u, move

    def _log_ratio(self, rows: Array, w: Array) -> Array:
        """(k, draws) the log of the true likelihood and local prior over their Gaussian. −∞ where the model fails."""
        (u, move), own = self._points(rows, w), w[..., : self.partition.local.size]
        quadratic = np.vecdot(own, own) + np.vecdot(move, 2 * self._gradient[rows, None] + move @ self._precision[rows])
        ratio = (self._point.cost[rows, None] + quadratic - costs_at(self.objective, rows, u)) / 2
        return np.where(np.isnan(ratio), -np.inf, ratio)


def _design(seeds: Array, size: int, count: int) -> tuple[Array, Array]:
    """Antithetic draws (k, count, size), and the weights that make them standard normal.

    All are one Sobol set, shifted at random for each sounding (Cranley and Patterson), so that errors do not add up.
    """
    points, factors = _sobol(size, count // 2)
    shifts = (seeds.astype(np.uint64)[:, None] * factors >> 11) * 2.0**-53
    return antithetic(ndtri(((points + shifts[:, None]) % 1).clip(1e-12)))


@lru_cache(maxsize=len(STAGES))
def _sobol(size: int, count: int) -> tuple[Array, Array]:
    """Points in the unit cube, and an odd factor for each axis that makes a seed into its shift."""
    from scipy.stats import qmc

    return qmc.Sobol(size, rng=0).random(count), np.random.SeedSequence(0).generate_state(size, np.uint64) | 1
