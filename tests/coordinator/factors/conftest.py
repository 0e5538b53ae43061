import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def prices():
    """Shuffled daily bars of 30 tickers, one listed late, in which a low volume rank raises later returns."""
    rng, shape = np.random.default_rng(0), (160, 30)
    volume = pd.DataFrame(rng.lognormal(12, 0.5, shape))
    signal = 0.5 - volume.rolling(3).mean().rank(axis=1, pct=True).shift(2).fillna(0.5)
    close = 40 * (1 + rng.normal(0, 0.01, shape) + 0.01 * signal).cumprod()
    table = pd.DataFrame(
        {
            "date": pd.bdate_range("2022-01-03", periods=shape[0]).repeat(shape[1]),
            "ticker": np.tile([f"S{index:02}" for index in range(shape[1])], shape[0]),
            "high": close.to_numpy().ravel() * rng.uniform(1, 1.02, close.size),
            "close": close.to_numpy().ravel(),
            "volume": volume.to_numpy().ravel(),
            "sector": np.tile(["bank", "oil", "retail"], close.size // 3),
        }
    )
    return table[(table["ticker"] != "S07") | (table["date"] > "2022-03-01")].sample(frac=1, random_state=0)
