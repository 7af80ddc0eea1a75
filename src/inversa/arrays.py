"""Names for array types."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array, or a JAX array inside compiled code."""

Namespace: TypeAlias = Any
"""`numpy` or `jax.numpy`: code that takes one as `xp` runs on both back ends."""
