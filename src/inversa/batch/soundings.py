"""The arguments of a batch that vary by sounding, checked as far as they can be without reading them."""

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from ..arrays import Array
from ..data import Labelled, labelled
from ..errors import InputError
from ..model.evaluator import prediction_at
from ..problem.arguments import as_input, as_vectors, by_name, conformed_input, conformed_states, require_one_order
from ..problem.chunk import Chunk, require_usable
from ..problem.noise import PoissonNoise
from ..problem.own_covariance import conformed_covariances, with_covariances
from ..problem.priors import Gaussian, LogNormal
from ..problem.problem import Problem
from ..store.boxes import boxes, extent
from ..store.fingerprint import Digest
from .grid import channel_axes, grid_of, measurements_in

_WINDOW_BYTES = 2**25


class Soundings:
    """All the soundings of a batch, numbered in C order. Only a window of them is ever in memory.

    Attributes:
        problem: The problem, adapted to these measurements and inputs. It is the one to solve.
        grid: The dimensions that they lie along.
        count: How many there are.
        channels: The number of channels.
        nbytes: The size of one sounding's values.
    """

    def __init__(
        self,
        problem: Problem,
        ys: Any,
        inputs: Any = None,
        start: Any = None,
        prior_mean: Any = None,
        noise_sd: Any = None,
        prior_cov: Any = None,
    ) -> None:
        ys = measurements_in(ys)
        given, known = labelled(ys, "`ys`"), {name: as_input(name, value) for name, value in by_name(inputs).items()}
        if not given.axes:
            raise InputError("`ys` needs a row for each sounding. For one measurement, use `retrieve` or `infer`.")
        problem.require_inputs(list(known))
        channels = channel_axes(given, problem.noise.form, _rank_of_prediction(problem, ys, given, known))
        self.grid, y = grid_of(ys, given, channels)
        size = prod(y.own_shape)
        if not size or problem.noise.size not in (None, size):
            raise InputError(
                f"`ys` has the shape {given.shape}, but it needs a row for each sounding and a column for each of the "
                f"{problem.noise.size or 'one or more'} channels."
            )
        self.problem = problem = problem.adapted(y, known)
        y = problem.form.flat(y)
        self.count, self.channels = prod(self.grid.shape), y.shape[-1]

        self._arguments: dict[tuple[str, str], Labelled] = {("y", ""): y}
        for name, values in known.items():
            self._arguments["inputs", name] = conformed_input(problem, name, self.grid.place(values))
        for argument, states in (("start", start), ("prior_mean", prior_mean)):
            if states is not None:
                self._add_states(argument, states)
        if noise_sd is not None:
            self._add_noise(labelled(noise_sd, "`noise_sd`"), size)
        if prior_cov is not None:
            self._add_covariances(prior_cov)

        self._shared = {key: values.read()[None] for key, values in self._arguments.items() if not values.lead}
        require_usable(self.problem, Chunk(0, 1, self._shared))
        self.nbytes = 8 * sum(prod(values.own_shape) for values in self._arguments.values() if values.lead)
        self._window_size = max(_WINDOW_BYTES // self.nbytes, 1)
        self._window = Chunk(0, 0, {})

    def _add_states(self, argument: str, states: Any) -> None:
        problem = self.problem
        for name, values in conformed_states(problem, states, f"`{argument}`", self.grid.place).items():
            self._arguments[argument, name] = values
            for block in ([name] if name else problem.state.blocks) if argument == "prior_mean" else ():
                if not isinstance(problem.priors[block], Gaussian | LogNormal):
                    raise InputError(
                        f"`prior_mean` moves a Gaussian or LogNormal prior, and that of {block!r} is neither. "
                        "Give a dict of the blocks that have one, or use `start`."
                    )

    def _add_covariances(self, prior_cov: Any) -> None:
        given = conformed_covariances(self.problem, prior_cov, self.grid.place)
        own = {name: values for name, values in given.items() if values.lead}
        self._arguments |= {("prior_cov", name): values for name, values in own.items()}
        # The problem gets those that all share, and for the others a stand-in of the same form.
        covariances = {name: np.eye(v.shape[-1]) if name in own else v.read() for name, v in given.items()}
        self.problem = with_covariances(self.problem, covariances, own=bool(own))

    def _add_noise(self, given: Labelled, size: int) -> None:
        likelihood, form = self.problem.likelihood(self.channels), self.problem.form
        if likelihood.varying or all(isinstance(group, PoissonNoise) for group, _ in likelihood.groups):
            raise InputError(
                "`noise_sd` replaces a noise's fixed scale, and this noise has none. To vary a scale that is a "
                "function, have it name an input."
            )
        if size > 1 and given.shape == (size,) == self.grid.shape and not given.by_name:
            raise InputError(
                f"There are {size} soundings and {size} channels, so `noise_sd` could be along either. "
                "Give noise_sd[:, None] for one value a sounding, or noise_sd[None] for one a channel."
            )
        if all(group.relative for group, _ in likelihood.groups):
            form, given = form._replace(units=None), given.in_units("1", lenient=True)
        require_one_order(given := self.grid.place(given, size), form)
        self._arguments["noise_sd", ""] = as_vectors(given, form, size, difference=True)

    def read(self, start: int, stop: int, *, ahead: bool = False) -> Chunk:
        """A run of soundings. With `ahead` those after it are read too, since files are slow in small pieces."""
        if not self._window.start <= start <= stop <= self._window.stop:
            if not ahead:
                return self._read(start, stop)
            self._window = self._read(start, min(max(stop, start + self._window_size), self.count))
        return self._window.part(start, stop)

    def _read(self, start: int, stop: int) -> Chunk:
        own = {key: _rows(values, start, stop) for key, values in self._arguments.items() if values.lead}
        return Chunk(start, stop, own | self._shared)

    def digest(self) -> str:
        """A hash of all the values and their coordinates, which takes one pass through them."""
        coords = {name: variable.values for name, variable in self.grid.coords.items()}
        # What the model sees of the data besides their numbers.
        channels = [(axis.size, axis.labels) for axis in self.problem.form.axes]
        units = [self.problem.form.units, *(self._arguments["inputs", name].units for name in self.problem.quantities)]
        digest = Digest([self.grid.sizes, sorted(coords.items()), channels, units])
        for start in range(0, self.count, self._window_size):
            values = self.read(start, min(start + self._window_size, self.count), ahead=True).values
            digest.add(sorted(values.items()))
        return digest.text()


def _rows(values: Labelled, start: int, stop: int) -> Array:
    """A row for each of these soundings. It may be a view of the user's array."""
    shape = values.shape[: values.lead]
    parts = [values.read(box).reshape(prod(extent(box)), *values.own_shape) for box in boxes(start, stop, shape)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _rank_of_prediction(problem: Problem, ys: Any, given: Labelled, inputs: dict[str, Labelled]) -> int | None:
    """The number of dimensions of the model's output, from one call, or None where it is not needed or not found.

    It tells a series of images from an image of spectra, where neither the noise nor the names of `ys` do.
    """
    named = "channel" in (axis.name for axis in given.axes)
    if problem.noise.size is not None or named or not all(given.shape):
        return None
    for rank in range(1, len(given.axes) if len(given.axes) > 2 else 0):
        # The inputs or the model may fail under a wrong guess. A true fault shows later, where it is reported.
        with suppress(Exception):
            grid, _ = grid_of(ys, given, channel_axes(given, problem.noise.form, rank))
            placed = {name: grid.place(values) for name, values in inputs.items()}
            first = {name: _rows(v, 0, 1) if v.lead else v.read()[None] for name, v in placed.items()}
            space = problem.space
            shape = prediction_at(problem.adapted(None, inputs), space.state(space.centre[None]), first).shape
            return len(shape) if sorted(shape) == sorted(given.shape[-len(shape) :]) else None
    return None
