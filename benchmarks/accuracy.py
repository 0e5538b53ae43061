"""Compare accuracy at equal CPU time on one core with Operon and LightGBM.

    python benchmarks/accuracy.py [regression] [unlimited] [korns] [planted] --store fits.jsonl

Each fit is appended to the store as it ends and is not repeated, so the benchmark can be stopped and resumed.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from problems import (
    KORNS,
    compute_mean_ic,
    generate_korns_problem,
    generate_planted_problem,
    load_regression_datasets,
    split_train_test,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import skerry

SEEDS = range(100, 110)
PRIMITIVES = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "min": "fmin", "max": "fmax", "sqrt": "sqrtabs",
    "log": "logabs", **{name: name for name in ("abs", "square", "exp", "sin", "cos", "tanh")},
}  # fmt: skip
OPERON_SETUPS = {
    "operon-default": {},
    "operon-lm": {"optimizer_iterations": 5, "objectives": ["r2", "length"], "max_length": 66},
}
KEY_COLUMNS = ["task", "name", "method", "seconds", "seed"]


def build_estimator(task, method, seconds, seed):
    primitives = PRIMITIVES | ({"tan": "tan"} if task == "korns" else {})
    if method == "lightgbm":
        from lightgbm import LGBMRegressor

        if task == "planted":
            settings = {"n_estimators": 150, "num_leaves": 15, "min_child_samples": 200}
        else:
            settings = {"n_estimators": 500, "min_child_samples": 5}
        return LGBMRegressor(learning_rate=0.05, n_jobs=1, verbose=-1, **settings)
    if method in OPERON_SETUPS:
        from pyoperon.sklearn import SymbolicRegressor

        symbols = ",".join([*primitives.values(), "constant", "variable"])
        budget = {"max_time": seconds, "generations": 10**6, "max_evaluations": 10**10}
        operon = SymbolicRegressor(symbols, random_state=seed, **budget, **OPERON_SETUPS[method])
        # Exact recovery needs unscaled inputs.
        return operon if task == "korns" else make_pipeline(StandardScaler(), operon)
    estimator_class = skerry.Ranker if task == "planted" else skerry.Regressor
    max_size = 100 if task == "regression" else None
    return estimator_class(seconds=seconds, max_size=max_size, primitives=list(primitives), random_state=seed)


def run_fit(task, name, method, seconds, seed):
    """Return the test metric and the CPU seconds of one fit.

    The metric is the MSE; for "korns" the MSE over the variance; for "planted" the IC over the signal's IC.
    """
    model, fit_options = build_estimator(task, method, seconds, seed), {}
    if task == "planted":
        (X, y, periods), (test_X, test_y, test_periods), signal = generate_planted_problem(name, seed)
        fit_options = {"periods": periods} if method == "skerry" else {}
    elif task == "korns":
        X, y, test_X, test_y = generate_korns_problem(name, seed)
    else:
        X, y, test_X, test_y = split_train_test(load_regression_datasets()[name], seed)
    start_time = time.process_time()
    model.fit(X, y, **fit_options)
    cpu_seconds = time.process_time() - start_time
    predictions = model.predict(test_X, test_periods) if fit_options else model.predict(test_X)
    predictions = np.where(np.isfinite(predictions), np.asarray(predictions, float), y.mean())
    if task == "planted":
        model_ic, signal_ic = (
            compute_mean_ic(values, test_y, test_periods) for values in (predictions, signal)
        )
        return model_ic / signal_ic, cpu_seconds
    return float(np.mean((predictions - test_y) ** 2) / (test_y.var() if task == "korns" else 1)), cpu_seconds


def get_task_grid(task):
    """Return the dataset names, the (method, seconds) pairs and the seeds of `task`."""
    if task == "regression":
        return list(load_regression_datasets()), [(method, 3) for method in ("skerry", *OPERON_SETUPS)], SEEDS
    if task == "unlimited":
        return list(load_regression_datasets()), [("skerry", 5), ("lightgbm", 0)], SEEDS
    if task == "korns":
        return list(KORNS), [("skerry", 10), ("operon-lm", 10)], SEEDS[:1]
    return [0, 1, 2], [("skerry", 15), ("operon-lm", 15), ("lightgbm", 0)], SEEDS[:3]


def run_missing_fits(task, store_path, method_prefix):
    """Append the fits that `store_path` lacks, and return all fits of `task`."""
    records = list(map(json.loads, store_path.read_text().splitlines())) if store_path.exists() else []
    stored_keys = {tuple(record[column] for column in KEY_COLUMNS) for record in records}
    names, methods, seeds = get_task_grid(task)
    for seed, name, (method, seconds) in product(seeds, names, methods):
        key = (task, name, method, seconds, seed)
        if key not in stored_keys and method.startswith(method_prefix):
            records.append(dict(zip([*KEY_COLUMNS, "value", "cpu"], key + run_fit(*key), strict=True)))
            with store_path.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    return pd.DataFrame([record for record in records if record["task"] == task])


def summarize_fits(task, fits):
    """Return the median metric by dataset and method, with Skerry's ratios to its peers."""
    medians = fits.pivot_table("value", "name", ["method", "seconds"], "median")
    if task == "korns":
        return pd.concat([medians, (medians < 1e-8).sum().to_frame("recovered").T])
    if task == "planted":
        return medians
    if task == "unlimited":
        ratios = pd.DataFrame({"to LightGBM": medians["skerry", 5] / medians["lightgbm", 0]})
    else:
        operon = np.minimum(*(medians[setup] for setup in OPERON_SETUPS))
        ratios = pd.DataFrame({"to Operon": medians["skerry", 3] / operon[3]})
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    labels = [f"{method} {seconds} s" for method, seconds in medians]
    return pd.concat([medians.set_axis(labels, axis=1), ratios], axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["regression", "unlimited", "korns", "planted"])
    parser.add_argument("--store", type=Path, default=Path("fits.jsonl"))
    parser.add_argument("--only", default="", help="Fit only methods with this prefix, and print no table.")
    arguments = parser.parse_args()
    skerry.Regressor(generations=1).fit(np.eye(9), np.arange(9))  # Load the kernels.
    for task in arguments.tasks:
        with threadpool_limits(1):
            fits = run_missing_fits(task, arguments.store, arguments.only)
        if not arguments.only:
            print(f"\n{task}\n{summarize_fits(task, fits).to_string(float_format='{:.3g}'.format)}")
            print("CPU seconds per fit:", fits.groupby(["method", "seconds"]).cpu.median().round(1).to_dict())
