"""Absorption cross-sections, summed line by line."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import constants, fft, special

from inversa.arrays import Array
from inversa.errors import InputError

from .hitran import REFERENCE_TEMPERATURE, Lines
from .molecules import C2, molecule

# Beyond this many of its own widths, a line is this many terms of a series in 1/distance, to a part in a million.
_CORE_WIDTHS = 4
_WING_TERMS = 11


def cross_section(
    lines: Lines,
    wavenumber: ArrayLike,
    pressure: float,
    temperature: float,
    *,
    mole_fraction: float = 0.0,
    wing: float = 25.0,
) -> Array:
    """The absorption cross-section of one gas, in cm² per molecule: a sum of Voigt profiles.

    Args:
        lines: The lines of one molecule.
        wavenumber: An evenly spaced, rising grid, in cm⁻¹.
        pressure: In atm.
        temperature: In K.
        mole_fraction: The gas's share of the air, which broadens its own lines.
        wing: How far each line reaches, in cm⁻¹.
    """
    grid = np.asarray(wavenumber, dtype=float)
    step = even_step(grid)
    if not (0 <= pressure < np.inf and 0 < temperature < np.inf and 0 <= mole_fraction <= 1 and 0 < wing < np.inf):
        raise InputError(
            f"Give a positive pressure (atm), temperature (K) and wing (cm⁻¹), and a mole fraction from 0 to 1, not "
            f"{pressure}, {temperature}, {wing} and {mole_fraction}."
        )
    gases = np.unique(lines.molecule)
    if len(gases) > 1:
        raise InputError(f"`lines` holds the molecules {gases}. Select one, as in `lines[lines.molecule == 2]`.")

    # From here on, distances are in grid steps, and each line is anchored to the node below its position.
    reach = max(round(wing / step), 1)
    position = (lines.position - grid[0]) / step
    near = (position >= -reach) & (position < len(grid) + reach - 1)
    if not near.any():
        return np.zeros(len(grid))
    lines, position = lines[near], position[near]
    anchor = np.floor(position).astype(int)
    centre = position - anchor + lines.pressure_shift * pressure / step
    doppler = _doppler_sd(lines, temperature) / step
    lorentz = _lorentz_width(lines, pressure, temperature, mole_fraction) / step
    profiles = (anchor, _intensity(lines, temperature) / step, centre, doppler, lorentz)

    core = min(int(_CORE_WIDTHS * np.hypot(np.hypot(centre, lorentz), 3 * doppler).max()) + 1, reach)
    total = _cores(len(grid), core, *profiles) + _wings(len(grid), core, reach, *profiles)
    return np.maximum(total, 0.0)  # the FFT leaves rounding errors where no line reaches


def even_step(wavenumber: Array) -> float:
    """The step of a grid that rises evenly, but for rounding in a text file."""
    if wavenumber.ndim != 1 or len(wavenumber) < 2:
        raise InputError(f"`wavenumber` has the shape {wavenumber.shape}. Give a grid of at least two points.")
    even, step = np.linspace(wavenumber[0], wavenumber[-1], len(wavenumber), retstep=True)
    if not np.abs(wavenumber - even).max() < 0.02 * step:
        worst = np.argmax(np.abs(np.diff(wavenumber) - step))
        raise InputError(
            f"`wavenumber` must rise in even steps, but goes from {wavenumber[worst]} to {wavenumber[worst + 1]}, and "
            f"its mean step is {step:.6g}. Sort it, and fill any gap."
        )
    return float(step)


def _intensity(lines: Lines, temperature: float) -> Array:
    partition_sum = molecule(lines.molecule[0]).partition_sum
    kt, reference = temperature / C2, REFERENCE_TEMPERATURE / C2
    population = partition_sum(reference) / partition_sum(kt) * np.exp(lines.lower_energy * (1 / reference - 1 / kt))
    stimulated_emission = np.expm1(-lines.position / kt) / np.expm1(-lines.position / reference)
    return lines.intensity * population * stimulated_emission


def _doppler_sd(lines: Lines, temperature: float) -> Array:
    name, masses, _ = molecule(lines.molecule[0])
    if lines.isotopologue.max() > len(masses):
        raise InputError(
            f"`lines` holds isotopologue {lines.isotopologue.max()} of {name}, and only the first {len(masses)} are "
            "known. Leave its lines out."
        )
    mass = np.array(masses)[lines.isotopologue - 1] * constants.atomic_mass
    return lines.position / constants.c * np.sqrt(constants.k * temperature / mass)


def _lorentz_width(lines: Lines, pressure: float, temperature: float, mole_fraction: float) -> Array:
    width = lines.air_width * (1 - mole_fraction) + lines.self_width * mole_fraction
    return pressure * width * (REFERENCE_TEMPERATURE / temperature) ** lines.width_exponent


def _cores(size: int, core: int, anchor: Array, area: Array, centre: Array, doppler: Array, lorentz: Array) -> Array:
    """The exact profiles, on the `core` nodes either side of each line."""
    total = np.zeros(size)
    for offset in range(1 - core, core + 1):
        on = np.flatnonzero((anchor >= -offset) & (anchor < size - offset))
        profile = special.voigt_profile(offset - centre[on], doppler[on], lorentz[on])
        np.add.at(total, anchor[on] + offset, area[on] * profile)
    return total


def _wings(
    size: int, core: int, reach: int, anchor: Array, area: Array, centre: Array, doppler: Array, lorentz: Array
) -> Array:
    """The profiles from `core` to `reach` nodes either side of each line.

    At a distance x from its anchor a Voigt profile is Im E[1/(x − z)]/π, where z is Gaussian with mean
    `centre` + i `lorentz` and sd `doppler`. Far out that is Σₖ Im E[zᵏ]/(π xᵏ⁺¹). Each power of x is the same for all
    lines, so each term is one convolution, whatever the number of lines.
    """
    length = fft.next_fast_len(size + 2 * reach, real=True)
    offset = np.arange(1 - reach, reach + 1)
    far = (offset <= -core) | (offset > core)
    inverse = np.divide(core, offset, out=np.zeros(len(offset)), where=far)

    mean, variance = (centre + 1j * lorentz) / core, (doppler / core) ** 2
    previous, moment, kernel = np.ones_like(mean), mean, inverse**2
    transform = np.zeros(length // 2 + 1, dtype=complex)
    for k in range(1, _WING_TERMS + 1):
        sticks = np.bincount(anchor + reach, area * moment.imag, minlength=length)
        transform += fft.rfft(sticks) * fft.rfft(kernel, length)
        previous, moment, kernel = moment, mean * moment + k * variance * previous, kernel * inverse
    return fft.irfft(transform, length)[2 * reach - 1 :][:size] / (np.pi * core)
