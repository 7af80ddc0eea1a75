"""Finds the header among a sheet's first rows, below its titles and comments and above its units."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from statistics import median_high
from typing import Any

from ..data import matches, number_in, split_heading
from .numerals import is_missing
from .rows import Row

_UNITS_OF_TEXT = re.compile(r"-*|utc|[(\[].*[)\]]", re.IGNORECASE)


def find_header(rows: list[Row], expected: Iterable[Sequence[Any]]) -> tuple[list[str], int]:
    """The headings, which are blank if there are none, and the first row of data.

    The header has most of one set of `expected` names, or else it is the first row that is as full as the data.
    """
    at = next((at for names in expected if (at := row_with(rows, names)) is not None), None)
    if at is None:
        data = [row for row in rows if not row.is_comment]
        usual = median_high([row.filled for row in data if row.has_number] or [max(row.filled for row in data)])
        at = rows.index(next(row for row in data if row.filled >= usual))
        width, cells = len(rows[at].cells), [*filter(None, rows[at].cells)]
        # pandas heads unnamed columns 0, 1, 2, and numpy.savetxt writes its header as a comment.
        if _is_numeric(rows[at]) and (width == 1 or cells != [*map(str, range(len(cells)))]):
            if not (at and rows[at - 1].is_comment and len(rows[at - 1].cells) == width):
                first = next(i for i, row in enumerate(rows) if _is_numeric(row) and len(row.cells) == width)
                return [""] * width, first
            at -= 1
    headings = _headings(rows[at])
    data_row = next((row for row in rows[at + 1 :] if row.has_number and not row.is_comment), None)
    while data_row and _is_units(rows[at + 1], data_row):
        at += 1
        if not rows[at].is_comment or len(rows[at].cells) == len(headings):
            cells = zip_longest(headings, _headings(rows[at]), data_row.cells, fillvalue="")  # type: ignore[assignment]
            headings = [_with_units(*each) for each in cells][: len(headings)]
    return headings, at + 1


def row_with(rows: list[Row], names: Sequence[Any]) -> int | None:
    """The first row that has most of the names, if one has over half."""
    best, most = None, len(names) // 2
    for at, row in enumerate(rows):
        count = sum(map(bool, matches(_headings(row), names))) if most < min(len(row.cells), len(names)) else 0
        # Data may hold some of the numbers that label the channels.
        if count > most and (count == len(names) or at == 0 or not _is_numeric(row)):
            best, most = at, count
    return best


def _headings(row: Row) -> list[str]:
    return [row.cells[0].lstrip("# ").strip(), *map(str.strip, row.cells[1:])]


def _is_numeric(row: Row) -> bool:
    return all(is_missing(cell) or number_in(cell) is not None for cell in row.cells)


def _is_units(row: Row, data: Row) -> bool:
    """Whether a row holds units: it has words above the columns of numbers, and no name above those of text."""
    pairs = list(zip(row.cells, data.cells, strict=False))
    over_text = [cell.strip() for cell, below in pairs if number_in(below) is None and not is_missing(below)]
    worded = any(not is_missing(cell) and number_in(below) is not None for cell, below in pairs)
    return worded and not row.has_number and all(map(_UNITS_OF_TEXT.fullmatch, over_text))


def _with_units(heading: str, units: str, value: str) -> str:
    units = (units[1:-1] if units[:1] + units[-1:] in ("()", "[]") else units).strip(" -")
    fits = heading and units and number_in(value) is not None and not split_heading(heading)[1]
    return f"{heading} [{units}]" if fits else heading
