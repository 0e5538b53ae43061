"""The rank-weighted sum of targets, for eight short periods at once.

Each period has a SIMD lane, padded to the longest period. A row's sort key is its prediction truncated to 32
bits, with the row index in the lowest bits. Distinct predictions can therefore collide, which matters only
where the weight changes.
"""

from typing import NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, Ints, allocate_aligned
from skerry.engine.jit.decorators import jit_inline
from skerry.engine.jit.loops import prefetch_address
from skerry.engine.jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    gather_vector,
    load_vector,
    select_lanes,
    store_vector,
    to_float32_bits,
)
from skerry.engine.objectives.arc.sorting_network import order_pair, sort_lanes
from skerry.engine.panel.periods import Periods

_MAX_PERIOD_ROWS = 900  # Longer periods have too many key collisions.
_LANE_CAPACITY = 1024
_MIN_BATCH_PERIODS = 4
_MAX_KEY = 2**31 - 1


class PeriodBatch(NamedTuple):
    """Four flattened matrices (rows, lanes), then five vectors (lanes).

    After a period's end, `targets` is NaN and `weights` is 0. `weight_changes` is 1 where a weight differs
    from the previous one, and `collisions` is 1 for a lane with equal keys across such a change.
    """

    targets: Floats
    weights: Floats
    weight_changes: Array
    keys: Array
    starts: Array
    sizes: Array
    collisions: Array
    sums: Floats
    errors: Floats


def allocate_period_batch() -> PeriodBatch:
    targets, weights, integers = allocate_aligned(3, LANE_COUNT * _LANE_CAPACITY)
    (weight_changes, keys), (sums, errors) = integers.view(np.int32).reshape(2, -1), np.empty((2, LANE_COUNT))
    starts, sizes, collisions = np.empty((3, LANE_COUNT), np.int32)
    return PeriodBatch(targets, weights, weight_changes, keys, starts, sizes, collisions, sums, errors)


def batch_short_periods(periods: Periods) -> Ints:
    """Return the indices (batches, lanes) of the short `periods`, with each batch's longest period last.

    Periods are batched in order within each power of two of length. The longest one also fills empty lanes,
    and replaces a period whose padded lane would extend past the last row.
    """
    sizes, bounds = periods.sizes, periods.bounds
    short_periods = np.flatnonzero(sizes <= _MAX_PERIOD_ROWS)
    short_periods = short_periods[np.argsort(np.frexp(sizes[short_periods])[1], kind="stable")]
    batch_count = (len(short_periods) + LANE_COUNT - _MIN_BATCH_PERIODS) // LANE_COUNT
    period_indices = short_periods.take(np.arange(batch_count * LANE_COUNT), mode="clip").reshape(
        batch_count, LANE_COUNT
    )
    period_indices = np.take_along_axis(period_indices, sizes[period_indices].argsort(kind="stable"), axis=1)
    longest = period_indices[:, -1:]
    return np.where(bounds[period_indices] + sizes[longest] > bounds[-1], longest, period_indices)


@jit_inline
def load_batch(
    period_indices: Ints, bounds: Ints, targets: Floats, weights: Floats, batch: PeriodBatch
) -> None:
    """Transpose the `targets` and `weights` of the periods at `period_indices` into `batch`."""
    for lane, period in enumerate(period_indices):
        batch.starts[lane], batch.sizes[lane] = bounds[period], bounds[period + 1] - bounds[period]
    row_count, previous_weight = batch.sizes[LANE_COUNT - 1], gather_vector(weights, batch.starts, 0)
    for row in range(row_count):
        is_in_period = row < load_vector(batch.sizes, 0)
        weight = select_lanes(is_in_period, gather_vector(weights[row:], batch.starts, 0), 0)
        store_vector(
            batch.targets,
            LANE_COUNT * row,
            select_lanes(is_in_period, gather_vector(targets[row:], batch.starts, 0), np.nan),
        )
        store_vector(batch.weights, LANE_COUNT * row, weight)
        store_vector(
            batch.weight_changes,
            LANE_COUNT * row,
            select_lanes(weight == previous_weight, broadcast_scalar(np.int32(0)), 1),
        )
        previous_weight = weight
    for row in range(row_count, min(2 * row_count + 2, _LANE_CAPACITY)):
        store_vector(batch.keys, LANE_COUNT * row, broadcast_scalar(np.int32(_MAX_KEY)))


