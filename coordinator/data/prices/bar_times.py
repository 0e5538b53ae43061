"""The time and the local trading day of each row of a price table."""

from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.columns import encode_periods
from skerry.coordinator.data.io.date_parsing import convert_numeric_dates, remove_zone_suffix
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array
from skerry.engine.errors import SkerryError


def parse_bar_times(
    dates: pd.Series[Any], time_of_day: pd.Series[Any] | None, settings: ReadSettings, notes: list[str]
) -> tuple[Array, Array]:
    """Return each row's local day, and a time that orders the bars (UTC if `dates` has a zone).

    `time_of_day` is a separate column with the time of day, if the table has one.
    """
    if dates.dtype.kind == "M":  # converts Arrow timestamps
        dates = pd.Series(pd.DatetimeIndex(dates), name=dates.name)
    times = local_times = _parse_times(dates, settings, notes)
    if isinstance(dates.dtype, pd.DatetimeTZDtype):
        local_times = dates.dt.tz_localize(None).to_numpy()
    elif dates.dtype.kind == "O":
        codes, distinct = pd.factorize(dates)
        texts = distinct.astype("str").str.strip()
        if not (local_texts := remove_zone_suffix(texts)).equals(texts):
            local_times = _parse_times(pd.Series(local_texts, name=dates.name), settings, [])[codes]
    days = local_times.astype("M8[D]").astype("M8[us]")
    if time_of_day is not None and (times == days).all():
        times = times + _parse_time_of_day(time_of_day)
    return days, times


def _parse_times(column: pd.Series[Any], settings: ReadSettings, notes: list[str]) -> Array:
    indices, labels = encode_periods(column, settings, notes)
    times = convert_numeric_dates(labels) if labels.dtype.kind in "iuf" else labels
    if times is None or times.dtype.kind != "M":
        raise SkerryError(
            f"column {column.name!r} contains {labels[0]}, which is not a date; set period to the date column"
        )
    if labels.dtype.kind != "M":
        notes.append(f"column {column.name!r}: numbers are read as dates, so {labels[0]} is {times[0]}")
    return times.astype("M8[us]")[indices]


def _parse_time_of_day(column: pd.Series[Any]) -> Array:
    """Return the time since midnight for values such as `09:30` or 93000, and 0 for any other value."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = distinct.astype("str")
    if texts.str.fullmatch(r"\d{1,6}").all():
        digit_count = 4 if texts.str.len().max() <= 4 else 6
        texts = texts.str.zfill(digit_count).str.replace(r"(\d\d)\B", r"\1:", regex=True)
    times = pd.to_datetime("2000-01-01 " + texts, format="mixed", errors="coerce", utc=True)
    return np.asarray((times - times.normalize()).fillna(pd.Timedelta(0)), "m8[us]")[codes]
