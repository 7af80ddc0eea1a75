"""For one retrieval with a JAX model: the undamped Gauss-Newton steps as one compiled loop.

Each call of compiled code costs more than a small model does, and so does each array that goes in or out. So there is
one call, with one vector each way. The numbers of the prior and the noise are in it, so problems share the loop.
"""

from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from ..arrays import Array, some
from ..linalg.roots import spans
from ..model.compiled import CompiledModel, require_numeric
from ..model.deadlock import batch_limit
from ..model.differences import generic
from ..model.tracing import equations
from ..problem.binding import row_of
from ..problem.double_precision import double_precision
from ..problem.likelihood import Likelihood, Measurements
from ..problem.space import WhitenedSpace
from .compiled_step import WIDE_VECTORS, TracedProblem
from .dense import DenseLinearisation
from .derivative_check import CHECK_DISTANCE, second_order_from_cost
from .full_step import FIRST_STEP, KEPT_PROMISE, exceeds_own_size, is_slow
from .gauss_newton import Settings, tolerance_of
from .linearisation import SAFE_PIVOT, Linearisation, linearise
from .objective import Objective
from .step_limit import overreach

# The loop has room for the history of this many steps. Few fits that take more are still undamped.
_MOST_STEPS = 15
# With a larger Jacobian the calls cost little beside their work, and within a loop XLA may not share that among cores.
_LARGEST_JACOBIAN = 2**15
# A model of this many operations takes about a second to compile with its Jacobian.
_MOST_OPERATIONS = 300
# The model and its Jacobian.
_CALLS_A_POINT = 2


class Descent(NamedTuple):
    """Where the loop ended, after how many steps (1,), and the `second_order` of a `DerivativeCheck` there or NaN."""

    point: Linearisation
    iterations: Array
    second_order: Array


def descend_compiled(objective: Objective, start: Array, settings: Settings) -> Descent | None:
    """Step from one start (1, size) up to the mode, or to a step that needs more than the rules of `full_step`.

    It is None if the loop does not suit the problem, or took no step.
    """
    space, data, model = objective.space, objective.data, objective.evaluator.compiled
    if not (model and settings.damped and _suits(objective)):
        return None
    require_numeric(data.inputs)
    limits = tolerance_of(objective, settings) ** 2, min(settings.max_iterations, _MOST_STEPS)
    gaps = () if data.present is None else (data.present,)
    numbers = *space.numbers, start, limits, data.y, data.scale, *gaps
    key = space.structure, len(gaps)
    if key not in model.descents:
        model.descents[key] = _loop_if_quick(objective, model, numbers, start)
    if (loop := model.descents[key]) is None:
        return None
    *fields, history, counts, second_order = loop(numbers, data.inputs)

    count, accepted = map(int, counts.tolist())
    steps, spend = count - 2 + accepted, objective.evaluator.spend
    for i in range(steps):
        spend(_CALLS_A_POINT)
        if settings.watch:
            settings.watch(_visited(history[i : i + 1]))
    spend(_CALLS_A_POINT * (count - max(steps, 0)) + 1)
    if steps < 1:
        return None
    if accepted:
        return Descent(DenseLinearisation._make(fields), np.array([steps]), second_order)
    return Descent(linearise(objective, history[steps : steps + 1, :-2]), np.array([steps]), np.array([np.nan]))


def _visited(row: Array) -> Linearisation:
    """An iterate of which only u, the cost and the decrement are known."""
    unknown = row[:, :0]
    return Linearisation(row[:, :-2], row[:, -2], unknown, unknown, unknown, unknown, unknown, row[:, -1], unknown)


def _suits(objective: Objective) -> bool:
    """Whether the problem is small, and has no function or matrix that only it would compile into the loop."""
    likelihood, data = objective.likelihood, objective.data
    if not likelihood.gaussian or likelihood.correlations or objective.problem.differentiate:
        return False
    small = objective.route is DenseLinearisation and objective.space.size * likelihood.size <= _LARGEST_JACOBIAN
    return small and objective.space.structure is not None and (data.present is None or some(data.present))


