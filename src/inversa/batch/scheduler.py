"""Which soundings to hand out next, and how many at a time."""

from collections import deque
from math import ceil
from typing import NamedTuple

import numpy as np

from ..arrays import Array

# A task should be long beside the millisecond that it takes to send, and short beside a user's patience.
TASK_SECONDS, _LEAST_SECONDS = 0.25, 0.02
# A group is at most this many times as large as one that was timed, or this large while none has been.
_MOST_GROWTH, _MOST_UNTIMED = 16, 32
# A group that was lost is tried again in this many parts, so two rounds find one sounding among thousands.
_MOST_PARTS = 64
# Scattered soundings are read with all that lie between them, which may be this many times the largest group.
_MOST_SPAN = 8


class SoundingGroup(NamedTuple):
    """Soundings that are handed out together.

    Attributes:
        rows: Their numbers, in rising order.
        lost: Whether it is one sounding that has been lost with a worker before.
    """

    rows: Array
    lost: bool = False


class Scheduler:
    """The soundings that are still to be handed out.

    Args:
        rows: Their numbers, in rising order.
        step: How many are solved together. A larger group is a multiple of it.
        most: The largest group.
        least: The smallest group, which is the size of all until one has been timed.
    """

    def __init__(self, rows: Array, step: int, most: int, least: int = 1) -> None:
        self._rows, self._step, self._most = rows, step, max(most, step)
        self._least = self._size = self._largest_timed = least
        # Soundings a second in the latest task, or 0 before any was timed. Short tasks understate it.
        self._rate, self._is_full_size = 0.0, False
        self._first: deque[SoundingGroup] = deque()
        self._last: deque[SoundingGroup] = deque()

    def __bool__(self) -> bool:
        return bool(len(self._rows) or self._first or self._last)

    def take(self, workers: int) -> SoundingGroup:
        """The next group. The last ones are smaller, so that all workers end together."""
        if self._first or not len(self._rows):
            return (self._first or self._last).popleft()
        share = len(self._rows) // (2 * workers) if workers > 1 else len(self._rows)
        size = min(self._size, max(share, int(self._rate * _LEAST_SECONDS), self._least))
        # A short remainder would take nearly as long as a whole step, so the last few groups are made equal.
        rows = self._rows[: size // self._step * self._step or ceil(len(self._rows) / ceil(len(self._rows) / size))]
        rows = rows[: rows.searchsorted(rows[0] + _MOST_SPAN * self._most)]
        self._rows = self._rows[len(rows) :]
        return SoundingGroup(rows)

    def learn(self, count: int, worked: int, seconds: float) -> None:
        """Size the coming groups by one of `count` that is done. Only those that `worked` say anything of the cost."""
        if worked:
            self._rate, self._largest_timed = worked / max(seconds, 1e-6), max(self._largest_timed, count)
            # Soundings that are only worth sending together are a fair sample of a whole step.
            most = max(_MOST_GROWTH * self._largest_timed, self._step if self._least > 1 else 0)
            size = min(self._rate * TASK_SECONDS, most)
            self._size = int(np.clip(size, self._least, self._most))
            self._is_full_size = seconds > TASK_SECONDS / 4 or 2 * count > self._most
        elif not self._rate and seconds < _LEAST_SECONDS:
            self._size = max(min(2 * self._size, _MOST_UNTIMED, self._most), self._size)

    def worth_queueing(self, seconds: float) -> float:
        """The soundings that take so long. None while groups still grow, or once less than half of that is left."""
        count = self._rate * seconds
        return count if self._is_full_size and len(self._rows) > count / 2 else 0.0

    def bring_forward(self, count: int) -> list[int]:
        """Have some soundings from all over the batch go next, each alone, and return their numbers."""
        places = spread(np.arange(len(self._rows)), count)
        chosen, self._rows = self._rows[places], np.delete(self._rows, places)
        self._first.extend(map(SoundingGroup, chosen[:, None]))
        return chosen.tolist()

    def retry(self, group: SoundingGroup) -> None:
        """Have a group that was lost or stopped go next, in parts."""
        if len(group.rows) == 1:
            self._first.append(group._replace(lost=True))
        else:
            self._first.extend(map(SoundingGroup, np.array_split(group.rows, min(len(group.rows), _MOST_PARTS))))

    def put_off(self, group: SoundingGroup) -> None:
        """Have a group go after all others."""
        self._last.append(group)


def spread(rows: Array, count: int) -> Array:
    """Up to `count` of the rows, the first and last among them, at steps that no pattern in the data shares."""
    if len(rows) <= count:
        return rows
    places = np.append(np.arange(count - 1) * (5**0.5 - 1) / 2 % 1, 1.0)
    return rows[np.unique(np.round(places * (len(rows) - 1)).astype(int))]
