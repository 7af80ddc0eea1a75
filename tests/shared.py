"""Reference data that lives beside the checkout and is read in place."""

import importlib.util
from functools import cache
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
MISSING = "the reference data folder ../shared is absent"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=MISSING)


@cache
def radiometer():
    """The module with the radiometer's `forward`, `water_column` and `DATA`."""
    spec = importlib.util.spec_from_file_location("radiometer", SHARED / "problems" / "radiometer.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
