"""The distinct local minima of the cost, and how often the search has found each."""

import numpy as np

from ...arrays import Array
from ...model.differences import generic
from .. import thresholds
from ..descent import Ends
from ..laplace import Gaussians, principal_axes
from ..target import Target

# The decrement at which a descent to the lowest minimum ends.
_TOLERANCE = 0.02
# Descents, and scanned points, are compared with only so many of the heaviest minima, since that takes time.
_MOST_FOR_DESCENTS, _MOST_FOR_SCANS = 16, 256


def variance_shares(target: Target, modes: Gaussians) -> Array:
    """The largest share that each mode's distance has in any unknown's variance. The heaviest mode comes first."""
    x = target.state(modes.centres)
    within = ((target.state(modes.centres[0] + modes.roots[0]) - x[0]) ** 2).sum(axis=0)
    between = modes.masses[:, None] * (x - modes.masses @ x) ** 2
    return np.nan_to_num(between / (within + between.sum(axis=0))).max(axis=1)


def with_observed_curvature(target: Target, modes: Gaussians) -> Gaussians:
    """The Gaussians, each narrowed along the direction in which the cost's own curvature most exceeds the Fisher one.

    Where the model turns back short of the data, its Jacobian vanishes and the Fisher curvature is far too small. Two
    steps of power iteration on the Hessian's second-order term find that direction, at a Jacobian each.
    """
    points, step = target.linearise(modes.centres), 0.01
    residual, slopes = target.whiten(points.outputs, points.jacobian)
    product = np.broadcast_to(generic(target.size), modes.sds.shape)
    for _ in range(2):
        direction = product / (np.linalg.norm(product, axis=1, keepdims=True) + 1e-300)
        moved = target.linearise(modes.centres + step * np.vecmat(direction, modes.roots))
        change = target.whiten(points.outputs, moved.jacobian)[1] - slopes
        product = np.nan_to_num(-np.matvec(modes.roots, np.matvec(change, residual)) / step, posinf=0, neginf=0)
    excess = np.vecdot(direction, product)
    # An excess below 2 is within the heavy tails of a proposal, and may be the model's rounding.
    added = np.sqrt(np.where(excess > 2, excess, 0))[:, None] * direction
    factors = (modes.axes / modes.sds[..., None]).mT
    factors = np.concatenate([factors, np.matvec(factors, added)[..., None]], axis=2)
    return Gaussians(modes.centres, modes.costs, *principal_axes(factors, np.zeros((target.size, 1))))


