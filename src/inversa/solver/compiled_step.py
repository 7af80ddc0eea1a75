"""For many soundings of a JAX model: the model, its Jacobian and the Gauss-Newton step, compiled as one.

The soundings stay on the device. The host sends the states of those still going, and the kernel works through them
in blocks that fit the cache, so Jacobians never reach main memory and one compilation serves any number.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..arrays import Array, every
from ..linalg.covariance_root import CovarianceRoot
from ..model.compiled import CompiledModel, UntraceableError, batched, compiled_code, require_numeric, trace
from ..model.deadlock import BatchLimit, batch_limit
from ..model.differences import moved_inward
from ..problem.binding import Binding, row_of
from ..problem.double_precision import double_precision
from ..problem.likelihood import Likelihood, Measurements
from ..problem.space import WhitenedSpace
from .dense import DenseLinearisation, newton
from .derivative_check import CHECK_DISTANCE, DerivativeCheck, second_order_from_cost
from .derivatives import jacobian
from .linearisation import Linearisation
from .objective import Objective

#: XLA leaves half of a CPU's widest registers unused unless it is told.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
# Each thread of a batch has soundings of its own. XLA would also split each block among the cores, at a loss.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", **WIDE_VECTORS}

# Members that share a state share its Jacobian too, so this many times more of them fit the cache.
_SHARED_BLOCKS = 8
_ALIGNMENT = 64


class TracedProblem:
    """A problem's functions in a form that JAX can trace. `outputs` takes one state, and the others a batch."""

    def __init__(
        self, space: WhitenedSpace, scales: list[Binding | None], likelihood: Likelihood, model: CompiledModel
    ) -> None:
        self.space, self.scales, self.likelihood, self.model = space, scales, likelihood, model

    def outputs(self, z: Array, inputs: dict[str, Array]) -> Any:
        """The likelihood's outputs (width,) at one z (N,)."""
        x = self.space.natural(z, jnp)
        prediction = self.model.prediction(x, inputs)
        if not self.likelihood.varying:
            return prediction
        scales = jnp.ones_like(prediction)
        for binding, (_, index) in zip(self.scales, self.likelihood.groups, strict=True):
            if binding:
                scales = scales.at[index].set(trace(binding, x, inputs, prediction[index]))
        return jnp.concatenate([prediction, jnp.log(scales)])

    def linearise(self, data: Measurements, u: Array) -> Linearisation:
        """What `DenseLinearisation.at` gives."""
        z = self.space.working(u, data.offset, jnp)
        outputs = batched(self.outputs)(z, data.inputs)
        slopes = batched(partial(self.model.automatic, self.outputs))(z, data.inputs)
        fit = self.likelihood.fit(outputs, data, jnp)
        whitened = self.likelihood.whiten(slopes, fit.spread, data, jnp)
        cost = fit.misfit + self.space.penalty(u, jnp)
        return Linearisation(u, cost, outputs, slopes, *newton(self.space, u, whitened, fit.residual, jnp))

    def quadratic(self, data: Measurements, u: Array) -> tuple[Array, ...]:
        """The cost, followed by what `newton` gives."""
        _, cost, _, _, *rest = self.linearise(data, u)
        return cost, *rest

    def cost(self, data: Measurements, u: Array) -> tuple[Any]:
        """The cost alone."""
        outputs = batched(self.outputs)(self.space.working(u, data.offset, jnp), data.inputs)
        return (self.likelihood.fit(outputs, data, jnp).misfit + self.space.penalty(u, jnp),)


class CompiledLinearisation(DenseLinearisation):
    """The route of `Objective.compiled`. It keeps no outputs or Jacobians."""

    __slots__ = ()

    @classmethod
    def at(cls, objective: Objective, u: Array, outputs: Array | None, ceiling: Array | float) -> Self:
        cost, gradient, precision, step, decrement, pivot = _step_of(objective, 2 * len(u)).linearise(
            objective.soundings, u
        )
        if not every(wanted := cost < ceiling):
            gradient, decrement = np.where(wanted[:, None], gradient, np.nan), np.where(wanted, decrement, np.nan)
        return cls(u, cost, u[:, :0], u[:, :0], gradient, precision, step, decrement, pivot)

    @classmethod
    def at_one_state(cls, objective: Objective, u: Array) -> Self:
        cost, *rest = _step_of(objective.take(slice(1)), 2).linearise(objective.soundings, u[:1])
        return cls(u, cost, u[:, :0], u[:, :0], *rest)

    @classmethod
    def from_jacobian(cls, objective: Objective, u: Array, outputs: Array, jacobian: Array) -> Self:
        return super().from_jacobian(objective, u, outputs, jacobian)._replace(outputs=u[:, :0], jacobian=u[:, :0])

    def complete(self, objective: Objective) -> Self:
        if self.outputs.shape[1]:
            return self
        z = objective.working(self.u)
        outputs = objective.outputs_at(z)
        return self._replace(outputs=outputs, jacobian=jacobian(objective, z, outputs))

    def check(self, objective: Objective, cov_root: CovarianceRoot, direction: Array) -> DerivativeCheck:
        """JAX's Jacobian is beyond doubt, and the second-order term is what the quadratic model misses of the cost."""
        space, move = objective.space, CHECK_DISTANCE * direction
        if space.bounded:
            z = objective.working(self.u)
            moved = moved_inward(z, space.apply_root(move), space.lower, space.upper)
            move = space.coordinates(moved, z)
        cost = _step_of(objective, len(move)).cost(objective.soundings, self.u + move)
        return DerivativeCheck(
            np.zeros(len(move), bool), second_order_from_cost(self, move, cost, objective.likelihood)
        )


