"""The first proposal, made from what the search for modes found. It is in the frame of the heaviest mode."""

import numpy as np

from ..arrays import Array
from .mixture import Blend, Mixture
from .peak import Peak
from .sample import normalised
from .search import Search

_WIDE_SHARE = 0.1


def around_modes(search: Search) -> Blend:
    """A Gaussian on each mode, and wider ones in the directions where the screening found the model to be nonlinear."""
    peaks, main = search.peaks, search.peaks[0]
    means = main.standardise(np.array([peak.u for peak in peaks]))
    roots = np.array([main.root_of(peak).T for peak in peaks])
    masses = normalised(np.array([peak.log_mass for peak in peaks]))
    # A light mode that lies far out decides the sd, so it gets more draws than its mass would bring.
    variances = masses * (1 + np.linalg.norm(means - masses @ means, axis=1) ** 2)
    shares = 0.8 * masses + 0.15 * variances / variances.sum() + 0.05 / len(peaks)
    blend = Blend([1.0], [Mixture(np.eye(len(main.u)), shares, means, roots)])
    directions = stray_directions(search)
    return blend.behind(_widened(main, directions, search.centre), _WIDE_SHARE) if directions.size else blend


def stray_directions(search: Search) -> Array:
    """Orthonormal columns (size, r) that lead to the other modes, and to the points that screening left in doubt."""
    return search.peaks[0].directions_to(np.vstack([search.strays, *(peak.u for peak in search.peaks[1:])]))


def standard_mixture(basis: Array, *, widened: bool = False) -> Mixture:
    """The standard normal with heavier tails along `basis`, or `widened` there as far as it still overlaps that."""
    rank = basis.shape[1]
    return Mixture(basis, np.ones(1), np.zeros((1, rank)), (1 + widened * rank**-0.5) * np.eye(rank)[None])


def gaussian_log_density(peaks: list[Peak], u: Array) -> Array:
    """−J/2 at points u, if it were the highest of the peaks' Gaussians."""
    return np.max([-(peak.cost + np.linalg.norm(peak.standardise(u), axis=1) ** 2) / 2 for peak in peaks], axis=0)


def enclosing(search: Search, basis: Array) -> Mixture:
    """A Gaussian along `basis` that covers the prior and all modes."""
    peak = search.peaks[0]
    turn, sds, centre = peak.prior_along(basis, search.centre)
    root, centre = turn * (1.3 * sds).clip(1.3), turn @ centre
    offsets = peak.standardise(np.array([each.u for each in search.peaks])) @ basis - centre
    root = np.linalg.qr(np.vstack([root.T, offsets / np.sqrt(2 * len(offsets))])).R.T
    return Mixture(basis, np.ones(1), centre[None], root[None])


def _widened(peak: Peak, basis: Array, centre: Array) -> Mixture:
    """Three Gaussians along `basis`, in even steps from the peak's width to the prior's."""
    turn, sds, centre = peak.prior_along(basis, centre)
    roots = np.array([turn * (1.2 * sds).clip(2) ** (step / 3) for step in (1, 2, 3)])
    return Mixture(basis, np.full(3, 1 / 3), np.outer([0, 0, 1], turn @ centre), roots)
