"""When should three blood samples be drawn?

Run `python -m inversa.examples.blood_samples`. A patient takes one dose by mouth, and the drug passes through one
compartment. The samples are to show how this patient absorbs and clears it. The population is invented, with values
like those of theophylline.
"""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import exprel

import inversa as iv

from ..arrays import Array

DOSE = 320.0  # mg
TIMES = np.concatenate([np.arange(0.25, 4, 0.25), np.arange(4, 12, 0.5), np.arange(12, 49, 1.0)])  # h
HABIT = (1.0, 4.0, 8.0)


def concentration(absorption: float, clearance: float, volume: float, times: Array = TIMES) -> Array:
    """The concentration in mg/L, written so that it holds where absorption and elimination have the same rate."""
    slow, fast = sorted([absorption, clearance / volume])
    return DOSE / volume * absorption * times * np.exp(-slow * times) * exprel((slow - fast) * times)


def assay_sd(prediction: Array) -> Array:
    """The error of the assay, which grows with the concentration."""
    return 0.1 + 0.1 * prediction


def problem() -> iv.Problem:
    """A patient from the population, with a channel for each time at which a sample could be drawn."""
    return iv.Problem(
        concentration,
        {
            "absorption": iv.LogNormal(1.5, log_sd=0.7, units="1/h"),
            "clearance": iv.LogNormal(2.8, log_sd=0.4, units="L/h"),
            "volume": iv.LogNormal(32.0, log_sd=0.25, units="L"),
        },
        iv.GaussianNoise(sd=assay_sd, units="mg/L", channels=xr.DataArray(TIMES, dims="time", attrs={"units": "h"})),
        derived={"exposure": iv.Derived(lambda clearance: DOSE / clearance, units="mg h/L")},
    )


def measurement(seed: int = 0) -> Array:
    """Simulated samples at the habitual times from a patient who clears the drug slowly, and NaN at the other times."""
    clean = concentration(absorption=1.1, clearance=2.0, volume=35.0)
    noisy = np.random.default_rng(seed).normal(clean, assay_sd(clean))
    return np.where(np.isin(TIMES, HABIT), noisy, np.nan)


def designs(draws: int = 100) -> dict[str, Any]:
    """The study by heading: the best times for all three unknowns and for the exposure, and those beside others."""
    patient = problem()
    overall = iv.select_channels(patient, 3, draws=draws)
    exposure = iv.select_channels(patient, 3, target="exposure", draws=draws)
    in_clinic = iv.select_channels(patient, 3, candidates=TIMES <= 8)
    schedules: dict[str, Any] = {
        "habit": HABIT,
        "overall": overall.channels,
        "exposure": exposure.channels,
        "one visit": in_clinic.channels,
    }
    scenarios = {
        f"{name} ({', '.join(f'{time:g}' for time in sorted(times))} h)": iv.Scenario(patient, channels=times)
        for name, times in schedules.items()
    }
    return {
        "The best times for absorption, clearance and volume": overall,
        "The best times for the exposure alone": exposure,
        "Those beside other schedules": iv.compare_designs(scenarios, target="exposure", criterion="D", draws=draws),
    }


def main() -> None:
    """Print a retrieval from the habitual times, and the study."""
    print(iv.retrieve(problem(), measurement()))
    for heading, result in designs().items():
        print(f"\n== {heading} ==\n{result}")


if __name__ == "__main__":
    main()
