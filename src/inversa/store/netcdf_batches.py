"""A finished batch in one netCDF file, with all that is needed to make a store of it again."""

from pathlib import Path

import numpy as np
import xarray as xr

from ..atomic import replacing
from ..gaussian.dataset import following_cf
from .batches import BatchStore
from .schema import CHECK, Column, Schema

_GROUP = CHECK.rstrip("/")
_BYTES_AT_ONCE = 2**25


def write_netcdf(results: xr.Dataset, store: Path, path: Path) -> None:
    """Write a batch's dataset, and in a group the signatures from its store."""
    with xr.open_dataset(store, engine="zarr", group=_GROUP, consolidated=False) as signatures:
        _write(following_cf(results.drop_encoding()), path, "w", None)
        _write(signatures.drop_encoding(), path, "a", _GROUP)


def _write(dataset: xr.Dataset, path: Path, mode: str, group: str | None) -> None:
    # `to_netcdf` would import Dask's `distributed`, if that is installed, only to choose a lock.
    with xr.backends.NetCDF4DataStore.open(path, mode, group=group, lock=False) as file:
        dataset.dump_to_store(file)


def open_netcdf(path: Path, group: str | None = None) -> xr.Dataset:
    """A batch's dataset, read as it is used. Only coordinates can be dates."""
    with xr.open_dataset(path, engine="netcdf4", group=group, decode_times=False, decode_timedelta=False) as plain:
        as_numbers = dict.fromkeys(map(str, plain.data_vars), False)
    return xr.open_dataset(path, engine="netcdf4", group=group, decode_times=as_numbers, decode_timedelta=False)


def restore(path: Path, store: Path) -> None:
    """Make a store of a file's results, in the format of the file and without its coordinates."""
    with open_netcdf(path) as results:
        variables = {str(name): values.variable for name, values in results.data_vars.items()}
        if results.attrs["inversa_format_version"] > 1:
            with open_netcdf(path, _GROUP) as signatures:
                variables |= {f"{CHECK}{name}": values.variable for name, values in signatures.data_vars.items()}
        sizes = {str(name): size for name, size in results["status"].sizes.items()}
        own = {name: values for name, values in variables.items() if values.dims[: len(sizes)] == tuple(sizes)}
        schema = Schema(sizes, {name: _column(values, len(sizes)) for name, values in own.items()}, {}, results.attrs)
        with replacing(store) as draft:
            copy = BatchStore(draft, schema)
            try:
                copy.describe({}, {name: values for name, values in variables.items() if name not in own})
                _copy(own, schema, copy)
            finally:
                copy.close()


def _column(variable: xr.Variable, leading: int) -> Column:
    dtype = {"f": float, "b": bool, "O": object, "U": object}.get(variable.dtype.kind, variable.dtype)
    return Column(dtype, {str(name): variable.sizes[name] for name in variable.dims[leading:]}, variable.attrs)


def _copy(variables: dict[str, xr.Variable], schema: Schema, store: BatchStore) -> None:
    length, inner = schema.shape[0], schema.count // schema.shape[0]
    step = max(_BYTES_AT_ONCE // (inner * schema.nbytes), 1)
    for start in range(0, length, step):
        rows = np.arange(start * inner, min(start + step, length) * inner)
        columns = {}
        for name, column in schema.columns.items():
            values = variables[name][start : start + step].values
            columns[name] = values.astype(column.dtype).reshape(len(rows), *column.sizes.values())
        store.write(rows, columns)
        store.flush()
