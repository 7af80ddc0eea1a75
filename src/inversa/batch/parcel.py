"""How a job travels to another process, and is run there."""

import os
import sys
import threading
from contextlib import nullcontext
from typing import NamedTuple

import cloudpickle
import xxhash

from ..store.fingerprint import Digest
from .chunk import Chunk
from .job import Job, Outcome

_WITHOUT_SETTINGS = {"numpy", "scipy", "pandas", "xarray", "psutil", "threadpoolctl"}
_REGISTRY = threading.Lock()
# A NumPy model may reuse its arrays, so the threads of a worker take turns.
_TURN = threading.Lock()
_unpacked: dict[str, Job] = {}


class Parcel(NamedTuple):
    """A pickled job.

    Attributes:
        key: The same for the same bytes.
        content: The pickle.
        whole: Whether it holds all that the model depends on. If not, a worker imports code that may keep settings.
    """

    key: str
    content: bytes
    whole: bool


def pack(job: Job) -> Parcel:
    """Pickle a job, with the functions of the user's modules by value if they allow it.

    A worker that imported such a module might not find it, or find it without what was set or edited since.
    """
    reached = Digest(job.problem)
    with _REGISTRY:
        added = [
            module for module in reached.modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            content = cloudpickle.dumps(job)
        except Exception:
            content = None
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
    whole = content is not None and reached.libraries <= _WITHOUT_SETTINGS
    content = content or cloudpickle.dumps(job)
    return Parcel(xxhash.xxh3_128_hexdigest(content), content, whole)


def unpack(parcel: Parcel) -> Job:
    """The job, which is kept so that it is loaded and compiled once."""
    with _REGISTRY:
        if parcel.key not in _unpacked:
            if len(_unpacked) > 1:
                del _unpacked[next(iter(_unpacked))]
            _unpacked[parcel.key] = cloudpickle.loads(parcel.content)
        return _unpacked[parcel.key]


def run(parcel: Parcel, chunk: Chunk) -> Outcome | None:
    """Work through a chunk in a worker. None if the model tried to exit the process."""
    job = unpack(parcel)
    try:
        with nullcontext() if job.problem.forward.backend == "jax" else _TURN:
            return job.run(chunk)
    except SystemExit:
        return None


class Surroundings(NamedTuple):
    """What a worker that is kept between calls must take over from its parent at each."""

    folder: str
    path: list[str]
    environment: dict[str, str]

    def adopt(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
