"""Generates fits as they look in the field, with exact marginals. benchmarks/field_zoo.py describes them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp

import inversa as iv
from tests.posterior.animals import log_uniform
from tests.posterior.exact_marginals import NEGLIGIBLE, Exact, adaptive_cells, integrate_amplitudes, normalised

TAU = 2 * np.pi
# The quadrature covers this many sds of a normal prior to each side.
REACH = 7


@dataclass
class Axis:
    """A nonlinear unknown: z is normal or uniform, and is x or log x. `cells` resolve the likelihood's ripples."""

    prior: object
    lower: float
    upper: float
    normal: bool
    logarithmic: bool
    cells: int = 24

    def natural(self, z):
        return np.exp(z) if self.logarithmic else z

    def log_prior(self, z):
        return -self.normal * (REACH * (2 * z - self.lower - self.upper) / (self.upper - self.lower)) ** 2 / 2

    def typical(self, rng):
        share = 0.5 + rng.uniform(-0.75, 0.75) / REACH if self.normal else rng.uniform(0.05, 0.95)
        return self.natural(self.lower + share * (self.upper - self.lower))

    def grid(self, count):
        """Midpoints, and the variance of z within a cell."""
        step = (self.upper - self.lower) / count
        return self.lower + step * (np.arange(count) + 0.5), step**2 / 12


def lognormal(median, log_sd):
    return Axis(iv.LogNormal(median, log_sd=log_sd), *np.log(median) + REACH * log_sd * np.array([-1, 1]), True, True)


def normal(mean, sd, cells=24):
    return Axis(iv.Gaussian(mean, sd=sd), mean - REACH * sd, mean + REACH * sd, True, False, int(cells))


def uniform(lower, upper, cells=24):
    return Axis(iv.Uniform(lower, upper), lower, upper, False, False, int(cells))


def loguniform(lower, upper, cells=24):
    return Axis(stats.loguniform(lower, upper), np.log(lower), np.log(upper), False, True, int(cells))


def positive(rng, typical):
    """One of the vague priors that people give a rate or a concentration."""
    if rng.random() < 0.7:
        return lognormal(typical, rng.uniform(0.7, 2))
    return loguniform(typical / 30, typical * 30) if rng.random() < 0.6 else uniform(typical / 50, typical * 5)


@dataclass
class Curve:
    """y = Σ amplitude × column + noise, where `columns` is a function of the nonlinear unknowns.

    An amplitude is (mean, sd) of its Gaussian prior. With sd 0 it is known.
    """

    name: str
    axes: dict[str, Axis]
    amplitudes: dict[str, tuple[float, float]]
    columns: Callable
    noise_sd: float


def saturating_curves(rng):
    dose = np.repeat(np.geomspace(0.01, 1, rng.integers(5, 10)) * log_uniform(rng, 0.5, 20), 2)
    t, noise = np.linspace(0.1, 1, rng.integers(6, 20)) * log_uniform(rng, 0.5, 5), log_uniform(rng, 0.01, 0.15)
    half, top = positive(rng, 1.0), {"top": (1, rng.uniform(0.5, 3))}
    curves = [
        ("Michaelis-Menten", {"half": half}, top, lambda half: [dose / (half + dose)]),
        (
            "Michaelis-Menten, lognormal",
            {"top": lognormal(1, rng.uniform(0.7, 1.5)), "half": half},
            {"known": (1, 0), "base": (0, 0.03)},
            lambda top, half: [top * dose / (half + dose), 1],
        ),
        (
            "Hill",
            {"half": half, "slope": lognormal(1.2, 0.5)},
            top | {"base": (0, 0.3)},
            lambda half, slope: [expit(slope * np.log(dose / half)), 1],
        ),
        ("binding", {"half": half}, top | {"unspecific": (0, 0.1)}, lambda half: [dose / (half + dose), dose]),
        ("first-order rise", {"rate": half}, top, lambda rate: [-np.expm1(-rate * t)]),
        (
            "logistic growth",
            {"middle": uniform(0, 1.5 * t[-1]), "rate": lognormal(8 / t[-1], 0.7)},
            top,
            lambda middle, rate: [expit(rate * (t - middle))],
        ),
    ]
    return Curve(*curves[rng.integers(len(curves))], noise)


