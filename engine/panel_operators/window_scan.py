"""Rolling statistics in constant time per cell, for any statistic with an associative partial state.

The periods are cut into blocks of one window's length. A window that ends in a block is a suffix of the
previous block and a prefix of this one, so no value is ever subtracted from a state. Every such window
contains the block's first period, the pivot. Statistics work on differences from the pivot's value, which
avoids cancellation and makes a constant window exactly constant.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from skerry.engine.arrays import Floats, allocate_aligned
from skerry.engine.jit.decorators import jit_inline, jit_kernel
from skerry.engine.jit.loops import prefetch_address
from skerry.engine.jit.simd import (
    LANE_COUNT,
    broadcast_scalar,
    fence_stores,
    load_vector,
    store_vector,
    stream_vector,
)

type Vector = Any
"""One value for each of `LANE_COUNT` adjacent entities."""
type State = Any
"""A tuple of at most `_MAX_STATE_LENGTH` vectors that summarizes consecutive periods."""

_MAX_STATE_LENGTH = 5


class Observation(NamedTuple):
    """One period of the operands `x` and `y`, `offset` periods after the pivot of a `window`."""

    x: Vector
    y: Vector
    pivot_x: Vector
    pivot_y: Vector
    offset: float
    window: float


class Accumulator(NamedTuple):
    """`create_empty(zeros)` and `summarize(observation)` return the states of no period and of one.

    `merge(older, newer)` returns the state of two adjacent ranges of periods.
    """

    create_empty: Callable[[Vector], State]
    summarize: Callable[[Observation], State]
    merge: Callable[[State, State], State]


@jit_inline
def store_cells(grid: Floats, index: int, values: Vector) -> None:
    """Store `values` at the flat `index`, with NaN for infinities. `fence_stores` must follow."""
    stream_vector(grid, index, values + (values - values))


@jit_inline
def _store_state(states: Floats, index: int, state: State) -> None:
    for item in range(len(state)):
        store_vector(states, (index * len(state) + item) * LANE_COUNT, state[item])


@jit_inline
def _load_state(states: Floats, index: int, template: State) -> State:
    state = template
    for item in range(len(template)):
        state = tuple_setitem(state, item, load_vector(states, (index * len(template) + item) * LANE_COUNT))
    return state


def build_rolling_function(
    accumulator: Accumulator, finalize: Callable[[State, Observation], Vector]
) -> Callable[..., None]:
    """Return `compute(out, window, x, y=x)`, which writes each window's `finalize(state, newest)`."""
    create_empty, summarize, merge = accumulator

    def scan_windows(x: Floats, y: Floats, window: int, suffixes: Floats, out: Floats) -> None:
        (period_count, width), empty = out.shape, create_empty(broadcast_scalar(0.0))
        _store_state(suffixes, 0, empty)
        for pivot in range(0, period_count, window):
            for entity in range(0, width, LANE_COUNT):
                first = pivot * width + entity
                pivot_x, pivot_y, state = load_vector(x, first), load_vector(y, first), empty
                for lag in range(1, window if pivot else 0):
                    older_x, older_y = (
                        load_vector(x, first - lag * width),
                        load_vector(y, first - lag * width),
                    )
                    older = Observation(older_x, older_y, pivot_x, pivot_y, float(-lag), float(window))
                    state = merge(summarize(older), state)
                    _store_state(suffixes, lag, state)
                state = empty
                for offset in range(min(window, period_count - pivot)):
                    index = first + offset * width
                    # Too many strides for the hardware prefetcher: read the next block in address order.
                    ahead = 8 * ((pivot + window) * width + entity * window + offset * LANE_COUNT)
                    prefetch_address(np.int64(x.ctypes.data) + ahead)
                    prefetch_address(np.int64(y.ctypes.data) + ahead)
                    newest_x, newest_y = load_vector(x, index), load_vector(y, index)
                    newest = Observation(newest_x, newest_y, pivot_x, pivot_y, float(offset), float(window))
                    state = merge(state, summarize(newest))
                    total = merge(_load_state(suffixes, window - 1 - offset, empty), state)
                    store_cells(out, index, finalize(total, newest))
        fence_stores()
        out[: window - 1] = np.nan

    # Numba's cache and linker identify a function by its name.
    scan_windows.__name__ = scan_windows.__qualname__ = f"scan_{summarize.__name__}_{finalize.__name__}"
    get_kernel = cache(partial(jit_kernel, scan_windows))  # Deferred, because it would slow every import.

    def compute_rolling(out: Floats, window: int, x: Floats, y: Floats | None = None) -> None:
        suffixes = allocate_aligned(1, window * _MAX_STATE_LENGTH * LANE_COUNT)[0]
        get_kernel()(x, x if y is None else y, window, suffixes, out)

    return compute_rolling
