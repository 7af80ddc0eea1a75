"""A posterior as a labelled xarray Dataset, and in ArviZ's format."""

from typing import Any

import numpy as np
import xarray as xr

from ..errors import InputError
from ..gaussian.dataset import ELEMENTS, build_dataset, unit_attrs, variables
from ..gaussian.retrieval import Retrieval
from ..limits import SMALL_STATE

_SAMPLE_DIMS = ("chain", "draw")


def to_dataset(result: Any) -> xr.Dataset:
    """For each quantity `<name>` (the mean), `_sd`, `_draws` and `_verdict`; then the modes and the run's figures.

    Off the dense route it has no matrix, and no draws of a large block.
    """
    dense = result.gaussian.route == "dense"
    quantities: list[tuple[str, Any]] = []
    for block in result.layout:
        marginal = result[block.name]
        moments = variables(block, marginal.mean, marginal.sd)
        dims = moments[block.name][0]
        quantities += [
            *moments.items(),
            (f"{block.name}_verdict", (dims, block.pick(result.verdict.outcomes))),
        ]
        if dense or block.size <= SMALL_STATE:
            quantities.append((f"{block.name}_draws", (("draw", *dims), marginal.draws, unit_attrs(block.units))))
    fields: dict[str, Any] = {}
    coords = {}
    if dense:
        states = np.reshape([mode.x for mode in result.modes], (-1, len(result.elements)))
        fields = {"cov": (ELEMENTS, result.cov), "mode_state": (("mode", ELEMENTS[0]), states)}
        coords = dict.fromkeys(ELEMENTS, result.elements)
    fields |= {
        "mode_weight": ("mode", [mode.weight for mode in result.modes]),
        "gaussian_ok": ((), result.verdict.ok, {"reasons": " ".join(result.verdict.reasons)}),
        "reliable": ((), result.reliable, {"doubts": " ".join(result.doubts)}),
        **{name: getattr(result, name) for name in ("ess", "log_evidence", "log_evidence_error", "calls")},
    }
    attrs = {"method": result.method} | ({"emulator": result.emulator.describe()} if result.emulator else {})
    return build_dataset(result.layout, quantities, fields, coords, attrs)


def to_datatree(result: Any) -> xr.DataTree:
    """The groups `posterior`, `observed_data` and, for NUTS, `sample_stats`.

    Chains keep their order. A weighted sample has none, and becomes one chain of its equally weighted `draws`.
    """
    sample, layout = result.sample, result.layout
    if clash := [name for block in layout for name in (block.name, block.dimension) if name in _SAMPLE_DIMS]:
        raise InputError(f"ArviZ keeps the name {clash[0]!r} for itself. Rename the block or dimension that has it.")
    ordered = sample.groups is not None and np.ptp(sample.weights) == 0
    rows = np.argsort(sample.groups, kind="stable").reshape(sample.groups.max() + 1, -1) if ordered else None

    quantities = {}
    for block in layout:
        marginal, dims = result[block.name], [axis.name for axis in block.all_axes]
        draws = marginal.draws[None] if rows is None else marginal.values[rows].reshape(*rows.shape, *block.full_shape)
        quantities[block.name] = (*_SAMPLE_DIMS, *dims), draws, unit_attrs(block.units)
    steps = {name: np.arange(size) for name, size in zip(_SAMPLE_DIMS, draws.shape, strict=False)}
    attrs = {"inference_library": "inversa", "method": result.method, "doubts": " ".join(result.doubts)}
    groups = {
        "posterior": build_dataset(layout, quantities, coords=steps, attrs=attrs),
        "observed_data": _observed(result.gaussian),
    }
    if sample.diverged is not None:
        groups["sample_stats"] = xr.Dataset({"diverging": (_SAMPLE_DIMS, sample.diverged[rows])}, steps)
    return xr.DataTree.from_dict(groups)


def _observed(gaussian: Retrieval) -> xr.Dataset:
    channels = gaussian.channels
    y = channels.dimension, gaussian.y, unit_attrs(channels.units)
    return build_dataset([channels], {"y": y})
