import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import skerry
from skerry.coordinator.cli.main import app
from skerry.engine.panel_operators.registry import PANEL_OPERATORS
from skerry.engine.regressions.registry import GRAMMARS

STATEMENT = "mvlregress(rank(ts_mean(volume, 3)), group_demean(delta(close, 4)/close, sector));"


def fit_prices(formula, prices, **options):
    targets = np.where(prices["date"] > "2022-07-01", np.nan, np.sin(prices["volume"]))
    features = prices[["high", "close", "volume", *["sector"] * ("sector" in formula)]]
    return skerry.fit_wff(formula, features, targets, prices["date"], entities=prices["ticker"], **options)


def predict_prices(predict, prices):
    return predict(prices, prices["date"], prices["ticker"])


def load_exported_predict(model):
    exec(model.to_python(), module := {})
    return module["predict"]


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize("grammar", GRAMMARS.values(), ids=GRAMMARS)
def test_model_of_each_grammar_saves_exports_and_refits(prices, tmp_path, grammar):
    terms = "ts_corr(high, volume, 10)" + ", rank(delta(close, 20)/close), log(volume)" * (
        not grammar.is_single_term
    )
    model = fit_prices(f"{grammar.keyword}({terms});", prices)
    expected = predict_prices(model.predict, prices)
    assert model.lookback == (9 if grammar.is_single_term else 20)
    assert np.isfinite(expected).all()
    assert expected.std() > 0
    model.save(tmp_path / "model.json")
    assert skerry.load(tmp_path / "model.json") == model == fit_prices(str(model), prices)
    assert_allclose(predict_prices(load_exported_predict(model), prices), expected, atol=1e-9)

    dates = np.sort(prices["date"].unique())
    recent, is_last = prices["date"] >= dates[-model.lookback - 1], (prices["date"] == dates[-1]).to_numpy()
    assert_allclose(
        predict_prices(model.predict, prices[recent])[is_last[recent]], expected[is_last], atol=1e-9
    )
    for predict in (model.predict, load_exported_predict(model)):
        with pytest.raises(ValueError, match=f"needs {model.lookback + 1} periods"):
            predict_prices(predict, prices[prices["date"] >= dates[-model.lookback]])


@pytest.mark.parametrize("operator", PANEL_OPERATORS, ids=lambda operator: operator.name)
def test_exported_operator_equals_its_kernel(prices, operator):
    prices = prices[prices["date"] < "2022-04-01"].assign(close=lambda table: table["close"].round(0))
    prices = prices.assign(close=prices["close"].mask(prices["volume"] < 6e4))
    operands = {"group": "close, sector", "row": "close > 40, 2, strict_log(high - 40)"}.get(operator.scope)
    operands = operands or ", ".join(["close", "volume"][: operator.window_position])
    model = fit_prices(
        f"{operator.name}({operands}{', 5' * operator.has_window}{', 0.3' * operator.has_quantile})*scale(1)",
        prices,
    )
    assert_allclose(
        predict_prices(load_exported_predict(model), prices), predict_prices(model.predict, prices), atol=1e-9
    )


def test_missing_factor_becomes_its_training_median(prices):
    model = fit_prices("t = delta(close, 30);", prices)
    values = skerry.compute_factors({"a": "delta(close, 30)"}, prices)["a"]
    assert_allclose(
        predict_prices(model.predict, prices), values.fillna(values[prices["date"] <= "2022-07-01"].median())
    )


def test_symbolic_exports_of_panel_operators(prices):
    model = fit_prices("Mean($close, 5)/$close", prices, dialect="qlib")
    assert r"\operatorname{ts-mean}{\left(\text{close},5 \right)}" in model.to_latex()
    with pytest.raises(skerry.SkerryError, match="panel operators"):
        model.to_sympy()


def test_formula_without_its_labels_or_history_is_refused(prices):
    features, targets = prices[["close"]], prices["volume"]
    for periods, formula, message in (
        (None, "rank(close)", "period"),
        (prices["date"], "delta(close, 1)", "entity"),
        (prices["date"], "delta(close, 160)", "needs 161 periods"),
    ):
        with pytest.raises(skerry.SkerryError, match=message):
            skerry.fit_wff(formula, features, targets, periods)
    with pytest.raises(skerry.SkerryError, match="panel operators"):
        skerry.Regressor(formulas=["rank(close)"], generations=1).fit(features, targets)


def test_stored_model_without_factor_values_is_refused(prices, tmp_path):
    fit_prices(STATEMENT, prices).save(path := tmp_path / "model.json")
    stored = json.loads(path.read_text())
    stored["model"]["factor_imputation_values"] = []
    path.write_text(json.dumps(stored))
    with pytest.raises(skerry.SkerryError, match="damaged"):
        skerry.load(path)


def test_score_and_predict_on_raw_prices(prices, tmp_path):
    prices.to_csv(path := tmp_path / "prices.csv", index=False)
    arguments = "score", STATEMENT, path, "--every", "day", "--json"
    summary = json.loads(run_command(*arguments, "--save", tmp_path / "model.json"))
    assert summary["verdict"]["skill"]
    assert json.loads(run_command(*arguments, "--folds", 8))["test"]["ic"] == pytest.approx(
        summary["test"]["ic"], abs=0.02
    )

    model, ordered = skerry.load(tmp_path / "model.json"), prices.sort_index()
    output = pd.read_csv(io.StringIO(run_command("predict", tmp_path / "model.json", path)))
    assert_allclose(output["estimate"], model.predict(ordered), atol=1e-12)
    assert_allclose(load_exported_predict(model)(ordered), output["estimate"], atol=1e-12)
    assert_allclose(
        model.predict(pd.concat([prices, prices[:3]])),
        output["estimate"].set_axis(ordered.index)[[*prices.index, *prices.index[:3]]],
    )
    latest = pd.read_csv(io.StringIO(run_command("predict", tmp_path / "model.json", path, "--latest")))
    assert latest.equals(output[-30:].reset_index(drop=True))
    with pytest.raises(skerry.SkerryError, match="other settings"):
        model.predict(skerry.prepare(prices))


def test_weekly_model_gives_no_row_a_later_prediction(prices, tmp_path):
    prices.to_parquet(tmp_path / "prices.parquet", index=False)
    run_command(
        "score", "rank(delta(close, 1))", tmp_path / "prices.parquet", "--save", tmp_path / "model.json"
    )
    model, is_later = skerry.load(tmp_path / "model.json"), (prices["date"] > "2022-06-08").to_numpy()
    changed = prices.assign(
        close=np.where(is_later, prices["close"] * prices["volume"] ** 0.1, prices["close"])
    )
    expected, actual = model.predict(prices), model.predict(changed)
    assert np.array_equal(actual[~is_later], expected[~is_later])
    assert not np.array_equal(actual, expected)
