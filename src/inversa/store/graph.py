"""Turns a result, with all that it refers to, into JSON and flat arrays, and back.

Unlike a pickle this holds no code, and reading it runs none: it can name only inversa's own classes, which are filled
with data and never called. The user's functions are left out, and stand-ins take their places.
"""

import importlib
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Array
from .absent import Absent, stand_in

_PACKAGES = ("linalg", "problem", "local", "analysis", "posterior")
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def _is_storable(module: str) -> bool:
    return module == Absent.__module__ or module.startswith(tuple(f"inversa.{name}." for name in _PACKAGES))


class Encoder:
    """Each value becomes a JSON scalar, or a list that starts with its kind.

    Attributes:
        objects: The class and the attributes of each object. Values refer to them by number.
    """

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self._known: dict[int, tuple[Any, Any]] = {}
        self._pools: defaultdict[str, list[Array]] = defaultdict(list)
        self._ends: defaultdict[str, int] = defaultdict(int)

    def pools(self) -> dict[str, Array]:
        """The elements of all arrays, end to end, by their type."""
        return {dtype: np.concatenate(parts) for dtype, parts in self._pools.items()}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return ["scalar", self._array(np.asarray(value))]
        if isinstance(value, Enum) and _is_storable(kind.__module__):
            return ["enum", _name(kind), value.value]
        if isinstance(value, tuple) and _is_storable(kind.__module__):
            return ["record", _name(kind), self.encode(value._asdict())]  # type: ignore[attr-defined]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.encode, value)]
        if isinstance(value, slice):
            return ["slice", *map(self.encode, (value.start, value.stop, value.step))]
        if isinstance(value, Mapping):
            return ["dict", *([self.encode(key), self.encode(entry)] for key, entry in value.items())]
        if isinstance(value, BaseException):
            return ["error", kind.__name__, str(value)]
        if id(value) not in self._known:
            self._shared(value)
        return self._known[id(value)][0]

    def _shared(self, value: Any) -> None:
        """Encode what may be referred to more than once, or in a cycle."""
        if isinstance(value, np.ndarray):
            self._known[id(value)] = self._array(value), value
        elif (name := _scipy_name(value)) is not None:
            self._known[id(value)] = ["distribution", name, self.encode(value.args), self.encode(value.kwds)], value
        else:
            stored = stand_in(value)
            stored = stored if _is_storable(type(stored).__module__) and hasattr(stored, "__dict__") else Absent()
            self._known[id(value)] = ["object", len(self.objects)], value
            self.objects.append(entry := [_name(type(stored)), {}])
            # A table among the attributes is a cached view of the others.
            state = {k: v for k, v in (stored.__getstate__() or {}).items() if not isinstance(v, pd.DataFrame)}
            entry[1] = {key: self.encode(attribute) for key, attribute in state.items()}

    def _array(self, values: Array) -> list[Any]:
        kind = values.dtype.kind
        if kind not in "biufmM":
            elements = values.ravel().astype(str if kind == "S" else values.dtype).tolist()
            return ["elements", "O" if kind == "O" else "U", values.shape, *map(self.encode, elements)]
        pool = "float64" if kind == "f" else "int64"
        self._pools[pool].append(values.ravel().astype(pool))
        self._ends[pool] += values.size
        return ["array", values.dtype.name, values.shape, pool, self._ends[pool] - values.size]


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__name__}"


def _scipy_name(value: Any) -> str | None:
    """The name in `scipy.stats` of a frozen distribution, if it is one of SciPy's own."""
    if not (hasattr(value, "dist") and hasattr(value, "kwds")):
        return None
    import scipy.stats

    return value.dist.name if type(getattr(scipy.stats, value.dist.name, None)) is type(value.dist) else None


class Decoder:
    """The reverse of `Encoder`. What does not fit raises `ValueError`, `TypeError` or `LookupError`."""

    def __init__(self, objects: list[Any], pools: Mapping[str, Array]) -> None:
        self._pools = pools
        self._objects: list[Any] = [object.__new__(_class(name)) for name, _ in objects]
        for made, (_, state) in zip(self._objects, objects, strict=True):
            vars(made).update({key: self.decode(value) for key, value in state.items()})

    def decode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case ["object", number]:
                return self._objects[number]
            case ["array", dtype, shape, pool, start]:
                return self._pools[pool][start : start + prod(shape)].astype(dtype).reshape(shape)
            case ["elements", "O" | "U" as kind, shape, *elements]:
                return np.fromiter(map(self.decode, elements), object).astype(kind).reshape(shape)
            case ["scalar", array]:
                return self.decode(array)[()]
            case ["enum", name, member]:
                return _class(name, Enum)(member)
            case ["record", name, fields]:
                return _class(name, tuple)(**self.decode(fields))
            case ["slice", *ends]:
                return slice(*map(self.decode, ends))
            case ["dict", *pairs]:
                return {self.decode(key): self.decode(entry) for key, entry in pairs}
            case ["error", name, text]:
                return type(name, (Exception,), {})(text)
            case ["distribution", name, arguments, keywords]:
                import scipy.stats

                if isinstance(family := vars(scipy.stats)[name], scipy.stats.rv_continuous):
                    return family(*self.decode(arguments), **self.decode(keywords))
            case [kind, *members]:
                return _COLLECTIONS[kind](map(self.decode, members))
        raise ValueError(f"{value!r} is no stored value")


def _class(name: str, base: type = object) -> Any:
    module, _, attribute = name.partition(":")
    found = vars(importlib.import_module(module))[attribute] if _is_storable(module) else None
    if not (isinstance(found, type) and issubclass(found, base) and found.__module__ == module):
        raise ValueError(f"{name} is no class of a result")
    return found
