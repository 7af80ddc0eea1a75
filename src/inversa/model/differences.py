"""Finite differences for a function of unknown accuracy, such as a model that rounds its output or is noisy."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array

# Each step is this many times shorter than the last. It is not round, so steps do not fall in with a grid of rounding.
_RATIO = 3.7
_MOST_STEPS = 24


class Slopes(NamedTuple):
    """Derivatives (c, w) along c directions, the steps (c,) that gave them, and their estimated errors (c, w)."""

    values: Array
    steps: Array
    errors: Array


class Neighbourhood:
    """A function near one point z (N,), within bounds. `evaluate` maps points (j, N) to (j, w), NaN where it fails."""

    def __init__(self, evaluate: Callable[[Array], Array], z: Array, value: Array, lower: Array, upper: Array) -> None:
        self.evaluate, self.z, self.value, self.lower, self.upper = evaluate, z, value, lower, upper

    def change(self, moves: Array) -> Array:
        """The change in the function for each move (j, N)."""
        return self.evaluate(np.clip(self.z + moves, self.lower, self.upper)) - self.value

    def room(self, directions: Array) -> Array:
        """How far one can go along each direction (c, N)."""
        ends = np.where(directions > 0, self.upper, self.lower) - self.z
        return np.divide(ends, directions, out=np.full(directions.shape, np.inf), where=directions != 0).min(axis=1)

    def inward(self, moves: Array) -> Array:
        """Moves with those elements reversed that would cross a bound, and shortened if there is no room either way."""
        return inward(self.z, moves, self.lower, self.upper)

    def slopes(self, directions: Array, steps: Array) -> tuple[Array, Array]:
        """Second-order derivatives along directions (c, N), and whether the function changed at all along each.

        They are central, or one-sided beside a bound or a place where the function fails.
        """
        ahead, behind = self.room(directions), self.room(-directions)
        central = np.minimum(ahead, behind) >= steps
        near = np.where(ahead >= behind, 1, -1) * np.where(
            central, steps, np.minimum(steps, np.maximum(ahead, behind) / 2)
        )
        # Far from zero only some steps can be represented. Along an axis the true one is known.
        true = ((self.z + near[:, None] * directions) - self.z).sum(axis=1) / directions.sum(axis=1)
        near = np.where((np.count_nonzero(directions, axis=1) == 1) & (true != 0), true, near)
        far = np.where(central, -near, 2 * near)
        at_near, at_far = np.split(self.change(np.vstack([near[:, None] * directions, far[:, None] * directions])), 2)

        near_ok, far_ok = np.isfinite(at_near).all(axis=1), np.isfinite(at_far).all(axis=1)
        if (one_sided := central & (near_ok != far_ok)).any():
            swap = one_sided & far_ok
            near[swap], at_near[swap] = far[swap], at_far[swap]
            far[one_sided] = near[one_sided] / 2
            at_far[one_sided] = self.change(far[one_sided, None] * directions[one_sided])
        a, b = near[:, None], far[:, None]
        return three_point(at_near / a, at_far / b, a, b), (at_near != 0).any(axis=1) | (at_far != 0).any(axis=1)

    def best_slopes(
        self, directions: Array, steps: Array, weights: Array, *, unlimited: Array | bool = False
    ) -> Slopes:
        """Derivatives at the step where they depend on it least, found by descending from `steps`.

        Long steps err by curvature and short ones by rounding, so this needs to know neither.

        Args:
            directions: (c, N).
            steps: (c,) the longest steps to try.
            weights: (w,) makes the function's elements comparable.
            unlimited: For which directions to try longer steps, if the function does not respond.
        """
        steps = np.minimum(steps, np.maximum(self.room(directions), self.room(-directions)) / 2)
        values, responds = self.slopes(directions, steps)
        faint = np.abs(values * weights).max(axis=1) * steps < 1e-9 * np.abs(self.value * weights).max()
        for _ in range(12):
            if not (grow := unlimited & (faint | ~responds)).any():
                break
            longer, responding = self.slopes(directions[grow], steps[grow] * 1e4)
            steps[grow] *= 1e4
            values[grow], responds[grow], faint[grow] = longer, responding, False

        best, least = self._descend(directions, steps.copy(), weights, values, responds, _MOST_STEPS)

        # A trend can look exact at long steps, and hide detail that an accurate function shows at far shorter ones.
        early = np.flatnonzero(best.steps > 1e-3 * steps)
        if early.size:
            short = best.steps[early] * 1e-5
            values, responds = self.slopes(directions[early], short)
            differs = _relative(values - best.values[early], values, weights) > 1e-3 + 3 * least[early]
            local, least = self._descend(directions[early], short, weights, values, responds & differs, 5)
            for whole, part in zip(best, local, strict=True):
                whole[early[least < 1e-4]] = part[least < 1e-4]
        return best

    def _descend(
        self, directions: Array, steps: Array, weights: Array, values: Array, wanted: Array, count: int
    ) -> tuple[Slopes, Array]:
        """Shorten the `wanted` steps until their slopes `values` stop improving. Also gives the relative errors."""
        best = Slopes(values.copy(), steps.copy(), np.where(wanted[:, None], np.abs(values), 0.0))
        least, active = np.full(len(steps), np.inf), np.flatnonzero(wanted)
        for _ in range(count):
            if not active.size:
                break
            finer, responds = self.slopes(directions[active], steps[active] / _RATIO)
            errors = np.abs(finer - values[active])
            error = _relative(errors, values[active], weights)
            # Far beyond the function's own scale the estimates disagree wholly, and the shorter step is the better.
            better = responds & ((error < least[active]) | ((least[active] > 0.5) & (error > 0.5) & (error < 5)))
            rows = active[better]
            best.values[rows], best.steps[rows], best.errors[rows] = values[rows], steps[rows], errors[better]
            least[rows] = error[better]
            values[active], steps[active] = finer, steps[active] / _RATIO
            settled = (least[active] < 1e-9) | ((least[active] < 0.1) & ~(error < 2 * least[active]))
            active = active[responds & ~settled]
        return best, least

    def roughness(self, move: Array) -> Array:
        """The sd (w,) of the function's scatter about a smooth curve, along a move over which it is resolved."""
        positions = np.array([0.0, 0.113, 0.271, 0.367, 0.529, 0.641, 0.787, 0.883, 1.0])
        changes = np.vstack([np.zeros_like(self.value), self.change(positions[1:, None] * self.inward(move))])
        usable = np.isfinite(changes).all(axis=1)
        rough = np.linalg.svd(np.vander(positions[usable], 5))[0][:, 5:].T @ changes[usable]
        scatter = np.sqrt((rough**2).sum(axis=0) / max(len(rough), 1))
        return np.maximum(scatter, np.finfo(float).eps * np.abs(self.value))


def three_point(first: Array, second: Array, a: Array, b: Array) -> Array:
    """The derivative to second order, from the slopes of two secants with the steps a and b."""
    return (first * b - second * a) / (b - a)


def _relative(errors: Array, values: Array, weights: Array) -> Array:
    return np.linalg.norm(errors * weights, axis=1) / np.linalg.norm(values * weights, axis=1)


def inward(z: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """Moves from z, with each element that would cross a bound turned towards the side with more room."""
    above, below = upper - z, z - lower
    turned = np.where(above >= below, np.minimum(np.abs(moves), above), -np.minimum(np.abs(moves), below))
    return np.where((moves > above) | (-moves > below), turned, moves)


def moved_inward(z: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """Where those moves end. Rounding cannot take them beyond a bound."""
    return (z + inward(z, moves, lower, upper)).clip(lower, upper)


@lru_cache(maxsize=8)
def generic(size: int) -> Array:
    """A fixed vector of mixed signs and sizes near 1, which no symmetry of a problem is likely to share."""
    phase = np.arange(1, size + 1) * 0.6180339887498949
    return (0.75 + phase % 1 / 2) * np.where(phase**2 % 1 < 0.5, 1.0, -1.0)
