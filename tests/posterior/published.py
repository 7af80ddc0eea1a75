"""Problems on real data, read from the reference folder."""

import json

import numpy as np
import pandas as pd
from scipy import integrate, stats

import inversa as iv
from tests.shared import SHARED, radiometer


def radiometer_problem(forward=None):
    module = radiometer()
    data, levels = module.DATA, module.LEVELS
    parts = {"temperature": slice(levels), "humidity": slice(levels, None)}
    sd = np.sqrt(data["prior_cov"].diagonal())
    blocks = {name: iv.Gaussian(data["prior_mean"][part], sd=sd[part]) for name, part in parts.items()}
    problem = iv.Problem(
        lambda temperature, humidity: (forward or module.forward)(np.r_[temperature, humidity]),
        iv.Joint(blocks, correlation=data["prior_cov"] / np.outer(sd, sd)),
        iv.GaussianNoise(sd=data["noise_sd"]),
        derived={"column": lambda temperature, humidity: module.water_column(np.r_[temperature, humidity])},
    )
    return problem, data["y"]


def theophylline(prior):
    """Subject 4, in log k, log ka and log CL."""
    rows = pd.read_csv(SHARED / "data" / "pk" / "theoph.csv").query("Subject == 4")
    dose, time = rows.Dose.iloc[0], rows.Time.to_numpy()

    def concentration(x):
        k, ka, clearance = np.exp(x).T[..., None]
        return dose * k * ka * (np.exp(-k * time) - np.exp(-ka * time)) / (clearance * (ka - k))

    return iv.Problem(
        iv.Model(concentration, vectorized=True), prior, iv.GaussianNoise(sd=0.8465)
    ), rows.conc.to_numpy()


def posteriordb(name):
    """The problem, its measurement, the names of the quantities in the reference's order, and the reference."""
    folder = SHARED / "data" / "posteriordb" / name
    data, reference = (json.loads((folder / f"{file}.json").read_text()) for file in ("data", "reference_summary"))
    return *POSTERIORS[name]({key: np.array(value, float) for key, value in data.items()}), reference


def eight_schools(data):
    def theta(mu, tau, eta):
        return mu + tau * eta

    prior = {"mu": iv.Gaussian(0, sd=5), "tau": stats.halfcauchy(0, 5), "eta": iv.Gaussian(np.zeros(8), sd=1)}
    problem = iv.Problem(theta, prior, iv.GaussianNoise(sd=data["sigma"]), derived={"theta": theta})
    return problem, data["y"], ["theta", "mu", "tau"]


def kilpisjarvi(data):
    prior = {
        "alpha": iv.Gaussian(data["pmualpha"], sd=data["psalpha"]),
        "beta": iv.Gaussian(data["pmubeta"], sd=data["psbeta"]),
        "sigma": iv.Flat(1.0, lower=0),
    }
    noise = iv.GaussianNoise(sd=lambda prediction, sigma: sigma)
    return iv.Problem(lambda alpha, beta: alpha + beta * data["x"], prior, noise), data["y"], list(prior)


def gp_pois_regr(data):
    squares, jitter = np.subtract.outer(data["x"], data["x"]) ** 2, 1e-10 * np.eye(11)

    def f(rho, alpha, eta):
        return np.linalg.cholesky(alpha**2 * np.exp(-squares / (2 * rho**2)) + jitter) @ eta

    prior = {"rho": stats.gamma(25, scale=1 / 4), "alpha": stats.halfnorm(0, 2), "eta": iv.Gaussian(np.zeros(11), sd=1)}
    problem = iv.Problem(lambda rho, alpha, eta: np.exp(f(rho, alpha, eta)), prior, iv.PoissonNoise(), derived={"f": f})
    return problem, data["k"], ["rho", "alpha", "f"]


def lotka_volterra(data):
    times = np.r_[0, data["ts"]]

    def populations(theta, z_init):
        a, b, c, d = theta.tolist()

        def rates(z, _):
            hare, lynx = z.tolist()
            return (a - b * lynx) * hare, (d * hare - c) * lynx

        return integrate.odeint(rates, z_init, times, rtol=1e-5, atol=1e-3).ravel()

    prior = {
        "theta": iv.Gaussian([1, 0.05, 1, 0.05], sd=[0.5, 0.05, 0.5, 0.05], lower=0),
        "z_init": iv.LogNormal([10, 10], log_sd=1),
        "sigma": iv.LogNormal(np.exp([-1, -1]), log_sd=1),
    }
    noise = iv.LogNormalNoise(log_sd=lambda prediction, sigma: np.tile(sigma, len(times)))
    return iv.Problem(populations, prior, noise), np.r_[data["y_init"], data["y"].ravel()], list(prior)


POSTERIORS = {build.__name__: build for build in (eight_schools, kilpisjarvi, gp_pois_regr, lotka_volterra)}
