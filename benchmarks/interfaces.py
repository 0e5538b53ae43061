"""Measure the wall time of each command and Python call on a small, a large and a wide CSV file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pandas as pd
from commands import run_command, write_panel
from results import print_records

import skerry

SHAPES = {"small": (30, 30, 5), "large": (500, 1000, 20), "wide": (50, 100, 2000)}
"""Period, entity and feature counts."""
FORMULA = "mvlregress(f0*f1, abs(f2), log(f3));"
CAMPAIGN = """
seeds = 2
datasets.panel = { path = "panel.csv", target = "next_return", period = "date", entity = "ticker" }
methods.islands.search.generations = 2
methods.linear.baseline = "linear"
"""


def time_commands(file, column_options):
    run_directory, config_path = file.with_name("run"), file.with_name("study.toml")
    config_path.write_text(CAMPAIGN)
    for arguments in (
        ["inspect", file],
        ["run", file, *column_options, "--generations", 5, "--inline", "--out", run_directory],
        ["predict", run_directory / "model.json", file],
        ["score", FORMULA, file, *column_options],
        ["export", run_directory / "model.json", "--to", "latex"],
        ["report", run_directory],
        ["campaign", config_path, "--inline", "--out", file.with_name("study")],
    ):
        yield f"skerry {arguments[0]}", run_command(*arguments)[0]


def time_api_calls(file):
    table = skerry.read_table(file)
    X, y, periods = table.filter(regex="^f"), table["next_return"], table["date"]
    ranker, regressor = (
        estimator_class(generations=5, random_state=0)
        for estimator_class in (skerry.Ranker, skerry.Regressor)
    )
    for name, function in {
        "read_table": lambda: skerry.read_table(file),
        "Ranker.fit": lambda: ranker.fit(X, y, periods),
        "Ranker.predict": lambda: ranker.predict(X, periods),
        "Regressor.fit": lambda: regressor.fit(X, y),
        "fit_wff": lambda: skerry.fit_wff(FORMULA, X, y, periods),
    }.items():
        start_time = perf_counter()
        function()
        yield name, perf_counter() - start_time


def run_benchmark():
    seconds = {}
    for name, shape in SHAPES.items():
        with TemporaryDirectory() as directory:
            source, *column_options = write_panel(Path(directory, "panel.parquet"), *shape)
            pd.read_parquet(source).round(6).to_csv(file := source.with_suffix(".csv"), index=False)
            if not seconds:
                list(time_api_calls(file))  # The first calls import modules and load kernels.
            seconds[name] = dict([*time_commands(file, column_options), *time_api_calls(file)])
    return pd.DataFrame(seconds).reset_index(names="workload").to_dict("records")


if __name__ == "__main__":
    print_records(run_benchmark())
