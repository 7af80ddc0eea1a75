"""Summaries that print as plain text and show as HTML in a notebook."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from itertools import compress
from typing import NamedTuple

MOST_ROWS = 60


class Table(NamedTuple):
    """Rows of text under a header. The middle of a long table is left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def shown(self) -> list[Sequence[str]]:
        """The header and the rows to show."""
        header, rows = self.without_empty_columns()
        if len(rows) <= MOST_ROWS:
            return [header, *rows]
        gap = [f"… {len(rows) - MOST_ROWS} more", *[""] * (len(header) - 1)]
        return [header, *rows[: MOST_ROWS // 2], gap, *rows[-MOST_ROWS // 2 :]]

    def without_empty_columns(self) -> "Table":
        """A table without rows keeps its header."""
        used = [not self.rows or any(row[j] for row in self.rows) for j in range(len(self.header))]
        return Table(list(compress(self.header, used)), [list(compress(row, used)) for row in self.rows])

    def text(self) -> str:
        rows = self.shown()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

        header, *rows = self.shown()
        return (
            f"<table><thead>{line(header, 'th')}</thead><tbody>{''.join(line(r, 'td') for r in rows)}</tbody></table>"
        )


class Summary(NamedTuple):
    """A title, then paragraphs and tables."""

    title: str
    parts: Sequence[str | Table]

    def text(self) -> str:
        parts = [f"\n{p.text()}\n" if isinstance(p, Table) else textwrap.fill(p, 110) for p in self.parts]
        return "\n".join([self.title, *parts]).rstrip()

    def html(self) -> str:
        parts = [p.html() if isinstance(p, Table) else f"<p>{escape(p)}</p>" for p in self.parts]
        return f"<div><p><strong>{escape(self.title)}</strong></p>{''.join(parts)}</div>"


class Printable:
    """A result that shows its `summary` when printed."""

    def summary(self) -> Summary:
        """What is printed."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()


def rounded(value: float, sd: float, like: float | None = None) -> str:
    """A value to the second significant digit of its uncertainty, with an exponent if it (or `like`) needs one."""
    if not (math.isfinite(value) and 0 < sd < math.inf):
        return f"{value:.6g}"
    last = math.floor(math.log10(sd)) - 1
    if -5 < math.floor(math.log10(max(abs(value if like is None else like), sd))) < 7 and last > -11:
        return f"{value:z.{max(-last, 0)}f}"
    return f"{value:z.{min(math.floor(math.log10(max(abs(value), sd))) - last, 16)}e}"


def plus_minus(value: float, sd: float) -> str:
    """`3.080 ± 0.081`."""
    return f"{rounded(value, sd)} ± {rounded(sd, sd, value if math.isfinite(value) else None)}"


def span(lower: float, upper: float) -> str:
    """`2.9 to 3.2`. An end that is far nearer to zero than the other keeps two digits of its own."""
    half = (upper - lower) / 2
    digits = [min(half, abs(end)) if lower * upper > 0 else half for end in (lower, upper)]
    return f"{rounded(lower, digits[0])} to {rounded(upper, digits[1])}"


def times(ratio: float) -> str:
    """`1.9 times`, with the digits that tell it from 1."""
    return f"{rounded(ratio, min(abs(ratio - 1) * 4, ratio))} times"


def percent(share: float) -> str:
    """`4.4%`, with two significant digits for small shares."""
    return f"{share:.1%}" if share > 0.01 else f"{100 * share:.2g}%"


def label_texts(labels: Iterable[object]) -> list[str]:
    """The labels of channels as text."""
    return [f"{label:.8g}" if isinstance(label, float) else str(label) for label in labels]


def with_units(name: object, units: str | None) -> str:
    """`xco2 (ppm)`."""
    return f"{name} ({units})" if units else str(name)


def after_number(units: str | None) -> str:
    """Units as they follow a number, with their space."""
    return f" {units}" if units else ""


def listed(names: Sequence[object], most: int = 6, *, total: int = 0) -> str:
    """`a, b and c`, with a count in place of the names beyond `most`. They may be only the first of `total`."""
    words = [str(name) for name in names[:most]]
    if others := max(total, len(names)) - len(words):
        words.append(f"{others:,} more")
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    """`1 call`, `2,300 calls`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
