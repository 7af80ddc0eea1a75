"""The root T of a prior covariance B = T Tᵀ, as the operations that whitening needs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..limits import require_memory
from .reproducible import product


class Root(ABC):
    """A linear map from whitened coordinates u to changes in z. Methods act along the last axis of their argument.

    Attributes:
        shape: The lengths of z and of u.
        diagonal: The diagonal, if T has nothing else.
    """

    shape: tuple[int, int]
    diagonal: Array | None = None

    @abstractmethod
    def apply(self, u: Array) -> Array:
        """T u."""

    @abstractmethod
    def apply_transpose(self, slopes: Array) -> Array:
        """Tᵀ s: derivatives by u from derivatives by z."""

    @abstractmethod
    def solve(self, change: Array) -> Array:
        """A u with T u equal to the change, or near it if there is none."""

    @abstractmethod
    def solve_transpose(self, slopes: Array) -> Array:
        """The transpose of `solve`: derivatives by z from derivatives by u."""

    @abstractmethod
    def sd(self) -> Array:
        """The root of the diagonal of B."""

    def scale(self) -> Array:
        """The typical size of a change in each z. It is `sd`, unless that is costly."""
        return self.sd()

    def apply_covariance(self, slopes: Array) -> Array:
        """B s."""
        return self.apply(self.apply_transpose(slopes))

    def congruence(self, information: Array) -> Array:
        """Tᵀ M T, for symmetric matrices M."""
        return self.apply_transpose(self.apply_transpose(information).mT)

    @cached_property
    def matrix(self) -> Array:
        """T itself, which only dense algebra asks for."""
        rows, columns = self.shape
        require_memory(3 * rows * columns, f"A dense prior on {rows:,} unknowns", "Use fewer unknowns.")
        return self.apply(np.eye(columns)).T


class DiagonalRoot(Root):
    """Independent unknowns with these positive sds."""

    diagonal: Array

    def __init__(self, sd: Array) -> None:
        self.diagonal, self.shape = sd, (len(sd), len(sd))
        # A row needs no broadcasting against a single member, which halves the time of a small product.
        self._row = sd[None]

    def apply(self, u: Array) -> Array:
        return u * (self._row if u.ndim == 2 else self.diagonal)

    def solve(self, change: Array) -> Array:
        return change / self.diagonal

    apply_transpose, solve_transpose = apply, solve  # type: ignore[assignment]

    def sd(self) -> Array:
        return self.diagonal

    def congruence(self, information: Array) -> Array:
        return information * (self._squares if isinstance(self._row, np.ndarray) else self._row.T * self._row)

    @cached_property
    def _squares(self) -> Array:
        return np.outer(self.diagonal, self.diagonal)[None]


class DenseRoot(Root):
    """T as a matrix. It has fewer columns than rows if B is singular."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.shape = matrix, (matrix.shape[0], matrix.shape[1])

    def apply(self, u: Array) -> Array:
        return product(u, self.matrix.T)

    def apply_transpose(self, slopes: Array) -> Array:
        return product(slopes, self.matrix)

    def solve(self, change: Array) -> Array:
        return product(change, self._inverse.T)

    def solve_transpose(self, slopes: Array) -> Array:
        return product(slopes, self._inverse)

    def sd(self) -> Array:
        return np.hypot.reduce(self.matrix, axis=1, initial=0.0)

    def congruence(self, information: Array) -> Array:
        return self.matrix.T @ information @ self.matrix

    def apply_covariance(self, slopes: Array) -> Array:
        return slopes @ self._covariance

    @cached_property
    def _covariance(self) -> Array:
        return self.matrix @ self.matrix.T

    @cached_property
    def _inverse(self) -> Array:
        """The rows are scaled alike first, so that the pseudo-inverse does not depend on units."""
        sd = self.sd()
        scale = np.where(sd > 0, sd, 1.0)
        unit = self.matrix / scale[:, None]
        return (np.linalg.inv(unit) if self.shape[0] == self.shape[1] else np.linalg.pinv(unit)) / scale


class BlockRoot(Root):
    """Independent parts, one after another."""

    def __init__(self, parts: Sequence[Root]) -> None:
        self.parts = parts
        self.rows, self.columns = (spans([part.shape[axis] for part in parts]) for axis in (0, 1))
        self.shape = self.rows[-1].stop, self.columns[-1].stop

    def _each(self, method: str, values: Array, places: list[slice]) -> Array:
        parts = [getattr(part, method)(values[..., place]) for part, place in zip(self.parts, places, strict=True)]
        return parts[0].__array_namespace__().concatenate(parts, axis=-1)

    def apply(self, u: Array) -> Array:
        return self._each("apply", u, self.columns)

    def apply_transpose(self, slopes: Array) -> Array:
        return self._each("apply_transpose", slopes, self.rows)

    def solve(self, change: Array) -> Array:
        return self._each("solve", change, self.rows)

    def solve_transpose(self, slopes: Array) -> Array:
        return self._each("solve_transpose", slopes, self.columns)

    def apply_covariance(self, slopes: Array) -> Array:
        return self._each("apply_covariance", slopes, self.rows)

    def sd(self) -> Array:
        return np.concatenate([part.sd() for part in self.parts])

    def scale(self) -> Array:
        return np.concatenate([part.scale() for part in self.parts])


class SelectionRoot(Root):
    """Independent unknowns, of which those with an sd of zero are held fixed and have no u."""

    def __init__(self, sd: Array) -> None:
        self._sd, self.free = sd, np.flatnonzero(sd)
        self.shape = len(sd), len(self.free)
        self._place = (np.cumsum(sd > 0) - 1).clip(0)

    def apply(self, u: Array) -> Array:
        return u[..., self._place] * self._sd if self.shape[1] else u.sum(axis=-1, keepdims=True) * self._sd

    def apply_transpose(self, slopes: Array) -> Array:
        return slopes[..., self.free] * self._sd[self.free]

    def solve(self, change: Array) -> Array:
        return change[..., self.free] / self._sd[self.free]

    def solve_transpose(self, slopes: Array) -> Array:
        return self.apply(slopes / self._sd[self.free] ** 2)

    def sd(self) -> Array:
        return self._sd


def root_of(values: Root | Array) -> Root:
    """The operator for a vector of sds or for a matrix."""
    if isinstance(values, Root):
        return values
    if values.ndim == 2:
        return DenseRoot(values)
    return DiagonalRoot(values) if values.all() else SelectionRoot(values)


def joined(parts: Sequence[Root], dense: bool) -> Root:
    """One root for independent parts. `dense` makes it one matrix, which is quicker when it is small."""
    if all(part.diagonal is not None for part in parts):
        return DiagonalRoot(np.concatenate([part.sd() for part in parts]))
    if dense:
        return DenseRoot(scipy.linalg.block_diag(*(part.matrix for part in parts)))
    return parts[0] if len(parts) == 1 else BlockRoot(parts)


def spans(lengths: Sequence[int]) -> list[slice]:
    """The places of consecutive parts with these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
