"""Runs Markov chains until they agree, by ArviZ's R-hat and effective size. `mcmc` and `nuts` supply the moves."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace

import numpy as np

from ..arrays import Array
from .chains import Chains, with_mass
from .directions import Directions
from .mixture import Blend, Mixture, log_sum
from .proposals import around_modes
from .run import Run
from .sample import Sample, normalised
from .scouts import Scouts
from .unbounded import Unbounded

#: Beyond this many directions, a mixture has too many numbers to learn.
MOST_DIRECTIONS = 64
_RHAT_LIMIT = 1.01
_FIRST_MOVES, _WARM_UP_SHARE = 32, 0.25
# The weight of a mode that is at least this heavy is refined, within this many calls for each draw asked for.
_LIGHTEST_MODE, _PATIENCE = 0.01, 200


class Sampler(ABC):
    """Chains that start in the modes, in turn, and can jump between them.

    Attributes:
        name: The method, in words.
        count: The number of chains.
        modes: The Gaussians at the modes, in the order of the search's peaks.
        anywhere: What jumps are drawn from.
        directions: Those in which the posterior departs from the Gaussian at its heaviest mode.
        diverged: Which chains' latest move was a trajectory that diverged, or None if moves are no trajectories.
    """

    name: str
    count: int
    diverged: Array | None = None

    def __init__(self, run: Run) -> None:
        self.run, self.frame, self.rng = run, Unbounded(run.frame()), run.spawn()
        run.ledger.stage = f"running {self.name}"
        self.anywhere: Blend = around_modes(run.search)
        self.modes: Mixture = self.anywhere.mixtures[-1]
        self.trace = Trace(max(8 * run.ess, min(2**17, 2**21 // self.frame.size)) // self.count)
        self.chains = self._start()
        self.directions = Directions(run.frame(), run.search, self.frame.squeeze.place(self.chains.w))
        self.directions.extend(MOST_DIRECTIONS)
        self._offers: list[tuple[Array, ...]] = []

    @abstractmethod
    def move(self) -> None:
        """Move every chain once."""

    @abstractmethod
    def adapt(self, w: Array) -> None:
        """Learn from the points (k, size) that the chains have visited."""

    def review(self, sample: Sample) -> Sample:
        """The sample with what only this sampler knows of it."""
        return sample

    def settled(self) -> bool:
        """Whether the sampler has nothing left to try that would make the sample sounder."""
        return True

    def jump(self) -> float:
        """Offer each chain a point drawn afresh, from any mode. Returns the share that accept."""
        if not self._offers:
            # Offers do not depend on the chains, so many are evaluated at once: that spares overhead and fills workers.
            count = self.count * min(self.trace.moves // 16 + 1, 64)
            w = self.anywhere.draw(self.rng.random(count), self.rng.standard_normal((count, self.frame.size)))
            parts = w, self.frame.evaluate(w)[1], self.anywhere.log_density(w)
            self._offers = list(zip(*(np.split(part, count // self.count) for part in parts), strict=True))
        w, log_target, log_offer = self._offers.pop()
        here = self.chains.log_target - self.anywhere.log_density(self.chains.w)
        return self.accept(w, log_target, log_target - log_offer - here)

    def accept(self, w: Array, log_target: Array, gain: Array) -> float:
        """Move each chain to its row of w with the probability exp(gain). Returns the share that move."""
        chains, accepted = self.chains, gain > -self.rng.exponential(size=self.count)
        chains.w = np.where(accepted[:, None], w, chains.w)
        chains.log_target = np.where(accepted, log_target, chains.log_target)
        return float(accepted.mean())

    def memberships(self, w: Array) -> Array:
        """(modes, k) the log probability that each point belongs to each mode."""
        if len(self.modes.weights) == 1:
            return np.zeros((1, len(w)))
        logs = log_sum(self.modes.log_parts(w).reshape(-1, len(self.modes.weights), len(w)))
        return logs - log_sum(logs)

    def refitted(self, gaussians: Mixture, w: Array) -> Mixture:
        """A Gaussian for each mode, moved towards the points there. Each counts as ten points per dimension."""
        held = 10 * self.frame.size
        w = _spaced(w, 10 * held + 2000)
        homes, means, roots = self.memberships(w).argmax(axis=0), gaussians.means.copy(), gaussians.roots.copy()
        for home in np.unique(homes):
            points = w[homes == home]
            means[home] = points.mean(axis=0)
            standard = np.linalg.solve(roots[home], (points - means[home]).T)
            variances, axes = np.linalg.eigh(standard @ standard.T / len(points))
            # Where the points are many, a Gaussian that is far too wide is not allowed to outweigh them.
            before = (4 * variances).clip(1e-6, 1) if len(points) > held else 1.0
            roots[home] = roots[home] @ axes * np.sqrt((len(points) * variances + held * before) / (len(points) + held))
        counts = np.bincount(homes, minlength=len(means)) + 0.05 * len(w) * gaussians.weights
        return Mixture(gaussians.basis, counts / counts.sum(), means, roots)

    def sample(self) -> Sample:
        """Move in ever longer stages, adapting between them, until the run is content."""
        length = _FIRST_MOVES
        while True:
            for _ in range(length):
                self.move()
                self.trace.add(self.chains.w, self.chains.log_target, self.diverged)
            w, log_target, diverged = self.trace.kept()
            sample, rhat = self._diagnose(w, log_target, diverged)
            shortfall = self.run.offer(sample, sound=rhat < _RHAT_LIMIT and self.settled())
            if shortfall <= 1 and (shortfall := self._shortfall_of_modes(w, sample.ess)) <= 1:
                return self._finish(sample, w, log_target)
            self._offers.clear()
            self.adapt(w)
            # R-hat less one falls as one over the length.
            growth = shortfall if rhat < _RHAT_LIMIT else (rhat - 1) / (_RHAT_LIMIT - 1)
            length = max(int(self.trace.moves * np.clip(1.05 * growth - 1, 0.15, 0.7)), _FIRST_MOVES)

    def _start(self) -> Chains:
        """Each chain picks one of a few draws from its mode's Gaussian, by weight."""
        peaks, shape = self.run.search.peaks, (16, self.count)
        homes = np.broadcast_to(np.arange(self.count) % len(peaks), shape).ravel()
        normals = self.rng.standard_normal((len(homes), self.frame.size))
        # One of each chain's draws is the mode itself, in case the model fails at all the others.
        normals[: self.count] = 0
        w = self.modes.place(normals, homes)
        log_target = self.frame.evaluate(w)[1]
        masses = normalised(np.array([peak.log_mass for peak in peaks])[homes] - np.log(np.bincount(homes)[homes]))
        self.run.failed_share = float(masses @ np.isnan(log_target))
        log_target = np.fmax(log_target, -np.inf)
        odds = (log_target + np.vecdot(normals, normals) / 2).reshape(shape) + self.rng.gumbel(size=shape)
        picks = odds.argmax(axis=0) * self.count + np.arange(self.count)
        return Chains(self.frame, self.rng, w[picks], log_target[picks])

    def _diagnose(self, w: Array, log_target: Array, diverged: Array | None) -> tuple[Sample, float]:
        u = self.frame.place(w)
        z = self.run.ledger.objective.working(u)
        rhat, ess = diagnose(np.c_[z, log_target].reshape(-1, self.count, z.shape[1] + 1).T)
        method = f"{self.name} in {self.count} chains, with an R-hat of {rhat:.3f}"
        weights, chains = np.full(len(u), 1 / len(u)), np.arange(len(u)) % self.count
        return self.review(Sample(method, u, weights, ess, chains, diverged=diverged)), rhat

    def _shortfall_of_modes(self, w: Array, ess: float) -> float:
        """How many times as long the chains must be for each mode's weight to be as exact as a mean, relatively."""
        ledger = self.run.ledger
        if self.run.quick or self.frame.peak.on_ridge or ledger.calls > min(_PATIENCE * self.run.ess, ledger.remaining):
            return 1.0
        weights = np.exp(self.memberships(_spaced(w, 8192))).mean(axis=1)
        lightest = weights[weights >= min(_LIGHTEST_MODE, weights.max())].min()
        return float(self.run.ess * (1 - lightest) / (ess * lightest))

    def _finish(self, sample: Sample, w: Array, log_target: Array) -> Sample:
        """Measure the posterior's mass, and with that look for mass that all chains have missed."""
        self.run.ledger.stage = "measuring the evidence"
        # Half of the chains shape the mixture, and the others are held against it. With the same, the mass is too low.
        rows = np.arange(len(w)) % self.count < self.count // 2
        mixture = self.refitted(self.modes, w[~rows])
        held = log_target[rows] - mixture.log_density(w[rows])
        half = with_mass(sample.part(rows), self.frame, self.rng, mixture, held)
        sample = replace(sample, log_mass=half.log_mass, log_mass_error=half.log_mass_error)
        if Scouts(self.run, self.directions.basis).refute(sample):
            doubt = 'The posterior has a thin, curved tail that the chains did not reach. Use method="auto".'
            return replace(sample, doubts=(*sample.doubts, doubt))
        return sample


