"""Text tables as `numpy.loadtxt` reads them: `#` comments, and columns separated by runs of whitespace."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from skerry.coordinator.data.io.header_detection import Row, TableLayout, format_row_excerpt, is_value

COMMENT = re.compile(r"\s*#(?![,;|]|N/A)")  # `#,name` starts with a column named `#`
_INLINE_COMMENT = re.compile(r"\s#\s.*", re.DOTALL)
_CELL = re.compile(r'(?:"[^"]*")+|\S+')
_WIDE_GAP = re.compile(r"\s{2,}|\t")


def count_leading_comments(lines: list[str]) -> int:
    """Return the number of comment and blank lines that precede all other lines."""
    count = next((index for index, line in enumerate(lines) if line.strip() and not COMMENT.match(line)), 0)
    return count if any(line.strip() for line in lines[:count]) else 0


def remove_comment_marker(line: str) -> str:
    """Return `line` without a leading `#`."""
    return line.lstrip().lstrip("#").lstrip(" \t") if COMMENT.match(line) else line


def split_on_whitespace(line: str, width: int | None = None) -> Row:
    """Return the cells of `line`. Single spaces stay inside cells if that gives `width` cells."""
    line = (_INLINE_COMMENT.sub("", line) if "#" in line and '"' not in line else line).strip()
    cells = _CELL.findall(line) if '"' in line else line.split()
    if width is not None and len(cells) != width and len(wide_cells := _WIDE_GAP.split(line)) == width:
        return wide_cells
    return cells


def measure_aligned_table(lines: list[str]) -> tuple[int, int]:
    """Return the column count and the characters in values if whitespace separates `lines`, or (0, 0)."""
    rows = [split_on_whitespace(line) for line in lines]
    sizes = [sum(len(cell) for cell in row[:50] if is_value(cell) and cell[-1] != ",") for row in rows]
    widths = Counter(len(row) for row, size in zip(rows, sizes, strict=True) if size)
    if not widths:
        return 0, 0
    width, row_count = widths.most_common(1)[0]
    first = next(index for index, size in enumerate(sizes) if size)
    is_table = width > 1 and 2 * row_count >= len(rows) - first and len(rows[max(first - 1, 0)]) > 1
    return (width, sum(sizes)) if is_table else (0, 0)


def convert_to_tabs(lines: Iterable[str], width: int, header: int | None) -> Iterator[str]:
    """Yield one tab-separated line for each of `lines`. A comment becomes a single cell."""
    for number, line in enumerate(lines, 1):
        line = line.removeprefix("\N{BYTE ORDER MARK}")
        line = remove_comment_marker(line) if number == header else line
        if "#" in line and COMMENT.match(line):
            yield " ".join(line.replace('"', "").split()) + "\t" * (width - 1) + "\n"
        else:
            yield "\t".join(split_on_whitespace(line, width)) + "\n"


def apply_comment_header(
    layout: TableLayout, comments: list[str], separator: str, notes: list[str]
) -> TableLayout:
    """Name a headerless `layout` after the last of `comments` that has a name for each column."""
    width = len(layout.names)
    for line in reversed(comments):
        text = remove_comment_marker(line).strip()
        delimited = next(csv.reader([text], delimiter=separator), [])
        aligned = [cell.strip('",') for cell in split_on_whitespace(text, width)]
        for cells in ([cell.strip() for cell in delimited], aligned):
            is_header = len(cells) == width and all(re.search(r"[^\W\d]", cell) for cell in cells if cell)
            if is_header and any(cells) and not any(is_value(cell) or cell.endswith(":") for cell in cells):
                notes[:] = [note for note in notes if not note.startswith("no line names the columns")]
                notes.append(f"the column names are those of the comment {format_row_excerpt(cells)}")
                return replace(layout, names=cells, header=cells)
    return layout
