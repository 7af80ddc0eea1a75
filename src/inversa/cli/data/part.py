"""What one data file holds for a problem: the measurement, the inputs and what is carried along."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...arrays import Array
from ...data import Axis, Labelled, labelled
from ...display import counted, listed
from ...errors import InputError
from .layout import FileLayout, layout_by_labels
from .request import Request
from .sentinels import without_sentinels
from .unlabelled import layout_of_arrays, layout_of_table
from .variables import ROW, DataFile, Variable

SOUNDING = "sounding"


class Part(NamedTuple):
    """One file's soundings.

    Attributes:
        place: The file's name in messages.
        y: It and each of the `inputs` have the soundings' axes first, and then their own.
        lines: The line of each sounding in a table.
        notes: What the user should know of how it was read.
    """

    place: str
    y: Labelled
    inputs: dict[str, Labelled]
    carried: dict[str, xr.Variable]
    lines: Array | None
    notes: list[str]

    @property
    def dims(self) -> tuple[str, ...]:
        """The soundings' dimensions."""
        return tuple(str(axis.name) for axis in self.y.axes[: self.y.lead])


def read_part(file: DataFile, request: Request) -> Part:
    """Find all that the problem needs in a file. The measurement is checked, and stays there."""
    found = request.inputs_in(file)
    free = [each for each in file.variables if each not in found.values()]
    layout = request.channels and layout_by_labels(file, request, request.channels, free)
    layout = layout or (layout_of_arrays if file.lines is None else layout_of_table)(file, request, found, free)
    reader = _LayoutReader(file, request, layout)

    used = {*layout.measurement, layout.label}
    others = [reader.for_channels(each) for each in free if each not in used]
    unused = (each for each in others if each.numeric and each.name not in layout.dimensions and not each.is_counter)
    request.require_no_misnamed_input(file, found, unused)
    y, found = reader.measurement(), {name: reader.for_channels(each) for name, each in found.items()}
    inputs = {name: reader.input(name, each) for name, each in found.items()}
    inputs |= {name: reader.fixed_input(name) for name in request.fixed}
    # A table's inputs are carried under the problem's names for them, since their headings vary from file to file.
    named = [(each.name if file.lines is None else name, each) for name, each in found.items()]
    carried = reader.carried([*named, *((each.name, each) for each in others)])
    lines = None if layout.dimensions else file.lines
    return Part(file.place, y, inputs, carried, lines, [*reader.notes, *request.notes_on_other_inputs(found)])


