"""The coordinates that solvers and samplers work in, and the prior in them."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.special import ndtri

from .. import limits
from ..arrays import Array, Namespace, every, some
from ..errors import InputError, UndefinedError
from ..linalg.covariance_root import CovarianceRoot
from ..linalg.least_squares import nearest_feasible
from ..linalg.roots import DenseRoot, DiagonalRoot, Root, SelectionRoot, joined, spans
from ..sampling.truncation import log_normal_mass, truncated_normal
from .density import Density
from .layout import shortest
from .whitening import Whitening, magnitude
from .working_scale import WorkingScale


class WhitenedSpace(WorkingScale):
    """Three views of the state followed by the parameters. Arrays have a leading axis of members.

    x (k, N) is in the user's units. z is the working scale: usually x, or log x for a lognormal block.
    u (k, size) is free of units, with z = offset + `root` u, and the prior is independent in each u: standard
    normal where `whitened`, flat where `flat`, otherwise one of the `densities`. The bounds are a box in z.
    Methods take another `offset` (k, N) for members that have their own prior mean.
    """

    def __init__(self, whitenings: Sequence[Whitening], logarithmic: Array) -> None:
        self.whitenings = whitenings
        parts = self.parts()
        super().__init__(logarithmic, [(each.transform, rows) for each, rows, _ in parts if each.transform])
        self.offset, self.centre, self.whitened, self.lower, self.upper = (
            np.concatenate([getattr(whitening, name) for whitening in whitenings])
            for name in ("offset", "centre", "whitened", "lower", "upper")
        )
        self.size = len(self.centre)
        self.proper = all(whitening.proper for whitening in whitenings)
        self.root = joined([whitening.root for whitening in whitenings], dense=len(self.offset) <= limits.SMALL_STATE)
        #: Whether some prior is held by its structure, and not as sds or a matrix.
        self.structured = not all(
            isinstance(each.root, DenseRoot | DiagonalRoot | SelectionRoot) for each in whitenings
        )
        self.diagonal, spread = self.root.diagonal is not None, self.root.scale()
        #: The typical size of a change in each z: the prior sd where there is one.
        self.scale = np.where(spread > 0, spread, magnitude(self.offset))

        self.densities: list[Density] = []
        self.flat = ~self.whitened
        self._repels = np.zeros((2, len(self.offset)), bool)
        #: Which u, and which z, have no scale but their own size.
        self.scale_free, self.scale_free_working = np.zeros(self.size, bool), np.zeros(len(self.offset), bool)
        #: After how much each u repeats, or 0. A periodic u is flat, unbounded, and normalised over one period.
        self.period = np.zeros(self.size)
        for whitening, rows, span in parts:
            if whitening.period is not None:
                self.period[span] = whitening.root.solve(whitening.period)
            if whitening.density is not None:
                density = Density(whitening.density, span, whitening.root.sd(), whitening.lower, whitening.upper)
                self.densities.append(density)
                self._repels[:, rows] = density.vanishes
                self.flat[span], self.lower[rows], self.upper[rows] = False, density.lower, density.upper
            if not whitening.proper and whitening.root.diagonal is not None:
                self.scale_free[span] = self.scale_free_working[rows] = ~whitening.whitened

        self.bounded = some(np.isfinite(self.lower)) or some(np.isfinite(self.upper))
        self.standard = every(self.whitened)
        self._rounding = 1e-13 * (np.abs(self.offset) + self.scale)
        self._weights = self.whitened.astype(float)
        #: A forward difference at full precision steps z by least_step + relative_step |z|.
        self.least_step = np.minimum(self.scale, self.upper - self.lower) * np.where(
            self.scale_free_working, 1e-9, 1e-7
        )
        self.least_step[logarithmic] += 1e-9
        self.relative_step = np.where(self.scale_free_working, 3e-8, np.where(logarithmic, 0.0, 1e-9))
        #: Whether an unknown may be so far from zero, for its scale, that such a step is too long.
        self.far_from_zero = some(self.scale_free_working | (np.abs(self.offset) > 1e3 * self.scale))
        # As rows, these need no broadcasting against a single member, which halves the time of each operation.
        self.least_step, self.relative_step = self.least_step[None], self.relative_step[None]
        self._offset_row = self.offset[None]
        if self.bounded:
            self.centre = self.nearest_inside(self.centre[None])[0]
            if not self.inside(self.centre[None])[0]:
                raise InputError("No state that the prior's singular covariance allows lies within its bounds.")

    def parts(self) -> list[tuple[Whitening, slice, slice]]:
        """Each independent prior with its place in z and in u."""
        rows, columns = (spans([whitening.root.shape[axis] for whitening in self.whitenings]) for axis in (0, 1))
        return list(zip(self.whitenings, rows, columns, strict=True))

    @property
    def numbers(self) -> tuple[Array, ...]:
        """What differs between priors of one `structure`, so that compiled code can take it as an argument."""
        root = self.root.matrix if self.root.diagonal is None else self.root.diagonal
        return root, self.offset, self.centre, self.scale, self.lower, self.upper, self._rounding

    @cached_property
    def structure(self) -> tuple[Hashable, ...] | None:
        """All else that a Gauss-Newton step depends on. It is None if that includes functions of the prior's own."""
        if self.densities or self.transforms or not isinstance(self.root, DenseRoot | DiagonalRoot):
            return None
        masks = self.whitened, self.logarithmic, self.scale_free_working
        return self.numbers[0].shape, self.bounded, self.proper, *(mask.tobytes() for mask in masks)

    def with_numbers(self, numbers: Sequence[Array]) -> "WhitenedSpace":
        """A space of the same `structure` with other `numbers`, for taking Gauss-Newton steps only."""
        other = copy.copy(self)
        root, other.offset, other.centre, other.scale, other.lower, other.upper, other._rounding = numbers
        other.root, other._offset_row = DenseRoot(root) if root.ndim == 2 else DiagonalRoot(root), other.offset[None]
        return other

    def apply_root(self, du: Array) -> Array:
        """The change in z for a change in u, along the last axis."""
        return self.root.apply(du)

    def apply_root_transpose(self, slopes: Array) -> Array:
        """Derivatives by u (k, size, j) from derivatives by z (k, N, j)."""
        return self.root.apply_transpose(slopes.mT).mT

    def gradient(self, slopes: Array) -> Array:
        """Derivatives by u from derivatives by z (k, N)."""
        return self.root.apply_transpose(slopes)

    def precision(self, information: Array, curvature: Array) -> Array:
        """The precision in u, from information by z (k, N, N) and the prior's diagonal curvature."""
        prior = np.eye(self.size) * curvature[..., None] if self.densities else self._weight_matrix
        return self.root.congruence(information) + prior

    @cached_property
    def _weight_matrix(self) -> Array:
        return np.diag(self._weights)[None]

    def sds(self, cov_root: CovarianceRoot) -> Array:
        """The sd of each z (k, N) under a covariance of u."""
        if self.diagonal:
            return self.root.apply(np.sqrt(cov_root.variances()))
        return np.sqrt(cov_root.variances(self.root))

    def solve_root_transpose(self, slopes: Array) -> Array:
        """Derivatives by z from derivatives by u, along the last axis."""
        return self.root.solve_transpose(slopes)

    def working(self, u: Array, offset: Array | None = None, xp: Namespace = np) -> Array:
        """z, with what is outside a bound or within rounding of it put on the bound."""
        if offset is None:
            offset = self._offset_row if u.ndim == 2 else self.offset
        z = self.root.apply(u) + offset
        if self.bounded:
            z = xp.where(z < self.lower + self._rounding, self.lower, z)
            z = xp.where(z > self.upper - self._rounding, self.upper, z)
        return z

    def state(self, u: Array, offset: Array | None = None, xp: Namespace = np) -> Array:
        """x from u."""
        return self.natural(self.working(u, offset, xp), xp)

    def wrap(self, u: Array, about: Array) -> Array:
        """u, less the whole periods that bring each periodic coordinate within half a period of `about`."""
        return np.where(self.period > 0, about + shortest(u - about, self.period), u)

    def prior_sd(self, z: Array) -> Array:
        """(N,) the prior's sd of each `reported` value, to first order about z (N,) and whatever the bounds."""
        parts = []
        for whitening, rows, _ in self.parts():
            if whitening.transform and whitening.proper:
                parts.append(np.linalg.norm(whitening.transform.jacobian(z[rows]) @ whitening.root.matrix, axis=1))
            else:
                parts.append(whitening.sd() + (np.inf if whitening.transform else 0.0))
        return np.concatenate(parts)

    def rules(self, x: Array) -> Iterator[tuple[Array, str]]:
        """Each thing that states x (..., N) must be, in words, with the elements that are."""
        yield np.isfinite(x), "finite"
        yield (x > 0) | ~self.logarithmic, "positive under a LogNormal prior"
        with np.errstate(all="ignore"):
            z, margin = self.to_working(x), 1e-9 * self.scale
        inside = (self.lower - margin <= z) & (z <= self.upper + margin)
        yield inside | self.transformed, "within the bounds"
        for transform, span in self.transforms:
            others = np.ones(len(self.offset), bool)
            others[span] = False
            yield inside | others, transform.rule

    def coordinates(self, z: Array, offset: Array | None = None) -> Array:
        """u from z. A z that a singular prior rules out gives the nearest u."""
        return self.root.solve(z - (self.offset if offset is None else offset))

    @cached_property
    def inverse(self) -> Array:
        """The matrix that takes a change in z to the change in u."""
        return self.root.solve(np.eye(len(self.offset))).T

    @cached_property
    def leading(self) -> Array:
        """(j, size) a seventh of the directions in u, if they hold most of a smooth prior. Else none."""
        count = min((self.size + 1) // 7, 32)
        if self.diagonal or not (self.standard and count and self.size < 600):
            return np.empty((0, self.size))
        unit = self.root.matrix / self.scale[:, None]
        values, vectors = scipy.linalg.eigh(unit.T @ unit, subset_by_index=[self.size - count, self.size - 1])
        return vectors.T if values.sum() > 0.6 * len(unit) else np.empty((0, self.size))

    def inside(self, u: Array, offset: Array | None = None) -> Array:
        """Whether each member is within the bounds."""
        z = self.apply_root(u) + (self.offset if offset is None else offset)
        return ((z >= self.lower - 1e3 * self._rounding) & (z <= self.upper + 1e3 * self._rounding)).all(axis=-1)

    def at_bound(self, z: Array) -> Array:
        """Which elements of z are on a bound."""
        return (z <= self.lower + 1e3 * self._rounding) | (z >= self.upper - 1e3 * self._rounding)

    def constrain(self, z: Array, directions: Array, amounts: Array) -> Array:
        """The nearest amounts (k, j) of directions (k, j, size) that move z to a point within the bounds."""
        return nearest_feasible(amounts, *self.inequalities(z, directions))

    def inequalities(self, z: Array, directions: Array) -> tuple[Array, Array]:
        """The bounds on amounts of directions (..., j, size) from z (k, N), as amounts @ normals ≥ limits (k, c)."""
        low, high = np.isfinite(self.lower), np.isfinite(self.upper)
        moves = self.apply_root(directions)
        normals = np.concatenate([moves[..., low], -moves[..., high]], axis=-1)
        room = np.hstack([(self.lower - z)[:, low], (z - self.upper)[:, high]])
        # Where a density falls to zero, the curvature at the end is so great that no step would ever leave it.
        repels = np.append(self._repels[0, low], self._repels[1, high])
        return normals, np.where(repels & (room < 0), 0.9 * room, room)

    def nearest_inside(self, u: Array, offset: Array | None = None) -> Array:
        """The nearest u within the bounds. For a large correlated prior, the u of the nearest z."""
        if not self.bounded or self.inside(u, offset).all():
            return u
        if self.diagonal:
            return self.coordinates(self.working(u, offset), offset)
        z = self.apply_root(u) + (self.offset if offset is None else offset)
        if len(self.offset) > limits.SMALL_STATE and not isinstance(self.root, DenseRoot):
            return u + self.root.solve(z.clip(self.lower, self.upper) - z)
        cov_root = np.broadcast_to(np.eye(self.size), (len(z), self.size, self.size))
        return u + self.constrain(z, cov_root, np.zeros((len(z), self.size)))

    def penalty(self, u: Array, xp: Namespace = np) -> Array:
        """The prior's part of the cost J, whatever the bounds."""
        total = xp.vecdot(u, u if self.standard else u * self._weights)
        for density in self.densities:
            total = total + 2 * density.half_cost(u[:, density.span]).sum(axis=1)
        return total

    def derivatives(self, u: Array) -> tuple[Array, Array]:
        """The gradient (k, size) of half the penalty, and its diagonal curvature, (size,) or (k, size)."""
        if self.standard:
            return u, self._weights
        gradient, curvature = u * self._weights, self._weights
        if self.densities:
            curvature = np.tile(curvature, (len(u), 1))
            for density in self.densities:
                gradient[:, density.span], curvature[:, density.span] = density.derivatives(u[:, density.span])
        return gradient, curvature

    def log_constant(self, offset: Array | None = None, *, improper: bool = False) -> float:
        """c in: log prior density of u = c − penalty / 2, truncation included.

        It is NaN for an improper prior, unless `improper` gives that a density of 1 along its flat directions in z.
        """
        if not (self.proper or improper):
            return np.nan
        total = sum(float((density.peak + np.log(density.scale)).sum()) for density in self.densities)
        for whitening, low, high, _ in self._truncations(offset):
            if whitening.log_constant is not None:
                total += whitening.log_constant
            elif not whitening.proper:
                total += _log_flat_volume(whitening) - np.count_nonzero(whitening.whitened) * np.log(2 * np.pi) / 2
            elif whitening.whitened.all():
                total -= len(whitening.centre) * np.log(2 * np.pi) / 2 + _log_mass(whitening.root, low, high)
            elif whitening.density is None:
                total -= np.log((high - low) / whitening.root.sd()).sum()
        return float(total)

    def draw(self, rng: np.random.Generator, count: int, offset: Array | None = None) -> Array:
        """u from the prior. Where the prior is improper, they are merely spread around its centre."""
        u = rng.standard_normal((count, self.size))
        for whitening, low, high, span in self._truncations(offset):
            if whitening.draw:
                u[:, span] = whitening.draw(rng, count)
            elif whitening.proper and not whitening.whitened.any() and whitening.density is None:
                u[:, span] = whitening.root.solve(rng.uniform(low, high, (count, len(low))))
            elif whitening.density is None:
                centre = np.where(whitening.whitened, 0.0, whitening.centre)
                middle = whitening.root.apply(centre)
                u[:, span] = centre + _truncated(rng, u[:, span], whitening.root, low - middle, high - middle)
        for density in self.densities:
            u[:, density.span] = density.draw(rng, count)
        return u

    def _truncations(self, offset: Array | None) -> list[tuple[Whitening, Array, Array, slice]]:
        """Each independent prior with its bounds on z − offset and its place in u."""
        offset = self.offset if offset is None else offset.ravel()
        return [(c, (self.lower - offset)[rows], (self.upper - offset)[rows], span) for c, rows, span in self.parts()]


def _log_flat_volume(whitening: Whitening) -> float:
    """The log of the volume in z of a unit cube of the flat coordinates u."""
    flat = np.flatnonzero(~whitening.whitened)
    if whitening.root.diagonal is not None:
        return float(np.log(whitening.root.diagonal[flat]).sum())
    edges = whitening.root.apply(1.0 * (flat[:, None] == np.arange(len(whitening.centre))))
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(edges.T, mode="r")))).sum())


