"""Adjustment, total losses, suspensions and the calendar."""

import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data.prices.bars import load_bars
from skerry.coordinator.data.prices.prepare import prepare
from skerry.coordinator.data.prices.reader import KEEP_PREFIX, PriceColumns
from skerry.coordinator.data.settings import ReadSettings

PRICE_FIELDS = ["high", "low", "close"]


def load_table(source, **columns):
    return load_bars(source, PriceColumns(**columns), ReadSettings(), []).table


def assert_same_panel(source, expected_source, **options):
    pd.testing.assert_frame_equal(prepare(source, **options), prepare(expected_source, **options))


def apply_splits(prices):
    """Return unadjusted prices with a 3:2 split and a 1:4 reverse split, and the cumulative factor."""
    factor = pd.Series(1.0, prices.index)
    factor[(prices["ticker"] == "AAA") & (prices.index >= 400)] = 1.5
    factor[(prices["ticker"] == "ZZZ") & (prices.index >= 800)] = 0.25
    raw = prices.assign(**{name: prices[name] / factor for name in PRICE_FIELDS})
    return raw.assign(volume=prices["volume"] * factor), factor


@pytest.mark.parametrize(
    "name",
    [
        *("Adj Close", "pre_close", "RET", "pct_chg", "return", "adj_factor", "CFACPR", "factor"),
        *("split_coefficient", "AdjustmentFactor", "Stock Splits"),
    ],
)
def test_adjustment_column_restores_all_fields(prices, name):
    raw, factor = apply_splits(prices)
    growth = prices["close"] / prices.groupby("ticker")["close"].shift()
    event = factor / factor.groupby(prices["ticker"]).shift(fill_value=1)
    column = {
        "Adj Close": prices["close"],
        "pre_close": raw["close"] / growth,
        "RET": (growth - 1).astype(object).fillna("C"),
        "pct_chg": 100 * (growth - 1),
        "return": np.log(growth),
        "adj_factor": 7 * factor,
        "CFACPR": 3 / factor,
        "factor": factor,
        "split_coefficient": event,
        "AdjustmentFactor": 1 / event,
        "Stock Splits": event.where(event != 1, 0),
    }[name]
    pd.testing.assert_frame_equal(load_table(raw.assign(**{name: column})), load_table(prices))


def test_adjusted_closes_are_not_adjusted_again(prices):
    _, factor = apply_splits(prices)
    for name in ("factor", "adj_factor"):
        assert_same_panel(prices.assign(**{name: factor}), prices)


def test_unrelated_return_column_is_ignored(prices):
    close = prices.groupby("ticker")["close"]
    for column in (close.shift(-1) / prices["close"] - 1, close.diff(), close.pct_change().round(3)):
        assert_same_panel(prices.assign(ret=column), prices)


def test_previous_close_keeps_return_of_missing_rows(prices):
    with_previous = prices.assign(pre_close=prices.groupby("ticker")["close"].shift())
    assert_same_panel(with_previous.drop([400, 404]), prices.drop([400, 404]))


def test_negative_crsp_prices_are_midpoints(prices):
    signed = prices.assign(close=prices["close"] * np.resize([1, -1, -1], len(prices)))
    assert_same_panel(signed.rename(columns={"close": "PRC"}), prices)


def test_delisting_return_is_last_return(prices):
    table = prices[(prices["ticker"] != "AAA") | (prices.index <= 400)].assign(DLRET=np.nan)
    table.loc[400, ["close", "DLRET"]] = np.nan, -0.3
    assert prepare(table, every="day")["next_return"].min() == pytest.approx(-0.3)


@pytest.mark.parametrize(("every", "horizon"), [("day", 1), ("day", 5), ("week", 1), ("month", 3)])
@pytest.mark.parametrize("delay", [0, 1])
def test_final_zero_is_loss_for_every_open_position(prices, every, horizon, delay):
    prices.loc[(prices["ticker"] == "AAA") & (prices.index >= 608), "close"] = 0
    panel = prepare(prices, every=every, horizon=horizon, delay=delay)
    assert panel.query("next_return == -1")["ticker"].tolist() == ["AAA"] * horizon


def test_zero_before_later_prices_is_missing(prices):
    assert_same_panel(prices.assign(close=prices["close"].mask(prices.index == 400, 0)), prices.drop(400))


@pytest.mark.parametrize("every", ["day", "week"])
@pytest.mark.parametrize("volume", [0, np.nan, None])
def test_suspended_rows_are_missing(prices, every, volume):
    rows = range(404, 520, 4)
    prices = prices.astype({"volume": float})
    prices.loc[rows, ["close", "volume"]] = prices["close"][400], 0 if volume is None else volume
    prices = prices.drop(columns="volume") if volume is None else prices
    assert_same_panel(prices, prices.drop(rows), every=every)


def test_index_without_volume_is_not_suspended(prices):
    assert len(load_table(prices.assign(volume=0))) == len(prices)


@pytest.mark.parametrize("every", ["day", "week", "month"])
@pytest.mark.parametrize("tickers", [["AAA"], ["AAA", "LOW", "NA"]])
@pytest.mark.parametrize("dates", [["2023-04-29"], pd.date_range("2023-01-02", "2024-02-25")])
def test_off_calendar_rows_change_no_other_ticker(prices, every, tickers, dates):
    prices = prices[prices["ticker"].isin(tickers)]
    extra = pd.DataFrame(
        {"date": pd.to_datetime(dates), "ticker": "BTC", "close": 9.0 + np.arange(len(dates))}
    )
    actual = prepare(pd.concat([prices, extra]), every=every).query("ticker != 'BTC'")
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), prepare(prices, every=every))


def test_monthly_bars_with_different_dates_share_bar(prices):
    monthly = prices.groupby([prices["date"].dt.to_period("M"), "ticker"]).tail(1)
    shifted = monthly["date"] - pd.to_timedelta((monthly["ticker"] == "AAA").astype(int), "D")
    assert_same_panel(monthly.assign(date=shifted), monthly, every="month")


@pytest.mark.parametrize("zone", ["Australia/Sydney", "America/Los_Angeles"])
@pytest.mark.parametrize("as_text", [False, True])
def test_zoned_bars_are_grouped_by_local_day(prices, tmp_path, zone, as_text):
    prices = prices[["date", "ticker", "close"]]
    morning = prices.assign(date=prices["date"] + pd.Timedelta(hours=9), close=prices["close"] + 1)
    bars = pd.concat([morning, prices.assign(date=prices["date"] + pd.Timedelta(hours=18))])
    bars["date"] = bars["date"].dt.tz_localize(zone)
    bars.to_csv(tmp_path / "bars.csv", index=False)
    source = tmp_path / "bars.csv" if as_text else bars
    assert_same_panel(source, prices, every="day", delay=0)
    expected = morning["close"][8] / morning["close"][4] - 1
    assert prepare(source, every="day")["next_return"][0] == pytest.approx(expected)


def test_bars_include_optional_fields_and_text_columns(prices):
    table = load_table(prices.assign(open=1.0, vwap=2.0, amount=3.0, sector="bank"), keep=("sector",))
    assert table.loc[0, ["open", "vwap", "amount", KEEP_PREFIX + "sector"]].tolist() == [1, 2, 3, "bank"]
