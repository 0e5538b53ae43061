"""Prices as a panel of raw series, which is what factors read: a row for each entity and period."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skerry.coordinator.data.group_columns import encode_groups
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.bars import load_bars
from skerry.coordinator.data.prices.period_grid import PeriodGrid, build_period_grid
from skerry.coordinator.data.prices.prepare import TARGET, check_period_settings, collect_target_notes
from skerry.coordinator.data.prices.reader import KEEP_PREFIX, PriceColumns
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Floats, Ints
from skerry.engine.errors import SkerryError

PERIOD, ENTITY = "date", "ticker"
BAR_PREPARATION = ("features", "bars")
"""The entry of a preparation record that marks a panel of raw series."""
_AGGREGATIONS = {
    "open": "first",
    "high": "max",
    "low": "min",
    "close": "last",
    "volume": "sum",
    "amount": "sum",
}
PRICE_FIELDS = (*_AGGREGATIONS, "vwap")
PRICE_COLUMN_SETTINGS = ("period", "entity", "close", "wide")
SOURCE_ROW = "skerry source row"


@dataclass(frozen=True, eq=False)
class BarPanel:
    """`table` is ordered by period and entity, and `cells` are its rows' indices in the arrays of `grid`."""

    table: pd.DataFrame
    grid: PeriodGrid
    closes: pd.DataFrame
    cells: tuple[Ints, Ints]
    preparation: dict[str, str | int | bool]
    notes: list[str]

    def compute_returns(self, horizon: int, delay: int) -> Floats:
        """Return each row's return over `horizon` periods, from `delay` source bars after its period."""
        return self.grid.compute_forward_returns(horizon, delay)[self.cells]

    def attach_target(self, horizon: int, delay: int) -> pd.DataFrame:
        """Return `table` with the target column and the metadata of a prepared panel."""
        every = str(self.preparation["every"])
        check_period_settings(every, horizon, delay)
        targets = self.grid.compute_forward_returns(horizon, delay)
        notes = (*self.notes, *collect_target_notes(self.grid, self.closes, targets, every, horizon, delay))
        metadata = TableMetadata(
            target=TARGET,
            period=PERIOD,
            entity=ENTITY,
            horizon=int(horizon),
            target_unit="fraction",
            delay_periods=self.grid.count_delay_periods(delay),
            preparation=self.preparation,
            notes=notes,
        )
        return metadata.attach_to(self.table.assign(**{TARGET: targets[self.cells]}))

    def spread_to_source_rows(self, values: Floats, row_ids: Ints, default: float) -> Floats:
        """Give each source row its entity's entry of `values` for the last period complete on its date.

        `row_ids` is from `tag_source_rows`. A row that is not a bar, or has no such entry, gets `default`.
        """
        bars = self.grid.bars.table
        if KEEP_PREFIX + SOURCE_ROW not in bars:
            raise SkerryError("predict needs prices in long form, with a row for each entity and date")
        # The extra last row stands for the period before the first.
        by_cell = np.full((len(self.grid.last_bars) + 1, len(bars["entity"].cat.categories)), np.nan)
        by_cell[self.cells] = values
        ended_periods = np.searchsorted(self.grid.last_bars, bars["bar"], "right") - 1
        ended_periods = np.where(
            ended_periods < 0, -1, self.grid.bar_periods[self.grid.last_bars[ended_periods]]
        )
        by_id = np.full(row_ids.max() + 1, np.nan)
        by_id[bars[KEEP_PREFIX + SOURCE_ROW].to_numpy(np.int64)] = by_cell[
            ended_periods, bars["entity"].cat.codes
        ]
        return np.asarray(np.nan_to_num(by_id[row_ids], nan=default))


def tag_source_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """Return `table` with row IDs in the column `SOURCE_ROW`, and those IDs. Duplicate rows share one."""
    row_ids = pd.factorize(pd.util.hash_pandas_object(table, index=any(table.index.names)).to_numpy())[0]
    return table.assign(**{SOURCE_ROW: row_ids.astype(np.float64)}), row_ids


def load_bar_panel(
    source: str | Path | pd.DataFrame,
    every: str,
    price_columns: PriceColumns,
    column_names: Iterable[str],
    reading: ReadSettings,
) -> BarPanel:
    """Aggregate the adjusted bars of `source` to `every` hour, day, week or month.

    The panel has the source's price fields, and each period's last value of those `column_names` that
    the source has.
    """
    check_period_settings(every)
    reserved = (*PRICE_FIELDS, PERIOD, ENTITY)
    optional_keep = tuple(name for name in column_names if name.casefold() not in reserved)
    if TARGET in optional_keep:
        raise SkerryError(f"a formula cannot read {TARGET!r}, which is the target")
    notes: list[str] = []
    grid = build_period_grid(
        load_bars(source, replace(price_columns, optional_keep=optional_keep), reading, notes), every
    )
    bars, closes = grid.bars.table, grid.aggregate_column(grid.bars.table["close"], "last")
    periods, entities = np.nonzero(closes.to_numpy() > 0)

    def aggregate_values(values: pd.Series[float], method: str) -> Floats:
        return grid.aggregate_column(values, method).to_numpy()[periods, entities]

    columns: dict[str, Any] = {
        PERIOD: grid.dates[periods],
        ENTITY: pd.Categorical.from_codes(entities, closes.columns),
    }
    columns |= {
        name: aggregate_values(bars[name], method) for name, method in _AGGREGATIONS.items() if name in bars
    }
    if "vwap" in bars:
        columns["vwap"] = aggregate_values(bars["vwap"], "last")
        if "volume" in bars and len(periods) < len(bars):
            traded = aggregate_values(bars["vwap"] * bars["volume"], "sum")
            volume = aggregate_values(bars["volume"].where(bars["vwap"].notna()), "sum")
            columns["vwap"] = np.divide(traded, volume, out=columns["vwap"].copy(), where=volume > 0)
    for name in (name for name in bars.columns if name.startswith(KEEP_PREFIX)):
        if bars[name].dtype.kind == "f":
            columns[name.removeprefix(KEEP_PREFIX)] = aggregate_values(bars[name], "last")
        else:
            codes = np.nan_to_num(
                aggregate_values(pd.Series(encode_groups(bars[name])), "last"), nan=-1
            ).astype(int)
            columns[name.removeprefix(KEEP_PREFIX)] = pd.Categorical.from_codes(
                codes, pd.Index([f"group {code}" for code in range(codes.max() + 1)])
            )
    named_columns = {role: name for role in PRICE_COLUMN_SETTINGS if (name := getattr(price_columns, role))}
    preparation = dict([BAR_PREPARATION], every=every, **named_columns)
    return BarPanel(
        pd.DataFrame(columns, copy=False),
        grid,
        closes.where(closes > 0),
        (periods, entities),
        preparation,
        notes,
    )
