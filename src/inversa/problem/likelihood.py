"""The noise of all channels as one likelihood, in the form of a least-squares problem."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Namespace
from ..display import listed
from ..linalg.correlation import Gaps
from .noise import GaussianNoise, Noise

#: A channel that keeps less than this share of its information counts as rejected.
REJECTED = 0.5


class Measurements(NamedTuple):
    """What varies between soundings. Each array has a row per sounding, or one row that all share.

    Attributes:
        y: The measurements, with 1 in missing channels.
        present: Which channels were measured, or None if all were.
        scale: The noise's fixed scale in each channel, and 1 where the scale is a function.
        offset: The prior mean on the working scale, or None for the problem's own.
        inputs: Known values for the model, by name.
        gaps: For compiled code only: those of each correlated group, if there are any.
        roots: (k, N, N) the root of each one's prior covariance, or None for the problem's own.
    """

    y: Array
    present: Array | None
    scale: Array
    offset: Array | None
    inputs: dict[str, Array]
    gaps: tuple[Gaps, ...] = ()
    roots: Array | None = None

    def missing_inputs(self, row: int) -> str:
        """A sentence that names those of a sounding's inputs that have missing values, if any do."""
        own = {name: values[row if len(values) > 1 else 0] for name, values in self.inputs.items()}
        names = [
            repr(name) for name, values in own.items() if self.inputs[name].dtype.kind == "f" and np.isnan(values).any()
        ]
        return f"The input {listed(names)} has missing values. " if names else ""

    def take(self, rows: Array | slice) -> "Measurements":
        """Some of the soundings."""

        def pick(values: Any) -> Any:
            return values if values is None or len(values) == 1 else values[rows]

        inputs = {name: pick(values) for name, values in self.inputs.items()}
        gaps = tuple(tuple(map(pick, each)) for each in self.gaps)
        y, present, scale, offset, roots = map(pick, (self.y, self.present, self.scale, self.offset, self.roots))
        return Measurements(y, present, scale, offset, inputs, gaps, roots)


class Fit(NamedTuple):
    """How outputs fit the measurements. With B the whitened Jacobian, the score is B residual and the information B Bᵀ.

    Attributes:
        misfit: (k,) the measurements' part of the cost J.
        residual: The score of each output over the root of its information. For Gaussian noise, (y − F) whitened.
        spread: One over the root of each output's information, of which an outlier keeps little. For Gaussian
            noise, its sd.
    """

    misfit: Array
    residual: Array
    spread: Array


