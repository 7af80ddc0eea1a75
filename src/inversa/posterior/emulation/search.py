"""A multistart search of the true model."""

import os
import numpy as np

from ...arrays import Array
from ...sampling.mixture import sobol_normals
from ...solver.objective import Objective
from ..prior_region import mirrored
from .coordinates import Coordinates
from .reduced import HARMLESS, ReducedModel

E = lambda k, d: float(os.environ.get(k, d))
_STARTS, _WIDTH = int(E("STARTS", 32)), E("WIDTH", 1.3)
_SAFETY, _PLAUSIBLE, _UNCERTAIN = E("SAFETY", 2), E("PLAUS", 9), E("UNC", 1)
_STEPS, _RADIUS, _MOST_CALLS = 30, 0.5, 20
_DAMPINGS = np.array([1.0, 0.3, 0.1, 0.02])


class Search:
    def __init__(self, coordinates: Coordinates, objective: Objective, rng: np.random.Generator) -> None:
        centre, widths = coordinates.region
        normals = next(sobol_normals(rng, len(centre), _STARTS))[1]
        self._home = objective.space.coordinates(coordinates.origin[None], objective.data.offset)
        self.u = np.vstack([self._home, mirrored(objective.space, centre + _WIDTH * widths * normals, objective.data.offset)])
        self._rng = rng

    def add(self, u):
        self.u = np.vstack([self.u, u])

    def advance(self, model: ReducedModel, count: int) -> Array:
        before = model.places(self.u)
        least = (model.profile(model.places(self._home)).residuals ** 2).sum()
        places, stopped, fits = descend(model, before, least)
        u = model.inside(model.profile(places).u)
        stopped &= ~np.isnan(model.emulated.cost(u))
        kept = model.distinct(places, np.argsort(fits), 0.02)
        places, stopped, self.u = places[kept], stopped[kept], u[kept]
        rows = np.flatnonzero(stopped)
        rows = model.distinct(places, rows[np.argsort(np.vecdot(places, places)[rows])], E("NEAR", 0.3))[:count]
        self._going = stopped
        if 0 < len(rows) < 4:
            more = np.resize(rows, 4 - len(rows))
            near = places[more] + 0.1 * self._rng.standard_normal(places[more].shape)
            return np.vstack([self.u[rows], model.inside(model.profile(near).u)])
        return self.u[rows]

    def ends(self, model: ReducedModel, count: int) -> Array:
        costs = np.nan_to_num(model.emulated.cost(self.u), nan=np.inf)
        return self.u[model.apart(model.places(self.u), np.isfinite(costs) / (3 + costs.argsort().argsort()), count, 0.3)]


def descend(model: ReducedModel, places: Array, least: float):
    places, size = places.copy(), places.shape[1]
    rows, stopped, fits = np.arange(len(places)), np.zeros(len(places), bool), np.zeros(len(places))
    radius = np.full(len(places), _RADIUS)
    for step in range(_STEPS):
        here = places[rows]
        around = model.profile((here[:, None] + 1e-4 * np.eye(size + 1, size, -1)).reshape(-1, size))
        sds = model.error_sds(around.u[:: size + 1])
        residuals = model.widened(around.residuals.reshape(len(rows), size + 1, -1), _SAFETY * sds)
        residual, slopes = residuals[:, 0], (residuals[:, :1] - residuals[:, 1:]) / 1e-4
        fits[rows] = misfit = np.vecdot(residual, residual)
        stopped[rows] = (misfit < least + _PLAUSIBLE) & (sds[:, 0] > _UNCERTAIN)
        values, vectors = np.linalg.eigh(np.nan_to_num(slopes @ slopes.mT) + np.eye(size))
        pull = np.vecmat(np.matvec(slopes, residual) - here, vectors)
        # Levenberg-Marquardt steps of several lengths.
        lengths = _RADIUS * _DAMPINGS[:, None]
        strength = np.zeros((len(lengths), len(rows), 1))
        for _ in range(8):
            damped = values.clip(1) + strength
            parts = (pull / damped) ** 2
            excess = (np.sqrt(parts.sum(axis=2)) / lengths - 1).clip(0)
            strength += (excess * parts.sum(axis=2) / ((parts / damped).sum(axis=2) + 1e-300))[..., None]
        trials = here + np.matvec(vectors, pull / (values.clip(1) + strength))
        trials = model.places(model.inside(model.at(np.nan_to_num(trials.reshape(-1, size)))))
        reached = model.profile(trials).residuals.reshape(len(lengths), len(rows), -1).swapaxes(0, 1)
        trials = trials.reshape(len(lengths), -1, size).swapaxes(0, 1)
        costs = (model.widened(reached, _SAFETY * sds) ** 2).sum(axis=2) + np.vecdot(trials, trials)
        cost = misfit + np.vecdot(here, here)
        going = ~(stopped[rows] & (step > 0)) & (costs.min(axis=1) < cost - 0.02 - 0.002 * (cost - least).clip(0))
        places[rows[going]] = trials[going, costs[going].argmin(axis=1)]
        if not len(rows := rows[going]):
            break
    return places, stopped, fits
