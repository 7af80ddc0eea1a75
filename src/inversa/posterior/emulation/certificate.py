"""Measures how far an emulator's errors move the posterior, by fresh calls of the true model at its draws.

Each call gives the draw a weight, the ratio of the true posterior to the emulated one. The change that those weights
make to the mean and the sd of every quantity is estimated with its standard error, and the two together must be small.

An error in a well-measured direction gives uneven weights, although it only displaces the draws a little. So the same
is done after moving each draw by the Gauss-Newton step that absorbs its error, and the smaller result counts. That
estimate is sharper, but lacks the change in volume that the moves make, which many small errors can add up to. So
a wider limit must hold for the plain weights, or for the moved draws with an allowance for that change.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...problem.layout import Layout, shortest
from ...sampling.sample import Sample
from ...solver.derivatives import jacobian
from ...solver.objective import Objective
from ..checks import judged_values

#: The most that a mean may move in sds, or an sd relatively, with two standard errors added.
LIMIT = 0.2
# The limit with the change in volume, where the moved draws are within `LIMIT` without it.
_WIDER_LIMIT = 0.3
# The largest rms of the weights about their mean of 1, beyond which the draws say little of the rest: at up to the
# first number of draws, and from the second on.
_MOST_SPREAD = (50, 250), (0.5, 1.0)
# The largest rms error in any direction, in noise sds, at which the draws still fit the measurement.
_MOST_ERROR = 1.0
# The draws from which the moments that set the units are taken.
_POOL = 400


class PriorityDraws(NamedTuple):
    """Distinct points of a sample in an order such that any number of the first stand for it: priority sampling.

    Attributes:
        u: (k, size).
        weights: Their weights in the sample.
        tilts: How many times as likely each was to come early.
        priorities: In falling order.
    """

    u: Array
    weights: Array
    tilts: Array
    priorities: Array

    @classmethod
    def of(cls, sample: Sample, tilts: Array, rng: np.random.Generator) -> "PriorityDraws":
        # A Markov chain repeats its points.
        _, first, which = np.unique(sample.u @ rng.random(sample.u.shape[1]), return_index=True, return_inverse=True)
        weights, tilts = np.bincount(which, sample.weights), tilts[first]
        priorities = weights * tilts / (1 - rng.random(len(first)))
        order = np.argsort(-priorities)[: np.count_nonzero(priorities)]
        return cls(sample.u[first[order]], weights[order], tilts[order], priorities[order])

    def shares(self, count: int) -> Array:
        """The weights, with sum 1, with which the first so many stand for the sample."""
        threshold = self.priorities[count] if count < len(self.u) else 0.0
        shares = np.maximum(self.weights[:count], threshold / self.tilts[:count])
        return shares / shares.sum()


def tilted_draws(emulated: Objective, sample: Sample, variances: Array, rng: np.random.Generator) -> PriorityDraws:
    """Draws of which a third follow the posterior, a third its tails, and a third the emulator's `variances` (k,)."""
    return PriorityDraws.of(
        sample, tail_tilts(emulated, sample) + variances / (sample.weights @ variances + 1e-300), rng
    )


def tail_tilts(emulated: Objective, sample: Sample) -> Array:
    """(k,) 1 for each draw, plus as much on average for its part in the variances."""
    tails = (sample.standard(emulated.working(sample.u)) ** 2).max(axis=1)
    return 1 + tails / (sample.weights @ tails + 1e-300)


class Effect(NamedTuple):
    """What the emulator's errors do to the posterior.

    Attributes:
        error: The rms error that they add to the worst mean, in sds, or to the worst sd, relatively.
        typical: The same for a typical mean.
        bound: The worst change with two standard errors added. It is raised to show any other limit that is missed.
        spread: The rms of the weights about their mean of 1.
        log_ratio: The log of the true evidence over the emulated.
        log_ratio_error: Its standard error.
    """

    error: float
    typical: float
    bound: float
    spread: float
    log_ratio: float
    log_ratio_error: float

    @classmethod
    def unknown(cls) -> "Effect":
        """That of an emulator that is untested, or fails outright."""
        return cls(np.nan, np.nan, np.inf, np.inf, np.nan, np.nan)

    @property
    def passed(self) -> bool:
        return self.bound <= LIMIT


