"""Claims of skill that must be withheld or qualified."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import skerry
from skerry.coordinator.config import load_config
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.metadata import TableMetadata
from skerry.coordinator.data.settings import DataSettings
from skerry.coordinator.holdout import run_context
from skerry.coordinator.holdout.formula_evaluation import evaluate_formula
from skerry.coordinator.holdout.permutation import permute_targets

ROLES = {"target": "y", "period": "day", "entity": "stock"}
ALGORITHM = {"search": {"generations": 1}, "islands": [{"kind": "mvl", "population": 4, "tries": 20}]}


def make_panel(**grids):
    day, stock = np.indices(grids["y"].shape).reshape(2, -1)
    return pd.DataFrame({"day": day, "stock": stock} | {name: grid.ravel() for name, grid in grids.items()})


def make_signal_panel(scale):
    """Return a panel in which `a` and `b` each predict `y`, with a complete turnover in every period."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, 120, 40))
    return make_panel(a=a, b=b, y=scale * (a + b + 3 * noise))


def evaluate_frame(formula, frame, roles=ROLES, overrides=None):
    return evaluate_formula(formula, load_config({"data": {"frame": frame, **roles}}, overrides))


def test_rank_correlation_without_mean_spread_is_not_skill():
    deviations = np.tile(np.linspace(0.1, 0.6, 100), (400, 1))
    returns = np.random.default_rng(0).lognormal(-(deviations**2) / 2, deviations) - 1
    returns[:300] -= 0.3 * deviations[:300]  # The fitted sign is then that of the median.
    verdict = evaluate_frame("regress x;", make_panel(x=deviations, y=returns)).verdict
    assert verdict.mean > 4 * verdict.standard_error
    assert verdict.p_value == verdict.spread_p_value > 0.05


def test_predicted_level_change_is_skill():
    rng = np.random.default_rng(0)
    closes = 100 + rng.normal(size=(201, 30)).cumsum(axis=0)
    noisy_change = np.diff(closes, axis=0) + rng.normal(size=(200, 30))
    verdict = evaluate_frame(
        "mvlregress(close, noisy_change);",
        make_panel(close=closes[:-1], noisy_change=noisy_change, y=closes[1:]),
    ).verdict
    assert (verdict.statistic, verdict.skill) == ("ic_gain", True)


@pytest.mark.parametrize(
    ("formula", "unit", "headline"),
    [
        ("mvlregress(a, b);", "fraction", "Evidence of skill"),
        ("mvlregress(a, b);", "percent", "Evidence of skill, but it loses after costs"),
        ("mvlregress(a, b);", None, "Evidence of skill"),
        ("regress a;", "fraction", "Evidence of skill, but it loses to the linear baseline"),
        (
            "regress a;",
            "percent",
            "Evidence of skill, but it loses after costs and loses to the linear baseline",
        ),
    ],
)
def test_headline_names_costs_and_linear_baseline(formula, unit, headline):
    verdict = evaluate_frame(
        formula, make_signal_panel(0.01), ROLES | {"target_unit": unit}
    ).qualify_verdict()
    assert (verdict.skill, verdict.headline) == (True, headline)
    assert ("costs are not counted" in verdict.text) == (unit is None)


def test_exact_linear_fit_does_not_lose_to_linear_baseline():
    table = make_signal_panel(1).eval("y = 3 * a - b")[["a", "b", "y"]]
    assert (
        evaluate_frame("mvlregress(a, b);", table, {"target": "y"}).qualify_verdict().headline
        == "Evidence of skill"
    )


def test_report_shows_costs_only_for_known_unit(tmp_path):
    frame = TableMetadata(**ROLES, notes=("2 prices were skipped",)).attach_to(make_signal_panel(0.01))
    for unit, has_costs in ((None, False), ("percent", True)):
        result = skerry.run(
            ALGORITHM | {"data": {"frame": frame, "target_unit": unit}}, tmp_path, inline=True
        )
        page = (tmp_path / "report.html").read_text()
        assert ("Break-even cost" in page) == has_costs
        assert "2 prices were skipped" in result.summary["notes"]
        assert page.index("2 prices were skipped") < page.index("<main>")
    assert "verdict warn" in page


