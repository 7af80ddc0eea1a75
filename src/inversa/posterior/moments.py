"""The posterior moments of many soundings at once, from weighted draws about their Gaussian answers.

Draws come in antithetic pairs. Weighted to stand for the Gaussian, whose moments are known, the same draws serve as a
control variate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..arrays import Array
from .checks import HALF_INTERVAL, IDEAL, Checks, GaussianAnswer
from .thresholds import LIMITS

#: The levels of the quantiles that are given: the median, and the ends of the 95% interval.
LEVELS = np.array([0.5, 0.025, 0.975])
#: This share of the draws is widened, to see the tails.
WIDE_SHARE = 0.25
# A mean with a larger error than this, in true sds, is no answer.
_MOST_ERROR = 0.1


def antithetic(normals: Array) -> tuple[Array, Array]:
    """Draws (k, 2 j, size) from a defensive mixture, and the weights that make them standard normal.

    They are the normals (k, j, size), the first of them widened, followed by their mirror images.
    """
    _, count, size = normals.shape
    width = 1 + 2 / np.sqrt(size)
    w = normals * np.where(np.arange(count) < int(WIDE_SHARE * count), width, 1.0)[:, None]
    w = np.concatenate([w, -w], axis=1)
    wide = np.exp(np.vecdot(w, w) * (1 - width**-2) / 2 - size * np.log(width))
    weights = 1 / (1 - WIDE_SHARE + WIDE_SHARE * wide)
    return w, weights / weights.sum(axis=1, keepdims=True)


class Moments(NamedTuple):
    """Arrays over k soundings, and over the e elements of the state and the derived quantities.

    Attributes:
        reliable: (k,) whether the rest can be trusted.
        passed: (k, e) whether the Gaussian answer is adequate.
        mean, sd: (k, e) in the user's units.
        quantiles: (k, 3, e) at `LEVELS`.
        ess: (k,) the number of independent draws that would be as accurate.
    """

    reliable: Array
    passed: Array
    mean: Array
    sd: Array
    quantiles: Array
    ess: Array


class ControlVariate(NamedTuple):
    """The values of a linear stand-in, the weights under which it is normal, and its mean and sd (k, e) then."""

    values: Array
    weights: Array
    mean: Array
    sd: Array


class WeightedDraws(NamedTuple):
    """Values (k, e, j, groups) in sds from the Gaussian answer, and their weights (k, 1, j, groups).

    The j draws of a group, such as an antithetic pair, depend on each other. The groups do not.
    """

    values: Array
    weights: Array
    control: ControlVariate | None = None

    def mean(self, statistic: Callable[[Array], Array], exact: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """(k, e) the mean of a statistic, and its error. `exact` gives that mean under a normal distribution."""
        control = self.control
        known = exact(control.mean, control.sd) if control else np.zeros(self.values.shape[:2])

        def by_group(values: Array, weights: Array) -> Array:
            return ((statistic(values) - known[..., None, None]) * weights).sum(axis=2)

        if control and control.values is self.values:
            terms = by_group(self.values, self.weights - control.weights)
        else:
            terms = by_group(self.values, self.weights) - (by_group(control.values, control.weights) if control else 0)
        change = terms.sum(axis=2)
        influence = terms - change[..., None] * self.weights.sum(axis=2)
        return known + change, np.sqrt(np.vecdot(influence, influence))

    def quantiles(self) -> Array:
        """(k, 3, e) those of the values themselves."""
        values = np.nan_to_num(self.values.reshape(*self.values.shape[:2], -1))
        weights = np.broadcast_to(np.nan_to_num(self.weights.reshape(len(values), 1, -1)) + 1e-300, values.shape)
        return np.quantile(values, LEVELS, axis=2, weights=weights, method="inverted_cdf").swapaxes(0, 1)


def summarise(
    draws: WeightedDraws, answer: GaussianAnswer, *, many: bool, judged: Array | bool = True, bias: Array | float = 0.0
) -> tuple[Moments, Checks]:
    """The moments, and the checks of the Gaussian answers with the soundings' elements side by side.

    Args:
        draws: Of k soundings.
        answer: Their Gaussian answers.
        many: Whether the draws are enough for quantiles. If not, those come from the Cornish-Fisher expansion.
        judged: (k, e) the elements that must be accurate for the moments to be reliable.
        bias: An error that the draws do not show, in the posterior's own sds.
    """
    layout, centre, unit = answer.layout, answer.centre, answer.unit
    shift, shift_error = draws.mean(lambda g: g, lambda m, s: m)
    about = shift[..., None, None]
    variance, variance_error = draws.mean(lambda g: (g - about) ** 2, lambda m, s: s**2 + (m - shift) ** 2)
    mass, mass_error = draws.mean(
        lambda g: np.abs(g) < HALF_INTERVAL, lambda m, s: ndtr((HALF_INTERVAL - m) / s) - ndtr((-HALF_INTERVAL - m) / s)
    )
    ratio = np.sqrt(variance.clip(1e-24))
    constant = (answer.sd < unit) & (np.abs(shift) + ratio < 1)
    measures = np.where(constant, IDEAL[..., None], [shift, ratio, mass])
    unseen = bias * np.array([ratio, ratio, np.ones_like(ratio)]) * LIMITS[..., None] / LIMITS[0]
    errors = np.hypot([shift_error, variance_error / (2 * ratio), mass_error], unseen) * ~constant
    checks = Checks(centre.ravel(), unit.ravel(), measures.reshape(3, -1), errors.reshape(3, -1), errors[1].ravel())

    if many:
        scores = draws.quantiles()
    else:
        third, _ = draws.mean(
            lambda g: (g - about) ** 2 * (g - about), lambda m, s: (m - shift) * (3 * s**2 + (m - shift) ** 2)
        )
        normal = ndtri(LEVELS)[:, None]
        scores = shift[:, None] + ratio[:, None] * normal + (third / ratio**2)[:, None] * (normal**2 - 1) / 6
    mean, sd = centre + unit * shift, np.where(constant, answer.sd, unit * ratio)
    quantiles = centre[:, None] + unit[:, None] * scores
    if (logarithmic := layout.logarithmic).any():
        factor, spread = _exponential_moments(draws, unit * logarithmic)
        mean, sd = np.where(logarithmic, np.exp(centre) * [factor, spread], [mean, sd])
        quantiles = np.where(logarithmic, np.exp(quantiles), quantiles)
    for block in layout:
        mean[:, block.span] = block.wrapped(mean[:, block.span])
    error = np.where(judged & ~constant, errors[0] / ratio, 0.0).max(axis=1)
    ess = np.maximum(error, 1e-3) ** -2
    return Moments(error < _MOST_ERROR, checks.passed.reshape(shift.shape), mean, sd, quantiles, ess), checks


def _exponential_moments(draws: WeightedDraws, scale: Array) -> tuple[Array, Array]:
    """(k, e) the mean and sd of exp(`scale` × value). Those of a lognormal are known, and `expm1` keeps the digits."""

    def lognormal(m: Array, s: Array) -> Array:
        return np.expm1(scale * m + (scale * s) ** 2 / 2)

    each = scale[..., None, None]
    first, _ = draws.mean(lambda g: np.expm1(each * g), lognormal)
    second, _ = draws.mean(
        lambda g: np.expm1(each * g) ** 2, lambda m, s: lognormal(2 * m, 2 * s) - 2 * lognormal(m, s)
    )
    return 1 + first, np.sqrt(second - first**2)
