"""Says in words why a posterior differs from the Gaussian answer."""

from contextlib import suppress

import numpy as np

from ..arrays import Array
from ..display import listed, percent, rounded
from ..gaussian.retrieval import Retrieval
from ..model.evaluator import BudgetExhausted
from ..problem.layout import Block
from ..solver.objective import Objective
from .checks import Checks
from .marginal import Marginal
from .modes import Mode


def other_modes(gaussian: Retrieval, modes: list[Mode]) -> list[str]:
    """Where the mass is, if not all of it is at the retrieval's mode."""
    others = [mode for mode in modes if mode.retrieval is not gaussian]
    if not others or (len(modes) == 1 and not gaussian.converged):
        return []
    other, estimate = others[0], gaussian.estimate
    scale = np.fmin(estimate.unknowns_sd[0], estimate.space.scale)[: len(gaussian.x)]
    i = int(np.nan_to_num(np.abs(other.x - gaussian.x) / scale).argmax())
    place = f"{gaussian.elements[i]} = {rounded(other.x[i], other.retrieval.estimate.unknowns_sd[0, i])}"
    if len(modes) == 1:
        return [f"The retrieval ended away from the posterior's mass, which lies around {place}."]
    if len(others) == 1:
        return [f"A second mode, at {place}, holds {percent(other.weight)} of the mass."]
    total = sum(mode.weight for mode in others)
    return [
        f"{len(others)} other modes hold {percent(total)} of the mass. The heaviest of them, at {place}, "
        f"holds {percent(other.weight)}."
    ]


def shape_of_mode(
    objective: Objective, gaussian: Retrieval, working: Marginal, checks: Checks, basin: int
) -> list[str]:
    """How the retrieval's own mode, which is number `basin`, differs from its Gaussian."""
    rows = working.basins == basin
    sample = working.sample.part(rows)
    if sample.ess < 100:
        return []
    worst = int(np.where(checks.failed, checks.severity, -1).argmax())
    name, values = gaussian.layout.elements[worst], working.values[rows][:, [worst]]
    own = Marginal(Block(name, ()), sample, values, working.basins[rows])
    causes = [*_bounds(gaussian), *_ridge(gaussian, sample.u, sample.weights, sample.ess)]
    if abs(own.skewness) > max(0.3, 2 * own.skewness_error):
        side = "higher" if own.skewness > 0 else "lower"
        causes.append(f"{name} is skewed ({own.skewness:+.2f}), with its longer tail towards {side} values.")
    if worst >= len(gaussian.x) and not checks.failed[: len(gaussian.x)].any():
        causes.append(f"{name} is not linear over the posterior, so its sd cannot be had by linear propagation.")
    return causes + _curvatures(objective, gaussian, worst)


def _bounds(gaussian: Retrieval) -> list[str]:
    estimate, n = gaussian.estimate, len(gaussian.x)
    below, above = gaussian.x - estimate.space.lower[:n], estimate.space.upper[:n] - gaussian.x
    room = np.minimum(below, above)
    near = room < 2 * np.fmin(estimate.unknowns_sd[0, :n], 2 * estimate.space.scale[:n])
    names = listed(list(np.array(gaussian.elements)[near]))
    return [f"A bound cuts into the posterior of {names}, and the Gaussian ignores it."] if near.any() else []


def _ridge(gaussian: Retrieval, u: Array, weights: Array, ess: float) -> list[str]:
    """Whether the posterior is a curved ridge: the direction that is most too wide follows the square of another."""
    axes = gaussian.estimate.cov_root.vectors[0]
    if len(axes) < 2 or not np.isfinite(axes).all():
        return []
    w = np.linalg.solve(axes.T, (u - weights @ u).T).T
    variances, vectors = np.linalg.eigh((w.T * weights) @ w)
    if variances[-1] < 2:
        return []
    t = w @ vectors / np.sqrt(variances.clip(1e-300))
    across, along = t[:, -1], t[:, :-1]
    bend = np.abs(np.linalg.eigvalsh((along.T * weights * across) @ along)).max() / np.sqrt(2)
    if bend < 0.35 + 2 * np.sqrt(len(axes) / ess):
        return []
    return [
        "The posterior lies along a curved ridge, and the Gaussian along its tangent. In the combination of unknowns "
        f"where they differ most, the true sd is {np.sqrt(variances[-1]):.3g} times the Gaussian's."
    ]


def _curvatures(objective: Objective, gaussian: Retrieval, element: int) -> list[str]:
    """Compares the Fisher curvature with the cost's own, along the direction that sets an element's sd. Two calls."""
    estimate, step = gaussian.estimate, 0.1
    slopes = estimate.root_with_derived[0, :, element]
    move = step * slopes / np.linalg.norm(slopes) @ estimate.cov_root.root[0]
    with suppress(BudgetExhausted):
        if gaussian.converged and np.isfinite(move).all():
            costs = objective.cost(estimate.u + np.array([move, -move]))
            ratio = ((costs.mean() - gaussian.cost) / step**2) ** -0.5
            if ratio > 0 and abs(ratio - 1) > 0.15:
                return [
                    f"The Fisher curvature is not the cost's own: along {gaussian.layout.elements[element]}, "
                    f"the Laplace sd is {ratio:.3g} times the Fisher sd."
                ]
    return []
