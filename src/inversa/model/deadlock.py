"""Keeps compiled functions clear of a deadlock in JAX. Only a problem with `backend="jax"` imports this module."""

import math
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax

from ..arrays import Array
from ..linalg.threads import lapack_budget
from ..problem.double_precision import double_precision
from .tracing import equations

_ROUTINES = {"cholesky", "lu", "triangular_solve", "qr", "geqrf", "geqp3", "householder_product", "svd"}
_ROUTINES |= {"eig", "eigh", "schur", "hessenberg", "tridiagonal", "tridiagonal_solve"}
_LOCK = threading.RLock()


class BatchLimit(NamedTuple):
    """How many states a compiled function may get at once.

    Attributes:
        rows: The most states to map it over at once.
        lock: The context to run it in, which is a lock if even one state is beyond `lapack_budget`.
    """

    rows: int = sys.maxsize
    lock: AbstractContextManager[Any] = nullcontext()


def batch_limit(function: Callable[..., Any], x: Array, inputs: dict[str, Array]) -> BatchLimit:
    """The limit for a function of one state (N,) and its inputs, and for its Jacobian."""
    if math.isinf(budget := lapack_budget()):
        return BatchLimit()
    with double_precision():
        routines = [each for each in equations(jax.make_jaxpr(function)(x, inputs)) if each.primitive.name in _ROUTINES]
    calls = [atom.aval.shape for each in routines for atom in each.invars if atom.aval.ndim > 1]
    if not calls:
        return BatchLimit()
    # A derivative solves for one more column with each unknown.
    work = max(math.prod(shape) * (max(shape[-2:]) + len(x)) for shape in calls)
    if work > budget and any(math.prod(shape[:-2]) > 1 for shape in calls):
        return BatchLimit(1, _LOCK)
    return BatchLimit(max(int(budget // max(work, 1)), 1))
