"""The lines of CO2's band at 1.6 µm, generated from its constants, so that simulations need no files."""

import numpy as np

from .hitran import REFERENCE_TEMPERATURE, Lines
from .molecules import C2, CO2, CO2_DISTORTION, CO2_ROTATION, rotational_energy

# The transition 30013 ← 00001. Constants are in cm⁻¹, and the strength in cm⁻¹/(molecule cm⁻²) at 296 K.
_ORIGIN, _ROTATION, _DISTORTION, _STRENGTH = 6227.9166, 0.3867111, 1.717e-7, 4.47e-22


def weak_band() -> Lines:
    """The P and R branches of the band, to J = 60. Their widths and shifts are smooth fits against J."""
    lower = np.r_[np.arange(60, 0, -2), np.arange(0, 61, 2)]
    upper = lower + np.where(np.arange(len(lower)) < 30, -1, 1)
    energy = rotational_energy(lower, CO2_ROTATION, CO2_DISTORTION)
    m = np.maximum(lower, upper)  # the Hönl-London factor of a parallel band
    share = m * np.exp(-C2 * energy / REFERENCE_TEMPERATURE)
    return Lines(
        molecule=np.full(len(m), CO2),
        isotopologue=np.full(len(m), 1),
        position=_ORIGIN + rotational_energy(upper, _ROTATION, _DISTORTION) - energy,
        intensity=_STRENGTH * share / share.sum(),
        air_width=0.066 + 0.027 * np.exp(-m / 15),
        self_width=0.122 - 0.001 * m,
        lower_energy=energy,
        width_exponent=np.full(len(m), 0.72),
        pressure_shift=-0.0075 + 0.004 * np.exp(-m / 22),
    )