def sums_of_exponentials(rng):
    t, noise = np.linspace(0.03, 1, rng.integers(10, 30)) * log_uniform(rng, 1, 6), log_uniform(rng, 0.003, 0.08)
    rates = {"slow": positive(rng, 0.6), "fast": positive(rng, log_uniform(rng, 0.6, 6))}
    # Where one decay fits alone, the other rate is free along a ridge that coarse cells would step over.
    rates["slow"].cells = rates["fast"].cells = 120
    pair = {"a": (1, rng.uniform(0.5, 2)), "b": (rng.choice([-1, 1]), rng.uniform(0.5, 2))}

    def oral(slow, fast):
        gap = np.abs(fast - slow) + 1e-12
        return [fast * np.exp(-np.minimum(slow, fast) * t) * -np.expm1(-gap * t) / gap]

    curves = [
        ("two decays", rates, pair, lambda slow, fast: [np.exp(-slow * t), np.exp(-fast * t)]),
        (
            "two decays and an offset",
            rates,
            pair | {"offset": (0, 0.5)},
            lambda slow, fast: [np.exp(-slow * t), np.exp(-fast * t), 1],
        ),
        ("oral dose", rates, {"amount": (1, 0.5)}, oral),
        ("a decay and an offset", {"slow": rates["slow"]}, pair, lambda slow: [np.exp(-slow * t), 1]),
        (
            "stretched decay",
            {"slow": rates["slow"], "power": uniform(0.3, 1.2)},
            {"a": (1, 1), "offset": (0, 0.1)},
            lambda slow, power: [np.exp(-((slow * t) ** power)), 1],
        ),
    ]
    return Curve(*curves[rng.integers(len(curves))], noise)


def aliases(rng):
    count, span, top = rng.integers(15, 45), rng.integers(50, 200), rng.choice([0.5, 1.0, 1.5, 2.2])
    nights = np.sort(rng.choice(span, count, replace=False)) + log_uniform(rng, 0.003, 0.1) * rng.normal(size=count)
    schedules = {
        "once a night": nights,
        "at random": np.sort(rng.uniform(0, span, count)),
        "in two runs": rng.uniform(0, span / 8, count) + span * 7 / 8 * (np.arange(count) % 2),
    }
    name = rng.choice(list(schedules))
    t, noise = schedules[name] - rng.choice([0, span / 2]), log_uniform(rng, 0.25, 1.0)
    amplitudes = {"a": (0, 1.5), "b": (0, 1.5)} | ({"offset": (0, 2)} if rng.random() < 0.5 else {})

    def columns(f):
        return [np.cos(TAU * f * t), np.sin(TAU * f * t), 1][: len(amplitudes)]

    if rng.random() < 0.7:
        return Curve(f"a frequency, {name}", {"f": uniform(0, top, 6 * span * top)}, amplitudes, columns, noise)
    axes = {"period": loguniform(1 / top, span / 2, 6 * span * top * np.log(span * top / 2))}
    return Curve(f"a period, {name}", axes, amplitudes, lambda period: columns(1 / period), noise)


def fringes(rng):
    band = 1 + log_uniform(rng, 0.03, 0.4) * np.linspace(-0.5, 0.5, rng.integers(20, 50))
    order, spread, noise = rng.uniform(8, 30), rng.uniform(0.5, 3), log_uniform(rng, 0.05, 0.5)
    depth = uniform(order - 2 * spread, order + 2 * spread, 100 * spread)
    depth = depth if rng.random() < 0.5 else normal(order, spread, 300 * spread)
    t, level = np.linspace(0, 1, len(band)), {"contrast": (1, 0.5), "level": (1, 1)}
    curves = [
        ("thin film", {"depth": depth}, level, lambda depth: [np.cos(TAU * depth * band), 1]),
        ("etalon", {"depth": depth}, level, lambda depth: [2 / (1 + 4 * np.sin(np.pi * depth * band) ** 2), 1]),
        (
            "wave packet",
            {"delay": uniform(0.1, 0.9, 200)},
            level,
            lambda delay: [np.exp(-(((t - delay) / 0.25) ** 2)) * np.cos(order * 1.5 * (t - delay)), 1],
        ),
        (
            "ring-down",
            {"f": uniform(1, 8, 24), "rate": lognormal(2, 0.7)},
            {"a": (0, 1.5), "b": (0, 1.5)},
            lambda f, rate: [np.exp(-rate * t) * np.cos(TAU * f * t), np.exp(-rate * t) * np.sin(TAU * f * t)],
        ),
        (
            "a phase",
            {"f": normal(3, 0.3, 24), "phase": uniform(0, TAU)},
            {"a": (1, 0.5)},
            lambda f, phase: [np.sin(TAU * f * t + phase)],
        ),
    ]
    return Curve(*curves[rng.integers(len(curves))], noise)


