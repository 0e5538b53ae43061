"""The memory check before a search.

The estimate counts vectors with a value for each training row. It assumes a typical term count and not the
maximum, so it errs toward letting a search start.
"""

import math
import os
from typing import NamedTuple

from skerry.coordinator.cluster.pool import Pool, PoolCapacity
from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.coordinator.search.plan import SearchPlan
from skerry.engine.errors import SkerryError
from skerry.engine.evaluation.term_cache import CACHE_BYTES
from skerry.islands.semantic.generation import count_buffer_rows
from skerry.islands.settings import BaseSemanticSettings, FactorSettings, IslandSettings

_NEGLIGIBLE_BYTES = 2**28  # About the memory of an idle worker.
_TYPICAL_TERM_COUNT = 10
_MIN_CACHED_TERMS, _TYPICAL_CACHED_TERMS = 8, 500
_GRIDS_PER_FACTOR_ISLAND = 6
_WORKSPACE_VECTORS = 8  # Vectors for scoring, which a worker's islands use in turn.


class DataShape(NamedTuple):
    """The dimensions of a search's data, and whether it records learning curves."""

    training_row_count: int
    validation_row_count: int
    feature_count: int
    curves: bool = False

    @classmethod
    def from_split(cls, dataset: Dataset, split: Split, curves: bool = False) -> DataShape:
        return cls(len(split.train), len(split.validation), len(dataset.feature_names), curves)


def estimate_memory(
    plan: SearchPlan, shape: DataShape, worker_count: int = 1, data_share: float = 1.0
) -> dict[str, float]:
    """Return the bytes that the most loaded of `worker_count` workers allocates, by cause.

    `data_share` is the number of copies of the search's rows on a machine, per worker on that machine.
    """
    islands, vector_bytes = plan.islands, 8 * shape.training_row_count
    island_vectors = [_count_island_vectors(island) for island in islands]
    # Islands are assigned by run time: a worker has an even share of them, or the largest one.
    largest = max(island_vectors, key=lambda parts: sum(parts.values()))
    hosted = math.ceil(len(islands) / worker_count) / len(islands)
    share = {name: hosted * sum(parts[name] for parts in island_vectors) for name in largest}
    vectors = dict(max(share, largest, key=lambda parts: sum(parts.values())))
    vectors["terms"] += 3 * min(
        max(getattr(island, "max_terms", 0) for island in islands), _TYPICAL_TERM_COUNT
    )
    if any(parts["terms"] for parts in island_vectors):
        vectors["terms"] += min(max(_MIN_CACHED_TERMS, CACHE_BYTES // vector_bytes), _TYPICAL_CACHED_TERMS)
    vectors["curves"] = 3 * plan.get_epoch_end(0) * shape.curves
    data = (
        8 * (shape.feature_count + 1) * (shape.training_row_count + shape.validation_row_count) * data_share
    )
    if plan.algorithm.search.refit or plan.trains_on_validation:
        data *= 2  # The last fit has the training and validation rows in one more array.
    return {name: vector_bytes * count for name, count in vectors.items()} | {
        "data": data + _WORKSPACE_VECTORS * vector_bytes
    }


def _count_island_vectors(island: IslandSettings) -> dict[str, float]:
    """Return the number of row-length vectors that `island` retains, by cause."""
    if isinstance(island, BaseSemanticSettings):
        buffer_row_count = count_buffer_rows(island.population, island.crossover > 0)
        return {"populations": buffer_row_count + 2, "trees": island.tree_pool, "terms": 0}
    if isinstance(island, FactorSettings):  # One byte for each rank, and a share of the worker's grids.
        return {"populations": 0, "trees": 0, "terms": island.population / 8 + _GRIDS_PER_FACTOR_ISLAND}
    return {"populations": 0, "trees": 0, "terms": 2}


_CAUSES_AND_REMEDIES = {
    "populations": ("population x rows of the semantic islands", "lower population"),
    "trees": ("tree_pool x rows", "lower tree_pool"),
    "terms": ("terms x rows", "use fewer islands"),
    "curves": ("the curves", "set curves = false"),
    "data": ("the data", "use fewer features"),
    "resident": ("the loaded table and the processes", "use fewer features"),
}


def estimate_peak(
    plan: SearchPlan, shape: DataShape, capacity: PoolCapacity, is_whole_job: bool = False
) -> dict[str, float]:
    """Return the most loaded worker's share of its machine's peak memory, in bytes by cause.

    With `is_whole_job`, each worker runs a search of its own, on its own copy of the rows.
    """
    shared_copy_count = capacity.data_copy_count - is_whole_job
    data_share = is_whole_job + shared_copy_count / capacity.workers_per_node
    parts = estimate_memory(plan, shape, 1 if is_whole_job else capacity.worker_count, data_share)
    return parts | {"resident": capacity.resident_bytes}


def check_memory(plan: SearchPlan, shape: DataShape, pool: Pool, jobs: int = 0) -> None:
    """Raise SkerryError if one search across `pool`, or `jobs` searches of one worker each, cannot fit."""
    if (
        sum(estimate_memory(plan, shape).values()) < _NEGLIGIBLE_BYTES
        or os.environ.get("SKERRY_MEMORY_CHECK") == "0"
    ):
        return
    capacity = pool.get_capacity(jobs or len(plan.islands))
    worker_count = 1 if jobs else capacity.worker_count
    parts = estimate_peak(plan, shape, capacity, is_whole_job=bool(jobs))
    if (required_bytes := sum(parts.values())) <= capacity.memory_bytes:
        return
    causes = sorted(
        (name for name in parts if parts[name] > required_bytes / 20), key=lambda name: -parts[name]
    )
    hosted = math.ceil(len(plan.islands) / worker_count)
    remedies = [_CAUSES_AND_REMEDIES[causes[0]][1], "use fewer rows"]
    if capacity.workers_per_node > 1 and (jobs or hosted == 1):
        remedies.append("use fewer workers" if jobs else "add machines")
    elif hosted > 1 and not jobs:
        remedies.append("spread the islands over more machines")
    sharing = (
        f", since {capacity.workers_per_node} workers share its machine"
        if capacity.workers_per_node > 1
        else ""
    )
    breakdown = ", ".join(
        f"{_format_bytes(parts[name])} for {_CAUSES_AND_REMEDIES[name][0]}" for name in causes
    )
    raise SkerryError(
        f"not enough memory: a worker with {hosted} of the {len(plan.islands)} islands on "
        f"{shape.training_row_count:,} training rows needs about {_format_bytes(required_bytes)} "
        f"({breakdown}) "
        f"and has {_format_bytes(capacity.memory_bytes)}{sharing}; {', or '.join(remedies)}. "
        "SKERRY_MEMORY_CHECK=0 starts it anyway"
    )


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
