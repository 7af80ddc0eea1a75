"""The modes as a user sees them: each with its own retrieval, and the mass that the sample gives it."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..gaussian.from_solver import retrieval_of
from ..gaussian.retrieval import Retrieval
from ..sampling.sample import Sample
from ..solver.solve import solve
from . import thresholds
from .laplace import Gaussians
from .target import Target


@dataclass(frozen=True, eq=False, repr=False)
class Mode:
    """A local maximum of the posterior.

    Attributes:
        weight: The share of the posterior's mass around it. If there was no sample, it is that of its Gaussian.
        weight_error: The Monte Carlo standard error of that.
        retrieval: The Gaussian answer at this mode.
    """

    weight: float
    weight_error: float
    retrieval: Retrieval

    @property
    def x(self) -> Array:
        """The state."""
        return self.retrieval.x

    def __repr__(self) -> str:
        return f"Mode(x={np.array2string(self.x, precision=4, threshold=8)}, weight={self.weight:.3g})"


def retrieve_modes(target: Target, gaussian: Retrieval, modes: Gaussians) -> list[Retrieval]:
    """A retrieval from each of the heaviest modes in v. Those that end in the same place share one."""
    modes = modes.take(np.flatnonzero(modes.masses > thresholds.LIGHTEST_MODE / 10)[: thresholds.MOST_MODES])
    own = modes.distances(target.scores.to_v(gaussian.estimate.u))[:, 0] < 1
    retrievals, others = [gaussian] * len(own), np.flatnonzero(~own)
    # What a derivative check learns at one kink must not coarsen the derivatives everywhere else.
    objective = target.objective.branch()
    for part in target.jacobian_batches(len(others)):
        solution = solve(objective, target.scores.to_u(modes.centres[others[part]]))
        for member, i in enumerate(others[part]):
            found = retrieval_of(objective, solution.take(slice(member, member + 1)))
            known = (each for each in [gaussian, *retrievals[:i]] if abs(each.cost - found.cost) < 1)
            retrievals[i] = next((each for each in known if _same_mode(target, each, found)), found)
    return retrievals


def weigh_modes(
    target: Target, modes: Gaussians, retrievals: list[Retrieval], sample: Sample
) -> tuple[list[Mode], Array]:
    """The modes, heaviest first, and the number of the one that each point belongs to."""
    distinct = list({id(each): each for each in retrievals}.values())
    labels = np.array([[id(each) for each in distinct].index(id(each)) for each in retrievals], int)
    modes, basins = modes.take(slice(len(labels))), np.zeros(len(sample.u), int)
    if len(distinct) > 1 and len(sample.u):
        scores = _costs_by_mode(modes, target.scores.to_v(sample.u))
        heavy = np.bincount(labels[scores.argmin(axis=0)], sample.weights, len(distinct)) > thresholds.LIGHTEST_MODE
        basins = labels[np.where(heavy[labels, None], scores, np.inf).argmin(axis=0)]
        members = 1.0 * (basins[:, None] == np.arange(len(distinct)))
        weights, errors = sample.weights @ members, sample.error(sample.influence(members))
    else:
        weights = np.bincount(labels, modes.masses) if len(labels) else np.empty(0)
        errors = np.full(len(distinct), 0.0 if len(sample.u) else np.nan)
    order = np.argsort(-weights, kind="stable")
    found = [Mode(float(weights[i]), float(errors[i]), distinct[i]) for i in order if weights[i] > 0]
    return found, order.argsort()[basins] if len(order) else basins


def _same_mode(target: Target, one: Retrieval, other: Retrieval) -> bool:
    """Whether two retrievals of like cost lie within one sd of each other, or on one level ridge."""
    first, second = one.estimate, other.estimate
    move = first.space.wrap(second.u, first.u) - first.u
    seen = target.whiten(first.outputs, np.vecmat(first.space.apply_root(move), first.jacobian)[:, None])[1]
    level = first.cov_root.null.any() and second.cov_root.null.any() and abs(one.cost - other.cost) < 0.1
    return bool(level or (seen**2).sum() + (move**2 * target.scores.curvature).sum() < 1)


def _costs_by_mode(modes: Gaussians, v: Array) -> Array:
    """(K, k) the cost that each mode predicts at each point, with the tails of Student's t on 5 degrees of freedom."""
    rises = (5 + v.shape[1]) * np.log1p(modes.distances(np.vstack([modes.centres, v])) / 5)
    between, rises = np.split(rises, [len(modes.costs)], axis=1)
    # A wide mode's tails may pass over a shallow one, which keeps its own neighbourhood all the same.
    others = np.where(np.eye(len(between), dtype=bool), np.inf, modes.costs[:, None] + between).min(axis=0)
    return np.minimum(modes.costs, others - 1)[:, None] + rises
