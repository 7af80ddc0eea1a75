"""A regression of the model's outputs on the state, whose gradient guides trajectories at no cost in calls.

Many models are sums over their unknowns of a smooth function of each, as a blur or a column is of a lognormal field, or
nearly so. The true posterior accepts or rejects each trajectory's end, so a poor fit costs time and never accuracy.
"""

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..sampling.mixture import Mixture
from ..sampling.nuts import NoUTurn
from .maps import AffineMap
from .target import Target

# t levels off at this many sds, so that its powers stay bounded beyond the points. Each unknown has so many functions.
_REACH, _FEATURES = 5.0, 5
# Products of pairs are added if the whitened residual is above `_GOOD_RESIDUAL`, and they fit in so many numbers.
_GOOD_RESIDUAL, _MOST_PRODUCTS = 0.2, 2**19
# What a surrogate's gradient is taken to cost in calls, for the time that it takes.
_GRADIENT_COST = 0.03


class Surrogate:
    """Each output or its log ≈ Σᵢ fᵢ(zᵢ) + tᵀ B t / 2, fitted to the latest evaluations. t is z, scaled and bounded."""

    def __init__(self, target: Target) -> None:
        self._target, size = target, target.objective.problem.unknowns.size
        v, outputs = map(np.concatenate, zip(*target.recent, strict=True))
        most = max(4000, size * (size + 10))
        cost = target.cost(v[-most:], outputs[-most:])
        # Points far below the posterior's own level count less.
        weights = 1 / (1 + ((cost - np.quantile(cost[np.isfinite(cost)], 0.1)).clip(0) / (10 + 2 * size)) ** 2)
        v, outputs, weights = (each[-most:][weights > 1e-8] for each in (v, outputs, weights))
        z, weights = target.objective.space.reported(target.working(v)), weights / weights.sum()
        self._mean = weights @ z
        self._sd = np.sqrt(weights @ (z - self._mean) ** 2) + 1e-300
        self._rate = np.where(target.objective.space.logarithmic, self._sd, 0.3).clip(0.05)
        features, _, t = self._features(z)
        design, self._products = np.c_[np.ones(len(z)), features], None
        # A transmission or a count is often a sum in its logarithm. Each output takes the form that fits it better.
        positive = (outputs > 0).all(axis=0)
        forms = np.hstack([outputs, np.log(outputs, out=outputs.copy(), where=positive)])
        slopes = np.split(_regress(design, forms, weights), 2, axis=1)
        errors = outputs - design @ slopes[0], outputs - np.exp(design @ slopes[1])
        self._logged = positive & (weights @ np.abs(errors[1]) < weights @ np.abs(errors[0]))
        self._slopes = np.where(self._logged, slopes[1], slopes[0])
        misfit = target.whiten(outputs, np.where(self._logged, errors[1], errors[0])[:, None])[1][:, 0]
        first, second = np.triu_indices(size, 1)
        affordable = size * size * target.width <= _MOST_PRODUCTS and len(z) > 1.5 * (len(first) + design.shape[1])
        if affordable and np.median(np.linalg.norm(misfit, axis=1)) > _GOOD_RESIDUAL:
            values = np.log(outputs, out=outputs.copy(), where=self._logged)
            both = _regress(np.c_[design, t[:, first] * t[:, second]], values, weights)
            self._slopes, products = both[: design.shape[1]], np.zeros((size, size, target.width))
            products[first, second] = products[second, first] = both[design.shape[1] :]
            self._products = products.reshape(size, -1)

    def gradient(self, v: Array) -> tuple[Array, Array]:
        """The log density that the regression gives, and its gradient."""
        target, (likelihood, data) = self._target, (self._target.objective.likelihood, self._target.objective.data)
        space, z = target.objective.space, target.working(v)
        features, derivatives, t = self._features(space.reported(z))
        outputs = self._slopes[0] + features @ self._slopes[1:]
        if self._products is not None:
            halves = (t @ self._products).reshape(*t.shape, -1)
            outputs += np.vecmat(t, halves) / 2
        fit = likelihood.fit(np.exp(outputs, out=outputs, where=self._logged), data)
        score = likelihood.weigh(fit.residual, fit.spread, data) * np.where(self._logged, outputs, 1.0)
        by_z = ((score @ self._slopes[1:].T) * derivatives).reshape(len(v), _FEATURES, -1).sum(axis=1)
        if self._products is not None:
            by_z += np.matvec(halves, score) * (1 - (t / _REACH) ** 2)
        slopes = (by_z / self._sd)[..., None]
        if space.transforms:
            slopes = space.by_working(z, slopes / space.slope(space.natural(z))[..., None])
        gradient = target.from_working(v, slopes)[..., 0] - target.scores.gradient(v)
        return -(fit.misfit + target.scores.penalty(v)) / 2, gradient

    def _features(self, z: Array) -> tuple[Array, Array, Array]:
        """The functions of each standardised unknown, their derivatives by it, and t."""
        s = (z - self._mean) / self._sd
        t, up = _REACH * np.tanh(s / _REACH), np.exp((self._rate * s).clip(-30, 30))
        square, slope, down = t * t, 1 - (t / _REACH) ** 2, 1 / up
        features = np.hstack([s, up, down, square, square * t])
        slopes = np.hstack([np.ones_like(s), self._rate * up, -self._rate * down, 2 * t * slope, 3 * square * slope])
        return features, slopes, t


class GuidedNoUTurn(NoUTurn):
    """NUTS on a `Surrogate`, which is refitted between stages."""

    def __init__(self, mapping: AffineMap, modes: Mixture) -> None:
        self._mapping, self._surrogate = mapping, Surrogate(mapping.target)
        super().__init__(
            mapping.log_density,
            mapping.pulled_back(lambda v: self._surrogate.gradient(v)),
            modes,
            mapping.walls(),
            _GRADIENT_COST,
            deepest=6,
        )

    def adapt(self, rng: np.random.Generator, w: Array) -> None:
        super().adapt(rng, w)
        self._surrogate = Surrogate(self._mapping.target)


def _regress(design: Array, values: Array, weights: Array) -> Array:
    """Weighted least squares, with a slight ridge because the features are nearly collinear."""
    gram = (design.T * weights) @ design
    gram[np.diag_indices_from(gram)] *= 1 + 1e-9
    gram[np.diag_indices_from(gram)] += 1e-12
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), (design.T * weights) @ values)
