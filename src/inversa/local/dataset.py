"""A Gaussian answer as a labelled xarray Dataset."""

from typing import Any

import numpy as np
import xarray as xr

from ..errors import InputError
from .quantity import coordinates, variables

_STATE, _PAIR = ("element",), ("element", "element_2")


def to_dataset(result: Any) -> xr.Dataset:
    """The quantities of an `Information` or a `Retrieval`, its matrices over the elements of the state, and its scalars."""
    quantities: dict[str, Any] = {}
    for block in result.layout:
        quantity = result[block.name]
        quantities |= variables(block, quantity.x, quantity.sd)
    channel, units = result.channels.dimension, {"units": result.channels.units} if result.channels.units else {}
    fields: dict[str, Any] = {
        "cov": (_PAIR, result.cov),
        "averaging_kernel": (_PAIR, result.averaging_kernel),
        "fisher": (_PAIR, result.fisher),
        "jacobian": ((channel, *_STATE), result.jacobian),
        "gain": ((*_STATE, channel), result.gain),
        "prediction": (channel, result.prediction, units),
        "dofs": result.dofs,
        "bits": result.bits,
    }
    if hasattr(result, "status"):
        fields |= {
            "measurement": (channel, result.y, units),
            "at_bound": (_STATE, result.at_bound),
            "converged": result.converged,
            "status": ((), np.int8(result.status), {"meaning": result.status.name}),
            "cost": result.cost,
            "p_value": result.p_value,
        }
    coords = coordinates([*result.layout, result.channels]) | dict.fromkeys(_PAIR, result.elements)
    if clash := sorted(quantities.keys() & {*fields, *coords, channel}) or len(quantities) < 2 * len(
        result.layout.blocks
    ):
        raise InputError(f"A block or derived quantity collides with a variable of the dataset ({clash}). Rename it.")
    return xr.Dataset(quantities | fields, coords)
