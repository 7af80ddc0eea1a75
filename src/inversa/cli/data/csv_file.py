"""Soundings from a CSV file: a row for each, or one spectrum down a column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...arrays import Array
from ...display import counted, listed
from ...errors import InputError
from ...tables import Cells, CsvFile, Names, number_in
from .soundings import LABEL_THE_NOISE, SOUNDING, Soundings, Wanted, usually_the_measurement

# Beyond these, a file is taken to hold a sounding in each row.
_MOST_COLUMNS_BESIDE_A_SPECTRUM = 50
_MOST_OTHER_ROWS = 20_000
_ROWS_TO_JUDGE_BY = 100


def read_csv(path: Path, wanted: Wanted) -> Soundings:
    """The soundings in a file. Its layout is the one in which the channels are found."""
    if wanted.channels is None:
        return _unlabelled(CsvFile(path, wanted.inputs), wanted)
    file, channels = CsvFile(path, wanted.channels), Names(wanted.channels)
    if wanted.measurement is not None or channels.count_in(file.columns) < len(channels):
        plain = CsvFile(path, [wanted.dimension, *wanted.inputs, *filter(None, [wanted.measurement])])
        if not channels.count_in(plain.columns) and (spectrum := _labelled_spectrum(plain, wanted)):
            return spectrum
    if wanted.measurement is not None:
        raise InputError(f"--measurement names a column with one spectrum, but no column of {path} lists the channels.")
    return _by_rows(file, file.require(wanted.channels.tolist()), wanted)


def _by_rows(file: CsvFile, channels: list[int], wanted: Wanted, notes: Sequence[str] = ()) -> Soundings:
    others = sorted(set(range(len(file.columns))) - set(channels))
    found = wanted.inputs_among([file.columns[j] for j in others], file.path)
    cells = file.read(channels, others)
    _require_finite(file, cells.numbers, cells.lines, channels)
    inputs = {name: _input(file, cells.text[:, at], cells.lines, others[at]) for name, at in found.items()}
    gaps = [_gaps(file, inputs[name], cells.lines, others[at]) for name, at in found.items()]
    carried: dict[str, Any] = dict(inputs)
    for at, j in enumerate(others):
        if at not in found.values() and (file.columns[j] or cells.text[:, at].any()):
            name = file.columns[j] or f"column {j + 1}"
            carried[f"{name} {j + 1}" if name in carried else name] = file.typed(cells.text[:, at])
    return wanted.soundings(
        xr.DataArray(cells.numbers, dims=(SOUNDING, wanted.dimension)),
        {name: xr.DataArray(values, dims=SOUNDING) for name, values in inputs.items()},
        xr.Dataset({_not_sounding(name): (SOUNDING, values) for name, values in carried.items()}),
        lines=cells.lines,
        notes=[*notes, *filter(None, gaps)],
    )


def _not_sounding(name: str) -> str:
    """A variable with the name of its dimension would become the index, which must not repeat."""
    return f"data_{name}" if name == SOUNDING else name


def _spectrum_cells(file: CsvFile, wanted: Wanted, channels: int) -> Cells | None:
    """All the cells as text, unless the file is too wide or too long to be taken for one spectrum."""
    everything = range(len(file.columns))
    if wanted.measurement is not None or file.find([wanted.dimension]) != [None]:
        return file.read(text=everything)
    if len(everything) > _MOST_COLUMNS_BESIDE_A_SPECTRUM:
        return None
    cells = file.read(text=everything, most=channels + _MOST_OTHER_ROWS + 1)
    return cells if len(cells.lines) <= channels + _MOST_OTHER_ROWS else None


def _labelled_spectrum(file: CsvFile, wanted: Wanted) -> Soundings | None:
    assert wanted.channels is not None
    channels = Names(wanted.channels)
    if (cells := _spectrum_cells(file, wanted, len(channels))) is None:
        return None
    (named,) = file.find([wanted.dimension])
    matches = {
        j: channels.matches(cells.text[:, j].tolist()) for j in (range(len(file.columns)) if named is None else [named])
    }
    label = max(matches, key=lambda j: sum(map(bool, matches[j])))
    if named is not None or 2 * sum(map(bool, matches[label])) > len(channels):
        rows = wanted.order_of(matches[label], f"{file.path}, column {file.heading(label)},")
        return _spectrum(file, cells, rows, wanted, label)
    filled = [j for j in range(len(file.columns)) if cells.text[:, j].any()]
    if len(filled) == 1 and len(cells.lines) == len(channels):
        return _spectrum(file, cells, list(range(len(channels))), wanted)
    return None


def _spectrum(file: CsvFile, cells: Cells, rows: list[int], wanted: Wanted, label: int | None = None) -> Soundings:
    """One sounding from these rows, with the channels' labels in the column `label`."""
    text, lines = cells.text[rows], cells.lines[rows]
    found = wanted.inputs_among(file.columns, file.path)
    others = [j for j in range(len(file.columns)) if j != label and j not in found.values() and text[:, j].any()]
    numeric = [j for j in others if file.is_numeric(text[:, j])]
    if label is None:
        numeric = [j for j in numeric if wanted.measurement or not _is_axis(file, text[:, j], j)] or numeric
    if not numeric:
        raise InputError(f"{file.path} has no column of numbers to be the measurement. {file.contents}")
    column = numeric[wanted.measurement_among([file.columns[j] or str(j + 1) for j in numeric], file.path, "column")]
    y = file.numbers(text[:, column], lines, column)
    _require_finite(file, y[:, None], lines, [column])

    inputs = {}
    for name, j in found.items():
        values, same = _input(file, text[:, j], lines, j), _same_throughout(text[:, j])
        inputs[name] = xr.DataArray(values, dims=wanted.dimension) if same is None else xr.DataArray(values[same])
    carried = {name: (SOUNDING, values.values[None]) for name, values in inputs.items() if not values.ndim}
    for j in others:
        if j != column and file.columns[j] and (same := _same_throughout(text[:, j])) is not None:
            carried[_not_sounding(file.columns[j])] = (SOUNDING, file.typed(text[[same], j]))
    notes = [f"One spectrum is read down column {file.heading(column)}{', in order' if label is None else ''}."]
    if unused := len(cells.lines) - len(rows):
        notes.append(f"Left out: {counted(unused, 'row')} for channels that the problem does not have.")
    return wanted.soundings(xr.DataArray(y, dims=wanted.dimension), inputs, xr.Dataset(carried), notes=notes)


