import io
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import skerry
from skerry.coordinator.cli.main import app
from skerry.coordinator.data.simulated_bars import HIDDEN_FACTOR


@pytest.fixture(scope="module")
def result(prices, settings, tmp_path_factory):
    return skerry.mine(prices, tmp_path_factory.mktemp("mine"), **settings | {"report": True})


def test_hidden_factor_is_recovered_and_reported(result, prices):
    hidden = skerry.compute_factors({"hidden": HIDDEN_FACTOR}, prices)["hidden"]
    assert hidden.corr(pd.Series(result.model.predict(prices)), "spearman") > 0.7
    assert result.summary["verdict"]["skill"]
    assert result.factors["contribution"].sum() == pytest.approx(1)
    assert (
        result.summary["trading"]["net"]["annual_spread"]
        < result.summary["trading"]["gross"]["annual_spread"]
    )
    page = (result.out / "report.html").read_text()
    assert result.factors["formula"][0] in page
    assert "Sharpe ratio" in page
    assert "left without size, volatility and reversal" in page


def test_delivered_model_is_fitted_to_the_latest_target(result, prices):
    dates = np.unique(prices["date"])
    assert skerry.load(result.out / "model.json") == result.model
    assert result.model.schema.training_end == str(dates[-4])[:10]
    recent = prices[prices["date"] >= dates[-result.model.lookback - 1]]
    is_latest = (recent["date"] == dates[-1]).to_numpy()
    expected = result.model.predict(prices)[prices["date"] == dates[-1]]
    np.testing.assert_allclose(result.model.predict(recent)[is_latest], expected, atol=1e-12)


def test_test_periods_do_not_affect_the_tested_model(result, prices, settings, tmp_path):
    test_start = pd.Timestamp(result.summary["data"]["spans"]["test"][0])
    changed, is_later = prices.copy(), prices["date"] > test_start
    noise = np.exp(0.1 * np.random.default_rng(1).normal(size=(is_later.sum(), 1)))
    changed.loc[is_later, ["open", "high", "low", "close", "volume"]] *= noise
    skerry.mine(changed, tmp_path, **settings)
    expected, actual = (pd.read_parquet(out / "predictions.parquet") for out in (result.out, tmp_path))
    is_known = expected["period"] <= test_start
    np.testing.assert_array_equal(actual["estimate"][is_known], expected["estimate"][is_known])


def test_resumed_run_and_two_workers_give_the_same_model(result, prices, settings, tmp_path):
    skerry.mine(prices, tmp_path, **settings | {"generations": 5})
    assert skerry.mine(prices, tmp_path, **settings | {"inline": False, "workers": 2}).model == result.model


def test_folds_and_null_runs(prices, settings, tmp_path):
    summary = skerry.mine(prices, tmp_path, **settings | {"report": True}, folds=2, null_runs=1).summary
    assert [fold["test"]["ic"] > 0.05 for fold in summary["folds"]] == [True, True]
    assert abs(summary["null_runs"]["runs"][0]["test"]["ic"]) < 0.05
    assert "each predicted by a model of earlier periods only" in (tmp_path / "report.html").read_text()


def test_known_factor_leaves_no_skill(prices, settings):
    known = {"hidden": "Corr($high/$low, $volume, 10)"}
    assert not skerry.mine(prices, **settings, known_factors=known).summary["verdict"]["skill"]


def test_neutral_model_has_no_sector_or_size_exposure(prices, settings):
    model = skerry.mine(prices, **settings, neutralize=["sector", "ts_mean(close*volume, 5)"]).model
    table = prices.assign(
        estimate=model.predict(prices),
        size=skerry.compute_factors({"size": "rank(ts_mean(close*volume, 5))"}, prices)["size"],
    )[prices["date"] > "2021-06"]
    sector_means = table.groupby(["date", "sector"])["estimate"].mean()
    assert sector_means.groupby("date").std().mean() < 0.1 * table["estimate"].std()
    assert abs(table["estimate"].corr(table["size"])) < 0.05


