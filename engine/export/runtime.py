"""Functions whose source is copied into exported modules. They use NumPy alone."""

import numpy as np


def read_column(columns: dict[str, np.ndarray], name: str, imputation_value: float) -> np.ndarray:
    """Return the column `name` as floats, with `imputation_value` for each missing or infinite value."""
    if name not in columns:
        raise ValueError(f"the model needs the column {name!r}")
    if (masked := np.ma.asarray(columns[name])).dtype.kind in "cmM":
        raise ValueError(f"the column {name!r} must hold real numbers, not {masked.dtype}")
    values: np.ndarray = np.ma.filled(masked.astype(np.float64, copy=False), np.nan)
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, imputation_value)


def check_periods(periods: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return `periods` as an array of `row_count` labels."""
    if periods is None or np.shape(periods) != (row_count,) or np.ma.is_masked(periods):
        raise ValueError("this model was fitted with periods, and needs one for each row")
    return np.asarray(periods)


def split_by_period(periods: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each period."""
    order = np.argsort(periods, kind="stable")
    ordered = periods[order]
    return np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1) if len(order) else []


def replace_nonfinite(values: np.ndarray, replacement: float) -> np.ndarray:
    return np.where(np.isfinite(values), values, replacement)


def compute_z_scores(values: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Return each value's z-score within its group of rows, or 0 if the group is constant."""
    z_scores = np.zeros(len(values))
    for rows in groups:
        shifted = values[rows] - values[rows[0]]
        if max_magnitude := np.abs(shifted).max():
            shifted /= max_magnitude
            z_scores[rows] = (shifted - shifted.mean()) / shifted.std()
    return z_scores


def compute_percentile_bins(values: np.ndarray, groups: list[np.ndarray], bin_count: int) -> np.ndarray:
    """Return the bin of each value's percentile within its group of rows. Ties share their mean rank."""
    bins = np.zeros(len(values), np.int64)
    for rows in groups:
        _, distinct_indices, counts = np.unique(values[rows], return_inverse=True, return_counts=True)
        bins[rows] = ((2 * np.cumsum(counts) - counts) * bin_count // (2 * len(rows)))[distinct_indices]
    return bins


def evaluate_cubic(terms: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """Return the cubic in `terms` with `weights` for 1, a, b, ..., a*a, a*b, ..., a*a*a, a*a*b, ..."""
    factors = [np.ones(len(terms[0])), *terms]
    total, remaining_weights = np.zeros(len(terms[0])), iter(weights)
    for first in range(len(factors)):
        for second in range(first, len(factors)):
            inner = sum(next(remaining_weights) * third for third in factors[second:])
            total += factors[first] * factors[second] * inner
    return total


def sum_kernels(terms: list[np.ndarray], vectors: list[list[float]], weights: list[float]) -> np.ndarray:
    """Return the weighted sum of the kernel (1 + u.v/M)^3 over the support `vectors`."""
    points, directions = np.column_stack(terms), np.reshape(vectors, (-1, len(terms))).T / len(terms)
    total, coefficients = np.empty(len(points)), np.array(weights)
    for start in range(0, len(points), 256):
        linear = 1 + points[start : start + 256] @ directions
        total[start : start + 256] = (linear * linear * linear) @ coefficients
    return total