def _unlabelled(file: CsvFile, wanted: Wanted) -> Soundings:
    """With no labels to go by, the numbers must fit the channels in just one way."""
    everything = range(len(file.columns))
    found, head = wanted.inputs_among(file.columns, file.path), file.read(text=everything, most=_ROWS_TO_JUDGE_BY)
    first = {name: _input(file, head.text[:, j], head.lines, j)[0] for name, j in found.items()}
    free = [j for j in everything if j not in found.values()]
    size = wanted.count_channels_or_none(first)
    across = None if wanted.measurement or size is None else _channel_columns(file, head, free, size)

    # With one channel a row, a model that works element by element would fit the whole column just as well.
    if not across or (size == 1 and found and wanted.problem.noise.size is None):
        down = _rows_as_channels(file, wanted, found, first, size)
        if down and not across:
            return _spectrum(file, down, list(range(len(down.lines))), wanted)
        if down and across and len(down.lines) > 1:
            raise InputError(
                f"{file.path} could hold a sounding in each row, or one spectrum down a column. For one spectrum, add "
                f"--measurement {file.heading(across[0])}. For rows: {LABEL_THE_NOISE}"
            )
    if not across:
        channels = counted(size or wanted.count_channels(first), "channel")
        raise InputError(
            f"Cannot tell which cells of {file.path} are the {channels}. {LABEL_THE_NOISE} {file.contents}"
        )
    note = f"The noise has no labels, so the channels are taken to be columns {listed([*map(file.heading, across)])}."
    soundings = _by_rows(file, across, wanted, [note])
    if not any(file.columns) and _starts_with_labels(soundings.y.values[:_ROWS_TO_JUDGE_BY]):
        raise InputError(f"{file.path}, line {head.lines[0]}: this could be a header or a sounding. {LABEL_THE_NOISE}")
    return soundings


