"""Conversion of string columns to numbers, dates, booleans or text, with a note for each assumption."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from skerry.coordinator.data.column_names import format_names
from skerry.coordinator.data.io import number_parsing
from skerry.coordinator.data.io.date_parsing import (
    find_invalid_date,
    has_zone,
    is_date_like,
    parse_compact_dates,
    parse_dates,
)
from skerry.coordinator.data.io.number_parsing import Column
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array

_MAX_THREADS = 4


@dataclass
class _ParsedColumn:
    """A column's `values`, or its `ambiguous` source and candidates for both decimal marks."""

    values: Any = None
    ambiguous: tuple[Column, dict[str, Column]] | None = None
    marks: set[str] = field(default_factory=set)
    conversions: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def infer_types(
    texts: dict[str, Column], settings: ReadSettings, expects_point: bool, notes: list[str], keep_zones: bool
) -> pd.DataFrame:
    """Return the typed columns. `texts` is emptied so that a large file is not in memory twice.

    If `1.234` or `1,234` is ambiguous, the other columns determine the decimal mark. Otherwise
    `expects_point` states that the file format uses a point. With `keep_zones`, times with a zone stay
    text.
    """
    names, float_names = list(texts), {name for name in texts if number_parsing.is_float_column(texts[name])}
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
        futures = {
            name: pool.submit(_parse_column, name, texts.pop(name), settings, keep_zones)
            for name in names
            if name not in float_names
        }
        float_results = {
            name: _ParsedColumn(_convert_numbers(name, texts.pop(name), notes), marks={"."})
            for name in float_names
        }
        results = {name: float_results.get(name) or futures[name].result() for name in names}
    typed = {name: parsed.values for name, parsed in results.items()}
    ambiguous = {name: parsed.ambiguous for name, parsed in results.items() if parsed.ambiguous}
    marks = {mark for parsed in results.values() for mark in parsed.marks}
    conversions: dict[str, list[str]] = defaultdict(list)
    for name, parsed in results.items():
        notes += parsed.notes
        for conversion in sorted(parsed.conversions):
            conversions[conversion].append(name)
    for name, (column, candidates) in ambiguous.items():
        mark = next(iter(marks)) if len(marks) == 1 else None
        if expects_point and not marks and not number_parsing.contains_pattern(column, ","):
            mark = "."
        if mark is None:
            raise number_parsing.make_ambiguity_error(name, column)
        typed[name] = _convert_numbers(name, candidates[mark], notes)
        if mark == "," or number_parsing.contains_pattern(column, ","):
            conversions[f"read with the decimal mark {mark!r} of the other columns"].append(name)
    notes += [f"{conversion}: {format_names(names)}" for conversion, names in conversions.items()]
    return pd.DataFrame(typed, copy=False)


def _parse_column(name: str, column: Column, settings: ReadSettings, keep_zones: bool) -> _ParsedColumn:
    parsed = _ParsedColumn()
    candidates = number_parsing.parse_number_candidates(column, parsed.conversions)
    candidates = {mark: values for mark, values in candidates.items() if settings.decimal in (None, mark)}
    if not candidates and keep_zones and any(map(has_zone, number_parsing.sample_cells(column).to_pylist())):
        parsed.values = _convert_text(column)
    elif not candidates:
        parsed.values = _parse_non_numeric(name, column, settings, parsed.notes)
    elif _is_identifier(column, values := next(iter(candidates.values()))):
        parsed.values = _convert_text(column)
        parsed.conversions = {"kept as text because of leading zeros or length"}
    elif number_parsing.is_ambiguous(candidates):
        parsed.ambiguous = column, candidates
    else:
        parsed.values = _convert_numbers(name, values, parsed.notes)
        parsed.marks = set(candidates) if len(candidates) == 1 else set()
        if list(candidates) == [","] and not settings.decimal:
            parsed.conversions.add("read with a decimal comma")
    return parsed


def _is_identifier(texts: Column, values: Column) -> bool:
    """Return whether `texts` are identifiers, such as 0005, that `values` does not preserve."""
    if pa.types.is_integer(values.type):
        if values.null_count and (pc.max(pc.abs(values)).as_py() or 0) > 2**53:
            return True
        return number_parsing.contains_pattern(texts.filter(pc.starts_with(texts, "0")), r"^0\d+$")
    return all(re.fullmatch(r"\d{19,}", str(text)) for text in texts[:20].to_pylist())


def _convert_numbers(name: str, values: Column, notes: list[str]) -> Array:
    numbers: Array = np.require(values.to_numpy(), requirements="W")
    if numbers.dtype.kind == "i" and re.search(r"(?i)date", name) and numbers.min() > 10**7:
        codes, distinct = pd.factorize(numbers)
        if (days := parse_compact_dates(distinct)) is not None:
            notes.append(f"column {name!r}: numbers such as {numbers[0]} are read as dates")
            return np.asarray(days[codes])
    return numbers


def _parse_non_numeric(name: str, texts: Column, settings: ReadSettings, notes: list[str]) -> Any:
    sample = number_parsing.sample_cells(texts).to_pylist()
    if sample and all(cell.lower() in ("true", "false") for cell in sample):
        lowercase = pc.ascii_lower(number_parsing.nullify_missing(texts))
        if set(pc.unique(lowercase).to_pylist()) <= {"true", "false", None}:
            return np.array(pc.equal(lowercase, "true"), float if lowercase.null_count else bool)
    if invalid_cell := number_parsing.describe_non_numeric_cell(texts, settings.decimal or ".,"):
        notes.append(f"column {name!r} is kept as text: {invalid_cell}")
    elif 2 * sum(map(is_date_like, sample)) > len(sample):
        encoded = pc.dictionary_encode(texts).combine_chunks()
        codes, distinct = pd.factorize(number_parsing.nullify_missing(encoded.dictionary).to_pandas())
        date_texts = pd.Index(distinct, dtype=str)
        if (days := parse_dates(date_texts, name, settings.date_order, notes)) is not None:
            days = np.append(days, np.full(1, "NaT", days.dtype))  # The code of a missing value is -1.
            return days[np.append(codes, -1)][np.asarray(encoded.indices.fill_null(-1))]
        notes.append(
            f"column {name!r} is kept as text: {find_invalid_date(date_texts)!r} is not a valid date"
        )
    return _convert_text(texts)


def _convert_text(texts: Column) -> Any:
    """Return stripped strings. Only an empty cell is missing, since NA is a ticker and a country code."""
    return pd.array(pa.chunked_array(map(_strip_chunk, texts.chunks), texts.type), dtype="str")


def _strip_chunk(chunk: Column) -> Column:
    """Strip whitespace. Return `chunk` itself if unchanged, since comparing is cheaper than allocating."""
    trimmed = pc.utf8_trim_whitespace(chunk)
    return chunk if trimmed.equals(chunk) else pc.if_else(pc.equal(trimmed, ""), None, trimmed)
