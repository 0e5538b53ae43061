"""Baselines, the naive forecast and users' estimators."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import skerry
from skerry.coordinator.campaign.baselines import BASELINES
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import split_rows


def run_campaign(data, methods, seeds=1):
    config = {"seeds": seeds, "datasets": {"d": data}, "methods": methods}
    return skerry.campaign(config, inline=True).results.set_index("method")


def test_every_baseline_halves_naive_error(table):
    methods = {name: {"baseline": name} for name in [*BASELINES, "naive"]}
    errors = run_campaign({"frame": table.assign(constant=5.0), "target": "y"}, methods)["test_mae"]
    assert len(errors) == 10
    assert (errors.drop("naive") < 0.5 * errors["naive"]).all()


def test_least_squares_is_exact_on_badly_scaled_columns(table):
    frame = table.assign(a=1e9 + 1e8 * table["a"], b=table["b"] / 1e6, y=table["a"] - table["b"])
    assert (
        run_campaign({"frame": frame, "target": "y"}, {"m": {"baseline": "linear"}})["test_mae"].item() < 1e-9
    )


def test_least_median_of_squares_ignores_outliers(table):
    X, y = table[["a", "b"]].to_numpy(), (3 + table["a"]).to_numpy()
    line = BASELINES["lms"]().set_params(leastmedianofsquares__random_state=0)
    assert line.fit(X, y + 50 * (np.arange(80) < 25)).predict(X) == pytest.approx(y)


def test_isotonic_regression_selects_decreasing_feature(table):
    X, y = table[["a", "b"]].to_numpy(), -np.exp(table["b"].to_numpy())
    assert BASELINES["isotonic"]().fit(X, y).predict(X) == pytest.approx(y)


@pytest.mark.parametrize(
    ("target", "features", "naive", "forecast"),
    [
        ("next_close", ["close", "noise"], None, "close"),
        ("next_close", ["noise"], None, "close"),  # Last week's target is this week's close.
        ("next_return", ["close", "noise"], None, "0"),
        ("next_return", ["close", "noise"], "noise", "noise"),
        ("next_return", ["close", "noise"], 0.5, "0.5"),
    ],
)
def test_naive_baseline_predicts_no_change(panel, target, features, naive, forecast):
    data = {"frame": panel, "target": target, "period": "week", "entity": "stock", "features": features}
    actual = run_campaign(data | {"naive": naive}, {"m": {"baseline": "naive"}})["test_mae"].item()
    assert actual == pytest.approx(panel.query("week >= 15").eval(f"abs({target} - {forecast})").mean())


def test_previous_target_is_lagged_by_horizon(panel):
    data = {
        "frame": panel,
        "target": "next_close",
        "period": "week",
        "entity": "stock",
        "features": ["noise"],
    }
    actual = run_campaign(data | {"naive": "previous", "split": {"horizon": 3}}, {"m": {"baseline": "naive"}})
    targets = panel["next_close"].to_numpy().reshape(20, 10)
    assert actual["test_mae"].item() == pytest.approx(abs(targets[15:] - targets[12:17]).mean())
    with pytest.raises(skerry.SkerryError, match="did you mean 'noise'"):
        run_campaign(data | {"naive": "nose"}, {"m": {"baseline": "naive"}})


def test_estimator_is_cloned_seeded_and_fitted_on_seed_split(table):
    trees = make_pipeline(ExtraTreesRegressor(3))
    methods = {"trees": trees, "ridge": {"estimator": Ridge(), "grid": {"alpha": [0.1, 1000]}}}
    actual = run_campaign({"frame": table, "target": "y"}, methods, seeds=[7])["test_mae"]
    split = split_rows(load_dataset(DataSettings(frame=table, target="y")), SplitSettings(), 7)
    X, y = table[["a", "b"]].to_numpy(), table["y"].to_numpy()
    for name, estimator in {
        "trees": ExtraTreesRegressor(3, random_state=7),
        "ridge[alpha=1000]": Ridge(1000),
    }.items():
        predictions = estimator.fit(X[split.train], y[split.train]).predict(X[split.test])
        assert actual[name] == pytest.approx(abs(predictions - y[split.test]).mean())
    assert not hasattr(trees[0], "estimators_")
    assert trees[0].random_state is None
