"""Numbers such as -999 that stand for no value, though the file does not say so."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from ...arrays import Array
from ...data import Labelled
from ...errors import InputError

_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01, 0.001)]
_OTHERS = [888, 8888, 777, 7777, 32767, 32768, 65535, 2**31 - 1, 2**31, 2.0**100, 1e20, 1e30, 1e31, 1e35, 1e36, 1e38]
# 99, 99.9 and 888 are everyday values unless they are negative.
_USUAL = np.array([sign * n for n in (*_NINES, *_OTHERS) for sign in (-1, 1) if sign < 0 or n >= 999])
_SINGLE_PRECISION = 1.2e-7
_VALUES_AT_ONCE = 2**22


def without_sentinels(
    given: Labelled,
    declared: Sequence[float | None],
    where: Callable[[dict[Any, int]], str],
    *,
    by_column: bool = False,
    finite: bool = False,
) -> Labelled:
    """The values with NaN for each `declared` number.

    Args:
        given: A measurement or an input.
        declared: The numbers that the user has named. With None among them, no others are looked for.
        where: Names the place of a value, from its index by dimension.
        by_column: Whether values are compared only with those in the same place along the last axis.
        finite: Whether to refuse infinity too.

    Raises:
        InputError: A usual sentinel lies far from the other values of its column.
    """

    def place(flat: int) -> str:
        return where(
            {axis.name: int(i) for axis, i in zip(given.axes, np.unravel_index(flat, given.shape), strict=True)}
        )

    if given.kind not in "fiu":
        return given
    if (numbers := np.array([number for number in declared if number is not None])).size:
        fetch = given.fetch
        given = given._replace(fetch=lambda box: _blanked(fetch(box), numbers))
    if finite and (infinite := np.isinf(given.read())).any():
        raise InputError(f"{place(int(infinite.argmax()))}: the value is infinite. Leave a missing channel empty.")
    if None not in declared and (found := _far_sentinel(given, given.shape[-1] if by_column else 1)):
        flat, value = found
        raise InputError(
            f"{place(flat)}: {value:.7g} is far from the other values, and often stands for a missing one. If it "
            f"does, add --missing={value:.8g}. If it is a true value, add --missing=none."
        )
    return given


def _blanked(values: Array, numbers: Array) -> Array:
    marked = _is_among(values, numbers)
    return np.where(marked, np.nan, values) if marked.any() else values


def _is_among(values: Array, numbers: Array) -> Array:
    among = np.zeros(values.shape, bool)
    for number in numbers:
        among |= np.abs(values - number) <= _SINGLE_PRECISION * abs(number)
    return among


def _far_sentinel(given: Labelled, columns: int) -> tuple[int, float] | None:
    """The flat index and value of a usual sentinel that lies far from the rest of its column, if there is one."""
    # One that is far from the others is the least or the greatest of its column, so most files need only this pass.
    ends = _ends(given, columns, np.empty(0))
    suspects = np.unique(ends[_is_among(ends, _USUAL)])
    if not suspects.size:
        return None
    low, high = _ends(given, columns, suspects)
    # A column that has nothing else is compared with all the others.
    low, high = np.where(np.isnan(low), np.fmin.reduce(low), low), np.where(np.isnan(high), np.fmax.reduce(high), high)
    for suspect in suspects:
        distance = np.maximum(low - suspect, suspect - high)
        far = (distance > abs(suspect) / 2) & ((distance > 3 * (high - low)) | ((suspect < 0) & (low >= 0)))
        far |= np.isnan(low) & (suspect < 0 or suspect > 1000)
        for start, values in _parts(given, columns) if far.any() else ():
            if (marked := (values == suspect) & far).any():
                return start + int(marked.argmax()), float(suspect)
    return None


def _ends(given: Labelled, columns: int, without: Array) -> Array:
    """The least and the greatest value (2, columns)."""
    low = high = np.full(columns, np.nan)
    for _, values in _parts(given, columns):
        values = _blanked(values, without) if without.size else values
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
    return np.array([low, high])


def _parts(given: Labelled, columns: int) -> Iterator[tuple[int, Array]]:
    """Runs of rows, each with the flat index of its first value."""
    inner = prod(given.shape[1:])
    step = max(_VALUES_AT_ONCE // max(inner, 1), 1)
    for start in range(0, given.shape[0] if given.shape else 1, step) if all(given.shape) else ():
        values = given.read((slice(start, start + step),) if given.shape else ())
        yield start * inner, values.reshape(-1, columns).astype(float)
