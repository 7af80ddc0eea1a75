"""The prior of the coupled unknowns, as one vector: the linked ones node by node, and then the shared ones."""

import numpy as np

from ..arrays import Array
from ..gaussian.evidence import log_share_in_bounds
from ..gaussian.from_solver import prior_curvature
from ..linalg.covariance_root import CovarianceRoot
from ..problem.space import WhitenedSpace
from ..solver.linearisation import prior_terms
from .arrowhead import Arrowhead
from .bounded import Bounds
from .chain import Chain
from .partition import Group, Partition


class CoupledPrior:
    """The prior in the coordinates u of the problem's space.

    Args:
        partition: The unknowns.
        chain: The links, if there are any.
        offsets: The prior's mean on the working scale at each node (nodes, ·) and of the shared unknowns (1, ·), or
            None for the problem's own.

    Attributes:
        constraint: If set, the a and b of a penalty (a · u − b)², which holds one shared unknown at a value.
    """

    constraint: tuple[Array, float] | None = None

    def __init__(self, partition: Partition, chain: Chain | None, offsets: tuple[Array, Array] | None = None) -> None:
        self.partition, self.chain = partition, chain
        linked, shared = partition.linked, partition.shared
        self.nodes = chain.count if chain else 0
        self.size = self.nodes * linked.size + shared.size
        self.offsets = offsets or (None, None)
        self._latest: Arrowhead | None = None
        self._drift: Array | float = 0.0
        if chain and offsets:
            moves = linked.space.coordinates(offsets[0][1:], offsets[0][:-1])
            self._drift = moves * chain.walks

    def split(self, vector: Array) -> tuple[Array, Array]:
        """Views of the linked unknowns (nodes, c), and of the shared ones (1, s)."""
        end = self.nodes * self.partition.linked.size
        return vector[:end].reshape(self.nodes, self.partition.linked.size), vector[None, end:]

    def of_soundings(self, vector: Array, rows: Array) -> Array:
        """(k, c + s) the coupled unknowns of some soundings."""
        linked, shared = self.split(vector)
        shared = np.broadcast_to(shared, (len(rows), shared.size))
        return np.hstack([linked.take(self.chain.node[rows], axis=0), shared]) if self.chain else shared

    def _spaces(self, *vectors: Array) -> list[tuple[WhitenedSpace, Array | None, Array | slice, list[Array]]]:
        """For each kind that there is: its space, its offset, the rows with its own prior, and views of the vectors."""
        groups, firsts = (self.partition.linked, self.partition.shared), (self.chain and self.chain.first, slice(None))
        views = [self.split(vector) for vector in vectors]
        return [
            (group.space, self.offsets[i], firsts[i], [view[i] for view in views])  # type: ignore[misc]
            for i, group in enumerate(groups)
            if group.size
        ]

    def cost(self, u: Array) -> tuple[float, Array]:
        """Its part of J, and the gradient of half of that."""
        total, gradient = 0.0, np.zeros(self.size)
        if self.chain:
            total, self.split(gradient)[0][:] = self.chain.cost(self.split(u)[0], self._drift)
        for space, _, first, (own, slopes) in self._spaces(u, gradient):
            total += float(space.penalty(own[first]).sum())
            slopes[first] += space.derivatives(own[first])[0]
        if self.constraint:
            violation = float(self.constraint[0] @ self.split(u)[1][0] - self.constraint[1])
            total += violation**2
            self.split(gradient)[1][0] += violation * self.constraint[0]
        return total, gradient

    def precision(self, u: Array, *, reported: bool = False) -> Arrowhead:
        """Its curvature for taking steps, or with `reported` the true one, which differs for a SciPy prior."""
        if self._latest is None or self.partition.problem.space.densities:
            self._latest = self._precision(u, reported)
        if self.constraint:
            return self._latest.plus(0.0, np.outer(self.constraint[0], self.constraint[0]))
        return self._latest

    def _precision(self, u: Array, reported: bool) -> Arrowhead:
        diagonal, c, s = np.zeros(self.size), self.partition.linked.size, self.partition.shared.size
        for space, _, first, (own, curvature) in self._spaces(u, diagonal):
            curvature[first] = prior_curvature(space, own[first]) if reported else prior_terms(space, own[first])[1]
        linked, shared = self.split(diagonal)
        sums, couplings = self.chain.precision() if self.chain else np.zeros((2, 0, 0, 0))
        links = Arrowhead(sums, couplings, np.zeros((self.nodes, c, s)), np.zeros((s, s)))
        return links.plus_diagonal(linked, shared[0])

    def log_volume(self, u: Array, gradient: Array, precision: Arrowhead) -> float:
        """Its constant, and the integral of the Gaussian about u. The bounds of linked unknowns are left out."""
        shared, total = self.partition.shared, (self.size * np.log(2 * np.pi) - precision.log_determinant()) / 2
        if self.chain:
            of_first = _unbounded(self.partition.linked).log_constant(improper=True)
            total += self.chain.log_constant() + self.chain.first.sum() * of_first
        if shared.size:
            total += shared.space.log_constant(self.offsets[1], improper=True)
        if shared.size and shared.space.bounded:
            z = shared.space.working(self.split(u)[1], self.offsets[1])
            root = CovarianceRoot(precision.shared_root[None], np.zeros((1, shared.size), bool))
            total += log_share_in_bounds(shared.space, z, root, self.split(gradient)[1])[0]
        return float(total)

    def nearest_inside(self, u: Array) -> Array:
        """The nearest vector within the bounds."""
        u = u.copy()
        for space, offset, _, (own,) in self._spaces(u):
            own[:] = space.nearest_inside(own, offset)
        return u

    def wrap(self, u: Array, about: Array) -> Array:
        """u with its periodic unknowns in the period centred on another vector."""
        u = u.copy()
        for space, _, _, (own, centre) in self._spaces(u, about):
            own[:] = space.wrap(own, centre)
        return u

    def bounds(self, u: Array) -> Bounds:
        """The bounds on a step from u."""
        groups = zip((self.partition.linked, self.partition.shared), self.split(u), self.offsets, strict=True)
        (linked, linked_room), (shared, shared_room) = (_bounds(*each) for each in groups)
        return Bounds(linked, shared, np.r_[linked_room.ravel(), shared_room.ravel()])

    def metric(self, u: Array) -> Array:
        """The weights that measure a step: prior sds, or relative change where there is no prior."""
        weights = np.ones(self.size)
        for space, _, _, (own, weight) in self._spaces(u, weights):
            weight[:, space.scale_free] = 1 / np.abs(own[:, space.scale_free]).clip(0.1)
        return weights

    def log_change(self, step: Array) -> Array:
        """The most that a step changes the log of a lognormal unknown, at each node and then among the shared ones."""
        groups = zip((self.partition.linked, self.partition.shared), self.split(step), strict=True)
        return np.concatenate([
            np.abs(group.space.apply_root(part) * group.space.logarithmic).max(axis=1)
            if group.size and group.space.any_logarithmic
            else np.zeros(len(part))
            for group, part in groups
        ])  # fmt: skip


def _unbounded(group: Group) -> WhitenedSpace:
    """A group's prior without the bounds of its Gaussians."""
    whitenings = [
        each._replace(lower=each.lower - np.inf, upper=each.upper + np.inf) if each.whitened.any() else each
        for each in group.space.whitenings
    ]
    return WhitenedSpace(whitenings, group.space.logarithmic)


def _bounds(group: Group, u: Array, offset: Array | None) -> tuple[Array, Array]:
    """The inward normals (size, b) of a group's bounds, and the room (k, b) along them, in prior sds."""
    if not (group.size and group.space.bounded):
        return np.zeros((group.size, 0)), np.zeros((len(u), 0))
    normals, limits = group.space.inequalities(group.space.working(u, offset), np.eye(group.size))
    kept = (lengths := np.linalg.norm(normals, axis=0)) > 0
    return normals[:, kept] / lengths[kept], -limits[:, kept] / lengths[kept]
