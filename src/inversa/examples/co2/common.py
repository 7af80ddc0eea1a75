"""What the problems from the ground and from orbit have in common."""

import importlib
from typing import Literal

import xarray as xr

import inversa as iv
from inversa.arrays import Array, Namespace

from .atmosphere import Atmosphere

Backend = Literal["numpy", "jax"]

_NAMESPACES = {"numpy": "numpy", "jax": "jax.numpy"}
_CORRELATION_LENGTH = 0.25  # atm


def namespace(backend: Backend) -> Namespace:
    """The array module of a back end, imported only now."""
    if backend not in _NAMESPACES:
        raise iv.InputError(f'`backend` is {backend!r}. Use "numpy" or "jax".')
    try:
        return importlib.import_module(_NAMESPACES[backend])
    except ModuleNotFoundError as error:
        raise iv.InputError('JAX is not installed. Install "inversa[jax]", or use the "numpy" back end.') from error


def co2_prior(atmosphere: Atmosphere, column_sd: float, shape_sd: float) -> iv.Gaussian:
    """A profile in ppm that may be scaled as a whole and may vary in shape, each by a relative sd."""
    mean = 1e6 * atmosphere.co2
    scale = column_sd**2 * mean[:, None] * mean
    shape = iv.covariance.exponential(atmosphere.pressure, shape_sd * mean, _CORRELATION_LENGTH)
    levels = xr.DataArray(atmosphere.altitude.round(3), dims="altitude", attrs={"units": "km"})
    return iv.Gaussian(mean, cov=scale + shape, units="ppm", coords=levels)


def channels_at(wavenumber: Array) -> xr.DataArray:
    """The labels of a spectrum's channels, with their units."""
    return xr.DataArray(wavenumber, dims="wavenumber", attrs={"units": "cm⁻¹"})
