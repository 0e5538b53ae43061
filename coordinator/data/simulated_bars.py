"""Simulated daily bars, in which a known time-series factor ranks the following returns."""

import numpy as np
import pandas as pd

HIDDEN_FACTOR = "-ts_corr(high/low, volume, 10)"
_WINDOW, _DAILY_IC = 10, 0.05


def simulate_bars(
    ticker_count: int = 200, day_count: int = 750, seed: int = 0, daily_ic: float = _DAILY_IC
) -> pd.DataFrame:
    """Return bars in long form. `HIDDEN_FACTOR` has the correlation `daily_ic` with the next day's return."""
    rng, shape = np.random.default_rng(seed), (day_count, ticker_count)
    volatilities = 0.02 * np.exp(0.3 * rng.standard_normal(ticker_count))
    ranges = 1 + volatilities * np.exp(0.4 * rng.standard_normal(shape))
    volumes = np.round(1e6 * np.exp(rng.standard_normal(ticker_count) + 0.5 * rng.standard_normal(shape)))
    signal = -pd.DataFrame(ranges).rolling(_WINDOW).corr(pd.DataFrame(volumes)).shift(1).fillna(0).to_numpy()
    noise = rng.standard_t(5, shape) * np.sqrt(3 / 5)
    returns = volatilities * (daily_ic * signal / signal.std() + noise) + 0.01 * rng.standard_normal(
        (day_count, 1)
    )
    closes = 50 * np.exp(rng.standard_normal(ticker_count)) * np.cumprod(1 + returns, axis=0)
    lows = closes / ranges ** rng.random(shape)
    fields = {
        "open": lows * ranges ** rng.random(shape),
        "high": lows * ranges,
        "low": lows,
        "close": closes,
        "volume": volumes,
    }
    return pd.DataFrame(
        {
            "date": pd.bdate_range("2021-01-04", periods=day_count).repeat(ticker_count),
            "ticker": np.tile([f"S{ticker:03}" for ticker in range(ticker_count)], day_count),
        }
        | {name: values.ravel() for name, values in fields.items()}
    )