def _loop_if_quick(objective: Objective, model: CompiledModel, numbers: Any, start: Array) -> "_Loop | None":
    """The loop, unless the model is so long that compiling it once more would cost what thousands of fits save."""
    x, inputs = objective.space.state(start), objective.data.inputs
    with double_precision():
        trace = jax.make_jaxpr(model.prediction)(x[0], row_of(inputs, 0))
    if sum(1 for _ in equations(trace)) > _MOST_OPERATIONS:
        return None
    # A later fit may leave the loop. It should not then be held up by the compiler.
    model.predict(x, inputs), model.differentiate(x, inputs)
    return _Loop(model, objective.space, objective.likelihood, numbers, inputs)


class _Packing:
    """Arrays of fixed shapes, one after another in a vector."""

    def __init__(self, arrays: Any) -> None:
        shapes = [np.shape(each) for each in arrays]
        self._parts = list(zip(spans([prod(shape) for shape in shapes]), shapes, strict=True))

    def unpack(self, vector: Array) -> list[Array]:
        return [vector[span].reshape(shape) for span, shape in self._parts]


class _Loop:
    """`_descend`, compiled for `numbers` of these shapes."""

    def __init__(
        self, model: CompiledModel, space: WhitenedSpace, likelihood: Likelihood, numbers: Any, inputs: dict[str, Array]
    ) -> None:
        arguments = _Packing(numbers)

        def packed(vector: Array, inputs: dict[str, Array]) -> Any:
            parts = arguments.unpack(vector)
            count = len(space.numbers)
            start, limits, y, scale, *gaps = parts[count:]
            data = Measurements(y, gaps[0] > 0 if gaps else None, scale, None, inputs)
            traced = TracedProblem(space.with_numbers(parts[:count]), [None], likelihood, model)
            results = _descend(traced, data, start, *limits)
            self._results = _Packing(results)
            return jnp.concatenate(results, axis=None)

        self._kernel = jax.jit(packed, compiler_options=WIDE_VECTORS)
        self._lock = batch_limit(model.prediction, space.offset, row_of(inputs, 0)).lock

    def __call__(self, numbers: Any, inputs: dict[str, Array]) -> list[Array]:
        with double_precision(), self._lock:
            vector = np.array(self._kernel(np.concatenate(numbers, axis=None), inputs))
        return self._results.unpack(vector)


class _State(NamedTuple):
    """The latest point, and how many there have been. Each has a row of `history`: its u, cost and decrement."""

    point: Linearisation
    history: Any
    points: Any
    accepted: Any
    going: Any


def _descend(traced: TracedProblem, data: Measurements, start: Array, limit: Array, most_steps: Array) -> list[Any]:
    """The fields of the last point, the history, and the count of points, whether the last stands, and its check."""
    space = traced.space

    def advance(state: _State) -> _State:
        before, first = state.point, state.points == 0
        point = traced.linearise(data, before.u + before.step)
        accepted = (point.cost < before.cost - KEPT_PROMISE * before.decrement) & ~jnp.isnan(point.gradient).any()
        # Acceleration needs both ends of the slow step, so the solver takes that one again.
        accepted &= first | ~is_slow(point, before)
        ordinary = (point.pivot > SAFE_PIVOT) & (overreach(space, point.u, point.step, jnp) <= 1)
        if space.bounded:
            ordinary &= space.inside(point.u + point.step)
        if not space.proper:
            ordinary &= ~exceeds_own_size(point.u, point.step, jnp).any()
        far = point.decrement > limit * jnp.where(first, FIRST_STEP, 1.0)
        row = jnp.concatenate([point.u[0], point.cost, point.decrement])
        going = (accepted & ordinary & far)[0] & (state.points < most_steps)
        return _State(point, state.history.at[state.points].set(row), state.points + 1, accepted[0], going)

    none = jax.tree.map(lambda field: jnp.zeros(field.shape), jax.eval_shape(traced.linearise, data, start))
    none = none._replace(u=start, cost=none.cost + jnp.inf)
    history: Any = jnp.zeros((_MOST_STEPS + 1, space.size + 2))
    point, history, count, accepted, _ = lax.while_loop(
        lambda state: state.going, advance, _State(none, history, 0, True, True)
    )
    move: Any = CHECK_DISTANCE * solve_triangular(jnp.linalg.cholesky(point.precision[0]).T, generic(space.size))[None]
    (cost,) = traced.cost(data, point.u + move)
    second_order = second_order_from_cost(point, move, cost, traced.likelihood, jnp)
    return [*point, history, jnp.array([count, accepted]), second_order]