def overlapping_peaks(rng):
    x, width, noise = np.linspace(-1, 1, rng.integers(25, 50)), rng.uniform(0.08, 0.3), log_uniform(rng, 0.02, 0.4)
    shape = (lambda d: np.exp(-(d**2) / 2)) if rng.random() < 0.5 else (lambda d: 1 / (1 + d**2))
    heights, gap = {"a": (1, 0.5), "b": (0.6, 0.5), "base": (0, 0.3)}, width * rng.uniform(0.3, 1.2)

    def both(left, right):
        return [shape((x - left) / width), shape((x - right) / width), 1]

    curves = [
        ("two peaks anywhere", {"left": uniform(-0.6, 0.6), "right": uniform(-0.6, 0.6)}, heights, both),
        ("a doublet", {"left": normal(-gap, width), "right": normal(gap, width)}, heights, both),
        (
            "a peak on a slope",
            {"centre": uniform(-0.9, 0.9, 24), "width": lognormal(width, 0.5)},
            {"a": (0.7, 0.5), "base": (0, 0.5), "slope": (0, 0.5)},
            lambda centre, width: [shape((x - centre) / width), 1, x],
        ),
        (
            "a shoulder",
            {"right": uniform(-0.8, 0.8, 60)},
            {"a": (2, 1), "b": (0.3, 0.3), "base": (0, 0.3)},
            lambda right: both(0.0, right),
        ),
        (
            "a narrow and a broad line",
            {"narrow": lognormal(width / 2, 0.5), "broad": lognormal(width * 1.5, 0.5)},
            heights,
            lambda narrow, broad: [shape(x / narrow), shape(x / broad), 1],
        ),
    ]
    return Curve(*curves[rng.integers(len(curves))], noise)


@dataclass
class Fit:
    """A problem, its measurement, the state that made it, a start, and a way to each element's exact marginal."""

    name: str
    problem: iv.Problem
    y: np.ndarray
    truth: dict
    integrate: Callable[[], list[Exact]]
    family: str = ""
    start: dict | None = None

    @cached_property
    def exact(self):
        with np.errstate(under="ignore", over="ignore"):
            return self.integrate()