def test_naive_forecast_lag_includes_target_delay():
    levels = np.random.default_rng(0).normal(size=(100, 3)).cumsum(axis=0)
    frame = TableMetadata(**ROLES, horizon=2, delay_periods=1).attach_to(make_panel(x=0 * levels, y=levels))
    evaluation = evaluate_frame("regress x;", frame, {})
    np.testing.assert_array_equal(
        evaluation.naive_forecast.predictions, levels.ravel()[evaluation.test_rows - 9]
    )


def test_leak_check_covers_only_formula_features():
    frame = make_signal_panel(1).eval("future = 100 * y")
    assert evaluate_frame("regress a;", frame).verdict.skill
    with pytest.raises(skerry.SkerryError, match="off 'future' on"):
        evaluate_frame("regress future;", frame)


def test_duplicate_rows_count_once():
    table = make_signal_panel(1)[["a", "b", "y"]][:200]
    once, repeated = (
        evaluate_frame("regress a;", pd.concat([table] * n), {"target": "y"}).verdict for n in (1, 4)
    )
    assert (repeated.count, repeated.p_value) == (50, pytest.approx(once.p_value))
    assert (
        evaluate_frame("regress a;", pd.concat([table[:4]] * 50), {"target": "y"}).verdict.headline
        == "No verdict"
    )


def test_series_without_period_has_no_verdict_unless_its_rows_are_independent():
    steps = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"])
    dates = pd.date_range("2020-01-01", periods=300)
    walks = steps.cumsum().assign(when=dates).sample(frac=1, random_state=0)
    assert "Set period" in evaluate_frame("regress x;", walks, {"target": "y"}).verdict.text
    assert evaluate_frame(
        "regress x;", steps.eval("y = x + y").assign(when=dates), {"target": "y"}
    ).verdict.skill


def test_run_split_by_row_resumes_without_verdict(tmp_path, monkeypatch):
    config = ALGORITHM | {
        "data": {"frame": pd.concat([make_signal_panel(1)[["a", "y"]][:100]] * 3), "target": "y"}
    }
    with monkeypatch.context() as patch:
        patch.setattr(run_context, "load_dataset", lambda data: replace(load_dataset(data), groups=None))
        stored = skerry.run(config, tmp_path, inline=True, report=False).summary
    resumed = skerry.run(config | {"search": {"generations": 2}}, tmp_path, inline=True, report=False).summary
    assert (resumed["generations"], resumed["data_hash"]) == (2, stored["data_hash"])
    assert "split by row" in resumed["verdict"]["text"]


def permute_frame_targets(frame, **roles):
    return permute_targets(load_dataset(DataSettings(frame=frame, **roles)), np.random.default_rng(0)).targets


def test_permutation_moves_complete_entity_histories():
    stocks = np.tile(np.arange(20.0), (10, 1))
    stocks[5:, 3] = np.nan
    sources = permute_frame_targets(make_panel(x=stocks, y=stocks), **ROLES).reshape(10, 20)
    assert not (sources == stocks).any()
    assert (sources[:5] == sources[0]).all()
    assert (sources[5] != sources[0]).sum() == 2  # the delisted entity, and the one that received its targets


def test_permutation_preserves_series_order_and_duplicates():
    table = pd.DataFrame({"day": range(100), "x": np.sqrt(range(100)), "y": np.arange(100.0)})
    rotated = permute_frame_targets(table, target="y", period="day")
    assert 25 <= rotated[0] <= 75
    assert (np.diff(rotated) == 1).sum() == 98
    first, second = permute_frame_targets(pd.concat([table[["x", "y"]]] * 2), target="y").reshape(2, 100)
    assert (first == second).all()
    assert (first != table["y"]).mean() > 0.9


def test_null_runs_on_overlapping_targets_need_entities():
    data = {"frame": make_signal_panel(1), "target": "y", "period": "day"}
    with pytest.raises(skerry.SkerryError, match=r"need data\.entity"):
        skerry.run({"data": data, "split": {"horizon": 3}, "verdict": {"null_runs": 1}}, inline=True)
