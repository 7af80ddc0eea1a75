"""The cost of a SciPy prior, and its derivatives by differences."""

from typing import Any

import numpy as np

from ..arrays import Array


class Density:
    """A frozen distribution of z = scale · u, on the coordinates `span` of u."""

    def __init__(self, distribution: Any, span: slice, scale: Array, lower: Array, upper: Array) -> None:
        self.distribution, self.span, self.scale = distribution, span, scale
        self._support = lower / scale, upper / scale
        with np.errstate(all="ignore"):
            ends = np.stack([lower, upper])
            self._open = ~np.isfinite(distribution.logpdf(ends)) & np.isfinite(ends)
            #: (2, n) whether the density is zero at the lower and at the upper end.
            self.vanishes = distribution.logpdf(ends) == -np.inf
            # Measured from its peak, the cost of a normal distribution is the usual one.
            self.peak = distribution.logpdf(distribution.ppf(np.linspace(0.01, 0.99, 99)[:, None])).max(axis=0)
            # Stay off an end where the density is zero or infinite.
            self.lower = np.where(self._open[0], lower + 1e-10 * scale + 1e-14 * np.abs(lower), lower)
            self.upper = np.where(self._open[1], upper - 1e-10 * scale - 1e-14 * np.abs(upper), upper)

    def half_cost(self, u: Array) -> Array:
        """The negative log density from its peak, element by element."""
        return self.peak - self.distribution.logpdf(np.clip(u * self.scale, self.lower, self.upper))

    def derivatives(self, u: Array, spread: float = 1.0) -> tuple[Array, Array]:
        """The slope and curvature of `half_cost`, from a parabola through three points inside the support."""
        low, high = self._support
        room = np.minimum(np.where(self._open[0], u - low, np.inf), np.where(self._open[1], high - u, np.inf))
        step = np.maximum(np.minimum(1e-3 * room, 2e-4), 1e-15 * (1 + np.abs(u))) * spread
        middle = np.clip(u, low + step, high - step)
        # Far from zero, rounding moves the points, so the parabola goes through where they really are.
        points = np.stack([middle - step, middle, middle + step])
        values, z = self.half_cost(points), points * self.scale
        gaps = np.diff(z, axis=0) / self.scale
        left, right = np.diff(values, axis=0) / gaps
        bent = np.abs(right - left) * step > 1e-14 * (1 + np.abs(values[1]) + np.abs(self.peak))
        curvature = np.where(bent, 2 * (right - left) / gaps.sum(axis=0), 0.0)
        return left + curvature * (gaps[0] / 2 + u - middle), curvature

    def curvature(self, u: Array) -> Array:
        """The curvature of `half_cost`, or NaN at a kink or a pole, where it depends on the step."""
        near, far = self.derivatives(u)[1], self.derivatives(u, 8.0)[1]
        return np.where(np.abs(near - far) < 0.01 + 0.1 * np.abs(near), near, np.nan)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.distribution.rvs(size=(count, len(self.scale)), random_state=rng) / self.scale
