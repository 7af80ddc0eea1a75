"""The statement of an inverse problem."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from keyword import iskeyword
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np

from ..arrays import Array
from ..data import Form, labelled, plain, text_of_units
from ..display import Printable, Summary, Table, listed
from ..errors import InputError
from ..linalg.stacked_root import StackedRoot
from .arguments import as_input, boxed, by_name, conformed_input, conformed_states, conformed_table, noise_for
from .binding import Binding
from .chunk import prepare_one, prepare_state
from .layout import Layout
from .likelihood import Likelihood, Measurements
from .linear import LinearFunction, is_matrix, linear_model, vector_argument, weighted_sum
from .model import Derived, Model
from .noise import Noise
from .priors import Gaussian, Joint, LogNormal, Prior, as_prior, is_named
from .space import WhitenedSpace
from .whitening import Whitening


class Problem(Printable):
    """A forward model, a prior and a noise. It is immutable, and holds no measurement.

    Args:
        forward: A `Model`, a plain function of the state, or a matrix, sparse matrix or `LinearOperator`.
        prior: One distribution, whose block is named `"x"`. Or a dict of named blocks, which the functions get by
            keyword and flat arrays hold in order. Or a `Joint`, alone or as an entry of that dict.
        noise: The distribution of the measurement about the prediction.
        parameters: Priors by name for inputs of the model that are uncertain but not retrieved.
        derived: Functions of the state by name, such as a column amount. They get one state at a time, with the
            parameters and inputs that they name, and may return vectors. Or weights, for a weighted sum: in the
            shape of the state or of a block, with a leading axis for several sums, or as a dict by block.
        input_units: The units in which the functions take their inputs, by name. One that comes in others is converted.

    Attributes:
        form: The labels, shape and units that measurements and predictions are brought to.
        quantities: The inputs that the functions get as quantities.
        state: The layout of the blocks.
        unknowns: The layout of the blocks followed by the parameters.
        space: The coordinates that solvers and samplers use.
        stated: In a copy that has a sounding's own prior covariance, the problem that it was made from.
    """

    stated: "Problem | None" = None

    def __init__(
        self,
        forward: Any,
        prior: Any,
        noise: Noise,
        *,
        parameters: Mapping[str, Any] | None = None,
        derived: Mapping[str, Any] | None = None,
        input_units: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(noise, Noise):
            raise InputError(
                f"`noise` must be a noise such as GaussianNoise(sd=...), but it is a {type(noise).__name__}."
            )
        for name, value in (("parameters", parameters), ("derived", derived), ("input_units", input_units)):
            if not (value is None or isinstance(value, Mapping)):
                raise InputError(f"`{name}` must be a dict by name, but it is a {type(value).__name__}.")
        self.forward = forward if isinstance(forward, Model) else Model(forward)
        self.prior = dict(prior) if isinstance(prior, Mapping) else prior
        self.noise, self.form, self._stated_noise = noise, noise.form, noise
        self.quantities: dict[str, Callable[[Any], Any]] = {}
        self._input_units = {name: text_of_units(units) for name, units in (input_units or {}).items()}
        self._parameters = dict(parameters or {})
        self._derived = {name: f if isinstance(f, Derived) else Derived(f) for name, f in (derived or {}).items()}

        named = is_named(prior)
        priors, whitenings = _flatten(prior if named else {"x": prior})
        uncertain, uncertain_whitenings = _flatten(self._parameters)
        if not priors:
            raise InputError("`prior` has no blocks.")
        for name, parameter in uncertain:
            if not (isinstance(parameter, Gaussian | LogNormal) and parameter.whitening.proper):
                raise InputError(f"Parameter {name!r} must be a Gaussian or LogNormal with an sd or a covariance.")
        _require_names([name for name, _ in priors + uncertain], list(self._derived))

        #: The prior of each block and parameter.
        self.priors = dict(priors + uncertain)
        blocks = [prior.block(name) for name, prior in self.priors.items()]
        if not named:
            blocks[0] = replace(blocks[0], shape=(blocks[0].size,))
        self.unknowns = Layout(blocks)
        self.state = Layout(blocks[: len(priors)]) if uncertain else self.unknowns
        self.space = WhitenedSpace(whitenings + uncertain_whitenings, self.unknowns.logarithmic)
        #: How many of the coordinates u belong to the state. The parameters' follow.
        self.state_coordinates = sum(len(whitening.centre) for whitening in whitenings)
        if not self.state_coordinates:
            raise InputError("The prior holds every unknown fixed, so there is nothing to retrieve.")
        self._bind()
        self._adapted: list[Problem] = []
        self._likelihoods: dict[int, Likelihood] = {}

    def _bind(self) -> None:
        model, unknowns = self.forward, self.unknowns
        leading = None if is_named(self.prior) else "x"
        function, jacobian = model.functions()
        bound = partial(Binding, unknowns=unknowns, leading=leading, quantities=self.quantities)
        bind = partial(bound, all_inputs=True)
        flat = partial(Binding, unknowns=self.state, leading=Binding.FLAT)
        #: The model, if it is a matrix or an operator.
        self.linear = linear_model(function, self.state, self.form) if is_matrix(function) else None
        self.predict = flat(self.linear, "The forward model") if self.linear else bind(function, "The forward model")
        self.differentiate = None if jacobian is None else bind(jacobian, "`jacobian`")
        products = [bind(f, f"`{name}`") for name, f in (("tangent", model.tangent), ("adjoint", model.adjoint)) if f]
        #: `tangent` and `adjoint` if the model has them, each with the name of its vector.
        self.products = [(binding, vector_argument(binding, self.predict)) for binding in products]
        self.predict_both = bind(model.function, "The forward model") if model.jacobian is True else None
        #: The derived quantities that are weighted sums.
        self.sums: dict[str, LinearFunction] = {}
        self.derive: dict[str, Binding] = {}
        for name, derived in self._derived.items():
            what = f"The derived quantity {name!r}"
            if is_matrix(derived.function) or isinstance(derived.function, Mapping):
                self.sums[name] = weighted_sum(derived.function, self.state, what)
                self.derive[name] = flat(self.sums[name], what)
            else:
                self.derive[name] = bound(derived.function, what)
        #: For each group of channels, its scale if that is a function.
        self.scales = [
            bound(noise.scale, f"`{noise.scale_name}` of {type(noise).__name__}", leading=Binding.PREDICTION)
            if callable(noise.scale)
            else None
            for noise, _ in self.noise.parts()
        ]
        self._bindings = [b for b in (self.predict, self.differentiate, *self.scales, *self.derive.values()) if b]
        if unused := [repr(b.name) for b in unknowns if not any(b.name in binding.uses for binding in self._bindings)]:
            raise InputError(
                f"The forward model has no argument for {listed(unused)}. It gets blocks and parameters by keyword."
            )
        if unknown := [repr(name) for name in self._input_units if not self._takes(name) or name in unknowns]:
            raise InputError(f"`input_units` has {listed(unknown)}, which is no input of the problem's functions.")

    def _takes(self, name: str) -> bool:
        return any(binding.takes(name) for binding in self._bindings)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_likelihoods" in vars(self):
            raise AttributeError(f"A Problem is immutable. Use problem.replace({name}=...) for a changed copy.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_adapted": [], "_likelihoods": {}}

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The priors of the parameters."""
        return MappingProxyType(self._parameters)

    @property
    def derived(self) -> Mapping[str, Derived]:
        """The derived quantities."""
        return MappingProxyType(self._derived)

    @property
    def input_names(self) -> dict[str, bool]:
        """The inputs that the functions name, and whether each is required."""
        names = [name for binding in self._bindings for name in binding.accepts if name not in self._derived]
        return {name: any(name in binding.needs for binding in self._bindings) for name in names}

    @property
    def input_defaults(self) -> dict[str, Any]:
        """The default of each input that has one."""
        defaults = {name: value for binding in self._bindings[::-1] for name, value in binding.defaults.items()}
        return {name: defaults[name] for name, required in self.input_names.items() if not required}

    @property
    def input_units(self) -> Mapping[str, Any]:
        """The units in which the functions take their inputs."""
        return MappingProxyType(self._input_units)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some of `forward`, `prior`, `noise`, `parameters`, `derived` and `input_units` changed."""
        arguments = {name: getattr(self, name) for name in ("forward", "prior", "parameters", "derived")}
        arguments["noise"] = self._stated_noise
        problem = Problem(**(arguments | changes))
        if "input_units" not in changes:
            # Another model may take other inputs.
            kept = (name for name in self._input_units if problem._takes(name) and name not in problem.unknowns)
            problem._input_units.update({name: self._input_units[name] for name in kept})
        if "noise" in changes or (self.form is self._stated_noise.form and not self.quantities):
            return problem
        return problem._with(self.noise, self.form, self.quantities)

    def adapted(self, y: Any = None, inputs: Any = None) -> "Problem":
        """The problem to solve for this measurement and these inputs. For plain arrays it is the problem itself.

        It takes from `y` what the noise leaves open: the channels' labels, shape and units, and whether they are
        complex. Its functions get those inputs as quantities that come as such, unless `input_units` names them.
        """
        noise, form, quantities = self.noise, self.form, {}
        if not (y is None or self._as_it_is(y) is not None):
            noise, form = noise_for(self._stated_noise, labelled(y, "`y`"), self.unknowns)
        for name, value in by_name(inputs).items():
            if plain(value) is None and name not in self._input_units and (make := as_input(name, value).quantity):
                quantities[name] = make
        if form is self.form and not (quantities or self.quantities):
            return self
        if quantities and self.forward.backend == "jax":
            raise InputError(
                f"JAX cannot take the quantity {listed(list(quantities))}. State the problem's `input_units`."
            )
        for known in (self, *self._adapted):
            if (form is known.form or form.same_as(known.form)) and _same_units(quantities, known.quantities):
                return known
        # The latest is kept, since what is compiled for a problem lasts only as long as it does.
        self._adapted[:] = [problem := self._with(noise, form, quantities)]
        return problem

    @property
    def assumed_units(self) -> str:
        """In words, what is assumed if the noise states no `units`, and its scale and `y` differ in theirs."""
        of_scale, taken = self._stated_noise.form.units, self.form.units
        if not self._stated_noise.units_from_scale or of_scale == taken:
            return ""
        return (
            f"Plain numbers from the model are taken to be in {taken}, as `y` is. If they are in {of_scale}, give the "
            f"noise units={of_scale!r}."
        )

    def _with(self, noise: Noise, form: Form, quantities: dict[str, Callable[[Any], Any]]) -> "Problem":
        problem = copy.copy(self)
        del vars(problem)["_likelihoods"]
        problem.noise, problem.form, problem.quantities = noise, form, quantities
        problem._bind()
        problem._likelihoods = self._likelihoods if noise is self.noise else {}
        return problem

    def _as_it_is(self, y: Any) -> Array | None:
        """A measurement as an array, if it is a plain vector that needs nothing done to it."""
        values, axes = plain(y), self.form.axes
        if (
            values is None
            or values.ndim > 1
            or self.form.complex
            or (axes and self.form is not self.noise.form and values.size != prod(self.form.shape))
        ):
            return None
        return values

    def float64(self) -> AbstractContextManager[Any]:
        """The context in which to call the user's functions: for a JAX model, 64-bit in this thread only."""
        if self.forward.backend != "jax":
            return nullcontext()
        try:
            from .double_precision import double_precision
        except ImportError:
            raise InputError('backend="jax" needs JAX. Install inversa with its `jax` extra.') from None
        return double_precision()

    def likelihood(self, size: int) -> Likelihood:
        """The noise on this many channels."""
        if size not in self._likelihoods:
            if self.noise.size not in (None, size):
                raise InputError(
                    f"The noise has {self.noise.size} channels, but the measurement or prediction has {size}."
                )
            self._likelihoods[size] = Likelihood(self.noise, size)
        return self._likelihoods[size]

    def space_for(self, roots: Array | None) -> WhitenedSpace:
        """The space of soundings with these `Measurements.roots`. Its `scale` stays that of this problem."""
        if roots is None:
            return self.space
        space = copy.copy(self.space)
        vars(space).update(root=StackedRoot(roots), diagonal=False, leading=np.empty((0, space.size)))
        return space

    def measurement(self, y: Any, inputs: Any = None) -> Measurements:
        """One measurement and its inputs, checked and in the order and units of a problem that is `adapted` to them."""
        if (values := self._as_it_is(y)) is not None:
            values = values.astype(float)
        else:
            given = labelled(np.empty(0) if y is None else y, "`y`")
            if len(given.axes) > 1 and self._stated_noise.size not in (None, prod(given.shape)):
                raise InputError(
                    f"`y` has the shape {given.shape}, but the noise has {self._stated_noise.size} channels. For many "
                    "measurements, use `retrieve_many` or `infer_many`."
                )
            values = np.array(self.form.flat(given).read())
        if not values.size:
            raise InputError("`y` is empty. Mark a channel that was not measured with NaN.")
        return prepare_one(self, values.reshape(1, -1), self.inputs(inputs))

    def placeholder(self, size: int, inputs: Any = None) -> Measurements:
        """A measurement of ones in each channel that has a noise level, for work that needs no data."""
        y = np.where(np.isnan(self.likelihood(size).scale), np.nan, 1.0)
        return prepare_one(self, y, self.inputs(inputs))

    def inputs(self, inputs: Any) -> dict[str, Array]:
        """The inputs of one measurement, each as an array with a leading axis of one."""
        inputs = by_name(inputs)
        self.require_inputs(list(inputs))
        return {name: self._input(name, value)[None] for name, value in inputs.items()}

    def _input(self, name: str, value: Any) -> Array:
        if (values := plain(value)) is not None and (self.form is self.noise.form or not values.ndim):
            return values.copy()
        # Tables, and such objects as astropy's Time, which have a shape but are no arrays.
        if hasattr(value, "columns") or (hasattr(value, "shape") and not hasattr(value, "dtype")):
            return boxed(conformed_table(self, name, value) if hasattr(value, "iloc") else value)
        given = as_input(name, value)
        if given.quantity and name not in self._input_units and name not in self.quantities:
            raise InputError(
                f"{given.what} is a quantity. State the units that the model takes it in, as `input_units`."
            )
        return np.array(conformed_input(self, name, given).read())

    def require_inputs(self, names: list[str]) -> None:
        """Raise `InputError` unless these are inputs that the functions take, and all that they need."""
        for binding in self._bindings:
            for name in binding.needs:
                if name not in names:
                    raise InputError(
                        f"{binding.what} needs {name!r}, which is not a block or a parameter. Give it in `inputs`."
                    )
        for name in names:
            if name in self.unknowns or name in self._derived:
                raise InputError(
                    f"{name!r} is the name of an input, and of a block, parameter or derived quantity too."
                )
            if not self._takes(name):
                raise InputError(
                    f"`inputs` has {name!r}, but none of the problem's functions has an argument of that name."
                )

    def flatten(self, state: Any, what: str) -> Array:
        """x (N,) from a flat state or a dict of blocks. What is left out is at its prior's centre."""
        if (values := plain(state)) is not None and values.shape == (self.state.size,):
            return prepare_state(self, {"": values[None]}, what)
        parts = conformed_states(self, state, what)
        return prepare_state(self, {name: values.read()[None] for name, values in parts.items()}, what)

    def coordinates(self, state: Any, what: str) -> Array:
        """u (1, size) for a state as `flatten` takes it, or for the prior's centre if that is None."""
        if state is None:
            return self.space.centre[None]
        return self.space.nearest_inside(self.space.coordinates(self.space.to_working(self.flatten(state, what))[None]))

    def summary(self) -> Summary:
        rows = [
            [b.name, "block" if b.name in self.state else "parameter", repr(self.priors[b.name]), b.units or ""]
            for b in self.unknowns
        ]
        rows += [[name, "derived", "", derived.units or ""] for name, derived in self._derived.items()]
        return Summary(f"Problem with {self.noise!r}", [Table(["name", "kind", "prior", "units"], rows)])


