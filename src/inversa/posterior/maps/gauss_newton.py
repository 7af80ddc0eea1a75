"""Transport maps that follow a thin, curved ridge.

The data fix some directions tightly, at values that depend on the others. Given those others, Gauss-Newton steps find
the values, and the draws count from there. Such a map is triangular: it is one-to-one, with a known determinant,
whether or not the steps arrive.
"""

from typing import Self

import numpy as np

from ...arrays import Array
from ...linalg.linear_map import batches
from ...sampling.mixture import Mixture
from .. import thresholds
from ..descent import Descent, Ends
from ..laplace import Gaussians
from ..search.exploration import Exploration
from .affine import AffineMap

# The iteration ends at this decrement, or after so many steps. What that last step leaves is less than one sd.
_LAST_DECREMENT, _MOST_STEPS = 6.0, 12
# The ridge is tested for folds at so many points.
_TEST_POINTS = 32
# The data leave a direction untouched if it keeps this share of the prior's sd.
_UNTOUCHED = 0.99


class GaussNewtonMap(AffineMap):
    """Solves for the directions that the mode measures best, with a Jacobian in them at each step."""

    method = "importance sampling by a Gauss-Newton map"
    takes_jacobians = True

    def __init__(self, exploration: Exploration, basis: Array, chord: bool = False) -> None:
        """`basis` has the directions to solve for, as orthonormal rows."""
        mode, self.solved, self._basis = exploration.modes.take([0]), len(basis), basis
        turn = np.linalg.qr((basis @ mode.axes[0].T / mode.sds).T, mode="complete").Q
        super().__init__(exploration.target, mode.centres[0], turn.T @ mode.roots[0])
        steps = 0.1 / np.linalg.norm(basis @ self.inverse, axis=1)
        self._descent = Descent(self.target, basis, steps, chord=chord, radius=10.0)

    @classmethod
    def suited_to(cls, exploration: Exploration) -> Self | None:
        basis = _measured(exploration.modes)
        if not 0 < len(basis) <= thresholds.MOST_DIRECTIONS:
            return None
        mapping = cls(exploration, basis)
        return mapping if mapping._reaches(exploration.search.typical_points(_TEST_POINTS)) else None

    def _reaches(self, v: Array) -> bool:
        """Whether the steps find these points of the ridge again. Where it folds over, they find only one branch."""
        ends = self._solve(self._guess((v - self.origin) @ self.inverse))
        gaps = np.matvec(ends.axes, v - ends.minima) / ends.sds
        return bool((np.vecdot(gaps, gaps) < 100 + 10 * len(self.root)).all())

    def transport(self, w: Array) -> tuple[Array, Array, Array]:
        slices = batches(len(w), 4 * self.solved * (w.shape[1] + self.target.width))
        parts = [self._transport(w[part]) for part in slices]
        v, log_volume, unconverged = map(np.concatenate, zip(*parts, strict=True))
        return v, log_volume, unconverged

    def _transport(self, w: Array) -> tuple[Array, Array, Array]:
        ends, own = self._solve(self._guess(w)), self.root[: self.solved] @ self._basis.T
        v = ends.minima + np.vecmat(w[:, : self.solved] * ends.sds, ends.axes)
        # Where the model fails at the guess, the affine map stands in.
        failed, (plain, log_volume, _) = np.isnan(ends.decrements), super().transport(w)
        widening = np.log(ends.sds).sum(axis=1) - np.linalg.slogdet(own)[1]
        v, widening = np.where(failed[:, None], plain, v), np.where(failed, 0, widening)
        return v, log_volume + widening, self._unconverged(ends)

    def _guess(self, w: Array) -> Array:
        """Where the mode's Gaussian puts the ridge, but within the prior's reach of the mode."""
        move = w[:, self.solved :] @ self.root[self.solved :]
        along = move @ self._basis.T
        return self.target.inside(self.origin + move + (along.clip(-1, 1) - along) @ self._basis)

    def _solve(self, guess: Array) -> Ends:
        return self._descent.run(guess, _LAST_DECREMENT, _MOST_STEPS)

    def _unconverged(self, ends: Ends) -> Array:
        """Where the steps did not arrive, unless the ridge has left the prior behind."""
        farthest = np.abs(ends.minima * self.target.scores.normal).max(axis=1)
        return (ends.decrements > _LAST_DECREMENT) & (farthest < 8)


