"""Mined factors against Alpha158 with LightGBM, on planted factors, and on markets without a signal.

    python benchmarks/mining.py [baseline] [markets] [planted] [known] [weak] [martingales] [large]

All but `large` run on one core, on the files in `markets/` of SKERRY_DATA.
"""

import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from commands import run_command
from mining_baseline import DATA, HORIZON, build_panel, compute_scores, evaluate_baseline, load_market
from threadpoolctl import threadpool_limits

import skerry
from skerry.coordinator.data.simulated_bars import simulate_bars

MARKETS = list(product(("china", "indonesia"), (500, None)))
FIELDS = ["open", "high", "low", "close", "volume"]
PLANTED_IC = 0.09
PLANTED_FACTORS = (
    "ts_corr(high/low, delta(volume, 1), 15)",
    "ts_std(open/close, 5)/ts_std(open/close, 40)",
    "ts_mean(volume*sign(delta(close, 1)), 10)/ts_mean(volume, 10)",
)
NEW_FACTORS = ("ts_corr(high/low, delay(volume, 1), 15)", "ts_skew(high/low, 10)")
SETTINGS = {"every": "day", "horizon": HORIZON, "inline": True, "report": False}


def measure_baseline():
    for name, ticker_count in MARKETS:
        yield {"market": name, "tickers": ticker_count} | evaluate_baseline(load_market(name, ticker_count))


def measure_markets():
    """Score the test predictions. The CPU time is that of the whole call, from raw prices to the verdict."""
    for name, ticker_count in MARKETS:
        prices = load_market(name, ticker_count)
        test_start = str(build_panel(prices)[1])[:10]
        for seconds, max_factors in ((6, None), (6, 20), (60, None)):
            start_time = time.process_time()
            summary = skerry.mine(
                prices, **SETTINGS, test_from=test_start, seconds=seconds, max_factors=max_factors
            ).summary
            trading = summary["trading"]
            yield {
                "market": name,
                "tickers": ticker_count,
                "budget": seconds,
                "factors": len(summary["factors"]),
                "combiner": summary["mining"]["combiner"],
                "ic": summary["test"]["ic"],
                "sharpe": trading["gross"]["sharpe"] * np.sqrt(252 / trading["periods_per_year"]),
                "style_free_ic": summary["mining"]["style_free_ic"],
                "seconds": time.process_time() - start_time,
            }


def _standardize_factor(formula, table):
    """Return the ranks of `formula` within each date, with unit variance and 0 for a missing value."""
    ranks = skerry.compute_factors({"rank": f"rank({formula})"}, table)["rank"]
    return np.sqrt(12) * (ranks - 0.5).fillna(0)


def _shuffle_within_dates(values, dates, rng):
    return values.groupby(dates).transform(lambda period: rng.permutation(period.to_numpy()))


def measure_planted():
    """The target is a factor of real bars, plus real returns that are shuffled within each date."""
    panel, test_start = build_panel(load_market("china", 500, seed=1))
    dates, is_test = panel["date"], panel["date"] >= test_start
    labels = {"periods": dates, "entities": panel["ticker"]}
    for seed, formula in enumerate(PLANTED_FACTORS):
        noise = _shuffle_within_dates(panel["next_return"], dates, np.random.default_rng(seed))
        signal = _standardize_factor(formula, panel)
        quartiles = noise.groupby(dates).quantile([0.25, 0.75]).unstack()
        targets = noise + 0.8 * PLANTED_IC * signal * dates.map(quartiles[0.75] - quartiles[0.25])
        ranker = skerry.Ranker(seconds=60, horizon=HORIZON, random_state=seed)
        ranker.fit(panel[FIELDS], targets.mask(is_test), **labels)
        predictions = pd.Series(ranker.predict(panel[FIELDS], **labels))
        mined, planted = (
            compute_scores(dates[is_test], values[is_test], targets[is_test])["ic"]
            for values in (predictions, signal)
        )
        yield {
            "factor": formula,
            "planted_ic": planted,
            "recovered": mined / planted,
            "terms": len(ranker.model_.graph.terms),
        }