def _log_mass(root: Root, low: Array, high: Array) -> float:
    """The log probability that root · u lies between the bounds, for standard normal u.

    It is NaN for a large correlated prior, where no method gives it.
    """
    bounded = np.isfinite(low) | np.isfinite(high)
    if not bounded.any():
        return 0.0
    sd = root.sd()[bounded].clip(1e-300)
    low, high = low[bounded] / sd, high[bounded] / sd
    if isinstance(root, DiagonalRoot | SelectionRoot) or len(sd) == 1:
        return float(log_normal_mass(low, high).sum())
    if not isinstance(root, DenseRoot):
        return np.nan
    from scipy.stats import multivariate_normal

    unit = root.matrix[bounded] / sd[:, None]
    normal = multivariate_normal(cov=unit @ unit.T, allow_singular=True, seed=0, maxpts=5000 * len(sd))
    return float(np.log(normal.cdf(high, lower_limit=low)))


def _truncated(rng: np.random.Generator, u: Array, root: Root, low: Array, high: Array) -> Array:
    """Standard normal draws in the shape of u, given that root · u lies between the bounds."""
    if not (np.isfinite(low).any() or np.isfinite(high).any()):
        return u
    if root.diagonal is not None:
        return truncated_normal(ndtri(rng.uniform(size=u.shape)), root.solve(low), root.solve(high))
    kept = u[:0]
    for _ in range(500):
        candidates = rng.standard_normal((max(len(u), 2000), u.shape[1]))
        z = root.apply(candidates)
        kept = np.concatenate([kept, candidates[((low <= z) & (z <= high)).all(axis=1)]])
        if len(kept) >= len(u):
            return kept[: len(u)]
    raise UndefinedError("The bounds leave too little of this correlated Gaussian prior to draw from. Try a LogNormal.")
