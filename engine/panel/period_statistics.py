"""Correlations and quantile portfolios within periods. A row with a NaN is skipped, so grids qualify too."""

import numpy as np

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.jit.decorators import jit_kernel, jit_reduction

QUANTILE_COUNT = 5


@jit_reduction
def _sum_products(a: Floats, b: Floats) -> tuple[float, float, float, float, float, float]:
    """Return the count of complete pairs, and their sums of a, b, ab, aa and bb."""
    count = sum_a = sum_b = sum_ab = sum_aa = sum_bb = 0.0
    for row in range(len(a)):
        is_complete = (a[row] == a[row]) & (b[row] == b[row])
        u, v = a[row] if is_complete else 0.0, b[row] if is_complete else 0.0
        count, sum_a, sum_b = count + is_complete, sum_a + u, sum_b + v
        sum_ab, sum_aa, sum_bb = sum_ab + u * v, sum_aa + u * u, sum_bb + v * v
    return count, sum_a, sum_b, sum_ab, sum_aa, sum_bb


@jit_kernel
def _correlate_periods(a: Floats, b: Floats, bounds: Ints, out: Floats) -> None:
    for period in range(len(out)):
        start, stop = bounds[period], bounds[period + 1]
        count, sum_a, sum_b, sum_ab, sum_aa, sum_bb = _sum_products(a[start:stop], b[start:stop])
        variance_a, variance_b = sum_aa - sum_a * (sum_a / count), sum_bb - sum_b * (sum_b / count)
        correlation = (sum_ab - sum_a * (sum_b / count)) / np.sqrt(variance_a * variance_b)
        # The variance of ranks that are not all equal is far above the rounding error of their squares.
        is_constant_a, is_constant_b = not variance_a > 1e-11 * sum_aa, not variance_b > 1e-11 * sum_bb
        out[period] = np.nan if is_constant_b else 0.0 if is_constant_a else correlation


def correlate_ranks(prediction_ranks: Floats, target_ranks: Floats, bounds: Ints) -> Floats:
    """Return the correlation in each period of `bounds`: 0 for equal predictions, NaN for equal targets."""
    correlations = np.empty(len(bounds) - 1)
    _correlate_periods(
        as_readonly(prediction_ranks), as_readonly(target_ranks), as_readonly(bounds, np.int64), correlations
    )
    return correlations


@jit_kernel
def _fill_portfolios(
    ranks: Floats, targets: Floats, bounds: Ints, tie_counts: Ints, means: Floats, positions: Floats
) -> None:
    for period in range(len(means)):
        start, stop, count = bounds[period], bounds[period + 1], 0
        tie_counts[: 2 * (stop - start) + 1] = 0
        for row in range(start, stop):
            if ranks[row] == ranks[row]:
                tie_counts[int(2 * ranks[row])] += 1
                count += 1
        means[period] = 0.0 if count else np.nan
        for row in range(start, stop):
            positions[row] = 0.0
            if ranks[row] != ranks[row]:
                continue
            # The row and its ties span `low` to `high`, and quantile q spans q to q + 1.
            tie_count = tie_counts[int(2 * ranks[row])]
            low = (ranks[row] - (tie_count + 1) / 2) * QUANTILE_COUNT / count
            high = (ranks[row] + (tie_count - 1) / 2) * QUANTILE_COUNT / count
            for quantile in range(int(low), min(int(high) + 1, QUANTILE_COUNT)):
                weight = (min(high, quantile + 1) - max(low, quantile)) / tie_count
                means[period, quantile] += weight * targets[row]
                positions[row] += weight * ((quantile == QUANTILE_COUNT - 1) - (quantile == 0))


def compute_quantile_portfolios(ranks: Floats, targets: Floats, bounds: Ints) -> tuple[Floats, Floats]:
    """Return the mean target (periods, quantiles), and each row's weight in the top less the bottom quantile.

    `ranks` are average ranks from 1 within each period. Quantiles share ties and boundary rows.
    """
    means, positions = np.empty((len(bounds) - 1, QUANTILE_COUNT)), np.empty(len(ranks))
    tie_counts = np.empty(2 * np.diff(bounds).max() + 1, np.int64)
    _fill_portfolios(
        as_readonly(ranks), as_readonly(targets), as_readonly(bounds, np.int64), tie_counts, means, positions
    )
    return means, positions
