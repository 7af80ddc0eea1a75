"""One Gaussian process for all channels, in the directions in which the model is nonlinear."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from ..arrays import Array
from .compression import effective_slack, principal_components
from .kernel import STEP, MetricKernel, ValuesAndSlopes, fit_kernel
from .training_set import TrainingSet
from .warp import Warp

#: Up to this many unknowns, the process works in all directions. Beyond, in those in which Jacobians differ.
FEW_DIRECTIONS = 8
#: More directions than this would take thousands of calls to learn.
MOST_DIRECTIONS = 16
# Jacobians by finite differences are no more alike than this, even for a linear model.
_SLOPE_ACCURACY = 1e-5
# These bound the time of a fit to about a second.
_MOST_COMPONENTS, _FITTED_COMPONENTS, _FITTED_VALUES, _MOST_SLOPES = 64, 6, 240, 100
# The search for the kernel starts from lengths that are too short, since from long ones it takes the signal for noise.
_INVERSE_LENGTH, _ITERATIONS = 1.5, 60
# A call is fitted to this share of its slack.
_SLACK_SHARE = 0.01
# A residual of this many times the usual one is cut down to that, or it alone would set the kernel's variance.
_OUTLIER = 30.0
# The entries of the kernel that are computed at once, which fit the cache.
_BLOCK = 2**15
# The search for the kernel is repeated when the calls have grown by this factor.
_GROWTH = 1.12
# A design is chosen among so many points, those with most weight.
_CANDIDATES, _REMAINING = 400, 0.3


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The mean and the uncertainty of a residual, given the calls.

    Attributes:
        warp: Gives the ψ that the process is a function of.
        basis: (n, d) takes ψ to the process's coordinates, which have about unit variance under the prior.
        rank: The number of directions in which the Jacobians differ. If that is 0, the basis is a guess.
        kernel: Its hyperparameters.
        nodes: (k, d) the points that it was conditioned on, with the metric applied.
        coefficients: (k, c) the weight of the kernel at each node in each component.
        components: (c, m) the channels' share in each.
        precision_root: (rows, k) takes the kernel at the nodes to the part of the prior sd that the calls remove.
        error_root: (c, m) R: the error at a point has the covariance `uncertainty`² Rᵀ R.
        left_out: (calls,) the length of the error at each value if that is left out.
        surprises: (calls,) the square of that, over what the process expected.
        tuned_at: The number of observations when the kernel was chosen.
    """

    warp: Warp
    basis: Array
    rank: int
    kernel: MetricKernel
    nodes: Array
    coefficients: Array
    components: Array
    precision_root: Array
    error_root: Array
    left_out: Array
    surprises: Array
    tuned_at: int

    @property
    def directions(self) -> Array:
        """(n, d) the combinations of the unknowns that the residual depends on, in units of its length scales."""
        return self.basis @ self.kernel.metric

    @property
    def unexplained(self) -> float:
        """The sd of what is noise, or depends on directions that are left out, in noise sds."""
        return float(np.sqrt(self.kernel.nugget) * np.linalg.norm(self.error_root[0]))

    def predict(self, points: Array) -> Array:
        """The residual (k, m)."""
        parts = [self.kernel.between(p, self.nodes).total @ self.coefficients for p in self._blocks(points)]
        return np.concatenate(parts) @ self.components

    def differentiate(self, points: Array) -> Array:
        """Its transposed Jacobian (k, n, m)."""
        moments = (self.nodes[..., None] * self.coefficients[:, None]).reshape(len(self.nodes), -1)
        parts = []
        for p in self._blocks(points):
            along, radial = self.kernel.between(p, self.nodes).gradient_factors()
            parts.append((along @ moments).reshape(*p.shape, -1) - p[..., None] * (radial @ self.coefficients)[:, None])
        return self.warp.slope(points)[..., None] * (self.directions @ np.concatenate(parts)) @ self.components

    def uncertainty(self, points: Array) -> Array:
        """(k,) the factor of `error_root` at each point.

        One kernel is too sure of itself where the model is roughest. So its variance is multiplied by the `surprises`
        of the calls nearby, weighted by an inverse power of their distance, where that increases it.
        """
        parts = []
        for p in self._blocks(points):
            between = self.kernel.between(p, self.nodes)
            explained = between.total @ self.precision_root.T
            nearness = (between.squares[:, : len(self.surprises)] + 1e-12) ** -3
            factor = (nearness @ self.surprises / nearness.sum(axis=1)).clip(1)
            parts.append(factor * (self.kernel.variance(p) - np.vecdot(explained, explained)))
        return np.sqrt(np.concatenate(parts).clip(0) + self.kernel.nugget)

    def reducible_variance(self, points: Array) -> Array:
        """(k,) the part of the expected squared length of the error that further calls could remove."""
        return (self.uncertainty(points) ** 2 - self.kernel.nugget).clip(0) * (self.error_root**2).sum()

    def design(self, points: Array, weights: Array, least: int, most: int) -> Array:
        """The numbers of some points, each the one whose call most reduces the variances at all of them.

        That is Cohn's (1996) active learning, with each variance taken relatively and counted by its weight. From
        the `least` count on, it ends when the weights that remain have a small sum.
        """
        rows = np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights > 0), _CANDIDATES)]
        p, chosen = self.warp(points[rows]) @ self.directions, list[int]()
        explained = self.kernel.between(p, self.nodes).total @ self.precision_root.T
        covariance = self.kernel.between(p, p).total - explained @ explained.T
        floor = self.kernel.nugget + 1e-9 * self.kernel.variance(p)
        weights = weights[rows] / (covariance.diagonal().clip(0) + floor)
        for _ in range(min(most, len(rows))):
            variances = covariance.diagonal().clip(0) + floor
            if len(chosen) >= least and weights @ (variances - floor) < _REMAINING:
                break
            gains = weights @ covariance**2 / variances
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            covariance -= np.outer(covariance[best], covariance[best] / variances[best])
        return rows[chosen]

    def _blocks(self, points: Array) -> list[Array]:
        p, size = self.warp(points) @ self.directions, max(_BLOCK // len(self.nodes), 64)
        return [p[start : start + size] for start in range(0, len(p), size)]


def fit_gaussian_process(known: TrainingSet, warp: Warp, earlier: GaussianProcess | None = None) -> GaussianProcess:
    """The process for what the warp leaves. An earlier one, for fewer calls, saves time."""
    residuals = warp.residuals(known)
    basis, importance, rank = _active_subspace(known, residuals, warp)
    if earlier and basis.shape[1] == earlier.basis.shape[1] and _spans(earlier.basis, basis):
        basis = earlier.basis
    components = principal_components(residuals, _MOST_COMPONENTS)
    observed = _observations(residuals, warp, basis, components)
    # The components share a kernel, so each is scaled to a like size.
    weighed = observed.values / np.sqrt(1 + observed.noise)[:, None]
    sizes = np.sqrt((weighed**2).mean(axis=0)) + 1e-9
    scale = max(np.sqrt((observed.values[:, 0] ** 2).mean()), 1e-3)
    sizes *= scale / sizes[0]
    observed = ValuesAndSlopes(observed.nodes, observed.values / sizes, observed.noise / scale**2)

    tuned_at, earlier = len(observed.values), earlier if earlier and basis is earlier.basis else None
    if earlier and tuned_at < _GROWTH * earlier.tuned_at:
        kernel, tuned_at = earlier.kernel, earlier.tuned_at
    else:
        kernel = _tuned_kernel(observed, sizes, importance, earlier.kernel if earlier else None)

    nodes = observed.nodes @ kernel.metric
    kernel, factor = kernel.factored(observed)
    inverse_factor = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
    standard, components = inverse_factor @ observed.values, sizes[:, None] * components
    _, spread, axes = np.linalg.svd(standard @ components, full_matrices=False)
    coefficients = scipy.linalg.cho_solve((factor, True), observed.values, check_finite=False)
    precisions = np.vecdot(inverse_factor.T, inverse_factor.T)[: len(known.points)]
    left_out = np.linalg.norm(coefficients[: len(precisions)] * sizes, axis=1) / precisions
    count = len(components)
    return GaussianProcess(
        warp,
        basis,
        rank,
        kernel,
        nodes,
        observed.scatter(coefficients),
        components,
        observed.scatter(inverse_factor.T).T,
        spread[:count, None] * axes[:count] / np.sqrt(len(standard)),
        left_out,
        left_out**2 * precisions * len(standard) / (spread @ spread + 1e-300),
        tuned_at,
    )


def _tuned_kernel(
    observed: ValuesAndSlopes, sizes: Array, importance: Array, earlier: MetricKernel | None
) -> MetricKernel:
    """For the leading components, each of which counts by the digits that have to be right in it."""
    digits = np.log(sizes[:_FITTED_COMPONENTS] / 0.03).clip(0.1)
    prior = MetricKernel(np.array([0.0, -3.0, -2.0, -1.0, -12.0]), np.diag(np.log(_INVERSE_LENGTH * importance)))
    subset = _latest(observed._replace(values=observed.values[:, :_FITTED_COMPONENTS]), _FITTED_VALUES)
    starts = [earlier] if earlier else []
    if not starts or len(subset.values) < _FITTED_VALUES / 2:
        starts.append(prior)
    return fit_kernel(subset, digits / digits.max(), prior, starts, _ITERATIONS // (1 if starts[-1] is prior else 2))


def _active_subspace(known: TrainingSet, residuals: TrainingSet, warp: Warp) -> tuple[Array, Array, int]:
    """A basis (n, d) of the directions in which the Jacobians differ, their importances (d,) up to 1, and the rank.

    If they do not differ, the directions are those that the measurement is most sensitive to.
    """
    root = known.prior_root
    differences = root @ (residuals.slopes / warp.slope(known.slope_points)[..., None])
    origin = root @ known.slopes[0]
    floor = _SLOPE_ACCURACY * np.linalg.norm(origin) + 1e-100
    # A far Jacobian may be huge, and says no more about directions than a near one.
    differences /= np.maximum(np.linalg.norm(differences, axis=(1, 2)) * _SLOPE_ACCURACY / floor, 1)[:, None, None]
    gram = (differences @ differences.mT).sum(axis=0) + (0.1 * _SLOPE_ACCURACY) ** 2 * origin @ origin.T
    squares, vectors = np.linalg.eigh(gram)
    sizes, vectors = np.sqrt(squares[::-1].clip(0)), vectors[:, ::-1]
    rank = int((sizes > floor).sum())
    count = len(root) if len(root) <= FEW_DIRECTIONS else np.clip(rank, 1, MOST_DIRECTIONS)
    importance = np.sqrt(sizes[:count] / sizes[0]).clip(0.1) if rank else np.full(count, 0.5)
    return np.linalg.pinv(root) @ vectors[:, :count], importance, rank


def _spans(basis: Array, other: Array) -> bool:
    """Whether the columns of another basis are combinations of this one's."""
    return bool(np.linalg.norm(other - basis @ np.linalg.lstsq(basis, other)[0]) < 1e-3 * np.linalg.norm(other))


def _observations(residuals: TrainingSet, warp: Warp, basis: Array, components: Array) -> ValuesAndSlopes:
    """The values, and some Jacobians as slopes along the basis."""
    slack = effective_slack(residuals)
    largest = _OUTLIER * np.quantile(np.append(slack[slack > 3], 10), 0.75, method="lower")
    excess, slack = np.maximum(slack / largest, 1), np.minimum(slack, largest)
    values = residuals.values @ components.T / excess[:, None]
    noise = slack * (_SLACK_SHARE + 0.3 * (slack / largest) ** 2)

    size = basis.shape[1]
    rows = residuals.distinct_slopes(max(_MOST_SLOPES // size, 1))
    at = residuals.slope_points[rows]
    by_warped = residuals.slopes[rows] @ components.T / warp.slope(at)[..., None]
    slopes = (basis.T @ residuals.prior_root.T @ residuals.prior_root) @ by_warped
    # A slope has the slack of the value beside it.
    beside = np.linalg.norm(at[:, None] - residuals.points, axis=2).argmin(axis=1)
    kept = slack[beside] < largest
    centres, steps = (warp(at[kept]) @ basis)[:, None], STEP * np.eye(size)
    return ValuesAndSlopes(
        np.vstack([warp(residuals.points) @ basis, *(centres + steps), *(centres - steps)]),
        np.vstack([values, *slopes[kept]]),
        np.r_[noise, noise[beside[kept]].repeat(size)] ** 2,
    )


def _latest(observed: ValuesAndSlopes, most: int) -> ValuesAndSlopes:
    """All the slopes, and so many values: the first quarter, which are spread over the prior, and the latest."""
    count = len(observed.values) - observed.slope_count
    dropped = slice(most // 4, max(count - most + most // 4, most // 4))
    return ValuesAndSlopes(*(np.delete(each, dropped, axis=0) for each in observed))
