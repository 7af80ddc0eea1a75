"""Fill values, valid ranges and packing, as the CF conventions and HDF-EOS state them in attributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array

# What netCDF leaves where nothing was written. Bytes have none, since they use their whole range.
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_DEFAULT_INTEGER_FILLS = {"i2": -32767, "u2": 65535, "i4": -(2**31) + 1, "u4": 2**32 - 1, "i8": -(2**63) + 2}
_NONE = np.empty(0)


def by_plain_name(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes under names without case or underscores, so that `MissingValue` is `missing_value`."""
    return {str(name).lower().replace("_", ""): value for name, value in attrs.items()}


def text_of(attribute: Any) -> str | None:
    """An attribute as text, however the file holds it. None if it is absent or blank."""
    if attribute is None or np.size(attribute) != 1:
        return None
    value = np.ravel(attribute)[0]
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip() or None


def units_attribute(attrs: Mapping[Any, Any]) -> str | None:
    """The units that attributes state, under any spelling of that name."""
    return text_of(by_plain_name(attrs).get("units"))


class Decoder:
    """Turns stored numbers into values, with NaN for those that are missing. Integers stay so if none is.

    Args:
        attrs: The attributes of the array.
        stored: Its type in the file.
        unpacked: Whether its library has already applied `scale_factor` and `add_offset`.
        unwritten: What Zarr or HDF5 gives where nothing was written. 0 and 1 are ordinary values.
        netcdf: Whether it comes from a netCDF file, whose default fills for integers then hold.
    """

    def __init__(
        self, attrs: Mapping[Any, Any], stored: Any, *, unpacked: bool, unwritten: Any = None, netcdf: bool = False
    ) -> None:
        attrs, self._stored, self._unpacked = by_plain_name(attrs), np.dtype(stored), unpacked
        scale, offset = _numbers(attrs.get("scalefactor")), _numbers(attrs.get("addoffset"))
        if scale.size and not offset.size:
            offset = _numbers(attrs.get("offset"))
        self._scale, self._offset = scale[0] if scale.size else 1, offset[0] if offset.size else 0
        self._packed = bool(self._scale != 1 or self._offset != 0)
        self._unsigned = text_of(attrs.get("unsigned")) == "true" and self._stored.kind == "i"

        fills = [*_numbers(attrs.get("fillvalue")), *_numbers(attrs.get("missingvalue"))]
        fills += [fill for fill in _numbers(unwritten) if fill not in (0, 1)]
        if self._stored.kind == "f":
            with np.errstate(over="ignore"):
                fills = [self._stored.type(fill) for fill in (*fills, _DEFAULT_FLOAT_FILL)]
        elif netcdf and "fillvalue" not in attrs and self._stored.str[1:] in _DEFAULT_INTEGER_FILLS:
            fills.append(_DEFAULT_INTEGER_FILLS[self._stored.str[1:]])
        self._fills = [fill for fill in fills if np.isfinite(fill)]

        limits = _numbers(attrs.get("validrange"))
        self._least, self._greatest = (
            (limits[:1], limits[1:])
            if limits.size == 2
            else (_numbers(attrs.get(f"valid{end}")) for end in ("min", "max"))
        )

    def __call__(self, given: Array) -> Array:
        if given.dtype.kind not in "fiu":
            return given
        raw = values = given
        if self._packed and self._unpacked:
            raw = (given - self._offset) / self._scale
            raw = raw if self._stored.kind == "f" else np.round(raw)
        marks = [raw == fill for fill in self._fills]
        raw = self._as_unsigned(raw)
        if not self._unpacked:
            values = raw * self._scale + self._offset if self._packed else raw
        for limit, beyond in ((self._least, np.less), (self._greatest, np.greater)):
            if limit.size:
                # CF states the range in the packed type, and many files in the unpacked one.
                compared = values if limit.dtype.kind == "f" and self._stored.kind != "f" else raw
                limit = limit.astype(compared.dtype) if compared.dtype.kind == limit.dtype.kind == "f" else limit
                marks.append(beyond(compared, self._as_unsigned(limit)[0]))
        marks = [mark for mark in marks if mark.any()]
        return np.where(np.logical_or.reduce(marks), np.nan, values) if marks else np.asarray(values)

    def _as_unsigned(self, values: Array) -> Array:
        """netCDF 3 has no unsigned types, and marks a signed one with `_Unsigned`."""
        return (
            values.astype(self._stored.str.replace("i", "u")) if self._unsigned and values.dtype.kind == "i" else values
        )


def _numbers(attribute: Any) -> Array:
    """The numbers in an attribute, which some files write as text."""
    if attribute is None:
        return _NONE
    values = np.ravel(attribute)
    if values.dtype.kind in "fiu":
        return values
    try:
        return np.array(" ".join(text_of(each) or "" for each in values).replace(",", " ").split(), float)
    except ValueError:
        return _NONE
