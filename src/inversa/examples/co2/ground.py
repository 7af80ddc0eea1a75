"""CO2 from the ground: the problem for a measured spectrum of the sun, and for a simulated one."""

from dataclasses import replace

import numpy as np

import inversa as iv
from inversa.arrays import Array

from .absorption import even_step
from .atmosphere import Atmosphere, standard_atmosphere
from .band import weak_band
from .common import Backend, channels_at, co2_prior, namespace
from .hitran import Lines
from .molecules import CO2
from .residuals import residual_bands
from .transmission import SolarLines, Spectrometer, Transmission

_ERROR_WIDTH = 0.5  # cm⁻¹; a line that is modelled badly spoils about this much of the spectrum
_TEMPERATURE_SD = 1.0  # K, about the error of a weather analysis


def ground_based() -> tuple[iv.Problem, Array]:
    """A simulated spectrum of the sun at 1.6 µm, seen by a portable spectrometer, and the problem to solve for it.

    The truth is the prior's 420 ppm with up to 8 ppm more near the ground, so that its column is 422 ppm.

    Returns:
        The problem and the measurement.
    """
    wavenumber = np.linspace(6200.0, 6255.0, 1101).round(2)
    atmosphere = standard_atmosphere(layers=8, air_mass=1.5)
    model = Transmission.build(wavenumber, weak_band(), atmosphere, Spectrometer(10.0, field_of_view=0.003))
    noise_sd = 0.002
    clean = model(co2=420.0 + np.array([8, 5, 2, 1, 0, 0, 0, 0]), continuum=np.array([1.0, 0.02, -0.005]), shift=0.003)
    signal = clean + noise_sd * np.random.default_rng(0).standard_normal(len(clean))
    noise = iv.GaussianNoise(sd=noise_sd, channels=channels_at(wavenumber))
    return iv.Problem(model, _priors(model, atmosphere, level=1.0), noise, derived=_columns(atmosphere)), signal


def measured(
    wavenumber: Array,
    signal: Array,
    lines: Lines,
    atmosphere: Atmosphere,
    spectrometer: Spectrometer,
    solar_lines: SolarLines | None = None,
    *,
    line_strength_sd: float = 0.01,
    backend: Backend = "numpy",
) -> iv.Problem:
    """The problem for a measured spectrum of the sun. Pass it to `retrieve` or `infer` with the same `signal`.

    The noise covariance is estimated from the residuals of a first fit, so this takes a few seconds.

    Args:
        wavenumber: Evenly spaced and rising, in cm⁻¹.
        signal: In any units, with NaN for a missing channel.
        lines: Those of CO2 and H2O. Other molecules are left out.
        atmosphere: The known pressures and temperatures, the path, and the prior's gases.
        spectrometer: The instrument.
        solar_lines: The sun's own lines.
        line_strength_sd: The relative error common to all of CO2's lines. No residual can reveal it, since it looks
            exactly like more CO2.
        backend: `"numpy"`, or `"jax"` to compile the model and its derivatives.
    """
    if not np.any((lines.molecule == CO2) & (wavenumber[0] < lines.position) & (lines.position < wavenumber[-1])):
        raise iv.InputError(
            f"`lines` has no CO2 line from {wavenumber[0]:g} to {wavenumber[-1]:g} cm⁻¹. Add those of this window."
        )
    level = np.nanpercentile(signal, 95)
    if not level > 0:
        raise iv.InputError(f"`signal` is mostly below {level:g}. Give the intensity of the light, which is positive.")
    transmission = Transmission.build(wavenumber, lines, atmosphere, spectrometer, solar_lines, namespace(backend))
    model, priors = iv.Model(transmission, backend=backend), _priors(transmission, atmosphere, level)

    first = iv.retrieve(iv.Problem(model, priors, iv.GaussianNoise(sd=0.01 * level)), signal)
    fitted = replace(transmission, xp=np)(**{name: first[name].x for name in priors})
    bands = residual_bands(signal - fitted, max(round(_ERROR_WIDTH / even_step(wavenumber)), 4))
    return iv.Problem(
        model,
        priors,
        iv.GaussianNoise(cov=iv.covariance.Banded(bands), channels=channels_at(wavenumber)),
        parameters={
            "strength_error": iv.Gaussian(0.0, sd=line_strength_sd),
            "temperature_error": iv.Gaussian(0.0, sd=_TEMPERATURE_SD, units="K"),
        },
        derived=_columns(atmosphere),
    )


def _priors(model: Transmission, atmosphere: Atmosphere, level: float) -> dict[str, iv.Gaussian]:
    """Loose priors for whatever the model has, given the rough level of the signal."""
    priors = {
        "co2": co2_prior(atmosphere, column_sd=0.1, shape_sd=0.01),
        "continuum": iv.Gaussian([level, 0, 0], sd=level / 2, coords={"term": ["level", "tilt", "curvature"]}),
        "shift": iv.Gaussian(0.0, sd=0.02, units="cm⁻¹"),
    }
    if model.h2o_depth.any():
        priors["h2o"] = iv.Gaussian(1.0, sd=0.5, units="× prior")
    if model.solar_transform.any():
        priors["solar_shift"] = iv.Gaussian(0.0, sd=0.02, units="cm⁻¹")
    return priors


def _columns(atmosphere: Atmosphere) -> dict[str, iv.Derived]:
    return {
        "xco2": iv.Derived(atmosphere.xco2, units="ppm"),
        "column": iv.Derived(atmosphere.column, units="molecules/cm²"),
        "scale_factor": iv.Derived(atmosphere.scale_factor, units="× prior"),
    }
