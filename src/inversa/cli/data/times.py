"""The soundings' times, from what is carried along from the data."""

import pandas as pd
import xarray as xr

from ...data import matches
from ...data.dates import TIME_NAME, format_of, has_zone, readings_as_dates
from ...display import listed
from ...errors import InputError

#: The attribute that holds the `strftime` format in which the data had their dates.
WRITTEN_AS = "original_format"

_TIME_OF_DAY = r"\d{1,2}:\d\d(:\d\d(\.\d*)?)?"


def with_dates(carried: xr.Dataset) -> xr.Dataset:
    """With dates in place of the text of each column that is named as a time, and can be read in just one way."""
    dated = {}
    for name, variable in carried.data_vars.items():
        readings = (
            readings_as_dates(variable.values) if TIME_NAME.search(str(name)) and variable.dtype == object else []
        )
        if len(readings) == 1:
            spelling = format_of(variable.values, readings[0])
            attrs = {WRITTEN_AS: spelling} if spelling else {"time_zone": "UTC"} if has_zone(variable.values) else {}
            dated[name] = variable.copy(data=readings[0]).assign_attrs(attrs)
    return carried.assign(dated)


def times_named(carried: xr.Dataset, name: str) -> xr.DataArray:
    """A column or variable as numbers, dates or durations. Times of day count from a column `date` if there is one."""
    names = [str(each) for each in carried.variables]
    found, dates = matches(names, [name, "date"]) if name.lower() != "date" else (*matches(names, [name]), [])
    if len(found) != 1:
        known = listed([*map(repr, names)], 12) or "nothing else"
        raise InputError(f"A link's times are {name!r}, but along the soundings the data have {known}.")
    times = xr.DataArray(carried.variables[names[found[0]]].to_base_variable())
    if times.dtype != object or hasattr(times.values.flat[0], "calendar"):
        return times
    texts = pd.Index(times.values.ravel().astype(str))
    if texts.str.fullmatch(_TIME_OF_DAY).all():
        clock = pd.to_timedelta(texts.where(texts.str.count(":") == 2, texts + ":00")).to_numpy().reshape(times.shape)
        return times.copy(data=clock) + times_named(carried, names[dates[0]]) if dates else times.copy(data=clock)
    if len(readings := readings_as_dates(times.values)) != 1:
        fault = "could have the day or the month first" if readings else "are not all numbers, dates or times of day"
        raise InputError(f"The times in {name!r}, such as {texts[0]!r}, {fault}. Write them as in 2025-06-21T07:00.")
    return times.copy(data=readings[0])
