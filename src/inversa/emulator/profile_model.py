"""A regression for each channel of a model of profiles, in which curvature lives where sensitivity lives.

With aᵢ the share of unknown i in a channel's sensitivity, and Eᵢ = dψᵢ/dsᵢ, the features are
- local: aᵢ sᵢ² Eᵢ, aᵢ sᵢ³ Eᵢ, and √(aᵢ aᵢ₊₁ Eᵢ Eᵢ₊₁) (sᵢ₊₁ − sᵢ)² for what a layer makes of its two levels;
- nonlocal: polynomials of the channel's linear prediction and of the leading principal components of √a ψ.

Each kind has a prior variance of its own.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, permutations

import numpy as np

from ..arrays import Array
from .compression import skeleton_channels
from .ridge import fit_ridge
from .training_set import TrainingSet
from .warp import Warp

# How many projections enter the quadratics and the cubics. More gained nothing on a radiometer and a sounder.
_QUADRATIC, _CUBIC = 32, 10
# Where no channel has more projections than this, quartics follow a long tail better, from so many calls on. With more
# projections or fewer calls they only make false modes.
_QUARTIC, _QUARTIC_CALLS = 5, 50
# The most projections of all channels together, and the most slopes. These bound the time of a fit to a few seconds.
_MOST_PROJECTIONS, _MOST_SLOPES = 1600, 1200
# A channel has no projection for an unknown with less than this share in its sensitivity.
_UNSEEN = 1e-6
# The most numbers in a partly contracted tensor.
_BLOCK = 2**19


@dataclass(frozen=True, eq=False)
class ProfileModel:
    """The fitted regression for c channels, from which all m follow.

    Attributes:
        warp: Gives ψ and E.
        projections: (c, n, p) take ψ to each channel's own variables.
        local: (3, n, c) the coefficients of the local features.
        tensors: For each degree, (c, q, …, q) symmetric, in the first q variables.
        interpolation: (c, m).
        variances: By channel, those of its regression.
        directions: (n, d) the combinations of the unknowns in which the channels are most nonlinear.
        error_root: (r, m) R: the error at a point has about the covariance `uncertainty`² Rᵀ R.
        typical: The squared length of a usual call along `directions`.
        left_out: (calls,) the length of the error at each value if that is left out.
    """

    warp: Warp
    projections: Array
    local: Array
    tensors: list[Array]
    interpolation: Array
    variances: dict[int, Array]
    directions: Array
    error_root: Array
    typical: float
    left_out: Array

    def predict(self, points: Array) -> Array:
        """The residual (k, m)."""
        return np.concatenate([self._predict(part) for part in self._blocks(points)])

    def differentiate(self, points: Array) -> Array:
        """Its transposed Jacobian (k, n, m)."""
        return np.concatenate([self._differentiate(part) for part in self._blocks(points)])

    def uncertainty(self, points: Array) -> Array:
        """(k,) the factor of `error_root` at each point. Beyond the usual calls it grows as a cubic does."""
        return np.maximum(((points @ self.directions) ** 2).sum(axis=1) / self.typical, 1) ** 1.5

    def _blocks(self, points: Array) -> list[Array]:
        numbers = len(points) * max(each.size // each.shape[1] for each in self.tensors)
        return np.array_split(points, 1 + numbers // _BLOCK)

    def _predict(self, points: Array) -> Array:
        local = sum(feature @ weights for feature, weights in zip(_local(points, self.warp), self.local, strict=True))
        own = self.warp(points) @ self.projections
        nonlocal_ = sum(np.vecdot(_contracted(each, own), own[..., : each.shape[1]]) for each in self.tensors)
        return (local + np.transpose(nonlocal_)) @ self.interpolation

    def _differentiate(self, points: Array) -> Array:
        own = self.warp(points) @ self.projections
        by_own = np.zeros_like(own)
        for degree, tensor in enumerate(self.tensors, 2):
            by_own[..., : tensor.shape[1]] += degree * _contracted(tensor, own)
        rates, growth = self.warp.rates, self.warp.slope(points)
        slopes = growth[..., None] * (by_own @ self.projections.mT).transpose(1, 2, 0)
        for power, weights in zip((2, 3), self.local, strict=False):
            slopes += (points ** (power - 1) * growth * (power + rates * points))[..., None] * weights
        rise = np.diff(points)
        layer = np.sqrt(growth[:, 1:] * growth[:, :-1]) * rise
        slopes[:, :-1] += (layer * (rates[:-1] * rise / 2 - 2))[..., None] * self.local[2, :-1]
        slopes[:, 1:] += (layer * (rates[1:] * rise / 2 + 2))[..., None] * self.local[2, :-1]
        return slopes @ self.interpolation


def fit_profile_model(known: TrainingSet, warp: Warp, earlier: ProfileModel | None = None) -> ProfileModel:
    """The model for what the warp leaves. An earlier one, for fewer calls, saves time."""
    residuals, root = warp.residuals(known), known.prior_root
    origin = known.slopes[0].T
    shares = np.abs(origin) / (np.abs(origin).sum(axis=1, keepdims=True) + 1e-100)
    variables = int(np.clip(1 + (shares > _UNSEEN).sum(axis=1).max(), 2, min(_QUADRATIC, 1 + len(root))))
    channels, interpolation = skeleton_channels(residuals, _MOST_PROJECTIONS // variables)
    shares = shares[channels]
    projections = _projections(origin[channels], shares, root, variables)
    layers = np.sqrt(shares * np.roll(shares, -1, axis=1))
    local_scales = np.stack([shares, shares, layers], axis=1)

    # Slopes are taken along the prior's axes, so that they are as large as the values. The origin's is zero.
    rows = known.distinct_slopes(_MOST_SLOPES // len(root) + 1)[1:]
    at, step = known.slope_points[rows], 1e-4
    nodes = np.vstack([known.points, *(at[:, None] + step * root), *(at[:, None] - step * root)])
    targets = np.vstack([residuals.values, *(root @ residuals.slopes[rows])])[:, channels]
    # The error grows faster than the residual does, so a far call counts for less.
    sizes = np.linalg.norm(residuals.values, axis=1)
    spread = np.maximum(sizes / (np.quantile(sizes, 0.6) + 1e-9), 1) ** 1.5
    beside = np.linalg.norm(at[:, None] - known.points, axis=2).argmin(axis=1)
    spread = np.r_[spread, spread[beside].repeat(len(root))][:, None]

    count, size = known.points.shape
    widths = [_QUADRATIC, _CUBIC] + [_QUARTIC] * (variables <= _QUARTIC and count >= _QUARTIC_CALLS)
    monomials = [
        np.array(list(combinations_with_replacement(range(min(variables, most)), degree))).T
        for degree, most in enumerate(widths, 2)
    ]
    pairs, *higher = monomials
    kinds = np.concatenate(
        [
            np.arange(3).repeat(size),
            3 + (pairs >= _CUBIC).sum(axis=0) + 3 * (pairs[0] == 0),
            *(8 + 2 * i + (each[1] == 0) for i, each in enumerate(higher)),
        ]
    )
    kinds = np.unique(kinds, return_inverse=True)[1]
    local, warped = np.stack(_local(nodes, warp), axis=1), warp(nodes)
    fits, variances = [], dict(earlier.variances) if earlier and len(earlier.tensors) == len(widths) else {}
    for c, channel in enumerate(channels.tolist()):
        own = warped @ projections[c]
        features = np.hstack(
            [(local * local_scales[c]).reshape(len(nodes), -1), *(_products(own, each) for each in monomials)]
        )
        ahead, behind = np.split(features[count:], 2)
        design = np.vstack([features[:count], (ahead - behind) / (2 * step)]) / spread
        fits.append(fit_ridge(design, targets[:, c] / spread[:, 0], kinds, variances.get(channel)))
        variances[channel] = fits[-1].variances
    weights, _, left_out = map(np.array, zip(*fits, strict=True))

    by_local, *by_degree = np.split(weights, np.cumsum([3 * size, *(each.shape[1] for each in monomials[:-1])]), axis=1)
    tensors = list(map(_symmetric, monomials, by_degree))
    bends = root @ projections @ tensors[0] @ projections.mT @ root.T
    strengths, axes = np.linalg.eigh((bends @ bends).sum(axis=0))
    directions = np.linalg.pinv(root) @ (axes * (strengths.clip(0) / (strengths[-1] + 1e-100)) ** 0.25)[:, :-5:-1]
    _, errors, error_axes = np.linalg.svd(left_out.T[:count] @ interpolation, full_matrices=False)
    return ProfileModel(
        warp,
        projections,
        (by_local.reshape(local_scales.shape) * local_scales).transpose(1, 2, 0),
        tensors,
        interpolation,
        variances,
        directions,
        (errors[:, None] * error_axes)[: len(channels)] / np.sqrt(count),
        float(np.quantile(((known.points @ directions) ** 2).sum(axis=1), 0.8)) + 1e-12,
        np.linalg.norm(left_out.T[:count] @ interpolation, axis=1) * spread[:count, 0],
    )


def _contracted(tensor: Array, variables: Array) -> Array:
    """(c, k, q) each channel's tensor, applied to its variables (c, k, p) on all axes but one."""
    size = tensor.shape[1]
    first = variables[..., :size]
    result = first @ tensor.reshape(len(tensor), size, -1)
    while result.shape[2] > size:
        result = np.einsum("ckij,ckj->cki", result.reshape(*first.shape[:2], -1, size), first)
    return result


