"""Reads the columns of a CSV file, a part at a time so that its text is never all in memory."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from ..arrays import Array
from ..display import counted, listed
from ..errors import InputError
from ..limits import require_memory
from .header import Row, find_header, split
from .names import Names
from .numerals import NumeralError, Numerals, is_missing, number_in

_HEAD_LINES = 200
_LONGEST_LINE = 2**25
_CELLS_AT_ONCE = 200_000


class Cells(NamedTuple):
    """The data rows of a file: `numbers` (k, j) with NaN where empty, `text` (k, i), and the line (k,) of each row."""

    numbers: Array
    text: Array
    lines: Array


class CsvFile:
    """A table in a UTF-8 file, with any usual separator and decimal mark, and maybe a title, units and empty rows.

    Args:
        path: The file. Only its first lines are read until `read` is called.
        expected: Names that its header may hold, which help to tell that from other rows.

    Attributes:
        columns: The headings. They are all blank if the file has no header.
    """

    def __init__(self, path: str | Path, expected: Iterable[Any] = ()) -> None:
        self.path = Path(path)
        with self._opened() as stream:
            header = find_header(list(islice(self._lines(stream, _LONGEST_LINE // 8), _HEAD_LINES)), Names(expected))
        if header is None:
            raise InputError(f"{self.path} is empty.")
        self._separator, self.columns, self._above = header
        self._numerals = Numerals(self._separator)

    def find(self, names: Iterable[Any]) -> list[int | None]:
        """The column of each name, or None."""
        wanted = Names(names)
        found = wanted.matches(self.columns)
        for name, columns in zip(wanted.texts, found, strict=True):
            if len(columns) > 1:
                raise InputError(
                    f"{self.path} has {name!r} more than once, in columns {listed([j + 1 for j in columns])}. Keep one."
                )
        return [columns[0] if columns else None for columns in found]

    def require(self, names: Sequence[Any]) -> list[int]:
        """The column of each name."""
        found = self.find(names)
        if lacking := [repr(str(name)) for name, column in zip(names, found, strict=True) if column is None]:
            raise InputError(f"{self.path} has no column for {listed(lacking)}. {self.contents}")
        return [column for column in found if column is not None]

    @property
    def contents(self) -> str:
        """A sentence that lists the columns."""
        names = [repr(name[:40]) for name in self.columns if name]
        return f"Its columns are {listed(names, 12)}." if names else "It has no header."

    def heading(self, column: int) -> str:
        """A column's heading, or its number if it has none, for a message."""
        return repr(self.columns[column]) if self.columns[column] else str(column + 1)

    def where(self, line: int, column: int) -> str:
        """A cell's place, for a message."""
        return f"{self.path}, line {line}, column {self.heading(column)}"

    def read(self, numbers: Sequence[int] = (), text: Sequence[int] = (), *, most: int | None = None) -> Cells:
        """These columns of every data row, or of the first `most`. A last row that totals the others is left out."""
        parts, count = [], 0
        with self._opened() as stream:
            rows = islice(self._rows(stream), most)
            while part := list(islice(rows, _CELLS_AT_ONCE // len(self.columns) + 1)):
                count, last, lines = count + len(part), part[-1], np.array([row.line for row in part])
                require_memory(count * (len(numbers) + len(text)), f"The rest of {self.path}", "Save it as netCDF.")
                values = self._convert([row.cells[j] for row in part for j in numbers], lines, numbers)
                parts.append(
                    Cells(values, np.array([[row.cells[j].strip() for j in text] for row in part], object), lines)
                )
        if not parts:
            raise InputError(f"{self.path} has no rows of data. {self.contents}")
        cells = Cells(*map(np.concatenate, zip(*parts, strict=True)))
        return Cells(*(each[:-1] for each in cells)) if _is_total(last, cells.numbers) else cells

    def numbers(self, text: Array, lines: Array, column: int) -> Array:
        """The numbers in a column that was read as text."""
        return self._convert(text.tolist(), lines, [column])[:, 0]

    def is_numeric(self, text: Array) -> bool:
        """Whether at least half of the values in a column that was read as text are numbers, judged by the first."""
        values = [number_in(cell) for cell in islice(filterfalse(is_missing, text), 1000)]
        return bool(values) and 2 * values.count(None) <= len(values)

    def typed(self, text: Array) -> Array:
        """A column that was read as text, as numbers if none of it would be lost. Codes such as 007 stay text."""
        return self._numerals.typed(text)

    def _convert(self, cells: list[str], lines: Array, columns: Sequence[int]) -> Array:
        try:
            return self._numerals.convert(cells).reshape(len(lines), len(columns))
        except NumeralError as error:
            i, j = divmod(error.index, len(columns))
            raise InputError(f"{self.where(lines[i], columns[j])}: {cells[error.index][:40]!r} {error}") from None

    def _rows(self, stream: TextIO) -> Iterator[Row]:
        width = len(self.columns)
        named = max((j + 1 for j, name in enumerate(self.columns) if name), default=1)
        # The line after the last shows a quotation that is never closed, which would swallow the rows below it.
        end = "\0"
        for row in split(chain(self._lines(stream), [end]), self._separator):
            count = len(row.cells)
            if row.cells[-1].endswith("\n" + end) or row.cells[-1].endswith("\r" + end):
                line = row.line - len(row.cells[-1].splitlines()) + 1
                raise InputError(f'{self.path}, line {line}: a quotation mark (") is opened and never closed.')
            if row.line <= self._above or row.cells == [end] or (row.is_comment and (count < width or row.filled == 1)):
                continue
            if count < (named if any(self.columns) else width) or "".join(row.cells[width:]).strip():
                raise InputError(
                    f"{self.path}, line {row.line}: there are {counted(count, 'cell')} where the table has {width}. "
                    "Give every row a cell in each column, and put quotation marks around one that holds the separator."
                )
            row.cells.extend([""] * (width - count))
            yield row

    def _lines(self, stream: TextIO, characters: float = np.inf) -> Iterator[str]:
        while characters > 0 and (line := stream.readline(_LONGEST_LINE)):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{self.path} has a line of over {_LONGEST_LINE:,} characters. Save it as netCDF.")
            characters -= len(line)
            yield line

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as stream:
                yield stream
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f'{self.path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
        except csv.Error as error:
            raise InputError(f"Cannot read {self.path} as CSV: {error}. Is a quotation mark left open?") from None


def _is_total(row: Row, numbers: Array) -> bool:
    if len(numbers) < 2 or not any(cell.strip(" :").lower() in ("total", "totals", "sum") for cell in row.cells):
        return False
    given = ~np.isnan(numbers[-1])
    return bool(np.allclose(np.nansum(numbers[:-1], axis=0)[given], numbers[-1, given], rtol=1e-3, atol=0))


def read_columns(path: str | Path, names: Sequence[str]) -> pd.DataFrame:
    """These columns of a CSV file as numbers, with NaN where a cell is empty. The index is the line in the file."""
    file = CsvFile(path, names)
    cells = file.read(file.require(names))
    return pd.DataFrame(cells.numbers, pd.Index(cells.lines, name="line"), list(names))
