"""The calling process's part: rounds of expectation propagation, and the verdict on the shared unknowns."""

from collections.abc import Callable

import numpy as np

from ...arrays import Array, rows_at
from ...posterior.batched_check import sounding_seeds
from ...posterior.checks import GaussianAnswer
from ...posterior.moments import Moments, WeightedDraws, summarise
from ...problem.layout import shortest
from ...sampling.mixture import sobol_normals
from ...sampling.sample import normalised
from ..arrowhead import Arrowhead
from ..prior import CoupledPrior
from ..search import JointMode
from .sites import SiteChanges, matching
from .stacked import StackedDraws
from .tilted import Approximation

_MOST_ROUNDS = 10
# The rounds end when the last changed no mean by more than this many sds, and no sd by more than this share. Each has
# fresh draws, so the change includes their noise. Up to the second figure, the result still stands.
_SETTLED, _UNSETTLED = 0.05, 0.15
# A posterior that changes the Gaussian by less than this, in the same measures, counts as one.
_MOVED = 0.02
# So many of the nodes may be left unsettled, to be marked so, and so many of the sites may be unknown.
_STRAGGLERS = 0.05
# Later rounds take this share of each change, which stops oscillations and averages the noise.
_DAMPING = 0.6
_PRIOR_DRAWS = 2**13
# A scan rests on Laplace's method, which is taken to hold if its mean is within this many sds of the one found here.
_AGREEING = 0.25

Scan = Callable[[int, float, float], tuple[Array, Array] | None]
"""`scan.scan` for an element, a centre and an sd."""


