"""`skerry.compute_factors`: the values of named formulas on a table in long form."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.column_names import find_column, format_names
from skerry.coordinator.data.columns import encode_entities, encode_periods, require_numbers
from skerry.coordinator.data.conversion import convert_table
from skerry.coordinator.data.factor_set import FactorSet, FactorSource, load_factor_set
from skerry.coordinator.data.group_columns import check_text_columns, encode_text_columns
from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.fields import find_role_column
from skerry.coordinator.data.row_order import check_repeated_rows
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array, Floats
from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import Expression, get_column_indices
from skerry.engine.factors.evaluator import compile_panel_operators, iterate_factor_grids
from skerry.engine.factors.grid_layout import GridLayout
from skerry.engine.language.dialects import get_dialect

_log = logging.getLogger("skerry")


@dataclass(frozen=True, eq=False)
class FactorInputs:
    """The usable `factors` by name, the `columns` that they read by index, and the rows' grid layout."""

    factors: dict[str, Expression]
    columns: dict[int, Floats]
    layout: GridLayout
    period_labels: Array


def build_factor_inputs(
    factor_set: FactorSet,
    table: pd.DataFrame,
    period: str,
    entity: str | None,
    reading: ReadSettings,
    reserved_names: Collection[str] = (),
) -> FactorInputs:
    """Compile `factor_set` for `table`, log each skipped formula, and refuse `reserved_names`."""
    periods, period_labels = encode_periods(table[period], reading, [])
    entities, entity_labels = encode_entities(table[entity], []) if entity else (None, None)
    encoded, text_names = encode_text_columns(table, factor_set.list_column_names(), reading)
    names = list(table.columns)

    def check_factor(name: str, factor: Expression) -> None:
        check_text_columns([factor], names, text_names)
        if name in reserved_names:
            raise SkerryError(f"the name {name!r} is that of another output column")
        if entity is None and len(period_labels) < len(table) and factor.lookback:
            raise SkerryError(
                f"the formula reads earlier periods, so set entity to one of {format_names(names)}"
            )

    factors = factor_set.compile_factors(names, check_factor)
    for message in factor_set.describe_skipped():
        _log.warning("skipped %s", message)
    columns = {
        index: require_numbers(encoded[names[index]], reading, [])
        for index in get_column_indices(list(factors.values()))
    }
    layout = GridLayout.from_indices(periods, entities)
    if entities is not None and entity_labels is not None:
        check_repeated_rows(
            periods,
            entities,
            list(columns.values()),
            lambda row: f"{entity_labels[entities[row]]} in {period_labels[periods[row]]}",
        )
    compile_panel_operators()
    return FactorInputs(factors, columns, layout, period_labels)


def compute_factors(
    formulas: FactorSource,
    table: Any,
    period: str | None = None,
    entity: str | None = None,
    dialect: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a DataFrame with the rows of `table` and a column for each formula, NaN where undefined.

    `formulas` maps names to text in `dialect`, or is the path of a factor file. `table` is a pandas, Polars
    or Arrow table, or a path, with a row for each `period` and `entity`. Those columns are detected if they
    have common names.
    `attrs["skipped"]` has the reason for each formula that was skipped. `options` are those of `read_table`.
    """
    factor_set, reading = load_factor_set(formulas, get_dialect(dialect)), ReadSettings.from_options(options)
    source = Path(table) if isinstance(table, str | PathLike) else convert_table(table)
    if not isinstance(source, Path | pd.DataFrame):
        raise SkerryError(
            f"table must be a pandas, Polars or Arrow table, or a path, not {type(table).__name__}"
        )
    frame = read_table(source, **options)
    metadata = TableMetadata.from_table(frame)
    period = find_column(period or metadata.period, frame.columns, "period") or find_role_column(
        "date", frame.columns
    )
    entity = find_column(entity or metadata.entity, frame.columns, "entity") or find_role_column(
        "entity", frame.columns
    )
    if period is None:
        raise SkerryError(f"set period to the column of dates, one of {format_names(frame.columns)}")
    inputs = build_factor_inputs(factor_set, frame, period, entity, reading)
    values = np.empty((len(factor_set.formulas), len(frame)))
    outputs = dict(zip(factor_set.formulas, values, strict=True))
    for name in outputs.keys() - inputs.factors.keys():
        outputs[name].fill(np.nan)
    names = list(inputs.factors)
    for index, grid in iterate_factor_grids(list(inputs.factors.values()), inputs.columns, inputs.layout):
        inputs.layout.gather_rows(grid, outputs[names[index]])
    result = pd.DataFrame(
        values.T, source.index if isinstance(source, pd.DataFrame) else None, list(outputs), copy=False
    )
    result.attrs["skipped"] = factor_set.skipped
    return result
