"""Small problems whose answers are known, for the tests of plots and reports."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import inversa as iv

HEIGHT = np.array([0.0, 1, 2, 4, 7, 10])
K = np.exp(-HEIGHT / np.geomspace(0.5, 9, 5)[:, None])
PRIOR_MEAN, PRIOR_SD, NOISE_SD = 288 - 6.5 * HEIGHT, 3.0, 0.4
Y = K @ (PRIOR_MEAN + np.sin(HEIGHT)) + np.array([0.3, -0.2, 0.1, 0.4, -0.3])
# The linear Gaussian answer, in closed form.
COV = np.linalg.inv(K.T @ K / NOISE_SD**2 + np.eye(6) / PRIOR_SD**2)
GAIN = COV @ K.T / NOISE_SD**2
X = PRIOR_MEAN + GAIN @ (Y - K @ PRIOR_MEAN)

AWKWARD = r"$\frac{ <script>alert(1)</script> & $"


def axes():
    return Figure().subplots()


def drawn(ax, label):
    """The one artist whose label starts so."""
    (artist,) = [each for each in ax.get_children() if str(each.get_label()).startswith(label)]
    return artist


@cache
def sounder(dimension="height", derived="mean", units="K"):
    height = xr.DataArray(HEIGHT, dims=dimension, attrs={"units": "km"})
    return iv.Problem(
        lambda t: K @ t,
        {"t": iv.Gaussian(PRIOR_MEAN, sd=PRIOR_SD, units=units, coords=height)},
        iv.GaussianNoise(sd=NOISE_SD, units=units, channels={"frequency": [51.0, 52, 53, 54, 55]}),
        derived={derived: iv.Derived(lambda t: t.mean(), units=units)},
    )


@cache
def square():
    return iv.Problem(lambda x: x**2, iv.Gaussian(2.0, sd=2.0), iv.GaussianNoise(sd=0.5))


@cache
def square_posterior():
    return iv.infer(square(), 9.5)


def soundings(count, failed=()):
    """A batch as `retrieve_many` gives it, whose `level` rises from 0 to 1. Failed soundings hold a wild value."""
    level, status = np.linspace(0, 1, count), np.ones(count, np.int8)
    level[list(failed)], status[list(failed)] = 1e6, iv.Status.MAX_ITERATIONS
    variables = {
        "level": ("time", level, {"units": "ppm"}),
        "level_sd": ("time", np.full(count, 0.01)),
        "t": (("time", "pressure"), level[:, None] + np.arange(6)),
        "t_sd": (("time", "pressure"), np.ones((count, 6))),
        "status": ("time", status),
        "p_value": ("time", (np.arange(count) + 0.5) / count),
    }
    time = pd.date_range("2026-03-01", periods=count, freq="s")
    return xr.Dataset(variables, {"time": time, "pressure": 1000 - 150 * np.arange(6)})
