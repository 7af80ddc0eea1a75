"""One emulator for all the soundings of a batch: a function of the state and of the inputs, over the whole prior.

It gives raw predictions, so each sounding's own noise and gaps cost nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ...arrays import Array
from ...emulator.selection import Candidates, Emulator
from ...emulator.training_set import TrainingSet
from ...emulator.warp import Warp
from ...gaussian.estimate import Estimate
from ...model.protocol import Inputs
from ...problem.likelihood import Measurements
from ...solver.objective import Objective
from .call_log import CallLog
from .coordinates import Coordinates
from .training import Training

# The most principal components of the inputs that the emulator depends on, and the least share of their sd.
_MOST_INPUTS, _LEAST_INPUT = 12, 1e-3
# The retrieval's Jacobians that are completed by derivatives by the inputs.
_MOST_JACOBIANS = 3
# The calls of the first round. Each later one takes half as many as all before it.
_FIRST_ROUND = 32
# A quarter of the draws come from a wider prior.
_WIDENINGS = (1.0, 1.0, 1.0, 1.5)
# Half of each later round goes to the most uncertain of this many times as many draws.
_CANDIDATES = 4
# An error is as good as none below this many noise sds, or below this share of how much predictions differ.
_NO_ERROR, _SMALL_SHARE = 0.1, 0.02
# The worst error may be this many times that. More is the sign of a feature that is not yet resolved.
_OUTLIER = 3.0
# An emulator that errs by more than this share is no guide to where the modes are.
_USELESS_SHARE = 0.1
# The error about a sounding's mode to aim for, in noise sds.
_LOCAL_ERROR = 0.02


class InputScales(NamedTuple):
    """The principal components of the inputs that are real numbers and vary. Any others act as noise would.

    Attributes:
        origin: Their values at the emulator's origin, side by side.
        axes: (p, values) the change in them for one sd of each component.
        duals: (values, p) gives the components from a change.
    """

    origin: Array
    axes: Array
    duals: Array

    @classmethod
    def of(cls, inputs: Inputs, origin: int) -> "InputScales":
        """From the inputs of some soundings, of which the one with this number is the origin."""
        table = _side_by_side(inputs, max(map(len, inputs.values()), default=1))
        centred = np.nan_to_num(table - table[min(origin, len(table) - 1)])
        sds = np.where(np.ptp(centred, axis=0) > 0, centred.std(axis=0), np.inf)
        _, sizes, axes = np.linalg.svd((centred - centred.mean(axis=0)) / sds / np.sqrt(len(table)), False)
        kept = np.flatnonzero(sizes > _LEAST_INPUT)[:_MOST_INPUTS]
        axes, sizes = axes[kept], sizes[kept, None]
        return cls(
            table[min(origin, len(table) - 1)], axes * sizes * np.nan_to_num(sds, posinf=0.0), (axes / sizes / sds).T
        )

    def points(self, inputs: Inputs, count: int) -> Array:
        """(count, p) for the inputs of so many soundings."""
        return np.nan_to_num(_side_by_side(inputs, count) - self.origin) @ self.duals

    def moved(self, inputs: Inputs, steps: Array) -> Inputs:
        """One sounding's inputs, with a row for each of the steps (k, p)."""
        table, moved = _side_by_side(inputs, 1) + steps @ self.axes, dict(inputs)
        for name in _real(inputs):
            part, table = np.split(table, [inputs[name].size], axis=1)
            moved[name] = part.reshape(len(steps), *inputs[name].shape[1:])
        return moved


def _real(inputs: Inputs) -> list[str]:
    return sorted(name for name, values in inputs.items() if values.dtype.kind == "f")


def _side_by_side(inputs: Inputs, count: int) -> Array:
    rows = (inputs[name].reshape(len(inputs[name]), -1) for name in _real(inputs))
    return np.hstack([np.empty((count, 0)), *(np.broadcast_to(each, (count, each.shape[1])) for each in rows)])


def first_calls(
    objective: Objective, estimate: Estimate, log: CallLog, scales: InputScales
) -> tuple[Coordinates, TrainingSet]:
    """The units and the first data of a shared emulator, from the retrieval of one sounding."""
    training = Training(objective, estimate, log, measured_only=False)
    own, known, count = training.coordinates, training.known, len(scales.axes)
    rows = known.distinct_slopes(_MOST_JACOBIANS)
    by_inputs = np.empty((len(rows), count, len(own.noise)))
    step = 1e-2 if objective.accuracies else 1e-6
    for i, point in enumerate(known.slope_points[rows] if count else ()):
        x = own.space.natural(np.tile(own.working(point), (count + 1, 1)))
        inputs = scales.moved(objective.data.inputs, step * np.eye(count + 1, count, -1))
        values = own.values(objective.evaluator.predict(x, inputs)[0])
        by_inputs[i] = np.nan_to_num(values[1:] - values[0]) / step
    padding = ((0, 0), (0, count))
    return own, TrainingSet(
        np.pad(known.points, padding),
        known.values,
        _slack(known.values),
        np.pad(known.slope_points[rows], padding),
        np.concatenate([known.slopes[rows], by_inputs], axis=1),
        scipy.linalg.block_diag(known.prior_root, np.eye(count)),
    )


def _slack(values: Array) -> Array:
    """Each sounding's own retrieval corrects the value and the slope, so no call has to be fitted exactly."""
    return 3 + 0.03 * np.linalg.norm(values, axis=1)


