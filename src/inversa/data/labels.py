"""Matches the labels that values come with to those that a problem has, however they were typed or stored."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..display import listed
from ..errors import InputError
from .units import conversion, convertible

_SPACING = re.compile(r"[\s_]+|(?<=[^\W\d])-")
_BRACKETS = re.compile(r"(?<=\S)\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^][]*)\])$")
_THOUSANDS = re.compile(
    r"(?<=\d)[\s'’](?=\d{3})|\.(?=\d{3}.*,)|,(?=\d{3}.*\.)|,(?=\d{3},)|(?<=,\d{3}),|\.(?=\d{3}\.)|(?<=\.\d{3})\."
)
# A number matches a label within this share of it, and this share of the way to the next label.
_ROUNDING, _SHARE_OF_GAP = 0.002, 0.01
_SINGLE_PRECISION = 2e-7


class Axis(NamedTuple):
    """One dimension of an array.

    Attributes:
        labels: An array, or None.
        units: Those of the labels.
        others: Further coordinates along it, as xarray allows.
    """

    size: int
    name: str | None = None
    labels: Any = None
    units: str | None = None
    others: tuple["Axis", ...] = ()

    @property
    def is_labelled(self) -> bool:
        """Whether it has labels that say more than position does."""
        return self.labels is not None and not is_count(self.labels)

    @property
    def could_label(self) -> bool:
        """Whether its values could identify the channels: distinct texts, or monotonic numbers other than 0, 1, 2."""
        if self.labels is None or self.labels.dtype.kind not in "fiu":
            return self.labels is not None and len(set(self.labels.tolist())) == self.size
        return self.is_labelled and abs(np.sign(np.diff(self.labels.astype(float))).sum()) == self.size - 1

    @property
    def labelling(self) -> "Axis":
        """The coordinate that labels it: its own, or else the first of the `others` that `could_label`."""
        further = [] if self.is_labelled else [axis for axis in self.others if axis.could_label]
        return further[0] if further else self._replace(others=())

    def labels_in(self, units: str | None) -> Any:
        """The labels in other units, if they can be converted to those."""
        labels, own = self.labels, self.units
        if labels is not None and units and labels.dtype.kind == "m":
            labels, own = labels / np.timedelta64(1, "s"), "s"
        if labels is None or not (own and units and own != units and labels.dtype.kind in "fiu"):
            return labels
        factor, offset = conversion(own, units, "") if convertible(own, units) else (1.0, 0.0)
        return labels * factor + offset

    def count_of(self, wanted: "Axis") -> int:
        """How many of the labels of `wanted` it has."""
        labels = self.labels_in(wanted.units)
        if labels is None or wanted.labels is None:
            return 0
        return wanted.size if _equal(labels, wanted.labels) else sum(map(bool, matches(labels, wanted.labels)))

    def coordinate_for(self, wanted: "Axis") -> "Axis":
        """Which coordinate to match to `wanted`: the one with its labels or its name, or else any that could be."""
        if not self.others or wanted.labels is None:
            return self
        best = max((self, *self.others), key=lambda axis: (axis.count_of(wanted), axis.is_labelled))
        if 2 * best.count_of(wanted) > wanted.size:
            return best
        named = [axis for axis in self.others if wanted.name and axis.name and loose(axis.name) == loose(wanted.name)]
        alike = [] if self.is_labelled else [axis for axis in self.others if axis.could_label]
        return next(iter(named + alike), self)

    def order_for(self, wanted: "Axis", what: str) -> Array | slice:
        """`order` for two axes. One with only a name takes its labels from the coordinate of `wanted` that has it."""
        own = self.coordinate_for(wanted)
        if own.labels is None:
            own = next((axis for axis in wanted.others if self.name and axis[:2] == self[:2]), own)
        return order(own.labels_in(wanted.units), wanted.labels, what)


def as_labels(values: Any) -> Array:
    """Labels as an array. Times become NumPy's, in UTC if they have a zone."""
    labels = np.asarray(values)
    if labels.dtype.kind == "S":
        return np.strings.strip(np.strings.decode(labels, errors="replace"))
    if labels.dtype == object and labels.size and isinstance(labels.flat[0], date | timedelta):
        import pandas as pd

        with suppress(TypeError, ValueError):
            if isinstance(labels.flat[0], timedelta):
                return pd.to_timedelta(labels).to_numpy()
            return pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
    return labels


def is_count(labels: Array) -> bool:
    """Whether labels are just 0, 1, 2, ..., which pandas supplies when there are none."""
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def order(given: Array | None, wanted: Array | None, what: str) -> Array | slice:
    """The index that puts values labelled `given` in the order `wanted`. Without labels the order stands."""
    if given is None or wanted is None or _equal(given := as_labels(given), wanted := as_labels(wanted)):
        return slice(None)
    found = matches(given, wanted)
    if len(given) == len(wanted) and all(len(places) == 1 for places in found):
        return np.array([places[0] for places in found], int)
    if is_count(given) or is_count(wanted):
        return slice(None)
    faults = {
        "lacks": wanted[[not places for places in found]],
        "has the unknown": np.delete(given, [place for places in found for place in places]),
        "repeats": wanted[[len(places) > 1 for places in found]],
    }
    said = ", and ".join(f"{fault} {shown(labels)}" for fault, labels in faults.items() if len(labels))
    raise InputError(f"{what} is matched by label, and it {said}. Give it the labels {shown(wanted)}.")


