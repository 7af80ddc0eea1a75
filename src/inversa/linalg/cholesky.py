"""Cholesky solves for a batch of matrices. A member that is not positive definite gives NaN and harms no other."""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..arrays import Array, Namespace
from .reproducible import is_reproducible
from .threads import in_one_thread, lapack_budget, one_thread

# Up to this order, arithmetic across the batch beats one LAPACK call per member.
_SMALL = 8
# Up to this one, a loop over the members would keep other threads waiting for the interpreter.
_MEDIUM = 32


def solve_positive(matrices: Array, vectors: Array, xp: Namespace = np) -> tuple[Array, Array]:
    """Solve H s = v for vectors (k, n) and matrices (k, n, n), or one matrix that all share.

    Returns:
        The solutions, and each member's smallest pivot relative to its diagonal. That is free of units:
        1 for a diagonal matrix, and near 0 for one that is nearly singular.
    """
    if xp is np and len(matrices) == 1 and not is_reproducible():
        matrix = matrices[0].T
        upper, solution, failed = in_one_thread(len(matrix), lapack.dposv, matrix, vectors.T)
        roots = upper.diagonal()
        pivots = (roots * roots / matrix.diagonal()).tolist()
        return solution.T, np.array([math.nan if failed or math.isnan(pivots[-1]) else min(pivots)])
    if _across_batch(matrices, xp) and (xp is np or len(vectors) > 1):
        factor = _factor_entries(matrices, xp)
        solved = _substitute(factor, list(vectors.T))
        solution = xp.stack(_substitute(_reversed_transpose(factor), solved[::-1])[::-1], axis=1)
        diagonal = xp.stack([row[-1] for row in factor], axis=1)
    elif xp is np:
        solution, diagonal = np.empty_like(vectors), np.empty_like(vectors)
        with one_thread(vectors.shape[1]):
            for i, vector in enumerate(vectors):
                if i < len(matrices):
                    upper, failed = lapack.dpotrf(matrices[i].T, clean=0)
                solution[i] = lapack.dpotrs(upper, vector)[0]
                diagonal[i] = np.nan if failed else upper.diagonal()
    else:
        solution, diagonal = _solve_traced(matrices, vectors)
    return solution, xp.minimum.reduce(diagonal * diagonal / matrices.diagonal(0, 1, 2), axis=1)


def _solve_traced(matrices: Array, vectors: Array) -> Any:
    """The solutions and the diagonals of the factors, by JAX."""
    import jax
    from jax.scipy.linalg import cho_solve

    def solve(pair: tuple[Array, Array]) -> tuple[Any, Any]:
        lower = jax.numpy.linalg.cholesky(pair[0], symmetrize_input=False)
        return cho_solve((lower, True), pair[1].T).T, lower.diagonal()

    k, n, _ = matrices.shape
    if k == 1:
        solution, diagonal = solve((matrices[0], vectors))
        return solution, diagonal[None]
    if (most := lapack_budget() / n**3) >= k:
        return jax.vmap(solve)((matrices, vectors))
    return jax.lax.map(solve, (matrices, vectors), batch_size=2 ** int(math.log2(most)) if most >= 2 else None)


def inverse_root(matrices: Array) -> Array:
    """Lower triangular W with Wᵀ W = H⁻¹, for matrices H (k, n, n)."""
    roots = np.zeros(matrices.shape)
    if _across_batch(matrices, np):
        factor = _factor_entries(matrices, np)
        for j in range(len(factor)):
            column = _substitute([row[j:] for row in factor[j:]], [1.0] + [0.0] * (len(factor) - j - 1))
            roots[:, j:, j] = np.stack(column, axis=1)
    elif matrices.shape[1] <= _MEDIUM and (len(matrices) > 64 or is_reproducible()):
        lower = _factors(matrices)
        for i in range(matrices.shape[1]):
            roots[:, i, :i], roots[:, i, i] = -np.vecmat(lower[:, i, :i], roots[:, :i, :i]), 1.0
            roots[:, i] /= lower[:, i, i, None]
    else:
        with one_thread(matrices.shape[1]):
            for i in range(len(matrices)):
                lower, failed = lapack.dpotrf(matrices[i].T, 1)
                roots[i] = np.nan if failed else lapack.dtrtri(lower, 1)[0]
    return roots


def _factors(matrices: Array) -> Array:
    """Lower Cholesky factors. NumPy raises for all members if one has none, so the batch is then halved."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return matrices * np.nan if len(matrices) == 1 else np.vstack([*map(_factors, np.array_split(matrices, 2))])


def _across_batch(matrices: Array, xp: Namespace) -> bool:
    k, n, _ = matrices.shape
    return n <= _SMALL and (xp is not np or k > 2 * n * n or is_reproducible())


def _factor_entries(matrices: Array, xp: Namespace) -> list[list[Array]]:
    """The lower Cholesky factor as rows of entries, each an array over the batch."""
    factor: list[list[Array]] = []
    for i in range(matrices.shape[1]):
        row = _substitute(factor, [matrices[:, i, j] for j in range(i)])
        factor.append([*row, xp.sqrt(_less_products(matrices[:, i, i], row, row))])
    return factor


def _substitute(lower: list[list[Array]], entries: list) -> list[Array]:
    solved: list[Array] = []
    for row, entry in zip(lower, entries, strict=True):
        solved.append(_less_products(entry, row, solved) / row[-1])
    return solved


def _less_products(total: Array, left: list[Array], right: list[Array]) -> Array:
    for a, b in zip(left, right, strict=False):
        total = total - a * b
    return total


def _reversed_transpose(lower: list[list[Array]]) -> list[list[Array]]:
    """Lᵀ with its rows and columns in reverse order, which is lower triangular again."""
    order = range(len(lower))[::-1]
    return [[lower[j][i] for j in order if j >= i] for i in order]
