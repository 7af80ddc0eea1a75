"""The coordinates v that `infer` works in: the prior's normal scores, in which it is the standard normal.

There independent bounds vanish, no prior has a pole or a heavy tail, and a ridge under a uniform prior has a maximum.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp

from ..arrays import Array
from ..gaussian.estimate import Estimate
from ..sampling.truncation import log_normal_mass, truncated_normal

# Φ(−v) underflows beyond this score.
_FARTHEST = 37.0
# So that it has some curvature, an improper prior counts as a normal one this many times as wide as the mode is large.
_FLAT_WIDTH = 1e5
_STEP = 1e-4


class NormalScores:
    """Maps v to the whitened coordinates u element by element, by the prior's quantile function.

    An improper prior has no quantiles. With one bound, v is the log of the distance from it, and with none it is u.
    The bounds of a correlated prior stay as they are, and are `walls`. A periodic unknown keeps to the period that is
    centred on the retrieval's `mode`.

    Attributes:
        normal: (size,) where the prior is the standard normal in v.
        mapped: (size,) where v is not u.
        scaled: (size,) where a step of 1 in v is a large one: either of those.
        walls: Whether some bounds remain.
        curvature: (size,) of half the penalty.
    """

    def __init__(self, mode: Estimate) -> None:
        space, offset, about = mode.space, mode.data.offset, mode.u[0]
        self._densities, self.walls, self._wrap = space.densities, False, partial(space.wrap, about=about)
        self._low, self._high = about + np.array([[-0.5], [0.5]]) * np.where(space.period > 0, space.period, np.inf)
        for whitening, rows, span in space.parts():
            ends = np.array([space.lower, space.upper])[:, rows] - (space.offset if offset is None else offset[0])[rows]
            if np.isfinite(ends).any() and whitening.root.diagonal is None:
                self.walls = True
            elif np.isfinite(ends).any():
                self._low[span], self._high[span] = ends / whitening.root.diagonal
        sides = np.isfinite([self._low, self._high]).sum(axis=0)
        self._truncated = space.whitened & (sides > 0)
        self._uniform, self._half_line = space.flat & (sides == 2), space.flat & (sides == 1)
        self._side = np.where(np.isfinite(self._low), 1.0, -1.0)
        self._end = np.where(np.isfinite(self._low), self._low, self._high)
        self.normal, self.mapped = ~space.flat | self._uniform, (sides > 0) | ~(space.flat | space.whitened)
        self.scaled, self.curvature = self.normal | self.mapped, np.ones(space.size)
        if not self.normal.all():
            sizes = np.fmax(np.abs(about).clip(1), np.linalg.norm(mode.cov_root.root[0], axis=0))
            self.curvature[~self.normal] = (_FLAT_WIDTH * np.where(self.mapped, 1.0, sizes))[~self.normal] ** -2
        self._constant, origin = 0.0, np.zeros((1, space.size))
        self._constant = float(space.penalty(self.to_u(origin))[0] - 2 * np.log(np.abs(self.slope(origin))).sum())

    def to_u(self, v: Array) -> Array:
        """u (k, size) from v."""
        if not self.mapped.any():
            return v
        u, low, high = v.copy(), self._low, self._high
        if (own := self._truncated).any():
            u[:, own] = truncated_normal(v[:, own], low[own], high[own])
        if (own := self._uniform).any():
            inward = (high - low)[own] * ndtr(-np.abs(v[:, own]))
            u[:, own] = np.where(v[:, own] < 0, low[own] + inward, high[own] - inward)
        if (own := self._half_line).any():
            u[:, own] = self._end[own] + self._side[own] * np.exp(v[:, own])
        for density in self._densities:
            u[:, density.span] = _quantile(density.distribution, v[:, density.span]) / density.scale
        return u

    def to_v(self, u: Array) -> Array:
        """v (k, size) from u. A point on a bound gets the farthest score that there is."""
        if not self.mapped.any():
            return u
        u, low, high = self._wrap(u).clip(self._low, self._high), self._low, self._high
        v = u.copy()
        if (own := self._truncated).any():
            below, above = log_normal_mass(low[own], u[:, own]), log_normal_mass(u[:, own], high[own])
            v[:, own] = np.sign(above - below) * ndtri_exp(np.minimum(below, above) - np.logaddexp(below, above))
        if (own := self._uniform).any():
            v[:, own] = _score((u - low)[:, own] / (high - low)[own], (high - u)[:, own] / (high - low)[own])
        if (own := self._half_line).any():
            v[:, own] = np.log(np.abs(u - self._end)[:, own])
        for density in self._densities:
            z = u[:, density.span] * density.scale
            v[:, density.span] = _score(density.distribution.cdf(z), density.distribution.sf(z))
        return np.where(self.mapped, v.clip(-_FARTHEST, np.where(self._half_line, np.inf, _FARTHEST)), v)

    def slope(self, v: Array) -> Array:
        """du/dv, element by element. Central differences serve every prior alike."""
        if not self.mapped.any():
            return np.ones_like(v)
        ahead, behind = np.split(self.to_u(np.vstack([v + _STEP, v - _STEP])), 2)
        return np.where(self.mapped, (ahead - behind) / (2 * _STEP), 1.0)

    def penalty(self, v: Array) -> Array:
        """The prior's part of the cost in v. It is that in u, less twice the log of the map's determinant."""
        return np.vecdot(v, v * self.normal - 2 * self._half_line) + self._constant

    def gradient(self, v: Array) -> Array:
        """The gradient of half the penalty."""
        return v * self.normal - self._half_line

    def log_stretch(self, v: Array) -> Array:
        """The log of du/dv, summed over the improper priors. It grows without end along a plateau of the likelihood."""
        return v @ self._half_line

    def endless(self, moves: Array) -> bool:
        """Whether any of these moves is as good as infinite: a tenth of the width that stands in for a flat prior."""
        return bool((moves**2 @ (self.curvature * ~self.normal) > 0.01).any())


def _quantile(distribution: Any, v: Array) -> Array:
    """The quantile at the probability Φ(v). Far up, that is too near to 1 to keep its digits."""
    z, high = distribution.ppf(ndtr(v)), v > 4
    return np.where(high, distribution.isf(ndtr(-v)), z) if high.any() else z


def _score(below: Array, above: Array) -> Array:
    """The normal score of a point with these probabilities below and above it."""
    return np.sign(above - below) * ndtri(np.minimum(below, above))
