"""Numbers as they are written in a table: with a decimal point or comma, in groups of thousands, or not at all."""

import copy
import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..arrays import Array

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "--"})

_OTHER = {".": ",", ",": "."}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+([eE][-+]?\d{1,2})?|[eE][-+]\d{1,2})?", re.ASCII)
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other}\s'’]\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, other in _OTHER.items()
}


class NumeralError(ValueError):
    """The cell at `index` cannot be read. The message follows the cell's text in a sentence."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def parse(cell: str, decimal: str) -> float | None:
    """The number in a cell, if it is one with this decimal mark."""
    cell = cell.strip().replace("−", "-")
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if _OTHER[decimal] in cell or "_" in cell:
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _either(cell: str, decimal: str) -> float | None:
    value = parse(cell, decimal)
    return parse(cell, _OTHER[decimal]) if value is None else value


def number_in(cell: str) -> float | None:
    """The finite number in a cell whose decimal mark is not known. A lone point or comma is taken as that mark."""
    try:
        value = None if "_" in cell else float(cell)
    except ValueError:
        value = _either(cell, "." if "." in cell else ",")
    return value if value is not None and math.isfinite(value) else None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no value."""
    return cell.strip().lower() in MISSING


class Numerals:
    """Converts the cells of one file. The first that show its decimal mark settle how to read one such as 1,234."""

    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._decimal: str | None = None
        self._grouped = False

    def convert(self, cells: Sequence[str]) -> Array:
        """The values, with NaN where a cell is missing."""
        text = "".join(cells)
        self._decimal = self._decimal or self._settle(cells, text)
        decimal = self._decimal or "."
        if _OTHER[decimal] in text:
            self._require_grouping(cells, decimal)
        elif "_" not in text:
            try:
                plain = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
                return np.array([cell or "nan" for cell in plain] if "" in plain else plain, float)
            except ValueError:
                pass
        values = [math.nan if is_missing(cell) else _either(cell, decimal) for cell in cells]
        if None in values:
            raise NumeralError(values.index(None), "is not a number. Leave the cell empty if there is no value.")
        return np.array(values, float)

    def typed(self, cells: Array) -> Array:
        """Integers or floats if the cells are plainly such, and otherwise the text as it is."""
        if all(map(_INTEGER.fullmatch, cells)):
            return cells.astype(np.int64)
        filled = [cell for cell in cells if not is_missing(cell)]
        if filled and all(map(_DECIMAL.fullmatch, filled)):
            # A copy, because text that only looks like numbers must not settle how the measurements are read.
            with suppress(NumeralError):
                return copy.copy(self).convert(cells.tolist())
        return cells

    def _settle(self, cells: Sequence[str], text: str) -> str | None:
        if "," not in text:
            return "." if "." in text else None
        marked = [i for i, cell in enumerate(cells) if "," in cell or "." in cell]
        for i in marked:
            marks = [decimal for decimal in ".," if parse(cells[i], decimal) is not None]
            if len(marks) == 1:
                return marks[0]
        doubtful = [i for i in marked if "," in cells[i] and parse(cells[i], ",") is not None]
        # Spreadsheets separate with semicolons because the comma is their decimal mark.
        if self._separator == ";" or not doubtful:
            return ","
        raise NumeralError(
            doubtful[0], "may have a decimal comma or a comma between thousands. Save the file with decimal points."
        )

    def _require_grouping(self, cells: Sequence[str], decimal: str) -> None:
        """Among decimal commas, 1.234 may be a slip of the hand. Only a cell such as 1.234,5 shows that it is not."""
        grouped = [i for i, cell in enumerate(cells) if _OTHER[decimal] in cell and parse(cell, decimal) is not None]
        self._grouped = self._grouped or any(parse(cells[i], _OTHER[decimal]) is None for i in grouped)
        if grouped and not self._grouped:
            raise NumeralError(
                grouped[0],
                f"may have a mark between thousands, or another decimal mark than the {decimal!r} of other cells. "
                "Use one decimal mark, and none between thousands.",
            )
