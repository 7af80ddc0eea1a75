"""Samples the posterior by Markov chains, until they agree and the sample is accepted."""

from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..display import counted
from ..sampling.bridge import bridge_log_mass
from ..sampling.fitting import fit_mixture
from ..sampling.mcmc import Chains, Kernel, State, diagnose
from ..sampling.metropolis import CrankNicolson, Independence
from ..sampling.mixture import Mixture, Proposal, sobol_normals
from ..sampling.nuts import NoUTurn
from ..sampling.sample import Sample, clipped, resample
from . import thresholds
from .adaptive import failed_share
from .maps import AffineMap, BoundedMap
from .proposals import first_proposal, fitted_directions, modes_mixture
from .run import SamplingRun
from .surrogate import GuidedNoUTurn

_NAMES = {"auto": "Markov chain Monte Carlo", "mcmc": "adaptive Metropolis", "nuts": "NUTS"}
# The moves of the first stage, and the draws that estimate the evidence.
_FIRST_MOVES, _BRIDGE_DRAWS = 18, 1024


def sample_by_chains(run: SamplingRun, method: str) -> Sample:
    """With `"mcmc"` the moves need no gradient, with `"nuts"` they follow the true one, and `"auto"` uses the best."""
    return _Sampler(run, method).finish()


def try_chains(run: SamplingRun) -> Sample | None:
    """The same for `"auto"`, but None if the chains mix slowly in their first stages, or if their sample is refused."""
    sampler = _Sampler(run, "auto")
    sampler.stage(_FIRST_MOVES // 2)
    if sampler.chains.best_jump < thresholds.LEAST_JUMP:
        return None
    sample = sampler.finish()
    return None if sample.doubts else sample


class _Sampler:
    """Chains in the coordinates of the heaviest mode's Gaussian, which have made their first stage."""

    def __init__(self, run: SamplingRun, method: str) -> None:
        exploration, target = run.exploration, run.exploration.target
        run.announce(f"running {_NAMES[method]}")
        self._run, self._method, self._rng = run, method, run.rng()
        self._map = AffineMap(target, exploration.modes.centres[0], exploration.modes.roots[0])
        self._count = thresholds.AUTO_CHAINS if method == "auto" else thresholds.CHAINS
        self._limit = 1 + (thresholds.RHAT - 1) * self._count / thresholds.CHAINS
        self._modes = self._fitted = modes_mixture(exploration, self._map)
        if target.size > thresholds.MOST_FITTED:
            self._fitted = self._modes.marginal(fitted_directions(exploration, self._map))
        kept = max(8 * run.acceptance.ess, min(2**16, 2**21 // target.size)) // self._count
        self.chains = Chains(self._rng, *self._starts(), self._kernels(), kept, even=method == "nuts")
        self._diagnose(self.chains.run(_FIRST_MOVES))

    def stage(self, moves: int) -> None:
        """Adapt the kernels to about four points for each effective draw, and move on."""
        w = self._trace.w
        self.chains.adapt(w[:: len(w) // int(4 * self._sample.ess + 20 * w.shape[1] + 200) | 1])
        self._diagnose(self.chains.run(moves))

    def finish(self) -> Sample:
        """Run ever longer stages until the sample is accepted, and complete it."""
        acceptance = self._run.acceptance
        while True:
            agreed = self._rhat < self._limit
            shortfall = acceptance.review(self._sample, sound=agreed)
            if shortfall <= 1 and (shortfall := self._shortfall_of_modes()) <= 1:
                break
            # R-hat less one falls as one over the length.
            growth = shortfall if agreed else (self._rhat - 1) / (self._limit - 1)
            self.stage(max(int(self.chains.moves * np.clip(1.05 * growth - 1, 0.2, 0.7)), _FIRST_MOVES))
        sample = self._with_mass(self._sample)
        if not acceptance.reaches_tails(sample):
            sample = replace(sample, doubts=("The posterior has a tail or a mode that the chains did not reach.",))
        return _with_divergences(sample, self._trace.diverged) if self._method == "nuts" else sample

    def _kernels(self) -> list[Kernel]:
        """Those that suit the method. A new kernel is a file in `sampling`, and an entry here."""
        method, mapping, target, density = self._method, self._map, self._map.target, self._map.log_density
        kernels: list[Kernel] = [Independence(density, self._fitted, first_proposal(self._run.exploration, mapping))]
        if method != "nuts":
            kernels.append(CrankNicolson(density, self._fitted))
        if method == "auto" and target.size <= thresholds.MOST_REGRESSED:
            kernels.append(GuidedNoUTurn(mapping, self._modes))
        if method == "nuts" or (method == "auto" and not target.objective.differenced):
            gradient = mapping.pulled_back(target.gradient)
            kernels.append(NoUTurn(density, gradient, self._modes, mapping.walls(), cost=2.0))
        return kernels

    def _starts(self) -> tuple[Array, Array]:
        """Points w to start from, by importance resampling, and the log density there."""
        run, mapping, size = self._run, self._map, self._map.target.size
        proposal = first_proposal(run.exploration, mapping)
        # A surrogate needs several points for each of its coefficients.
        least = max(12 * size, 256) if self._method == "auto" else 256
        w = proposal.draw(*next(sobol_normals(self._rng, size, 1 << (least - 1).bit_length())))
        # The mode itself is among them, in case the model fails at all the others.
        w[0] = 0
        draws = mapping.draws(w, proposal)
        run.failed_share, log_volume = failed_share(run, draws), draws.log_volume[0]
        if mapping.target.scores.walls and (bounded := BoundedMap.suited_to(run.exploration)) is not None:
            # Among many bounds, hardly any other draw lies within them all.
            standard = Proposal([1.0], [Mixture.standard(np.eye(size)[:, :1])])
            inner = bounded.draws(self._rng.standard_normal(w.shape), standard)
            draws = inner if inner.ess else draws
        if run.draws is not None and run.draws.ess > draws.ess:
            draws = run.draws
        rows = np.flatnonzero(draws.log_weights > -np.inf)
        weights = clipped(draws.log_weights[rows], self._count)
        picks = rows[self._rng.permutation(resample(self._rng, weights, self._count))]
        return (draws.points[picks] - mapping.origin) @ mapping.inverse, draws.log_density[picks] + log_volume

    def _diagnose(self, trace: State) -> None:
        """Take the chains' states as the sample, with ArviZ's diagnostics."""
        target, count = self._map.target, self._count
        u = target.scores.to_u(self._map.transport(trace.w)[0])
        columns = np.c_[target.objective.working(u), trace.log_density]
        self._rhat, ess = diagnose(columns.reshape(-1, count, columns.shape[1]).T, self._limit)
        method = f"{_NAMES[self._method]} in {count} chains, with an R-hat of {self._rhat:.3f}"
        self._trace = trace
        self._sample = Sample(method, u, np.full(len(u), 1 / len(u)), ess, np.arange(len(u)) % count)

    def _shortfall_of_modes(self) -> float:
        """How many times as long plain chains must be, for each mode's weight to be as exact as a mean."""
        acceptance, w = self._run.acceptance, self._trace.w
        affordable = self._map.target.evaluations < thresholds.REFINING_EVALUATIONS * acceptance.ess
        if self._method == "auto" or acceptance.quick or not (affordable and acceptance.can_go_on()):
            return 1.0
        weights = np.exp(self._modes.log_memberships(w[:: len(w) // 8192 + 1 | 1])).mean(axis=1)
        lightest = weights[weights >= min(thresholds.REFINED_MODE, weights.max())].min()
        return float(acceptance.ess * (1 - lightest) / (self._sample.ess * lightest))

    def _with_mass(self, sample: Sample) -> Sample:
        """Add the posterior's mass by bridge sampling. The proposal is fitted to other chains, to avoid a bias."""
        (w, log_density, _), rng = self._trace, self._rng
        rows = np.arange(len(w)) % self._count < self._count // 2
        mixture = fit_mixture(rng, w[~rows], np.ones((~rows).sum()), self._fitted)
        draws = mixture.draw(*next(sobol_normals(rng, w.shape[1], _BRIDGE_DRAWS)))
        at_sample = log_density[rows] - mixture.log_density(w[rows])
        at_draws = self._map.log_density(draws) - mixture.log_density(draws)
        log_mass, error = bridge_log_mass(sample.part(rows), at_sample, at_draws)
        return replace(sample, log_mass=log_mass, log_mass_error=error)


def _with_divergences(sample: Sample, diverged: Array) -> Sample:
    doubt = (
        f"{diverged.sum():,} trajectories diverged, so the chains may have missed a narrow part of the posterior, or "
        'the model is not smooth there. Use method="auto" or "mcmc".'
    )
    doubts = (*sample.doubts, doubt) if diverged.mean() > thresholds.MOST_DIVERGED else sample.doubts
    method = f"{sample.method} and {counted(int(diverged.sum()), 'divergence')}"
    return replace(sample, method=method, doubts=doubts, diverged=diverged)