def _same_units(first: Mapping[str, Callable[[Any], Any]], second: Mapping[str, Callable[[Any], Any]]) -> bool:
    return first.keys() == second.keys() and all(repr(first[name](1.0)) == repr(second[name](1.0)) for name in first)


def _flatten(priors: Mapping[str, Any] | Joint) -> tuple[list[tuple[str, Prior]], list[Whitening]]:
    """The blocks of a dict of priors, and the whitening of each independent part."""
    blocks: list[tuple[str, Prior]] = []
    whitenings = []
    for name, given in {"": priors}.items() if isinstance(priors, Joint) else priors.items():
        prior = given if isinstance(given, Joint) else as_prior(given)
        blocks += prior.blocks.items() if isinstance(prior, Joint) else [(name, prior)]
        whitenings.append(prior.whitening)
    return blocks, whitenings


def _require_names(arguments: list[str], derived: list[str]) -> None:
    for name in arguments:
        if not (isinstance(name, str) and name.isidentifier()) or iskeyword(name):
            raise InputError(f"{name!r} cannot name a block or parameter, because it is passed as a keyword argument.")
    names = arguments + derived
    for name in names:
        if not (isinstance(name, str) and name) or names.count(name) > 1:
            raise InputError(
                f"Blocks, parameters and derived quantities each need a name of their own: rename {name!r}."
            )
