"""Project a search's efficiency on 64 and 512 cores from this machine: `python benchmarks/projection.py`.

An epoch's duration is the slowest worker's time plus the coordinator's. The model assumes no overlap between
the two, and ignores the network. All times are CPU times.
"""

import heapq
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from skerry.coordinator.cluster.factory import open_pool
from skerry.coordinator.cluster.pool import Pool
from skerry.coordinator.config import AlgorithmConfig, SearchSettings, validate_settings
from skerry.coordinator.data.conversion import from_arrays
from skerry.coordinator.data.settings import SplitSettings
from skerry.coordinator.data.split import split_rows
from skerry.coordinator.search.defaults import DEFAULT_EPOCH, build_default_islands
from skerry.coordinator.search.driver import run_search
from skerry.coordinator.search.plan import make_plan
from skerry.coordinator.search.result import SearchResult
from skerry.coordinator.search.scheduler import IslandScheduler
from skerry.coordinator.search.state import SearchState
from skerry.coordinator.storage.run_store import RunStore
from skerry.engine.arrays import Floats
from skerry.islands.messages import EpochResult
from skerry.islands.warmup import warm_up

ROW_COUNT, PERIOD_COUNT, FEATURE_COUNT, EPOCH_COUNT = 1_000_000, 500, 20, 4
SIMULATED_EPOCH_COUNT = 200


def _run_default_search(
    pool: Pool, row_count: int, island_count: int, epoch_length: int, **options: Any
) -> SearchResult:
    """Run copies of the default archipelago, about `island_count` islands, on a panel with a weak signal."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    y = X[:, 0] * X[:, 1] + np.tanh(X[:, 2]) + abs(X[:, 3]) + 5 * rng.normal(size=row_count)
    dataset = from_arrays(X, y, np.arange(row_count) * PERIOD_COUNT // row_count)
    split = split_rows(dataset, SplitSettings(), 0)
    copy_count = max(1, island_count // len(build_default_islands(True, SearchSettings())))
    settings = {
        "search": {"generations": EPOCH_COUNT * epoch_length, "copies": copy_count},
        "migration": {"every": epoch_length},
    }
    plan = make_plan(validate_settings(AlgorithmConfig, settings), dataset, split, 0)
    return run_search(plan, dataset, split, pool, **options)


@contextmanager
def _record_epoch_results() -> Iterator[list[list[EpochResult]]]:
    """Yield a list that receives the islands' results of each epoch."""
    epochs, advance_islands = [], IslandScheduler.advance_islands

    def advance_and_record(*arguments: Any, **options: Any) -> list[EpochResult]:
        epochs.append(advance_islands(*arguments, **options))
        return epochs[-1]

    with patch.object(IslandScheduler, "advance_islands", advance_and_record):
        yield epochs


def measure_coordinator_seconds(island_count: int) -> float:
    """Return the coordinator's CPU seconds per island and epoch, with two Ray workers and short epochs."""
    cpu_times: list[float] = []
    with open_pool(2, prepare=partial(warm_up, frozenset({"mvl", "reg"}))) as pool:
        result = _run_default_search(
            pool, 5000, island_count, 1, callback=lambda _: cpu_times.append(time.process_time())
        )
    return float(np.diff(cpu_times).mean()) / len(result.plan.islands)


def _measure_checkpoint_bytes(state: SearchState) -> int:
    with TemporaryDirectory() as directory:
        RunStore(Path(directory)).save_checkpoint(state)
        return Path(directory, "checkpoint.json").stat().st_size


def measure_island_costs(row_count: int) -> tuple[Floats, float, float]:
    """Return seconds by (epoch after the first, island), and the result and checkpoint bytes per island."""
    with open_pool(inline=True, prepare=warm_up) as pool, _record_epoch_results() as epochs:
        state = _run_default_search(pool, row_count, 1, DEFAULT_EPOCH).state
    seconds = np.array([[result.seconds for result in results] for results in epochs[1:]])
    result_bytes = [len(pickle.dumps(result)) for results in epochs[1:] for result in results]
    return seconds, float(np.mean(result_bytes)), _measure_checkpoint_bytes(state) / len(state.snapshots)


def project_efficiency(
    seconds: Floats, coordinator_seconds: float, core_count: int, islands_per_core: int
) -> float:
    """Return the simulated parallel efficiency, with each island's time sampled from a column of `seconds`.

    As in the scheduler, islands go to the least loaded core in descending order of expected time.
    """
    rng, mean_seconds = np.random.default_rng(0), seconds.mean(axis=0)
    columns = np.arange(core_count * islands_per_core) % seconds.shape[1]
    columns = columns[np.argsort(-mean_seconds[columns], kind="stable")]
    load_heap, assignments = [(0.0, core_index) for core_index in range(core_count)], []
    for cost in mean_seconds[columns]:
        load, core_index = load_heap[0]
        assignments.append(core_index)
        heapq.heapreplace(load_heap, (load + cost, core_index))
    samples = seconds[rng.integers(len(seconds), size=(SIMULATED_EPOCH_COUNT, len(columns))), columns]
    makespan = np.mean([np.bincount(assignments, sample).max() for sample in samples])
    return float(samples.sum(axis=1).mean() / core_count / (makespan + coordinator_seconds * len(columns)))


def main() -> None:
    coordinator_costs = {count: measure_coordinator_seconds(count) for count in (64, 512)}
    for island_count, cost in coordinator_costs.items():
        print(f"{island_count} islands: {1e3 * cost:.2f} ms of coordinator time per island and epoch")
    for row_count in (ROW_COUNT // 10, ROW_COUNT):
        seconds, result_bytes, checkpoint_bytes = measure_island_costs(row_count)
        print(
            f"{row_count:,} rows: island result {result_bytes:,.0f} B, checkpoint {checkpoint_bytes:,.0f} B"
        )
        print(f"seconds by epoch (rows) and island (columns):\n{seconds.round(2)}", flush=True)
    for core_count, cost in coordinator_costs.items():
        balanced_efficiency = project_efficiency(seconds.mean(keepdims=True), cost, core_count, 1)
        print(f"{core_count} cores, one island of equal cost per core: {balanced_efficiency:.0%}")
        for islands_per_core in (1, 2, 4):
            efficiency = project_efficiency(seconds, cost, core_count, islands_per_core)
            print(f"{core_count} cores, {islands_per_core} measured islands per core: {efficiency:.0%}")


if __name__ == "__main__":
    main()
