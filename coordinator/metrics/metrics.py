"""Prediction metrics: order, IC, MSE, MAE and ARC fitness."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from skerry.coordinator.data.dataset import Dataset
from skerry.coordinator.data.dataset_factors import get_periods
from skerry.engine.arrays import Floats, Ints
from skerry.engine.objectives.arc.objective import arc_fitness
from skerry.engine.objectives.base import DEFAULT_ORDER_WEIGHT
from skerry.engine.panel.period_statistics import correlate_ranks
from skerry.engine.panel.periods import Periods

CHUNK_ROW_COUNT = 1 << 16


def is_panel(dataset: Dataset) -> bool:
    """Return whether `dataset` has periods with several rows to rank."""
    return dataset.periods is not None and not dataset.is_series


def average_known(values: Floats) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def iterate_period_chunks(periods: Periods) -> Iterator[tuple[slice, Periods]]:
    """Yield chunks of complete periods with about `CHUNK_ROW_COUNT` rows, as row slice and periods."""
    bounds = periods.bounds
    chunk_starts = np.unique(np.searchsorted(bounds, np.r_[0 : bounds[-1] : CHUNK_ROW_COUNT, bounds[-1]]))
    for first, last in pairwise(chunk_starts.tolist()):
        yield slice(bounds[first], bounds[last]), Periods(bounds[first : last + 1] - bounds[first])


def rank_within_periods(values: Floats, periods: Periods) -> Floats:
    """Return the average rank, from 1, of each of `values` in its period."""
    ranks = np.empty(len(values))
    for rows, chunk_periods in iterate_period_chunks(periods):
        labels = np.repeat(np.arange(len(chunk_periods)), chunk_periods.sizes)
        ranks[rows] = pd.Series(values[rows]).groupby(labels).rank()
    return ranks


def compute_rank_correlations(predictions: Floats, targets: Floats, periods: Periods) -> Floats:
    """Return each period's IC (Spearman): 0 for constant `predictions`, NaN for constant `targets`."""
    prediction_ranks, target_ranks = (
        rank_within_periods(values, periods) for values in (predictions, targets)
    )
    return correlate_ranks(prediction_ranks, target_ranks, periods.bounds)


def compute_metrics(
    dataset: Dataset, predictions: Floats, rows: Ints, order_weight: float = DEFAULT_ORDER_WEIGHT
) -> dict[str, float] | None:
    """Return the metrics on `rows`, or None without rows. `predictions` covers every row of `dataset`."""
    if not len(rows):
        return None
    predictions, targets, periods = predictions[rows], dataset.targets[rows], get_periods(dataset, rows)
    labels = periods.repeat_per_row(np.arange(len(periods))) if len(periods) > 1 else None
    correlations = compute_rank_correlations(predictions, targets, periods)
    with np.errstate(over="ignore", invalid="ignore"):
        fitness = arc_fitness(predictions, targets, labels, order_weight)
        return {
            "order": float(fitness.order.mean()),
            "ic": 0.0 if np.isnan(correlations).all() else float(np.nanmean(correlations)),
            "mse": float(np.mean((predictions - targets) ** 2)),
            "mae": float(np.mean(abs(predictions - targets))),
            "fitness": float(fitness.geometric_mean),
            "rows": len(rows),
            "periods": len(periods),
        }
