"""Detection of titles, header rows and the first data row in the first lines of a file.

A cell is a value (a number or a date), text, or missing.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, takewhile, zip_longest

import numpy as np
import pyarrow as pa

from skerry.coordinator.data.io.date_parsing import is_date_like
from skerry.coordinator.data.io.number_parsing import MISSING_MARKERS, NUMBER, is_number
from skerry.engine.errors import SkerryError

type Row = list[str]  # trimmed cells

HEAD_ROW_COUNT = 120


@dataclass(frozen=True)
class TableLayout:
    names: Row  # one for each column; a name may be empty or duplicated
    header: Row  # the main header row as written; empty where there is none
    start: int  # the index of the first data row
    value_columns: list[int]  # the columns that hold numbers or dates

    def count_cell_types(self, row: Row) -> tuple[int, int]:
        """Return the number of values and of text cells that `row` has in `value_columns`."""
        return _count_cell_types(row, self.value_columns)


@lru_cache(maxsize=2**14)
def is_value(cell: str) -> bool:
    """Return whether `cell` is a number or a date."""
    return NUMBER.match(cell) is not None or is_date_like(cell)


def get_nonempty_cells(row: Row) -> Row:
    return [cell for cell in row if cell]


def format_row_excerpt(row: Row) -> str:
    """Return the non-empty cells of `row`, truncated and quoted for a message."""
    text = " ".join(get_nonempty_cells(row))
    return repr(text if len(text) <= 60 else text[:57] + "...")


def detect_layout(rows: list[Row], header: int | None, notes: list[str]) -> TableLayout:
    """Detect the layout of `rows`. If `header` is a line number, `rows` starts at that line."""
    nonempty_rows = [row for row in rows if any(row)]
    if not nonempty_rows:
        raise SkerryError("the file is empty" + (f" from line {header} on" if header else ""))
    width, value_columns = _detect_columns(nonempty_rows)
    header_index = _find_main_header(rows, value_columns) if header is None else 0 if header else None
    if header_index is None:
        start = next((i for i, row in enumerate(rows) if header == 0 or _is_data_row(row, value_columns)), 0)
        _report_titles(rows[:start], notes)
        notes.append(
            "no line names the columns, so they are x1, x2, ...; if one does, set header to its number"
        )
        return TableLayout([f"x{i + 1}" for i in range(width)], [], start, value_columns)
    above = list(
        takewhile(lambda row: _is_group_header(row, rows[header_index]), reversed(rows[:header_index]))
    )[::-1]
    below = list(
        takewhile(
            lambda row: _is_header_continuation(row, rows[header_index], value_columns),
            rows[header_index + 1 : header_index + 4],
        )
    )
    _report_titles(rows[: header_index - len(above)], notes)
    names = _join_header_rows(above, rows[header_index], below)
    if above or below:
        excerpts = " and ".join(map(format_row_excerpt, above + below))
        notes.append(f"the header has {len(above + below) + 1} rows, with {excerpts}")
    while len(names) > width and not names[-1]:
        names.pop()
    return TableLayout(
        names + [""] * (width - len(names)), rows[header_index], header_index + len(below) + 1, value_columns
    )


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not is_value(cell)


def _detect_columns(rows: list[Row]) -> tuple[int, list[int]]:
    """Return the modal width and the value columns of `rows`, weighting each row by its value count."""
    cells = list(chain.from_iterable(rows))
    kinds = np.array(is_number(pa.array(cells, pa.string())), np.int64)  # 1: value, 0: missing, -1: text
    for index in np.flatnonzero(kinds == 0).tolist():
        kinds[index] = 1 if is_value(cells[index]) else -_is_text(cells[index])
    row_kinds = np.split(kinds, np.cumsum([len(row) for row in rows[:-1]], dtype=int))
    weights, widths = [int((cell_kinds == 1).sum()) for cell_kinds in row_kinds], Counter[int]()
    for row, weight in zip(rows, weights, strict=True):
        widths[len(row)] += weight if any(weights) else 1
    width = widths.most_common(1)[0][0]
    column_scores = sum(
        max(weight, 1) * cell_kinds
        for cell_kinds, weight in zip(row_kinds, weights, strict=True)
        if len(cell_kinds) == width
    )
    return width, np.flatnonzero(column_scores > 0).tolist()


def _count_cell_types(row: Row, value_columns: list[int]) -> tuple[int, int]:
    cells = [row[i] for i in value_columns if i < len(row)]
    return sum(map(is_value, cells)), sum(map(_is_text, cells))


def _is_data_row(row: Row, value_columns: list[int]) -> bool:
    value_count, text_count = _count_cell_types(row, value_columns)
    return not text_count and 2 * value_count > len(value_columns)


def _find_main_header(rows: list[Row], value_columns: list[int]) -> int | None:
    """Return the index of the row above the data that names the most columns, if any."""
    data_start = next((i for i, row in enumerate(rows) if _is_data_row(row, value_columns)), len(rows))
    if not value_columns:
        return max(range(data_start), key=lambda i: len(get_nonempty_cells(rows[i])))
    width = len(get_nonempty_cells(rows[data_start])) if data_start < len(rows) else 0
    text_rows = [
        i
        for i in range(data_start)
        if _count_cell_types(rows[i], value_columns)[1] and 2 * len(get_nonempty_cells(rows[i])) >= width
    ]
    if text_rows:
        return max(
            text_rows, key=lambda i: (sum(map(_is_text, rows[i])), len(set(get_nonempty_cells(rows[i]))))
        )
    first_row, *other_rows = (row for row in rows if any(row))
    if (
        other_rows
        and not first_row[0]
        and all(first_row[1:])
        and _has_only_codes(first_row)
        and all(is_date_like(row[0]) for row in other_rows[:5])
    ):
        return rows.index(first_row)  # an unnamed date index, and numeric tickers
    return (
        data_start if data_start < len(rows) and _is_numeric_header(rows[data_start], value_columns) else None
    )


def _has_only_codes(row: Row) -> bool:
    """Return whether every value after the first cell consists of digits, as the ticker 7203 does."""
    return all(cell.isdigit() for cell in row[1:] if is_value(cell))


def _is_numeric_header(row: Row, value_columns: list[int]) -> bool:
    """Return whether the numeric `row` is a header: 0, 1, 2, ..., or ascending years."""
    cells = get_nonempty_cells([row[i] for i in value_columns if i < len(row)])
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells) and cells == sorted(set(cells))
    return len(cells) > 1 and (are_years or cells == [str(i) for i in range(len(cells))])


def _is_group_header(row: Row, header: Row) -> bool:
    return len(row) == len(header) and any(row[1:]) and not any(map(is_value, row))


def _is_header_continuation(row: Row, header: Row, value_columns: list[int]) -> bool:
    value_count, text_count = _count_cell_types(row, value_columns)
    is_units = any(row) and all(cell.lower() in MISSING_MARKERS for cell in row) and "-" in "".join(row)
    is_ticker_level = (
        len(set(get_nonempty_cells(header))) < len(get_nonempty_cells(header))
        or "".join(row[:1]).lower() == "ticker"
    )
    lists_tickers = is_ticker_level and text_count > 0 and not is_value(row[0]) and _has_only_codes(row)
    return (text_count > 0 and not value_count) or is_units or lists_tickers


def _join_header_rows(above: list[Row], main_row: Row, below: list[Row]) -> Row:
    """Return the names in `main_row`. An empty or duplicate name is joined with the cells above and below."""
    forward_filled = [list(accumulate(row, _fill_merged_cell)) for row in above]
    counts = Counter(main_row)
    names = [
        name if name and counts[name] == 1 else " ".join(dict.fromkeys(get_nonempty_cells(list(cells))))
        for name, *cells in zip_longest(main_row, *forward_filled, main_row, *below, fillvalue="")
    ]
    names = [
        name if (i < len(main_row) and main_row[i]) or _has_cell_in_column(i, above + below) else ""
        for i, name in enumerate(names)
    ]
    # pandas writes the index name on a separate row.
    if below and get_nonempty_cells(below[-1]) == below[-1][:1]:
        names[0] = below[-1][0]
    return names


def _fill_merged_cell(left: str, cell: str) -> str:
    """Return `cell`, or `left` if it is empty: a merged cell is saved only in its first column."""
    return cell or left


def _has_cell_in_column(column_index: int, rows: list[Row]) -> bool:
    return any(any(row[column_index : column_index + 1]) for row in rows)


def _report_titles(rows: list[Row], notes: list[str]) -> None:
    if titles := [row for row in rows if any(row)]:
        notes.append(f"lines skipped above the table: {len(titles)}, from {format_row_excerpt(titles[0])}")
