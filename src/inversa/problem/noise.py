"""Kinds of noise. Each is a density of the measurement in one channel, given the prediction and a scale."""

import copy
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import prod
from typing import Any, Self

import numpy as np
import scipy.special

from ..arrays import Array, Namespace, every, some, special
from ..data import (
    Axis,
    Form,
    Labelled,
    axis_of,
    axis_units,
    dimension_of,
    frozen,
    labelled,
    matrix,
    numbers,
    require,
    root_units_of,
    text_of_units,
    vector,
)
from ..errors import InputError
from ..limits import require_memory
from ..linalg.correlation import BandedCorrelation, Correlation, DenseCorrelation
from .covariance import Banded
from .layout import Block
from .priors import require_one
from .roots import is_diagonal, not_positive, standardised

_LOG_ROOT_TAU = np.log(2 * np.pi) / 2


class Noise:
    """The base of all noise. For a new kind, define `log_density`, `score` and `information`.

    The methods work element by element on arrays that broadcast, with the functions of `xp`, which is `numpy` or
    `jax.numpy`. Define `sample` to simulate from it, and the two `scale_` methods to allow a callable scale.

    Args:
        scale: One for all channels or one each, which for an image has its shape. It may be NaN in a channel that is
            never measured. Or a function that gets the prediction (m,), and by keyword any block, parameter or input
            that it names.
        units: The units of the measurement, and of a model that returns plain numbers. A measurement, a scale or a
            prediction that states other units is converted.
        channels: A label for each channel, or a named vector such as `{"wavenumber": nu}`. Labelled measurements are
            matched to them. By default they are the labels of the scale, if it has any.
    """

    scale: Array | Callable[..., Any] = np.ones(())
    units: str | None = None
    channels: Array | None = None
    dimension: str | None = None
    channel_units: str | None = None
    #: What a measurement is matched to. Unlike `channels`, its labels may be the 0, 1, 2, ... of pandas.
    form = Form()
    size: int | None = None
    correlation: Correlation | None = None
    scale_name = "scale"
    #: Whether the scale is a pure number, and not in the units of the measurement.
    relative = False
    #: Whether the density depends on y and the prediction through their difference alone. It saves time.
    additive = False
    #: Whether `units` are only those that the scale came in.
    units_from_scale = False
    #: Whether every channel has a scale.
    complete = True

    def __init__(self, *, scale: Any = 1.0, units: Any = None, channels: Any = None) -> None:
        given = labelled(1.0 if callable(scale) else scale, f"`{self.scale_name}` of {type(self).__name__}")
        self._describe(given, units, channels)
        if callable(scale):
            self.scale = scale
            return
        form = self.form._replace(units="1") if self.relative else self.form
        values = np.array(form.flat(given, difference=True, lenient=self.relative).read())
        if given.axes and len(values) != self.size:
            raise InputError(f"{given.what} has {len(values)} elements where {self.size} are needed.")
        unknown = np.isnan(values) & (not every(np.isnan(values)))
        require(
            (np.isfinite(values) & (values > 0)) | unknown, values, given.what, "positive and finite", self.channels
        )
        self.complete = not some(unknown)
        self.scale = frozen(values if given.axes else values.reshape(()))

    def _describe(self, scale: Labelled, units: Any, channels: Any) -> None:
        """Take the channels' labels, shape and units from the arguments, or else from the scale."""
        own = None if self.relative else scale.units
        self.units_from_scale = units is None and own is not None
        self.units = text_of_units(units) or (own if scale.quantity and isinstance(own, str) else None)
        axes = tuple(axis.labelling for axis in scale.axes)
        if channels is None and len(axes) == 1 and scale.axes[0].is_labelled:
            channels = {dimension_of(scale): axes[0].labels}
        if channels is not None:
            self.channels, self.dimension = axis_of(channels, f"`channels` of {type(self).__name__}")
            self.channel_units = axis_units(channels, scale)
            axes = (Axis(len(self.channels), self.dimension, self.channels, self.channel_units),)  # type: ignore[arg-type]
        self.form, self.size = Form(axes, self.units or own), prod(axis.size for axis in axes) if axes else None

    def in_units(self, units: str) -> Self:
        """A copy for measurements in these units, with its scale converted from those that it came in."""
        noise, what = copy.copy(self), f"`{self.scale_name}` of {type(self).__name__}"
        noise.scale = frozen(
            numbers(labelled(self.scale, what)._replace(units=self.form.units), what, units, difference=True)
        )
        noise.units, noise.form, noise.units_from_scale = units, self.form._replace(units=units), False
        return noise

    def block(self, size: int) -> Block:
        """The labels and units of a measurement with this many channels."""
        dimension = self.dimension or "channel"
        return Block("y", (size,), self.units, self.channels, dimension, coord_units=self.channel_units)

    def parts(self, size: int | None = None) -> list[tuple["Noise", Any]]:
        """Each plain noise in this one, with the index of its channels among `size`."""
        return [(self, slice(size))]

    def for_each_part(self, size: int) -> "GroupedNoise":
        """The noise of the real and then the imaginary parts of this many complex channels."""
        parts = ("real", "imaginary")
        labels = None if self.channels is None else [f"{label} {part}" for part in parts for label in self.channels]
        return GroupedNoise(
            dict.fromkeys(parts, self), groups=np.repeat(parts, size).tolist(), units=self.units, channels=labels
        )

    def log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        """The log density of y, with its normalising constant."""
        raise NotImplementedError

    def score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        """The derivative of the log density by the prediction."""
        raise NotImplementedError

    def information(self, prediction: Array, scale: Array, xp: Namespace) -> Array:
        """The variance of the score: the expected Fisher information about the prediction."""
        raise NotImplementedError

    def weight(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array | float:
        """The share of `information` that a channel keeps once y is known. Noise that forgives outliers lowers it."""
        return 1.0

    def scale_score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        """The derivative of the log density by log scale. This default holds for any location-scale family."""
        return (y - prediction) * self.score(y, prediction, scale, xp) - 1

    def scale_information(self) -> float:
        """The variance of `scale_score`, which must be uncorrelated with `score`, as it is for symmetric noise."""
        raise InputError(f"{type(self).__name__} must define `scale_information` to have a callable scale.")

    def sample(self, rng: np.random.Generator, prediction: Array, scale: Array) -> Array:
        """Simulated measurements."""
        raise InputError(f"{type(self).__name__} must define `sample` to be simulated.")

    def chi_square(self, y: Array, prediction: Array, scale: Array) -> Array:
        """Each channel's part of the fit test, close to χ² with one degree of freedom."""
        return self.score(y, prediction, scale, np) ** 2 / self.information(prediction, scale, np)

    def allows(self, y: Array) -> tuple[Array, str]:
        """Which measurements are possible, and the rule in words."""
        return np.isfinite(y), "finite"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'any number of' if self.size is None else self.size} channels)"


