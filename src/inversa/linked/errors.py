"""The errors that a joint batch's soundings have in common: its bias, and those correlated along a chain."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..errors import ReliabilityWarning

if TYPE_CHECKING:
    import xarray as xr

#: With a bias of more sds than this, a 95% interval holds the truth less often than the verdict's 92%.
MOST_BIAS = 0.5


def bias_finding(batch: "xr.Dataset") -> str:
    """What a batch says of the bias of its joint mode, or nothing if it has none that matters."""
    return batch["biased"].attrs.get("comment", "") if "biased" in batch else ""


def warn_of_bias(batch: "xr.Dataset", stacklevel: int) -> None:
    """Give that finding as a warning."""
    if finding := bias_finding(batch):
        warnings.warn(finding, ReliabilityWarning, stacklevel + 1)


def linked_variance(nodes: Array, correlation: Array, loadings: Array, groups: Array, count: int) -> Array:
    """The variance (count, j) of each group's sum of `loadings`[i] · b[`nodes`[i]].

    Neighbouring stretches of the chain are merged in pairs, so any grouping takes log₂(nodes) array operations.

    Args:
        nodes: (k,) the node of each sounding.
        correlation: (nodes − 1, c, c) or longer: that of the standard normal b at each node with b at the next.
        loadings: (k, j, c) for j quantities, times the weights of the sum.
        groups: (k,) the group of each sounding, from 0 to `count` − 1.
        count: The number of groups.
    """
    variance, order = np.zeros((count, loadings.shape[1])), np.lexsort((nodes, groups))
    if not order.size:
        return variance
    groups, stretch = groups[order], nodes[order]
    starts = _starts(groups, stretch)
    groups, stretch, ends = groups[starts], stretch[starts], np.add.reduceat(loadings[order], starts)
    np.add.at(variance, groups, np.vecdot(ends, ends))

    # For each group in each stretch: the covariance of its sum with b at the stretch's first node, and at the first
    # node of the next. `across` takes the one node to the other.
    across = np.zeros((2 ** int(stretch.max()).bit_length(), *correlation.shape[1:]))
    across[: len(correlation)] = correlation[: len(across)]
    first, beyond = ends, ends @ across[stretch]
    while len(across) > 1:
        left = stretch % 2 == 0
        pairs = np.flatnonzero((np.diff(groups) == 0) & (np.diff(stretch) == 1) & left[:-1])
        np.add.at(variance, groups[pairs], 2 * np.vecdot(beyond[pairs], first[pairs + 1]))
        other, left = across[stretch ^ 1], left[:, None, None]
        first, beyond = np.where(left, first, first @ other.mT), np.where(left, beyond @ other, beyond)
        starts = _starts(groups, stretch // 2)
        first, beyond = np.add.reduceat(first, starts), np.add.reduceat(beyond, starts)
        groups, stretch, across = groups[starts], stretch[starts] // 2, across[0::2] @ across[1::2]
    return variance


def _starts(groups: Array, places: Array) -> Array:
    return np.flatnonzero(np.r_[True, (np.diff(groups) != 0) | (np.diff(places) != 0)])
