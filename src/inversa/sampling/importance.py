"""Importance weights: of draws from one proposal, and of those from several."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .mixture import Proposal
from .sample import log_sum, normalised

# Weights that are this far below the largest, in their log, underflow.
_UNDERFLOW = 600


class Draws(NamedTuple):
    """Independent draws from a proposal, which a transport map has taken to points of the target.

    Attributes:
        w: (k, size) the draws.
        log_proposal: Their log density.
        points: (k, size) where the map took them.
        log_density: The target's at those points. It is −∞ or NaN where there is no mass.
        log_volume: The log determinant of the map.
        unconverged: Where an iterative map did not converge. Such a draw is valid, but it is likely to miss the mass.
    """

    w: Array
    log_proposal: Array
    points: Array
    log_density: Array
    log_volume: Array
    unconverged: Array

    @property
    def log_weights(self) -> Array:
        return np.fmax(self.log_density + self.log_volume - self.log_proposal, -np.inf)

    @property
    def has_weight(self) -> Array:
        """Which draws have a weight."""
        return self.log_weights > self.log_weights.max() - _UNDERFLOW

    @property
    def ess(self) -> float:
        """Kish's effective number of draws."""
        return float(1 / (normalised(self.log_weights) ** 2).sum()) if self.has_weight.any() else 0.0

    def joined(self, more: "Draws") -> "Draws":
        """These draws followed by others."""
        return Draws(*map(np.concatenate, zip(self, more, strict=True)))

    def log_mass(self) -> tuple[float, float]:
        """The log of the target's integral, and its standard error."""
        weights, count = normalised(self.log_weights), len(self.w)
        value = self.log_weights.max() - np.log(weights.max() * count)
        return float(value), float(np.sqrt(max(weights @ weights - 1 / count, 0.0)))


class PooledDraws:
    """Draws from several proposals with deterministic-mixture weights: as if all came from the mixture of those."""

    def __init__(self) -> None:
        self._proposals: list[tuple[Proposal, float]] = []

    def add(self, proposal: Proposal, draws: Draws) -> None:
        """Add all the draws that were made from a proposal. At least one has a weight."""
        log_count, new = np.log(len(draws.w)), Draws(*(field[draws.log_weights > -np.inf] for field in draws))
        totals = [log_count + new.log_proposal, *(log + each.log_density(new.w) for each, log in self._proposals)]
        new = new._replace(log_proposal=log_sum(np.array(totals)))
        if self._proposals:
            total = np.logaddexp(self.draws.log_proposal, log_count + proposal.log_density(self.draws.w))
            new = self.draws._replace(log_proposal=total).joined(new)
        self.draws: Draws = new
        self._proposals.append((proposal, log_count))


def pareto_k(weights: Array) -> float:
    """The shape of the weights' upper tail. They have a variance below 0.5, and a mean below 1."""
    from arviz_stats.base import array_stats

    return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
