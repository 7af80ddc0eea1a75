"""The posterior of a few soundings, from `infer` on all their unknowns as one state.

Expectation propagation takes the other soundings to act as a Gaussian, which a few curved ones do not.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...errors import ReliabilityWarning
from ...linalg.cholesky import inverse_root
from ...posterior.api import infer
from ...problem.model import Model
from ...problem.noise import GaussianNoise
from ...problem.priors import Prior
from ...problem.problem import Problem
from ...problem.whitening import Whitening, gaussian_whitening
from ...solver.objective import Objective
from ...solver.status import Status
from ..prior import CoupledPrior
from ..search import JointMode

# Beyond so many soundings or unknowns in all, the samplers take too many calls for each sounding.
# Where there is no other answer, the soundings may be as many as the unknowns.
_MOST_SOUNDINGS, _MOST_UNKNOWNS, _MOST_CALLS = 12, 64, 400_000
# Each sounding with another mode doubles the modes of the whole.
_MOST_RUGGED = 3
# What a noise that is not Gaussian adds to the squared residuals is one more channel. This keeps its square positive.
_MARGIN = 400.0


class StackedDraws(NamedTuple):
    """A weighted sample: u (soundings, draws, size), the weights (draws,), and the error of its means in sds."""

    u: Array
    weights: Array
    error: float


class _Part(Prior):
    """A part of the stacked state, on its working scale."""

    units = coords = dimension = coord_units = None

    def __init__(self, whitening: Whitening) -> None:
        self.whitening, self.shape = whitening, whitening.offset.shape


def can_stack(prior: CoupledPrior, rugged: Array, *, settled: bool) -> bool:
    """Whether a batch is small enough, with priors that can be stacked.

    `rugged` says which soundings have other modes, and `settled` whether expectation propagation gave an answer.
    """
    partition, count = prior.partition, len(rugged)
    small = count <= (_MOST_SOUNDINGS if settled else _MOST_UNKNOWNS)
    small &= prior.size + count * partition.local.size <= _MOST_UNKNOWNS
    small &= bool(rugged.sum() <= _MOST_RUGGED)
    return small and not partition.problem.space.transforms and (not prior.chain or partition.linked.space.standard)


def sample_stacked(
    prior: CoupledPrior, mode: JointMode, offsets: Array, misfits: Callable[[Array], Array], ess: int, seed: int
) -> StackedDraws | None:
    """The sample, or None if it is not reliable.

    Args:
        prior: That of the coupled unknowns.
        mode: The joint mode. Soundings that are not in it keep their own unknowns there.
        offsets: (soundings, N) their prior means on the working scale.
        misfits: Gives the `misfit_terms` of the soundings that are in it, at z (soundings, j, N).
        ess, seed: As for `infer`.
    """
    partition, space, count = prior.partition, prior.partition.problem.space, len(offsets)
    used, at_mode = mode.statuses == Status.CONVERGED, prior.of_soundings(mode.coupled, np.arange(count))
    z = space.working(partition.joined(np.nan_to_num(mode.local), at_mode), offsets)
    parts, places = _parts(prior, offsets, used)
    start = np.zeros(places.max() + 1)
    start[places[places >= 0]] = z[places >= 0]

    def unstacked(states: Array) -> Array:
        return np.where(places[:, None] >= 0, states[:, places].swapaxes(0, 1), z[:, None])

    first = misfits(z[:, None])

    def residuals(**blocks: Array) -> Array:
        terms = misfits(unstacked(np.hstack([blocks[name] for name in priors])))
        rest = np.sqrt(_MARGIN + (terms - first)[..., -1].sum(axis=0))
        return np.column_stack([*terms[..., :-1], rest])

    priors = {f"part_{i}": _Part(each) for i, each in enumerate(parts)}
    problem = Problem(Model(residuals, vectorized=True, expensive=False), priors, GaussianNoise(sd=1.0))
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        y = np.zeros(first[..., :-1].size + 1)
        posterior = infer(problem, y, start=start, ess=ess, max_calls=_MOST_CALLS, seed=seed, progress=False)
    if not posterior.reliable:
        return None
    u = np.stack([space.coordinates(*each) for each in zip(unstacked(posterior.values), offsets, strict=True)])
    return StackedDraws(u, posterior.weights, posterior.ess**-0.5)


def _parts(prior: CoupledPrior, offsets: Array, used: Array) -> tuple[list[Whitening], Array]:
    """The independent parts of the stacked prior, and the place in its state of each sounding's z, or −1."""
    partition, places = prior.partition, np.full(offsets.shape, -1)
    parts: list[Whitening] = []

    def add(whitening: Whitening, soundings: int | slice, rows: Array | slice, own: Array | None = None) -> None:
        before = sum(len(each.offset) for each in parts)
        places[soundings, rows] = before + (np.arange(len(whitening.offset)) if own is None else own)
        parts.append(whitening)

    first = int(used.argmax())
    for _, whitening, rows, _ in partition.shared.factors:
        add(whitening._replace(offset=offsets[first, rows]), slice(None), rows)
    if chain := prior.chain:
        size = len(partition.linked.rows)
        add(_chain_whitening(prior), slice(None), partition.linked.rows, size * chain.node[:, None] + np.arange(size))
    for i in np.flatnonzero(used).tolist():
        for _, whitening, rows, _ in partition.local.factors:
            add(whitening._replace(offset=offsets[i, rows]), i, rows)
    return parts, places


def _chain_whitening(prior: CoupledPrior) -> Whitening:
    """The Gaussian prior of the linked z, node by node. Its cost is quadratic, so gradients give its precision."""
    space, size = prior.partition.linked.space, prior.nodes * prior.partition.linked.size
    gradient, *moved = (prior.cost(u)[1][:size] for u in np.eye(size + 1, prior.size + 1)[:, 1:])
    root = inverse_root((moved - gradient)[None])[0]
    mean, errors = (each.reshape(-1, space.size) for each in (-root @ gradient @ root, root))
    offset = space.apply_root(mean) + (space.offset if prior.offsets[0] is None else prior.offsets[0])
    bounds = (np.tile(each, prior.nodes) for each in (space.lower, space.upper))
    return gaussian_whitening(offset.ravel(), space.apply_root(errors).reshape(size, -1).T, *bounds)


@np.errstate(all="ignore")
def misfit_terms(objective: Objective, z: Array) -> Array:
    """The workers' part: at z (k, j, N), the whitened residuals followed by what else is in the misfit."""
    members = objective.take(np.arange(len(z)).repeat(z.shape[1]))
    fit = objective.likelihood.fit(members.outputs_at(z.reshape(-1, z.shape[2])), members.data)
    residual = fit.residual[:, : objective.data.y.shape[1]]
    return np.column_stack([residual, fit.misfit - np.vecdot(residual, residual)]).reshape(*z.shape[:2], -1)
