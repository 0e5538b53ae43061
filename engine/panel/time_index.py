"""Converts period labels to `xtime`.

Exported Python models include the source of these functions, which may therefore use no global but `np`.
"""

import numpy as np

type PeriodLabels = tuple[float, ...] | tuple[str, ...]
"""The known periods in order: the values of `parse_labels`, or else text."""


def parse_counter(label: str) -> tuple[float, str]:
    """Return the ordinal and the unit of a label such as `2011Q1` or `week 12`; else NaN and "text"."""
    numbers = "".join(character if character.isdecimal() else " " for character in label).split()
    unit = "".join(filter(str.isalpha, label.lower()))
    if len(numbers) == 1 and label.strip().endswith(numbers[0]):
        return float(numbers[0]), f"{unit} counter"
    if len(numbers) != 2 or (unit := unit.replace("fy", "")) not in ("h", "q", "m", "w"):
        return np.nan, "text"
    count, year = map(int, numbers if len(numbers[0]) <= len(numbers[1]) else numbers[::-1])
    if unit == "w":  # ISO week 1 contains January 4, and day 0 is a Thursday.
        january_first = np.datetime64(year - 1970, "Y").astype("datetime64[D]").astype(np.int64)
        return float((january_first + 6) // 7 + count), "year and w"
    return float(year * {"h": 2, "q": 4, "m": 12}[unit] + count), f"year and {unit}"


def parse_labels(labels: np.ndarray, is_intraday: bool = False) -> tuple[np.ndarray, str]:
    """Return period labels as floats (dates as seconds since 1970) and their type; else text and "text".

    Zoned times are converted to UTC, unless all are local midnights and not `is_intraday`.
    """
    if labels.dtype == object:
        if len(labels) and all(getattr(label, "tzinfo", None) for label in labels):
            to_utc = is_intraday or any(label.hour or label.minute or label.second for label in labels)
            labels = np.array([label.replace(tzinfo=None) - to_utc * label.utcoffset() for label in labels])
        labels = np.array([str(label) for label in labels], str)
    try:
        if labels.dtype.kind != "M":
            return labels.astype(np.float64), "number"
    except ValueError:
        pass
    try:
        return labels.astype("datetime64[us]").astype(np.int64) / 1e6, "date"
    except ValueError:
        distinct, indices = np.unique(labels.astype(str), return_inverse=True)
    ordinals, units = zip(*map(parse_counter, distinct.tolist()), strict=True)
    if len(set(units)) > 1 or units[0] == "text":
        return labels.astype(str), "text"
    return np.array(ordinals)[indices], units[0]


def has_time_of_day(known_periods: tuple[float, ...] | tuple[str, ...]) -> bool:
    """Return whether any of the dates `known_periods`, in seconds, is not at midnight."""
    return any(not isinstance(time, str) and time % 86400 for time in known_periods)


def compute_xtime(
    known_periods: tuple[float, ...] | tuple[str, ...], labels: np.ndarray, label_type: str | None
) -> np.ndarray:
    """Return each label's index. Periods outside `known_periods` continue at the median spacing.

    `label_type` is the type that `parse_labels` returned at fit, or None for model formats 1 and 2, in which
    unknown text is the next period.
    """
    if isinstance(known_periods[0], str):
        indices = {label: position for position, label in enumerate(known_periods)}
        if label_type and (unknown := [str(label) for label in labels if str(label) not in indices]):
            raise ValueError(f"the model uses xtime, and the period {unknown[0]!r} has no known index")
        return np.array([indices.get(str(label), len(indices)) for label in labels], np.float64)
    times, actual_type = parse_labels(labels, has_time_of_day(known_periods))
    known_times = np.array(known_periods)
    if len(labels) and actual_type not in ((label_type,) if label_type else ("number", "date")):
        raise ValueError(
            f"the model uses xtime and needs periods of the type {label_type or 'number or date'!r}, but got "
            f"{str(labels[0])!r}; dates must be datetimes or text like 2024-01-31"
        )
    extrapolation = (times - times.clip(known_times[0], known_times[-1])) / np.median(np.diff(known_times))
    return np.asarray(np.round(np.interp(times, known_times, np.arange(len(known_times))) + extrapolation))
