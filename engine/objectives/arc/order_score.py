"""ARC's order: how well predictions rank the rows of each period.

With the targets sorted by prediction, the order is 1/2 plus a weighted sum of them, whose weights depend
only on the period. `batched_sum` computes that sum for short periods, and `bucket_sum` for the others.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skerry.engine.arrays import Floats, Ints, as_readonly
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.jit.vector_ops import compute_squared_distance
from skerry.engine.objectives.arc.batched_sum import (
    PeriodBatch,
    allocate_period_batch,
    batch_short_periods,
    compute_batch_sums,
    load_batch,
)
from skerry.engine.objectives.arc.bucket_sum import (
    QUANTILE_COUNT,
    BucketWorkspace,
    allocate_bucket_workspace,
    compute_bucketed_sum,
    get_quantile_boundary,
)
from skerry.engine.panel.periods import Periods

_TAIL_WEIGHT = 1 / (2 * QUANTILE_COUNT)  # The order is the mean over the top and the bottom tails.
_ROUNDING_SCALE = 1e13


def _sort_within_periods(targets: Floats, periods: Periods) -> Floats:
    """Return `targets` sorted within each period. Periods of equal length are sorted in one call."""
    sorted_targets, by_size = targets.copy(), np.argsort(periods.sizes, kind="stable")
    sizes, first_indices = np.unique(periods.sizes[by_size], return_index=True)
    for size, starts in zip(sizes, np.split(periods.bounds[by_size], first_indices[1:]), strict=True):
        windows = sliding_window_view(sorted_targets, size, writeable=True)
        windows[starts] = np.sort(windows[starts])
    return sorted_targets


@jit_kernel
def _compute_rank_weights(
    sorted_targets: Floats, bounds: Ints, weights: Floats, cumulative_weights: Floats
) -> None:
    """Fill each rank's weight, and the sum of the lower ranks' weights. Both must be zero on entry."""
    for period in range(len(bounds) - 1):
        period_targets = sorted_targets[bounds[period] : bounds[period + 1]]
        period_weights = weights[bounds[period] :]
        row_count, tail_size, gap, weight, weight_sum = len(period_targets), 0, 0.0, 0.0, 0.0
        is_constant = not period_targets[0] < period_targets[row_count - 1]
        for quantile in range(1, 0 if is_constant else QUANTILE_COUNT + 1):
            while tail_size < get_quantile_boundary(quantile, row_count):
                gap += period_targets[row_count - 1 - tail_size] - period_targets[tail_size]
                tail_size += 1
            period_weights[tail_size - 1] += _TAIL_WEIGHT / gap
        for rank in range(row_count // 2 - 1, -1, -1):  # A tail includes every rank up to its last.
            weight += period_weights[rank]
            period_weights[rank], period_weights[row_count - 1 - rank] = -weight, weight
        for rank in range(row_count - 1):
            cumulative_weights[bounds[period] + rank + 1] = weight_sum = weight_sum + period_weights[rank]


@jit_kernel
def _score_batched_periods(
    predictions: Floats, bounds: Ints, targets: Floats, centered_targets: Floats, weights: Floats,
    batches: Ints, batch: PeriodBatch, orders: Floats, errors: Floats,
) -> None:  # fmt: skip
    """Write rank-weighted sums to `orders` and sums of squared errors to `errors`, for `batches`."""
    for period_indices in batches:
        load_batch(period_indices, bounds, targets, weights, batch)
        first_row = bounds[min(period_indices)]
        for candidate in range(len(predictions)):
            next_address = int(predictions[min(candidate + 1, len(predictions) - 1)][first_row:].ctypes.data)
            compute_batch_sums(predictions[candidate], centered_targets, next_address, batch)
            for lane, period in enumerate(period_indices):
                orders[candidate, period], errors[candidate, period] = batch.sums[lane], batch.errors[lane]


@jit_kernel
def _score_remaining_periods(
    predictions: Floats, bounds: Ints, targets: Floats, centered_targets: Floats, weights: Floats,
    cumulative_weights: Floats, workspace: BucketWorkspace, orders: Floats, errors: Floats,
) -> None:  # fmt: skip
    """Compute each sum that is still NaN, then convert all to orders. Non-finite predictions get 0.5."""
    for candidate in range(len(predictions)):
        candidate_orders = orders[candidate]
        for period in range(len(candidate_orders)):
            if np.isnan(candidate_orders[period]):
                start = bounds[period]
                period_predictions = predictions[candidate][start : bounds[period + 1]]
                errors[candidate, period] = error = compute_squared_distance(
                    period_predictions, targets[start:]
                )
                is_finite = (
                    error < np.inf or compute_squared_distance(period_predictions, period_predictions) == 0
                )
                arguments = centered_targets[start:], weights[start:], cumulative_weights[start:]
                candidate_orders[period] = (
                    compute_bucketed_sum(period_predictions, *arguments, workspace) if is_finite else 0.0
                )
        # Rounding makes a perfect, a constant and a reversed ranking exactly 1, 0.5 and 0.
        for period in range(len(candidate_orders)):
            order = np.rint((0.5 + candidate_orders[period]) * _ROUNDING_SCALE) / _ROUNDING_SCALE
            candidate_orders[period] = min(max(order, 0.0), 1.0)


class OrderScorer:
    """Computes ARC's order. The rank weights depend only on `targets`, and are computed once."""

    def __init__(self, targets: Floats, periods: Periods) -> None:
        bounds, centered_targets = as_readonly(periods.bounds, np.int64), periods.subtract_means(targets)
        weights, cumulative_weights = np.zeros((2, len(targets) + 1))
        _compute_rank_weights(
            _sort_within_periods(centered_targets, periods), bounds, weights, cumulative_weights
        )
        self._target_arrays = bounds, as_readonly(targets), centered_targets, weights
        self._batch_arguments = batch_short_periods(periods), allocate_period_batch()
        self._bucket_arguments = cumulative_weights, allocate_bucket_workspace(int(periods.sizes.max()))
        self._sizes = periods.sizes.astype(float)

    def compute_order_and_mse(self, predictions: Floats) -> tuple[Floats, Floats]:
        """Return the order and the MSE (candidates, periods) of `predictions` (candidates, padded rows)."""
        predictions = as_readonly(predictions)
        orders, errors = np.full((2, len(predictions), len(self._sizes)), np.nan)
        _score_batched_periods(predictions, *self._target_arrays, *self._batch_arguments, orders, errors)
        _score_remaining_periods(predictions, *self._target_arrays, *self._bucket_arguments, orders, errors)
        errors /= self._sizes
        return orders, errors
