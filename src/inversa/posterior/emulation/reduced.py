"""An emulator along the directions in which the model is nonlinear, with the others integrated out as if linear."""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...emulator.selection import Emulator
from ...solver.objective import Objective
from .coordinates import Coordinates

#: An error of less than this, in noise sds, can hide no mass.
HARMLESS = 0.5
# A direction is as good as linear if the whole prior is this small a part of a length scale.
_LINEAR = 0.01
# An unknown with no slope at the mode has no effect at all if its importance is less than this share of the greatest.
_SILENT = 0.05
# So many chord steps along the linear directions go at most so many prior sds further out than the mode lies.
_CHORD_STEPS, _REACH = 2, 5.0


class Profile(NamedTuple):
    """The best fits along the linear directions, at k places along the others.

    Attributes:
        u: (k, size), whatever the bounds.
        amounts: (k, j) of the linear directions, in prior sds.
        residuals: (k, m) whitened by the noise together with the prior's spread along the linear directions.
    """

    u: Array
    amounts: Array
    residuals: Array


class ReducedModel:
    """A *place* (d,) is a position along the nonlinear directions, in prior sds from the prior's centre.

    Attributes:
        emulated: The objective with the emulator as its model.
        strengths: (d,) the inverse length scale along each direction, the largest first.
        importance: (N,) how far each unknown takes part in those directions.
        log_determinant: Of the posterior's precision along the linear directions.
        misfit_offset: By how much the likelihood's misfit exceeds the sum of squares at the mode.
        error_axes: (c, m) the principal axes of the emulator's error in the residuals.
    """

    def __init__(self, emulated: Objective, coordinates: Coordinates, emulator: Emulator, mode: Array) -> None:
        self.emulated, self.coordinates, self._emulator = emulated, coordinates, emulator
        root, regression = coordinates.prior_root, emulator.regression
        self.importance = np.linalg.norm(regression.directions, axis=1)
        # A trace of a noise level in the nonlinear directions would let the best fits move it at random.
        heard = emulator.origin.any(axis=1) | (self.importance > _SILENT * self.importance.max())
        axes, strengths, _ = np.linalg.svd(root @ (regression.directions * heard[:, None]))
        count = max(int((strengths > _LINEAR).sum()), 1)
        self._nonlinear, self._linear, self.strengths = axes[:, :count], axes[:, count:], strengths[:count]
        self._at_mode = coordinates.region.standard(mode) @ self._linear
        self._slopes = self._whiten(self._linear.T @ root @ emulator.origin)
        self._turn, self._gains, self._channels = np.linalg.svd(self._slopes, full_matrices=False)
        self.log_determinant = np.log1p(self._gains**2).sum()
        self._measured = self._whiten(coordinates.values(emulated.data.y))
        misfit = emulated.likelihood.fit(emulated.outputs(mode), emulated.data).misfit[0]
        self.misfit_offset = float(np.nan_to_num(misfit - np.square(self._measured).sum()))
        errors = self._integrated_out(self._whiten(regression.error_root))
        _, self._errors, self.error_axes = np.linalg.svd(errors, full_matrices=False)

    def places(self, u: Array) -> Array:
        """(k, d) of points u."""
        return self.coordinates.region.standard(u) @ self._nonlinear

    def at(self, places: Array, amounts: Array | None = None) -> Array:
        """u (k, size), with these amounts of the linear directions or with none."""
        standard = places @ self._nonlinear.T + (0.0 if amounts is None else amounts @ self._linear.T)
        return self.coordinates.region.at(standard)

    def profile(self, places: Array) -> Profile:
        """By chord steps from the retrieval's mode. What has no effect, such as a noise level, stays as it is there."""
        own, emulated, mode = self.coordinates, self.emulated, self._at_mode
        amounts, farthest = mode.repeat(len(places), axis=0), np.linalg.norm(mode) + _REACH
        for steps_left in range(_CHORD_STEPS if mode.size else 0, -1, -1):
            u = self.at(places, amounts)
            values = self._emulator.predict(own.points(emulated.working(u)))
            changes = (amounts - mode) @ self._slopes - self._whiten(values)
            if steps_left:
                gains = self._gains / (1 + self._gains**2)
                amounts = mode + np.nan_to_num(changes @ self._channels.T * gains) @ self._turn.T
                amounts /= np.maximum(np.linalg.norm(amounts, axis=1, keepdims=True) / farthest, 1)
        return Profile(u, amounts, self._integrated_out(self._measured + mode @ self._slopes + changes))

    def error_sds(self, u: Array) -> Array:
        """(k, c) of the emulator's error along `error_axes`, in noise sds."""
        points = self.coordinates.points(self.emulated.working(u))
        return self._emulator.regression.uncertainty(points)[:, None] * self._errors

    def widened_misfits(self, residuals: Array, sds: Array) -> Array:
        """(k,) the squared lengths of residuals (k, m), with the noise widened by errors that have these sds (k, c)."""
        explained = (residuals @ self.error_axes.T) ** 2 * (1 - 1 / (1 + sds**2))
        return (np.vecdot(residuals, residuals) - explained.sum(axis=-1)).clip(0)

    def inside(self, u: Array) -> Array:
        """With each z put within its bounds."""
        emulated, offset = self.emulated, self.emulated.data.offset
        if not emulated.space.bounded:
            return u
        return emulated.space.nearest_inside(emulated.space.coordinates(emulated.working(u), offset), offset)

    def distinct(self, places: Array, rows: Array, reach: float, most: float = np.inf) -> Array:
        """The first so many of some rows whose places are not within reach, in prior sds, of an earlier one's."""
        places, kept = places * self.strengths / self.strengths[0], rows[:0]
        while len(rows) and len(kept) < most:
            kept, rows = np.append(kept, rows[0]), rows[np.linalg.norm(places[rows] - places[rows[0]], axis=1) > reach]
        return kept

    def _integrated_out(self, rows: Array) -> Array:
        return rows - (rows @ self._channels.T * (1 - 1 / np.sqrt(1 + self._gains**2))) @ self._channels

    def _whiten(self, values: Array) -> Array:
        """Changes (k, m) in the emulator's values, with the noise's correlation taken out."""
        likelihood = self.emulated.likelihood
        if not (likelihood.correlations and len(values)):
            return values
        padded = np.pad(values, ((0, 0), (0, likelihood.width - likelihood.size)))
        return likelihood.whiten(padded, np.ones((1, 1)), self.emulated.data)[:, : likelihood.size]
