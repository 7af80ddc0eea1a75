"""Finds wanted names among the headings or labels in a file, however those were typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from .numerals import number_in

_SPACING = re.compile(r"[\s_]+|(?<=[^\W\d])-")
_UNITS = re.compile(r"(?<=.)(\([^()]*\)|\[[^][]*\])$")


def _loose(text: str) -> str:
    return _SPACING.sub("", unicodedata.normalize("NFKC", text).casefold()).lstrip("#")


def _without_units(text: str) -> str:
    return _UNITS.sub("", text) if text.endswith((")", "]")) else text


class Names:
    """Names or numbers to look for.

    A heading matches if it is the same text. Failing that, if it differs only in letter case, spaces and underscores,
    or by units in brackets at its end. Failing that, if it is the same number after rounding: within 0.2%, and within
    1% of the distance to the next wanted number.
    """

    def __init__(self, wanted: Iterable[Any]) -> None:
        self.texts = [str(name).strip() for name in wanted]

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def _loose_texts(self) -> list[str]:
        return list(map(_loose, self.texts))

    @cached_property
    def _values(self) -> Array:
        return np.array(list(map(number_in, self.texts)), float)

    def matches(self, headings: Sequence[str]) -> list[list[int]]:
        """For each name, the positions of the headings that match it best. No heading serves two names."""
        found: list[list[int]] = [[] for _ in self.texts]
        spare = _match_texts(self.texts, dict(enumerate(map(str.strip, headings))), found)
        if all(found) or not spare:
            return found
        if np.isnan(self._values).any():
            spare = _match_texts(self._loose_texts, {j: _loose(text) for j, text in spare.items()}, found)
            spare = _match_texts(self._loose_texts, {j: _without_units(text) for j, text in spare.items()}, found)
        self._match_numbers(spare, found)
        return found

    def _match_numbers(self, headings: dict[int, str], found: list[list[int]]) -> None:
        order = np.argsort(self._values)[: np.count_nonzero(~np.isnan(self._values))]
        if not (order.size and headings):
            return
        values = self._values[order]
        given = np.array([number_in(_without_units(text)) for text in headings.values()], float)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        gap = np.minimum(gaps[:-1], gaps[1:])
        tolerance = np.minimum(0.01 * gap, 0.002 * np.abs(values) + 1e-9 * np.where(np.isinf(gap), 0, gap))
        nearest = np.searchsorted((values[:-1] + values[1:]) / 2, given)
        lacking = np.array([not positions for positions in found])[order[nearest]]
        distance = np.abs(given - values[nearest])
        close = lacking & (distance <= tolerance[nearest])
        for j, i in zip(np.array(list(headings))[close].tolist(), order[nearest[close]].tolist(), strict=True):
            found[i].append(j)

    def count_in(self, headings: Sequence[str]) -> int:
        """How many of the names are there."""
        return sum(map(bool, self.matches(headings)))


def _match_texts(names: list[str], headings: dict[int, str], found: list[list[int]]) -> dict[int, str]:
    """Give each heading to the one name without a match that equals it, and return the other headings."""
    owners: dict[str, int | None] = {}
    for i, name in enumerate(names):
        if not found[i]:
            owners[name] = None if name in owners else i
    spare = {}
    for j, heading in headings.items():
        if (owner := owners.get(heading)) is None:
            spare[j] = heading
        else:
            found[owner].append(j)
    return spare
