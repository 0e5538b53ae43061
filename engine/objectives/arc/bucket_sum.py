"""The rank-weighted sum of a long period's targets, without a full sort.

ARC's weights change at no more than 20 quantile boundaries. Rows are bucketed by prediction, and a bucket's
targets are summed. Only a bucket that spans a boundary and holds distinct predictions is expanded.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skerry.engine.arrays import Array, Floats, allocate_aligned
from skerry.engine.jit.decorators import jit_function, jit_inline
from skerry.engine.jit.loops import prefetch_address, select_branchless, vectorize_rows, vectorize_width4
from skerry.engine.jit.simd import LANE_COUNT
from skerry.engine.jit.vector_math import from_bits, to_bits
from skerry.engine.jit.vector_ops import copy_values, sum_values
from skerry.engine.objectives.arc.counting_sum import (
    MAX_COUNTING_ROWS,
    allocate_rank_counts,
    compute_counted_sum,
    weight_tied_rows,
)

QUANTILE_COUNT = 10
_ROWS_PER_STEP, _MAX_STEPS = 4, 384  # There is a bucket for each step above and below the median.
_SPREAD_SAMPLE_SIZE = 12
_SPREAD_MULTIPLIER = 3
_UNSIGNED_ONE = np.uint64(1)  # An unsigned index needs no wraparound check.

# A bucket is one vector of two sums and two maxima. The row count starts at 2^52, so it is in the low bits.
_TARGET_SUM, _ROW_COUNT, _MAXIMUM, _NEGATED_MINIMUM = range(4)


class BucketWorkspace(NamedTuple):
    """The buffers of `compute_bucketed_sum`.

    `last_rows` (buckets) and `previous_rows` (rows) link the rows of each bucket. `expanded` has the
    predictions and the targets of expanded buckets, at their ranks. `pending` is a stack of the rank ranges
    too large for counting; each is copied to `current` and bucketed again.
    """

    buckets: Floats
    last_rows: Array
    bucket_indices: Array
    previous_rows: Array
    expanded: Floats
    current: Floats
    pending: Array
    rank_counts: Array


def allocate_bucket_workspace(row_count: int) -> BucketWorkspace:
    bucket_count, (bucket_indices, previous_rows) = 2 * _MAX_STEPS + 4, np.empty((2, row_count), np.uint32)
    buckets = allocate_aligned(1, 4 * bucket_count).reshape(bucket_count, 4)
    last_rows = np.empty(bucket_count, np.uint32)
    expanded, current = np.empty((2, 2, row_count + LANE_COUNT))
    pending = np.empty((2 * QUANTILE_COUNT, 2), np.uint64)
    return BucketWorkspace(
        buckets, last_rows, bucket_indices, previous_rows, expanded, current, pending, allocate_rank_counts()
    )


@jit_inline
def get_quantile_boundary(boundary: int, row_count: int) -> int:
    """Return the rank at which the weight changes for the `boundary`-th time, from 1.

    Boundaries 1 to 10 end the bottom 5% to 50%, 11 to 20 start the top 50% to 5%, and 21 is `row_count`.
    """
    tail_size = min((min(boundary, 2 * QUANTILE_COUNT + 1 - boundary) * row_count + 19) // 20, row_count // 2)
    return tail_size if boundary <= QUANTILE_COUNT else row_count - tail_size


@jit_inline
def _estimate_median(predictions: Floats) -> float:
    """Return the median of three of the `predictions`."""
    sixth = np.uint64(len(predictions)) // np.uint64(6)
    a, b, c = predictions[sixth], predictions[np.uint64(3) * sixth], predictions[np.uint64(5) * sixth]
    return float(max(min(a, b), min(max(a, b), c)))


@jit_inline
def _estimate_spread(predictions: Floats, median: float, stride: int) -> Any:
    """Approximate the geometric mean of the non-zero distances from `median`. Return 0 if there is none."""
    log_sum = count = 0
    for row in range(0, len(predictions), stride):
        distance = abs(predictions[np.uint64(row)] - median)
        log_sum, count = log_sum + (to_bits(distance) >> 40), count + int(distance > 0)
    return min(max(from_bits(log_sum // count << 40), 1e-300), 1e300) if count else 0.0


@vectorize_rows
def _assign_bucket(
    row: int, predictions: Floats, median: float, scale: float, step_count: int, bucket_indices: Array
) -> None:
    """Bucket by a sigmoid, which suits heavy tails. `median` has its own bucket, so each pass progresses."""
    distance = predictions[row] - median
    step = step_count + 1.5 - step_count * scale / (abs(distance) + scale)
    bucket_indices[row] = np.int32(step_count + 1) + np.int32(
        math.copysign(step, distance) if distance else 0.0
    )


@vectorize_width4
def _clear_bucket(lane: int, bucket: Floats) -> None:
    bucket[lane] = select_branchless(
        lane == _TARGET_SUM, 0.0, select_branchless(lane == _ROW_COUNT, 2.0**52, -np.inf)
    )


@vectorize_width4
def _add_to_bucket(lane: int, bucket: Floats, target: float, prediction: float) -> None:
    previous, increment = bucket[lane], select_branchless(lane == _TARGET_SUM, target, 1.0)
    extremum = select_branchless(lane == _MAXIMUM, prediction, -prediction)
    bucket[lane] = select_branchless(
        lane < _MAXIMUM, previous + increment, select_branchless(previous > extremum, previous, extremum)
    )


@jit_inline
def _get_row_count(bucket: Floats) -> Any:
    return np.uint32(to_bits(bucket[_ROW_COUNT]))


@jit_inline
def _fill_buckets(predictions: Floats, targets: Floats, workspace: BucketWorkspace) -> bool:
    """Distribute the rows over the buckets. Return False, and do nothing, if all `predictions` are equal."""
    row_count, median = len(predictions), _estimate_median(predictions)
    stride = row_count // _SPREAD_SAMPLE_SIZE + 1
    spread = _estimate_spread(predictions, median, stride) or _estimate_spread(predictions, median, 1)
    if not spread:
        return False
    step_count = min(row_count // _ROWS_PER_STEP, _MAX_STEPS)
    _assign_bucket(
        row_count, (predictions, median, _SPREAD_MULTIPLIER * spread, step_count, workspace.bucket_indices)
    )
    for bucket_index in range(2 * step_count + 3):
        _clear_bucket(4, (workspace.buckets[bucket_index],))
    for row in range(row_count):
        prefetch_address(np.int64(predictions.ctypes.data) + 8 * (row_count + row))  # The next period.
        bucket_index = workspace.bucket_indices[row]
        _add_to_bucket(4, (workspace.buckets[bucket_index], targets[row], predictions[row]))
        workspace.previous_rows[row] = workspace.last_rows[bucket_index]
        workspace.last_rows[bucket_index] = row
    return True


@jit_inline
def _sum_range(
    predictions: Floats,
    targets: Floats,
    start: Any,
    weights: Floats,
    cumulative_weights: Floats,
    workspace: BucketWorkspace,
    pending_count: int,
) -> tuple[float, int]:
    """Return the sum for the ranks from `start`, except newly pending ranges, and the new `pending_count`."""
    result, stop, bucket_index = 0.0, start + np.uint64(len(predictions)), np.uint64(0)
    if not _fill_buckets(predictions, targets, workspace):
        target_sum = sum_values(targets[: len(predictions)])
        return weight_tied_rows(target_sum, cumulative_weights, start, stop), pending_count
    expanded, expanded_targets = workspace.expanded[0], workspace.expanded[1]
    for boundary in range(1, 2 * QUANTILE_COUNT + 2):
        limit = min(np.uint64(get_quantile_boundary(boundary, len(weights))), stop)
        if start >= limit:
            continue
        weight, target_sum, bucket = weights[start], 0.0, workspace.buckets[bucket_index]
        while start + _get_row_count(bucket) < limit:
            start = start + _get_row_count(bucket)
            target_sum = target_sum + bucket[_TARGET_SUM]
            bucket_index = bucket_index + _UNSIGNED_ONE
            bucket = workspace.buckets[bucket_index]
        result = result + weight * target_sum
        end = start + _get_row_count(bucket)
        row = workspace.last_rows[bucket_index]
        if (end == limit) | (bucket[_MAXIMUM] == -bucket[_NEGATED_MINIMUM]):
            result += weight_tied_rows(bucket[_TARGET_SUM], cumulative_weights, start, end)
        else:
            for rank in range(start, end):
                expanded[rank] = predictions[row]
                expanded_targets[rank] = targets[row]
                row = workspace.previous_rows[row]
            if _get_row_count(bucket) <= MAX_COUNTING_ROWS:
                result += compute_counted_sum(
                    expanded[start:end],
                    expanded_targets[start:],
                    cumulative_weights[start:],
                    workspace.rank_counts,
                )
            else:
                workspace.pending[pending_count, 0] = start
                workspace.pending[pending_count, 1] = end
                pending_count = pending_count + 1
        start, bucket_index = end, bucket_index + _UNSIGNED_ONE
    return result, pending_count


@jit_function
def compute_bucketed_sum(
    predictions: Floats,
    targets: Floats,
    weights: Floats,
    cumulative_weights: Floats,
    workspace: BucketWorkspace,
) -> float:
    """Return the sum of `targets`, each times the weight of its rank in `predictions`, which are finite."""
    result = 0.0
    pending_count = 0
    start = np.uint64(0)
    range_predictions = predictions
    range_targets = targets
    while True:
        range_sum, pending_count = _sum_range(
            range_predictions,
            range_targets,
            start,
            weights[: len(predictions)],
            cumulative_weights,
            workspace,
            pending_count,
        )
        result, pending_count = result + range_sum, pending_count - 1
        if pending_count < 0:
            return result
        start, end = workspace.pending[pending_count, 0], workspace.pending[pending_count, 1]
        range_predictions = workspace.current[0][: end - start]
        range_targets = workspace.current[1][: end - start]
        copy_values(workspace.expanded[0][start:], workspace.current[0][: end - start])
        copy_values(workspace.expanded[1][start:], range_targets)
