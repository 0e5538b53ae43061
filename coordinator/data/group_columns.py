"""Text columns, such as sectors, as the numeric codes that group operators compare."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import match_column
from skerry.coordinator.data.columns import parse_numbers, require_labels
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Floats
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression
from skerry.engine.factors.requirements import find_numeric_columns


def encode_groups(column: pd.Series[Any]) -> Floats:
    """Return a code for each distinct label of `column`, and NaN for a missing or empty label."""
    codes, labels = pd.factorize(require_labels(column, "group"))
    texts = pd.Index(labels).astype("str").str.strip()
    merged = pd.factorize(texts.where(texts != ""), sort=True)[0]
    return np.append(np.where(merged < 0, np.nan, merged), np.nan)[codes]


def encode_text_columns(
    table: pd.DataFrame, names: Iterable[str], reading: ReadSettings
) -> tuple[pd.DataFrame, set[str]]:
    """Return `table` with the text columns among `names` as codes, and the names of those columns."""
    matches = {match for name in names if (match := match_column(name, table.columns))}
    text_names = {name for name in matches if parse_numbers(table[name], reading, []) is None}
    encoded = table.copy(deep=False)
    for name in text_names:
        encoded[name] = encode_groups(table[name])
    return encoded, text_names


def check_text_columns(
    terms: Sequence[Expression], column_names: Sequence[str], text_names: set[str]
) -> None:
    """Refuse `terms` that compute with a column of `text_names`."""
    for index in sorted(find_numeric_columns(terms)) if text_names else ():
        if column_names[index] in text_names:
            raise SkerryError(
                f"column {column_names[index]!r} must hold numbers, but holds text or dates, "
                "which only group_demean and group_rank accept, as their groups"
            )