def separable(rng, curve, noise_known=True):
    """The fit of a curve. The amplitudes are integrated out in closed form, and the rest by quadrature."""
    names, axes = list(curve.axes), list(curve.axes.values())
    means, sds = np.array(list(curve.amplitudes.values()), float).T
    free = [name for name, sd in zip(curve.amplitudes, sds, strict=True) if sd]

    def basis(*nonlinear):
        return np.stack(np.broadcast_arrays(*curve.columns(*(np.reshape(x, (-1, 1)) for x in nonlinear))), axis=1)

    def forward(**blocks):
        columns = curve.columns(*(blocks[name][:, None] for name in names))
        amounts = [blocks[name][:, None] if name in free else mean for name, (mean, _) in curve.amplitudes.items()]
        return sum(amount * column for amount, column in zip(amounts, columns, strict=True))

    truth = {name: axis.typical(rng) for name, axis in curve.axes.items()}
    truth |= {name: rng.normal(*curve.amplitudes[name]) for name in free}
    clean = forward(**{name: np.array([value]) for name, value in truth.items()})[0]
    y = clean + curve.noise_sd * rng.standard_normal(len(clean))
    prior = {name: axis.prior for name, axis in curve.axes.items()}
    prior |= {name: iv.Gaussian(curve.amplitudes[name][0], sd=curve.amplitudes[name][1]) for name in free}
    noise, levels, log_level = iv.GaussianNoise(sd=curve.noise_sd), np.log([curve.noise_sd]), np.zeros(1)
    if not noise_known:
        sigma = lognormal(curve.noise_sd * log_uniform(rng, 0.4, 3), 1.0)
        prior["sigma"], truth["sigma"] = sigma.prior, curve.noise_sd
        noise = iv.GaussianNoise(sd=lambda prediction, sigma: sigma + 0 * prediction)
        levels = np.log(curve.noise_sd) + np.arange(-2.5, 4, 0.08)
        log_level = sigma.log_prior(levels)

    def joint(z):
        columns = basis(*(axis.natural(each) for axis, each in zip(axes, z.T, strict=True)))
        logs, moments = integrate_amplitudes((columns * sds[:, None])[:, sds > 0], y - means @ columns, np.exp(levels))
        log_prior = sum(axis.log_prior(each) for axis, each in zip(axes, z.T, strict=True))
        return logs + log_level + log_prior[:, None], moments

    def integrate():
        lower, upper, counts = np.array([(axis.lower, axis.upper, axis.cells) for axis in axes]).T
        centres, widths = adaptive_cells(
            lambda z: np.logaddexp.reduce(joint(z)[0], axis=1), lower, upper, counts.astype(int)
        )
        logs, moments = joint(centres)
        weights = normalised(logs + np.log(widths).sum(axis=1, keepdims=True))
        exact = [
            Exact(weights.sum(axis=1), centre, width**2 / 12, axis.logarithmic)
            for axis, centre, width in zip(axes, centres.T, widths.T, strict=True)
        ]
        heavy = np.nonzero(weights > NEGLIGIBLE)
        for mean, sd, own, variance in zip(means[sds > 0], sds[sds > 0], *(m.T for m in moments(*heavy)), strict=True):
            exact.append(Exact(weights[heavy], mean + sd * own, sd**2 * variance))
        return exact + [Exact(weights.sum(axis=0), levels, np.full(len(levels), 0.08**2 / 12), True)] * (
            not noise_known
        )

    return Fit(curve.name, iv.Problem(iv.Model(forward, vectorized=True), prior, noise), y, truth, integrate)


def lognormal_profile(rng):
    """Each level, and each layer between two, is seen through a response. The prior is a Markov chain along them."""
    size, log_sd, link = rng.integers(6, 31), rng.uniform(0.4, 1.0), rng.uniform(0.3, 0.85)
    responses = {"linear": lambda x: x, "absorbing": lambda x: np.exp(-0.7 * x), "saturating": lambda x: x / (1 + x)}
    name = rng.choice(list(responses))
    respond, noise = responses[name], log_uniform(rng, 0.04, 0.15) * (3 if name == "linear" else 1)
    level_sd = noise * log_uniform(rng, 1, 6, size)
    cov = log_sd**2 * link ** np.abs(np.subtract.outer(*[np.arange(size)] * 2))

    def forward(x):
        return np.concatenate([respond(x), respond((x[..., 1:] + x[..., :-1]) / 2)], axis=-1)

    truth, sd = np.exp(np.linalg.cholesky(cov) @ rng.standard_normal(size)), np.r_[level_sd, np.full(size - 1, noise)]
    y = forward(truth) + sd * rng.standard_normal(len(sd))

    def integrate():
        """The forward-backward algorithm on a grid."""
        # The grid is even in log x, so a large x needs a finer one.
        z, variance = lognormal(1, log_sd).grid(max(400, int(80 * truth.max())))
        x, steps = np.exp(z), -((z - link * z[:, None]) ** 2) / (2 * log_sd**2 * (1 - link**2))
        own = normalised(-(((y[:size, None] - respond(x)) / level_sd[:, None]) ** 2) / 2, axis=1)
        layers = respond((x + x[:, None]) / 2)
        pairs = [np.exp(steps - ((value - layers) / noise) ** 2 / 2) for value in y[size:]]
        ahead, behind = [np.exp(-((z / log_sd) ** 2) / 2) * own[0]], [np.ones(len(z))]
        for i in range(size - 1):
            ahead.append(ahead[-1] / ahead[-1].sum() @ pairs[i] * own[i + 1])
            behind.append(pairs[-1 - i] @ (own[-1 - i] * behind[-1] / behind[-1].sum()))
        weights = np.array(ahead) * behind[::-1]
        return [Exact(each / each.sum(), z, np.full(len(z), variance), True) for each in weights]

    prior = iv.LogNormal(np.ones(size), log_cov=cov)
    problem = iv.Problem(iv.Model(forward, vectorized=True), prior, iv.GaussianNoise(sd=sd))
    return Fit(f"a lognormal profile, {name}", problem, y, {"x": truth}, integrate)


