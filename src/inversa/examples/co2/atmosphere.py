"""The air that the light passes through."""

from dataclasses import dataclass

import numpy as np

from inversa.arrays import Array

from .absorption import cross_section
from .hitran import Lines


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
