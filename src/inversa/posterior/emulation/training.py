"""Calls the true model for one sounding, and gathers what it gives for the emulator."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...emulator.selection import Emulator
from ...emulator.training_set import TrainingSet
from ...gaussian.estimate import Estimate
from ...solver.derivatives import jacobian
from ...solver.objective import Objective
from .call_log import CallLog
from .coordinates import Coordinates

# Calls of the solver that lie this near to each other, in prior sds, are finite differences.
_DIFFERENCE_STEP = 1e-4
# The most of its other calls to keep. They crowd around the mode.
_MOST_OF_SOLVER = 40
# A Jacobian is worth its calls if it gives so many slopes for each, until the regressions have all that they can use.
_BARGAIN, _ENOUGH_JACOBIANS = 8, 24
# A miss at a draw from the prior counts this many times. Later calls tend to lie along the directions that are known.
_GENERIC = 3.0


class Training:
    """The true calls so far, beginning with those of the retrieval.

    Attributes:
        mode: (1, size) the retrieval's u.
        known: Where the model gave a value.
        failed: (k, N) the points at which it gave none.
        first: Those of `known` that were spread over the prior, without regard to an emulator's errors.
        foreseen: Whether some polynomial has foreseen those, so that the model is known to be tame across the prior.
        calls: How many were asked for since the retrieval. Those that a resumed run had already made count too.
    """

    def __init__(self, objective: Objective, estimate: Estimate, log: CallLog, *, measured_only: bool = True) -> None:
        self.objective, self._size = objective, objective.likelihood.size
        self.coordinates = own = Coordinates.at_mode(estimate, measured_only=measured_only)
        self._misfit = objective.likelihood.fit(estimate.outputs, objective.data).misfit[0]
        self.mode, self._scales = estimate.u, estimate.outputs[:, self._size :]
        origin = np.zeros((1, len(own.origin)))
        slopes = own.slopes(estimate.jacobian[..., : self._size], origin, own.prediction[None])
        self.known = TrainingSet(origin, np.zeros((1, self._size)), np.zeros(1), origin, slopes, own.prior_root)
        self.failed, self.calls, self.first, self.foreseen = origin[:0], 0, slice(0), False
        given = objective.evaluator.differentiated
        self._jacobian_calls = origin.shape[1] - given + (given > 0 and not objective.problem.predict_both)
        self._called: list[tuple[Array, Array]] = []
        if log.predictions:
            self._add_retrieval(log)

    def evaluate(self, u: Array) -> Array:
        """The true outputs (k, width) at u."""
        outputs = self.objective.outputs(u) if len(u) else np.empty((0, self.objective.likelihood.width))
        self.calls += len(u)
        return outputs

    def call(self, u: Array) -> Array:
        """The same, to be learnt from. So are the Jacobians, where they come cheaply."""
        z, outputs = self.objective.working(u), self.evaluate(u)
        if not len(u):
            return outputs
        self._add(z, outputs)
        good = np.isfinite(outputs.sum(axis=1) + self.coordinates.values(outputs[:, : self._size]).sum(axis=1))
        self._called.append((z[good], outputs[good]))
        size, price = z.shape[1], self._jacobian_calls
        if good.any() and (not price or (size >= _BARGAIN * price and len(self.known.slopes) < _ENOUGH_JACOBIANS)):
            self._add_jacobians(z[good], outputs[good])
        return outputs

    def states(self, points: Array) -> Array:
        """u of points in the emulator's units."""
        own = self.coordinates
        return own.space.coordinates(own.working(points), self.objective.data.offset)

    def differentiate_at_worst(self, emulator: Emulator) -> None:
        """Add the Jacobian at the call that an emulator misses most, which shows the directions that it lacks."""
        z, outputs = map(np.concatenate, zip(*self._called, strict=True))
        known, first = self.known, len(self.known.points) - len(z)
        points, values = known.points[first:], known.values[first:]
        misses = np.linalg.norm(emulator.predict(points) - values, axis=1)
        # A kernel with short lengths goes through its calls, however little it knows of them.
        left_out = emulator.regression.left_out[first:]
        misses[: len(left_out)] = np.maximum(misses[: len(left_out)], left_out)
        # Where the model is still linear, or has been differentiated, a Jacobian shows nothing new.
        fresh = ~(points[:, None] == known.slope_points).all(axis=2).any(axis=1)
        misses = np.minimum(misses, emulator.bends(known)[first:]) * fresh
        misses[: len(self._called[0][0])] *= _GENERIC
        worst = np.argsort(misses / (1 + 0.1 * known.slack[first:]))[-1:]
        if len(worst):
            self._add_jacobians(z[worst], outputs[worst])

    def _add_jacobians(self, z: Array, outputs: Array) -> None:
        slopes = jacobian(self.objective, z, outputs)[..., : self._size]
        self.calls += len(z) * self._jacobian_calls
        points = self.coordinates.points(z)
        self.known = self.known.with_slopes(points, self.coordinates.slopes(slopes, points, outputs[:, : self._size]))

    def _add(self, z: Array, outputs: Array) -> None:
        points, values = self.coordinates.points(z), self.coordinates.values(outputs[:, : self._size])
        self.known = self.known.with_values(points, values, self._slack(outputs))
        self.failed = np.vstack([self.failed, points[~np.isfinite(values).all(axis=1)]])

    def _slack(self, outputs: Array) -> Array:
        """How many noise sds worse each call fits than a posterior draw may, by its own noise level or the mode's."""
        likelihood, data = self.objective.likelihood, self.objective.data
        at_mode = np.hstack([outputs[:, : self._size], self._scales.repeat(len(outputs), axis=0)])
        misfit = np.fmin(likelihood.fit(outputs, data).misfit, likelihood.fit(at_mode, data).misfit)
        return np.sqrt((misfit - self._misfit - 2 * min(len(self.coordinates.origin), self._size) - 9).clip(0))

    def _add_retrieval(self, log: CallLog) -> None:
        objective, own = self.objective, self.coordinates
        states, predictions = map(np.concatenate, zip(*log.predictions, strict=True))
        z = own.space.to_working(states)
        points, values, bases = own.points(z), own.values(predictions), []
        left = np.ones(len(z), bool)
        while left.any():
            bases.append(base := int(left.argmax()))
            near = np.abs(points - points[base]).max(axis=1) < _DIFFERENCE_STEP
            left &= ~near
            left[base] = False
            if not objective.accuracies:
                slopes = _forward_differences(points[near] - points[base], values[near] - values[base])
                self.known = self.known.with_slopes(points[base][None], slopes[None])
        rows = [row for row in bases if np.abs(points[row]).max() >= _DIFFERENCE_STEP][-_MOST_OF_SOLVER:]
        if rows:
            varying, inputs = objective.likelihood.varying, objective.data.inputs
            self._add(
                z[rows], objective.with_scales(predictions[rows], z[rows], inputs) if varying else predictions[rows]
            )
        for at, slopes in log.jacobians:
            if slopes.shape[1] == at.shape[1]:
                there = predictions[np.abs(at[:, None] - states).sum(axis=2).argmin(axis=1)]
                z = own.space.to_working(at)
                points, slopes = own.points(z), own.space.by_working(z, slopes)
                self.known = self.known.with_slopes(points, own.slopes(slopes, points, there))


