"""The bias of the joint mode: how far it lies from the peak of the shared and linked unknowns' own posterior.

The mode takes each sounding's own unknowns at their best values, where the posterior integrates over them. The
difference is small for one sounding, but it adds up over a batch while the sd shrinks (Neyman and Scott's problem).

To first order, the bias is H⁻¹ Σᵢ eᵢ, with H the joint precision. The *excess gradient* eᵢ is the mean of sounding i's
gradient by the coupled unknowns over its Gaussian, less the gradient at the mode. One antithetic pair of random
draws estimates it (Hutchinson), and a random sample of the soundings estimates the sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..arrays import Array
from ..gaussian.evidence import log_share_in_bounds
from ..linalg.covariance_root import CovarianceRoot
from ..posterior.batched_check import costs_at
from ..solver.linearisation import Linearisation, linearise
from ..solver.objective import Objective
from ..solver.status import Status
from .arrowhead import Marginals
from .elimination import eliminate, reported_precision
from .errors import MOST_BIAS
from .marginal import marginal_root
from .partition import Group, Partition
from .prior import CoupledPrior
from .search import JointMode

# With fewer soundings little can add up, and a first-order estimate is mostly their own curvature, so none is made.
_LEAST_SOUNDINGS = 16
# The draws are shortened to this share, so that only the lowest order counts. Differences take steps of so many sds.
_DRAW, _STEP = 0.3, 0.1
# The first sample has at least so many soundings. It grows by a factor until it is so many errors clear of the limit.
_LEAST_SAMPLE, _GROWTH, _CLEAR = 8, 4, 3.0


class BiasRequest(NamedTuple):
    """Where to take the excess gradients of some soundings.

    Attributes:
        u: (k, size) the mode.
        roots: (k, c + s, c + s) as `Marginals.roots` gives them.
        signs: (k, l + c) the draw of the local and linked errors.
    """

    u: Array
    roots: Array
    signs: Array

    def take(self, rows: Array) -> "BiasRequest":
        """That of some of the soundings."""
        return BiasRequest._make(values[rows] for values in self)


class Bias(NamedTuple):
    """The mode less that peak, with its standard error and the Gaussian's sd, for each linked and then shared element.

    They are in the user's units. For a linked element they are means over the soundings.
    """

    value: Array
    error: Array
    sd: Array

    @property
    def matters(self) -> Array:
        """Which elements have a bias that is beyond the limit, and twice its own error."""
        return np.abs(self.value) > np.maximum(MOST_BIAS * self.sd, 2 * self.error)

    @property
    def decided(self) -> bool:
        """Whether one element's bias is clearly beyond the limit, or all are clearly within it."""
        beyond, margin = np.abs(self.value) - MOST_BIAS * self.sd, _CLEAR * self.error
        return bool((beyond > margin).any() or (beyond <= -margin).all())


def estimate_bias(
    prior: CoupledPrior, mode: JointMode, marginals: Marginals, excess: Callable[[Array, BiasRequest], Array]
) -> Bias:
    """`excess` gives the `excess_gradients` of the soundings with some rising numbers."""
    partition, used = prior.partition, np.flatnonzero(mode.statuses == Status.CONVERGED)
    to_units, sd = _units(prior, mode, marginals)
    if len(used) < _LEAST_SOUNDINGS:
        return Bias(*np.full((3, len(sd)), np.nan))
    if not (partition.local.size or (partition.linked.size and partition.shared.size)):
        return Bias(0 * sd, 0 * sd, sd)
    responses = [mode.precision.solve(weights) for weights in _mean_weights(prior, used)]
    rng, parts, taken = np.random.default_rng(0), [], 0
    order = rng.permutation(used)
    # Soundings too rare to be among so many would each need an effect of over their own sd to matter.
    size = max(_LEAST_SAMPLE, int(2 * np.sqrt(len(used))))
    while True:
        rows, taken, size = np.sort(order[taken:size]), size, _GROWTH * size
        roots = marginals.roots(prior.chain.node[rows] if prior.chain else None)
        request = BiasRequest(
            partition.joined(mode.local[rows], prior.of_soundings(mode.coupled, rows)),
            np.broadcast_to(roots, (len(rows), *roots.shape[1:])),
            rng.choice([-1.0, 1.0], (len(rows), partition.local.size + partition.linked.size)),
        )
        gradients = excess(rows, request)
        moves = np.stack([np.vecdot(prior.of_soundings(each, rows), gradients) for each in responses], axis=1)
        parts.append(len(used) * moves[np.isfinite(moves).all(axis=1)] @ to_units)
        sample = np.concatenate(parts)
        count = len(sample)
        mean = sample.sum(axis=0) / count
        bias = Bias(mean, np.sqrt(((sample - mean) ** 2).sum(axis=0) / (count * (count - 1))), sd)
        if bias.decided or taken >= len(used):
            return bias


