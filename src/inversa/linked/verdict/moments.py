"""The true moments of each sounding's quantities, from draws of its tilted distribution."""

import numpy as np

from ...arrays import Array
from ...gaussian.estimate import Estimate
from ...posterior.checks import GaussianAnswer, judged_changes
from ...posterior.moments import ControlVariate, Moments, WeightedDraws, summarise
from ...posterior.thresholds import LIMITS
from ...solver.objective import Objective
from .stacked import StackedDraws
from .tilted import Tilted, TiltedDraws

# The Gaussian is a control variate while the weights are this near its own, in rms.
_ALIKE = 0.5
# Draws are added until the errors are this share of the verdict's limits, or until there are so many.
_SHARP, _MANY = 0.35, 1024


@np.errstate(all="ignore")
def sounding_moments(tilted: Tilted, estimate: Estimate, judged: Array, pending: Array) -> Moments:
    """The moments of an estimate's `pending` soundings. Draws are added for the `judged` (k, e) elements."""
    answer, (k, size) = GaussianAnswer.of(estimate), judged.shape
    unknown = (np.full((k, *shape), np.nan) for shape in ((size,), (size,), (3, size), ()))
    found = Moments(np.zeros(k, bool), np.zeros((k, size), bool), *unknown)
    slopes = judged_changes(estimate, tilted.axes).mT / answer.unit[..., None]
    shift = judged_changes(estimate, (tilted.origin - estimate.u)[:, None])[:, 0] / answer.unit

    for draws in tilted.stages(pending):
        rows, own, many = draws.rows, answer.take(draws.rows), draws.w.shape[1] >= _MANY
        weighted = _weighted(tilted, draws, own, slopes[rows], shift[rows])
        moments, checks = summarise(weighted, own, many=many, judged=judged[rows])
        sharp = (checks.errors < _SHARP * LIMITS).all(axis=0).reshape(-1, size) | ~judged[rows]
        reliable = draws.trusted & moments.reliable
        for whole, part in zip(found, moments._replace(reliable=reliable), strict=True):
            whole[rows] = part
        pending[rows] = ~(reliable & (sharp.all(axis=1) | many))
    return found


@np.errstate(all="ignore")
def sampled_moments(objective: Objective, estimate: Estimate, judged: Array, draws: StackedDraws) -> Moments:
    """The same from the soundings' parts of one sample of them all."""
    answer = GaussianAnswer.of(estimate)
    values = answer.standardised(objective, draws.u)[:, :, None]
    weighted = WeightedDraws(values, np.broadcast_to(draws.weights, (len(values), 1, 1, len(draws.weights))))
    return summarise(weighted, answer, many=True, judged=judged, bias=draws.error)[0]


def _weighted(tilted: Tilted, draws: TiltedDraws, answer: GaussianAnswer, slopes: Array, shift: Array) -> WeightedDraws:
    """A draw, its mirror image and their variants make one group. To first order a value is `shift` + `slopes` w."""
    w = np.hstack([tilted.variant(draws.w, i, j) for i in tilted.signs[0][:2] for j in tilted.signs[1][:2]])
    k, count, _ = draws.w.shape
    variants = w.shape[1] // count
    groups = k, -1, 2 * variants, count // 2
    weights = draws.weights[..., :2, :2].reshape(k, count, variants).mT.reshape(groups) / variants
    values = answer.standardised(tilted.objective.take(draws.rows), tilted.points(draws.rows, w)).reshape(groups)
    control = None
    if draws.gaussian is not None:
        gaussian = np.tile(draws.gaussian * (draws.spread < _ALIKE)[:, None], variants) / variants
        linear, sd = shift[..., None] + slopes @ w.mT, np.linalg.norm(slopes, axis=2) + 1e-12
        control = ControlVariate(linear.reshape(groups), gaussian.reshape(groups), shift, sd)
    # A quantity need have no value where the posterior has no mass.
    return WeightedDraws(np.where(weights > 0, values, 0.0), weights, control)
