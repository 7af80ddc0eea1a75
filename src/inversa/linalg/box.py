"""The minimum of a convex quadratic gᵀx + xᵀHx / 2 between bounds, in few factorisations however many are active.

The *side* of an element is −1 if it is held on its lower bound, 1 on its upper, and 0 if it is free.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import scipy.linalg

from ..arrays import Array, identity, rows_at, some
from .cholesky import solve_positive
from .interior_point import Inequalities, PrimalDual, interior_point
from .threads import one_thread

# A guess of the active set that is not settled by so many exchanges is handed to the interior-point method.
_MOST_EXCHANGES = 5
# Small problems have this many, and must have this relative pivot.
_MOST_SMALL_EXCHANGES, _REGULAR = 8, 1e-7
# The interior-point method stops at this duality gap, relative to the fall that it has achieved, or to 1.
_GAP = 1e-13


class Hessian(Protocol):
    """A symmetric positive semi-definite matrix H."""

    def times(self, x: Array) -> Array:
        """H x."""

    def solver(self, rows: Array, diagonal: Array | float) -> Callable[[Array], Array]:
        """Factor these rows and columns of H, plus a diagonal. Raises `LinAlgError` if that is singular."""


class DenseHessian(NamedTuple):
    """H as a matrix."""

    matrix: Array

    def times(self, x: Array) -> Array:
        return self.matrix @ x

    def solver(self, rows: Array, diagonal: Array | float) -> Callable[[Array], Array]:
        part = self.matrix.copy() if rows.all() else self.matrix[rows][:, rows]
        part.flat[:: len(part) + 1] += diagonal
        return _cholesky_solver(part)


class LowRankHessian(NamedTuple):
    """H = 1 + B Bᵀ for a B with few columns, which is solved by Woodbury's identity."""

    factor: Array

    def times(self, x: Array) -> Array:
        return x + self.factor @ (x @ self.factor)

    def solver(self, rows: Array, diagonal: Array | float) -> Callable[[Array], Array]:
        root = np.ones(np.count_nonzero(rows)) / np.sqrt(1 + diagonal)
        part = self.factor[rows] * root[:, None]
        inner = _cholesky_solver(part.T @ part + np.eye(part.shape[1]))
        return lambda b: root * (root * b - part @ inner(root * b @ part))


def _cholesky_solver(matrix: Array) -> Callable[[Array], Array]:
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return partial(scipy.linalg.cho_solve, factor, check_finite=False)


def minima_in_boxes(matrices: Array, gradients: Array, lower: Array, upper: Array, side: Array) -> Array:
    """The primal-dual active-set method for a batch of small problems, from a guess of the `side` of each element.

    A member's result is NaN if the method cycles, or its free part is nearly singular.
    """
    minima, members = np.full(gradients.shape, np.nan), np.arange(len(gradients))
    for _ in range(_MOST_SMALL_EXCHANGES):
        free = side == 0
        held = np.where(side < 0, lower, np.where(free, 0.0, upper))
        x, pivot = solve_free(matrices, free, np.where(free, -gradients - np.matvec(matrices, held), held))
        changed = _exchanged(side, x, gradients, np.matvec(matrices, x), lower, upper)
        regular, unsettled = pivot > _REGULAR, (changed != side).any(axis=1)
        minima[members[regular & ~unsettled]] = x[regular & ~unsettled]
        if not some(going := regular & unsettled):
            break
        members, matrices, gradients, lower, upper, side = (
            rows_at(each, going) for each in (members, matrices, gradients, lower, upper, changed)
        )
    return minima


def solve_free(matrices: Array, free: Array, vectors: Array) -> tuple[Array, Array]:
    """`solve_positive` in the `free` elements (k, n) of each member. The others are those of the vector."""
    return solve_positive(np.where(free[:, None] & free[..., None], matrices, identity(free.shape[1])), vectors)


def _exchanged(side: Array, x: Array, gradient: Array, pull: Array, lower: Array, upper: Array) -> Array:
    """The next guess: what has crossed a bound is held on it, and what a bound no longer holds is freed."""
    released = side * (gradient + pull) > 1e-12 * (np.abs(gradient) + np.abs(pull))
    return side * ~released + (x > upper) - (x < lower)


def minimum_in_box(hessian: Hessian, gradient: Array, lower: Array, upper: Array) -> Array:
    """The minimum of one large problem, between bounds that allow x = 0, and may be infinite.

    The primal-dual active-set method is tried from the bounds that hold at x = 0, which suffices near a solution.
    Otherwise Mehrotra's interior-point method finds the active set, and the first method then makes it exact.
    """
    with one_thread(len(gradient)):
        side = np.where((lower >= 0) & (gradient > 0), -1, np.where((upper <= 0) & (gradient < 0), 1, 0))
        if (x := _active_set(hessian, gradient, lower, upper, side)) is not None:
            return x
        inner, side = _interior_point(hessian, gradient, lower, upper)
        x = _active_set(hessian, gradient, lower, upper, side)
        return inner if x is None else x


def _active_set(hessian: Hessian, gradient: Array, lower: Array, upper: Array, side: Array) -> Array | None:
    """The exact minimum, or None."""
    for _ in range(_MOST_EXCHANGES):
        x, free = np.select([side < 0, side > 0], [lower, upper]), side == 0
        if free.any():
            try:
                solve = hessian.solver(free, 0.0)
            except np.linalg.LinAlgError:
                return None
            # The second pass is iterative refinement.
            for _ in range(2):
                x[free] -= solve((gradient + hessian.times(x))[free])
        before, side = side, _exchanged(side, x, gradient, hessian.times(x), lower, upper)
        if np.array_equal(before, side):
            return x
    return None


def _interior_point(hessian: Hessian, gradient: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The minimum by Mehrotra's method, and the `side` of each element."""
    size, moving = len(gradient), upper - lower > 1e-12
    # Each finite bound is an inequality sign · (x[index] − end) ≥ 0.
    ends = np.concatenate([lower, upper])
    (finite,) = np.nonzero(np.isfinite(ends) & np.tile(moving, 2))
    index, sign = finite % size, np.where(finite < size, 1.0, -1.0)

    def solver(weights: Array) -> Callable[[Array], Array]:
        solve = hessian.solver(moving, np.bincount(index, weights, size)[moving])
        return lambda b: np.bincount(np.flatnonzero(moving), solve(b[moving]), size)

    limits = Inequalities(
        -sign * ends[finite], lambda x: sign * x[index], lambda each: np.bincount(index, sign * each, size), solver
    )
    margin = np.minimum((upper - lower) / 4, 1.0)
    x = np.where(moving, np.clip(0.0, lower + margin, upper - margin), 0.0)
    slack, slope = limits.room + limits.apply(x), gradient + hessian.times(x)
    start = PrimalDual(x, slack, (np.abs(slope).mean() + 1) * margin[index] / slack)
    end, active = interior_point(
        limits, start, slope, lambda x: _GAP * max(-(2 * gradient + hessian.times(x)) @ x, 1.0) / len(index)
    )
    side = np.zeros(size, int)
    side[index[active]] = -sign[active]
    return end.x.clip(lower, upper), side
