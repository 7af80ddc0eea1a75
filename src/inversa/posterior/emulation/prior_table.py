"""A dense table of the emulator over the prior, to find where it puts mass and where its errors might hide some."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...sampling.mixture import sobol_normals
from ...sampling.sample import Sample, normalised
from .reduced import HARMLESS, ReducedModel

_SIZE = 2048
# The table is this many times as wide as the prior, in few directions. In many, most points would have no weight.
_WIDTH = 1.6
# A point that the bounds move by more than this, in prior sds along the nonlinear directions, has no mass.
_OUTSIDE = 0.1
# Starts for a search lie so many prior sds apart.
_APART = 0.5
# The noise is widened by so many sds of the emulator's error, with these chances. A kernel that was fitted to few calls
# is often too sure of itself beyond them.
_SAFETY, _CHANCES = np.array([1.5, 4.0]), np.array([0.8, 0.2])
# Mass counts by its part in a variance, from this many posterior sds on and up to the second number.
_NEAR, _FAR = 3.0, 60.0
# The sd of a lognormal x is reported too, and a tail that is near in log x may be this far in x.
_FAR_LOGNORMAL = 1000.0
# The limits of `Doubt`. Mass of 3% at three sds changes an sd by 13%, and its estimate may be too low.
_MOST_DOUBT, _MOST_UNEXPLORED = 0.02, 0.1
# A point is unexplored if its squared misfit is less than this many times the squared error to expect. At 2, a fit of
# two peaks passed with its heavier mode unseen.
_UNKNOWN = 5.0
# The weight, beside the limits, of the points where the error comes nearest to that. They lead calls to the skirt of a
# narrow feature, which looks harmless until it is called nearer its centre.
_CURIOSITY = 0.3
# A mode is plausible where the noise, widened by so many sds of an error of over the second number, lets the model fit.
# It would matter if its cost, less twice the log of its importance, is within the third number of the least.
_MODE_SAFETY, _ROUGH, _LIGHT_MODE = 3.0, 1.0, 8.0
# A true call stands for about so many points of the table around it.
_NEIGHBOURS = 64
# A call hints at an unseen mode if its cost above the best point's is below half the emulated by this much, unless it
# is above the second number.
_SURPRISE, _NEGLIGIBLE_COST = 2.0, 40.0


class Doubt(NamedTuple):
    """What the emulator's uncertainty leaves open.

    Attributes:
        weights: For each point of the table, how much a true call there is wanted. A sum of 1 is at the limits.
        log_shares: For each, the log of its emulated share of the posterior, with distant points counting more.
        negligible: Whether little of the posterior may lie where the emulator is too uncertain to tell, and little of
            the prior is unexplored.
    """

    weights: Array
    log_shares: Array
    negligible: bool


class PriorTable:
    """Points u (k, size) spread along the nonlinear directions, each at the best fit along the others.

    Attributes:
        unexplored: (k,) each point's share of the prior, if the emulator's error there is about as large as the misfit.
            Where a model oscillates that is everywhere, and then no estimate of a mass can be trusted.
    """

    def __init__(self, model: ReducedModel, rng: np.random.Generator) -> None:
        self._model, self._emulated, count = model, model.emulated, len(model.strengths)
        self._width = 1 + (_WIDTH - 1) / np.sqrt(max(count / 2, 1))
        self._places = self._width * next(sobol_normals(rng, count, _SIZE))[1]
        wanted, amounts, residuals = model.profile(self._places)
        self.u, emulated = model.inside(wanted), model.emulated
        inside = np.linalg.norm(model.places(self.u) - self._places, axis=1) <= _OUTSIDE

        sds, squares = model.error_sds(self.u), np.vecdot(residuals, residuals)
        self._uncertain = sds[:, 0] > HARMLESS
        misfit = emulated.likelihood.fit(emulated.outputs(wanted), emulated.data).misfit - model.misfit_offset
        misfit += np.vecdot(amounts, amounts)
        wide = _SAFETY[:, None, None] * sds
        hoped = np.minimum(misfit, model.widened_misfits(residuals, wide))
        widened = np.log(_CHANCES)[:, None] - (hoped + np.log1p(wide**2).sum(axis=2)) / 2

        # The logs of each point's mass under the prior, the posterior, and the posterior with the noise widened.
        prior = self._log_prior_mass() + (emulated.space.size * np.log(2 * np.pi) - model.log_determinant) / 2
        self._log_prior = np.where(inside & ~np.isnan(misfit + prior), prior - model.misfit_offset / 2, -np.inf)
        self._log_mass = np.fmax(self._log_prior - misfit / 2, -np.inf)
        self._log_widened = np.fmax(self._log_prior + np.logaddexp.reduce(widened), -np.inf)
        least_costs = model.widened_misfits(residuals, _MODE_SAFETY * sds) + np.vecdot(self._places, self._places)
        self._least_costs = np.where((sds[:, 0] > _ROUGH) & np.isfinite(self._log_prior), least_costs, np.inf)
        excess = squares - np.nanmin(squares, initial=np.inf)
        ignorance = np.nan_to_num(_UNKNOWN * np.vecdot(sds, sds) / (excess + _UNKNOWN * HARMLESS**2))
        self.unexplored = normalised(self._log_prior) * (ignorance > 1) * self._uncertain
        self._least_known = normalised(self._log_prior + np.log(ignorance.clip(1e-100, 1)))

    def _log_prior_mass(self) -> Array:
        """(k,) the importance weight of each point for the prior along the nonlinear directions, up to 2π."""
        model, places = self._model, self._places
        u = model.inside(model.at(places))
        penalty, widths = self._emulated.space.penalty(u), model.coordinates.region.widths_at(u)
        volume = np.log(widths).sum(axis=1) + places.shape[1] * np.log(self._width) - np.log(_SIZE)
        return volume + (np.vecdot(places, places) / self._width**2 - penalty) / 2

    def starts(self, count: int) -> Array:
        """u of the best-fitting points that lie apart, from which to search for modes."""
        rows = (-self._log_mass).argsort()[: min(np.isfinite(self._log_mass).sum(), _SIZE // 8)]
        return self.u[self._model.distinct(self._places, rows, _APART, count)]

    def doubt(self, sample: Sample) -> Doubt:
        """Given a sample of the emulated posterior."""
        if not len(sample.u):
            return Doubt(np.zeros(_SIZE), self._log_mass, False)
        log_mass = sample.log_mass if np.isfinite(sample.log_mass) else np.logaddexp.reduce(self._log_mass)
        log_importance = self._log_importance(sample) - log_mass
        widened = np.exp(np.minimum(self._log_widened + log_importance, 100))
        mass = widened * self._uncertain
        # The edge of the posterior is doubtful too, however sure the emulator is: its draws do not go beyond.
        edge = widened * (self._log_widened > self._log_mass + 1)
        weights = np.fmax(mass, edge).clip(max=1) / _MOST_DOUBT + self.unexplored / _MOST_UNEXPLORED
        weights += _CURIOSITY * self._least_known
        negligible = mass.sum() <= _MOST_DOUBT and self.unexplored.sum() <= _MOST_UNEXPLORED
        return Doubt(weights, self._log_mass + log_importance, bool(negligible))

    def plausible(self, sample: Sample, least_cost: float) -> Array:
        """The numbers of the points at which the emulator's error could hide a mode that matters, likeliest first."""
        order = np.argsort(self._least_costs, kind="stable")
        return order[(self._least_costs - 2 * self._log_importance(sample) < least_cost + _LIGHT_MODE)[order]]

    def probe(self, doubt: Doubt, rows: Array, call: Callable[[Array], Array]) -> bool:
        """Call the true model at some doubtful points. Returns whether it bears the emulator out there."""
        objective = self._emulated
        if not len(rows):
            return True
        u = self.u[np.r_[rows, self._log_mass.argmax()]]
        true, (*emulated, best) = objective.cost_of(u[:-1], call(u[:-1])), objective.cost(u)
        missed = np.exp(doubt.log_shares[rows]) * np.expm1((emulated - true).clip(max=200) / 2) * _NEIGHBOURS
        much_better = true - best < np.minimum((emulated - best) / 2 - _SURPRISE, _NEGLIGIBLE_COST)
        return not (much_better | (missed > _MOST_DOUBT)).any()

    def space_filling(self, called: Array, count: int) -> Array:
        """u of points within three prior sds, each as far as can be from the earlier ones and from the `called` points.

        This is a maximin design in the four leading directions.
        """
        places = self._places[:, :4]
        points = self._model.coordinates.points(self._emulated.working(self.u))
        to_places = np.linalg.lstsq(np.c_[points, np.ones(_SIZE)], places)[0]
        earlier = np.c_[called, np.ones(len(called))] @ to_places
        gaps = np.linalg.norm(places[:, None] - earlier, axis=2).min(axis=1)
        gaps[(np.linalg.norm(places, axis=1) > 3) | np.isneginf(self._log_prior)] = 0
        rows: list[int] = []
        while len(rows) < count and gaps.max() > 0:
            rows.append(int(gaps.argmax()))
            gaps = np.minimum(gaps, np.linalg.norm(places - places[rows[-1]], axis=1))
        return self.u[rows]

    def _log_importance(self, sample: Sample) -> Array:
        """(k,) the log of how many times as much as near mass each point's counts, for its part in a variance."""
        z, table = self._emulated.working(sample.u), self._emulated.working(self.u)
        distances = sample.distances(table, z).clip(_NEAR, _FAR)
        if (logarithmic := self._emulated.space.logarithmic).any():
            of_x = sample.distances(np.exp(table[:, logarithmic]), np.exp(z[:, logarithmic]))
            distances = np.fmax(distances, of_x.clip(max=_FAR_LOGNORMAL))
        return 2 * np.log(distances / _NEAR)
