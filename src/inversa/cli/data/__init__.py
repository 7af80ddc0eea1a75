"""Reads a data file into soundings for a problem."""

from contextlib import ExitStack
from pathlib import Path

from .csv_file import read_csv
from .netcdf_file import read_netcdf
from .soundings import Soundings, Wanted

__all__ = ["Soundings", "Wanted", "read_soundings"]

_NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")


def read_soundings(path: Path, wanted: Wanted, files: ExitStack) -> Soundings:
    """The soundings in a CSV file, or in a netCDF file that stays open until `files` closes it."""
    return read_netcdf(path, wanted, files) if path.suffix.lower() in _NETCDF_SUFFIXES else read_csv(path, wanted)