class Propagation:
    """The Gaussian of the coupled unknowns, which begins as that at the mode.

    Args:
        prior: Theirs.
        mode: The joint mode.
        seed: Of all random numbers.

    Attributes:
        rugged: (k,) which soundings have other modes in their own unknowns. The caller sets it.
        known: (k,) those whose sites were found in one of the last two rounds.
        change: The last change at each node, and then among the shared unknowns.
    """

    def __init__(self, prior: CoupledPrior, mode: JointMode, seed: int) -> None:
        self._prior, self._mode, self._seed, self._round = prior, mode, seed, 0
        count, c, size = len(mode.statuses), prior.partition.linked.size, len(prior.partition.coupled)
        self.rugged, self.known, self.change = np.zeros(count, bool), np.zeros(count, bool), np.zeros(prior.nodes + 1)
        # The last site is the prior of the shared unknowns.
        self._gradient, self._precision = np.zeros((count + 1, size)), np.zeros((count + 1, size, size))
        # A bound that holds the mode back is a site of its own, so that the Gaussian begins at the mode.
        linked, shared = prior.split(mode.gradient)
        self._gradient[-1, c:] = -shared
        if prior.chain:
            self._gradient[prior.chain.sounding, :c] = -linked
        self._centre, self._marginals = np.zeros(prior.size), mode.precision.marginals()

    def approximation(self, rows: Array) -> Approximation:
        """What some soundings need of it."""
        prior, mode = self._prior, self._mode
        roots = self._marginals.roots(prior.chain.node[rows] if prior.chain else None)
        return Approximation(
            prior.partition.joined(rows_at(mode.local, rows), prior.of_soundings(mode.coupled, rows)),
            prior.of_soundings(self._centre, rows),
            np.broadcast_to(roots, (len(rows), *roots.shape[1:])),
            self._gradient[rows],
            self._precision[rows],
            self.rugged[rows],
            sounding_seeds(self._seed + self._round, rows[:, None]),
        )

    @np.errstate(all="ignore")
    def run(self, changes: Callable[[], SiteChanges]) -> None:
        """Go through rounds until it settles. `changes` makes one pass over the soundings."""
        c = self._prior.partition.linked.size
        before = self.known
        while self._round < _MOST_ROUNDS:
            found, gradient, precision = changes(), np.zeros_like(self._gradient), np.zeros_like(self._precision)
            gradient[:-1], precision[:-1] = found.gradient, found.precision
            self.known, before = found.known | before, found.known
            if self._prior.partition.shared.size:
                gradient[-1, c:], precision[-1, c:, c:] = self._prior_change()
            self._round += 1
            self._update(gradient, precision)
            if np.isinf(self.change[-1]):
                return
            if self.change[-1] < _SETTLED and np.quantile(self.change, 1 - _STRAGGLERS) < 2 * _SETTLED:
                return

    def _update(self, gradient: Array, precision: Array) -> None:
        """Add as much of the changes as leaves the precision positive definite."""
        before = self._centre, self._marginals.sds()
        for share in (1.0 if self._round < 4 else _DAMPING) * 0.5 ** np.arange(8):
            sites = self._gradient + share * gradient, self._precision + share * precision
            system, pull = self._with_sites(*sites)
            if np.isfinite(centre := -system.solve(pull)).all():
                (self._gradient, self._precision), self._centre, self._marginals = sites, centre, system.marginals()
                break
        sds = self._marginals.sds()
        change = np.maximum(np.abs(centre - before[0]) / sds, np.abs(np.log(sds / before[1]))) / min(
            share / _DAMPING, 1
        )
        self.change = np.concatenate(
            [part.max(axis=1, initial=0) for part in self._prior.split(np.nan_to_num(change, nan=np.inf))]
        )

    def _with_sites(self, gradient: Array, precision: Array) -> tuple[Arrowhead, Array]:
        """The precision of the Gaussian, and the gradient of its cost at the mode."""
        chain, c, base = self._prior.chain, self._prior.partition.linked.size, self._mode.precision
        rows, linked = np.zeros((0, 0, gradient.shape[1])), np.zeros(0)
        if chain:
            rows, linked = chain.total(precision[:-1, :c]), chain.total(gradient[:-1, :c]).ravel()
        system = base.plus_rows(rows, precision[:, c:, c:].sum(axis=0))
        return system, self._mode.gradient + np.r_[linked, gradient[:, c:].sum(axis=0)]

    def _shared_draws(self) -> tuple[Array, Array, Array]:
        """Draws in units of the Gaussian and as u, with the weights that put the true prior in place of its site."""
        prior, c, space = self._prior, self._prior.partition.linked.size, self._prior.partition.shared.space
        half = next(sobol_normals(np.random.default_rng(self._seed), space.size, _PRIOR_DRAWS))[1]
        w, (mode,), (centre,) = (
            np.stack([half, -half], axis=1).reshape(-1, space.size),
            prior.split(self._mode.coupled)[1],
            prior.split(self._centre)[1],
        )
        move = centre + w @ self._marginals.shared_root
        gradient = space.derivatives(mode[None])[0][0] + self._gradient[-1, c:]
        precision = prior.precision(self._mode.coupled, reported=True).corner + self._precision[-1, c:, c:]
        logs = (np.vecdot(move, 2 * gradient + move @ precision) - space.penalty(mode + move)) / 2
        logs = np.where(space.inside(mode + move, prior.offsets[1]), logs, -np.inf)
        return w, mode + move, normalised(logs)

    def _prior_change(self) -> tuple[Array, Array]:
        w, _, weights = self._shared_draws()
        if not np.isfinite(weights).all():
            # The Gaussian has left the bounds altogether, so this round cannot say how to mend it.
            return np.full(w.shape[1], np.nan), np.zeros((w.shape[1],) * 2)
        # Equal weights are a control variate, so that a Gaussian prior changes nothing.
        mean, change = weights @ w, weights - 1 / len(w)
        cov = np.eye(w.shape[1]) + w.T * change @ w - np.outer(mean, mean)
        gradient, precision = matching(
            mean[None], cov[None], self._prior.split(self._centre)[1], self._marginals.shared_root[None]
        )
        return gradient[0], precision[0]

    def moved(self) -> bool:
        """Whether the Gaussian has come to differ from that at the mode, which shows a curved posterior."""
        sds = self._mode.precision.marginals().sds()
        return bool(np.abs([self._centre / sds, self._marginals.sds() / sds - 1]).max() > _MOVED)

    def settled(self, used: Array) -> tuple[bool, Array]:
        """Whether the Gaussian can be trusted for the shared unknowns, and at each sounding's node."""
        chain, shared = self._prior.chain, self._prior.partition.shared.size
        whole = not shared or bool(self.change[-1] < _UNSETTLED and (~self.known[used]).mean() <= _STRAGGLERS)
        return whole, (self.change[chain.node] < _UNSETTLED) if chain else np.ones(len(used), bool)

    @np.errstate(all="ignore")
    def shared_moments(
        self, centre: Array, sd: Array, scan: Scan | None, stacked: StackedDraws | None
    ) -> tuple[Moments, Array]:
        """Those of the shared unknowns, for a Gaussian answer on its reported scale, and their correlation.

        Where they are not the Gaussian's, a `scan` gives the shape of each marginal, if it agrees on the mean.
        A `stacked` sample takes the place of the Gaussian's draws.
        """
        shared, (_, u, weights) = self._prior.partition.shared, self._shared_draws()
        if stacked:
            u, weights = stacked.u[0][:, shared.index], stacked.weights
        answer = GaussianAnswer(shared.layout, centre[None], sd[None])
        (unit,) = answer.unit
        values = shortest(
            shared.space.reported(shared.space.working(u, self._prior.offsets[1])) - centre, shared.layout.period
        )
        mean = weights @ values
        spread = np.sqrt(weights @ (values - mean) ** 2)
        moved = np.maximum(np.abs(mean), np.abs(spread - sd)) > _SETTLED * unit
        for i in np.flatnonzero(moved & ~shared.space.transformed).tolist():
            if scan and (found := scan(i, centre[i] + mean[i], spread[i])):
                grid, density = found[0] - centre[i], found[1]
                if abs(shift := mean[i] - density @ grid) < _AGREEING * spread[i]:
                    grid = (grid + shift).clip(shared.space.lower[i] - centre[i], shared.space.upper[i] - centre[i])
                    # Each draw keeps its rank, and with it the correlations.
                    order = values[:, i].argsort()
                    values[order, i] = np.interp(weights[order].cumsum() - weights[order] / 2, density.cumsum(), grid)
        group, error = (1, stacked.error) if stacked else (2, self.change[-1] / 2)
        draws = WeightedDraws((values / unit).T.reshape(1, len(sd), -1, group).mT, weights.reshape(1, 1, -1, group).mT)
        cov = np.atleast_2d(np.cov((values / unit).T, aweights=weights)) + 1e-30 * np.eye(len(sd))
        correlation = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
        return summarise(draws, answer, many=True, bias=error)[0], correlation
