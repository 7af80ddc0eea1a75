"""Brings a store of format 1 up to format 2, in place, when a run resumes from it.

Format 1 has no signatures, and its digests depend on the version of Python. So its answers are checked by their cost,
which depends on the data, the prior and the noise as well as the model, and their signatures are recorded on the way.
Soundings without an answer are done again, since they hold their last state where format 2 has NaN.
"""

import json
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..arrays import Array
from ..gaussian.retrieval import poor_fits
from ..model.agreement import PLAIN, Discrepancy, changed
from ..solver.status import Status
from ..store.batches import BatchStore
from .format_1_answers import compare_answers, holds_modes
from .kept import always_kept
from .resume import OtherRunError, compare_in_workers, reopen, rows_to_redo

if TYPE_CHECKING:
    from .run import Run


def migrate(run: "Run", store: BatchStore) -> Array:
    """Check a store and bring it up to date. Returns the numbers of the soundings that it still lacks."""
    job, schema = run.job, run.schema
    _require_same_form(run, store)
    status, answered = run.statuses()
    names = ["cost", *(block.name + suffix for block in job.layout for suffix in ("", "_sd"))]
    if sampled := "gaussian_ok" in job.columns:
        names.append("gaussian_ok")
    found = Discrepancy.filled(schema.count, 0.0)
    records = []

    for rows, value in compare_in_workers(run, store, compare_answers, np.flatnonzero(answered), names):
        if isinstance(value, Status):
            found.change[rows] = np.inf
        else:
            (found.change[rows], found.scatter[rows]), record = value
            records.append((rows, record))
    differs = changed(found) & (found.change > (0 if holds_modes(job) else PLAIN))
    if sampled:
        # Such a sounding may have several modes, and today's solver may reach another. It is done again.
        found.change[differs & ~store.read("gaussian_ok")] = np.nan
    again = rows_to_redo(run, store, found, answered, differs, ", data, prior or noise") | ~answered

    store.extend()
    for rows, record in records:
        store.write(rows, record)
    store.write(np.arange(schema.count), {"poor_fit": poor_fits(store.read("p_value"), schema.count)})
    store.flush()
    reopen(job, store, np.flatnonzero(again & (status != Status.PENDING)))
    store.describe(schema.attrs, {})
    return np.flatnonzero(again)


def _require_same_form(run: "Run", store: BatchStore) -> None:
    """Refuse a store with other options, soundings or variables."""
    schema, job = run.schema, run.job
    with xr.open_dataset(store.path, engine="zarr", consolidated=False, decode_times=False) as old:
        options = json.loads(schema.attrs["options"])
        kept = {name for name in job.optional_columns() if name in old and name not in dict(job.fixed_columns())}
        if old.attrs["history"] != job.name or kept != set(job.keep) - set(always_kept(job.problem)):
            raise OtherRunError(store.path, "options")
        if any(options.get(name) != value for name, value in json.loads(old.attrs["options"]).items()):
            raise OtherRunError(store.path, "options")
        if (
            old["status"].shape != schema.shape
            or job.problem.stated
            or not all(
                _same_labels(old[name], variable)
                for name, variable in xr.Dataset(coords=run.soundings.grid.coords).variables.items()
                if name in old.variables
            )
        ):
            raise OtherRunError(store.path, "data")
        if not all(block.name in old for block in job.layout) or not all(
            name in schema.columns and variable.shape == (*schema.shape, *schema.columns[name].sizes.values())
            for name, variable in old.data_vars.items()
        ):
            raise OtherRunError(store.path, "variables")


def _same_labels(stored: xr.DataArray, labels: xr.Variable) -> bool:
    if labels.dtype.kind in "mMO":
        stored = xr.decode_cf(xr.Dataset({"labels": stored.variable.to_base_variable()}), decode_timedelta=True).labels
    return stored.variable.equals(labels)
