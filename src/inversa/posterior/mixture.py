"""Gaussian mixtures that differ from the standard normal only in a subspace, and how to fit them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ..arrays import Array

# Each component is drawn at its own width and at two larger ones, so that its tails are heavy.
_TAIL_SHARES = np.array([0.92, 0.06, 0.02])
_TAIL_REACH = np.array([0.0, 1.5, 6.0])
_MOST_COMPONENTS = 32


def log_sum(logs: Array) -> Array:
    """log Σ exp along the first axis. SciPy's `logsumexp` takes ten times as long on arrays of this size."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))


def even_normals(rng: np.random.Generator, size: int, count: int) -> Iterator[tuple[Array, Array]]:
    """Endless blocks of uniform numbers (k,) and standard normals (k, size) that lie more evenly than by chance.

    The first block has `count` rows, a power of two, and each later one as many as all before it, up to a limit.
    """
    from scipy.stats import qmc

    sequence = qmc.Sobol(size + 1, rng=rng)
    while True:
        # The points lie on a grid that includes zero; the offset moves them to the middles of its cells.
        points = sequence.random(min(max(count, sequence.num_generated), 8192)) + 2.0**-31
        yield points[:, 0], ndtri(points[:, 1:])


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture along `basis`, and a standard normal across it.

    Attributes:
        basis: Orthonormal columns (q, r).
        weights: (K,), with sum 1.
        means: (K, r).
        roots: (K, r, r), with covariance root rootᵀ.
    """

    basis: Array
    weights: Array
    means: Array
    roots: Array

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.roots)

    @cached_property
    def _widths(self) -> Array:
        return 1 + _TAIL_REACH / np.sqrt(self.basis.shape[1])

    @cached_property
    def _log_heights(self) -> Array:
        """(widths, K): each part's share times its density at its mean."""
        size, rank = self.basis.shape
        components = np.log(self.weights) - np.linalg.slogdet(self.roots)[1] - size * np.log(2 * np.pi) / 2
        return (np.log(_TAIL_SHARES) - rank * np.log(self._widths))[:, None] + components

    def log_parts(self, w: Array) -> Array:
        """(parts, k): the density of each part, a component at one of its widths, times its share."""
        along = w @ self.basis
        across = w - along @ self.basis.T
        distances = _distances(along, self.means, self._inverses) / (2 * self._widths[:, None, None] ** 2)
        return (self._log_heights[..., None] - distances).reshape(self._log_heights.size, -1) - np.vecdot(
            across, across
        ) / 2

    def log_density(self, w: Array) -> Array:
        return log_sum(self.log_parts(w))

    def parts(self, uniforms: Array) -> Array:
        """The part that each uniform number selects."""
        edges = np.outer(_TAIL_SHARES, self.weights).cumsum()
        return np.searchsorted(edges[:-1], uniforms)

    def place(self, normals: Array, parts: Array) -> Array:
        """Standard normal vectors turned into draws of these parts."""
        width, component = np.divmod(parts, len(self.weights))
        along = normals @ self.basis
        placed = self.means[component] + self._widths[width, None] * _apply(self.roots, component, along)
        return normals + (placed - along) @ self.basis.T

    def standardise(self, w: Array, parts: Array) -> Array:
        """The inverse of `place`."""
        width, component = np.divmod(parts, len(self.weights))
        along = w @ self.basis
        normals = _apply(self._inverses, component, along - self.means[component]) / self._widths[width, None]
        return w + (normals - along) @ self.basis.T


@dataclass(frozen=True, eq=False)
class Blend:
    """Mixtures in different subspaces, each with its share of the draws."""

    shares: Sequence[float]
    mixtures: Sequence[Mixture]

    def log_density(self, w: Array) -> Array:
        return log_sum(np.log(self.shares)[:, None] + np.array([each.log_density(w) for each in self.mixtures]))

    def draw(self, uniforms: Array, normals: Array) -> Array:
        """A draw for each row. The uniform number selects the mixture and its part, so even ones stratify."""
        edges, w = np.cumsum([0, *self.shares]), np.empty_like(normals)
        which = np.searchsorted(edges[1:-1], uniforms)
        for i, mixture in enumerate(self.mixtures):
            rows = which == i
            w[rows] = mixture.place(normals[rows], mixture.parts((uniforms[rows] - edges[i]) / self.shares[i]))
        return w

    def behind(self, mixture: Mixture, share: float) -> "Blend":
        """A blend that gives `share` of its draws to a new mixture, and the rest to this one."""
        return Blend([share, *((1 - share) * each for each in self.shares)], [mixture, *self.mixtures])