@jit_inline
def _make_keys(
    predictions: Floats, row_count: int, row_mask: int, next_address: int, batch: PeriodBatch
) -> None:
    """Fill `batch.keys` and `batch.errors`. Keys are relative to a median of three, for precision."""
    starts, sizes, error_sum = batch.starts, load_vector(batch.sizes, 0), broadcast_scalar(0.0)
    low, high = order_pair(
        gather_vector(predictions, starts, 0), gather_vector(predictions[row_count >> 1 :], starts, 0)
    )
    median = order_pair(order_pair(low, gather_vector(predictions[row_count >> 2 :], starts, 0))[1], high)[0]
    for row in range(row_count):
        prefetch_address(next_address + 8 * LANE_COUNT * row)
        prediction = gather_vector(predictions[row:], starts, 0)
        target = load_vector(batch.targets, LANE_COUNT * row)
        residual = select_lanes(target == target, prediction - target, 0)
        error_sum, bits = error_sum + residual * residual, to_float32_bits(prediction - median)
        magnitude = bits & (_MAX_KEY - row_mask)
        key = select_lanes(bits < 0, 0 - magnitude, magnitude) | row
        store_vector(batch.keys, LANE_COUNT * row, select_lanes(row < sizes, key, _MAX_KEY - row_mask))
    store_vector(batch.errors, 0, error_sum)


@jit_inline
def _convert_keys_to_rows(row_count: int, row_mask: int, batch: PeriodBatch) -> bool:
    """Replace each sorted key by its row index in the panel. Return whether any lane has `collisions`."""
    starts = load_vector(batch.starts, 0)
    collisions = previous_key = broadcast_scalar(np.int32(0))
    for offset in range(0, LANE_COUNT * row_count, LANE_COUNT):
        key = load_vector(batch.keys, offset)
        store_vector(batch.keys, offset, starts + (key & row_mask))
        collisions = collisions | select_lanes(
            (key & ~row_mask) == previous_key, load_vector(batch.weight_changes, offset), 0
        )
        previous_key = key & ~row_mask
    store_vector(batch.collisions, 0, collisions)
    return bool(batch.collisions.any())


@jit_inline
def _sum_without_ties(targets: Floats, row_count: int, batch: PeriodBatch) -> None:
    result = broadcast_scalar(0.0)
    for offset in range(0, LANE_COUNT * row_count, LANE_COUNT):
        result = result + load_vector(batch.weights, offset) * gather_vector(targets, batch.keys, offset)
    store_vector(batch.sums, 0, result)


@jit_inline
def _sum_with_ties(predictions: Floats, targets: Floats, row_count: int, batch: PeriodBatch) -> None:
    """Give tied rows their mean weight. The sum is NaN for a lane that a collision has misordered."""
    result = target_sum = weight_sum = misorder_flag = broadcast_scalar(0.0)
    tie_count, previous = broadcast_scalar(1.0), broadcast_scalar(np.nan)
    for offset in range(0, LANE_COUNT * row_count, LANE_COUNT):
        padding = 0 * load_vector(batch.targets, offset)  # NaN after the period's end, and otherwise 0.
        prediction = gather_vector(predictions, batch.keys, offset) + padding
        is_tied = prediction == previous
        misorder_flag = select_lanes(prediction < previous, np.nan, misorder_flag)
        previous = prediction
        result = result + select_lanes(is_tied, 0, target_sum * weight_sum / tie_count)
        target_sum = select_lanes(is_tied, target_sum, 0) + gather_vector(targets, batch.keys, offset)
        weight_sum = select_lanes(is_tied, weight_sum, 0) + load_vector(batch.weights, offset)
        tie_count = select_lanes(is_tied, tie_count, 0) + 1
    store_vector(
        batch.sums,
        0,
        result
        + target_sum * weight_sum / tie_count
        + select_lanes(load_vector(batch.collisions, 0) == 0, 0, misorder_flag),
    )


@jit_inline
def compute_batch_sums(predictions: Floats, targets: Floats, next_address: int, batch: PeriodBatch) -> None:
    """Fill `batch.errors` and `batch.sums`. A sum is NaN where the keys were too coarse.

    `next_address` is the address of the next call's predictions, which are prefetched.
    """
    row_count, row_mask = int(batch.sizes[LANE_COUNT - 1]), 0
    while row_mask < row_count - 1:
        row_mask = 2 * row_mask + 1
    _make_keys(predictions, row_count, row_mask, next_address, batch)
    sort_lanes(batch.keys, row_count)
    if _convert_keys_to_rows(row_count, row_mask, batch):
        _sum_with_ties(predictions, targets, row_count, batch)
    else:
        _sum_without_ties(targets, row_count, batch)
