"""NumPy-only functions on (periods, entities) grids, whose source is copied into exported modules."""

from collections.abc import Callable

import numpy as np


def locate_rows(
    periods: tuple[np.ndarray, str], entities: np.ndarray | None, lookback: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's period and entity index. Without `entities`, rows are numbered within their period.

    `periods` is the result of `parse_labels`.
    """
    if lookback and periods[1] == "text":
        raise ValueError("the periods must be numbers, datetimes or text like 2024-01-31")
    labels, period_indices = np.unique(periods[0], return_inverse=True)
    if len(labels) <= lookback:
        raise ValueError(
            f"the model needs {lookback + 1} periods of history, but the table has {len(labels)}"
        )
    if entities is None:
        entity_indices = np.zeros(len(period_indices), np.int64)
        for period in range(len(labels)):
            entity_indices[period_indices == period] = np.arange(np.count_nonzero(period_indices == period))
        if lookback and entity_indices.any():
            raise ValueError("the model reads earlier periods, and needs each row's entity")
    else:
        entity_indices = np.unique(np.asarray(entities), return_inverse=True)[1]
    if len(np.unique(period_indices * len(entity_indices) + entity_indices)) < len(entity_indices):
        raise ValueError("an entity has more than one row in a period")
    return period_indices, entity_indices


def build_grid(values: np.ndarray, cells: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Return `values` (rows) as a grid, with NaN in the cells that have no row."""
    grid = np.full((cells[0].max() + 1, cells[1].max() + 1), np.nan)
    grid[cells] = mask_infinities(np.asarray(values, np.float64))
    return grid


def encode_groups(labels: np.ndarray) -> np.ndarray:
    """Return a number for each distinct label, and NaN for missing labels."""
    texts = np.array([str(label) for label in labels])
    codes = np.unique(texts, return_inverse=True)[1]
    return np.where(np.isin(texts, ("", "None", "nan", "<NA>")), np.nan, codes)


def mask_infinities(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), x, np.nan)


def shift_periods(x: np.ndarray, lag: int) -> np.ndarray:
    shifted = np.full(x.shape, np.nan)
    shifted[lag:] = x[: max(len(x) - lag, 0)]
    return shifted


def apply_rolling(
    statistic: Callable[..., np.ndarray], window: int, min_window: int, *grids: np.ndarray
) -> np.ndarray:
    """Return `statistic` of each window (window, entities) that is finite in all `grids`."""
    result, is_finite = np.full(grids[0].shape, np.nan), np.isfinite(grids).all(axis=0)
    for stop in range(window, len(result) + 1) if window >= min_window else ():
        if (is_complete := is_finite[stop - window : stop].all(axis=0)).any():
            result[stop - 1, is_complete] = statistic(
                *(grid[stop - window : stop, is_complete] for grid in grids)
            )
    return mask_infinities(result)


def apply_by_group(transform: Callable[..., np.ndarray], x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return `transform` of the finite values of each period and group."""
    result, groups = np.full(x.shape, np.nan), np.where(np.isfinite(x), groups, np.nan)
    for period, labels in enumerate(groups):
        for label in np.unique(labels[np.isfinite(labels)]):
            result[period, labels == label] = transform(x[period, labels == label])
    return mask_infinities(result)


def compute_mean(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean along the first axis, which is exact for constant values."""
    return np.asarray(np.where((x == x[0]).all(axis=0), x[0], weights @ x / weights.sum()))


def subtract_mean(x: np.ndarray) -> np.ndarray:
    shifted: np.ndarray = x - x[0]
    return np.asarray(shifted - shifted.mean(axis=0))


def compute_covariance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray((subtract_mean(x) * subtract_mean(y)).sum(axis=0) / (len(x) - 1))


def standardize_values(x: np.ndarray) -> np.ndarray:
    return np.asarray(subtract_mean(x) / np.sqrt(compute_covariance(x, x)))


def compute_correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    correlation = compute_covariance(x, y) / np.sqrt(compute_covariance(x, x) * compute_covariance(y, y))
    return np.asarray(np.where(np.abs(correlation) > 1 - 1e-14, np.sign(correlation), correlation))


def compute_slope(x: np.ndarray) -> np.ndarray:
    times = np.arange(len(x))[:, None]
    return np.asarray(compute_covariance(x, times) / compute_covariance(times, times))


def compute_ranks(x: np.ndarray) -> np.ndarray:
    """Return average ranks divided by the number of values."""
    _, distinct_indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[distinct_indices] / len(x))
