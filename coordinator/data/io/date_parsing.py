"""Parsing of dates such as `2011-01-07`, `1/7/2011`, `7.1.11`, `5-Jan-09` and `January 7th, 2011 4:00 PM`."""

import re

import numpy as np
import pandas as pd

from skerry.engine.arrays import Array
from skerry.engine.errors import SkerryError

DATE_SAMPLE_SIZE = 20  # leading values that must match the date pattern

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_ZONE = r"z|utc|gmt|[-+]\d\d(?::?\d\d)?"
_PART = rf"(?:\d{{1,4}}(?:st|nd|rd|th)?|(?:{_MONTH})[a-z]*)"
_DATE_PATTERN = re.compile(
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]+)?"
    rf"(?P<day>{_PART}(?:[-/.,' ]+{_PART}){{1,2}}|\d\d?(?:{_MONTH})\d{{2,4}})\.?"
    rf"(?:(?:t|,? +)(?P<clock>{_TIME}) ?(?P<zone>{_ZONE})?)?$"
)
_FORMATS_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%b %d %y",
    "%Y %m",
    "%m %Y",
    "%b %Y",
    "%Y %b",
)


def is_date_like(text: str) -> bool:
    """Return whether `text` matches the date pattern. The date itself may be invalid."""
    return _DATE_PATTERN.match(text) is not None and re.search(r"\d", text) is not None


def has_zone(text: str) -> bool:
    """Return whether `text` is a date and time with a zone."""
    return (match := _DATE_PATTERN.match(text)) is not None and match["zone"] is not None


def remove_zone_suffix(texts: pd.Index[str]) -> pd.Index[str]:
    """Return `texts` without the zone that follows a time of day."""
    return texts.str.replace(rf"(?i)({_TIME}) ?(?:{_ZONE})$", r"\1", regex=True)


def find_invalid_date(texts: pd.Index[str]) -> str:
    """Return the first of `texts` that is not a valid date, or else the first one."""
    invalid = (
        text
        for text in texts
        if not is_date_like(text) or pd.isna(pd.to_datetime([text], format="mixed", errors="coerce")[0])
    )
    return next(invalid, texts[0])


