"""The routes that solve with S = 1 + K̃ B K̃ᵀ, which is Rodgers' m-form (Eq. 5.10), and the exact one of them."""

from abc import abstractmethod
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.linalg

from ...arrays import Array
from ...limits import require_memory
from ...linalg.linear_map import batches
from ...linalg.projection import Projection, projection_of
from ...linalg.roots import BlockRoot, Root
from ...linalg.structured_roots import MaskedRoot
from ...problem.problem import Problem
from .system import Figure, Observations, System

# A variance that is this small a share of the prior's has lost half its digits by subtraction.
_CANCELLED = 1e-8
# Blocks of up to this many unknowns in all are solved for explicitly.
_MOST_EXPLICIT = 200
_SINGULAR = 1e-13

InnerFigure = Literal["variance", "kernel", "dofs", "log_determinant"]


class BorderedSystem(System):
    """B covers the u that are standard normal. A few others, the `border`, are solved for by their Schur complement.

    This is universal kriging. With F the border's columns of A, its precision is D + Fᵀ S⁻¹ F. It holds the
    directions in which the prior is flat or not Gaussian.
    """

    def __init__(self, problem: Problem, observations: Observations, curvature: Array, border: Array) -> None:
        super().__init__(problem, observations, curvature)
        self._inner, self._border = ~border, np.flatnonzero(border)
        parts = [(whitening.root, self._inner[span]) for whitening, _, span in self.space.parts()]
        #: The root of B, for each independent prior and as a whole.
        self.parts: list[Root] = [root if kept.all() else MaskedRoot(root, kept) for root, kept in parts]
        self.root = self.parts[0] if len(parts) == 1 else BlockRoot(self.parts)

    @abstractmethod
    def weights(self, innovations: Array, tolerance: float | None, variances: Array | None = None) -> Array:
        """S⁻¹ on each row, to a residual of `tolerance`, or else well enough for quantities of these variances."""

    @abstractmethod
    def inner(self, figure: InnerFigure) -> Figure:
        """Without the border: the diagonal of B − B K̃ᵀ S⁻¹ K̃ B, that of B K̃ᵀ S⁻¹ K̃, its trace, or log det S."""

    def solve(self, pull: Array, data: Array | None = None, tolerance: float | None = None) -> tuple[Array, Array]:
        moves, data = pull * self._inner, np.zeros((1, self.observations.size)) if data is None else data
        innovations = data - self.observations.apply(self.root.apply(moves))
        weights = self.weights(innovations, tolerance, np.vecdot(moves, moves))
        if len(self._border):
            responses, root = self._schur
            amounts = (pull[:, self._border] + innovations @ responses.T) @ root.T @ root
            moves[:, self._border], weights = amounts, weights - amounts @ responses
        return moves + self.root.apply_transpose(self.observations.apply_transpose(weights)), data - weights

    @cached_property
    def _schur(self) -> tuple[Array, Array]:
        """The rows of Fᵀ S⁻¹, and R with Rᵀ R the border's covariance."""
        count, size = len(self._border), self.space.size
        require_memory(
            count * (4 * count + 3 * self.observations.size), f"{count:,} flat unknowns", "Give them a prior."
        )
        columns = np.vstack([self.seen(self._along_border(np.eye(count)[rows])) for rows in batches(count, size)])
        responses = self.weights(columns, None)
        precision = responses @ columns.T + np.diag(self.curvature[self._border])
        lower, failed = scipy.linalg.lapack.dpotrf(precision, lower=1, clean=1)
        weak = lower.diagonal() ** 2 <= _SINGULAR * precision.diagonal()
        if failed or weak.any():
            direction = self._along_border(np.eye(1, count, failed - 1 if failed else int(weak.argmax())))
            raise self.undetermined(int(np.abs(self.space.apply_root(direction) / self.space.scale).argmax()))
        return responses, scipy.linalg.lapack.dtrtri(lower, lower=1)[0]

    def _along_border(self, amounts: Array) -> Array:
        moves = np.zeros((len(amounts), self.space.size))
        moves[:, self._border] = amounts
        return moves

    @cached_property
    def _from_border(self) -> Array:
        """What the border adds to the variances, and to the kernel's diagonal."""
        added = np.zeros((2, len(self.space.offset)))
        for rows in batches(len(self._border), self.space.size):
            responses, root = self._schur
            slopes = self.observations.apply_transpose(root[rows] @ responses)
            spread = self.space.apply_root(self._along_border(root[rows])) - self.root.apply_covariance(slopes)
            added += [np.sum(spread**2, axis=0), np.sum(spread * slopes, axis=0)]
        return added

    def sd(self) -> Figure:
        inner, error = self.inner("variance")
        variance = inner + self._from_border[0]
        lost = np.flatnonzero((variance < _CANCELLED * self.root.sd() ** 2) & (error == 0))
        for rows in batches(len(lost), self.space.size):
            slopes = 1.0 * (lost[rows, None] == np.arange(len(variance)))
            variance[lost[rows]] = self.squared_lengths(*self.solve(self.space.gradient(slopes)))
        sd = np.sqrt(variance)
        return Figure(sd, error / (2 * sd).clip(1e-300))

    def kernel_diagonal(self) -> Figure:
        inner, error = self.inner("kernel")
        return Figure(inner + self._from_border[1], error)

    def dofs(self) -> Figure:
        inner, error = self.inner("dofs")
        return Figure(inner + self._from_border[1].sum(), error)

    def log_determinant(self) -> Figure:
        inner, error = self.inner("log_determinant")
        return Figure(inner - (2 * np.log(self._schur[1].diagonal()).sum() if len(self._border) else 0.0), error)


