import pytest

from skerry.coordinator.data.simulated_bars import simulate_bars


@pytest.fixture(scope="module")
def prices():
    bars = simulate_bars(ticker_count=60, day_count=320, daily_ic=0.15)
    return bars.assign(sector="sector " + (bars["ticker"].str[1:].astype(int) % 3).astype(str))


@pytest.fixture(scope="module")
def settings():
    return {"every": "day", "horizon": 2, "generations": 10, "inline": True, "report": False}
