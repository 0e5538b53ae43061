"""Time the CSV reader and `prepare`: `python benchmarks/reading.py`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from results import make_record, print_records

from skerry.coordinator.data.io.reader import read_table
from skerry.coordinator.data.prices.prepare import prepare


def time_function(function):
    """Return the minimum wall time of five calls."""
    return min(repeat(function, "gc.enable()", number=1, repeat=5))


def compare_readers(workload, table, path, quoting="none"):
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style=quoting))
    seconds, peer_seconds = time_function(lambda: read_table(path)), time_function(lambda: pd.read_csv(path))
    return make_record(workload, seconds, 1.5 * peer_seconds, peer_seconds, "pandas.read_csv")


def run_benchmark(row_count=5_000_000):
    prices = _simulate_prices(row_count)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2000)).round(6)).add_prefix("f")
    with TemporaryDirectory() as directory:
        csv_path, panel_path = Path(directory, "prices.csv"), Path(directory, "panel.parquet")
        yield compare_readers(f"Load a CSV of {row_count:,} rows", prices, csv_path)
        yield compare_readers("The same with quoted text", prices, csv_path, "needed")
        yield compare_readers("Load a CSV of 5,000 rows x 2,000 columns", pa.table(wide), csv_path)
        source = Path(os.environ.get("SKERRY_DATA", directory), "sp500_daily.parquet")
        if not source.is_file():
            _simulate_prices(619_000).to_pandas().to_parquet(
                source := Path(directory, "simulated_daily.parquet")
            )
        yield make_record(
            f"Prepare a weekly panel from {source.name}",
            time_function(lambda: prepare(source, out=panel_path)),
            5,
        )


def _simulate_prices(row_count: int, stock_count: int = 500) -> pa.Table:
    rng = np.random.default_rng(0)
    day, stock = np.divmod(np.arange(row_count), stock_count)
    close = 50 * np.exp(rng.normal(0, 0.01, (day[-1] + 1, stock_count)).cumsum(0))[day, stock]
    factors = {"open": rng.uniform(0.99, 1.01, row_count), "high": 1.01, "low": 0.99, "close": 1}
    return pa.table(
        {
            "date": np.busday_offset("1985-01-02", day),
            "ticker": pa.array([f"S{index:03}" for index in range(stock_count)]).take(stock),
            **{name: (close * factor).round(2) for name, factor in factors.items()},
            "volume": rng.integers(10_000, 10_000_000, row_count),
        }
    )


if __name__ == "__main__":
    print_records(run_benchmark())
