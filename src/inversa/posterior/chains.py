"""The last rung: many Markov chains that share what they learn of the posterior's shape.

A move picks the part of a mixture that a chain is in, and takes a Crank-Nicolson step within that part. That leaves
the mixture unchanged, so only the posterior's departure from the mixture limits the step, whatever the dimension.
Some moves draw afresh from the whole mixture, and so cross between modes.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from .adaptation import fit_to_outskirts
from .frames import Frame
from .mixture import Mixture, fit_mixture, log_sum, resample
from .proposals import standard_mixture
from .run import Run
from .sample import Sample

CHAINS = 128
# With this many effective draws in each, the chains have forgotten where they began.
_LEAST_ESS_PER_CHAIN = 8
_FIRST_STEPS, _GROWTH, _STAGES_KEPT = 16, 1.4, 3


class Chains:
    """The present state of each chain."""

    def __init__(self, frame: Frame, rng: np.random.Generator, w: Array, log_target: Array) -> None:
        self.frame, self.rng, self.w, self.log_target = frame, rng, w, log_target

    def move(self, mixture: Mixture, step: float, jumps: float) -> float:
        """One move of every chain, a share `jumps` of them afresh. Returns the share of the others accepted."""
        rng, count = self.rng, len(self.w)
        logs = mixture.log_parts(self.w)
        jumping = rng.random(count) < jumps
        parts = np.where(jumping, mixture.parts(rng.random(count)), (logs + rng.gumbel(size=logs.shape)).argmax(axis=0))
        # Steps of varied length reach into the narrow places as well as the wide ones.
        steps = np.where(jumping, 1.0, np.minimum(step * rng.lognormal(0, 0.6, count), 1))[:, None]
        normals = np.sqrt(1 - steps**2) * mixture.standardise(self.w, parts) + steps * rng.standard_normal(self.w.shape)
        w = mixture.place(normals, parts)
        _, log_target = self.frame.evaluate(w)
        gain = log_target - mixture.log_density(w) - self.log_target + log_sum(logs)
        accepted = gain > -rng.exponential(size=count)
        self.w = np.where(accepted[:, None], w, self.w)
        self.log_target = np.where(accepted, log_target, self.log_target)
        return float(accepted[~jumping].mean())


def run_chains(run: Run, frame: Frame, w: Array, log_target: Array, weights: Array, basis: Array) -> Sample:
    """Start chains at weighted points, and run them in ever longer stages until they agree.

    The sample is the last few stages. After each, both halves of the chains get a new mixture along `basis`, fitted
    to the other half. One fitted to a chain's own past would drive it out of the tails, and narrow the sample.
    """
    rng = run.spawn()
    starts = rng.permutation(resample(rng, weights, CHAINS))
    halves = [Chains(frame, rng, w[half], log_target[half]) for half in np.split(starts, 2)]
    mixtures = [fit_mixture(rng, w, weights, basis)] * 2
    steps, length = [0.5, 0.2], _FIRST_STEPS
    stages: list[tuple[Array, Array, Array]] = []
    while True:
        stages = [*stages[1 - _STAGES_KEPT :], _stage(halves, mixtures, steps, length, max(24, run.ess // CHAINS))]
        w, log_target, weights = map(np.concatenate, zip(*stages, strict=True))
        weights, chain = weights / weights.sum(), np.arange(len(w)) % CHAINS
        sample = Sample("Markov chains", frame.place(w), weights, 0.0, groups=chain)
        sample = replace(sample, ess=_effective_draws(sample, np.hstack([sample.u, w, log_target[:, None]])))
        mixed = length > _FIRST_STEPS * _GROWTH**_STAGES_KEPT and sample.ess >= _LEAST_ESS_PER_CHAIN * CHAINS
        if run.offer(sample, sound=mixed) <= 1:
            return with_mass(sample, frame, rng, mixtures[0], log_target - mixtures[0].log_density(w))
        second = chain >= CHAINS // 2
        mixtures = [fit_to_outskirts(rng, w[rows], np.log(weights[rows]), basis) for rows in (second, ~second)]
        length = int(length * _GROWTH)


def _stage(
    halves: list[Chains], mixtures: list[Mixture], steps: list[float], length: int, kept: int
) -> tuple[Array, Array, Array]:
    """Move `length` times, tuning `steps` in place. Returns evenly spaced states, their log densities and weights."""
    states, spacing = [], max(length // kept, 1)
    plain = standard_mixture(mixtures[0].basis)
    for number in range(1, length + 1):
        # A fit to chains that have not spread yet may be too narrow, so some moves use the mode's Gaussian.
        kind = int(number % 8 == 0)
        for chains, mixture in zip(halves, mixtures, strict=True):
            accepted = chains.move(plain, steps[1], jumps=0.0) if kind else chains.move(mixture, steps[0], jumps=0.25)
            steps[kind] = min(steps[kind] * np.exp((accepted - 0.3) * 5 / length), 2.0)
            if number % spacing == 0:
                states.append((chains.w, chains.log_target))
    w, log_target = map(np.concatenate, zip(*states, strict=True))
    return w, log_target, np.full(len(w), float(spacing))


def _effective_draws(sample: Sample, values: Array) -> float:
    """The fewest independent draws that would make the chains' means of any column agree as well as they do.

    Distances from the mean count as columns too, because a chain that is stuck in a tail shows most in those.
    """
    values = np.hstack([values, np.abs(sample.standard(values))])
    return min(float(sample.error(sample.influence(sample.standard(values))).max() ** -2), len(values))


def with_mass(sample: Sample, frame: Frame, rng: np.random.Generator, mixture: Mixture, held: Array) -> Sample:
    """Add the posterior's mass, by bridge sampling. `held` is log(target / mixture) at the sample's points."""
    count = 16 * CHAINS
    w = mixture.place(rng.standard_normal((count, frame.size)), mixture.parts(rng.random(count)))
    fresh = np.fmax(frame.evaluate(w)[1] - mixture.log_density(w), -np.inf)
    log_mass = float(np.median(held))
    for _ in range(50):
        outward, inward = np.exp(-np.logaddexp(0, log_mass - fresh)), np.exp(-np.logaddexp(0, held - log_mass))[:, None]
        log_mass += np.log(max(outward.mean(), 1e-300) / sample.average(inward)[0])
    inward_error = sample.error(sample.influence(inward)) / sample.average(inward)
    error = np.hypot(outward.std() / max(outward.mean(), 1e-300) / np.sqrt(count), inward_error[0])
    return replace(sample, log_mass=float(log_mass), log_mass_error=float(error))
