"""The tables that go with a measured spectrum."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from inversa.arrays import Array
from inversa.errors import InputError
from inversa.tables import read_columns

from .absorption import even_step
from .atmosphere import HPA_PER_ATM, Atmosphere, vertical_air
from .transmission import SolarLines

_CM_PER_KM = 1e5

# The columns of each table, with the least and greatest values that are possible in their units.
_SPECTRUM = {"wavenumber": (1, np.inf), "signal": (-np.inf, np.inf)}
_ATMOSPHERE = {
    "altitude_km": (-1, 500),
    "pressure_atm": (1e-15, 2),
    "temperature_K": (100, 2000),
    "air_density_cm3": (1, 1e20),
    "co2_vmr": (1e-9, 1),
    "h2o_vmr": (0, 1),
    "slant_path_km": (0, 3000),
}
_SOLAR_LINES = {
    "wavenumber": (1, np.inf),
    "optical_depth": (-np.inf, np.inf),
    "wing_width": (0, np.inf),
    "doppler_width": (1e-9, np.inf),
}


def read_spectrum(path: str | Path, window: tuple[float, float] = (0.0, np.inf)) -> tuple[Array, Array]:
    """The `wavenumber` (cm⁻¹) and `signal` columns of a CSV file, within a window. An empty signal is missing."""
    wavenumber, signal = _read_within(path, _SPECTRUM, may_be_empty=["signal"])
    inside = (window[0] <= wavenumber) & (wavenumber <= window[1])
    if np.isfinite(signal[inside]).sum() < 2:
        raise InputError(
            f"{path} runs from {wavenumber[0]:g} to {wavenumber[-1]:g} cm⁻¹, and has no signal from {window[0]:g} to "
            f"{window[1]:g}. Choose another window."
        )
    try:
        even_step(wavenumber[inside])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return wavenumber[inside], signal[inside]


def read_atmosphere(path: str | Path, surface_pressure: float) -> Atmosphere:
    """The levels in a CSV file, as seen by an observer at this pressure, in hPa.

    The columns are `altitude_km`, `pressure_atm`, `temperature_K`, `air_density_cm3`, `co2_vmr`, `h2o_vmr` (mole
    fractions of moist air) and `slant_path_km`, the share of the path to the sun that each level stands for.
    """
    altitude, pressure, temperature, density, co2, h2o, slant_path = _read_within(path, _ATMOSPHERE)
    if not np.all((np.diff(altitude) > 0) & (np.diff(pressure) < 0)):
        raise InputError(f"{path}: pressure must fall as altitude rises. Remove repeated or misplaced levels.")
    lowest, highest = HPA_PER_ATM * pressure[[-1, 0]]
    if not lowest < surface_pressure <= highest * (1 + 1e-4):  # the levels' pressures are rounded
        raise InputError(
            f"The surface pressure is {surface_pressure:g} hPa, but {path} runs from {highest:g} to {lowest:g} hPa. "
            "Give it in hPa, with levels that reach down to the observer."
        )
    observer = float(np.interp(-np.log(surface_pressure / HPA_PER_ATM), -np.log(pressure), altitude))
    vertical, slant = _CM_PER_KM * vertical_air(altitude, density, observer), _CM_PER_KM * density * slant_path
    below_observer, less_than_vertical = slant[vertical == 0].sum(), vertical.sum() - slant.sum()
    if max(below_observer, less_than_vertical) > 0.05 * slant.sum():
        raise InputError(
            f"The slant path in {path} does not start at the surface pressure of {surface_pressure:g} hPa. Give that "
            "in hPa, and the path in km."
        )
    used = (vertical > 0) | (slant > 0)
    return Atmosphere(*(each[used] for each in (altitude, pressure, temperature, co2, h2o, vertical, slant)))


def read_solar_lines(path: str | Path) -> SolarLines:
    """The columns `wavenumber`, `optical_depth`, `wing_width` and `doppler_width` of a CSV file."""
    return SolarLines(*_read_within(path, _SOLAR_LINES))


def _read_within(path: str | Path, limits: dict[str, tuple[float, float]], may_be_empty: Collection[str] = ()) -> Array:
    """The named columns, checked against their limits, as the rows of an array, sorted by the first."""
    table = read_columns(path, list(limits))
    for name, (least, greatest) in limits.items():
        values = table[name]
        good = (np.isfinite(values) & values.between(least, greatest)) | (values.isna() & (name in may_be_empty))
        if not good.all():
            line = good.idxmin()
            found = "empty" if np.isnan(values[line]) else f"{values[line]:g}"
            raise InputError(f"{path}, line {line}: {name} is {found}. Give a number from {least:g} to {greatest:g}.")
    return table.sort_values(next(iter(limits))).to_numpy().T