def _step_of(objective: Objective, calls: int) -> "CompiledStep":
    """An objective's compiled step, with the calls counted that it is about to make."""
    objective.evaluator.spend(calls)
    objective.attribute(calls)
    assert objective.compiled_step
    return objective.compiled_step


class CompiledStep:
    """The kernels of `TracedProblem` for a set of soundings.

    They take the numbers of the members' soundings, and their states. One state may serve all, with its Jacobian.
    """

    def __init__(self, kernels: "_Kernels", data: Measurements, capacity: int) -> None:
        self._kernels, self.capacity = kernels, capacity
        data = data._replace(y=self._padded(data.y))
        with double_precision():
            self._data = jax.device_put(jax.tree.map(lambda rows: self._padded(rows) if len(rows) > 1 else rows, data))

    def linearise(self, soundings: Array, u: Array) -> list[Array]:
        return self._run(self._kernels.linearise, soundings, u)

    def cost(self, soundings: Array, u: Array) -> Array:
        return self._run(self._kernels.cost, soundings, u)[0]

    def _run(self, kernel: Callable[..., Any], soundings: Array, u: Array) -> list[Array]:
        count = max(len(soundings), len(u))
        soundings = self._padded(np.broadcast_to(soundings, count), self.capacity)
        with double_precision(), self._kernels.lock:
            results = kernel(self._data, count, soundings, u if len(u) < count else self._padded(u, self.capacity))
            return [np.asarray(result)[:count] for result in results]

    def _padded(self, values: Array, spare: int = 0) -> Array:
        if len(values) == self.capacity:
            return values
        # XLA uses an array without a copy if it is aligned. Only the `spare` rows after the members are ever read.
        size = self.capacity * values[0].nbytes
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        padded = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(values.dtype).reshape(-1, *values.shape[1:])
        padded[: len(values)], padded[len(values) : len(values) + spare] = values, values[-1]
        return padded


class _Kernels:
    def __init__(self, traced: TracedProblem, width: int, limit: BatchLimit) -> None:
        self.lock = limit.lock
        self.linearise, self.cost = (
            jax.jit(partial(_in_blocks, kernel, min(width, limit.rows)), compiler_options=_CPU_OPTIONS)
            for kernel in (traced.quadratic, traced.cost)
        )


def compile_step(objective: Objective, capacity: int) -> CompiledStep | None:
    """The kernels for its soundings, with room for `capacity`. None if part of the problem must run on the host."""
    data, size = objective.data, objective.likelihood.size
    known = compiled_code(objective.problem).setdefault("steps", {})
    require_numeric(data.inputs)
    if data.present is not None:
        gaps = [each.gaps(data.present[:, index]) for each, index in objective.likelihood.correlations]
        data = data._replace(gaps=tuple(filter(None, gaps)))
        if len(data.gaps) < len(gaps):
            return None
    if size not in known:
        known.setdefault(size, _kernels(objective))
    kernels = known[size]
    return None if kernels is None else CompiledStep(kernels, data, capacity * math.ceil(len(data.y) / capacity))


def _kernels(objective: Objective) -> _Kernels | None:
    problem, likelihood, data = objective.problem, objective.likelihood, objective.data
    model = objective.evaluator.compiled
    if problem.differentiate or problem.space.densities:
        return None
    if model is None or not problem.space.traceable or objective.route is not DenseLinearisation:
        return None
    traced = TracedProblem(problem.space, problem.scales, likelihood, model)
    one = problem.space.offset, row_of(data.inputs, 0)
    try:
        with double_precision():
            outputs = jax.eval_shape(traced.outputs, *one)
            first = data.take(slice(1))._replace(inputs={})
            jax.eval_shape(lambda outputs, data: likelihood.fit(outputs[None], data, jnp), outputs, first)
    except (UntraceableError, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        # A noise of the user's may be written for NumPy alone.
        return None
    in_cache = min(max(2**16 // (problem.unknowns.size * likelihood.width), 4), 128)
    return _Kernels(
        traced, in_cache if jax.default_backend() == "cpu" else sys.maxsize, batch_limit(traced.outputs, *one)
    )


def _in_blocks(
    kernel: Callable[..., Any], width: int, data: Measurements, count: Array, soundings: Array, u: Array
) -> Any:
    """The kernel on the first `count` members."""
    capacity = len(soundings)
    width = min(width * (_SHARED_BLOCKS if len(u) == 1 and not data.gaps else 1), capacity)

    def block(start: Array) -> Any:
        own: Any = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=width)
        parts = kernel(data.take(own(soundings)), u if len(u) == 1 else own(u))
        return [jnp.broadcast_to(part, (width, *part.shape[1:])) for part in parts]

    def fill(i: Array, results: Any) -> Any:
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, i * width, 0), results, block(i * width)
        )

    empty = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape[1:])), jax.eval_shape(block, 0))
    return lax.fori_loop(0, (count + width - 1) // width, fill, empty)
