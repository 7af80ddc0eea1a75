"""Reads CSV files as people save them, and matches their columns to names."""

from .names import Names
from .reader import Cells, CsvFile, read_columns

__all__ = ["Cells", "CsvFile", "Names", "read_columns"]
