"""The covariance function of the Gaussian process, and its fit by the marginal likelihood.

k(a, b) = θ₁ exp(−ρ²/2) + θ₂ Matérn₅ᐟ₂(ρ/3) + θ₃ p·q + θ₄ (p·q)², with p = a C, q = b C and ρ = |p − q|. The first part
suits smooth models, the second those with kinks, and the last two carry a quadratic far beyond the calls. The whole
matrix C is learnt, so that directions in which the model is linear drop out.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..arrays import Array

#: A slope is observed as a central difference over twice this step, which any kernel can express.
STEP = 3e-3
_DEGREES = np.array([0, 0, 1, 2])
_MATERN = np.sqrt(5) / 3
# The share of each variance that is added to it, so that the Cholesky factor exists.
_JITTER = 1e-11
# For values of unit size. Beyond these the jitter would serve as a noise, and a fit would learn nothing.
_LARGEST_LOG_VARIANCES = np.array([12.0, 10.0, 5.0, 5.0, 1.0])
# The loss where the covariance has no Cholesky factor.
_FAILED = 1e8
# Sds of the priors on the logs of the variances, on the logs of the inverse lengths and on the shears.
_VARIANCE_SD, _LENGTH_SD, _SHEAR_SD = 10.0, 2.0, 0.5


class ValuesAndSlopes(NamedTuple):
    """Values, followed by slopes, of several functions that share a kernel.

    Attributes:
        nodes: (k + 2 j, d) the points of the values, then those ahead of the slopes' points, then those behind.
        values: (k + j, c).
        noise: (k + j,) a variance for each that is known beforehand.
    """

    nodes: Array
    values: Array
    noise: Array

    @property
    def slope_count(self) -> int:
        return len(self.nodes) - len(self.values)

    @property
    def jitter(self) -> Array:
        """The share of the kernel's variance that is added to each. A difference loses digits, and so needs more."""
        return _JITTER * np.repeat([1, 0.01 / STEP**2], [len(self.values) - self.slope_count, self.slope_count])

    def gather(self, by_node: Array) -> Array:
        """Rows for the observations from rows for the nodes."""
        both, count = len(self.values), len(self.values) - self.slope_count
        if count == both:
            return by_node
        return np.concatenate([by_node[:count], (by_node[count:both] - by_node[both:]) / (2 * STEP)])

    def scatter(self, by_observation: Array) -> Array:
        """The transpose of `gather`."""
        count = len(self.values) - self.slope_count
        ahead = by_observation[count:] / (2 * STEP)
        return np.concatenate([by_observation[:count], ahead, -ahead])


class MetricKernel(NamedTuple):
    """The hyperparameters.

    Attributes:
        log_variances: (5,) of θ, followed by that of the nugget: what is noise, or depends on directions left out.
        log_metric: (d, d) the logs of the inverse lengths on the diagonal, and shears beside it.
    """

    log_variances: Array
    log_metric: Array

    @property
    def metric(self) -> Array:
        """C."""
        shears = self.log_metric.copy()
        np.fill_diagonal(shears, 1.0)
        return shears * np.exp(self.log_metric.diagonal())

    @property
    def variances(self) -> Array:
        """θ. Those of the polynomial are given for a metric of unit size, so that the lengths do not change them."""
        return np.exp(self.log_variances[:4]) / (self.metric**2).sum() ** _DEGREES

    @property
    def nugget(self) -> float:
        return float(np.exp(self.log_variances[4]))

    def variance(self, p: Array) -> Array:
        """k at each of the points p (k, d) and itself."""
        smooth, rough, linear, quadratic = self.variances
        squares = np.vecdot(p, p)
        return smooth + rough + squares * (linear + quadratic * squares)

    def between(self, p: Array, q: Array) -> "Covariances":
        """k between points p (k, d) and q (j, d), which the metric has been applied to."""
        return Covariances(self.variances, p, q)

    def factored(self, observed: ValuesAndSlopes) -> tuple["MetricKernel", Array]:
        """This kernel and its `factor`. More calls than it was fitted to may need a larger nugget for that to exist."""
        nodes, kernel = observed.nodes @ self.metric, self
        between = self.between(nodes, nodes).total
        while kernel.nugget < 1:
            with suppress(np.linalg.LinAlgError):
                return kernel, kernel.factor(observed, between)
            kernel = kernel._replace(log_variances=kernel.log_variances + np.array([0, 0, 0, 0, np.log(100)]))
        return kernel, kernel.factor(observed, between)

    def factor(self, observed: ValuesAndSlopes, between_nodes: Array) -> Array:
        """The lower Cholesky factor of the observations' covariance."""
        matrix = observed.gather(observed.gather(between_nodes).T).copy()
        jitter = observed.jitter * between_nodes.diagonal()[: len(matrix)]
        matrix[np.diag_indices(len(matrix))] += observed.noise + self.nugget + jitter
        return scipy.linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)


