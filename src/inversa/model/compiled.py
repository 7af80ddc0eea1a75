"""A model compiled and differentiated by JAX. Only a problem with `backend="jax"` imports this module."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ..arrays import Array
from ..errors import InputError
from ..problem.binding import Binding, row_of, rows_of
from ..problem.double_precision import double_precision
from ..problem.problem import Problem
from .agreement import MODEL_IS_FIXED
from .deadlock import BatchLimit, batch_limit
from .tracing import forget, has_changed, jaxpr_of


class UntraceableError(InputError):
    """A function uses NumPy or Python's `if` on the state."""


def compiled_model(problem: Problem, size: int) -> "CompiledModel":
    """The compiled model of a problem. Problems that differ only in their priors' values or their noise share one."""
    if not MODEL_IS_FIXED.get():
        drop_if_changed(problem)
    form = (problem.form.shape if len(problem.form.axes) > 1 else None), problem.form.complex
    key = (
        size,
        form,
        problem.predict.plain,
        problem.state.size,
        *((block.name, block.shape) for block in problem.unknowns),
    )
    models = problem.forward.compiled.setdefault("models", {})
    if key not in models:
        models.setdefault(key, CompiledModel(problem, size))
    return models[key]


def compiled_code(problem: Problem) -> dict[Any, Any]:
    """Where to keep what is compiled from a problem's functions. It is emptied when one of them changes."""
    return problem.forward.compiled.setdefault("problems", WeakKeyDictionary()).setdefault(problem, {})


def drop_if_changed(problem: Problem) -> None:
    """Drop all that was compiled for a model, if it or another of the problem's functions now gives other values."""
    known = problem.forward.compiled
    bindings = [binding for model in known.get("models", {}).values() for binding in model.bindings]
    bindings = list(filter(None, {*bindings, problem.predict, *problem.scales, *problem.derive.values()}))
    is_new = problem not in known.get("problems", ())
    if any(has_changed(binding, thorough=is_new) for binding in bindings):
        known.clear()
        for binding in bindings:
            forget(binding)
    compiled_code(problem)


def traced_zeros(problem: Problem, x: Array, inputs: dict[str, Any]) -> Array:
    """Zeros in the shape and type of the prediction."""
    drop_if_changed(problem)
    known, key = compiled_code(problem), ("shape", *((name, np.shape(value)) for name, value in inputs.items()))
    if key not in known:
        known[key] = jax.eval_shape(partial(trace, problem.predict, real=False), x, inputs)
    return np.zeros(known[key].shape, known[key].dtype)


