"""The cost of a batch of states: a problem together with its measurements."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..arrays import Array
from ..model.differences import Neighbourhood
from ..model.evaluator import evaluator_for
from ..model.protocol import Evaluator, Failures
from ..model.scales import noise_scales
from ..problem.likelihood import Measurements
from ..problem.problem import Problem
from .routes import DENSE, RouteOptions, choose_route

if TYPE_CHECKING:
    from .compiled_step import CompiledStep
    from .large.linearisation import Workspace


#: The relative error of forward differences of a model that is accurate to all its digits.
DIFFERENCE_ACCURACY = 3e-7


class Accuracy(NamedTuple):
    """What was learnt of the model's accuracy for one sounding, once plain differences were in doubt.

    Attributes:
        steps: (N,) for central differences, or None if the model has its own Jacobian.
        errors: (N,) the length of the error of each whitened column of the Jacobian.
        accuracy: The largest of those errors, relative to its column.
        roughness: The rms scatter of the outputs, in units of the noise.
        cost: J where this was learnt.
    """

    steps: Array | None
    errors: Array
    accuracy: float
    roughness: float
    cost: float


class Objective:
    """Members of a batch are rows of u (k, size). Either each has its own sounding, or all share one.

    Attributes:
        soundings: The number of each member's sounding in the whole batch, or the one that all share.
        route: The linear algebra that suits the problem. It is dense unless `options` allow another.
        workspace: What a large route carries from point to point.
        errors: The last exception that the model raised, by sounding.
        accuracies: By sounding, for those whose model turned out to need care.
    """

    def __init__(
        self, problem: Problem, data: Measurements, evaluator: Evaluator | None = None, options: RouteOptions = DENSE
    ) -> None:
        self.problem, self.space = problem, problem.space_for(data.roots)
        self.data = self._all = data
        self.likelihood = problem.likelihood(data.y.shape[1])
        self.evaluator = evaluator or evaluator_for(problem, data)
        self.soundings = np.arange(len(data.y))
        self.errors: dict[int, Exception] = {}
        self.accuracies: dict[int, Accuracy] = {}
        self.compiled_step: CompiledStep | None = None
        self._calls = np.zeros(len(data.y)) if len(data.y) > 1 else None
        #: Whether the Jacobian comes from differences.
        self.differenced = not self.evaluator.differentiated
        self.options = options
        self.workspace: Workspace | None = None
        self.route = choose_route(self)
        self.route.require_memory(self)

    def compiled(self, capacity: int) -> "Objective":
        """A copy whose step is compiled with a JAX model, where that can be done. It pays for many soundings.

        Objectives of up to `capacity` soundings share one compilation. A step holds its prior, so soundings with
        their own get none.
        """
        if not self.evaluator.compiled or self.problem.stated:
            return self
        from .compiled_step import CompiledLinearisation, compile_step

        other = copy.copy(self)
        if step := compile_step(self, capacity):
            other.route, other.compiled_step = CompiledLinearisation, step
        return other

    @property
    def calls(self) -> int:
        """The calls of the model so far."""
        return self.evaluator.calls

    @property
    def calls_by_sounding(self) -> Array:
        """Those calls for each sounding of the whole batch. What soundings share counts for the first of them."""
        return np.array([self.calls]) if self._calls is None else self._calls.round().astype(int)

    def with_evaluator(self, evaluator: Evaluator) -> "Objective":
        """The same cost, with the model evaluated otherwise. It shares `errors` and `accuracies`."""
        other = copy.copy(self)
        other.evaluator, other.differenced = evaluator, not evaluator.differentiated
        other.route, other.compiled_step, other.workspace = choose_route(other), None, None
        return other

    def with_data(self, data: Measurements) -> "Objective":
        """The cost of other measurements in the same channels. It shares the evaluator."""
        return Objective(self.problem, data, self.evaluator, self.options)

    def without_gaps(self) -> "Objective":
        """A copy in which every channel counts as measured, so that the model must give them all."""
        other = copy.copy(self)
        other.data = self.data._replace(present=None)
        return other

    def branch(self) -> "Objective":
        """A copy that keeps to itself what it learns of the model's accuracy from now on."""
        other = copy.copy(self)
        other.accuracies = dict(self.accuracies)
        return other

    def take(self, members: Array | slice) -> "Objective":
        """The objective of some members. It shares the count of calls and what is learnt of the model."""
        if len(self.soundings) == 1:
            return self
        part = copy.copy(self)
        part.soundings = self.soundings[members]
        vars(part).pop("data", None)
        if self._all.roots is not None:
            part.space = self.problem.space_for(part.data.roots)
        return part

    @cached_property
    def data(self) -> Measurements:
        """The members' soundings. They are gathered when first needed, which a compiled step never does."""
        return self._all.take(self.soundings)

    def sounding(self, member: int) -> int:
        """The number of a member's sounding."""
        return int(self.soundings[member if len(self.soundings) > 1 else 0])

    def learnt(self, field: str, count: int, default: float = 0.0) -> Array:
        """A field of `Accuracy` for each of `count` members."""
        known = [self.accuracies.get(self.sounding(i)) for i in range(count)] if self.accuracies else []
        return np.array([getattr(p, field) if p else default for p in known]) if known else np.full(count, default)

    def jacobian_accuracy(self, count: int) -> Array:
        """(count,) the relative error of each member's Jacobian, below which a singular value counts as zero."""
        return self.learnt("accuracy", count, DIFFERENCE_ACCURACY if self.differenced else 0.0).clip(1e-13, 1e-3)

    def smooth_distance(self, count: int) -> Array:
        """(count,) the shortest move, in posterior sds, over which the model's curvature outweighs its roughness."""
        return np.cbrt(self.learnt("roughness", count) * 30).clip(max=0.7)

    def working(self, u: Array) -> Array:
        """z (k, N)."""
        return self.space.working(u, self.data.offset)

    def outputs(self, u: Array) -> Array:
        """The likelihood's outputs (k, width), NaN where the model fails. A u outside the bounds is put on them."""
        return self.outputs_at(self.working(u))

    def outputs_at(self, z: Array) -> Array:
        """The outputs at points (j k, N) on the working scale, j in a row for each member."""
        data = self.data
        inputs = data.inputs and self.inputs(len(z) // len(self.soundings))
        prediction = self._evaluate(self.evaluator.predict, z, inputs)
        outputs = self.with_scales(prediction, z, inputs) if self.likelihood.varying else prediction
        if data.present is not None and (present := self.likelihood.present(data)) is not None:
            # The model need not give a number for a channel that was not measured.
            grouped = outputs.reshape(len(present), -1, outputs.shape[1])
            outputs = np.where(present[:, None] | np.isfinite(grouped), grouped, 0.0).reshape(outputs.shape)
        return outputs

    def model_jacobian(self, z: Array) -> Array:
        """The evaluator's transposed Jacobian by x, at one point (k, N) for each member."""
        return self._evaluate(self.evaluator.differentiate, z, self.data.inputs)

    def _evaluate(self, method: Callable[..., tuple[Array, Failures]], z: Array, inputs: dict[str, Array]) -> Array:
        if self._calls is None:
            values, failures = method(self.space.natural(z), inputs)
        else:
            before = self.evaluator.calls
            values, failures = method(self.space.natural(z), inputs)
            self.attribute(self.evaluator.calls - before)
        if failures:
            self.record(failures, len(z) // len(self.soundings))
        return values

    def attribute(self, calls: int) -> None:
        """Share out calls that have been made evenly among the members' soundings."""
        if self._calls is not None:
            np.add.at(self._calls, self.soundings, calls / len(self.soundings))

    def inputs(self, each: int) -> dict[str, Array]:
        """The inputs for `each` points in a row per member."""
        if each == 1 or len(self.soundings) == 1:
            return self.data.inputs
        return {name: v.repeat(each, axis=0) if len(v) > 1 else v for name, v in self.data.inputs.items()}

    def record(self, failures: Failures, each: int = 1) -> None:
        """Keep what the model raised."""
        self.errors.update({self.sounding(row // each): error for row, error in failures.items()})

    def with_scales(self, prediction: Array, z: Array, inputs: dict[str, Array]) -> Array:
        """The outputs for predictions: they are followed by the log of the scales that are functions."""
        scales = np.ones_like(prediction)
        with self.problem.float64():
            for binding, (noise, index) in zip(self.problem.scales, self.likelihood.groups, strict=True):
                if binding:
                    x = self.space.natural(z)
                    units = None if noise.relative else noise.form.units or self.problem.form.units
                    scales[:, index], failures = noise_scales(binding, x, inputs, prediction[:, index], units)
                    self.record(failures, len(z) // len(self.soundings))
        return np.hstack([prediction, np.log(scales)])

    def cost_of(self, u: Array, outputs: Array) -> Array:
        """J (k,) from outputs that are already known."""
        return self.likelihood.fit(outputs, self.data).misfit + self.space.penalty(u)

    def cost(self, u: Array) -> Array:
        """J (k,). It is NaN where the model fails, and infinite outside the bounds, where the model is not called."""
        with np.errstate(all="ignore"):
            if self.space.bounded and not (inside := self.space.inside(u, self.data.offset)).all():
                cost = np.full(len(u), np.inf)
                if inside.any():
                    cost[inside] = self.take(inside).cost(u[inside])
                return cost
            return self.cost_of(u, self.outputs(u))

    def around(self, member: int, z: Array, outputs: Array) -> Neighbourhood:
        """One member's outputs near its point z (N,)."""
        evaluate = self.take(slice(member, member + 1)).outputs_at
        return Neighbourhood(evaluate, z, outputs, self.space.lower, self.space.upper)
