"""A multistart search of the true model, in which the emulator stands in wherever it is accurate enough.

Each descent follows the emulator for as long as its error cannot explain the misfit. Where it can, the emulator is no
guide, and the descent waits for a true call. This is the implausibility of history matching, applied along descents
because a narrow mode falls between the points of any table. Where the descents have shown several minima, more start
from wherever a mode is still plausible.
"""

import numpy as np

from ...arrays import Array
from ...linalg.least_squares import levenberg_damping
from ...sampling.mixture import sobol_normals
from ...sampling.sample import Sample
from ..laplace import principal_axes
from .prior_table import PriorTable
from .reduced import ReducedModel
from .symmetry import symmetric_images
from .training import Training

# The descents start from so many points of a prior that is so much too wide.
_STARTS, _WIDTH = 32, 1.3
# More start from so many symmetric images of the mode, at most so many times. A symmetry is no coincidence, so it is
# plausible up to the third number of sds of the error.
_IMAGES, _TRIES, _IMAGE_SAFETY = 8, 4, 10.0
# So many restart from plausible places for each minimum beyond the first, up to the second number in all. Those places,
# and the minima, are the third number of prior sds apart.
_RESTARTS, _MOST_RESTARTS, _DISTINCT = 16, 64, 0.5
# A place is plausible if its misfit is within this of the mode's, with the noise widened by so many sds of the error.
_PLAUSIBLE, _SAFETY = 9.0, 2.0
# No call is made where the prior's cost is this much above that of the best fit.
_NEGLIGIBLE_COST = 30.0
# With an error below this, in noise sds, the emulator's own sample shows whatever is there.
_ACCURATE = 1.0
# In prior sds: descents this near have met, and one call serves those within the second distance. The sampler's own
# search gets starts that are the third apart.
_SAME, _NEAR, _APART = 0.02, 0.3, 1.0
# So many steps are taken on one emulator. Each has the best of these lengths in prior sds, to stay in its basin.
_STEPS, _LENGTHS = 30, np.array([0.5, 0.15, 0.05, 0.01])
# A descent ends when a step gains less than this share of what is left to gain.
_LEAST_GAIN = 0.002
# A true call is idle if it leaves more than this share of the descent's least distance from the measurement. It has
# stalled after so many in a row, or after one at a worse fit than is usual in the prior.
_PROGRESS, _PATIENCE = 0.9, 5
# The step of a forward difference of the emulator, in prior sds.
_DIFFERENCE = 1e-4


class Search:
    """The descents, which go on from where they were with each new emulator.

    Attributes:
        u: (k, size) where they are.
    """

    def __init__(self, training: Training, rng: np.random.Generator) -> None:
        own, offset, self._training = training.coordinates, training.objective.data.offset, training
        spread = own.region.at(_WIDTH * next(sobol_normals(rng, own.space.size, _STARTS))[1])
        self.u, self._distances, self._idle = training.mode[:0], np.empty(0), np.empty(0)
        self._modes_seen = self._tries_left = self._minima = self._restarts = 0
        self.add(np.vstack([training.mode, own.region.mirrored(own.space, spread, offset)]))

    def add(self, u: Array) -> None:
        """Start further descents."""
        self.u, self._distances = np.vstack([self.u, u]), np.r_[self._distances, np.full(len(u), np.inf)]
        self._idle = np.r_[self._idle, np.zeros(len(u))]

    def advance(self, model: ReducedModel, most: int) -> bool:
        """Descend, and call the model for at most so many descents that wait. Returns whether any did."""
        places, waiting, misfits = _descend(model, model.places(self.u), self._least_misfit(model))
        self.u = model.inside(model.profile(places).u)
        kept, costs = model.distinct(places, np.argsort(misfits), _SAME), model.emulated.cost(self.u)
        best, radii = kept[np.nan_to_num(costs[kept], nan=np.inf).argmin()], np.vecdot(places, places)
        waiting &= ~np.isnan(costs) & (radii < radii[best] + _NEGLIGIBLE_COST) & (self._idle < _PATIENCE)
        rows = kept[waiting[kept]]
        rows = model.distinct(places, rows[np.argsort(radii[rows])], _NEAR, most)
        if len(rows):
            kept = np.union1d(best, np.setdiff1d(kept, rows[self._call(rows)]))
        self.u, self._distances, self._idle = self.u[kept], self._distances[kept], self._idle[kept]
        return len(rows) > 0

    def restart(self, model: ReducedModel, table: PriorTable, sample: Sample, most: int) -> bool:
        """Start descents by true calls where a mode is still plausible. Returns whether there were any such places."""
        places = model.places(self.u)
        residuals = model.profile(places).residuals
        costs = np.vecdot(residuals, residuals) + np.vecdot(places, places)
        fitting = np.flatnonzero(costs - np.nanmin(costs) <= self._usual_distance() ** 2)
        self._minima = max(self._minima, len(model.distinct(places, fitting, _DISTINCT)))
        most = min(most, min(_RESTARTS * (self._minima - 1), _MOST_RESTARTS) - self._restarts)
        rows = model.distinct(model.places(table.u), table.plausible(sample, np.nanmin(costs)), _DISTINCT, most)
        self._restarts += len(rows)
        self.add(table.u[rows])
        return len(self._training.call(table.u[rows])) > 0

    def try_symmetries(self, model: ReducedModel, modes: Array) -> bool:
        """Start descents at the likeliest images of the first of some modes. Returns whether that took calls.

        Those calls show which images are likelier, so it is tried again a few times, and anew for each new mode.
        """
        if len(modes) > self._modes_seen:
            self._modes_seen, self._tries_left = len(modes), _TRIES
        if not (self._tries_left and len(modes)):
            return False
        images, swaps = symmetric_images(model.emulated, modes[:1], model.importance)
        places, sds = model.places(images), model.error_sds(images)
        misfits = model.widened_misfits(model.profile(places).residuals, _IMAGE_SAFETY * sds)
        costs = misfits + np.log1p((_IMAGE_SAFETY * sds) ** 2).sum(axis=1) + np.vecdot(places, places)
        unsettled = _unsettled(misfits, sds, self._least_misfit(model))
        # A rough emulator ranks them poorly, so every other one is the likeliest of those that swap most.
        ranked = np.c_[np.lexsort([costs, ~unsettled]), np.lexsort([costs, -swaps, ~unsettled])].ravel()
        rows = model.distinct(places, np.r_[0, ranked], _NEAR, 1 + _IMAGES)[1:]
        self.add(images[rows])
        self._tries_left = self._tries_left - 1 if unsettled[rows].any() else 0
        return len(self._training.call(images[rows[unsettled[rows]]])) > 0

    def ends(self, model: ReducedModel, count: int) -> Array:
        """u of the best that lie apart among the descents, and among the true calls that fit, which those may leave."""
        known = self._training.known
        fitting = self._training.states(known.points[known.slack == 0])
        costs = model.emulated.cost(u := np.vstack([self.u, fitting]))
        return u[model.distinct(model.places(u), costs.argsort()[: np.isfinite(costs).sum()], _APART, count)]

    def _call(self, rows: Array) -> Array:
        """Call the model for some descents. Returns which have stalled."""
        training, own = self._training, self._training.coordinates
        measured = own.values(training.objective.data.y)
        distances = np.linalg.norm(own.values(training.call(self.u[rows])[:, : measured.size]) - measured, axis=1)
        idle = ~(distances < _PROGRESS * self._distances[rows])
        self._distances[rows] = np.fmin(distances, self._distances[rows])
        self._idle[rows] = (self._idle[rows] + 1) * idle
        return (idle & ~(distances < self._usual_distance())) | (self._idle[rows] >= _PATIENCE)

    def _usual_distance(self) -> float:
        """Of the model from the measurement over the prior, in noise sds."""
        training = self._training
        measured = training.coordinates.values(training.objective.data.y)
        return float(np.median(np.linalg.norm(training.known.values[training.first] - measured, axis=1)))

    def _least_misfit(self, model: ReducedModel) -> float:
        residuals = model.profile(model.places(np.vstack([self._training.mode, self.u]))).residuals
        return float(np.nanmin(np.vecdot(residuals, residuals)))


