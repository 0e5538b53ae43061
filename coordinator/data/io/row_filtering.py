"""Removal of empty lines, comments, repeated headers, footers and further tables from the data rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skerry.coordinator.data.io.header_detection import (
    Row,
    TableLayout,
    format_row_excerpt,
    get_nonempty_cells,
)
from skerry.coordinator.data.io.number_parsing import Column, is_float_column
from skerry.engine.arrays import Array
from skerry.engine.errors import SkerryError

_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")
_MAX_INSPECTED_ROWS = 500


def select_data_rows(
    cells: pa.Table,
    layout: TableLayout,
    first_line: int,
    notes: list[str],
    widths: dict[int, int] | None = None,
) -> list[Column]:
    """Return the columns of `cells` with data rows only. `widths` maps ragged rows to their cell counts."""
    nullable_columns = [column for column in cells.columns if column.null_count]
    cell_counts = np.full(len(cells), cells.num_columns - len(nullable_columns), np.int16)
    for column in nullable_columns:
        cell_counts += _to_mask(column.is_valid())
    is_data = cell_counts > 0
    if (is_comment := cell_counts == 1).any():
        is_comment &= not is_float_column(cells[0]) and _to_mask(pc.starts_with(cells[0], "#"))
    if 0 in layout.value_columns and not is_float_column(cells[0]):
        is_comment |= _to_mask(pc.starts_with(cells[0], "# "))
    skip_masks = {"comments": is_comment, "repeated headers": _find_repeated_headers(cells, layout)}
    is_data &= ~np.logical_or(*skip_masks.values())
    end = _find_table_end(cells, layout, is_data, cell_counts == 0)
    for reason, mask in skip_masks.items():
        if count := np.count_nonzero(mask[:end]):
            notes.append(f"lines skipped as {reason}: {count}, from line {first_line + mask.argmax()}")
    if (trailing_rows := end + np.flatnonzero(cell_counts[end:])).size:
        location = (
            f"line {first_line + trailing_rows[0]}, {format_row_excerpt(_get_row(cells, trailing_rows[0]))}"
        )
        notes.append(f"lines skipped below the table: {trailing_rows.size}, from {location}")
    is_data[end:] = False
    ragged = {first_line + row: width for row, width in (widths or {}).items() if is_data[row]}
    _check_widths(ragged, len(layout.names), notes)
    return list((cells[:end] if is_data[:end].all() else cells.filter(is_data)).columns)


def _find_table_end(cells: pa.Table, layout: TableLayout, is_data: Array, is_empty: Array) -> int:
    """Return the index at which the table ends: at text after an empty line, or else at its footer."""
    if not is_data.any():
        return 0
    after_empty = np.flatnonzero(is_empty[:-1] & is_data[1:]) + 1
    ends = (
        int(row) for row in after_empty[:_MAX_INSPECTED_ROWS] if _is_text_row(_get_row(cells, row), layout)
    )
    end = next(ends, len(cells))
    first = max(int(is_data.argmax()) + 1, end - int(is_data[end - 1 :: -1].argmax()) - _MAX_INSPECTED_ROWS)
    for row in first + np.flatnonzero(is_data[first:end])[::-1]:
        if not (_is_text_row(_get_row(cells, row), layout) or _is_summary_row(cells, row, layout)):
            break
        end = int(row)
    return end


def _is_text_row(row: Row, layout: TableLayout) -> bool:
    (value_count, text_count), cells = layout.count_cell_types(row), get_nonempty_cells(row)
    if not layout.value_columns or not cells:
        return False
    if not value_count:
        return text_count > 0 or len(cells) == 1
    # A key and its value, such as "Created, 2024-01-31".
    return len(cells) == 2 and len(row) > 3 and (text_count > 0 or cells[0].endswith(":"))


def _is_summary_row(cells: pa.Table, row_index: int, layout: TableLayout) -> bool:
    """Return whether row `row_index` is a total. A ticker named SUM has a row like the other rows."""
    row = _get_row(cells, row_index)
    label = next(iter(get_nonempty_cells(row)), "")
    if not _SUMMARY.fullmatch(label) or pc.sum(pc.equal(cells[row.index(label)], label)).as_py() > 1:
        return False
    is_shorter = len(get_nonempty_cells(row)) < len(get_nonempty_cells(_get_row(cells, 0)))
    return "total" in label.lower() or is_shorter or layout.count_cell_types(row)[1] > 0


def _find_repeated_headers(cells: pa.Table, layout: TableLayout) -> Array:
    named_columns = [
        (column, name) for column, name in zip(cells.columns, layout.header, strict=False) if name
    ]
    is_possible = layout.count_cell_types(layout.header)[1] > 0 and not any(
        is_float_column(column) for column, _ in named_columns
    )
    is_header = np.full(len(cells), is_possible)
    for column, name in named_columns:
        if is_header.any():
            is_header &= _to_mask(pc.equal(column, name))
    return is_header


def _check_widths(ragged: dict[int, int], width: int, notes: list[str]) -> None:
    for line, count in ragged.items():
        if count > width:
            raise SkerryError(
                f"line {line} has {count} cells, but the table has {width} columns; quote cells that contain "
                "the separator, or set separator or header"
            )
    if ragged:
        notes.append(
            f"lines with too few cells, padded with missing values: {len(ragged)}, from line {min(ragged)}"
        )


def _get_row(cells: pa.Table, row_index: int) -> Row:
    values = (column[int(row_index)].as_py() for column in cells.columns)
    return ["" if value is None else str(value).strip() for value in values]


def _to_mask(column: Column) -> Array:
    return np.asarray(column.fill_null(False) if column.null_count else column)
