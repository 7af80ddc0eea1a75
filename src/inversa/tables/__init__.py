"""Reads CSV files as people save them, and matches their columns to names."""

from .names import Names
from .numerals import number_in
from .reader import Cells, CsvFile, read_columns

__all__ = ["Cells", "CsvFile", "Names", "number_in", "read_columns"]
