"""The directions in which a model is nonlinear, from how its Jacobian changes. Proposals are fitted only along them."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..laplace import Gaussians
from ..target import Target

# A smaller change of the whitened Jacobian is no curvature. Larger ones from far out would drown those from nearby.
_LEAST_BEND, _MOST_BEND = 0.02, 10.0


class ActiveSubspace(NamedTuple):
    """Where a posterior departs from the Gaussian at its heaviest mode.

    Both are orthonormal columns in that Gaussian's standard coordinates, with the largest departure first.

    Attributes:
        causes: The directions along which the Jacobian changes.
        directions: Those, the ones in which that change shifts the best fit, and the ways to the other modes.
    """

    causes: Array
    directions: Array


def active_subspace(target: Target, modes: Gaussians, points: Array) -> ActiveSubspace:
    """From how the Jacobians at a few points differ from that at the heaviest mode."""
    root, mode = modes.roots[0], target.linearise(modes.centres[:1])
    slopes = root @ target.whiten(mode.outputs, mode.jacobian)[1][0]
    # Scaled so that the way to another mode counts if it leaves the span of the other directions by more than one sd.
    ways = _LEAST_BEND * ((modes.centres[1:8] - mode.v) @ modes.axes[0].T / modes.sds[0]).T
    causes, effects = [np.zeros((target.size, 1))], [ways]
    for v in points:
        change = root @ target.whiten(mode.outputs, target.linearise(v[None]).jacobian)[1][0] - slopes
        if np.isfinite(change).all():
            left, values, right = np.linalg.svd(change, full_matrices=False)
            values /= max(values[0] / _MOST_BEND, 1)
            causes.append(left * values)
            effects.append(slopes @ right.T * values)
    return ActiveSubspace(leading_columns(np.hstack(causes)), leading_columns(np.hstack(causes + effects)))


def leading_columns(columns: Array) -> Array:
    """An orthonormal basis for some columns, by falling singular value and without the negligible ones."""
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > _LEAST_BEND]
