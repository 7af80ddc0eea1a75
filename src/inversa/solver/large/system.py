"""The posterior precision of a large state, as the operations that the solver and the results need."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import InputError
from ...linalg.linear_map import LinearMap
from ...problem.likelihood import Measurements
from ...problem.problem import Problem


class Figure(NamedTuple):
    """A number or an array with its standard error, which is zero where it is exact."""

    value: Any
    error: Any = 0.0


class Observations:
    """The Jacobian K by z with the noise that whitens it, K̃ = W K. Vectors are rows."""

    def __init__(self, problem: Problem, data: Measurements, jacobian: LinearMap, spread: Array) -> None:
        self.jacobian, self.spread, self.size = jacobian, spread, jacobian.shape[0]
        self.likelihood, self._data = problem.likelihood(self.size), data

    def whiten(self, changes: Array) -> Array:
        """W c."""
        return self.likelihood.whiten(changes[None], self.spread, self._data)[0]

    def weigh(self, whitened: Array) -> Array:
        """Wᵀ w."""
        weights = self.likelihood.weigh(whitened[None], self.spread, self._data)[0]
        return weights if self._data.present is None else weights * self._data.present

    def apply(self, moves: Array) -> Array:
        """K̃ v."""
        return self.whiten(self.jacobian.apply(moves))

    def apply_transpose(self, whitened: Array) -> Array:
        """K̃ᵀ w."""
        return self.jacobian.apply_transpose(self.weigh(whitened))


class System(ABC):
    """H = D + Aᵀ A, the posterior precision in u. A = K̃ T, with T the prior's root, and D is the prior's `curvature`.

    With Ŝ = T H⁻¹ Tᵀ, the figures are on the working scale and cover the parameters too.
    """

    #: The name of the route.
    name: ClassVar[str]

    def __init__(self, problem: Problem, observations: Observations, curvature: Array) -> None:
        self.problem, self.space, self.observations, self.curvature = problem, problem.space, observations, curvature

    @abstractmethod
    def solve(self, pull: Array, data: Array | None = None, tolerance: float | None = None) -> tuple[Array, Array]:
        """x = H⁻¹ (pull + Aᵀ data) and A x, for rows of `pull` (j, size) and of `data` (j, m).

        An iterative route stops within `tolerance` posterior sds. By default it goes on until pull · x is accurate.
        """

    @abstractmethod
    def sd(self) -> Figure:
        """The root of the diagonal of Ŝ."""

    @abstractmethod
    def kernel_diagonal(self) -> Figure:
        """The diagonal of the averaging kernel Ŝ K̃ᵀ K̃."""

    @abstractmethod
    def dofs(self) -> Figure:
        """Its trace."""

    @abstractmethod
    def log_determinant(self) -> Figure:
        """log det H."""

    def products(self, moves: Array, seen: Array) -> Array:
        """x H xᵀ (j, j) from x and A x. As a sum of squares it loses no digits."""
        return moves * self.curvature @ moves.T + seen @ seen.T

    def squared_lengths(self, moves: Array, seen: Array) -> Array:
        """The diagonal of `products`."""
        return np.vecdot(moves * self.curvature, moves) + np.vecdot(seen, seen)

    def squared_length(self, move: Array) -> float:
        """x H xᵀ for one x (size,): its squared length in posterior sds."""
        return self.squared_lengths(move[None], self.seen(move[None]))[0]

    def seen(self, moves: Array) -> Array:
        """A x."""
        return self.observations.apply(self.space.apply_root(moves))

    def draws(self, rng: np.random.Generator, count: int, tolerance: float) -> tuple[Array, Array]:
        """x from N(0, H⁻¹) and A x, by solving for a perturbed prior and perturbed data."""
        pull = np.sqrt(self.curvature.clip(0)) * rng.standard_normal((count, self.space.size))
        return self.solve(pull, rng.standard_normal((count, self.observations.size)), tolerance)

    def undetermined(self, element: int) -> InputError:
        """The error for a direction that nothing constrains."""
        return InputError(
            f"Neither the data nor the prior determine {self.problem.unknowns.elements[element]}, so there is no "
            "covariance. Give it a proper prior."
        )
