"""Builds every labelled xarray Dataset of a result, so that all name and label things alike."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..problem.layout import Block

Variable = tuple[tuple[str, ...], Any, dict[str, Any]]
"""The dimensions, values and attributes that xarray takes."""

#: The dimensions of a matrix over the state's elements.
ELEMENTS = ("element", "element_2")

# What the CF conventions ask of coordinates with these names, which holds if their units are stated.
_CF_AXES = {
    "height": {"standard_name": "height", "positive": "up"},
    "altitude": {"standard_name": "altitude", "positive": "up"},
    "depth": {"standard_name": "depth", "positive": "down"},
    "pressure": {"standard_name": "air_pressure"},
    **{name: {"standard_name": "latitude"} for name in ("lat", "latitude")},
    **{name: {"standard_name": "longitude"} for name in ("lon", "longitude")},
}


def build_dataset(
    blocks: Iterable[Block],
    quantities: Mapping[str, Any] | Iterable[tuple[str, Any]],
    fields: Mapping[str, Any] | None = None,
    coords: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A `Dataset` with the coordinates of some blocks.

    Args:
        blocks: Those whose dimensions the variables have.
        quantities: The variables that are named after the user's blocks. Their names must differ.
        fields: Other variables. One that shares its name with a quantity, such as `gain`, gets the prefix `inversa_`.
        coords: Further coordinates.
        attrs: The dataset's attributes.
    """
    import xarray as xr

    pairs = list(quantities.items() if isinstance(quantities, Mapping) else quantities)
    names, coords = [name for name, _ in pairs], coordinates(blocks) | dict(coords or {})
    pairs += [(f"inversa_{name}" if name in names else name, value) for name, value in (fields or {}).items()]
    dimensions = {name for _, value in pairs if isinstance(value, tuple) for name in np.atleast_1d(value[0]).tolist()}
    if clash := sorted({name for name in names if names.count(name) > 1 or name in dimensions or name in coords}):
        raise InputError(f"A block or derived quantity collides with another name in the dataset ({clash}). Rename it.")
    return following_cf(xr.Dataset(dict(pairs), coords, attrs))


def following_cf(dataset: Any) -> Any:
    """A dataset with the attributes and encodings that the CF conventions ask for. Those that it has are kept."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        standard = _CF_AXES.get(name, {}) if name in dataset.coords and "units" in variable.attrs else {}
        if variable.dtype.kind == "M":
            standard = {"units_metadata": "leap_seconds: unknown"} | ({"standard_name": name} if name == "time" else {})
        variable.attrs = {"long_name": str(name).replace("_", " ")} | standard | variable.attrs
        if name in dataset.dims:
            # The labels of a dimension may have no missing values, and be text only as an array of characters.
            is_text = variable.dtype.kind == "U" or (variable.size and isinstance(variable.values[0], str))
            variable.encoding |= {"_FillValue": None} | ({"dtype": "S1"} if is_text else {})
    return dataset


def variables(block: Block, x: Array, sd: Array) -> dict[str, Variable]:
    """`<name>` and `<name>_sd`, from values that have the block's `shape` or its `full_shape`."""
    dims = _dimensions(block, (), np.ndim(x) > 1)
    attrs: dict[str, Any] = unit_attrs(block.units)
    spread = {name: value for name, value in attrs.items() if name != "since"}
    if block.period:
        attrs |= {"period_lower": block.period[0].tolist(), "period_upper": block.period[1].tolist()}
    return {
        block.name: (dims, x, {"long_name": block.name, **attrs}),
        f"{block.name}_sd": (dims, sd, {"long_name": f"posterior standard deviation of {block.name}", **spread}),
    }


def variable_of(block: Block, values: Array, units: str | None = None, leading: tuple[str, ...] = ()) -> Variable:
    """A variable from values whose last axis runs over the elements of a block."""
    shaped = np.reshape(values, np.shape(values)[:-1] + block.full_shape)
    return _dimensions(block, leading, True), shaped, unit_attrs(units)


def coordinates(blocks: Iterable[Block]) -> dict[str, Any]:
    """The coordinates of the blocks that have any."""
    axes = [axis for block in blocks for axis in block.all_axes if axis.name and axis.labels is not None]
    return {str(axis.name): (axis.name, axis.labels, unit_attrs(axis.units)) for axis in axes}


def unit_attrs(units: str | None) -> dict[str, str]:
    """The attributes that state units. Readers take "days since 2000" for dates, so its origin goes into `since`."""
    step, since, origin = (units or "").partition("since")
    return {"units": step.strip(), "since": origin.strip()} if since else {"units": units} if units else {}


def units_in(attrs: Mapping[Any, Any]) -> str | None:
    """The reverse of `unit_attrs`."""
    return f"{attrs['units']} since {attrs['since']}".strip() if "since" in attrs else attrs.get("units")


def _dimensions(block: Block, leading: tuple[str, ...], in_full: bool) -> tuple[str, ...]:
    if block.axes and in_full:
        return (*leading, *(str(axis.name) for axis in block.axes))
    return (*leading, block.dimension) if block.shape and block.dimension else leading
