"""Which channel should a microwave radiometer add for the water column?

Run `python -m inversa.examples.radiometer`. The instrument looks straight up from the ground, through a thin cloud.

The physics is simplified, to keep the example short: two water lines and a continuum, one smooth band for all the
oxygen lines, a Debye law for the cloud, no scattering, and radiance proportional to temperature. The brightness
temperatures are realistic in size and shape, but this is no model for real data.
"""

from typing import Any

import numpy as np
import xarray as xr

import inversa as iv

from ..arrays import Array

HEIGHT = np.array([0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.5, 7.0, 9.0, 12.0])  # km
PRESSURE = np.exp(-HEIGHT / 7.9)  # relative to the ground
TEMPERATURE = np.maximum(288.0 - 6.5 * HEIGHT, 217.0)  # K
HUMIDITY = 6.5 * np.exp(-HEIGHT / 2.2)  # g/m³
CLOUD_LAYER = 3  # from 1 to 1.5 km
COSMIC_BACKGROUND = 2.73  # K

PRESENT = (23.84, 31.4, 52.28, 54.94, 58.0)  # GHz
CANDIDATES = (18.7, 22.24, 23.04, 25.44, 27.84, 36.5, 51.26, 53.86, 89.0, 150.0, 166.0, 176.3, 180.3)
FREQUENCY = np.sort([*PRESENT, *CANDIDATES])


def absorption(temperature: Array, humidity: Array, line_strength: Array, continuum: Array) -> Array:
    """The absorption coefficient of the gases (k, levels, channels), per km."""
    cold, pressure = 288.0 / temperature[..., None], PRESSURE[:, None]
    width = 2.9 * pressure * cold**0.7

    def line(centre: float) -> Array:
        """The Van Vleck-Weisskopf shape."""
        wings = sum(width / ((FREQUENCY + side * centre) ** 2 + width**2) for side in (-1, 1))
        return (FREQUENCY / centre) ** 2 * wings

    lines = (0.0145 * line(22.235) + 2.7 * cold * line(183.31)) * line_strength[:, None, None]
    smooth = 7.5e-7 * FREQUENCY**2 * pressure * cold**3 * continuum[:, None, None]
    offset = FREQUENCY - 60.0
    oxygen = (5.5 * np.exp(-((offset / 3.7) ** 2)) + 5.1 / (offset**2 + 9.0) + 0.001) * (pressure * cold) ** 2
    return humidity[..., None] * (lines + smooth) + oxygen


def brightness(temperature: Array, humidity: Array, cloud: Array, line_strength: Array, continuum: Array) -> Array:
    """Brightness temperatures (k, channels) in K, for k atmospheres."""
    coefficient = absorption(temperature, humidity, line_strength, continuum)
    depth = np.sqrt(coefficient[:, 1:] * coefficient[:, :-1]) * np.diff(HEIGHT)[:, None]
    depth[:, CLOUD_LAYER] += cloud[:, None] * 2.1e-7 * FREQUENCY**2 / (1 + (FREQUENCY / 110.0) ** 2)

    # The emission of a layer whose temperature is linear in optical depth, seen from below.
    bottom, top, opacity = temperature[:, :-1, None], temperature[:, 1:, None], -np.expm1(-depth)
    emitted = bottom * opacity + (top - bottom) * (opacity / depth + opacity - 1)
    reached = np.cumsum(depth, axis=1)
    return (emitted * np.exp(depth - reached)).sum(axis=1) + COSMIC_BACKGROUND * np.exp(-reached[:, -1])


def water_column(humidity: Array) -> float:
    """The integrated water vapour, in kg/m²."""
    return float(np.trapezoid(humidity, HEIGHT))


def problem(noise_factor: float = 1.0) -> iv.Problem:
    """The radiometer with its present channels and all the candidates. Their noise is multiplied by `noise_factor`."""
    levels = xr.DataArray(HEIGHT, dims="height", attrs={"units": "km"})
    channels = xr.DataArray(FREQUENCY, dims="frequency", attrs={"units": "GHz"})
    prior = {
        "temperature": iv.Gaussian(
            TEMPERATURE, cov=iv.covariance.exponential(HEIGHT, 3.0, 2.5), units="K", coords=levels
        ),
        "humidity": iv.LogNormal(
            HUMIDITY, log_cov=iv.covariance.exponential(HEIGHT, 0.3, 1.5), units="g/m³", coords=levels
        ),
        "cloud": iv.LogNormal(50.0, log_sd=0.6, units="g/m²"),
    }
    # Receivers are noisier at high frequencies, and neighbouring channels share part of their calibration error.
    receiver = np.where(FREQUENCY < 80, 0.25, 0.8)
    cov = np.diag(receiver**2) + iv.covariance.exponential(FREQUENCY, 0.25, 8.0)
    return iv.Problem(
        iv.Model(brightness, vectorized=True),
        prior,
        iv.GaussianNoise(cov=noise_factor**2 * cov, units="K", channels=channels),
        parameters={"line_strength": iv.Gaussian(1.0, sd=0.01), "continuum": iv.Gaussian(1.0, sd=0.08)},
        derived={"water_column": iv.Derived(water_column, units="kg/m²")},
    )


def measurement(seed: int = 0) -> Array:
    """A simulated spectrum of a warm and moist day, with NaN in the channels that the instrument does not have yet."""
    one = np.ones(1)
    temperature, humidity = TEMPERATURE + 3 * np.exp(-HEIGHT / 2), HUMIDITY * (1 + 0.3 * np.exp(-((HEIGHT - 1) ** 2)))
    clean, noise = brightness(temperature[None], humidity[None], 70 * one, one, one)[0], problem().noise
    noisy = noise.sample(np.random.default_rng(seed), clean, np.asarray(noise.scale))
    return np.where(np.isin(FREQUENCY, PRESENT), noisy, np.nan)


def designs(draws: int = 30) -> dict[str, Any]:
    """The study by heading: today's error budget, the best channel to add, and that beside other upgrades."""
    radiometer = problem()
    best = iv.select_channels(radiometer, 1, target="water_column", given=PRESENT, draws=draws)
    today = iv.Scenario(radiometer, channels=PRESENT)
    upgrades = {
        "today": today,
        f"add {best.channels[0]:g} GHz": iv.Scenario(radiometer, channels=[*PRESENT, *best.channels]),
        "add 89 GHz": iv.Scenario(radiometer, channels=[*PRESENT, 89.0]),
        "half the noise": iv.Scenario(problem(noise_factor=0.5), channels=PRESENT),
        "two radiometers": [today, today],
    }
    return {
        "What limits the water column today": iv.error_budget(best.after(0), "water_column"),
        "Which channel to add": best,
        "That channel beside other upgrades": iv.compare_designs(upgrades, target="water_column", draws=draws),
    }


def main() -> None:
    """Print a retrieval with today's channels, and the study."""
    print(iv.retrieve(problem(), measurement())["water_column"])
    for heading, result in designs().items():
        print(f"\n== {heading} ==\n{result}")


if __name__ == "__main__":
    main()
