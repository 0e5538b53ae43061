"""Operators that combine single cells: lags, differences and the conditional."""

import numpy as np

from skerry.engine.arrays import Floats
from skerry.engine.jit.decorators import jit_kernel
from skerry.engine.jit.simd import LANE_COUNT, fence_stores, load_vector, select_lanes
from skerry.engine.panel_operators.window_scan import store_cells


@jit_kernel
def _scan_lagged(x: Floats, lag: int, is_difference: bool, out: Floats) -> None:
    out[:lag] = np.nan
    for index in range(lag * x.shape[1], x.size, LANE_COUNT):
        lagged = load_vector(x, index - lag * x.shape[1])
        store_cells(out, index, load_vector(x, index) - lagged if is_difference else lagged)
    fence_stores()


def compute_delay(out: Floats, lag: int, x: Floats) -> None:
    """Write the value of `x` from `lag` periods earlier."""
    _scan_lagged(x, lag, False, out)


def compute_delta(out: Floats, lag: int, x: Floats) -> None:
    """Write `x` less its value `lag` periods earlier."""
    _scan_lagged(x, lag, True, out)


@jit_kernel
def compute_where(out: Floats, condition: Floats, if_true: Floats, if_false: Floats) -> None:
    """Write `if_true` where `condition` is not 0, and `if_false` where it is."""
    for index in range(0, out.size, LANE_COUNT):
        tested = load_vector(condition, index)
        chosen = select_lanes(tested == 0, load_vector(if_false, index), load_vector(if_true, index))
        store_cells(out, index, chosen + (tested - tested))
    fence_stores()
