"""A noise covariance for spectra whose residuals are mostly errors of the model."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from inversa.arrays import Array


def residual_bands(residual: Array, width: int) -> Array:
    """Estimate a banded covariance from the residuals of a first fit, which may hold NaN.

    A line that is wrong or missing spoils many neighbouring channels at once, so counting them as independent gives
    an error bar several times too small. The correlation here is that of the residuals, tapered linearly to zero at
    a lag of `width` channels, which keeps it positive definite. The variance is the average of the whole spectrum's
    and that within about `width` channels: badly modelled lines count for less, and no stretch is trusted much more
    for happening to fit.

    Returns:
        The lower bands, with `bands[d, i] = cov[i + d, i]`.
    """
    size = len(residual)
    overall = np.nanmean(residual**2)
    sd = np.sqrt((overall + gaussian_filter1d(np.nan_to_num(residual**2, nan=overall), width)) / 2)
    scaled = np.nan_to_num(residual / sd)
    present = np.isfinite(residual).sum()
    bands = np.zeros((min(width, size), size))
    for lag, band in enumerate(bands):
        end = size - lag
        band[:end] = sd[lag:] * sd[:end] * (scaled[lag:] @ scaled[:end]) / present * (1 - lag / width)
    return bands
