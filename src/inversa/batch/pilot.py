"""What `infer_many` works out once for a whole batch, from soundings all over it.

That is whether the model is expensive, an emulator if so, and a search of the prior for other modes. The model runs in
the workers, and all that it gives is kept in the store, so a run that resumes makes none of these calls again.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..emulator.training_set import TrainingSet
from ..errors import InputError
from ..gaussian.from_solver import retrieval_of
from ..linalg.reproducible import reproducible
from ..model.agreement import same_answers
from ..posterior.emulation.call_log import EXPENSIVE_SECONDS, CallLog
from ..posterior.emulation.coordinates import Coordinates, EmulatedModel
from ..posterior.emulation.examination import MOST_UNKNOWNS, can_emulate
from ..posterior.emulation.shared import InputScales, SharedEmulator, first_calls, train_shared
from ..posterior.prior_region import PriorRegion
from ..posterior.shared_search import Ambiguities, find_ambiguities, spread_states
from ..problem.binding import row_of
from ..problem.chunk import Chunk, Prepared, prepare
from ..problem.own_covariance import with_covariances
from ..solver.objective import Objective
from ..solver.solve import solve
from ..solver.status import Status
from ..store.schema import Columns
from .job import Job
from .scheduler import spread

if TYPE_CHECKING:
    from .run import Run

# Fewer soundings than this are examined one by one.
_LEAST_SOUNDINGS = 4
# The soundings whose inputs, gaps and noise the search uses, and the emulator.
_SEARCHED, _EMULATED = 32, 256
# The search retrieves from a state for every two soundings, within these limits. The lower one is divided by the calls
# of a Jacobian, and is four times as high for a model that takes many states at once.
_LEAST_STATES, _MOST_STATES = 4096, 4096
# Where soundings have their own prior covariances, it takes one that is wider than this share of them.
_WIDE_PRIOR = 0.75
# With more states than this for each sounding, each might as well search for itself.
_STATES_EACH = 64
# About what a retrieval takes, in Jacobians.
_JACOBIANS = 8
# A shared emulator takes from 2 to 15 calls for each sounding, within these limits, and the retrieval of one.
_LEAST_CALLS, _USUAL_CALLS, _MOST_CALLS = 64, 160, 600
# A sounding that is sampled directly takes this many calls, even if it is nearly Gaussian.
_DIRECT_CALLS = 500
# The calls that are timed. The first may include compiling, or reading tables.
_TIMED_CALLS = 3
# The saved calls that are repeated, where no stored answer shows that the model is the same.
_REPEATED = 3
_UNITS = ("origin", "scale", "prediction", "noise", "logarithmic")


class Pilot(NamedTuple):
    """What all soundings share.

    Attributes:
        expensive: Whether emulators stand in for the model.
        ambiguities: The result of the search, or None if each sounding has to search for itself.
        emulator: The shared one, if there is one.
        calls: Those of the model that all this took.
    """

    expensive: bool = False
    ambiguities: Ambiguities | None = None
    emulator: SharedEmulator | None = None
    calls: int = 0


def run_pilot(job: Job, run: "Run", capacity: int, *, shared: bool) -> Pilot:
    """The pilot of a batch. Without `shared`, it only decides whether the model is expensive.

    `capacity` is as for `Objective.compiled`.
    """
    steps, count, budget = _Steps(job, run), run.soundings.count, job.options["max_calls"] or np.inf
    expensive = job.problem.forward.expensive
    if expensive is None:
        expensive = bool(budget < _DIRECT_CALLS) or steps.is_slow()
    size = job.problem.unknowns.size
    if not shared or count < _LEAST_SOUNDINGS or size > MOST_UNKNOWNS or not steps.choose_prior():
        return Pilot(expensive, calls=steps.calls)
    # What is shared may take half as much as `max_calls` allows all the soundings.
    allowed = count * budget / 2
    if expensive:
        emulator = steps.train_emulator(allowed) if allowed >= 2 * _LEAST_CALLS + _JACOBIANS * size else None
        return Pilot(True, steps.search_emulator(emulator) if emulator else None, emulator, steps.calls)
    model = job.problem.forward
    least = _LEAST_STATES * (4 if model.vectorized or model.backend == "jax" else 1) // (size + 1)
    states = min(max(count // 2, least), _MOST_STATES, _STATES_EACH * count)
    ambiguities = steps.search(states, capacity) if states * _JACOBIANS * (size + 1) <= allowed else None
    return Pilot(False, ambiguities, None, steps.calls)


class _Steps:
    """The steps of a pilot.

    Attributes:
        calls: Those of the model so far, with those of the run that this one resumes.
    """

    def __init__(self, job: Job, run: "Run") -> None:
        self._job, self._run, self._saved = job, run, dict(run.saved)
        self._rng = np.random.default_rng(job.options["seed"])
        self._problem, self._covariances = job.problem, dict[str, Array]()
        self.calls = 0
        if not (run.confirmed or self._is_of_this_model()):
            self._saved = {}

    def _is_of_this_model(self) -> bool:
        """Whether the model repeats a few of the saved calls. Where there are none, little is lost by starting anew."""
        if "pilot_round_0_values" not in self._saved:
            return False
        rows, z, values = (self._saved[f"pilot_round_0_{name}"] for name in ("rows", "z", "values"))
        noise, some = self._saved["pilot_retrieval_noise"], np.flatnonzero(np.isfinite(values).all(axis=1))[:_REPEATED]
        same = same_answers(values[some], lambda i: self._predict(rows[some[i]], z[some[i]]), lambda v: v / noise)
        # The count is to be that of a run that was never stopped.
        self.calls = 0
        return same

    def once(self, name: str, work: Callable[[], dict[str, Any]]) -> Columns:
        """The arrays that some work gives, from the store if it was done before. Work that gave none is not kept."""
        prefix, before = f"pilot_{name}_", self.calls
        if f"{prefix}calls" in self._saved:
            self.calls += int(self._saved[f"{prefix}calls"])
        elif results := work():
            results["calls"] = self.calls - before
            self._saved |= {prefix + key: np.asarray(values) for key, values in results.items()}
            self._run.save(self._saved)
        return {key.removeprefix(prefix): values for key, values in self._saved.items() if key.startswith(prefix)}

    def is_slow(self) -> bool:
        """Whether the model is expensive, at the first of a few soundings for which it gives a value."""

        def work() -> dict[str, Any]:
            for row in np.roll(spread(np.arange(self._run.soundings.count), _LEAST_SOUNDINGS), -1):
                for _, slow in self._map(_is_slow, np.array([row])):
                    return {"expensive": slow}
            return {}

        return bool(self.once("timing", work).get("expensive", False))

    def choose_prior(self) -> bool:
        """Where soundings have their own `prior_cov`, take one that is wider than most. Returns whether it is valid."""
        if not self._problem.stated:
            return True
        rows = spread(np.arange(self._run.soundings.count), _SEARCHED)
        each = [row_of(self._run.chunk(rows[i : i + 1]).named("prior_cov"), 0) for i in range(len(rows))]
        with np.errstate(all="ignore"):
            volumes = np.array([sum(np.log(cov.diagonal()).sum() for cov in own.values()) for own in each])
        self._covariances = each[np.argsort(volumes)[int(_WIDE_PRIOR * np.count_nonzero(volumes < np.inf))]]
        try:
            self._problem = with_covariances(self._problem, self._covariances)
        except InputError:
            return False
        return True

    def search(self, count: int, capacity: int) -> Ambiguities | None:
        """The search with the model itself, from so many states."""
        rows, space = spread(np.arange(self._run.soundings.count), _SEARCHED), self._problem.space

        def work() -> dict[str, Any]:
            states = spread_states(space, PriorRegion.of(space, space.centre), self._rng, count)
            parts = np.array_split(states, len(rows))
            found = self._map(
                _search, rows, lambda some: ([parts[i] for i in rows.searchsorted(some)], capacity, self._covariances)
            )
            tried = sum(value[1] for _, value in found)
            both = np.vstack([np.empty((0, 2 * space.size)), *(v[0] for _, v in found)])
            # In an order that the workers have no part in.
            return {"found": np.unique(both, axis=0)} if tried > count / 4 else {}

        result = self.once("search", work)
        return Ambiguities(space, *np.split(result["found"], 2, axis=1)) if result else None

    def train_emulator(self, allowed: float) -> SharedEmulator | None:
        """Retrieve a typical sounding, and then call the model all over the prior."""
        rows, (_, data, *_) = self._usable_soundings()
        if len(rows) < _LEAST_SOUNDINGS:
            return None
        y = data.y if data.present is None else np.where(data.present, data.y, np.nan)
        distances = np.abs(y - np.ma.median(np.ma.masked_invalid(y), axis=0).data) / data.scale
        typical = int(np.nan_to_num(distances, nan=1e100).sum(axis=1).argmin())
        scales = InputScales.of(data.inputs, typical)

        def retrieval() -> dict[str, Any]:
            found = self._map(_first_calls, rows[typical : typical + 1], lambda _: (scales, self._covariances))
            return found[0][1] if found else {}

        first = self.once("retrieval", retrieval)
        if not first:
            return None
        units = {name: first[name] for name in _UNITS}
        coordinates = Coordinates(self._problem.space, region=PriorRegion(*first["region"]), **units)
        known, rounds = TrainingSet(*(first[name] for name in TrainingSet._fields)), iter(range(_MOST_CALLS))

        def call(which: Array, z: Array) -> tuple[Array, Array, Array]:
            def work() -> dict[str, Any]:
                return {"rows": rows[which], "z": z, "values": self._predict(rows[which], z)}

            made = self.once(f"round_{next(rounds)}", work)
            return rows.searchsorted(made["rows"]), made["z"], made["values"]

        count = self._run.soundings.count
        most = min(max(15 * count, 2 * _LEAST_CALLS), max(min(_MOST_CALLS, allowed) - self.calls, 2 * _LEAST_CALLS))
        calls = range(int(np.clip(2 * count, _LEAST_CALLS, _USUAL_CALLS)), int(most))
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return train_shared(coordinates, known, scales, data, call, calls, self._rng)
        return None

    def search_emulator(self, shared: SharedEmulator) -> Ambiguities:
        """The search with the emulator in the model's place."""
        _, (_, data, starts, _) = self._usable_soundings()
        problem, own, found = self._problem, shared.coordinates, []
        states = spread_states(
            own.space, own.region, self._rng, min(2 * _LEAST_STATES // len(own.origin), _MOST_STATES)
        )
        rows = spread(np.arange(len(starts)), _SEARCHED // 4)
        for row, part in zip(rows, np.array_split(states, len(rows)), strict=True):
            one = data.take(np.array([row]))
            many = one._replace(y=one.y.repeat(len(part), axis=0))
            objective = Objective(problem, many, EmulatedModel(own, shared.given(one.inputs)))
            with np.errstate(all="ignore"):
                found.append(find_ambiguities(objective, starts[[row] * len(part)], part, len(part))[0])
        return Ambiguities(own.space, *np.split(np.vstack(found), 2, axis=1))

    def _usable_soundings(self) -> tuple[Array, Prepared]:
        """The numbers of usable soundings from all over the batch, and those soundings."""
        rows = spread(np.arange(self._run.soundings.count), _EMULATED)
        chunks = [self._run.chunk(rows[i : i + 1]).values for i in range(len(rows))]
        values = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}
        prepared = prepare(self._problem, Chunk(0, len(rows), values))
        return rows[prepared.rows], prepared

    def _predict(self, rows: Array, z: Array) -> Array:
        """F (k, m) for the soundings with these numbers, which may repeat, at z (k, N)."""
        predictions = np.full((len(z), self._job.channels.size), np.nan)
        for some, values in self._map(_predict, np.unique(rows), lambda some: ([z[rows == row] for row in some],)):
            for row, own in zip(some, values, strict=True):
                predictions[rows == row] = own
        return predictions

    def _map(
        self, function: Callable[..., Any], rows: Array, arguments: Callable[[Array], Any] = lambda rows: ()
    ) -> list[tuple[Array, Any]]:
        """Groups of soundings with the values that a worker gave for them. One that killed its worker is left out."""
        done = [
            each for each in self._run.map(function, rows, arguments, waits=False) if not isinstance(each.value, Status)
        ]
        self.calls += sum(each.value[0] for each in done)
        return [(each.rows, each.value[1]) for each in done if each.value[1] is not None]


# Workers run the rest. Each gives its calls of the model and its result, which is None if it has none.


def _guarded(job: Job, chunk: Chunk, work: Callable[[Objective, Prepared], Any]) -> tuple[int, Any]:
    """A fault in the model is left for the soundings themselves to meet and report."""
    prepared = prepare(job.problem, chunk)
    if not len(prepared.rows):
        return 0, None
    objective = job.objective(prepared.data)
    try:
        with np.errstate(all="ignore"), reproducible():
            result = work(objective, prepared)
    except Exception:
        result = None
    return objective.calls, result


def _with_prior(job: Job, covariances: dict[str, Array]) -> Job:
    return job.with_problem(with_covariances(job.problem, covariances)) if covariances else job


def _is_slow(job: Job, chunk: Chunk) -> tuple[int, bool | None]:
    def work(objective: Objective, prepared: Prepared) -> bool | None:
        log, states = CallLog(objective.evaluator), prepared.starts.repeat(1 + 7 * job.problem.forward.vectorized, 0)
        for _ in range(_TIMED_CALLS):
            if log.quickest > EXPENSIVE_SECONDS:
                objective.with_evaluator(log).outputs(states)
        return log.slow if np.isfinite(log.quickest) else None

    return _guarded(job, chunk, work)


def _search(
    job: Job, chunk: Chunk, parts: list[Array], capacity: int, covariances: dict[str, Array]
) -> tuple[int, Any]:
    def work(objective: Objective, prepared: Prepared) -> tuple[Array, int]:
        own = [parts[row] for row in prepared.rows]
        members = np.arange(len(own)).repeat([len(part) for part in own])
        data = prepared.data.take(members)._replace(y=prepared.data.y[members])
        return find_ambiguities(objective.with_data(data), prepared.starts[members], np.vstack(own), capacity)

    return _guarded(_with_prior(job, covariances), chunk, work)


def _first_calls(job: Job, chunk: Chunk, scales: InputScales, covariances: dict[str, Array]) -> tuple[int, Any]:
    def work(objective: Objective, prepared: Prepared) -> dict[str, Any] | None:
        log = CallLog(objective.evaluator)
        logged = objective.with_evaluator(log)
        gaussian = retrieval_of(logged, solve(logged, prepared.starts))
        if not can_emulate(gaussian):
            return None
        coordinates, known = first_calls(objective, gaussian.estimate, log, scales)
        return {name: getattr(coordinates, name) for name in (*_UNITS, "region")} | known._asdict()

    return _guarded(_with_prior(job, covariances), chunk, work)


def _predict(job: Job, chunk: Chunk, points: list[Array]) -> tuple[int, Any]:
    def work(objective: Objective, prepared: Prepared) -> list[Array]:
        own = (objective.take(np.array([i])).without_gaps() for i in range(len(points)))
        return [each.outputs_at(z)[:, : job.channels.size] for each, z in zip(own, points, strict=True)]

    return _guarded(job, chunk, work)
