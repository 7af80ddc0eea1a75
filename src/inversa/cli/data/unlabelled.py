"""Finds the measurement where no labels decide it. The number of channels must then fit the file in just one way."""

import re
from collections import defaultdict
from math import prod

import numpy as np
import xarray as xr

from ...arrays import Array
from ...data import shown
from ...display import counted
from ...errors import InputError
from .layout import FileLayout, measurement_among, named_as_measurement, one_each, places_in
from .request import Request
from .variables import ROW, DataFile, Variable

_LABEL_THE_NOISE = "Name the channels in the problem, as in GaussianNoise(sd=..., channels=[...])."
_NUMBERED = re.compile(r"(\D*)(\d{1,9})\]?(\s*[(\[].*)?")
_ROWS_TO_JUDGE_BY = 100

Inputs = dict[str, Variable]


def layout_of_arrays(file: DataFile, request: Request, inputs: Inputs, free: list[Variable]) -> FileLayout:
    """The channels lie along the one dimension of their length, or the last ones of an image's shape, or along none."""
    chosen = request.measurement_in(file)
    numeric = [each for each in free if each.numeric and not each.is_index and chosen in (None, each)]
    if not all(each.size for each in numeric):
        raise InputError(f"{file.place} has no soundings. {file.contents}")
    known = {name: xr.Variable(tuple(each.sizes), each.values().read()) for name, each in inputs.items()}

    def shape_along(dimensions: dict[str, int]) -> tuple[int, ...] | None:
        first = {name: 0 for each in numeric for name in each.sizes if name not in dimensions}
        return request.shape_or_none({name: v.isel(first, missing_dims="ignore").values for name, v in known.items()})

    holders = defaultdict(list)
    for each in numeric:
        sizes = list(each.sizes.items())
        for dimensions in [*zip(sizes), *(tuple(sizes[at:]) for at in range(len(sizes) - 1))]:
            holders[dimensions].append(each)
    fitting = [dict(each) for each in holders if tuple(dict(each).values()) == shape_along(dict(each))]
    fitting = [each for each in fitting if [*map(str.lower, each)] == [request.dimension.lower()]] or fitting
    # Inputs with dimensions might lie along the channels, so then only the noise can tell that there is one channel.
    certain = request.problem.noise.size == 1 or not any(values.ndim for values in known.values())
    if not fitting and certain and shape_along({}) == (1,):
        return FileLayout([measurement_among(file, request, numeric)], stacked=True)
    channels = request.channels
    if len(fitting) != 1:
        remedy = _LABEL_THE_NOISE if channels is None else f"Label them {shown(channels.labels)}."
        raise InputError(
            f"Cannot tell along which dimension of {file.place} the channels lie. {remedy} {file.contents}"
        )
    measurement = measurement_among(file, request, holders[tuple(fitting[0].items())])
    # The problem's labels were not found. Position must not overrule others that the file has.
    beside = [each for each in free if each.sizes == fitting[0] and each is not measurement] if channels else []
    for vector in measurement.nearest(beside):
        if channels and (vector.axis().could_label or (vector.is_index and vector.axis().is_labelled)):
            places_in(vector, channels, file)
    return FileLayout([measurement], tuple(fitting[0]))


def layout_of_table(file: DataFile, request: Request, inputs: Inputs, free: list[Variable]) -> FileLayout:
    """The channels lie across the columns, or down the rows, or the whole table is one image."""
    rows, numeric = file.variables[0].size, [each for each in free if each.numeric]
    if channels := request.channels:
        if rows == channels.size and sum(any(each.carried().values != "") for each in file.variables) == 1:
            return FileLayout([measurement_among(file, request, numeric)], (ROW,))
        if request.measurement:
            raise InputError(f"--measurement names one spectrum, but no column of {file.place} lists the channels.")
        return FileLayout(one_each(file.find(channels.labels.tolist()), channels, file.place, file), stacked=True)

    first = {name: each.values().read()[0] for name, each in inputs.items()}
    shape = request.shape_or_none(first)
    # A column that counts the rows could otherwise stand in for a channel that the file lacks.
    measured = [each for each in numeric if not each.is_counter]
    if shape == (rows, len(measured)) and 1 not in shape:
        return FileLayout(measured, (ROW,), stacked=True)
    across = [] if request.measurement or shape is None else _columns_of_channels(file, free, measured, prod(shape))

    # With one channel a row, a model that works element by element would fit the whole column just as well.
    if not across or (len(across) == 1 and inputs and request.problem.noise.size is None and rows > 1):
        vectors = {name: each.scalar_if_constant().values().read() for name, each in inputs.items()}
        if (request.shape_or_none(vectors) if inputs else shape) == (rows,):
            if across:
                raise InputError(
                    f"{file.place} could hold a sounding in each row, or one spectrum down a column. For one "
                    f"spectrum, add --measurement {across[0]}. For rows: {_LABEL_THE_NOISE}"
                )
            uneven = [each for each in numeric if request.measurement or not _is_axis(file, each)]
            return FileLayout([measurement_among(file, request, uneven or numeric)], (ROW,))
    if not across:
        count = counted(prod(shape or request.shape(first)), "channel")
        raise InputError(f"Cannot tell which cells of {file.place} are the {count}. {_LABEL_THE_NOISE} {file.contents}")
    headed = any(each.name for each in file.variables)
    if not headed and _starts_with_labels(across[0].stacked_with(across[1:]).read()[:_ROWS_TO_JUDGE_BY]):
        line = across[0].where({}).rpartition(",")[0]
        raise InputError(f"{line}: this could be a header or a sounding. {_LABEL_THE_NOISE}")
    return FileLayout(across, stacked=True)


def _columns_of_channels(file: DataFile, free: list[Variable], measured: list[Variable], size: int) -> list[Variable]:
    """A numbered series such as y1, y2, y3 if there is one of the right size, or else all the columns of numbers."""
    series: dict[str, dict[Variable, int]] = defaultdict(dict)
    for each in free:
        if parts := _NUMBERED.fullmatch(each.name):
            series[parts[1].lower()][each] = int(parts[2])
    fitting = [sorted(members, key=members.__getitem__) for members in series.values() if len(members) == size > 1]
    if len(fitting) == 1:
        return fitting[0]
    if size == 1 and len(usual := named_as_measurement(file, free)) == 1:
        return usual
    return measured if len(measured) == size else []


def _is_axis(file: DataFile, column: Variable) -> bool:
    """Whether a column counts or steps evenly, and is not named as a measurement."""
    steps = np.diff(column.axis().labels)
    even = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return bool(even or column.is_counter) and not named_as_measurement(file, [column])


def _starts_with_labels(y: Array) -> bool:
    """Whether the first row rises or falls throughout as wavelengths do, and is nothing like the others."""
    if min(y.shape) < 2 or abs(np.sign(np.diff(y[0])).sum()) < y.shape[1] - 1:
        return False
    low, high = np.fmin.reduce(y[1:]), np.fmax.reduce(y[1:])
    distance = np.abs(y[0] - (low + high) / 2)
    return bool(np.mean((distance > 5 * (high - low)) & (distance > 0.5 * np.abs(y[0]))) > 0.5)
