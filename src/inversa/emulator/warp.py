"""An exponential change of each unknown that makes the model as linear as it can.

It is the Box-Cox transform of exp(s). A model of the logarithm of an amount is often nearly linear in the amount.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .training_set import TrainingSet

# The share of the linear model's squared residual that a warp must remove to be worth a trial.
_LEAST_GAIN = 0.7
# A warp is fitted freely and with caution. The first counts only if it leaves less than this share of the second's.
_FAR_BETTER = 0.1
# The steepest rate in those two cases. A steep warp squeezes one side of the prior, and guesses wildly on the other.
_STEEPEST = 2.0, 1.0
# How hard the rates are shrunk in each. A warp that chases a residual bends unknowns that are linear: from 20 to 100,
# the error of a radiometer's emulator is halved.
_SHRINKAGE = 1.0, 40.0
# Far outside the prior, the exponential is held at e to this power, so that nothing overflows.
_LARGEST_EXPONENT = 30.0
# Calls with more slack than this count for less.
_FAR = 300.0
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
    """The warp for some calls, or none if that gains too little."""
    free, cautious = (_fitted_warp(known, *each) for each in zip(_STEEPEST, _SHRINKAGE, strict=True))
    warp, left = free if free[1] < _FAR_BETTER * cautious[1] else cautious
    return warp if left < 1 - least_gain else no_warp(len(warp.rates))


def _fitted_warp(known: TrainingSet, steepest: float, shrinkage: float) -> tuple[Warp, float]:
    """The rates by ridge-regularised Gauss-Newton, and the share of the squared residual that they leave.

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
        prior = shrinkage * ridge * (loss(residuals) / len(points) + 1e-12)
        step = damping * np.linalg.solve(curvature + prior, pull - prior @ warp.rates)
        trial = Warp((warp.rates + step).clip(-steepest, steepest))
        if loss(tried := trial.residuals(known)) < loss(residuals):
            warp, residuals = trial, tried
        else:
            damping /= 3
    return warp, float(weights @ (residuals.values**2).sum(axis=1) / (weights @ squares + 1e-300))
