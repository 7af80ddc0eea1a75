"""The rules that a sounding's values must keep, and the form in which the solver takes those that do."""

from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array, every
from ..data import require
from ..errors import InputError
from .binding import rows_of
from .likelihood import Measurements

if TYPE_CHECKING:
    from .problem import Problem

#: The key of `Measurements.roots` in a chunk.
ROOTS = "prior_root", ""


class Chunk(NamedTuple):
    """The soundings from `start` to `stop`.

    Attributes:
        values: Arrays with a row per sounding, or one row for all. A key is the argument, and the name of the input
            or block within it if there is one.
    """

    start: int
    stop: int
    values: dict[tuple[str, str], Array]

    @property
    def size(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Chunk":
        """Some of them, by their numbers in the batch."""
        rows = slice(start - self.start, stop - self.start)
        return Chunk(start, stop, rows_of(self.values, rows))

    def take(self, places: Array) -> "Chunk":
        """Those at some places in it, which are then numbered as if they followed each other."""
        return Chunk(self.start, self.start + len(places), rows_of(self.values, places))

    def named(self, argument: str) -> dict[str, Array]:
        """The arrays of one argument."""
        return {name: values for (owner, name), values in self.values.items() if owner == argument}


class Prepared(NamedTuple):
    """The usable soundings of a chunk.

    Attributes:
        rows: Their places in the chunk.
        data: Their measurements.
        starts: Where to start each, in the coordinates of the problem's space.
        faults: What is wrong with each of the others, by its place.
    """

    rows: Array
    data: Measurements
    starts: Array
    faults: dict[int, str]


class _Rule(NamedTuple):
    """The arguments of `require`, with a leading axis of soundings."""

    good: Array
    values: Array
    what: str
    rule: str
    labels: Any

    def require(self, row: int) -> None:
        good = self.good[row if len(self.good) > 1 else 0]
        require(good, self.values[row if len(self.values) > 1 else 0], self.what, self.rule, self.labels)


def require_usable(problem: "Problem", shared: Chunk) -> None:
    """Raise `InputError` for a bad value among those that all soundings share."""
    for rule in _state_rules(problem, shared):
        rule.require(0)
    # A channel that is never measured needs no noise level.
    for scale in shared.named("noise_sd").values():
        _noise_rule(problem, scale, np.isnan(scale) & ~np.isnan(scale).all(), "`noise_sd`").require(0)


def prepare(problem: "Problem", chunk: Chunk) -> Prepared:
    """Set aside the soundings that have a bad value, and prepare the others."""
    y, scale = chunk.values["y", ""], chunk.values.get(("noise_sd", ""))
    present = _present(y)
    faults = _faults(
        [*_measurement_rules(problem, y, present, scale, "`ys`"), *_state_rules(problem, chunk)], chunk.size
    )
    rows = np.arange(chunk.size)
    if faults:
        rows = np.delete(rows, list(faults))
        chunk = Chunk(0, len(rows), {key: v if len(v) < chunk.size else v[rows] for key, v in chunk.values.items()})
        y, scale, present = y[rows], chunk.values.get(("noise_sd", "")), None if present is None else present[rows]
    offset, starts = _offset_and_starts(problem, chunk)
    data = _measurements(problem, y, present, scale, offset, chunk.named("inputs"))
    return Prepared(rows, data._replace(roots=chunk.values.get(ROOTS)), starts, faults)


def prepare_one(problem: "Problem", y: Array, inputs: dict[str, Array]) -> Measurements:
    """The same for one measurement (1, m), where a bad value raises `InputError`."""
    present = _present(y)
    for rule in _measurement_rules(problem, y, present, None, "`y`"):
        rule.require(0)
    return _measurements(problem, y, present, None, None, inputs)


def prepare_state(problem: "Problem", parts: dict[str, Array], what: str) -> Array:
    """x (N,) from parts of one state as a chunk holds them. The rest is at the prior's centre."""
    x = _with_parts(problem, parts, problem.space.state(problem.space.centre[None]))
    for allowed, rule in problem.space.rules(x):
        if not allowed.all():
            require(allowed[0], x[0], what, rule, problem.unknowns.elements)
    return x[0]


def _present(y: Array) -> Array | None:
    finite = np.isfinite(y)
    return None if every(finite) else finite


def _measurements(
    problem: "Problem",
    y: Array,
    present: Array | None,
    scale: Array | None,
    offset: Array | None,
    inputs: dict[str, Array],
) -> Measurements:
    if scale is None and problem.noise.complete:
        scale = problem.likelihood(y.shape[1]).scale
    else:
        scale = problem.likelihood(y.shape[1]).scale if scale is None else scale
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, np.ones(y.shape[1]))
    y = np.ascontiguousarray(y) if present is None else np.where(present, y, 1.0)
    return Measurements(y, present, scale, offset, inputs)


