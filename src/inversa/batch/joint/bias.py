"""The bias of a joint mode: its pass over some soundings, its variables, and the words that tell of it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...arrays import Array
from ...display import after_number, times
from ...gaussian.dataset import variables
from ...linked.bias import Bias, BiasRequest, excess_gradients
from ...problem.layout import Layout
from ...solver.objective import Objective
from ...solver.status import Status
from .passes import Passes

if TYPE_CHECKING:
    from .job import JointJob

_SUFFIXES = {"_mode_bias": "", "_mode_bias_error": "standard error of the "}


def excess_pass(passes: Passes, rows: Array, request: BiasRequest) -> Array:
    """The `excess_gradients` of some soundings, from the workers. Those that fail get NaN."""
    gradients = np.full(request.roots.shape[:2], np.nan)
    for own, value in passes.map(_excess_gradients, lambda own: request.take(rows.searchsorted(own)), rows):
        if not isinstance(value, Status):
            gradients[rows.searchsorted(own)] = value
    return gradients


def _excess_gradients(job: "JointJob", objective: Objective, starts: Array, request: BiasRequest) -> Array:
    return excess_gradients(job.partition, objective, request)


def bias_names(layout: Layout) -> list[str]:
    """Those of the `bias_variables`."""
    return ["biased", *(block.name + suffix for block in layout for suffix in _SUFFIXES)]


def bias_variables(layout: Layout, bias: Bias) -> dict[str, Any]:
    """Those of the linked and shared blocks. The `comment` of `biased` is what to tell the user."""
    attrs = {"long_name": "whether the joint mode is too biased for the sds to hold"}
    if biased := bias.matters.any():
        attrs["comment"] = _finding(layout, bias)
    found: dict[str, Any] = {"biased": ((), biased, attrs)}
    for block in layout:
        for (suffix, words), values in zip(_SUFFIXES.items(), (bias.value, bias.error), strict=True):
            dims, own, attrs = variables(block, values[block.index], values[block.index])[f"{block.name}_sd"]
            described = attrs | {"long_name": f"{words}bias of the joint mode in {block.name}"}
            found[block.name + suffix] = dims, own, described
    return found


def _finding(layout: Layout, bias: Bias) -> str:
    worst = int(np.where(bias.matters, (np.abs(bias.value) - 2 * bias.error) / bias.sd, 0.0).argmax())
    block, value = next(block for block in layout if worst < block.span.stop), bias.value[worst]
    return (
        f"The joint mode is biased, and no sd allows for that: to first order {layout.elements[worst]} is "
        f"{abs(value):.2g}{after_number(block.units)} too {'high' if value > 0 else 'low'}, which is "
        f"{times(abs(value) / bias.sd[worst])} its sd. `infer_many`, and `inversa run` by its default method, "
        "give the answer without this bias."
    )
