"""Datasets of the benchmarks. Real data is read from the directory SKERRY_DATA."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy import cos, exp, log, sin, sqrt, tan, tanh

import skerry
from skerry.coordinator.metrics.metrics import compute_rank_correlations
from skerry.engine.panel.periods import Periods

# Korns' problems by number: the formula, and the columns that must be positive.
KORNS = {
    1: (lambda x: 1.57 + 24.3 * x[3], []),
    2: (lambda x: 0.23 + 14.2 * (x[3] + x[1]) / (3 * x[4]), []),
    3: (lambda x: -5.41 + 4.9 * (x[3] - x[0] + x[1] / x[4]) / (3 * x[4]), []),
    4: (lambda x: -2.3 + 0.13 * sin(x[2]), []),
    5: (lambda x: 3 + 2.13 * log(x[4]), [4]),
    6: (lambda x: 1.3 + 0.13 * sqrt(x[0]), [0]),
    7: (lambda x: 213.80940889 * (1 - exp(-0.54723748542 * x[0])), []),
    8: (lambda x: 6.87 + 11 * sqrt(7.23 * x[0] * x[3] * x[4]), [0, 3, 4]),
    9: (lambda x: sqrt(x[0]) / log(x[1]) * exp(x[2]) / x[3] ** 2, [0, 1]),
    10: (lambda x: 0.81 + 24.3 * (2 * x[1] + 3 * x[2] ** 2) / (4 * x[3] ** 3 + 5 * x[4] ** 4), []),
    11: (lambda x: 6.87 + 11 * cos(7.23 * x[0] ** 3), []),
    12: (lambda x: 2 - 2.1 * cos(9.8 * x[0]) * sin(1.3 * x[4]), []),
    13: (lambda x: 32 - 3 * tan(x[0]) / tan(x[1]) * tan(x[2]) / tan(x[3]), []),
    14: (lambda x: 22 - 4.2 * (cos(x[0]) - tan(x[1])) * tanh(x[2]) / sin(x[3]), []),
    15: (lambda x: 12 - 6 * tan(x[0]) / exp(x[1]) * (log(x[2]) - tan(x[3])), [2]),
}

# Planted signals, as lists of terms over the weekly panel's standardised features.
SIGNALS = [
    lambda x: [x["momentum"] * x["volatility_13"], -x["return_1"]],
    lambda x: [
        np.maximum(x["return_4"], 0),
        tanh(2 * x["volume_ratio_13"]) * x["log_traded_4"],
        x["range_1"],
    ],
    lambda x: [abs(x["return_13"]), x["from_high_26"] / (1 + abs(x["range_13"])), sin(x["log_traded_4"])],
]


def get_data_directory():
    if "SKERRY_DATA" not in os.environ:
        raise SystemExit("SKERRY_DATA is unset; set it to the directory that docs/benchmarks.md describes")
    return Path(os.environ["SKERRY_DATA"])


@cache
def load_regression_datasets():
    """Return the datasets in regression/ by name, as arrays whose last column is the target."""
    paths = sorted(get_data_directory().glob("regression/*.csv"))
    return {path.stem: pd.read_csv(path).to_numpy(float) for path in paths}


def split_train_test(table, seed):
    """Return X, y, test X and test y of a random 75/25 split of `table`."""
    shuffled = table[np.random.default_rng(seed).permutation(len(table))]
    train, test = np.split(shuffled, [len(table) * 3 // 4])
    return train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]


def generate_korns_problem(problem_number, seed):
    """Return X, y, test X and test y, of 10,000 rows each."""
    formula, positive_columns = KORNS[problem_number]
    x = np.random.default_rng([problem_number, seed]).uniform(-50, 50, (5, 20_000))
    x[positive_columns] = abs(x[positive_columns])
    y = formula(x)
    return x.T[:10_000], y[:10_000], x.T[10_000:], y[10_000:]


@cache
def load_weekly_panel():
    """Return the S&P 500 prices as a weekly panel."""
    return skerry.prepare(get_data_directory() / "sp500_daily.parquet", every="week")


def generate_planted_problem(signal_index, seed, ic=0.10):
    """Return the training and the test (X, y, periods), and the signal's values on the test rows.

    The target is `SIGNALS[signal_index]`, scaled to `ic`, plus the real returns permuted within each period.
    """
    panel, rng = load_weekly_panel().dropna().sort_values("date", kind="stable"), np.random.default_rng(seed)
    periods = panel["date"].factorize()[0]
    features = panel.select_dtypes("number").drop(columns="next_return")
    features = ((features - features.mean()) / features.std()).clip(-5, 5)
    signal = sum(term / term.std() for term in SIGNALS[signal_index](features)).to_numpy()
    noise = panel["next_return"].to_numpy()[np.lexsort((rng.random(len(panel)), periods))]
    scale = 0.1 * noise.std() / signal.std()
    for _ in range(4):
        scale *= ic / compute_mean_ic(signal, scale * signal + noise, periods)
    arrays, is_test = (features.to_numpy(), scale * signal + noise, periods), periods >= 0.75 * periods.max()
    return [array[~is_test] for array in arrays], [array[is_test] for array in arrays], signal[is_test]


def compute_mean_ic(predictions, targets, period_labels):
    periods = Periods.from_labels(period_labels, len(targets))
    return float(compute_rank_correlations(predictions, targets, periods).mean())
