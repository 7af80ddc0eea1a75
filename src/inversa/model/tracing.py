"""Traces a user's function for JAX, and tells later whether it would still trace the same.

Compiled code holds the values that the function's globals, closures and files had. So before it is used again, the
values that it uses are hashed, which is quick. If they have changed, or the hash cannot see them all, the function is
traced again, and the two traces are compared.
"""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from numbers import Number
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import xxhash
from jax.extend import core

from ..problem.binding import Binding
from ..problem.double_precision import double_precision
from .captured import captured_digest

# JAX keeps its own traces of inner functions, such as the body of a scan. Under a new value of this it makes new ones.
_GENERATION, _generations = jax.make_user_context(0), itertools.count(1)


@dataclass
class _Record:
    """The `captured_digest` of a function when it was last traced, and a digest of its trace by form of arguments."""

    state: str | None = None
    traces: dict[Any, str] = field(default_factory=dict)


_RECORDS: WeakKeyDictionary[Binding, _Record] = WeakKeyDictionary()


def jaxpr_of(binding: Binding, *arguments: Any) -> tuple[core.ClosedJaxpr, Any]:
    """The trace of a function as it is now, and the structure of its result: an array, or a dict of them."""
    leaves, structure = jax.tree.flatten(arguments)
    form = structure, tuple(jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    closed, result = _traced(binding, form)
    _RECORDS[binding].traces.setdefault(form, _digest(closed))
    return closed, result


def has_changed(binding: Binding, *, thorough: bool) -> bool:
    """Whether a function would now give another trace than it has given. With `thorough`, libraries may differ too."""
    if (record := _RECORDS.get(binding)) is None:
        return False
    if record.state and record.state == captured_digest(binding.function, libraries_may_change=thorough):
        return False
    try:
        return any(_digest(_traced(binding, form)[0]) != digest for form, digest in record.traces.items())
    except Exception:
        return True


def forget(binding: Binding) -> None:
    """Drop the record of a function whose compiled forms are dropped."""
    _RECORDS.pop(binding, None)


def equations(jaxpr: Any) -> Iterator[Any]:
    """The operations of a trace, with those inside its loops and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from equations(inner)


def _traced(binding: Binding, form: Any) -> tuple[core.ClosedJaxpr, Any]:
    def call(*arguments: Any) -> Any:
        value = binding(*arguments)
        is_jacobian = isinstance(value, dict)
        return {name: jnp.asarray(part) for name, part in value.items()} if is_jacobian else jnp.asarray(value)

    before, modules = (_reads(), _reads()), len(sys.modules)
    with _GENERATION(next(_generations)), double_precision():
        closed, shapes = jax.make_jaxpr(call, return_shape=True)(*jax.tree.unflatten(*form))
    if len(sys.modules) > modules:
        # The imports have read files. Whether the function itself does shows in a trace without them.
        return _traced(binding, form)
    # No hash shows what is in a file. Looking at the count of reads takes a few itself.
    from_files = not _reads() - before[1] <= before[1] - before[0]
    _RECORDS.setdefault(binding, _Record()).state = None if from_files else captured_digest(binding.function)
    return closed, jax.tree.structure(shapes)


def _reads() -> float:
    """How often this process has read from a file, or NaN where the system does not say."""
    try:
        return psutil.Process().io_counters().read_count
    except (AttributeError, psutil.Error):
        return np.nan


def _digest(closed: core.ClosedJaxpr) -> str:
    """A hash of a trace's operations and constants."""
    digest = xxhash.xxh3_128()

    def add(value: Any) -> None:
        if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            jaxpr = getattr(value, "jaxpr", value)
            add(getattr(value, "consts", ()))
            numbers = {id(var): i for i, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}
            for equation in jaxpr.eqns:
                add((equation.primitive.name, _operands(equation.invars, numbers), list(equation.params.values())))
                numbers.update({id(var): len(numbers) + i for i, var in enumerate(equation.outvars)})
            add(_operands(jaxpr.outvars, numbers))
        elif isinstance(value, list | tuple):
            digest.update(b"(")
            for part in value:
                add(part)
        elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            add(jax.random.key_data(value))
        elif isinstance(value, np.ndarray | np.generic | jax.Array):
            digest.update(f"{value.dtype}{value.shape}".encode() + np.asarray(value).tobytes())
        elif value is None or isinstance(value, Number | str | Enum | np.dtype):
            digest.update(repr(value).encode() + b",")

    add(closed)
    return digest.hexdigest()


def _operands(atoms: Any, numbers: dict[int, int]) -> list[Any]:
    return [(atom.val,) if isinstance(atom, core.Literal) else numbers[id(atom)] for atom in atoms]
