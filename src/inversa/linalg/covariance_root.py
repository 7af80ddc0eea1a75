"""A covariance held as its root W, with Wᵀ W the covariance, for each member of a batch."""

from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array, some
from ..limits import require_memory
from .roots import Root


class CovarianceRoot:
    """Directions in which a precision H is the identity.

    Attributes:
        vectors: (k, n, n), one direction a row. NaN for a member that has none.
        null: (k, n), the rows along which H vanishes. Their length means nothing.
    """

    def __init__(self, vectors: Array, null: Array) -> None:
        self.vectors, self.null = vectors, null
        self._arrays: tuple[Array, ...] = vectors, null

    def take(self, members: Array | slice) -> Self:
        """Some of the members."""
        return type(self)(*(array[members] for array in self._arrays))

    def put(self, members: Array, part: Self) -> Self:
        """A copy with some members replaced."""
        arrays = [array.copy() for array in self._arrays]
        for array, values in zip(arrays, part._arrays, strict=True):
            array[members] = values
        return type(self)(*arrays)

    @property
    def finite(self) -> Array:
        """(k,) which members have a covariance."""
        return np.isfinite(self._arrays[0].sum(axis=(1, 2)))

    @property
    def root(self) -> Array:
        """W: the vectors, with the null ones set to zero."""
        return np.where(self.null[..., None], 0.0, self.vectors) if some(self.null) else self.vectors

    def combine(self, amounts: Array) -> Array:
        """amounts @ W: the moves (k, j, n) made of these amounts of each axis."""
        return amounts @ self.root

    def resolve(self, slopes: Array) -> Array:
        """slopes @ Wᵀ: how j linear functions with these slopes (k, j, n) change along each axis."""
        return slopes @ self.root.mT

    def variances(self, transform: Root | None = None) -> Array:
        """The variance of each coordinate, or of each element of their image under a prior's root."""
        if transform is None and not some(self.null):
            return self.column_squares
        return _column_squares(self.root if transform is None else transform.apply(self.root))

    @cached_property
    def column_squares(self) -> Array:
        """(k, n) the sums of squares down the columns of `vectors`: the variances, if no direction is null."""
        return _column_squares(self.vectors)

    def log_precision(self) -> Array:
        """(k,) log det H, which is −∞ if there is a null direction."""
        return np.where(self.null.any(axis=1), -np.inf, -2 * np.linalg.slogdet(self.vectors)[1])


def _column_squares(matrices: Array) -> Array:
    return np.vecdot(matrices.mT, matrices.mT)


class LowRankRoot(CovarianceRoot):
    """The axes of H = 1 + Bᵀ B for a B with few rows. Only `vectors` takes n² numbers, and it is made on demand.

    Attributes:
        basis: (k, p, n) orthonormal rows that span those of B.
        signal: (k, p) the singular values of B.
    """

    def __init__(self, basis: Array, signal: Array) -> None:
        self.basis, self.signal = self._arrays = basis, signal
        self.null = np.zeros(basis.shape[::2], bool)
        # W = 1 − basisᵀ diag(loss) basis, which is symmetric.
        self._loss = (1 - 1 / np.hypot(1, signal))[:, None]

    @classmethod
    def from_factors(cls, factors: Array) -> Self:
        """From B (k, p, n)."""
        finite = np.isfinite(factors.sum(axis=(1, 2), keepdims=True))
        basis, signal, _ = np.linalg.svd(np.where(finite, factors, 0.0).mT, full_matrices=False)
        return cls(np.where(finite, basis.mT, np.nan), signal)

    @cached_property
    def vectors(self) -> Array:  # type: ignore[override]
        k, n = self.null.shape
        require_memory(4 * k * n * n, f"A matrix on {n:,} unknowns", "`x`, `sd`, `gain` and `dofs` need none.")
        return np.eye(n) - self.basis.mT * self._loss @ self.basis

    def combine(self, amounts: Array) -> Array:
        return amounts - amounts @ self.basis.mT * self._loss @ self.basis

    def resolve(self, slopes: Array) -> Array:
        return self.combine(slopes)

    def log_precision(self) -> Array:
        return np.log1p(self.signal**2).sum(axis=1)

    def variances(self, transform: Root | None = None) -> Array:
        before = np.ones(self.null.shape[1]) if transform is None else transform.sd() ** 2
        along = self.basis if transform is None else transform.apply(self.basis)
        variances = before - np.vecmat(1 - 1 / (1 + self.signal**2), along**2)
        # Where the data remove nearly all of a variance, that subtraction has lost its digits.
        for i, j in zip(*np.nonzero(variances < 1e-6 * before), strict=True):
            row = np.eye(1, len(before), j)
            row = row if transform is None else transform.apply_transpose(row)
            variances[i, j] = np.sum(self.take(slice(i, i + 1)).resolve(row) ** 2)
        return variances
