"""Groups of dependent rows in a table without periods. A split never divides a group."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.columns import encode_periods
from skerry.coordinator.data.row_order import hash_rows
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError

MIN_SPLIT_GROUPS = 6
"""With fewer groups, the split is by row and the skill test is skipped."""

_MAX_DESIGN_LEVELS = 40  # Up to this many distinct values, equal values are levels of a designed experiment.
_MIN_SERIAL_CORRELATION = 0.3
_MIN_DISTINCT_TARGET_RATIO = 0.9  # distinct targets per distinct row, at which a target identifies its row
_DATE_NAME = re.compile(r"(?<![a-z])(date|datetime|timestamp|yyyymm(dd)?)(?![a-z])", re.IGNORECASE)
_TIME_UNIT_NAME = re.compile(r"(?<![a-z])(period|day|week|month|quarter|year)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class RowGroups:
    """`indices` holds each row's group, from 0 with none skipped; in time order if `is_chronological`."""

    indices: Ints
    description: str  # a plural noun phrase, such as "values of 'date'"
    is_chronological: bool = False

    @property
    def count(self) -> int:
        return int(self.indices.max()) + 1


def read_date_columns(table: pd.DataFrame, names: Iterable[str], settings: ReadSettings) -> dict[str, Ints]:
    """Return each row's date index, or -1 if missing, for the columns in `names` with several dates."""
    date_columns = {}
    for name in names:
        if not _is_date_candidate(column := table[name]) or not column.count():
            continue
        try:
            periods, labels = encode_periods(column.dropna(), settings, [])
        except SkerryError:
            continue
        # Labels such as "S001" can be ordered too, but denote time only if the column name indicates it.
        is_time = labels.dtype.kind == "M" or _DATE_NAME.search(name) or _TIME_UNIT_NAME.search(name)
        if is_time and len(labels) > 1:
            date_columns[name] = np.full(len(column), -1)
            date_columns[name][column.notna().to_numpy()] = periods
    return date_columns


def group_by_date(date_columns: Mapping[str, Ints]) -> RowGroups | None:
    """Group by the first date column in which most rows share their date. Rows without one come first."""
    for name, indices in date_columns.items():
        sizes = np.bincount(indices[indices >= 0])
        if sizes[sizes > 1].sum() > len(indices) / 2:
            return RowGroups(indices - indices.min(), f"values of {name!r}", is_chronological=True)
    return None


def find_serial_dependence(date_columns: Mapping[str, Ints], targets: Floats) -> str | None:
    """Return the first date column in whose order `targets` is autocorrelated, as in a series."""
    for name, indices in date_columns.items():
        rows = np.flatnonzero((indices >= 0) & ~np.isnan(targets))
        ranks = pd.Series(targets[rows[np.argsort(indices[rows], kind="stable")]]).rank().to_numpy()
        deviations = ranks - (len(rows) + 1) / 2
        min_correlation = max(_MIN_SERIAL_CORRELATION, 4 / np.sqrt(len(rows) + 1))  # 4 standard errors
        if deviations[1:] @ deviations[:-1] > min_correlation * (deviations @ deviations):
            return name
    return None


def group_by_entity(entities: Array, name: str) -> RowGroups | None:
    """Group the rows of each entity. Returns None if there is one entity, or none has two rows."""
    indices, distinct = pd.factorize(entities)
    return RowGroups(indices, f"values of {name!r}") if 1 < len(distinct) < len(indices) else None


def group_duplicates(features: Sequence[Floats], targets: Floats) -> RowGroups | None:
    """Group rows with equal features, ignoring row counters. Returns None if no rows are duplicates.

    With few distinct feature rows, equal rows also arise by chance. They are then duplicates only if their
    targets are equal too, and the target identifies the row.
    """
    row_count = len(targets)
    informative = [column for column in features if not _is_row_counter(column)] or features
    indices, distinct = pd.factorize(hash_rows(informative))
    if len(distinct) <= _MAX_DESIGN_LEVELS:
        indices, distinct = pd.factorize(hash_rows([*features, targets]))
        if len(np.unique(targets)) < _MIN_DISTINCT_TARGET_RATIO * len(distinct):
            return None
    return RowGroups(indices, "distinct rows") if len(distinct) < row_count else None


def _is_date_candidate(column: pd.Series[Any]) -> bool:
    if column.dtype.kind not in "biuf":
        return True
    name = str(column.name)
    is_time_counter = _TIME_UNIT_NAME.fullmatch(name) and column.nunique() > _MAX_DESIGN_LEVELS
    return bool(is_time_counter or _DATE_NAME.search(name)) and bool((column.dropna() % 1 == 0).all())


def _is_row_counter(column: Floats) -> bool:
    """Return whether `column` is a permutation of consecutive integers, as a row ID is."""
    return bool(column.max() == column.min() + len(column) - 1 and (np.diff(np.sort(column)) == 1).all())
