"""Measure campaign overhead: `python benchmarks/campaigns.py`. The Dow Jones file is in SKERRY_DATA."""

import subprocess
import sys
import tomllib
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import psutil
from results import make_record, print_records

from skerry.coordinator.campaign.runner import CampaignProgress, campaign
from skerry.islands.warmup import warm_up

PAPER_CONFIG_PATH = Path(__file__).parents[1] / "configs" / "paper.toml"


def run_benchmark(tiny_run_count: int = 10_000) -> list[dict[str, Any]]:
    warm_up()
    overhead, rss_growth = _measure_run_overhead(tiny_run_count)
    return [
        make_record("The paper's 60 runs with their report, on two workers", _time_paper_campaign(), 20),
        make_record(f"Overhead for each of {tiny_run_count:,} tiny runs", overhead, 10, unit="ms"),
        make_record("Coordinator's RSS growth over the last 90% of those runs", rss_growth, 20, unit="MB"),
        make_record(
            "Two workers against one, on 200 runs of the paper", _measure_speedup(100, 200), 1.9, unit="x"
        ),
        make_record(
            "The same on 40 runs with ten times the population", _measure_speedup(20, 2000), 1.9, unit="x"
        ),
    ]


def _build_paper_config(seed_count: int = 30) -> dict[str, Any]:
    paper = tomllib.loads(PAPER_CONFIG_PATH.read_text("utf-8"))
    return {
        "seeds": seed_count,
        "datasets": {"dow-jones-price": paper["datasets"]["dow-jones-price"]},
        "methods": {name: paper["methods"][name] for name in ("gsgp", "hybrid")},
    }


def _time_paper_campaign() -> float:
    """Return the wall time of a process, including imports, Ray's start and shutdown, and the report."""
    with TemporaryDirectory() as output_directory:
        config = _build_paper_config()
        code = f"import datetime, skerry; skerry.campaign({config!r}, {output_directory!r}, workers=2)"
        start_time = perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return perf_counter() - start_time


def _measure_speedup(seed_count: int, population: int) -> float:
    """Return the median speed-up of two workers over three trials, excluding worker start-up."""
    config = _build_paper_config(seed_count)
    for method in config["methods"].values():
        method["islands"][0]["population"] = population

    def time_campaign(worker_count: int) -> float:
        progress_updates: list[CampaignProgress] = []
        campaign(config, workers=worker_count, callback=progress_updates.append)
        return progress_updates[-1].seconds

    return median(time_campaign(1) / time_campaign(2) for _ in range(3))


def _measure_run_overhead(run_count: int) -> tuple[float, float]:
    """Return the overhead per run in ms, and the RSS growth of the coordinator in MB."""
    x1, x2 = np.random.default_rng(0).normal(size=(2, 40))
    config = {
        "seeds": run_count,
        "datasets": {
            "tiny": {"frame": pd.DataFrame({"a": x1, "b": x2, "y": np.sin(x1 + x2)}), "target": "y"}
        },
        "methods": {"tiny": {"search": {"generations": 1}, "islands": [{"kind": "gsgp", "population": 4}]}},
    }
    rss_megabytes = []

    def record_rss(progress: CampaignProgress) -> None:
        if progress.done in (max(run_count // 10, 1), run_count):
            rss_megabytes.append(psutil.Process().memory_info().rss / 1e6)

    with TemporaryDirectory() as output_directory:
        start_time = perf_counter()
        results = campaign(config, output_directory, workers=1, callback=record_rss).results
        overhead = (perf_counter() - start_time - results["seconds"].sum()) / run_count
    return 1000 * float(overhead), rss_megabytes[-1] - rss_megabytes[0]


if __name__ == "__main__":
    print_records(run_benchmark())