class AmplitudeMap(GaussNewtonMap):
    """Solves for the unknowns in which the model is linear (variable projection). That ridge cannot fold."""

    method = "importance sampling with the linear unknowns solved for"

    @classmethod
    def suited_to(cls, exploration: Exploration) -> Self | None:
        linear, target = exploration.search.roles.amplitudes, exploration.target
        if not 0 < target.size - linear.sum() <= min(4 * linear.sum(), thresholds.MOST_DIRECTIONS):
            return None
        # If the amplitudes' priors are normal, one Jacobian is enough to solve for them.
        return cls(exploration, np.eye(target.size)[linear], chord=not target.curved[linear].any())

    @classmethod
    def is_cheap(cls, exploration: Exploration) -> bool:
        """Whether the map suits the posterior, and takes only a few calls for each draw."""
        linear = exploration.search.roles.amplitudes
        few = linear.sum() <= thresholds.CHEAP_AMPLITUDES and not exploration.target.curved[linear].any()
        return bool(few and cls.suited_to(exploration))


class ChordMap(GaussNewtonMap):
    """Steps with the mode's own Jacobian and Broyden's update, at one call each, and keeps the ridge's thickness."""

    method = "importance sampling along a curved ridge"
    defensive = takes_jacobians = False
    directions: Array

    def __init__(self, exploration: Exploration, basis: Array) -> None:
        super().__init__(exploration, basis, chord=True)
        mode = exploration.modes.take([0])
        self._slopes = basis @ self.target.linearise(mode.centres).jacobian[0]
        self.directions = np.eye(len(self.root))[:, mode.sds[0] < _UNTOUCHED]
        # The tightest directions are found a second time, to follow what was drawn for the looser ones too.
        self._tightest = int((mode.sds[0] < np.sqrt(mode.sds[0, self.solved - 1] * mode.sds[0, 0])).sum())
        self._again = Descent(self.target, basis[: self._tightest], chord=True, radius=10.0)

    @classmethod
    def suited_to(cls, exploration: Exploration) -> Self | None:
        sole, basis = exploration.modes.masses[0] > 1 - thresholds.MOST_UNSEEN_MASS, _measured(exploration.modes)
        simple = exploration.search.arrived >= thresholds.SIMPLE_RIDGE
        return cls(exploration, basis) if sole and simple and len(basis) else None

    def mixture(self, gaussians: Gaussians, weights: Array) -> Mixture:
        """The sole mode's Gaussian, and a wider one in all that the data touch, where the ridge's thickness varies."""
        rank = self.directions.shape[1]
        roots = np.eye(rank) * np.array([1, 1 + 1.2 / np.sqrt(rank)])[:, None, None]
        return Mixture(self.directions, np.array([0.6, 0.4]), np.zeros((2, rank)), roots)

    def _transport(self, w: Array) -> tuple[Array, Array, Array]:
        ends, tight = self._solve(self._guess(w)), self._tightest
        v = ends.minima + w[:, tight : self.solved] @ self.root[tight : self.solved]
        unconverged = self._unconverged(ends)
        if tight:
            ends = self._again.run(v, _LAST_DECREMENT, _MOST_STEPS, jacobian=self._slopes[:tight])
            v, unconverged = ends.minima + w[:, :tight] @ self.root[:tight], unconverged | self._unconverged(ends)
        return v, np.full(len(w), self._log_volume), unconverged

    def _solve(self, guess: Array) -> Ends:
        return self._descent.run(guess, _LAST_DECREMENT, _MOST_STEPS, jacobian=self._slopes)


def _measured(modes: Gaussians) -> Array:
    """The heaviest mode's axes that are far tighter than its widest, if some are thin enough to be worth following."""
    sds = modes.sds[0] / min(modes.sds[0, -1], 1.0)
    return modes.axes[0, (sds < thresholds.MEASURED) & (sds[0] < thresholds.MEASURED**2)]
