"""Arithmetic whose last bit does not depend on the other members of a batch.

The fastest method depends on the size of the batch, and finite differences magnify a last bit a hundred million times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ..arrays import Array

_REPRODUCIBLE = ContextVar("reproducible", default=False)
is_reproducible = _REPRODUCIBLE.get


@contextmanager
def reproducible() -> Iterator[None]:
    """Within this, and in this thread, one method serves batches of every size."""
    token = _REPRODUCIBLE.set(True)
    try:
        yield
    finally:
        _REPRODUCIBLE.reset(token)


def product(vectors: Array, matrix: Array) -> Array:
    """vectors @ matrix."""
    if is_reproducible() and isinstance(vectors, np.ndarray) and vectors.ndim == 2:
        return np.vecmat(vectors, matrix)
    return vectors @ matrix