class Likelihood:
    """A noise on `size` channels.

    It acts on *outputs*: the prediction (k, m), followed by the log of each channel's scale if any scale is a
    function. The scales are then differentiated along with the model, and bring their own information.
    """

    def __init__(self, noise: Noise, size: int) -> None:
        self.size = size
        self.groups = noise.parts(size)
        self.varying = any(callable(noise.scale) for noise, _ in self.groups)
        self.width = 2 * size if self.varying else size
        #: Whether J is a plain sum of squares.
        self.gaussian = not self.varying and all(type(noise) is GaussianNoise for noise, _ in self.groups)
        self.correlations = [(noise.correlation, index) for noise, index in self.groups if noise.correlation]
        self._forgiving = any(type(noise).weight is not Noise.weight for noise, _ in self.groups)
        self._additive = all(noise.additive for noise, _ in self.groups)
        self.scale = self._constant(lambda noise: 1.0 if callable(noise.scale) else noise.scale)
        if self.varying:
            self._scale_spread = self._constant(lambda n: n.scale_information() ** -0.5 if callable(n.scale) else 1.0)

    @cached_property
    def varies(self) -> Array:
        """Which channels have a scale that is a function."""
        return self._constant(lambda noise: callable(noise.scale))

    @cached_property
    def _correlated(self) -> Array:
        return self._constant(lambda noise: noise.correlation is not None)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(np.concatenate([np.arange(self.size)[index] for _, index in self.groups]))

    def by_group(self, compute: Callable[..., Any], *arrays: Array, xp: Namespace = np) -> Array:
        """`compute(noise, *arrays)` on the channels of each group, put together along the last axis."""
        if len(self.groups) == 1:
            value, shape = compute(self.groups[0][0], *arrays), (max(map(len, arrays)), self.size)
            return value if np.shape(value) == shape else xp.broadcast_to(value, shape)
        parts = []
        for noise, index in self.groups:
            selected = [array[..., index] for array in arrays]
            shape = np.broadcast_shapes(*(array.shape for array in selected))
            parts.append(xp.broadcast_to(compute(noise, *selected), shape))
        return xp.concatenate(parts, axis=-1)[..., self._order]

    def _constant(self, value: Callable[[Noise], Any]) -> Array:
        return self.by_group(lambda noise, _: value(noise), np.empty((1, self.size))).copy()

    def split(self, outputs: Array, data: Measurements, xp: Namespace = np) -> tuple[Array, Array]:
        """The prediction and the scale of each channel."""
        if not self.varying:
            return outputs, data.scale
        return outputs[:, : self.size], xp.where(self.varies, xp.exp(outputs[:, self.size :]), data.scale)

    def present(self, data: Measurements, xp: Namespace = np) -> Array | None:
        """Which outputs belong to a channel that was measured."""
        return xp.tile(data.present, 2) if self.varying and data.present is not None else data.present

    def fit(self, outputs: Array, data: Measurements, xp: Namespace = np) -> Fit:
        """The misfit and residuals of outputs (k, width)."""
        if self.gaussian:
            residual = self.whiten(data.y - outputs, data.scale, data, xp)
            return Fit(xp.vecdot(residual, residual), residual, data.scale)

        if data.present is not None:
            outputs = xp.where(self.present(data, xp), outputs, 1.0)
        prediction, scale = self.split(outputs, data, xp)
        score = self.by_group(lambda noise, *args: noise.score(*args, xp), data.y, prediction, scale, xp=xp)
        information = self.by_group(lambda noise, *args: noise.information(*args, xp), prediction, scale, xp=xp)
        weights = self._weights(prediction, scale, data, xp) if self._forgiving else 1.0
        spread = 1 / xp.sqrt(information * weights)
        if self.varying:
            scale_score = self.by_group(
                lambda noise, *args: noise.scale_score(*args, xp) if callable(noise.scale) else 0.0,
                *(data.y, prediction, scale),
                xp=xp,
            )
            score = xp.concatenate([score, scale_score], axis=1)
            spread = xp.concatenate(
                [spread, xp.broadcast_to(self._scale_spread / xp.sqrt(weights), spread.shape)], axis=1
            )
        residual = self.whiten(score * spread**2, spread, data, xp)
        deviance = 2 * (self._saturated(data, xp) - self._log_density(data.y, prediction, scale, xp))
        return Fit(self._total(deviance, residual, data, xp), residual, spread)

    def channel_weights(self, outputs: Array, data: Measurements) -> Array:
        """(k, m) the share of its expected information that each channel keeps. Below `REJECTED` it is an outlier."""
        weights = self._weights(*self.split(outputs, data), data, np)
        return weights.copy() if data.present is None else np.where(data.present, weights, 1.0)

    def _weights(self, prediction: Array, scale: Array, data: Measurements, xp: Namespace) -> Array:
        return self.by_group(lambda noise, *args: noise.weight(*args, xp), data.y, prediction, scale, xp=xp)

    def whiten(self, changes: Array, spread: Array, data: Measurements, xp: Namespace = np) -> Array:
        """Changes in the outputs, (k, width) or (k, j, width), in units of independent noise. Gaps count as zero."""
        values = changes / spread if changes.ndim == 2 else changes * xp.reciprocal(spread)[:, None]
        if data.present is not None:
            present: Any = self.present(data, xp)
            values = xp.where(present if changes.ndim == 2 else present[:, None], values, 0.0)
        return self._decorrelate(values, data, xp) if self.correlations else values

    def weigh(self, whitened: Array, spread: Array, data: Measurements) -> Array:
        """The transpose of `whiten`. It takes a residual to the score, and for Gaussian noise completes Sₑ⁻¹."""
        values = self._decorrelate(whitened.copy(), data, np, transposed=True)
        return values / (spread if values.ndim == 2 else spread[:, None])

    def _decorrelate(self, values: Any, data: Measurements, xp: Namespace, transposed: bool = False) -> Array:
        for i, (correlation, index) in enumerate(self.correlations):
            if xp is not np:
                white = correlation.whiten_traced(values[..., index], data.gaps[i] if data.gaps else None)
                values = values.at[..., index].set(white)
                continue
            apply = correlation.whiten_transpose if transposed else correlation.whiten
            white = apply(values[..., index], None if data.present is None else data.present[:, index])
            if len(self.groups) == 1:
                return white
            values[..., index] = white
        return values

    def _log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return self.by_group(lambda noise, *args: noise.log_density(*args, xp), y, prediction, scale, xp=xp)

    def _saturated(self, data: Measurements, xp: Namespace) -> Array:
        """The log density of a perfect fit, from which the misfit is measured."""
        y = xp.zeros((1, self.size)) if self._additive else data.y
        value = self._log_density(y, y, data.scale, xp)
        return xp.where(xp.isfinite(value), value, 0.0)

    def _total(self, terms: Array, residual: Array, data: Measurements, xp: Namespace) -> Array:
        """The sum of the present channels' terms, with squared residuals for those that are correlated."""
        if data.present is not None:
            terms = xp.where(data.present, terms, 0.0)
        if self.correlations:
            terms = xp.where(self._correlated, residual[:, : self.size] ** 2, terms)
        return terms.sum(axis=1)

    def log_constant(self, data: Measurements) -> Array:
        """c in: log likelihood = c − misfit / 2."""
        present = np.ones(data.y.shape) if data.present is None else data.present
        total = (self._saturated(data, np) * present).sum(axis=1)
        for correlation, index in self.correlations:
            total = total - correlation.log_determinant(None if data.present is None else data.present[:, index]) / 2
        return total

    def chi_square(self, outputs: Array, data: Measurements) -> Array:
        """The measurements' part of the fit test."""
        terms = self.by_group(lambda noise, *args: noise.chi_square(*args), data.y, *self.split(outputs, data))
        return self._total(terms, self.fit(outputs, data).residual if self.correlations else terms, data, np)

    def sample(self, rng: np.random.Generator, outputs: Array, data: Measurements) -> Array:
        """Simulated measurements (k, m) for outputs (k, width)."""
        return self.by_group(lambda noise, *args: noise.sample(rng, *args), *self.split(outputs, data)).copy()
