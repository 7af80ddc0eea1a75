"""How a function travels to another process, and is called there."""

import io
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import cloudpickle
import xxhash

from ..errors import InputError
from .digest import Digest

_WITHOUT_SETTINGS = {"numpy", "scipy", "pandas", "xarray", "psutil", "threadpoolctl"}
_CACHED = type(lru_cache(print))
_LOCK = threading.Lock()
_MOST_KEPT = 2
_unpacked: dict[str, Callable[..., Any]] = {}


class Parcel(NamedTuple):
    """A pickled function.

    Attributes:
        key: The same for the same bytes.
        content: The pickle.
        whole: Whether it holds all that the function depends on. If not, a worker imports code that may keep settings.
    """

    key: str
    content: bytes
    whole: bool


def pack(function: Callable[..., Any]) -> Parcel:
    """Pickle a function, with what it uses from the user's own modules by value if that allows it.

    A worker that imported such a module might not find it, or find it without what was set or edited since.
    """
    reached, content = Digest(function), None
    with _LOCK, ExitStack() as registered, suppress(Exception):
        for module in reached.modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        content = _dumps(function)
    whole = content is not None and reached.libraries <= _WITHOUT_SETTINGS
    try:
        content = content or _dumps(function)
    except Exception as error:
        raise InputError(f"To reach workers the model must travel by cloudpickle, and it does not: {error}.") from error
    return Parcel(xxhash.xxh3_128_hexdigest(content), content, whole)


def _dumps(function: Callable[..., Any]) -> bytes:
    _Pickler(stream := io.BytesIO()).dump(function)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle sends a function under `functools.cache` by its name, which no worker finds in a script."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED and value.__module__ in {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def call(parcel: Parcel, *arguments: Any) -> Any:
    """Call a parcel's function, or give None if it tries to exit. It is kept, so that it loads and compiles once."""
    with _LOCK:
        if parcel.key not in _unpacked:
            if len(_unpacked) == _MOST_KEPT:
                del _unpacked[next(iter(_unpacked))]
            _unpacked[parcel.key] = cloudpickle.loads(parcel.content)
        function = _unpacked[parcel.key]
    try:
        return function(*arguments)
    except SystemExit:
        return None
