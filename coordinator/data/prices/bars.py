"""Clean, adjusted bars on one trading calendar: the input of every computation on prices."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from skerry.coordinator.data.prices.adjustment import adjust_prices
from skerry.coordinator.data.prices.reader import PriceColumns, read_prices
from skerry.coordinator.data.settings import ReadSettings
from skerry.engine.arrays import Array, Ints
from skerry.engine.errors import SkerryError

_STALE_RUN_LENGTH = 5  # repeats of a close that mean a suspension if there is no volume
_MAX_NEGATIVE_CLOSE_RATIO = 0.2
_MIN_WEEKLY_SPACING_DAYS = 6
_MIN_MONTHLY_SPACING_DAYS = 26
_CALENDAR_WINDOW = 11  # dates around a date whose entity counts it is compared with


@dataclass(frozen=True)
class Bars:
    """The bars on which each entity traded.

    `table` is sorted by `entity` (categorical) and `bar`, an index into `calendar`. It has `close`; `open`,
    `high`, `low`, `vwap`, `volume` and `amount` (traded value) if the source has them; and `keep` columns,
    as numbers or text, with `KEEP_PREFIX`. A close is positive, or 0 on the last bar of a total loss.
    `calendar` has the local day of each bar in ascending order; days repeat if the bars are intraday.
    `times` then has the time of each bar, and is otherwise None.
    """

    table: pd.DataFrame
    calendar: Array
    times: Array | None = None


def load_bars(
    source: str | Path | pd.DataFrame, price_columns: PriceColumns, settings: ReadSettings, notes: list[str]
) -> Bars:
    """Read `source` as `Bars`, and append to `notes` all that was skipped or assumed."""
    prices = _select_priced_rows(read_prices(source, price_columns, settings, notes), notes)
    entities = prices["entity"].cat.codes.to_numpy()
    bar_indices, is_on_calendar, calendar = _assign_bars(prices, entities)
    is_suspended = _find_suspended_rows(prices, entities)
    prices = adjust_prices(prices, np.diff(bar_indices, prepend=0) > 1, notes)
    is_on_calendar |= (prices["close"] == 0).to_numpy() & (bar_indices < len(calendar))
    if count := np.count_nonzero(~is_on_calendar):
        notes.append(f"rows skipped because most tickers have no price on their date: {count}")
    if count := np.count_nonzero(is_suspended):
        notes.append(f"rows skipped as suspended, with an unchanged close and no volume: {count}")
    table = prices.drop(columns=["date", "time"]).assign(bar=bar_indices).loc[is_on_calendar & ~is_suspended]
    is_last = (np.diff(table["bar"], append=-1) != 0) | (np.diff(table["entity"].cat.codes, append=-1) != 0)
    times = None
    if not np.diff(calendar).all():
        times = prices["time"][is_on_calendar].groupby(bar_indices[is_on_calendar]).min().to_numpy()
    return Bars(table.loc[is_last].reset_index(drop=True), calendar, times)


def compute_period_indices(days: Array, every: str) -> Ints:
    """Return the index of each day's week (Monday to Sunday) or month since 1970."""
    if every == "week":
        return np.asarray((days.astype("M8[D]").astype(np.int64) + 3) // 7)
    return days.astype("M8[M]").astype(np.int64)


def _select_priced_rows(prices: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return the rows with a positive close, and the first close of 0 after an entity's last such row."""
    entities = prices["entity"].cat.codes.to_numpy()
    if "adjusted_close" in prices:
        reported = prices["adjusted_close"]
        close = prices.get("close", reported).fillna(reported)
        is_unadjusted = reported.isna() & reported.notna().groupby(entities).transform("any")
        prices = prices.assign(close=close.mask((is_unadjusted | (reported <= 0)) & (close != 0), reported))
    if "delisting_return" in prices:
        returns = prices["delisting_return"].where(prices["delisting_return"] >= -1)
        last_close = prices["close"].where(prices["close"] > 0).groupby(entities).ffill()
        prices = prices.drop(columns="delisting_return")
        prices["close"] = prices["close"].mask(returns.notna(), last_close * (1 + returns))
        if "return" in prices:
            prices["return"] = (1 + prices["return"]) * (1 + returns.fillna(0)) - 1
    close = prices["close"]
    if (close < 0).sum() > _MAX_NEGATIVE_CLOSE_RATIO * close.count():
        raise SkerryError("many closes are negative, as returns would be; prepare needs prices")
    is_priced = (np.isfinite(close) & (close > 0)).to_numpy(copy=True)
    if not is_priced.any():
        raise SkerryError("no row has a closing price above 0")
    if (zeros := np.flatnonzero(close == 0)).size:
        last_priced = np.full(entities.max() + 1, -1)
        np.maximum.at(last_priced, entities[is_priced], np.flatnonzero(is_priced))
        zeros = zeros[(zeros > last_priced[entities[zeros]]) & (last_priced[entities[zeros]] >= 0)]
        losses = zeros[np.diff(entities[zeros], prepend=-1) != 0]
        is_priced[losses] = True
        if losses.size:
            notes.append(f"tickers with a final close of 0, which is a return of -100%: {losses.size}")
    if is_priced.all():
        return prices
    notes.append(f"rows skipped for having no closing price above 0: {np.count_nonzero(~is_priced)}")
    return prices.take(np.flatnonzero(is_priced))


def _find_suspended_rows(prices: pd.DataFrame, entities: Array) -> Array:
    """Return a mask of the rows that repeat the previous close without a trade."""
    is_repeat = (np.diff(prices["close"], prepend=np.nan) == 0) & (np.diff(entities, prepend=-1) == 0)
    has_trade = (prices["volume"] > 0).to_numpy() if "volume" in prices else np.zeros(len(prices), bool)
    reports_volume = (np.bincount(entities, has_trade) > 0)[entities]
    runs = np.cumsum(~is_repeat)
    return np.asarray(
        is_repeat & ~has_trade & (reports_volume | (np.bincount(runs)[runs] > _STALE_RUN_LENGTH))
    )


def _assign_bars(prices: pd.DataFrame, entities: Array) -> tuple[Ints, Array, Array]:
    """Return each row's bar index, a mask of the rows on the calendar, and the calendar.

    A row that is off the calendar has the index of the next bar.
    """
    day_indices, distinct = pd.factorize(prices["date"], sort=True)
    days = distinct.to_numpy()
    is_same_entity = np.diff(entities, prepend=-1) == 0
    spacing = np.diff(days[day_indices], prepend=days[0]) // np.timedelta64(1, "D")
    median_spacing = np.median(spacing[is_same_entity]) if is_same_entity.any() else 1
    if median_spacing >= _MIN_WEEKLY_SPACING_DAYS:  # Markets date such bars by their own last trading day.
        periods = compute_period_indices(
            days, "month" if median_spacing >= _MIN_MONTHLY_SPACING_DAYS else "week"
        )
        is_period_end = np.diff(periods, append=periods[-1] + 1) > 0
        bar_of_day = np.cumsum(is_period_end) - is_period_end
        return bar_of_day[day_indices], np.ones(len(prices), bool), days[is_period_end]
    is_new_day = ~is_same_entity | (spacing > 0)
    is_trading_day = _find_trading_days(days, day_indices[is_new_day], entities[is_new_day])
    is_on_calendar = is_trading_day[day_indices]
    if median_spacing >= 1:
        return (np.cumsum(is_trading_day) - is_trading_day)[day_indices], is_on_calendar, days[is_trading_day]
    time_indices, times = pd.factorize(prices["time"], sort=True)
    keys = day_indices * len(times) + time_indices
    bar_keys = np.unique(keys[is_on_calendar])
    return np.searchsorted(bar_keys, keys), is_on_calendar, days[bar_keys // len(times)]


def _find_trading_days(days: Array, day_indices: Array, entities: Array) -> Array:
    """Return a mask of the `days` on which most entities have a price; a tie goes to Monday to Friday.

    A day's count is compared with the largest nearby count. On weekdays, entities that are not between
    their first and last row are excluded, so that mass listings and delistings remove no day.
    """
    counts = np.bincount(day_indices, minlength=len(days))
    starts = np.bincount(day_indices[np.diff(entities, prepend=-1) != 0], minlength=len(days))
    ends = np.bincount(day_indices[np.diff(entities, append=-1) != 0], minlength=len(days))
    is_weekday = np.is_busday(days.astype("M8[D]"))
    nearby = pd.Series(counts).rolling(_CALENDAR_WINDOW, center=True, min_periods=1).max().to_numpy()
    listed = np.cumsum(starts - ends) + ends
    expected = np.where(is_weekday, np.minimum(listed, nearby), np.clip(listed, nearby, nearby + 1))
    return np.asarray(2 * counts + is_weekday > expected)