def _rows_as_channels(
    file: CsvFile, wanted: Wanted, found: dict[str, int], first: dict[str, Any], size: int | None
) -> Cells | None:
    """The rows, if the model gives a channel for each. `size` is what it gives with the `first` row's inputs."""
    cells = _spectrum_cells(file, wanted, size or 1)
    if cells is None:
        return None
    varying = {name: j for name, j in found.items() if _same_throughout(cells.text[:, j]) is None}
    vectors = {name: _input(file, cells.text[:, j], cells.lines, j) for name, j in varying.items()}
    return cells if len(cells.lines) == (wanted.count_channels_or_none(first | vectors) if vectors else size) else None


def _starts_with_labels(y: Array) -> bool:
    """Whether the first row rises or falls throughout as wavelengths do, and is nothing like the others."""
    if min(y.shape) < 2 or abs(np.sign(np.diff(y[0])).sum()) < y.shape[1] - 1:
        return False
    low, high = np.fmin.reduce(y[1:]), np.fmax.reduce(y[1:])
    distance = np.abs(y[0] - (low + high) / 2)
    return bool(np.mean((distance > 5 * (high - low)) & (distance > 0.5 * np.abs(y[0]))) > 0.5)


def _channel_columns(file: CsvFile, head: Cells, free: list[int], size: int) -> list[int] | None:
    """A numbered series such as y1, y2, y3 if there is one of the right size, or else all the columns of numbers."""
    series = defaultdict(list)
    for j in free:
        if parts := re.fullmatch(r"(\D*)(\d{1,9})\]?", file.columns[j]):
            series[parts[1].lower()].append((int(parts[2]), j))
    fitting = [[j for _, j in sorted(members)] for members in series.values() if len(members) == size > 1]
    if len(fitting) == 1:
        return fitting[0]
    if size == 1 and len(usual := usually_the_measurement([file.columns[j] for j in free])) == 1:
        return [free[usual[0]]]
    # A column that counts the rows could otherwise stand in for a channel that the file lacks.
    numeric = [j for j in free if file.is_numeric(head.text[:, j]) and not _is_row_count(head.text[:, j])]
    return numeric if len(numeric) == size else None


def _is_axis(file: CsvFile, text: Array, column: int) -> bool:
    """Whether a column counts or steps evenly, and is not named as a measurement."""
    steps = np.diff(np.array([number_in(cell) for cell in text], float))
    even = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return bool(even or _is_row_count(text)) and not usually_the_measurement([file.columns[column]])


def _is_row_count(text: Array) -> bool:
    return len(text) > 1 and any(text.tolist() == [str(i + start) for i in range(len(text))] for start in (0, 1))


def _same_throughout(text: Array) -> int | None:
    """A row that has the column's only value, if it has only one."""
    rows = np.flatnonzero(text != "")
    return int(rows[0]) if len(set(text[rows])) == 1 else None


def _input(file: CsvFile, text: Array, lines: Array, column: int) -> Array:
    """Numbers if the column is mostly numbers, which then must all be, and otherwise text."""
    if not text.any():
        raise InputError(f"{file.path}, column {file.heading(column)}, is an input of the model, but it is empty.")
    if not file.is_numeric(text):
        return text.astype(str)
    values, typed = file.numbers(text, lines, column), file.typed(text)
    return typed if typed.dtype.kind == "i" else values


def _gaps(file: CsvFile, values: Array, lines: Array, column: int) -> str | None:
    gaps = lines[~np.isfinite(values)] if values.dtype.kind == "f" else lines[:0]
    return (
        f"The input {file.heading(column)} has no finite value on line {listed(gaps.tolist())}." if gaps.size else None
    )


def _require_finite(file: CsvFile, values: Array, lines: Array, columns: Sequence[int]) -> None:
    for i, j in np.argwhere(np.isinf(values))[:1].tolist():
        raise InputError(f"{file.where(lines[i], columns[j])}: the value is infinite. Leave a missing channel empty.")
