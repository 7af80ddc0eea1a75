"""What a run can be continued from, in memory and in a checkpoint file.

A run is a fixed function of its seed and of the model's answers. To continue one is to repeat it from the start with
those answers at hand, which costs no calls, so the samplers need to save no state of their own.
"""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..arrays import Array
from ..atomic import replacing
from ..errors import InputError, StoreMismatchError
from ..model.agreement import same_answers
from ..model.cache import EvaluationCache
from ..model.protocol import Evaluator, Failures, Inputs, Wrapper
from ..solver.objective import Objective

#: The most numbers of each kind of call that a result keeps (64 MB), and that a checkpoint does (1 GB).
RESULT_CAPACITY, FILE_CAPACITY = 2**23, 2**27
_FORMAT, _VERSION = "inversa checkpoint", 2
_PREDICTIONS, _JACOBIANS, _CHOICE = 0, 1, 2


class Calls(NamedTuple):
    """States (k, N), and what the model gave there: predictions (k, m), or transposed Jacobians (k, n, m)."""

    states: Array
    values: Array


NO_CALLS = Calls(np.empty((0, 0)), np.empty((0, 0)))


class Checkpoint(NamedTuple):
    """A run's seed, its start in u, its calls, and whether it took the model to be expensive."""

    seed: int
    start: Array
    predictions: Calls = NO_CALLS
    jacobians: Calls = NO_CALLS
    expensive: bool | None = None

    def fill(self, cache: EvaluationCache, inputs: Inputs) -> None:
        """Put the calls into a cache."""
        for table, (states, values) in ((cache.predictions, self.predictions), (cache.jacobians, self.jacobians)):
            if len(states):
                table.add(states, inputs, values)

    def with_calls_of(self, cache: EvaluationCache) -> "Checkpoint":
        """The checkpoint with what a cache holds."""
        predictions, jacobians = (Calls(*table.arrays()[::2]) for table in (cache.predictions, cache.jacobians))
        return self._replace(predictions=predictions, jacobians=jacobians)


class CheckpointFile(Wrapper):
    """Appends each answer of the model to a file as soon as it is there.

    The file is a series of NumPy arrays: a header in JSON, and then for each batch its kind, states and values. The
    choice of whether the model is expensive is a batch of its own kind.
    """

    def __init__(self, evaluator: Evaluator, path: Path) -> None:
        super().__init__(evaluator)
        self._path = path

    def open(self, objective: Objective, checkpoint: Checkpoint) -> Checkpoint:
        """What the file holds, if it exists and is of this model and measurement. Else start it with this."""
        data, space = objective.data, objective.space
        parts = data.y, data.present, data.scale, space.offset, space.lower, space.upper
        digest = xxhash.xxh3_64_hexdigest(b"".join(np.asarray(part, float).tobytes() for part in parts))
        if self._path.exists():
            header, checkpoint = self._read()
            if header["digest"] != digest or not _same_model(objective, checkpoint.predictions):
                raise StoreMismatchError(
                    f"The checkpoint {self._path} is of another model, problem, measurement or inputs. "
                    "Delete it to start anew."
                )
            return checkpoint
        if not self._path.parent.is_dir():
            raise InputError(f"`checkpoint` must name a file in a folder that exists, but it is {self._path}.")
        header = {"format": _FORMAT, "version": _VERSION, "digest": digest}
        with replacing(self._path) as draft, open(draft, "wb") as file:
            np.save(file, json.dumps(header | {"seed": checkpoint.seed, "start": checkpoint.start.tolist()}))
        self._append(_PREDICTIONS, *checkpoint.predictions)
        self._append(_JACOBIANS, *checkpoint.jacobians)
        return checkpoint

    def predict(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        answer = self.evaluator.predict(x.copy(), inputs, max_calls)
        self._record(_PREDICTIONS, x, *answer)
        return answer

    def differentiate(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        answer = self.evaluator.differentiate(x.copy(), inputs, max_calls)
        self._record(_JACOBIANS, x, *answer)
        return answer

    def record_choice(self, expensive: bool) -> None:
        """Keep the choice, which a run that resumes could not make again: its first calls take no time."""
        self._append(_CHOICE, np.zeros((1, 0)), np.array([expensive]))

    def _record(self, kind: int, states: Array, values: Array, failures: Failures) -> None:
        """Calls that raised are left out, so that the next run makes them again."""
        self._append(kind, *(np.delete(each, list(failures), axis=0) for each in (states, values)))

    def _append(self, kind: int, states: Array, values: Array) -> None:
        with self._path.open("ab") as file:
            for array in (kind, states, values) if len(states) and file.tell() < 8 * FILE_CAPACITY else ():
                np.save(file, array)

    def _read(self) -> tuple[dict[str, Any], Checkpoint]:
        """The header and the checkpoint. A last batch that was cut off as it was written is removed."""
        batches: list[list[Calls]] = [[], [], []]
        try:
            with self._path.open("r+b") as file:
                header = json.loads(str(np.lib.format.read_array(file)))
                if header["format"] != _FORMAT or header["version"] > _VERSION:
                    raise ValueError(f"it has the format {header['format']!r}, version {header['version']}")
                with suppress(EOFError, ValueError):
                    while end := file.tell():
                        kind, states, values = (np.lib.format.read_array(file) for _ in range(3))
                        batches[int(kind)].append(Calls(states, values))
                file.truncate(end)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{self._path} is not a checkpoint that this `infer` can read ({error}). Name another file. "
                "To go on from a saved result, pass resume=inversa.load(path)."
            ) from error
        predictions, jacobians, choices = (
            Calls(*map(np.concatenate, zip(*each, strict=True))) if each else NO_CALLS for each in batches
        )
        expensive = bool(choices.values[-1]) if len(choices.values) else None
        return header, Checkpoint(header["seed"], np.array(header["start"]), predictions, jacobians, expensive)


def _same_model(objective: Objective, recorded: Calls) -> bool:
    """Whether the model gives the first, the middle and the last of its recorded predictions again."""
    finite = np.flatnonzero(np.isfinite(recorded.values).any(axis=1))
    if not len(finite):
        return True
    rows, data = np.unique(finite[[0, len(finite) // 2, -1]]), objective.data
    # Other noises have no fixed sd. The scatter of the predictions stands in for it.
    scale = data.scale if objective.likelihood.gaussian else np.nanstd(recorded.values[finite], axis=0) + 1e-300
    return same_answers(
        recorded.values[rows],
        lambda which: objective.evaluator.predict(recorded.states[rows[which]], data.inputs)[0],
        lambda values: values / scale,
    )