def shown(labels: Array) -> str:
    """Labels for a message."""
    first = labels[:7].astype(str) if labels.dtype.kind in "mM" else labels[:7]
    return listed([*map(repr, first.tolist())], total=len(labels))


def matches(given: Iterable[Any], wanted: Iterable[Any]) -> list[list[int]]:
    """For each wanted label, the positions of the given ones that match it best. None of those serves twice.

    A label matches if it is equal. Failing that, if it differs only in letter case, spaces and underscores, or by units
    in brackets at its end. Failing that, if it is the same number after rounding.
    """
    have, need = _comparable(as_labels(given), as_labels(wanted))
    found: list[list[int]] = [[] for _ in need]
    spare = _match_equal(need.tolist(), dict(enumerate(have.tolist())), found)
    if all(found) or not spare or (have.dtype.kind in "iu" and need.dtype.kind in "iu"):
        return found
    values = _numbers(need)
    if np.isnan(values).any():
        texts = [loose(str(label)) for label in need.tolist()]
        spare = _match_equal(texts, {j: loose(str(label)) for j, label in spare.items()}, found)
        spare = _match_equal(texts, {j: split_heading(label)[0] for j, label in spare.items()}, found)
    if spare and not np.isnan(values).all():
        _match_rounded(values, np.array(list(spare)), _numbers(have[list(spare)]), found)
    return found


def split_heading(heading: str) -> tuple[str, str | None]:
    """The name and the units in a heading such as `angle (deg)` or `tb [K]`."""
    brackets = _BRACKETS.search(heading.rstrip()) if heading.rstrip().endswith((")", "]")) else None
    if not brackets:
        return heading, None
    return heading[: brackets.start()], (brackets[1] or brackets[2] or "").strip() or None


def number_in(text: str) -> float | None:
    """The finite number in a text whose decimal mark is not known. A lone point or comma is taken as that mark."""
    try:
        value = float(text)
    except ValueError:
        try:
            value = float(_THOUSANDS.sub("", text).replace(",", ".").replace("−", "-"))
        except ValueError:
            return None
    return value if math.isfinite(value) and "_" not in text else None


def _equal(given: Array, wanted: Array) -> bool:
    alike = (given.dtype.kind in "mM") == (wanted.dtype.kind in "mM")
    return given is wanted or (alike and np.array_equal(given, wanted))


def _comparable(given: Array, wanted: Array) -> tuple[Array, Array]:
    """Two sets of labels in types that compare. Times, and text beside them, become integers of one unit."""
    kinds = {given.dtype.kind, wanted.dtype.kind}
    for kind in kinds & {"m", "M"}:
        if kinds <= {kind, "U", "O"}:
            times = [each if each.dtype.kind == kind else _times(each, kind) for each in (given, wanted)]
            have, need = (each.astype(np.result_type(*times)).astype(np.int64) for each in times)
            return have, need
        return given.astype(str), wanted.astype(str)
    return given, wanted


def _times(texts: Array, kind: str) -> Array:
    import pandas as pd

    if kind == "m":
        return pd.to_timedelta(texts.astype(str), errors="coerce").to_numpy()
    return pd.to_datetime(texts.astype(str), errors="coerce", format="ISO8601", utc=True).tz_localize(None).to_numpy()


def loose(text: str) -> str:
    """A name without its letter case, spaces and underscores."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", text).casefold()).lstrip("#")


def _numbers(labels: Array) -> Array:
    if labels.dtype.kind in "fiu":
        return labels.astype(float)
    return np.array([number_in(split_heading(str(label))[0]) for label in labels.tolist()], float)


def _match_equal(wanted: list[Any], given: dict[int, Any], found: list[list[int]]) -> dict[int, Any]:
    """Add to `found` each given label that equals exactly one unmatched wanted label. Returns those left over."""
    owners: dict[Any, int | None] = {}
    for i, label in enumerate(wanted):
        if not found[i]:
            owners[label] = None if label in owners else i
    spare = {}
    for j, label in given.items():
        if (owner := owners.get(label)) is None:
            spare[j] = label
        else:
            found[owner].append(j)
    return spare


def _match_rounded(wanted: Array, places: Array, given: Array, found: list[list[int]]) -> None:
    rank = np.argsort(wanted)[: np.count_nonzero(~np.isnan(wanted))]
    values = wanted[rank]
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    gap, size = np.minimum(gaps[:-1], gaps[1:]), np.abs(values)
    typed = np.minimum(_SHARE_OF_GAP * gap, _ROUNDING * size + 1e-9 * np.where(np.isinf(gap), 0, gap))
    tolerance = np.maximum(typed, np.minimum(_SINGLE_PRECISION * size, 0.4 * gap))
    nearest = np.searchsorted((values[:-1] + values[1:]) / 2, given).clip(max=len(values) - 1)
    lacking = np.array([not positions for positions in found])[rank[nearest]]
    close = lacking & (np.abs(given - values[nearest]) <= tolerance[nearest])
    for j, i in zip(places[close].tolist(), rank[nearest[close]].tolist(), strict=True):
        found[i].append(j)