class GaussianNoise(Noise):
    """Normal noise. Give `sd` or `cov`; `units` and `channels` are as for `Noise`.

    Args:
        sd: One standard deviation for all channels or one each. Or a function of the prediction, which also gets by
            keyword any block that it names, so that a noise level can be retrieved.
        cov: The covariance Sₑ: a matrix, a `covariance.Banded` or a banded `scipy.sparse` matrix.
    """

    scale_name, additive = "sd", True

    def __init__(self, *, sd: Any = None, cov: Any = None, units: Any = None, channels: Any = None) -> None:
        require_one("GaussianNoise", sd=sd, cov=cov)
        if cov is not None:
            sd = self._correlate(Banded.from_sparse(cov) if hasattr(cov, "tocoo") else cov, units, channels)
        super().__init__(scale=sd, units=units, channels=channels)

    def _correlate(self, cov: Any, units: Any, channels: Any) -> Any:
        """Keep the correlation of a covariance, and return its sds with their labels and units."""
        what = "The covariance `cov` of GaussianNoise"
        remedy = "Add each channel's own noise to the diagonal, or drop channels that repeat others."
        if isinstance(cov, Banded):
            require(cov.bands[0] > 0, cov.bands[0], f"The diagonal of {what}", "positive")
            sd = np.sqrt(cov.bands[0])
            try:
                self.correlation = BandedCorrelation(
                    np.array([b / sd / np.roll(sd, -d) for d, b in enumerate(cov.bands)])
                )
            except np.linalg.LinAlgError as error:
                raise InputError(f"{what} is not positive definite: its {error}. Taper the band. {remedy}") from None
            return np.sqrt(cov.variances)
        given = labelled(cov, what)
        require_memory(6 * prod(given.shape), "A dense noise covariance", "Give `sd`, or a covariance.Banded.")
        root_units = root_units_of(given)
        self._describe(given._replace(axes=given.axes[:1], units=root_units), units, channels)
        dense = matrix(given, what, self.channels, self.size, units=self.units, finite=False)
        # A channel that is never measured may have NaN for its variance. It is then correlated with no other.
        unknown = np.isnan(dense.diagonal())
        dense[unknown] = dense[:, unknown] = 0.0
        dense[unknown, unknown] = 1.0
        require(np.isfinite(dense), dense, what, "finite", self.channels)
        require(dense.diagonal() > 0, dense.diagonal(), f"The diagonal of {what}", "positive", self.channels)
        sd, unit = standardised(dense, what, self.channels)
        if not is_diagonal(unit):
            try:
                self.correlation = DenseCorrelation(unit)
            except np.linalg.LinAlgError:
                raise not_positive(dense, what, self.channels, remedy) from None
        sds = labelled(np.where(unknown, np.nan, sd), what)
        return sds._replace(axes=self.form.axes or sds.axes, units=root_units and self.units, quantity=given.quantity)

    def log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return -(((y - prediction) / scale) ** 2) / 2 - xp.log(scale) - _LOG_ROOT_TAU

    def score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return (y - prediction) / scale**2

    def information(self, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return 1 / scale**2

    def scale_information(self) -> float:
        return 2.0

    def sample(self, rng: np.random.Generator, prediction: Array, scale: Array) -> Array:
        white = rng.standard_normal(prediction.shape)
        return prediction + scale * (white if self.correlation is None else self.correlation.colour(white))


class StudentNoise(Noise):
    """Student's t noise with `df` degrees of freedom, which forgives outliers. The rest is as for `Noise`."""

    additive = True

    def __init__(self, df: float, *, scale: Any, units: Any = None, channels: Any = None) -> None:
        super().__init__(scale=scale, units=units, channels=channels)
        value = vector(df, "`df` of StudentNoise", size=1)
        require(np.isfinite(value) & (value > 0), value, "`df` of StudentNoise", "positive and finite")
        self.df = float(value[0])

    def log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        constant = scipy.special.betaln(self.df / 2, 0.5) + np.log(self.df) / 2
        return -(self.df + 1) / 2 * xp.log1p(((y - prediction) / scale) ** 2 / self.df) - xp.log(scale) - constant

    def score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return (self.df + 1) * (y - prediction) / (self.df * scale**2 + (y - prediction) ** 2)

    def information(self, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return (self.df + 1) / (self.df + 3) / scale**2

    def weight(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        """1 for an ordinary residual. Beyond about √(df + 16) scales it falls to that of reweighted least squares."""
        squared = ((y - prediction) / scale) ** 2
        ordinary = 1 / (1 + xp.square(xp.square(squared / (self.df + 16))))
        return ordinary + (1 - ordinary) * xp.minimum((self.df + 3) / (self.df + squared), 1.0)

    def scale_information(self) -> float:
        return 2 * self.df / (self.df + 3)

    def sample(self, rng: np.random.Generator, prediction: Array, scale: Array) -> Array:
        return prediction + scale * rng.standard_t(self.df, prediction.shape)

    def chi_square(self, y: Array, prediction: Array, scale: Array) -> Array:
        """The squared normal score of each residual. It comes from a table, since the distribution function is slow."""
        logarithm = np.log1p(((y - prediction) / scale) ** 2 / self.df)
        root, table = np.sqrt(logarithm * self.df), _normal_score_ratios(self.df)
        place = np.fmin(root * (_TABLE_SIZE / _TABLE_END), _TABLE_SIZE - 1)
        below = place.astype(int)
        return root**2 * (table[below] + (place - below) * (table[below + 1] - table[below]))


# The table runs to about this normal score. Beyond it the ratio hardly changes, and the fit is very poor anyway.
_TABLE_END, _TABLE_SIZE = 16.0, 8192


@lru_cache(maxsize=8)
def _normal_score_ratios(df: float) -> Array:
    """The squared normal score of a Student residual t over w = df log(1 + t² / df), at even steps in √w."""
    root = np.linspace(0, _TABLE_END, _TABLE_SIZE + 1).clip(1e-4)
    residual = np.sqrt(df * np.expm1(np.minimum(root**2 / df, 700)))
    return (scipy.special.ndtri(scipy.special.stdtr(df, -residual)) / root) ** 2


class PoissonNoise(Noise):
    """Counts whose mean is the prediction. `units` and `channels` are as for `Noise`."""

    # A mean of exactly zero is allowed where nothing was counted.
    _TINY = 1e-100
    relative = True

    def __init__(self, *, units: Any = None, channels: Any = None) -> None:
        super().__init__(units=units, channels=channels)

    def log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        value = y * xp.log(xp.maximum(prediction, self._TINY)) - prediction - special(xp).gammaln(y + 1)
        return xp.where(prediction < 0, -xp.inf, value)

    def score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return y / xp.maximum(prediction, self._TINY) - 1

    def information(self, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return xp.where(prediction < 0, xp.nan, 1 / xp.maximum(prediction, self._TINY))

    def sample(self, rng: np.random.Generator, prediction: Array, scale: Array) -> Array:
        possible = prediction >= 0
        return np.where(possible, rng.poisson(np.where(possible, prediction, 0.0)), np.nan)

    def allows(self, y: Array) -> tuple[Array, str]:
        return y >= 0, "zero or positive for PoissonNoise"


class LogNormalNoise(Noise):
    """Noise that multiplies: log y is normal about the log of the prediction, with sd `log_sd`.

    `log_sd` is a scale as for `Noise`, and so are `units` and `channels`.
    """

    scale_name, relative = "log_sd", True

    def __init__(self, *, log_sd: Any, units: Any = None, channels: Any = None) -> None:
        super().__init__(scale=log_sd, units=units, channels=channels)

    def log_density(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        value = -((xp.log(y / prediction) / scale) ** 2) / 2 - xp.log(scale * y) - _LOG_ROOT_TAU
        return xp.where(prediction <= 0, -xp.inf, value)

    def score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return xp.log(y / prediction) / (scale**2 * prediction)

    def information(self, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return 1 / (scale * prediction) ** 2

    def scale_score(self, y: Array, prediction: Array, scale: Array, xp: Namespace) -> Array:
        return (xp.log(y / prediction) / scale) ** 2 - 1

    def scale_information(self) -> float:
        return 2.0

    def sample(self, rng: np.random.Generator, prediction: Array, scale: Array) -> Array:
        return prediction * np.exp(scale * rng.standard_normal(prediction.shape))

    def allows(self, y: Array) -> tuple[Array, str]:
        return y > 0, "positive for LogNormalNoise"


class GroupedNoise(Noise):
    """Different kinds of noise for different groups of channels, which are independent of each other.

    Args:
        noises: The noise of each group, by name. A callable scale gets the prediction of its own group.
        groups: The name of each channel's group. It can be left out if the groups follow each other, and each noise
            knows its size from its `channels` or its scales.
        units: As for `Noise`.
        channels: As for `Noise`. By default they are those of the groups, if all have them.
    """

    def __init__(
        self, noises: Mapping[Any, Noise], *, groups: Any = None, units: Any = None, channels: Any = None
    ) -> None:
        if not (isinstance(noises, Mapping) and noises and all(isinstance(noise, Noise) for noise in noises.values())):
            raise InputError('GroupedNoise takes a dict of noises, such as {"counts": PoissonNoise(), ...}.')
        if groups is None:
            if unsized := [name for name, noise in noises.items() if noise.size is None]:
                raise InputError(f"The number of channels in group {unsized[0]!r} is not known. Give `groups`.")
            groups = [name for name, noise in noises.items() for _ in range(noise.size or 0)]
        if unknown := set(groups) ^ set(noises):
            raise InputError(
                f"`groups` and the noises of GroupedNoise must have the same names: check {unknown.pop()!r}."
            )
        #: Each plain noise with the positions of its channels.
        self.groups: list[tuple[Noise, Array]] = []
        for name, noise in noises.items():
            index = np.flatnonzero([group == name for group in groups])
            if noise.size not in (None, len(index)):
                raise InputError(f"Group {name!r} has {len(index)} channels, but its noise has {noise.size}.")
            if units is not None and noise.units_from_scale:
                noise = noise.in_units(str(text_of_units(units)))
            self.groups += [(inner, index[place]) for inner, place in noise.parts()]
        labels = [noise.channels for noise, _ in self.groups if noise.channels is not None]
        if channels is None and len(labels) == len(self.groups):
            channels = np.concatenate(labels)[np.argsort(np.concatenate([index for _, index in self.groups]))]
        super().__init__(scale=np.ones(len(groups)), units=units, channels=channels)
        each = np.empty(len(groups), object)
        for noise, index in self.groups:
            each[index] = noise.form.units or self.units
        self.form = self.form._replace(units=each[0] if len(set(each)) == 1 else tuple(each))
        self.complete = all(noise.complete for noise, _ in self.groups)

    def parts(self, size: int | None = None) -> list[tuple[Noise, Any]]:
        return self.groups
