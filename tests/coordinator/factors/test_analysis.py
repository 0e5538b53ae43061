import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import skerry
from skerry.coordinator.cli.main import app

FORMULAS = {"quiet": "-ts_mean(volume, 3)", "busy": "ts_mean(volume, 3)", "noise": "high/close", "flat": "1"}


def test_metrics_match_pandas(prices):
    analysis = skerry.analyze_factors(FORMULAS, prices, every="day", horizon=2, cost_bps=5)
    close, volume = (
        prices.pivot(index="date", columns="ticker", values=name) for name in ("close", "volume")
    )
    returns = close.shift(-3) / close.shift(-1) - 1
    factor = -volume.rolling(3).mean().where(returns.notna())
    ic = factor.dropna(how="all").corrwith(returns, axis=1, method="spearman").dropna()
    metrics = analysis.factors.set_index("name")
    assert metrics.loc["quiet", ["ic", "ic_2", "ic_ratio"]].tolist() == pytest.approx(
        [ic.mean(), ic.mean(), ic.mean() / ic.std()]
    )
    assert metrics.loc["busy", "ic"] == pytest.approx(-ic.mean())
    assert metrics.loc["quiet", "ic_1"] > metrics.loc["quiet", "ic_20"]

    ranks = factor.rank(axis=1)[factor.count(axis=1) == 30]
    positions = ((ranks > 24) * 1.0 - (ranks <= 6)) / 6
    periods = analysis.periods.query("name == 'quiet'").set_index("period")
    assert periods["spread"][ranks.index].to_numpy() == pytest.approx(
        (positions * returns).sum(axis=1)[ranks.index].to_numpy()
    )
    assert periods["turnover"][ranks.index[2:]].to_numpy() == pytest.approx(
        positions.diff(2).abs().sum(axis=1)[2:].to_numpy() / 4
    )
    scale = analysis.summary["data"]["periods_per_year"] / 2
    assert scale == pytest.approx(261 / 2, rel=0.02)
    assert metrics.loc["quiet", "annual_net_spread"] == pytest.approx(
        (periods["spread"] - 20e-4 * periods["turnover"]).mean() * scale
    )

    assert (metrics["p_adjusted"] < 0.05).to_dict() == {
        "quiet": True,
        "busy": True,
        "noise": False,
        "flat": False,
    }
    assert metrics["p_adjusted"].min() == pytest.approx(4 * metrics["p_value"].min())
    assert analysis.correlations.loc["quiet", ["quiet", "busy", "noise"]].tolist() == pytest.approx(
        [1, -1, 0], abs=0.05
    )


def test_weekly_bars_are_aggregated(prices, tmp_path):
    skerry.analyze_factors(
        {"v": "volume", "h": "high", "c": "delay(close, 1)"}, prices, tmp_path, report=False
    )
    actual = pd.read_parquet(tmp_path / "values.parquet").query("ticker == 'S03'")
    weeks = prices.query("ticker == 'S03'").sort_index().resample("W", on="date")
    expected = np.column_stack([weeks["volume"].sum(), weeks["high"].max(), weeks["close"].last().shift()])
    np.testing.assert_allclose(actual[["v", "h", "c"]], expected)


def test_command_writes_values_and_an_escaped_report(prices, tmp_path):
    prices.to_csv(tmp_path / "prices.csv", index=False)
    (tmp_path / "alphas.txt").write_text(
        "a&b = -sum(volume, 3)\nc = indneutralize(returns, IndClass.sector)\nd = vwap\ne = '<b>'\n"
    )
    arguments = [
        tmp_path / "alphas.txt",
        tmp_path / "prices.csv",
        "--dialect=alpha101",
        "--every=day",
        "--out",
        tmp_path / "out",
    ]
    for command in (["factors", *arguments], ["factors", *arguments], ["report", tmp_path / "out"]):
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == 0
    values = pd.read_parquet(tmp_path / "out/values.parquet")
    assert list(values) == ["date", "ticker", "next_return", "a&b", "c"]
    np.testing.assert_allclose(
        values["a&b"], -skerry.compute_factors({"a": "ts_sum(volume, 3)"}, prices.sort_index())["a"]
    )
    page, ic = (tmp_path / "out/report.html").read_text(), pd.read_csv(tmp_path / "out/factors.csv")["ic"][0]
    assert all(
        text in page
        for text in ("1 of 2 factors are significant", "a&amp;b", f"{ic:.4f}", "2 formulas were skipped")
    )
    assert "<b>" not in page


def test_files_of_others_are_not_replaced(prices, tmp_path):
    prices.to_parquet(tmp_path / "values.parquet")
    with pytest.raises(skerry.SkerryError, match="cannot replace"):
        skerry.analyze_factors(FORMULAS, tmp_path / "values.parquet", tmp_path)
    assert pd.read_parquet(tmp_path / "values.parquet").equals(prices)


def test_formula_cannot_read_the_target(prices):
    with pytest.raises(skerry.SkerryError, match="next_return"):
        skerry.analyze_factors({"a": "next_return"}, prices)
