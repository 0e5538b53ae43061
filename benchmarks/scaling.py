"""Measure CPU time and memory growth with 10x the rows, periods, columns, generations or islands."""

import tracemalloc
from time import process_time

import numpy as np
from results import make_record, print_records

import skerry
from skerry.islands.settings import ROW_WISE_KINDS

BASE_SIZES = {"rows": 100, "periods": 15, "columns": 8, "generations": 10, "islands": 1}


def time_fit(kind, sizes):
    """Return the CPU seconds of one fit. `sizes` has the keys of `BASE_SIZES`."""
    row_count = sizes["rows"] * sizes["periods"]
    rng = np.random.default_rng(0)
    X, periods = rng.normal(size=(row_count, sizes["columns"])), np.arange(row_count) // sizes["rows"]
    y = X[:, 0] * X[:, 1] + abs(X[:, 2]) + 2 * rng.normal(size=len(X))
    population = 40 if "step" in ROW_WISE_KINDS[kind].model_fields else 4
    ranker = skerry.Ranker(
        [kind] * 2 * sizes["islands"], population=population, generations=sizes["generations"], random_state=0
    )
    start_time = process_time()
    ranker.fit(X, y, periods)
    return process_time() - start_time


def measure_cost(kind, sizes):
    """Return the minimum CPU seconds of three fits, and the peak traced memory in bytes."""
    seconds = min(time_fit(kind, sizes) for _ in range(3))
    tracemalloc.start()
    time_fit(kind, sizes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def run_benchmark():
    for kind in ROW_WISE_KINDS:
        time_fit(kind, BASE_SIZES)  # Load the kernels.
        base_cost = measure_cost(kind, BASE_SIZES)
        growth = {
            name: measure_cost(kind, BASE_SIZES | {name: 10 * size}) / base_cost
            for name, size in BASE_SIZES.items()
        }
        for index, resource in enumerate(("time", "memory")):
            dimension = max(growth, key=lambda name: growth[name][index])
            yield make_record(
                f"{kind}: {resource} for ten times the {dimension}, the largest of five",
                growth[dimension][index],
                12,
                unit="x",
            )


if __name__ == "__main__":
    print_records(run_benchmark())