class CompiledModel:
    """`prediction` and `jacobian` are traceable functions of one state; `predict` and `differentiate` run batches."""

    def __init__(self, problem: Problem, size: int) -> None:
        self.size, self._function, self._given = size, problem.predict, problem.differentiate
        self.bindings, self._form = (self._function, self._given), problem.form
        self._state, self._unknowns = problem.state, problem.unknowns.size
        self.prediction = jax.jit(self._prediction)
        #: Compiled loops of the solver, by the structure of the prior and the shapes of the data.
        self.descents: dict[Any, Any] = {}
        #: F (k, m) and the transposed Jacobians (k, N, m), of states (k, N) and their inputs.
        self.predict = Blockwise(self.prediction, 2**16 // size)
        self.differentiate = Blockwise(self.jacobian, 2**17 // (size * self._unknowns))

    def _prediction(self, x: Array, inputs: dict[str, Array]) -> Any:
        value = trace(self._function, x, inputs, real=not self._form.complex)
        flat, image = self._parts(value.ravel()), self._form.shape if len(self._form.axes) > 1 else None
        if flat.size != self.size or (image and value.squeeze().ndim > 1 and value.shape != image):
            raise InputError(
                f"The forward model returned the shape {value.shape} where {image or (self.size,)} is needed."
            )
        return flat

    def _parts(self, rows: Any) -> Any:
        """For a complex measurement, the real parts followed by the imaginary ones."""
        return jnp.concatenate([rows.real, rows.imag]) if self._form.complex else rows

    def jacobian(self, x: Array, inputs: dict[str, Array]) -> Any:
        """The transposed Jacobian (N, m)."""
        if self._given is None:
            return self.automatic(self.prediction, x, inputs)
        n, (closed, structure) = self._state.size, jaxpr_of(self._given, x, inputs)
        given = jax.tree.unflatten(structure, core.jaxpr_as_fun(closed)(*jax.tree.leaves((x, inputs))))
        if isinstance(given, dict):
            rows = self.size // 2 if self._form.complex else self.size
            given = jnp.hstack(
                [jnp.reshape(given.get(b.name, np.zeros((rows, b.size))), (rows, -1)) for b in self._state]
            )
        given = self._parts(given.reshape(-1, n) if jnp.ndim(given) > 2 else given)
        if jnp.shape(given) != (self.size, n) and not (1 in (self.size, n) and jnp.size(given) == self.size * n):
            raise InputError(f"`jacobian` returned the shape {jnp.shape(given)} where {(self.size, n)} is needed.")
        given = jnp.reshape(given, (self.size, n)).T
        if n == self._unknowns:
            return given
        return jnp.concatenate([given, self.automatic(self.prediction, x, inputs)[n:]])

    def automatic(self, function: Callable[..., Any], x: Array, inputs: dict[str, Array]) -> Any:
        """The transposed Jacobian of a function that calls the model, by the cheaper mode that it allows."""

        def forwards(x: Array) -> Any:
            return jax.vmap(lambda along: jax.jvp(lambda x: function(x, inputs), (x,), (along,))[1])(jnp.eye(len(x)))

        def backwards(x: Array) -> Any:
            return jax.jacrev(function)(x, inputs).T

        if not has_forward_mode(self.prediction, x, inputs):
            return backwards(x)
        try:
            return backwards(x) if len(x) > 2 * self.size else forwards(x)
        except ValueError:
            # A while loop has no reverse mode.
            return forwards(x)


def has_forward_mode(function: Callable[..., Any], x: Array, inputs: dict[str, Array]) -> bool:
    """Whether JAX can differentiate a function forwards, which it cannot through a custom VJP."""
    return "custom_vjp_call" not in str(jax.make_jaxpr(function)(x, inputs))


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of one state and its inputs, mapped over states (k, N) and over the inputs that have k rows."""

    def mapped(x: Array, inputs: dict[str, Array], *more: Array) -> Any:
        shared = {name: values[0] for name, values in inputs.items() if len(values) == 1}
        own = {name: values for name, values in inputs.items() if name not in shared}
        return jax.vmap(lambda x, own, *more: function(x, shared | own, *more))(x, own, *more)

    return mapped


class Blockwise:
    """A function of one state and its inputs, run on blocks of one or of `width`, so that it compiles twice at most."""

    def __init__(self, function: Callable[..., Any], width: int) -> None:
        self._function, self._width = jax.jit(function), min(max(width, 1), 128)
        self._kernel = jax.jit(batched(self._function))
        self._limit: BatchLimit | None = None

    def __call__(self, x: Array, inputs: dict[str, Array]) -> Array:
        require_numeric(inputs)
        limit = self._limit = self._limit or batch_limit(self._function, x[0], row_of(inputs, 0))
        with double_precision(), limit.lock:
            if len(x) == 1:
                return np.array(self._kernel(x, inputs))
            blocks, start, width = [], 0, min(self._width, limit.rows)
            while start < len(x):
                size = width if len(x) - start > max(width // 8, 8) else 1
                rows = np.arange(start, start + size).clip(max=len(x) - 1)
                blocks.append(self._kernel(x[rows], rows_of(inputs, rows)))
                start += size
            return np.concatenate(blocks)[: len(x)]


def require_numeric(inputs: dict[str, Array]) -> None:
    """Raise `InputError` for an input that JAX cannot take."""
    for name, values in inputs.items():
        if values.dtype.kind not in "biuf":
            raise InputError(f"Input {name!r} must be numeric, because the model is compiled by JAX.")


def compiled_derived(problem: Problem, name: str, x: Array, inputs: dict[str, Array]) -> Array | None:
    """A derived quantity at states x (k, N), or None if JAX cannot trace it."""
    binding, known = problem.derive[name], compiled_code(problem.stated or problem).setdefault("derived", {})
    if name not in known:
        known[name] = Blockwise(lambda x, inputs: trace(binding, x, inputs).ravel(), 128)
    try:
        return known[name] and known[name](x, inputs)
    except UntraceableError:
        known[name] = None
        return None


def trace(binding: Binding, x: Array, inputs: dict[str, Array], *first: Array, real: bool = True) -> Any:
    """Call a user's function on traced values, refusing one that would lose precision."""
    try:
        closed, _ = jaxpr_of(binding, x, inputs, *first)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise UntraceableError(
            f"{binding.what} cannot be traced by JAX. Write it with jax.numpy, and jnp.where in place of `if`, "
            'or leave out backend="jax".'
        ) from error
    for shape in _single_precision_constants(closed):
        raise InputError(
            f"{binding.what} uses a float32 constant of shape {shape}, which would shift the answer. A jnp array made "
            "outside the function is float32: make it with NumPy instead (np.linspace, np.array(..., dtype=float))."
        )
    (value,) = core.jaxpr_as_fun(closed)(*jax.tree.leaves((x, inputs, *first)))
    if not jnp.iscomplexobj(value):
        return value.astype(float)
    if real:
        raise InputError(f"{binding.what} returned complex values, which only the model of a complex measurement may.")
    return value.astype(complex)


def _single_precision_constants(closed: Any, varying: list[bool] | None = None) -> Iterator[tuple[int, ...]]:
    """The shapes of low-precision values that do not depend on the arguments."""

    def low(atom: Any) -> bool:
        return getattr(atom.aval, "dtype", None) in (jnp.float32, jnp.float16, jnp.bfloat16, jnp.complex64)

    jaxpr = closed.jaxpr
    yield from (var.aval.shape for var in jaxpr.constvars if low(var))
    live = {id(var) for var, varies in zip(jaxpr.invars, varying or [True] * len(jaxpr.invars), strict=True) if varies}
    for equation in jaxpr.eqns:
        varies = [id(atom) in live for atom in equation.invars]
        narrow = [(atom, id(atom) in live) for atom in equation.invars if low(atom)]
        # A literal beside a float32 value that the model made on purpose is harmless.
        if narrow and not any(varying for _, varying in narrow):
            yield narrow[0][0].aval.shape
        for inner in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner, core.ClosedJaxpr):
                yield from _single_precision_constants(
                    inner, varies if len(varies) == len(inner.jaxpr.invars) else None
                )
        if any(varies):
            live.update(map(id, equation.outvars))
