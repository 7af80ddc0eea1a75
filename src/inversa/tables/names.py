"""Finds wanted names among the headings or labels in a file, however those were typed."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .numerals import number_in


def _loose(text: str) -> str:
    return re.sub(r"[\s_]+|(?<=[^\W\d])-", "", unicodedata.normalize("NFKC", text).casefold()).lstrip("#")


def _without_units(text: str) -> str:
    return re.sub(r"(?<=.)(\([^()]*\)|\[[^][]*\])$", "", _loose(text))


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

    def matches(self, headings: Sequence[str]) -> list[list[int]]:
        """For each name, the positions of the headings that match it best. No heading serves two names."""
        found: list[list[int]] = [[] for _ in self.texts]
        spellings: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
            (str.strip, str.strip),
            (_loose, _loose),
            (_loose, _without_units),
        ]
        for of_name, of_heading in spellings:
            lacking, spare = _unmatched(found, len(headings))
            if not (lacking and spare):
                return found
            owners: dict[str, int | None] = {}
            for i in lacking:
                key = of_name(self.texts[i])
                owners[key] = None if key in owners else i
            for j in spare:
                if (owner := owners.get(of_heading(headings[j]))) is not None:
                    found[owner].append(j)
        self._match_numbers(headings, found)
        return found

    def _match_numbers(self, headings: Sequence[str], found: list[list[int]]) -> None:
        lacking, spare = _unmatched(found, len(headings))
        wanted = np.array([number_in(text) for text in self.texts] if lacking and spare else [], float)
        order = np.argsort(wanted)[: np.count_nonzero(~np.isnan(wanted))]
        if not order.size:
            return
        values, given = wanted[order], np.array([number_in(_without_units(headings[j])) for j in spare], float)
        gaps = np.diff(values, prepend=-np.inf, append=np.inf)
        gap = np.minimum(gaps[:-1], gaps[1:])
        tolerance = np.minimum(0.01 * gap, 0.002 * np.abs(values) + 1e-9 * np.where(np.isinf(gap), 0, gap))
        nearest = np.searchsorted((values[:-1] + values[1:]) / 2, given)
        close, open_names = np.abs(given - values[nearest]) <= tolerance[nearest], set(lacking)
        for j, i in zip(np.array(spare)[close].tolist(), order[nearest[close]].tolist(), strict=True):
            if i in open_names:
                found[i].append(j)

    def count_in(self, headings: Sequence[str]) -> int:
        """How many of the names are there."""
        return sum(map(bool, self.matches(headings)))


def _unmatched(found: list[list[int]], headings: int) -> tuple[list[int], list[int]]:
    """The names that have no heading yet, and the headings that have no name."""
    taken = {j for positions in found for j in positions}
    return [i for i, positions in enumerate(found) if not positions], [j for j in range(headings) if j not in taken]
