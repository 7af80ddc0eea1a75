"""Runs the user's model on a batch of states, however it is written, and counts the calls."""

import math
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array
from ..data import Labelled, labelled
from ..data.reordering import Reordering
from ..errors import InputError
from ..problem.binding import Binding, row_of, rows_of
from ..problem.likelihood import Measurements
from ..problem.linear import dense_jacobian
from ..problem.problem import Problem
from ..processes import SET_UP, WorkerDiedError, can_start_workers
from .agreement import differs_plainly, discrepancy
from .cache import CAPACITY, Evaluations
from .calls import Expected, call_each, call_together
from .products import jacobian_map
from .protocol import BudgetExhausted, Failures, Inputs

if TYPE_CHECKING:
    from .compiled import CompiledModel


def evaluator_for(problem: Problem, data: Measurements, workers: int | None = None) -> "ModelEvaluator":
    """The evaluator of a problem's own model for these measurements."""
    return ModelEvaluator(problem, data.y.shape[1], workers)


class ModelEvaluator:
    """The `Evaluator` that runs the user's code.

    Args:
        problem: Whose model to run.
        size: The number of channels.
        workers: The processes to use in place of the model's own `workers`.
    """

    def __init__(self, problem: Problem, size: int, workers: int | None = None) -> None:
        self.problem, self.calls, self.workers = problem, 0, workers or problem.forward.workers
        self.differentiated = problem.state.size if problem.differentiate or problem.linear or problem.products else 0
        self._bindings = [problem.predict, problem.differentiate, problem.predict_both]
        self._pickled: Any = None
        self._compared = False
        self._prediction = Expected((size,), problem.form, problem.state, False, Reordering(problem.form, size))
        self._jacobian = self._prediction.jacobian() if problem.differentiate else self._prediction
        # A model that gives both from one run is usually asked for the Jacobian just after the prediction.
        self._latest = Evaluations(keep_latest=True) if problem.predict_both else None
        self.compiled: CompiledModel | None = None
        if problem.forward.backend == "jax":
            with problem.float64():
                from .compiled import compiled_model

            self.compiled, self.differentiated = compiled_model(problem, size), problem.unknowns.size

    def spend(self, calls: int, max_calls: float = math.inf) -> None:
        if self.calls + calls > max_calls:
            raise BudgetExhausted
        self.calls += calls

    def predict(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        if self.compiled:
            self.spend(len(x), max_calls)
            return self.compiled.predict(x, inputs), {}
        if self._latest is None:
            return self._evaluate(self.problem.predict, x, inputs, self._prediction, max_calls)
        if self.calls + len(x) > max_calls:
            raise BudgetExhausted
        # In parts, since a sampler asks for more predictions at once than there is room for Jacobians.
        values, failures = np.empty((len(x), *self._prediction.shape)), {}
        step = max(CAPACITY // (4 * values.shape[1] * x.shape[1]), self.workers)
        for start in range(0, len(x), step):
            part = slice(start, start + step)
            both, failed = self._evaluate_both(x[part].copy(), rows_of(inputs, part), max_calls)
            self._latest.add(x[part], rows_of(inputs, part), both)
            values[part] = both[..., 0]
            failures.update({start + row: error for row, error in failed.items()})
        return values, failures

    def differentiate(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        if self.compiled:
            self.spend(len(x), max_calls)
            return self.compiled.differentiate(x, inputs), {}
        if self._latest is not None:
            both, failures = self._latest.recall(x, inputs, partial(self._evaluate_both, max_calls=max_calls))
            return both[..., 1:].mT, failures
        if self.problem.differentiate is None:
            return self._from_products(x, inputs, max_calls), {}
        values, failures = self._evaluate(self.problem.differentiate, x, inputs, self._jacobian, max_calls)
        return values.mT, failures

    def _from_products(self, x: Array, inputs: Inputs, max_calls: float) -> Array:
        """The Jacobians of a matrix, or from `tangent` and `adjoint`."""
        spend, (channels,) = partial(self.spend, max_calls=max_calls), self._prediction.shape
        maps = (
            jacobian_map(self.problem, x[i], rows_of(inputs, slice(i, i + 1)), channels, spend)
            for i in range(1 if self.problem.linear else len(x))
        )
        jacobians = np.array([dense_jacobian(each).T for each in maps])
        return jacobians.repeat(len(x) // len(jacobians), axis=0)

    def _evaluate_both(self, x: Array, inputs: Inputs, max_calls: float) -> tuple[Array, Failures]:
        assert self.problem.predict_both
        return self._evaluate(self.problem.predict_both, x, inputs, self._prediction.with_jacobian(), max_calls)

    def _evaluate(
        self, binding: Binding, x: Array, inputs: Inputs, expected: Expected, max_calls: float
    ) -> tuple[Array, Failures]:
        spread = self.workers > 1 and can_start_workers()
        if not (self.problem.forward.vectorized or spread):
            self.spend(len(x), max_calls)
            return call_each(binding, x, inputs, expected)
        return self._evaluate_in_parts(binding, x, inputs, expected, max_calls, spread)

    def _evaluate_in_parts(
        self, binding: Binding, x: Array, inputs: Inputs, expected: Expected, max_calls: float, spread: bool
    ) -> tuple[Array, Failures]:
        """A part that fails as a whole is halved until the states at fault are found."""
        vectorized = self.problem.forward.vectorized
        call = call_together if vectorized else call_each
        count = min(len(x), self.workers * (1 if vectorized else 4)) if spread else 1
        pending = [slice(len(x) * i // count, len(x) * (i + 1) // count) for i in range(count)]
        values, failures = np.empty((len(x), *expected.shape)), {}
        while pending:
            parts, pending = pending, []
            self.spend(sum(part.stop - part.start for part in parts), max_calls)
            arguments = [(x[part], rows_of(inputs, part)) for part in parts]
            if spread:
                results = self._in_workers(call, binding, expected, arguments, max_calls)
            else:
                results = [call(binding, *argument, expected) for argument in arguments]
            for part, result in zip(parts, results, strict=True):
                size = part.stop - part.start
                if size > 1 and (result is None or (vectorized and result[1])):
                    pending += [slice(part.start, part.start + size // 2), slice(part.start + size // 2, part.stop)]
                    continue
                if result is None:
                    result = np.full((1, *expected.shape), np.nan), {0: WorkerDiedError("the model killed its process")}
                if size == len(x):
                    return result
                values[part] = result[0]
                failures.update({part.start + row: error for row, error in result[1].items()})
        return values, failures

    def _in_workers(
        self,
        call: Callable[..., Any],
        binding: Binding,
        expected: Expected,
        parts: list[tuple[Array, Inputs]],
        max_calls: float,
    ) -> list[tuple[Array, Failures] | None]:
        """The result of `call` on each part, a pair of states and inputs. It is None for one that killed its worker."""
        from ..processes.executor import ProcessExecutor
        from ..processes.pickling import pickled

        # The model is pickled once for all this evaluator's calls, so that the workers load its tables once.
        self._pickled = self._pickled or pickled(self._bindings)
        with closing(ProcessExecutor(self._pickled, self.workers)) as executor:
            tasks = [executor.submit(_portably, self._bindings.index(binding), call, expected, *part) for part in parts]
            results = [None if isinstance(task.exception(), WorkerDiedError) else task.result() for task in tasks]
        if executor.imports_code and not self._compared and binding is not self.problem.differentiate:
            (x, inputs), first = parts[0], results[0]
            if first and not first[1] and self.calls + 2 <= max_calls:
                self._require_same_here(lambda: call(binding, x[:1].copy(), rows_of(inputs, slice(1)), expected), first)
        return results

    def _require_same_here(self, call: Callable[[], tuple[Array, Failures]], there: tuple[Array, Failures]) -> None:
        """Call the model once in this process, where a worker has shown that it does not crash."""
        self._compared, size = True, self._prediction.shape[0]

        def prediction(result: tuple[Array, Failures]) -> Array:
            return result[0][:1].reshape(1, size, -1)[..., 0]

        def evaluate(_: Array) -> Array:
            self.calls += 1
            return prediction(call()) / scale

        # A noise without a fixed level has the scale 1, whatever the size of the values.
        scale = np.fmin(self.problem.likelihood(size).scale, np.abs(prediction(there)).max() / 100 + 1e-300)
        with np.errstate(all="ignore"):
            if differs_plainly(discrepancy(prediction(there) / scale, evaluate)):
                raise InputError(f"The model gives other values in a worker than here. {SET_UP}")


def _portably(
    bindings: list[Any], which: int, call: Callable[..., Any], expected: Expected, x: Array, inputs: Inputs
) -> tuple[Array, Failures]:
    """A call in a worker. Its failures are exceptions that are sure to unpickle, with the traceback as a note."""
    with np.errstate(all="ignore"):
        values, failures = call(bindings[which], x, inputs, expected)
    for row, error in failures.items():
        failures[row] = RuntimeError(f"{type(error).__name__}: {error}")
        failures[row].add_note("".join(traceback.format_exception(error)))
    return values, failures


def prediction_at(problem: Problem, x: Array, inputs: Inputs) -> Labelled:
    """The prediction at one state x (1, N), in whatever shape the model gives it. JAX gives only its shape and type."""
    with problem.float64(), np.errstate(all="ignore"):
        if problem.forward.backend == "jax":
            from .compiled import traced_zeros

            return labelled(traced_zeros(problem, x[0], row_of(inputs, 0)), "The prediction")
        if not problem.forward.vectorized:
            return labelled(problem.predict(x[0].copy(), row_of(inputs, 0)), "The prediction")
        value = problem.predict(x.copy(), {name: values.copy() for name, values in inputs.items()})
        return labelled(value[0] if np.ndim(value) > 1 else value, "The prediction")


def without_data(problem: Problem, x: Array, inputs: Any) -> tuple[Problem, Measurements]:
    """The problem adapted to its own prediction at x (1, N) if the noise has no size, and a placeholder measurement."""
    problem = problem.adapted(None, inputs)
    if (size := problem.noise.size) is None:
        prediction = prediction_at(problem, x, problem.inputs(inputs))
        size = math.prod(prediction.shape) * (2 if prediction.kind == "c" else 1)
        if prediction.kind == "c" or len(prediction.axes) > 1:
            problem = problem.adapted(prediction._replace(units=None), inputs)
    return problem, problem.placeholder(size, inputs)


def if_complex(problem: Problem, x: Array, inputs: Any) -> Problem | None:
    """The problem adapted to complex channels, if its noise has a size and its prediction at x (1, N) is complex."""
    problem = problem.adapted(None, inputs)
    if problem.noise.size is None or problem.form.complex:
        return None
    if not (np.iscomplexobj(problem.forward.function) or prediction_at(problem, x, problem.inputs(inputs)).kind == "c"):
        return None
    return problem.adapted(np.zeros(problem.form.shape, complex), inputs)
