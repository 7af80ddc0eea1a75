"""Correlation between channels, dense or banded, as the operations that whitening needs."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ..arrays import Array, Namespace
from .threads import one_thread

# Factors are kept for this many patterns, or for as many as fit in these bytes. A batch asks for each at every step.
_KEPT_PATTERNS, _KEPT_BYTES = 8, 2**27


class Correlation(ABC):
    """A correlation matrix C = L Lᵀ, factored once per pattern of missing channels.

    A missing channel's row and column become those of the identity. That keeps the shape and the band, and leaves
    the other channels with their own sub-matrix of C.
    """

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.size = matrix.shape[1]
        self._complete = self._factor(np.ones(self.size, bool))
        self._incomplete: dict[bytes, Array] = {}

    def __getstate__(self) -> dict:
        return {**vars(self), "_incomplete": {}}

    def whiten(self, values: Array, present: Array | None, xp: Namespace = np, *, transposed: bool = False) -> Array:
        """L⁻¹ v (or L⁻ᵀ v) along the last axis of values (k, ..., m), where `present` is (k, m), (1, m) or None."""

        def solve(pattern: Array | None, part: Array) -> Array:
            return self._solve(self._cached(pattern), part.reshape(-1, self.size).T, xp, transposed).T.reshape(
                part.shape
            )

        if present is None or len(present) == 1:
            return solve(None if present is None else present[0], values)
        result = np.empty_like(values)
        members: dict[bytes, list[int]] = {}
        for i, pattern in enumerate(present):
            members.setdefault(pattern.tobytes(), []).append(i)
        for rows in members.values():
            result[rows] = solve(present[rows[0]], values[rows])
        return result

    def log_determinant(self, present: Array | None) -> Array:
        """log det C over the present channels, for each row of `present`."""
        patterns = [None] if present is None else present
        return np.array([2 * np.log(self._diagonal(self._cached(pattern))).sum() for pattern in patterns])

    def _cached(self, pattern: Array | None) -> Array:
        if pattern is None or pattern.all():
            return self._complete
        factor = self._incomplete.get(pattern.tobytes())
        if factor is None:
            # Each counts for 16 kB more than its size, which limits the number of small ones.
            if len(self._incomplete) >= max(_KEPT_PATTERNS, _KEPT_BYTES // (self._complete.nbytes + 2**14)):
                self._incomplete.clear()
            factor = self._incomplete[pattern.tobytes()] = self._factor(pattern)
        return factor

    @abstractmethod
    def colour(self, white: Array) -> Array:
        """L v along the last axis: correlated noise from independent noise."""

    @abstractmethod
    def column(self, channel: int) -> Array:
        """The correlation of every channel with one."""

    @abstractmethod
    def _factor(self, present: Array) -> Array: ...

    @abstractmethod
    def _solve(self, factor: Array, columns: Array, xp: Namespace, transposed: bool) -> Array: ...

    @abstractmethod
    def _diagonal(self, factor: Array) -> Array: ...


class DenseCorrelation(Correlation):
    """`matrix` is C itself."""

    def colour(self, white: Array) -> Array:
        return white @ self._complete.T

    def column(self, channel: int) -> Array:
        return self.matrix[channel]

    def _factor(self, present: Array) -> Array:
        matrix = self.matrix * np.outer(present, present)
        np.fill_diagonal(matrix, 1.0)
        return scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

    def _solve(self, factor: Array, columns: Array, xp: Namespace, transposed: bool) -> Array:
        if xp is np:
            with one_thread(self.size):
                return lapack.dtrtrs(factor, columns, lower=1, trans=int(transposed))[0]
        from jax.scipy.linalg import solve_triangular

        return solve_triangular(factor, columns, lower=True, trans=int(transposed))  # type: ignore[return-value]

    def _diagonal(self, factor: Array) -> Array:
        return factor.diagonal()


class BandedCorrelation(Correlation):
    """`matrix[d, i]` is C[i + d, i]."""

    def colour(self, white: Array) -> Array:
        result = np.zeros_like(white)
        for d, band in enumerate(self._complete):
            result[..., d:] += (band * white)[..., : self.size - d]
        return result

    def column(self, channel: int) -> Array:
        result, lags = np.zeros(self.size), np.arange(len(self.matrix))
        before, after = lags[lags <= channel], lags[channel + lags < self.size]
        result[channel - before], result[channel + after] = (
            self.matrix[before, channel - before],
            self.matrix[after, channel],
        )
        return result

    def _factor(self, present: Array) -> Array:
        bands = self.matrix.copy()
        for d in range(1, len(bands)):
            bands[d, :-d] *= present[d:] & present[:-d]
        return scipy.linalg.cholesky_banded(bands, lower=True, check_finite=False)

    def _solve(self, factor: Array, columns: Array, xp: Namespace, transposed: bool) -> Array:
        if xp is np:
            return lapack.dtbtrs(factor, columns, uplo="L", trans="T" if transposed else "N")[0]
        from jax.lax import scan

        def substitute(owed: Array, channel: tuple[Array, Array]) -> tuple[Array, Array]:
            band, value = channel
            solved = (value - owed[0]) / band[0]
            return xp.concatenate([owed[1:] + band[1:, None] * solved, xp.zeros_like(owed[:1])]), solved

        assert not transposed, "only the gain needs L⁻ᵀ, and that is computed on the host"
        return scan(substitute, xp.zeros((len(factor), columns.shape[1])), (factor.T, columns))[1]

    def _diagonal(self, factor: Array) -> Array:
        return factor[0]
