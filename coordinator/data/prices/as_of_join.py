"""Point-in-time columns, such as fundamentals, joined to a price panel by their publication date."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import find_column, format_names, match_column
from skerry.coordinator.data.columns import encode_entities, parse_numbers
from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.prices.bar_times import parse_bar_times
from skerry.coordinator.data.prices.fields import find_role_column
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.errors import SkerryError

_PUBLICATION_NAME = re.compile(
    r"publi|pub.?date|filing|filed|announce|ann.?date|release|availab|rdq|datekey", re.I
)
_ACCOUNTING_PERIOD_NAME = re.compile(r"period|fiscal|quarter|year|end|report.?date|datadate", re.I)
_PERIOD_LABEL_NAME = re.compile(r"(fiscal.?)?(period|quarter|year)(.?end)?|end.?date", re.I)


def join_as_of(
    panel: pd.DataFrame,
    source: str | Path | pd.DataFrame,
    date_column: str | None,
    entity_column: str | None,
    reading: ReadSettings,
    notes: list[str],
) -> pd.DataFrame:
    """Return `panel`, whose first columns are its ascending dates and its entities, with those of `source`.

    A row gets each column's latest value that was published for its entity on an earlier day. A source
    without entities applies to all of them.
    """
    table, (period, entity) = (
        read_table(source, **reading.model_dump(include={"date_order", "decimal", "encoding"})),
        panel.columns[:2],
    )
    date_column = find_column(date_column, table.columns, "join_date") or _find_publication_column(table)
    entity_column = (entity_column and match_column(entity_column, table.columns)) or find_role_column(
        "entity", table.columns
    )
    table = table.dropna(subset=date_column)
    value_names = [
        name
        for name in table.columns.drop([date_column, *filter(None, [entity_column])])
        if table[name].dtype.kind != "M" and not _PERIOD_LABEL_NAME.fullmatch(name)
    ]
    if clashes := [name for name in value_names if match_column(name, panel.columns)]:
        raise SkerryError(f"join: the prices already have the columns {format_names(clashes)}; rename them")
    values = pd.DataFrame({name: _read_values(table[name], reading, notes) for name in value_names})
    if values.empty:
        raise SkerryError(
            f"join: the table has no rows, or no column of values among {format_names(table.columns)}"
        )
    keys = pd.DataFrame({"day": parse_bar_times(table[date_column], None, reading, notes)[0], "code": 0})
    rows = pd.DataFrame({"day": panel[period].dt.normalize().astype(keys["day"].dtype), "code": 0})
    if entity_column:
        codes, labels = encode_entities(table[entity_column], notes)
        categories = panel[entity].cat.categories.astype(str)
        keys["code"] = categories.get_indexer(pd.Index(labels).astype(str))[codes]
        rows["code"] = panel[entity].cat.codes.astype(np.int64)
        if (keys["code"] < 0).all():
            raise SkerryError(
                f"join: no value of {entity_column!r}, such as {labels[0]!s:.40}, "
                f"is a ticker of the prices, such as {categories[0]:.40}"
            )
    keys = keys.sort_values("day", kind="stable")
    joined = {}
    for name, column in values.items():
        published = keys[column.notna()[keys.index]].assign(value=column)
        joined[str(name)] = pd.merge_asof(rows, published, on="day", by="code", allow_exact_matches=False)[
            "value"
        ]
    notes.append(f"joined from the day after {date_column!r}: {format_names(value_names)}")
    return panel.assign(**joined)


def _read_values(column: pd.Series[float], reading: ReadSettings, notes: list[str]) -> np.ndarray:
    numbers = parse_numbers(column, reading, notes)
    return column.to_numpy() if numbers is None else numbers


def _find_publication_column(table: pd.DataFrame) -> str:
    """Return the column that is named as a publication date, or else the only date if it may be one."""
    names = [name for name in table.columns if _PUBLICATION_NAME.search(name)]
    if not names:
        names = [name for name in table.columns if table[name].dtype.kind == "M" or name.casefold() == "date"]
    if len(names) != 1 or (
        _ACCOUNTING_PERIOD_NAME.search(names[0]) and not _PUBLICATION_NAME.search(names[0])
    ):
        raise SkerryError(
            "join: set join_date to the column of the day on which each row was published, one of "
            f"{format_names(table.columns)}. The end of an accounting period would leak the future"
        )
    return str(names[0])