class _LayoutReader:
    """Reads variables in one layout: with the problem's channels, in its units, and along the soundings."""

    def __init__(self, file: DataFile, request: Request, layout: FileLayout) -> None:
        self._file, self._request, self._layout = file, request, layout
        self._first, self.notes = layout.measurement[0], list[str]()
        self._lead = {name: size for name, size in self._first.sizes.items() if name not in layout.dimensions}
        if 0 in self._lead.values():
            raise InputError(f"{file.place} has no soundings. {file.contents}")
        self._along_one = len(layout.dimensions) == 1 and not layout.stacked
        self._renamed: dict[Any, str] = {layout.dimensions[0]: request.dimension} if self._along_one else {}
        if len(self._lead) == 1 and (file.lines is not None or next(iter(self._lead)).startswith("axis_")):
            self._renamed |= dict.fromkeys(self._lead, SOUNDING)

    def _on_channels(self, variable: Variable) -> Variable:
        """A variable with only the problem's channels, in their order, if it lies along them."""
        dimension = self._layout.dimensions[0] if self._along_one else None
        along = dimension is not None and variable.sizes.get(dimension) == self._first.sizes[dimension]
        return variable.picked(str(dimension), self._layout.order) if along else variable

    def for_channels(self, variable: Variable) -> Variable:
        """`_on_channels`, and as a scalar if the variable has the same value in all channels."""
        return self._on_channels(variable).scalar_if_constant() if self._along_one else variable

    def _soundings_first(self, given: Labelled) -> Labelled:
        """Transposed and broadcast so that the soundings' axes come first. A lone spectrum is a batch of one."""
        names = [axis.name for axis in given.axes]
        lead = [names.index(name) if name in names else Axis(size, name) for name, size in self._lead.items()]
        own = [at for at, name in enumerate(names) if name not in self._lead]
        return given.transposed([*(lead or [Axis(1, SOUNDING)]), *own])._replace(lead=max(len(lead), 1))

    def _named(self, given: Labelled) -> Labelled:
        return given._replace(axes=tuple(a._replace(name=self._renamed.get(a.name, a.name)) for a in given.axes))

    def measurement(self) -> Labelled:
        layout, noise = self._layout, self._request.problem.noise
        variables = [*map(self._on_channels, layout.measurement)]
        stack = "column" if layout.dimensions else self._request.dimension
        y = self._soundings_first(self._stacked(stack) if layout.stacked else variables[0].values())

        def where(index: dict[Any, int]) -> str:
            return variables[index[stack] if layout.stacked else 0].where(index)

        y = without_sentinels(y, self._request.missing, where, by_column=True, finite=self._file.lines is not None)
        y = noise.form.with_units_of_headings(y)
        y = self._named(y._replace(axes=(*y.axes[: y.lead], *map(self._with_labels, y.own_axes))))
        self.notes += self._notes_on_layout(y)
        # Files may differ in their units, so each is brought to the problem's by itself.
        if not noise.form.units or (noise.units_from_scale and not isinstance(y.units, tuple)):
            return y
        if isinstance(y.units, str) and y.units != noise.form.units:
            self.notes.append(f"The measurement is converted from {y.units} to {noise.units or 'those of its groups'}.")
        return y.in_units(noise.form.units)._replace(units=noise.form.units)

    def _stacked(self, name: str) -> Labelled:
        given, headings = (
            self._first.stacked_with(self._layout.measurement[1:]),
            [v.name for v in self._layout.measurement],
        )
        axis = Axis(len(headings), name, np.array(headings) if all(headings) else None)
        return given._replace(axes=(*given.axes[:-1], axis))

    def _with_labels(self, axis: Axis) -> Axis:
        """An axis of channels with the noise's labels, or else the file's, to which a model's labels are matched."""
        if channels := self._request.channels:
            return axis._replace(labels=channels.labels if axis.size == channels.size else None)
        if axis.labels is not None:
            return axis if len(set(axis.labels.tolist())) == axis.size > 1 else axis._replace(labels=None)
        indexes = [each for each in self._file.variables if each.is_index and each.sizes == {axis.name: axis.size}]
        return axis._replace(labels=self._first.nearest(indexes)[0].axis().labels) if indexes else axis

    def _notes_on_layout(self, y: Labelled) -> Iterator[str]:
        file, layout, names = self._file, self._layout, listed(self._layout.measurement)
        if layout.stacked:
            if self._request.channels is None:
                yield f"The noise has no labels, so the channels are taken to be {file.kind}s {names}."
        elif file.lines is None:
            along = listed([*map(repr, layout.dimensions)])
            yield f"The measurement is the variable {names}, with the channels along {along}."
        else:
            yield f"One spectrum is read down column {names}{'' if layout.label else ', in order'}."
            if unused := len(file.lines) - y.shape[-1]:
                yield f"Left out: {counted(unused, 'row')} for channels that the problem does not have."

    def input(self, name: str, variable: Variable) -> Labelled:
        file, wanted = self._file, self._request.problem.input_units.get(name)
        if odd := [each for each, size in variable.sizes.items() if self._lead.get(each, size) != size]:
            raise InputError(f"In {file.place}, {variable} and the measurement differ in length along {odd[0]!r}.")
        if wanted and not variable.numeric and file.lines is not None and any(variable.carried().values.flat):
            raise InputError(f"{variable.where({})}: the input {name!r} must be a number of {wanted}, and no text.")
        given = without_sentinels(variable.values(), self._request.missing, variable.where)
        how = f", in {given.units} as it is, since the problem states no `input_units` for it" if given.units else ""
        if wanted:
            how = f", converted from {given.units} to {wanted}" if given.units not in (None, wanted) else ""
        if own := [repr(each) for each in variable.sizes if each not in (*self._lead, *self._layout.dimensions)]:
            how += f". Each sounding gets all of its values along {listed(own)}"
        self.notes.append(f"The input {name!r} is the {file.kind} {variable}{how}.")
        in_rows = ROW in self._lead and file.lines is not None and given.kind == "f"
        if in_rows and (gaps := file.lines[~np.isfinite(given.read())]).size:  # type: ignore[index]
            self.notes.append(f"In {file.place} it has no finite value on line {listed(gaps.tolist())}.")
        axes = tuple(self._with_labels(a) if a.name in self._layout.dimensions else a for a in given.axes)
        return self._named(
            self._soundings_first(given.in_units(wanted)._replace(axes=axes, units=wanted or given.units))
        )

    def fixed_input(self, name: str) -> Labelled:
        return self._named(self._soundings_first(labelled(self._request.fixed[name], f"--input {name}")))

    def carried(self, variables: list[tuple[str, Variable]]) -> dict[str, xr.Variable]:
        """The variables to copy to the results: those along the soundings' dimensions only, with unique names."""
        carried: dict[str, xr.Variable] = {}
        for name, each in variables:
            # Scalars in other groups describe the file, and may be long.
            nearby = each.sizes or each.groups == self._first.groups[: len(each.groups)]
            if not (nearby and each.sizes.items() <= self._lead.items()):
                continue
            values, dims = each.carried(), [self._renamed.get(name, name) for name in each.sizes]
            if not name and not (values.values != "").any():
                continue
            name = name if name and name not in carried else each.unique_name
            # A variable with the name of its dimension would become the index, which must not repeat.
            name = f"data_{name}" if name in (*dims, SOUNDING) and not each.is_index else name
            carried[name] = xr.Variable(dims, values.values, values.attrs)
            if not (dims or self._lead):
                carried[name] = carried[name].set_dims({SOUNDING: 1})
        return carried
