"""Works out from a file's first lines how its cells are separated, and where its table begins."""

import csv
import re
from collections.abc import Iterable, Iterator
from statistics import median_high
from typing import NamedTuple

from .names import Names
from .numerals import is_missing, number_in, parse

_SEPARATORS = ";\t,| "
_UNITS_OF_TEXT = re.compile(r"\s*(-*|utc|[(\[].*[)\]])\s*", re.IGNORECASE)


class Row(NamedTuple):
    """The cells of a row, and the line of the file on which it ends."""

    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "```"))

    @property
    def has_number(self) -> bool:
        return any(number_in(cell) is not None for cell in self.cells)

    @property
    def is_numeric(self) -> bool:
        return all(
            is_missing(cell) or parse(cell, ".") is not None or number_in(cell) is not None for cell in self.cells
        )

    @property
    def is_count(self) -> bool:
        """Whether it is 0, 1, 2, ..., the header that pandas gives columns without names."""
        cells = self.cells if self.cells[0] else self.cells[1:]
        return len(cells) > 1 and cells == list(map(str, range(len(cells))))

    @property
    def filled(self) -> int:
        """The cells with something in them. The first counts anyway, since pandas leaves its heading blank."""
        return 1 + sum(bool(cell.strip()) for cell in self.cells[1:])


class Header(NamedTuple):
    """The headings, which are blank if the file has none, and the last line above the data."""

    separator: str
    columns: list[str]
    line: int


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return (Row(reader.line_num, cells) for cells in reader if "".join(cells).strip())


def find_header(lines: list[str], expected: Names) -> Header | None:
    """The header is the first row with most of the `expected` names, or else the first that is as full as the data."""
    separator = _separator(lines)
    rows = list(split(lines, separator))
    at = _named(rows, expected)
    if at is None:
        data = [row for row in rows if not row.is_comment]
        if not data:
            return None
        usual = median_high([row.filled for row in data if row.has_number] or [max(row.filled for row in data)])
        at = rows.index(next(row for row in data if row.filled >= usual))
        if rows[at].is_numeric and not rows[at].is_count:
            # numpy.savetxt writes its header as a comment.
            above = [cell for cell in rows[at - 1].cells if cell != "#"] if at and rows[at - 1].is_comment else []
            if len(above) != len(rows[at].cells):
                first = next(row for row in data if row.is_numeric and len(row.cells) == len(rows[at].cells))
                return Header(separator, [""] * len(first.cells), first.line - 1)
            at -= 1
    headings, last = [cell.strip() for cell in rows[at].cells], at
    if rows[at].is_comment:
        headings = (
            headings[1:] if headings[0] == "#" and separator == " " else [headings[0].lstrip("# "), *headings[1:]]
        )
    below = next((row for row in rows[at + 1 :] if row.has_number and not row.is_comment), None)
    while below and _is_units(rows[last + 1], below):
        last += 1
    return Header(separator, headings, rows[last].line)


def _separator(lines: list[str]) -> str:
    """The one that leaves the most digits in cells that are numbers."""

    def merit(separator: str) -> tuple[int, bool]:
        try:
            rows = [row.cells for row in split(lines, separator) if not row.is_comment]
        except csv.Error:
            return -1, False
        parted = [cells for cells in rows if len(cells) > 1]
        if separator == " " and 2 * len(parted) <= len(rows):
            return -1, False
        numerals = "".join(cell for cells in parted for cell in cells[:100] if number_in(cell) is not None)
        return sum(map(str.isdigit, numerals)), bool(parted)

    best = max(_SEPARATORS, key=merit)
    with_comma = [line.strip() for line in lines if "," in line]
    headed = any(line.strip()[:1].isalpha() for line in lines)
    one_column_of_decimal_commas = headed and all(re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", x) for x in with_comma)
    return ";" if best == "," and one_column_of_decimal_commas else best


def _named(rows: list[Row], expected: Names) -> int | None:
    best, most = None, len(expected) // 2
    for at, row in enumerate(rows):
        if most < min(len(row.cells), len(expected)) and (count := expected.count_in(row.cells)) > most:
            best, most = at, count
    return best


def _is_units(row: Row, data: Row) -> bool:
    """Whether a row has words over the numbers of the data, and nothing that would name a sounding over their text."""
    pairs = list(zip(row.cells, data.cells, strict=False))
    over_text = [cell for cell, below in pairs if number_in(below) is None and not is_missing(below)]
    worded = any(not is_missing(cell) and number_in(below) is not None for cell, below in pairs)
    return worded and not row.has_number and all(map(_UNITS_OF_TEXT.fullmatch, over_text))
