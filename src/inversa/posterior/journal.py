"""A record of everything that the model was asked, from which a run can be continued.

A run is a fixed function of its seed and of the model's answers. To continue one is to repeat it from the start with
those answers at hand, which costs no calls, so the samplers need to save no state of their own.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from ..arrays import Array

# Beyond this many numbers for one question nothing more is kept, and a continued run repeats those calls.
_MOST_NUMBERS = 2**23

Entries = Mapping[str, tuple[Array, Array]]
"""For each kind of question, the fingerprints (k,) of the points in rising order, and the answers (k, …)."""


class Journal:
    """Remembers answers by the points that they belong to."""

    def __init__(self, past: Entries) -> None:
        self._past = past
        self._held = {question: answers.size for question, (_, answers) in past.items()}
        self._new: defaultdict[str, list[tuple[Array, Array]]] = defaultdict(list)

    def recall(self, question: str, points: Array, answer: Callable[[Array], Array]) -> Array:
        """The answers (k, …) for points (k, size). `answer` gets those points that the past does not hold."""
        keys = fingerprints(points)
        rows, known = self._find(question, keys)
        if known.all():
            return self._past[question][1][rows]
        fresh = answer(points[~known])
        self._held[question] = self._held.get(question, 0) + fresh.size
        if self._held[question] <= _MOST_NUMBERS:
            self._new[question].append((keys[~known], fresh.copy()))
        if not known.any():
            return fresh
        answers = self._past[question][1][rows]
        answers[~known] = fresh
        return answers

    def known(self, question: str, points: Array) -> Array:
        """Which of the points would cost nothing."""
        return self._find(question, fingerprints(points))[1]

    def entries(self) -> Entries:
        """The past and all that has been added to it."""
        entries = dict(self._past)
        for question, parts in self._new.items():
            parts = [entries[question], *parts] if question in entries else parts
            keys, answers = map(np.concatenate, zip(*parts, strict=True))
            order = keys.argsort()
            entries[question] = keys[order], answers[order]
        return entries

    def _find(self, question: str, keys: Array) -> tuple[Array, Array]:
        if question not in self._past:
            return np.zeros(len(keys), int), np.zeros(len(keys), bool)
        past = self._past[question][0]
        rows = np.searchsorted(past[:-1], keys)
        return rows, past[rows] == keys


def fingerprints(points: Array) -> Array:
    """A 64-bit hash of each row."""
    salts = np.arange(1, points.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.ascontiguousarray(points, float).view(np.uint64) + salts
    # The mixing function of SplitMix64, on all numbers at once.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return (bits ^ (bits >> 31)).sum(axis=1)
