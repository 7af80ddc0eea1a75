"""Variable projection: the unknowns in which the model is linear, its *amplitudes*, are solved for given the others.

That makes a point almost as telling as a descent, so that a rugged cost can be scanned at many points.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...linalg.linear_map import batches
from ...sampling.sample import log_sum
from .. import thresholds
from ..descent import Descent, within_reach
from ..laplace import Gaussians
from ..target import Target

# A relative departure from linearity that is below this is rounding.
_ROUNDING = 1e-4
# So many scanned points are kept as candidates for a funnel.
_MOST_KEPT = 64


class Roles(NamedTuple):
    """What each coordinate does.

    Attributes:
        amplitudes: Given all the others, the prediction is linear in these jointly, or in monotonic functions of them.
        noise_only: These do not change the prediction at all, as a noise level does not.
    """

    amplitudes: Array
    noise_only: Array


def find_roles(target: Target, mode: Gaussians, rng: np.random.Generator) -> Roles:
    """Move each coordinate up and down from a point near a mode, and test for linearity, in four calls each."""
    size, channels = target.size, target.objective.likelihood.size
    reach = np.where(target.scores.normal, 0.7, 3 * np.linalg.norm(mode.roots[0], axis=0))
    base = mode.centres + 0.3 * reach * rng.uniform(-1, 1, size)
    outputs = target.evaluate(base)[0]

    def changes(moves: Array) -> Array:
        moved = np.vstack([target.evaluate(base + moves[part])[0] for part in batches(len(moves), target.width)])
        return target.whiten(outputs, (moved - outputs)[None])[1][0, :, :channels]

    # An amplitude changes the prediction in opposite directions, and by equal amounts unless its prior's map is curved.
    up, down = np.split(changes(np.vstack([np.diag(reach), np.diag(-reach)])), 2)
    cosines = np.vecdot(up, down) / np.sqrt(np.vecdot(up, up) * np.vecdot(down, down))
    equal = np.linalg.norm(up + down, axis=1) < _ROUNDING * np.linalg.norm(up, axis=1)
    candidates, sets = np.flatnonzero((cosines < _ROUNDING**2 - 1) & (target.curved | equal)), [np.zeros(size, bool)]
    # Their changes must also add up. Of two factors of a product only one can be kept, so two orders are tried.
    for order in (candidates, candidates[::-1]):
        kept = np.zeros(size, bool)
        for i in order:
            kept[i] = True
            error = changes((reach * kept)[None])[0] - up[kept].sum(axis=0) if kept.sum() > 1 else 0.0
            kept[i] = np.linalg.norm(error) < _ROUNDING * np.linalg.norm(up[kept])
        sets.append(kept)
        if kept.sum() == len(candidates):
            break
    return Roles(max(sets, key=np.count_nonzero), np.abs([up, down]).max(axis=(0, 2)) == 0)


def solve_amplitudes(target: Target, roles: Roles, mode: Array, points: Array) -> tuple[Array, Array, Array]:
    """The points with the noise level of a mode and their best amplitudes, and the axes and sds of those amplitudes."""
    count, solved = len(points), roles.amplitudes & ~(roles.amplitudes | roles.noise_only).all()
    points = np.where(roles.noise_only & ~roles.noise_only.all(), mode, points)
    axes, sds = np.empty((count, solved.sum(), target.size)), np.empty((count, solved.sum()))
    descent = Descent(target, np.eye(target.size)[solved], np.full(solved.sum(), 0.01))
    for part in target.jacobian_batches(count) if solved.any() else ():
        ends = descent.run(points[part], np.inf, 0)
        points[part] += np.nan_to_num(ends.steps * within_reach(target, points[part], ends.steps))
        axes[part], sds[part] = ends.axes, ends.sds
    return points, axes, sds


def widest(scanned: Gaussians, before: Gaussians) -> Gaussians:
    """Those of some scanned points and of earlier ones whose amplitudes have most mass times variance."""
    scanned = before.joined(scanned) if len(before.costs) else scanned
    scores = scanned.log_masses + 2 * np.log(scanned.sds.max(axis=1, initial=1e-300))
    return scanned.take(np.argsort(-np.fmax(scores, -np.inf), kind="stable")[:_MOST_KEPT])


def funnels(scanned: Gaussians, modes: Gaussians, roles: Roles, count: int) -> Gaussians:
    """Gaussians where the amplitudes are so poorly determined that they add to a variance, though no minimum is there.

    A signal at a frequency near zero is one: the data then tell its amplitude from an offset no better than the prior.
    `scanned` are the `widest` of `count` points.
    """
    size, others = scanned.centres.shape[1], ~roles.amplitudes
    mean = modes.masses @ modes.centres
    variances = modes.masses @ ((modes.centres - mean) ** 2 + (modes.roots**2).sum(axis=1))
    # Along the scanned unknowns, each point stands for its share of the prior.
    spacing = count ** (-1 / np.count_nonzero(others & ~roles.noise_only)) * np.exp(scanned.centres**2 / 2)
    sds = np.where(roles.noise_only, np.sqrt(variances), spacing.clip(max=0.5))[:, others]
    axes = np.broadcast_to(np.eye(size)[others], (len(sds), others.sum(), size))
    found = scanned._replace(axes=np.hstack([scanned.axes, axes]), sds=np.hstack([scanned.sds, sds]))
    excess = ((scanned.roots**2).sum(axis=1) / variances).max(axis=1)
    shares = np.exp(found.log_masses - log_sum(modes.log_masses)) * excess * (excess > thresholds.FUNNEL_VARIANCE)
    found = found.take(shares > thresholds.FUNNEL_SHARE)
    # They are widened to overlap their neighbours, since they are to be drawn from.
    return found._replace(sds=found.sds * np.where(np.arange(size) < roles.amplitudes.sum(), 1, 3))
