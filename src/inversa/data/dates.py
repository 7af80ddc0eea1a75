"""Dates that are written as text."""

import re
import warnings

import numpy as np
import pandas as pd

from ..arrays import Array

#: Names of columns and coordinates that hold times.
TIME_NAME = re.compile(r"(?i)time|date|epoch|^utc|(utc|(?<![a-z])(t|days?|doy|hours?|years?|[bhm]?jd))(?![a-z])")
_DATE = r"\d[-./ ]\w+,?[-./ ]\d"
_ZONE = r"(?:Z|:\d\d ?[-+]\d\d:?\d\d)$"


def readings_as_dates(values: Array) -> list[Array]:
    """Each way in which all the texts are dates, in UTC if they have a zone. There are two for 01/02/2024."""
    texts = _texts(values)
    if not texts[:20].str.contains(_DATE).any():
        return []
    readings: list[pd.DatetimeIndex] = []
    for options in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(texts, utc=True, errors="coerce", **options).tz_localize(None)
        if times[texts != ""].notna().all() and not any(times.equals(other) for other in readings):
            readings.append(times)
            if "format" in options:
                break
    return [times.to_numpy().reshape(values.shape) for times in readings]


def has_zone(values: Array) -> bool:
    """Whether dates state their time zone."""
    return bool(_texts(values)[:20].str.contains(_ZONE).any())


def format_of(values: Array, dates: Array) -> str | None:
    """The `strftime` format that gives these texts from these dates, if one does."""
    texts, given = _texts(values), ~np.isnat(dates.ravel())
    for dayfirst in (False, True):
        with warnings.catch_warnings(action="ignore"):
            spelling = pd.tseries.api.guess_datetime_format(texts[given][0], dayfirst)
        if spelling and (pd.DatetimeIndex(dates.ravel()[given]).strftime(spelling) == texts[given]).all():
            return spelling
    return None


def _texts(values: Array) -> pd.Index:
    texts = pd.Index(values.ravel().astype(str)).str.strip()
    return texts.where(~texts.isin(["nan", "None"]), "")
