"""What a problem and the command line ask of a data file, and where its inputs are in one."""

import reprlib
import shlex
from argparse import Namespace
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ...data import Axis
from ...display import listed
from ...errors import InputError
from ...model.evaluator import prediction_at
from ...problem.problem import Problem
from .variables import DataFile, Variable


@dataclass
class Request:
    """The channels and inputs to look for.

    Attributes:
        problem: Its noise names the channels, and its functions the inputs.
        fixed: Inputs that are the same for every sounding.
        measurement: The variable or column to read, if the user named it.
        mapped: The variable or column of an input, where it has another name.
        defaults: Inputs that are to take their defaults.
        missing: Numbers that stand for no value. With None among them, no others are looked for.
        sheet: The sheet to read of a workbook.
    """

    problem: Problem
    fixed: dict[str, Any] = field(default_factory=dict)
    measurement: str | None = None
    mapped: dict[str, str] = field(default_factory=dict)
    defaults: Sequence[str] = ()
    missing: Sequence[float | None] = ()
    sheet: str | None = None

    @classmethod
    def of(cls, problem: Problem, options: Namespace) -> "Request":
        """From the options of `run` or `check`."""
        fixed, mapped = dict(options.inputs), dict(options.mapped)
        return cls(problem, fixed, options.measurement, mapped, options.defaults, options.missing, options.sheet)

    def __post_init__(self) -> None:
        given = {"--input": list(self.fixed), "--map": list(self.mapped), "--default": self.defaults}
        for option, names in given.items():
            for name in names:
                if name not in self.problem.input_names and not self.problem.predict.takes(name):
                    takes = listed(list(map(repr, self.problem.input_names))) or "no inputs"
                    raise InputError(f"{option} gives {name!r}, but the problem's functions take {takes}.")
                if len(options := [option for option, names in given.items() if name in names]) > 1:
                    raise InputError(f"The input {name!r} is given by {listed(options)}. Keep one.")

    @property
    def channels(self) -> Axis | None:
        """The noise's labelled axis, if it has one."""
        noise = self.problem.noise
        return None if noise.channels is None else noise.form.axes[0]._replace(name=self.dimension)

    @property
    def dimension(self) -> str:
        return self.problem.noise.dimension or "channel"

    @property
    def headings(self) -> list[list[Any]]:
        """Sets of names that the header of a table may hold, the most telling first."""
        inputs = [self.mapped.get(name, name) for name in self.problem.input_names]
        channels = [] if self.problem.noise.channels is None else self.problem.noise.channels.tolist()
        return [names for names in (channels, [self.dimension], [*filter(None, [self.measurement])], inputs) if names]

    def measurement_in(self, file: DataFile) -> Variable | None:
        """The variable that the user named as the measurement."""
        if self.measurement is None:
            return None
        (found,) = file.find([self.measurement])
        if len(found) != 1:
            has = f"{listed(found)}. Give the path of one" if found else f"no {file.kind} {self.measurement!r}"
            raise InputError(f"For --measurement, {file.place} has {has}. {file.contents}")
        return found[0]

    def inputs_in(self, file: DataFile) -> dict[str, Variable]:
        """Each input that a file has."""
        names = [name for name in {**self.problem.input_names, **self.mapped} if name not in self.defaults]
        measurement, inputs = self.measurement_in(file), {}
        for name, found in zip(names, file.find([self.mapped.get(name, name) for name in names]), strict=True):
            found = measurement.nearest(found) if measurement else found
            if len(found) > 1:
                raise InputError(
                    f"{file.place} has the input {name!r} more than once: {listed(found)}. Keep one, or name it with "
                    f"--map {name}=NAME."
                )
            if found and name in self.fixed:
                raise InputError(f"The input {name!r} is both in {file.place} and given by --input. Keep one.")
            if found:
                inputs[name] = found[0]
            elif name in self.mapped:
                raise InputError(f"{file.place} has no {file.kind} {self.mapped[name]!r}. {file.contents}")
        self.require_inputs(inputs, f"{file.place} does not have it. {file.contents} Use --map if it has another name")
        return inputs

    def require_inputs(self, found: Collection[str], remedy: str) -> None:
        """Raise `InputError` if the model needs an input that is neither `found` nor fixed."""
        for name, required in self.problem.input_names.items():
            if required and name not in found and name not in self.fixed:
                raise InputError(f"The problem needs the input {name!r}, and {remedy}, or give --input {name}=VALUE.")

    def _defaults_taken(self, found: Collection[str]) -> dict[str, Any]:
        return {name: v for name, v in self.problem.input_defaults.items() if name not in (*found, *self.fixed)}

    def require_no_misnamed_input(self, file: DataFile, found: Collection[str], unused: Iterable[Variable]) -> None:
        """Raise `InputError` if a default would be taken while numbers that may be meant for it go unused."""
        for name, value in self._defaults_taken(found).items():
            is_number = value is None or (isinstance(value, Real) and not isinstance(value, bool))
            if is_number and name not in self.defaults and (unused := list(unused)):
                raise InputError(
                    f"{file.place} has no {file.kind} for the input {name!r}, while the numbers in "
                    f"{listed(unused, 12)} go unused. If one of those is the input, add --map "
                    f"{shlex.quote(f'{name}={unused[0].path}')} or the like. To take its default of {value}, add "
                    f"--default {name}."
                )

    def notes_on_other_inputs(self, found: Collection[str] = ()) -> list[str]:
        """Where each input comes from that no file gives."""
        fixed = [f"The input {name!r} is {value!r}, from --input." for name, value in self.fixed.items()]
        defaults = self._defaults_taken(found).items()
        return fixed + [f"The input {name!r} takes its default, {reprlib.repr(value)}." for name, value in defaults]

    def shape(self, inputs: Mapping[str, Any]) -> tuple[int, ...]:
        """The shape of a measurement. If the noise does not say, the model is called with one sounding's inputs."""
        problem, space = self.problem, self.problem.space
        if problem.noise.size is not None:
            return problem.noise.form.shape
        known = problem.inputs({**inputs, **self.fixed})
        return prediction_at(problem, space.state(space.centre[None]), known).shape or (1,)

    def shape_or_none(self, inputs: Mapping[str, Any]) -> tuple[int, ...] | None:
        """`shape` for inputs whose shapes depend on a guess at the file's layout, which the model may reject."""
        try:
            return self.shape(inputs)
        except (TypeError, ValueError, IndexError):
            if inputs:
                return None
            raise
