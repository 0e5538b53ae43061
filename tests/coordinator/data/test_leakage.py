import numpy as np
import pandas as pd
import pytest

from skerry.coordinator.data.leakage import check_leaks
from skerry.coordinator.data.loading import load_dataset
from skerry.coordinator.data.settings import DataSettings, SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.engine.errors import SkerryError

VALID_FEATURES = ["open", "close", "volume", "previous_volume"]


@pytest.fixture(scope="module")
def market():
    """Return prices from cents to thousands, where each week's open equals the previous close."""
    random = np.random.default_rng(0)
    close = np.exp(random.normal(0, 0.02, (42, 20)).cumsum(0) + random.normal(3, 2, 20))
    volume = np.exp(random.normal(10, 1, (42, 20)))
    grids = {
        "open": close[:-2],
        "close": close[1:-1],
        "next_open": close[1:-1],
        "next_close": close[2:],
        "volume": volume[1:-1],
        "previous_volume": volume[:-2],
        "next_return": close[2:] / close[1:-1] - 1,
    }
    columns = {name: grid.ravel() for name, grid in grids.items()}
    return pd.DataFrame({"week": np.arange(40).repeat(20), "stock": np.tile(np.arange(20), 40), **columns})


def run_leak_check(table, columns, target="next_return", **options):
    options = {"period": "week", "entity": "stock", **options}
    dataset = load_dataset(
        DataSettings(frame=table[["week", "stock", target, *columns]], target=target, **options)
    )
    check_leaks(dataset, split_rows(dataset, SplitSettings(), 0).train)


@pytest.mark.parametrize("entity", ["stock", None])
def test_error_names_leaking_pair(market, entity):
    with pytest.raises(SkerryError, match="off 'next_open' with 'next_close' on"):
        run_leak_check(market, ["open", "volume", "next_open", "next_close"], entity=entity)
    with pytest.raises(SkerryError, match="off 'close' with 'next_return' on"):
        run_leak_check(market, [*VALID_FEATURES, "next_return"], "next_close", entity=entity)


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: (-100 * table["next_return"]).round(2),
        lambda table: table.groupby("week")["next_return"].rank(),
        lambda table: table["next_return"].where(table.index % 3 > 0),
        lambda table: table["next_return"].where(table.index % 50 > 0, 0.3),
    ],
)
def test_transformed_target_is_detected(market, transform):
    with pytest.raises(SkerryError, match="off 'leak' on"):
        run_leak_check(market.assign(leak=transform), [*VALID_FEATURES, "leak"])


def test_next_close_is_detected_despite_overnight_returns(market):
    returns = market["next_return"] + np.random.default_rng(3).normal(0, 0.005, 800)
    with pytest.raises(SkerryError, match="off 'close' with 'next_close' on"):
        run_leak_check(market.assign(next_return=returns), [*VALID_FEATURES, "next_close"])


def test_pair_is_detected_among_many_columns(market):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(800, 200))).add_prefix("n")
    table = pd.concat([market, noise], axis=1).assign(next_return=np.log1p(market["next_return"]))
    with pytest.raises(SkerryError, match="off 'close' with 'next_close' on"):
        run_leak_check(table, [*noise, "close", "next_close"])


@pytest.mark.parametrize("entity", ["stock", None])
@pytest.mark.parametrize("target", ["next_return", "next_close"])
def test_valid_predictors_pass(market, target, entity):
    run_leak_check(market, [*VALID_FEATURES, "next_open"], target, entity=entity)
    run_leak_check(market[market["stock"] == 0], VALID_FEATURES, target, entity=entity)


def test_smooth_target_with_lags_passes(market):
    level = np.random.default_rng(4).normal(size=(42, 20)).cumsum(0).cumsum(0)
    table = market.assign(before=level[:-2].ravel(), now=level[1:-1].ravel(), after=level[2:].ravel())
    run_leak_check(table, ["before", "now"], "after")


def test_strong_predictor_passes(market):
    run_leak_check(
        market.assign(signal=market["next_return"] + np.random.default_rng(2).normal(0, 0.002, 800)),
        ["signal"],
    )


def test_allowed_features_and_tables_without_periods_pass(market):
    run_leak_check(market, ["close", "next_close"], allow_leaks=["next_close"])
    run_leak_check(market, ["close", "next_close"], period=None, entity=None)


def test_raw_dow_jones_file_leaks(real_data):
    options = {"target": "percent_change_next_weeks_price", "period": "date", "entity": "stock"}
    dataset = load_dataset(DataSettings(path=real_data / "dow_jones_index.data", **options))
    with pytest.raises(SkerryError, match="'next_weeks_open' with 'next_weeks_close'"):
        check_leaks(dataset, np.arange(360))