def _mean_weights(prior: CoupledPrior, used: Array) -> Array:
    """(c + s, size) the weights that give each coupled unknown's mean over the soundings."""
    c, s = prior.partition.linked.size, prior.partition.shared.size
    shares = np.bincount(prior.chain.node[used], minlength=prior.nodes) / len(used) if prior.chain else np.zeros(0)
    weights = np.zeros((c + s, prior.size))
    weights[:c, : prior.size - s], weights[c:, prior.size - s :] = np.kron(shares, np.eye(c)), np.eye(s)
    return weights


def _units(prior: CoupledPrior, mode: JointMode, marginals: Marginals) -> tuple[Array, Array]:
    """The change (c + s, elements) in the user's units for one of each coupled unknown, and the elements' rms sds."""
    c, size = prior.partition.linked.size, len(prior.partition.coupled)

    def slopes(group: Group, u: Array, offset: Array | None) -> Array:
        z = group.space.working(u, offset).mean(axis=0, keepdims=True)
        return group.space.change_in_state(z, group.space.apply_root(np.eye(group.size))[None])[0]

    groups = zip(
        (prior.partition.linked, prior.partition.shared), prior.split(mode.coupled), prior.offsets, strict=True
    )
    to_units = block_diag(*(slopes(*each) for each in groups if each[0].size))
    cov = np.zeros((size, size))
    cov[c:, c:] = marginals.shared_root.T @ marginals.shared_root
    for errors in (marginals.linked_root, marginals.response) if c else ():
        cov[:c, :c] += np.tensordot(errors, errors, ((0, 1), (0, 1))) / prior.nodes
    return to_units, np.sqrt((to_units * (cov @ to_units)).sum(axis=0))


@np.errstate(all="ignore")
def excess_gradients(partition: Partition, objective: Objective, request: BiasRequest) -> Array:
    """The workers' part: (k, c + s) for an objective on `partition.free`, at 3 (c + s + 1) calls beyond a Jacobian.

    Each is the change in the cost's curvature along the draw, as a coupled unknown moves and the local ones follow.
    """
    point, local = linearise(objective, request.u), partition.local.size
    parts = eliminate(partition, reported_precision(objective, point))
    moves = marginal_root(partition, parts, np.eye(len(partition.coupled))[None]).root
    own, along = moves[:, :local], moves[:, local:]
    errors = np.concatenate([own, request.roots[:, : partition.linked.size] @ along], axis=1)
    lengths = _STEP * np.fmin(parts.rest.diagonal(0, 1, 2) ** -0.5, 1.0)
    steps = np.pad(lengths[..., None] * along, ((0, 0), (1, 0), (0, 0)))

    points = _stencil(objective, point.u, errors, request.signs)[:, :, None] + steps[:, None]
    costs = costs_at(objective, np.arange(len(own)), points.reshape(len(own), -1, own.shape[2])).reshape(
        points.shape[:3]
    )
    curvature = (costs[:, 0] + costs[:, 1] - 2 * costs[:, 2]) / (4 * _DRAW**2)
    # A step that crosses a bound shows nothing.
    changes = np.where(np.isinf(costs[..., 1:]).any(axis=1), 0.0, curvature[:, 1:] - curvature[:, :1])
    if local and partition.local.space.bounded:
        changes += _effect_of_bounds(partition, objective, point, parts.cov_root, steps[:, 1:])
    return changes / lengths


def _stencil(objective: Objective, u: Array, errors: Array, signs: Array) -> Array:
    """(k, 3, size) a draw, its mirror image and their midpoint. Near a bound they are moved clear of it."""
    ends = [2 * _DRAW * signs, -2 * _DRAW * signs]
    if objective.space.bounded:
        ends = [objective.space.constrain(objective.working(u), errors, each) for each in ends]
    return u[:, None] + np.array([[0.75, 0.25], [0.25, 0.75], [0.5, 0.5]]) @ np.stack(ends, axis=1) @ errors


def _effect_of_bounds(
    partition: Partition, objective: Objective, point: Linearisation, root: CovarianceRoot, steps: Array
) -> Array:
    """(k, c + s) how much more each step raises J / 2 if the local unknowns are integrated within their bounds."""
    local, z = partition.local, objective.working(point.u)[:, partition.local.rows]
    gradient, changes = point.gradient[:, local.index], []
    for step in steps[..., local.index].swapaxes(0, 1):
        ahead, behind = (
            log_share_in_bounds(local.space, z + sign * local.space.apply_root(step), root, gradient)
            for sign in (1, -1)
        )
        changes.append(np.vecdot(step, gradient) - (ahead - behind) / 2)
    return np.stack(changes, axis=1)
