"""Generates problems whose exact posterior moments are known by quadrature. benchmarks/zoo.py describes them."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit

import inversa as iv

SIZES = (1, 2, 3, 5, 8, 12, 20, 30, 45, 60)


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def rotation(rng, size):
    return np.linalg.qr(rng.standard_normal((size, size)))[0]


# A family gives the core's dimension, its outputs as a function of its coordinates, and their noise.
def nearly_linear(rng):
    size, bend = rng.integers(1, 3), rng.uniform(0.002, 0.02)
    return size, lambda c: [c[i] + bend * c[i] * c[i - 1] for i in range(size)], log_uniform(rng, 0.03, 0.7)


def skewed(rng):
    rate = rng.uniform(0.5, 1.5)
    cores = [
        (1, lambda c: [np.exp(rate * c[0])]),
        (1, lambda c: [c[0] + rate * c[0] ** 3]),
        (1, lambda c: [np.logaddexp(0, 4 * rate * c[0])]),
        (2, lambda c: [np.exp(0.5 * c[0] - t * np.exp(0.5 * rate * c[1])) for t in (0.2, 1.0, 2.5)]),
    ]
    return *cores[rng.integers(len(cores))], log_uniform(rng, 0.08, 0.8)


def multimodal(rng):
    shift, rate = rng.uniform(-0.8, 0.8), rng.uniform(1.5, 4)
    cores = [
        (1, lambda c: [(c[0] - shift) ** 2]),
        (1, lambda c: [np.abs(c[0] - shift)]),
        (1, lambda c: [np.sin(rate * c[0] + shift)]),
        (1, lambda c: [c[0] ** 3 - rate * c[0]]),
        (1, lambda c: [2 * np.exp(-((rate * (c[0] - shift)) ** 2))]),
        (2, lambda c: [(c[0] - shift) ** 2, c[1] ** 2 + 0.3 * c[0]]),
        (2, lambda c: [c[0] * c[1], c[0] + c[1] + shift * c[0] ** 2]),
        (2, lambda c: [np.sin(rate * c[0]), np.cos(2 * c[1] + shift * c[0])]),
    ]
    return *cores[rng.integers(len(cores))], log_uniform(rng, 0.04, 0.4)


def curved(rng):
    bend, shift = rng.uniform(0.3, 1.5), rng.uniform(-1, 1)
    cores = [
        (2, lambda c: [c[1] - bend * c[0] ** 2]),
        (2, lambda c: [c[1] - np.sin(2 * bend * c[0])]),
        (2, lambda c: [np.hypot(c[0] - shift, c[1])]),
        (2, lambda c: [(c[0] + shift) * c[1]]),
        (2, lambda c: [c[1] * np.exp(bend * c[0])]),
        (2, lambda c: [3 * (c[1] - bend * c[0] ** 2), 0.2 * c[0]]),
        (3, lambda c: [0.3 * (c[2] - bend * c[0] * c[1])]),
        (3, lambda c: [0.3 * (c[1] - bend * c[0] ** 2), 0.3 * (c[2] - np.sin(c[1] + shift))]),
    ]
    return *cores[rng.integers(len(cores))], log_uniform(rng, 0.04, 0.4)


def saturating(rng):
    rate, shift = rng.uniform(1, 4), rng.uniform(-1, 1)
    cores = [
        (1, lambda c: [np.tanh(rate * c[0] + shift)]),
        (1, lambda c: [np.exp(-np.exp(rate * c[0] / 2))]),
        (1, lambda c: [np.clip(rate * c[0], -1.5, 1.5)]),
        (2, lambda c: [np.tanh(rate * c[0] + shift), c[1] + 0.3 * c[1] ** 3]),
        (2, lambda c: [(2 + 0.5 * c[1]) * expit(rate * c[0] + t) for t in (shift, 2)]),
    ]
    return *cores[rng.integers(len(cores))], log_uniform(rng, 0.02, 0.3)


def bounded(rng):
    bend, mixing = rng.uniform(0, 0.3), rng.uniform(-1, 1)
    cores = [
        (1, lambda c: [c[0] + bend * c[0] ** 2]),
        (2, lambda c: [c[0] + mixing * c[1]]),
        (2, lambda c: [c[0] + mixing * c[1], c[1] + bend * c[0] ** 2]),
        (3, lambda c: [0.4 * (c[i] + mixing * c[i - 1]) for i in range(3)]),
    ]
    return *cores[rng.integers(len(cores))], log_uniform(rng, 0.08, 1.0)


def other_priors(rng):
    return (skewed, multimodal, saturating, bounded)[rng.integers(4)](rng)


FAMILIES = (nearly_linear, skewed, multimodal, curved, saturating, bounded, other_priors)


def core_prior(rng, family, size):
    """The law of each core coordinate, a prior for them in random units, and the way back from those units."""
    unit = log_uniform(rng, 1e-4, 1e4, size)
    if family is bounded and rng.random() < 0.7:
        low, high = rng.uniform(-1, 1), rng.choice([np.inf, 1.5])
        prior = iv.Gaussian(0 * unit, sd=unit, lower=low * unit, upper=high * unit)
        return stats.truncnorm(low, high), prior, lambda x: x / unit, unit
    kind = "uniform" if family is bounded else rng.choice(["uniform", "lognormal", "gamma", "student"])
    if kind == "uniform":
        return stats.uniform(-2, 4), iv.Uniform(-2 * unit, 2 * unit), lambda x: x / unit, unit
    if kind == "lognormal":
        return stats.norm(), iv.LogNormal(np.ones(size), log_sd=0.5), lambda x: 2 * np.log(x), np.full(size, 0.5)
    law = (lambda s: stats.gamma(3, -1.5 * s, 0.6 * s)) if kind == "gamma" else (lambda s: stats.t(12, 0, s))
    return law(1.0), law(unit), lambda x: x / unit, unit


def quadrature(log_density, law, size, counts):
    """Points (size, k) and weights for a density, on a grid laid over where a coarser one found its mass."""
    ends = np.tile([law.ppf(1e-10), law.isf(1e-10)], (size, 1))
    for count in counts:
        steps = (ends[:, 1] - ends[:, 0]) / count
        axes = ends[:, :1] + steps[:, None] * (np.arange(count) + 0.5)
        grid = np.stack(np.meshgrid(*axes, indexing="ij")).reshape(size, -1)
        logs = log_density(grid) + sum(np.meshgrid(*law.logpdf(axes), indexing="ij", sparse=True)).ravel()
        held = grid[:, logs > logs.max() - 22]
        ends = np.clip(np.c_[held.min(axis=1) - 3 * steps, held.max(axis=1) + 3 * steps], ends[:, :1], ends[:, 1:])
    weights = np.exp(logs - logs.max())
    return grid, weights / weights.sum()


def awkward_truth(rng, law, size, core, noise):
    """A draw from the law or, more often, that of several at which the core is least linear across its error bar."""
    candidates = law.rvs((size, rng.choice([1, 4, 12])), random_state=rng)
    direction = rng.standard_normal((size, 1))

    def along(step):
        return np.array(core(candidates + step * direction)) / noise

    step = 3 / np.hypot(3, np.linalg.norm(along(1e-6) - along(0), axis=0) / 1e-6)
    return candidates[:, [np.linalg.norm(along(step) + along(-step) - 2 * along(0), axis=0).argmax()]]


@dataclass
class Animal:
    """A problem, its measurement, and the exact posterior mean and sd on the working scale."""

    family: str
    problem: iv.Problem
    y: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def with_core(rng, family):
    """A nonlinear core of a family, among linear unknowns."""
    size, core, noise = family(rng)
    extra = max(rng.choice(SIZES) - size, 0)
    channels = rng.integers(extra // 2, extra + 4) if extra else 0
    linear = rng.standard_normal((channels, extra)) * log_uniform(rng, 0.1, 30, (channels, 1)) / np.sqrt(extra or 1)
    coupling = rng.choice([0, 0.3]) * rng.standard_normal((channels, size)) / np.sqrt(channels or 1)

    def whitened(c, rest):
        return np.vstack([np.array(core(c)) / noise, linear @ rest + coupling @ c]).T

    # The state is offset + transform (core, rest). A core with a prior of its own stays a block of its own.
    own = family in (bounded, other_priors)
    law, prior, to_core, core_unit = core_prior(rng, family, size) if own else (stats.norm(), None, None, np.ones(0))
    mixed = extra if own else size + extra
    unit = log_uniform(rng, 1e-4, 1e4, mixed)
    root = unit[:, None] * rotation(rng, mixed) * log_uniform(rng, 0.5, 2, mixed) @ rotation(rng, mixed)
    centre, inverse = unit * rng.normal(0, 3, mixed), np.linalg.inv(root)
    transform = np.block([[np.diag(core_unit), np.zeros((own * size, mixed))], [np.zeros((mixed, own * size)), root]])
    priors = ({"core": prior} if own else {}) | ({"rest": iv.Gaussian(centre, cov=root @ root.T)} if mixed else {})

    # A bounded core's truth may lie outside its bounds, which presses the posterior against them.
    truth = awkward_truth(rng, stats.norm() if family is bounded else law, size, core, noise)
    data = whitened(truth, rng.standard_normal((extra, 1)))[0]
    data += rng.standard_normal(len(data))
    turn, noise_sd = rotation(rng, len(data)), log_uniform(rng, 1e-3, 1e3, len(data))

    def forward(**blocks):
        parts = [to_core(blocks["core"])] if own else []
        unknowns = np.hstack([*parts, (blocks["rest"] - centre) @ inverse.T] if mixed else parts).T
        return whitened(unknowns[:size], unknowns[size:]) @ turn * noise_sd

    core_data, linear_data = np.split(data, [len(data) - channels])
    marginal = np.linalg.inv(np.eye(channels) + linear @ linear.T)
    pull, stiffness = coupling.T @ marginal @ linear_data, coupling.T @ marginal @ coupling

    def log_likelihood(c):
        misfit = ((np.array(core(c)) / noise - core_data[:, None]) ** 2).sum(axis=0)
        return pull @ c - (misfit + (c * (stiffness @ c)).sum(axis=0)) / 2

    grid, weights = quadrature(log_likelihood, law, size, [(4000, 40_000), (400, 800), (60, 110)][size - 1])
    core_mean, core_cov = grid @ weights, np.atleast_2d(np.cov(grid, aweights=weights, ddof=0))
    gain = linear.T @ marginal
    response = np.vstack([np.eye(size), -gain @ coupling])
    mean = response @ core_mean + np.r_[np.zeros(size), gain @ linear_data]
    cov = response @ core_cov @ response.T
    cov[size:, size:] += np.eye(extra) - gain @ linear
    problem = iv.Problem(iv.Model(forward, vectorized=True), priors, iv.GaussianNoise(sd=noise_sd))
    mean = transform @ mean + np.r_[np.zeros(own * size), centre]
    sd = np.sqrt(np.diag(transform @ cov @ transform.T))
    return Animal(family.__name__.replace("_", " "), problem, data @ turn * noise_sd, mean, sd)


def thin_sheet(rng):
    """A model that is linear in all but one or two unknowns, with noise so low that the posterior is a thin sheet."""
    size, extra, rate = rng.integers(1, 3), rng.choice([1, 2, 4, 8, 20]), rng.uniform(0.5, 1.8)
    channels, strength = rng.integers(1, min(extra, 6) + 2), log_uniform(rng, 0.003, 0.3)
    fixed, varying = rng.standard_normal((2, channels, extra + 1)) / np.sqrt(extra)
    times, noise = rng.uniform(0, 2, (channels, extra + 1)), log_uniform(rng, 0.001, 0.05)
    shapes = [
        lambda a, b: fixed + strength * varying * np.exp(rate * a + 0.3 * b),
        lambda a, b: fixed * np.exp(-strength * times * np.exp(rate * a)) + strength * varying * b,
        lambda a, b: fixed + strength * varying * a * b,
    ]
    shape, turn = shapes[rng.integers(len(shapes))], rotation(rng, size + extra)

    def design(c):
        """(k, channels, 1 + extra): the offset and the slopes, in units of the noise."""
        return shape(c[:, 0, None, None], c[:, -1, None, None]) / noise

    def forward(x):
        c, rest = np.split(x @ turn, [size], axis=1)
        return (design(c) @ np.c_[np.ones(len(x)), rest][..., None])[..., 0]

    y = forward(rng.standard_normal((1, size + extra)))[0] + rng.standard_normal(channels)

    def given(c):
        """The log likelihood of cores (k, size), and the gain and the misfit that give the rest."""
        offset, slopes = np.split(design(c), [1], axis=2)
        cov = np.eye(channels) + slopes @ slopes.mT
        misfit = y[:, None] - offset
        logs = -(misfit.mT @ np.linalg.solve(cov, misfit))[:, 0, 0] / 2 - np.linalg.slogdet(cov)[1] / 2
        return logs, slopes, cov, misfit

    grid, weights = quadrature(lambda c: given(c.T)[0], stats.norm(), size, [(4000, 4000), (150, 200)][size - 1])
    _, slopes, cov, misfit = given(grid.T)
    gain = np.linalg.solve(cov, slopes).mT
    means = np.c_[grid.T, (gain @ misfit)[..., 0]]
    total = np.cov(means.T, aweights=weights, ddof=0)
    total[size:, size:] += np.eye(extra) - np.einsum("k,kic,kcj->ij", weights, gain, slopes, optimize=True)
    prior = iv.Gaussian(np.zeros(size + extra), sd=1)
    problem = iv.Problem(iv.Model(forward, vectorized=True), prior, iv.GaussianNoise(sd=1))
    return Animal("thin sheet", problem, y, turn @ (weights @ means), np.sqrt(np.diag(turn @ total @ turn.T)))


def animal(seed):
    """The problem with this number."""
    rng, kind = np.random.default_rng([seed, 7]), seed % (len(FAMILIES) + 1)
    return with_core(rng, FAMILIES[kind]) if kind < len(FAMILIES) else thin_sheet(rng)
