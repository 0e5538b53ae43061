import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import skerry

FORMULAS = {"volatility": "rank(ts_std(close, 20))", "relative": "group_demean(delta(Close, 1), sector)"}


def test_values_follow_the_row_order_of_the_table(prices):
    values, ordered = (
        skerry.compute_factors(FORMULAS, prices, period="date", entity="ticker"),
        prices.sort_index(),
    )
    closes = ordered.groupby("ticker")["close"]
    volatility, change = closes.rolling(20).std().droplevel(0), closes.diff()
    expected = pd.DataFrame(
        {
            "volatility": volatility.groupby(ordered["date"]).rank(pct=True),
            "relative": change - change.groupby([ordered["date"], ordered["sector"]]).transform("mean"),
        }
    )
    assert_frame_equal(values, expected.loc[prices.index], atol=1e-12)


def test_table_types_give_equal_values(prices, tmp_path):
    polars = pytest.importorskip("polars")
    expected = skerry.compute_factors(FORMULAS, prices).to_numpy()
    prices.to_csv(tmp_path / "prices.csv", sep=";", index=False)
    arrow = pa.Table.from_pandas(prices, preserve_index=False)
    for table in (
        arrow,
        polars.from_arrow(arrow),
        prices.set_index(["ticker", "date"]),
        tmp_path / "prices.csv",
    ):
        assert_allclose(skerry.compute_factors(FORMULAS, table), expected, atol=1e-12)


def test_bad_lines_of_a_file_are_skipped_with_their_position(prices, tmp_path, caplog):
    lines = [
        "\ufeff# mine",
        "good = rank(close)",
        "",
        "future = delay(close, -1)",
        "close > 1",
        "good = 1",
        "big = close>=40",
    ]
    (tmp_path / "alphas.txt").write_text("\r\n".join(lines), "utf-8")
    values = skerry.compute_factors(tmp_path / "alphas.txt", prices)
    assert values.notna().all().to_dict() == {"good": True, "future": False, "big": True}
    assert set(values.attrs["skipped"]) == {"future", "line 5", "line 6"}
    assert "alphas.txt line 4 (future): the window of delay is -1" in caplog.text
    assert "at position 1" in caplog.text


def test_dialect_formula_with_an_absent_column_is_skipped(prices, caplog):
    values = skerry.compute_factors({"a": "rank(vwap)", "b": "returns"}, prices, dialect="alpha101")
    assert values["a"].isna().all()
    assert values["b"].notna().mean() > 0.99
    assert "'vwap'" in caplog.text


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ({"a": "close", "b": "clsoe"}, {}, "factor 'b': unknown column 'clsoe'"),
        ({"a": "sector + 1"}, {}, "'sector' must hold numbers"),
        ({"a": "vwap"}, {"dialect": "alpha101"}, "no formula can be evaluated"),
        ({"a": "close"}, {"dialect": "qlb"}, "did you mean 'qlib'"),
        ({}, {}, "there are 0 formulas"),
        (dict.fromkeys(range(5001), "close"), {}, "limit of 5,000"),
        (["close"], {}, "map names to text"),
    ],
)
def test_invalid_arguments_are_refused(prices, formulas, options, message):
    with pytest.raises(skerry.SkerryError, match=message):
        skerry.compute_factors(formulas, prices, **options)


def test_exact_repeats_count_once_and_conflicts_are_refused(prices):
    expected = skerry.compute_factors(FORMULAS, prices)
    assert_frame_equal(
        skerry.compute_factors(FORMULAS, pd.concat([prices, prices[:5]])), pd.concat([expected, expected[:5]])
    )
    with pytest.raises(skerry.SkerryError, match="their values differ"):
        skerry.compute_factors(FORMULAS, pd.concat([prices, prices[:1].assign(close=1.0)]))


def test_windows_need_entities_only_on_a_panel(prices):
    series = prices[prices["ticker"] == "S00"].sort_index()[["date", "close"]]
    assert_allclose(skerry.compute_factors({"a": "delay(close, 2)"}, series)["a"], series["close"].shift(2))
    panel = prices[["date", "close"]]
    assert np.array_equal(
        skerry.compute_factors({"a": "rank(close)"}, panel)["a"],
        panel.groupby("date")["close"].rank(pct=True),
    )
    with pytest.raises(skerry.SkerryError, match="set entity"):
        skerry.compute_factors({"a": "delay(close, 2)"}, panel)


def test_formulas_that_lack_one_column_share_a_warning(prices, caplog):
    values = skerry.compute_factors({"a": "vwap", "b": "-vwap", "c": "close"}, prices, dialect="alpha101")
    assert set(values.attrs["skipped"]) == {"a", "b"}
    assert [record.getMessage()[:18] for record in caplog.records if "vwap" in record.getMessage()] == [
        "skipped 2 formulas"
    ]
