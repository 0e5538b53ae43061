"""Measure the wall time of CLI commands, and the peak memory of their process trees."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import pandas as pd
import psutil
from problems import load_weekly_panel
from results import make_record, print_records

EXECUTABLE = Path(sys.executable).with_name("skerry")
CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
COLUMN_OPTIONS = ["--target", "next_return", "--period", "date", "--entity", "ticker"]
POLL_INTERVAL_SECONDS = 0.5


def run_command(*arguments, track_memory=False, **environment):
    """Return the wall time in seconds and, with `track_memory`, the peak proportional set size in GB."""
    start_time, peak_bytes = perf_counter(), 0
    command = [str(argument) for argument in (EXECUTABLE, *arguments)]
    process = psutil.Popen(command, env=os.environ | environment, stdout=DEVNULL, stderr=DEVNULL)
    while track_memory and process.poll() is None:
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in process_tree))
        sleep(POLL_INTERVAL_SECONDS)
    if exit_code := process.wait():
        raise SystemExit(f"{' '.join(command)} exited with code {exit_code}")
    return perf_counter() - start_time, peak_bytes / 1e9


def write_panel(path, period_count, stock_count, feature_count):
    """Write a simulated panel to `path`, and return the CLI arguments that load it."""
    rng, row_count = np.random.default_rng(0), period_count * stock_count
    table = pd.DataFrame({f"f{index}": rng.standard_normal(row_count) for index in range(feature_count)})
    table["next_return"] = 0.05 * (table.f0 * table.f1 + table.f2.abs()) + rng.standard_t(4, row_count)
    dates, tickers = np.divmod(np.arange(row_count), stock_count)
    table.assign(date=dates, ticker=tickers).to_parquet(path)
    return [path, *COLUMN_OPTIONS]


def measure_startup(directory):
    yield make_record("skerry --help", min(run_command("--help")[0] for _ in range(3)), 0.3)
    arguments = ["mine", CONFIG_DIRECTORY / "mining.toml", "--out"]
    cold_seconds, warm_seconds = (
        run_command(*arguments, directory / name, SKERRY_CACHE=str(directory / "cache"))[0]
        for name in ("cold", "warm")
    )
    yield make_record("The demo, with an empty kernel cache", cold_seconds, 90)
    yield make_record("The demo, with compiled kernels", warm_seconds, 20)
    yield make_record("First compilation: the difference", cold_seconds - warm_seconds, 45)
    arguments = ["run", *write_panel(directory / "small.parquet", 30, 30, 5), "--generations", 5, "--inline"]
    seconds = min(run_command(*arguments, "--out", directory / f"small-{trial}")[0] for trial in range(3))
    yield make_record("A small inline run with its report", seconds, 3)


def measure_weekly_panel(directory):
    load_weekly_panel().to_parquet(directory / "weekly.parquet")
    arguments = ["run", directory / "weekly.parquet", *COLUMN_OPTIONS, "--generations", 100]
    arguments += ["--set", 'islands=["gsgp", "mvl", "hybrid", "svm"]', "--out", directory / "weekly"]
    seconds, gigabytes = run_command(*arguments, track_memory=True)
    yield make_record("Weekly S&P panel, four islands, 100 generations", seconds, 60)
    yield make_record("The same: memory", gigabytes, 2, unit="GB")


def measure_speedup(directory):
    arguments = ["run", *write_panel(directory / "medium.parquet", 100, 200, 10), "--generations", 50]

    def time_search(worker_count, trial):
        output_directory = directory / f"workers-{worker_count}-{trial}"
        run_command(*arguments, "--no-report", "--workers", worker_count, "--out", output_directory)
        return json.loads((output_directory / "summary.json").read_text())["seconds"]

    timings = [[time_search(worker_count, trial) for worker_count in (1, 2)] for trial in range(3)]
    serial_seconds, parallel_seconds = np.median(timings, axis=0)
    workload = "A default run on two workers, excluding start-up"
    yield make_record(workload, parallel_seconds, serial_seconds / 1.8, serial_seconds, "one worker")


def measure_large_panel(directory):
    arguments = ["run", *write_panel(directory / "large.parquet", 2500, 2000, 20), "--generations", 100]
    seconds, gigabytes = run_command(*arguments, "--out", directory / "large", track_memory=True)
    yield make_record("5 million rows x 20 features, default archipelago, 100 generations", seconds, 600)
    yield make_record("The same: memory", gigabytes, 8, unit="GB")


WORKLOADS = {
    "start_up": measure_startup,
    "weekly": measure_weekly_panel,
    "workers": measure_speedup,
    "large": measure_large_panel,
}


def run_benchmark(workload_names=()):
    with TemporaryDirectory() as directory:
        for name in workload_names or WORKLOADS:
            yield from WORKLOADS[name](Path(directory))


if __name__ == "__main__":
    print_records(run_benchmark(sys.argv[1:]))
