import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings
from skerry.coordinator.metrics import linear_baseline, metrics
from skerry.coordinator.metrics.portfolio import LongShortBacktest, compute_portfolios
from skerry.engine.panel.periods import Periods


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(metrics, "CHUNK_ROW_COUNT", 50)
    monkeypatch.setattr(linear_baseline, "CHUNK_ROW_COUNT", 50)


def make_panel(targets):
    """Return a dataset with `targets` (periods, entities)."""
    period, entity = np.divmod(np.arange(np.size(targets)), np.shape(targets)[1])
    frame = pd.DataFrame({"t": period, "e": entity, "x": 0.0, "y": np.ravel(targets)})
    return load_dataset(DataSettings(frame=frame, target="y", period="t", entity="e"))


def test_ic_matches_spearman_with_ties_and_unequal_periods():
    rng = np.random.default_rng(0)
    periods = Periods.from_labels(np.sort(rng.integers(12, size=300)), 300)
    predictions, targets = rng.integers(6, size=(2, 300)).astype(float)
    expected = [stats.spearmanr(predictions[rows], targets[rows])[0] for rows in periods.get_slices()]
    np.testing.assert_allclose(
        metrics.compute_rank_correlations(predictions, targets, periods), expected, atol=1e-12
    )


def test_ic_is_zero_for_constant_predictions_and_skips_constant_targets():
    dataset = make_panel([[1, 2, 3], [5, 5, 5], [1, 2, 3]])
    predictions = np.array([0, 0, 0, 1, 2, 3, 1, 2, 3.0])
    assert metrics.compute_metrics(dataset, predictions, np.arange(9))["ic"] == 0.5


@pytest.mark.parametrize("demean", [False, True])
def test_linear_baseline_matches_least_squares(demean):
    rng = np.random.default_rng(0)
    X, periods = rng.normal(size=(400, 3)), np.arange(400) // 20
    y = X @ [1, -2, 0.5] + periods + rng.normal(size=400)
    X[::7, 0] = np.nan
    degenerate_features = np.column_stack([X, 1e9 + 1e4 * X[:, 1], np.full(400, 0.1)])
    dataset, (train_rows, rows) = (
        from_arrays(degenerate_features, y, periods),
        np.split(np.arange(400), [300]),
    )
    X, y = np.nan_to_num(dataset.columns[:3].T, nan=0.25), dataset.targets
    groups = np.eye(15)[periods[train_rows]] if demean else np.ones((300, 1))
    weights = np.linalg.lstsq(np.column_stack([X[train_rows], groups]), y[train_rows])[0][:3]
    expected = y[train_rows].mean() + (X[rows] - X[train_rows].mean(axis=0)) @ weights
    actual = linear_baseline.predict_linear_baseline(dataset, [0.25] * 5, train_rows, rows, demean)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_quantiles_and_turnover():
    dataset = make_panel([np.arange(10.0)] * 4)
    ascending, swapped = np.arange(10.0), np.array([0, 1, 2, 3, 4, 5, 6, 8, 7, 9.0])
    table = compute_portfolios(
        dataset, np.arange(40), np.r_[ascending, swapped, -swapped, np.zeros(10)], horizon=1
    )
    np.testing.assert_allclose(table["quantile_5"], [8.5, 8, 0.5, 4.5])
    np.testing.assert_allclose(table["spread"], [8, 7.5, -7.5, 0], atol=1e-12)
    np.testing.assert_allclose(table["turnover"], [0.5, 0.25, 1, 0.5])
    overlapping = compute_portfolios(
        dataset, np.arange(40), np.r_[ascending, -ascending, ascending, ascending], horizon=2
    )
    np.testing.assert_allclose(overlapping["turnover"], [0.5, 0.5, 0, 1])


def test_rows_are_split_between_quantiles():
    table = compute_portfolios(make_panel([[1.0, 3.0]]), np.arange(2), np.array([0.0, 1.0]), horizon=1)
    assert [table[f"quantile_{q}"][0] for q in range(1, 6)] == pytest.approx([1, 1, 2, 3, 3])


@pytest.mark.parametrize(("unit", "name"), [(1, "fraction"), (100, "percent")])
def test_costs_use_target_unit(unit, name):
    periods = pd.DataFrame({"quantile_1": 0.01 * unit, "spread": 0.004 * unit, "turnover": [0.5, 0.5]})
    backtest = LongShortBacktest(periods, horizon=2, target_unit=name)
    assert backtest.compute_cumulative_returns(10).tolist() == pytest.approx([0.001 * unit, 0.002 * unit])
    assert backtest.break_even_bps == pytest.approx(20)
