"""Reading of delimited text as string columns, or as float columns where the format is unambiguous."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from skerry.coordinator.data.io import limits
from skerry.coordinator.data.io.header_detection import (
    HEAD_ROW_COUNT,
    Row,
    TableLayout,
    detect_layout,
    get_nonempty_cells,
    is_value,
)
from skerry.coordinator.data.io.limits import check_limit
from skerry.coordinator.data.io.number_parsing import Column, find_plain_decimal_columns
from skerry.coordinator.data.io.plain_text import (
    COMMENT,
    apply_comment_header,
    convert_to_tabs,
    count_leading_comments,
    measure_aligned_table,
    remove_comment_marker,
)
from skerry.coordinator.data.io.row_filtering import select_data_rows
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.errors import SkerryError

_BLOCK_BYTES = 4 * limits.MAX_LINE_LENGTH
_BLOCK_BYTES_PER_COLUMN = 4096  # Each block has an overhead per column, so wide tables use larger blocks.
_SAMPLE_LINE_LENGTH = 10_000
_MAX_COMMENT_LINES = 5000
_LONG_LINE_LENGTH = 5000
_MAX_LONG_LINES = 30  # long lines that suffice to detect the layout of a wide table


def read_delimited(path: Path, settings: ReadSettings, notes: list[str]) -> tuple[Row, list[Column], str]:
    """Return the column names, the columns and the separator of the text file at `path`."""
    check_limit(path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes of text; use Parquet")
    skip_count = (settings.header or 1) - 1
    lines = _read_head(path, settings.encoding, skip_count)
    separator = "\t" if settings.separator == "tab" else settings.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[,;]*\r?\n', lines[0])):
        separator, lines, skip_count = separator or declared[1], lines[1:], skip_count + 1
    comment_count = 0 if settings.header else count_leading_comments(lines)
    if settings.header and lines:
        lines[0] = remove_comment_marker(lines[0])
    comments, lines = lines[:comment_count], lines[comment_count:]
    if separator is None:
        separator, aligned_width = _detect_separator(lines)
        if aligned_width:
            return *_read_aligned(path, settings, aligned_width, comments, notes), " "
    return *_read_rows(path, settings, lines, comments, separator, skip_count, notes), separator


def _read_aligned(
    path: Path, settings: ReadSettings, width: int, comments: list[str], notes: list[str]
) -> tuple[Row, list[Column]]:
    """Read a table of `width` whitespace-separated columns through a tab-separated temporary copy."""
    with TemporaryDirectory() as directory:
        copy = Path(directory, "table.tsv")
        with _open_lines(path, settings.encoding) as lines, copy.open("w", encoding="utf-8") as file:
            size = 0
            for line in convert_to_tabs(lines, width, settings.header):
                check_limit(
                    size := size + file.write(line), limits.MAX_TEXT_BYTES, "bytes of text; use Parquet"
                )
        skip_count, settings = (settings.header or 1) - 1, settings.model_copy(update={"encoding": "utf-8"})
        head = _read_head(copy, "utf-8", skip_count)[len(comments) :]
        names, columns = _read_rows(copy, settings, head, comments, "\t", skip_count, notes)
    if any(column.null_count for column in columns):
        raise SkerryError(
            f"the columns are separated by whitespace, but not all lines have {len(columns)} cells, so the "
            "empty ones cannot be located; write nan for missing values, quote cells with spaces, "
            "or set separator"
        )
    return names, columns


def _read_rows(
    path: Path,
    settings: ReadSettings,
    lines: list[str],
    comments: list[str],
    separator: str,
    skip_count: int,
    notes: list[str],
) -> tuple[Row, list[Column]]:
    """Return the names and columns of a file that has `skip_count` lines, `comments`, then `lines`."""
    reader = csv.reader(lines, delimiter=separator)
    records = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    check_limit(max((len(row) for row, _ in records), default=0), limits.MAX_COLUMNS, "columns")
    layout = detect_layout([row for row, _ in records], settings.header, notes)
    if comments:
        notes.append(f"comment lines above the table: {len(comments)}")
        if settings.header is None and not layout.header:
            layout = apply_comment_header(layout, comments, separator, notes)
    skip_count += len(comments)
    skip_count += records[layout.start - 1][1] if layout.start else 0
    if layout.start == len(records):
        return layout.names, []
    types = _infer_arrow_types([row for row, _ in records[layout.start :]], layout, settings)
    cells, widths = _read_cells(path, settings.encoding, separator, skip_count, types)
    columns = select_data_rows(cells, layout, skip_count + 1, notes, widths)
    if layout.header and any(column.null_count < len(column) for column in columns[len(layout.header) :]):
        raise SkerryError(
            f"the header has {len(layout.header)} cells, but the rows have {len(columns)}; name every "
            "column, quote cells that contain the separator, or set separator or header"
        )
    return layout.names, columns


def _infer_arrow_types(rows: list[Row], layout: TableLayout, settings: ReadSettings) -> list[pa.DataType]:
    """Return float64 for unambiguous decimals in `rows`, and pandas' string type for text columns."""
    types, is_plain = (
        [pa.large_string()] * len(layout.names),
        find_plain_decimal_columns(rows, len(layout.names)),
    )
    for index in layout.value_columns:
        types[index] = pa.float64() if is_plain[index] and settings.decimal != "," else pa.string()
    return types


