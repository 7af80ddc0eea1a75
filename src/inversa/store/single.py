"""`save` and `load`: one result in one netCDF file."""

import json
import time
import uuid
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import InputError, UndefinedError
from ..local.information import Information
from ..local.objective import Objective
from ..local.retrieval import Retrieval
from ..posterior.result import Posterior
from .graph import Decoder, Encoder
from .provenance import provenance, require_version

_GROUP = "inversa"
_LAPLACE_SECONDS = 2.0
# The fields that may need a function of the user's other than the model: a derived quantity, a noise or a prior.
_FIELDS = ("derived_x", "derived_cov", "noise_sd", "gain", "dofs", "bits", "prior_precision", "p_value", "reason")


def save(result: Information | Posterior, path: str | PathLike[str]) -> None:
    """Write an `Information`, a `Retrieval` or a `Posterior` to netCDF, for `load` and for plain xarray.

    A file that is already there is replaced in one step, so a failure leaves it as it was. No code is stored. The
    Laplace covariance is, if it has been asked for or takes under two seconds.
    """
    if not isinstance(result, Information | Posterior):
        remedy = " A batch is an xarray Dataset: use its `to_netcdf`." if isinstance(result, xr.Dataset) else ""
        raise InputError(
            f"`result` must be an Information, Retrieval or Posterior, but it is a {type(result).__name__}.{remedy}"
        )
    path = Path(path).expanduser().resolve()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"`path` must name a file in a folder that exists, but it is {path}.")
    _settle(result)
    readable = _readable(result).assign_attrs(provenance(type(result).__name__))

    encoder = Encoder()
    graph = {"result": encoder.encode(result), "objects": encoder.objects}
    arrays = encoder.pools() | {"graph": np.frombuffer(json.dumps(graph).encode(), np.uint8)}
    whole = xr.Dataset({name: (f"{name}_index", values) for name, values in arrays.items()})
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        readable.to_netcdf(draft, engine="netcdf4")
        checked = {name: {"fletcher32": True} for name in arrays}
        whole.to_netcdf(draft, "a", group=_GROUP, engine="netcdf4", encoding=checked)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _readable(result: Information | Posterior) -> xr.Dataset:
    """Its dataset. If a block has the name of a matrix, then the quantities alone; if it has no covariance, nothing."""
    try:
        return result.to_xarray()
    except UndefinedError as error:
        return xr.Dataset(attrs={"comment": str(error)})
    except InputError:
        return xr.merge([result[block.name].to_xarray() for block in result.layout], compat="override", join="override")


def _settle(result: Information | Posterior) -> None:
    """Compute the fields that cannot be computed without the user's code."""
    gaussians: list[Information] = [result] if isinstance(result, Information) else [result.gaussian]
    if isinstance(result, Posterior):
        gaussians += [mode.retrieval for mode in result.modes]
        _compute(result, "log_evidence")
    deadline = time.monotonic() + _LAPLACE_SECONDS
    for gaussian in gaussians:
        _compute(gaussian, *_FIELDS)
        if isinstance(gaussian, Retrieval) and _laplace_fits(gaussian, deadline):
            _compute(gaussian, "laplace_cov")


def _compute(result: Any, *fields: str) -> None:
    for name in fields:
        # What does not exist, or fails, does so again when it is asked of the loaded result.
        with suppress(Exception):
            getattr(result, name)


def _laplace_fits(result: Retrieval, deadline: float) -> bool:
    """Whether the n² calls for second derivatives can be made in time, going by one."""
    estimate, began = result.estimate, time.monotonic()
    if began > deadline:
        return False
    Objective(estimate.problem, estimate.objective.data).cost(estimate.point.u)
    return began + (time.monotonic() - began) * estimate.space.size**2 < deadline


def load(path: str | PathLike[str]) -> Any:
    """The `Information`, `Retrieval` or `Posterior` that `save` wrote.

    It has all its fields, and can be printed, plotted and analysed. A `Posterior` can be given to `infer` as `resume`.
    What would call the model raises `UndefinedError`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        remedy = " Open a batch's store with xarray.open_zarr." if path.is_dir() else ""
        raise InputError(f"There is no file {path}.{remedy}")
    try:
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as readable:
            if readable.attrs.get("inversa_format", "batch") == "batch":
                raise InputError(f"{path} was not written by `inversa.save`. Open it with xarray.open_dataset.")
            require_version(readable.attrs, path)
        whole = xr.load_dataset(path, group=_GROUP, engine="netcdf4", decode_cf=False)
        graph = json.loads(whole["graph"].values.tobytes())
        pools = {str(name): variable.values for name, variable in whole.items()}
        return Decoder(graph["objects"], pools).decode(graph["result"])
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, LookupError, ImportError) as error:
        raise InputError(f"{path} is damaged, or is not a result that `inversa.save` wrote: {error}.") from error
