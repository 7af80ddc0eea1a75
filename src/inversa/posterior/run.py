"""What the samplers of one run share: the modes, the budget, the random numbers and the goal."""

import numpy as np

from ..local.solver import Solution
from .checks import Checker
from .frames import Frame
from .ledger import Ledger
from .sample import Sample, no_sample
from .search import Search

# Sampling goes on past the effective draws asked for, to this multiple, while the verdict or an sd is in doubt.
_OVERTIME, _DECISIVE_ESS = 2, 1000


class Run:
    """One call of `infer`.

    Attributes:
        ess: The effective draws asked for.
        quick: Whether fewer will do once the Gaussian answer is shown to be adequate.
        best: The best sample offered so far, which is the result if the run is cut short.
        failed_share: The share of the Gaussians at the modes in which the model fails.
    """

    def __init__(self, ledger: Ledger, first: Solution, checker: Checker, *, ess: int, seed: int, quick: bool) -> None:
        self.ledger, self.ess, self.quick, self._checker = ledger, ess, quick, checker
        self._seeds = np.random.SeedSequence(seed)
        self.search = Search(ledger, self.spawn(), first)
        self.best, self._best_is_sound = no_sample(ledger.objective.space.size), False
        self.failed_share = 0.0

    def spawn(self) -> np.random.Generator:
        """A stream of random numbers for one step, so that its length does not change those of the later steps."""
        return np.random.default_rng(self._seeds.spawn(1)[0])

    def frame(self) -> Frame:
        """The coordinates of the heaviest mode."""
        return Frame(self.ledger, self.search.peaks[0])

    def offer(self, sample: Sample, *, sound: bool) -> float:
        """Keep a sample, which is `sound` if it passes its sampler's own checks.

        Returns:
            How many times as large it should be. At 1 or below, the run is content.
        """
        if sound or self._best_is_sound or sample.ess > self.best.ess:
            self.best, self._best_is_sound = sample, sound
        if not sound:
            return 2.0
        if self.quick and self._checker.check(sample).ok:
            return 1.0
        if sample.ess < self.ess:
            return self.ess / sample.ess
        if sample.ess > max(_OVERTIME * self.ess, _DECISIVE_ESS) or self.ledger.remaining < self.ledger.calls:
            return 1.0
        checks = self._checker.check(sample)
        return 1.4 if self._checker.open_blocks(checks) or checks.sd_error.max() > 1.5 / np.sqrt(self.ess) else 1.0
