"""Classification of a price table's columns as dates, entities, fields and tickers."""

from unicodedata import normalize

import pandas as pd
import pytest

from skerry.coordinator.data.prices.prepare import prepare
from skerry.engine.errors import SkerryError


def assert_same_panel(source, expected_source, **options):
    pd.testing.assert_frame_equal(prepare(source, **options), prepare(expected_source))


@pytest.mark.parametrize(
    "pattern", ["{0} {1}", "{1}_{0}", "{1}.{0}", "('{0}', '{1}')", "{0} ({1})", "{1}{0}"]
)
def test_joined_names_give_fields_of_tickers(prices, pattern):
    prices["ticker"] = prices["ticker"].replace({"AAA": "BRK-B", "ZZZ": "7203.T"})
    extra = {"Adj Close": prices["close"], "Stock Splits": 0.0, "Close time": 5.0, "Unknown": 2.0}
    wide = prices.assign(**extra).pivot(index="date", columns="ticker")
    wide.columns = [pattern.format(field.title(), ticker) for field, ticker in wide.columns]
    assert_same_panel(wide, prices)


@pytest.mark.parametrize("tickers", [["AAA"], ["AAA", "NA", "ZZZ"]])
def test_unknown_field_names_are_rejected_until_close_is_set(prices, tickers):
    prices = prices[prices["ticker"].isin(tickers)]
    wide = prices.set_axis(["date", "ticker", "Hoch", "Tief", "Schluss", "Umsatz"], axis=1)
    wide = wide.pivot(index="date", columns="ticker")
    with pytest.raises(SkerryError, match="set close"):
        prepare(wide)
    assert_same_panel(wide, prices[["date", "ticker", "close"]], close="Schluss")


@pytest.mark.parametrize(
    "names", [["bid", "ask"], ["AAA", "BBB", "CCC", "Volume"], ["bid_close", "ask_close"]]
)
def test_fields_without_close_are_rejected(prices, names):
    wide = prices.pivot(index="date", columns="ticker", values="close")
    with pytest.raises(SkerryError, match="set close"):
        prepare(wide.iloc[:, : len(names)].set_axis(names, axis=1))


@pytest.mark.parametrize(
    "names",
    [
        "TradDt,TckrSymb,HghPric,LwPric,ClsPric,TtlTradgVol",
        "trade_date,ts_code,high,low,close,vol",
        "<DATE>,<TICKER>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "datetime,instrument,$high,$low,$close,$volume",
        "timestamp,symbol,2. high,3. low,4a. close (USD),5. volume",
        "日期,股票代码,最高,最低,收盘,成交量",
    ],
)
def test_vendor_names_are_recognized(prices, names):
    assert_same_panel(prices.set_axis(names.split(","), axis=1), prices)


@pytest.mark.parametrize("identifier", ["PERMNO", "ISIN", "gvkey"])
def test_identifier_separates_reused_ticker_and_joins_renamed_one(prices, identifier):
    table = prices.assign(**{identifier: prices["ticker"]})
    is_late = table.index >= 600
    table.loc[is_late, "ticker"] = table["ticker"][is_late].replace({"AAA": "ZZZ", "ZZZ": "NEW"})
    assert_same_panel(table, prices)


def test_ticker_is_kept_if_it_matches_identifier(prices):
    assert_same_panel(prices.assign(ISIN="X" + prices["ticker"]), prices)


def test_identifier_of_several_concurrent_tickers_is_ignored(prices):
    assert_same_panel(prices.assign(gvkey=prices["ticker"].replace({"AAA": "ZZZ"}), blob=b"\xff"), prices)


@pytest.mark.parametrize("ticker", ["NAV", "DAY", "TIME", "ID"])
def test_ticker_with_name_of_field(prices, ticker, tmp_path):
    closes = prices[["date", "ticker", "close"]].replace({"ticker": {"LOW": ticker}})
    closes.pivot(index="date", columns="ticker", values="close").rename_axis(None).to_csv(tmp_path / "w.csv")
    assert_same_panel(tmp_path / "w.csv", closes)


