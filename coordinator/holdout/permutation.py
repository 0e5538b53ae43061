"""Targets for null runs: independent of the features, with the dependence of the original targets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.coordinator.metrics.metrics import is_panel
from skerry.engine.arrays import Ints


def permute_targets(dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Return `dataset` with the non-missing targets permuted between rows."""
    rows, sources = np.flatnonzero(~np.isnan(dataset.targets)), np.arange(len(dataset.targets))
    permute = _permute_entities if is_panel(dataset) else _permute_groups
    sources[rows] = rows[permute(dataset, rows, rng)]
    ranks = None if dataset.target_ranks is None else dataset.target_ranks[sources]
    return replace(dataset, targets=dataset.targets[sources], target_ranks=ranks)


def _permute_entities(dataset: Dataset, rows: Ints, rng: np.random.Generator) -> Ints:
    """Return each row's source: the next entity present in its period, in one random cycle of all entities.

    An entity thus receives another's complete history, also while entities enter and leave the panel.
    """
    entities = np.arange(len(rows)) if dataset.entities is None else pd.factorize(dataset.entities[rows])[0]
    cycle_indices = rng.permutation(entities.max() + 1)[entities]
    sources = np.empty(len(rows), np.int64)
    for period in get_periods(dataset, rows).get_slices():
        order = period.start + np.argsort(cycle_indices[period])
        sources[order] = np.roll(order, -1)
    return sources


def _permute_groups(dataset: Dataset, rows: Ints, rng: np.random.Generator) -> Ints:
    """Return each row's source in another group. Groups in time order are rotated, others are shuffled."""
    groups = dataset.groups
    labels = rows if groups is None else groups.indices[rows]
    _, group_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    group_count = len(sizes)
    if dataset.is_chronological:
        shift = rng.integers(group_count // 4, 3 * group_count // 4 + 1)
        source_groups = np.roll(np.arange(group_count), shift)[group_indices]
    else:
        source_groups = rng.permutation(group_count)[group_indices]
    order, starts = np.argsort(group_indices, kind="stable"), np.cumsum(sizes) - sizes
    offsets = np.argsort(order) - starts[group_indices]
    sources: Ints = order[starts[source_groups] + offsets % sizes[source_groups]]
    return sources