@dataclass(frozen=True, eq=False)
class SharedEmulator:
    """The emulator with its units.

    Attributes:
        error: The length of its error that nine in ten calls over the prior stay within, in noise sds.
        failed: (j, N) z at which the model gave no value.
    """

    coordinates: Coordinates
    scales: InputScales
    emulator: Emulator
    error: float
    failed: Array

    def given(self, inputs: Inputs) -> "SoundingEmulator":
        """The function of the state alone, for one sounding's inputs."""
        size, channels = len(self.coordinates.origin), len(self.coordinates.noise)
        nothing = np.zeros((1, size)), np.zeros((1, channels)), np.zeros((size, channels))
        return SoundingEmulator(self.emulator, self.scales.points(inputs, 1), *nothing)


class SoundingEmulator(NamedTuple):
    """A shared emulator at one sounding's `inputs` (1, p), plus a correction that is linear about its `mode`."""

    emulator: Emulator
    inputs: Array
    mode: Array
    offset: Array
    slopes: Array

    def anchored(self, mode: Array, values: Array, slopes: Array) -> "SoundingEmulator":
        """Corrected to have the true values (1, m) and transposed Jacobian (N, m) at a point (1, N)."""
        return self._replace(
            mode=mode,
            offset=self.offset + values - self.predict(mode),
            slopes=self.slopes + slopes - self.differentiate(mode)[0],
        )

    def predict(self, points: Array) -> Array:
        return self.emulator.predict(self._whole(points)) + self.offset + self._warp(points - self.mode) @ self.slopes

    def differentiate(self, points: Array) -> Array:
        slopes = self.emulator.differentiate(self._whole(points))[:, : points.shape[1]]
        return slopes + self._warp.slope(points - self.mode)[..., None] * self.slopes

    def uncertainty(self, points: Array) -> Array:
        """(k,) the relative size of the error to expect: that of the curvature which the emulator supplies."""
        linear = self.predict(self.mode) + (points - self.mode) @ self.differentiate(self.mode)[0]
        return np.linalg.norm(self.predict(points) - linear, axis=1)

    @property
    def _warp(self) -> Warp:
        return Warp(self.emulator.regression.warp.rates[: self.mode.shape[1]])

    def _whole(self, points: Array) -> Array:
        return np.hstack([points, self.inputs.repeat(len(points), axis=0)])


def train_shared(
    coordinates: Coordinates,
    known: TrainingSet,
    scales: InputScales,
    data: Measurements,
    call: Callable[[Array, Array], tuple[Array, Array, Array]],
    calls: range,
    rng: np.random.Generator,
) -> SharedEmulator | None:
    """Call the model at draws from the prior until the emulator is accurate. None if it stays useless.

    Args:
        coordinates: From `first_calls`.
        known: Likewise.
        scales: Of the inputs.
        data: Soundings from all over the batch, whose inputs and prior means are used in turn.
        call: Takes the numbers (k,) of some soundings and z (k, N), and gives them back with the predictions (k, m).
            A run that resumes gives back those that it has stored.
        calls: The least and the most to make.
        rng: For the draws.
    """

    def points_of(rows: Array, z: Array) -> Array:
        return np.hstack([coordinates.points(z), scales.points(data.take(rows).inputs, len(rows))])

    candidates, emulator, made = Candidates(known.points.shape[1]), None, 0
    error = spread = np.inf
    failed = np.empty((0, len(coordinates.origin)))
    while (count := min(max(_FIRST_ROUND, made // 2), calls.stop - made)) > 0:
        choosy = emulator is not None and emulator.knows_its_errors
        rows = (made + np.arange(count * (_CANDIDATES if choosy else 1))) % len(data.y)
        space, region, offset = coordinates.space, coordinates.region, data.take(rows).offset
        z = space.working(region.mirrored(space, region.draw(rng, len(rows), _WIDENINGS), offset), offset)
        if emulator and choosy:
            uncertainty = emulator.regression.uncertainty(points_of(rows, z))
            uncertainty[: count // 2] = np.inf
            chosen = np.argsort(-uncertainty, kind="stable")[:count]
            rows, z = rows[chosen], z[chosen]
        rows, z, predictions = call(rows, z)
        points, values, made = points_of(rows, z), coordinates.values(predictions), made + count
        good = np.isfinite(values.sum(axis=1))
        failed, done = np.vstack([failed, z[~good]]), False
        if emulator is not None and good[: count // 2].any():
            misses = np.linalg.norm(emulator.predict(points) - values, axis=1)
            error = float(np.nanquantile(misses[: count // 2], 0.9))
            spread = float(np.median(np.linalg.norm(values[good] - values[good].mean(axis=0), axis=1)))
            local = error * _local_share(emulator, known, points, rng)
            worst = np.nanmax(misses[: count // 2]) / _OUTLIER
            done = max(error, worst) < max(_NO_ERROR, _SMALL_SHARE * spread) and local < _LOCAL_ERROR
        known = known.with_values(points, values, _slack(values))
        emulator = candidates.fit(known)
        if done and made >= calls.start:
            break
    usable = emulator is not None and error < max(1.0, _USELESS_SHARE * spread)
    return SharedEmulator(coordinates, scales, emulator, error, failed) if emulator and usable else None


def _local_share(emulator: Emulator, known: TrainingSet, points: Array, rng: np.random.Generator) -> float:
    """The emulator's nonlinearity over the Gaussian posterior at the origin, as a share of that at some points."""
    root = known.prior_root
    slopes = root @ emulator.origin
    factor = np.linalg.cholesky(np.eye(len(root)) + slopes @ slopes.T)
    near = rng.standard_normal((len(points), len(root))) @ np.linalg.solve(factor, root)
    local, wide = (np.linalg.norm(emulator.predict(each) - each @ emulator.origin) for each in (near, points))
    return float(min(local / (wide + 1e-100), 1.0))
