"""The search for modes, by multistart. No check on a sample reveals a missed mode, so this has stopping rules."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...arrays import Array
from ...display import counted
from ...gaussian.estimate import Estimate
from ...sampling.mixture import sobol_normals
from .. import thresholds
from ..descent import Descent, Ends
from ..laplace import Gaussians
from ..target import Points, Target
from .minima import Minima
from .screening import Screening, screen
from .variable_projection import Roles, find_roles, funnels, solve_amplitudes, widest

# The most steps of a descent, and the most descents between two looks at the stopping rules.
_MOST_ITERATIONS, _MOST_AT_ONCE = 80, 1024


def spread_points(target: Target, rng: np.random.Generator, modes: Gaussians) -> Iterator[Array]:
    """Endless blocks of Sobol points v that cover the prior. Where it has no bounds, they go up to twice as far.

    An improper prior has no width. There they lie at all distances from the mode, from a few sds to its own size.
    """
    scores, space = target.scores, target.objective.space
    centre = np.where(scores.scaled, 0.0, space.centre)
    near = far = np.ones(target.size)
    if len(modes.costs) and not scores.normal.all():
        centre, sds = np.where(scores.normal, 0.0, modes.centres[0]), np.linalg.norm(modes.roots[0], axis=0)
        size = np.where(scores.mapped, 1.0, np.abs(centre + space.coordinates(2 * space.offset[None])[0]).clip(1))
        far = (10 * sds).clip(1.5 * size, np.where(scores.mapped, 2, 30) * size)
        near = np.minimum(3 * sds, far)
    for uniforms, normals in sobol_normals(rng, target.size, thresholds.SCREENED):
        shares = uniforms[:, None]
        proper = np.where(scores.mapped, 1.0, (0.6 + 1.6 * shares).clip(1))
        v = centre + normals * np.where(scores.normal, proper, far * (near / far) ** (1 - 2 * shares).clip(0))
        # Reflected at the bounds, the points do not pile up on them.
        yield target.inside(2 * target.inside(v) - v)


class Multistart:
    """Descents from points spread over the prior, until the stopping rules hold.

    The retrieval's own mode is the first minimum, but only spread points count as finding one. So a good `start` never
    shortens the search.

    Attributes:
        minima: What was found.
        starts: The spread points that were followed to a minimum, by chord steps or by a descent.
        linear: Whether the screening found the model linear over the prior.
        arrived: The share of the prior from which chord steps lead to the retrieval's mode.
        least_linear: The screened points, those where the model is least linear first.
    """

    def __init__(self, target: Target, rng: np.random.Generator, retrieved: Estimate, thorough: bool) -> None:
        self.target, self._rng, self._retrieved, self._thorough = target, rng, retrieved, thorough
        self.minima, self._descent = Minima(target), Descent(target)
        self.starts, self.linear, self.arrived = 0, False, 0.0
        self._waiting = self.least_linear = np.empty((0, target.size))
        self._widest, self._scanned = Gaussians.none(target.size), 0
        self._tried, self._visited = 0, [(self._waiting, np.empty(0))]

    @property
    def complete(self) -> bool:
        """Whether the heavy modes were found so often that another like them is unlikely."""
        if not self.minima:
            return self.starts >= thresholds.RUGGED_STARTS
        return self.minima.unseen_mass < thresholds.UNSEEN_POSTERIOR

    @cached_property
    def roles(self) -> Roles:
        """Which coordinates are amplitudes, and which only change the noise."""
        return find_roles(self.target, self.minima.modes.take([0]), np.random.default_rng(0))

    def run(self, points: Array) -> None:
        """Descend from these points, and search until the stopping rules hold or `MOST_STARTS` is reached."""
        if not self._tried:
            self._begin()
        self._follow(points, hits=0)
        while (missing := min(self._wanted(), thresholds.MOST_STARTS) - self.starts) > 0:
            count = min(max(missing, self.starts // 4), max(self.starts, thresholds.SCREENED), _MOST_AT_ONCE)
            rugged = len(self.minima) >= thresholds.RUGGED_MINIMA or self.starts >= thresholds.RUGGED_STARTS
            self._follow(self._scan(count) if rugged and self.minima else self._next(count), hits=1)

    def typical_points(self, count: int) -> Array:
        """The heavy modes, and points of high density that the descents passed through, by farthest-point sampling."""
        modes, size = self.minima.modes, self.target.size
        v, costs = map(np.concatenate, zip(*self._visited, strict=True))
        v, chosen = v[costs < modes.costs[0] + size + 3 * np.sqrt(2 * size)], list(modes.centres[modes.masses > 1e-3])
        nearest = np.linalg.norm(v - chosen[0], axis=1)
        while len(chosen) < count and nearest.max(initial=0) > 0.1:
            chosen.append(v[nearest.argmax()])
            nearest = np.minimum(nearest, np.linalg.norm(v - chosen[-1], axis=1))
        return np.array(chosen[:count])

    def funnels(self) -> Gaussians:
        """Those that the scan of a rugged cost has shown."""
        if not self._widest.sds.size:
            return Gaussians.none(self.target.size)
        return funnels(self._widest, self.minima.modes, self.roles, self._scanned)

    def describe(self) -> str:
        """What was searched, in a sentence or two."""
        minima = self.minima
        text = (
            f"The search for modes tried {counted(self._tried, 'point')} spread over the prior, and followed "
            f"{self.starts:,} of them to a minimum."
        )
        if len(minima) > 1:
            heaviest = counted(int(minima.hits[minima.order[0]]), "time")
            text += f" It found {len(minima):,} distinct ones, and the heaviest {heaviest}."
        return text

    def _wanted(self) -> int:
        """The starts to have made, by the stopping rules."""
        minima, least = self.minima, thresholds.MANY_STARTS if self._thorough else 0
        if not self.complete:
            return max(self.starts + max(self.starts // 2, 4), least)
        if len(minima) < 2:
            return least
        count, heavy_hits = minima.converged.sum(), minima.hits[minima.gaussians.masses > 0.01].sum()
        easy = count < 2 * thresholds.RUGGED_MINIMA and heavy_hits > thresholds.EASY_SHARE * self._tried
        waived = self.target.evaluations >= (thresholds.EASY_EVALUATIONS if easy else thresholds.MANY_EVALUATIONS)
        good_turing = (np.count_nonzero(minima.converged & (minima.hits < 2)) + 1) / self._tried
        if waived or good_turing <= thresholds.UNSEEN_PRIOR:
            return least
        return max(least, min(int((count + 0.5) / np.sqrt(thresholds.UNSEEN_PRIOR)), thresholds.MANY_STARTS))

    def _begin(self) -> None:
        """Descend from the retrieval's mode to that in v, which differs at a bound, and screen points against it."""
        target, mode = self.target, self._retrieved
        v, differentiable = target.scores.to_v(mode.u), np.isfinite(mode.cost + mode.jacobian.sum()).all()
        if (on_bound := target.scores.mapped & (np.abs(v) > 6)).any():
            self._follow(np.where(on_bound, 3 * np.sign(v), v), hits=0)
        elif differentiable:
            start = Points(v, mode.outputs, target.cost(v, mode.outputs), target.from_working(v, mode.jacobian))
            self.minima.add(self._descent.resume(start, self._tolerance, _MOST_ITERATIONS), np.zeros(1))
        self._spread = spread_points(target, self._rng, self.minima.gaussians)
        if differentiable and self.minima:
            self._screen()

    def _screen(self) -> None:
        """Count the first points that chord steps take to the mode as hits, and descend from the others."""
        target, mode, count = self.target, self.minima.gaussians.centres[0], thresholds.SCREENED
        # A quarter go only part of the way, for other modes nearby under a vague prior. They do not count as hits.
        shares = np.minimum(0.03 ** (1 - 4 * (np.arange(2 * count) + 0.5) / count), 1)
        points = mode + shares[:count, None] * (self._next(count) - mode)
        found = screen(target, self._retrieved, points)
        # Among many unknowns, few of the first points lie far out along any one direction.
        if target.size > 4 or found.errors.max() > thresholds.LINEAR_WITHIN:
            points = np.vstack([points, more := self._next(count)])
            found = Screening(*map(np.append, found, screen(target, self._retrieved, more)))
        spread, arrived = shares[: len(points)] == 1, found.arrived
        self.linear, self.arrived = found.errors.max() < thresholds.LINEAR_WITHIN, arrived[spread].mean()
        self.least_linear = points[np.argsort(-found.errors)]

        # Where Jacobians are costly only some points are followed, and of those that arrived only the most suspicious.
        most = int(np.clip(thresholds.LEAST_JACOBIANS / (target.jacobian_calls + 1), *thresholds.LEAST_STARTS))
        failed, suspicion = np.flatnonzero(~arrived), np.where(arrived, found.suspicion, 0)
        worst = np.argsort(-suspicion, kind="stable")[: min(np.count_nonzero(suspicion >= 1), most // 3)]
        suspects = np.r_[failed[np.linspace(0, len(failed) - 1, min(most, len(failed))).astype(int)], worst]
        self.minima.hits[0] = self.starts = int(np.delete(arrived & spread, suspects).sum())
        # From wrong amplitudes, descents tend to one order of like terms, such as two decays. From right ones, to both.
        if len(failed) >= most // 2:
            points[suspects[::2]] = self._with_best_amplitudes(points[suspects[::2]])[0]
        self._follow(points[suspects], hits=spread[suspects])

    def _next(self, count: int) -> Array:
        """Further spread points."""
        while len(self._waiting) < count:
            self._waiting = np.vstack([self._waiting, next(self._spread)])
        points, self._waiting = np.split(self._waiting, [count])
        self._tried += count
        return points

    def _scan(self, count: int) -> Array:
        """The best of many spread points with their amplitudes solved for, of those that no known minimum explains."""
        points, axes, sds = self._with_best_amplitudes(self._next(thresholds.SCANNED_PER_START * count))
        costs = np.fmin(-2 * self.target.log_density(points), np.inf)
        costs[self.minima.explain(points, costs)] = np.inf
        self._widest = widest(Gaussians(points, costs, axes, sds), self._widest)
        self._scanned += len(points)
        return points[np.argsort(costs, kind="stable")[:count]]

    def _with_best_amplitudes(self, points: Array) -> tuple[Array, Array, Array]:
        return solve_amplitudes(self.target, self.roles, self.minima.gaussians.centres[self.minima.order[0]], points)

    def _follow(self, starts: Array, hits: Array | int) -> None:
        """Descend from these points. Each counts as so many finds of the minimum that it leads to."""
        hits = np.broadcast_to(hits, len(starts)).astype(int)
        for part in self.target.jacobian_batches(len(starts)):
            self.minima.add(self._descent.run(starts[part], self._tolerance, _MOST_ITERATIONS), hits[part])
            self.starts += int(hits[part].sum())

    def _tolerance(self, ends: Ends) -> Array:
        """That of `Minima`. The points are kept for `typical_points` on the way."""
        self._visited.append((ends.points.v, ends.points.cost))
        return self.minima.tolerance(ends)
