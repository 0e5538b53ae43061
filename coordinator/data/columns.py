"""Conversion of table columns to numbers, period indices and entity indices."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from skerry.coordinator.data.column_names import format_names
from skerry.coordinator.data.io import number_parsing
from skerry.coordinator.data.io.date_parsing import find_invalid_date, parse_dates, remove_time_zone
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError
from skerry.engine.model.input_schema import InputSchema

# Sortable period labels: 2011Q1 or 2011-W05, Q1 2011, 1Q11, and a prefix with a counter, as in `week 12`.
_PERIOD_LABEL_PATTERNS = (
    r"(?:fy)?(?P<year>\d{4})\W*(?P<unit>[hqmw])\W*(?P<count>\d{1,2})",
    r"(?P<unit>[hqmw])(?P<count>\d{1,2})\W+(?:fy)?(?P<year>\d{4})",
    r"(?P<count>[1-4])(?P<unit>[hq])\W*(?P<year>\d{4}|\d\d)",
    r"(?P<year>)(?P<unit>[^\d]*)(?P<count>\d{1,18})",
)


def parse_numbers(column: pd.Series[Any], settings: ReadSettings, notes: list[str]) -> Floats | None:
    """Return `column` as floats (possibly a view), or None if it contains text or dates.

    Raises SkerryError if most cells are numeric but some are not.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    inferred_type = pd.api.types.infer_dtype(column)
    if column.dtype.kind in "cmM" or inferred_type == "bytes":
        return None
    if inferred_type in ("boolean", "floating", "decimal"):
        return column.to_numpy(np.float64, na_value=np.nan)
    texts = pa.array(column.astype("str"))
    candidates = number_parsing.parse_number_candidates(texts, conversions := set[str]())
    marks = settings.decimal or ".,"
    if (
        not settings.decimal
        and number_parsing.is_ambiguous(candidates)
        and number_parsing.contains_pattern(texts, ",")
    ):
        raise number_parsing.make_ambiguity_error(str(column.name), texts)
    for mark in marks:
        if mark in candidates:
            notes.append(
                "; ".join(
                    [
                        f"column {column.name!r} contains text, which is parsed as numbers",
                        *sorted(conversions),
                    ]
                )
            )
            return np.asarray(candidates[mark], np.float64)
    if invalid_cell := number_parsing.describe_non_numeric_cell(texts, marks):
        raise SkerryError(f"column {column.name!r}: {invalid_cell}; correct it, or exclude the column")
    return None


def require_numbers(column: pd.Series[Any], settings: ReadSettings, notes: list[str]) -> Floats:
    """Return `column` as floats, or raise SkerryError if it is not numeric."""
    values = parse_numbers(column, settings, notes)
    if values is None:
        example = str(column.dropna().iloc[0])[:60] if column.count() else ""
        raise SkerryError(f"column {column.name!r} must hold numbers, but holds values such as {example!r}")
    return values


def encode_periods(column: pd.Series[Any], settings: ReadSettings, notes: list[str]) -> tuple[Ints, Array]:
    """Return each row's zero-based period index in time order, and each period's label."""
    codes, distinct = _factorize(column, "period")
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        keys, labels = column.cat.categories.get_indexer(distinct), distinct.to_numpy()
    else:
        keys, labels = _compute_sort_keys(distinct, str(column.name), settings, notes)
    _, first_indices, index = np.unique(keys, return_index=True, return_inverse=True)
    labels = labels[first_indices]
    if labels.dtype.kind == "M" and (labels == labels.astype("M8[D]")).all():
        labels = labels.astype("M8[D]")
    return index.astype(np.int64)[codes], labels.astype(str) if labels.dtype == object else labels


def encode_entities(column: pd.Series[Any], notes: list[str]) -> tuple[Ints, Array]:
    """Return each row's index into the sorted entity labels, and those labels."""
    codes, distinct = _factorize(column, "entity")
    labels = distinct if distinct.dtype.kind in "iuf" else distinct.astype("str").str.strip()
    index, ordered = pd.factorize(labels, sort=True)
    if (case_variants := ordered[ordered.astype("str").str.casefold().duplicated(keep=False)]).size:
        notes.append(
            f"entities that differ only in case are treated as distinct: {format_names(list(case_variants))}"
        )
    return index.astype(np.int64)[codes], ordered.to_numpy()


