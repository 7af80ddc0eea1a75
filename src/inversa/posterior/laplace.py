"""Laplace approximations: Gaussians with the Fisher curvature, at minima of the cost or along its ridges."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..sampling.mixture import Mixture, squared_distances
from ..sampling.sample import normalised

# Beyond this condition, the normal equations have lost the widest direction.
_MOST_CONDITION = 1e10


class Gaussians(NamedTuple):
    """Some Laplace approximations.

    Attributes:
        centres: (K, size).
        costs: (K,) J at the centres.
        axes: (K, size, size) orthonormal rows, with the best measured direction first.
        sds: (K, size) along each axis.
    """

    centres: Array
    costs: Array
    axes: Array
    sds: Array

    @classmethod
    def none(cls, size: int) -> "Gaussians":
        return cls(np.empty((0, size)), np.empty(0), np.empty((0, size, size)), np.empty((0, size)))

    def take(self, rows: Array | slice | list[int]) -> "Gaussians":
        return Gaussians(*(field[rows] for field in self))

    def joined(self, more: "Gaussians") -> "Gaussians":
        return Gaussians(*map(np.concatenate, zip(self, more, strict=True)))

    @property
    def roots(self) -> Array:
        """(K, size, size) rows W with covariance Wᵀ W."""
        return self.axes * self.sds[..., None]

    def tangents(self, i: int) -> Array:
        """(size, size) for each coordinate, the likeliest move in one Gaussian that changes it by its sd."""
        root = self.take([i]).roots[0]
        return root.T @ root / np.linalg.norm(root, axis=0)[:, None]

    @property
    def log_masses(self) -> Array:
        """The log of the integral of exp(−J/2), if each Gaussian were true, less a constant that all share."""
        return np.log(self.sds).sum(axis=1) - self.costs / 2

    @property
    def masses(self) -> Array:
        """Their shares of the total mass."""
        return normalised(self.log_masses)

    def distances(self, v: Array) -> Array:
        """(K, k) the squared Mahalanobis distances of some points."""
        return squared_distances(v, self.centres, self.axes / self.sds[..., None])

    def log_envelope(self, v: Array) -> Array:
        """−J/2 at some points, if it were the highest of the Gaussians."""
        return -(self.costs[:, None] + self.distances(v)).min(axis=0) / 2

    def mixture(self, weights: Array, origin: Array, inverse: Array) -> Mixture:
        """The Gaussians in the coordinates (v − origin) @ inverse."""
        return Mixture(np.eye(len(origin)), weights, (self.centres - origin) @ inverse, (self.roots @ inverse).mT)


def principal_axes(slopes: Array, prior_root: Array) -> tuple[Array, Array]:
    """The axes and sds of the precision S Sᵀ + P Pᵀ, for whitened Jacobians S (k, j, m) and a root P (j, size)."""
    values, vectors = np.linalg.eigh(slopes @ slopes.mT + prior_root @ prior_root.T)
    axes, values = vectors.mT[:, ::-1].copy(), values[:, ::-1].copy()
    if (poor := ~(values[:, 0] < _MOST_CONDITION * values[:, -1])).any():
        factors = np.concatenate([slopes[poor], np.broadcast_to(prior_root, (poor.sum(), *prior_root.shape))], axis=2)
        _, singular, axes[poor] = np.linalg.svd(factors.mT, full_matrices=False)
        values[poor] = singular**2
    return axes, values.clip(1e-100) ** -0.5