class Minima:
    """The places where descents ended, with their counts.

    Attributes:
        gaussians: The Laplace approximation at each, in the order in which they were found.
        hits: How many starts from all over the prior led to each.
        converged: False where the descent stalled, as on a kink, or ran out of steps.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._lowest = target, np.inf
        self.gaussians, self.hits, self.converged = Gaussians.none(target.size), np.empty(0), np.empty(0, bool)

    def __len__(self) -> int:
        return len(self.hits)

    @property
    def order(self) -> Array:
        """The numbers of the minima, heaviest first."""
        return np.argsort(-self.gaussians.log_masses, kind="stable")

    @property
    def modes(self) -> Gaussians:
        """The minima that matter to the mass or to some unknown's variance, heaviest first."""
        modes = self.gaussians.take(self.order)
        if len(self) < 2:
            return modes
        return modes.take(np.fmax(modes.masses, variance_shares(self._target, modes)) > thresholds.NEGLIGIBLE_SHARE)

    @property
    def unseen_mass(self) -> float:
        """The chance of having missed a mode like one of those found, weighted by their masses (Snyman and Fatti)."""
        masses = self.gaussians.masses
        # Descents that stalled may be any number of points on one kinked ridge.
        masses = masses * (self.converged | (masses == masses.max()))
        # To miss one light mode of many does little harm, so those under a fifth of the mass count less.
        return float(masses * ((5 * masses) ** 2).clip(0.04, 1) @ 0.5**self.hits)

    def tolerance(self, ends: Ends) -> Array:
        """The decrements at which descents may end: at once if they lead to a known minimum, sooner if poor."""
        self._lowest = min(self._lowest, self._fits(ends.gaussians).min())
        return np.where(self._destinations(ends) < 0, _TOLERANCE * self._slack(ends.gaussians), np.inf)

    def add(self, ends: Ends, hits: Array) -> None:
        """Count where descents ended. Each counts as so many `hits`."""
        known = self._destinations(ends)
        self.hits += np.bincount(known[known >= 0], hits[known >= 0], len(self))
        converged = ends.decrements < 2 * _TOLERANCE * self._slack(ends.gaussians)
        rows = np.flatnonzero((known < 0) & np.isfinite(ends.decrements))
        for i in rows[np.argsort(ends.points.cost[rows], kind="stable")]:
            self._add(ends.gaussians.take([i]), hits[i], converged[i])

    def explain(self, v: Array, costs: Array) -> Array:
        """Which points have the cost that a known minimum's Gaussian predicts. Those in its bulk count as hits."""
        known = self.order[:_MOST_FOR_SCANS]
        distances = self.gaussians.take(known).distances(v)
        nearest, distance = known[distances.argmin(axis=0)], distances.min(axis=0)
        explained = np.abs(costs - self.gaussians.costs[nearest] - distance) < 2 + distance / 3
        self.hits += np.bincount(nearest[explained & (distance < v.shape[1] + 3)], minlength=len(self))
        return explained & (distance < v.shape[1] + 10)

    def _fits(self, found: Gaussians) -> Array:
        """The costs without the volume term of an improper prior, by which a far plateau would seem to fit best."""
        return found.costs + 2 * self._target.scores.log_stretch(found.centres)

    def _slack(self, found: Gaussians) -> Array:
        """How much less exactly a minimum needs to be known, given how far its cost is above the lowest."""
        return 1 + (self._fits(found) - self._lowest).clip(0) / 10

    def _destinations(self, ends: Ends) -> Array:
        """For each descent, the number of the minimum whose one-sd region its next step lands in, or −1."""
        if not len(self):
            return np.full(len(ends.steps), -1)
        heavy = self.order[:_MOST_FOR_DESCENTS]
        known = self.gaussians.take(heavy)
        leads = (known.distances(ends.points.v + ends.steps) < 1) & (ends.points.cost > known.costs[:, None])
        return np.where(leads.any(axis=0), heavy[leads.argmax(axis=0)], -1)

    def _add(self, found: Gaussians, hits: int, converged: bool) -> None:
        excess = self._fits(found)[0] - self._lowest
        # Under an improper prior even a plateau that fits badly has infinite mass. Nobody means that, so it is dropped.
        if excess > thresholds.POOR_MINIMUM and self._target.scores.endless(found.roots[0]):
            return
        same = self._same_as(found)
        if same is None and not converged and excess < 2 * thresholds.POOR_MINIMUM:
            same = self._downhill_from(found)
        if same is None:
            self.gaussians = self.gaussians.joined(found)
            self.hits, self.converged = np.append(self.hits, hits), np.append(self.converged, converged)
            return
        self.hits[same] += hits
        if found.costs[0] < self.gaussians.costs[same] - _TOLERANCE:
            self.converged[same] = converged
            for field, values in zip(self.gaussians, found, strict=True):
                field[same] = values[0]

    def _same_as(self, found: Gaussians) -> int | None:
        """The known minimum that is the same as a new one: each lies within the other's Gaussian."""
        known, offsets = self.gaussians, self.gaussians.centres - found.centres
        # Points of equal cost may lie on a level ridge, which curves away from its tangent by a share of its length.
        level = np.abs(known.costs - found.costs) < 2 * _TOLERANCE
        bend = (0.1 * np.vecdot(offsets, offsets) * level)[:, None]
        both = [(np.matvec(each.axes, offsets) ** 2 / (each.sds**2 + bend)).sum(axis=1) for each in (known, found)]
        distances = np.maximum(*both) / np.minimum(self._slack(known), self._slack(found)).clip(max=4)
        return int(distances.argmin()) if distances.min(initial=np.inf) < 2 else None

    def _downhill_from(self, stalled: Gaussians) -> int | None:
        """The nearest lower minimum, if no barrier lies between it and a point where a descent stalled."""
        lower = np.flatnonzero(self.gaussians.costs <= stalled.costs)
        if not len(lower):
            return None
        nearest = lower[np.linalg.norm(self.gaussians.centres[lower] - stalled.centres, axis=1).argmin()]
        between = np.linspace(stalled.centres[0], self.gaussians.centres[nearest], 7)[1:-1]
        return int(nearest) if (self._target.evaluate(between)[1] < stalled.costs + 0.1).all() else None
