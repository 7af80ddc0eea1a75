"""Follows the profile of the cost outwards from a mode until its mass is negligible, however the ridge curves.

Laplace's method across the profile gives the mass of each stretch (Tierney and Kadane).
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from .. import thresholds
from ..descent import Descent, Ends
from ..laplace import Gaussians, principal_axes
from ..target import Target

#: A penalty holds each point to its hyperplane to within this, in the mode's sds along the profile.
HOLD = 0.01
# The first step in those sds, and the fall in the log density that later steps aim at.
_FIRST_STEP, _FALL = 2.0, 4.0
# After a fall like this, the step may have missed the ridge.
_STEEP_FALL = 25.0
# The most steps along a profile and corrections of each, and the pieces that a step is cut into for its mass.
_MOST_STEPS, _MOST_CORRECTIONS, _PIECES = 24, 12, 4
# A corrector ends at this decrement, which leaves under a sd to go.
_TOLERANCE = 0.5


class CostProfile(NamedTuple):
    """One side of a profile.

    Attributes:
        direction: (size,) the profile is of v @ direction, which rises along it by 1 for each of the mode's sds.
        v: (k, size) points on it, from the mode outwards.
        masses: (k,) the mass that each stands for, over that of the mode's Gaussian.
        gaussians: One at each step and about as long, to draw from.
    """

    direction: Array
    v: Array
    masses: Array
    gaussians: Gaussians


def follow_profiles(target: Target, mode: Gaussians, directions: Array) -> list[CostProfile | None]:
    """The profile of v @ direction for each of the directions, or None where it is that of the mode's Gaussian."""
    (root,) = mode.roots
    directions = directions / np.linalg.norm(directions @ root.T, axis=1, keepdims=True)
    tangents = directions @ root.T @ root
    parts = target.jacobian_batches(len(directions))
    return [each for part in parts for each in _Continuation(target, mode, directions[part], tangents[part]).run()]


def far_fits(target: Target, mode: Gaussians, unknowns: Array) -> Gaussians:
    """The best fits with one of some coordinates held far up its prior, for those that are many times larger there.

    A profile ends at the first high barrier. Beyond it, a millionth of the mass can decide a positive unknown's sd.
    """
    moves = np.eye(target.size)[unknowns]
    starts = mode.centres + moves * (thresholds.FAR_SCORE - mode.centres)
    x, others = target.state(mode.centres), target.state(np.vstack([mode.centres + mode.roots[0], starts]))
    changes = np.abs(others - x)
    reach = thresholds.FAR_FACTOR * (np.abs(x) + np.linalg.norm(changes[: target.size], axis=0))
    rows = (changes[target.size :] > reach).any(axis=1)
    if not rows.any():
        return Gaussians.none(target.size)
    ends = Descent(target).run(starts[rows], _TOLERANCE, 2 * _MOST_CORRECTIONS, held=moves[rows] * 1e6)
    # Along the held coordinate, each stands for the prior's upper tail.
    fits = ends.gaussians._replace(sds=np.where(np.abs(np.matvec(ends.axes, moves[rows])) > 0.9, 0.6, ends.sds))
    return fits.take(np.isfinite(fits.log_masses))


