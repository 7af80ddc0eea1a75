"""Keeps glibc's allocator from returning each temporary array to the system."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of `mallopt`, from malloc.h, and glibc's default for the second.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _DEFAULT_MMAP_BYTES = -1, -3, 2**17
# The highest values that glibc would choose by itself.
_TRIM_BYTES, _MMAP_BYTES = 2**26, 2**25


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Lift a limit set by `MALLOC_TRIM_THRESHOLD_` for a while.

    Dask sets one for its workers. Each array then comes from the system afresh, and page faults triple a batch's time.
    """
    limit = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (limit.isdecimal() and platform.libc_ver()[0] == "glibc"):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, _TRIM_BYTES)
    mallopt(_MMAP_THRESHOLD, _MMAP_BYTES)
    try:
        yield
    finally:
        mallopt(_TRIM_THRESHOLD, int(limit))
        mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_BYTES)))
