"""Smooth maps from the standard normal onto a standard normal that is cut by bounds.

With bounds on several linear combinations, one after another is drawn from its own interval, given the earlier ones
(Geweke, Hajivassiliou and Keane). Each is tilted to leave room for the later ones, by Botev's minimax rule.
"""

import numpy as np
import scipy.linalg
from scipy.special import log_ndtr, ndtri_exp

from ..arrays import Array


class GHKTransform:
    """Keeps lower ≤ v @ normals ≤ upper, for normals (size, b). Those that depend on others are left out."""

    def __init__(self, normals: Array, lower: Array, upper: Array) -> None:
        lengths = np.linalg.norm(normals, axis=0)
        # Scaled so that the pivoting takes the bounds that cut most first.
        scales = (1 - log_normal_mass(lower / lengths, upper / lengths)).clip(max=100) / lengths
        basis, triangle, order = scipy.linalg.qr(normals * scales, mode="economic", pivoting=True)
        rank = int((np.abs(triangle.diagonal()) > 1e-6).sum())
        pivots, order = triangle.diagonal()[:rank], order[:rank]
        self._basis = basis[:, :rank] * np.sign(pivots)
        self._coupling = np.triu(triangle[:rank, :rank] * np.sign(pivots)[:, None] / np.abs(pivots), 1)
        self._lower, self._upper = (ends[order] * scales[order] / np.abs(pivots) for ends in (lower, upper))
        self._tilt = self._minimax_tilt() if self._coupling.any() else np.zeros(rank)

    def __call__(self, v: Array) -> tuple[Array, Array]:
        """The mapped points (k, size), and the log of the map's determinant at each."""
        along = v @ self._basis
        moved, log_slope = np.zeros_like(along), -np.vecdot(along, along) / 2
        for j, tilt in enumerate(self._tilt):
            shift = moved @ self._coupling[:, j] + tilt
            low, high = self._lower[j] - shift, self._upper[j] - shift
            value = truncated_normal(along[:, j], low, high)
            moved[:, j] = value + tilt
            log_slope += value**2 / 2 + log_normal_mass(low, high)
        return v + (moved - along) @ self._basis.T, log_slope

    def _minimax_tilt(self) -> Array:
        """The saddle point of the log weight over the point and the tilt. Any tilt is valid; this one evens weights."""
        from scipy.optimize import root

        size, coupling = len(self._lower), self._coupling
        one = np.eye(size)

        def equations(unknowns: Array) -> tuple[Array, Array]:
            point, tilt = np.split(unknowns, 2)
            shift = point @ coupling + tilt
            mean, variance = truncated_moments(self._lower - shift, self._upper - shift)
            by_point, by_tilt = (variance - 1)[:, None] * coupling.T, np.diag(variance - 1)
            slopes = np.block([[by_point - one, by_tilt + one], [coupling @ by_point, coupling @ by_tilt - one]])
            return np.r_[tilt + mean - point, coupling @ mean - tilt], slopes

        solution = root(equations, np.zeros(2 * size), jac=True, method="lm")
        return solution.x[size:] if np.abs(solution.fun).max() < 0.1 else np.zeros(size)


def truncated_normal(v: Array, low: Array, high: Array) -> Array:
    """The quantile of a standard normal cut to an interval, at the probability Φ(v). Both tails keep their digits."""
    below, above = log_ndtr(v), log_ndtr(-v)
    left = np.logaddexp(log_ndtr(low) + above, log_ndtr(high) + below)
    right = np.logaddexp(log_ndtr(-low) + above, log_ndtr(-high) + below)
    return (np.where(left < right, 1, -1) * ndtri_exp(np.minimum(left, right))).clip(low, high)


def log_normal_mass(low: Array, high: Array) -> Array:
    """The log of the standard normal's mass between two ends."""
    near, far = log_ndtr(np.where(low > 0, -low, high)), log_ndtr(np.where(low > 0, -high, low))
    return near + np.log(-np.expm1(far - near))


def truncated_moments(low: Array, high: Array) -> tuple[Array, Array]:
    """The mean and variance of the standard normal between two ends."""
    ends = np.array([low, high])
    densities = np.exp(-(ends**2 + np.log(2 * np.pi)) / 2 - log_normal_mass(low, high)) * [[1], [-1]]
    mean = densities.sum(axis=0)
    return mean, (1 + (np.where(np.isfinite(ends), ends, 0.0) * densities).sum(axis=0) - mean**2).clip(0, 1)