def parse_dates(texts: pd.Index[str], name: str, order: str | None, notes: list[str]) -> Array | None:
    """Parse the distinct, stripped `texts` of column `name` as datetime64; None unless all are dates."""
    if not len(texts) or not all(map(is_date_like, texts[:DATE_SAMPLE_SIZE])):
        return None
    if texts.str.fullmatch(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?").all():
        timestamps = pd.to_datetime(texts, format="ISO8601", errors="coerce")
        return None if timestamps.hasnans else timestamps.to_numpy()
    parts = texts.str.extract(_DATE_PATTERN)
    if parts["day"].hasnans:
        return None
    codes, distinct = pd.factorize(parts["day"])
    if (days := _parse_days(pd.Index(distinct), name, order, notes)) is None:
        return None
    local = pd.DatetimeIndex(days[codes] + _parse_time_of_day(parts["clock"].fillna("0:00")))
    if local.hasnans:
        return None
    if parts["zone"].isna().all():
        return local.to_numpy()
    return remove_time_zone(
        local, local + _parse_time_of_day("0:00 " + parts["zone"].fillna("z")), name, notes
    )


def remove_time_zone(local: pd.DatetimeIndex, utc: pd.DatetimeIndex, name: str, notes: list[str]) -> Array:
    """Return `local` if all its times are midnights, which denote calendar days, or else `utc`."""
    if local.equals(local.normalize()):
        notes.append(f"column {name!r}: every time is a local midnight, so the time zone is ignored")
        return local.to_numpy()
    notes.append(f"column {name!r}: times are converted to UTC")
    return utc.to_numpy()


def parse_compact_dates(numbers: Array) -> Array | None:
    """Parse integers such as 20110107, 201101 or 2011 as datetime64; None unless all are valid."""
    for digits, pattern in ((8, "%Y%m%d"), (6, "%Y%m"), (4, "%Y")):
        years = numbers / 10 ** (digits - 4)
        if ((years >= 1600) & (years < 2200)).all() and (numbers % 1 == 0).all():
            timestamps = pd.to_datetime(numbers.astype(np.int64).astype(str), format=pattern, errors="coerce")
            return None if timestamps.hasnans else timestamps.to_numpy()
    return None


def convert_numeric_dates(numbers: Array) -> Array | None:
    """Convert compact dates, spreadsheet serial numbers or Unix times to datetime64, or return None.

    Each Unix time has its own unit (s, ms, us or ns), since vendors change the unit within a series.
    """
    if (days := parse_compact_dates(numbers)) is not None:
        return days
    if ((numbers >= 10_000) & (numbers < 80_000)).all():  # 1927 to 2119
        return np.asarray(np.datetime64("1899-12-30") + np.round(numbers * 86_400.0).astype("m8[s]"))
    if not (np.abs(numbers) < 2**63).all() or numbers.max() < 10**8:
        return None
    integers = numbers.astype(np.int64)
    for digit_count, pattern in ((12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if np.isin(integers // 10 ** (digit_count - 2), (19, 20)).all():
            timestamps = pd.to_datetime(integers.astype(str), format=pattern, errors="coerce")
            if not timestamps.hasnans:
                return timestamps.to_numpy()
    # A unit is valid up to the year 2128. Times close to 1970 fit several, and use the column's median unit.
    exponents = np.searchsorted([5e9, 5e12, 5e15], np.abs(integers))
    exponents = np.where(np.abs(integers) < 5e8 * 1000.0**exponents, int(np.median(exponents)), exponents)
    microseconds = np.where(exponents == 3, integers // 1000, integers * 1000 ** np.maximum(2 - exponents, 0))
    return microseconds.astype("M8[us]")


def _parse_days(texts: pd.Index[str], name: str, order: str | None, notes: list[str]) -> Array | None:
    normalized = texts.str.lower().str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True)
    normalized = normalized.str.replace(rf"({_MONTH})[a-z]*", r" \1 ", regex=True)
    normalized = normalized.str.replace(r"\W+", " ", regex=True).str.strip()
    if (days := _parse_with_formats(normalized, _UNAMBIGUOUS_FORMATS)) is not None:
        return days
    if (days := _parse_with_formats(normalized, ("%b %y",))) is not None:
        notes.append(f"column {name!r}: dates such as {texts[0]!r} are read as a month and a year")
        return days
    candidates = {
        key: days
        for key, formats in _FORMATS_BY_ORDER.items()
        if (days := _parse_with_formats(normalized, formats)) is not None
    }
    if order is not None and candidates:
        if order not in candidates:
            raise SkerryError(
                f"date_order is {order!r}, but the dates of column {name!r} fit {' or '.join(candidates)}"
            )
        return candidates[order]
    # Most dates with a two-digit year also fit year-first. Keep that order only if its range is smallest.
    if "ymd" in candidates and np.ptp(candidates["ymd"]) > min(np.ptp(days) for days in candidates.values()):
        del candidates["ymd"]
    if not candidates:
        return None
    (key, days), *alternatives = candidates.items()
    for _, alternative in alternatives:
        if (differs := days != alternative).any():
            raise SkerryError(
                f"the order of day and month in {texts[differs][0]!r} (column {name!r}) is ambiguous; "
                f" set date_order to {' or '.join(f'{key!r}' for key in candidates)}"
            )
    notes.append(f"column {name!r}: dates are in {key} order, so {texts[0]!r} is {days[0].astype('M8[D]')}")
    return days


def _parse_with_formats(normalized: pd.Index[str], formats: tuple[str, ...]) -> Array | None:
    """Parse each of `normalized` with one of `formats`. Return None if any matches no format."""
    days = np.full(len(normalized), np.datetime64("NaT", "us"))
    for date_format in formats:
        is_pending = np.isnat(days) & (normalized.str.count(" ") == date_format.count(" "))
        days[is_pending] = pd.to_datetime(normalized[is_pending], format=date_format, errors="coerce")
    return None if np.isnat(days).any() else days


def _parse_time_of_day(time_texts: pd.Series[str]) -> Array:
    """Return the time since midnight UTC for each of `time_texts`."""
    codes, distinct = pd.factorize(time_texts)
    times = pd.to_datetime("2000-01-01 " + distinct.str.upper(), format="mixed", utc=True, errors="coerce")
    return np.asarray(times - pd.Timestamp("2000-01-01", tz="UTC"))[codes]