class MeasurementSpaceSystem(BorderedSystem):
    """Forms S from an explicit Jacobian, and factors it.

    Small blocks join the border, where a vague prior on a background costs no accuracy.
    """

    name = "measurement space"

    def __init__(self, problem: Problem, observations: Observations, curvature: Array) -> None:
        border, room = ~problem.space.whitened, _MOST_EXPLICIT
        for whitening, _, span in sorted(problem.space.parts(), key=lambda part: part[0].root.shape[1])[:-1]:
            room -= whitening.root.shape[1]
            border[span] |= room >= 0
        super().__init__(problem, observations, curvature, border)
        m, matrix = observations.size, observations.jacobian.matrix
        require_memory(4 * m**2, f"Exact algebra on {m:,} channels", 'Use route="matrix-free".')
        self._projections: list[tuple[Projection, slice]] = [
            (projection_of(root, matrix if len(self.parts) == 1 else matrix[:, rows]), rows)
            for root, (_, rows, span) in zip(self.parts, self.space.parts(), strict=True)
            if self._inner[span].any()
        ]
        gram = np.zeros((m, m))
        for projection, _ in self._projections:
            projection.add_gram(gram)
        gram = observations.whiten(observations.whiten(gram).T)
        gram.flat[:: m + 1] += 1
        self._lower = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True, check_finite=False)

    def weights(self, innovations: Array, tolerance: float | None, variances: Array | None = None) -> Array:
        return scipy.linalg.cho_solve((self._lower, True), innovations.T, check_finite=False).T

    def inner(self, figure: InnerFigure) -> Figure:
        if figure == "log_determinant":
            return Figure(2 * np.log(self._lower.diagonal()).sum())
        inverse = scipy.linalg.lapack.dtrtri(self._lower, lower=1)[0]
        if figure == "dofs":
            return Figure(len(inverse) - np.linalg.norm(inverse) ** 2)
        values, factor = np.zeros(len(self.space.offset)), self.observations.weigh(inverse)
        del inverse
        for projection, rows in self._projections:
            values[rows] = projection.kernel_diagonal(factor) if figure == "kernel" else projection.explained(factor)
        return Figure(values if figure == "kernel" else self.root.sd() ** 2 - values)
