"""The one rule by which a sample is accepted, whichever sampler drew it."""

import numpy as np

from ..arrays import Array
from ..sampling.sample import Sample, no_sample, pooled
from . import thresholds
from .checks import Checker
from .search.exploration import Exploration


class Acceptance:
    """Reviews the samples of one run.

    A sample is accepted if it passes its sampler's own diagnostics, reaches the tails and the modes that the
    exploration found without it, and has the effective draws asked for.

    Attributes:
        ess: The effective draws asked for.
        quick: Whether fewer will do once the Gaussian answer is shown to be adequate.
        best: The best sample so far, which is the result if the run is cut short.
    """

    def __init__(
        self,
        exploration: Exploration,
        checker: Checker,
        *,
        ess: int,
        quick: bool,
        max_calls: float,
        stored: Sample | None,
    ) -> None:
        self._exploration, self._checker, self._max_calls, self._stored = exploration, checker, max_calls, stored
        self.ess, self.quick = ess, quick
        self.best, self._best_is_sound = no_sample(exploration.target.size), False

    def reaches_tails(self, sample: Sample, *, faint: bool = False) -> bool:
        """Whether the sample reaches every tail that holds mass, and with `faint` every one that holds variance."""
        unseen = self._exploration.tails.unseen(sample)
        if unseen.mass > max(thresholds.MOST_UNSEEN_MASS, thresholds.RARE_MASS / sample.ess):
            return False
        most = max(thresholds.MOST_UNSEEN_VARIANCE, thresholds.RARE_VARIANCE / sample.ess)
        return not faint or unseen.score_variance < most

    def with_stored(self, sample: Sample) -> Sample:
        """An importance sample joined by that of an earlier run, if the two agree and that one reaches the tails."""
        stored = self._stored
        if stored is None or stored.groups is not None or stored.ess < thresholds.EFFECTIVE_SHARES[-1] * len(stored.u):
            return sample
        error = np.hypot(stored.log_mass_error, sample.log_mass_error)
        agree = abs(stored.log_mass - sample.log_mass) < 4 * error + 0.01
        return pooled([sample, stored]) if agree and self.reaches_tails(stored, faint=True) else sample

    def review(self, sample: Sample, *, sound: bool) -> float:
        """Keep a sample if it is the best so far. It is `sound` if it passed its sampler's checks.

        Returns:
            How many times as large it should be. At 1 or below it is accepted.
        """
        if sound or self._best_is_sound or sample.ess > self.best.ess:
            self.best, self._best_is_sound = sample, sound
        if not sound:
            return 2.0
        if self.quick and self._checker.check(sample).ok:
            return 1.0
        if sample.ess < self.ess:
            return self.ess / sample.ess
        most = thresholds.MOST_GROWTH * max(self.ess, thresholds.DECISIVE_ESS)
        if thresholds.GROWTH * sample.ess > most or not self.can_go_on():
            return 1.0
        checks = self._checker.check(sample)
        limit = min(thresholds.IMPRECISE_SD / np.sqrt(self.ess), thresholds.FLAGGED_SD_ERROR[1])
        imprecise = np.nan_to_num(checks.sd_error).max() > limit
        return thresholds.GROWTH if imprecise or self._checker.is_undecided(checks) else 1.0

    def can_go_on(self) -> bool:
        """Whether the budget has room for more than was asked for."""
        return 2 * self._exploration.target.objective.calls < self._max_calls

    def unseen_sd(self, sample: Sample) -> Array:
        """By what share each unknown's sd would grow with the tails that the sample lacks."""
        return np.sqrt(1 + self._exploration.tails.unseen(sample).variances) - 1
