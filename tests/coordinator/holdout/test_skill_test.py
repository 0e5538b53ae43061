import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skerry.coordinator.config import load_config
from skerry.coordinator.data.simulated_market import HIDDEN_FORMULA, simulate_market
from skerry.coordinator.holdout.formula_evaluation import evaluate_formula

BENCHMARK_PATH = Path(__file__).parents[3] / "benchmarks" / "false_positive_rate.py"
MARKET = {"target": "next_return", "period": "date", "entity": "ticker"}


def evaluate_frame(formula, frame, overrides=None, **roles):
    return evaluate_formula(
        formula, load_config({"data": {"frame": frame, "target": "y"} | roles}, overrides)
    )


def make_random_walk(seed, stock_count=1, drift=0.0):
    """Return random-make_random_walk prices, with the next price as the target."""
    prices = 100 * np.arange(1, stock_count + 1) + np.random.default_rng(seed).normal(
        drift, size=(401, stock_count)
    ).cumsum(0)
    day, stock = np.divmod(np.arange(400 * stock_count), stock_count)
    return pd.DataFrame({"day": day, "stock": stock, "close": prices[:-1].ravel(), "y": prices[1:].ravel()})


def test_signal_passes_and_irrelevant_feature_fails():
    market = simulate_market(60, 80)
    evaluation = evaluate_frame(f"regress {HIDDEN_FORMULA};", market, **MARKET)
    test_frame = market.assign(estimate=evaluation.predictions).iloc[evaluation.test_rows]
    ics = [
        stats.spearmanr(rows["estimate"], rows["next_return"])[0] for _, rows in test_frame.groupby("date")
    ]
    verdict = evaluation.verdict
    assert (verdict.skill, verdict.statistic, verdict.count) == (True, "ic", 20)
    assert verdict.mean == pytest.approx(np.mean(ics))
    assert not evaluate_frame("regress beta;", market, **MARKET).verdict.skill
    assert evaluate_frame("regress 1;", market, **MARKET).verdict.p_value == 1


@pytest.mark.parametrize(
    ("overrides", "expected_text"),
    [
        ({"split.test": 0.05}, "Too few test periods"),
        ({"split.horizon": 7}, "needs 21"),
        ({"split.test": 0}, "no test"),
    ],
)
def test_too_few_periods_give_no_verdict(overrides, expected_text):
    verdict = evaluate_frame(
        f"regress {HIDDEN_FORMULA};", simulate_market(60, 80), overrides, **MARKET
    ).verdict
    assert (verdict.skill, verdict.p_value, verdict.headline) == (False, 1, "No verdict")
    assert expected_text in verdict.text


@pytest.mark.parametrize(
    ("stock_count", "drift", "roles"),
    [
        (1, 0, {"period": "day"}),
        (1, 0.8, {"period": "day"}),
        (1, 0, {}),
        (8, 0, {"period": "day", "entity": "stock"}),
        (8, 0, {"period": "day"}),
    ],
)
def test_predicting_price_from_current_price_is_not_skill(stock_count, drift, roles):
    tables = [
        make_random_walk(seed, stock_count, drift).drop(columns=[] if roles else "day") for seed in range(20)
    ]
    verdicts = [evaluate_frame("regress close;", table, **roles).verdict for table in tables]
    assert sum(verdict.skill for verdict in verdicts) <= 2
    assert {verdict.statistic for verdict in verdicts} == {"error_gain" if stock_count == 1 else "ic_gain"}


def test_ranking_level_from_other_features_is_skill():
    prices = make_random_walk(0, 30)
    prices["noisy_signal"] = prices.pop("close") + np.random.default_rng(1).normal(0, 1500, len(prices))
    verdict = evaluate_frame("regress noisy_signal;", prices, period="day", entity="stock").verdict
    assert (verdict.skill, verdict.statistic) == (True, "ic")
    assert "hardly changes its order" in verdict.text


def test_predicting_price_change_is_skill():
    prices = make_random_walk(0)
    prices["noisy_signal"] = prices["y"] - prices["close"] + np.random.default_rng(1).normal(size=400)
    assert evaluate_frame("mvlregress(close, noisy_signal);", prices, period="day").verdict.skill


def test_naive_forecast_uses_only_lagged_targets():
    prices = make_random_walk(0, 3).drop(columns="close").assign(x=0.0).drop(index=3 * 390 + 1)
    evaluation = evaluate_frame("regress x;", prices, {"split.horizon": 5}, period="day", entity="stock")
    expected = prices.pivot(index="day", columns="stock", values="y").ffill().shift(5).to_numpy()
    test_frame = prices.iloc[evaluation.test_rows]
    assert evaluation.naive_forecast.rule.kind == "previous"
    np.testing.assert_array_equal(
        evaluation.naive_forecast.predictions, expected[test_frame["day"], test_frame["stock"]]
    )


@pytest.mark.parametrize(("formula", "noise"), [("x", 0.5), ("1/x", 0)])
def test_signal_in_sorted_table_is_skill(formula, noise):
    x, error = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"x": x, "y": pd.eval(formula) + noise * error}).sort_values("y")
    evaluation = evaluate_frame(f"regress {formula};", table)
    assert (evaluation.naive_forecast.rule.kind, evaluation.verdict.degrees_of_freedom) == ("mean", 99)
    assert evaluation.verdict.p_value < 1e-4


def test_naive_constant_under_mae_is_median():
    x, y = np.random.default_rng(0).lognormal(size=(2, 400))
    evaluation = evaluate_frame("regress x;", pd.DataFrame({"x": x, "y": y}), {"search.objective": "mae"})
    assert set(evaluation.naive_forecast.predictions) == {np.median(y[evaluation.main_fit.split.train])}


@pytest.mark.parametrize(("extreme_x", "prediction"), [(200, "7.23e+86"), (400, "5.22e+173")])
def test_verdict_names_row_whose_error_overflows(extreme_x, prediction):
    x = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame({"day": range(100), "x": x, "y": np.exp(x)})
    table.loc[95, "x"] = extreme_x
    verdict = evaluate_frame("regress exp(x);", table[::-1], period="day", allow_leaks=["x"]).verdict
    assert (verdict.headline, verdict.p_value, verdict.mean) == ("No evidence of skill", 1, None)
    assert (
        f"row 5 of the table, the target is {table.y[95]:.3g}, the formula predicts {prediction}"
        in verdict.text
    )
    assert not {"inf", "-inf", "nan"} & set(verdict.text.split())


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_PATH.parent)
    return runpy.run_path(BENCHMARK_PATH)


def test_skill_test_has_fewer_false_positives_than_t_test(benchmark):
    false_positive_count, t_test_count = benchmark["measure_false_positive_rates"](30, stock_count=10)
    assert false_positive_count <= 20
    assert false_positive_count < t_test_count


@pytest.mark.skipif(not os.environ.get("SKERRY_SLOW_TESTS"), reason="SKERRY_SLOW_TESTS is unset")
def test_false_positive_benchmark_meets_targets(benchmark):
    for result in benchmark["run_benchmark"]():
        assert result["target"] is None or result["skerry"] <= result["target"], result