def require_labels(column: pd.Series[Any], role: str) -> pd.Series[Any]:
    """Return the period or entity `column` with bytes decoded as UTF-8. Reject lists and records."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype):
        return column
    values = column.astype(object)
    try:
        distinct = values.dropna().unique()
        if any(isinstance(value, bytes) for value in distinct):
            return values.map(lambda value: value.decode() if isinstance(value, bytes) else value)
    except (TypeError, UnicodeDecodeError) as error:
        raise SkerryError(
            f"the {role} column {column.name!r} must hold one number, date or UTF-8 text in each row: {error}"
        ) from None
    return column


def detect_schema(
    features: Mapping[str, pd.Series[Any]], period: pd.Series[Any] | None, settings: ReadSettings
) -> InputSchema:
    """Return the decimal marks and the date order of text columns. A few new rows may not determine them."""
    decimal_marks: list[tuple[str, Literal[".", ","]]] = []
    for name, column in features.items():
        if column.dtype.kind == "O":
            marks = number_parsing.parse_number_candidates(pa.array(column.astype("str")), set())
            if len(marks) == 1 or settings.decimal:
                decimal_marks.append((name, settings.decimal or ("," if "," in marks else ".")))
    date_order = settings.date_order
    if date_order is None and period is not None and period.dtype.kind == "O":
        date_order = _detect_date_order(pd.Index(period.unique()).astype("str").str.strip())
    return InputSchema(date_order=date_order, decimal_marks=tuple(decimal_marks))


def _detect_date_order(texts: pd.Index[str]) -> Literal["dmy", "mdy", "ymd"] | None:
    """Return the only order of day, month and year that gives the dates which `parse_dates` infers."""
    orders: list[Literal["dmy", "mdy", "ymd"]] = []
    for order in ("dmy", "mdy", "ymd"):
        with suppress(SkerryError):
            dates = parse_dates(texts, "", order, [])
            if dates is not None and (dates == parse_dates(texts, "", None, [])).all():
                orders.append(order)
    return orders[0] if len(orders) == 1 else None


def _factorize(column: pd.Series[Any], role: str) -> tuple[Array, pd.Index[Any]]:
    codes, distinct = pd.factorize(require_labels(column, role))
    if (missing_rows := np.flatnonzero(codes < 0)).size:
        raise SkerryError(
            f"every row needs its {role}, but column {column.name!r} is missing a value "
            f"in row {missing_rows[0] + 1}"
            + (f" and {missing_rows.size - 1} more" if missing_rows.size > 1 else "")
        )
    if isinstance(distinct, pd.CategoricalIndex):
        return codes, distinct.astype(distinct.categories.dtype)
    return codes, distinct.infer_objects()


def _compute_sort_keys(
    distinct: pd.Index[Any], name: str, settings: ReadSettings, notes: list[str]
) -> tuple[Array, Array]:
    """Return a sort key and a label for each of the `distinct` periods of column `name`."""
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    if isinstance(distinct, pd.DatetimeIndex) and distinct.tz is not None:
        timestamps = remove_time_zone(distinct.tz_localize(None), distinct.tz_convert(None), name, notes)
        return timestamps, timestamps
    if distinct.dtype.kind in "biufmM":
        return distinct.to_numpy(), distinct.to_numpy()
    texts = distinct.astype("str").str.strip()
    if texts.str.fullmatch(r"-?\d{1,18}").all():
        numbers = texts.to_numpy().astype(np.int64)
        return numbers, numbers
    if (days := parse_dates(texts, name, settings.date_order, notes)) is not None:
        return days, days
    for pattern in _PERIOD_LABEL_PATTERNS:
        parts = texts.str.lower().str.extract(re.compile(f"^{pattern}$"))
        if not parts["count"].hasnans and parts["unit"].nunique() == 1:
            return (parts["year"] + parts["count"].str.zfill(2)).to_numpy().astype(np.int64), texts.to_numpy()
    if len(texts) == 1:
        return np.zeros(1), texts.to_numpy()
    raise SkerryError(
        f"the periods in column {name!r} cannot be sorted by time: {find_invalid_date(texts)!r} "
        "is not a date, a number or a label such as 2011Q1, in the format of the other periods"
    )
