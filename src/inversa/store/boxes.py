"""Soundings are numbered in C order. This maps a run of those numbers onto arrays with several leading dimensions."""

from collections.abc import Iterator
from math import prod

Box = tuple[slice, ...]


def boxes(start: int, stop: int, shape: tuple[int, ...]) -> Iterator[Box]:
    """The few rectangular pieces of an array of this shape that hold its elements from start to stop, in order."""
    if len(shape) == 1:
        yield (slice(start, stop),)
        return
    inner = prod(shape[1:])
    while start < stop:
        row, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        count = whole * inner or min(stop - start, inner - offset)
        for box in boxes(offset, offset + min(count, inner), shape[1:]):
            yield (slice(row, row + max(whole, 1)), *box)
        start += count


def extent(box: Box) -> tuple[int, ...]:
    """The shape of a box."""
    return tuple(side.stop - side.start for side in box)
