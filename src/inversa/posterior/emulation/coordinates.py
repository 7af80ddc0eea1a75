"""The units that the emulator works in, and the emulator as a forward model."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ...arrays import Array
from ...emulator.warp import Warp
from ...gaussian.estimate import Estimate
from ...model.protocol import BudgetExhausted, Failures, Inputs
from ...problem.layout import shortest
from ...problem.space import WhitenedSpace
from ..prior_region import PriorRegion

# A Jacobian counts as this many evaluations, so that a budget bounds the time whichever sampler runs.
_JACOBIAN_COST = 4


class Coordinates(NamedTuple):
    """Points are z in prior sds from an origin. Values are predictions in noise sds from the origin's.

    Attributes:
        space: The problem's.
        origin: (N,) z.
        scale: (N,) the prior sd of z there. Where the region is logarithmic, so are the points.
        prediction: (m,) F at the origin.
        noise: (m,) the noise's sd, or 0 in a channel that was not measured.
        region: Of the prior.
        logarithmic: (m,) where the noise multiplies. There the values follow the log of the prediction.
    """

    space: WhitenedSpace
    origin: Array
    scale: Array
    prediction: Array
    noise: Array
    region: PriorRegion
    logarithmic: Array

    @classmethod
    def at_mode(cls, estimate: Estimate, *, measured_only: bool) -> "Coordinates":
        """Those with the origin at one sounding's mode. With `measured_only`, its missing channels are ignored."""
        space, data, size = estimate.space, estimate.data, estimate.likelihood.size
        spread = np.broadcast_to(estimate.spread, estimate.outputs.shape)[0, :size]
        noise = np.where(np.isfinite(spread) & (spread > 0), spread, 1.0)
        if measured_only and data.present is not None:
            noise = noise * data.present[0]
        region = PriorRegion.of(space, estimate.u[0], np.sqrt(estimate.cov_root.variances()[0]), data.offset)
        scale = np.linalg.norm(space.apply_root(np.diag(region.widths_at(estimate.u[0]))), axis=0)
        prediction = estimate.outputs[0, :size]
        logarithmic = estimate.likelihood.by_group(lambda each, _: each.relative, data.y)[0] & (prediction * noise > 0)
        return cls(space, estimate.z[0], np.where(scale > 0, scale, 1.0), prediction, noise, region, logarithmic)

    @property
    def prior_root(self) -> Array:
        """(size, N) the change in a point for one sd of each u."""
        root = self.space.apply_root(np.diag(self.region.widths))
        return root / np.linalg.norm(root, axis=0).clip(1e-300)

    @property
    def _warp(self) -> Warp:
        # Each skewed element of u is one element of z.
        by_u, by_z = self.region.rates, np.zeros(len(self.origin))
        if by_u.any():
            by_z[self.space.apply_root(by_u[None])[0] != 0] = by_u[by_u != 0]
        return Warp(by_z)

    def points(self, z: Array) -> Array:
        """(k, N) from z. An angle is measured the short way round."""
        changes = z - self.origin
        if self.space.period.any():
            changes = shortest(changes, np.abs(self.space.apply_root(self.space.period[None])))
        return self._warp.inverse(changes / self.scale)

    def working(self, points: Array) -> Array:
        """The inverse of `points`."""
        return self.origin + self.scale * self._warp(points)

    def scales_at(self, points: Array) -> Array:
        """(k, N) the change in z for a unit change in each point."""
        return self.scale * self._warp.slope(points)

    def values(self, predictions: Array) -> Array:
        """(k, m) from predictions."""
        changes = predictions - self.prediction
        if self.logarithmic.any():
            changes = np.where(self.logarithmic, self.prediction * np.log1p(changes / self.prediction), changes)
        return self._in_noise(changes)

    def predictions(self, values: Array) -> Array:
        """The inverse of `values`."""
        changes = self.noise * values
        if self.logarithmic.any():
            changes = np.where(self.logarithmic, self.prediction * np.expm1(changes / self.prediction), changes)
        return self.prediction + changes

    def slopes(self, by_working: Array, points: Array, predictions: Array) -> Array:
        """(k, N, m) from transposed Jacobians by z, at some points with these predictions (k, m)."""
        ratios = np.where(self.logarithmic, self.prediction / predictions, 1.0)
        return self._in_noise(by_working) * self.scales_at(points)[..., None] * ratios[:, None]

    def _in_noise(self, changes: Array) -> Array:
        return np.divide(changes, self.noise, out=np.zeros(changes.shape), where=self.noise > 0)


class Regression(Protocol):
    """Values (k, m) and their transposed Jacobians (k, N, m) at points (k, N)."""

    def predict(self, points: Array) -> Array: ...

    def differentiate(self, points: Array) -> Array: ...


class EmulatedModel:
    """An `Evaluator` that answers from a regression. Its `calls` count those answers, and none of the true model."""

    compiled = None

    def __init__(self, coordinates: Coordinates, regression: Regression) -> None:
        self.coordinates, self.regression = coordinates, regression
        self.calls, self.differentiated = 0, len(coordinates.origin)

    def spend(self, calls: int, max_calls: float = math.inf) -> None:
        if self.calls + calls > max_calls:
            raise BudgetExhausted
        self.calls += calls

    def predict(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        self.spend(len(x), max_calls)
        own = self.coordinates
        return own.predictions(self.regression.predict(own.points(own.space.to_working(x)))), {}

    def differentiate(self, x: Array, inputs: Inputs, max_calls: float = math.inf) -> tuple[Array, Failures]:
        self.spend(_JACOBIAN_COST * len(x), max_calls)
        own = self.coordinates
        z = own.space.to_working(x)
        points = own.points(z)
        slopes = self.regression.differentiate(points) * (own.noise / own.scales_at(points)[..., None])
        if own.logarithmic.any():
            ratios = own.predictions(self.regression.predict(points)) / own.prediction
            slopes *= np.where(own.logarithmic, ratios, 1.0)[:, None]
        return own.space.by_state(z, slopes), {}
