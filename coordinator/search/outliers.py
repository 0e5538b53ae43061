"""Isolated outliers in the target.

Such a row dominates the loss, so a search builds terms for it alone, which extrapolate badly. A true
function also holds on the other rows, so it is found without that row.
"""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.split import Split
from skerry.coordinator.training_data import TrainingData
from skerry.engine.arrays import Array, Floats, Ints
from skerry.engine.model.graph import Graph

_MAX_OUTLIERS = 3
_ROWS_PER_OUTLIER = 40
_MIN_GAP_RATIO = 2.0
_SIGNIFICANCE = 0.05


def find_target_outliers(dataset: Dataset, split: Split) -> tuple[int, ...]:
    """Return the training and validation rows with an extreme target that no feature explains."""
    outliers = tuple(sorted(_classify_extreme_rows(dataset, split)[1].tolist()))
    remaining = exclude_rows(split, outliers)
    has_enough_rows = 2 * len(remaining.train) > len(split.train) and 2 * len(remaining.validation) >= len(
        split.validation
    )
    return outliers if has_enough_rows else ()


def move_rare_events_to_training(dataset: Dataset, split: Split) -> Split:
    """Move validation rows with an extreme target that a feature explains to the training rows.

    There are up to three such rows, and the islands cannot build a term for one that they never see.
    """
    events = _classify_extreme_rows(dataset, split)[0]
    if len(validation := np.setdiff1d(split.validation, events)) in (0, len(split.validation)):
        return split
    return replace(split, train=np.union1d(split.train, events), validation=validation)


def _classify_extreme_rows(dataset: Dataset, split: Split) -> tuple[Ints, Ints]:
    """Return the rows with an extreme target that the features explain, and those that they do not."""
    rows = np.concatenate([split.train, split.validation])
    extremes = _find_extreme_indices(abs(dataset.targets[rows] - np.median(dataset.targets[rows])))
    if not len(extremes) or np.ptp(np.delete(dataset.targets[rows], extremes)) == 0:
        return extremes[:0], extremes[:0]  # The other targets are constant, which leaves nothing to fit.
    columns = TrainingData(dataset, rows).panel.columns
    is_explained = np.isin(extremes, _find_isolated_rows(columns))
    for size in range(2, len(extremes) + 1):
        for group in combinations(range(len(extremes)), size):
            is_explained[list(group)] |= _is_cluster(columns, extremes[list(group)])
    return rows[extremes[is_explained]], rows[extremes[~is_explained]]


def _find_isolated_rows(columns: Floats) -> Ints:
    """Return the rows that are extreme in a feature by the rule for targets, unless that is common."""
    rows = np.unique(
        np.concatenate([_find_extreme_indices(abs(column - np.median(column))) for column in columns])
    )
    return rows if len(rows) <= max(_MAX_OUTLIERS, _SIGNIFICANCE * columns.shape[1]) else rows[:0]


def _is_cluster(columns: Floats, group: Ints) -> bool:
    """Return whether the rows `group` are closer in one feature, or in two, than random rows would be.

    In each of d features, k random rows span an interval with a fraction f of all rows with a probability of
    about k*f^(k-1). The test is Bonferroni-corrected for the choice of the features.
    """
    values, size = columns[:, group], len(group)
    is_inside: Array = (columns >= values.min(axis=1, keepdims=True)) & (
        columns <= values.max(axis=1, keepdims=True)
    )
    narrowest = np.argsort(is_inside.sum(axis=1), kind="stable")[:2]
    for dimension in range(1, len(narrowest) + 1):
        fraction = is_inside[narrowest[:dimension]].all(axis=0).mean()
        if comb(len(columns), dimension) * size**dimension * fraction ** (size - 1) < _SIGNIFICANCE / 2:
            return True
    return False


def _find_extreme_indices(distances: Floats) -> Ints:
    """Return the indices of the few `distances` that exceed `_MIN_GAP_RATIO` times every other."""
    max_count = min(_MAX_OUTLIERS, len(distances) // _ROWS_PER_OUTLIER)
    order = np.argpartition(-distances, np.arange(max_count + 1))[: max_count + 1]
    largest = distances[order]
    gaps = np.flatnonzero(largest[:-1] > _MIN_GAP_RATIO * largest[1:])
    return order[: gaps.max(initial=-1) + 1]


def exclude_rows(split: Split, outliers: tuple[int, ...]) -> Split:
    if not outliers:
        return split
    train, validation = (rows[~np.isin(rows, outliers)] for rows in (split.train, split.validation))
    return replace(split, train=train, validation=validation)


def remove_predicted_outliers(
    outliers: tuple[int, ...], graph: Graph, training_data: TrainingData
) -> tuple[int, ...]:
    """Return `outliers` without those that `graph` predicts at least half way from the median target."""
    if not outliers:
        return ()
    panel = training_data.build_panel(np.array(outliers))
    errors = abs(graph.evaluate(panel.columns, panel.periods) - panel.targets)
    is_predicted = 2 * errors < abs(panel.targets - np.median(training_data.panel.targets))
    return tuple(np.array(outliers)[~is_predicted].tolist())
