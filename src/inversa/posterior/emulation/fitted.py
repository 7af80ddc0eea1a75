"""One frozen emulator of a sounding, and the checks for missing mass, which no test at its own draws would show."""

from functools import cached_property

import numpy as np

from ...arrays import Array
from ...emulator.gaussian_process import GaussianProcess
from ...emulator.selection import Emulator
from ...sampling.sample import Sample
from ...solver.objective import Objective
from .certificate import tail_tilts
from .coordinates import EmulatedModel
from .prior_table import PriorTable
from .reduced import ReducedModel
from .symmetry import symmetric_images
from .training import EmulatorWithFailures, Training

# So many calls go to the most doubtful points before a test, and no round that settles doubts has fewer.
_PROBES = 4
# A test is worth its calls once the rms error to expect at the draws is below this, in noise sds. No draw counts with
# more than the second number.
_READY, _LARGEST_ERROR = 1.2, 3.0
# So many calls go to images of the mode that the linear model puts over so many noise sds from it. A polynomial must
# put them within the third number's share of that, and the true model within the fourth's.
_IMAGE_CALLS, _DISTINCT, _SUSPECT, _SYMMETRIC = 4, 10.0, 0.5, 0.01


class FittedEmulator:
    """An emulator that was fitted to all the calls so far.

    Attributes:
        objective: The sounding's, with the emulator as its model.
        reduced: The emulator along its nonlinear directions.
        process: Its regression, if that is a Gaussian process. Only then does it know where calls are lacking.
    """

    def __init__(self, emulator: Emulator, training: Training, rng: np.random.Generator) -> None:
        self.emulator, self._training, self._rng, self._seen = emulator, training, rng, len(training.known.points)
        own, true = training.coordinates, training.objective
        model = EmulatedModel(own, EmulatorWithFailures(emulator, training.known.points, training.failed))
        self.objective = Objective(true.problem, true.data, model)
        self.objective.errors.update(true.errors)
        self.reduced = ReducedModel(self.objective, own, emulator, training.mode)
        self.process = emulator.regression if isinstance(emulator.regression, GaussianProcess) else None

    @cached_property
    def table(self) -> PriorTable:
        return PriorTable(self.reduced, self._rng)

    def uncertainty(self, z: Array) -> Array:
        """(k,) the relative size of its error."""
        return self.emulator.regression.uncertainty(self._training.coordinates.points(z))

    @property
    def has_skill(self) -> bool:
        """Whether a polynomial foresees the first calls, or an earlier one has shown its skill."""
        return self._training.foreseen or self.emulator.has_skill(self._training.known, self._training.first)

    def shows_skill(self, count: int) -> bool:
        """The same. Where it has none, so many fresh calls from the prior test it for the next round.

        Other calls are no fair test, since they were drawn to where an emulator erred.
        """
        training, true, region = self._training, self._training.objective, self._training.coordinates.region
        training.foreseen = skilled = self.has_skill
        if not skilled:
            training.call(region.mirrored(true.space, region.draw(self._rng, count, (1.0,)), true.data.offset))
            training.foreseen = self.emulator.foresees(*(each[self._seen :] for each in training.known[:3]))
        return skilled

    def covers_prior(self, sample: Sample) -> bool:
        """Whether it leaves no doubt about mass beyond a sample of it, and the calls since its fit bear that out."""
        known = self._training.known
        if not self.process:
            return self._training.foreseen
        points, values = known.points[self._seen :], known.values[self._seen :]
        return self.table.doubt(sample).negligible and not (len(points) and self.emulator.is_surprised(points, values))

    def doubtful_points(self, sample: Sample, most: int) -> Array:
        """u at which calls would best settle what is in doubt, at the draws or beyond. Empty if nothing is."""
        if not self.process:
            return sample.u[:0]
        doubt, u = self.table.doubt(sample), np.vstack([self.table.u, sample.u])
        variances = self.process.reducible_variance(self._points(sample.u)).clip(max=_LARGEST_ERROR**2)
        at_draws = sample.weights * tail_tilts(self.objective, sample) / 2 * variances / _READY**2
        if doubt.negligible and at_draws.sum() <= 1:
            return u[:0]
        return u[self.process.design(self._points(u), np.r_[doubt.weights, at_draws], _PROBES, most)]

    def probe(self, sample: Sample, most: int) -> bool:
        """Call the model at the most doubtful points beyond a sample. Returns whether it bears the emulator out.

        If not, the calls go on to a whole round, or a few that pass by chance would soon follow.
        """
        if not self.process:
            return True
        doubt, call = self.table.doubt(sample), self._training.call
        rows = self.process.design(self._points(self.table.u), doubt.weights, most, most)
        if not (passed := self.table.probe(doubt, rows[:_PROBES], call) and self.covers_prior(sample)):
            call(self.table.u[rows[_PROBES:]])
        return passed

    def finds_symmetry(self) -> bool:
        """Whether the model repeats its prediction at one of the likeliest images of the retrieval's mode."""
        training = self._training
        u = symmetric_images(self.objective, training.mode, self.reduced.importance)[0]
        points = self._points(u)
        linear = np.linalg.norm(points @ self.emulator.origin, axis=1)
        shares = np.linalg.norm(self.emulator.predict(points), axis=1) / linear
        rows = shares.argsort()
        rows = rows[((shares < _SUSPECT) & (linear > _DISTINCT))[rows]][:_IMAGE_CALLS]
        values = training.coordinates.values(training.call(u[rows])[:, : self.objective.likelihood.size])
        return bool((np.linalg.norm(values, axis=1) < _SYMMETRIC * linear[rows]).any())

    def _points(self, u: Array) -> Array:
        return self._training.coordinates.points(self.objective.working(u))