def measure_known():
    """Real ranges and volumes, with shuffled daily returns that depend on a known factor and on a new one."""
    prices = load_market("china", 500, seed=1).sort_values(["date", "ticker"], ignore_index=True)
    tickers = prices["ticker"]
    returns = prices["close"].groupby(tickers).pct_change().fillna(0)
    noise = _shuffle_within_dates(returns, prices["date"], np.random.default_rng(0))
    known_signal = _standardize_factor("ts_mean(volume, 20)/volume", prices)
    for name in (None, *NEW_FACTORS):
        signal = known_signal + (_standardize_factor(name, prices) if name else 0)
        closes = (1 + noise + 0.001 * signal.groupby(tickers).shift().fillna(0)).groupby(tickers).cumprod()
        market = prices.assign(**{field: prices[field] * closes / prices["close"] for field in FIELDS[:4]})
        result = skerry.mine(market, **SETTINGS, seconds=20, known_factors=DATA / "factors/alpha158.txt")
        strongest = (
            result.factors.nlargest(1, "contribution")["formula"].item() if len(result.factors) else None
        )
        yield {
            "new_factor": name,
            "skill": result.summary["verdict"]["skill"],
            "ic": result.summary["test"]["ic"],
            "strongest": strongest,
        }


def measure_weak():
    """Twelve independent normal signals, each with an IC of 0.02, against least squares on the same rows."""
    for seed in range(3):
        rng, (periods, entities) = np.random.default_rng(seed), np.divmod(np.arange(500 * 300), 300)
        table = pd.DataFrame(rng.normal(size=(len(periods), 12))).add_prefix("signal_")
        table = table.assign(y=0.02 * table.sum(axis=1) + rng.normal(size=len(table)), t=periods, id=entities)
        data = {"frame": table, "target": "y", "period": "t", "entity": "id"}
        summary = skerry.run(
            {"data": data, "search": {"panel_operators": True, "seconds": 6}}, inline=True
        ).summary
        yield {
            "ic": summary["test"]["ic"],
            "linear_ic": summary["baselines"]["linear"]["ic"],
            "factors": len(summary["factors"]),
        }


def measure_martingales(market_count=200):
    """Closes bounce between bid and ask around a martingale, with unequal volatilities."""
    claim_count = 0
    for seed in range(market_count):
        bars = simulate_bars(50, 400, seed, daily_ic=0)
        bounce = 1 + 0.005 * np.random.default_rng([seed, 1]).choice([-1, 1], len(bars))
        result = skerry.mine(bars.assign(close=bars["close"] * bounce), **SETTINGS, generations=5, seed=seed)
        claim_count += result.summary["verdict"]["skill"]
    yield {"markets": market_count, "claims": claim_count}


def measure_large():
    """3,000 tickers x 1,400 days through the command, on two workers and inline."""
    with TemporaryDirectory() as directory:
        simulate_bars(3000, 1400).to_parquet(source := Path(directory, "prices.parquet"))
        command, models = ("mine", source, "--every", "day", "--horizon", HORIZON, "--generations", 50), []
        for pool in (("--workers", 2), ("--inline",)):
            out = Path(directory, pool[0].strip("-"))
            seconds, peak_gb = run_command(*command, *pool, "--out", out, track_memory=True)
            models.append(skerry.load(out / "model.json"))
            yield {
                "pool": pool,
                "seconds": seconds,
                "gb": peak_gb,
                "factors": len(models[-1].factors),
                "same": models[0] == models[-1],
            }


if __name__ == "__main__":
    skerry.mine(simulate_bars(50, 400), **SETTINGS, generations=5)  # Load the kernels.
    for task in sys.argv[1:] or ("baseline", "markets", "planted", "known", "weak", "martingales", "large"):
        with threadpool_limits(1):
            for record in globals()[f"measure_{task}"]():
                print(
                    task,
                    {
                        key: float(f"{value:.4g}") if isinstance(value, float) else value
                        for key, value in record.items()
                    },
                    flush=True,
                )