def global_fit(rng):
    """Several curves, each with its own rate and amplitude, share one shape parameter."""
    count, noise, log_sd = rng.integers(3, 15), log_uniform(rng, 0.03, 0.12), rng.uniform(0.4, 0.9)
    t = np.geomspace(0.1, rng.uniform(1.5, 5), rng.integers(5, 9))
    shapes = {
        "decays": lambda rate, power: np.exp(-((rate * t) ** power)),
        "dose-response curves": lambda rate, power: expit(power * np.log(rate * t)),
    }
    name, power_axis, rate_axis = rng.choice(list(shapes)), lognormal(1, 0.25), lognormal(1, log_sd)

    def forward(power, rate, amount):
        return (amount[..., None] * shapes[name](rate[..., None], power[:, None, None])).reshape(len(power), -1)

    truth = {"power": power_axis.typical(rng), "rate": rng.lognormal(0, log_sd, count)}
    truth["amount"] = rng.normal(1, 0.3, count)
    y = forward(*(np.array([value]) for value in truth.values()))[0] + noise * rng.standard_normal(count * len(t))

    def integrate():
        """Given the shared unknown, the curves are independent."""
        (p, p_variance), (r, r_variance) = power_axis.grid(150), rate_axis.grid(300)
        shape = shapes[name](np.exp(r)[:, None], np.exp(p)[:, None, None])
        square, cross = np.vecdot(shape, shape)[..., None], shape @ y.reshape(count, -1).T
        precision, pull = square / noise**2 + 1 / 0.3**2, cross / noise**2 + 1 / 0.3**2
        logs = (pull**2 / precision - np.log(precision)) / 2 + rate_axis.log_prior(r)[:, None]
        shared = normalised(logsumexp(logs, axis=1).sum(axis=1) + power_axis.log_prior(p))
        weights = shared[:, None, None] * normalised(logs, axis=1)
        rates = [Exact(each, r, np.full(len(r), r_variance), True) for each in weights.sum(axis=0).T]
        amounts = [
            Exact(own[heavy := own > NEGLIGIBLE], mean[heavy], 1 / precision.T[0][heavy])
            for own, mean in zip(weights.T, (pull / precision).T, strict=True)
        ]
        return [Exact(shared, p, np.full(len(p), p_variance), True), *rates, *amounts]

    prior = {"power": power_axis.prior, "rate": iv.LogNormal(np.ones(count), log_sd=log_sd)}
    prior["amount"] = iv.Gaussian(np.ones(count), sd=0.3)
    problem = iv.Problem(iv.Model(forward, vectorized=True), prior, iv.GaussianNoise(sd=noise))
    return Fit(f"a global fit of {name}", problem, y, truth, integrate)


CURVES = (saturating_curves, sums_of_exponentials, aliases, fringes, overlapping_peaks)
FAMILIES = {
    **{kind.__name__.replace("_", " "): lambda rng, kind=kind: separable(rng, kind(rng)) for kind in CURVES},
    "unknown noise levels": lambda rng: separable(rng, CURVES[rng.integers(len(CURVES))](rng), noise_known=False),
    "many nonlinear directions": lambda rng: (lognormal_profile if rng.random() < 0.5 else global_fit)(rng),
}


def field_fit(seed):
    """The fit with this number. Every other one of a family starts from the truth, and the rest from the default."""
    family = list(FAMILIES)[seed % len(FAMILIES)]
    fit = FAMILIES[family](np.random.default_rng([seed, 11]))
    fit.family, fit.start = family, fit.truth if seed // len(FAMILIES) % 2 else None
    return fit