@contextmanager
def _open_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """Open `path` as an iterator over its lines, each within the length limit."""

    def read_line() -> str:
        line = file.readline(limits.MAX_LINE_LENGTH + 1)
        check_limit(len(line), limits.MAX_LINE_LENGTH, "characters in a line")
        return line

    with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
        yield iter(read_line, "")


def _read_head(path: Path, encoding: str, skip_count: int) -> list[str]:
    """Return the lines after the first `skip_count` that are needed to detect the layout."""
    head, long_line_count, comment_count = list[str](), 0, 0
    with _open_lines(path, encoding) as lines:
        for line in islice(lines, skip_count, skip_count + HEAD_ROW_COUNT + _MAX_COMMENT_LINES):
            head.append(line.removeprefix("\N{BYTE ORDER MARK}"))
            long_line_count += len(line.rstrip(',;|"\t\r\n ')) > _LONG_LINE_LENGTH  # ignores padding
            comment_count += COMMENT.match(line) is not None
            if long_line_count == _MAX_LONG_LINES or len(head) - comment_count == HEAD_ROW_COUNT:
                break
    if any("\0" in line for line in head):
        raise UnicodeError
    return head


def _detect_separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator that yields the most numeric and date characters, then the most split lines.

    The second result is the column count if the separator is any run of whitespace, or else 0.
    """

    @cache
    def score_separator(separator: str) -> tuple[int, int]:
        rows = [row for row in csv.reader(sample, delimiter=separator) if len(row) > 1]
        cells = (cell for row in rows for cell in row[:50] if "  " not in cell.strip())
        return sum(len(cell) for cell in cells if is_value(cell.strip())), len(rows)

    sample = [_truncate_line(line) for line in lines if line.strip()]
    sample = [line for line in sample if not line.lstrip().startswith("# ")] or sample
    best = max(",\t;|", key=score_separator)
    width, value_size = measure_aligned_table(sample)
    is_uneven = best == "\t" and len({line.count("\t") for line in sample[1:]}) > 1
    is_padded = is_uneven and all(len(line.split()) == width for line in sample[1:])
    if width and value_size + is_padded > score_separator(best)[0]:
        return " ", measure_aligned_table(lines)[0] if max(map(len, lines)) > _LONG_LINE_LENGTH else width
    return best if 2 * score_separator(best)[1] > len(sample) or score_separator(best)[0] else ",", 0


def _truncate_line(line: str, length: int = _SAMPLE_LINE_LENGTH) -> str:
    """Return the first `length` characters of `line`, closing an open quotation."""
    return line[:length] + '"' * (line.count('"', length) % 2)


def _read_cells(
    path: Path, encoding: str, separator: str, skip_count: int, types: list[pa.DataType]
) -> tuple[pa.Table, dict[int, int]]:
    """Return the rows below the header, padded or truncated, and the original widths of ragged rows.

    The columns have `types` if every row converts, and are all strings otherwise.
    """
    names = [str(i) for i in range(len(types))]
    schema, ragged = pa.schema(dict.fromkeys(names, pa.string())), dict[int, str]()

    def record_ragged_row(row: Any) -> str:
        ragged[row.number - skip_count - 1] = row.text
        return "skip" if len(ragged) <= limits.MAX_RAGGED_LINES else "error"

    block_size = max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(names))
    read_options = {
        "block_size": block_size,
        "skip_rows": skip_count,
        "column_names": names,
        "encoding": encoding,
    }
    parse_options = {"delimiter": separator, "ignore_empty_lines": False}
    null_options = {"null_values": [""], "strings_can_be_null": True}
    cells, is_compressed = None, isinstance(pa.input_stream(path), pa.CompressedInputStream)
    for column_schema in (
        () if is_compressed else dict.fromkeys([pa.schema(zip(names, types, strict=True)), schema])
    ):
        try:  # A file without ragged rows is read in parallel.
            with pa.memory_map(str(path)) as content:
                cells = arrow_csv.read_csv(
                    content,
                    arrow_csv.ReadOptions(**read_options),
                    arrow_csv.ParseOptions(
                        **parse_options, newlines_in_values=_has_quotes(path, encoding, skip_count)
                    ),
                    arrow_csv.ConvertOptions(column_types=column_schema, **null_options),
                )
        except pa.ArrowInvalid as error:
            if "conversion error" in str(error):
                continue
        break
    if cells is None:  # Arrow passes row numbers to `record_ragged_row` only on a single thread.
        batches = arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(**read_options, use_threads=False),
            arrow_csv.ParseOptions(
                **parse_options, newlines_in_values=True, invalid_row_handler=record_ragged_row
            ),
            arrow_csv.ConvertOptions(column_types=schema, **null_options),
        )
        cells = pa.Table.from_batches(_limit_batches(batches, block_size), schema)
    unclosed = [row for row, text in ragged.items() if text.count('"') % 2 and "\n" in text]
    if len(cells) and str(cells[-1][-1].as_py()).endswith("\n"):  # The cell extends to the end of the file.
        unclosed.append(len(cells) + len(ragged) - 1)
    if unclosed:
        raise SkerryError(f"a quotation mark in line {skip_count + unclosed[0] + 1} is never closed")
    return _insert_ragged_rows(cells, ragged, separator) if ragged else (cells, {})


def _has_quotes(path: Path, encoding: str, skip_count: int) -> bool:
    """Return whether a quote occurs after `skip_count` lines. Without quotes, Arrow parses faster."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        last = content.rfind('"'.encode(encoding)[-1:])
        return last > _BLOCK_BYTES or len(content[: last + 1].splitlines()) > skip_count