class Certificate:
    """The true calls at draws of one frozen emulator.

    Args:
        emulated: The objective with the emulator as its model.
        layout: The blocks and derived quantities.
        draws: From the emulated posterior.
        movable: Whether draws may be moved. With several modes they may not, since that is blind to their weights.
        rough: Whether the draws only lie about where the posterior does. Then the moved ones alone are judged.

    Attributes:
        u: (k, size) the draws that were called.
        outputs: (k, width) the true outputs there.
    """

    def __init__(
        self, emulated: Objective, layout: Layout, draws: PriorityDraws, movable: bool, rough: bool = False
    ) -> None:
        self._emulated, self._layout, self._movable, self.draws = emulated, layout, movable, draws
        self.u, self.outputs = draws.u[:0], np.empty((0, emulated.likelihood.width))
        self._included, self._rough = np.empty(0), rough
        pool, shares = draws.u[:_POOL], draws.shares(_POOL)
        values = self._quantities(pool)
        self._mean = values[0] + shares @ shortest(values - values[0], layout.period)
        sd = np.sqrt(shares @ shortest(values - self._mean, layout.period) ** 2)
        # A quantity that does not vary, or has no value at some draws, takes no part.
        self._sd = np.where(sd > 1e-12 * np.abs(self._mean), sd, np.inf)
        self._flat_curvature = 1 / (shares @ (pool - shares @ pool) ** 2 + 1e-300)

    def include(self, other: "Certificate") -> None:
        """Begin with the calls at another sample of the same emulator."""
        self.u, self.outputs, self._included = other.u, other.outputs, other.shares * len(other.u)

    @property
    def shares(self) -> Array:
        """(k,) the weights with which the draws that were called stand for the emulated posterior."""
        own = len(self.u) - len(self._included)
        return np.r_[self._included, own * self.draws.shares(own)] / len(self.u)

    def extend(self, count: int, call: Callable[[Array], Array]) -> Effect:
        """Call the true model until there are so many outputs, with those that were included."""
        fresh = self.draws.u[len(self.u) - len(self._included) : count - len(self._included)]
        self.u, self.outputs = np.vstack([self.u, fresh]), np.vstack([self.outputs, call(fresh)])
        if not self._movable:
            return self._effect(self.u, self.log_ratios())
        plain, (moved, volume) = self._effect(self.u, self.log_ratios()), self._effect_of_moves()
        if self._rough:
            return moved
        # By the Cauchy-Schwarz inequality, no mean moves by more sds than the rms of the weights.
        whole = min(plain.bound, plain.spread * (1 + np.sqrt(2 / len(self.u))), moved.bound + volume)
        moved = moved._replace(bound=max(moved.bound, LIMIT * whole / _WIDER_LIMIT))
        return min(plain, moved, key=lambda effect: effect.bound)

    def log_ratios(self) -> Array:
        """(k,) the log of the true posterior over the emulated. It is −∞ where the model fails."""
        objective = self._emulated
        return np.fmax((objective.cost(self.u) - objective.cost_of(self.u, self.outputs)) / 2, -np.inf)

    def errors(self) -> Array:
        """(k, width) the true outputs less the emulated, in units of independent noise."""
        objective = self._emulated
        outputs = objective.outputs(self.u)
        spread = objective.likelihood.fit(outputs, objective.data).spread
        return objective.likelihood.whiten(self.outputs - outputs, spread, objective.data)

    def _quantities(self, u: Array) -> Array:
        return judged_values(self._emulated, self._layout, self._emulated.working(u))

    def _effect_of_moves(self) -> tuple[Effect, float]:
        """That of the moved draws, and the rms change in log volume to allow for.

        The allowance is for a quadratic error that takes the posterior's whole length to grow, in every direction.
        """
        objective, space, u = self._emulated, self._emulated.space, self.u
        outputs, failed = objective.outputs(u), ~np.isfinite(self.outputs).all(axis=1, keepdims=True)
        errors, spread = np.where(failed, 0.0, self.errors()), objective.likelihood.fit(outputs, objective.data).spread
        slopes = jacobian(objective, objective.working(u), outputs)
        slopes = space.apply_root_transpose(objective.likelihood.whiten(slopes, spread, objective.data))
        if not np.isfinite(errors.sum() + slopes.sum()):
            return Effect.unknown(), np.inf
        precision = slopes @ slopes.mT + np.diag(np.where(space.whitened, 1.0, self._flat_curvature))
        curvatures, axes = np.linalg.eigh(precision)
        curvatures = curvatures.clip(1e-14 * curvatures[:, -1:])
        moves = np.vecmat(np.matvec(slopes, errors), axes) / curvatures
        moved = space.nearest_inside(u - np.matvec(axes, moves), objective.data.offset)
        volumes = 2 * np.abs(moves).sum(axis=1) * np.sqrt(curvatures[:, 0])
        # The emulator's error changes little over so short a move.
        cost = objective.cost_of(moved, objective.outputs(moved) + self.outputs - outputs)
        effect = self._effect(moved, np.fmax((objective.cost_of(u, outputs) - cost) / 2, -np.inf))
        worst = np.linalg.norm(np.sqrt(self.shares)[:, None] * errors, 2)
        bound = max(effect.bound, LIMIT * worst / _MOST_ERROR)
        return effect._replace(bound=bound), float(np.sqrt(self.shares @ volumes**2))

    def _effect(self, moved: Array, log_ratios: Array) -> Effect:
        if not np.isfinite(log_ratios.max()):
            return Effect.unknown()
        before, ratios = self.shares, np.exp(log_ratios - log_ratios.max())
        mean_ratio = before @ ratios
        after = before * ratios / mean_ratio

        def averaged(points: Array, shares: Array) -> tuple[Array, Array]:
            """The mean of each quantity and of half its square, in its sds, and each point's influence on those."""
            standard = shortest(self._quantities(points) - self._mean, self._layout.period) / self._sd
            statistics = np.nan_to_num(np.hstack([standard, standard**2 / 2]), posinf=0.0, neginf=0.0)
            return shares @ statistics, shares[:, None] * (statistics - shares @ statistics)

        (old, on_old), (new, on_new) = averaged(self.u, before), averaged(moved, after)
        changes, errors = np.abs(new - old), np.linalg.norm(on_new - on_old, axis=0)
        spread, sizes = float(np.sqrt(before @ (ratios / mean_ratio - 1) ** 2)), np.hypot(changes, errors)
        return Effect(
            float(sizes.max()),
            float(np.sqrt(np.mean(sizes[: len(self._sd)] ** 2))),
            max(float((changes + 2 * errors).max()), LIMIT * spread / float(np.interp(len(moved), *_MOST_SPREAD))),
            spread,
            float(log_ratios.max() + np.log(mean_ratio)),
            float(np.linalg.norm(after - before)),
        )
