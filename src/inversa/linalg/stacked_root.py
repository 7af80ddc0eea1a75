"""The prior roots of a batch whose members each have their own covariance."""

import numpy as np

from ..arrays import Array
from .roots import Root


class StackedRoot(Root):
    """A square T for each member, as `matrices` (k, N, N). Arguments have the members along their first axis."""

    def __init__(self, matrices: Array) -> None:
        self.matrices, self.shape = matrices, (matrices.shape[1], matrices.shape[2])

    def apply(self, u: Array) -> Array:
        return _rows_times(u, self.matrices.mT)

    def apply_transpose(self, slopes: Array) -> Array:
        return _rows_times(slopes, self.matrices)

    def solve(self, change: Array) -> Array:
        return _rows_times(change, np.linalg.inv(self.matrices).mT)

    def solve_transpose(self, slopes: Array) -> Array:
        return _rows_times(slopes, np.linalg.inv(self.matrices))

    def congruence(self, information: Array) -> Array:
        return self.matrices.mT @ information @ self.matrices

    def sd(self) -> Array:
        raise NotImplementedError("Each member has its own sds.")


def _rows_times(values: Array, matrices: Array) -> Array:
    """Each member's vectors (k, ..., N) times its matrix. One matrix serves any number of vectors."""
    # Broadcasting would silently pair some members with the priors of others.
    if len(matrices) > 1 and (values.ndim < 2 or len(values) != len(matrices)):
        raise ValueError(f"Values of the shape {values.shape} are not those of {len(matrices)} members.")
    return (values.reshape(len(matrices), -1, values.shape[-1]) @ matrices).reshape(values.shape)
