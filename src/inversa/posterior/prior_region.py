"""The region of the prior that an emulator or a batch's search explores, as a Gaussian with independent elements.

An element whose prior spans orders of magnitude, such as a log-uniform one, is Gaussian in a shifted logarithm.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..arrays import Array
from ..emulator.warp import Warp
from ..problem.space import WhitenedSpace

# Where the prior is flat, the region has so many posterior sds, within these multiples of the size of the start.
_FLAT_WIDTH, _FLAT_LIMITS = 10.0, (1.0, 30.0)
# A prior is skewed if its 90% quantile is this many times as far from the median as its 10% quantile.
_SKEWED = 2.5
# The pole of its logarithm lies below its lower bound by at least this share of the way to the 10% quantile.
_POLE_GAP = 0.05


class PriorRegion(NamedTuple):
    """u = centre + widths (exp(rates s) − 1) / rates for standard normal s. All are (size,), and most rates are 0."""

    centre: Array
    widths: Array
    rates: Array

    @classmethod
    def of(cls, space: WhitenedSpace, u: Array, sds: Array | float = 0.0, offset: Array | None = None) -> "PriorRegion":
        """With the prior's median and 80% interval. A flat or periodic prior is centred on a mode u with these sds."""
        low, centre, high = np.quantile(space.draw(np.random.default_rng(0), 512, offset), [0.1, 0.5, 0.9], axis=0)
        widths, rates = (high - low) / (2 * ndtri(0.9)), np.zeros(space.size)
        for density in space.densities:
            for i, bound in zip(np.arange(space.size)[density.span], density.lower / density.scale, strict=True):
                below, above = centre[i] - low[i], high[i] - centre[i]
                if bound > -np.inf and above > _SKEWED * below:
                    # This pole makes the three quantiles evenly spaced.
                    pole = min(centre[i] - below * above / (above - below), bound - _POLE_GAP * (low[i] - bound))
                    rates[i] = np.log((high[i] - pole) / (low[i] - pole)) / (2 * ndtri(0.9))
                    widths[i] = rates[i] * (centre[i] - pole)
        if not space.bounded:
            centre, widths = np.where(space.whitened, 0.0, centre), np.where(space.whitened, 1.0, widths)
        improper = space.flat & (space.scale_free | (not space.proper))
        reach = np.clip(np.nan_to_num(_FLAT_WIDTH * sds), *_FLAT_LIMITS)
        return cls(np.where(improper | (space.period > 0), u, centre), np.where(improper, reach, widths), rates)

    def at(self, standard: Array) -> Array:
        """u (k, size) from s, whatever the bounds."""
        return self.centre + self.widths * Warp(self.rates)(standard)

    def standard(self, u: Array) -> Array:
        """s (k, size) from u."""
        return Warp(self.rates).inverse((u - self.centre) / self.widths)

    def widths_at(self, u: Array) -> Array:
        """du/ds."""
        return self.widths + self.rates * (u - self.centre)

    def draw(self, rng: np.random.Generator, count: int, widenings: tuple[float, ...]) -> Array:
        """u (count, size), whatever the bounds, from the region widened by each of these factors in turn."""
        return self.at(np.resize(widenings, count)[:, None] * rng.standard_normal((count, len(self.centre))))

    def mirrored(self, space: WhitenedSpace, u: Array, offset: Array | None) -> Array:
        """Points reflected into the bounds, so that they do not pile up on them."""
        reflected = 2 * self.standard(space.nearest_inside(u, offset)) - self.standard(u)
        return space.nearest_inside(self.at(reflected), offset)
