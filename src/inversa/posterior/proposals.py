"""What the importance sampler draws from: first the modes' Gaussians, and then mixtures fitted to its draws."""

import numpy as np

from ..arrays import Array
from ..sampling.fitting import fit_mixture, points_per_component
from ..sampling.importance import Draws
from ..sampling.mixture import Mixture, Proposal
from ..sampling.sample import clipped, normalised
from . import thresholds
from .laplace import Gaussians
from .maps import AffineMap
from .search.active_subspace import leading_columns
from .search.exploration import Exploration
from .search.minima import variance_shares

# Among so few directions, finding the nonlinear ones saves nothing.
_FEW_DIRECTIONS = 3
# Beside so many nonlinear ones, the others are seldom quite linear, and cost little to fit as well.
_SEVERAL_DIRECTIONS = 5
# Each Gaussian of a proposal takes time at every draw.
_MOST_TAIL_GAUSSIANS = 96


def modes_mixture(exploration: Exploration, mapping: AffineMap) -> Mixture:
    """A Gaussian on each mode. A light one that lies far out decides the sd, so it gets more than its mass."""
    modes = exploration.modes
    masses, variances = modes.masses, variance_shares(exploration.target, modes)
    weights = 0.75 * masses + 0.2 * variances / max(variances.sum(), 0.2) + 0.05 / len(masses)
    return mapping.mixture(modes, weights / weights.sum())


def first_proposal(exploration: Exploration, mapping: AffineMap) -> Proposal:
    """The exploration's Gaussians, and unless the model is linear some that widen to the prior."""
    proposal, tails = Proposal([1.0], [modes_mixture(exploration, mapping)]), exploration.tails.gaussians
    if not mapping.defensive:
        return proposal
    if len(tails.costs):
        tails = tails.take(np.argsort(-tails.log_masses)[:_MOST_TAIL_GAUSSIANS])
        proposal = proposal.plus(mapping.mixture(tails, normalised(0.25 * tails.log_masses)), thresholds.TAILS_SHARE)
    if count := len(exploration.funnels.costs):
        funnels = mapping.mixture(exploration.funnels, np.full(count, 1 / count))
        proposal = proposal.plus(funnels, thresholds.PRIOR_SHARE)
    if not exploration.search.linear:
        proposal = proposal.plus(_widening(exploration, mapping), thresholds.PRIOR_SHARE)
    return proposal


def fitted_directions(exploration: Exploration, mapping: AffineMap) -> Array:
    """Orthonormal columns in w to fit mixtures along: those that the map leaves free, or the nonlinear ones of them."""
    free = np.eye(exploration.target.size)[:, mapping.solved :]
    if free.shape[1] <= _FEW_DIRECTIONS:
        return free
    if mapping.directions is not None:
        return mapping.directions[:, : thresholds.MOST_DIRECTIONS]
    ranked = exploration.nonlinear.directions * np.linspace(1, 0.5, exploration.nonlinear.directions.shape[1])
    basis = leading_columns((ranked.T @ exploration.modes.roots[0] @ mapping.inverse @ free).T)
    # An unknown noise level changes the width in every direction.
    varying = exploration.target.objective.likelihood.varying
    several = varying or basis.shape[1] >= min(_SEVERAL_DIRECTIONS, free.shape[1] - 1)
    if not basis.size or (several and free.shape[1] <= thresholds.MOST_DIRECTIONS):
        return free[:, : thresholds.MOST_DIRECTIONS]
    return free @ basis[:, : thresholds.MOST_DIRECTIONS]


def fit_to_draws(rng: np.random.Generator, draws: Draws, x: Array, modes: Mixture) -> Mixture:
    """A mixture for weighted draws, whose states are x. Clipped weights keep a few from deciding it.

    A third of the weight goes to draws far out, in w and in x, because those set the sds.
    """
    rank, log_weights = modes.basis.shape[1], draws.log_weights
    count = max(2 * points_per_component(rank), int(np.sqrt(len(x))))
    weights = clipped(log_weights, count if draws.ess < count else count // 4)
    offsets, x = draws.w @ modes.basis - weights @ draws.w @ modes.basis, x - weights @ x
    distances = np.vecdot(offsets @ np.linalg.pinv((offsets.T * weights) @ offsets, hermitian=True), offsets)
    squares = np.nan_to_num(x**2 / (weights @ x**2)).max(axis=1)
    far_in_w = clipped(log_weights + 2 * np.log(np.abs(distances) + 1e-300), count // 2)
    far_in_x = clipped(log_weights + np.log(np.maximum(squares, 1e-300)), 3 * rank + 3)
    return fit_mixture(rng, draws.w, 0.64 * weights + 0.18 * (far_in_w + far_in_x), modes)


def _widening(exploration: Exploration, mapping: AffineMap) -> Mixture:
    """Three Gaussians along the fitted directions, in even steps from the mode's width to the prior's."""
    mode, normal = exploration.modes.take([0]), exploration.target.scores.normal
    sds = np.where(normal, 1.0, 5 * np.linalg.norm(mode.roots[0], axis=0))
    in_v = Gaussians(mode.centres * ~normal, mode.costs, np.eye(len(sds))[None], sds[None])
    prior, basis = mapping.mixture(in_v, np.ones(1)), fitted_directions(exploration, mapping)
    # The prior given that the other directions are at the mode.
    whiten = np.linalg.inv(prior.roots[0])
    left, precisions, turn = np.linalg.svd(whiten @ prior.basis.T @ basis, full_matrices=False)
    centre = (whiten @ prior.means[0] @ left / precisions) @ turn
    roots = np.array([turn.T * (1.1 / precisions).clip(1 + len(turn) ** -0.5) ** (step / 3) for step in (1, 2, 3)])
    return Mixture(basis, np.array([0.25, 0.25, 0.5]), np.outer([0, 0, 1], centre), roots)
