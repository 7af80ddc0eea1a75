"""The `Linearisation` of one large state."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ...arrays import Array
from ...errors import UndefinedError
from ...linalg.conjugate_gradients import BreakdownError
from ...linalg.dissection import Dissection
from ...model.differences import moved_inward
from ...model.protocol import Evaluator
from ...problem.likelihood import Fit
from ..derivative_check import GIVEN_ERROR, DerivativeCheck
from ..linearisation import Linearisation, prior_terms
from .bounds import step_within_bounds
from .choice import system_for
from .covariance import OperatorCovariance
from .jacobian import Jacobian, jacobian_at
from .matrix_free import MatrixFreeSystem
from .sparse_cholesky import SparseCholeskySystem
from .system import Observations, System

if TYPE_CHECKING:
    from ..objective import Objective

# An iterative solve finds the step to this share of its length, or to this many posterior sds if that is more.
_STEP_ERROR, _LEAST_STEP_ERROR = 0.01, 1e-7
# Jacobians whose products agree this well are the same, so a linear model is factored once.
_SAME = 1e-12
# The lengths over which the Jacobian is compared with the model. The longer ones allow for a model that rounds.
_CHECK_LENGTHS = (1e-4, 1e-2, 0.3)


class CallMeter:
    """Counts products as calls of an evaluator, until the search is over and `evaluator` is set to None."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator: Evaluator | None = evaluator

    def __call__(self, calls: int) -> None:
        if self.evaluator is not None:
            self.evaluator.spend(calls)


class Workspace:
    """What one search carries from point to point. Only the latest system is kept, since each may take gigabytes.

    Attributes:
        multipliers: Those of the bounds at the latest step.
        length: The length of the latest step, in posterior sds.
    """

    def __init__(self, objective: "Objective") -> None:
        self.meter, self._options = CallMeter(objective.evaluator), objective.options
        self.multipliers, self.length = np.zeros(len(objective.space.offset)), np.inf
        self._latest: tuple[System, Array] | None = None
        self._dissections: list[Dissection] = []

    def system(self, objective: "Objective", jacobian: Jacobian, spread: Array, curvature: Array) -> System:
        """The system at a point. The route that was chosen first is kept."""
        if self._latest:
            system, signature = self._latest
            same = np.allclose(jacobian.signature, signature, rtol=_SAME, atol=_SAME * np.abs(signature).mean())
            if same and np.array_equal(spread, system.observations.spread) and (curvature == system.curvature).all():
                return system
            self._latest = system = None  # type: ignore[assignment]
        observations = Observations(objective.problem, objective.data, jacobian.map, spread)
        system = system_for(objective.problem, observations, curvature, self._options, self._dissections)
        self._latest, self._options = (system, jacobian.signature), self._options._replace(name=system.name)
        self._dissections = [system.dissection] if isinstance(system, SparseCholeskySystem) else []
        return system


