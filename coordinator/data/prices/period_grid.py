"""Bars aggregated to hours, days, weeks or months, and the delayed forward return of each period."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from skerry.coordinator.data.io import limits
from skerry.coordinator.data.io.limits import check_limit
from skerry.coordinator.data.prices.bars import Bars, compute_period_indices
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.errors import SkerryError


@dataclass(frozen=True)
class PeriodGrid:
    """The layout of `bars` as periods x entities. Weeks and months without bars count as periods too."""

    bars: Bars
    bar_periods: Ints  # the period of each calendar bar, from 0
    last_bars: Ints  # the last calendar bar up to the end of each period
    row_cells: Ints  # the flat index into the grid of each row of `bars.table`
    dates: Array  # the last trading day of each period, or for hours the time of its last bar

    def aggregate_column(self, values: pd.Series[float], method: str) -> pd.DataFrame:
        """Reduce a value for each bar to periods x entities, with NaN where an entity has no value.

        `method` is a pandas reduction such as `first`, `last`, `max`, `min` or `mean`.
        """
        entities = self.bars.table["entity"].cat.categories
        grid = np.full(len(self.last_bars) * len(entities), np.nan)
        values = values.where(np.isfinite(values))
        if len(self.last_bars) == len(self.bar_periods) and np.diff(self.bar_periods).all():
            grid[self.row_cells] = values
        else:
            groups = values.groupby(self.row_cells, sort=False)
            reduced = groups.sum(min_count=1) if method == "sum" else groups.agg(method)
            grid[reduced.index] = reduced
        return pd.DataFrame(grid.reshape(-1, len(entities)), columns=entities)

    def count_delay_periods(self, delay: int) -> int:
        """Return the maximum number of non-empty periods that `delay` bars after a period's end span."""
        ordinals = pd.factorize(self.bar_periods)[0]
        delayed = np.minimum(self.last_bars + delay, len(ordinals) - 1)
        return int((ordinals[delayed] - ordinals[self.last_bars]).max())

    def compute_forward_returns(self, horizon: int, delay: int) -> Floats:
        """Return periods x entities returns over `horizon` periods, `delay` bars after each period's end.

        The entry is the entity's first close from the delayed bar to the end of that bar's period; with a
        `delay` of 0 it is the period's own close. The exit is the entity's last close in the period
        `horizon` later, shifted by `delay` bars, or 0 after a total loss. Without both, the return is NaN.
        """
        table, bar_count = self.bars.table, len(self.bar_periods)
        entities = table["entity"].cat.codes.to_numpy(np.int64)
        bars, close = table["bar"].to_numpy(), table["close"].to_numpy()
        keys = entities * bar_count + bars
        returns = np.full((len(self.last_bars), len(table["entity"].cat.categories)), np.nan)
        periods = self.bar_periods[bars]
        signals = np.flatnonzero(np.diff(self.row_cells, append=-1))
        signals = signals[periods[signals] + horizon < len(self.last_bars)]
        signals = signals[self.last_bars[periods[signals] + horizon] + delay < bar_count]
        periods, entities = periods[signals], entities[signals]
        offsets = entities * bar_count
        exits = np.searchsorted(keys, offsets + self.last_bars[periods + horizon] + delay, "right") - 1
        is_valid = (bars[exits] > self.last_bars[periods + horizon - 1] + delay) | (close[exits] == 0)
        entries = signals
        if delay:
            entry_bars = self.last_bars[periods] + delay
            entries = np.minimum(np.searchsorted(keys, offsets + entry_bars), exits)
            is_valid &= self.bar_periods[bars[entries]] == self.bar_periods[entry_bars]
        is_valid &= entries < exits
        returns[periods[is_valid], entities[is_valid]] = close[exits[is_valid]] / close[entries[is_valid]] - 1
        return returns


def build_period_grid(bars: Bars, every: str) -> PeriodGrid:
    """Assign `bars` to periods of one `hour`, `day`, `week` or `month`."""
    labels = bars.times if every == "hour" else bars.calendar
    if labels is None:
        raise SkerryError("every is hour, but the prices have at most one bar for each day")
    if every in ("hour", "day"):
        periods = pd.factorize(labels.astype("M8[h]"))[0]
    else:
        periods = compute_period_indices(labels, every)
    periods = periods - periods[0]
    entities = bars.table["entity"].cat
    period_count, entity_count = int(periods[-1]) + 1, len(entities.categories)
    check_limit(
        period_count * entity_count, limits.MAX_PRICE_GRID_CELLS, "periods x entities; choose a longer period"
    )
    last_bars = np.searchsorted(periods, np.arange(period_count), "right") - 1
    row_cells = periods[bars.table["bar"].to_numpy()] * entity_count + entities.codes.to_numpy(np.int64)
    return PeriodGrid(bars, periods, last_bars, row_cells, labels[last_bars])
