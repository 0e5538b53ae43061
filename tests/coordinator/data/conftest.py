import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def real_data():
    if not os.environ.get("SKERRY_DATA"):
        pytest.skip("SKERRY_DATA is unset")
    return Path(os.environ["SKERRY_DATA"])


@pytest.fixture
def panel():
    """Return a panel of 6 stocks and 40 month ends."""
    random = np.random.default_rng(0)
    dates = pd.date_range("2020-01-31", periods=40, freq="ME").repeat(6)
    values = {name: random.normal(size=240) for name in ("a", "b", "y")}
    return pd.DataFrame({"date": dates, "ticker": list("ABCDEF") * 40, **values})


@pytest.fixture
def prices():
    """Return prices of 4 stocks over 60 weeks of business days, starting on a Monday."""
    random = np.random.default_rng(1)
    close = (np.exp(random.normal(0, 0.01, (300, 4)).cumsum(0)) * [10, 30, 90, 270]).ravel().round(4)
    return pd.DataFrame(
        {
            "date": pd.bdate_range("2023-01-02", periods=300).repeat(4),
            "ticker": ["AAA", "LOW", "NA", "ZZZ"] * 300,
            "high": (close * random.uniform(1, 1.02, 1200)).round(4),
            "low": (close * random.uniform(0.98, 1, 1200)).round(4),
            "close": close,
            "volume": random.integers(1000, 9000, 1200),
        }
    )
