"""CSV output that is safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV without the index. Text that would run as a formula gets a leading `'`."""
    escaped = table.rename(columns=_escape_formula)
    for column_index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufcmM":
            escaped.isetitem(
                column_index, table.iloc[:, column_index].astype(object).map(_escape_formula).array
            )
    return escaped.to_csv(index=False, lineterminator="\n")


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", "\n")  # the CSV writer quotes only its own line terminator
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
