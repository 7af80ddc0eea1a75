"""Correlation between channels, dense or banded, as the operations that whitening needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from ..arrays import Array
from .reproducible import is_reproducible
from .threads import one_thread

# Up to this many channels, a batch is quicker with a dense factor than with a banded one, in NumPy and in JAX.
_FEW_CHANNELS, _FEW_TRACED_CHANNELS = 400, 256
# Up to this many, products with the factor's inverse are quicker than triangular solves.
_MOST_INVERTED = 1024
# From this many multiplications on, it pays to leave out those by the zeros of a triangle.
_WORTH_TRIANGULAR = 2**22
# Regressions for gaps are made, and kept, up to this many numbers at a time. One is shared if that saves so many rows.
_MOST_NUMBERS, _WORTH_SHARING = 2**23, 64
# Compiled code pads every member's gaps to the most that any has, and takes up to this many.
_MOST_TRACED_GAPS = 32
# Banded factors are kept for this many patterns, or for as many as fit in these bytes.
_KEPT_PATTERNS, _KEPT_BYTES = 8, 2**27


Gaps = tuple[Array, ...]
"""What compiled code needs to know of each member's gaps, as arrays with a row for each."""


class Correlation(ABC):
    """A correlation matrix C = L Lᵀ.

    `present` marks the measured channels of each member, as (k, m) or (1, m), or is None if all are. A member with
    gaps has the sub-matrix of C for its own channels.
    """

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.size = matrix, matrix.shape[1]

    def __getstate__(self) -> dict[str, Any]:
        """Without what is only kept for speed."""
        return {name: value for name, value in vars(self).items() if name in ("matrix", "size", "_complete")}

    @abstractmethod
    def whiten(self, values: Array, present: Array | None) -> Array:
        """W v along the last axis of values (k, ..., m), which are zero in the gaps. Wᵀ W is the inverse of C."""

    @abstractmethod
    def gaps(self, present: Array) -> Gaps | None:
        """The gaps as compiled code takes them, or None if they are too many for it."""

    @abstractmethod
    def whiten_traced(self, values: Array, gaps: Gaps | None) -> Array:
        """`whiten` for JAX."""

    @abstractmethod
    def whiten_transpose(self, white: Array, present: Array | None) -> Array:
        """Wᵀ w."""

    @abstractmethod
    def log_determinant(self, present: Array | None) -> Array:
        """log det C for each row of `present`."""

    @abstractmethod
    def colour(self, white: Array) -> Array:
        """L v along the last axis: correlated noise from independent noise."""

    @abstractmethod
    def column(self, channel: int) -> Array:
        """The correlation of every channel with one."""


class _Filling(NamedTuple):
    """For j `members`, their `channels` (j, g) with gaps, and the `regression` (j, g, m) of those on all the others.

    Members with one pattern share a single row of both.
    """

    members: Array
    channels: Array
    regression: Array


