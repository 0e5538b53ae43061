"""The `where` option: equality conditions on the rows of a source table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import find_columns
from skerry.engine.errors import SkerryError

type Where = str | Sequence[str] | Mapping[str, Any] | None
type Conditions = dict[str, list[str]]  # the accepted values of each column


def parse_conditions(where: Where) -> Conditions:
    """Convert `COLUMN=VALUE` strings, or a mapping from columns to a value or a list of values."""
    if isinstance(where, Mapping):
        return {
            str(name): [str(value) for value in (values if pd.api.types.is_list_like(values) else [values])]
            for name, values in where.items()
        }
    conditions: Conditions = {}
    for condition in where if isinstance(where, list | tuple) else [] if where is None else [where]:
        name, separator, value = str(condition).partition("=")
        if not separator or not name.strip():
            raise SkerryError(f"where must have the form COLUMN=VALUE, not {condition!r}")
        conditions.setdefault(name.strip(), []).append(value.strip())
    return conditions


def filter_rows(table: pd.DataFrame, conditions: Conditions) -> pd.DataFrame:
    """Return the rows of `table` that have an accepted value in every column of `conditions`."""
    by_column: Conditions = {}
    for name, values in conditions.items():
        by_column.setdefault(find_columns([name], table.columns, "where")[0], []).extend(values)
    for name, values in by_column.items():
        codes, distinct = pd.factorize(table[name], use_na_sentinel=False)
        matches = [any(_is_equal(cell, value) for value in values) for cell in distinct]
        table = table.loc[np.array(matches, bool)[codes]]
    return table


def _is_equal(cell: Any, value: str) -> bool:
    if pd.isna(cell):
        return not value
    if isinstance(cell, bool | np.bool_):
        return value.lower() in (str(cell).lower(), str(int(cell)))
    with suppress(ValueError):
        if isinstance(cell, pd.Timestamp):
            return cell == pd.Timestamp(value)
        if isinstance(cell, float | np.floating):
            return bool(cell == float(value))
    return normalize("NFC", str(cell).strip()) == normalize("NFC", value)