def test_costs_lower_the_turnover(result, prices, settings):
    costly = skerry.mine(prices, **settings, cost_bps=200)
    assert costly.summary["trading"]["turnover"] < result.summary["trading"]["turnover"]


def test_commands_mine_a_universe_with_joined_columns(prices, tmp_path):
    tickers, rng = prices["ticker"].unique(), np.random.default_rng(0)
    pd.DataFrame({"ticker": tickers, "filing_date": "2021-01-20", "margin": rng.random(len(tickers))}).to_csv(
        tmp_path / "filings.csv", index=False
    )
    prices.to_parquet(source := tmp_path / "prices.parquet")
    join, universe = ["--join", str(tmp_path / "filings.csv")], "rank(ts_mean(close*volume, 5)) > 0.5"
    options = [
        "--every",
        "day",
        "--generations",
        "5",
        "--inline",
        "--max-factors",
        "2",
        "--universe",
        universe,
    ]
    mined = CliRunner().invoke(
        app, ["mine", str(source), *options, *join, "--out", str(tmp_path / "run")], catch_exceptions=False
    )
    factors = json.loads((tmp_path / "run/summary.json").read_text())["factors"]
    assert 1 <= len(factors) <= 2
    assert factors[0]["formula"] in mined.stdout
    latest = CliRunner().invoke(
        app,
        ["predict", str(tmp_path / "run/model.json"), str(source), "--latest", *join],
        catch_exceptions=False,
    )
    ranks = pd.read_csv(io.StringIO(latest.stdout))
    assert len(ranks) == len(tickers) // 2
    assert set(ranks["period"]) == {str(prices["date"].max().date())}


def test_ranker_with_entities_adds_many_weak_signals():
    rng = np.random.default_rng(0)
    periods, entities = np.divmod(np.arange(200 * 100), 100)
    X = rng.normal(size=(len(periods), 8))
    y, is_test = 0.06 * X.sum(axis=1) + rng.normal(size=len(X)), periods >= 160
    ranker = skerry.Ranker(generations=15, random_state=0)
    ranker.fit(X, np.where(is_test, np.nan, y), periods=periods, entities=entities)
    predictions = ranker.predict(X, periods=periods, entities=entities)
    assert np.corrcoef(predictions[is_test], X.sum(axis=1)[is_test])[0, 1] > 0.85


def test_campaign_mines_with_folds(prices, tmp_path):
    prices.to_parquet(tmp_path / "prices.parquet")
    dataset = {"path": str(tmp_path / "prices.parquet"), "prices": {"every": "day"}, "split": {"folds": 2}}
    methods = {"mined": {"search": {"generations": 10}}, "linear": {"baseline": "linear"}}
    skerry.campaign(
        {"seeds": 2, "datasets": {"bars": dataset}, "methods": methods}, tmp_path / "out", inline=True
    )
    ics = pd.read_parquet(tmp_path / "out/results.parquet").groupby("method")["test_ic"].mean()
    assert ics["mined"] > ics["linear"] + 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizons": 5}, "unknown option 'horizons'; did you mean"),
        ({"universe": "close"}, "universe must be a condition"),
        ({"neutralize": "sectr"}, "neutralize: unknown column 'sectr'"),
        ({"objective": "mse"}, "objective must be arc"),
        ({"islands": ["mvl"]}, "all islands have the kind factor"),
        ({"every": "hour"}, "at most one bar for each day"),
    ],
)
def test_invalid_options_are_refused(prices, settings, options, message):
    with pytest.raises(skerry.SkerryError, match=message):
        skerry.mine(prices, **settings | options)


def test_hourly_bars_on_a_seven_day_calendar(prices, settings):
    hours = pd.Timestamp("2024-01-01") + pd.to_timedelta(pd.factorize(prices["date"])[0], "h")
    summary = skerry.mine(prices.assign(date=hours), **settings | {"every": "hour"}).summary
    assert summary["verdict"]["skill"]
    assert summary["trading"]["periods_per_year"] == pytest.approx(24 * 365.25)
