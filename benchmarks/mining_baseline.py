"""The protocol of the mining benchmark, and its baseline: Alpha158, ranked within dates, in LightGBM."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import skerry
from skerry.coordinator.data.prices.bar_panel import load_bar_panel
from skerry.coordinator.data.prices.reader import PriceColumns
from skerry.coordinator.data.settings import ReadSettings

DATA = Path(os.environ.get("SKERRY_DATA", "data"))
HORIZON, TEST_FRACTION, VALIDATION_FRACTION = 5, 0.3, 0.15
LIGHTGBM = {
    "objective": "regression",
    "learning_rate": 0.05,
    "num_leaves": 63,
    "min_data_in_leaf": 500,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}


def load_market(name, ticker_count=None, seed=0):
    """Return the raw bars of a market, or of a random subset of its tickers."""
    prices = pd.read_parquet(DATA / "markets" / f"{name}_daily.parquet")
    if ticker_count:
        tickers = np.random.default_rng(seed).choice(sorted(set(prices["ticker"])), ticker_count, False)
        prices = prices[prices["ticker"].isin(tickers)].reset_index(drop=True)
    return prices


def build_panel(prices):
    """Return the daily bars with the target `next_return`, and the first test date."""
    panel = load_bar_panel(prices, "day", PriceColumns(), [], ReadSettings()).attach_target(HORIZON, 1)
    dates = np.unique(panel["date"])
    return panel, dates[round(len(dates) * (1 - TEST_FRACTION))]


def compute_scores(dates, predictions, targets):
    """Return the mean rank IC, and the annualised Sharpe ratio of the top less the bottom fifth."""
    table = pd.DataFrame({"date": dates, "x": predictions, "y": targets}).dropna()
    ranks = table.groupby("date")[["x", "y"]].rank(pct=True).assign(date=table["date"])
    ic = ranks.groupby("date")[["x", "y"]].corr()["y"].xs("x", level=1).mean()
    top, bottom = (table[rows].groupby("date")["y"].mean() for rows in (ranks["x"] > 0.8, ranks["x"] <= 0.2))
    spread = (top - bottom).dropna()
    return {"ic": float(ic), "sharpe": float(spread.mean() / spread.std() * np.sqrt(252 / HORIZON))}


def evaluate_baseline(prices):
    """Return the test scores and the CPU seconds, from the features to the fitted model."""
    import lightgbm

    panel, test_start = build_panel(prices)
    start_time = time.process_time()
    lines = (DATA / "factors" / "alpha158.txt").read_text().splitlines()
    formulas = dict(line.split(" = ", 1) for line in lines if " = " in line and line[0] != "#")
    ranked = {name: f"rank({text})" for name, text in formulas.items() if "vwap" not in text}
    features = skerry.compute_factors(ranked, panel, dialect="qlib").to_numpy().astype(np.float32, order="C")
    targets = panel.groupby("date")["next_return"].rank(pct=True).to_numpy()
    dates, periods = np.unique(panel["date"], return_inverse=True)
    test_period, gap = np.searchsorted(dates, test_start), HORIZON
    validation_period = round((test_period - gap) * (1 - VALIDATION_FRACTION))
    training, validation = (
        lightgbm.Dataset(features[rows], targets[rows])
        for first, stop in ((0, validation_period - gap), (validation_period, test_period - gap))
        for rows in [(periods >= first) & (periods < stop) & ~np.isnan(targets)]
    )
    early_stopping = lightgbm.early_stopping(50, verbose=False)
    booster = lightgbm.train(LIGHTGBM, training, 1000, [validation], callbacks=[early_stopping])
    seconds, test = time.process_time() - start_time, panel[periods >= test_period]
    predictions = booster.predict(features[periods >= test_period], num_threads=1)
    return compute_scores(test["date"], predictions, test["next_return"]) | {"seconds": seconds}
