"""A transport map onto a Gaussian that is truncated by bounds, by the GHK transform."""

from typing import Self

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...sampling.mixture import Mixture
from ...sampling.truncation import GHKTransform
from .. import thresholds
from ..laplace import Gaussians, principal_axes
from ..search.exploration import Exploration
from ..target import Target
from .affine import AffineMap

# The curvature that stands in for a prior that has none, such as a uniform one. It is far too little to matter.
_LEAST_CURVATURE = 0.02


class BoundedMap(AffineMap):
    """Takes the standard normal to the retrieval's Gaussian in u, cut by the bounds. That suits a linear model."""

    method = "importance sampling within the bounds"

    def __init__(self, target: Target, mode: Estimate) -> None:
        space, scores = target.objective.space, target.scores
        curvature = np.broadcast_to(space.derivatives(mode.u)[1], mode.u.shape)[0]
        curvature = np.fmax(curvature, _LEAST_CURVATURE * scores.curvature)
        slopes = target.whiten(mode.outputs, space.apply_root_transpose(mode.jacobian))[1]
        (axes,), (sds,) = principal_axes(slopes, np.diag(np.sqrt(curvature)))
        root = axes * sds[:, None]
        # The centre is where the mode would be without the bounds.
        shift = -(root @ mode.gradient[0]) @ root
        super().__init__(target, mode.u[0] + shift, root)
        normals, z = space.apply_root(root), mode.z[0] + space.apply_root(shift)
        bounded = (np.isfinite(space.lower) | np.isfinite(space.upper)) & normals.any(axis=0)
        self._truncation = GHKTransform(normals[:, bounded], (space.lower - z)[bounded], (space.upper - z)[bounded])
        self.defensive = self.adaptive = scores.walls

    @classmethod
    def suited_to(cls, exploration: Exploration) -> Self | None:
        """It needs a sole mode within 3 sds of a bound. Unless the bounds are correlated, it needs a linear model."""
        target, search, mode = exploration.target, exploration.search, exploration.retrieved
        space = target.objective.space
        if not (space.bounded and len(exploration.modes.costs) == 1 and np.isfinite(mode.jacobian).all()):
            return None
        nearly_linear = search.arrived > thresholds.NEARLY_LINEAR and target.size > thresholds.MANY_UNKNOWNS
        simple = search.linear or nearly_linear or target.scores.walls
        sds = np.linalg.norm(space.apply_root(mode.cov_root.root[0]), axis=0)
        far = (np.minimum(mode.z[0] - space.lower, space.upper - mode.z[0]) > 3 * sds) & ~mode.cov_root.null.any()
        return cls(target, mode) if simple and not far.all() else None

    def transport(self, w: Array) -> tuple[Array, Array, Array]:
        moved, log_slope = self._truncation(w)
        u, log_volume, unconverged = super().transport(moved)
        v = self.target.scores.to_v(u)
        return v, log_volume + log_slope - self.target.log_slope(v, u), unconverged

    def mixture(self, gaussians: Gaussians, weights: Array) -> Mixture:
        return Mixture.standard(np.eye(len(self.root)))
