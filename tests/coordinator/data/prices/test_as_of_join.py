import numpy as np
import pandas as pd
import pytest

from skerry import SkerryError
from skerry.coordinator.data.prices.as_of_join import join_as_of
from skerry.coordinator.data.settings import ReadSettings

PANEL = pd.DataFrame(
    {"date": pd.date_range("2024-05-01", periods=4).repeat(2), "ticker": pd.Categorical(["A", "B"] * 4)}
)
FILINGS = pd.DataFrame(
    {
        "ticker": ["A", "B", "A", "A"],
        "period_end": pd.to_datetime(["2024-03-31", "2024-03-31", "2023-12-31", "2024-03-31"]),
        "published": pd.to_datetime(["2024-05-02", "2024-05-03", "2024-02-01", "2024-05-03"]),
        "eps": [2.0, 5.0, 1.0, np.nan],
    }
)


def test_value_is_known_from_the_day_after_its_publication():
    joined = join_as_of(PANEL, FILINGS, None, None, ReadSettings(), [])
    assert list(joined) == ["date", "ticker", "eps"]
    np.testing.assert_array_equal(joined["eps"], [1, np.nan, 1, np.nan, 2, np.nan, 2, 5])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FILINGS.drop(columns="published"), "set join_date"),
        (FILINGS.assign(ticker="C"), "is a ticker of the prices"),
    ],
)
def test_unusable_table_is_refused(table, message):
    with pytest.raises(SkerryError, match=message):
        join_as_of(PANEL, table, None, None, ReadSettings(), [])
