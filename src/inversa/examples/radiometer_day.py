"""A day of radiometer soundings with a shared calibration offset, smoothed in time.

Run `python -m inversa.examples.radiometer_day`. The instrument is that of `inversa.examples.radiometer`, and the day is
simulated: the air forgets its state in six hours, clouds come and go at once, and all channels read too warm. For an
hour the radome is being cleaned, and in one sounding a bird sits on it.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import inversa as iv

from . import radiometer

OFFSET, MEMORY = 0.8, pd.Timedelta("6h")
SHARED = ["offset", "line_strength", "continuum"]


def problem() -> iv.Problem:
    """The radiometer with all its channels, and one offset that adds to them all."""
    plain = radiometer.problem()
    model = iv.Model(lambda offset, **rest: radiometer.brightness(**rest) + offset[:, None], vectorized=True)
    return plain.replace(forward=model, prior=plain.prior | {"offset": iv.Gaussian(0.0, sd=1.0, units="K")})


def simulate(count: int = 96, seed: int = 0) -> tuple[xr.DataArray, xr.Dataset]:
    """The brightness temperatures of a day, and its true temperature and water column."""
    rng, height = np.random.default_rng(seed), radiometer.HEIGHT
    time = pd.date_range("2024-06-21", periods=count, freq=pd.Timedelta("1D") / count, name="time")
    along = np.linalg.cholesky(iv.covariance.exponential((time - time[0]) / MEMORY, 1.0, 1.0))

    def weather(sd: float, length: float) -> np.ndarray:
        return along @ rng.multivariate_normal(0 * height, iv.covariance.exponential(height, sd, length), count)

    temperature, humidity = radiometer.TEMPERATURE + weather(3.0, 2.5), radiometer.HUMIDITY * np.exp(weather(0.3, 1.5))
    cloud, noise, ones = rng.lognormal(np.log(50), 0.6, count), radiometer.problem().noise, np.ones(count)
    clean = radiometer.brightness(temperature, humidity, cloud, 1.005 * ones, 0.95 * ones) + OFFSET
    measured = noise.sample(rng, clean, np.asarray(noise.scale))
    measured[time.hour == 10] = np.nan
    measured[2 * count // 3, ::2] += 40
    truth = {
        "temperature": (("time", "height"), temperature),
        "water_column": ("time", np.trapezoid(humidity, height)),
    }
    return xr.DataArray(measured, {"time": time, "frequency": radiometer.FREQUENCY}), xr.Dataset(truth, {"time": time})


def retrieve_day(measured: xr.DataArray, **options: Any) -> xr.Dataset:
    """All the soundings together. The options are those of `retrieve_many`."""
    air = iv.Markov("time", length=MEMORY)
    return iv.retrieve_many(problem(), measured, shared=SHARED, linked={"temperature": air, "humidity": air}, **options)


def main() -> None:
    """Print the offset, and the errors of the day's retrievals one by one and together."""
    measured, truth = simulate()
    with warnings.catch_warnings():
        # The summary says the same.
        warnings.simplefilter("ignore", iv.InversaWarning)
        alone, day = iv.retrieve_many(problem(), measured), retrieve_day(measured)
    print(day.summary)
    print(f"offset: {float(day.offset):.2f} ± {float(day.offset_sd):.2f} K, and in truth {OFFSET} K")
    print(f"from one sounding it is known to ± {float(alone.offset_sd.median()):.2f} K\n")
    errors = {
        (name, kind): {
            "rms error": float(((batch[name] - truth[name]).where(day.converged) ** 2).mean() ** 0.5),
            "rms sd": float((batch[f"{name}_sd"].where(day.converged) ** 2).mean() ** 0.5),
        }
        for name in truth
        for kind, batch in (("one by one", alone), ("together", day))
    }
    print(pd.DataFrame(errors).T.round(2))


if __name__ == "__main__":
    main()
