"""Measure the verdict's false positive rate on null data, and its power on a weak planted signal."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from results import make_record, print_records
from scipy import optimize, signal, stats

from skerry.coordinator.data.prices.prepare import prepare
from skerry.coordinator.metrics.metrics import compute_rank_correlations
from skerry.coordinator.run import run
from skerry.engine.panel.periods import Periods

HORIZON = 20
PLANTED_IC = 0.05
_COLUMN_SETTINGS = {"target": "next_return", "period": "date", "entity": "ticker"}


def run_benchmark(panel_count: int = 200, planted_run_count: int = 3) -> list[dict[str, Any]]:
    """Return one record per null model and, if SKERRY_DATA has the S&P prices, two for the planted signal."""
    results = []
    for name in NULL_MODELS:
        verdict_rate, t_test_rate = measure_false_positive_rates(panel_count, null_name=name)
        results.append(
            make_record(
                f"Skill claimed on {panel_count} panels: {name}",
                verdict_rate,
                8,
                t_test_rate,
                "t-test of the IC",
                "%",
            )
        )
    source = Path(os.environ.get("SKERRY_DATA", ""), "sp500_daily.parquet")
    if planted_run_count and source.is_file():
        panel = prepare(source)
        trials = pd.DataFrame([run_planted_search(panel, seed) for seed in range(planted_run_count)]).mean()
        description = f"a planted IC of {PLANTED_IC} on the S&P panel"
        champion, linear = 100 * (1 - trials[["champion", "linear"]] / trials["planted_signal"])
        results += [
            make_record(
                f"Runs of {planted_run_count} that miss {description}",
                100 * (1 - trials["skill"]),
                0,
                unit="%",
            ),
            make_record(
                f"Test IC not recovered of {description}", champion, None, linear, "least squares", "%"
            ),
        ]
    return results


def measure_false_positive_rates(
    panel_count: int, stock_count: int = 30, null_name: str = "overlapping targets"
) -> tuple[float, float]:
    """Return the percentages of `panel_count` null panels that pass the verdict, and a plain t-test."""
    rejections = []
    for seed in range(panel_count):
        config = {
            "seed": seed,
            "data": {"frame": NULL_MODELS[null_name](seed, stock_count), **_COLUMN_SETTINGS},
            "split": {"horizon": HORIZON if NULL_MODELS[null_name] is simulate_overlapping_targets else None},
            "search": {"generations": 3},
            "islands": [{"kind": "mvl", "population": 4, "tries": 30}],
        }
        with TemporaryDirectory() as directory:
            verdict = run(config, directory, inline=True, report=False).summary["verdict"]
            ics = pd.read_parquet(Path(directory, "periods.parquet"))["ic"]
        rejections.append(
            (verdict["skill"], ics.any() and stats.ttest_1samp(ics, 0, alternative="greater")[1] < 0.05)
        )
    verdict_rate, t_test_rate = 100 * np.mean(rejections, axis=0)
    return float(verdict_rate), float(t_test_rate)


def simulate_overlapping_targets(seed: int, stock_count: int = 30, day_count: int = 600) -> pd.DataFrame:
    """Return autocorrelated features and an independent target, the sum of the next `HORIZON` returns."""
    rng = np.random.default_rng(seed)
    features = signal.lfilter([0.14], [1, -0.99], rng.normal(size=(4, 300 + day_count, stock_count)), axis=1)[
        :, 300:
    ]
    prices = 0.01 * rng.standard_t(4, (day_count + HORIZON, stock_count)).cumsum(axis=0)
    day, stock = np.divmod(np.arange(day_count * stock_count), stock_count)
    return pd.DataFrame(
        {"date": day, "ticker": stock, "next_return": (prices[HORIZON:] - prices[:-HORIZON]).ravel()}
        | {name: values.ravel() for name, values in zip("abcd", features, strict=True)}
    )


def simulate_prices(
    seed: int, stock_count: int, volatilities: tuple[float, float], half_spread: float = 0.0
) -> pd.DataFrame:
    """Return 260 daily closes for each stock. No formula can predict the mean return of the mid prices.

    Stocks range in volatility between `volatilities`; each close is `half_spread` above or below the mid.
    """
    rng, dates = np.random.default_rng(seed), pd.bdate_range("2020-01-06", periods=260)
    deviations = np.linspace(*volatilities, stock_count)
    log_returns = rng.normal(-(deviations**2) / 2, deviations, (len(dates), stock_count))
    closes = 100 * np.exp(log_returns.cumsum(axis=0))
    closes *= 1 + half_spread * rng.choice([-1, 1], closes.shape)
    tickers = np.tile([f"S{index}" for index in range(stock_count)], len(dates))
    return pd.DataFrame({"date": dates.repeat(stock_count), "ticker": tickers, "close": closes.ravel()})


def build_null_model(
    volatilities: tuple[float, float], half_spread: float = 0.0
) -> Callable[[int, int], pd.DataFrame]:
    """Return a function from a seed and a stock count to a daily panel, prepared with the defaults."""
    return lambda seed, count: prepare(simulate_prices(seed, count, volatilities, half_spread), every="day")


NULL_MODELS: dict[str, Callable[[int, int], pd.DataFrame]] = {
    "plain noise": build_null_model((0.015, 0.015)),
    "overlapping targets": simulate_overlapping_targets,
    "bid-ask bounce": build_null_model((0.015, 0.015), half_spread=0.005),
    "skewed zero-mean returns": build_null_model((0.05, 0.25)),
}


def run_planted_search(panel: pd.DataFrame, seed: int) -> dict[str, float]:
    """Search for a signal added to permuted returns, and return the verdict and the test ICs."""
    panel = panel.dropna().reset_index(drop=True)
    periods, rng = Periods.from_labels(panel["date"].to_numpy(), len(panel)), np.random.default_rng(seed)
    terms = -panel["return_1"] / panel["volatility_13"], abs(np.log(panel["volume_ratio_13"]))
    planted_signal = sum(term / term.std() for term in terms).to_numpy()
    noise = panel.groupby("date")["next_return"].transform(rng.permutation).to_numpy()

    def compute_ic_difference(scale: float) -> float:
        return float(
            compute_rank_correlations(planted_signal, noise + scale * planted_signal, periods).mean()
            - PLANTED_IC
        )

    targets = noise + optimize.brentq(compute_ic_difference, 0, 0.01, xtol=1e-6) * planted_signal
    config = {"seed": seed, "data": {"frame": panel.assign(next_return=targets), **_COLUMN_SETTINGS}}
    method = {"search": {"generations": 20}, "islands": [{"kind": "mvl", "population": 8}]}
    summary = run(config | method, inline=True).summary
    return {
        "skill": summary["verdict"]["skill"],
        "champion": summary["test"]["ic"],
        "linear": summary["baselines"]["linear"]["ic"],
        "planted_signal": compute_rank_correlations(planted_signal, targets, periods)[
            -summary["test"]["periods"] :
        ].mean(),
    }


if __name__ == "__main__":
    print_records(run_benchmark())
