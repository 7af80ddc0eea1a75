"""Numbers as they are written in a table: with a decimal point or comma, in groups of thousands, or not at all."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ..arrays import Array
from ..data import number_in
from .rows import BETWEEN

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "--"})
_MISSING_CELL = re.compile(rf"{BETWEEN} *(?:{'|'.join(sorted(_MISSING))}) *(?={BETWEEN})", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}
#: A number such as 1,234 or 1.234, whose mark could be the decimal one or stand between thousands.
_DOUBTFUL = r"[-+−]?[1-9]\d{{0,2}}[{}]\d{{3}}"
_DECIMAL = r"(?m)^ *(?! |" + _DOUBTFUL + r" *$)[-+−]?(\d+([{}\s'’]\d{{3}})*)?[{}]\d+([eE][-+]?\d+)? *$"
_GROUPING = r"(?m)^ *[-+−]?[1-9]\d{{0,2}}[{}]\d{{3}}([{}]\d*|([{}]\d{{3}})+([{}]\d*)?) *$"


class NumeralError(ValueError):
    """A cell cannot be read."""

    def __init__(self, row: int, column: int, text: str, fault: str) -> None:
        super().__init__(f"{text[:40]!r} {fault}")
        self.row, self.column = row, column


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no value."""
    return cell.strip().lower() in _MISSING


def doubtful_marks(text: str, separator: str) -> dict[str, str | None]:
    """How to read the mark in 1,234 and in 1.234, judged by a table's cells, which `text` has one to a line.

    Each mark maps to "." if it is decimal, to "" if it separates thousands, and to None if the cells do not show.
    """
    if "," not in text:
        return {".": ".", ",": None}
    decimal = {mark: re.search(_DECIMAL.format(mark, other, mark), text) for mark, other in _OTHER.items()}
    grouping = {mark: re.search(_GROUPING.format(mark, other, mark, other), text) for mark, other in _OTHER.items()}
    # Spreadsheets separate with semicolons because the comma is their decimal mark.
    usual = "," if separator == ";" and re.search(f"(?m)^{_DOUBTFUL.format(',')}$", text) else "."
    return {
        mark: "." if decimal[mark] else "" if grouping[mark] else "." if mark == usual and not decimal[other] else None
        for mark, other in _OTHER.items()
    }


def to_numbers(rows: list[str], columns: Sequence[int], marks: dict[str, str | None]) -> Array:
    """The values in some columns of rows, with NaN where one is missing. `marks` are from `doubtful_marks`."""
    text = BETWEEN + f"{BETWEEN}\n{BETWEEN}".join(rows) + BETWEEN
    if marks["."] == "." or not re.search(rf"{BETWEEN} *{_DOUBTFUL.format('.')} *{BETWEEN}", text):
        text = text.replace(",", ".") if marks[","] == "." else text
        # NumPy's parser reads plain numbers, and then those with missing ones among them.
        for spelled in (str, partial(_MISSING_CELL.sub, f"{BETWEEN}nan")):
            with suppress(ValueError):
                lines, places = spelled(text).split("\n"), [column + 1 for column in columns]
                if len(lines) == len(rows):
                    return np.loadtxt(lines, comments=None, delimiter=BETWEEN, usecols=places, ndmin=2)
    cells = [row.split(BETWEEN) for row in rows]
    return np.array([[_number(i, j, row[j].strip(), marks) for j in columns] for i, row in enumerate(cells)], float)


def _number(row: int, column: int, text: str, marks: dict[str, str | None]) -> float:
    plain = text
    if re.fullmatch(_DOUBTFUL.format(".,"), text):
        if (mark := marks[text[-4]]) is None:
            name = "comma" if text[-4] == "," else "point"
            fault = f"may have a decimal {name} or a {name} between thousands. Use one decimal mark, and no other."
            raise NumeralError(row, column, text, fault)
        plain = text[:-4] + mark + text[-3:]
    if (value := number_in(plain)) is not None:
        return value
    if is_missing(text) or text.lower().lstrip("+-") in ("inf", "infinity"):
        return np.nan if is_missing(text) else float(text)
    raise NumeralError(row, column, text, "is not a number. Leave the cell empty if there is no value.")
