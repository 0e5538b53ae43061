"""Conversion of a worksheet to string columns, to which the rules for delimited text apply."""

from pathlib import Path
from zipfile import ZipFile, is_zipfile

import pyarrow as pa

from skerry.coordinator.data.io import limits
from skerry.coordinator.data.io.header_detection import HEAD_ROW_COUNT, Row, detect_layout
from skerry.coordinator.data.io.limits import check_limit
from skerry.coordinator.data.io.number_parsing import Column
from skerry.coordinator.data.io.row_filtering import select_data_rows
from skerry.coordinator.data.io.sheet_process import load_sheet_rows
from skerry.coordinator.data.settings import ReadSettings


def read_workbook(path: Path, settings: ReadSettings, notes: list[str]) -> tuple[Row, list[Column]]:
    """Return the column names and the columns of the sheet that `settings` selects."""
    check_limit(
        _get_uncompressed_size(path),
        limits.MAX_WORKBOOK_BYTES,
        "bytes in an uncompressed workbook; use CSV or Parquet",
    )
    sheet_rows = load_sheet_rows(path, settings.sheet, notes)
    skip_count, mark = (settings.header or 1) - 1, settings.decimal or "."
    rows = [[_format_cell(cell, mark) for cell in row] for row in sheet_rows[skip_count:]]
    layout = detect_layout(rows[:HEAD_ROW_COUNT], settings.header, notes)
    columns = [
        pa.array([cell or None for cell in cells], pa.string())
        for cells in zip(*rows[layout.start :], strict=True)
    ]
    if not columns:
        return layout.names, []
    cells = pa.table({str(i): column for i, column in enumerate(columns)})
    return layout.names, select_data_rows(cells, layout, skip_count + layout.start + 1, notes)


def _get_uncompressed_size(path: Path) -> int:
    if not is_zipfile(path):
        return path.stat().st_size
    with ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _format_cell(cell: object, mark: str) -> str:
    """Format `cell` with the decimal `mark`. 1.234 becomes 1.2340, which cannot be parsed as 1234."""
    if not isinstance(cell, float):
        return str(cell).strip()
    text = repr(cell).removesuffix(".0")
    if text[-4:-3] == "." and "e" not in text:
        text += "0"
    return text.replace(".", mark)
