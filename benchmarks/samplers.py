"""Sampling, beside emcee, dynesty, nautilus and NumPyro's NUTS

Each cell holds the model calls and the seconds that a sampler took to reach 1,000 effective draws by its own measure
(ArviZ's for chains), with its search for modes and its warm-up, in one seeded run. A gradient counts as one call, which
favours NUTS. An answer is *wrong* if, against quadrature, a mean is off by 0.2 sd or an sd by 20%. A run is stopped
after ten seconds, and then shows what it had spent. The models take microseconds, so the seconds are the samplers' own;
imports and NUTS's compilation are left out.

The draws of `infer` lie more evenly than independent ones, and so are worth more than their number. *Same accuracy* is
its mean calls at the least `ess` for which, over eight seeds, no run is wrong and the rms error of the means is no more
than 1,000 independent draws would give. The ratios of calls are to the best peer that finished and was right, with
those at the same accuracy in brackets.

`infer` has its default settings. emcee starts at SciPy's mode in the shape of its Gaussian, with differential-evolution
moves. NUTS is one chain from that mode, with that Gaussian as its dense mass matrix and 100 draws of warm-up; on the
hard problems it has 500 and adapts the matrix. dynesty and nautilus have few live points, and more on the hard
problems; nautilus has one network.
"""

import io
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from arviz_stats.base import array_stats
from scipy import stats
from scipy.optimize import least_squares
from scipy.special import ndtri

import inversa as iv
from benchmarks.workloads import show
from tests.posterior.animals import quadrature, rotation

ESS, SECONDS, TOLERANCE = 1000, 10.0, 0.2
#: The points along each axis in the two passes of the quadrature, by the width of the core.
GRIDS = {1: (4000, 40_000), 2: (400, 800), 3: (60, 110)}


@dataclass
class Case:
    """Standard normal unknowns, rotated: `copies` of a nonlinear core of `width`, then `linear` ones.

    `core` maps its unknowns, along the first axis, to a list of residuals in units of the noise.
    """

    name: str
    width: int
    core: Callable
    copies: int = 1
    linear: int = 0

    def __post_init__(self):
        self.size = self.copies * self.width + self.linear
        self.turn = rotation(np.random.default_rng(0), self.size) if self.size > self.width else np.eye(self.size)
        self.slopes = np.geomspace(0.3, 10, self.linear)

    @property
    def hard(self):
        """Whether the peers need their more careful settings."""
        return self.core is not bent

    def residuals(self, x, xp=np):
        """For one state or many."""
        c, cores = x @ self.turn, self.size - self.linear
        curved = self.core([c[..., i : cores : self.width] for i in range(self.width)], xp)
        return xp.concatenate([*curved, self.slopes * (c[..., cores:] - 0.5)], axis=-1)

    def exact(self):
        """The posterior's means and sds."""
        grid, weights = quadrature(
            lambda c: -sum(r**2 for r in self.core(c, np)) / 2, stats.norm(), self.width, GRIDS[self.width]
        )
        mean, cov = grid @ weights, np.cov(grid, aweights=weights, ddof=0)
        variances = 1 / (1 + self.slopes**2)
        mean = np.r_[np.tile(mean, self.copies), 0.5 * (1 - variances)]
        cov = scipy.linalg.block_diag(*[cov] * self.copies, np.diag(variances))
        return self.turn @ mean, np.sqrt(np.diag(self.turn @ cov @ self.turn.T))


def bent(c, xp):
    return [(c[i] + 0.05 * c[i] * c[i - 1] - 0.5) / 0.2 for i in range(len(c))]


def banana(c, xp):
    return [(2 * c[1] - c[0] ** 2) / 0.1]


CASES = [
    Case("nearly Gaussian", 1, bent),
    Case("nearly Gaussian", 3, bent),
    Case("nearly Gaussian", 2, bent, linear=18),
    Case("nearly Gaussian", 2, bent, linear=48),
    Case("square", 1, lambda c, xp: [((2 + 2 * c[0]) ** 2 - 9.5) / 0.5]),
    Case("banana", 2, banana),
    Case("ring", 2, lambda c, xp: [(xp.hypot(c[0] - 0.5, c[1] - 0.2) - 1.5) / 0.05]),
    Case("banana among linear unknowns", 2, banana, linear=18),
    Case("skewed in every unknown", 1, lambda c, xp: [(xp.exp(c[0]) - 1.5) / 0.6], copies=30),
]