def _faults(rules: list[_Rule], count: int) -> dict[int, str]:
    faults: dict[int, str] = {}
    for rule in rules:
        if rule.good.all():
            continue
        for row in np.flatnonzero(np.broadcast_to(~rule.good.all(axis=1), count)).tolist():
            try:
                rule.require(row)
            except InputError as error:
                faults.setdefault(row, str(error))
    return faults


def _measurement_rules(
    problem: "Problem", y: Array, present: Array | None, scale: Array | None, what: str
) -> Iterator[_Rule]:
    likelihood, channels = problem.likelihood(y.shape[1]), problem.noise.channels
    if present is not None:
        yield _Rule(~np.isinf(y), y, what, "finite, or NaN for a missing channel", channels)
    for noise, index in () if likelihood.gaussian else likelihood.groups:
        allowed = np.ones(y.shape, bool)
        allowed[:, index], rule = noise.allows(y[:, index])
        yield _Rule(allowed | np.isnan(y), y, what, rule, channels)
    if scale is not None:
        yield _noise_rule(problem, scale, False if present is None else ~present, "`noise_sd`")
    elif not problem.noise.complete:
        what = f"In each channel that {what} has, the noise's `{problem.noise.scale_name}`"
        yield _noise_rule(problem, likelihood.scale, False if present is None else ~present, what)


def _noise_rule(problem: "Problem", scale: Array, unused: Array | bool, what: str) -> _Rule:
    good = (np.isfinite(scale) & (scale > 0)) | unused
    return _Rule(good, scale, what, "positive and finite", problem.noise.channels)


def span_of(problem: "Problem", name: str) -> slice:
    """The place of a block among the unknowns. The name "" stands for the whole state."""
    return problem.unknowns[name].span if name else slice(0, problem.state.size)


def _with_parts(problem: "Problem", parts: dict[str, Array], x: Array) -> Array:
    """States (k, N), or one for all, with the parts that an argument gives in place of their own."""
    x = x.repeat(max(map(len, (x, *parts.values()))) // len(x), axis=0)
    for name, values in parts.items():
        x[:, span_of(problem, name)] = values
    return x


def _given_states(problem: "Problem", chunk: Chunk, argument: str, otherwise: Array) -> Array:
    """x with an argument's parts. A start of only NaN, as a batch holds for a sounding with no answer, is no start."""
    parts = chunk.named(argument)
    x = _with_parts(problem, parts, otherwise)
    if argument == "start" and np.isnan(x).any():
        unset = reduce(np.logical_and, (np.isnan(values).all(axis=1, keepdims=True) for values in parts.values()))
        return np.where(unset, otherwise, x)
    return x


def _state_rules(problem: "Problem", chunk: Chunk) -> Iterator[_Rule]:
    space = problem.space
    for argument in ("prior_mean", "start"):
        if chunk.named(argument):
            x = _given_states(problem, chunk, argument, space.state(space.centre[None]))
            # A prior mean may lie beyond the bounds, whose rules come last.
            for allowed, rule in islice(space.rules(x), 2 if argument == "prior_mean" else None):
                if not allowed.all():
                    yield _Rule(allowed, x, f"`{argument}`", rule, problem.unknowns.elements)


def _offset_and_starts(problem: "Problem", chunk: Chunk) -> tuple[Array | None, Array]:
    """Each sounding's prior mean on the working scale, if it has its own prior, and its start."""
    space = problem.space_for(chunk.values.get(ROOTS))

    def filled(argument: str, z: Array) -> Array:
        given = space.to_working(_given_states(problem, chunk, argument, space.natural(z)))
        z = np.array(np.broadcast_to(z, (chunk.size, z.shape[1])))
        for name in chunk.named(argument):
            z[:, span_of(problem, name)] = given[:, span_of(problem, name)]
        return z

    offset, starts = None, np.tile(space.centre, (chunk.size, 1))
    if not chunk.size:
        return offset, starts
    if chunk.named("prior_mean") or ROOTS in chunk.values:
        offset = filled("prior_mean", space.offset[None])
        starts[:] = np.concatenate([whitening.centre for whitening in space.whitenings])
        starts = space.nearest_inside(starts, offset)
    if chunk.named("start"):
        given = filled("start", space.working(starts, offset))
        starts = space.nearest_inside(space.coordinates(given, offset), offset)
    return offset, starts
