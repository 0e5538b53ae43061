"""The text summary of a table that `inspect` and `prepare` print."""

from typing import Any

import pandas as pd

from skerry.coordinator.data.metadata import TableMetadata

_TYPE_NAMES = {"b": "true/false", "i": "integer", "u": "integer", "f": "number", "M": "date"}


def describe_table(table: pd.DataFrame) -> str:
    """Return the shape of `table`, each column's type, missing count and range, metadata and notes."""
    rows = [("column", "type", "missing", "values")]
    for name, column in table.items():
        type_name = _TYPE_NAMES.get(column.dtype.kind, "text")
        rows.append(
            (
                _escape_unprintable(name),
                type_name,
                f"{column.isna().sum():,}",
                _summarize_values(column.dropna(), type_name),
            )
        )
    width = max(len(row[0]) for row in rows)
    lines = [f"{len(table):,} rows, {table.shape[1]:,} columns", ""]
    lines += [
        f"{name:{width}}  {type_name:10} {missing_count:>9}  {values}".rstrip()
        for name, type_name, missing_count, values in rows
    ]
    if (metadata := TableMetadata.from_table(table)).target:
        lines += ["", ", ".join(f"{key} {name!r}" for key, name in metadata if name and key != "notes")]
    if notes := table.attrs.get("notes"):
        lines += ["", *(f"note: {note}" for note in notes)]
    return "\n".join(lines)


def _summarize_values(column: pd.Series[Any], type_name: str) -> str:
    if column.empty:
        return ""
    if type_name == "text":
        distinct = column.astype("str").unique()
        examples = ", ".join(_escape_unprintable(text[:30]) for text in distinct[:3])
        return f"{len(distinct):,} distinct: {examples}{', ...' * (len(distinct) > 3)}"
    bounds = (
        f"{bound:.10g}" if type_name == "number" else str(bound) for bound in (column.min(), column.max())
    )
    return " to ".join(bound.removesuffix(" 00:00:00") for bound in bounds)


def _escape_unprintable(text: object) -> str:
    """Escape control characters, so that a file cannot send commands to the terminal."""
    return str(text) if str(text).isprintable() else repr(text)