class OutOfTime(BaseException):
    """It is no `Exception`, so that no sampler takes it for a failure of the model."""


class Meter:
    """A case's model, which counts its calls and stops a run that takes too long."""

    def __init__(self, case):
        self.case, self.size, self.calls, self.start = case, case.size, 0, time.perf_counter()

    @property
    def seconds(self):
        return time.perf_counter() - self.start

    def spend(self, calls):
        if self.seconds > SECONDS:
            raise OutOfTime
        self.calls += calls

    def residuals(self, x):
        self.spend(x.size // self.size)
        return self.case.residuals(x)

    def log_likelihood(self, x):
        residuals = self.residuals(x)
        return -np.vecdot(residuals, residuals) / 2

    def gaussian(self):
        """SciPy's mode, and the covariance there."""
        fit = least_squares(lambda x: np.r_[self.residuals(x), x], np.zeros(self.size), method="lm", xtol=1e-3)
        return fit.x, np.linalg.inv(fit.jac.T @ fit.jac)


# Each sampler returns its points, and their weights if they have any.
def by_inversa(meter, ess=ESS, seed=0):
    model, zeros = iv.Model(meter.residuals, vectorized=True), np.zeros(meter.size)
    problem = iv.Problem(model, iv.Gaussian(zeros, sd=1.0), iv.GaussianNoise(sd=1.0))
    result = iv.infer(problem, 0 * meter.case.residuals(zeros), ess=ess, seed=seed, progress=False)
    return result.values, result.weights


def by_emcee(meter):
    import emcee

    walkers = max(16, 3 * meter.size)
    sampler = emcee.EnsembleSampler(
        walkers,
        meter.size,
        lambda x: meter.log_likelihood(x) - np.vecdot(x, x) / 2,
        moves=emcee.moves.DEMove(),
        vectorize=True,
    )
    start = np.random.default_rng(0).multivariate_normal(*meter.gaussian(), walkers)
    state, ess = emcee.State(start, random_state=np.random.RandomState(0).get_state()), 0
    while not ess >= ESS:
        state = sampler.run_mcmc(state, max(100, sampler.iteration // 5))
        chain = sampler.get_chain(discard=sampler.iteration // 10)
        ess = array_stats.ess(chain.T[:: meter.size // 5 + 1]).min()
    return chain.reshape(-1, meter.size), None


def by_dynesty(meter):
    from dynesty import DynamicNestedSampler

    hard = meter.case.hard
    live = max(250 if hard else 100, 4 * meter.size)
    sampler = DynamicNestedSampler(
        meter.log_likelihood,
        ndtri,
        meter.size,
        bound="multi" if hard else "single",
        bootstrap=0,
        enlarge=1.25,
        first_update={"min_eff": 50},
        rstate=np.random.default_rng(0),
    )
    sampler.run_nested(nlive_init=live, nlive_batch=live, n_effective=ESS, dlogz_init=0.5, print_progress=False)
    return sampler.results.samples, sampler.results.importance_weights()


def by_nautilus(meter):
    from nautilus import Sampler

    live = max(500 if meter.case.hard else 200, 10 * meter.size)
    # It needs two dimensions at least, so a single unknown gets an idle one.
    sampler = Sampler(
        ndtri,
        lambda x: meter.log_likelihood(x[:, : meter.size]),
        n_dim=max(meter.size, 2),
        n_live=live,
        n_networks=1,
        vectorized=True,
        seed=0,
    )
    sampler.run(n_eff=ESS, f_live=0.05)
    points, log_weights, _ = sampler.posterior()
    return points[:, : meter.size], np.exp(log_weights)


def by_nuts(meter):
    import jax
    import jax.numpy as jnp
    from numpyro.infer.hmc import hmc

    begin, move = hmc(lambda x: ((meter.case.residuals(x, jnp) ** 2).sum() + x @ x) / 2)

    def moves(state):
        return jax.lax.scan(lambda state, _: (new := move(state), (new.z, new.num_steps)), state, length=100)

    (mode, cov), hard = meter.gaussian(), meter.case.hard
    warm = 5 if hard else 1
    with jax.enable_x64(True):
        mass = {"inverse_mass_matrix": jnp.array(cov), "dense_mass": True, "adapt_mass_matrix": hard}
        state = begin(jnp.array(mode), 100 * warm, **mass)
        compiled, blocks = jax.jit(moves).lower(state).compile(), []
        meter.start = time.perf_counter()
        while len(blocks) <= warm or array_stats.ess(np.vstack(blocks[warm:]).T[:, None]).min() < ESS:
            for _ in range(max(len(blocks) // 5, 1)):
                state, (draws, steps) = compiled(state)
                meter.spend(int(steps.sum()))
                blocks.append(np.asarray(draws))
    return np.vstack(blocks[warm:]), None


PEERS = {"emcee": by_emcee, "dynesty": by_dynesty, "nautilus": by_nautilus, "NUTS": by_nuts}


class Outcome(NamedTuple):
    """What a run spent, and the errors (2, size) of its means and sds, in sds. They are None if it was stopped."""

    calls: int
    seconds: float
    errors: np.ndarray | None

    @property
    def right(self):
        return self.errors is not None and np.abs(self.errors).max() < TOLERANCE

    def __str__(self):
        note = "" if self.right else "stopped at " if self.errors is None else "wrong after "
        return f"{note}{self.calls:,}, {self.seconds:.2g} s"


def attempt(sampler, case, mean, sd):
    meter = Meter(case)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            points, weights = sampler(meter)
    except OutOfTime:
        return Outcome(meter.calls, meter.seconds, None)
    seconds, found = meter.seconds, np.average(points, axis=0, weights=weights)
    found_sd = np.sqrt(np.average((points - found) ** 2, axis=0, weights=weights))
    return Outcome(meter.calls, seconds, np.array([found - mean, found_sd - sd]) / sd)


def calls_at_same_accuracy(case, exact):
    """The mean calls with which `infer` is as accurate as `ESS` independent draws, or NaN if that takes too long."""
    for ess in (125, 250, 500, 1000, 2000, 4000):
        outcomes = []
        for seed in range(8):
            outcomes.append(attempt(partial(by_inversa, ess=ess, seed=seed), case, *exact))
            if outcomes[-1].seconds > SECONDS / 8:
                return np.nan
        if all(each.right for each in outcomes) and np.mean([each.errors[0] ** 2 for each in outcomes]) <= 1 / ESS:
            return np.mean([each.calls for each in outcomes])
    return np.nan


def compare(case):
    exact = case.exact()
    ours, same = attempt(by_inversa, case, *exact), calls_at_same_accuracy(case, exact)
    peers = {name: attempt(sampler, case, *exact) for name, sampler in PEERS.items()}

    def ratio(names):
        fewest = min((peers[name].calls for name in names if peers[name].right), default=None)
        if not (fewest and ours.right):
            return ""
        return f"{fewest / ours.calls:.1f}" + ("" if np.isnan(same) else f" ({fewest / same:.1f})")

    bound = "over " if peers["nautilus"].errors is None else ""
    return {
        "problem": case.name,
        "unknowns": case.size,
        "inversa": str(ours),
        "same accuracy": "" if np.isnan(same) else f"{same:,.0f}",
        **{name: str(outcome) for name, outcome in peers.items()},
        "times fewer calls": ratio(peers),
        "without NUTS": ratio(peers.keys() - {"NUTS"}),
        "times nautilus's speed": f"{bound}{peers['nautilus'].seconds / ours.seconds:,.1f}" if ours.right else "",
    }


def run():
    # The first run of each pays for its imports.
    compare(CASES[0])
    return [compare(case) for case in CASES]


if __name__ == "__main__":
    show(run())