def _forward_differences(moves: Array, changes: Array) -> Array:
    """The transposed Jacobian from the moves that go along one axis each. It is NaN along an axis that has none."""
    lengths, axes = np.abs(moves).max(axis=1), np.abs(moves).argmax(axis=1)
    rows = np.flatnonzero((lengths > 0) & (np.abs(moves).sum(axis=1) < 1.001 * lengths))[::-1]
    slopes = np.full((moves.shape[1], changes.shape[1]), np.nan)
    slopes[axes[rows]] = changes[rows] / moves[rows, axes[rows], None]
    return slopes


@dataclass(frozen=True, eq=False)
class EmulatorWithFailures:
    """An emulator that has no value where the model seems to have none.

    That is where two failed calls are nearer than any good one. One is not enough, since it may be an accident.
    """

    emulator: Emulator
    good: Array
    failed: Array

    def predict(self, points: Array) -> Array:
        values = self.emulator.predict(points)
        if len(self.failed) > 1:
            from scipy.spatial.distance import cdist

            to_failed = np.partition(cdist(points, self.failed), 1, axis=1)[:, 1]
            values[to_failed < cdist(points, self.good).min(axis=1)] = np.nan
        return values

    def differentiate(self, points: Array) -> Array:
        return self.emulator.differentiate(points)
