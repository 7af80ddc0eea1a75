"""An exponential change of each unknown that makes the model as linear as it can.

It is the Box-Cox transform of exp(s). A model of the logarithm of an amount is often nearly linear in the amount.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .training_set import TrainingSet

# The share of the linear model's squared residual that a warp must remove to be worth a trial.
_LEAST_GAIN = 0.7
# A steeper warp would squeeze one side of the prior into a point.
_STEEPEST = 2.0
# Far outside the prior, the exponential is held at e to this power, so that nothing overflows.
_LARGEST_EXPONENT = 30.0
# Calls with more slack than this count for less.
_FAR = 300.0
# The residuals are not noise, and a warp that chases them bends unknowns that are linear. So the rates are shrunk this
# many times as hard. Anything from 20 to 100 halves the error of a radiometer's emulator.
_SHRINKAGE = 40.0
_ITERATIONS = 12


class Warp(NamedTuple):
    """ψᵢ = (exp(λᵢ sᵢ) − 1) / λᵢ, with the rates λ (n,)."""

    rates: Array

    def __call__(self, points: Array) -> Array:
        """ψ."""
        if not self.rates.any():
            return points
        rates = np.where(self.rates == 0, 1e-20, self.rates)
        return np.expm1(np.minimum(rates * points, _LARGEST_EXPONENT)) / rates

    def inverse(self, warped: Array) -> Array:
        """s. A ψ beyond the range of the warp gets a far one."""
        if not self.rates.any():
            return warped
        rates = np.where(self.rates == 0, 1e-20, self.rates)
        return np.log1p((rates * warped).clip(np.expm1(-_LARGEST_EXPONENT))) / rates

    def slope(self, points: Array) -> Array:
        """dψ/ds."""
        return np.exp((self.rates * points).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def residuals(self, known: TrainingSet) -> TrainingSet:
        """What is left of the values and slopes beyond the model that is linear in ψ."""
        origin = known.slopes[0]
        return known._replace(
            values=known.values - self(known.points) @ origin,
            slopes=known.slopes - self.slope(known.slope_points)[..., None] * origin,
        )


def no_warp(size: int) -> Warp:
    """ψ = s."""
    return Warp(np.zeros(size))


def fit_warp(known: TrainingSet, least_gain: float = _LEAST_GAIN) -> Warp:
    """The rates by ridge-regularised Gauss-Newton, or no warp if that gains too little.

    Unknowns that the prior correlates, such as neighbouring levels, are expected to have similar rates.
    """
    points, origin, size = known.points, known.slopes[0], known.points.shape[1]
    plain = no_warp(size).residuals(known)
    # No call counts for more than a typical one, however large its residual.
    squares, slope_squares = (plain.values**2).sum(axis=1), (plain.slopes**2).sum(axis=(1, 2))
    typical = np.quantile(squares, 0.75) + 1e-12
    weights, slope_weights = 1 / (squares + typical), 1 / (slope_squares + typical)
    weights /= 1 + (known.slack.clip(max=1e100) / _FAR) ** 2
    ridge = np.linalg.inv(known.prior_root.T @ known.prior_root + 0.1 * np.eye(size))
    overlap = origin @ origin.T

    def loss(residuals: TrainingSet) -> float:
        return weights @ (residuals.values**2).sum(axis=1) + slope_weights @ (residuals.slopes**2).sum(axis=(1, 2))

    warp, residuals, damping = no_warp(size), plain, 1.0
    for _ in range(_ITERATIONS):
        by_rate = (Warp(warp.rates + 1e-6)(points) - warp(points)) / 1e-6
        slopes_by_rate = known.slope_points * warp.slope(known.slope_points)
        curvature = (by_rate.T * weights @ by_rate) * overlap + np.diag(
            slope_weights @ slopes_by_rate**2 * overlap.diagonal()
        )
        pull = weights @ (by_rate * (residuals.values @ origin.T))
        pull += slope_weights @ (slopes_by_rate * np.vecdot(residuals.slopes, origin))
        prior = _SHRINKAGE * ridge * (loss(residuals) / len(points) + 1e-12)
        step = damping * np.linalg.solve(curvature + prior, pull - prior @ warp.rates)
        trial = Warp((warp.rates + step).clip(-_STEEPEST, _STEEPEST))
        if loss(tried := trial.residuals(known)) < loss(residuals):
            warp, residuals = trial, tried
        else:
            damping /= 3
    gained = weights @ (residuals.values**2).sum(axis=1) < (1 - least_gain) * weights @ squares
    return warp if gained else no_warp(size)
