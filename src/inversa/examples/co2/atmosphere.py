"""The air that the light passes through."""

from dataclasses import dataclass

import numpy as np
from scipy import constants

from inversa.arrays import Array

from .absorption import cross_section
from .hitran import Lines

HPA_PER_ATM = 1013.25


@dataclass(frozen=True, eq=False)
class Atmosphere:
    """The levels above an observer, from the ground up.

    Attributes:
        altitude: In km.
        pressure: In atm.
        temperature: In K.
        co2: The prior's mole fraction in moist air.
        h2o: The same for water.
        vertical_air: The molecules of air per cm² that each level stands for, straight up.
        slant_air: The same along the light's path.
    """

    altitude: Array
    pressure: Array
    temperature: Array
    co2: Array
    h2o: Array
    vertical_air: Array
    slant_air: Array

    def optical_depth(self, lines: Lines, wavenumber: Array, mole_fraction: Array) -> Array:
        """The slant optical depth of each level (rows), per unit of a gas whose mole fraction is near this one."""
        levels = zip(self.slant_air, self.pressure, self.temperature, mole_fraction, strict=True)
        return np.array([air * cross_section(lines, wavenumber, p, t, mole_fraction=x) for air, p, t, x in levels])

    def column(self, co2: Array) -> Array:
        """The vertical column, in molecules/cm², of a profile in ppm."""
        return co2 @ (1e-6 * self.vertical_air)

    def xco2(self, co2: Array) -> Array:
        """The column's mole fraction in dry air, in ppm, of a profile in ppm."""
        return co2 @ self.vertical_air / (self.vertical_air @ (1 - self.h2o))

    def scale_factor(self, co2: Array) -> Array:
        """The column of a profile in ppm, over the prior's column."""
        return self.column(co2) / (self.vertical_air @ self.co2)


def vertical_air(altitude: Array, density: Array, observer: float) -> Array:
    """The integral of density above the observer's altitude, shared among the levels.

    Between levels the density is exponential and mole fractions are linear.
    """
    height = np.linspace(observer, altitude[-1], 10_000)
    air = np.exp(np.interp(height, altitude, np.log(density)))
    return np.array([np.trapezoid(air * np.interp(height, altitude, level), height) for level in np.eye(len(altitude))])


def standard_atmosphere(layers: int, air_mass: float, co2: float = 420e-6) -> Atmosphere:
    """A dry mid-latitude atmosphere in layers of equal mass, on a path that holds `air_mass` vertical columns."""
    pressure = 1 - (np.arange(layers) + 0.5) / layers
    # The temperature falls from 288 K by 6.5 K/km until it is 217 K.
    temperature = np.maximum(288.15 * pressure**0.1903, 216.65)
    troposphere = (288.15 - temperature) / 6.5
    stratosphere = 6.342 * np.log(np.maximum(0.2234 / pressure, 1))
    molecules_per_cm2 = 1e-4 * constants.atm / (constants.g * 28.964 * constants.atomic_mass)
    air = np.full(layers, molecules_per_cm2 / layers)
    return Atmosphere(
        troposphere + stratosphere, pressure, temperature, np.full(layers, co2), np.zeros(layers), air, air_mass * air
    )
