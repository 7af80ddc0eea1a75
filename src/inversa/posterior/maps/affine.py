"""The plainest transport map, and the base of the others."""

from typing import Self

import numpy as np

from ...arrays import Array
from ...sampling.importance import Draws
from ...sampling.mixture import Mixture, Proposal
from ...sampling.nuts import Gradient, Walls
from ..laplace import Gaussians
from ..search.exploration import Exploration
from ..target import Target


class AffineMap:
    """v = origin + w root, which takes the standard normal to the Laplace approximation at the heaviest mode.

    Attributes:
        method: How a sample by this map was drawn, in words.
        solved: How many leading coordinates of w the map itself fits to the posterior. A proposal shapes the others.
        directions: Orthonormal columns in w to fit proposals along, if the map knows them better than the exploration.
        defensive: Whether the first proposal also needs draws along the tails and all over the prior.
        adaptive: Whether a proposal that fails is worth refitting.
        takes_jacobians: Whether each draw costs some.
    """

    method = "importance sampling"
    solved, defensive, adaptive, takes_jacobians = 0, True, True, False
    directions: Array | None = None

    def __init__(self, target: Target, origin: Array, root: Array) -> None:
        self.target, self.origin, self.root, self.inverse = target, origin, root, np.linalg.inv(root)
        self._log_volume = float(np.linalg.slogdet(root)[1])

    @classmethod
    def suited_to(cls, exploration: Exploration) -> Self | None:
        """The map for this posterior, or None if it has nothing to offer there."""
        return cls(exploration.target, exploration.modes.centres[0], exploration.modes.roots[0])

    def transport(self, w: Array) -> tuple[Array, Array, Array]:
        """The points v, the log of the map's determinant at each, and where an iteration did not converge."""
        return self.origin + w @ self.root, np.full(len(w), self._log_volume), np.zeros(len(w), bool)

    def mixture(self, gaussians: Gaussians, weights: Array) -> Mixture:
        """Gaussians in v as a mixture in w."""
        whole = gaussians.mixture(weights, self.origin, self.inverse)
        return whole.marginal(whole.basis[:, self.solved :]) if self.solved else whole

    def draws(self, w: Array, proposal: Proposal) -> Draws:
        """Map draws of a proposal, and evaluate the posterior there."""
        v, log_volume, unconverged = self.transport(w)
        return Draws(w, proposal.log_density(w), v, self.target.log_density(v), log_volume, unconverged)

    def log_density(self, w: Array) -> Array:
        """The posterior's log density in w."""
        v, log_volume, _ = self.transport(w)
        return self.target.log_density(v) + log_volume

    def pulled_back(self, gradient: Gradient) -> Gradient:
        """A function that gives a value and its gradient in v, as one in the w of the affine map."""

        def in_w(w: Array) -> tuple[Array, Array]:
            value, slope = gradient(self.origin + w @ self.root)
            return value, slope @ self.root.T

        return in_w

    def walls(self) -> Walls | None:
        """The bounds that remain in v, in the w of the affine map."""
        target, space = self.target, self.target.objective.space
        if not target.scores.walls:
            return None
        normals, (limits,) = space.inequalities(target.working(self.origin[None]), self.root * ~target.scores.mapped)
        kept = normals.any(axis=0)
        return Walls(normals[:, kept], limits[kept])
