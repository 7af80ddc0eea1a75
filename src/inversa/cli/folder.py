"""The output folder of a run."""

import shutil
import time
from pathlib import Path
from typing import Any, Self

import filelock
import xarray as xr

from ..atomic import replacing
from ..display import listed
from ..errors import InputError
from ..store.fingerprint import Digest
from ..store.netcdf_batches import open_netcdf, restore, write_netcdf
from ..store.provenance import FORMAT_VERSION, require_version
from .files import make_folder

# The attribute that marks the command's own results. It is a digest of what they carry along from the data.
_RUN = "inversa_run"
_WORTH_KEEPING_SECONDS = 10.0


class Folder:
    """The output folder of a run, as a context that locks out other runs.

    Work in progress is kept in a subfolder, as the store of a batch. Finished results are made into such a store again,
    so whether they belong to this run, and what is left to do, is decided as for any store.

    Args:
        path: Where it is.
        data: The data files, which must not be among the outputs.
        overwrite: Whether to start afresh. Earlier results stay until the new ones are complete.

    Attributes:
        store: Where a batch keeps its progress.
        posterior: Where format 1 kept the progress of a single sounding.
        restored: Whether the store was made from finished results.
    """

    def __init__(self, path: Path, data: list[Path], *, overwrite: bool) -> None:
        self.path, self._overwrite, self.restored = path, overwrite, False
        self.netcdf, self.csv, self.report = (path / name for name in ("results.nc", "results.csv", "report.html"))
        self._unfinished = path / "inversa-unfinished"
        self.store, self.posterior = self._unfinished / "batch.zarr", self._unfinished / "posterior.nc"
        self._resumed, self._entered = False, time.monotonic()
        self._lock = filelock.FileLock(path / ".inversa-lock")
        for file in data:
            if any(output.exists() and output.samefile(file) for output in (self.netcdf, self.csv)):
                raise InputError(f"The results would replace the data in {file}. Name another folder with -o.")

    def __enter__(self) -> Self:
        make_folder(self.path)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or name another folder with -o."
            ) from None
        try:
            self._begin()
        except BaseException:
            self.__exit__(None)
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        # The few calls before a mistake in the model showed should not stand in the way of the next run.
        brief = time.monotonic() < self._entered + _WORTH_KEEPING_SECONDS
        is_new = brief and not (self._resumed or self.store.exists())
        if not self.has_progress or ((self.restored or is_new) and error is not KeyboardInterrupt):
            self._discard_unfinished()
        Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    def _begin(self) -> None:
        # An unfinished run was allowed to replace what is here.
        self._resumed = self.has_progress and not self._overwrite
        if self._resumed:
            return
        self._discard_unfinished()
        self._unfinished.mkdir()
        others = [output.name for output in (self.netcdf, self.csv, self.report) if output.exists()]
        if others and not self._overwrite:
            if not self._has_results():
                raise self._refusal(f"already holds {listed(others)}")
            restore(self.netcdf, self.store)
            self.restored = True

    @property
    def has_progress(self) -> bool:
        """Whether there is work to go on from."""
        return self.store.exists() or bool(self.checkpoints())

    def checkpoint(self, name: str) -> Path:
        """Where a run of a single sounding keeps its calls."""
        return self._unfinished / f"{name}.checkpoint"

    def checkpoints(self) -> set[Path]:
        """The checkpoints that runs of a single sounding have left."""
        return {*self._unfinished.glob("*.checkpoint"), *self._unfinished.glob(self.posterior.name)}

    def _has_results(self) -> bool:
        try:
            with self.open() as results:
                attrs = results.attrs
        except (OSError, ValueError):
            return False
        if _RUN in attrs:
            require_version(attrs, self.netcdf)
        return _RUN in attrs

    def other_run(self, difference: str) -> InputError:
        """The error for a folder that holds a run with this difference."""
        kind = "the results of a run" if self.restored else "an unfinished run"
        return self._refusal(f"holds {kind} that differs from this one in its {difference}")

    def _refusal(self, finding: str) -> InputError:
        return InputError(
            f"{self.path} {finding}, so it is left as it is. Add --overwrite to start afresh there, or name another "
            "folder with -o."
        )

    def holds(self, results: xr.Dataset) -> bool:
        """Whether these are the results that were already here."""
        if not self.restored:
            return False
        with self.open() as earlier:
            if earlier.attrs["inversa_format_version"] != FORMAT_VERSION or earlier.attrs[_RUN] != _carried(results):
                return False
            return all(earlier[name].variable.equals(results[name].variable) for name in results.data_vars)

    def finish(self, results: xr.Dataset) -> None:
        """Write `results.nc`, and remove what belongs to earlier results."""
        with replacing(self.netcdf) as draft:
            try:
                write_netcdf(results.assign_attrs({_RUN: _carried(results)}), self.store, draft)
            except RuntimeError as error:
                raise OSError(None, f"Cannot write it ({error}). Is the disk full", str(self.netcdf)) from error
            self.csv.unlink(missing_ok=True)
            self.report.unlink(missing_ok=True)
        self._discard_unfinished()

    def open(self) -> xr.Dataset:
        """The finished results, read as they are used."""
        return open_netcdf(self.netcdf)

    def _discard_unfinished(self) -> None:
        # It is moved aside first, so that a half-removed store is never resumed.
        discarded = self.path / ".inversa-discarded"
        shutil.rmtree(discarded, ignore_errors=True)
        if self._unfinished.exists():
            shutil.rmtree(self._unfinished.rename(discarded))


def _carried(results: xr.Dataset) -> str:
    """A digest of the coordinates. Text counts as a list, since it comes back from a file in another type."""
    values = sorted({str(name): each.values for name, each in results.coords.items()}.items())
    return Digest({name: each.tolist() if each.dtype.kind in "OTU" else each for name, each in values}).text()