class Covariances:
    """The kernel between two sets of points, and its derivatives."""

    def __init__(self, variances: Array, p: Array, q: Array) -> None:
        self._variances, self._dots = variances, p @ q.T
        self.squares = squares = (np.vecdot(p, p)[:, None] + np.vecdot(q, q) - 2 * self._dots).clip(0)
        self._radii = _MATERN * np.sqrt(squares)
        self._decay = variances[1] * np.exp(-self._radii)
        self.parts = [
            variances[0] * np.exp(-0.5 * squares.clip(max=200)),
            self._decay * (1 + self._radii * (1 + self._radii / 3)),
            variances[2] * self._dots,
            variances[3] * self._dots**2,
        ]
        self.total: Array = self.parts[0] + self.parts[1] + self.parts[2] + self.parts[3]

    def gradient_factors(self) -> tuple[Array, Array]:
        """A and B (k, j), with which the gradient of k by p is A q − B p."""
        radial = self.parts[0] + _MATERN**2 / 3 * self._decay * (1 + self._radii)
        return radial + self._variances[2] + 2 * self._variances[3] * self._dots, radial


def fit_kernel(
    observed: ValuesAndSlopes, weights: Array, prior: MetricKernel, starts: list[MetricKernel], iterations: int
) -> MetricKernel:
    """The most probable hyperparameters, by L-BFGS from each start.

    Args:
        observed: The data.
        weights: (c,) how much each function's likelihood counts.
        prior: The centre of a wide Gaussian prior.
        starts: Where to start.
        iterations: The most to take from each start.
    """
    from scipy.optimize import minimize

    size = observed.nodes.shape[1]
    centre = np.r_[prior.log_variances, prior.log_metric.ravel()]
    sds = np.r_[np.full(5, _VARIANCE_SD), np.where(np.eye(size), _LENGTH_SD, _SHEAR_SD).ravel()]
    # L-BFGS does best when a unit step changes every parameter by about as much as the data allow.
    units = np.r_[np.full(5, 3.0), np.where(np.eye(size), 1.0, 0.2).ravel()]

    highest = np.r_[_LARGEST_LOG_VARIANCES, np.full(size * size, np.inf)]

    def kernel_at(position: Array) -> MetricKernel:
        parameters = centre + units * position
        return MetricKernel(parameters[:5], parameters[5:].reshape(size, size))

    def loss(position: Array) -> tuple[float, Array]:
        # The limits are penalties, since with bounds L-BFGS-B would take the whole gradient as its first step.
        standard, excess = units * position / sds, (centre + units * position - highest).clip(0)
        penalty, slope = (standard @ standard + excess @ excess) / 2, standard / sds + excess
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            value, gradient = negative_log_likelihood(kernel_at(position), observed, weights)
            if np.isfinite(value + gradient.sum()):
                return value + penalty, units * (gradient + slope)
        return _FAILED + penalty, units * slope

    ends = [
        minimize(
            loss,
            (np.r_[start.log_variances, start.log_metric.ravel()] - centre) / units,
            jac=True,
            method="L-BFGS-B",
            options={"maxfun": iterations, "maxiter": iterations, "ftol": 3e-5, "maxls": 8},
        )
        for start in starts
    ]
    return kernel_at(min(ends, key=lambda end: end.fun).x)


def negative_log_likelihood(kernel: MetricKernel, observed: ValuesAndSlopes, weights: Array) -> tuple[float, Array]:
    """Of the observations, up to a constant, and its gradient by the variances' logs and `log_metric`.

    Rasmussen and Williams (2006) derive it in section 5.4.1.
    """
    metric = kernel.metric
    p = observed.nodes @ metric
    covariances = kernel.between(p, p)
    factor = kernel.factor(observed, covariances.total)
    inverse = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    solved = scipy.linalg.cho_solve((factor, True), observed.values, check_finite=False)
    value = weights @ np.vecdot(solved.T, observed.values.T) / 2 + weights.sum() * np.log(factor.diagonal()).sum()

    by_covariance = (weights.sum() * inverse - (solved * weights) @ solved.T) / 2
    by_node_pair = observed.scatter(observed.scatter(by_covariance).T)
    nugget_gradient = kernel.nugget * by_covariance.trace()
    by_node_pair[np.diag_indices(len(factor))] += observed.jitter * by_covariance.diagonal()
    by_variance = [*(np.vdot(by_node_pair, part) for part in covariances.parts), nugget_gradient]
    along, radial = covariances.gradient_factors()
    by_point = 2 * ((by_node_pair * along) @ p - np.vecdot(by_node_pair, radial)[:, None] * p)
    by_metric = observed.nodes.T @ by_point - 2 * (_DEGREES @ by_variance[:4]) * metric / (metric**2).sum()
    by_log_metric = by_metric * metric.diagonal()
    np.fill_diagonal(by_log_metric, np.vecdot(by_metric.T, metric.T))
    return float(value), np.r_[by_variance, by_log_metric.ravel()]
