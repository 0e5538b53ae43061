import numpy as np
import pandas as pd
import pytest
from scipy import signal

from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import measure_lookahead, split_rows
from skerry.engine.errors import SkerryError


def simulate_closes(entity_count, period_count=600):
    random = np.random.default_rng(0)
    returns = 0.01 * random.standard_t(5, (period_count, entity_count)) + random.normal(
        0, 0.01, (period_count, 1)
    )
    return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)))


def compute_return(closes, start, end):
    return closes.shift(-end) / closes.shift(-start) - 1


def run_checks(grids, horizon=None, **options):
    """Return the lookahead of the panel with the columns `grids`, after the leak check."""
    table = pd.concat({name: grid.stack() for name, grid in grids.items()}, axis=1)
    frame = table.rename_axis(["day", "stock"]).reset_index()
    dataset = load_dataset(DataSettings(frame=frame, target="y", period="day", entity="stock", **options))
    settings = SplitSettings(horizon=horizon)
    train_rows = split_rows(dataset, settings, 0).train
    lookahead = measure_lookahead(dataset, settings, train_rows)
    check_leaks(dataset, train_rows, horizon)
    return lookahead


@pytest.mark.parametrize("entity_count", [1, 20])
@pytest.mark.parametrize("window", [2, 5, 20])
def test_overlapping_returns_need_horizon(entity_count, window):
    closes = simulate_closes(entity_count)
    grids = {"y": compute_return(closes, 0, window), "close": closes}
    with pytest.raises(SkerryError, match=f"set horizon = {window},"):
        run_checks(grids)
    assert run_checks(grids, horizon=window) == run_checks(grids, horizon=1) == window


@pytest.mark.parametrize("entity_count", [1, 20])
@pytest.mark.parametrize("kind", ["return", "level", "autoregressive", "cycle", "weekday", "constant"])
def test_targets_without_overlap_have_lookahead_of_one(entity_count, kind):
    closes, days = simulate_closes(entity_count), np.arange(600)[:, None]
    noise, feature = np.random.default_rng(1).normal(size=(2, *closes.shape))
    target = {
        "return": compute_return(closes, 0, 1),
        "level": closes.shift(-1),
        "autoregressive": signal.lfilter([1], [1, -0.8], noise, axis=0),
        "cycle": np.sin(days / 2) + 0.1 * noise,
        "weekday": (days % 7 < 2) + 0.1 * noise,
        "constant": 0 * noise,
    }[kind]
    assert run_checks({"y": pd.DataFrame(target), "x": pd.DataFrame(feature)}) == 1


@pytest.mark.parametrize("entity_count", [1, 20])
@pytest.mark.parametrize(
    ("horizon", "start", "end"), [(1, 0, 5), (1, 0, 40), (5, 0, 1), (5, 0, 20), (5, -3, 2)]
)
def test_return_that_overlaps_target_is_leak(entity_count, horizon, start, end):
    closes = simulate_closes(entity_count)
    grids = {"y": compute_return(closes, 0, horizon), "x": -100 * compute_return(closes, start, end)}
    with pytest.raises(SkerryError, match="off 'x' on"):
        run_checks(grids, horizon, features=["x"])
    assert run_checks(grids, horizon, allow_leaks=["X"]) == horizon


@pytest.mark.parametrize("kind", ["rank", "excess", "price"])
def test_transformed_future_is_leak(kind):
    closes = simulate_closes(20)
    future = compute_return(closes, 0, 5)
    feature = {
        "rank": future.rank(axis=1),
        "excess": future.sub(future.mean(axis=1), axis=0),
        "price": closes.shift(-5),
    }
    with pytest.raises(SkerryError, match="off 'x' on"):
        run_checks({"y": compute_return(closes, 0, 1), "x": feature[kind]})


@pytest.mark.parametrize("entity_count", [1, 20])
@pytest.mark.parametrize("horizon", [1, 5])
def test_trailing_returns_and_strong_predictor_are_not_leaks(entity_count, horizon):
    closes = simulate_closes(entity_count)
    target = compute_return(closes, 0, horizon)
    grids = {f"past_{days}": compute_return(closes, -days, 0) for days in (1, 5, 20)}
    predictor = target + np.random.default_rng(1).normal(0, 0.005, target.shape)
    assert run_checks(grids | {"y": target, "close": closes, "predictor": predictor}, horizon) == horizon


def test_rolling_level_is_not_rejected():
    closes = simulate_closes(20)
    assert run_checks({"y": compute_return(closes, 0, 1).rolling(10).std(), "close": closes}) == 10


def test_unknown_name_in_allow_leaks_is_rejected():
    closes = simulate_closes(1)
    with pytest.raises(SkerryError, match="did you mean 'close'"):
        run_checks({"y": closes.shift(-1), "close": closes}, allow_leaks=["clsoe"])
