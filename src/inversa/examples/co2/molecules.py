"""Masses and partition sums of the absorbing molecules, from their spectroscopic constants."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from inversa.arrays import Array
from inversa.errors import InputError

C2 = 1.4387769
"""The second radiation constant hc/k, in cm K."""

H2O, CO2, O2 = 1, 2, 7  # HITRAN's numbers

_H, _D, _C12, _C13, _O16, _O17, _O18 = 1.007825, 2.014102, 12.0, 13.003355, 15.994915, 16.999132, 17.999160

CO2_ROTATION, CO2_DISTORTION = 0.39021894, 1.3341e-7
"""The constants B and D of CO2's ground state, in cm⁻¹."""

# CO2's vibrational levels to 3,100 cm⁻¹: energy, angular momentum about the axis, and rotational constant. Fermi
# resonances move them too far for a harmonic ladder to give line strengths to 1e-4.
# fmt: off
_CO2_LEVELS = np.array([
    (0.0, 0, CO2_ROTATION), (667.380, 1, 0.39095), (1285.408, 0, 0.39048), (1335.132, 2, 0.39167),
    (1388.184, 0, 0.39019), (1932.470, 1, 0.3912), (2003.246, 3, 0.3924), (2076.856, 1, 0.3909), (2349.143, 0, 0.3871),
    (2548.4, 0, 0.391), (2585.0, 2, 0.392), (2671.1, 0, 0.390), (2671.7, 4, 0.393), (2760.7, 2, 0.392),
    (2797.1, 0, 0.391), (3004.0, 1, 0.388),
])
# fmt: on


def rotational_energy(j: Array, rotation: Array | float, distortion: float) -> Array:
    """The energy B J(J+1) − D J²(J+1)² of a linear molecule, in the units of its constants B and D."""
    return rotation * j * (j + 1) - distortion * (j * (j + 1)) ** 2


def _vibrations(kt: float, *wavenumbers: float) -> float:
    return float(np.prod(-1 / np.expm1(-np.array(wavenumbers) / kt)))


def _water(kt: float) -> float:
    # The classical asymmetric top, with first corrections for discrete levels and for centrifugal stretching.
    return kt**1.5 * (1 + 3.3 / kt + 3.5e-5 * kt) * _vibrations(kt, 1594.7, 3657.1, 3755.9)


def _carbon_dioxide(kt: float) -> float:
    vibration, axial, rotation = _CO2_LEVELS.T
    j = np.arange(200)[:, None]
    # Symmetry forbids every other J, except in bent levels, where each J is a pair.
    weight = (2 * j + 1) * np.where(axial > 0, j >= axial, 0.5)
    return float(np.sum(weight * np.exp(-(vibration + rotational_energy(j, rotation, CO2_DISTORTION)) / kt)))


def _oxygen(kt: float) -> float:
    # The classical rotor, with a first correction for discrete levels.
    return kt * (1 + 0.72 / kt) * _vibrations(kt, 1556.4)


class Molecule(NamedTuple):
    """What a line's shape and strength need to know of its molecule.

    Attributes:
        name: Its formula.
        masses: Those of its isotopologues in HITRAN's order, in atomic mass units.
        partition_sum: The main isotopologue's Q, up to a factor, as a function of kT in cm⁻¹. Only its ratio at two
            temperatures is used, which differs little between isotopologues.
    """

    name: str
    masses: tuple[float, ...]
    partition_sum: Callable[[float], float]


# fmt: off
_MOLECULES = {
    H2O: Molecule("H2O", (
        2 * _H + _O16, 2 * _H + _O18, 2 * _H + _O17, _H + _D + _O16, _H + _D + _O18, _H + _D + _O17, 2 * _D + _O16,
    ), _water),
    CO2: Molecule("CO2", (
        _C12 + 2 * _O16, _C13 + 2 * _O16, _C12 + _O16 + _O18, _C12 + _O16 + _O17, _C13 + _O16 + _O18,
        _C13 + _O16 + _O17, _C12 + 2 * _O18, _C12 + _O17 + _O18, _C12 + 2 * _O17, _C13 + 2 * _O18,
        _C13 + _O17 + _O18, _C13 + 2 * _O17,
    ), _carbon_dioxide),
    O2: Molecule("O2", (2 * _O16, _O16 + _O18, _O16 + _O17), _oxygen),
}
# fmt: on


def molecule(number: int) -> Molecule:
    """The molecule with this HITRAN number."""
    if number not in _MOLECULES:
        known = ", ".join(f"{each.name} ({key})" for key, each in _MOLECULES.items())
        raise InputError(f"`lines` holds molecule {number}, and only {known} are known. Leave its lines out.")
    return _MOLECULES[number]
