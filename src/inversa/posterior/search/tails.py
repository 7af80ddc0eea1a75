"""The check of a sample's tails, which does not depend on its sampler.

Even weights show that a proposal fits where it has draws, and chains that agree show no more. So every sample is held
against the profiles of the cost and against the modes, which were found without it.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ...sampling.sample import Sample
from .. import thresholds
from ..laplace import Gaussians
from ..target import Target
from .profiles import CostProfile, far_fits, follow_profiles


class Unseen(NamedTuple):
    """The most that a sample has missed in one place: of the mass, of any score's variance, and of each unknown's."""

    mass: float
    score_variance: float
    variances: Array


class Tails:
    """The profiles of v @ direction to both sides of the heaviest modes.

    Attributes:
        gaussians: One for each step along them.
        in_funnel: (size,) which coordinates get much of their variance from a light stretch where they are wide.
        other_basins: Points that may lie in other basins: far fits, and where the cost fell again along a profile.
    """

    def __init__(self, target: Target, modes: Gaussians, directions: Array) -> None:
        self._target = target
        self.gaussians, self.other_basins = Gaussians.none(target.size), np.empty((0, target.size))
        self.in_funnel = np.zeros(target.size, bool)
        # Each profile with its masses as shares of the posterior, and its own estimate of the log of the whole mass.
        self._profiles: list[tuple[CostProfile, float]] = []
        heaviest = [modes.take([i]) for i in range(min(len(modes.costs), thresholds.PROFILED_MODES))]
        for i, mode in enumerate(heaviest if len(directions) else ()):
            if modes.masses[i] > thresholds.PROFILED_SHARE:
                self._add(mode, modes.masses[i], follow_profiles(target, mode, np.r_[directions, -directions]))
        # The modes, followed by the far fits of the coordinates whose profiles stopped short of two prior sds.
        self._regions, self._mode_count = modes, len(modes.costs)
        if len(directions) == target.size:
            reached = np.vstack([modes.centres[0], self.gaussians.centres]).max(axis=0) > 2
            held = target.scores.normal & ~reached
            far = reduce(Gaussians.joined, (far_fits(target, mode, held) for mode in heaviest))
            far = far.take(far.log_masses > modes.log_masses[0] + 2 * np.log(thresholds.NEGLIGIBLE_SHARE))
            self._regions, self.gaussians = modes.joined(far), self.gaussians.joined(far)
            self.other_basins = np.vstack([far.centres, self.other_basins])

    def unseen(self, sample: Sample) -> Unseen:
        """What a sample lacks of the profiles, and of the modes and far fits in which it has no point at all."""
        target, modes = self._target, self._regions
        missed: list[tuple[Array, Array]] = []
        if len(sample.u) and (self._profiles or len(modes.costs) > 1):
            v = target.scores.to_v(sample.u)
            empty = modes.distances(v[:: len(v) // 4096 + 1 | 1]).min(axis=1) > 2 * target.size + 20
            # The few draws that a light far fit gets cannot measure the tail that it stands for.
            empty[self._mode_count :] |= modes.masses[self._mode_count :] < thresholds.NOTABLE_SHARE
            missed += zip(modes.centres[empty, None], modes.masses[empty, None], strict=True)
            missed += filter(None, (_missed_part(sample, v, *each) for each in self._profiles))
        if not missed:
            return Unseen(0.0, 0.0, np.zeros(target.objective.problem.unknowns.size))

        # What each missed part would add to the variance of each normal score, and then of each unknown.
        points, masses = map(np.concatenate, zip(*missed, strict=True))
        own, theirs = (np.hstack([each, target.state(each)]) for each in (v, points))
        mean, firsts = sample.average(own), np.cumsum([0, *(len(each) for each, _ in missed[:-1])])
        added = np.add.reduceat(masses[:, None] * (theirs - mean) ** 2, firsts).max(axis=0)
        shares = np.where(added > 0, added / sample.average((own - mean) ** 2), 0.0)
        return Unseen(np.add.reduceat(masses, firsts).max(), shares[: target.size].max(), shares[target.size :])

    def _add(self, mode: Gaussians, share: float, sides: list[CostProfile | None]) -> None:
        """Keep the profiles from one mode. Those to one side are followed by those to the other."""
        masses = np.array([0.5 if side is None else side.masses.sum() for side in sides])
        totals = (masses + np.roll(masses, len(sides) // 2) + 1e-300) / share
        log_mass = mode.log_masses[0] + self._target.size * np.log(2 * np.pi) / 2
        for side, total in zip(sides, totals, strict=True):
            if side is not None and len(side.v):
                self._profiles.append((side._replace(masses=side.masses / total), log_mass + np.log(total)))
                self.gaussians = self.gaussians.joined(side.gaussians)
                self.in_funnel |= _in_funnel(mode, side.gaussians, side.masses / total)
                falling = np.diff(side.gaussians.costs, prepend=mode.costs) < -1
                self.other_basins = np.vstack([self.other_basins, side.gaussians.centres[falling]])


def _in_funnel(mode: Gaussians, steps: Gaussians, masses: Array) -> Array:
    """Which coordinates are far wider at some steps of a profile than in the whole, and owe much variance to those."""
    masses, within = masses.reshape(len(steps.costs), -1).sum(axis=1), (steps.roots**2).sum(axis=1)
    variances = (mode.roots[0] ** 2).sum(axis=0) + masses @ (within + (steps.centres - mode.centres) ** 2)
    wide = within * (within > thresholds.FUNNEL_VARIANCE * variances)
    return masses @ wide > thresholds.MOST_UNSEEN_VARIANCE * variances


def _missed_part(sample: Sample, v: Array, profile: CostProfile, log_total: float) -> tuple[Array, Array] | None:
    """The points and masses of a profile's tail, from where the sample has far too little mass beyond."""
    # A profile that has missed much of the mass has overrated the shares of the rest.
    masses = profile.masses * np.exp(np.fmin(log_total - sample.log_mass, 0))
    passed = np.searchsorted(np.maximum.accumulate(profile.v @ profile.direction), v @ profile.direction)

    def beyond(values: Array) -> Array:
        return np.bincount(passed, values, len(masses) + 1)[:0:-1].cumsum()[::-1]

    found, squares = beyond(sample.weights), beyond(sample.weights**2) / (sample.weights @ sample.weights)
    # Where the sample has many even weights, it knows the mass better than Laplace's method does.
    measured = sample.ess * found**2 > thresholds.TAIL_ESS * squares
    short = ~measured & (found < thresholds.TAIL_SHARE * (masses[::-1].cumsum()[::-1] - masses / 2))
    return (profile.v[short.argmax() :], masses[short.argmax() :]) if short.any() else None