class DenseCorrelation(Correlation):
    """`matrix` is C itself, and is factored once.

    Filling the gaps in v with their conditional mean minimises vᵀ C⁻¹ v over them, and the minimum is the form for the
    sub-matrix. So gaps need only a factor of their own small block of C⁻¹.
    """

    _recent: tuple[tuple[bytes, list[_Filling]], ...] = ()

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix)
        self._complete = scipy.linalg.cholesky(matrix.T, lower=True, check_finite=False)

    def whiten(self, values: Array, present: Array | None) -> Array:
        if present is not None:
            filled = values.reshape(len(present), -1, self.size).copy()
            for members, channels, regression in self._fillings(present):
                filled[members[:, None], :, channels] = regression @ filled[members].mT
            values = filled.reshape(values.shape)
        if self.size > _MOST_INVERTED:
            return self._solve(values, transposed=False)
        rows = values.reshape(-1, self.size)
        if rows.size * self.size < _WORTH_TRIANGULAR:
            return (rows @ self._whitening).reshape(values.shape)
        with one_thread():
            return blas.dtrmm(1.0, self._whitening.T, rows.T, lower=1).T.reshape(values.shape)

    def gaps(self, present: Array) -> Gaps | None:
        # With no channel at all there is nothing to correct.
        present = present | ~present.any(axis=1, keepdims=True)
        most = self.size - int(np.count_nonzero(present, axis=1).min())
        # Few sizes are used, since each is compiled.
        return None if most > _MOST_TRACED_GAPS else self._padded(present, min(8 * -(-most // 8) or 8, self.size))

    def whiten_traced(self, values: Array, gaps: Gaps | None) -> Array:
        import jax.numpy as jnp

        white = values.reshape(len(values), -1, self.size) @ self._whitening
        if gaps is not None:
            rows, covariance = jnp.asarray(self._whitening)[gaps[0]], gaps[1]
            white -= white @ rows.mT @ covariance @ rows
        return white.reshape(values.shape)

    def whiten_transpose(self, white: Array, present: Array | None) -> Array:
        values = self._solve(white, transposed=True)
        if present is None:
            return values
        rows = values.reshape(len(present), -1, self.size).copy()
        for members, channels, regression in self._fillings(present):
            in_gaps = rows[members[:, None], :, channels]
            rows[members[:, None], :, channels] = 0.0
            rows[members] += in_gaps.mT @ regression
        return (rows * present[:, None]).reshape(values.shape)

    def log_determinant(self, present: Array | None) -> Array:
        missing = np.zeros((1, 1), bool) if present is None else ~present
        of_gaps = [np.linalg.slogdet(self._inverse[np.ix_(row, row)])[1] if row.any() else 0.0 for row in missing]
        return 2 * np.log(self._complete.diagonal()).sum() + np.array(of_gaps)

    def colour(self, white: Array) -> Array:
        return white @ self._complete.T

    def column(self, channel: int) -> Array:
        return self.matrix[channel]

    def _solve(self, values: Array, transposed: bool) -> Array:
        with one_thread(self.size):
            solved = lapack.dtrtrs(self._complete, values.reshape(-1, self.size).T, lower=1, trans=int(transposed))[0]
        return solved.T.reshape(values.shape)

    @cached_property
    def _whitening(self) -> Array:
        """L⁻ᵀ."""
        return lapack.dtrtri(self._complete, lower=1)[0].T

    @cached_property
    def _inverse(self) -> Array:
        lower = np.tril(lapack.dpotri(self._complete, lower=1)[0])
        return np.ascontiguousarray(lower + np.tril(lower, -1).T)

    def _fillings(self, present: Array) -> Iterable[_Filling]:
        """How to fill each member's gaps. A solver asks for the same many times in a row, so the latest are kept."""
        key, recent = present.tobytes(), self._recent
        if (found := next((fillings for known, fillings in recent if known == key), None)) is not None:
            return found
        groups = list(_similar(present))
        fillings = (self._filling(members, present[rows], size) for members, rows, size in groups)
        if sum(len(rows) * size for _, rows, size in groups) * self.size > _MOST_NUMBERS:
            return fillings
        self._recent = (key, found := list(fillings)), *recent[:1]
        return found

    def _filling(self, members: Array, present: Array, size: int) -> _Filling:
        channels, covariance = self._padded(present, size)
        regression = -covariance @ self._inverse[channels]
        # The padding names measured channels, which keep their values.
        rows, places = np.nonzero(np.take_along_axis(present, channels, axis=1))
        regression[rows, places, channels[rows, places]] = 1.0
        return _Filling(members, channels, regression)

    def _padded(self, present: Array, size: int) -> Gaps:
        """The channels (k, size) of the gaps and their covariance given the other channels, padded with zeros."""
        channels = np.argsort(present, axis=1, kind="stable")[:, :size]
        counts, covariance = self.size - np.count_nonzero(present, axis=1), np.zeros((len(present), size, size))
        for count in np.unique(counts[counts > 0]).tolist():
            members = np.flatnonzero(counts == count)
            own = channels[members, :count]
            covariance[members, :count, :count] = np.linalg.inv(self._inverse[own[..., None], own[:, None]])
        return channels, covariance


def _similar(present: Array) -> Iterator[tuple[Array, Array, int]]:
    """Groups of members with gaps: their rows, those of their patterns, and the most gaps that any has.

    A pattern that many share is a group of its own. The others are grouped by their number of gaps.
    """
    counts = present.shape[1] - np.count_nonzero(present, axis=1)
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    _, pattern, repeats = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True)
    common = (repeats[pattern] - 1) * counts > _WORTH_SHARING
    for each in np.unique(pattern[common]):
        members = np.flatnonzero(pattern == each)
        yield members, members[:1], counts[members[0]]
    # Rounded up to three binary digits.
    unit = 2 ** (np.frexp(counts)[1] - 3).clip(0)
    sizes = np.where(common, 0, -(-counts // unit) * unit).clip(max=present.shape[1])
    for size in np.unique(sizes[sizes > 0]):
        members = np.flatnonzero(sizes == size)
        for part in np.array_split(
            members, min(len(members), 1 + len(members) * size * present.shape[1] // _MOST_NUMBERS)
        ):
            yield part, part, size


class BandedCorrelation(Correlation):
    """`matrix[d, i]` is C[i + d, i]. It is factored once for each pattern of gaps.

    A missing channel's row and column become those of the identity, which keeps the shape and the band.
    """

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix)
        self._complete = scipy.linalg.cholesky_banded(matrix, lower=True, check_finite=False)

    def whiten(self, values: Array, present: Array | None) -> Array:
        if self.size <= _FEW_CHANNELS and is_reproducible():
            return self._dense.whiten(values, present)
        return self._solve(values, present, "N")

    def gaps(self, present: Array) -> Gaps | None:
        if self.size <= _FEW_TRACED_CHANNELS:
            return self._dense.gaps(present)
        return (np.array([*map(self._factor, present)]),)

    def whiten_traced(self, values: Array, gaps: Gaps | None) -> Array:
        if self.size <= _FEW_TRACED_CHANNELS:
            return self._dense.whiten_traced(values, gaps)
        import jax.numpy as jnp
        from jax.lax import scan

        def substitute(owed: Array, channel: tuple[Array, Array]) -> tuple[Any, Array]:
            band, value = channel
            solved = (value - owed[0]) / band[0]
            return jnp.concatenate([owed[1:] + band[1:] * solved, jnp.zeros_like(owed[:1])]), solved

        factors = (gaps[0] if gaps else self._complete[None]).T[:, :, None]
        columns = values.reshape(len(values), -1, self.size).T
        owed: Any = jnp.zeros((len(self._complete), *columns.shape[1:]))
        return scan(substitute, owed, (factors, columns))[1].T.reshape(values.shape)

    def whiten_transpose(self, white: Array, present: Array | None) -> Array:
        if self.size <= _FEW_CHANNELS and is_reproducible():
            return self._dense.whiten_transpose(white, present)
        return self._solve(white, present, "T")

    def log_determinant(self, present: Array | None) -> Array:
        patterns = [None] if present is None else present
        return np.array([2 * np.log(self._factor(pattern)[0]).sum() for pattern in patterns])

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

    @cached_property
    def _factors(self) -> dict[bytes, Array]:
        return {}

    @cached_property
    def _dense(self) -> DenseCorrelation:
        return DenseCorrelation(np.array([self.column(channel) for channel in range(self.size)]))

    def _solve(self, values: Array, present: Array | None, transpose: str) -> Array:
        patterns = [None] if present is None else present
        grouped = values.reshape(len(patterns), -1, self.size)
        solved = [
            lapack.dtbtrs(self._factor(pattern), part.T, "L", transpose)[0].T
            for pattern, part in zip(patterns, grouped, strict=True)
        ]
        return (solved[0] if len(solved) == 1 else np.array(solved)).reshape(values.shape)

    def _factor(self, present: Array | None) -> Array:
        if present is None:
            return self._complete
        if (factor := self._factors.get(key := present.tobytes())) is None:
            # Each counts for 16 kB more than its size, which limits the number of small ones.
            if len(self._factors) >= max(_KEPT_PATTERNS, _KEPT_BYTES // (self._complete.nbytes + 2**14)):
                self._factors.clear()
            bands = self.matrix.copy()
            for d in range(1, len(bands)):
                bands[d, :-d] *= present[d:] & present[:-d]
            factor = self._factors[key] = lapack.dpbtrf(bands, lower=1)[0]
        return factor
