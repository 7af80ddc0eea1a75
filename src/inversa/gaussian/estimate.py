"""The record of a batch of linearisations, from which every field of a Gaussian answer follows."""

from dataclasses import InitVar, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ..arrays import Array
from ..linalg.covariance_root import CovarianceRoot
from ..model.derived import derived_layout, derived_slopes
from ..problem.layout import Block, Layout
from ..problem.likelihood import Likelihood, Measurements
from ..problem.problem import Problem
from ..problem.space import WhitenedSpace
from ..solver.objective import Accuracy
from .covariance import Covariance
from .rodgers import FactoredCovariance


@dataclass(eq=False, repr=False)
class Estimate:
    """k states of one problem, each with the model's tangent and the covariance there. Nothing here calls the model.

    Arrays have a leading axis of members, and are NaN where a member has no answer. N counts the state and the
    parameters, n the state alone, and d the elements of derived quantities. Properties are in the user's units, and
    are computed when first asked for.

    Attributes:
        u: (k, size) the whitened coordinates of the states.
        cost: (k,) J.
        gradient: (k, size) of J / 2 by u.
        outputs: (k, width) the prediction, followed by the log of any noise scales that are functions.
        jacobian: (k, N, width) their derivatives by z. A compiled step leaves this, `outputs` and `spread` empty.
        spread: (k, width) the noise in each output, by which they are whitened.
        jacobian_error: The relative error of the Jacobian, below which a direction counts as unmeasured.
        accuracy: What the solver learnt of a model that needed care, for the first member.
        has_model: False if the problem's functions are stand-ins, as they are in a loaded result.
        known: Values of properties that are known already, by name.
    """

    problem: Problem
    data: Measurements
    u: Array
    cost: Array
    gradient: Array
    outputs: Array
    jacobian: Array
    spread: Array
    covariance: Covariance
    jacobian_error: float
    accuracy: Accuracy | None = None
    has_model: bool = True
    known: InitVar[dict[str, Any] | None] = None

    def __post_init__(self, known: dict[str, Any] | None) -> None:
        self.space: WhitenedSpace = self.problem.space_for(self.data.roots)
        self.n: int = self.problem.state.size
        if known:
            vars(self).update(known)

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood(self.data.y.shape[1])

    @cached_property
    def z(self) -> Array:
        """(k, N) the unknowns on the working scale."""
        return self.space.working(self.u, self.data.offset)

    @cached_property
    def unknowns(self) -> Array:
        """(k, N) x."""
        return self.space.natural(self.z)

    @cached_property
    def slope(self) -> Array:
        """(k, N) x where it is lognormal, and otherwise 1: the derivative of x by its reported value."""
        return self.space.slope(self.unknowns)

    def in_units(self, vectors: Array) -> Array:
        """Directions in u (k, j, size) as directions in x (k, j, N)."""
        return self.space.change_in_state(self.z, self.space.apply_root(vectors))

    def by_working(self, slopes: Array) -> Array:
        """Derivatives by x (k, N, j) as derivatives by z."""
        return self.space.by_working(self.z, slopes)

    def by_state(self, slopes: Array) -> Array:
        """Derivatives by z (k, N, j) as derivatives by x."""
        return self.space.by_state(self.z, slopes)

    def picking(self, elements: Array) -> Array:
        """(k, N, j) the derivatives by x of these elements of x."""
        picks = np.zeros((*self.z.shape, len(elements)))
        picks[:, elements, np.arange(len(elements))] = 1.0
        return picks

    def derived_span(self, block: Block) -> slice:
        """The place of a derived quantity among the d."""
        return slice(block.start - self.n, block.span.stop - self.n)

    def slopes_of(self, block: Block) -> Array:
        """(k, N, j) the derivatives by x of a block or derived quantity."""
        if block.start < self.n:
            return self.picking(np.arange(block.start, block.span.stop))
        return self.derived[1][..., self.derived_span(block)]

    def cov_of(self, slopes: Array) -> Array:
        """(k, j, j) hᵀ Ŝ h, for derivatives h (k, N, j) by x."""
        return self.covariance.of(self.by_working(slopes))

    @cached_property
    def working_sd(self) -> Array:
        """(k, N) the posterior sds of z."""
        return self.covariance.sd()

    @cached_property
    def unknowns_sd(self) -> Array:
        """(k, N) those of x."""
        if self.space.plain:
            return self.working_sd
        sd, mixed = self.working_sd * self.slope, np.flatnonzero(self.space.transformed)
        if mixed.size:
            sd[:, mixed] = self.covariance.sd_of(self.by_working(self.picking(mixed)))
        return sd

    @cached_property
    def cov(self) -> Array:
        """(k, n, n) Ŝ."""
        self.require_square()
        if self.space.transforms:
            return self.factored.of(self.by_working(self.picking(np.arange(self.n))))
        cov, slope = self.factored.matrix()[:, : self.n, : self.n], self.slope[:, : self.n]
        return cov if self.space.plain else cov * slope[:, None] * slope[..., None]

    @cached_property
    def kernel_diagonal(self) -> Array:
        """(k, n) the diagonal of A, which is the same for x as for log x."""
        diagonal, mixed = self.covariance.kernel_diagonal().copy(), np.flatnonzero(self.space.transformed)
        if mixed.size:
            diagonal[:, mixed] = self.kernel_rows(self.picking(mixed))[:, np.arange(len(mixed)), mixed]
        return diagonal[:, : self.n]

    def kernel_rows(self, slopes: Array) -> Array:
        """(k, j, N) hᵀ A, for derivatives h (k, N, j) by x."""
        return self.by_state(self.covariance.kernel_rows(self.by_working(slopes)).mT).mT

    @cached_property
    def averaging_kernel(self) -> Array:
        """(k, n, n) A."""
        self.require_square()
        rows = self.factored.kernel_rows(self.by_working(self.picking(np.arange(self.n))))
        return self.by_state(rows.mT).mT[..., : self.n]

    @cached_property
    def dofs(self) -> Array:
        """(k,) tr A."""
        return self.covariance.dofs()

    @property
    def route(self) -> str:
        """The name of the linear algebra."""
        return "dense"

    def error_of(self, figure: str) -> Array:
        """The standard error of the covariance's `kernel_diagonal` (k, N), or its `dofs` or `log_determinant` (k,)."""
        return np.zeros(self.z.shape if figure == "kernel_diagonal" else len(self.u))

    @property
    def derived_sd_error(self) -> Array:
        """(k, d) the most by which `derived_sd` is off."""
        return np.zeros(self.derived_sd.shape)

    def require_square(self) -> None:
        """Raise `InputError` if matrices over all the unknowns are out of reach."""

    def responses(self, slopes: Array) -> tuple[Array, Array]:
        """For quantities with derivatives (k, N, j) by x: their covariance with u, and their `whitened_gain`."""
        along = self.along_axes(slopes).mT
        return self.cov_root.combine(along), along @ self.along_axes(self.whitened)

    @property
    def factored(self) -> FactoredCovariance:
        """The covariance, for what needs its root."""
        assert isinstance(self.covariance, FactoredCovariance)
        return self.covariance

    @property
    def cov_root(self) -> CovarianceRoot:
        """The root of the covariance of u."""
        return self.factored.root

    @property
    def prior_curvature(self) -> Array:
        """(k, size) the diagonal of the prior's precision in u, or one row for all. NaN at a kink or a pole."""
        return self.factored.prior_curvature

    @cached_property
    def root(self) -> Array:
        """(k, size, N) R, with Rᵀ R the covariance where that is finite."""
        self.require_square()
        return self.in_units(self.cov_root.root)

    def along_axes(self, slopes: Array) -> Array:
        """R h (k, size, j), for derivatives h (k, N, j) by x."""
        return self.factored.along_axes(self.by_working(slopes))

    @cached_property
    def whitened(self) -> Array:
        """(k, N, width) K̃ᵀ, with K̃ᵀ K̃ the Fisher information when the parameters count as unknowns."""
        return self.by_state(self.factored.whitened_jacobian)

    @cached_property
    def whitened_gain(self) -> Array:
        """(k, n, width) how the state responds to whitened noise in each output."""
        return self.space.change_in_state(self.z, self.factored.whitened_gain().mT).mT[:, : self.n]

    @np.errstate(all="ignore")
    def gain(self) -> Array:
        """(k, n, m) G."""
        return self.likelihood.weigh(self.whitened_gain, self.spread, self.data)[..., : self.likelihood.size]

    def state_jacobian(self) -> Array:
        """(k, m, n) K."""
        return self.by_state(self.jacobian)[:, : self.n, : self.likelihood.size].mT

    @property
    def whitened_residual(self) -> Array:
        """(k, width) r, with K̃ᵀ r the gradient of the log likelihood. For Gaussian noise, Sₑ^(−1/2) (y − F)."""
        with np.errstate(all="ignore"):
            return self.likelihood.fit(self.outputs, self.data).residual

    @cached_property
    def channel_weights(self) -> Array:
        """(k, m) the share of its expected information that each channel keeps."""
        with np.errstate(all="ignore"):
            return self.likelihood.channel_weights(self.outputs, self.data)

    @cached_property
    def at_bound(self) -> Array:
        """(k, n) which elements are on a bound, or nearer to one than the solver resolves."""
        space, z = self.space, self.z
        if not space.bounded:
            return np.zeros((len(z), self.n), bool)
        near = np.fmin(1e-3 * self.working_sd, 1e-6 * space.scale)
        return (space.at_bound(z) | (np.minimum(z - space.lower, space.upper - z) < near))[:, : self.n]

    @property
    def unconstrained_count(self) -> Array | int:
        """(k,) the number of directions that nothing constrains."""
        return self.cov_root.null.sum(axis=1) if isinstance(self.covariance, FactoredCovariance) else 0

    @cached_property
    def degrees_of_freedom(self) -> Array:
        """(k,) for the fit test: the present channels, less the directions that the data alone determine."""
        present = self.data.present
        channels = np.full(len(self.u), self.data.y.shape[1]) if present is None else present.sum(axis=1)
        return channels - np.count_nonzero(self.space.flat) + self.unconstrained_count

    @cached_property
    def p_value(self) -> Array:
        """(k,) the χ² tail of the cost. It is NaN without degrees of freedom, or when the noise level is retrieved."""
        statistic = self.cost
        if any(scale and scale.uses & self.problem.state.blocks.keys() for scale in self.problem.scales):
            return np.full(len(statistic), np.nan)
        if not self.likelihood.gaussian:
            with np.errstate(all="ignore"):
                statistic = self.likelihood.chi_square(self.outputs, self.data) + self.space.penalty(self.u)
        return np.where(self.degrees_of_freedom > 0, chdtrc(self.degrees_of_freedom.clip(1), statistic.clip(0)), np.nan)

    @cached_property
    def log_constant(self) -> float:
        """For one sounding, c in: log(prior density of u × likelihood) = c − J / 2."""
        of_prior = self.space.log_constant(self.data.offset, improper=True)
        return of_prior + float(self.likelihood.log_constant(self.data)[0])

    @cached_property
    def layout(self) -> Layout:
        """The blocks followed by the derived quantities."""
        if not self.problem.derive:
            return self.problem.state
        i = int(np.isfinite(self.cost).argmax())
        return derived_layout(self.problem, self.unknowns[i], self.data.take(slice(i, i + 1)).inputs)

    @cached_property
    def derived(self) -> tuple[Array, Array]:
        """The derived quantities (k, d), and their derivatives by x (k, N, d)."""
        if not self.problem.derive:
            return np.empty((len(self.unknowns), 0)), np.empty((*self.unknowns.shape, 0))
        with np.errstate(all="ignore"):
            return derived_slopes(self.problem, self.layout, self.z, self.data.inputs, lambda: self.working_sd)

    @cached_property
    def derived_sd(self) -> Array:
        """(k, d) their sds, by linear propagation."""
        return self.covariance.sd_of(self.by_working(self.derived[1]))

    @cached_property
    def derived_cov(self) -> Array:
        """(k, d, d) their covariance."""
        return self.cov_of(self.derived[1])

    @cached_property
    def root_with_derived(self) -> Array:
        """(k, size, n + d) `root` for the state followed by the derived quantities."""
        return np.concatenate([self.root[..., : self.n], self.along_axes(self.derived[1])], axis=2)
