import errno
import os

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from skerry.coordinator.cli import data as commands
from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.prices.prepare import prepare
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.engine.errors import SkerryError


def test_features_match_reference_values(prices):
    days = prices[prices["ticker"] == "NA"]
    closes = days["close"].to_numpy()[4::5]
    weeks = prepare(prices, horizon=2, delay=0).query("ticker == 'NA'")
    row, week = weeks.iloc[55], days.iloc[275:280]
    assert row["date"] == week["date"].iloc[-1]
    expected = {
        "next_return": closes[57] / closes[55] - 1,
        "return_4": closes[55] / closes[51] - 1,
        "momentum": closes[51] / closes[3] - 1,
        "volatility_13": np.std(closes[43:56] / closes[42:55], ddof=1),
        "from_high_26": closes[55] / closes[30:56].max() - 1,
        "range_1": np.log(week["high"] / week["low"]).mean(),
        "volume_ratio_13": week["volume"].mean() / days["volume"].iloc[215:280].mean(),
        "log_traded_4": np.log((days["volume"] * days["close"]).iloc[260:280].mean()),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert weeks["next_return"].isna().tolist() == [False] * 58 + [True] * 2


@pytest.mark.parametrize("rank", [False, True])
@pytest.mark.parametrize("every", ["day", "week", "month"])
def test_no_feature_changes_when_later_rows_change(prices, every, rank):
    later = prices["date"] > "2023-12-31"
    changed = prices.copy()
    changed.loc[later, ["close", "high", "volume"]] *= 3
    changed.loc[later & (changed["ticker"] == "AAA"), "ticker"] = "NEW"
    first, *others = (
        prepare(table, every=every, rank=rank).query("date <= '2023-12-31'").drop(columns="next_return")
        for table in (prices, changed, prices[~later])
    )
    for other in others:
        pd.testing.assert_frame_equal(
            *(t.dropna(axis=1, how="all") for t in (first, other)), check_exact=True
        )


def test_ranks_are_percentiles_within_period(prices):
    assert sorted(prepare(prices, rank=True)["return_1"][-4:]) == [0.125, 0.375, 0.625, 0.875]


def test_missing_return_is_not_imputed(prices):
    skipped = (prices["ticker"] == "LOW") & prices["date"].between("2023-02-06", "2023-02-10")
    delisted = (prices["ticker"] == "AAA") & (prices["date"] > "2023-03-03")
    closed = prices["date"].between("2023-06-05", "2023-06-09")
    panel = prepare(prices[~skipped & ~delisted & ~closed], delay=0).set_index(["ticker", "date"])
    complete = prepare(prices, delay=0).set_index(["ticker", "date"])
    for key in [("LOW", "2023-02-03"), ("AAA", "2023-03-03"), ("ZZZ", "2023-06-02")]:
        assert np.isnan(panel.loc[key, "next_return"])
    assert np.isnan(panel.loc[("LOW", "2023-02-17"), "return_1"])
    targets = panel["next_return"].dropna()
    assert targets.equals(complete["next_return"][targets.index])


def test_source_layouts_give_identical_panels(prices, tmp_path):
    expected = prepare(prices)
    for ticker, rows in prices.groupby("ticker"):
        rows[::-1].drop(columns="ticker").rename(columns=str.title).to_csv(
            tmp_path / f"{ticker}.csv", index=False
        )
    wide = prices.pivot(index="date", columns="ticker")
    wide.to_csv(stacked := tmp_path / "three header rows.data")
    shuffled = pd.concat([prices, prices[:9]]).sample(frac=1, random_state=0)
    for source in (tmp_path, stacked, wide, wide.swaplevel(axis=1), shuffled):
        pd.testing.assert_frame_equal(prepare(source), expected)
    closes = prepare(wide["close"])
    pd.testing.assert_frame_equal(closes, expected[closes.columns])


def test_returns_use_adjusted_prices_and_other_columns_can_be_kept(prices):
    panel = prepare(prices.assign(**{"Adj Close": 5.0, "P/E": np.arange(1200)}), keep=["p/e"])
    assert set(panel["next_return"].dropna()) == {0}
    assert panel["P/E"][:4].tolist() == [16, 17, 18, 19]


def test_file_stores_column_roles_and_horizon(prices, tmp_path):
    prepare(prices.rename(columns={"ticker": "who"}), entity="who", horizon=3, out=tmp_path / "p.parquet")
    dataset = load_dataset(DataSettings(path=tmp_path / "p.parquet"))
    assert (dataset.target, dataset.period, dataset.entity, dataset.horizon) == (
        "next_return",
        "date",
        "who",
        3,
    )
    split = split_rows(dataset, SplitSettings(), 0)
    assert dataset.periods[split.train[-1]] + 3 <= dataset.periods[split.validation[0]]
    check_leaks(dataset, split.train)


@pytest.mark.parametrize("every", ["day", "week", "month"])
@pytest.mark.parametrize(("horizon", "delay"), [(1, 0), (1, 1), (3, 1), (2, 7)])
def test_target_starts_delay_bars_after_period(prices, every, horizon, delay):
    close = prices.pivot(index="date", columns="ticker", values="close")
    period_ends = ~close.index.to_period(every[0].upper()).duplicated(keep="last")
    delayed = close.shift(-delay)[period_ends]
    panel = prepare(prices, every=every, horizon=horizon, delay=delay)
    np.testing.assert_allclose(panel["next_return"], (delayed.shift(-horizon) / delayed - 1).stack())


@pytest.mark.parametrize(
    ("every", "delay", "expected"),
    [("day", 0, 0), ("day", 3, 3), ("week", 1, 1), ("week", 6, 2), ("month", 6, 1)],
)
def test_file_records_delay_unit_settings_and_notes(prices, tmp_path, every, delay, expected):
    panel = prepare(prices, every=every, delay=delay, out=tmp_path / "panel.parquet")
    metadata = TableMetadata.from_table(read_table(tmp_path / "panel.parquet"))
    assert (metadata.delay_periods, metadata.target_unit) == (expected, "fraction")
    assert metadata.preparation == {"every": every, "rank": False}
    assert list(metadata.notes) == panel.attrs["notes"] != []


def test_entry_is_first_close_after_signal(prices):
    rows = prices[prices["ticker"] == "AAA"]
    close = rows["close"].to_numpy()
    panel = prepare(prices.drop(rows.index[[5, 6, *range(18, 300)]])).query("ticker == 'AAA'")
    expected = [close[10] / close[7] - 1, close[15] / close[10] - 1, close[17] / close[15] - 1, np.nan]
    np.testing.assert_allclose(panel["next_return"], expected)


@pytest.mark.parametrize("function", ["fsync", "mkdir"])
def test_full_disk_raises_skerry_error(prices, tmp_path, monkeypatch, function):
    def raise_no_space(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, function, raise_no_space)
    with pytest.raises(SkerryError, match="No space left"):
        prepare(prices, out=tmp_path / "new" / "panel.parquet")


def test_invalid_input_error_messages(prices):
    for table, options, message in [
        (prices, {"wide": True, "close": "close"}, "close and keep cannot be set"),
        (prices, {"every": "weekly"}, "did you mean 'week'"),
        (prices, {"horizon": 0}, "from 1 up"),
        (prices, {"delay": -1}, "delay must be"),
        (prices, {"where": "ticker"}, "COLUMN=VALUE"),
        (prices, {"where": "ticker=X"}, "no row matches where ticker=X"),
        (prices.assign(sector="a"), {"keep": "sector"}, "must hold numbers"),
        (prices, {"horizon": 99}, "another horizon"),
        (prices, {"out": "panel.csv"}, "must end in .parquet"),
        (prices, {"entity": "tickr"}, "did you mean 'ticker'"),
        (prices, {"period": "volume"}, "not a date"),
        (prices.rename(columns={"ticker": "who"}), {}, "set entity"),
        (prices.drop(columns="close"), {}, "set close"),
        (prices.assign(close=prices["close"] - 50), {}, "needs prices"),
        (pd.concat([prices, prices[:1].assign(close=1.0)]), {}, "both AAA on 2023-01-02"),
    ]:
        with pytest.raises(SkerryError, match=message):
            prepare(table, **options)


def test_inspect_and_prepare_commands(prices, tmp_path):
    app = typer.Typer()
    app.command()(commands.inspect)
    app.command()(commands.prepare)
    source, out = str(tmp_path / "prices.csv"), str(tmp_path / "new" / "panel.parquet")
    prices.to_csv(source, sep=";", decimal=",", index=False, encoding="utf-16")
    invoke = CliRunner().invoke
    assert "1,200 rows, 6 columns" in invoke(app, ["inspect", source, "--encoding", "utf-16"]).stdout
    assert (
        invoke(app, ["prepare", source, "--encoding", "utf-16", "--horizon", "2", "--out", out]).exit_code
        == 0
    )
    assert (
        "target 'next_return', period 'date', entity 'ticker', horizon 2"
        in invoke(app, ["inspect", out]).stdout
    )