def _insert_ragged_rows(
    cells: pa.Table, ragged: dict[int, str], separator: str
) -> tuple[pa.Table, dict[int, int]]:
    """Insert the `ragged` lines (row index to text) into `cells`, and return their widths too."""
    width = cells.num_columns
    rows = [[cell.strip() for cell in row] for row in csv.reader(ragged.values(), delimiter=separator)]
    padded = [[row[i] or None if i < len(row) else None for row in rows] for i in range(width)]
    is_ragged = np.zeros(len(cells) + len(ragged), bool)
    is_ragged[list(ragged)] = True
    order = np.where(is_ragged, len(cells) + is_ragged.cumsum(), (~is_ragged).cumsum()) - 1
    widths = {
        index: len(row)
        for index, row in zip(ragged, rows, strict=True)
        if len(row) < width or get_nonempty_cells(row[width:])
    }
    combined = pa.concat_tables([cells, pa.table(padded, schema=cells.schema)])
    return combined if min(ragged) == len(cells) else combined.take(order), widths


def _limit_batches(batches: Any, block_size: int) -> Iterator[pa.RecordBatch]:
    """Yield `batches` up to the size limit. The size of a compressed file is unknown in advance."""
    for count, batch in enumerate(batches):
        check_limit(count * block_size, limits.MAX_TEXT_BYTES, "bytes of text; use Parquet")
        yield batch
