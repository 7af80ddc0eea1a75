"""Draws along the main mode's curved sheet: a sampler where the sheet is simple, and a check on the other samplers.

A fitted mixture or a set of chains can stop short of a thin tail that curves far away, and show no sign of it. Draws
that the model itself leads onto the sheet reach such a tail as easily as the middle.
"""

from functools import cached_property

import numpy as np

from ..arrays import Array
from .adaptation import Pool, adapt, evened
from .importance import Draws, attempt
from .mixture import Blend, Mixture, even_normals
from .proposals import standard_mixture
from .run import Run
from .sample import Sample, normalised
from .sheet import MEASURED, Sheet, TwistedSheet

_LEAST_SHARE, _SCOUTS, _FEW_MEASURED = 0.2, 256, 10
# A sheet is thin if the data shrink some direction below this share of the prior's sd.
_THIN = 0.15
# The share of a variance that may lie beyond a sample's reach.
_MOST_UNSEEN = 0.2
# A shift of the scouts' mean by fewer sds than this may be chance.
_LEAST_LEAN = 0.15


class Scouts:
    """The sheet of a run's heaviest mode, which bends with the directions of `basis`."""

    def __init__(self, run: Run, basis: Array) -> None:
        self._run, self._peak, self._basis = run, run.search.peaks[0], basis
        self._loose = self._peak.sds >= MEASURED
        self._exists = self._loose.any() and self._peak.sds[0] < _THIN
        #: Whether a Jacobian in the measured directions is cheap.
        self.few_measured = np.count_nonzero(~self._loose) <= _FEW_MEASURED
        # Where the sheet folds over, its other side would go unseen. Then chord steps do not lead home from far.
        self._simple = self._exists and len(run.search.peaks) == 1 and run.search.arrived >= 0.7

    @cached_property
    def sample(self) -> Sample | None:
        """A sample by chord steps, if that passes its checks."""
        if not self._simple:
            return None
        sheet, proposal = Sheet(self._run.ledger, self._peak), self._leaning(self._proposal(0.15))
        self._run.ledger.stage = "sampling along a curved sheet"
        return attempt(self._run, sheet, proposal, _LEAST_SHARE, least=512, alarm=sheet.is_lost).sample

    def sample_twisted(self, basis: Array) -> Sample | None:
        """A sample by true Jacobians, which cost more, from a mixture along `basis` if need be."""
        run = self._run
        if not self._exists:
            return None
        run.ledger.stage = "sampling along a twisted sheet, which may take 100,000 calls"
        sheet = TwistedSheet(run.ledger, self._peak)
        others = [peak for peak in run.search.peaks[1:] if peak.log_mass > self._peak.log_mass - 7]
        if not all(map(sheet.reaches, others)) or sheet.folds(run.spawn()):
            return None
        tried = attempt(run, sheet, self._proposal(0.15), _LEAST_SHARE, first=512, alarm=sheet.is_lost)
        self._draws = tried.draws
        if tried.sample or sheet.is_lost(tried.draws) or tried.draws.ess < 0.03 * len(tried.draws.w):
            return tried.sample
        return adapt(run, sheet, Pool(tried), self._loose_part(basis), tried.proposal)

    def promising(self) -> bool:
        """Whether the sheet is simple, some of its mass lies well off the mode's Gaussian, and the steps follow it."""
        if not self._simple or (draws := self._scouted[0]).ess < 0.4 * _SCOUTS:
            return False
        shifts = np.linalg.norm(self._peak.standardise(draws.u) - draws.w, axis=1)
        return bool(normalised(draws.log_weights) @ (shifts > 4) > 0.001)

    def refute(self, sample: Sample) -> bool:
        """Whether the scouts find much of some coordinate's variance that the sample lacks.

        That is, well beyond its farthest point, or in all by more than their own error.
        """
        if not self._exists:
            return False
        draws, mean = self._draws, sample.average(sample.u)
        masses = np.exp(draws.log_weights - sample.log_mass) / len(draws.w)
        offsets, own = draws.u - mean, sample.u - mean
        beyond = (offsets > 1.3 * own.max(axis=0)) | (offsets < 1.3 * own.min(axis=0))
        parts = masses[:, None] * offsets**2 / sample.average(own**2)
        excess = parts.sum(axis=0) - 3 * np.sqrt((parts**2).sum(axis=0)) - 1
        return bool((np.maximum((beyond * parts).sum(axis=0), excess) > _MOST_UNSEEN).any())

    @cached_property
    def _scouted(self) -> tuple[Draws, bool]:
        """Scouts by chord steps, and whether those lost the sheet."""
        sheet = Sheet(self._run.ledger, self._peak)
        draws = self._send(sheet)
        return draws, sheet.is_lost(draws)

    @cached_property
    def _draws(self) -> Draws:
        """The best scouts that can be had at a modest cost."""
        if self._scouted[1] and self.few_measured:
            return self._send(TwistedSheet(self._run.ledger, self._peak))
        return self._scouted[0]

    def _send(self, sheet: Sheet) -> Draws:
        self._run.ledger.stage = "checking the tails"
        proposal = self._proposal(0.5)
        return Draws.at(proposal.draw(*next(even_normals(self._run.spawn(), sheet.size, _SCOUTS))), sheet, proposal)

    def _leaning(self, proposal: Blend) -> Blend:
        """The proposal with a tail to the side where the scouts found more mass, and where the sheet may be thicker."""
        draws, bends = self._scouted[0], self._bends
        lean = bends @ (evened(draws.log_weights, 4) @ draws.w @ bends)
        if not (length := np.linalg.norm(lean)) > _LEAST_LEAN:
            return proposal
        basis = np.c_[lean / length, np.eye(len(lean))[:, ~self._loose]]
        rank = basis.shape[1]
        means = np.tile(min(3 * length, 1.5) * np.eye(1, rank), (2, 1))
        widths = 1 + np.array([np.ones(rank), np.r_[1, np.full(rank - 1, 3)]]) / np.sqrt(rank)
        tail = Mixture(basis, np.array([0.7, 0.3]), means, widths[..., None] * np.eye(rank))
        return Blend([*(0.6 * share for share in proposal.shares), 0.4], [*proposal.mixtures, tail])

    @cached_property
    def _bends(self) -> Array:
        """The loose directions that the sheet bends with most."""
        return self._loose_part(self._basis[:, :8])

    def _loose_part(self, basis: Array) -> Array:
        """Orthonormal columns for the loose directions that make up much of `basis`."""
        directions, lengths, _ = np.linalg.svd(basis * self._loose[:, None], full_matrices=False)
        return directions[:, lengths >= min(0.3, lengths[0])]

    def _proposal(self, wide_share: float) -> Blend:
        """The mode's Gaussian, with a share of the draws wider in the loose directions that the sheet bends with.

        Others are wider in all that the data touch, where the sheet's thickness and the weights vary most.
        """
        touched = np.eye(len(self._loose))[:, self._peak.sds < 0.99]
        mixtures = [
            standard_mixture(touched),
            standard_mixture(touched, widened=True),
            standard_mixture(self._bends, widened=True),
        ]
        return Blend([0.75 - wide_share, 0.25, wide_share], mixtures)
