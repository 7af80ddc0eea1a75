"""The route for a Jacobian that is known only by its products. Its figures are bounded, or come with their errors.

Conjugate gradients keep directions C with Cᵀ C ≤ S⁻¹, so v = diag B − Σ (B K̃ᵀ c)² is never below the true variance.
What that low rank misses is estimated from draws. For x₀ from the prior and d = K̃ x₀ + e, x = x₀ − B K̃ᵀ S⁻¹ d is a
draw from the posterior, and z = B K̃ᵀ (S⁻¹ − Cᵀ C) d an independent draw with var x + var z = v.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...linalg.conjugate_gradients import ConjugateGradients
from ...linalg.linear_map import batches
from ...problem.problem import Problem
from ...progress import Progress
from .measurement_space import BorderedSystem, InnerFigure
from .system import Figure, Observations

#: The variance of a derived quantity is at most this share too large.
VARIANCE_BOUND = 1e-5
# With this few channels, S is spanned whole at once, since one solve would take nearly as many products.
_FEW_CHANNELS = 150
# With this few, spanning it whole for exact sds is as cheap as estimating them.
_SOME_CHANNELS = 1200
# The directions that are kept before drawing, and how many are found together.
_RANK, _BLOCK = 896, 16
# Once a block of directions sees no eigenvalue of S above this, more of them remove too little variance.
_UNINFORMED = 1.1
# Draws come in rounds. The least keeps their stated errors true, and the most gives 1.1% where low rank gives nothing.
_LEAST_DRAWS, _ROUND, _MOST_DRAWS = 32, 16, 4096
# A draw's residual may be this share of the signal in it. That biases the sds by a small share of their errors.
_UNSOLVED = 0.02
# The kept directions take at most this many numbers, which is 1 GB.
_MOST_NUMBERS = 2**27


class _Figures(NamedTuple):
    variance: Figure
    kernel: Figure
    dofs: Figure
    log_determinant: Figure


class MatrixFreeSystem(BorderedSystem):
    """Draws go on until the sds have an rms relative error of `sd_tolerance`."""

    name = "matrix-free"

    def __init__(self, problem: Problem, observations: Observations, curvature: Array, sd_tolerance: float) -> None:
        super().__init__(problem, observations, curvature, ~problem.space.whitened)
        m, size = observations.size, len(self.space.offset)
        self._sd_tolerance, self._rng = sd_tolerance, np.random.default_rng(0)
        self._explained, self._kernel = np.zeros((2, size))
        self._block = min(max(2**24 // size, 1), _BLOCK)
        self.solver = ConjugateGradients(self._multiply, m, _MOST_NUMBERS // (2 * m), self._record)
        if m <= _FEW_CHANNELS:
            self._span(m)

    def _multiply(self, weights: Array) -> tuple[Array, Array, Array]:
        """S p, K̃ᵀ p and B K̃ᵀ p, from one adjoint and one tangent."""
        slopes = self.observations.apply_transpose(weights)
        spread = self.root.apply_covariance(slopes)
        return weights + self.observations.apply(spread), slopes, spread

    def _record(self, slopes: Array, spread: Array) -> None:
        self._explained += np.einsum("ij,ij->j", spread, spread)
        self._kernel += np.einsum("ij,ij->j", spread, slopes)

    def weights(self, innovations: Array, tolerance: float | None, variances: Array | None = None) -> Array:
        def solve(rows: slice) -> Array:
            def enough(weights: Array, missed: Array) -> Array:
                if tolerance is not None:
                    return missed <= tolerance**2
                explained = np.vecdot(weights, innovations[rows])
                if variances is None:
                    return missed <= VARIANCE_BOUND**2 * explained
                # The true variance is at most `missed` below the one that these weights give.
                return missed <= VARIANCE_BOUND * np.maximum(variances[rows] - explained, np.vecdot(weights, weights))

            return self.solver.solve(innovations[rows], enough)

        return np.vstack([solve(slice(i, i + self._block)) for i in range(0, len(innovations), self._block)])

    def _span(self, rank: int) -> None:
        """Keep directions up to this rank by block Lanczos. Short of the whole, stop where the data say little."""
        solver, block = self.solver, np.empty((0, self.solver.size))
        rank = min(rank, solver.capacity)
        with Progress("what the data see", "directions", rank, done=solver.rank) as progress:
            while solver.rank < rank:
                fresh, before = self._rng.standard_normal((self._block - len(block), solver.size)), solver.rank
                block = solver.extend(np.vstack([block, fresh])[: rank - before])
                progress.update(solver.rank)
                exhausted = len(block) and not len(fresh) and np.linalg.norm(block, 2) ** 2 < _UNINFORMED
                if exhausted and rank < solver.size:
                    return

    @cached_property
    def _figures(self) -> _Figures:
        solver, prior = self.solver, self.root.sd() ** 2
        self._span(solver.size if solver.size <= _SOME_CHANNELS else max(_RANK, solver.rank))
        if solver.rank < solver.size and (estimated := self._estimated(prior - self._explained)):
            return estimated
        self._span(solver.size)
        exact = prior - self._explained, self._kernel.copy(), self._kernel.sum(), solver.log_determinant()
        return _Figures(*map(Figure, exact))

    def _estimated(self, bound: Array) -> _Figures | None:
        """The figures from draws, given v. None if the exact ones would take fewer products."""
        solver, sums, start = self.solver, np.zeros((4, len(bound))), self.solver.multiplied
        by_draw: list[Array] = []
        with Progress("standard deviations", "draws") as progress:
            while True:
                for rows in batches(_ROUND if by_draw else _LEAST_DRAWS, self.space.size):
                    by_draw.append(self._draw(rows.stop - rows.start, sums))
                dofs, log_determinant, unsolved = np.hstack(by_draw)
                count, variance = len(dofs), _combined(bound, sums[0] / len(dofs), sums[1] / len(dofs), len(dofs))
                error = np.sqrt(np.mean((variance.error / (2 * variance.value))[variance.value > 0] ** 2))
                progress.update(count, f"rms error {error:.1%}")
                needed = min(count * (error / max(self._sd_tolerance, 1e-9)) ** 2, _MOST_DRAWS)
                if not count < needed:
                    break
                cost = (needed - count) * ((solver.multiplied - start) / count + 1.5)
                if solver.capacity == solver.size < solver.rank + cost:
                    return None

        def mean(values: Array, known: float) -> Figure:
            """Unfinished solves bias it by less than their squared residuals."""
            return Figure(known + values.mean(), np.hypot(values.std(ddof=1) / np.sqrt(count), unsolved.mean() / 2))

        _, missed, kernel, slopes = sums / count
        return _Figures(
            variance,
            Figure(self._kernel + kernel, np.sqrt((missed * slopes + kernel**2) / _effective(count))),
            mean(dofs, self._kernel.sum()),
            mean(log_determinant, solver.log_determinant()),
        )

    def _draw(self, count: int, sums: Array) -> Array:
        """Add some draws to the sums of x², of z², of z k and of k², where z = B k.

        Returns:
            For each draw, what low rank missed of the dofs and of log det S, and its squared residual.
        """
        observations = self.observations
        from_prior = self.root.apply(self._rng.standard_normal((count, self.space.size)))
        data = observations.apply(from_prior) + self._rng.standard_normal((count, observations.size))
        known, unexplained = self.solver.projected(data)

        def enough(weights: Array, missed: Array) -> Array:
            signal = np.vecdot(weights - known, unexplained - (weights - known))
            return np.full(count, missed.mean() <= _UNSOLVED * signal.mean() and (weights != known).any())

        solved = self.solver.iterate(data, enough)
        slopes = observations.apply_transpose(solved.solution - known)
        z = self.root.apply_covariance(slopes)
        x = from_prior - z - self.root.apply_covariance(observations.apply_transpose(known))
        sums += [np.einsum("ij,ij->j", a, b) for a, b in ((x, x), (z, z), (z, slopes), (slopes, slopes))]
        return np.array([np.vecdot(z, slopes), solved.log_determinant, solved.missed])

    def inner(self, figure: InnerFigure) -> Figure:
        return getattr(self._figures, figure)


def _combined(bound: Array, kept: Array, missed: Array, count: int) -> Figure:
    """The variance from its two estimates, mean x² and v − mean z², weighted by their inverse variances."""
    share = missed**2 / (kept**2 + missed**2).clip(1e-300)
    bound = bound.clip(0)
    variance = np.clip(share * kept + (1 - share) * (bound - missed), np.minimum(kept, bound) / 2, bound)
    return Figure(variance, variance * np.sqrt(2 * share / _effective(count)))


def _effective(count: int) -> float:
    """Errors are themselves estimated. As with Student's t, counting fewer draws makes 1.96 of them cover 95%."""
    return count / (1 + 12 / count)
