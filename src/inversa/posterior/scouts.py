"""Draws along the main mode's curved sheet: a sampler where the sheet is simple, and a check on the other samplers.

A fitted mixture or a set of chains can stop short of a thin tail that curves far away, and show no sign of it. Draws
that the model itself leads onto the sheet reach such a tail as easily as the middle.
"""

from functools import cached_property

import numpy as np

from ..arrays import Array
from .adaptation import Pool, adapt
from .importance import Attempt, Draws, attempt
from .mixture import Blend, Mixture, even_normals
from .proposals import standard_mixture
from .run import Run
from .sample import Sample
from .sheet import MEASURED, Sheet

_LEAST_SHARE, _SCOUTS = 0.3, 256
# The share of a variance that may lie beyond a sample's reach.
_MOST_UNSEEN = 0.2


class Scouts:
    """The sheet of a run's heaviest mode, which bends with the directions of `basis`."""

    def __init__(self, run: Run, basis: Array) -> None:
        self._run, self._peak, self._basis = run, run.search.peaks[0], basis
        self._loose = self._peak.sds >= MEASURED
        self._exists = self._loose.any() and not self._loose.all()
        # Where the sheet folds over, its other side would go unseen. Then chord steps do not lead home from far.
        self._simple = self._exists and len(run.search.peaks) == 1 and run.search.arrived >= 0.7 * run.search.probes

    def sample(self) -> Sample | None:
        """A sample from the sheet alone, if that passes its checks."""
        return self._attempt[1].sample if self._simple else None

    def sample_adaptively(self, basis: Array) -> Sample | None:
        """The same with a mixture fitted in the sheet's coordinates, unless the steps lose the sheet."""
        if not self._simple:
            return None
        sheet, tried = self._attempt
        self._run.ledger.stage = "fitting a mixture along a curved sheet"
        return None if sheet.is_lost(tried.draws) else adapt(self._run, sheet, Pool(tried), basis, tried.proposal)

    def outdo(self, draws: Draws) -> bool:
        """Whether the sheet is simple, and following it evens the weights far more than those of other draws."""
        share = draws.ess / max(np.isfinite(draws.log_target).sum(), 1)
        return self._simple and share < 0.5 and self._draws.ess / _SCOUTS > max(1.5 * share, 0.4)

    def refute(self, sample: Sample) -> bool:
        """Whether the scouts find much of some coordinate's variance well beyond the sample's farthest point."""
        if not self._exists:
            return False
        draws, mean = self._draws, sample.average(sample.u)
        masses = np.exp(draws.log_weights - sample.log_mass) / len(draws.w)
        offsets, own = draws.u - mean, sample.u - mean
        beyond = (offsets > 1.3 * own.max(axis=0)) | (offsets < 1.3 * own.min(axis=0))
        return bool((masses @ (beyond * offsets**2) > _MOST_UNSEEN * sample.average(own**2)).any())

    @cached_property
    def _attempt(self) -> tuple[Sheet, Attempt]:
        self._run.ledger.stage = "sampling along a curved sheet"
        sheet = Sheet(self._run.ledger, self._peak)
        return sheet, attempt(self._run, sheet, self._proposal(0.15), _LEAST_SHARE, least=512, alarm=sheet.is_lost)

    @cached_property
    def _draws(self) -> Draws:
        self._run.ledger.stage = "checking the tails"
        sheet, proposal = Sheet(self._run.ledger, self._peak), self._proposal(0.5)
        return Draws.at(proposal.draw(*next(even_normals(self._run.spawn(), sheet.size, _SCOUTS))), sheet, proposal)

    def _proposal(self, wide_share: float) -> Blend:
        """The mode's Gaussian, with a share of the draws wider in the loose directions that the sheet bends with."""
        directions, lengths, _ = np.linalg.svd(self._basis[:, :8] * self._loose[:, None], full_matrices=False)
        along = directions[:, lengths >= min(0.3, lengths[0])]
        rank = along.shape[1]
        wide = Mixture(along, np.ones(1), np.zeros((1, rank)), (1 + rank**-0.5) * np.eye(rank)[None])
        return Blend([1 - wide_share, wide_share], [standard_mixture(np.eye(len(along))), wide])