def _local(points: Array, warp: Warp) -> list[Array]:
    """The three local features, each (k, n), before the shares are applied."""
    growth = warp.slope(points)
    square, layer = points * points * growth, np.zeros_like(points)
    layer[:, :-1] = np.sqrt(growth[:, 1:] * growth[:, :-1]) * np.diff(points) ** 2
    return [square, square * points, layer]


def _projections(origin: Array, shares: Array, root: Array, count: int) -> Array:
    """(c, n, count) each channel's linear prediction at unit variance, and then the principal components of √a ψ."""
    weights = np.sqrt(shares)
    axes = np.linalg.svd(root * weights[:, None], full_matrices=False)[2][:, : count - 1]
    linear = origin / (np.linalg.norm(origin @ root.T, axis=1, keepdims=True) + 1e-100)
    return np.concatenate([linear[:, None], axes * weights[:, None]], axis=1).mT


def _products(variables: Array, indices: Array) -> Array:
    """(k, j) the monomials with these indices (degree, j)."""
    return np.prod([variables[:, each] for each in indices], axis=0)


def _symmetric(indices: Array, coefficients: Array) -> Array:
    """The symmetric tensors of polynomials, from the coefficients (c, j) of the monomials with these indices."""
    degree = len(indices)
    tensors = np.zeros((len(coefficients), *[indices.max() + 1] * degree))
    tensors[:, *indices] = coefficients
    return np.mean([tensors.transpose(0, *order) for order in permutations(range(1, degree + 1))], axis=0)
