"""CO2 from orbit, where an aerosol layer makes the posterior of the column skewed."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

import inversa as iv
from inversa.arrays import Array, Namespace

from .atmosphere import HPA_PER_ATM, Atmosphere, standard_atmosphere
from .band import weak_band
from .common import Backend, channels_at, co2_prior, namespace

_AIR_MASS = 2.5  # down from a sun 48° off the zenith, and straight up
_RESOLUTION = 0.13  # cm⁻¹, the sd of the spectrometer's Gaussian line shape
_DEFLECTED = 0.3  # the share of the aerosol's extinction that is not scattered forward
_AEROSOL_ALBEDO = 0.1  # the reflectance of a thick layer


@dataclass(frozen=True, eq=False)
class Reflection:
    """The reflectance that a satellite sees: the ground through an aerosol layer, plus the layer itself.

    Light that the layer turns back never meets the CO2 below it, so more aerosol looks like less CO2.

    Attributes:
        co2_depth: The optical depth of 1 ppm of CO2 in each layer, down and up again, on a fine grid.
        above: Polynomials in the aerosol's pressure for the share of each layer that lies above it.
        line_shape: The weight of each point of the fine grid in each channel.
        xp: `numpy` or `jax.numpy`.
    """

    co2_depth: Array
    above: Array
    line_shape: Array
    xp: Namespace = np

    @classmethod
    def build(cls, wavenumber: Array, atmosphere: Atmosphere) -> "Reflection":
        """The model of channels at these wavenumbers, in cm⁻¹, for a few layers of equal mass."""
        grid = np.arange(wavenumber[0] - 5 * _RESOLUTION, wavenumber[-1] + 5 * _RESOLUTION, 0.02)
        line_shape = np.exp(-(((grid[:, None] - wavenumber) / _RESOLUTION) ** 2) / 2)
        # A polynomial through the layers' edges keeps the model smooth as the aerosol moves between layers.
        layers = len(atmosphere.pressure)
        edges = np.linspace(1, 0, layers + 1)
        above = np.polynomial.polynomial.polyfit(edges, np.triu(np.ones((layers + 1, layers))), layers)
        co2_depth = 1e-6 * atmosphere.optical_depth(weak_band(), grid, atmosphere.co2)
        return cls(co2_depth, above, line_shape / line_shape.sum(axis=0))

    def __call__(self, co2: Array, albedo: ArrayLike, aerosol_depth: ArrayLike, aerosol_pressure: ArrayLike) -> Array:
        """The reflectance in each channel, for one state or for many along a leading axis."""
        xp = self.xp
        albedo, depth, pressure = (xp.asarray(each)[..., None] for each in (albedo, aerosol_depth, aerosol_pressure))
        share_above = (pressure / HPA_PER_ATM) ** np.arange(len(self.above)) @ self.above
        through = xp.exp(-_AIR_MASS * _DEFLECTED * depth)
        from_ground = albedo * through * xp.exp(-co2 @ self.co2_depth)
        from_aerosol = _AEROSOL_ALBEDO * (1 - through) * xp.exp(-(share_above * co2) @ self.co2_depth)
        return (from_ground + from_aerosol) @ self.line_shape


def satellite(backend: Backend = "numpy") -> tuple[iv.Problem, Array]:
    """A simulated sounding from orbit, whose aerosol the spectrum cannot tell from a change in CO2 and albedo.

    The truth is 428 ppm over ground of albedo 0.25, under an aerosol of optical depth 0.1 at 500 hPa. The mode lies
    at the prior's clean air, where aerosol hardly matters, so the Gaussian answer misses the long tail of hazy states
    with more CO2.

    Args:
        backend: `"numpy"` or `"jax"`. The measurement is the same for both.

    Returns:
        The problem and the measurement.
    """
    wavenumber = np.linspace(6235.6, 6244.42, 64).round(2)
    atmosphere = standard_atmosphere(layers=5, air_mass=_AIR_MASS)
    reflection = Reflection.build(wavenumber, atmosphere)
    noise_sd = 0.0006
    clean = reflection(co2=np.full(5, 428.0), albedo=0.25, aerosol_depth=0.1, aerosol_pressure=500.0)
    problem = iv.Problem(
        iv.Model(replace(reflection, xp=namespace(backend)), backend=backend, vectorized=backend == "numpy"),
        prior={
            "co2": co2_prior(atmosphere, column_sd=0.05, shape_sd=0.005),
            "albedo": iv.Gaussian(0.25, sd=0.1),
            "aerosol_depth": iv.LogNormal(0.02, log_sd=1.5),
            "aerosol_pressure": iv.Gaussian(600.0, sd=150.0, lower=100.0, upper=1000.0, units="hPa"),
        },
        noise=iv.GaussianNoise(sd=noise_sd, units="reflectance", channels=channels_at(wavenumber)),
        derived={"xco2": iv.Derived(atmosphere.xco2, units="ppm")},
    )
    return problem, clean + noise_sd * np.random.default_rng(0).standard_normal(len(clean))
