"""Parsing of formatted numbers such as `1,234.5`, `1.234,5`, `$15.82`, `(3.1)`, `0.71%` and `66.71K`.

The functions take columns of Arrow strings, and test a sample before they process all cells.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skerry.engine.arrays import Array
from skerry.engine.errors import SkerryError

type Column = Any  # an Arrow array, chunked or not

MISSING_MARKERS = (
    *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "?", "$-", "$ -"),
    *("na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none", "nil", "missing", "\\n"),
    *("#n/a", "#n/a n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_COMMON_MISSING_MARKERS = ("null", "NULL", "NA", "N/A", "#N/A", "None", "-", ".")
_MISSING_MARKER_NOTE = "markers such as null or n/a read as missing values"
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_SAMPLE_SIZE = 200
_PLAIN_NUMBER = r"^(-?\d+(\.\d+)?([eE][-+]?\d+)?)?$"
_UNAMBIGUOUS_DECIMAL = r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,})|\d{4,}\.\d+)([eE].*)?$"  # excludes 1.234
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUP_SEPARATORS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}-"
_CURRENCY_SYMBOLS = "$€£¥₹₩₺₽₿"
_CURRENCY_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|HKD|INR|SEK|NOK|DKK|US[$]|HK[$]|[ACR][$]|kr|zł"
_EXPONENTS = {"%": "e-2", "k": "e3", "K": "e3", "M": "e6", "B": "e9", "bn": "e9", "T": "e12"}
_AFFIX_CHARACTERS = "".join(
    set(f"()+{_MINUS_SIGNS}{_SPACES}{_CURRENCY_SYMBOLS}{_CURRENCY_CODES}{''.join(_EXPONENTS)}")
)
_CONVERSION_PATTERNS = {
    "currency signs dropped": f"[{_CURRENCY_SYMBOLS}]|{_CURRENCY_CODES}",
    "percentages divided by 100": "%",
    "suffixes K, M, B and T expanded": rf"[\d.,][{_SPACES}]*(?:[kKMBT]|bn)(?:[^r]|$)",
    "brackets read as a minus": r"\(",
}


def sample_cells(texts: Column) -> Column:
    """Return evenly spaced cells of `texts`, without missing values."""
    non_null = texts.drop_null() if texts.null_count else texts
    cells = [non_null[row].as_py() for row in range(0, len(non_null), len(non_null) // _SAMPLE_SIZE + 1)]
    return nullify_missing(pa.array(cells, pa.string())).drop_null()


def is_float_column(column: Column) -> bool:
    """Return whether `column` was read as floats instead of strings."""
    return bool(pa.types.is_floating(column.type))


def nullify_missing(texts: Column) -> Column:
    """Return `texts` stripped, with null for each of `MISSING_MARKERS`."""
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(MISSING_MARKERS, texts.type)), None, trimmed)


def is_number(texts: Column, marks: str = ".,") -> Column:
    """Return a mask of the `texts` that are numbers under one of the decimal `marks`; null for null."""
    return pc.match_substring_regex(texts, "|".join(_build_number_pattern(mark) for mark in marks))


def find_plain_decimal_columns(rows: list[list[str]], width: int) -> Array:
    """Return a mask of the columns of `rows` with only plain numbers and an unambiguous decimal point."""
    cells = pa.array([row[:width] + [""] * (width - len(row)) for row in rows], pa.list_(pa.string())).values
    plain, has_point = (
        np.array(pc.match_substring_regex(cells, pattern))
        for pattern in (_PLAIN_NUMBER, _UNAMBIGUOUS_DECIMAL)
    )
    return np.asarray(plain.reshape(-1, width).all(0) & has_point.reshape(-1, width).any(0))


def parse_number_candidates(texts: Column, conversions: set[str]) -> dict[str, Column]:
    """Return the values of `texts` under each decimal mark for which every cell is numeric or missing.

    A description of each applied conversion is added to `conversions`.
    """
    plain = _cast_to_number(texts)
    head = nullify_missing(texts[:_SAMPLE_SIZE]) if plain is None else texts[:_SAMPLE_SIZE]
    marks = [
        mark for mark in ".," if (plain is not None and mark == ".") or _is_all_true(is_number(head, mark))
    ]
    if (
        plain is None
        and marks
        and (plain := _cast_to_number(cells := _nullify_common_missing(texts))) is not None
    ):
        conversions.add(_MISSING_MARKER_NOTE)
        texts = cells
    if plain is not None and pa.types.is_integer(plain.type):
        return {".": plain, ",": plain}
    candidates = {
        mark: plain if plain is not None and mark == "." else _parse_with_mark(texts, mark, conversions)
        for mark in marks
    }
    return {mark: values for mark, values in candidates.items() if values is not None}


def is_ambiguous(candidates: dict[str, Column]) -> bool:
    """Return whether the decimal mark changes the values in `candidates`, as it does for `1,234`."""
    if len(candidates) < 2 or candidates["."] is candidates[","]:
        return False
    return not _is_all_true(
        pc.equal(*(pc.cast(values, pa.float64(), safe=False) for values in candidates.values()))
    )


def make_ambiguity_error(name: str, texts: Column) -> SkerryError:
    """Return the error for column `name`, whose decimal mark is ambiguous."""
    example = texts.filter(pc.match_substring_regex(texts, "[.,]"))[0].as_py()
    return SkerryError(
        f'the decimal mark of {example!r} in column {name!r} is ambiguous; set decimal to "." or ","'
    )


def describe_non_numeric_cell(texts: Column, marks: str = ".,") -> str | None:
    """Describe the first non-numeric cell if most `texts` are numbers, or else return None."""
    if (pc.mean(is_number(sample_cells(texts))).as_py() or 0) <= 0.5:
        return None
    cells = nullify_missing(texts)
    is_valid = max((is_number(cells, mark) for mark in marks), key=lambda mask: pc.sum(mask).as_py())
    row_index = pc.index(is_valid, False).as_py()
    return (
        None if row_index < 0 else f"{cells[row_index].as_py()[:60]!r} in row {row_index + 1} is not a number"
    )


def _build_number_pattern(mark: str) -> str:
    group_separator = f"[{',' if mark == '.' else '.'}{_GROUP_SEPARATORS}]"
    integer_part = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
    digits = rf"(?:{integer_part}(?:[{mark}]\d*)?|[{mark}]\d+)"
    spaces, sign = f"[{_SPACES}]*", f"[+{_MINUS_SIGNS}]"
    currency = f"(?:{spaces}(?:[{_CURRENCY_SYMBOLS}]|{_CURRENCY_CODES}){spaces})?"
    amount = rf"{digits}(?:[eE][-+]?\d+|{spaces}(?:{'|'.join(_EXPONENTS)}))?{currency}"
    signed = f"(?:{sign}{currency}|{currency}{sign}?){amount}"
    return rf"^(?:{signed}|{currency}{amount}-|{currency}\({currency}{amount}\)|[-+]?(?i:inf|infinity))$"


NUMBER = re.compile(f"{_build_number_pattern('.')}|{_build_number_pattern(',')}", re.ASCII)


def _nullify_common_missing(texts: Column) -> Column:
    """Replace `_COMMON_MISSING_MARKERS` with null. Faster than `nullify_missing`."""
    return pc.if_else(pc.is_in(texts, pa.array(_COMMON_MISSING_MARKERS, texts.type)), None, texts)


def _parse_with_mark(texts: Column, mark: str, conversions: set[str]) -> Column | None:
    """Return the values, or None if a cell is neither missing nor a number under the decimal `mark`."""
    if mark == "," and (values := _cast_with_decimal_comma(texts)) is not None:
        return values
    cells = nullify_missing(texts)
    values = _cast_to_number(cells) if mark == "." else _cast_with_decimal_comma(cells)
    if values is None and (values := _parse_formatted_numbers(cells, mark)) is not None:
        conversions |= {
            description
            for description, pattern in _CONVERSION_PATTERNS.items()
            if contains_pattern(cells, pattern)
        }
    if values is not None and cells.null_count > texts.null_count:
        conversions.add(_MISSING_MARKER_NOTE)
    return values


def _cast_with_decimal_comma(texts: Column) -> Column | None:
    """Cast `texts` with decimal commas. Swapping the two marks makes a point fail the cast."""
    chunks = []
    for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
        validity, offsets, data = chunk.buffers()
        buffers = [validity, offsets, pa.py_buffer(bytes(data or b"").translate(_SWAP_MARKS))]
        chunks.append(pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset))
    return _cast_to_number(pa.chunked_array(chunks, texts.type))


def _parse_formatted_numbers(cells: Column, mark: str) -> Column | None:
    if not _is_all_true(is_number(cells, mark)):
        return None
    digits = pc.utf8_trim(pc.replace_substring(cells, "," if mark == "." else ".", ""), _AFFIX_CHARACTERS)
    if mark == ",":
        digits = pc.replace_substring(digits, ",", ".")
    if contains_pattern(digits, f"[{_GROUP_SEPARATORS}]"):
        digits = pc.replace_substring_regex(digits, f"[{_GROUP_SEPARATORS}]", "")
    if contains_pattern(cells, "|".join(_EXPONENTS)):
        for suffix, exponent in _EXPONENTS.items():  # as text, so that 0.71% is exactly 0.0071
            scaled = pc.match_substring_regex(cells, rf"[\d.,][{_SPACES}]*{suffix}(?:[^r]|$)")
            digits = pc.if_else(scaled, pc.utf8_replace_slice(digits, 999, 999, exponent), digits)
    if (values := _cast_to_number(digits)) is None:
        return None
    negative = pc.match_substring_regex(cells, rf"^\D*[({_MINUS_SIGNS}]|-$")
    return pc.if_else(negative, pc.negate(values), values)


def _cast_to_number(texts: Column) -> Column | None:
    integers = _try_cast(texts, pa.int64())
    return _try_cast(texts, pa.float64()) if integers is None else integers


def _try_cast(texts: Column, data_type: pa.DataType) -> Column | None:
    try:
        pc.cast(texts[:_SAMPLE_SIZE], data_type)
        return pc.cast(texts, data_type)
    except pa.ArrowInvalid:
        return None


def _is_all_true(mask: Column) -> bool:
    return bool(pc.all(mask, min_count=0).as_py())


def contains_pattern(texts: Column, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())
