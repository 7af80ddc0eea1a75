"""Lays a table out so that its main rows are all in view."""

from itertools import groupby

from ..display import Table
from .parts import SHORT

# A vector with more elements than this is folded away.
_LONGEST_OPEN = 12
_MOST_ROWS = 1000


def folded(table: Table) -> list[tuple[str, Table]]:
    """The table with its single numbers first, and then each long vector apart, with a title to unfold it by."""
    rows, last, vectors = [], [], []
    for name, run in groupby(table.rows, lambda row: row[0].partition("[")[0] if row[0].endswith("]") else None):
        members = list(run)
        if name and len(members) > _LONGEST_OPEN:
            vectors.append((f"{name}: {len(members):,} elements", Table(table.header, members).without_empty_columns()))
        elif name and len(members) > SHORT:
            last += members
        else:
            rows += members
    rows += last
    return [("", Table(table.header, rows).without_empty_columns())] * bool(rows) + vectors