class _Continuation:
    """Predictor-corrector continuation along several profiles at once. Its arrays have a row for each."""

    def __init__(self, target: Target, mode: Gaussians, directions: Array, tangents: Array) -> None:
        self._target, self._mode, self._directions, self._tangents = target, mode, directions, tangents
        self._descent, count = Descent(target), len(directions)
        self._points = target.linearise(mode.centres).take(np.zeros(count, int))
        self._steps, self._logs, self._highest = np.full(count, _FIRST_STEP), np.zeros(count), np.zeros(count)
        # For each step that was taken: its profile, the log of the marginal density, and a Gaussian.
        self._rows, self._levels, self._gaussians = np.empty(0, int), np.empty(0), Gaussians.none(target.size)

    def run(self) -> list[CostProfile | None]:
        rows = np.arange(len(self._steps))
        for _ in range(_MOST_STEPS):
            if not len(rows := rows[self._step(rows)]):
                break
        return [self._profile(row) for row in range(len(self._steps))]

    def _step(self, rows: Array) -> Array:
        """Try a step along each of these profiles. Returns which of them go on."""
        target, directions, here = self._target, self._directions[rows], self._points.take(rows)
        # No step moves a normal score by more than one.
        longest = 1 / np.abs(self._tangents[rows] * target.scores.scaled).max(axis=1)
        steps = self._steps[rows] = np.minimum(self._steps[rows], longest)
        guess = target.inside(here.v + steps[:, None] * self._tangents[rows])
        jacobian = here.jacobian if target.costly_jacobian else None
        ends = self._descent.run(guess, _TOLERANCE, _MOST_CORRECTIONS, jacobian=jacobian, held=directions / HOLD)
        logs = ends.gaussians.log_masses + ends.decrements.clip(max=1) / 2 - self._mode.log_masses - np.log(HOLD)
        advance, length = (np.vecdot(ends.points.v - start, directions) for start in (here.v, self._mode.centres))
        # After a steep fall the ridge may have ended, or the step may have missed it. A shorter one tells.
        steep = ~((logs > self._logs[rows] - _STEEP_FALL) & (ends.decrements < 10))
        again = steep & (steps > 0.2 * _FIRST_STEP + 0.05 * np.vecdot(here.v - self._mode.centres, directions))
        self._steps[rows[again]] /= 3
        if (taken := ~again & np.isfinite(logs) & (advance > 0.1 * steps)).any():
            self._take(rows[taken], ends.take(taken), logs[taken], advance[taken])
        # A long tail counts by the cube of its length: once for its mass, and twice for its variance.
        return again | (taken & (logs + 3 * np.log(length.clip(1)) > self._highest[rows] - thresholds.PROFILE_FALL))

    def _take(self, rows: Array, ends: Ends, logs: Array, advance: Array) -> None:
        """Move to the ends of these steps, and keep a Gaussian at each, with at most half the step as its sd."""
        target, directions, points = self._target, self._directions[rows], ends.points
        tangents = np.vecmat(np.matvec(ends.axes, directions) * ends.sds**2, ends.axes)
        self._tangents[rows] = tangents / np.vecdot(tangents, directions)[:, None]
        self._steps[rows] *= (_FALL / np.abs(logs - self._logs[rows])).clip(0.7, 2.5)
        self._logs[rows], self._highest[rows] = logs, np.maximum(self._highest[rows], logs)
        for field, values in zip(self._points, points, strict=True):
            field[rows] = values
        penalties = (2 * directions / advance[:, None])[..., None]
        slopes = np.concatenate([target.whiten(points.outputs, points.jacobian)[1], penalties], axis=2)
        gaussians = Gaussians(points.v, points.cost, *principal_axes(slopes, np.diag(target.scores.curvature**0.5)))
        self._rows, self._levels = np.r_[self._rows, rows], np.r_[self._levels, logs]
        self._gaussians = self._gaussians.joined(gaussians)

    def _profile(self, row: int) -> CostProfile | None:
        """One profile, with its log density interpolated within each step. None if it is that of the Gaussian."""
        gaussians, direction = self._gaussians.take(self._rows == row), self._directions[row]
        v, logs = np.vstack([self._mode.centres, gaussians.centres]), np.r_[0, self._levels[self._rows == row]]
        sds = (gaussians.centres - v[0]) @ direction
        straight = np.linalg.norm(self._mode.distances(gaussians.centres)[0] - sds**2) < 1
        if len(sds) and straight and (np.abs(logs[1:] / (sds**2 / 2) + 1) < 0.2).all():
            return None
        shares, lengths = (np.arange(_PIECES) + 0.5) / _PIECES, np.diff(v @ direction)[:, None] / _PIECES
        middles = v[:-1, None] + shares[:, None] * np.diff(v, axis=0)[:, None]
        # Before a steep fall, the density may have dropped anywhere. Only what the step's end shows is counted on.
        levels = np.minimum(logs[:-1, None] + shares * np.diff(logs)[:, None], logs[1:, None] + 2 * _FALL)
        masses = np.exp(levels.clip(max=600)) * lengths
        return CostProfile(direction, middles.reshape(-1, v.shape[1]), masses.ravel() / np.sqrt(2 * np.pi), gaussians)
