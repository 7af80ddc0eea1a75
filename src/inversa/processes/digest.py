"""Walks all that a function reaches, to hash it and to learn whose code it is."""

import dis
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(Ellipsis), np.generic, np.dtype)
_DEEPEST = 60


class Digest:
    """A hash of a value and all that it reaches. A user's function counts by its code, a library's by its name.

    Attributes:
        code: The hash of each of the user's functions that was met, without the values that it refers to.
        modules: The user's modules that were met.
        libraries: The names of the other packages that were met, apart from Python's own.
    """

    def __init__(self, value: Any) -> None:
        self.code: set[str] = set()
        self.modules: set[ModuleType] = set()
        self.libraries: set[str] = set()
        self._hash = xxhash.xxh3_128()
        self._seen: dict[int, Any] = {}
        self.add(value)

    def text(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: Any, depth: int = 0) -> None:
        """Hash one more value."""
        if isinstance(value, _ATOMS):
            self._hash.update(ascii(value).encode() + b",")
        elif type(value) is np.ndarray and value.dtype.kind in "biufcmM":
            self._hash.update(f"{value.dtype}{value.shape}".encode())
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif depth < _DEEPEST and id(value) not in self._seen:
            # Whether equal tuples are one object is an accident, and no cycle consists of tuples alone.
            if not isinstance(value, tuple | frozenset):
                self._seen[id(value)] = value
            self._hash.update(b"(")
            for part in self._parts(value):
                self.add(part, depth + 1)
            self._hash.update(b")")

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is np.ndarray:
            return value.tolist() if value.ndim else [value.item()]
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, [c for c in value.co_consts if not isinstance(c, CodeType)]]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            members = [m for name, m in vars(value).items() if callable(m) or not name.startswith("__")]
            return [value.__name__, *([*members, *value.__bases__] if self._is_users(value.__module__) else [])]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if callable(value) and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if isinstance(value, np.random.RandomState):
            # SciPy's distributions hold the global one, whose state is different in every process.
            return []
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]
        return [reduced] if isinstance(reduced, str) else [type(value), *reduced[1:3], *map(_listed, reduced[3:5])]

    def _function(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                parts.append(cell.cell_contents)
        if not self._is_users(function.__globals__.get("__name__")):
            return [function.__module__, function.__qualname__, *(parts if "<" in function.__qualname__ else [])]
        codes = list(_nested(function.__code__))
        self.code.add(Digest(codes).text())
        names = sorted({name for code in codes for name in code.co_names})
        parts += [function.__globals__[name] for name in names if name in function.__globals__]
        imported = [
            step.argval for code in codes for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"
        ]
        self.libraries.update({name.partition(".")[0] for name in imported} - {"inversa", *sys.stdlib_module_names})
        modules = [part for part in parts if isinstance(part, ModuleType) and self._is_users(part.__name__)]
        return [*codes, *parts, *(vars(module).get(name) for module in modules for name in names)]

    def _is_users(self, name: str | None) -> bool:
        """Whether a module is the user's own, and not inversa, an installed library or part of Python."""
        if name is None or name not in sys.modules or name == "__main__":
            return True
        package, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
        if package == "inversa" or package in sys.stdlib_module_names:
            return False
        if file and _is_installed(file):
            self.libraries.add(package)
            return False
        self.modules.add(sys.modules[name])
        return True


@cache
def _is_installed(file: str) -> bool:
    path = Path(file)
    return (
        path.suffix != ".py"
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _listed(items: Any) -> list[Any]:
    return list(items or ())
