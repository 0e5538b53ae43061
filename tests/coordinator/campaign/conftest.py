import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-2, 2, (2, 80))
    return pd.DataFrame({"a": a, "b": b, "y": 2 * a + np.sin(2 * b) + rng.normal(0, 0.1, 80)})


@pytest.fixture
def panel():
    """Random-walk prices of 10 stocks over 20 weeks."""
    rng = np.random.default_rng(1)
    prices = rng.uniform(20, 100, 10) * np.exp(rng.normal(0, 0.02, (21, 10)).cumsum(0))
    week, stock = np.divmod(np.arange(200), 10)
    close, next_close = prices[:-1].ravel(), prices[1:].ravel()
    return pd.DataFrame(
        {"week": week, "stock": stock, "close": close, "noise": rng.normal(size=200)}
        | {"next_close": next_close, "next_return": next_close / close - 1}
    )


@pytest.fixture
def config(table):
    return {
        "seeds": 3,
        "datasets": {"toy": {"frame": table, "target": "y"}},
        "methods": {
            "gsgp": {"search": {"generations": 5}, "islands": [{"kind": "gsgp", "population": 10}]},
            "linear": {"baseline": "linear"},
        },
    }
