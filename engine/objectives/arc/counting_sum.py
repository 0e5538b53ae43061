"""The rank-weighted sum of a few targets, without a sort.

A row's rank is the number of smaller predictions. Tied rows have the same rank, and get their mean weight.
"""

from typing import Any

import numpy as np

from skerry.engine.arrays import Array, Floats
from skerry.engine.jit.decorators import jit_inline
from skerry.engine.jit.simd import LANE_COUNT, broadcast_scalar, load_vector, select_lanes, store_vector

MAX_COUNTING_ROWS = 64
"""The maximum row count, since the time is quadratic."""


def allocate_rank_counts() -> Array:
    """Allocate the buffer for each row's rank and for each rank's row count."""
    return np.empty((2, MAX_COUNTING_ROWS), np.uint64)


@jit_inline
def weight_tied_rows(target_sum: float, cumulative_weights: Floats, start: Any, end: Any) -> Any:
    """Return `target_sum` times the mean weight of the ranks from `start` to `end`."""
    return target_sum * (cumulative_weights[end] - cumulative_weights[start]) / np.int64(end - start)


@jit_inline
def compute_counted_sum(
    predictions: Floats, targets: Floats, cumulative_weights: Floats, rank_counts: Array
) -> float:
    """Return the rank-weighted sum of `targets`. Reads up to 7 floats past the end of `predictions`."""
    row_count, ranks, counts, result = len(predictions), rank_counts[0], rank_counts[1], 0.0
    for first in range(0, row_count, LANE_COUNT):
        lane_predictions, smaller_counts = load_vector(predictions, first), broadcast_scalar(np.uint64(0))
        for prediction in predictions:
            smaller_counts = select_lanes(prediction < lane_predictions, smaller_counts + 1, smaller_counts)
        store_vector(ranks, first, smaller_counts)
        store_vector(counts, first, broadcast_scalar(np.uint64(0)))
    for row in range(row_count):
        counts[ranks[row]] += np.uint64(1)
    for row in range(row_count):
        start, count = ranks[row], counts[ranks[row]]
        result += weight_tied_rows(targets[row], cumulative_weights, start, start + count)
    return result