def points_per_component(rank: int) -> int:
    """How many effective points it takes to fit a component's mean and covariance."""
    return 12 + rank * (rank + 3)


def fit_mixture(rng: np.random.Generator, w: Array, weights: Array, basis: Array) -> Mixture:
    """Expectation-maximisation on weighted points, with as many components as their effective number supports."""
    picks, repeats = np.unique(resample(rng, weights, 3000), return_counts=True)
    points, weights, rank = w[picks] @ basis, repeats / repeats.sum(), basis.shape[1]
    count = int(np.clip(1 / (weights @ weights) / points_per_component(rank), 1, min(_MOST_COMPONENTS, 8 * rank)))
    shares = _clusters(rng, points, weights, count) * weights
    for remaining in reversed(range(12 if count > 1 else 1)):
        sizes = shares.sum(axis=1) ** 2 / (np.vecdot(shares, shares) + 1e-300)
        kept = sizes >= min(rank + 3, sizes.max())
        shares, sizes = shares[kept], sizes[kept]
        masses = shares.sum(axis=1)
        means, roots = _moments(points, shares / masses[:, None])
        if remaining:
            logs = (np.log(masses) - np.linalg.slogdet(roots)[1])[:, None]
            logs = logs - _distances(points, means, np.linalg.inv(roots)) / 2
            shares = np.exp(logs - log_sum(logs)) * weights
    # A covariance from few points is too narrow in some direction, and too narrow costs more than too wide.
    return Mixture(basis, masses / masses.sum(), means, roots * np.sqrt(1 + (rank + 2) / sizes)[:, None, None])


def resample(rng: np.random.Generator, weights: Array, count: int) -> Array:
    """Indices, in order, that pick each point in proportion to its weight as nearly as whole numbers allow."""
    edges = weights.cumsum()
    return np.searchsorted(edges[:-1], (rng.random() + np.arange(count)) / count * edges[-1])


def _clusters(rng: np.random.Generator, points: Array, weights: Array, count: int) -> Array:
    """(count, k): which of `count` far-flung seeds each point is nearest to (the start of k-means++)."""
    _, roots = _moments(points, weights[None])
    points = points @ np.linalg.inv(roots[0]).T
    nearest, labels = np.full(len(points), np.inf), np.zeros(len(points), int)
    for label in range(count):
        offsets = points - points[resample(rng, weights * nearest if label else weights, 1)]
        distances = np.vecdot(offsets, offsets)
        labels[distances < nearest] = label
        nearest = np.minimum(nearest, distances)
    return labels == np.arange(count)[:, None]


def _moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The means and the roots of the covariances, for rows of weights that each have sum 1."""
    means = weights @ points
    offsets = points.T - means[..., None]
    variances, axes = np.linalg.eigh((offsets * weights[:, None]) @ offsets.mT)
    return means, axes * np.sqrt(np.maximum(variances, 1e-14 * variances[:, -1:] + 1e-20))[:, None]


def _distances(points: Array, means: Array, inverses: Array) -> Array:
    """(K, k): squared Mahalanobis distances."""
    rows = max(2**21 // (points.size + 1), 1)
    standard = (inverses[i : i + rows] @ (points.T - means[i : i + rows, :, None]) for i in range(0, len(means), rows))
    return np.concatenate([np.einsum("crk,crk->ck", each, each) for each in standard])


def _apply(matrices: Array, which: Array, vectors: Array) -> Array:
    """Each vector times its own one of the matrices."""
    if vectors.size * vectors.shape[1] < 2**18:
        return (matrices[which] @ vectors[..., None])[..., 0]
    result = np.empty_like(vectors)
    for i, matrix in enumerate(matrices):
        result[which == i] = vectors[which == i] @ matrix.T
    return result
