"""Mehrotra's predictor-corrector method for the minimum of a convex quadratic under linear inequalities.

An iteration costs one factorisation of the Hessian H plus the barrier's curvature, however many inequalities bind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Array

_MOST_ITERATIONS = 60
# A step goes this share of the way to where a slack or a multiplier would reach zero.
_TO_BOUNDARY = 0.995
# The iteration may end once this share of the first residuals is left.
_FEASIBLE = 1e-9


class Inequalities(NamedTuple):
    """`room` + A x ≥ 0.

    Attributes:
        apply: Gives A x.
        apply_transpose: Gives Aᵀ λ.
        solver: Factors H + Aᵀ diag(w) A for weights w, and gives the function that solves with that.
    """

    room: Array
    apply: Callable[[Array], Array]
    apply_transpose: Callable[[Array], Array]
    solver: Callable[[Array], Callable[[Array], Array]]


class PrimalDual(NamedTuple):
    """A point x, with a positive slack and a positive Lagrange multiplier for each inequality."""

    x: Array
    slack: Array
    multiplier: Array


def interior_point(
    limits: Inequalities, start: PrimalDual, gradient: Array, last_gap: Callable[[Array], float]
) -> tuple[PrimalDual, Array]:
    """The minimum and which inequalities are active there. If a factorisation fails, it is the last iterate.

    Args:
        limits: The inequalities.
        start: It need not satisfy them.
        gradient: That of the quadratic at the start.
        last_gap: Gives, for an x, the mean product of slack and multiplier that is small enough.
    """
    (x, slack, multiplier), before, left = start, start, 1.0
    # The equations of these two residuals are linear, so each step leaves a known share of them.
    primal, dual = limits.room + limits.apply(x) - slack, gradient - limits.apply_transpose(multiplier)
    for _ in range(_MOST_ITERATIONS if len(slack) else 0):
        gap, weights, target = np.mean(slack * multiplier), multiplier / slack, np.zeros(len(slack))
        if gap < (least := last_gap(x)) and left < _FEASIBLE:
            break
        try:
            solve = limits.solver(weights)
        except np.linalg.LinAlgError:
            break
        # Newton's step towards slack × multiplier = target. The predictor aims at zero, and sets the corrector's aim.
        for _ in range(2):
            step = solve(limits.apply_transpose(target / slack - multiplier - weights * left * primal) - left * dual)
            of_slack = limits.apply(step) + left * primal
            of_multiplier = target / slack - multiplier - weights * of_slack
            share = _TO_BOUNDARY / max(_TO_BOUNDARY, (-of_slack / slack).max(), (-of_multiplier / multiplier).max())
            reached = np.mean((slack + share * of_slack) * (multiplier + share * of_multiplier))
            target = max((reached / gap) ** 3 * gap, least / 2) - of_slack * of_multiplier
        if not np.isfinite(step).all():
            break
        before, left = PrimalDual(x, slack, multiplier), left * (1 - share)
        x, slack, multiplier = x + share * step, slack + share * of_slack, multiplier + share * of_multiplier
    # Tapia's indicator: the slack of an active inequality falls faster than its multiplier.
    return PrimalDual(x, slack, multiplier), slack / before.slack < multiplier / before.multiplier
