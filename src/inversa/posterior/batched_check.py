"""Shows by array operations on many soundings at once that their Gaussian answers are adequate.

Each sounding gets antithetic, stratified draws from its own Gaussian, a quarter of them widened. They are weighted
once to stand for the posterior and once for the Gaussian, whose moments are known and so serve as a control variate.
Those that neither pass nor plainly fail get more draws. The check sees only the surroundings of each mode.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..solver.objective import Objective
from .checks import GaussianAnswer, judged_changes
from .moments import WIDE_SHARE, ControlVariate, WeightedDraws, antithetic, summarise
from .thresholds import LIMITS

# Soundings draw from one of so many designs, chosen by their seeds, so that their errors average out over a batch.
_DESIGNS = 16
# Arrays of this many numbers stay in the cache.
_BLOCK = 2**16


class _Stage(NamedTuple):
    """The number of draws, and the largest rms and largest log of their weights at which their errors are trusted."""

    draws: int
    spread: float
    log_weight: float


_STAGES = _Stage(32, 0.08, 1.0), _Stage(128, 0.2, 2.0), _Stage(1024, 0.5, 3.0)
#: The most calls that the check takes for a sounding.
MOST_CALLS = sum(stage.draws for stage in _STAGES)


class BatchedCheck(NamedTuple):
    """Arrays over k soundings, and over the e elements of the state and the derived quantities.

    Attributes:
        passed: (k,) whether the Gaussian answer is adequate for every element. Elsewhere the rest means nothing.
        mean, sd, quantiles, ess: As in `Moments`.
        log_mass: (k,) the log of the integral of exp(−J/2) over u.
    """

    passed: Array
    mean: Array
    sd: Array
    quantiles: Array
    ess: Array
    log_mass: Array


def sounding_seeds(seed: int, y: Array) -> Array:
    """(k,) seeds that depend on each measurement and not on its place in the batch."""
    bits = np.ascontiguousarray(y, float).view(np.uint64)
    factors = np.random.SeedSequence(seed).generate_state(y.shape[1] + 1, np.uint64) | np.uint64(1)
    mixed = ((bits ^ (bits >> 32)) * factors[1:]).sum(axis=1) + factors[0]
    return (((mixed ^ (mixed >> 29)) * factors[0]) >> 11).astype(np.int64)


def check_gaussians(objective: Objective, estimate: Estimate, seeds: Array, rows: Array) -> BatchedCheck:
    """The check of those soundings of an objective that have the numbers `rows`. The others do not pass."""
    k, size = len(estimate.u), estimate.layout.size
    found = BatchedCheck(np.zeros(k, bool), *(np.full((k, *s), np.nan) for s in ((size,), (size,), (3, size), (), ())))
    gaussians = _Gaussians(objective, estimate, seeds)
    rows = rows[gaussians.usable[rows]]
    for stage in _STAGES:
        count = max(_BLOCK // (stage.draws * max(size, objective.space.size)), 1)
        undecided = [rows[:0]]
        for first in range(0, len(rows), count):
            part = rows[first : first + count]
            checked, hopeful = gaussians.check(part, stage)
            for whole, values in zip(found, checked, strict=True):
                whole[part] = values
            undecided.append(part[hopeful & ~checked.passed])
        rows = np.concatenate(undecided)
    return found


class _Gaussians:
    """The Gaussian answers of k soundings, on the scale on which they are judged."""

    def __init__(self, objective: Objective, estimate: Estimate, seeds: Array) -> None:
        self._objective, self._estimate, self._designs = objective, estimate, seeds % _DESIGNS
        self._answer, self._root = GaussianAnswer.of(estimate), estimate.cov_root.root
        self._slopes = judged_changes(estimate, self._root).mT / self._answer.unit[..., None]
        self._linear = not (objective.problem.derive or estimate.space.transforms)
        size = objective.space.size
        self._laplace = (size * np.log(2 * np.pi) - estimate.cost - estimate.cov_root.log_precision()) / 2
        self.usable = np.isfinite(self._laplace + (self._answer.sd + self._answer.centre).sum(axis=1))

    def check(self, rows: Array, stage: _Stage) -> tuple[BatchedCheck, Array]:
        """The result for some soundings, and which of them more draws might yet show to be adequate."""
        objective, designs = self._objective, self._designs[rows]
        w, squares, gaussian = (each[designs] for each in _design(objective.space.size, stage.draws))
        u = self._estimate.u[rows, None] + w @ self._root[rows]
        log_ratios = (self._estimate.cost[rows, None] + squares - costs_at(objective, rows, u)) / 2
        posterior = gaussian * np.exp(log_ratios)
        mean_ratio = posterior.sum(axis=1, keepdims=True)
        posterior /= mean_ratio
        spread = np.sqrt(np.vecdot(posterior - gaussian, posterior / gaussian - 1))

        answer, slopes, pairs = self._answer.take(rows), self._slopes[rows], (len(rows), -1, 2, stage.draws // 2)
        linear, sd = (slopes @ w.mT).reshape(pairs), np.sqrt(np.vecdot(slopes, slopes)) + 1e-12
        values = linear if self._linear else answer.standardised(objective.take(rows), u).reshape(pairs)
        control = ControlVariate(linear, gaussian.reshape(pairs), 0 * sd, sd)
        found, checks = summarise(WeightedDraws(values, posterior.reshape(pairs), control), answer, many=False)
        # A measure near its limit is left to the sampler, which can call it borderline.
        clear = checks.passed & (checks.severity + (2 * checks.errors / LIMITS).max(axis=0) < 1)
        trusted = (spread < stage.spread) & (log_ratios.max(axis=1) < stage.log_weight)
        # The variance shows sooner than the sd that a posterior is too narrow, since its error does not grow with that.
        narrow = checks.measures[1] + 2 * checks.errors[1] * checks.measures[1] < 1 - LIMITS[1]
        hopeful = ~(checks.failed | narrow).reshape(len(rows), -1).any(axis=1) & (spread < 2 * _STAGES[-1].spread)
        passed = trusted & clear.reshape(len(rows), -1).all(axis=1)
        log_mass = self._laplace[rows] + np.log(mean_ratio[:, 0])
        return BatchedCheck(passed, found.mean, found.sd, found.quantiles, found.ess, log_mass), hopeful


def costs_at(objective: Objective, rows: Array, u: Array) -> Array:
    """J (k, draws) at the points u (k, draws, size) of some soundings."""
    members, flat = rows.repeat(u.shape[1]), u.reshape(-1, u.shape[2])
    step = objective.compiled_step
    count = step.capacity if step else max(_BLOCK // objective.likelihood.width, 1)
    parts = []
    for first in range(0, len(flat), count):
        own, points = objective.take(members[first : first + count]), flat[first : first + count]
        if step is None:
            parts.append(own.cost(points))
            continue
        own.evaluator.spend(len(points))
        own.attribute(len(points))
        parts.append(step.cost(own.soundings, points))
        if own.space.bounded:
            parts[-1] = np.where(own.space.inside(points, own.data.offset), parts[-1], np.inf)
    return np.concatenate(parts).reshape(u.shape[:2])


@lru_cache(maxsize=len(_STAGES))
def _design(size: int, count: int) -> tuple[Array, Array, Array]:
    """For each design: draws (count, size), their squared lengths, and the weights that make them a standard normal."""
    rng, wide = np.random.default_rng(count), int(WIDE_SHARE * count / 2)

    def latin_hypercube(points: int) -> Array:
        cells = rng.permuted(np.broadcast_to(np.arange(points)[:, None], (_DESIGNS, points, size)), axis=1)
        return ndtri((cells + rng.random(cells.shape)) / points)

    w, weights = antithetic(np.concatenate([latin_hypercube(wide), latin_hypercube(count // 2 - wide)], axis=1))
    return w, np.vecdot(w, w), weights
