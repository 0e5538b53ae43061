"""Sorts eight lists at once, one in each SIMD lane, with Batcher's bitonic network.

No branch depends on the data. Stores are the bottleneck, so eight rows stay in registers for three stages.
"""

from typing import Any

from skerry.engine.arrays import Array
from skerry.engine.jit.decorators import jit_function, jit_inline
from skerry.engine.jit.simd import LANE_COUNT, load_vector, select_lanes, store_vector


@jit_inline
def order_pair(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the minimum and the maximum of `a` and `b` in each lane."""
    return select_lanes(a < b, a, b), select_lanes(a < b, b, a)


@jit_inline
def _load_four_rows(keys: Array, first: int, stride: int) -> tuple[Any, Any, Any, Any]:
    return (
        load_vector(keys, first),
        load_vector(keys, first + stride),
        load_vector(keys, first + 2 * stride),
        load_vector(keys, first + 3 * stride),
    )


@jit_inline
def _store_sorted(keys: Array, first: int, stride: int, a: Any, b: Any, c: Any, d: Any) -> None:
    """Sort the bitonic sequence `a`, `b`, `c`, `d`, and store it in `keys` from the offset `first`."""
    (a, c), (b, d) = order_pair(a, c), order_pair(b, d)
    (a, b), (c, d) = order_pair(a, b), order_pair(c, d)
    store_vector(keys, first, a)
    store_vector(keys, first + stride, b)
    store_vector(keys, first + 2 * stride, c)
    store_vector(keys, first + 3 * stride, d)


@jit_inline
def _merge_rows(keys: Array, low: int, high: int, stride: int, high_rows: tuple[Any, Any, Any, Any]) -> None:
    (a, b, c, d), (e, f, g, h) = _load_four_rows(keys, low, stride), high_rows
    (a, e), (b, f), (c, g), (d, h) = order_pair(a, e), order_pair(b, f), order_pair(c, g), order_pair(d, h)
    _store_sorted(keys, low, stride, a, b, c, d)
    _store_sorted(keys, high, stride, e, f, g, h)


@jit_function
def sort_lanes(keys: Array, row_count: int) -> None:
    """Sort `keys`, a flattened matrix (rows, lanes) padded with maximal keys to 4, 8, 16, ... rows."""
    end, run_length = LANE_COUNT * row_count, LANE_COUNT * 4
    for first in range(0, end, run_length):
        a, b, c, d = _load_four_rows(keys, first, LANE_COUNT)
        (a, b), (d, c) = order_pair(a, b), order_pair(c, d)
        _store_sorted(keys, first, LANE_COUNT, a, b, c, d)
    while run_length < end:  # Merge pairs of sorted runs. The first stage reverses the second run.
        stride = run_length >> 2
        for start in range(0, end - run_length, 2 * run_length):
            for offset in range(0, stride, LANE_COUNT):
                high = start + run_length + stride - LANE_COUNT - offset
                _merge_rows(
                    keys, start + offset, high, stride, _load_four_rows(keys, high + 3 * stride, -stride)
                )
        while stride > LANE_COUNT:
            stride = max(stride >> 3, LANE_COUNT)
            for start in range(0, end, 8 * stride):
                for low in range(start, start + stride, LANE_COUNT):
                    _merge_rows(
                        keys, low, low + 4 * stride, stride, _load_four_rows(keys, low + 4 * stride, stride)
                    )
        run_length *= 2