class Trace:
    """The chains' states after the warm-up, which is a fixed share of all moves. They are thinned to `most` at most."""

    def __init__(self, most: int) -> None:
        self._most, self._spacing, self.moves = most, 1, 0
        self._states: deque[tuple[Array, Array, Array | None]] = deque()

    def add(self, w: Array, log_target: Array, diverged: Array | None) -> None:
        """Count a move, after which the chains are at w."""
        self.moves += 1
        if self.moves % self._spacing == 0:
            self._states.append((w, log_target, diverged))
        if len(self._states) * self._spacing > (1 - _WARM_UP_SHARE) * self.moves + 1:
            self._states.popleft()
        if len(self._states) > self._most:
            self._states, self._spacing = deque(list(self._states)[::2]), 2 * self._spacing

    def restart(self) -> None:
        """Count all moves so far as warm-up."""
        self._states.clear()
        self._spacing, self.moves = 1, 0

    def kept(self) -> tuple[Array, Array, Array | None]:
        """The points, their log densities and which diverged, with the chains in turn."""
        w, log_target, diverged = zip(*self._states, strict=True)
        return np.concatenate(w), np.concatenate(log_target), None if diverged[0] is None else np.concatenate(diverged)


def _spaced(w: Array, most: int) -> Array:
    """Evenly spaced rows. The spacing is odd, so that every chain has its share."""
    return w[:: len(w) // most + 1 | 1]


def diagnose(columns: Array) -> tuple[float, float]:
    """The largest rank-normalised R-hat, and the least effective size in bulk or tail, of (quantities, chains, draws).

    The quantities whose chains disagree most come first, and one that fails spares the work on the others.
    """
    from arviz_stats.base import array_stats

    columns = columns[np.ptp(columns, axis=(1, 2)) != 0]
    if not len(columns):
        return np.inf, 1.0
    disagreement = (columns.mean(axis=2).var(axis=1) + columns.std(axis=2).var(axis=1)) / columns.var(axis=(1, 2))
    rhat, ess = 1.0, float(columns.shape[1] * columns.shape[2])
    for column in columns[np.argsort(-disagreement)]:
        rhat = max(rhat, float(np.nan_to_num(array_stats.rhat(column), nan=np.inf, posinf=np.inf)))
        ess = min(ess, float(array_stats.ess(column)), float(array_stats.ess(column, method="tail", prob=0.05)))
        if rhat >= _RHAT_LIMIT:
            break
    return rhat, ess
