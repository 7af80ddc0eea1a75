"""Fits a Gaussian mixture to weighted points, by expectation-maximisation."""

import numpy as np

from ..arrays import Array
from .mixture import Mixture, squared_distances
from .sample import log_sum, resample

_MOST_POINTS, _MOST_COMPONENTS, _ITERATIONS = 3000, 32, 10


def points_per_component(rank: int) -> int:
    """How many effective points it takes to fit a component's mean and covariance."""
    return 12 + rank * (rank + 3)


def fit_mixture(rng: np.random.Generator, w: Array, weights: Array, modes: Mixture) -> Mixture:
    """A mixture in the subspace of `modes`, with as many components as the points' effective number supports.

    The points of each mode are fitted apart, so that narrow modes far from each other are never joined. A mode with
    too few keeps its own Gaussian.
    """
    picks, repeats = np.unique(resample(rng, weights, _MOST_POINTS), return_counts=True)
    points, weights, labels = w[picks] @ modes.basis, repeats / _MOST_POINTS, modes.log_memberships(w[picks]).argmax(0)
    masses, squares = (np.bincount(labels, each, len(modes.weights)) for each in (weights, weights**2))
    fitted = (masses**2 > (2 * points.shape[1] + 4) * squares) | (masses == masses.max())
    kept = ~fitted & (masses > 0)
    parts = [(masses[kept], modes.means[kept], modes.roots[kept])]
    for mode in np.flatnonzero(fitted):
        # In the mode's own coordinates, its narrowest direction keeps its digits.
        rows, mean, root = labels == mode, modes.means[mode], modes.roots[mode]
        shares, means, roots = _fit(rng, np.linalg.solve(root, (points[rows] - mean).T).T, weights[rows] / masses[mode])
        parts.append((masses[mode] * shares, mean + means @ root.T, root @ roots))
    return Mixture(modes.basis, *map(np.concatenate, zip(*parts, strict=True)))


def _fit(rng: np.random.Generator, points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The weights, means and covariance roots of the components."""
    rank = points.shape[1]
    count = int(np.clip(1 / (weights @ weights) / points_per_component(rank), 1, min(_MOST_COMPONENTS, 8 * rank)))
    shares = _clusters(rng, points, weights, count) * weights if count > 1 else weights[None]
    for remaining in reversed(range(_ITERATIONS if count > 1 else 1)):
        sizes = shares.sum(axis=1) ** 2 / (np.vecdot(shares, shares) + 1e-300)
        kept = sizes >= min(rank + 3, sizes.max())
        shares, sizes = shares[kept], sizes[kept]
        masses = shares.sum(axis=1)
        means, roots = _moments(points, shares / masses[:, None])
        if remaining:
            logs = (np.log(masses) - np.linalg.slogdet(roots)[1])[:, None]
            logs = logs - squared_distances(points, means, np.linalg.inv(roots)) / 2
            shares = np.exp(logs - log_sum(logs)) * weights
    # A covariance from few points is too narrow in some direction, and too narrow costs more than too wide.
    return masses / masses.sum(), means, roots * np.sqrt(1 + (rank + 2) / sizes)[:, None, None]


def _clusters(rng: np.random.Generator, points: Array, weights: Array, count: int) -> Array:
    """(count, k): which of `count` seeds, chosen as in k-means++, each point is nearest to."""
    points = points @ np.linalg.inv(_moments(points, weights[None])[1][0]).T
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