class LargeLinearisation(Linearisation):
    """A batch of one, whose `jacobian` holds a `Jacobian`, or None where it has none. Its step keeps the bounds."""

    __slots__ = ()
    explicit = False

    @classmethod
    def differentiate(cls, objective: "Objective", z: Array, outputs: Array) -> Array:
        field = cls.no_jacobian(z, outputs)
        field[0] = jacobian_at(objective, z, outputs, _workspace(objective).meter)
        return field

    @classmethod
    def no_jacobian(cls, z: Array, outputs: Array) -> Array:
        return np.full(1, None)

    @classmethod
    def newton(cls, objective: "Objective", u: Array, jacobian: Array, fit: Fit) -> tuple[Array, ...]:
        gradient, step, decrement = np.full_like(u, np.nan), np.full_like(u, np.nan), np.full(1, np.nan)
        if jacobian[0] is not None:
            from_prior, curvature = prior_terms(objective.space, u)
            try:
                system = _workspace(objective).system(objective, jacobian[0], fit.spread, curvature.ravel())
                own = Observations(objective.problem, objective.data, jacobian[0].map, fit.spread)
                slope = from_prior - objective.space.gradient(own.apply_transpose(fit.residual))
                step, decrement = _step(objective, system, u, slope, from_prior, fit.residual)
                gradient = slope
            except (BreakdownError, np.linalg.LinAlgError):
                objective.record({0: ArithmeticError("its Jacobian is not finite, or the noise is too small for it")})
        return gradient, np.empty((1, 0, 0)), step, decrement, np.ones(1)

    def safeguarded(self, objective: "Objective") -> Self:
        return self

    def tangent(self, objective: "Objective", moves: Array) -> Array:
        return self.jacobian[0].map.apply(moves)

    def adjoint(self, objective: "Objective", weights: Array) -> Array:
        return self.jacobian[0].map.apply_transpose(weights)

    def subspace(self, objective: "Objective") -> tuple[Array, Array]:
        """The step and the gradient, between which the damped steps run. Within bounds, only the step is safe."""
        space = objective.space
        spanning = self.step if space.bounded else np.vstack([self.step, self.gradient])
        seen = self._observations(objective).apply(space.apply_root(spanning))
        products = spanning * prior_terms(space, self.u)[1] @ spanning.T + seen @ seen.T
        lengths = np.sqrt(products.diagonal())
        values, vectors = np.linalg.eigh(products / lengths / lengths[:, None])
        directions = (vectors / np.sqrt(values.clip(1e-300)))[:, values > 1e-10].T / lengths @ spanning
        pull = directions @ -self.gradient[0]
        return directions[None], (pull.clip(-lengths, lengths) if space.bounded else pull)[None]

    def covariance_root(self, objective: "Objective", prior_curvature: Array | None = None) -> Any:
        """An `OperatorCovariance`."""
        curvature = prior_terms(objective.space, self.u)[1] if prior_curvature is None else prior_curvature
        if not (np.isfinite(self.decrement[0]) and np.isfinite(curvature).all()):
            return OperatorCovariance(objective.problem, None, curvature.ravel(), None, _no_system)
        spread = self._observations(objective).spread
        system = _workspace(objective).system(objective, self.jacobian[0], spread, curvature.ravel())
        matrix = system.observations.jacobian.matrix
        return OperatorCovariance(objective.problem, system.name, system.curvature, matrix, partial(_itself, system))

    def check(self, objective: "Objective", cov_root: Any, direction: Array) -> DerivativeCheck:
        """Compare the Jacobian with the model along a draw from each prior in turn. It shows no curvature."""
        space, z = objective.space, objective.working(self.u)
        draw = space.apply_root(direction)
        index = np.arange(z.size)
        moves = (draw * ((rows.start <= index) & (index < rows.stop)) for _, rows, _ in space.parts())
        doubtful = not all(self._predicts(objective, z, move) for move in moves if move.any())
        return DerivativeCheck(np.array([doubtful]), np.zeros(1))

    def _predicts(self, objective: "Objective", z: Array, move: Array) -> bool:
        """Whether the Jacobian gives the model's change along a move, over some length."""
        space, observations = objective.space, self._observations(objective)
        move = move / max(np.sqrt(np.mean(observations.apply(move) ** 2)), 1.0)
        for length in _CHECK_LENGTHS:
            moved = moved_inward(z, length * move, space.lower, space.upper)
            expected = observations.apply(moved - z)
            missed = observations.whiten(objective.outputs_at(moved) - self.outputs) - expected
            if np.linalg.norm(missed) <= GIVEN_ERROR * (np.linalg.norm(expected) + 0.2 * length):
                return True
        return False

    def _observations(self, objective: "Objective") -> Observations:
        spread = objective.likelihood.fit(self.outputs, objective.data).spread
        return Observations(objective.problem, objective.data, self.jacobian[0].map, spread)


def _step(
    objective: "Objective", system: System, u: Array, gradient: Array, from_prior: Array, residual: Array
) -> tuple[Array, Array]:
    """The step and its decrement. An iterative solve is only as tight as the step is short (inexact Newton)."""
    space, workspace = objective.space, _workspace(objective)
    length = min(workspace.length * _STEP_ERROR, float(np.linalg.norm(residual) + np.linalg.norm(from_prior)))
    while True:
        tolerance = _LEAST_STEP_ERROR if space.bounded else max(_STEP_ERROR * length, _LEAST_STEP_ERROR)
        step, seen = system.solve(-from_prior, residual, tolerance)
        length = np.sqrt(system.squared_lengths(step, seen)[0])
        if not (isinstance(system, MatrixFreeSystem) and tolerance > max(10 * _STEP_ERROR * length, _LEAST_STEP_ERROR)):
            break
    if space.bounded:
        z = objective.working(u)[0]
        step = step_within_bounds(system, step[0], space.lower - z, space.upper - z, workspace.multipliers)[None]
    squared = system.squared_length(step[0])
    workspace.length = np.sqrt(squared)
    return step, (-2 * np.vecdot(gradient, step) - squared).clip(0)


def _workspace(objective: "Objective") -> Workspace:
    if objective.workspace is None:
        objective.workspace = Workspace(objective)
    return objective.workspace


def _itself(system: System) -> System:
    return system


def _no_system() -> System:
    raise UndefinedError("The model failed at this state, so there is no linearisation.")
