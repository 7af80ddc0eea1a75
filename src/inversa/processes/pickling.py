"""Pickles the user's code as it is now, for another process."""

import gc
import io
import os
import sys
import sysconfig
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from ..errors import InputError

CACHED_FUNCTION = type(lru_cache(print))
_LOCK = threading.Lock()
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# A worker of a Dask cluster may serve this many runs at once without unpickling them again and again.
_MOST_KEPT = 2
# inversa's dependencies and theirs, which hold no tables or settings of a model's. A library that ctypes loads may.
_STATELESS = {
    *("inversa", "numpy", "scipy", "pandas", "xarray", "jax", "jaxlib", "ml_dtypes", "opt_einsum", "arviz_stats"),
    *("cloudpickle", "psutil", "threadpoolctl", "xxhash", "lazy_loader", "packaging", "dateutil", "pytz", "six"),
    *("typing_extensions", "cython_runtime", *sys.stdlib_module_names - {"ctypes"}),
}
_unpickled: dict[str, Any] = {}


class Pickled(NamedTuple):
    """An object's pickle.

    Attributes:
        key: One that no other has, so that two runs never share a copy, or its caches.
        content: The bytes.
        imports_code: Whether it names a module that `may_keep_state`, which a worker has to import for itself.
        defines_classes: Whether it holds a class by value.
    """

    key: str
    content: bytes
    imports_code: bool
    defines_classes: bool


def may_keep_state(module: str) -> bool:
    """Whether a module of this name could hold a model's tables or settings."""
    return not module.startswith("_") and module.partition(".")[0] not in _STATELESS


def pickled(target: Any) -> Pickled:
    """Pickle an object, with what it uses from the user's own modules by value if they allow it.

    A worker that imported such a module might not find it, or find it without what was set or edited since.
    """
    with suppress(Exception), _by_value():
        return _dump(target)
    try:
        with _LOCK:
            return _dump(target)
    except Exception as error:
        raise InputError(f"To reach workers the model must travel by cloudpickle, and it does not: {error}.") from error


def unpickled(pickle: Pickled, kept: int = _MOST_KEPT) -> Any:
    """This process's copy of a pickled object, or None if it has none and the content was left out."""
    with _LOCK:
        if pickle.content and pickle.key not in _unpickled:
            if len(_unpickled) >= kept:
                del _unpickled[next(iter(_unpickled))]
            if pickle.defines_classes:
                # cloudpickle would reuse a class that is still alive, with whatever an earlier run left in it.
                gc.collect()
            _unpickled[pickle.key] = cloudpickle.loads(pickle.content)
        return _unpickled.get(pickle.key)


@contextmanager
def _by_value() -> Iterator[None]:
    """Within this, cloudpickle takes the user's own modules by value."""
    with _LOCK, ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name in _users_modules(tuple(sys.modules)):
            if type(module := sys.modules.get(name)) is ModuleType and module.__name__ == name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@lru_cache(1)
def _users_modules(imported: tuple[str, ...]) -> list[str]:
    return list(filter(is_users, imported))


def is_users(module: str | None) -> bool:
    """Whether the module of this name is the user's own: a script, or a Python file outside any installed package."""
    if module == "__main__" or module not in sys.modules:
        return True
    return _is_own_file(module, getattr(sys.modules[module], "__dict__", {}).get("__file__"))


@cache
def _is_own_file(module: str, file: str | None) -> bool:
    if not file or not file.lower().endswith(".py") or module.partition(".")[0] == "inversa":
        return False
    return not ("site-packages" in file or "dist-packages" in file or file.startswith(_STANDARD_LIBRARY))


def _dump(target: Any) -> Pickled:
    pickler = _Pickler(stream := io.BytesIO())
    pickler.dump(target)
    return Pickled(uuid.uuid4().hex, stream.getvalue(), pickler.imports_code(), pickler.defines_classes)


class _Pickler(cloudpickle.Pickler):
    """cloudpickle sends a function under `functools.cache` by its name. Here it goes by value, with an empty cache."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        #: The modules that were met, or whose functions and classes were.
        self.modules: set[Any] = set()
        self.defines_classes = False

    def imports_code(self) -> bool:
        """Whether it has named a module that may keep state."""
        imported = self.modules - cloudpickle.list_registry_pickle_by_value()
        return any(name in sys.modules and may_keep_state(name) for name in imported)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType | BuiltinFunctionType | CACHED_FUNCTION):
            self.modules.add(value.__module__)
        self.defines_classes |= isinstance(value, type) and _is_by_value(value)
        if type(value) is CACHED_FUNCTION and _is_by_value(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _is_by_value(definition: Any) -> bool:
    """Whether a worker could not import a function or class, or is not to."""
    module, by_value = definition.__module__, {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return "<locals>" in definition.__qualname__ or module not in sys.modules or module in by_value


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
