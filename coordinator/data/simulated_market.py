"""A simulated stock market, in which a known formula ranks next week's returns."""

from typing import Any

import numpy as np
import pandas as pd

from skerry.engine.arrays import Floats

HIDDEN_FORMULA = "0.002*momentum/volatility + 0.15*earnings_yield*log(turnover) - 0.018*abs(leverage - 1)"


def evaluate_hidden_formula(columns: Any) -> Floats:
    """Evaluate `HIDDEN_FORMULA` on `columns`, a DataFrame or a mapping of names to arrays."""
    return np.asarray(
        0.002 * columns["momentum"] / columns["volatility"]
        + 0.15 * columns["earnings_yield"] * np.log(columns["turnover"])
        - 0.018 * np.abs(columns["leverage"] - 1)
    )


def simulate_market(stock_count: int = 200, week_count: int = 150, seed: int = 0) -> pd.DataFrame:
    """Return a panel with autocorrelated features and the next week's return for each stock."""
    rng = np.random.default_rng(seed)

    def draw_ar1(autocorrelation: float) -> Floats:
        """Return a standard normal AR(1) series for each stock, flattened in week order."""
        values = rng.standard_normal((week_count, stock_count))
        for week in range(1, week_count):
            values[week] = autocorrelation * values[week - 1] + np.sqrt(1 - autocorrelation**2) * values[week]
        return values.ravel()

    table = pd.DataFrame(
        {
            "date": pd.date_range("2021-01-08", periods=week_count, freq="W-FRI").repeat(stock_count),
            "ticker": np.tile([f"S{stock:03}" for stock in range(stock_count)], week_count),
            "momentum": 0.05 + 0.25 * draw_ar1(0.9),
            "volatility": 0.15 * np.exp(0.45 * draw_ar1(0.95)),
            "earnings_yield": 0.01 + 0.05 * draw_ar1(0.95),
            "turnover": np.exp(0.7 * draw_ar1(0.8)),
            "leverage": np.exp(0.4 * draw_ar1(0.97)),
            "book_to_price": 0.5 * np.exp(0.5 * draw_ar1(0.97)),
            "log_size": 9 + 1.2 * draw_ar1(0.99),
            "beta": 1 + 0.25 * draw_ar1(0.97),
        }
    )
    market = (0.006 + 0.02 * rng.standard_normal(week_count)).repeat(stock_count)
    noise = 0.028 * rng.standard_t(4, len(table))
    return table.assign(next_return=evaluate_hidden_formula(table) + market + noise)
