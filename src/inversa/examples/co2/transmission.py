"""The spectrum of the sun seen from the ground by a Fourier transform spectrometer."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from inversa.arrays import Array, Namespace
from inversa.errors import InputError

from .absorption import even_step
from .atmosphere import Atmosphere
from .hitran import Lines
from .molecules import CO2, H2O

_FINE_STEP = 0.004  # cm⁻¹; the narrowest lines have a Doppler sd of about this
_SIDE_LOBES = 150  # lines outside the window ring into it, so the fine grid runs on for this many lobes of the sinc


@dataclass(frozen=True)
class Spectrometer:
    """An unapodised Fourier transform spectrometer.

    Attributes:
        max_path_difference: In cm.
        field_of_view: The full angle, in radians.
    """

    max_path_difference: float
    field_of_view: float

    def __post_init__(self) -> None:
        if not 0.5 <= self.max_path_difference <= 1000:
            raise InputError(
                f"The maximum path difference is {self.max_path_difference:g}. Give it in cm, from 0.5 to 1000."
            )
        if not 0 <= self.field_of_view < 0.2:
            raise InputError(f"The field of view is {self.field_of_view:g}. Give it in radians, from 0 to 0.2.")

    def modulation(self, path_difference: Array, wavenumber: float) -> Array:
        """The Fourier transform of the instrument's line shape: a sinc, smoothed by a box for the field of view."""
        box = wavenumber * self.field_of_view**2 / 8
        inside = np.clip((self.max_path_difference - path_difference) / path_difference[1] + 0.5, 0, 1)
        return inside * np.sinc(box * path_difference)


class SolarLines(NamedTuple):
    """Lines in the sun's own spectrum: centres and widths in cm⁻¹, and the optical depth at each centre."""

    wavenumber: Array
    optical_depth: Array
    wing_width: Array
    doppler_width: Array

    def total_depth(self, grid: Array) -> Array:
        """The optical depth of all the lines, in the empirical shape for which TCCON lists them."""
        total = np.zeros(len(grid))
        for centre, depth, wing, doppler in zip(*self, strict=True):
            near = slice(*np.searchsorted(grid, centre + 20 * (wing + doppler) * np.array([-1, 1])))
            x = grid[near] - centre
            squared_width = np.sqrt(doppler**4 + (x * wing) ** 2 * (1 + abs(x) / (wing + 0.07)))
            total[near] += depth * np.exp(-(x**2) / squared_width)
        return total


@dataclass(frozen=True, eq=False)
class Transmission:
    """signal = continuum × [instrument line shape ∗ exp(−τ_CO2 − τ_H2O − τ_sun)].

    Pressure and temperature are not retrieved, so `build` sums the lines once, and a call only weights them.
    The line shape and the shifts are applied to the interferogram, where they are products and need no interpolation.
    The arrays stay NumPy float64 on either back end.

    Attributes:
        co2_depth: The optical depth of 1 ppm of CO2 at each level, on a fine grid.
        h2o_depth: That of the prior's water.
        strength_depth: The change in optical depth with the relative strength of CO2's lines.
        warming_depth: The change in CO2's optical depth when every level is 1 K warmer.
        solar_transform: The Fourier transform of the sun's optical depth.
        path_difference: The axis of that transform, in cm.
        modulation: The transform of the instrument's line shape.
        channels: Where the measured wavenumbers lie on the fine grid.
        legendre: Legendre polynomials across the channels, for the continuum.
        xp: `numpy` or `jax.numpy`.
    """

    co2_depth: Array
    h2o_depth: Array
    strength_depth: Array
    warming_depth: Array
    solar_transform: Array
    path_difference: Array
    modulation: Array
    channels: slice
    legendre: Array
    xp: Namespace

    @classmethod
    def build(
        cls,
        wavenumber: Array,
        lines: Lines,
        atmosphere: Atmosphere,
        spectrometer: Spectrometer,
        solar_lines: SolarLines | None = None,
        xp: Namespace = np,
    ) -> "Transmission":
        """The model of a spectrum at these evenly spaced wavenumbers, in cm⁻¹."""
        spacing = even_step(wavenumber)
        stride = math.ceil(spacing / _FINE_STEP)
        step = spacing / stride
        first = math.ceil(_SIDE_LOBES / spectrometer.max_path_difference / step)
        size = fft.next_fast_len(stride * len(wavenumber) + 2 * first, real=True)
        grid = wavenumber[0] + step * (np.arange(size) - first)
        path_difference = fft.rfftfreq(size, step)
        co2_depth, warmer_depth = (
            air.optical_depth(lines[lines.molecule == CO2], grid, air.co2)
            for air in (atmosphere, replace(atmosphere, temperature=atmosphere.temperature + 1))
        )
        return cls(
            co2_depth=1e-6 * co2_depth,
            h2o_depth=atmosphere.h2o @ atmosphere.optical_depth(lines[lines.molecule == H2O], grid, atmosphere.h2o),
            strength_depth=atmosphere.co2 @ co2_depth,
            warming_depth=atmosphere.co2 @ (warmer_depth - co2_depth),
            solar_transform=fft.rfft(np.zeros(size) if solar_lines is None else solar_lines.total_depth(grid)),
            path_difference=path_difference,
            modulation=spectrometer.modulation(path_difference, wavenumber.mean()),
            channels=slice(first, first + stride * len(wavenumber), stride),
            legendre=np.polynomial.legendre.legvander(np.linspace(-1, 1, len(wavenumber)), 2),
            xp=xp,
        )

    def __call__(
        self,
        co2: Array,
        continuum: Array,
        shift: float = 0.0,
        h2o: float = 1.0,
        solar_shift: float = 0.0,
        strength_error: float = 0.0,
        temperature_error: float = 0.0,
    ) -> Array:
        """The signal in each channel.

        Args:
            co2: The mole fraction at each level, in ppm.
            continuum: Its level, tilt and curvature, in the signal's units.
            shift: How far the whole spectrum moves up the instrument's axis, in cm⁻¹.
            h2o: A factor on the prior's water.
            solar_shift: How much further the sun's lines move, in cm⁻¹.
            strength_error: The relative error common to the intensities of CO2's lines.
            temperature_error: The error common to the temperatures of all levels, in K.
        """
        xp = self.xp
        sun = self._shifted(self.solar_transform, solar_shift)
        # The errors enter to first order about the prior. As a factor on `co2`, stronger lines would buy a smoother
        # profile, and move the mode of a column that the spectrum cannot tell from them.
        errors = strength_error * self.strength_depth + temperature_error * self.warming_depth
        depth = co2 @ self.co2_depth + h2o * self.h2o_depth + sun + errors
        interferogram = xp.fft.rfft(xp.exp(-depth)) * self.modulation
        return (self.legendre @ continuum) * self._shifted(interferogram, shift)[self.channels]

    def _shifted(self, transform: Array, shift: float) -> Array:
        phase = self.xp.exp(-2j * np.pi * shift * self.path_difference)
        return self.xp.fft.irfft(phase * transform, len(self.h2o_depth))
