"""The evidence by Laplace's method."""

import numpy as np

from ..arrays import Array
from ..linalg.covariance_root import CovarianceRoot
from ..problem.space import WhitenedSpace
from ..sampling.truncation import log_normal_mass, truncated_moments
from .estimate import Estimate
from .rodgers import FactoredCovariance

# A bound this many sds from the peak cuts off less than 1e-9 of the mass.
_FAR = 6.0


def log_evidence(estimate: Estimate) -> float:
    """log ∫ exp(c − J / 2) du within the bounds, with J replaced by its quadratic model at one mode."""
    covariance, space = estimate.covariance, estimate.space
    log_volume = (space.size * np.log(2 * np.pi) - covariance.log_determinant()[0]) / 2
    total = estimate.log_constant - estimate.cost[0] / 2 + log_volume
    if not (space.bounded and np.isfinite(total)):
        return float(total)
    if not isinstance(covariance, FactoredCovariance):
        # No method gives the mass within thousands of bounds.
        room = np.minimum(estimate.z - space.lower, space.upper - estimate.z)
        return np.nan if (room < _FAR * covariance.sd()).any() else float(total)
    return float(total + log_share_in_bounds(space, estimate.z, covariance.root, estimate.gradient)[0])


def log_share_in_bounds(space: WhitenedSpace, z: Array, root: CovarianceRoot, gradient: Array) -> Array:
    """(k,) the integral within the bounds of a quadratic model about z, over that of the same Gaussian centred on z."""
    # At a bound, the peak of the quadratic model lies a Newton step beyond it.
    pull = root.resolve(gradient[:, None])
    peak = z - space.apply_root(root.combine(pull))[:, 0]
    low, high = space.lower - peak, space.upper - peak
    near = np.flatnonzero((np.minimum(-low, high) < _FAR * space.sds(root)).any(axis=0))
    moves = root.resolve(space.gradient(1.0 * (near[:, None] == np.arange(z.shape[1])))[None])
    return np.sum(pull**2, axis=(1, 2)) / 2 + _log_mass_within(moves @ moves.mT, low[:, near], high[:, near])


@np.errstate(all="ignore")
def _log_mass_within(cov: Array, low: Array, high: Array) -> Array:
    """(k,) log P(low < z < high) for z from N(0, cov), by conditioning on each bound in turn (Mendell and Elston).

    It is exact for one element or for independent ones, and stays finite far out in the tail.
    """
    cov, mean, total, floor = cov.copy(), np.zeros(low.shape), np.zeros(len(low)), 1e-24 * cov.diagonal(0, 1, 2)
    for i in range(low.shape[1]):
        free = cov[:, i, i] > floor[:, i]
        sd = np.sqrt(np.where(free, cov[:, i, i], np.inf))
        ends = np.where(free, (np.stack([low[:, i], high[:, i]]) - mean[:, i]) / sd, [[-np.inf], [np.inf]])
        shift, variance = truncated_moments(*ends)
        column, rest = cov[:, i + 1 :, i] / sd[:, None], slice(i + 1, None)
        mean[:, rest] += shift[:, None] * column
        cov[:, rest, rest] -= (1 - variance)[:, None, None] * column[:, None] * column[..., None]
        total += log_normal_mass(*ends)
    return total
