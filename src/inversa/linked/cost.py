"""The cost of a whole batch as a function of its coupled unknowns, and which soundings have a part in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.linalg

from ..arrays import Array, rows_at, some
from ..solver.status import Status
from .arrowhead import Arrowhead
from .prior import CoupledPrior
from .reduction import EVALUATED, ReductionRequest, Sums, Terms

# In the test for outliers, the priors of coupled unknowns count as this many times wider, since they may be wrong.
_WIDENING = 10.0
# A sounding is dropped if it fails again after a move of under so many sds, or at so many trials in all.
_SHORT, _MOST_FAILURES = 0.1, 30


class SoundingPasses(Protocol):
    """The soundings of a batch, wherever they are kept and worked on."""

    count: int

    def reduce(self, request: Callable[[Array], ReductionRequest]) -> tuple[Terms, Sums]:
        """One pass: `reduction.reduce` for each run of soundings, put together."""

    def roughness(self) -> float:
        """The rms scatter of the model's outputs, in units of the noise, as far as the passes have shown it."""


@dataclass
class Iterate:
    """The coupled unknowns u, with the whole cost linearised there.

    Attributes:
        used: Which soundings are in it.
        gradient: Of J / 2.
        prior_cost: The coupled unknowns' own part of J.
        information: (c + s,) the soundings' whole information on each coupled unknown, if the others were known.
        verified: Whether all their Jacobians were checked.
    """

    u: Array
    terms: Terms
    sums: Sums
    used: Array
    gradient: Array
    prior_cost: float
    information: Array
    precision: Arrowhead
    verified: bool

    @property
    def cost(self) -> float:
        return self.prior_cost + float(self.terms.cost[self.used].sum())


class JointCost:
    """Each evaluation is one pass over the soundings.

    Attributes:
        left_out: The soundings that are evaluated, but not counted.
        shared_precision: The precision with which the shared unknowns are known, for the test for outliers.
    """

    def __init__(self, prior: CoupledPrior, soundings: SoundingPasses) -> None:
        self._prior, self._soundings = prior, soundings
        self.left_out, self.shared_precision = np.zeros(soundings.count, bool), np.zeros((0, 0))
        # The status of each sounding that was dropped for good, or 0, and how often each has failed.
        self._dropped, self._failures = np.zeros((2, soundings.count), np.int8)

    def at(self, u: Array, local: Array | None) -> Iterate:
        """The first iterate. Without `local`, each sounding's own unknowns begin at its start."""
        count, resumed = self._soundings.count, local is not None
        self.shared_precision = self._prior.precision(u).corner / _WIDENING**2
        if local is None:
            local = np.broadcast_to(np.nan, (count, self._prior.partition.local.size))
        return self._evaluate(u, local.__getitem__, np.full(count, not resumed), reported=False, verify=resumed)

    def after(
        self,
        point: Iterate,
        move: Array,
        *,
        restart: Array | bool = False,
        reported: bool = False,
        verify: bool = False,
    ) -> Iterate:
        """The iterate after a move, which is kept within the bounds. The options are as in a `ReductionRequest`.

        Soundings that had no value, and those to `restart`, begin anew.
        """
        u, status = self._prior.nearest_inside(point.u + move), point.terms.status
        solved = (status == Status.CONVERGED) | (status == Status.NO_DATA)
        move, anew = u - point.u, ~(solved | EVALUATED[status]) | restart

        def local(rows: Array) -> Array:
            return np.where(anew[rows, None], np.nan, self.local_after(point, move, rows))

        after = self._evaluate(u, local, anew | ~solved, reported=reported, verify=verify)
        if after.precision.resembles(point.precision):
            # A linear model needs no second factorisation.
            after.precision = point.precision
        return after

    def local_after(self, point: Iterate, move: Array, rows: Array) -> Array:
        """The local unknowns of some soundings, as they follow a move of the coupled ones."""
        local, response = rows_at(point.terms.local, rows), rows_at(point.terms.response, rows)
        return local + np.einsum("klo,ko->kl", response, self._prior.of_soundings(move, rows))

    def _evaluate(
        self, u: Array, local: Callable[[Array], Array], unsettled: Array, *, reported: bool, verify: bool
    ) -> Iterate:
        prior, chain, c = self._prior, self._prior.chain, self._prior.partition.linked.size
        counted, span = ~self.left_out & (self._dropped == 0), chain.span_precision if chain else np.zeros((0, 0))
        outlier_prior = scipy.linalg.block_diag(span / _WIDENING**2, self.shared_precision)

        def request(rows: Array) -> ReductionRequest:
            own = local(rows), prior.of_soundings(u, rows), unsettled[rows], counted[rows]
            return ReductionRequest(*own, outlier_prior, reported, verify)

        terms, sums = self._soundings.reduce(request)
        # Only some passes check the Jacobians, so the next would not find these again.
        faulty = (terms.status == Status.WRONG_JACOBIAN) | (terms.status == Status.IMPRECISE)
        self._dropped[faulty] = terms.status[faulty]

        prior_cost, gradient = prior.cost(u)
        linked, shared = prior.split(gradient)
        shared += sums.gradient
        rows = terms.information[:0]
        if chain:
            terms.gradient[~counted], terms.information[~counted] = 0.0, 0.0
            linked += chain.total(terms.gradient)
            rows = chain.total(terms.information)
        precision = prior.precision(u, reported=reported).plus_rows(rows, sums.information)
        information, used = np.r_[np.einsum("kii->i", rows[..., :c]), sums.gross], counted & EVALUATED[terms.status]
        terms = terms._replace(information=np.empty(0))
        return Iterate(u, terms, sums, used, gradient, prior_cost, information, precision, verify)

    def drop_blocking(self, point: Iterate, trial: Iterate) -> bool:
        """Drop the soundings whose model keeps failing at trial steps. Returns whether there are any."""
        if not (failed := np.flatnonzero(point.used & ~trial.used)).size:
            return False
        # If most fail, the fault is not theirs.
        self._failures[failed] += 2 * len(failed) < np.count_nonzero(point.used)
        moves = self._prior.of_soundings(np.abs(trial.u - point.u) * np.sqrt(point.precision.diagonal), failed)
        blocking = self._failures[failed] >= np.where(moves.max(axis=1) < _SHORT, 2, _MOST_FAILURES)
        self._dropped[failed[blocking]] = trial.terms.status[failed[blocking]]
        return some(self._dropped[failed] > 0)

    def statuses(self, point: Iterate) -> Array:
        """How each sounding ends, if this is the last iterate."""
        statuses = np.where(self._dropped > 0, self._dropped, point.terms.status)
        statuses[self.left_out & (statuses == Status.CONVERGED)] = Status.OUTLIER
        return statuses