def _unsettled(misfits: Array, sds: Array, least: float) -> Array:
    """Whether the model might fit at places with these widened misfits (k,) and sds (k, c) of the emulator's error."""
    return (misfits < least + _PLAUSIBLE) & (sds[:, 0] > _ACCURATE)


def _descend(model: ReducedModel, places: Array, least: float) -> tuple[Array, Array, Array]:
    """By Levenberg-Marquardt steps: the last places, whether each waits for a true call, and its widened misfit."""
    (count, size), places = places.shape, places.copy()
    rows, waiting, misfits = np.arange(count), np.zeros(count, bool), np.zeros(count)
    for step in range(_STEPS):
        here = places[rows]
        around = model.profile((here[:, None] + _DIFFERENCE * np.eye(size + 1, size, -1)).reshape(-1, size))
        residuals, sds = around.residuals.reshape(len(rows), size + 1, -1), model.error_sds(around.u[:: size + 1])
        residual, slopes = residuals[:, 0], (residuals[:, :1] - residuals[:, 1:]) / _DIFFERENCE
        misfits[rows] = model.widened_misfits(residual, _SAFETY * sds)
        waiting[rows] = _unsettled(misfits[rows], sds, least)

        trials = here[:, None] + _damped_steps(np.nan_to_num(slopes), np.matvec(slopes, residual) - here)
        trials = model.places(model.inside(model.at(np.nan_to_num(trials).reshape(-1, size))))
        reached = model.profile(trials).residuals
        costs = (np.vecdot(reached, reached) + np.vecdot(trials, trials)).reshape(len(rows), -1)
        trials, cost = trials.reshape(len(rows), -1, size), np.vecdot(residual, residual) + np.vecdot(here, here)
        gaining = cost - costs.min(axis=1) > _LEAST_GAIN * (_PLAUSIBLE + (cost - least).clip(0))
        # The first step is always taken, or a descent might ask for the same call again.
        going = gaining & ~(waiting[rows] & (step > 0))
        places[rows[going]] = trials[going, costs[going].argmin(axis=1)]
        if not len(rows := rows[going]):
            break
    return places, waiting, misfits


def _damped_steps(slopes: Array, downhill: Array) -> Array:
    """(k, lengths, d) Gauss-Newton steps under a standard normal prior, damped to each of `_LENGTHS`."""
    axes, sds = principal_axes(slopes, np.eye(slopes.shape[1]))
    step = np.matvec(axes, downhill) * sds**2
    return np.stack([step / levenberg_damping(step, sds, length, 0.1) for length in _LENGTHS], axis=1) @ axes
