"""Rolling ranks and quantiles. Each compares a whole window, branch-free, for eight entities at once."""

import numpy as np

from skerry.engine.arrays import Floats, allocate_aligned
from skerry.engine.jit.decorators import jit_inline, jit_kernel
from skerry.engine.jit.loops import prefetch_address
from skerry.engine.jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    fence_stores,
    load_vector,
    select_lanes,
    store_vector,
    to_float_lanes,
)
from skerry.engine.panel_operators.window_scan import Vector, store_cells


@jit_inline
def _copy_series(x: Floats, entity: int, window: int, series: Floats) -> None:
    """Copy one vector of entities to `series`, after `window` periods of padding, with +inf for NaN."""
    series[: window * LANE_COUNT] = np.inf
    for period in range(len(x)):
        values = load_vector(x, period * x.shape[1] + entity)
        store_vector(
            series, (window + period) * LANE_COUNT, select_lanes(values - values == 0, values, np.inf)
        )


@jit_inline
def _prefetch_next_series(x: Floats, period: int, entity: int) -> None:
    prefetch_address(np.int64(x.ctypes.data) + 8 * (period * x.shape[1] + entity + LANE_COUNT))


@jit_kernel
def _scan_ranks(x: Floats, window: int, series: Floats, out: Floats) -> None:
    for entity in range(0, x.shape[1], LANE_COUNT):
        _copy_series(x, entity, window, series)
        run_length = broadcast_scalar(0.0)
        for period in range(len(x)):
            _prefetch_next_series(x, period, entity)
            current = load_vector(series, (window + period) * LANE_COUNT)
            run_length = select_lanes(current < np.inf, run_length + 1, 0)
            lower_count = higher_count = broadcast_scalar(0)
            for older in range(period + 1, period + window):
                values = load_vector(series, older * LANE_COUNT)
                lower_count = select_lanes(values < current, lower_count + 1, lower_count)
                higher_count = select_lanes(current < values, higher_count + 1, higher_count)
            ranks = (to_float_lanes(lower_count - higher_count) + (window + 1)) / (2 * window)
            store_cells(out, period * x.shape[1] + entity, select_lanes(run_length < window, np.nan, ranks))
    fence_stores()


@jit_inline
def _replace_sorted(ascending: Floats, window: int, removed: Vector, inserted: Vector) -> None:
    """Replace one value in each lane of the sorted window. +inf must follow the window."""
    previous, current = broadcast_scalar(-np.inf), load_vector(ascending, 0)
    for index in range(window):
        following = load_vector(ascending, (index + 1) * LANE_COUNT)
        remaining = select_lanes(current < removed, current, following)
        at_least_previous = select_lanes(inserted < previous, previous, inserted)
        merged = select_lanes(remaining < at_least_previous, remaining, at_least_previous)
        store_vector(ascending, index * LANE_COUNT, merged)
        previous, current = remaining, following


@jit_kernel
def _scan_quantiles(
    x: Floats, window: int, quantile: float, series: Floats, ascending: Floats, out: Floats
) -> None:
    lower_index = int(quantile * (window - 1))
    upper_index, fraction = min(lower_index + 1, window - 1), quantile * (window - 1) - lower_index
    for entity in range(0, x.shape[1], LANE_COUNT):
        _copy_series(x, entity, window, series)
        ascending[:] = np.inf
        for period in range(len(x)):
            _prefetch_next_series(x, period, entity)
            inserted = load_vector(series, (window + period) * LANE_COUNT)
            _replace_sorted(ascending, window, load_vector(series, period * LANE_COUNT), inserted)
            lower = load_vector(ascending, lower_index * LANE_COUNT)
            result = lower + (load_vector(ascending, upper_index * LANE_COUNT) - lower) * fraction
            is_complete = load_vector(ascending, (window - 1) * LANE_COUNT) < np.inf
            store_cells(out, period * x.shape[1] + entity, select_lanes(is_complete, result, np.nan))
    fence_stores()


def _allocate_vectors(count: int) -> Floats:
    vectors: Floats = allocate_aligned(1, count * LANE_COUNT)[0]
    return vectors


def compute_rank(out: Floats, window: int, x: Floats) -> None:
    """Write the average rank of each value within its window, divided by `window`."""
    _scan_ranks(x, window, _allocate_vectors(window + len(x)), out)


def compute_quantile(out: Floats, window: int, x: Floats, quantile: float = 0.5) -> None:
    """Write the linearly interpolated `quantile`, from 0 to 1, of each window."""
    _scan_quantiles(
        x, window, float(quantile), _allocate_vectors(window + len(x)), _allocate_vectors(window + 1), out
    )