@pytest.mark.parametrize(
    "tickers",
    [["LOW", "OPEN", "LAST"], ["LOW", "OPEN", "LAST", "IBM"], ["NAV", "IBM"], ["low", "last", "ibm"]],
)
@pytest.mark.parametrize("row_count", [15, 300])
def test_ambiguous_wide_table_requires_wide_or_close(prices, tickers, row_count):
    wide = prices.pivot(index="date", columns="ticker", values="close").iloc[:row_count, : len(tickers)]
    wide = wide.set_axis(pd.Index(tickers, name="ticker"), axis=1)
    with pytest.raises(SkerryError, match=r"--close .*--wide"):
        prepare(wide)
    assert_same_panel(wide, wide.stack().rename("close").reset_index(), wide=True)
    assert_same_panel(wide, wide[[tickers[0]]].set_axis(["close"], axis=1), close=tickers[0])


@pytest.mark.parametrize(
    "names",
    [
        {"close": "LAST"},
        {"close": "LAST", "volume": "VOL"},
        {"close": "LAST", "volume": "VOLUME"},
        {"close": "LAST", "high": "HIGH", "low": "LOW"},
        {"close": "Last", "high": "High", "low": "Low"},
    ],
)
def test_single_asset_with_ticker_like_field_names(prices, names):
    asset = prices.loc[prices["ticker"] == "AAA", ["date", *names]]
    assert_same_panel(asset.rename(columns=names), asset)


def test_unknown_fields_without_range_are_rejected(prices):
    wide = prices.pivot(index="date", columns="ticker", values=["close", "volume"])
    wide = wide.rename(columns={"close": "Kurs", "volume": "Umsatz"})
    for table in (wide, wide.xs("AAA", axis=1, level=1)):
        with pytest.raises(SkerryError, match="set close"):
            prepare(table)


def test_unnamed_index_of_date_text(prices):
    wide = prices.pivot(index="date", columns="ticker", values="close")
    assert_same_panel(wide.set_axis(wide.index.strftime("%Y-%m-%d").rename(None)), wide)


def test_unicode_forms_are_one_entity(prices):
    prices["ticker"] += "é"
    decomposed = prices["ticker"].map(lambda text: normalize("NFD", text))
    assert_same_panel(prices.assign(ticker=prices["ticker"].where(prices.index < 600, decomposed)), prices)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "mixed", "serial", "%Y%m%d", "%Y%m%d%H%M"])
def test_numeric_dates(prices, unit):
    dates = prices["date"].dt
    if unit == "serial":
        numbers = (prices["date"] - pd.Timestamp("1899-12-30")).dt.days + 0.5
    elif unit == "mixed":
        numbers = dates.as_unit("ms").astype("int64") * (1 + 999 * (prices.index >= 600))
    else:
        numbers = (dates.strftime(unit) if "%" in unit else dates.as_unit(unit)).astype("int64")
    assert_same_panel(prices.assign(date=numbers), prices)


@pytest.mark.parametrize("times", [(93000, 160000), ("9:30", "16:00")])
def test_separate_time_column_orders_intraday_bars(prices, times):
    prices = prices[["date", "ticker", "close"]]
    bars = pd.concat([prices.assign(time=times[1]), prices.assign(time=times[0], close=1.0)])
    pd.testing.assert_frame_equal(prepare(bars, delay=0), prepare(prices, delay=0))


@pytest.mark.parametrize("columns", ["close", ["close", "volume"]])
@pytest.mark.parametrize("tickers", [["7203"], ["0005", "6758", "7203", "9984"]])
def test_numeric_tickers_under_unnamed_index(prices, tmp_path, columns, tickers):
    prices["ticker"] = ["0005", "6758", "7203", "9984"] * 300
    wide = prices[prices["ticker"].isin(tickers)].pivot(index="date", columns="ticker", values=columns)
    wide.rename_axis(None).to_csv(tmp_path / "7203.csv")
    assert_same_panel(tmp_path / "7203.csv", wide)


@pytest.mark.parametrize("where", ["series=EQ", ["Series=EQ", "series=BE"], {"series": "EQ"}, {"lot": 1}])
def test_where_selects_series_that_error_names(prices, where):
    table = pd.concat([prices.assign(series="EQ", lot=1.0), prices.assign(series="N1", lot=2.0, close=9.0)])
    with pytest.raises(SkerryError, match="--where series=EQ"):
        prepare(table)
    assert_same_panel(table, prices, where=where)


def test_partitioned_directory_is_one_table(prices, tmp_path):
    prices["ticker"] = ["0005", "6758", "7203", "9984"] * 300
    prices.to_parquet(tmp_path / "prices", partition_cols=["ticker"])
    assert_same_panel(tmp_path / "prices", prices)
